"""The stage for a copy in which each subscript moves evenly with its own index, as in padding."""

import math
from dataclasses import dataclass

from ...ir.affine import affine
from ...ir.build import ONE, ZERO, conjuncts, is_call
from ...ir.kinds import Kind
from ...ir.nodes import TRUE, Call, Const, Expr, Index, Read, Role, Symbol, Tensor, call
from ...ir.printing import Printer
from ...ir.program import Assign, Statement
from ..access import guards_of, written
from ..python import python


@dataclass(frozen=True)
class SliceStage:
    statements: tuple[Statement, ...]
    stored: tuple[Tensor, ...]
    math: str
    source: str
    axes: list[str]  # each as the call that describes it to the plan
    fill: str
    template = "cpu/slice.py.j2"

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        return False

    def describe(self) -> str:
        return f"slice: runs of {self.source} are copied to {self.stored[0].name}, a chunk at a time"


def slice_stage(statement: Statement) -> SliceStage | None:
    # A temporary stays with the stages that can work it out once, from a prepared op's constants.
    if not isinstance(statement, Assign) or statement.target.role is Role.TEMPORARY:
        return None
    match statement.value:
        case Call("where", (condition, Read() as read, Const() | Symbol() as fill)):
            pass
        case Read() as read:
            condition, fill = TRUE, ZERO
        case _:
            return None
    indices, kind = statement.indices, statement.target.kind
    if read.subscripts == indices or len(read.subscripts) != len(indices):
        return None
    axes = list(map(_axis, indices, read.subscripts, read.tensor.dims))
    exact = [call("divisible", *s.children) for s in read.subscripts if is_call(s, "exact_div")]
    only_guards = set(conjuncts(condition)) <= {*guards_of(read), *exact}
    if not (all(axes) and only_guards and read.kind is kind and kind is not Kind.COMPLEX):
        return None
    text = Printer()
    stated = f"{text(written(statement))} = " + (
        text(read) if condition is TRUE else f"fill({text(read)}, {text(fill)})"
    )
    return SliceStage((statement,), (statement.target,), stated, read.tensor.name, axes, _number(fill))


def _axis(index: Index, subscript: Expr, source_size: Expr) -> str:
    """Empty if the subscript has another form."""
    position, divisor = subscript.children if is_call(subscript, "exact_div") else (subscript, ONE)
    position, repeat = subscript.children if is_call(subscript, "floordiv") else (position, ONE)
    form = affine(position)
    if form is None or list(form.terms) != [index] or (repeat is not ONE and position is not index):
        return ""
    named = {"shift": (form.offset, ZERO), "step": (form.terms[index], ONE)}
    named |= {"divisor": (divisor, ONE), "repeat": (repeat, ONE)}
    if not all(_is_size(value) for value, _ in named.values()):
        return ""
    keywords = [f"{name}={python(value)}" for name, (value, usual) in named.items() if value is not usual]
    return f"plan.axis({', '.join([python(index.extent), python(source_size), *keywords])})"


def _is_size(value: Expr) -> bool:
    """Whether it is arithmetic on integers that a plan knows, and cannot fail."""
    is_total = isinstance(value, Const | Symbol) or is_call(value, "add", "sub", "mul", "neg")
    return is_total and value.kind is Kind.INDEX and all(map(_is_size, value.children))


def _number(fill: Expr) -> str:
    if isinstance(fill, Const) and not math.isfinite(fill.value):
        return f"{'-' * (fill.value < 0)}np.{abs(fill.value)}"
    return python(fill)
