"""Calls the sliding tiles, on products whose left operand is the image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...contraction.notation import Index
from ...contraction.views import Progression, View, Window
from ...device import Buffer
from .boxes import Span
from .machine import comes_from_memory
from .methods import Method
from .mover import Layout
from .pieces import intersect, split_depth
from .products import Product
from .routines.sliding import OUTPUTS, RUNS, STRIDES, Weights
from .tape import Int, Local, Word

_FETCH_DISTANCE_BYTES, _NEVER = 2048, 1 << 30


def can_slide(product: Product, pixel: Index, tap: Index, others: Sequence[Index]) -> bool:
    """`others` are the indices that the weights have too."""
    box, strides = product.box, product.left.strides
    are_known = all(isinstance(box[index].length, int) for index in [tap, *others]) and box[tap].start == 0
    is_long = box[pixel].longest >= OUTPUTS and box[tap].longest >= min(RUNS)
    is_dense = strides[pixel] in [stride * abs(strides[tap]) for stride in STRIDES]
    return are_known and is_long and is_dense and strides[tap] != 0


def slide(product: Product, method: Method, window: Window) -> None:
    """Sums all of the depth, which has the taps."""
    problem, weights = (
        method.problem,
        Weights.VECTORS if product.lane in product.right.strides else Weights.BROADCAST,
    )
    _call(
        product,
        window.kept,
        window.reduced,
        (problem.kept, problem.depth),
        weights,
        comes_from_memory(problem),
    )


def correlate(product: Product, method: Method, earlier: Int) -> None:
    """Sums a block of the depth, which has the pixels."""
    mover, box, (batch, rows, _) = product.mover, product.box, method.groups
    # Each segment adds to memory, so the block has sums of its own that stay small.
    own = mover.allocate(box, Layout([*batch, *rows], product.lane))
    mover.fill(own, box, 0.0)
    for piece in split_depth(method.problem.windows) if method.clips else [{}]:
        left, right, sums = (view.within(piece) for view in (product.left, product.right, own))
        _correlate_piece(Product(mover, intersect(box, piece), product.lane, left, right, sums), method)
    with mover.tape.when_less(earlier, 1):
        mover.fill(product.sums, box, 0.0)
    mover.merge(product.sums, own, box)


def _correlate_piece(product: Product, method: Method) -> None:
    """Ordinary tiles take the pixels past the last whole segment."""
    (batch, rows, columns), window, box = method.groups, method.correlates_along, product.box
    assert window
    pixel, tap = window.reduced, window.kept
    if can_slide(product, pixel, tap, rows):
        start, length, longest = box[pixel]
        covered = length // OUTPUTS * OUTPUTS
        segments = box | {pixel: Span(start, covered, longest)}
        swapped = replace(product, box=segments, right=product.sums, sums=product.right)
        groups = [*batch, *method.depth], rows
        _call(swapped, pixel, tap, groups, Weights.SUMMED, comes_from_memory(method.problem))
        rest = length - covered
        box = box | {pixel: Span(start + covered, rest, rest if isinstance(rest, int) else OUTPUTS)}
    if box[pixel].longest:
        routine = product.mover.library.products[method.form, False]
        replace(product, box=box).multiply(routine, (batch, rows, columns, method.depth), earlier=1)


def _call(
    product: Product,
    pixel: Index,
    tap: Index,
    groups: Sequence[Sequence[Index]],
    weights: Weights,
    is_far: bool,
) -> None:
    """`groups` are the indices of the outputs, and those of the weights."""
    mover, box, lane, taps = product.mover, product.box, product.lane, product.box[tap].longest
    if product.left.strides[tap] < 0:
        flip = {tap: Progression(taps - 1, -1, taps)}
        product = replace(product, left=product.left.within(flip), right=product.right.within(flip))
    pitch, runs = product.left.strides[tap], _runs(taps)
    stride = product.left.strides[pixel] // pitch
    outer, inner = ([index for index in group if index not in (pixel, tap, lane)] for group in groups)
    distances = [_fetch_distance(view, pixel) * is_far for view in (product.left, product.sums)]
    # Earlier outputs have brought in all but the last rows of the window.
    fetched_from = (taps - stride) * len(runs[0]) if distances[0] else _NEVER
    assert mover.library.slide
    with product.tabulable([outer]) as part:
        tables: list[Word] = [part.table(part.views, group) for group in (outer, [lane])]
        tables += [_run_table(part, inner, tap, starts) for starts in runs]
        pitches = (pitch, part.right.strides.get(tap, 0), part.sums.strides[pixel])
        shape = (box[pixel].length, stride, int(weights), part.origin)
        mover.tape.call(mover.library.slide, part.tensors, tables, pitches, shape, fetched_from, *distances)


def _fetch_distance(view: View, pixel: Index) -> int:
    """To a later segment. Scratch is at hand already."""
    distance = max(OUTPUTS * view.strides[pixel], _FETCH_DISTANCE_BYTES // view.dtype.itemsize)
    return distance if isinstance(view.memory, Buffer) else 0


def _runs(taps: int) -> tuple[range, range]:
    """Where the long runs of taps start, and where the short ones do. Together they leave none over."""
    long, short = RUNS
    middle = next(middle for middle in range(taps // long * long, -1, -long) if (taps - middle) % short == 0)
    return range(0, middle, long), range(middle, taps, short)


def _run_table(product: Product, others: Sequence[Index], tap: Index, starts: range) -> Local:
    views = [product.left, product.right]
    offsets, _ = product.offsets(views, others)
    moves = np.outer(starts, [view.strides.get(tap, 0) for view in views]).astype(np.int64)
    return product.mover.tape.table(offsets[:, None] + moves, len(offsets) * len(starts))
