"""A transposed window in which each source goes to one tap, as one addition for each source.

Where each goes is worked out in vectors, and the elements are zeroed just before the additions reach them.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from ..compiling.emit import builder, stack_slot
from ..vectors.lanes import lane_numbers
from ..vectors.memory import Pointer, add_to, clear, load, read, store, write
from ..vectors.vector import INT64, Operand, Vector, as_vector, llvm_type, minimum, where
from .along import Counter, are_inside
from .arrays import Array
from .axes import Spreading, Walk
from .control import Cell, Span, clamped, integer, steps
from .kernels import Box, Job

_ADDITIONS_AT_ONCE, _VECTORS_AT_ONCE = 4, 4


@dataclass(frozen=True, eq=False)
class Lists:
    """For the sources of a block."""

    places: Pointer
    terms: Pointer
    are_apart: bool  # whether no two go to one element, so that their bits need only be moved


@dataclass(frozen=True, eq=False)
class Ring:
    """Results that would be rounded at each addition are summed here, while sources can reach them."""

    sums: Pointer
    mask: Operand  # their number, a power of two, less 1


def scatter_blocks(job: Job, lists: Lists, ring: Ring | None) -> None:
    """A task owns some elements, and takes all the sources that may reach them."""
    planes, rows = job.tile
    first, sizes, counts = job.axes[0], [axis.size for axis in job.axes], [axis.count for axis in job.axes]
    owned = [planes, rows, *(Span(0, size) for size in sizes[1:])]
    target, total, done = job.target(owned, sizes), job.elements(owned), Cell(integer(0))
    (result,), lanes = job.results, job.lanes(job.chain.dtype)
    assert result is not None
    sums = ring.sums if ring else replace(result, address=result.at(target.start), is_streamed=None)

    def offset(plane: Operand, row: Operand) -> Vector:
        row = clamped(row, rows.start, rows.stop)
        return job.offset([Span(plane, plane), Span(row, row), *owned[2:]], sizes) - target.start

    def advance(stop: Vector) -> None:
        """Copies the finished sums out of the ring, or else zeroes the results, up to there."""
        if ring is None:
            clear(sums, done.get(), stop - done.get())
        else:
            with steps(done.get(), stop, _VECTORS_AT_ONCE * lanes) as start:
                place = start & ring.mask
                finished = [(load(sums, place + n * lanes, lanes),) for n in range(_VECTORS_AT_ONCE)]
                store(sums, place, 0, _VECTORS_AT_ONCE * lanes)
                target.store(start, *finished)
        done.set(stop)

    if ring:
        clear(sums, 0, minimum(total + _VECTORS_AT_ONCE * lanes, ring.mask + 1))
    tile = [planes, Spreading(first).needed(rows), *(Span(0, count) for count in counts[1:])]
    with job.blocks(tile, counts) as box:
        _list_terms(job, lists, box, owned, ring.mask if ring else -1)
        reached = Walk(first).needed(box[1])
        if ring:
            advance(offset(box[0].start, reached.start) & -_VECTORS_AT_ONCE * lanes)
        else:
            advance(minimum(offset(box[0].stop - 1, reached.stop) + lanes, total))
        _add(sums, lists, job.elements(box))
    advance(total)


def _list_terms(job: Job, lists: Lists, box: Box, owned: Box, mask: Operand) -> None:
    """The lanes count through the block's last two dimensions."""
    index, lanes = lists.places.dtype, job.lanes(lists.places.dtype)
    picks, start = job.picks_of(box), job.offset(owned, [axis.size for axis in job.axes])
    assert picks is not None
    picks = replace(picks, dtype=index)
    values = Array(job.chain.source, job.chain.dtype, job.offset(box, [axis.count for axis in job.axes]))
    *outer, major, minor = [*box, *([] if job.channels is None else [Span(0, job.channels)])]
    counter, run, done = Counter(minor.length, lanes, index), major.length * minor.length, Cell(integer(0))
    # A source that goes nowhere adds 0. If all added it to one element, each would wait for the last.
    nowhere = minimum(
        lane_numbers(lanes).astype(index), minimum(job.elements(owned) - 1, lanes).astype(index)
    )
    with ExitStack() as stack:
        fixed = [stack.enter_context(steps(span.start, span.stop)).astype(index) for span in outer]
        counts = Cell(counter.opening)
        with steps(0, run, lanes) as lane:
            at, (along_minor, along_major) = done.get() + lane, counts.get()
            moving = along_major + as_vector(major.start, index), along_minor + as_vector(minor.start, index)
            pick, value = picks.peek(at, lanes), values.peek(at, lanes)
            place, is_valid = _place(job, [*fixed, *moving], pick, owned)
            place = place - as_vector(start, index) & as_vector(mask, index)
            store(lists.places, at, where(is_valid, place, -1 if lists.are_apart else nowhere), lanes)
            store(lists.terms, at, value if lists.are_apart else where(is_valid, value, 0), lanes)
            counts.set(counter.following(along_minor, along_major))
        done.set(done.get() + run)


def _place(job: Job, source: Sequence[Vector], pick: Vector, owned: Box) -> tuple[Vector, Vector]:
    """The offset that each lane's source goes to, and whether this task owns such an element."""

    def narrow(value: Operand) -> Vector:
        return as_vector(value, pick.dtype)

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


def _add(sums: Pointer, lists: Lists, count: Vector) -> None:
    store(lists.places, count, -1 if lists.are_apart else 0, _ADDITIONS_AT_ONCE)
    store(lists.terms, count, 0, _ADDITIONS_AT_ONCE)
    bits = np.dtype(f"u{sums.dtype.itemsize}")
    nowhere = stack_slot(llvm_type(bits))
    with steps(0, count, _ADDITIONS_AT_ONCE) as first:
        for source in range(_ADDITIONS_AT_ONCE):
            place = load(lists.places, first + source)
            if lists.are_apart:
                address = builder().select((place >= 0).ir, sums.at(place), nowhere)
                write(address, read(lists.terms.at(first + source), bits))
            else:
                add_to(sums, place, load(lists.terms, first + source))
