"""Where a pass reads its terms, where it writes its results, and the factors that either may have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from ..compiling.emit import builder, stack_slot
from ..compiling.records import branch
from ..vectors.lanes import Lanes, inside
from ..vectors.memory import Pointer, one_by_one, peek, read, store, write
from ..vectors.turning import concatenated
from ..vectors.vector import BOOL, DType, Operand, Vector, constant, llvm_type, maximum, minimum, where
from .control import Cell, clamped, integer, opaque, steps
from .terms import Term


@dataclass(frozen=True, eq=False)
class Array:
    """Offsets count from `start`."""

    pointer: Pointer
    dtype: DType  # in registers
    start: Operand = 0

    def load(self, offset: Operand, lanes: int) -> Vector:
        return self.load_groups([offset], lanes)

    def load_groups(self, offsets: Sequence[Operand], lanes: int) -> Vector:
        """Some lanes from each offset."""
        pointer = self.pointer
        groups = [read(pointer.at(self.start + offset), pointer.stored, lanes) for offset in offsets]
        return self._widened(pointer.decode(concatenated(groups)))

    def peek(self, offset: Operand, lanes: int) -> Vector:
        return self._widened(peek(self.pointer, self.start + offset, lanes))

    def gather(self, offset: Operand, lanes: int, stride: Operand = 1) -> Vector:
        """Slowly, from anywhere."""
        bits = one_by_one(self.pointer, lanes, lambda lane: lane * stride + self.start + offset)
        return self._widened(self.pointer.decode(bits))

    def _widened(self, loaded: Vector) -> Vector:
        """LLVM would choose between narrow numbers, and widen each choice again."""
        wide = loaded.astype(self.dtype)
        return opaque(wide) if self.pointer.dtype.itemsize < self.dtype.itemsize else wide


class Readable:
    """The offsets from which `length` elements may be loaded, in each of the arrays."""

    def __init__(self, arrays: Sequence[Array], length: Operand) -> None:
        self._first = reduce(maximum, (integer(-each.pointer.lead) - each.start for each in arrays))
        end = reduce(minimum, (each.pointer.size + each.pointer.slack - each.start for each in arrays))
        self._count = maximum(end - self._first - length + 1, 0)

    def has(self, offset: Operand, further: Operand = 0) -> Vector:
        """And every offset up to that much further."""
        return inside(offset - self._first, maximum(self._count - further, 0))


@dataclass(frozen=True, eq=False)
class Target:
    """Dense arrays, written in order. A vector may run on into what comes next, but not past `end`."""

    pointers: tuple[Pointer | None, ...]  # for each part of a term
    start: Operand = 0
    end: Operand | None = None  # scratch has room to spare

    def in_runs(self, length: Operand, lanes: int) -> "Target":
        """A cache line must not be written both around the cache and through it."""
        is_even = (integer(length) | self.start) & (lanes - 1) == 0
        is_even &= sum(map(bool, self.pointers)) == 1  # two such streams are several times slower
        pointers = (
            replace(p, is_streamed=p.is_streamed & is_even) if p and p.is_streamed is not None else p
            for p in self.pointers
        )
        return replace(self, pointers=tuple(pointers))

    def store(self, offset: Vector, *terms: Term) -> None:
        """One after the other."""
        lanes = terms[0][0].lanes
        parts = [
            (pointer, offset + number * lanes, part)
            for number, term in enumerate(terms)
            for pointer, part in zip(self.pointers, term, strict=False)
            if pointer
        ]

        def plainly() -> None:
            for pointer, at, part in parts:
                store(replace(pointer, is_streamed=None), at + self.start, part, lanes)

        if self.end is None:
            plainly()
            return
        room = integer(self.end) - self.start

        def with_care() -> None:
            for pointer, at, part in parts:
                store(
                    pointer,
                    at + self.start,
                    part,
                    Lanes(lanes, clamped(room - at, 0, lanes), constant(False, BOOL)),
                )

        # One test serves for both the last vector and the stores that go around the cache.
        streamed = [
            pointer.is_streamed for pointer in self.pointers if pointer and pointer.is_streamed is not None
        ]
        last = reduce(
            lambda last, is_streamed: where(is_streamed, -1, last), streamed, room - len(terms) * lanes
        )
        branch((offset <= last).ir, plainly, with_care)


@dataclass(frozen=True, eq=False)
class Factors:
    """A number for each window of a plane."""

    table: Pointer
    divides: bool

    def applied(self, term: Term, factor: Vector) -> Term:
        return (term[0] / factor if self.divides else term[0] * factor,)

    def moved(self, place: Vector, distance: Operand) -> Vector:
        """At most a plane further on."""
        place += distance
        return where(place < self.table.size, place, place - self.table.size)


class FactorVectors:
    """Loads factors in order, going on from the table's end to its start."""

    def __init__(self, factors: Factors, lanes: int) -> None:
        table, self._factors, self._lanes = factors.table, factors, lanes
        self._step, self._last = lanes % table.size, table.size - lanes
        # The last vector of the table, and then its first.
        self._seam = replace(table, address=stack_slot(llvm_type(table.stored, 2 * lanes)))
        self.place = Cell(self._last % table.size)
        with steps(0, 2 * lanes) as lane:
            write(self._seam.at(lane), read(table.at(self.place.get()), table.stored))
            self.place.set(factors.moved(self.place.get(), 1))

    def applied(self, term: Term) -> Term:
        """With the next vector of them."""
        table, place = self._factors.table, self.place.get()
        self.place.set(self._factors.moved(place, self._step))
        address = builder().select(
            (place <= self._last).ir, table.at(place), self._seam.at(place - self._last)
        )
        return self._factors.applied(term, table.decode(read(address, table.stored, self._lanes)))
