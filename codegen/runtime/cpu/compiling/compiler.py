"""From a kernel and an entry point to machine code in this process, by way of the disk cache."""

import contextlib
import gc
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import ir

from ...cache import Entry, function_digest, installed_version, source_digest
from ...undisturbed import holding_forks, undisturbed
from .. import target
from . import backend
from .emit import emitting_into

EmitEntry = Callable[..., object]  # emits the body of an entry point, given its arguments

_RUNTIME = [source_digest(Path(__file__).parents[2] / name) for name in ("common", "cpu")]
_lock = threading.RLock()


class Code:
    """Stands for the address of a C function. LLVM may still be at work on it, on another thread."""

    def __init__(self, entry: Entry, write: Callable[[], str], is_plain: bool) -> None:
        self._entry, self._is_plain, self._lock = entry, is_plain, threading.Lock()
        stored = entry.read()
        self._address, self._text = (backend.load(stored), "") if stored else (0, write())

    def __index__(self) -> int:
        if not self._address:
            with undisturbed(), self._lock:
                if not self._address:
                    self._entry.write(code := backend.translate(self._text, self._is_plain))
                    self._address, self._text = backend.load(code), ""
        return self._address

    def begin(self) -> None:
        """Whatever goes wrong on that thread, or with starting it, is left to whoever needs the address."""

        def finish() -> None:
            with contextlib.suppress(Exception):
                self.__index__()

        if not self._address:
            _unfinished.append(self)
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=finish, name="opsmith-llvm", daemon=True).start()


_compiled: dict[Hashable, Code] = {}
_unfinished: list[Code] = []


def specialise(
    kernel: Callable[..., object],
    variant: Hashable,
    signature: ir.FunctionType,
    emit: EmitEntry,
    is_plain: bool = False,
) -> Code:
    """The `repr` of `variant` must say all that `emit` depends on. Plain code has no loops to optimise."""
    key = (function_digest(kernel), repr(variant))
    if key in _compiled:
        return _compiled[key]
    with holding_forks(), _lock:
        if key not in _compiled:
            entry = Entry(kernel.__name__, (key, _toolchain()))
            _compiled[key] = Code(entry, lambda: module_text(signature, emit), is_plain)
            _compiled[key].begin()
        return _compiled[key]


def finish() -> None:
    """Waits for all that has been begun, so that no later call has to."""
    with contextlib.suppress(IndexError):
        while True:
            int(_unfinished.pop())


def inline(kernel: Callable[..., object], *arguments: Any) -> Any:
    """For an `EmitEntry`: has Numba compile a kernel, and emits a call to it. Gives its result.

    An argument that holds no LLVM value is a constant of the compiled code.
    """
    from .frontend import inline_kernel

    return inline_kernel(kernel, arguments)


def module_text(signature: ir.FunctionType, emit: EmitEntry) -> str:
    with undisturbed(), _without_collections():
        module = ir.Module()
        module.triple, module.data_layout = target.TRIPLE, target.data_layout()
        entry = ir.Function(module, signature, backend.ENTRY)
        with emitting_into(ir.IRBuilder(entry.append_basic_block())):
            emit(*entry.args)
        for value in module.global_values:
            if value is not entry and (getattr(value, "blocks", None) or getattr(value, "initializer", None)):
                value.linkage = "internal"
        return str(module)


@cache
def _toolchain() -> Sequence[object]:
    processor = target.TRIPLE, target.NAME, target.FEATURES
    return installed_version("numba"), llvmlite.__version__, _RUNTIME, processor


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """A module is many small objects that all stay alive. Each collection would go over them again."""
    is_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if is_enabled:
            gc.enable()
