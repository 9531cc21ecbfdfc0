"""A tile for windows that have no channels to sum over, as depthwise convolutions and stencils do.

An ordinary tile would load a vector for each product. This one takes neighbouring outputs along a window, and
uses each vector that it loads for all the taps that meet it.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, no_type_check

from ...emit import builder, counted_loop, primitive, stack_slot
from ...memory import Pointer, load, prefetch, read, store, write
from ...records import branch
from ...target import CACHE_LINE_BYTES
from ...vector import INT64, DType, Vector, constant, fma, minimum, where
from .addresses import moved, walk
from .calling import Arguments, routine
from .elementwise import vector_width
from .tiles import ADDEND, FROM_COLUMNS, FROM_ROWS, LEFT, RIGHT, SUMS, TENSORS, switch

OUTPUTS, STRIDES = 7, (1, 2)
RUNS = (3, 2)  # a window's taps are taken in runs of these lengths


@dataclass(frozen=True, eq=False)
class Slide:
    """The image is on the left, and the weights on the right."""

    tensors: tuple[Pointer, ...]
    starts: tuple[Vector, ...]
    outer: Pointer  # tables, as for `tiles`
    inner: Pointer
    depths: tuple[Pointer, ...]  # where each run starts, by its length
    pitches: tuple[Vector, ...]  # along the window: of the image, the weights and the sums
    length: Vector  # how many outputs lie along it; at least `OUTPUTS`
    stride: Vector
    has_weight_lanes: Vector  # if not, weights are broadcast
    origin: Vector
    fetched_from: Vector  # the first entry of the depth whose part of the image is fetched ahead
    distance: Vector


def _tile(slide: Slide, at: list[Pointer], column: Vector, stride: int, has_weight_lanes: bool) -> None:
    real = at[SUMS].dtype
    width = vector_width(real)
    zeros = constant(0, real, width)
    slots = [stack_slot(zeros.ir.type) for _ in range(OUTPUTS)]
    for slot in slots:
        write(slot, zeros)
    for run, depth in zip(RUNS, slide.depths, strict=True):
        with counted_loop(depth.size.ir) as turn:
            entry = Vector(INT64, 1, turn)
            image, taps = (moved(at[side], load(depth, entry * 2 + side)) for side in (LEFT, RIGHT))
            if run == RUNS[0]:
                with builder().if_then((entry >= slide.fetched_from).ir):
                    # Between them, the tiles of one segment fetch a later segment in the order of memory.
                    share = OUTPUTS * stride * width
                    later = moved(image, slide.distance + column * (share - width))
                    for offset in range(0, share, CACHE_LINE_BYTES // real.itemsize):
                        prefetch(later, offset)
            weights = [
                load(place, 0, width if has_weight_lanes else 1).broadcast(width)
                for place in walk(taps, slide.pitches[RIGHT], run)
            ]
            for position, place in enumerate(walk(image, slide.pitches[LEFT], (OUTPUTS - 1) * stride + run)):
                value = load(place, 0, width)
                for output, slot in enumerate(slots):
                    if 0 <= (tap := position - output * stride) < run:
                        write(slot, fma(value, weights[tap], read(slot, real, width)))
    addend = branch(
        (slide.origin == FROM_COLUMNS).ir,
        lambda: load(at[ADDEND], 0, width),
        lambda: where(slide.origin == FROM_ROWS, load(at[ADDEND], 0), zeros),
    )
    for slot, place in zip(slots, walk(at[SUMS], slide.pitches[SUMS], OUTPUTS), strict=True):
        store(place, 0, read(slot, real, width) + addend, width)


@primitive
def _segment(slide: Slide, outer: Vector, output: Vector) -> None:
    """The last segment overlaps the one before it, and stores the same values again."""
    output = minimum(output, slide.length - OUTPUTS)
    moves = {LEFT: output * slide.stride * slide.pitches[LEFT], SUMS: output * slide.pitches[SUMS]}
    tensors = [
        moved(tensor, start + load(slide.outer, outer * len(TENSORS) + which) + moves.get(which, 0))
        for which, tensor, start in zip(TENSORS, slide.tensors, slide.starts, strict=True)
    ]
    variants = list(product(STRIDES, (False, True)))

    def sweep(variant: int) -> None:
        with counted_loop(slide.inner.size.ir) as turn:
            entry = Vector(INT64, 1, turn) * len(TENSORS)
            at = [moved(tensor, load(slide.inner, entry + which)) for which, tensor in enumerate(tensors)]
            _tile(slide, at, Vector(INT64, 1, turn), *variants[variant])

    switch((slide.stride - STRIDES[0]) * 2 + slide.has_weight_lanes, range(len(variants)), sweep)


@no_type_check
def slide_along(slide, outers, length):
    for outer in range(outers):
        for output in range(0, length, OUTPUTS):
            _segment(slide, outer, output)


@cache
def sliding_routine(real: DType) -> int:
    def bind(arguments: Arguments) -> list[Any]:
        tensors = tuple(arguments.pointer(real, real) for _ in TENSORS)
        starts = arguments.integers(len(tensors))
        outer, inner, *depths = (arguments.pointer(INT64, real) for _ in range(2 + len(RUNS)))
        slide = Slide(tensors, starts, outer, inner, tuple(depths), arguments.integers(3), *arguments.integers(6))
        return [slide, outer.size, slide.length]

    return routine(slide_along, real, bind)
