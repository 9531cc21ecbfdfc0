"""What the call logic needs to know about an instance's math."""

from ..ir.nodes import Expr, Read, Reduce, walk
from ..ir.program import Program, Scatter
from ..spec.model import Default, Define, Instance, Pads, Require, ShapeStep


def step_exprs(step: ShapeStep) -> tuple[Expr, ...]:
    match step:
        case Define(symbol, value) | Default(symbol, value):
            return symbol, value
        case Require(condition):
            return (condition,)
        case Pads():
            return step.length, step.window, step.stride, step.dilation
    return ()


def has_sum(program: Program) -> bool:
    """Whether a fast algorithm could apply, so that `precise` has a meaning."""
    return any(isinstance(node, Reduce) and node.op == "sum" for node in walk(*program.exprs))


def reads_old_value(instance: Instance, name: str) -> bool:
    """Whether an update depends on what the array held."""
    old, new = (
        next(o.tensor for o in side if o.name == name) for side in (instance.inputs, instance.updates)
    )
    statements = instance.program.statements
    return any(isinstance(statement, Scatter) and statement.target is new for statement in statements) or any(
        isinstance(node, Read) and node.tensor is old for node in walk(*instance.program.exprs)
    )


def bare_groups(instance: Instance) -> list[Expr]:
    operands = (*instance.inputs, *instance.outputs)
    return list(dict.fromkeys(axis.factors[0] for operand in operands for axis in operand.axes if axis.group))
