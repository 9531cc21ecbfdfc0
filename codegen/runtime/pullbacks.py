"""What a framework must keep of a call to differentiate it, and what it cannot differentiate."""

from collections.abc import Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any

from .arrays import Outlined
from .prepared import snapshot
from .signature import VARIABLE_KEYWORDS

if TYPE_CHECKING:
    from .dispatch import Dispatcher


class Pullback:
    """It serves all the calls that differ only in their arrays' contents and their floats.

    `inputs` are outlines, and `needs` says of each whether its gradient is asked for.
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
        self._positions = [names.index(name) for name in self.wrt]
        self._refusals = _refusals(op, [name for name in asked if name not in self.wrt])
        self._keywords = [(i, name) for i, name in enumerate(op.keywords) if name not in VARIABLE_KEYWORDS]
        # The gradient's arguments: those kept, by their place among the inputs and outputs, and the others.
        self._kept: dict[str, int] = {}
        # Nothing would notice a change to an array of another kind, so these are copied.
        self._foreign = [
            (index, name)
            for index, (name, value) in enumerate(zip(names, inputs, strict=True))
            if not (isinstance(value, Outlined | NoneType | int | float) or name in op.constants.views)
        ]
        self._fixed: dict[str, Any] = {"wrt": self.wrt[0] if len(self.wrt) == 1 else self.wrt}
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
        given: list[Any] = [
            outputs[0],
            *((*inputs, *outputs)[places[argument.name]] for argument in arguments),
        ]
        keywords = dict(zip(op.keywords, settings, strict=True)) | self._fixed
        sizes = gradient.predict(given, [keywords.get(name) for name in gradient.keywords])[0].sizes

        unread = [argument for argument in arguments if argument.is_read and not argument.is_read(sizes)]
        arrays = [a for a, value in zip((dy, *arguments), given, strict=True) if isinstance(value, Outlined)]
        # A shape tells no dtype, so another array has to.
        untold = set(gradient.signature.dtypes).difference(a.dtype for a in arrays if a not in unread)
        for argument, value in zip(arguments, given[1:], strict=True):
            variable = gradient.signature.wide.get(argument.dtype, argument.dtype)
            if argument not in unread or argument not in arrays or variable in untold:
                self._kept[argument.name] = places[argument.name]
            elif argument.name not in signature.saved:
                self._fixed[argument.name] = value.shape

    def keep(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Only those that the gradient reads."""
        values = [*inputs, *outputs]
        for index, name in self._foreign:
            values[index] = snapshot(self.name, name, values[index])
        return [values[place] for place in self._kept.values()]

    def gradients(self, dy: Any, kept: Sequence[Any], settings: Sequence[Any]) -> list[Any]:
        """For each input, its gradient or None."""
        arguments = dict(zip(self._kept, kept, strict=True), **self._fixed)
        for index, name in self._keywords:
            arguments[name] = settings[index]
        gradients = [None] * len(self.shapes)
        result = self._gradient.function(dy, **arguments)
        for position, gradient in zip(
            self._positions, [result] if len(self.wrt) == 1 else result, strict=True
        ):
            gradients[position] = gradient
        return gradients

    def lost(self, cotangents: Sequence[Any]) -> list[tuple[Any, str]]:
        """Those of the outputs' gradients that cannot be carried to all the inputs, each with the reason."""
        return [(cotangents[i], reason) for i, reason in self._refusals if cotangents[i] is not None]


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
