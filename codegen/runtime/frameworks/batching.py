"""For `vmap`: turns the calls on a batch's elements into one, where the op treats its samples separately."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..calls.arrays import Outlined
from ..shapes import axes

if TYPE_CHECKING:
    from ..calls.dispatch import Dispatcher


@dataclass(frozen=True)
class Folded:
    inputs: Sequence[Any]  # as they were given, but with the shapes of the one call
    settings: Sequence[Any]
    stacked: Mapping[int, tuple[int, ...]]  # for each input that has samples, the shape of a batch of it

    def array(self, index: int, array: Any, broadcast_to: Callable[..., Any]) -> Any:
        """The one call's argument, from an array that is not batched or has its batch first."""
        if index not in self.stacked:
            return array
        return broadcast_to(array, self.stacked[index]).reshape(self.inputs[index].shape)


def fold(
    op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any], batched: Collection[int], size: int
) -> Folded | None:
    """`inputs` outline one element's call. Those whose indices are in `batched` differ among elements."""
    signature, binding = op.signature, op.predict(inputs, settings)[0]
    instance, names = binding.instance, [argument.name for argument in signature.inputs]
    wanted = [output.name for output in signature.outputs if output.name in binding.shapes]
    if not {*wanted, *(names[index] for index in batched)}.issubset(instance.samples) or not wanted:
        return None
    group = axes.parse(instance.axes[wanted[0]])[0].group

    # A group takes the batch as one more axis, and a single axis grows.
    folded, stacked = list(inputs), {}
    for index, (name, value) in enumerate(zip(names, inputs, strict=True)):
        if name in instance.samples and value is not None:
            shape = binding.shapes[name]
            stacked[index] = (size, *shape)
            whole = stacked[index] if group else (size * shape[0], *shape[1:])
            if name in op.constants.views or not isinstance(value, Outlined | tuple | list):
                return None
            folded[index] = replace(value, shape=whole, strides=()) if isinstance(value, Outlined) else whole
    moved = [
        keyword for keyword, (owner, _) in instance.places.items() if group and owner in instance.samples
    ]
    pairs = zip(op.keywords, settings, strict=True)
    settings = [value + 1 if keyword in moved and value >= 0 else value for keyword, value in pairs]
    lengths = {name: length + (name == group) for name, length in binding.lengths.items()}
    try:
        is_same = op.predict(folded, settings)[0].lengths == lengths
    except ValueError:  # the groups would be dealt their axes otherwise
        return None
    return Folded(folded, settings, stacked) if is_same else None
