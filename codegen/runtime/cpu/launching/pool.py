"""The worker threads. They are Opsmith's own, so no other library's settings change."""

import contextlib
import ctypes
import operator
import os
import threading

import numpy as np

from ...common.cores import usable_cores
from . import launcher, openmp
from .launcher import ALARM, MAX_THREADS, POOL_WORDS, SPINS, THREADS, WORKER_WORDS, WORKERS

# An idle worker spins for some hundreds of microseconds, as waking it again takes tens.
_SPINS = 20_000


def _python(name: str, *args: int) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(args))
    return int(prototype((name, ctypes.pythonapi))(*args) or 0)


def _chosen_threads() -> int | None:
    for variable in ("OPSMITH_NUM_THREADS", "NUMBA_NUM_THREADS"):
        if chosen := os.environ.get(variable):
            if not chosen.isdecimal() or int(chosen) < 1:
                raise ValueError(f"{variable} must be a whole number from 1 up, got {chosen!r}")
            return int(chosen)
    return None


def _default_threads() -> int:
    # Dask and torchrun set this in each worker process. It is not ours, so an odd value is no error.
    if (shared := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(shared) >= 1:
        return int(shared)
    return usable_cores()


class _Pool:
    def __init__(self) -> None:
        # Never freed: workers outlive the interpreter's clean-up.
        memory = _python("PyMem_RawCalloc", POOL_WORDS + launcher.LINE // 8, 8)
        self.address = memory + -memory % launcher.LINE
        self.words = (ctypes.c_int64 * POOL_WORDS).from_address(self.address)
        self.words[SPINS], self.words[launcher.NDARRAY] = _SPINS, id(np.ndarray)
        chosen = _chosen_threads()
        self.threads, self.is_chosen = min(chosen or _default_threads(), MAX_THREADS), chosen is not None
        self.is_needed = self.is_forked = False
        self.reset()

    def reset(self) -> None:
        """Starts with no workers and no team."""
        self.words[launcher.OWNED :] = [0] * (POOL_WORDS - launcher.OWNED)
        self.words[THREADS] = 1
        self.lock = threading.Lock()
        self.started = 1
        self.update()

    def update(self) -> None:
        if not self.is_needed:
            return
        loop = launcher.worker_loop() if self.threads > 1 else None
        self.find_team()
        # If the system allows no more threads, calls go on with those that there are.
        with self.lock, contextlib.suppress(RuntimeError):
            self.words[launcher.WANTED_THREADS], self.words[launcher.IS_CHOSEN] = self.threads, self.is_chosen
            while loop and self.started < self.threads:
                # Counted first: after an interruption, a number with no worker is harmless, but not two.
                number, self.started = self.started, self.started + 1
                alarm = _python("PyThread_allocate_lock")
                _python("PyThread_acquire_lock", alarm, 0)
                self.words[WORKERS + number * WORKER_WORDS + ALARM] = alarm
                name = f"opsmith-{number}"
                threading.Thread(target=loop, args=(self.address, number), name=name, daemon=True).start()
        self.words[THREADS] = min(self.threads, self.started)

    def find_team(self) -> None:
        if self.is_needed and not (self.is_forked or self.words[launcher.MAIN_THREAD]):
            for index, word in enumerate(openmp.team_words(), launcher.TEAM_RUN):
                self.words[index] = word

    def before_fork(self) -> None:
        if self.words[launcher.TEAM_CLOCK]:  # it may be our calls that started the team
            openmp.dismiss()

    def after_fork(self) -> None:
        self.is_forked = True
        self.reset()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pool.before_fork, after_in_child=_pool.after_fork)


def address(needs_workers: bool) -> int:
    if needs_workers and not _pool.is_needed:
        _pool.is_needed = True
        _pool.update()
    _pool.find_team()
    return _pool.address


def accept_tensors(kinds: tuple[type, type], handle: int, data: int) -> None:
    """Takes the offset in a tensor of its handle, and the function that gives a handle's data."""
    _pool.words[launcher.TENSOR : launcher.TENSOR_DATA + 1] = [*map(id, kinds), handle, data]
    _pool.find_team()


def get_num_threads() -> int:
    """How many threads a large call uses, the caller's among them."""
    return _pool.threads


def set_num_threads(count: int) -> None:
    """Sets how many threads a large call uses. Results do not depend on it."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, got {count}")
    _pool.threads, _pool.is_chosen = operator.index(count), True
    _pool.update()
