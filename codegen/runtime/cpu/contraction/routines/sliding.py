"""A tile for windows that have no channels to sum over, as depthwise convolutions and stencils do.

An ordinary tile would load a vector for each product. This one takes neighbouring outputs along a window, and
uses each vector that it loads for all the taps that meet it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import product
from typing import Any, no_type_check

from ...compiling.compiler import Code
from ...compiling.emit import builder, counted_loop, primitive, stack_slot
from ...compiling.records import branch
from ...target import CACHE_LINE_BYTES
from ...vectors.memory import Pointer, load, prefetch, read, store, write
from ...vectors.vector import INT64, DType, Vector, constant, fma, minimum, where
from .addresses import moved, walk
from .calling import Arguments, routine
from .elementwise import vector_width
from .tiles import ADDEND, FROM_COLUMNS, FROM_ROWS, LEFT, RIGHT, SUMS, TENSORS, switch

OUTPUTS, STRIDES = 7, (1, 2)
RUNS = (3, 2)  # a window's taps are taken in runs of these lengths


# Where each tap's weight is, and the terms: a vector of the image, its output and its tap.
_Run = tuple[list[Pointer], Iterator[tuple[Vector, int, int]]]


class Weights(IntEnum):
    BROADCAST = 0
    VECTORS = 1
    SUMMED = 2  # the tile adds to their gradient, and reads that of the outputs


@dataclass(frozen=True, eq=False)
class Slide:
    """The image is on the left, and the weights on the right."""

    tensors: tuple[Pointer, ...]
    starts: tuple[Vector, ...]
    outer: Pointer  # tables, as for `tiles`
    inner: Pointer
    depths: tuple[Pointer, ...]  # where each run starts, by its length
    pitches: tuple[Vector, ...]  # along the window: of the image, the weights and the sums
    length: Vector  # how many outputs lie along it; at least `OUTPUTS`, and a multiple if weights are summed
    stride: Vector
    weights: Vector
    origin: Vector
    fetched_from: Vector  # the first entry of the depth whose part of the image is fetched ahead
    distances: tuple[Vector, ...]  # how far ahead: in the image, and in the outputs unless it is 0


def _fetch(tensor: Pointer, distance: Vector, column: Vector, vectors: int) -> None:
    """Between them, the tiles of one segment fetch a later segment in the order of memory."""
    width = vector_width(tensor.dtype)
    later = moved(tensor, distance + column * ((vectors - 1) * width))
    for offset in range(0, vectors * width, CACHE_LINE_BYTES // tensor.dtype.itemsize):
        prefetch(later, offset)


def _each_run(slide: Slide, at: list[Pointer], column: Vector, stride: int) -> Iterator[_Run]:
    """Emits the loops over runs of taps, around what the caller emits for each."""
    for taps, depth in zip(RUNS, slide.depths, strict=True):
        with counted_loop(depth.size.ir) as turn:
            entry = Vector(INT64, 1, turn)
            image, weights = (moved(at[side], load(depth, entry * 2 + side)) for side in (LEFT, RIGHT))
            if taps == RUNS[0]:
                with builder().if_then((entry >= slide.fetched_from).ir):
                    _fetch(image, slide.distances[0], column, OUTPUTS * stride)
            yield (
                [*walk(weights, slide.pitches[RIGHT], taps)],
                _terms(image, slide.pitches[LEFT], stride, taps),
            )


def _terms(image: Pointer, pitch: Vector, stride: int, taps: int) -> Iterator[tuple[Vector, int, int]]:
    for position, place in enumerate(walk(image, pitch, (OUTPUTS - 1) * stride + taps)):
        value = load(place, 0, vector_width(image.dtype))
        for output in range(OUTPUTS):
            if 0 <= (tap := position - output * stride) < taps:
                yield value, output, tap


def _sum_outputs(
    slide: Slide, at: list[Pointer], column: Vector, stride: int, has_weight_lanes: bool
) -> None:
    real = at[SUMS].dtype
    width = vector_width(real)
    addend = branch(
        (slide.origin == FROM_COLUMNS).ir,
        lambda: load(at[ADDEND], 0, width),
        lambda: where(slide.origin == FROM_ROWS, load(at[ADDEND], 0), constant(0, real, width)),
    )
    slots = [stack_slot(addend.ir.type) for _ in range(OUTPUTS)]
    for slot in slots:
        write(slot, addend)
    for places, terms in _each_run(slide, at, column, stride):
        weights = [load(place, 0, width if has_weight_lanes else 1).broadcast(width) for place in places]
        for value, output, tap in terms:
            write(slots[output], fma(value, weights[tap], read(slots[output], real, width)))
    for slot, place in zip(slots, walk(at[SUMS], slide.pitches[SUMS], OUTPUTS), strict=True):
        store(place, 0, read(slot, real, width), width)


def _sum_weights(slide: Slide, at: list[Pointer], column: Vector, stride: int) -> None:
    """The same terms, with the outputs given."""
    width = vector_width(at[SUMS].dtype)
    outputs = [load(place, 0, width) for place in walk(at[SUMS], slide.pitches[SUMS], OUTPUTS)]
    for places, terms in _each_run(slide, at, column, stride):
        totals: dict[int, Vector] = {}
        for value, output, tap in terms:
            totals[tap] = fma(value, outputs[output], totals[tap]) if output else value * outputs[output]
        for tap, place in enumerate(places):
            store(place, 0, load(place, 0, width) + totals[tap], width)


@primitive
def _segment(slide: Slide, outer: Vector, output: Vector) -> None:
    """The last segment overlaps the one before it, and stores the same values again."""
    output = minimum(output, slide.length - OUTPUTS)
    moves = {LEFT: output * slide.stride * slide.pitches[LEFT], SUMS: output * slide.pitches[SUMS]}
    tensors = [
        moved(tensor, start + load(slide.outer, outer * len(TENSORS) + which) + moves.get(which, 0))
        for which, tensor, start in zip(TENSORS, slide.tensors, slide.starts, strict=True)
    ]
    variants = list(product(STRIDES, Weights))

    def sweep(variant: int) -> None:
        with counted_loop(slide.inner.size.ir) as turn:
            entry = Vector(INT64, 1, turn) * len(TENSORS)
            at = [moved(tensor, load(slide.inner, entry + which)) for which, tensor in enumerate(tensors)]
            stride, weights = variants[variant]
            with builder().if_then((slide.distances[1] > 0).ir):
                _fetch(at[SUMS], slide.distances[1], Vector(INT64, 1, turn), OUTPUTS)
            if weights is Weights.SUMMED:
                _sum_weights(slide, at, Vector(INT64, 1, turn), stride)
            else:
                _sum_outputs(slide, at, Vector(INT64, 1, turn), stride, weights is Weights.VECTORS)

    switch((slide.stride - STRIDES[0]) * len(Weights) + slide.weights, range(len(variants)), sweep)


@no_type_check
def slide_along(slide, outers, length):
    for outer in range(outers):
        for output in range(0, length, OUTPUTS):
            _segment(slide, outer, output)


@cache
def sliding_routine(real: DType) -> Code:
    def bind(arguments: Arguments) -> list[Any]:
        tensors = tuple(arguments.pointer(real, real) for _ in TENSORS)
        starts = arguments.integers(len(tensors))
        outer, inner, *depths = (arguments.pointer(INT64, real) for _ in range(2 + len(RUNS)))
        pitches, numbers, distances = arguments.integers(3), arguments.integers(5), arguments.integers(2)
        length, stride, weights, origin, fetched_from = numbers
        slide = Slide(
            tensors,
            starts,
            outer,
            inner,
            tuple(depths),
            pitches,
            length,
            stride,
            weights,
            origin,
            fetched_from,
            distances,
        )
        return [slide, outer.size, slide.length]

    return routine(slide_along, real, bind)
