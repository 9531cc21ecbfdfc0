"""The stages that nest kernels serve: any statement can be part of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...ir.nodes import Role, Tensor
from ...ir.program import Scatter, Statement
from ..access import reads_of, window_indices, written
from ..stage import Context, flags_text, is_safe_in_place, when_of
from .kernels import Kernel, rows_kernel, scatter_kernel, sweep_kernel
from .loops import loops_of


@dataclass(frozen=True)
class SweepStage:
    """A map, sibling reductions with the maps around them, or a scatter."""

    statements: tuple[Statement, ...]
    context: Context
    template = "cuda/sweep.py.j2"

    @cached_property
    def kernel(self) -> Kernel:
        if isinstance(scatter := self.statements[0], Scatter):
            return scatter_kernel(scatter, self.context)
        return sweep_kernel(self.statements, self.context)

    @property
    def stored(self) -> tuple[Tensor, ...]:
        return tuple(
            s.target for s in self.statements if self.context.is_needed_outside(s.target, self.statements)
        )

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        return _touches_one_element(self.statements, written, read)

    def describe(self) -> str:
        loops = loops_of(self.statements)
        kept, terms = (", ".join(index.name for index in indices) for indices in (loops.kept, loops.reduced))
        targets = ", ".join(tensor.name for tensor in self.stored)
        if isinstance(self.statements[0], Scatter):
            return f"{targets}: atomic additions over [{kept}], slow where many meet in one element"
        form = "window" if any(map(window_indices, self.statements)) else "reduction"
        return f"{targets}: " + (
            f"{form} over [{terms}] for each [{kept}]" if terms else f"map over [{kept}]"
        )


@dataclass(frozen=True)
class RowsStage:
    """Sweeps over the same rows. One kernel does them all, if a row fits in a block's registers."""

    sweeps: Sequence[SweepStage]
    context: Context
    template = "cuda/rows.py.j2"

    @property
    def statements(self) -> tuple[Statement, ...]:
        return tuple(statement for sweep in self.sweeps for statement in sweep.statements)

    @cached_property
    def kernel(self) -> Kernel:
        return rows_kernel(self.statements, self.context)

    @property
    def stored(self) -> tuple[Tensor, ...]:
        return tuple(tensor for sweep in self.sweeps for tensor in sweep.stored)

    def condition(self, sweep: SweepStage) -> str:
        """On which one of the sweeps runs, given that the stage does. Empty if it always does."""
        return flags_text(when_of(sweep.statements), when_of(self.statements))

    def allows_in_place(self, written: Tensor, read: Tensor) -> bool:
        if not is_safe_in_place([[sweep] for sweep in self.sweeps], written, read):
            return False
        # The kernel waits for the whole team only before it overwrites an updated input.
        is_per_row = len(written.dims) == len(loops_of(self.statements).kept)
        return _touches_one_element(self.statements, written, read) and (
            written.role is Role.UPDATE or not is_per_row
        )

    def describe(self) -> str:
        separately = "; ".join(sweep.describe() for sweep in self.sweeps)
        return f"one pass with each row in registers, or if a row is too long: {separately}"


def _touches_one_element(statements: Sequence[Statement], target: Tensor, source: Tensor) -> bool:
    """Whether the source is only read where the same thread then writes the target."""
    writer = next(statement for statement in statements if statement.target is target)
    places = {read.subscripts for read in reads_of(statements) if read.tensor is source}
    return not isinstance(writer, Scatter) and places <= {written(writer).subscripts}
