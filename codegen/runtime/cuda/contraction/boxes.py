"""Plans the direct kernel: which indices a thread unrolls, and how threads and blocks share the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...common.numbers import ceil_divide
from ...contraction.notation import Index
from ..plan import Plan
from ..sharing import power_of_two
from ..threads.machine import WARP
from .direct import Direct, Gather, direct_contraction
from .lowering import Lowering
from .tasks import Access, Task, volume

Box = dict[Index, int]
_LONGEST_WINDOW = 7  # that is unrolled
_SLIDES = (4, 7, 3, 2)  # how many outputs along a window share their loads; the first that divides is taken
_THREADS = 128
_MOST_TOTALS, _MOST_LOADED = 36, 112  # registers, for a box's outputs and for its elements
_MOST_TERMS = 256
# Threads for each multiprocessor: how many a larger box must leave, and how many sharing the depth aims at.
_BUSY, _FULL = 512, 1024


@dataclass(frozen=True)
class _Sharing:
    """See `direct.Direct`."""

    box: Box
    kept: Sequence[Index]  # in the order that threads take their boxes
    depth: Sequence[Index]
    threads: int
    width: int
    members: int
    parts: int


def run_direct(plan: Plan, task: Task) -> None:
    task, merging = _with_tested_taps(task), None
    sharing = _share(plan, task)
    part = Index(sharing.parts)
    if sharing.parts > 1:
        task, merging = task.split(part, sharing.kept)
    _launch(plan, task, sharing, part)
    if merging:
        run_direct(plan, merging)


def _share(plan: Plan, task: Task) -> _Sharing:
    """Threads follow the largest array. They, and then blocks, share outputs until the chip is full."""
    main = max(task.operands or [task.result], key=lambda access: access.size)
    box = _choose_box(plan, task, main)
    leader = task.result if task.depth and main.size < 8 * task.result.size else main
    kept, depth = leader.by_step(task.kept), main.by_step(task.depth)
    columns, cells = (volume(indices) // _count(box, indices) for indices in (kept, depth))
    threads = min(_THREADS, plan.chip.threads)
    counted = main.by_step(index for index in (*depth, *kept) if index.extent > box.get(index, 1))
    is_by_rows = bool(counted) and counted[-1] in depth
    width = 1 if is_by_rows else min(power_of_two(columns), WARP // 4 if cells > 16 * columns else WARP)
    wanted = ceil_divide(plan.chip.processors * _FULL, columns * volume(task.remainders))
    fewest = (WARP if cells >= 8 * WARP else WARP // 4) if is_by_rows else 1
    members = min(power_of_two(max(wanted, fewest)), power_of_two(ceil_divide(cells, 2)), threads // width)
    steps = ceil_divide(cells, members)
    parts = min(wanted // members, steps // 4) if steps > 16 and len(task.operands) > 1 else 1
    return _Sharing(box, kept, depth, threads, width, members, max(parts, 1))


def _launch(plan: Plan, task: Task, sharing: _Sharing, part: Index) -> None:
    box, lowering = sharing.box, Lowering(plan, task)
    in_boxes, cells = _in_boxes(task, box)
    kept, depth = ([cells[index] for index in order] for order in (sharing.kept, sharing.depth))
    outputs = task.result.by_step(index for index in task.kept if index in box)
    terms = [index for index in task.depth if index in box]
    steps = ceil_divide(volume(depth), sharing.members * part.extent)
    turns = max(1, min(power_of_two(steps), 4, _MOST_LOADED // 2 // max(_loaded(plan, task, box), 1)))
    steps, blocks = (
        ceil_divide(steps, turns),
        Index(ceil_divide(volume(kept) * sharing.members, sharing.threads)),
    )
    indices = [part, blocks, *task.remainders]
    job = Direct(
        task.arithmetic,
        sharing.threads,
        sharing.width,
        sharing.members,
        lowering.grid(indices, [blocks, part]),
        tuple(box[index] for index in outputs),
        tuple(box[index] for index in terms),
        lowering.walk(kept, in_boxes.accesses),
        lowering.walk(depth, in_boxes.operands),
        tuple(_gather(lowering, operand, [*outputs, *terms], box) for operand in task.operands),
        lowering.number(steps),
        turns,
        task.arithmetic.chain(steps, turns * _count(box, terms)),
        task.multiplies_padding,
        lowering.steps(outputs, task.at_outputs),
        lowering.results(outputs[-1:], _lanes(plan, task.result, outputs[-1], box) if outputs else 1),
    )
    board = sharing.threads * _count(box, outputs) * task.arithmetic.real.itemsize
    spans_warps = sharing.width * sharing.members > WARP
    lowering.launch(direct_contraction, job, volume(indices), sharing.threads, board * spans_warps)


def _with_tested_taps(task: Task) -> Task:
    """Every block counts as many taps as any has, and leaves out those that it lacks."""
    for phases in task.phases:
        if not phases.is_even:
            tap = phases.first_tap + phases.taps * phases.period * (phases.taps.extent > 1)
            tested = tuple(operand.within(tap, phases.window.reduced.extent) for operand in task.operands)
            task = replace(task, operands=tested)
    return task


def _in_boxes(task: Task, box: Box) -> tuple[Task, dict[Index, Index]]:
    """The task with indices that count boxes, and which stands for each of its own."""
    cells = {index: Index(index.extent // box.get(index, 1)) for index in (*task.kept, *task.depth)}
    for index, cell in cells.items():
        task = task.recounted(index, cell, cell * box.get(index, 1))
    return task, cells


def _gather(lowering: Lowering, operand: Access, axes: Sequence[Index], box: Box) -> Gather:
    widths = [_lanes(lowering.plan, operand, index, box) for index in axes]
    lane = widths.index(max(widths)) if max(widths, default=1) > 1 else None
    return Gather(
        lowering.port(operand) if lane is None else lowering.port(operand, [axes[lane]], widths[lane]),
        tuple(lowering.number(operand.step(index)) for index in axes),
        tuple(tuple(window.position.steps.get(index, 0) for index in axes) for window in operand.windows),
        tuple(index in operand.bare.steps for index in axes),
        lane,
    )


def _choose_box(plan: Plan, task: Task, main: Access) -> Box:
    """Grows it along one index after another, while registers hold it and enough threads are left."""
    box: Box = {}
    words = task.arithmetic.real.itemsize // 4
    windows = [window for operand in task.operands for window in operand.windows if window.stride]
    indices = (*task.kept, *task.depth)
    work = volume(task.kept) * volume(task.remainders) * volume(task.depth)

    def grow(index: Index, counts: Iterable[int], is_optional: bool = False) -> None:
        for count in counts:
            trial = box | {index: count}
            terms = _count(trial, indices)
            if (
                count > box.get(index, 1)
                and index.extent % count == 0
                and _count(trial, task.kept) * words <= _MOST_TOTALS
                and terms <= _MOST_TERMS
                and _loaded(plan, task, trial) <= _MOST_LOADED
                and not (is_optional and work < terms * _BUSY * plan.chip.processors)
            ):
                box[index] = count
                return

    for access in [main, task.result] if task.depth else [task.result, main]:
        for index in indices:
            widest = access.vector_width([index], plan.aligned)
            if widest > 1 and not any(index in window.position.steps for window in windows):
                # Repacking writes whole sectors. Windows need the registers that longer vectors would take.
                doubled = [2 * widest] if access is task.result and not task.depth else []
                grow(index, [*doubled, *(n for n in (8, 4, 2) if n <= min(widest, 4 if windows else 8))])
    pairs = [
        sorted((index for index in window.position.steps if index in indices), key=lambda index: index.extent)
        for window in sorted(windows, key=lambda window: window.stride)
    ]
    for taps, *_ in (pair for pair in pairs if len(pair) > 1 and pair[0].extent <= _LONGEST_WINDOW):
        grow(taps, [taps.extent])
    for index in task.kept:
        if not main.uses(index):
            grow(index, range(8, 1, -1))
    # Neighbouring threads take neighbouring elements, so a thread's own lie along another axis if they can.
    sliding = [pair[-1] for pair in pairs if pair]
    is_contiguous = len(sliding) > 1 and min(window.stride for window in windows) == 1
    for index in sliding[is_contiguous:][:1]:
        grow(index, _SLIDES, is_optional=True)
    return box


def _count(box: Box, indices: Iterable[Index]) -> int:
    return math.prod(box.get(index, 1) for index in indices)


def _lanes(plan: Plan, access: Access, index: Index, box: Box) -> int:
    return math.gcd(box[index], access.vector_width([index], plan.aligned))


def _loaded(plan: Plan, task: Task, box: Box) -> int:
    """About how many registers the elements of a box take, with what their loads need."""
    total = 0
    for operand in task.operands:
        count = _count(box, operand.bare.steps)
        for window in (window for window in operand.windows if window.stride):
            steps = window.position.steps
            span = 1 + sum(abs(step) * (box.get(index, 1) - 1) for index, step in steps.items())
            count *= min(span, _count(box, steps))
        is_vector = any(_lanes(plan, operand, index, box) > 1 for index in box)
        total += count * max(operand.dtype.itemsize, 4) // 4 * (1 if is_vector else 2)
    return total
