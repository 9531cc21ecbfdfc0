"""Statements and programs.

A program is in single-assignment form: each tensor is written by one statement, before any reads it.
An updated input is two tensors: the old value (`Role.INPUT`) and the new one (`Role.UPDATE`).
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from .nodes import TRUE, Call, Expr, Index, Tensor

# Names that generated kernels and schedules use. No tensor or symbol of a program has one of them,
# or is a Python keyword: such a name gets a trailing underscore on its way into the IR.
RESERVED_NAMES = frozenset(
    {"plan", "contraction", "simd", "simt", "cuda", "np", "range", "min", "max", "LANES", "REAL"}
)


@dataclass(frozen=True)
class Source:
    """A place in a spec file; line and column count from 1."""

    path: str
    line: int
    column: int
    text: str  # that whole line


@dataclass(frozen=True)
class Assign:
    """`target[indices] = value`, for all values of `indices`. The store converts to the target's dtype."""

    target: Tensor
    indices: tuple[Index, ...]
    value: Expr
    # A condition on flags alone. Where it is false the statement must not run: its target has no buffer.
    when: Expr = TRUE
    source: Source | None = field(default=None, compare=False)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True)
class Scatter:
    """`target[subscripts] += value`, for all values of `indices` at which `where` holds.

    An update starts from its old value, and any other target from zero.
    """

    target: Tensor
    subscripts: tuple[Expr, ...]
    indices: tuple[Index, ...]
    value: Expr
    where: Expr = TRUE
    when: Expr = TRUE
    source: Source | None = field(default=None, compare=False)
    old: Tensor | None = None  # of an update: the input that holds its old value

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.subscripts, self.value, self.where)


Statement: TypeAlias = Assign | Scatter


@dataclass(frozen=True)
class Bound:
    """A guard that is no part of the math. If it fails anywhere that `where` holds, the call is an error."""

    guard: Call  # `inside(subscript, size)` or `divisible(a, b)`
    indices: tuple[Index, ...]
    where: Expr
    tensor: Tensor
    axis: int
    text: str  # the access, as spec math
    source: Source | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Program:
    """Tensors and symbols have distinct names. An index may share its name with a tensor."""

    statements: tuple[Statement, ...]
    # None while reads outside have the meaning that a spec gives them. Once guards are explicit, the
    # accesses that none protects.
    bounds: tuple[Bound, ...] | None = None

    @property
    def exprs(self) -> list[Expr]:
        return [expr for statement in self.statements for expr in statement.exprs]
