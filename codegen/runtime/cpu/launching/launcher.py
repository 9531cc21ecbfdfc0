"""The native side of a call: take addresses, check overlap, and run stages on the pool's threads.

The kernels here are compiled once and serve every op. The calling thread works too, and tasks are claimed
one at a time, so a worker that is asleep or has lost its core delays nothing.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import SupportsIndex, no_type_check

from llvmlite import ir

from .. import target
from ..compiling import compiler, emit
from ..compiling.emit import I64, VOID, builder, primitive
from ..vectors.vector import INT64, Operand, Vector, where
from .native import ARRAY_DATA, ARRAY_FLAGS, TYPE, builtin_function, words_of
from .stage import ENTRY_TYPE, SLACK_BYTES
from .words import (
    address_of,
    atomic,
    call_at,
    current_core,
    enter_default_float_mode,
    float_bits,
    get,
    leave_core,
    pause,
    put,
    python,
    restore_float_mode,
    stack_words,
)

LINE = target.CACHE_LINE_BYTES
MAX_THREADS = 256
MAX_SLOTS = 512
_TEAM_WORK = 36_000  # as `tiling.LONG_WORK`, for PyTorch's threads, which are slower to start and join
_JOBS_BETWEEN_MOVES = 128  # of a worker to another core. On a crowded machine, none is free.

# A script is an array of words: this header, what each array needs, then the records.
HEADER_WORDS = 11
POOL, NONE, BUFFERS, REALS, OVERLAPS, TEMPORARIES, CONSTANTS, STAGES = range(8)
SHARED_BYTES, SCRATCH_BYTES, IS_LONG = range(8, HEADER_WORDS)
OVERLAP_WORDS = 5  # two slots, their sizes in bytes, and whether they may be the very same array
PLACEMENT_WORDS = 2  # a slot, and an offset into the call's memory (temporaries) or an address (constants)
# A stage's record. Its work is 0 if it is not worth sharing among threads.
ENTRY, TABLE, TASKS, WORK, IS_REVERSIBLE, STAGE_WORDS = range(6)

# The pool's words, with those that different threads write on cache lines of their own.
THREADS, SPINS, WANTED_THREADS, IS_CHOSEN, NDARRAY = range(5)
TENSOR, PARAMETER, TENSOR_HANDLE, TENSOR_DATA = range(5, 9)  # two types, an offset and a function
OWNED, IS_CONTESTED, IS_FROM_MAIN, WENT_FORWARDS = range(16, 20)
JOB, SLEEPERS, JOB_STAGE, JOB_FRAME, JOB_SCRATCH, JOB_SCRATCH_BYTES, JOB_THREADS, JOB_CORE = range(24, 32)
HELPING, HELPED = 32, 33
# PyTorch's team, if there is one to use: see `openmp`. The clock is that of one of the main thread's members.
TEAM_RUN, TEAM_SIZE, TEAM_RANK, TEAM_MEMBER, TEAM_IS_AWAKE, MAIN_THREAD, TEAM_CLOCK = range(40, 47)
WORKERS, WORKER_WORDS = 48, 16
NEXT_TASK, LAST_TASK, MIRROR, ASLEEP, ALARM = 0, 1, 2, 8, 9
POOL_WORDS = WORKERS + MAX_THREADS * WORKER_WORDS

DONE, OUT_OF_MEMORY = range(2)
# What an array needs is these flags of an ndarray's, plus the bits that must be clear in a tensor's address.
ALIGNED, WRITEABLE, _ADDRESS_BITS = 0x100, 0x400, 0xFF


@primitive
def run_task(stage: Vector, frame: Vector, task: Vector, scratch: Vector) -> None:
    entry = builder().inttoptr(get(stage, ENTRY).ir, ENTRY_TYPE.as_pointer())
    builder().call(entry, [address_of(frame), address_of(get(stage, TABLE)), task.ir, address_of(scratch)])


@primitive
def run_share(pool: Vector, thread: Operand) -> None:
    """Runs this thread's share of the job's tasks, then what is left of the others' shares.

    With fixed shares a thread meets the same data in each stage and call, and finds it in its cache.
    """
    build, threads = builder(), get(pool, JOB_THREADS)
    stage, frame = get(pool, JOB_STAGE), get(pool, JOB_FRAME)
    scratch = get(pool, JOB_SCRATCH) + get(pool, JOB_SCRATCH_BYTES) * thread
    with emit.counted_loop(threads.ir) as turn:
        share = pool + 8 * (WORKERS + (Vector(INT64, 1, turn) + thread) % threads * WORKER_WORDS)
        claim = build.append_basic_block("claim")
        build.branch(claim)
        build.position_at_end(claim)
        task = atomic("add", share, NEXT_TASK, 1)
        with build.if_then((task < get(share, LAST_TASK)).ir):
            mirror = get(share, MIRROR)
            run_task(stage, frame, where(mirror > 0, mirror - task, task), scratch)
            build.branch(claim)


@no_type_check  # Numba types a kernel
def gather(script, args, frame):
    """Fills the caller's slots. Gives how many tensors were among the arrays, or -1 if one is unsuitable."""
    pool, buffers, tensors = get(script, POOL), get(script, BUFFERS), 0
    for slot in range(buffers):
        array, needs = get(args, slot), get(script, HEADER_WORDS + slot)
        kind = get(array + TYPE, 0)
        if kind == get(pool, NDARRAY):
            if (get(array + ARRAY_FLAGS, 0) | _ADDRESS_BITS) & needs != needs:
                return -1
            put(frame, slot, get(array + ARRAY_DATA, 0))
        elif (kind == get(pool, TENSOR)) | (kind == get(pool, PARAMETER)):  # whose key has shown it plain
            has_failed = call_at(get(pool, TENSOR_DATA), array + get(pool, TENSOR_HANDLE), frame + 8 * slot)
            if has_failed or get(frame, slot) & needs & _ADDRESS_BITS:
                return -1
            tensors += 1
        elif array != get(script, NONE):
            return -1
    for slot in range(buffers, buffers + get(script, REALS)):
        put(frame, slot, float_bits(get(args, slot)))

    record = script + 8 * (HEADER_WORDS + buffers)
    for _ in range(get(script, OVERLAPS)):
        first, second = get(frame, get(record, 0)), get(frame, get(record, 1))
        overlaps = first < second + get(record, 3) and second < first + get(record, 2)
        if overlaps and (first != second or get(record, 4) == 0):
            return -1
        record += 8 * OVERLAP_WORDS
    return tensors


@no_type_check
def execute(script, frame, has_tensors):
    """Runs the stages, once the caller's slots are filled. It does not need the GIL."""
    pool, threads, team = get(script, POOL), 1, 0  # 1 on a team, and 2 on that of the main thread
    if get(script, IS_LONG):
        threads = get(pool, THREADS)
        if get(pool, MAIN_THREAD) and (has_tensors or get(pool, IS_CONTESTED)):
            is_main = python("PyThread_get_thread_ident") == get(pool, MAIN_THREAD)
            size, wanted = call_at(get(pool, TEAM_SIZE)), get(pool, WANTED_THREADS)
            is_enough = size >= wanted or get(pool, IS_CHOSEN) == 0
            if is_enough and (
                has_tensors or (is_main and size > 1 and call_at(get(pool, TEAM_IS_AWAKE), pool))
            ):
                threads, team = size if size < wanted else wanted, 2 if is_main else 1
            if is_main and team == 0:
                put(pool, IS_CONTESTED, 0)

    shared_bytes, scratch_bytes = get(script, SHARED_BYTES), get(script, SCRATCH_BYTES)
    allocation = 0
    if shared_bytes + scratch_bytes:
        allocation = python("PyMem_RawMalloc", shared_bytes + threads * scratch_bytes + LINE + SLACK_BYTES)
        if allocation == 0:
            return OUT_OF_MEMORY
    memory = (allocation + LINE - 1) // LINE * LINE
    record = script + 8 * (HEADER_WORDS + get(script, BUFFERS) + OVERLAP_WORDS * get(script, OVERLAPS))
    for _ in range(get(script, TEMPORARIES)):
        put(frame, get(record, 0), memory + get(record, 1))
        record += 8 * PLACEMENT_WORDS
    for _ in range(get(script, CONSTANTS)):
        put(frame, get(record, 0), get(record, 1))
        record += 8 * PLACEMENT_WORDS

    float_mode = enter_default_float_mode()
    for _ in range(get(script, STAGES)):
        tasks, work, is_backwards = get(record, TASKS), get(record, WORK), 0
        if work:  # a stage starts at the end that the last one has left in cache
            is_backwards = get(record, IS_REVERSIBLE) & get(pool, WENT_FORWARDS)
            put(pool, WENT_FORWARDS, 1 - is_backwards)
        # While another call has the pool, this one runs on its own thread.
        if threads > 1 and work > (_TEAM_WORK if team else 0) and atomic("xchg", pool, OWNED, 1) == 0:
            crew = min(threads, tasks)
            for thread in range(crew):
                share = pool + 8 * (WORKERS + thread * WORKER_WORDS)
                first, last = tasks * thread // crew, tasks * (thread + 1) // crew
                put(share, NEXT_TASK, first)
                put(share, LAST_TASK, last)
                put(share, MIRROR, is_backwards * (first + last - 1))
            # Workers poll this cache line, so its words are written together.
            put(pool, JOB_CORE, current_core())
            put(pool, JOB_STAGE, record)
            put(pool, JOB_FRAME, frame)
            put(pool, JOB_SCRATCH, memory + shared_bytes)
            put(pool, JOB_SCRATCH_BYTES, scratch_bytes)
            put(pool, JOB_THREADS, crew)
            if team:
                put(pool, IS_FROM_MAIN, team - 1)
                # Always the whole team: for a smaller one, the runtime would end the spare threads.
                call_at(get(pool, TEAM_RUN), get(pool, TEAM_MEMBER), pool, 0, 0)
            else:
                job = atomic("add", pool, JOB, 1) + 1  # odd: the job is open
                if get(pool, SLEEPERS):
                    for thread in range(1, crew):
                        worker = pool + 8 * (WORKERS + thread * WORKER_WORDS)
                        if atomic("xchg", worker, ASLEEP, 0):
                            python("PyThread_release_lock", get(worker, ALARM))
                run_share(pool, 0)
                atomic("add", pool, JOB, 1)  # even: no one else may join
                waited = 0
                while get(pool, HELPING):
                    waited += 1
                    pause(waited)
                if get(pool, HELPED) != job:  # perhaps because the team has the cores
                    put(pool, IS_CONTESTED, 1)
            atomic("xchg", pool, OWNED, 0)
        else:
            for task in range(tasks):
                run_task(record, frame, tasks - 1 - task if is_backwards else task, memory + shared_bytes)
        record += 8 * STAGE_WORDS
    restore_float_mode(float_mode)
    if allocation:
        python("PyMem_RawFree", allocation)
    return DONE


@no_type_check
def work(pool, thread):
    worker = pool + 8 * (WORKERS + thread * WORKER_WORDS)
    last_job, idle, next_move = 0, 0, 0
    enter_default_float_mode()  # a new thread has the mode of the one that started it
    while get(pool, THREADS):  # never zero: a worker lasts as long as its process
        job = get(pool, JOB)
        if job & 1 and job != last_job:
            last_job = job
            # Linux may wake a worker on the core of its waker, and take many calls to part the two.
            core = current_core()
            if core >= 0 and core == get(pool, JOB_CORE) and job >= next_move:
                next_move = job + _JOBS_BETWEEN_MOVES
                leave_core(core)
            atomic("add", pool, HELPING, 1)
            if get(pool, JOB) == job and thread < get(pool, JOB_THREADS):
                put(pool, HELPED, job)
                run_share(pool, thread)
                idle = 0
            atomic("add", pool, HELPING, -1)
        elif idle < get(pool, SPINS):
            idle += 1
            pause(idle)
        else:
            atomic("add", pool, SLEEPERS, 1)
            atomic("xchg", worker, ASLEEP, 1)
            # If a job has just opened, stay up, unless its caller has already rung the alarm.
            if get(pool, JOB) == job or atomic("xchg", worker, ASLEEP, 0) == 0:
                python("PyThread_acquire_lock", get(worker, ALARM), 1)
            atomic("add", pool, SLEEPERS, -1)
            idle = next_move = 0
    return 0


def _emit_launch(state: ir.Value, args: ir.Value, _count: ir.Value) -> None:
    build = builder()
    script, frame = get(Vector(INT64, 1, state) + ARRAY_DATA, 0), stack_words(MAX_SLOTS)
    tensors = compiler.inline(gather, script, Vector(INT64, 1, args), frame)
    with build.if_then((tensors < 0).ir):
        build.ret(python("PyBool_FromLong", 0).ir)
    is_long, interpreter = (get(script, IS_LONG) != 0).ir, stack_words(1)
    with build.if_then(is_long):
        put(interpreter, 0, python("PyEval_SaveThread"))
    status = compiler.inline(execute, script, frame, tensors)
    with build.if_then(is_long):
        python("PyEval_RestoreThread", get(interpreter, 0))
    with build.if_then((status == OUT_OF_MEMORY).ir):
        build.ret(python("PyErr_NoMemory").ir)
    build.ret(python("PyBool_FromLong", 1).ir)


def _emit_work(*words: ir.Value) -> None:
    compiler.inline(work, *[Vector(INT64, 1, word) for word in words])
    builder().ret_void()


def builtin(words: Sequence[SupportsIndex], keeps_alive: object) -> Callable[..., bool]:
    """A built-in function that runs a script."""
    return builtin_function("launch", entry_point(), words_of(words, keeps_alive))


@cache
def entry_point() -> compiler.Code:
    return compiler.specialise(execute, (), ir.FunctionType(I64, [I64] * 3), _emit_launch)


@cache
def worker_loop() -> Callable[[int, int], None]:
    """`work`, to be called on a thread of its own. It runs without the GIL."""
    address = compiler.specialise(work, (), ir.FunctionType(VOID, [I64] * 2), _emit_work)
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(int(address))
