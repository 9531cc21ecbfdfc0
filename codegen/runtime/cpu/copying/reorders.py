"""Works out the planes of a reorder: the two axes along which the input and the output each lie together."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

# An output's axis: its size and its stride in the input. With two more numbers, it is split into blocks
# there: the stride is from block to block, and they are a block's size and the stride within it.
Described = tuple[int, int] | tuple[int, int, int, int]


class Loop(NamedTuple):
    size: int
    stride: int  # in the output
    source_stride: int


_ONCE = Loop(1, 0, 0)


@dataclass(frozen=True)
class Box:
    """A part of the output whose elements are evenly spaced in both tensors."""

    start: int
    source_start: int
    outer: Sequence[Loop]  # at least one
    rows: Loop  # of the output's plane; the input's columns, if it has any
    columns: Loop


def boxes(axes: Sequence[Described]) -> Iterator[Box]:
    strides = [math.prod(axis[0] for axis in axes[place + 1 :]) for place in range(len(axes))]
    for pieces in itertools.product(*map(_pieces, axes, strides)):
        loops = [loop for _, _, listed in pieces for loop in listed]
        if all(loop.size > 0 for loop in loops):
            *others, columns = _merged(loops)
            others = others or [_ONCE]
            rows = next((loop for loop in others if loop.source_stride == 1), others[-1])
            outer = [loop for loop in others if loop is not rows] or [_ONCE]
            yield Box(
                sum(piece[0] for piece in pieces), sum(piece[1] for piece in pieces), outer, rows, columns
            )


def _pieces(axis: Described, stride: int) -> list[tuple[int, int, list[Loop]]]:
    """The whole blocks and the last one, each with where it starts in the output and in the input."""
    if len(axis) == 2:
        return [(0, 0, [Loop(axis[0], stride, axis[1])])]
    size, source_stride, block, minor = axis
    if block <= 0:  # a quotient and a remainder by it are inside only where both are 0
        return _pieces((size, 0), stride)
    count, rest = divmod(size, block)
    return [
        (0, 0, [Loop(count, block * stride, source_stride), Loop(block, stride, minor)]),
        (count * block * stride, count * source_stride, [Loop(rest, stride, minor)]),
    ]


def _merged(loops: Sequence[Loop]) -> list[Loop]:
    """The last has unit steps in the output."""
    merged: list[Loop] = []
    for loop in (loop for loop in loops if loop.size > 1):
        if merged and merged[-1][1:] == (loop.size * loop.stride, loop.size * loop.source_stride):
            loop = loop._replace(size=merged.pop().size * loop.size)
        merged.append(loop)
    return merged if merged and merged[-1].stride == 1 else [*merged, Loop(1, 1, 1)]
