"""Runs shares on PyTorch's OpenMP team, on Linux.

Its threads spin for milliseconds after each of PyTorch's ops, and ours would have to fight them for the
cores. Calls on tensors always use the team. Other calls do while it is awake, as it is worse than ours at
waking up, and waits for every thread.
"""

import ctypes
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

from llvmlite import ir

from ..compiling import compiler, emit
from ..compiling.emit import I32, I64, VOID, builder
from ..vectors.vector import INT64, Vector
from .launcher import IS_FROM_MAIN, JOB_THREADS, TEAM_CLOCK, TEAM_RANK, run_share
from .native import address_of
from .words import call_at, enter_default_float_mode, get, libc, restore_float_mode, stack_words

_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a process
_SOFT_PAUSE = 1


@cache
def _library() -> Any:
    """Where the runtime's functions are found. In a forked process its threads may be gone."""
    torch = sys.modules["torch._C"]
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        library = ctypes.CDLL(torch.__file__)  # a look-up goes on into what that was linked with
    except OSError:
        return None
    is_usable = getattr(torch, "has_openmp", False) and hasattr(library, "omp_pause_resource_all")
    return library if is_usable and not flags & _FORKED_WITHOUT_EXEC else None


def team_words() -> list[int]:
    """The pool's words from `TEAM_RUN` on, or none."""
    if "torch._C" not in sys.modules or (library := _library()) is None:
        return []
    functions = library.GOMP_parallel, library.omp_get_max_threads, library.omp_get_thread_num
    return [
        *map(address_of, functions),
        int(compiler.specialise(_member, (), ir.FunctionType(VOID, [I64]), _member)),
        int(compiler.specialise(_is_awake, (), ir.FunctionType(I32, [I64]), _is_awake)),
        threading.main_thread().ident or 0,
    ]


def dismiss() -> None:
    """Ends this thread's team until it is next needed. PyTorch in a forked child would wait for it."""
    _library().omp_pause_resource_all(_SOFT_PAUSE)


def _this_thread() -> Vector:
    return Vector(INT64, 1, emit.call("pthread_self", I64, []))


def _member(words: ir.Value) -> None:
    """What each thread of the team runs."""
    build, pool = builder(), Vector(INT64, 1, words)
    thread = call_at(get(pool, TEAM_RANK))
    with build.if_then(build.and_((thread == 1).ir, (get(pool, IS_FROM_MAIN) != 0).ir)):
        libc("pthread_getcpuclockid", _this_thread(), pool + 8 * TEAM_CLOCK)
    with build.if_then((thread < get(pool, JOB_THREADS)).ir):
        float_mode = enter_default_float_mode()
        run_share(pool, thread)
        restore_float_mode(float_mode)
    build.ret_void()


def _is_awake(words: ir.Value) -> None:
    """Whether the processor time of a member is advancing. If none is known, a call has to meet one."""
    build, pool, times = builder(), Vector(INT64, 1, words), stack_words(4)
    clock = get(pool, TEAM_CLOCK)
    with build.if_then((clock == 0).ir):
        build.ret(I32(1))
    for reading in range(2):
        with build.if_then((libc("clock_gettime", clock, times + 16 * reading) != 0).ir):
            build.ret(I32(1))
    build.ret(build.zext((get(times, 1) != get(times, 3)).ir, I32))
