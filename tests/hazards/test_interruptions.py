"""Ctrl+C, and the interpreter's exit, at the worst moments."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from opsmith import ops


def test_ctrl_c_in_a_first_call_leaves_the_op_usable(installation):
    script = """
        import mine

        modules = ["_runtime/calls/keys.py", "_cpu/scaled.py", "numba/core/typed_passes.py"]
        for module in modules:
            when_importing(module, lambda: signal.raise_signal(signal.SIGINT))
        for _ in range(len(modules) + 1):
            try:
                print(np.array_equal(mine.scaled(x), 2 * x))
            except KeyboardInterrupt:
                print("interrupted")
        print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    handled = "\n        signal.signal(signal.SIGINT, signal.default_int_handler)"  # a shell's job ignores it
    assert installation.run(handled + script) == ["interrupted"] * 3 + ["True", "True"]


def interrupted(call, moment):
    """Raises KeyboardInterrupt at one of the call's entries into a function, or returns from one of C's.

    Those are where Python looks for signals. Returns whether the call lasted that long.
    """
    moments = itertools.count()

    def profile(frame, event, argument):
        is_with = getattr(argument, "__name__", "") in ("__enter__", "__exit__")  # that is Python's to guard
        if event in ("call", "c_return") and not is_with and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(moments) > moment  # Python drops what a finaliser raises


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_of_a_call_leaves_no_lock_held_and_no_plan_half_made():
    add = ops.assign_add.prepare()  # which has no quick path for a Variable
    add(np.ones(3, np.float32), np.ones(3, np.float32))
    with ThreadPoolExecutor(1) as other_thread:
        for moment in itertools.count():
            one = np.ones(7000 + moment, np.float32)  # a new size, and so a new plan
            total = ops.Variable(0 * one)
            if not interrupted(partial(add, total, one), moment):
                break
            (done,) = set(total.value)
            assert done in (0, 1)
            assert other_thread.submit(total.lock.acquire, blocking=False).result(), moment
            assert (add(total.value, one) == done + 1).all()
    assert moment > 100


def test_the_interpreter_may_exit_with_calls_in_flight(installation):
    script = """
        import atexit
        import mine

        def keep_busy(started):
            while True:
                mine.copy(np.tile(x, 20))
                started.set()

        atexit.register(lambda: print(np.array_equal(mine.copy(x[1:]), x[1:])))
        for _ in range(3):
            threading.Thread(target=keep_busy, args=[started := threading.Event()], daemon=True).start()
            started.wait()
    """
    assert installation.run(script) == ["True"]


def test_the_interpreter_s_exit_waits_for_a_thread_that_is_inside_llvm(installation):
    script = """
        import mine
        from mine._runtime.cpu.compiling import backend

        def slowly(*arguments, emit=backend.translate):
            reached.set()
            time.sleep(1.5)
            code = emit(*arguments)
            os.write(1, b"finished")
            return code

        reached, backend.translate = threading.Event(), slowly
        threading.Thread(target=mine.scaled, args=[x], daemon=True).start()
        reached.wait()
    """
    assert installation.run(script) == ["finished"]


def test_a_first_call_may_come_as_the_interpreter_exits(installation):
    script = """
        import atexit, queue

        def serve():
            requests.get()
            answers.put(np.array_equal(mine.scaled(x), 2 * x))

        requests, answers = queue.Queue(), queue.Queue()
        threading.Thread(target=serve, daemon=True).start()
        atexit.register(lambda: print(requests.put(1) or answers.get(timeout=800)))
        import mine  # whose own function for the exit runs before that one
    """
    assert installation.run(script, OPSMITH_NUM_THREADS="2") == ["True"]
