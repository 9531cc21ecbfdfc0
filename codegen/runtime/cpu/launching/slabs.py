"""Runs a batch through all its stages a few rows at a time, so that temporaries stay small and in cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex, no_type_check

from llvmlite import ir

from ...device import Buffer, Problem
from ..compiling import compiler
from ..compiling.emit import I64, builder
from ..target import CORES
from ..vectors.vector import INT64, Vector
from .stage import ENTRY_TYPE, Recipe, Stage, Temporary
from .words import get, put

_SLAB_BYTES = CORES << 19  # of temporaries
_MOST_SLABS = 4096  # each lengthens the script


@dataclass(frozen=True)
class Batch:
    """A size, and the buffers whose first axis it is."""

    name: str
    rows: int
    buffers: Sequence[Buffer]

    @property
    def arguments(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.size and not isinstance(buffer, Temporary)]

    def slab_rows(self, used: Sequence[Buffer]) -> int:
        """Every slab goes over the other buffers again, so its own temporaries must outweigh them."""
        own = sum(_bytes(b) for b in used if b in self.buffers and isinstance(b, Temporary))
        others = sum(_bytes(buffer) for buffer in used if buffer not in self.buffers)
        count = min(own // max(_SLAB_BYTES, 2 * others), _MOST_SLABS, self.rows)
        return self.rows // max(count, 1)

    def narrowed(self, problem: Problem, rows: int) -> dict[str, Any]:
        """The problem's arguments for a slab."""
        slabs = {buffer: replace(buffer, size=buffer.size // self.rows * rows) for buffer in self.arguments}
        arguments = {
            name: slabs.get(a, a) if isinstance(a, Buffer) else a for name, a in problem.arguments.items()
        }
        return arguments | {self.name: rows}

    def step(self, problem: Problem, rows: int) -> Stage:
        return _Step(advance, tuple(self.arguments), problem.real, rows, self.rows)


def _bytes(buffer: Buffer) -> int:
    return buffer.size * buffer.dtype.itemsize


@no_type_check  # Numba types a kernel
def advance(frame, table):
    for number in range(get(table, 0)):
        slot = get(table, 2 * number + 1)
        put(frame, slot, get(frame, slot) + get(table, 2 * number + 2))


@dataclass(frozen=True)
class _Step(Stage):
    """Moves the call's addresses on to the next slab."""

    rows: int
    all_rows: int

    def encode(self) -> tuple[tuple[Recipe, ...], list[SupportsIndex]]:
        moves = [(buffer.slot, _bytes(buffer) // self.all_rows * self.rows) for buffer in self.buffers]
        return (), [len(moves), *(word for move in moves for word in move)]

    def compile(self) -> compiler.Code:
        def emit(frame: ir.Value, table: ir.Value, *_: ir.Value) -> None:
            words = [Vector(INT64, 1, builder().ptrtoint(address, I64)) for address in (frame, table)]
            compiler.inline(advance, *words)
            builder().ret_void()

        return compiler.specialise(advance, (), ENTRY_TYPE, emit)
