"""The same values in memory of different kinds, with surroundings that show a stray read or write."""

import ctypes
import mmap
import sys
from collections.abc import Callable

import numpy as np

_MARGIN = 256  # bytes: wider than any unrolled vector loop
_POISON = 0xFF  # NaN in every float type
_FENCE = 64 * mmap.PAGESIZE  # a stray access may be whole rows away


class Guarded:
    """A dense copy of an array between two poisoned margins, `shift` bytes off its usual alignment."""

    def __init__(self, values: np.ndarray, shift: int = 0) -> None:
        self._place(values, np.empty(2 * _MARGIN + values.nbytes + shift, np.uint8), _MARGIN + shift)

    def _place(self, values: np.ndarray, memory: np.ndarray, start: int) -> None:
        memory[:] = _POISON
        self._margins = memory[:start], memory[start + values.nbytes :]
        self.array = np.ndarray(values.shape, values.dtype, memory, start)
        self.array[...] = values

    @property
    def intact(self) -> bool:
        return all((margin == _POISON).all() for margin in self._margins)


class Fenced(Guarded):
    """A copy that starts, or ends, next to pages that may not be touched: even a read kills the process.

    Its other side has a poisoned margin, and then such pages too. Windows gets the margins alone.
    """

    def __init__(self, values: np.ndarray, at_end: bool, slack: int = 0) -> None:
        """`slack` bytes after the array may be read."""
        size = -(-(values.nbytes + slack + _MARGIN) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, size + 2 * _FENCE), np.uint8)
        if sys.platform != "win32":
            protect = ctypes.CDLL(None, use_errno=True).mprotect
            for fence in (memory[:_FENCE], memory[-_FENCE:]):
                if protect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(_FENCE), 0):
                    raise OSError(ctypes.get_errno(), "cannot protect a page")
        self._place(values, memory[_FENCE:-_FENCE], size - values.nbytes - slack if at_end else 0)


def _holding(values: np.ndarray, view: np.ndarray) -> np.ndarray:
    view[...] = values
    return view


def strided(values: np.ndarray) -> np.ndarray:
    wider = Guarded(np.zeros((*values.shape, 2), values.dtype)).array
    return _holding(values, wider[..., 1])


def reversed_axes(values: np.ndarray) -> np.ndarray:
    return _holding(values, np.asarray(np.flip(np.empty_like(values))))


def column_major(values: np.ndarray) -> np.ndarray:
    return values.copy(order="F")


def off_vector(values: np.ndarray) -> np.ndarray:
    return Guarded(values, values.itemsize).array


def unaligned(values: np.ndarray) -> np.ndarray:
    return Guarded(values, 1).array


VIEWS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    strided,
    reversed_axes,
    column_major,
    off_vector,
    unaligned,
)
