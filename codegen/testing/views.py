"""The same values in memory of different kinds, with surroundings that show a stray read or write."""

from collections.abc import Callable

import numpy as np

MARGIN = 256  # bytes: wider than any unrolled vector loop
_POISON = 0xFF  # NaN in every float type


class Guarded:
    """A dense copy of an array between two poisoned margins, `shift` bytes off its usual alignment."""

    def __init__(self, values: np.ndarray, shift: int = 0) -> None:
        self._place(values, np.empty(2 * MARGIN + values.nbytes + shift, np.uint8), MARGIN + shift)

    def _place(self, values: np.ndarray, memory: np.ndarray, start: int) -> None:
        memory[:] = _POISON
        self._margins = memory[:start], memory[start + values.nbytes :]
        self.array = np.ndarray(values.shape, values.dtype, memory, start)
        self.array[...] = values

    @property
    def intact(self) -> bool:
        return all((margin == _POISON).all() for margin in self._margins)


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
