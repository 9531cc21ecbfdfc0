"""A plain twin of every primitive, for the simulator.

Kernels never branch on a thread's data, so all the threads of many blocks run in lockstep: an item is a
NumPy array with one entry for each. Unlike a GPU, this refuses stray, misaligned and racing accesses.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .machine import WARP, DType, Item, LoopBody, Space, is_float

_LOWEST, _HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
_NOBODY, _SEVERAL = -1, -2
POISON = 0xFF  # as a float of any width, NaN


def _quotient(a: Item, b: Item) -> Item:
    return (a - np.fmod(a, b)) // b


def _high_product(a: Item, b: Item) -> Item:
    return (a.astype(np.uint64) * b.astype(np.uint64)) >> np.uint64(32)


OPERATIONS: dict[str, Callable[..., Item]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, c: a.astype(np.float64) * b + c,
    "div": np.true_divide,
    "neg": np.negative,
    "abs": np.abs,
    "quotient": _quotient,  # of integers, cut towards zero
    "high_product": _high_product,  # of two uint32s
    "shift_right": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "select": np.where,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "reciprocal": np.reciprocal,  # of a normal number, within an ulp
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "pow": np.power,
    **{name: getattr(np, name) for name in "floor fmod sqrt exp expm1 log log1p tanh sin cos".split()},  # noqa: SIM905
}
COMPARISONS = ("lt", "le", "eq", "ne")


def apply(operation: str, dtype: DType, *operands: Item, exact: bool = False) -> Item:
    result = np.asarray(OPERATIONS[operation](*operands))
    return result.astype(bool if operation in COMPARISONS else dtype, copy=False)[()]


def convert(item: Item, source: DType, target: DType) -> Item:
    if is_float(source) and target.kind in "iu":
        wide = np.asarray(item, np.float64)
        cut = np.where(np.abs(wide) < 2.0**63, wide, 0).astype(np.int64)
        item = np.where(wide >= 2.0**63, _HIGHEST, np.where(wide > -(2.0**63), cut, _LOWEST))
    return np.asarray(item).astype(target)[()]


class KernelFault(RuntimeError):
    """A kernel did something that would be undefined on a GPU."""


class Memory:
    """The twin of an address: the bytes of a whole array, and where in them its first element is."""

    def __init__(self, data: np.ndarray[Any, Any], start: int = 0) -> None:
        self.data, self.start = data, start


class Lockstep:
    """The threads of some blocks of one launch."""

    apply = staticmethod(apply)
    convert = staticmethod(convert)

    def __init__(self, blocks: range, grid_width: int, threads: int, shared_bytes: int) -> None:
        self._number = np.arange(len(blocks) * threads)
        self._block, self._thread = np.divmod(self._number, threads)
        row, column = np.divmod(self._block + blocks.start, grid_width)
        self._registers = {"tid.x": self._thread, "ctaid.x": column, "ctaid.y": row}
        self._shared_bytes = shared_bytes
        self._shared = np.full(len(blocks) * shared_bytes, POISON, np.uint8)
        # Who has touched each byte of shared memory since the last barrier.
        self._writer, self._reader = np.full((2, self._shared.size), _NOBODY, np.int32)
        self._copies: list[list[tuple[Item, Item, Item]]] = [
            []
        ]  # groups of those under way; the last is open

    def _locate(
        self, space: Space, memory: Memory, offset: Item, dtype: DType, count: int, guard: Item
    ) -> tuple[Item, Item]:
        """The threads that take part in an access, and the bytes that each one touches."""
        threads = np.flatnonzero(np.broadcast_to(guard, self._number.shape))
        first = np.broadcast_to(offset, self._number.shape)[threads].astype(np.int64) * dtype.itemsize
        first += memory.start
        width = count * dtype.itemsize
        limit = self._shared_bytes if space == "shared" else memory.data.size
        if first.size and (first.min() < 0 or first.max() + width > limit):
            raise KernelFault(
                f"bytes {first.min()} to {first.max() + width} are outside {limit} of {space} memory"
            )
        if space == "shared":
            first += self._block[threads] * limit
        base = 0 if space == "shared" else memory.data.ctypes.data
        if ((base + first) % width).any():
            raise KernelFault(f"a misaligned access of {width} bytes to {space} memory")
        return threads, first[:, None] + np.arange(width)

    def _claim(self, threads: Item, places: Item, *, writes: bool) -> None:
        owner = np.broadcast_to(threads[:, None], places.shape)
        for record in (self._writer, self._reader) if writes else (self._writer,):
            if ((record[places] != _NOBODY) & (record[places] != owner)).any():
                raise KernelFault("two threads race for shared memory: a barrier is missing")
        record = self._writer if writes else self._reader
        earlier = record[places]
        record[places] = owner
        contested = (record[places] != owner) | ((earlier != _NOBODY) & (earlier != owner))
        if writes and contested.any():
            raise KernelFault("two threads write the same shared memory at once")
        record[places[contested]] = _SEVERAL

    def load(
        self, space: Space, address: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> Sequence[Item]:
        threads, places = self._locate(space, address, offset, dtype, count, guard)
        if space == "shared":
            self._claim(threads, places, writes=False)
        junk = 1 if dtype.kind == "b" else POISON
        loaded = np.full((self._number.size, count * dtype.itemsize), junk, np.uint8)
        loaded[threads] = address.data[places]
        return list(loaded.view(dtype).T)

    def load_or_zeros(
        self, space: Space, address: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> Sequence[Item]:
        loaded = self.load(space, address, offset, dtype, count, guard)
        return [np.where(guard, item, dtype.type(0)) for item in loaded]

    def store(
        self, space: Space, address: Item, offset: Item, dtype: DType, items: Sequence[Item], guard: Item
    ) -> None:
        threads, places = self._locate(space, address, offset, dtype, len(items), guard)
        if space == "shared":
            self._claim(threads, places, writes=True)
        values = np.empty((self._number.size, len(items)), dtype)
        for lane, item in enumerate(items):
            values[:, lane] = item
        address.data[places] = values[threads].view(np.uint8)

    def atomic_add(self, address: Item, offset: Item, dtype: DType, item: Item, guard: Item) -> None:
        threads, places = self._locate("global", address, offset, dtype, 1, guard)
        values = np.broadcast_to(item, self._number.shape)[threads]
        np.add.at(address.data.view(dtype), places[:, 0] // dtype.itemsize, values)

    def register(self, name: str) -> Item:
        return self._registers[name].astype(np.int32)

    def shuffle(self, item: Item, dtype: DType, distance: int) -> Item:
        if distance >= WARP:
            raise KernelFault("a shuffle reaches outside its warp")
        return np.broadcast_to(item, self._number.shape)[self._number ^ distance]

    def shared_memory(self, skip: int) -> Item:
        return Memory(self._shared, skip)

    def barrier(self) -> None:
        self._writer[:] = self._reader[:] = _NOBODY

    def loop(self, count: Item, items: Sequence[Item], body: LoopBody) -> Sequence[Item]:
        items = [np.atleast_1d(item) for item in items]
        for turn in np.arange(np.max(count), dtype=count.dtype)[:, None]:
            changed, counts = body(turn, items), turn < count
            pairs = zip(changed, items, strict=True)
            items = changed if counts.all() else [np.where(counts, *pair) for pair in pairs]
        return items

    def start_copy(
        self, target: Item, place: Item, source: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> None:
        threads, places = self._locate("shared", target, place, dtype, count, np.True_)
        readers, sources = self._locate("global", source, offset, dtype, count, guard)
        content = np.zeros(places.shape, np.uint8)
        content[readers] = source.data[sources]
        self._claim(threads, places, writes=True)
        self._shared[places] = POISON
        self._copies[-1].append((threads, places, content))

    def end_copy_group(self) -> None:
        self._copies.append([])

    def await_copies(self, spared: int) -> None:
        while len(self._copies) > spared + 1:
            for threads, places, content in self._copies.pop(0):
                self._claim(threads, places, writes=True)
                self._shared[places] = content

    def load_matrices(self, address: Item, offset: Item, dtype: DType, transposed: bool) -> Sequence[Item]:
        rows = self.load("shared", address, offset, dtype, 8, np.True_)
        matrices = np.stack(rows, axis=1).reshape(-1, 4, 8, 8)
        matrices = matrices.swapaxes(2, 3) if transposed else matrices
        return [np.ascontiguousarray(matrices[:, k]).view(np.uint32).ravel() for k in range(4)]

    def multiply_matrices(
        self, dtype: DType, left: Sequence[Item], right: Sequence[Item], sums: Sequence[Item]
    ) -> Sequence[Item]:
        a, b = ([item.view(dtype).astype(float).reshape(-1, 8, 8) for item in side] for side in (left, right))
        products = np.block([[a[0], a[2]], [a[1], a[3]]]) @ np.block(b).swapaxes(1, 2)
        held = [half.reshape(-1, 2)[:, k] for half in (products[:, :8], products[:, 8:]) for k in range(2)]
        return [(total + product).astype(np.float32) for total, product in zip(sums, held, strict=True)]
