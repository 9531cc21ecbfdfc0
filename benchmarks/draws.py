"""Seeded random choices that cover every value, and cases of a given size."""

import math
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

from .case import Case

T = TypeVar("T")

_KIB, _MIB = 1 << 10, 1 << 20
# What a case may weigh: within the first cache level, the second, the third, and beyond it.
SIZES = {
    "tiny": (0, 32 * _KIB),
    "small": (32 * _KIB, 512 * _KIB),
    "cached": (512 * _KIB, 16 * _MIB),
    "memory": (48 * _MIB, 96 * _MIB),
}
_TRIES = 1000


def weight(case: Case) -> float:
    """A case's bytes, or for a contraction as many as stand for its FLOPs."""
    # Without instructions for them, PyTorch takes seconds over 16-bit products that float32 does in no time.
    flops_per_byte = {"float32": 30, "float64": 15}.get(case.dtype, 4)
    return max(case.bytes, case.flops / flops_per_byte)


def size_of(case: Case) -> str:
    return next((size for size, (_, high) in SIZES.items() if weight(case) <= high), "memory")


class Draw(random.Random):
    def __init__(self, seed: int | str) -> None:
        super().__init__(seed)
        self._decks: dict[str, list[object]] = {}

    def between(self, low: int, high: int) -> int:
        """Uniform in its logarithm."""
        return round(low * (high / low) ** self.random())

    def deal(self, deck: str, values: Sequence[T]) -> T:
        """The next of a shuffled deck, so that every value comes once before any comes again."""
        if not self._decks.get(deck):
            self._decks[deck] = list(self.sample(values, len(values)))
        return self._decks[deck].pop()  # type: ignore[return-value]

    def sized(self, size: str, candidate: Callable[[], Case]) -> Case:
        """The first candidate that is of this size, or failing that the nearest, and has an output."""
        low, high = SIZES[size]
        misses = []
        while len(misses) < _TRIES:
            case = candidate()
            if min(case.output_shape, default=1) > 0:
                if low < weight(case) <= high:
                    return case
                misses.append(case)
        return min(misses, key=lambda case: abs(math.log(weight(case) / high)))
