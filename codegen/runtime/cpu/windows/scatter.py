"""A transposed window in which each source goes to one tap, and windows overlap: one addition a source.

Where each source goes is worked out in vectors. The sums are kept in a ring, which holds just the elements
that sources still to come may reach, and from which the finished ones are copied out.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from ..vectors.lanes import lane_numbers
from ..vectors.memory import Pointer, add_to, clear, load, store
from ..vectors.vector import INT64, Operand, Vector, as_vector, minimum, where
from .along import Counter, are_inside
from .arrays import Array, Target
from .axes import Spreading, Walk
from .control import Cell, Span, clamped, integer, steps
from .kernels import Box, Job

_ADDITIONS_AT_ONCE, _VECTORS_AT_ONCE = 4, 4


@dataclass(frozen=True, eq=False)
class Ring:
    sums: Pointer  # a power of two of them, and then a vector's room for the terms that go nowhere
    mask: Operand
    places: Pointer  # for the sources of a block
    terms: Pointer


def scatter_blocks(job: Job, ring: Ring) -> None:
    planes, rows = job.tile
    first, sizes = job.axes[0], [axis.size for axis in job.axes]
    owned = [planes, rows, *(Span(0, size) for size in sizes[1:])]
    target, total = job.target(owned, sizes), job.elements(owned)
    lanes, done = _VECTORS_AT_ONCE * job.lanes(job.chain.dtype), Cell(integer(0))
    clear(ring.sums, 0, minimum(total + lanes, ring.mask + 1))

    def copy_out(stop: Vector) -> None:
        with steps(done.get(), stop, lanes) as lane:
            width = lanes // _VECTORS_AT_ONCE
            vectors = [(load(ring.sums, (lane & ring.mask) + at, width),) for at in range(0, lanes, width)]
            store(ring.sums, lane & ring.mask, 0, lanes)
            target.store(lane, *vectors)
        done.set(stop)

    counts = [axis.count for axis in job.axes]
    tile = [planes, Spreading(first).needed(rows), *(Span(0, count) for count in counts[1:])]
    with job.blocks(tile, counts) as box:
        row = clamped(Walk(first).needed(box[1]).start, rows.start, rows.stop)
        copy_out(job.offset([box[0], Span(row, row), *owned[2:]], sizes) - target.start & -lanes)
        _find_places(job, ring, box, owned, target)
        _add(ring, job.elements(box))
    copy_out(total)


def _find_places(job: Job, ring: Ring, box: Box, owned: Box, target: Target) -> None:
    """The lanes count through the block's last two dimensions."""
    index, lanes = job.index, job.lanes(job.chain.dtype, job.index)
    picks = job.picks_of(box)
    assert picks is not None
    values = Array(job.chain.source, job.chain.dtype, job.offset(box, [axis.count for axis in job.axes]))
    *outer, major, minor = [*box, *([] if job.channels is None else [Span(0, job.channels)])]
    counter, run, done = Counter(minor.length, lanes, index), major.length * minor.length, Cell(integer(0))
    nowhere = lane_numbers(lanes).astype(index) + as_vector(ring.mask + 1, index)
    with ExitStack() as stack:
        fixed = [stack.enter_context(steps(span.start, span.stop)).astype(index) for span in outer]
        counts = Cell(counter.opening)
        with steps(0, run, lanes) as lane:
            at, (along_minor, along_major) = done.get() + lane, counts.get()
            moving = along_major + as_vector(major.start, index), along_minor + as_vector(minor.start, index)
            place, is_valid = _place(job, [*fixed, *moving], picks.peek(at, lanes), owned)
            place = place - as_vector(target.start, index) & as_vector(ring.mask, index)
            store(ring.places, at, where(is_valid, place, nowhere), lanes)
            store(ring.terms, at, values.peek(at, lanes), lanes)
            counts.set(counter.following(along_minor, along_major))
        done.set(done.get() + run)


def _place(job: Job, source: Sequence[Vector], pick: Vector, owned: Box) -> tuple[Vector, Vector]:
    """The offset that each lane's source goes to, and whether this task owns such an element."""

    def narrow(value: Operand) -> Vector:
        return as_vector(value, job.index)

    positions = job.axes[0].weight * job.axes[0].window
    offset, is_valid = source[0], are_inside(pick, 0, positions)
    for axis, window, span in zip(job.axes, source[1:], owned[1:], strict=False):
        tap = _quotient(pick, axis.weight, positions)
        pick -= tap * narrow(axis.weight)
        element = window * narrow(axis.stride) - narrow(axis.low) + tap * narrow(axis.dilation)
        is_valid &= are_inside(element, -span.start, span.length)
        offset = offset * narrow(axis.size) + element
    return offset if job.channels is None else offset * narrow(job.channels) + source[-1], is_valid


def _quotient(pick: Vector, divisor: Operand, limit: Operand) -> Vector:
    """For picks that are below the limit."""
    if isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1:
        return pick >> divisor.bit_length() - 1
    if isinstance(divisor, int) and isinstance(limit, int) and 0 < divisor * limit <= 1 << 16:
        return pick * -(-(1 << 16) // divisor) >> 16
    return (pick.astype(INT64) // divisor).astype(pick.dtype)


def _add(ring: Ring, count: Vector) -> None:
    places = replace(ring.places, dtype=np.dtype(f"u{ring.places.dtype.itemsize}"))
    store(ring.places, count, as_vector(ring.mask + 1, ring.places.dtype), _ADDITIONS_AT_ONCE)
    with steps(0, count, _ADDITIONS_AT_ONCE) as first:
        for source in range(_ADDITIONS_AT_ONCE):
            add_to(ring.sums, load(places, first + source), load(ring.terms, first + source))
