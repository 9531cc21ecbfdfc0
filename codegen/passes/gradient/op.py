"""Builds `X_grad` from an op that has `grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...errors import SpecError, refusal
from ...ir.build import ZERO, is_call, select
from ...ir.kinds import Kind
from ...ir.logic import either
from ...ir.nodes import (
    FALSE,
    TRUE,
    Call,
    Const,
    Expr,
    Index,
    Reduce,
    Role,
    Symbol,
    Tensor,
    call,
    rewrite,
    substitute,
    walk,
)
from ...ir.program import Assign, Program, Source, Statement
from ...ir.ranges import Facts
from ...ir.simplify import simplify
from ...spec.model import Argument, Define, Gradient, Instance, Op, Operand, Require, ShapeStep
from ...spec.schema import DTYPE_KINDS
from ..statements import Names, renamed, tensors_read, transform, transform_bounds, with_statements
from ..tidy import demand, keep_demanded, simplify_statements
from .describe import describe
from .forward import prepare, refolded
from .model import GradientOp
from .reverse import Reverse, Shapes
from .rules import is_differentiable
from .saved import Saved, Values


@dataclass(frozen=True)
class _Signature:
    """The names that a gradient adds, the same in every instance."""

    grad: Gradient
    seed: str
    results: Mapping[str, str]  # by the input that each is the gradient of
    flags: Mapping[str, Symbol]  # of each result and saved output
    taken: tuple[str, ...]


def gradient_op(op: Op) -> GradientOp:
    """Raises `SpecError` if the math gives some input in `wrt` no gradient."""
    grad, real = _grad_of(op), differentiable_part(op)
    signature = _signature(op, grad)
    instances = tuple(_instance(instance, signature) for instance in real.instances)
    arguments = {argument.name: argument for argument in (*op.inputs, *op.outputs)}
    saved = [replace(arguments[name], optional=True) for name in grad.saved]
    results = (
        replace(arguments[name], name=result, optional=True) for name, result in signature.results.items()
    )
    listed = ", ".join(f"`{name}`" for name in grad.wrt)
    return GradientOp(
        name=f"{op.name}_grad",
        doc=f"The gradient of `{op.name}`'s `{op.outputs[0].name}` with respect to {listed}.",
        source=grad.source,
        math=describe(instances[0], real.instances[0]),
        dtypes=real.dtypes,
        devices=real.devices,
        inputs=(replace(op.outputs[0], name=signature.seed), *op.inputs, *saved),
        attributes=op.attributes,
        outputs=tuple(results),
        updates=(),
        layouts=op.layouts,
        instances=instances,
        forward=op,
        wrt=grad.wrt,
        saved=grad.saved,
        values_needed=_values_needed([*op.inputs, *saved], instances),
    )


def _grad_of(op: Op) -> Gradient:
    if op.grad is None:
        raise ValueError(f"`{op.name}` has no `grad`")
    return op.grad


def differentiable_part(op: Op) -> Op:
    """The op with only the instances and dtypes that have a gradient: those in floats."""
    grad = _grad_of(op)

    def is_real(instance: Instance) -> bool:
        ends = [instance.outputs[0], *(operand for operand in instance.inputs if operand.name in grad.wrt)]
        kinds = [operand.tensor.kind for operand in instance.inputs]
        return all(operand.tensor.kind is Kind.FLOAT for operand in ends) and Kind.COMPLEX not in kinds

    instances = tuple(filter(is_real, op.instances))
    if not instances:
        message = f"the gradient of `{op.outputs[0].name}` cannot be derived"
        raise refusal(grad.source, message, "it and the inputs in `wrt` must be floats, and no input complex")

    def in_use(variable: str, dtypes: Sequence[str]) -> tuple[str, ...]:
        return tuple(d for d in dtypes if any(DTYPE_KINDS[d] is i.kinds[variable] for i in instances))

    dtypes = tuple(
        replace(variable, allowed=in_use(variable.name, variable.allowed)) for variable in op.dtypes
    )
    devices = {
        device: {variable: in_use(variable, allowed) for variable, allowed in narrowed.items()}
        for device, narrowed in op.devices.items()
    }
    return replace(op, instances=instances, dtypes=dtypes, devices=devices)


def _signature(op: Op, grad: Gradient) -> _Signature:
    taken = [argument.name for argument in (*op.inputs, *op.outputs)] + [
        attribute.name for attribute in op.attributes
    ]
    taken += [name for instance in op.instances for name in _names_in(instance)]
    names = Names(Program(()), taken)

    def gradient_name(name: str) -> str:
        return names.fresh(f"d{name}", f"grad_{name}")

    seed, results = gradient_name(op.outputs[0].name), {name: gradient_name(name) for name in grad.wrt}
    flags = {name: Symbol(names.fresh(f"wants_{name}"), Kind.BOOL) for name in results.values()}
    flags |= {name: Symbol(names.fresh(f"has_{name}"), Kind.BOOL) for name in grad.saved}
    return _Signature(grad, seed, results, flags, tuple(names))


def _names_in(instance: Instance) -> Iterator[str]:
    yield from Names(instance.program)
    operands = (*instance.inputs, *instance.outputs, *instance.updates)
    exprs = [value for step in instance.steps for value in vars(step).values() if isinstance(value, Expr)]
    exprs += [symbol for symbols in instance.attributes.values() for symbol in symbols]
    exprs += [expr for operand in operands for expr in (*operand.tensor.dims, operand.present or TRUE)]
    yield from (operand.tensor.name for operand in operands)
    yield from (node.name for node in walk(*exprs) if isinstance(node, Symbol))


def _retyped(operand: Operand, name: str, tensor_name: str, role: Role, present: Symbol | None) -> Operand:
    tensor = Tensor(tensor_name, operand.tensor.kind, operand.tensor.dims, role)
    return replace(operand, name=name, tensor=tensor, present=present)


def _instance(forward: Instance, signature: _Signature) -> Instance:
    inputs, outputs = (
        {operand.name: operand for operand in side} for side in (forward.inputs, forward.outputs)
    )
    first = forward.outputs[0]
    seed = _retyped(first, signature.seed, signature.seed, Role.INPUT, None)
    saved = [
        _retyped(outputs[name], name, outputs[name].tensor.name, Role.INPUT, signature.flags[name])
        for name in signature.grad.saved
    ]
    results = [
        _retyped(inputs[name], result, result, Role.OUTPUT, signature.flags[result])
        for name, result in signature.results.items()
    ]

    facts = _facts(forward)
    program = prepare(forward.program, facts)
    written = {statement.target: statement for statement in program.statements}
    values = Values(
        [
            Saved(operand.tensor, statement.indices, statement.value, signature.flags[operand.name])
            for operand in saved
            for statement in [written[outputs[operand.name].tensor]]
        ]
    )
    names = Names(program, signature.taken)
    defined: dict[Expr, Symbol] = {}

    def define(stem: str, value: Expr) -> Expr:
        """Has a shape statement compute it: flags and sizes are symbols or numbers."""
        if isinstance(value, Call) and value not in defined:
            defined[value] = Symbol(names.fresh(stem), value.kind)
        return defined.get(value, value)

    wrt = [inputs[name] for name in signature.grad.wrt]
    shapes = Shapes(facts, partial(_follows, forward.steps), partial(define, "can_gather"))
    sweep = Reverse(program, [operand.tensor for operand in wrt], values, shapes, names)
    sweep.run(first.tensor, seed.tensor)
    statements = sweep.temporaries.statements
    for operand, result in zip(wrt, results, strict=True):
        # A gradient is only ever wanted for an input that was given.
        if (value := sweep.gradient(operand.tensor, operand.present or TRUE)) is None:
            raise _no_gradient(forward, operand, signature.grad.source)
        indices, wanted = sweep.indices(operand.tensor), signature.flags[result.name]
        statements.append(Assign(result.tensor, indices, value, wanted, signature.grad.source))
    derived = transform_bounds(Program(tuple(statements), program.bounds), values)
    derived = keep_demanded(refolded(simplify_statements(derived, facts)))
    derived = with_statements(derived, (_with_named_extents(s, define) for s in derived.statements))
    return replace(
        forward,
        inputs=(seed, *forward.inputs, *saved),
        outputs=tuple(results),
        updates=(),
        steps=(
            *forward.steps,
            *(Define(symbol, rewrite(value, _total)) for value, symbol in defined.items()),
        ),
        program=derived,
    )


def _total(node: Expr) -> Expr | None:
    """In the math a division by zero gives zero, but in a shape statement it would be an error."""
    if is_call(node, "floordiv", "mod") and not isinstance(divisor := node.children[1], Const):
        return select(call("ne", divisor, 0), node, 0)
    return None


def _with_named_extents(statement: Statement, define: Callable[[str, Expr], Expr]) -> Statement:
    summed = statement.value.indices if isinstance(statement.value, Reduce) else ()
    names = {index: Index(index.name, define("Q", index.extent)) for index in summed}
    return transform(statement, partial(renamed, names=names))


def _facts(instance: Instance) -> Facts:
    sizes = [dim for operand in (*instance.inputs, *instance.outputs) for dim in operand.tensor.dims]
    required = [step.condition for step in instance.steps if isinstance(step, Require)]
    facts = Facts().given([*(call("ge", size, ZERO) for size in sizes), *required])
    for step in instance.steps:
        if isinstance(step, Define):
            facts = facts.defining(step.symbol, step.value)
    return facts


def _follows(steps: Sequence[ShapeStep], index: Index, size: Expr) -> bool:
    """Whether the index's extent is the size, or is worked out from it, as a window's position is."""
    sources = set(walk(index.extent))
    for step in reversed(steps):
        if isinstance(step, Define) and step.symbol in sources:
            sources.update(walk(step.value))
    return size in sources


def _values_needed(inputs: Sequence[Argument], instances: Sequence[Instance]) -> dict[str, Expr]:
    needed: dict[str, Expr] = {argument.name: FALSE for argument in inputs}
    for instance in instances:
        read = demand(instance.program)
        # A flag that a shape statement defines is not known until the shapes are, so it may go either way.
        late = [
            step.symbol
            for step in instance.steps
            if isinstance(step, Define) and step.symbol.kind is Kind.BOOL
        ]
        for operand in instance.inputs:
            condition = read.get(operand.tensor, FALSE)
            for flag in late:
                condition = either(simplify(substitute(condition, {flag: value})) for value in (TRUE, FALSE))
            if operand.name in needed:
                needed[operand.name] = either([needed[operand.name], condition])
    return needed


def _no_gradient(instance: Instance, operand: Operand, source: Source) -> SpecError:
    """Points at the line that cuts the input off from the first output."""
    output = instance.outputs[0]
    message = f"`{output.name}` has no gradient with respect to `{operand.name}`"
    upstream, downstream = {output.tensor}, {operand.tensor}
    for statement in reversed(instance.program.statements):
        if statement.target in upstream:
            upstream.update(tensors_read(*statement.exprs))
    for statement in instance.program.statements:
        if statement.target not in upstream or downstream.isdisjoint(tensors_read(*statement.exprs)):
            continue
        downstream.add(statement.target)
        for node in walk(*statement.exprs):
            if (obstacle := _obstacle(node)) and not downstream.isdisjoint(tensors_read(node)):
                hint = (
                    f"`{operand.name}` reaches it only through the likes of {obstacle}: take it out of `wrt`"
                )
                return refusal(statement.source or source, message, hint)
    return refusal(
        source, message, f"`{output.name}` does not depend on `{operand.name}`: take it out of `wrt`"
    )


def _obstacle(node: Expr) -> str | None:
    if isinstance(node, Reduce) and node.op.startswith("arg"):
        return f"`{node.op}`"
    if not isinstance(node, Call) or is_differentiable(node.function) or is_call(node, "fill"):
        return None
    written = {"to_index": "`int`", "floordiv": "`//`"}.get(node.function, f"`{node.function}`")
    return "a comparison" if node.kind is Kind.BOOL else written
