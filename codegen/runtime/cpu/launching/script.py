"""Writes a list of stages as the script that the launcher runs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import numpy as np

from ...device import Buffer
from ..target import CORES, PAGE_BYTES
from ..tiling import LONG_WORK
from ..vectors.vector import INT64
from . import launcher, pool
from .stage import SLACK_BYTES, Stage, Tabled, lay_out

_NEAR_BYTES = CORES * (3 << 19)  # up to here, a good part of a stage's data stays in the cores' own caches


@dataclass(frozen=True)
class Launch:
    stage: Stage
    work: float  # in rough processor cycles

    @property
    def is_long(self) -> bool:
        return self.work >= LONG_WORK

    def record(self, table: int) -> tuple[SupportsIndex, ...]:
        tasks = self.stage.task_count
        shared_work = int(min(self.work, 2**62)) if self.is_long and tasks > 1 else 0
        is_near = sum(buffer.nbytes for buffer in self.stage.buffers) <= _NEAR_BYTES
        is_reversible = is_near and not isinstance(self.stage, Tabled)  # whose tasks fetch for the next
        return self.stage.compile(), table, tasks, shared_work, is_reversible


@dataclass(frozen=True)
class Frame:
    """What fills a call's slots: its buffers, its reals, then what the schedule adds."""

    buffers: Sequence[Buffer] = ()
    real_count: int = 0
    # Arrays that the script owns, by slot. Any other slot past the call's is a temporary.
    constants: Mapping[int, np.ndarray[Any, Any]] = field(default_factory=dict)
    in_place: Collection[tuple[int, int]] = ()  # slots (written, read) that may be the very same array

    @property
    def buffer_count(self) -> int:
        return len(self.buffers)


def executable(launches: Sequence[Launch], frame: Frame) -> Callable[..., bool]:
    distinct = list({id(launch): launch for launch in launches}.values())
    # A launch may be listed once for each slab, and then knows only a slab's part of the call's buffers.
    buffers = (buffer for launch in distinct for buffer in launch.stage.buffers if buffer.size)
    used = list(dict.fromkeys(frame.buffers[b.slot] if b.slot < frame.buffer_count else b for b in buffers))
    if (
        max([frame.buffer_count + frame.real_count, *(b.slot for b in used), *frame.constants])
        >= launcher.MAX_SLOTS
    ):
        raise ValueError(f"an op may use at most {launcher.MAX_SLOTS} arrays, temporaries included")
    unowned = [buffer for buffer in used if buffer.slot not in frame.constants]
    overlaps = _overlap_checks([buffer for buffer in unowned if buffer.slot < frame.buffer_count], frame)
    offsets, shared_bytes = lay_out([buffer for buffer in unowned if buffer.slot >= frame.buffer_count])
    # A table also stands in for the memory of empty tensors.
    tables = [np.array(launch.stage.encode()[1] + [0] * (SLACK_BYTES // 8), INT64) for launch in distinct]
    stages = {
        id(launch): launch.record(table.ctypes.data) for launch, table in zip(distinct, tables, strict=True)
    }
    is_long = any(launch.is_long for launch in launches)

    header = [0] * launcher.HEADER_WORDS
    header[launcher.POOL] = pool.address(is_long)
    header[launcher.NONE] = id(None)
    header[launcher.BUFFERS], header[launcher.REALS] = frame.buffer_count, frame.real_count
    header[launcher.OVERLAPS], header[launcher.TEMPORARIES] = len(overlaps), len(offsets)
    header[launcher.CONSTANTS], header[launcher.STAGES] = len(frame.constants), len(launches)
    header[launcher.SHARED_BYTES] = shared_bytes
    scratch_bytes = max((launch.stage.scratch_layout()[1] for launch in distinct), default=0)
    # A core's prefetcher runs on past the end of its scratch, and would take lines from the next thread.
    header[launcher.SCRATCH_BYTES] = scratch_bytes + PAGE_BYTES * bool(is_long and scratch_bytes)
    header[launcher.IS_LONG] = is_long
    if shared_bytes + header[launcher.SCRATCH_BYTES] * launcher.MAX_THREADS >= 2**62:
        raise MemoryError("the op's temporaries are larger than any memory")
    records = [
        list(map(_needs, frame.buffers)),
        *overlaps,
        *((buffer.slot, offset) for buffer, offset in offsets.items()),
        *((slot, array.ctypes.data) for slot, array in frame.constants.items()),
        *(stages[id(launch)] for launch in launches),
    ]
    return launcher.builtin(header + [word for record in records for word in record], (tables, frame))


def _needs(buffer: Buffer) -> int:
    return launcher.ALIGNED | launcher.WRITEABLE * buffer.written | buffer.dtype.alignment - 1


def _overlap_checks(buffers: Sequence[Buffer], frame: Frame) -> list[tuple[int, ...]]:
    checks: list[tuple[int, ...]] = []
    for written in (buffer for buffer in buffers if buffer.written):
        for other in buffers:
            if other.written and other.slot <= written.slot:
                continue
            same_form = (other.size, other.dtype.itemsize) == (written.size, written.dtype.itemsize)
            may_coincide = same_form and (written.slot, other.slot) in frame.in_place
            sizes = (buffer.nbytes for buffer in (written, other))
            checks.append((written.slot, other.slot, *sizes, may_coincide))
    return checks
