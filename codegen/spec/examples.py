"""A spec's `examples` and `cases`, each with the rank that it is for."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import listed, refusal, suggest
from ..ir.work import spend
from .declared import Spec
from .document import Tree, place
from .literals import read_array, read_attribute, read_choice, read_integer, read_name
from .model import Case, Example
from .schema import CaseKeys, ExampleKeys
from .text import Text


def read_example(spec: Spec, keys: ExampleKeys) -> tuple[int | None, Example]:
    inputs = {name: read_array(tree) for name, tree in _named(keys.inputs, spec.inputs, "input").items()}
    written = _named(keys.outputs, [*spec.outputs, *spec.updates], "output")
    where = next(iter(keys.inputs), spec.keys.op)
    if not written:
        raise where.error("the example gives no output")
    for name, dtype in keys.dtypes.items():
        variables = [variable.name for variable in spec.dtypes.values() if variable.allowed]
        if name not in variables:
            raise name.error(f"`{name}` is not a variable that lists dtypes", suggest(name, variables))
        read_choice(dtype, spec.dtypes[name].allowed)
    example = Example(
        {name: values for name, (values, _) in inputs.items()},
        _attributes(spec, keys.attrs, where),
        {name: read_array(tree)[0] for name, tree in written.items()},
        {str(name): str(dtype) for name, dtype in keys.dtypes.items()},
    )
    return _rank(spec, {name: shape for name, (_, shape) in inputs.items()}, keys.inputs), example


def read_case(spec: Spec, keys: CaseKeys) -> tuple[int | None, Case]:
    for size in (size for sizes in keys.shapes.values() for size in sizes):
        if read_integer(size) < 0:
            raise size.error("a size cannot be negative")
    shapes = {
        name: tuple(map(int, sizes)) for name, sizes in _named(keys.shapes, spec.inputs, "input").items()
    }
    attributes = _attributes(spec, keys.attrs, next(iter(keys.shapes), spec.keys.op))
    return _rank(spec, shapes, keys.shapes), Case(shapes, attributes)


def _named(given: Mapping[Text, Any], known: Iterable[str], role: str) -> dict[str, Any]:
    names = dict.fromkeys(known)
    spend(len(names))
    for key in given:
        if read_name(key) not in names:
            raise key.error(f"unknown {role} `{key}`", suggest(key, names))
    return {read_name(key): value for key, value in given.items()}


def _attributes(spec: Spec, given: Mapping[Text, Tree], where: Text) -> dict[str, Any]:
    layouts = tuple(name for layout in spec.layouts for name in layout.names)
    trees = _named(given, [*spec.attributes, *(["layout"] if layouts else [])], "attribute")
    declared = {name: attribute.attribute for name, attribute in spec.attributes.items()}
    if missing := [name for name, attribute in declared.items() if attribute.required and name not in trees]:
        raise where.error(f"this lacks the attribute {listed(missing)}", "give it under `attrs`")
    return {
        name: read_attribute(tree, declared[name].type, declared[name].choices)
        if name in declared
        else read_choice(tree, layouts)
        for name, tree in trees.items()
    }


def _rank(spec: Spec, shapes: Mapping[str, tuple[int, ...]], keys: Iterable[Text]) -> int | None:
    """Checks that each required input is there, with a number of axes that its declaration allows."""
    places = {read_name(key): key for key in keys}
    required = [name for name, tensor in spec.inputs.items() if not tensor.argument.optional]
    if missing := [name for name in required if name not in shapes]:
        raise next(iter(places.values()), spec.keys.op).error(f"this lacks the input {listed(missing)}")
    ranks = list(spec.ranks)
    for name, shape in shapes.items():
        declared = spec.inputs[name]
        groups = sum(spec.is_group(axis[0]) for axis in declared.axes)
        spare = len(shape) - (len(declared.axes) - groups)
        ranks = [rank for rank in ranks if rank * groups == spare]
        if not (ranks if spec.ranks else spare == 0 or (spare > 0 and groups)):
            message = f"`{name}` cannot have the shape {shape}"
            raise refusal(place(places[name]), message, f"it is declared {declared.argument.declaration}")
    return ranks[0] if ranks else None
