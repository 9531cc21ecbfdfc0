"""A schedule, planned for one problem and ready to launch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from itertools import accumulate, product
from operator import add, itemgetter, le
from typing import TYPE_CHECKING, Any

import numpy as np

from ...common.numbers import round_up
from ...device import Buffer, Problem, Real, Schedule
from ..parameters import Temporary
from ..plan import Plan
from ..threads.machine import VECTOR_BYTES

if TYPE_CHECKING:
    from .adapters import Adapter

_TEMPORARY_ALIGNMENT = 256
_FEW_PAIRS = 12


class _Loaded:
    def __init__(
        self, adapter: Adapter, plan: Plan, buffers: Sequence[Buffer], reals: Sequence[Real]
    ) -> None:
        used = dict.fromkeys(source for launch in plan.launches for source, _ in launch.parameters)
        temporaries = [source for source in used if isinstance(source, Temporary)]
        self._start = adapter.gpu.load(plan.launches, [*buffers, *temporaries], reals, plan.real)
        # All the temporaries are one allocation.
        sizes = (round_up(_bytes(temporary), _TEMPORARY_ALIGNMENT) for temporary in temporaries)
        *self._offsets, total = accumulate(sizes, initial=0)
        self._allocate = adapter.allocator((total,), np.dtype(np.uint8))
        self.pairs = [
            (i, j, -_bytes(written), _bytes(other), (written.slot, other.slot) in plan.in_place)
            for (i, written), (j, other) in product(enumerate(buffers), repeat=2)
            if written.written and (j > i or not other.written) and written in used and other in used
        ]

    def run(self, addresses: list[int], values: Sequence[float], stream: int) -> None:
        if self._offsets:
            scratch = self._allocate()
            addresses += [scratch.address + offset for offset in self._offsets]
        self._start(addresses, values, stream)


class Executable:
    def __init__(self, adapter: Adapter, schedule: Schedule, problem: Problem) -> None:
        self._adapter, self._schedule, self._problem = adapter, schedule, problem
        values = problem.arguments.values()
        self._buffers = sorted({v for v in values if isinstance(v, Buffer) and v.size}, key=lambda v: v.slot)
        self._reals = sorted({v for v in values if isinstance(v, Real)}, key=lambda v: v.slot)
        self._slots = [buffer.slot for buffer in self._buffers]
        self._bytes = list(map(_bytes, self._buffers))
        self._first_real = self._reals[0].slot if self._reals else sys.maxsize
        adapter.settle(problem.constants.values())
        self._aligned = self._load(aligned=True)
        self._unaligned: _Loaded | None = None

    def _load(self, *, aligned: bool) -> _Loaded:
        plan = Plan(self._problem, self._adapter.gpu.chip, aligned=aligned)
        self._schedule(plan, **self._problem.arguments)
        return _Loaded(self._adapter, plan, self._buffers, self._reals)

    def __call__(self, *arguments: Any) -> bool:
        stream = self._adapter.stream(arguments)
        views = [arguments[slot] for slot in self._slots]
        addresses = [view.address for view in views]
        if (loaded := self._for(addresses)) is None:
            return False
        values = arguments[self._first_real :]
        if strangers := [view for view in views if view.stream != stream and not view.is_settled]:
            with self._adapter.borrowing(strangers, stream):
                loaded.run(addresses, values, stream)
        else:
            loaded.run(addresses, values, stream)
        return True

    def taking(self, address_of: Callable[[Any], int], stream: Callable[[], int]) -> Callable[..., bool]:
        """The same for a framework's own arrays, on its current stream."""
        pick, first_real, loaded_for = _picker(self._slots), self._first_real, self._for

        def run(*arguments: Any) -> bool:
            addresses = [*map(address_of, pick(arguments))]
            if (loaded := loaded_for(addresses)) is None:
                return False
            loaded.run(addresses, arguments[first_real:], stream())
            return True

        return run

    def _for(self, addresses: Sequence[int]) -> _Loaded | None:
        """The launches that suit these addresses, if any do."""
        low_bits = 0
        for address in addresses:
            low_bits |= address
        loaded = self._without_vectors(addresses) if low_bits % VECTOR_BYTES else self._aligned
        if loaded is None or (len(loaded.pairs) > _FEW_PAIRS and self._are_apart(addresses)):
            return loaded
        for written, other, below, above, may_coincide in loaded.pairs:
            distance = addresses[written] - addresses[other]
            if below < distance < above and (distance or not may_coincide):
                return None
        return loaded

    def _are_apart(self, addresses: Sequence[int]) -> bool:
        """Whether no array overlaps another, which sorting tells sooner than trying each pair."""
        return all(map(le, sorted(map(add, addresses, self._bytes)), sorted(addresses)[1:]))

    def _without_vectors(self, addresses: Sequence[int]) -> _Loaded | None:
        if any(
            address % buffer.dtype.itemsize for address, buffer in zip(addresses, self._buffers, strict=True)
        ):
            return None
        if self._unaligned is None:
            self._unaligned = self._load(aligned=False)
        return self._unaligned


def _picker(slots: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return itemgetter(*slots) if len(slots) > 1 else lambda arguments: [arguments[slot] for slot in slots]


def _bytes(array: Buffer | Temporary) -> int:
    return array.size * array.dtype.itemsize
