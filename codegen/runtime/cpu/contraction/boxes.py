"""Boxes of index values, and cutting them into blocks."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

from ...common.numbers import ceil_divide, round_up
from ...contraction.notation import Index
from ...contraction.views import Window
from .tape import Int, Tape, least, most


class Span(NamedTuple):
    start: Int
    length: Int
    longest: int  # a bound on the length, for sizing memory and tables


Box: TypeAlias = dict[Index, Span]
Sizes: TypeAlias = Mapping[Index, int]


def whole(indices: Iterable[Index]) -> Box:
    return {index: Span(0, index.extent, index.extent) for index in indices}


def bounds(box: Box) -> dict[Index, int]:
    return {index: span.longest for index, span in box.items()}


def positions(window: Window, box: Box) -> Span:
    """Where along its axis a window lies, over a box."""
    lowest: Int = window.offset
    reach: Int = 0
    for index, step in window.steps.items():
        start, length, _ = box[index]
        lowest += step * (start if step >= 0 else start + length - 1)
        reach += abs(step) * (length - 1)
    longest = window.breadth({index: box[index].longest for index in window.steps})
    if window.divisor == 1:
        return Span(lowest, least(most(reach + 1, 0), longest), longest)
    first = ceil_divide(lowest, window.divisor)
    return Span(first, most((lowest + reach) // window.divisor + 1 - first, 0), longest)


def fit(
    sizes: Sizes, limit: int, units: Sizes | None = None, aligned: Index | None = None
) -> dict[Index, int]:
    """An even block of about `limit` points at most: whole in its last indices, and 1 in its first.

    Its sizes are multiples of the `units`. That of `aligned` is a multiple of 8, unless it is 1.
    """
    block = {}
    for index, size in reversed(list(sizes.items())):
        even = ceil_divide(size, ceil_divide(size, max(limit, 1)))
        unit = 8 if index is aligned and even > 1 else (units or {}).get(index, 1)
        block[index], limit = min(round_up(even, unit), size), limit // size
    return {index: block[index] for index in sizes}


def block_count(sizes: Sizes, block: Mapping[Index, Any]) -> Any:
    return math.prod(ceil_divide(sizes[index], size) for index, size in block.items())


def _part(span: Span, offset: Int, size: int) -> Span:
    is_even = size == 1 or (isinstance(span.length, int) and span.length % size == 0)
    return Span(span.start + offset, size if is_even else least(span.length - offset, size), size)


def numbered_block(box: Box, block: Sizes, number: Int) -> Box:
    """One of the blocks of a box whose lengths are known, counting with the last index of `block` fastest."""
    chosen = dict(box)
    cut = [(index, size) for index, size in block.items() if size < box[index].longest]
    for position, (index, size) in reversed(list(enumerate(cut))):
        count = ceil_divide(box[index].longest, size)
        rest = number // count if position else 0
        chosen[index], number = _part(box[index], (number - rest * count) * size, size), rest
    return chosen


@contextmanager
def each_block(tape: Tape, box: Box, block: Sizes) -> Iterator[Box]:
    """Loops over the blocks of a box."""
    chosen = dict(box)
    with ExitStack() as loops:
        loops.enter_context(tape.scope())
        for index, size in block.items():
            if size < box[index].longest:
                offset = loops.enter_context(tape.loop(0, box[index].length, size))
                chosen[index] = _part(box[index], offset, size)
        yield chosen


def volume(indices: Iterable[Index], box: Box | None = None) -> int:
    return math.prod(sizes_of(list(indices), box).values())


def sizes_of(indices: Sequence[Index], box: Box | None = None) -> dict[Index, int]:
    return {index: index.extent if box is None else box[index].longest for index in indices}
