"""What the call logic needs to know about an instance's math."""

from ..ir.nodes import Expr, Read, Reduce, walk
from ..ir.program import Program, Scatter
from ..schedule.joint_axes import act_as_one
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


def allows_any_order(instance: Instance) -> bool:
    """Whether the bare groups act as one unordered set of positions.

    Then a call on a transposed view can sort its axes by stride, and deal them among the groups afresh.
    """
    groups = bare_groups(instance)
    grouped = [o.axes for o in (*instance.inputs, *instance.outputs) if any(axis.group for axis in o.axes)]
    if not groups or any(axes != grouped[0] for axes in grouped):
        return False
    steps = [expr for step in instance.steps for expr in step_exprs(step)]
    return act_as_one(groups, instance.program.statements, steps)
