"""Finds the ops that only pass their arguments on to another, and drop an output that it saves."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .model import Op, Require
from .syntax import RANK_STAND_IN, Snippet


def with_savers(ops: Sequence[Op], maths: Mapping[str, Snippet]) -> list[Op]:
    """Each such op's gradient names the other, which a call that will be differentiated can run instead."""
    by_name = {op.name: op for op in ops}

    def marked(op: Op) -> Op:
        callee = by_name.get(_forwarded_to(op, maths[op.name]))
        if not (op.grad and callee and callee.grad) or _interface(op) != _interface(callee):
            return op
        saves_more = any(output.name in callee.grad.saved for output in callee.outputs[1:])
        return replace(op, grad=replace(op.grad, saver=callee.name)) if saves_more else op

    return list(map(marked, ops))


def _forwarded_to(op: Op, math: Snippet) -> str:
    """The function, if the math is `y, _ = function(x, a=a)` with every argument under its own name."""
    match math.statements:
        case [ast.Assign([ast.Tuple([ast.Name(first), *_])], ast.Call(ast.Name(function), inputs, keywords))]:
            passed = [*map(ast.unparse, inputs)], {k.arg: ast.unparse(k.value) for k in keywords}
            own = [each.name for each in op.inputs], {each.name: each.name for each in op.attributes}
            if passed == own and [first] == [output.name for output in op.outputs]:
                return function.replace(RANK_STAND_IN, str(op.instances[0].rank))
    return ""


def _interface(op: Op) -> tuple[object, ...]:
    """All that a caller can see but the later outputs."""
    forms = [
        (
            instance.layout,
            [(operand.axes, operand.order) for operand in (*instance.inputs, *instance.outputs[:1])],
            [step for step in instance.steps if isinstance(step, Require)],
        )
        for instance in op.instances
    ]
    declared = op.dtypes, op.devices, op.inputs, op.attributes, op.outputs[:1], op.updates, op.layouts
    return *declared, op.grad and op.grad.wrt, forms
