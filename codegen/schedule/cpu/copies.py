"""The stage for a statement that only moves elements: a slice, such as padding, or a reorder of axes."""

import math
from dataclasses import dataclass
from functools import partial

from ...ir.affine import affine
from ...ir.build import ONE, ZERO, conjuncts, is_call, product
from ...ir.kinds import Kind
from ...ir.nodes import TRUE, Call, Const, Expr, Index, Read, Role, Symbol, Tensor, call
from ...ir.printing import Printer
from ...ir.program import Assign, Statement
from ..access import guards_of, written
from ..python import is_plannable, python


@dataclass(frozen=True)
class CopyStage:
    statements: tuple[Statement, ...]
    stored: tuple[Tensor, ...]
    math: str
    form: str  # the plan's method
    source: str
    arguments: list[str]  # one for each axis, then any keywords
    template = "cpu/copy.py.j2"

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        return False

    def describe(self) -> str:
        return f"{self.form}: elements of {self.source} are copied to {self.stored[0].name}"


def copy_stage(statement: Statement) -> CopyStage | None:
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
    indices, kind, text = statement.indices, statement.target.kind, Printer()
    exact = [call("divisible", *s.children) for s in read.subscripts if is_call(s, "exact_div")]
    only_guards = set(conjuncts(condition)) <= {*guards_of(read), *exact}
    if read.subscripts == indices or not only_guards or read.kind is not kind or kind is Kind.COMPLEX:
        return None
    value = text(read) if condition is TRUE else f"fill({text(read)}, {text(fill)})"
    stage = partial(CopyStage, (statement,), (statement.target,), f"{text(written(statement))} = {value}")
    axes = list(map(_axis, indices, read.subscripts, read.tensor.dims))
    if len(read.subscripts) == len(indices) and all(axes):
        return stage("slice", read.tensor.name, [*axes, f"fill={_number(fill)}"])
    is_turned = indices and read.subscripts[-1:] != indices[-1:]
    is_apart = all(len(subscript.free_indices) == 1 for subscript in read.subscripts)
    if condition is TRUE and is_turned and is_apart and all(axes := [_strides(i, read) for i in indices]):
        return stage("reorder", read.tensor.name, axes)
    return None


def _strides(index: Index, read: Read) -> str:
    """Empty unless the index names one axis of the input, or the blocks and lanes that it is split into."""
    dims = read.tensor.dims
    moving = {s: axis for axis, s in enumerate(read.subscripts) if index in s.free_indices}
    strides = [product(dims[axis + 1 :]) for axis, s in enumerate(read.subscripts) if s in moving]
    match list(moving):
        case [Index()] if len(strides) == 1 and dims[moving[index]] is index.extent:
            numbers = strides
        case [Call("floordiv", (Index(), block)), Call("mod", (Index(), same))] if block is same:
            numbers = [strides[0], block, strides[1]] if len(strides) == 2 and is_plannable(block) else []
        case _:
            numbers = []
    return f"({', '.join(map(python, [index.extent, *numbers]))})" if numbers else ""


def _axis(index: Index, subscript: Expr, source_size: Expr) -> str:
    """Empty if the subscript has another form."""
    position, divisor = subscript.children if is_call(subscript, "exact_div") else (subscript, ONE)
    position, repeat = subscript.children if is_call(subscript, "floordiv") else (position, ONE)
    form = affine(position)
    if form is None or list(form.terms) != [index] or (repeat is not ONE and position is not index):
        return ""
    named = {"shift": (form.offset, ZERO), "step": (form.terms[index], ONE)}
    named |= {"divisor": (divisor, ONE), "repeat": (repeat, ONE)}
    if not all(is_plannable(value) for value, _ in named.values()):
        return ""
    keywords = [f"{name}={python(value)}" for name, (value, usual) in named.items() if value is not usual]
    return f"plan.axis({', '.join([python(index.extent), python(source_size), *keywords])})"


def _number(fill: Expr) -> str:
    if isinstance(fill, Const) and not math.isfinite(fill.value):
        return f"{'-' * (fill.value < 0)}np.{abs(fill.value)}"
    return python(fill)
