"""From what a caller gave to an instance, its dtypes and its sizes; or to an error that says why not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..dtypes import KINDS, DType, kind_of, widened
from ..wording import listing, reworded, shown
from . import axes
from .axes import Shape
from .signature import Instance, Signature
from .sizes import Sizes, define, symbols


class Given(NamedTuple):
    """All that a plan may depend on in one argument: an array, a Python number or just a shape."""

    shape: Shape | None  # None for an empty `Variable`, whose shape the call decides
    strides: tuple[int, ...] = ()
    dtype: DType | None = None
    number: str = ""  # the kind of a number


@dataclass(frozen=True)
class Binding:
    instance: Instance
    variables: Mapping[str, str]  # the dtype of each dtype variable
    dtypes: Mapping[str, str]  # of each input and output
    shapes: Mapping[str, Shape]  # of the inputs that are there and the outputs that are wanted
    lengths: Mapping[str, int]  # how many axes each bare group has
    sizes: Sizes


def bind(signature: Signature, given: Mapping[str, Given], keywords: Mapping[str, Any]) -> Binding:
    variables = _bind_dtypes(signature, given)
    shapes = {name: found.shape for name, found in given.items() if found.shape is not None}
    wanted = [output.name for output in signature.outputs if output.is_wanted(given, keywords.get("wrt"))]
    sizes = Sizes(keywords)
    try:
        instance = _pick_instance(signature, variables, shapes, keywords)
        for argument in (*signature.inputs, *signature.outputs):
            if argument.flag:
                define(sizes, argument.flag, argument.name in given or argument.name in wanted, "the call")
        lengths = axes.group_lengths(instance, shapes, keywords)
        groups = axes.match(instance, shapes, lengths, sizes)
        if instance.shapes:
            instance.shapes(sizes)
        shapes = {name: axes.shape_of(instance.axes[name], groups, sizes) for name in (*given, *wanted)}
        symbols(sizes)
    except (ValueError, ArithmeticError) as error:
        raise reworded(error, "", _circumstances(signature, shapes, keywords)) from None

    for argument in signature.inputs:
        found = given.get(argument.name)
        is_shape = found and found.dtype is None and not found.number
        if is_shape and argument.is_read and argument.is_read(sizes):
            raise TypeError(f"`{argument.name}` must be an array, as this call reads it, but is a shape")
    dtypes = {a.name: variables.get(a.dtype, a.dtype) for a in (*signature.inputs, *signature.outputs)}
    return Binding(instance, variables, dtypes, shapes, lengths, sizes)


def _circumstances(signature: Signature, shapes: Mapping[str, Shape], keywords: Mapping[str, Any]) -> str:
    facts = [f"{name} has shape {shape}" for name, shape in shapes.items()]
    geometric = [a.name for a in signature.attributes if a.type != "bool" and not a.real]
    facts += [f"{name}={shown(keywords[name])}" for name in geometric if keywords[name] is not None]
    return f" ({', '.join(facts)})"


def _bind_dtypes(signature: Signature, given: Mapping[str, Given]) -> dict[str, str]:
    arguments = [(a, given[a.name]) for a in signature.inputs if a.name in given]
    arrays = [(a, found.dtype.name) for a, found in arguments if found.dtype is not None]
    numbers = [(a, found.number) for a, found in arguments if found.number]
    variables, reasons = {}, {}
    for variable, allowed in signature.dtypes.items():
        # An array of a widened type tells a variable only if no array has the variable itself.
        telling = [(a, dtype) for a, dtype in arrays if a.dtype == variable]
        telling += [(a, dtype) for a, dtype in arrays if signature.wide.get(a.dtype) == variable]
        if not telling:
            kinds = [kind for a, kind in numbers if a.dtype == variable]
            variables[variable] = _default_dtype(allowed, max(kinds, key=KINDS.index, default="bool"))
            continue
        first, dtype = telling[0]
        options = allowed if first.dtype == variable else tuple(dict.fromkeys(map(widened, allowed)))
        if dtype not in options:
            raise TypeError(f"`{first.name}` must be {listing(options)}, but is {dtype}")
        variables[variable] = dtype if dtype in allowed else next(d for d in allowed if widened(d) == dtype)
        reasons[variable] = f" as `{first.name}` is {dtype}"
    for variable, narrow in signature.wide.items():
        variables[variable], reasons[variable] = widened(variables[narrow]), reasons.get(narrow, "")

    for argument, dtype in arrays:
        if dtype != (expected := variables.get(argument.dtype, argument.dtype)):
            reason = reasons.get(argument.dtype, "")
            raise TypeError(f"`{argument.name}` must be {expected}{reason}, but is {dtype}")
    for argument, kind in numbers:
        expected = variables.get(argument.dtype, argument.dtype)
        if KINDS.index(kind) > KINDS.index(kind_of(expected)):
            raise TypeError(f"`{argument.name}` must be a number that {expected} holds, but is a {kind}")
    return variables


def _default_dtype(allowed: tuple[str, ...], kind: str) -> str:
    """For a variable that no array has: the widest dtype of the nearest kind that holds its numbers."""
    fitting = [name for name in allowed if KINDS.index(kind_of(name)) >= KINDS.index(kind)] or allowed
    preferred = ("bool", "int64", "float64", "float32", "complex128")
    return next((name for name in preferred if name in fitting), fitting[0])


def _pick_instance(
    signature: Signature,
    variables: Mapping[str, str],
    shapes: Mapping[str, Shape],
    keywords: Mapping[str, Any],
) -> Instance:
    layout = signature.layouts[keywords["layout"]] if signature.layouts else None
    candidates = [
        instance
        for instance in signature.instances
        if instance.layout == layout
        and all(kind_of(variables[name]) == kind for name, kind in instance.kinds.items())
    ]
    for name, shape in shapes.items():
        fitting = [instance for instance in candidates if axes.fits(instance.axes[name], len(shape))]
        if not fitting:
            raise ValueError(f"`{name}` must have {_axis_counts(candidates, name)}, but has {len(shape)}")
        candidates = fitting
    # If no input tells the rank, an attribute with an entry for each axis may.
    ranks = [len(value) for name, value in keywords.items() if isinstance(value, tuple) and name != "wrt"]
    return next((instance for instance in candidates if instance.rank in ranks), candidates[0])


def _axis_counts(instances: list[Instance], name: str) -> str:
    declared = [axes.parse(instance.axes[name]) for instance in instances]
    counts = list(dict.fromkeys(sum(not axis.group for axis in found) for found in declared))
    at_least = "at least " if any(axis.group for axis in declared[0]) else ""
    declaration = f" [{instances[0].axes[name]}]" if len(counts) == 1 else ""
    return f"{at_least}{listing(counts)} {'axis' if counts == [1] else 'axes'}{declaration}"
