"""Shields work that must not be left half done from signals and from forks."""

import logging  # noqa: F401  see `register_at_fork` below
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

# A thread that waits for a fork may hold an import lock that the fork is waiting for, so it gives up.
_PATIENCE_SECONDS = 1.0


@contextmanager
def deferring(*signals: int) -> Iterator[None]:
    """Holds these signals back until the block ends. One that comes a second time acts at once."""
    is_main = threading.current_thread() is threading.main_thread()  # signals interrupt no other thread
    # None stands for a handler that was not set from Python, and so could not be put back.
    handlers = {n: handler for n in signals if is_main and (handler := signal.getsignal(n)) is not None}
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        signal.signal(number, handlers[number])
        held.append(number)

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in held:
            signal.raise_signal(number)


class _Gate:
    """Lets any number of threads in, or else a fork."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: set[int] = set()
        self._forks = 0

    @contextmanager
    def entered(self) -> Iterator[None]:
        if (thread := threading.get_ident()) in self._inside:
            yield
            return
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._forks, _PATIENCE_SECONDS)
                self._inside.add(thread)
            yield
        finally:
            with self._changed:
                self._inside.discard(thread)
                self._changed.notify_all()

    def close(self) -> None:
        self._changed.acquire()
        self._forks += 1
        self._changed.wait_for(lambda: self._inside <= {threading.get_ident()})

    def open(self) -> None:
        self._forks -= 1
        self._changed.notify_all()
        self._changed.release()

    def open_in_child(self) -> None:
        self._changed, self._forks = threading.Condition(), 0


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    # The last hook to be registered runs first. That of `logging` takes a lock which importing Numba
    # needs, so it has to be there already.
    os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.open_in_child)


def holding_forks() -> AbstractContextManager[None]:
    """Another thread's fork waits for the block's end, so that no child inherits a lock that it takes."""
    return _gate.entered()


@contextmanager
def undisturbed() -> Iterator[None]:
    """For importing and compiling. Ctrl+C waits too, as Numba does not recover from an interruption."""
    with deferring(signal.SIGINT), holding_forks():
        yield
