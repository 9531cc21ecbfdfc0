"""Counts the compiler's work, so that no spec can keep it busy without end.

A step is about one visit to a node. Unlike seconds, steps are the same on every machine.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Exhausted(Exception):
    """The work has passed its limit."""


class _Meter(threading.local):
    left = math.inf


_meter = _Meter()


def spend(steps: int) -> None:
    _meter.left = left = _meter.left - steps
    if left < 0:
        raise Exhausted


@contextmanager
def limited(steps: int) -> Iterator[None]:
    before, _meter.left = _meter.left, steps
    try:
        yield
    finally:
        _meter.left = before
