"""The passes of a fast Fourier transform. Each lane has a signal of its own, so no lane meets another.

A row holds one sample of each. A complex number takes two rows, and two places in a table.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, no_type_check

import numpy as np

from ...compiling.compiler import Code
from ...compiling.emit import counted_loop, primitive, stack_slot
from ...target import CACHE_LINE_BYTES
from ...vectors.memory import Pointer, load, read, store, write
from ...vectors.values import absolute
from ...vectors.vector import INT64, DType, Vector, any_lane, constant, fma, where
from .addresses import moved, walk
from .calling import Arguments, routine
from .elementwise import vector_width
from .tiles import switch
from .transforms import combination

RADICES = (4, 2, 3, 5)
FREQUENCIES = 4  # that the direct sums take at once
_PASS_WORDS = 4  # its radix, its blocks, the span between a butterfly's numbers, and its first turn

_Complex = tuple[Vector, Vector]


def row_length(real: DType) -> int:
    return CACHE_LINE_BYTES // real.itemsize


@dataclass(frozen=True, eq=False)
class Rows:
    samples: Pointer
    results: Pointer  # for each frequency, the sums with the cosine and with the sine
    turns: Pointer  # cosines and sines
    passes: Pointer
    places: Pointer  # where the passes leave each frequency's number, and its opposite's

    def turn(self, entry: Vector) -> _Complex:
        return load(self.turns, entry * 2), load(self.turns, entry * 2 + 1)

    @property
    def pitch(self) -> int:
        """Between complex numbers."""
        return 2 * row_length(self.samples.dtype)


def _get(tensor: Pointer) -> _Complex:
    width = vector_width(tensor.dtype)
    return load(tensor, 0, width), load(tensor, row_length(tensor.dtype), width)


def _put(tensor: Pointer, pair: Sequence[Vector]) -> None:
    for row, value in enumerate(pair):
        store(tensor, row * row_length(tensor.dtype), value, value.lanes)


def _small_transform(values: Sequence[_Complex]) -> list[_Complex]:
    """Opposite samples share their sum and their difference, and so do opposite frequencies."""
    radix = len(values)
    pairs = range(1, (radix + 1) // 2)
    ends = [0, radix // 2][: 2 - radix % 2]
    sums = [
        [values[t][part] for t in ends] + [values[t][part] + values[-t][part] for t in pairs]
        for part in (0, 1)
    ]
    differences = [[values[t][part] - values[-t][part] for t in pairs] for part in (0, 1)]

    def wave(function: Callable[[float], float], frequency: int, samples: Sequence[int]) -> list[float]:
        exact = (function(math.tau * frequency * sample / radix) for sample in samples)
        return [round(value) if abs(value - round(value)) < 1e-9 else value for value in exact]

    result: dict[int, _Complex] = {}
    for frequency in [*ends, *pairs]:
        real, imaginary = (combination(wave(math.cos, frequency, [*ends, *pairs]), part) for part in sums)
        result[frequency] = real, imaginary
        if frequency in pairs:
            odd = [combination(wave(math.sin, frequency, pairs), part) for part in differences]
            result[frequency] = real + odd[1], imaginary - odd[0]
            result[radix - frequency] = real - odd[1], imaginary + odd[0]
    return [result[frequency] for frequency in range(radix)]


@primitive
def _pass(rows: Rows, lane: Vector, number: Vector) -> None:
    """Turns each block of `radix * span` numbers, in place, into `radix` blocks to transform apart."""
    radix, blocks, span, first_turn = (
        load(rows.passes, number * _PASS_WORDS + n) for n in range(_PASS_WORDS)
    )

    def sweep(radix: int) -> None:
        def butterflies(place: Vector, turns: Sequence[_Complex]) -> None:
            with counted_loop(blocks.ir) as block:
                first = (Vector(INT64, 1, block) * span * radix + place) * rows.pitch + lane
                places = [*walk(moved(rows.samples, first), span * rows.pitch, radix)]
                values = _small_transform([*map(_get, places)])
                for n, (cos, sin) in enumerate(turns, 1):
                    real, imaginary = values[n]
                    values[n] = fma(imaginary, sin, real * cos), fma(-real, sin, imaginary * cos)
                for to, value in zip(places, values, strict=True):
                    _put(to, value)

        butterflies(constant(0, INT64), [])  # their turns are all 1
        with counted_loop((span - 1).ir) as turn:
            entry = first_turn + Vector(INT64, 1, turn) * (radix - 1)
            butterflies(Vector(INT64, 1, turn) + 1, [rows.turn(entry + n) for n in range(radix - 1)])

    switch(radix, RADICES, sweep)


@primitive
def _separate(rows: Rows, lane: Vector, frequency: Vector, sign: Vector) -> None:
    """The even samples went in as real parts, and the odd ones as imaginary parts. The turns are halved."""
    own, opposite = (_get(moved(rows.samples, load(rows.places, frequency * 2 + n) + lane)) for n in range(2))
    cos, sin = rows.turn(frequency)
    even, odd = (own[0] + opposite[0], own[1] - opposite[1]), (own[1] + opposite[1], opposite[0] - own[0])
    real = fma(odd[0], cos, fma(odd[1], sin, even[0] * 0.5))
    imaginary = fma(odd[1], cos, fma(-odd[0], sin, even[1] * 0.5))
    _put(moved(rows.results, frequency * rows.pitch + lane), (real, imaginary * -sign.astype(real.dtype)))


@primitive
def _is_spoiled(rows: Rows, lane: Vector) -> Vector:
    """A sample that is not finite spoils the sum of them all, which is the first result."""
    total = load(rows.results, lane, vector_width(rows.results.dtype))
    return any_lane(~(absolute(total) < np.inf)).astype(INT64)


@no_type_check
def transform(rows, width, lanes, frequencies, passes, sign):
    """Gives how many vectors have a signal that is not finite."""
    spoiled = 0
    for lane in range(0, lanes, width):
        for number in range(passes):
            _pass(rows, lane, number)
        for frequency in range(frequencies):
            _separate(rows, lane, frequency, sign)
        spoiled += _is_spoiled(rows, lane)
    return spoiled


@primitive
def _add_terms(
    rows: Rows, lane: Vector, frequency: Vector, start: Vector, stop: Vector, period: Vector
) -> None:
    real = rows.samples.dtype
    zero = constant(0, real, vector_width(real))
    steps = [(frequency + number) % period for number in range(FREQUENCIES)]
    values = [[step * start % period, zero, zero] for step in steps]
    slots = [[stack_slot(value.ir.type) for value in own] for own in values]
    for own, first in zip(slots, values, strict=True):
        for slot, value in zip(own, first, strict=True):
            write(slot, value)
    with counted_loop((stop - start).ir) as turn:
        sample = load(rows.samples, (start + Vector(INT64, 1, turn)) * row_length(real) + lane, zero.lanes)
        for step, (angle, *sums) in zip(steps, slots, strict=True):
            entry = read(angle, INT64)
            for slot, wave in zip(sums, rows.turn(entry), strict=True):
                write(slot, fma(sample, wave, read(slot, real, zero.lanes)))
            write(angle, where(entry + step < period, entry + step, entry + step - period))
    for number, (_, *sums) in enumerate(slots):
        place = moved(rows.results, (frequency + number) * rows.pitch + lane)
        _put(
            place,
            [old + read(slot, real, zero.lanes) for old, slot in zip(_get(place), sums, strict=True)],
        )


@no_type_check
def add_directly(rows, width, lanes, frequencies, start, stop, period):
    """Adds some samples' terms to the results. The turns are those of one whole period."""
    for lane in range(0, lanes, width):
        for frequency in range(0, frequencies, FREQUENCIES):
            _add_terms(rows, lane, frequency, start, stop, period)


@cache
def fourier_routine(kernel: Callable[..., object], real: DType) -> Code:
    def bind(arguments: Arguments) -> list[Any]:
        rows = Rows(*(arguments.pointer(dtype, real) for dtype in (real, real, real, INT64, INT64)))
        return [rows, vector_width(real), *arguments.integers(kernel.__code__.co_argcount - 2)]

    return routine(kernel, real, bind)
