"""Arrays that several threads may update."""

import os
import threading
import time
from typing import Any
from weakref import WeakValueDictionary

_FORK_WAIT_SECONDS = 5.0

_variables: WeakValueDictionary[int, "Variable"] = WeakValueDictionary()
_forking = threading.local()


class Variable:
    """Holds an array and a lock, and may stand for any input.

    A call that updates it holds the lock throughout, unless it is given `use_locking=False`. The lock is
    reentrant, so `with variable.lock:` makes several calls one step. The array is not copied.
    """

    __slots__ = ("__weakref__", "lock", "value")

    def __init__(self, array: Any = None) -> None:
        self.value = array
        self.lock = threading.RLock()
        _variables[id(self)] = self

    def __repr__(self) -> str:
        return "Variable()" if self.value is None else f"Variable({self.value!r})"

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.value,)


def _lock_all() -> None:
    """So that a forked child inherits no half-made update. A lock's holder may be waiting for this thread,
    hence the time limit."""
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    _forking.locked = set()
    for variable in _alive():
        if variable.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            _forking.locked.add(variable)


def _unlock_all() -> None:
    for variable in vars(_forking).pop("locked", ()):
        variable.lock.release()


def _unlock_all_in_child() -> None:
    for variable in set(_alive()) - _forking.locked:
        variable.lock = threading.RLock()  # no thread is left to release the old one
    _unlock_all()


def _alive() -> list[Variable]:
    """In the order in which calls lock them."""
    return sorted(filter(None, (reference() for reference in _variables.valuerefs())), key=id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock_all, after_in_parent=_unlock_all, after_in_child=_unlock_all_in_child)
