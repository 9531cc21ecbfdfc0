"""Runs a batch through all its stages a few rows at a time, so that temporaries stay small and in cache.

If the slabs can be dealt out evenly, each thread takes its own through all the stages, and no temporary
passes from core to core. Otherwise the threads share each stage of each slab.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex, no_type_check

from ...common.numbers import ceil_divide, round_up
from ...device import Buffer, Problem
from ..target import CORES
from ..vectors.vector import INT64
from .stage import SLACK_BYTES, Argument, Scratch, Stage, Tabled, Temporary, lay_out, run_task
from .words import get, put

_SLAB_BYTES, _MOST_OWN_BYTES = 1 << 18, 1 << 25  # of temporaries, for each core
_MOST_SLABS = 4096  # that threads share; each lengthens the script
_MOST_IMBALANCE = 1.15

# The words of a table. Moves, temporaries and stages follow, and then the stages' own tables.
_IS_OWN, _MOVES, _TEMPORARIES, _STAGES, _LAST_STAGES, _WHOLE_SLABS, _INNER_SCRATCH, _HEADER_WORDS = range(8)
_STAGE_WORDS = 3  # entry point, table and tasks


@dataclass(frozen=True)
class Batch:
    """A size, and the buffers whose first axis it is."""

    name: str
    rows: int
    buffers: Sequence[Buffer]

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.size and not isinstance(buffer, Temporary)]

    def shared_rows(self, used: Sequence[Buffer]) -> int:
        """Of a slab whose stages the threads share."""
        own, others = self._bytes(used)
        count = min(own // max(2 * CORES * _SLAB_BYTES, 2 * others), _MOST_SLABS, self.rows)
        return self.rows // max(count, 1)

    def own_rows(self, used: Sequence[Buffer]) -> int | None:
        """Of a slab that one thread takes alone, if that keeps all the cores busy."""
        own, others = self._bytes(used)
        count = round_up(max(own // max(_SLAB_BYTES, 2 * others), 1), CORES)
        rows = ceil_divide(self.rows, count)
        rounds = ceil_divide(ceil_divide(self.rows, rows), CORES)
        is_even = rounds * rows * CORES <= _MOST_IMBALANCE * self.rows
        return rows if is_even and others < own * rows // self.rows <= _MOST_OWN_BYTES else None

    def narrowed(self, problem: Problem, rows: int) -> dict[str, Any]:
        """The problem's arguments for a slab."""
        slabs = {buffer: replace(buffer, size=buffer.size // self.rows * rows) for buffer in self.arguments}
        arguments = {
            name: slabs.get(a, a) if isinstance(a, Buffer) else a for name, a in problem.arguments.items()
        }
        return arguments | {self.name: rows}

    def step(self, problem: Problem, rows: int) -> Stage:
        """Moves the call's addresses on to the next slab."""
        moves = self._moves(rows)
        table = [False, len(moves), *[0] * (_HEADER_WORDS - 2), *(w for move in moves.items() for w in move)]
        return Tabled(run_slab, tuple(self.arguments), problem.real, table, 1)

    def dealt(
        self, problem: Problem, rows: int, lists: Sequence[Sequence[Stage]], shared: Collection[int]
    ) -> Stage:
        """A task for each slab. `lists` has a whole slab's stages and the last's; all see `shared` slots."""
        stages = [stage for listed in lists for stage in listed]
        used = list(dict.fromkeys(buffer for stage in stages for buffer in stage.buffers))
        moves = dict.fromkeys(shared, 0) | self._moves(rows)
        # The task's own frame comes first. The two lists never run together, so they use the same memory.
        start = end = SLACK_BYTES + round_up(8 * (1 + max([*moves, *(b.slot for b in used)])), SLACK_BYTES)
        places: dict[Buffer, int] = {}
        for listed in lists:
            own = dict.fromkeys(b for stage in listed for b in stage.buffers if b.slot not in moves)
            offsets, size = lay_out(list(own), start)
            places, end = places | offsets, max(end, size)
        counts = [len(moves), len(places), *map(len, lists)]
        table: list[SupportsIndex] = [True, *counts, self.rows // rows, end]
        table += [
            word for pair in (*moves.items(), *((b.slot, at) for b, at in places.items())) for word in pair
        ]
        first, inner = len(table) + _STAGE_WORDS * len(stages), list[SupportsIndex]()
        for stage in stages:
            table += [stage.compile(), first + len(inner), stage.task_count]
            inner += stage.encode()[1]
        scratch = Scratch(INT64, (end + max(stage.scratch_layout()[1] for stage in stages)) // 8)
        arguments: tuple[Argument, ...] = (*(buffer for buffer in used if buffer not in places), scratch)
        return Tabled(run_slab, arguments, problem.real, table + inner, ceil_divide(self.rows, rows))

    def _moves(self, rows: int) -> dict[int, int]:
        return {buffer.slot: buffer.nbytes // self.rows * rows for buffer in self.arguments}

    def _bytes(self, used: Sequence[Buffer]) -> tuple[int, int]:
        """Of its temporaries, and of what each slab goes over again. The first must outweigh the second."""
        own = sum(b.nbytes for b in used if b in self.buffers and isinstance(b, Temporary))
        return own, sum(buffer.nbytes for buffer in used if buffer not in self.buffers)


@no_type_check  # Numba types a kernel
def run_slab(frame, table, slab, scratch):
    own, steps = frame, 1
    if get(table, _IS_OWN):
        own, steps = scratch, slab
    record = table + 8 * _HEADER_WORDS
    for _ in range(get(table, _MOVES)):
        put(own, get(record, 0), get(frame, get(record, 0)) + steps * get(record, 1))
        record += 16
    for _ in range(get(table, _TEMPORARIES)):
        put(own, get(record, 0), scratch + get(record, 1))
        record += 16
    count = get(table, _STAGES)
    if slab == get(table, _WHOLE_SLABS):
        record += 8 * _STAGE_WORDS * count
        count = get(table, _LAST_STAGES)
    for _ in range(count):
        for task in range(get(record, 2)):
            inner = scratch + get(table, _INNER_SCRATCH)
            run_task(get(record, 0), own, table + 8 * get(record, 1), task, inner)
        record += 8 * _STAGE_WORDS
