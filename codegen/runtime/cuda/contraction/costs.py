"""Estimates the cycles that a way of tiling takes. Only their order matters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...common.numbers import ceil_divide
from ..sharing import Chip
from ..threads.machine import WARP
from .arranging import Product, Reading
from .cores import Core, TensorCore
from .tasks import Access, volume
from .tiled import Route
from .tiling import shared_bytes

_REGISTERS, _THREAD_REGISTERS = 2**16, 255
_SECTOR_BYTES, _LINE_BYTES = 32, 128
_SCHEDULERS = 4
_SHARED_KIB = {(7, 5): 64, (8, 0): 163, (8, 7): 163, (9, 0): 227, (10, 0): 227}
_USUAL_SHARED_KIB = 99


class Cycles:
    """What things cost one multiprocessor of an H100."""

    instruction = 1.1  # of a warp, on one of the schedulers
    fetch_instruction = 1.1
    matrix_product = 6.5
    step = 20.0  # the instructions that every step has
    shared_access = 1.0
    cache_line = 0.5  # for each that a copy touches
    fetched_byte = 0.025  # from the second-level cache
    memory_byte = 0.1
    output = 0.05
    stored_byte = 0.03
    packed_byte = 0.08
    merged_byte = 0.05
    # Waits, which other blocks can fill.
    barrier = 60.0
    copy = 200.0
    start = 2500.0
    launch = 3500.0
    alone = 1.15  # how much slower a block's steps are with no other to overlap them
    overlap = 4.0  # the norm that adds times which mostly overlap


@dataclass(frozen=True)
class Choice:
    product: Product
    core: Core
    routes: Sequence[Route]
    parts: int

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self.core, self.routes, self.product.task.arithmetic.real)


def shared_room(chip: Chip) -> int:
    return _SHARED_KIB.get(chip.capability, _USUAL_SHARED_KIB) * 1024


def tile_count(product: Product, core: Core) -> int:
    rows, columns = map(volume, product.sides)
    return product.count * ceil_divide(rows, core.rows) * ceil_divide(columns, core.columns)


def cycles(choice: Choice, chip: Chip) -> float:
    product, core, parts = choice.product, choice.core, choice.parts
    task, blocks = product.task, ceil_divide(tile_count(product, core) * parts, chip.processors)
    steps = ceil_divide(ceil_divide(volume(task.depth), core.depth), parts)
    resident = min(blocks, _resident(choice, steps, chip))
    stored, partial = (
        min(product.result_gap * task.result.dtype.itemsize, _SECTOR_BYTES),
        task.arithmetic.real.itemsize,
    )
    storing = (
        core.rows * core.columns * (Cycles.output + (partial if parts > 1 else stored) * Cycles.stored_byte)
    )
    # Most phases have fewer taps than the longest. A multiprocessor with many blocks gets a fair mix.
    usual = math.prod(p.window.reduced.extent / p.window.divisor / p.taps.extent for p in task.phases)
    mean = min(usual + (1 - usual) / blocks, 1)
    busy, alone = (mean * each for each in _step_cycles(choice))

    def wave(count: int) -> float:
        return (
            _overlapped(count * (steps * busy + storing), steps * alone + storing + Cycles.start)
            if count
            else 0
        )

    streaming = sum(map(_bytes, task.accesses)) * Cycles.memory_byte / chip.processors
    others = [sum(map(_bytes, pack.accesses)) * Cycles.packed_byte for pack in product.packs]
    if parts > 1:
        others.append(task.result.size * (parts * partial * Cycles.merged_byte + stored * Cycles.stored_byte))
    own = _overlapped(blocks // resident * wave(resident) + wave(blocks % resident), streaming)
    return own + sum(Cycles.launch + other / chip.processors for other in others)


def _resident(choice: Choice, steps: int, chip: Chip) -> int:
    """How many blocks a multiprocessor holds at once."""
    core, arithmetic = choice.core, choice.product.task.arithmetic
    is_chained = not isinstance(core, TensorCore) and arithmetic.chain(steps, core.depth) is not None
    totals = math.prod(core.shape) * arithmetic.real.itemsize // 4
    registers = min(totals * (1.8 + is_chained) + 40, _THREAD_REGISTERS)
    return max(1, min(shared_room(chip) // choice.shared_bytes, int(_REGISTERS / registers / core.threads)))


def _step_cycles(choice: Choice) -> tuple[float, float]:
    """How long one step of a block keeps its multiprocessor busy, and how long it takes there alone."""
    core, product = choice.core, choice.product
    sides, terms = (
        (core.own_rows + core.own_columns) * core.depth,
        core.own_rows * core.own_columns * core.depth,
    )
    if isinstance(core, TensorCore):
        products, loads = terms // (16 * 8 * 16), sides // (16 * 16)
        computing, accesses = products * Cycles.matrix_product, 4 * loads
    else:
        products, loads = terms, sides // 4
        computing, accesses = 0, 2 * loads
    fetches = [
        _fetching(core, *each) for each in zip(choice.routes, product.readings, product.operands, strict=True)
    ]
    instructions, lines, fetched = map(sum, zip(*fetches, strict=True))
    issuing = (products + loads) * Cycles.instruction + instructions * Cycles.fetch_instruction + Cycles.step
    issuing = _overlapped(issuing, computing)
    sharing = accesses * Cycles.shared_access + lines * Cycles.cache_line
    busy = core.threads // WARP * _overlapped(issuing / _SCHEDULERS, sharing, fetched * Cycles.fetched_byte)
    return busy, max(busy * Cycles.alone, issuing) + Cycles.barrier + Cycles.copy / (core.stages - 1)


def _fetching(core: Core, route: Route, reading: Reading, operand: Access) -> tuple[float, float, float]:
    """The instructions, cache lines and bytes that a warp spends on one operand's share of a step."""
    positions, depths = map(len, route.slots(core.threads))
    copies, testing, counting = positions * depths, 2 * len(operand.windows), max(7 * reading.digits - 4, 0)
    finding = (
        positions * testing + counting if route.has_whole_steps else copies * testing + depths * counting
    )
    size = route.run * operand.dtype.itemsize
    spread = WARP * (min(size * reading.gap, _LINE_BYTES) if reading.run == 1 else size)
    lines = 2 + max(spread / _LINE_BYTES, WARP / route.across)
    return 3 * copies + finding, copies * lines, copies * min(spread, WARP * _SECTOR_BYTES)


def _overlapped(*times: float) -> float:
    """Somewhat more than the longest."""
    return float(sum(time**Cycles.overlap for time in times) ** (1 / Cycles.overlap))


def _bytes(access: Access) -> int:
    return access.size * access.dtype.itemsize if access.memory else 0
