"""Tensors as a kernel sees them. Subscripting one picks the widest access that is sure to be right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .machine import VECTOR_BYTES, DType, Space, is_constant, machine
from .tiles import (
    LANES,
    SCALAR,
    Nature,
    Operand,
    Tile,
    as_tile,
    common_shape,
    concatenate,
    literal,
    promote,
    unsigned,
)


@dataclass(frozen=True, eq=False)
class Index(Tile):
    """A loop index, always inside its dimension. Arithmetic on it gives a plain tile.

    Along the axis `run` its values are consecutive, and their count divides both the first and the extent.
    """

    run: int = LANES


def index(tile: Tile, run: int = LANES) -> Index:
    return Index(tile.dtype, tile.shape, tile.items, Nature.EXACT, run)


def inside(position: Operand, size: Operand) -> Tile:
    """`0 <= position < size`, for a size that is not negative."""
    position, size = promote(position, size)
    return unsigned(position) < unsigned(size)


@dataclass(frozen=True, eq=False)
class Tensor:
    address: Tile | None  # None if the tensor is absent or empty: it then reads as zero and ignores stores
    dtype: DType
    working: DType  # what its elements are read as
    aligned: bool = True  # to the widest access
    space: Space = "global"
    dims: tuple[Tile, ...] = ()

    def shaped(self, *dims: Operand) -> Tensor:
        return replace(self, dims=tuple(map(as_tile, dims)))

    def __getitem__(self, subscripts: Operand | tuple[Operand, ...]) -> Tile:
        """The elements, or junk where a subscript is outside."""
        return self.load(subscripts if isinstance(subscripts, tuple) else (subscripts,))

    def load(self, subscripts: Sequence[Operand], live: Operand = True) -> Tile:
        zero = self.dtype.type(0)
        if self.address is None:
            return Tile(self.dtype, SCALAR, (zero,)).astype(self.working)
        axis, width, offsets, guard = self._accesses(subscripts, as_tile(live))
        shape = common_shape(offsets, guard)
        vectors = [
            [zero] * width
            if is_constant(allowed) and not allowed
            else machine().load(self.space, self.address.items[0], offset, self.dtype, width, allowed)
            for offset, allowed in zip(offsets.spread(shape), guard.spread(shape), strict=True)
        ]
        lanes = [Tile(self.dtype, shape, lane) for lane in zip(*vectors, strict=True)]
        interleaved = [lane.take(axis, slice(k, k + 1)) for k in range(shape[axis]) for lane in lanes]
        return (concatenate(interleaved, axis) if width > 1 else lanes[0]).astype(self.working)

    def store(self, subscripts: Sequence[Operand], value: Operand, live: Operand) -> None:
        if self.address is None:
            return
        axis, width, offsets, guard = self._accesses(subscripts, as_tile(live))
        value, shape = as_tile(value).astype(self.dtype), common_shape(offsets, guard)
        lanes = [
            value.take(axis, slice(k, None, width)) if value.shape[axis] > 1 else value for k in range(width)
        ]
        columns = (tile.spread(shape) for tile in (offsets, guard, *lanes))
        for offset, allowed, *vector in zip(*columns, strict=True):
            if not is_constant(allowed) or allowed:
                machine().store(self.space, self.address.items[0], offset, self.dtype, vector, allowed)

    def add(self, subscripts: Sequence[Operand], value: Operand, live: Operand) -> None:
        """Adds atomically, once for each item of `live`."""
        if self.address is None:
            return
        _, _, offsets, guard = replace(self, aligned=False)._accesses(subscripts, as_tile(live))
        tiles = offsets, as_tile(value).astype(self.dtype), guard
        for offset, item, allowed in zip(*(tile.spread(common_shape(*tiles)) for tile in tiles), strict=True):
            machine().atomic_add(self.address.items[0], offset, self.dtype, item, allowed)

    def _accesses(self, subscripts: Sequence[Operand], guard: Tile) -> tuple[int, int, Tile, Tile]:
        """The tile axis that vectors lie along, their width, their offsets and which are allowed."""
        positions = [as_tile(subscript) for subscript in subscripts]
        for position, size in zip(positions, self.dims, strict=True):
            if not isinstance(position, Index):
                guard = guard & inside(position, size)
        axis, width = LANES, 1
        last = max((k for k, size in enumerate(self.dims) if size.constant != 1), default=None)
        if self.aligned and last is not None and isinstance(moving := positions[last], Index):
            others = (guard, *positions[:last], *positions[last + 1 :])
            if all(other.shape[moving.run] == 1 for other in others):
                axis, width = moving.run, min(moving.shape[moving.run], VECTOR_BYTES // self.dtype.itemsize)
                positions[last] = moving.take(axis, slice(None, None, width))
        return axis, width, row_major(positions, self.dims), guard


def row_major(positions: Sequence[Tile], sizes: Sequence[Tile]) -> Tile:
    offset = literal(0)
    for position, size in zip(positions, sizes, strict=True):
        offset = offset * size + position
    return offset


def shared(dtype: DType, *dims: int, skip: int = 0) -> Tensor:
    """A tensor in the block's shared memory, after its first `skip` bytes."""
    address = Tile(np.dtype(np.uint64), SCALAR, (machine().shared_memory(skip),))
    return Tensor(address, dtype, dtype, space="shared").shaped(*dims)
