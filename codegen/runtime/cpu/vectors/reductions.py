"""Accumulators. Each lane reduces on its own; `across_lanes` merges them in a fixed order."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ...common.numbers import identity
from ..compiling.emit import primitive
from ..compiling.records import branch
from .complex import Complex
from .lanes import Lanes
from .memory import Pointer, read, write
from .vector import (
    FLOAT64,
    INT64,
    DType,
    Operand,
    Vector,
    any_lane,
    as_vector,
    constant,
    maximum,
    minimum,
    sticky_extremum,
    where,
)

# A lane adds this many terms in the op's own precision, then moves their sum into a float64 total.
BLOCK_TERMS = 32
# The words that one lane of a suspended accumulator takes, at most.
STATE_WORDS = {"sum": 2, "prod": 1, "max": 1, "min": 1, "argmax": 2, "argmin": 2, "squares": 3, "offsets": 2}


@dataclass(frozen=True, eq=False)
class Accumulator:
    lasting: ClassVar[tuple[str, ...]]  # the fields that hold all there is to know once it is settled

    def add(self, term: Any, keep: Operand, position: Operand) -> Self:
        raise NotImplementedError

    def merged(self, later: Self) -> Self:
        raise NotImplementedError

    def state(self) -> list[Vector]:
        return [getattr(self, name) for name in self.lasting]

    def with_state(self, *vectors: Vector) -> Self:
        return replace(self, **dict(zip(self.lasting, vectors, strict=True)))

    def per_lane(self) -> Any:
        raise NotImplementedError

    def settled(self) -> Self:
        """The same, with no block under way."""
        return self

    def across_lanes(self) -> Any:
        rest = self.settled()
        while rest.state()[-1].lanes > 1:
            low, high = zip(*(vector.halves() for vector in rest.state()), strict=True)
            rest = rest.with_state(*low).merged(rest.with_state(*high))
        return rest.per_lane()


_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {
    "sum": lambda a, b: a + b,
    "prod": lambda a, b: a * b,
    "max": maximum,
    "min": minimum,
}


def _kept(op: str, term: Operand, keep: Operand, like: Vector) -> Vector:
    return where(
        keep, as_vector(term, like.dtype, like.lanes), constant(identity(op, like.dtype), like.dtype)
    )


@dataclass(frozen=True, eq=False)
class Fold(Accumulator):
    lasting = ("value",)
    op: str
    value: Vector

    def add(self, term: Operand, keep: Operand, position: Operand) -> Self:
        return replace(self, value=_COMBINE[self.op](self.value, _kept(self.op, term, keep, self.value)))

    def merged(self, later: Self) -> Self:
        return self.add(later.value, True, 0)

    def per_lane(self) -> Vector:
        return self.value


@dataclass(frozen=True, eq=False)
class Blocked(Accumulator):
    """Adds `BLOCK_TERMS` at a time in the op's own precision."""

    terms: Vector  # a multiple of that when no block is under way
    is_one_block: bool  # a promise that no more will come before it is settled

    def settled_if_full(self) -> Self:
        if self.is_one_block:
            return self
        return branch(((self.terms & (BLOCK_TERMS - 1)) != 0).ir, lambda: self, self.settled)


@dataclass(frozen=True, eq=False)
class BlockedSum(Blocked):
    lasting = ("total",)
    block: Vector
    total: Vector

    def add(self, term: Operand, keep: Operand, position: Operand) -> Self:
        grown = replace(self, block=self.block + _kept("sum", term, keep, self.block), terms=self.terms + 1)
        # A count that is never reset is the same for all the sums of a loop, which then share one test.
        return replace(grown.settled_if_full(), terms=grown.terms)

    def settled(self) -> Self:
        zeros = constant(0, self.block.dtype, self.block.lanes)
        return replace(self, block=zeros, total=self.total + self.block, terms=constant(BLOCK_TERMS, INT64))

    def merged(self, later: Self) -> Self:
        return replace(self, total=self.total + later.total)

    def per_lane(self) -> Vector:
        return self._unless_short(lambda: self.block, lambda: self.settled().total.astype(self.block.dtype))

    def across_lanes(self) -> Vector:
        def in_full() -> Vector:
            total: Vector = Fold("sum", self.settled().total).across_lanes()
            return total.astype(self.block.dtype)

        return self._unless_short(Fold("sum", self.block).across_lanes, in_full)

    def _unless_short(self, short: Callable[[], Vector], long: Callable[[], Vector]) -> Vector:
        return short() if self.is_one_block else branch((self.terms < BLOCK_TERMS).ir, short, long)


@dataclass(frozen=True, eq=False)
class Deviation(Blocked):
    """The sum of squared deviations from a centre that is given last. Every term counts, in every lane.

    Terms are measured from `origin`, which `centred` puts at about their mean, so that nothing cancels.
    Blocks are merged in float64 by the formula of Chan, Golub and LeVeque.
    """

    lasting = ("count", "mean", "deviation")
    origin: Vector
    offsets: Vector
    squares: Vector
    count: Vector  # of the terms in earlier blocks, whose mean and deviation follow
    mean: Vector
    deviation: Vector

    def add(self, term: Operand, keep: Operand, position: Operand) -> Deviation:
        offset = term - self.origin
        grown = replace(
            self, offsets=self.offsets + offset, squares=self.squares + offset * offset, terms=self.terms + 1
        )
        return grown.settled_if_full()

    def settled(self) -> Deviation:
        def close_block() -> Deviation:
            count = self.terms.astype(FLOAT64)
            offsets = self.offsets.astype(FLOAT64)
            shift = offsets * (1 / count)
            block = replace(
                self, count=count, mean=self.origin + shift, deviation=self.squares - offsets * shift
            )
            zeros = constant(0, self.offsets.dtype, self.offsets.lanes)
            return replace(self.merged(block), offsets=zeros, squares=zeros, terms=constant(0, INT64))

        return branch((self.terms != 0).ir, close_block, lambda: self)

    def merged(self, later: Deviation) -> Deviation:
        count = self.count + later.count
        share = where(count > 0, later.count / count, 0.0)
        gap = later.mean - self.mean
        deviation = self.deviation + later.deviation + gap * (gap * (self.count * share))
        return replace(self, count=count, mean=self.mean + gap * share, deviation=deviation)

    def about(self, centre: Operand) -> Vector:
        gap = self.mean - centre
        return (self.deviation + where(self.count > 0, gap * gap * self.count, 0.0)).astype(self.origin.dtype)


@dataclass(frozen=True, eq=False)
class Offsets(Blocked):
    """The sum of `weight * (term - centre)`, for a centre that is given last.

    Terms are measured from `origin`, so only float64 totals of whole blocks ever hold the mean's size.
    """

    lasting = ("total", "weight")
    origin: Vector
    products: Vector
    weights: Vector
    total: Vector  # as if the centre were 0
    weight: Vector

    def add(self, term: tuple[Operand, Operand], keep: Operand, position: Operand) -> Offsets:
        weight = as_vector(term[0], self.weights.dtype)
        products = self.products + weight * (term[1] - self.origin)
        grown = replace(self, products=products, weights=self.weights + weight, terms=self.terms + 1)
        return grown.settled_if_full()

    def settled(self) -> Offsets:
        zeros, weight = constant(0, self.weights.dtype, self.weights.lanes), self.weights.astype(FLOAT64)
        block = replace(self, total=weight * self.origin + self.products, weight=weight)
        return replace(self.merged(block), products=zeros, weights=zeros)

    def merged(self, later: Offsets) -> Offsets:
        return replace(self, total=self.total + later.total, weight=self.weight + later.weight)

    def about(self, centre: Operand) -> Vector:
        return (self.total - self.weight * centre).astype(self.origin.dtype)


@dataclass(frozen=True, eq=False)
class Winner(Accumulator):
    """argmax or argmin. NaN wins, and the first position wins a tie."""

    lasting = ("best", "position")
    op: str
    in_order: bool  # whether each lane meets its positions in rising order
    best: Vector
    position: Vector

    def add(self, term: Operand, keep: Operand, position: Operand) -> Self:
        place = as_vector(position, self.position.dtype, self.position.lanes)
        value = _kept(self.op, term, keep, self.best)
        if not self.in_order:
            return self.merged(replace(self, best=value, position=where(keep, place, -1)))
        best, changed = sticky_extremum(self.best, value, self.op)
        return replace(
            self, best=best, position=where(changed | (self.position < 0) & keep, place, self.position)
        )

    def merged(self, later: Self) -> Self:
        def beats(a: Vector, b: Vector) -> Vector:
            return (a > b if self.op == "max" else a < b) | (a != a) & (b == b)

        ties_ahead = ~beats(self.best, later.best) & (later.position < self.position)
        wins = (later.position >= 0) & ((self.position < 0) | beats(later.best, self.best) | ties_ahead)
        return replace(
            self, best=where(wins, later.best, self.best), position=where(wins, later.position, self.position)
        )

    def per_lane(self) -> Vector:
        return self.position.astype(INT64)


@dataclass(frozen=True, eq=False)
class ComplexSum(Accumulator):
    real: Accumulator
    imaginary: Accumulator

    def add(self, term: Complex, keep: Operand, position: Operand) -> Self:
        return replace(
            self,
            real=self.real.add(term.real, keep, 0),
            imaginary=self.imaginary.add(term.imaginary, keep, 0),
        )

    def merged(self, later: Self) -> Self:
        return replace(
            self, real=self.real.merged(later.real), imaginary=self.imaginary.merged(later.imaginary)
        )

    def settled(self) -> Self:
        return replace(self, real=self.real.settled(), imaginary=self.imaginary.settled())

    def state(self) -> list[Vector]:
        return self.real.state() + self.imaginary.state()

    def with_state(self, *vectors: Vector) -> Self:
        return replace(
            self, real=self.real.with_state(vectors[0]), imaginary=self.imaginary.with_state(vectors[1])
        )

    def per_lane(self) -> Complex:
        return Complex(self.real.per_lane(), self.imaginary.per_lane())

    def across_lanes(self) -> Complex:
        return Complex(self.real.across_lanes(), self.imaginary.across_lanes())


@primitive
def reduction(op: str, dtype: DType, width: int, *extents: Operand) -> Accumulator:
    """An empty accumulator. A sum over small, constant `extents` needs no blocks."""
    if dtype.kind == "c":
        return ComplexSum(*[reduction(op, np.finfo(dtype).dtype, width, *extents)] * 2)
    zeros, totals, none = constant(0, dtype, width), constant(0, FLOAT64, width), constant(0, INT64)
    if op == "offsets":
        return Offsets(none, False, zeros, zeros, zeros, totals, totals)
    if op == "squares":
        return Deviation(none, False, zeros, zeros, zeros, constant(0, FLOAT64), totals, totals)
    is_short = extents and all(isinstance(e, int) for e in extents) and math.prod(extents) <= 2 * BLOCK_TERMS
    if op == "sum" and dtype.kind == "f" and not is_short:
        return BlockedSum(none, False, zeros, totals)
    return Fold(op, constant(identity(op, dtype), dtype, width))


@primitive
def one_block(op: str, dtype: DType, width: int) -> Accumulator:
    """A `reduction` that will be suspended after `BLOCK_TERMS` at most."""
    empty = reduction(op, dtype, width)
    return replace(empty, is_one_block=True) if isinstance(empty, Blocked) else empty


@primitive
def search(op: str, dtype: DType, width: int, positions: DType, in_order: bool) -> Accumulator:
    """An empty argmax or argmin."""
    extremum = op.removeprefix("arg")
    return Winner(
        extremum, in_order, constant(identity(extremum, dtype), dtype, width), constant(-1, positions, width)
    )


@primitive
def centred(of: Deviation | Offsets, origin: Operand) -> Accumulator:
    return replace(of, origin=as_vector(origin, of.origin.dtype, of.origin.lanes))


@primitive
def about(of: Deviation | Offsets, centre: Operand) -> Vector:
    return of.settled().about(centre)


@primitive
def any_not_finite(value: Vector, of: Lanes) -> Vector:
    return any_lane((value - value != 0) & of.mask)


@primitive
def finite_or(value: Vector, other: Vector) -> Vector:
    return where(value - value == 0, value, other)


@primitive
def accumulate(into: Accumulator, term: Any, keep: Operand = True, position: Operand = 0) -> Accumulator:
    return into.add(term, keep, position)


@primitive
def per_lane(of: Accumulator) -> Any:
    return of.per_lane()


@primitive
def across_lanes(of: Accumulator) -> Any:
    return of.across_lanes()


def _state_addresses(states: Pointer, slot: Operand, of: Accumulator) -> list[Any]:
    """A word a lane for each vector of the state, in order."""
    vectors = of.state()
    first, width = as_vector(slot, INT64) * len(vectors), vectors[-1].lanes
    return [states.at(first + number * width) for number in range(len(vectors))]


@primitive
def suspend(states: Pointer, slot: Operand, of: Accumulator) -> None:
    """Keeps an accumulator in memory, for `merge` to take up. `slot` counts lanes."""
    for address, vector in zip(_state_addresses(states, slot, of), of.settled().state(), strict=True):
        write(address, vector)


@primitive
def merge(into: Accumulator, states: Pointer, slot: Operand) -> Accumulator:
    """Adds the terms of a suspended accumulator."""
    settled = into.settled()
    places = zip(_state_addresses(states, slot, into), into.state(), strict=True)
    return settled.merged(
        settled.with_state(*(read(address, like.dtype, like.lanes) for address, like in places))
    )
