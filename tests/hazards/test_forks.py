"""A forked child can go on calling ops, whatever the parent's other threads were doing."""

import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_a_child_forked_amid_parallel_work(installation):
    script = """
        import mine

        mine.set_num_threads(3)
        stop = threading.Event()

        def is_right():
            return all(np.array_equal(mine.copy(x[n:]), x[n:]) for n in (0, 0, np.random.randint(9999)))

        def keep_busy():
            while not stop.is_set():
                assert is_right()

        assert is_right()
        (busy := threading.Thread(target=keep_busy)).start()
        for _ in range(12):
            print(in_a_child(is_right), is_right(), flush=True)
        stop.set()
        busy.join()
    """
    assert installation.run(script) == ["0", "True"] * 12


def test_a_child_forked_after_parallel_work_on_tensors(installation):
    pytest.importorskip("torch")
    script = """
        import torch
        import mine

        def is_right():
            return np.array_equal(mine.copy(torch.from_numpy(x)).numpy(), x)

        torch.set_num_threads(2), mine.set_num_threads(2)
        print(is_right(), is_right(), in_a_child(is_right), is_right())
    """
    assert installation.run(script) == ["True", "True", "0", "True"]


@pytest.mark.parametrize("module", ["_ops/scaled.py", "numba/__init__.py"])
def test_a_fork_while_another_thread_imports_or_compiles(installation, module):
    script = f"""
        import mine

        def is_right():
            return np.array_equal(mine.scaled(x), 2 * x)

        reached = threading.Event()
        when_importing({module!r}, lambda: (reached.set(), time.sleep(0.3)))
        (first := threading.Thread(target=lambda: print(is_right(), flush=True))).start()
        reached.wait()
        status = in_a_child(is_right)
        first.join()
        print(status)
    """
    assert installation.run(script) == ["True", "0"]


def test_a_child_gets_a_variable_between_two_locked_steps(run_python):
    script = """
        import os, signal, threading, time
        import numpy as np
        from opsmith import ops
        from opsmith.ops._runtime.calls import variables

        one = np.ones(3, np.float32)
        total, reached, forked = ops.Variable(0 * one), threading.Event(), threading.Event()
        ops.assign_add(total, 0 * one)

        def step(pause):
            with total.lock:
                ops.assign_add(total, one)
                reached.set()
                pause()
                ops.assign_add(total, one)

        # The second holder waits for the fork itself, so the fork must give up waiting for it.
        for pause, variables._FORK_WAIT_SECONDS in [(lambda: time.sleep(0.2), 300), (forked.wait, 0.1)]:
            reached.clear(), forked.clear()
            (holder := threading.Thread(target=step, args=[pause])).start()
            reached.wait()
            if (child := os.fork()) == 0:
                signal.alarm(300)
                os._exit(int(ops.assign_add(total, 10 * one).value[0]))
            forked.set()
            holder.join()
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), int(total.value[0]))
    """
    assert run_python(script).splitlines() == ["12 2", "13 4"]
