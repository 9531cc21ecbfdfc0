"""Reductions under way. Each can take in a tile of terms, and merge with another of its kind."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, TypeVar

from ...common import numbers
from .machine import DType, is_constant
from .tiles import (
    LANES,
    SCALAR,
    TERMS,
    Operand,
    Shape,
    Tile,
    apply,
    as_tile,
    promote,
    variable,
    where,
)

MERGES = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}  # each reduction's operation
_REDUCTIONS = {operation: reduction for reduction, operation in MERGES.items()}
Partial = TypeVar("Partial")


def tree(parts: list[Partial], merge: Callable[[Partial, Partial], Partial]) -> Partial:
    """Merges in pairs, which keeps both rounding error and chains of dependent instructions short."""
    half = len(parts) // 2
    return merge(tree(parts[:half], merge), tree(parts[half:], merge)) if half else parts[0]


@dataclass(frozen=True)
class Folding:
    """How many terms lie along each axis of a tile. An axis that holds outputs has one."""

    shape: Shape
    is_whole: bool = False  # whether one tile holds all of a thread's terms

    def split(self, tile: Tile) -> list[Tile]:
        """One tile for each term."""
        terms, chunks, lanes = map(max, tile.shape, self.shape)
        parts = [tile.broadcast((terms, chunks, lanes))]
        for axis in (TERMS, LANES):
            if self.shape[axis] > 1:
                parts = [part.take(axis, slice(k, k + 1)) for part in parts for k in range(self.shape[axis])]
        return parts

    def fold(self, operation: str, tile: Tile) -> Tile:
        return tree(self.split(tile), lambda a, b: apply(operation, a, b))


@dataclass(frozen=True, eq=False)
class Accumulator:
    operation: str
    folding: Folding
    # What it has gathered so far. The first field has the dtype of the terms.
    fields: tuple[Tile, ...]
    is_on: bool = True  # flags may switch it off
    uniform_fields: ClassVar[int] = 0  # how many of the last fields all of a thread's outputs share

    @classmethod
    def identities(cls, operation: str, dtype: DType, index: DType) -> tuple[Tile, ...]:
        return (identity(operation, dtype),)

    @classmethod
    def start(cls, operation: str, dtype: DType, index: DType, folding: Folding, shape: Shape) -> Self:
        """One with no terms yet, for a tile of outputs of this shape."""
        identities = cls.identities(operation, dtype, index)
        shapes = [shape] * (len(identities) - cls.uniform_fields) + [SCALAR] * cls.uniform_fields
        return cls(operation, folding, tuple(map(variable, identities, shapes)))

    def add(self, term: Operand, live: Operand, position: Operand = 0) -> Self:
        """Takes in the terms at which `live` holds. The fields keep their shapes, as a loop needs."""
        live = as_tile(live)
        if live.constant is False or not self.is_on:
            return self
        summary = self.summarise(term, live, position)
        merged = summary if self.folding.is_whole else self.merge(self.fields, summary)
        pairs = zip(merged, self.fields, strict=True)
        return replace(self, fields=tuple(variable(new.astype(old.dtype), old.shape) for new, old in pairs))

    def summarise(self, term: Operand, live: Tile, position: Operand) -> tuple[Tile, ...]:
        """The fields for one tile of terms alone."""
        dtype = self.fields[0].dtype
        kept = where(live, as_tile(term).astype(dtype), identity(self.operation, dtype))
        return (self.folding.fold(self.operation, kept),)

    def merge(self, first: tuple[Tile, ...], second: tuple[Tile, ...]) -> tuple[Tile, ...]:
        return (apply(self.operation, first[0], second[0]),)

    def settled(self) -> Accumulator:
        """The same, as it is exchanged between threads."""
        return self

    def result(self) -> Tile:
        return self.fields[0]


class LongSum(Accumulator):
    """A sum that also gathers its own rounding errors, so that the number of steps does not matter."""

    @classmethod
    def identities(cls, operation: str, dtype: DType, index: DType) -> tuple[Tile, ...]:
        return (identity("add", dtype),) * 2

    def merge(self, first: tuple[Tile, ...], second: tuple[Tile, ...]) -> tuple[Tile, ...]:
        total, error = _two_sum(first[0], second[0])
        return total, first[1] + error

    def settled(self) -> Accumulator:
        total, error = self.fields
        # The error is NaN once the total is infinite.
        return Accumulator("add", self.folding, (where(error == error, total + error, total),), self.is_on)


class Winner(Accumulator):
    """The position of the greatest or least term: the first of equals, and NaN before any number."""

    @classmethod
    def identities(cls, operation: str, dtype: DType, index: DType) -> tuple[Tile, ...]:
        return identity(operation, dtype), identity("minimum", index)

    def summarise(self, term: Operand, live: Tile, position: Operand) -> tuple[Tile, ...]:
        worst = identity(self.operation, self.fields[0].dtype)
        kept = where(live, as_tile(term).astype(worst.dtype), worst)
        best, position = (
            self.folding.fold(self.operation, kept),
            as_tile(position).astype(self._nowhere.dtype),
        )
        # Terms that are left out match only when nothing beats them, and then the first that is in wins.
        return best, where(
            best == worst, self._first(live, position), self._first(_matches(kept, best), position)
        )

    def _first(self, hits: Tile, position: Tile) -> Tile:
        found = self._nowhere
        if not all(map(is_constant, position.items)) or position.shape != self.folding.shape:
            return self.folding.fold("minimum", where(hits, position, found))
        candidates = zip(self.folding.split(position), self.folding.split(hits), strict=True)
        for place, hit in sorted(candidates, key=lambda candidate: -candidate[0].constant):
            found = where(hit, place, found)
        return found

    def merge(self, first: tuple[Tile, ...], second: tuple[Tile, ...]) -> tuple[Tile, ...]:
        best = apply(self.operation, first[0], second[0])
        places = (where(_matches(value, best), place, self._nowhere) for value, place in (first, second))
        return best, apply("minimum", *places)

    def result(self) -> Tile:
        return where(self.fields[1] == self._nowhere, -1, self.fields[1])

    @property
    def _nowhere(self) -> Tile:
        return identity("minimum", self.fields[1].dtype)


class Spread(Accumulator):
    """The sum of squared deviations from the terms' own mean, in one pass.

    Each tile is centred on its mean and merged by Chan's rule. The running mean is held in two floats, so
    neither a large mean nor an outlier cancels. The fields are the squares, the mean's halves and the count.
    """

    uniform_fields = 1

    @classmethod
    def identities(cls, operation: str, dtype: DType, index: DType) -> tuple[Tile, ...]:
        return (identity("add", dtype),) * 4

    def summarise(self, term: Operand, live: Tile, position: Operand) -> tuple[Tile, ...]:
        dtype, total = self.fields[0].dtype, partial(self.folding.fold, "add")
        term, count = as_tile(term).astype(dtype), total(live.astype(dtype))
        share = _share_of_one(count)
        mean = total(where(live, term, 0)) * share
        deviation = where(live, term - mean, 0)
        drift = total(deviation)
        return total(deviation * deviation) - drift * (drift * share), mean, drift * share, count

    def merge(self, first: tuple[Tile, ...], second: tuple[Tile, ...]) -> tuple[Tile, ...]:
        (squares, high, low, count), (more_squares, other_high, other_low, other_count) = first, second
        high, low = where(count == 0, other_high, high), where(count == 0, other_low, low)
        gap = (other_high - high) + (other_low - low)
        step = gap * (other_count * _share_of_one(count + other_count))
        return squares + more_squares + gap * (step * count), *_two_sum(high, low + step), count + other_count

    def result(self) -> Tile:
        return apply("maximum", self.fields[0], 0)


def _share_of_one(count: Tile) -> Tile:
    return apply("reciprocal", apply("maximum", count, 1))


def _matches(value: Tile, best: Tile) -> Tile:
    return (value == best) | (value != value) if value.dtype.kind == "f" else value == best


def _two_sum(a: Tile, b: Tile) -> tuple[Tile, Tile]:
    """The rounded sum, and exactly what rounding lost."""
    a, b = promote(a, b)
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def identity(operation: str, dtype: DType) -> Tile:
    return Tile(dtype, SCALAR, (dtype.type(numbers.identity(_REDUCTIONS[operation], dtype)),))
