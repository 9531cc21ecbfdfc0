"""The primitives that kernels are made of. Each acts on *items*: one number for each thread.

`primitives.Emitter` turns them into GPU code, and `twins.Lockstep` runs them with NumPy. Everything above
them (tiles, tensors, teams, accumulators) is ordinary Python that both share.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from ...dtypes import DType as DType

# A NumPy scalar is a constant, known when the kernel is compiled. Anything else is the machine's own.
Item: TypeAlias = Any
Space: TypeAlias = Literal["global", "shared"]
LoopBody: TypeAlias = Callable[[Item, Sequence[Item]], Sequence[Item]]

WARP = 32
VECTOR_BYTES = 16  # the widest access


class Machine(Protocol):
    def apply(self, operation: str, dtype: DType, *operands: Item, exact: bool = False) -> Item:
        """One of `twins.OPERATIONS`. `exact` promises that an integer result does not overflow."""

    def convert(self, item: Item, source: DType, target: DType) -> Item:
        """A float becomes an integer by way of int64: cut, saturated, and lowest if it is NaN."""

    def load(
        self, space: Space, address: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> Sequence[Item]:
        """`count` elements in one aligned access, or junk where `guard` is false.

        Global memory that is read under a guard must not change while the kernel runs.
        """

    def load_or_zeros(
        self, space: Space, address: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> Sequence[Item]:
        """The same from global memory, with zeros for junk."""

    def store(
        self, space: Space, address: Item, offset: Item, dtype: DType, items: Sequence[Item], guard: Item
    ) -> None: ...

    def atomic_add(self, address: Item, offset: Item, dtype: DType, item: Item, guard: Item) -> None: ...

    def register(self, name: Literal["tid.x", "ctaid.x", "ctaid.y"]) -> Item:
        """The thread's place in its block, or the block's in the grid, as an int32."""

    def shuffle(self, item: Item, dtype: DType, distance: int) -> Item:
        """The item of the thread in this warp whose number is this thread's xor `distance`."""

    def shared_memory(self, skip: int) -> Item:
        """The address of the block's shared memory, after its first `skip` bytes."""

    def barrier(self) -> None: ...

    def loop(self, count: Item, items: Sequence[Item], body: LoopBody) -> Sequence[Item]:
        """`items = body(turn, items)` for each turn. Around a barrier, a block's threads have one count.

        The simulator gives every thread as many turns as any has, and drops the items of those too many.
        """

    def start_copy(
        self, target: Item, place: Item, source: Item, offset: Item, dtype: DType, count: int, guard: Item
    ) -> None:
        """Starts to copy 4, 8 or 16 aligned bytes to shared memory: zeros where `guard` is false."""

    def end_copy_group(self) -> None: ...

    def await_copies(self, spared: int) -> None:
        """Until this thread's copies have arrived, but for those of its last `spared` groups."""

    def load_matrices(self, address: Item, offset: Item, dtype: DType, transposed: bool) -> Sequence[Item]:
        """Four 8 x 8 matrices of 16-bit floats from shared memory. Each thread of a warp names one row.

        Of each, thread t gets columns 2 * (t % 4) and the next in row t // 4, as one uint32.
        """

    def multiply_matrices(
        self, dtype: DType, left: Sequence[Item], right: Sequence[Item], sums: Sequence[Item]
    ) -> Sequence[Item]:
        """A warp's `sums + left @ right.T` on tensor cores: 16 x 8 in float32, from 16 x 16 and 8 x 16.

        All are held as `load_matrices` leaves them, with the 8 x 8 matrices of each in column-major order.
        """


_current: ContextVar[Machine] = ContextVar("machine")
machine = _current.get


@contextmanager
def running_on(chosen: Machine) -> Iterator[None]:
    token = _current.set(chosen)
    try:
        yield
    finally:
        _current.reset(token)


def is_constant(item: Item) -> bool:
    return isinstance(item, np.generic)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_half(dtype)
