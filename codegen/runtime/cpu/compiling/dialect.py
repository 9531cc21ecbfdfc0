"""The part of Numba's language that kernels use, with primitives added: its types and its two contexts.

Numba's own contexts take half a second to load, and then try every overload for each operator.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import base, callconv, cgutils, imputils, types, typing
from numba.core.target_extension import target_override
from numba.core.typing import builtins as declarations  # noqa: F401  it registers
from numba.core.typing import templates
from numba.cpython import builtins, iterators, numbers, rangeobj, tupleobj  # noqa: F401  they register
from numba.extending import models, register_model

from ..vectors.vector import BOOL, FLOAT64, INT64, Vector, as_vector, maximum, minimum
from .emit import VOID, builder, emitting_into, primitive
from .records import leaves, map_leaves, with_leaves

_UPDATING = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or")
_OPERATORS = {
    **{getattr(operator, f"i{name}"): getattr(operator, f"__{name}__") for name in _UPDATING},
    **{
        getattr(operator, f"__{name}__"): getattr(operator, f"__{name}__")
        for name in (*_UPDATING, "lt", "le", "gt", "ge", "eq", "ne", "neg", "invert")
    },
}
# Scalar indices and conditions stay Numba's own, so that `range` and `if` take them.
_NATIVE = {types.int64: INT64, types.boolean: BOOL, types.float64: FLOAT64}


class Record(types.Type):  # type: ignore[misc]
    """The Numba type of any tree of LLVM values. `shape` is that tree with types for leaves."""

    def __init__(self, value: object) -> None:
        self.shape = map_leaves(lambda leaf: leaf.type, value)
        super().__init__(repr(map_leaves(str, self.shape)))

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return "record", ()


@register_model(Record)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, record: Record) -> None:
        super().__init__(manager, record, ir.LiteralStructType(leaves(record.shape)))


def type_of(value: Any) -> types.Type:
    if value is None:
        return types.none
    if isinstance(value, tuple):
        return types.Tuple([type_of(item) for item in value])
    if isinstance(value, bool | int):
        return types.literal(value)
    if isinstance(value, Vector) and value.lanes == 1 and value.dtype in (INT64, BOOL):
        return types.int64 if value.dtype == INT64 else types.boolean
    return Record(value)


def unwrap(kind: types.Type, value: ir.Value) -> Any:
    """A Numba value as primitives see it."""
    if isinstance(kind, Record):
        parts = cgutils.unpack_tuple(builder(), value, len(value.type.elements))
        return with_leaves(kind.shape, iter(parts))
    if isinstance(kind, types.BaseTuple):
        return tuple(map(unwrap, kind, cgutils.unpack_tuple(builder(), value, len(kind))))
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.DType):
        return np.dtype("bool" if kind.dtype == types.boolean else kind.dtype.name)
    if kind == types.none:
        return None
    return Vector(_NATIVE[kind], 1, value, weak=kind == types.float64)


def wrap(value: Any) -> ir.Value:
    kind = type_of(value)
    if value is None:
        return TARGET.get_dummy_value()
    if isinstance(value, tuple):
        return TARGET.make_tuple(builder(), kind, [wrap(item) for item in value])
    if isinstance(kind, Record):
        return cgutils.make_anonymous_struct(builder(), leaves(value))
    return as_vector(value).ir


class Emitter(types.Callable, types.Opaque):  # type: ignore[misc]
    """The type of a primitive, or of an operator, which is Numba's `own` unless an operand is a record."""

    def __init__(self, emit: Callable[..., Any], own: types.Function | None = None) -> None:
        self.emit, self.own = emit, own
        self._signature = cache(self._find_signature)
        super().__init__(f"{emit.__name__}")

    @property
    def key(self) -> Any:
        return self.emit, self.own

    def emits(self, args: Sequence[types.Type]) -> bool:
        return self.own is None or any(isinstance(arg, Record) for arg in args)

    def get_call_type(self, _: Any, args: Sequence[types.Type], keywords: Mapping[str, Any]) -> Any:
        return None if keywords else self._signature(tuple(args))

    def _find_signature(self, args: tuple[types.Type, ...]) -> Any:
        if self.own is not None and not self.emits(args):
            return self.own.get_call_type(TYPING, args, {})
        if getattr(self.emit, "__annotations__", {}).get("return", Any) in (None, "None"):
            return types.none(*args)
        scratch = ir.Function(ir.Module(), ir.FunctionType(VOID, map(TARGET.get_value_type, args)), "scratch")
        with emitting_into(ir.IRBuilder(scratch.append_basic_block())):
            return typing.signature(type_of(self.emit(*map(unwrap, args, scratch.args))), *args)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, _: Any) -> Any:
        return self

    def lower(self, call: Any, build: ir.IRBuilder, args: Sequence[ir.Value], _place: Any = None) -> ir.Value:
        with emitting_into(build):
            return wrap(self.emit(*map(unwrap, call.args, args)))


register_model(Emitter)(models.OpaqueModel)


class _Typing(typing.BaseContext):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        everything, functions = templates.builtin_registry, templates.Registry()
        functions.functions, functions.globals = everything.functions.copy(), everything.globals.copy()
        with target_override("cpu"):
            self.install_registry(functions)  # attributes would load the rest of Numba
        self._emitters: dict[Any, Emitter] = {min: Emitter(minimum.emit), max: Emitter(maximum.emit)}
        self._emitters |= {key: Emitter(emit, self._lookup_global(key)) for key, emit in _OPERATORS.items()}

    def resolve_function_type(self, function: Any, args: Any, keywords: Any) -> Any:
        if isinstance(function, Emitter):
            return function.get_call_type(self, args, keywords)
        return super().resolve_function_type(function, args, keywords)

    def resolve_value_type(self, value: Any) -> types.Type:
        if isinstance(value, primitive) and value not in self._emitters:
            self._emitters[value] = Emitter(value.emit)
        return (callable(value) and self._emitters.get(value)) or super().resolve_value_type(value)


def _start_range(call: Any, build: ir.IRBuilder, args: Sequence[ir.Value], _place: Any = None) -> ir.Value:
    limits, iterator = (
        TARGET.make_helper(build, call.args[0], args[0]),
        TARGET.make_helper(build, call.return_type),
    )
    iterator.iter = cgutils.alloca_once_value(build, limits.start)
    iterator.stop, iterator.step = limits.stop, limits.step
    return iterator._getvalue()


def _step_range(call: Any, build: ir.IRBuilder, args: Sequence[ir.Value], _place: Any = None) -> ir.Value:
    iterator = TARGET.make_helper(build, call.args[0], args[0])
    index, pair = build.load(iterator.iter), TARGET.make_helper(build, call.return_type)
    build.store(build.add(index, iterator.step, flags=["nsw"]), iterator.iter)
    pair.first, pair.second = index, build.icmp_signed("<", index, iterator.stop)
    return pair._getvalue()


# A kernel's ranges only go up. Numba's own count their turns apart from the index, which hides from LLVM
# that a loop ends with its partial vector: the main loop would carry that vector's tests and counters.
_RANGE_STEPS = {"getiter": _start_range, "iternext": _step_range}


class _Target(base.BaseContext):  # type: ignore[misc]
    """It has no runtime, and calls nothing of LLVM's."""

    def refresh(self) -> None:
        self.install_registry(imputils.builtin_registry)

    def codegen(self) -> None:
        pass

    def add_linking_libs(self, libraries: Sequence[Any]) -> None:
        assert not libraries, "a kernel may only call primitives, `range`, `min` and `max`"

    @cached_property
    def call_conv(self) -> Any:
        return callconv.MinimalCallConv(self)

    def get_function(self, function: Any, call: Any, _firstcall: bool = True) -> Any:
        if isinstance(function, Emitter) and function.emits(call.args):
            return partial(function.lower, call)
        if function in _RANGE_STEPS and isinstance(call.args[0], types.RangeType | types.RangeIteratorType):
            return partial(_RANGE_STEPS[function], call)
        return super().get_function(getattr(function, "own", function), call, _firstcall)

    def get_constant_generic(self, build: ir.IRBuilder, kind: types.Type, value: Any) -> ir.Value:
        is_function = isinstance(kind, Emitter)
        return self.get_dummy_value() if is_function else super().get_constant_generic(build, kind, value)


TYPING = _Typing()
TARGET = _Target(TYPING, "cpu")
TARGET.error_model = callconv.create_error_model("numpy", TARGET)
TARGET.refresh()
