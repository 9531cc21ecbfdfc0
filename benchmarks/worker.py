"""A process that holds one library, and is frozen while it waits so that its idle threads cannot spin."""

import importlib
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from opsmith.timing import seconds_per_call

from .case import Case
from .fingerprint import Fingerprint, fingerprint
from .libraries import Call

# Without these, page faults on fresh outputs slow some peers severalfold, which would flatter Opsmith.
MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
PEER_SETTINGS = {
    "JAX_PLATFORMS": "cpu",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
    "JAX_COMPILATION_CACHE_DIR": str(Path(tempfile.gettempdir(), "opsmith-benchmarks-jax")),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "1",  # or every process spends seconds on trying the compiler
}

_calls: dict[str, Call] = {}  # in a worker: the cases that it has loaded, by name


class WorkerError(Exception):
    pass


def load(module: str, case: Case) -> Fingerprint | None:
    """Compiles the case and runs it once."""
    try:
        home, function = (case.op, module) if case.is_model else (module, "load")
        call = getattr(importlib.import_module(f".libraries.{home}", __package__), function)(case)
        if call is None:
            return None
        found = fingerprint(call.results(call.run()))
    except NotImplementedError:  # PyTorch's word for a dtype that it lacks
        if module.startswith("ours"):
            raise
        return None
    _calls[case.name] = call
    return found


def unload() -> None:
    _calls.clear()


def time_loaded(name: str, budget: float) -> float:
    return seconds_per_call(_calls[name].run, budget)


def _serve(connection: Connection) -> None:
    while True:
        function, args = connection.recv()
        try:
            connection.send(function(*args))
        except Exception as error:
            connection.send(WorkerError(f"{type(error).__name__}: {error}"))


class Worker:
    def __init__(self) -> None:
        self._is_closed = False
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,))
        self._process.start()
        far_end.close()

    def ask(self, function: Callable[..., Any], *args: object) -> Any:
        self._signal("SIGCONT")
        try:
            self._connection.send((function, args))
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            if self._is_closed:  # by another thread
                raise
            self._stop()
            answer = WorkerError(f"the process died with status {self._process.exitcode}")
            self._start()
        self._signal("SIGSTOP")
        if isinstance(answer, WorkerError):
            raise answer
        return answer

    def close(self) -> None:
        self._is_closed = True
        self._stop()

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _signal(self, name: str) -> None:
        if hasattr(signal, name) and self._process.pid is not None:
            os.kill(self._process.pid, getattr(signal, name))
