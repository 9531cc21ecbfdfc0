"""What a framework must keep of a call to differentiate it, and what it cannot differentiate."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ..calls.arrays import Outlined
from ..calls.prepared import snapshot

if TYPE_CHECKING:
    from ..calls.dispatch import Dispatcher


class Pullback:
    """It serves all the calls that differ only in their arrays' contents and their floats.

    Among `inputs` the framework's own arrays are outlines. `needs` says of each whether it wants a gradient.
    """

    def __init__(
        self, op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any], needs: Sequence[bool]
    ) -> None:
        signature = op.signature
        names = op.arguments.input_names
        self.name = signature.name
        self.shapes = [value.shape if isinstance(value, Outlined) else None for value in inputs]
        self.needed = [index for index, is_needed in enumerate(needs) if is_needed]
        asked = [names[index] for index in self.needed]
        self.wrt = tuple(name for name in asked if name in signature.wrt and name not in op.constants.views)
        # The outputs whose gradients cannot be carried to all those inputs, and why.
        self.refusals = _refusals(op, [name for name in asked if name not in self.wrt])
        self._pick_gradients = _picker([self.wrt.index(n) if n in self.wrt else -1 for n in (*names, None)])
        # The places, among the inputs and outputs, of the framework's arrays that it reads and of any others.
        self._arrays: dict[str, int] = {}
        self._others: dict[str, int] = {}
        self.unread: list[str] = []
        if self.wrt:
            self._gradient = op.gradient()
            self._choose_arguments(op, inputs, settings)
        self._pick_arrays = _picker([*self._arrays.values()])

    def _choose_arguments(self, op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> None:
        binding, _ = op.predict(inputs, settings)
        signature, gradient = op.signature, self._gradient
        place = next(value.place for value in inputs if isinstance(value, Outlined))
        outputs = [Outlined.of(binding, argument.name, place) for argument in signature.outputs]
        places = {argument.name: i for i, argument in enumerate((*signature.inputs, *signature.outputs))}
        dy, *arguments = gradient.signature.inputs
        given: list[Any] = [(*inputs, *outputs)[places[argument.name]] for argument in arguments]
        fixed: dict[str, Any] = {"precise": False, "wrt": self.wrt[0] if len(self.wrt) == 1 else self.wrt}
        keywords = fixed | dict(zip(op.keywords, settings, strict=True))
        sizes = gradient.predict([outputs[0], *given], [keywords[k] for k in gradient.keywords])[0].sizes

        arrays = [a for a, value in zip(arguments, given, strict=True) if isinstance(value, Outlined)]
        read = [dy, *(a for a in arrays if a.is_read is None or a.is_read(sizes))]
        # A shape tells no dtype, so another array has to.
        untold = set(gradient.signature.dtypes).difference(argument.dtype for argument in read)
        for argument, value in zip(arguments, given, strict=True):
            name, variable = argument.name, gradient.signature.wide.get(argument.dtype, argument.dtype)
            if argument in arrays and (argument in read or variable in untold):
                self._arrays[name] = places[name]
            elif argument in arrays:
                fixed[name] = value.shape
                self.unread.append(name)
            elif value is None or name in op.constants.views:
                fixed[name] = value
            else:
                self._others[name] = places[name]
        self._fixed = (*fixed.values(), None)
        sources = [dy.name, *self._arrays, *op.keywords, *self._others, *fixed, "out"]
        names = [*(argument.name for argument in gradient.signature.inputs), *gradient.keywords, "out"]
        self._pick_arguments = itemgetter(*map(sources.index, names))

    def keep(self, values: tuple[Any, ...], settings: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """The framework's arrays that the gradient reads, among inputs and outputs, and all else it needs."""
        for name, place in self._others.items():  # nothing would notice a change to an array of another kind
            settings += (snapshot(self.name, name, values[place]),)
        return self._pick_arrays(values), settings

    def gradients(self, dy: Any, arrays: tuple[Any, ...], others: tuple[Any, ...]) -> tuple[Any, ...]:
        """For each input, its gradient or None; and then one more None."""
        if dy is None or not self.wrt:
            return (None,) * (len(self.shapes) + 1)
        result = self._gradient.quickly(self._pick_arguments((dy,) + arrays + others + self._fixed))  # noqa: RUF005
        return self._pick_gradients((result, None) if len(self.wrt) == 1 else (*result, None))


def _picker(places: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """As `itemgetter`, but it gives a tuple however few the places are."""
    start = sum(places)
    return itemgetter(*places) if len(places) > 1 else itemgetter(slice(start, start + len(places)))


def _refusals(op: "Dispatcher", underived: Sequence[str]) -> list[tuple[int, str]]:
    signature = op.signature
    outputs = range(len(signature.outputs))
    if not signature.wrt:
        is_gradient = any(output.gradient_of for output in signature.outputs)
        reason = "second derivatives are not supported" if is_gradient else "its spec has no `grad`"
        return [(index, f"{signature.name} has no gradient: {reason}") for index in outputs]
    first = signature.outputs[0].name
    refusals = [
        (index, f"{signature.name}: only `{first}` has a gradient, but `{output.name}` is differentiated")
        for index, output in enumerate(signature.outputs)
        if index
    ]
    for name in underived[:1]:
        reason = (
            "`prepare` has copied it" if name in op.constants.views else "it is not in the spec's `grad.wrt`"
        )
        refusals.append((0, f"{signature.name} has no gradient with respect to `{name}`: {reason}"))
    return refusals
