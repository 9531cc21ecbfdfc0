"""Shields work that must not be left half done from signals, forks and the interpreter's exit."""

from __future__ import annotations

import atexit
import logging  # noqa: F401  see `register_at_fork` below
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

# After this a fork lets go and starts again: one thread may need an import lock of another that it holds up.
_PATIENCE_SECONDS = 1.0

_this_thread = threading.local()
_thread_locks: WeakSet[threading.RLock] = WeakSet()
_listing = threading.RLock()  # of those locks


@contextmanager
def deferring(*signals: int) -> Iterator[None]:
    """Holds these signals back until the block ends. One that comes a second time acts at once."""
    handlers: dict[int, Any] = {}
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        signal.signal(number, handlers[number])
        held.append(number)

    try:
        for number in signals:
            # None stands for a handler that was not set from Python, and so could not be put back.
            if (handler := signal.getsignal(number)) is not None:
                handlers[number] = handler
                try:
                    signal.signal(number, hold)
                except ValueError:  # not the main thread, which is the only one that signals interrupt
                    del handlers[number]
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held:
            signal.raise_signal(number)


def holding_forks() -> AbstractContextManager[object]:
    """Another thread's fork waits for the block's end, so that no child inherits a lock that it takes.

    So does the interpreter's exit. Each thread has a lock of its own for this, and those take them all.
    """
    if not hasattr(_this_thread, "lock"):
        with _listing:
            _thread_locks.add(lock := threading.RLock())
            _this_thread.lock = lock
    own: AbstractContextManager[object] = _this_thread.lock
    return own


@contextmanager
def undisturbed() -> Iterator[None]:
    """For compiling. Ctrl+C waits too, as Numba does not recover from an interruption."""
    with deferring(signal.SIGINT), holding_forks():
        yield


def _stop_other_threads() -> None:
    while True:
        with ExitStack() as taken:
            taken.enter_context(_listing)
            if all(take(lock, taken, _PATIENCE_SECONDS) for lock in list(_thread_locks)):
                _this_thread.taken = taken.pop_all()
                return
        time.sleep(0.01)


def _let_them_go() -> None:
    vars(_this_thread).pop("taken", ExitStack()).close()


def take(lock: threading.RLock, held: ExitStack, seconds: float) -> bool:
    """Acquires the lock until `held` is closed, unless that would take longer than this."""
    if is_taken := lock.acquire(timeout=max(seconds, 0)):
        held.callback(lock.release)
    return is_taken


class _Exit:
    """LLVM crashes if the process exits while a daemon thread is inside it.

    `atexit` drops this once all its functions have run, so none of them can be left waiting for a thread.
    """

    has_begun = False

    def begin(self) -> None:
        self.has_begun = True

    def __del__(self) -> None:
        if self.has_begun:  # `multiprocessing` drops it in a new child too
            _stop_other_threads()


atexit.register(_Exit().begin)
if hasattr(os, "register_at_fork"):
    # The last hook to be registered runs first. That of `logging` takes a lock which importing Numba
    # needs, so it has to be there already.
    os.register_at_fork(before=_stop_other_threads, after_in_parent=_let_them_go, after_in_child=_let_them_go)
