"""Recognises contractions: reductions over a function of two reads, each of which is used many times.

Matrix products and convolutions have this form, as do their gradients, distances and min-plus products.
Nothing here depends on a device.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..ir.affine import Affine, affine
from ..ir.build import ONE, conjuncts, is_call
from ..ir.cost import is_flag
from ..ir.kinds import Kind
from ..ir.logic import both, implies
from ..ir.nodes import (
    TRUE,
    Call,
    Const,
    Expr,
    Index,
    Read,
    Reduce,
    Role,
    Symbol,
    call,
    reads,
    substitute,
    walk,
)
from ..ir.printing import Printer
from ..ir.program import Assign, Program, Statement
from ..ir.simplify import simplify
from ..passes.placement import arms

_REDUCTIONS = ("sum", "min", "max")


@dataclass(frozen=True)
class Subscript:
    """`numerator / divisor`, on an axis of `size` elements."""

    numerator: Affine
    divisor: Expr
    size: Expr
    # Whether a term is left out where the division is inexact or the position is outside the axis.
    # Such a subscript has at most one kept and one reduced index, and no other subscript of its
    # operand, nor any other that is guarded, has either.
    is_guarded: bool

    @property
    def is_window(self) -> bool:
        return self.is_guarded or len(self.numerator.terms) > 1


@dataclass(frozen=True)
class Operand:
    # As the term has it: a read, or a choice by flags among reads that differ only in their tensors.
    value: Expr
    subscripts: tuple[Subscript, ...]

    @property
    def read(self) -> Read:
        """For its subscripts and dimensions. The tensor to pass to a kernel is `tensor_text`."""
        return reads(self.value)[0]

    @property
    def tensor_text(self) -> str:
        """Python that names the tensor, in a schedule."""
        return _tensor_text(self.value)

    @property
    def has_windows(self) -> bool:
        return any(subscript.is_window for subscript in self.subscripts)


@dataclass(frozen=True)
class Contraction:
    """`total[batch, rows, columns] = op(term)` over `depth`, where `term` reads `left` and `right`.

    If only one operand has windows it is `left`. So a convolution's rows are its pixels and its columns
    its filters, while in its filter's gradient the rows are channels and taps, and the pixels are depth.
    """

    reduction: Assign
    op: str  # sum, min or max
    term: Expr  # holds the operands' values and numbers, and no other index or symbol
    left: Operand
    right: Operand
    # The kept indices, each group in the target's order: those of both operands, of `left`, of `right`.
    batch: tuple[Index, ...]
    rows: tuple[Index, ...]
    columns: tuple[Index, ...]
    depth: tuple[Index, ...]
    # The one statement that reads the total, if it is a map that can be applied before the store. It is
    # restated in the reduction's indices, reads `total` at just that element, and reads every other
    # tensor at bare indices. `consumer` is that statement as the program has it.
    epilogue: Assign | None = None
    consumer: Assign | None = None

    @property
    def total(self) -> Read:
        return Read(self.reduction.target, self.reduction.indices)

    @property
    def is_sum_of_products(self) -> bool:
        """If so, a zero may stand in for an element that is outside, while the other factor is finite."""
        return self.op == "sum" and self._is_product(self.term)

    @property
    def mask(self) -> str | None:
        """In a sum of products that leaves out the zeros of one operand, as gradients do: which one."""
        match self.term:
            case Call("where", (Call("ne", (tested, Const(0))), product, Const(0))) if self.op == "sum":
                sides = {self.left.value: "left", self.right.value: "right"}
                return sides.get(tested) if self._is_product(product) else None
        return None

    @property
    def is_pairwise(self) -> bool:
        """Whether signals are correlated pair by pair, so that no two share any weights."""
        windowed = [index for s in self.left.subscripts if s.is_window for index in s.numerator.terms]
        return bool(self.batch) and not self.columns and all(i in windowed for i in self.rows + self.depth)

    @property
    def result(self) -> Assign:
        """What is stored: the epilogue, or else the total as it is."""
        return self.epilogue or Assign(self.reduction.target, self.reduction.indices, self.total)

    @property
    def statements(self) -> tuple[Assign, ...]:
        """Those of the program that it computes."""
        return (self.reduction, self.consumer) if self.consumer else (self.reduction,)

    def _is_product(self, term: Expr) -> bool:
        return is_call(term, "mul") and set(term.children) == {self.left.value, self.right.value}


def find_contractions(
    program: Program, accepts: Callable[[Contraction], bool] = lambda _: True
) -> list[Statement | Contraction]:
    """The program's statements, with each contraction standing where the last of its own stood."""
    parts = (part for statement in program.statements for part in _apart(statement, program, accepts))
    program = replace(program, statements=tuple(parts))
    steps: list[Statement | Contraction] = list(program.statements)
    for statement in program.statements:
        # A map that reads two totals is the epilogue of the first alone.
        found = recognise(statement, program, [step for step in steps if isinstance(step, Assign)])
        if found and accepts(found):
            steps[steps.index(found.statements[-1])] = found
            if found.consumer:
                steps.remove(statement)
    return steps


def _apart(statement: Statement, program: Program, accepts: Callable[[Contraction], bool]) -> list[Statement]:
    """An output that flags choose among contractions becomes the epilogue of each, under its flags."""
    if not isinstance(statement, Assign) or statement.target.role is not Role.OUTPUT:
        return [statement]
    producers, parts = {other.target: other for other in program.statements}, list[Statement]()
    for arm, chosen in arms(statement.value):
        producer = producers.get(arm.tensor) if isinstance(arm, Read) else None
        if not isinstance(producer, Assign) or not implies(producer.when, both(statement.when, chosen)):
            return [statement]
        part = replace(statement, value=arm, when=producer.when)
        found = recognise(producer, program)
        if not found or not accepts(found) or not _as_epilogue(part, producer):
            return [statement]
        if _sole_consumer(producer, program) is not statement:
            return [statement]
        parts.append(part)
    return parts


def recognise(statement: Statement, program: Program, fusable: Sequence[Assign] = ()) -> Contraction | None:
    """The statement as a contraction, if it is one. Its epilogue may be any of `fusable`."""
    if not isinstance(statement, Assign) or not isinstance(value := statement.value, Reduce):
        return None
    if value.op not in _REDUCTIONS or value.kind is not Kind.FLOAT:
        return None
    operands = _operands(value)
    if operands is None:
        return None
    left, right = sorted(operands, key=lambda operand: not operand.has_windows)
    in_left, in_right = left.read.free_indices, right.read.free_indices
    batch = tuple(index for index in statement.indices if index in in_left and index in in_right)
    rows = tuple(index for index in statement.indices if index not in in_right)
    columns = tuple(index for index in statement.indices if index not in batch + rows)
    shares_depth = any(index in in_left and index in in_right for index in value.indices)
    if not shares_depth or not rows or not (columns or left.has_windows):
        return None
    consumer = _sole_consumer(statement, program)
    epilogue = _as_epilogue(consumer, statement) if consumer and consumer in fusable else None
    groups = (batch, rows, columns, value.indices)
    return Contraction(
        statement, value.op, value.body, left, right, *groups, epilogue, consumer if epilogue else None
    )


def _is_element(node: Expr) -> bool:
    if not is_call(node, "where"):
        return isinstance(node, Read)
    condition, *arms = node.children
    are_alike = len({(read.subscripts, read.tensor.dims) for read in reads(*arms)}) == 1
    return is_flag(condition) and are_alike and all(map(_is_element, arms))


def _tensor_text(value: Expr) -> str:
    if isinstance(value, Read):
        return value.tensor.name
    condition, chosen, other = value.children
    return f"({_tensor_text(chosen)} if {Printer()(condition)} else {_tensor_text(other)})"


def _operands(reduction: Reduce) -> list[Operand] | None:
    nodes = list(walk(reduction.body, descend=lambda node: not _is_element(node)))
    found = [node for node in nodes if _is_element(node)]
    if len(found) != 2 or any(value.kind is not Kind.FLOAT for value in found):
        return None
    if any(isinstance(node, Index | Symbol) for node in nodes):
        return None
    guards = conjuncts(reduction.where)
    operands, explained = [], set()
    for value in found:
        read, subscripts = reads(value)[0], []
        for position, size in zip(read.subscripts, read.tensor.dims, strict=True):
            numerator, divisor = position.children if is_call(position, "exact_div") else (position, ONE)
            linear = affine(numerator)
            if linear is None or divisor.free_indices or reads(divisor):
                return None
            inside = call("inside", position, size)
            own = {inside, call("divisible", numerator, divisor)}.intersection(guards)
            # A later statement may hold the guard. The read must not fault meanwhile.
            is_guarded = bool(own) or divisor is not ONE or simplify(inside) is not TRUE
            subscripts.append(Subscript(linear, divisor, size, is_guarded))
            explained |= own
        operands.append(Operand(value, tuple(subscripts)))
    windows = [s.numerator.terms for operand in operands for s in operand.subscripts if s.is_guarded]
    moving = [index for window in windows for index in window]
    are_simple = all(len({index in reduction.indices for index in w}) == len(w) for w in windows)
    are_separate = len(set(moving)) == len(moving) and all(map(_has_own_window_indices, operands))
    return operands if are_simple and are_separate and explained == set(guards) else None


def _has_own_window_indices(operand: Operand) -> bool:
    uses = Counter(index for subscript in operand.subscripts for index in subscript.numerator.terms)
    return all(uses[index] == 1 for s in operand.subscripts if s.is_guarded for index in s.numerator.terms)


def _sole_consumer(reduction: Assign, program: Program) -> Assign | None:
    readers = [
        statement
        for statement in program.statements
        if any(read.tensor is reduction.target for read in reads(*statement.exprs))
    ]
    return readers[0] if len(readers) == 1 and isinstance(readers[0], Assign) else None


def _as_epilogue(consumer: Assign, reduction: Assign) -> Assign | None:
    if isinstance(consumer.value, Reduce) or consumer.when is not reduction.when:
        return None
    if reduction.target.role is not Role.TEMPORARY or consumer.target.role is Role.UPDATE:
        return None
    total, *again = (read for read in reads(consumer.value) if read.tensor is reduction.target)
    is_permutation = len(total.subscripts) == len(consumer.indices) and all(
        index in total.subscripts for index in consumer.indices
    )
    if again or not is_permutation:
        return None
    renamed = dict(zip(total.subscripts, reduction.indices, strict=True))
    if any(index.extent is not renamed[index].extent for index in consumer.indices):
        return None
    value = substitute(consumer.value, renamed)
    for node in walk(value):
        if is_call(node, "inside", "divisible") or node.kind is Kind.COMPLEX:
            return None
        # A subscript that is not bare may be inside only under the condition of a `where` around it.
        if isinstance(node, Read) and not all(
            isinstance(position, Index) and position.extent is size
            for position, size in zip(node.subscripts, node.tensor.dims, strict=True)
        ):
            return None
    indices = tuple(renamed[index] for index in consumer.indices)
    return Assign(consumer.target, indices, value, consumer.when, consumer.source)
