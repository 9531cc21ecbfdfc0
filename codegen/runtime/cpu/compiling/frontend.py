"""Numba's part: from a kernel's bytecode to LLVM, by the few of its passes that a kernel needs.

Only a cache miss imports this module, and Numba with it.
"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from llvmlite import ir
from numba.core import (
    analysis,
    bytecode,
    cgutils,
    compiler,
    funcdesc,
    interpreter,
    lowering,
    ssa,
    types,
    typing,
)
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.ir_utils import build_definitions
from numba.core.target_extension import target_override
from numba.core.targetconfig import ConfigStack
from numba.core.transforms import canonicalize_cfg
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage

from ..vectors.lanes import fork
from .dialect import TARGET, TYPING, type_of, unwrap, wrap
from .emit import builder
from .records import leaves


def _resolve_modules(function: numba_ir.FunctionIR) -> None:
    """Makes one statement of the two that load `simd.name`. They are a third of a kernel."""
    for block in function.blocks.values():
        modules, body = {}, []
        for statement in block.body:
            value = getattr(statement, "value", None)
            if isinstance(value, numba_ir.Global) and isinstance(value.value, ModuleType):
                modules[statement.target.name] = value.value
                continue
            if isinstance(value, numba_ir.Expr) and value.op == "getattr" and value.value.name in modules:
                member = getattr(modules[value.value.name], value.attr)
                statement.value = numba_ir.Global(value.attr, member, value.loc)
            body.append(statement)
        block.body = body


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
        return is_call and typemap[statement.value.func.name] == TYPING.resolve_value_type(fork)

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
            other
            for other, above in analysis.compute_cfg_from_blocks(blocks).dominators().items()
            if label in above
        ]
        usual, unusual = max(blocks) + 1, max(blocks) + 2
        copies = {old: unusual + number for number, old in enumerate(sorted(set(region) - {label}), 1)}
        for old, new in copies.items():
            add_block(blocks[old], new, blocks[old].body, copies)
        for new, value, labels in ((usual, True, {}), (unusual, False, copies)):
            known = numba_ir.Assign(numba_ir.Const(value, marker.loc), marker.target, marker.loc)
            add_block(block, new, [known, *rest], labels)
        block.body[position:] = [marker, numba_ir.Branch(marker.target, usual, unusual, marker.loc)]


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Without debugging information, for which Numba prints every statement."""

    def _find_singly_assigned_variable(self) -> None:
        """What no block reads from another needs no memory, even if both copies of a fork assign it."""
        found = analysis.compute_use_defs(self.func_ir.blocks)
        self._singly_assigned_vars = set().union(*found.defmap.values()).difference(*found.usemap.values())
        self._blk_local_varmap: dict[str, ir.Value] = {}

    def alloca_lltype(self, name: str, lltype: ir.Type, datamodel: Any = None) -> ir.Value:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def lower_binop(self, result: types.Type, expression: Any, operator: Any) -> ir.Value:
        """Without first trying three ways of taking the operands as constants."""
        call, context = self.fndesc.calltypes[expression], self.context
        function, names = TYPING.resolve_value_type(operator), (expression.lhs.name, expression.rhs.name)
        operands = [
            context.cast(self.builder, self.loadvar(name), self.typeof(name), kind)
            for name, kind in zip(names, call.args, strict=True)
        ]
        implementation = context.get_function(function, function.get_call_type(TYPING, call.args, {}))
        return context.cast(self.builder, implementation(self.builder, operands), call.return_type, result)

    def lower_block(self, block: numba_ir.Block) -> None:
        self._cur_ir_block = block
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, numba_ir.Assign):
                name = statement.target.name
                self.storevar(self.lower_assign(self.typeof(name), statement), name)
            else:
                self.lower_inst(statement)


def _untyped(kernel: Any, constants: Mapping[int, object]) -> numba_ir.FunctionIR:
    identity = bytecode.FunctionIdentity.from_function(kernel)
    function = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
    _bind_constants(function, constants)
    function.blocks = canonicalize_cfg(function.blocks)
    _resolve_modules(function)
    function._definitions = build_definitions(function.blocks)
    return function


def inline_kernel(kernel: Callable[..., object], arguments: Sequence[Any]) -> Any:
    """Compiles a kernel for these arguments into the current module, and emits a call. Gives its result."""
    constants = {index: argument for index, argument in enumerate(arguments) if not leaves(argument)}
    values = [None if index in constants else argument for index, argument in enumerate(arguments)]
    kinds, flags = tuple(map(type_of, values)), compiler.Flags()
    with global_compiler_lock, target_override("cpu"), ConfigStack().enter(flags):
        function = _untyped(kernel, constants)
        analysis.dead_branch_prune(function, kinds)
        function = ssa.reconstruct_ssa(function)
        function._definitions = build_definitions(function.blocks)
        typemap, result, calls, _ = type_inference_stage(TYPING, TARGET, function, kinds, None)
        function = PreLowerStripPhis()._strip_phi_nodes(function)
        _expand_forks(function, typemap)
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            function, typemap, result, calls, TARGET.mangler, True, False, []
        )
        library = SimpleNamespace(create_ir_module=lambda _: builder().module)
        _Lower(TARGET, library, descriptor, function).lower_normal_function(descriptor)
        call, given = typing.signature(result, *kinds), [*map(wrap, values)]
        _, returned = TARGET.call_internal_no_propagate(builder(), descriptor, call, given)
        return unwrap(result, returned)
