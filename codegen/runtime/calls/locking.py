"""Calls that are given a `Variable`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..shapes.signature import VARIABLE_KEYWORDS, Signature
from .arrays import NEW
from .results import Results
from .variables import Variable

if TYPE_CHECKING:
    from .dispatch import Dispatcher


def quick_call(signature: Signature) -> Callable[["Dispatcher", tuple[Any, ...]], Any] | None:
    """For an op with one update: the same call on a `Variable`'s array, under its lock. None if it is not."""
    if len(signature.updates) != 1:
        return None
    names = [*(each.name for each in signature.inputs), *(each.name for each in signature.attributes)]
    place = names.index(signature.updates[0].name)
    switches = [names.index(name) for name in VARIABLE_KEYWORDS if name in names]

    def call(op: "Dispatcher", arguments: tuple[Any, ...]) -> Any:
        if type(variable := arguments[place]) is not Variable:
            return None
        for switch in switches:
            if arguments[switch] is not True:
                return None
        with variable.lock:
            held = list(arguments)
            held[place] = value = variable.value
            if value is None or isinstance(value, Variable):
                return None
            result = op.quickly(tuple(held))
        return result if signature.outputs else variable

    return call


def run(op: "Dispatcher", arrays: Sequence[Any], settings: Sequence[Any], results: Results) -> list[Any]:
    """As `op.run`. The value of an updated variable is the variable."""
    keywords = dict(zip(op.keywords, settings, strict=True))
    updated = {index: arrays[index] for index in op.arguments.updated if isinstance(arrays[index], Variable)}

    def call() -> list[Any]:
        held = [_value(op, index, array) for index, array in enumerate(arrays)]
        if not keywords.get("validate_shape", True):
            replaceable = [index for index in updated if op.signature.inputs[index].is_read]
            for index in _misfits(op, held, replaceable, keywords, results):
                held[index] = NEW
        values = op.route(held, settings, results)
        for position, index in enumerate(op.arguments.written):
            if index in updated:
                if held[index] is NEW:
                    updated[index].value = values[position]
                values[position] = updated[index]
        return values

    # One order, so no deadlock.
    return _locked(sorted(updated.values(), key=id) if keywords.get("use_locking") else [], call)


def _locked(variables: Sequence[Variable], call: Callable[[], list[Any]]) -> list[Any]:
    """By plain `with` statements: Ctrl+C within an `ExitStack`'s own code would leave a lock held."""
    if not variables:
        return call()
    with variables[0].lock:
        return _locked(variables[1:], call)


def _value(op: "Dispatcher", index: int, array: Any) -> Any:
    if not isinstance(array, Variable) or index >= op.arguments.input_count:
        return array
    if (value := array.value) is not None:
        return value
    argument = op.signature.inputs[index]
    if index in op.arguments.updated and argument.is_read:  # which then says that it is not
        return NEW
    raise ValueError(f"{op.signature.name}: `{argument.name}` must hold an array, but is an empty Variable")


def _misfits(
    op: "Dispatcher",
    held: Sequence[Any],
    indices: Sequence[int],
    keywords: Mapping[str, Any],
    results: Results,
) -> list[int]:
    """Those of these arrays whose shape is not the one that the other inputs give them."""
    outlines = op.arguments.open(held, results).outlines
    shapes = {index: outline[0] for index in indices if (outline := outlines[index])}
    shapeless = [
        (None, *outline[1:]) if outline and i in shapes else outline for i, outline in enumerate(outlines)
    ]
    binding = op.bind(shapeless, keywords)
    return [
        index for index, shape in shapes.items() if shape != binding.shapes[op.signature.inputs[index].name]
    ]
