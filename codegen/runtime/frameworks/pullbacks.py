"""What a framework must keep of a call to differentiate it, and what it cannot differentiate."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..calls.arrays import Outlined
from ..calls.prepared import snapshot
from ..shapes.signature import VARIABLE_KEYWORDS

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
        names = [argument.name for argument in signature.inputs]
        self.name = signature.name
        self.shapes = [value.shape if isinstance(value, Outlined) else None for value in inputs]
        self.needed = [index for index, is_needed in enumerate(needs) if is_needed]
        asked = [names[index] for index in self.needed]
        self.wrt = tuple(name for name in asked if name in signature.wrt and name not in op.constants.views)
        # The outputs whose gradients cannot be carried to all those inputs, and why.
        self.refusals = _refusals(op, [name for name in asked if name not in self.wrt])
        self._positions = [names.index(name) for name in self.wrt]
        self._keywords = [(i, name) for i, name in enumerate(op.keywords) if name not in VARIABLE_KEYWORDS]
        # The gradient's arguments. Those that vary are found by their place among the inputs and outputs.
        self._fixed: dict[str, Any] = {"wrt": self.wrt[0] if len(self.wrt) == 1 else self.wrt}
        self._arrays: dict[str, int] = {}
        self._others: dict[str, int] = {}
        if self.wrt:
            self._gradient = op.gradient()
            self._choose_arguments(op, inputs, settings)

    def _choose_arguments(self, op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> None:
        binding, _ = op.predict(inputs, settings)
        signature, gradient = op.signature, self._gradient
        place = next(value.place for value in inputs if isinstance(value, Outlined))
        outputs = [Outlined.of(binding, argument.name, place) for argument in signature.outputs]
        places = {argument.name: i for i, argument in enumerate((*signature.inputs, *signature.outputs))}
        dy, *arguments = gradient.signature.inputs
        given: list[Any] = [(*inputs, *outputs)[places[argument.name]] for argument in arguments]
        keywords = dict(zip(op.keywords, settings, strict=True)) | self._fixed
        sizes = gradient.predict([outputs[0], *given], list(map(keywords.get, gradient.keywords)))[0].sizes

        arrays = [a for a, value in zip(arguments, given, strict=True) if isinstance(value, Outlined)]
        read = [dy, *(a for a in arrays if a.is_read is None or a.is_read(sizes))]
        # A shape tells no dtype, so another array has to.
        untold = set(gradient.signature.dtypes).difference(argument.dtype for argument in read)
        for argument, value in zip(arguments, given, strict=True):
            name, variable = argument.name, gradient.signature.wide.get(argument.dtype, argument.dtype)
            if argument in arrays and (argument in read or variable in untold):
                self._arrays[name] = places[name]
            elif argument in arrays:
                self._fixed[name] = value.shape
            elif value is None or name in op.constants.views:
                self._fixed[name] = value
            else:
                self._others[name] = places[name]

    def keep(
        self, inputs: Sequence[Any], outputs: Sequence[Any], settings: Sequence[Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Those of the framework's arrays that the gradient reads, and its other arguments."""
        values, others = (*inputs, *outputs), self._fixed.copy()
        for index, name in self._keywords:
            others[name] = settings[index]
        for name, place in self._others.items():  # nothing would notice a change to an array of another kind
            others[name] = snapshot(self.name, name, values[place])
        return list(map(values.__getitem__, self._arrays.values())), others

    def gradients(self, dy: Any, arrays: Sequence[Any], others: Mapping[str, Any]) -> list[Any]:
        """For each input, its gradient or None."""
        gradients = [None] * len(self.shapes)
        if dy is None or not self.wrt:
            return gradients
        result = self._gradient.function(dy, **dict(zip(self._arrays, arrays, strict=True), **others))
        if len(self.wrt) == 1:
            gradients[self._positions[0]] = result
        else:
            for index, position in enumerate(self._positions):
                gradients[position] = result[index]
        return gradients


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
