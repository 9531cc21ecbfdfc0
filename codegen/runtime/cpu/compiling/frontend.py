"""Numba's part: from a kernel's bytecode to LLVM, with primitives typed by running them.

This is the only module of the CPU runtime that imports Numba, and only a cache miss imports it.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils, compiler, funcdesc, lowering, types, untyped_passes
from numba.core import ir as numba_ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.target_extension import target_override
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NopythonTypeInference, PreLowerStripPhis
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model, typeof_impl

from ..vectors.lanes import fork
from ..vectors.vector import BOOL, FLOAT64, INT64, Vector, as_vector
from .emit import VOID, builder, emitting_into, primitive
from .records import leaves, map_leaves, with_leaves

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


def _type_of(value: Any) -> types.Type:
    if value is None:
        return types.none
    if isinstance(value, tuple):
        return types.Tuple([_type_of(item) for item in value])
    if isinstance(value, bool | int):
        return types.literal(value)
    if isinstance(value, Vector) and value.lanes == 1 and value.dtype in (INT64, BOOL):
        return types.int64 if value.dtype == INT64 else types.boolean
    return Record(value)


def _unwrap(kind: types.Type, value: ir.Value) -> Any:
    """A Numba value as primitives see it."""
    if isinstance(kind, Record):
        parts = cgutils.unpack_tuple(builder(), value, len(value.type.elements))
        return with_leaves(kind.shape, iter(parts))
    if isinstance(kind, types.BaseTuple):
        return tuple(map(_unwrap, kind, cgutils.unpack_tuple(builder(), value, len(kind))))
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.DType):
        return np.dtype("bool" if kind.dtype == types.boolean else kind.dtype.name)
    if kind == types.none:
        return None
    return Vector(_NATIVE[kind], 1, value, weak=kind == types.float64)


def _wrap(value: Any) -> ir.Value:
    kind, context = _type_of(value), cpu_target.target_context
    if value is None:
        return context.get_dummy_value()
    if isinstance(value, tuple):
        return context.make_tuple(builder(), kind, [_wrap(item) for item in value])
    if isinstance(kind, Record):
        return cgutils.make_anonymous_struct(builder(), leaves(value))
    return as_vector(value).ir


def _register(key: Any, emit: Callable[..., Any], patterns: Sequence[tuple[Any, ...]]) -> types.Function:
    """Teaches Numba to call `emit` for `key`, on arguments that match one of the patterns."""

    @cache
    def result_type(args: tuple[types.Type, ...]) -> types.Type:
        if getattr(emit, "__annotations__", {}).get("return", Any) in (None, "None"):
            return types.none
        parameters = [cpu_target.target_context.get_value_type(arg) for arg in args]
        scratch = ir.Function(ir.Module(), ir.FunctionType(VOID, parameters), "scratch")
        with emitting_into(ir.IRBuilder(scratch.append_basic_block())):
            return _type_of(emit(*map(_unwrap, args, scratch.args)))

    def generic(_: Any, args: tuple[types.Type, ...], keywords: Mapping[str, Any]) -> Any:
        if keywords or not (isinstance(key, primitive) or any(isinstance(arg, Record) for arg in args)):
            return None
        return signature(result_type(tuple(args)), *args)

    def lower(_: Any, build: ir.IRBuilder, call: Any, args: Sequence[ir.Value]) -> ir.Value:
        with emitting_into(build):
            return _wrap(emit(*map(_unwrap, call.args, args)))

    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)
    members = {"key": staticmethod(key), "generic": generic, "prefer_literal": True}
    return types.Function(type("Primitive", (AbstractTemplate,), members))


@cache
def _primitive_type(function: primitive[..., Any]) -> types.Function:
    kind = _register(function, function.emit, [(types.VarArg(types.Any),)])
    cpu_target.target_context.refresh()
    return kind


typeof_impl.register(primitive)(lambda function, _: _primitive_type(function))

for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "and_",
    "or_",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
):
    _emit = getattr(operator, _name)
    _patterns = [(Record, Record), (Record, types.Any), (types.Any, Record)]
    for _key in {_emit, getattr(operator, f"i{_name.rstrip('_')}", _emit)}:
        infer_global(_key, _register(_key, _emit, _patterns))
for _emit in (operator.neg, operator.invert):
    infer_global(_emit, _register(_emit, _emit, [(Record,)]))


def _bind_constants(function: numba_ir.FunctionIR, constants: Mapping[int, object]) -> None:
    for block in function.blocks.values():
        for assignment in block.find_insts(numba_ir.Assign):
            argument = assignment.value
            if isinstance(argument, numba_ir.Arg) and argument.index in constants:
                assignment.value = numba_ir.Global(argument.name, constants[argument.index], argument.loc)


def _expand_forks(function: numba_ir.FunctionIR, typemap: Mapping[str, types.Type]) -> None:
    """Turns each `fork` into a branch between two copies of the rest of its loop's turn."""
    blocks = function.blocks

    def is_fork(statement: Any) -> bool:
        value = getattr(statement, "value", None)
        is_call = isinstance(value, numba_ir.Expr) and value.op == "call"
        return is_call and typemap[statement.value.func.name] == _primitive_type(fork)

    def find_fork() -> tuple[int, int] | None:
        for label, block in blocks.items():
            for position, statement in enumerate(block.body):
                if is_fork(statement) and getattr(block.terminator, "cond", None) is not statement.target:
                    return label, position
        return None

    def add_block(like: numba_ir.Block, label: int, body: list[Any], labels: Mapping[int, int]) -> None:
        *statements, last = body
        if isinstance(last, numba_ir.Jump):
            last = numba_ir.Jump(labels.get(last.target, last.target), last.loc)
        elif isinstance(last, numba_ir.Branch):
            last = numba_ir.Branch(last.cond, *(labels.get(to, to) for to in last.get_targets()), last.loc)
        blocks[label] = numba_ir.Block(like.scope, like.loc)
        blocks[label].body = [*statements, last]

    while found := find_fork():
        label, position = found
        block = blocks[label]
        marker, *rest = block.body[position:]
        region = [
            other for other, above in compute_cfg_from_blocks(blocks).dominators().items() if label in above
        ]
        usual, unusual = max(blocks) + 1, max(blocks) + 2
        copies = {old: unusual + number for number, old in enumerate(sorted(set(region) - {label}), 1)}
        for old, new in copies.items():
            add_block(blocks[old], new, blocks[old].body, copies)
        for new, value, labels in ((usual, True, {}), (unusual, False, copies)):
            known = numba_ir.Assign(numba_ir.Const(value, marker.loc), marker.target, marker.loc)
            add_block(block, new, [known, *rest], labels)
        block.body[position:] = [marker, numba_ir.Branch(marker.target, usual, unusual, marker.loc)]


class _Collector(JITCodeLibrary):  # type: ignore[misc]
    """Gathers LLVM modules as they are, so that the kernel is optimised once, with its entry point."""

    def add_llvm_module(self, module: llvm.ModuleRef) -> None:
        self._final_module.link_in(module)

    def linked(self) -> llvm.ModuleRef:
        for library in dict.fromkeys(self._linking_libraries):
            self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        return self._final_module


def _typed(kernel: Callable[..., object], arguments: Sequence[Any], flags: compiler.Flags) -> Any:
    """Numba's state after type inference, by the few of its passes that a kernel needs."""
    constants = {index: argument for index, argument in enumerate(arguments) if not leaves(argument)}
    kinds = tuple(
        types.none if index in constants else _type_of(value) for index, value in enumerate(arguments)
    )
    state = compiler.Compiler(
        cpu_target.typing_context, cpu_target.target_context, None, kinds, None, flags, {}
    ).state
    state.func_ir = compiler.run_frontend(kernel)
    state.func_id, state.nargs = state.func_ir.func_id, len(arguments)
    _bind_constants(state.func_ir, constants)
    passes = PassManager("kernel")
    for step in (
        untyped_passes.IRProcessing,
        untyped_passes.InlineClosureLikes,
        untyped_passes.GenericRewrites,
        untyped_passes.DeadBranchPrune,
        untyped_passes.ReconstructSSA,
        NopythonTypeInference,
        PreLowerStripPhis,
    ):
        passes.add_pass(step)
    passes.finalize()
    passes.run(state)
    _expand_forks(state.func_ir, state.typemap)
    return state


def inline_kernel(kernel: Callable[..., object], arguments: Sequence[Any]) -> tuple[llvm.ModuleRef, Any]:
    """Compiles a kernel for these arguments and emits a call to it. Gives its module and its result.

    An argument that holds no LLVM value is a constant of the compiled code.
    """
    flags = compiler.Flags()
    flags.error_model, flags.nrt = "numpy", False
    with global_compiler_lock, target_override("cpu"), ConfigStack().enter(flags):
        state = _typed(kernel, arguments, flags)
        context = state.targetctx
        library = _Collector(context.codegen(), kernel.__name__)
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, state.typemap, state.return_type, state.calltypes, context.mangler, True, False, []
        )
        with context.push_code_library(library):
            lowering.Lower(context, library, descriptor, state.func_ir, metadata=state.metadata).lower()
        values = [_wrap(argument if leaves(argument) else None) for argument in arguments]
        result = context.call_internal_no_propagate(
            builder(), descriptor, signature(state.return_type, *state.args), values
        )[1]
        return library.linked(), _unwrap(state.return_type, result)
