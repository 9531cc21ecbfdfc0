"""Arrays that several threads may update."""

import os
import threading
import time
from contextlib import ExitStack
from typing import Any
from weakref import WeakValueDictionary

from ..undisturbed import take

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
    """So that a forked child inherits no half-made update. A holder may be waiting for this thread."""
    deadline, _forking.held = time.monotonic() + _FORK_WAIT_SECONDS, ExitStack()
    for variable in _alive():
        take(variable.lock, _forking.held, deadline - time.monotonic())


def _unlock_all() -> None:
    vars(_forking).pop("held", ExitStack()).close()


def _unlock_all_in_child() -> None:
    with vars(_forking).pop("held", ExitStack()) as held:
        for variable in _alive():
            if not take(variable.lock, held, 0):  # and no thread is left to release it
                variable.lock = threading.RLock()


def _alive() -> list[Variable]:
    """In the order in which calls lock them."""
    return sorted(filter(None, (reference() for reference in _variables.valuerefs())), key=id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock_all, after_in_parent=_unlock_all, after_in_child=_unlock_all_in_child)
