"""Teaches numba.cuda the values that kernels handle: tiles, tensors, teams and the functions of `simt`.

All have one Numba type, `Staged`, keyed by their form. An operation on them is ordinary Python, run twice
while the kernel compiles: once dry, to find the result's type, and once on the `Emitter`, to make its code.
Numba compiles the rest of the kernel: its variables, tuples and loops.
"""

# Numba's classes and decorators have no types.
# mypy: allow-subclassing-any, allow-untyped-decorators

import hashlib
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import extending, types
from numba.cuda.core.imputils import lower_constant
from numba.cuda.datamodel.models import DataModel
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate, Signature, infer_global

from ..threads.machine import running_on
from ..threads.staging import put_together, take_apart
from ..threads.tiles import SCALAR, Count, Nature, Tile
from .primitives import Emitter
from .scalars import as_value, llvm_type

_OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ rshift lt le gt ge eq ne neg invert getitem"
capability: ContextVar[tuple[int, int]] = ContextVar("capability")  # of the code being compiled


class Staged(types.Callable):
    def __init__(self, value: Any) -> None:
        self.form, items = take_apart(value)
        self.members = [llvm_type(dtype) for _, dtype in items]
        self._description = repr(self.form)
        super().__init__(f"staged_{hashlib.sha256(self._description.encode()).hexdigest()[:8]}")

    @property
    def key(self) -> str:
        return self._description

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Any) -> Signature:
        if kws:
            raise TypeError("a kernel passes arguments by position")
        return Signature(_result_type(operator.call, (self, *args)), tuple(args), self)

    def get_call_signatures(self) -> tuple[list[Signature], bool]:
        return [], True

    def get_impl_key(self, sig: Signature) -> object:
        return Staged


@extending.register_model(Staged)
class _Model(DataModel):
    """A struct of the run-time items. As a kernel's argument, each item is a parameter of its own."""

    def get_value_type(self) -> ir.Type:
        return ir.LiteralStructType(self.fe_type.members)

    def get_argument_type(self) -> tuple[ir.Type, ...]:
        return tuple(self.fe_type.members)

    def as_argument(self, builder: ir.IRBuilder, value: ir.Value) -> tuple[ir.Value, ...]:
        return tuple(_emitter(builder).parts(value))

    def from_argument(self, builder: ir.IRBuilder, values: Sequence[ir.Value]) -> ir.Value:
        return _emitter(builder).aggregate(values)


class Global:
    """A module or function that a kernel names."""

    def __init__(self, value: ModuleType | FunctionType) -> None:
        self.value = value


@extending.typeof_impl.register(Global)
def _type_of_global(wrapped: Global, context: Any) -> Staged:
    return Staged(wrapped.value)


@dataclass(frozen=True, eq=False)
class _Method:
    owner: Any
    name: str

    def __call__(self, *arguments: Any) -> Any:
        return getattr(self.owner, self.name)(*arguments)


def _attribute(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    return _Method(owner, name) if isinstance(value, MethodType) else value


class _DryRun:
    """A machine that computes nothing."""

    def load(self, *arguments: Any) -> list[Any]:
        return [self] * arguments[-2]

    load_or_zeros = load

    def loop(self, count: Any, items: Sequence[Any], body: Any) -> list[Any]:
        return [self] * len(items)

    def __getattr__(self, primitive: str) -> Callable[..., Any]:
        return lambda *_, **__: self


def _emitter(builder: ir.IRBuilder) -> Emitter:
    return Emitter(builder, capability.get())


def _python_value(kind: Any, value: Any, emitter: Emitter | None) -> Any:
    """What a Numba value of this type stands for. A dry run has no value and no emitter."""
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, Staged):
        return put_together(kind.form, emitter.parts(value) if emitter else [value] * len(kind.members))
    if isinstance(kind, types.BaseTuple):
        parts = [emitter.builder.extract_value(value, k) if emitter else value for k in range(len(kind))]
        return tuple(_python_value(*pair, emitter) for pair in zip(kind, parts, strict=True))
    return Tile(np.dtype(str(kind)), SCALAR, (value,), Nature.LITERAL)


def _numba_type(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_numba_type(part) for part in result])
    return getattr(types, result.dtype.name) if isinstance(result, Count) else Staged(result)


def _numba_value(context: Any, emitter: Emitter, result: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        parts = [_numba_value(context, emitter, part) for part in result]
        return context.make_tuple(emitter.builder, _numba_type(result), parts)
    if isinstance(result, Count):
        return as_value(result.items[0])
    return emitter.aggregate([item for item, _ in take_apart(result)[1]])


@lru_cache(maxsize=4096)
def _result_type(function: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    with running_on(dry := _DryRun()):
        return _numba_type(function(*(_python_value(kind, dry, None) for kind in kinds)))


def _emit(function: Callable[..., Any], context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    with running_on(emitter := _emitter(builder)):
        arguments = [_python_value(*pair, emitter) for pair in zip(kinds, values, strict=True)]
        return _numba_value(context, emitter, function(*arguments))


def _lowering(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, values: _emit(
        function, context, builder, signature.args, values
    )


@extending.infer_getattr
class _Attributes(AttributeTemplate):
    key = Staged

    def generic_resolve(self, kind: Staged, name: str) -> Any:
        return None if name.startswith("_") else _result_type(_attribute, (kind, types.literal(name)))


@extending.lower_getattr_generic(Staged)
def _lower_attribute(context: Any, builder: Any, kind: Staged, value: Any, name: str) -> Any:
    return _emit(_attribute, context, builder, (kind, types.literal(name)), (value, None))


def _register_operator(function: Callable[..., Any], *aliases: Callable[..., Any]) -> None:
    def generic(_template: Any, args: Sequence[Any], kws: Any) -> Signature | None:
        operands = args[:1] if function is operator.getitem else args
        if any(isinstance(arg, Staged) for arg in operands) and not any(
            isinstance(a, types.Omitted) for a in args
        ):
            return Signature(_result_type(function, tuple(args)), tuple(args), None)
        return None

    for key in (function, *aliases):
        members = {"generic": generic, "prefer_literal": True, "metadata": {"target": "cuda"}}
        infer_global(key)(type("Operator", (AbstractTemplate,), members))
        for operands in ((Staged,), (Staged, types.Any), (types.Any, Staged), (Staged, Staged)):
            extending.lower_builtin(key, *operands)(_lowering(function))


for _name in _OPERATORS.split():
    _register_operator(getattr(operator, _name))
extending.lower_builtin(Staged, types.VarArg(types.Any))(_lowering(operator.call))
lower_constant(Staged)(lambda context, builder, kind, value: _emitter(builder).aggregate([]))


def with_staged_globals(kernel: FunctionType) -> FunctionType:
    """A copy of the kernel, in which the modules and plain functions that it names are staged."""
    named = {name: kernel.__globals__.get(name) for name in kernel.__code__.co_names}
    staged = {name: Global(v) for name, v in named.items() if isinstance(v, ModuleType | FunctionType)}
    return FunctionType(kernel.__code__, {**kernel.__globals__, **staged}, kernel.__name__)
