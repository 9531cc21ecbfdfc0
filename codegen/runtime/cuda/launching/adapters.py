"""What the adapters of all frameworks share: everything but opening and allocating arrays."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...device import Problem, Schedule
from ..threads.machine import DType
from .copying import Copy
from .executable import Executable
from .views import View

if TYPE_CHECKING:
    from .driver import Gpu
    from .simulator import SimulatedGpu


class Adapter(ABC):
    """See `device.Adapter`."""

    device = "cuda"

    def __init__(self, gpu: Gpu | SimulatedGpu) -> None:
        self.gpu, self.place = gpu, gpu.place
        self._copier = lru_cache(maxsize=256)(self._new_copier)

    @abstractmethod
    def open(self, array: Any, written: bool) -> View: ...

    @abstractmethod
    def close(self, view: View) -> Any: ...

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], View]: ...

    @abstractmethod
    def stream(self, arguments: Sequence[Any]) -> int:
        """The stream for a call with these arguments. The default stream is 0."""

    def build(self, schedule: Schedule, problem: Problem) -> Executable:
        return Executable(self, schedule, problem)

    def address(self, view: View) -> int:
        return view.address

    @contextmanager
    def borrowing(self, views: Sequence[View], stream: int) -> Iterator[None]:
        """Orders work on `stream` after what the views' own streams have now, and before what they get."""
        others = {view.stream for view in views if view.stream is not None and view.stream != stream}
        for other in others:
            self.gpu.order(other, stream)
        yield
        for other in others:
            self.gpu.order(stream, other)
        for view in views:
            if view.stream is None:
                view.stream = stream

    def settle(self, constants: Iterable[View]) -> None:
        """Waits, once, for a prepared op's constants: the streams that wrote them may not outlive it."""
        if unsettled := [view for view in constants if not view.is_settled]:
            self.gpu.finish()
            for view in unsettled:
                view.is_settled, view.stream = True, None

    def copy(self, target: View, source: View) -> None:
        if 0 in target.shape:
            return
        alignment = math.gcd(8, target.dtype.itemsize, target.address, source.address)
        run, shifts = self._copier(
            target.shape, target.strides, source.strides, target.dtype.itemsize, alignment
        )
        lowest = [_shifted(*pair) for pair in zip((target, source), shifts, strict=True)]
        run(*lowest)
        target.stream = lowest[0].stream

    def _new_copier(self, *geometry: Any) -> tuple[Executable, list[int]]:
        """What copies, and how many bytes of its target and source lie before their first elements."""
        copy = Copy.between(*geometry)
        return self.build(copy, copy.problem), [copy.before_first(side) * copy.unit for side in (0, 1)]

    def upload(self, array: np.ndarray[Any, Any]) -> View:
        view = self.allocator((), array.dtype)()
        view.stream = self.stream([view])
        self.gpu.write(view.address, array, view.stream)
        return view

    def download(self, view: View) -> np.ndarray[Any, Any]:
        number = np.empty((), view.dtype)
        self.gpu.read(view.address, number, view.stream or 0)
        return number


def _shifted(view: View, back: int) -> View:
    return View(view.owner, view.address - back, (), (), view.dtype, view.stream) if back else view
