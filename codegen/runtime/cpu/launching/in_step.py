"""Runs two stages over the same rows as one, so that the second finds each block of rows still in cache."""

from dataclasses import replace
from typing import SupportsIndex, no_type_check

from ...common.numbers import ceil_divide
from ..vectors.vector import INT64
from .stage import Argument, Scratch, Stage, Tabled, Tiles, run_task
from .words import get

# The words of a table. The stages' own tables follow.
_BLOCKS, _BLOCKS_A_TASK, _FIRST, _SECOND, _SECOND_TABLE, _HEADER_WORDS = range(6)


def in_step(first: Stage, second: Stage, tasks: Tiles, block_rows: int) -> Stage:
    """The first argument of each stage is the rows, and nothing else of theirs is cut."""
    blocks = Tiles(tasks.extent, block_rows)
    stages = [replace(stage, arguments=(blocks, *stage.arguments[1:])) for stage in (first, second)]
    tables = [stage.encode()[1] for stage in stages]
    header: list[SupportsIndex] = [
        blocks.count,
        tasks.size // block_rows,
        *(s.compile() for s in stages),
        _HEADER_WORDS + len(tables[0]),
    ]
    scratch = Scratch(INT64, ceil_divide(max(stage.scratch_layout()[1] for stage in stages), INT64.itemsize))
    arguments: tuple[Argument, ...] = (*first.buffers, *second.buffers, scratch)
    return Tabled(run_blocks, arguments, first.real, [*header, *tables[0], *tables[1]], tasks.count)


@no_type_check  # Numba types a kernel
def run_blocks(frame, table, task, scratch):
    count = get(table, _BLOCKS_A_TASK)
    for block in range(task * count, min((task + 1) * count, get(table, _BLOCKS))):
        run_task(get(table, _FIRST), frame, table + 8 * _HEADER_WORDS, block, scratch)
        run_task(get(table, _SECOND), frame, table + 8 * get(table, _SECOND_TABLE), block, scratch)
