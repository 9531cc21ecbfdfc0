"""What a generated schedule writes a contraction in: indices, subscripts and reads, with sizes as numbers."""

from __future__ import annotations

from dataclasses import dataclass

from ..device import Buffer


class _Arithmetic:
    @property
    def subscript(self) -> Subscript:
        raise NotImplementedError

    def __add__(self, other: Position) -> Subscript:
        a, b = self.subscript, as_subscript(other)
        steps = {index: a.steps.get(index, 0) + b.steps.get(index, 0) for index in a.steps | b.steps}
        return Subscript(steps, a.offset + b.offset)

    def __mul__(self, factor: int) -> Subscript:
        own = self.subscript
        return Subscript({index: step * factor for index, step in own.steps.items()}, own.offset * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Subscript:
        return self * -1

    def __sub__(self, other: Position) -> Subscript:
        return self + -other

    def __rsub__(self, other: Position) -> Subscript:
        return -self + other

    def __truediv__(self, divisor: int) -> Subscript:
        own = (-self if divisor < 0 else self).subscript
        return Subscript(own.steps, own.offset, abs(divisor))


@dataclass(frozen=True, eq=False)
class Index(_Arithmetic):
    extent: int

    @property
    def subscript(self) -> Subscript:
        return Subscript({self: 1})


@dataclass(frozen=True)
class Subscript(_Arithmetic):
    """`(sum(index * step) + offset) / divisor`. The division is exact, and comes last."""

    steps: dict[Index, int]
    offset: int = 0
    divisor: int = 1

    @property
    def subscript(self) -> Subscript:
        return self


Position = Index | Subscript | int


def as_subscript(position: Position) -> Subscript:
    return position.subscript if isinstance(position, _Arithmetic) else Subscript({}, position)


def indices(*extents: int) -> list[Index]:
    return [Index(extent) for extent in extents]


@dataclass(frozen=True)
class Read:
    buffer: Buffer
    sizes: tuple[int, ...]
    subscripts: tuple[Subscript, ...]

    @property
    def indices(self) -> set[Index]:
        return {index for subscript in self.subscripts for index in subscript.steps}


class Array:
    """A buffer with its axes' sizes. Subscripting it gives a `Read`."""

    def __init__(self, buffer: Buffer, *sizes: int) -> None:
        self._buffer, self._sizes = buffer, sizes

    def __getitem__(self, positions: Position | tuple[Position, ...]) -> Read:
        listed = positions if isinstance(positions, tuple) else (positions,)
        return Read(self._buffer, self._sizes, tuple(map(as_subscript, listed)))
