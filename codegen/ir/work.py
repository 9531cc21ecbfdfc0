"""Counts the compiler's work, so that no spec can keep it busy without end.

A step is about one visit to a node. Unlike seconds, steps are the same on every machine.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
_SPREAD = 4  # how many times cheaper than the cheapest so far the items still to come might be


class Exhausted(Exception):
    """The work has passed its limit."""


class _Meter(threading.local):
    left = math.inf


_meter = _Meter()


def spend(steps: int) -> None:
    _meter.left = left = _meter.left - steps
    if left < 0:
        raise Exhausted


def foresee(steps: int) -> None:
    """Gives up at once on work that is sure to take this many more steps, if fewer are left."""
    if steps > _meter.left:
        raise Exhausted


def alike(items: Sequence[Item]) -> Iterator[Item]:
    """Items that each cost about the same, such as an op's instances. Gives up early if most cannot fit."""
    cheapest = math.inf
    for done, item in enumerate(items, 1):
        before = _meter.left
        yield item
        cheapest = min(cheapest, before - _meter.left)
        # The first one fills the caches.
        if done > 1 and math.isfinite(cheapest):
            foresee(int(cheapest) * (len(items) - done) // _SPREAD)


@contextmanager
def limited(steps: int) -> Iterator[None]:
    before, _meter.left = _meter.left, steps
    try:
        yield
    finally:
        _meter.left = before
