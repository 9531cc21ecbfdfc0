"""A call as the command line and a record of calls spell it: `x=float32:8x64x56x56 N=8 stride=2`."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from ..errors import suggest
from ..ir.kinds import Kind
from ..ir.nodes import Symbol, walk
from ..passes import GradientOp
from ..project_files import ProjectError
from ..render.op_interface import keywords
from ..runtime.wording import listing
from ..spec.model import Instance, Op
from ..testing.reference import argument_dtypes, instances, kind_of
from ..testing.shapes import Binding, Refused, Shape, bind, with_defaults
from .targets import Function

_SHAPE = re.compile(r"(?:(?P<dtype>[a-z]+\d*):)?[(\[]?(?P<sizes>(?:\d+(?:[x,] ?\d+)*,?)?)[)\]]?")


@dataclass(frozen=True)
class Call:
    function: Function
    arrays: Mapping[str, np.ndarray | Shape]
    keywords: Mapping[str, Any]
    binding: Binding
    constants: Sequence[str]  # the inputs to bind with `prepare`

    def bound(self, upload: Callable[[np.ndarray], Any] = np.asarray) -> Callable[[], Any]:
        """The call, ready to be made."""
        function: Any = self.function.generated
        arguments = {name: x if isinstance(x, tuple) else upload(x) for name, x in self.arrays.items()}
        if not self.constants:
            return partial(function, **arguments, **self.keywords)
        prepared = function.prepare(**{name: arguments.pop(name) for name in self.constants}, **self.keywords)
        # Only inputs that come by position take the quick path.
        leading = takewhile(arguments.__contains__, inspect.signature(prepared).parameters)
        saved = getattr(self.function.op, "saved", ())
        positional = [arguments.pop(name) for name in list(leading) if name not in saved]
        return partial(prepared, *positional, **arguments)


def parse_call(function: Function, words: Iterable[str], dtype: str | None = None) -> Call:
    """Makes arrays for the shapes named. Those of the other required inputs follow from the sizes."""
    op = function.op
    declared = {argument.name: argument.dtype for argument in op.inputs}
    free = {variable.name: variable.allowed for variable in op.dtypes if variable.allowed}
    variables = {name: "float32" if "float32" in allowed else allowed[0] for name, allowed in free.items()}
    variables |= dict(zip(free, [dtype] if dtype else [], strict=False))
    types = {keyword.name: keyword.type for keyword in keywords(op)}
    dimensions = dict.fromkeys(_stem(s.name) for i in op.instances for s in _input_symbols(i))
    shapes: dict[str, Shape] = {}
    sizes: dict[str, Shape] = {}
    settings, constants, bare = {}, [], []
    for word in words:
        name, _, text = word.partition("=")
        if name == "--prepare":
            constants.append(text)
        elif name in types:
            settings[name] = _value(text, types[name])
        elif name not in declared and name not in dimensions:
            known = [*declared, *dimensions, *types]
            raise ProjectError(
                f"`{op.name}` has no input, size or attribute `{name}`\n{suggest(name, known)}"
            )
        elif "=" not in word or not (found := _SHAPE.fullmatch(text)):
            raise ProjectError(f"expected sizes such as {name}=8x64, but found `{word}`")
        else:
            (shapes if name in declared else sizes)[name] = tuple(
                map(int, re.findall(r"\d+", found["sizes"]))
            )
            if found["dtype"] == "shape":
                bare.append(name)
            elif found["dtype"] and declared.get(name) in free:
                variables[declared[name]] = found["dtype"]
    for name, chosen in variables.items():
        if chosen not in free[name]:
            raise ProjectError(f"{op.name}: {name} must be {listing(free[name])}, but is {chosen}")
    for attribute in op.attributes:
        if attribute.required and attribute.name not in settings:
            raise ProjectError(f"{op.name}: give the attribute {attribute.name}=...")

    binding, shapes = _resolve(op, variables, shapes, sizes, settings)
    dtypes, numbers = argument_dtypes(op, variables), np.random.default_rng(0)
    arrays = {
        name: shape if name in bare else _filled(shape, dtypes[name], numbers)
        for name, shape in shapes.items()
    }
    if missing := [name for name in constants if name not in arrays]:
        raise ProjectError(f"--prepare {missing[0]}: this call has no such input")
    return Call(function, arrays, settings, binding, tuple(dict.fromkeys(constants)))


def _value(text: str, attribute_type: str) -> Any:
    if attribute_type in ("choice", "wrt"):
        return tuple(filter(None, text.split(","))) if "," in text and attribute_type == "wrt" else text
    try:
        return float(text) if attribute_type == "float" else ast.literal_eval(text.title())
    except (ValueError, SyntaxError):
        return text  # a padding's name, or else something for the op to refuse


def _stem(name: str) -> str:
    """The name in the spec: `I` for the second axis of that group, `I1`."""
    return name.rstrip("0123456789")


def _input_symbols(instance: Instance) -> list[Symbol]:
    dims = [dim for operand in instance.inputs for dim in operand.tensor.dims]
    return [node for node in walk(*dims) if isinstance(node, Symbol)]


def _resolve(
    op: Op,
    variables: Mapping[str, str],
    shapes: Mapping[str, Shape],
    sizes: Mapping[str, Shape],
    settings: Mapping[str, Any],
) -> tuple[Binding, dict[str, Shape]]:
    """The call's symbols, and a shape for each input that it needs."""
    problem = f"there is no layout {settings.get('layout')}"
    for instance in instances(op, variables, settings.get("layout")):
        try:
            complete = {**_shapes_from_sizes(op, instance, shapes, sizes, settings), **shapes}
            binding = bind(op, instance, complete, settings)
            return binding, {o.name: binding.shape(o) for o in instance.inputs if o.name in complete}
        except KeyError as error:
            inputs = ", ".join(f"{a.name}: {a.declaration}" for a in op.inputs)
            problem = f"nothing gives the size {_stem(error.args[0])}; the inputs are {inputs}"
            break
        except (ValueError, TypeError) as error:
            problem = str(error)
    raise ProjectError(f"{op.name}: {problem}")


def _shapes_from_sizes(
    op: Op,
    instance: Instance,
    shapes: Mapping[str, Shape],
    sizes: Mapping[str, Shape],
    settings: Mapping[str, Any],
) -> dict[str, Shape]:
    """Raises KeyError for a size that is needed and not known."""
    if sizes:
        draft = Binding(instance, {})
        for operand in (*instance.inputs, *instance.outputs):
            if operand.present is not None:
                draft.symbols[operand.present.name] = operand.name in shapes or operand in instance.outputs
        for name, values in sizes.items():
            _set_size(draft, name, values)
        draft.set_attributes(with_defaults(op, settings))
        draft.run_steps(with_defaults(op, settings))
    else:
        seed = op.inputs[0].name if isinstance(op, GradientOp) else None
        draft = bind(op, instance, {k: v for k, v in shapes.items() if k != seed} or shapes, settings)
    return {o.name: draft.shape(o) for o in instance.inputs if o.present is None and o.name not in shapes}


def _set_size(draft: Binding, name: str, values: Shape) -> None:
    symbols = [symbol for symbol in _input_symbols(draft.instance) if _stem(symbol.name) == name]
    if any(axis.group and axis.factors[0] in symbols for o in draft.instance.inputs for axis in o.axes):
        draft.groups[symbols[0]], values = values, (int(np.prod(values)),)
    if len(values) not in (1, len(symbols)):
        raise Refused(f"{name} must have one size, or {len(symbols)}, but has {len(values)}")
    for symbol, value in zip(sorted(symbols, key=lambda s: s.name), values * len(symbols), strict=False):
        draft.symbols[symbol.name] = value


def _filled(shape: Shape, dtype: np.dtype[Any], numbers: np.random.Generator) -> np.ndarray:
    """Floats in a range that every function takes, and integers that are good subscripts."""
    if kind_of(dtype) is Kind.INT:
        return np.zeros(shape, dtype)
    values = numbers.random(shape, np.float32)
    return np.asarray(values < 0.5 if kind_of(dtype) is Kind.BOOL else 0.1 + 0.8 * values).astype(dtype)
