"""What a device's scheduler gives the module that holds its kernels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from ..ir.build import product
from ..ir.logic import either, given, implies
from ..ir.nodes import Expr, Role, Tensor
from ..ir.program import Statement
from .access import tensors_read
from .dtypes import DTypes
from .python import python


@dataclass(frozen=True)
class Context:
    """The whole program that a stage is part of."""

    statements: tuple[Statement, ...]

    @cached_property
    def dtypes(self) -> DTypes:
        return DTypes(self.statements)

    def is_needed_outside(self, tensor: Tensor, stage: Sequence[Statement]) -> bool:
        readers = self._readers.get(tensor.name, set())
        return tensor.role is not Role.TEMPORARY or not readers <= {s.target.name for s in stage}

    @cached_property
    def _readers(self) -> dict[str, set[str]]:
        """By name: the targets of the statements that read each tensor."""
        readers: dict[str, set[str]] = {}
        for statement in self.statements:
            for tensor in tensors_read([statement]):
                readers.setdefault(tensor.name, set()).add(statement.target.name)
        return readers


def when_of(statements: Iterable[Statement]) -> Expr:
    """The flags under which a stage of these statements is launched, and which its kernels may assume."""
    return either(statement.when for statement in statements)


def flags_text(when: Expr, known: Expr) -> str:
    """What is left to test of some flags where `known` holds, as Python. It is empty if nothing is."""
    return "" if implies(known, when) else python(given(known, when))


def size_text(dims: Sequence[Expr], test: str) -> str:
    """How many elements to allocate, which is none if there is a test and it fails."""
    return python(product(dims)) + (f" if {test} else 0" if test else "")


class Stage(Protocol):
    """Some consecutive statements, and the kernels that compute them.

    Its template defines two macros of `(stage, name)`. `kernels` prints functions whose names start with
    `name`. `launch` prints the lines of the schedule that run them, a statement on each; there every tensor
    and symbol is in scope by its own name, as are `plan` and `np`.
    """

    @property
    def template(self) -> str: ...

    @property
    def statements(self) -> tuple[Statement, ...]: ...

    @property
    def stored(self) -> tuple[Tensor, ...]:
        """The targets that it writes to memory. The schedule allocates the temporaries among them."""

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        """Whether a target of this stage may be the very same array as an input that this stage reads."""

    def describe(self) -> str:
        """One line for `opsmith explain`: the loops, and what makes them slow if they are."""


@dataclass(frozen=True)
class Option:
    """One of several ways to do the same work. The conditions are Python, on the schedule's symbols."""

    stage: Stage
    is_taken: str = ""
    is_possible: str = ""  # for some sizes; if not, it need not be compiled
    label: str = ""  # for its kernels' names


@dataclass(frozen=True)
class Schedule:
    """Steps that run in order, under conditions like an option's. Each step takes the first option it can."""

    context: Context
    steps: Sequence[Sequence[Option]]
    is_taken: str = ""
    is_possible: str = ""
    label: str = ""
    allowances: Sequence[str] = ()  # further lines that tell the plan what it may do
    call: str = ""  # of another instance's schedule, which does the work in place of the steps
    # By name: temporaries, and the earlier ones whose memory they may take.
    overwrites: Mapping[str, str] = field(default_factory=dict)

    @property
    def in_place(self) -> list[tuple[Tensor, Tensor]]:
        """The (output, input) pairs that may be the very same array."""
        inputs = [tensor for tensor in tensors_read(self.context.statements) if tensor.role is Role.INPUT]
        outputs = dict.fromkeys(
            s.target for s in self.context.statements if s.target.role is not Role.TEMPORARY
        )
        steps = [[option.stage for option in step] for step in self.steps]
        return [(o, i) for o in outputs for i in inputs if o.dims == i.dims and is_safe_in_place(steps, o, i)]


def is_safe_in_place(steps: Iterable[Sequence[Stage]], target: Tensor, source: Tensor) -> bool:
    """Whether nothing reads `source` once `target` is being written, whichever stage of each step runs."""
    is_written = False
    for stages in steps:
        writers = [stage for stage in stages if target.name in (tensor.name for tensor in stage.stored)]
        for stage in stages:
            if source.name not in (tensor.name for tensor in tensors_read(stage.statements)):
                continue
            if is_written or (stage in writers and not stage.allows_in_place(target, source)):
                return False
        is_written |= bool(writers)
    return True
