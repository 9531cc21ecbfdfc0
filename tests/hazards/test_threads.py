"""Ops beside other threads, and beside other libraries' threads."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opsmith import ops


def test_concurrent_callers_get_their_own_results():
    def results(seed):
        numbers, shapes = np.random.default_rng(seed), [(2 + seed % 2, 16, 40, 40), (16, 16, 3, 3), 16]
        x, w, features = (numbers.standard_normal(shape, np.float32) for shape in shapes)
        y = ops.conv2d(x, w, features, padding=1)
        return b"".join(a.tobytes() for a in (y, *ops.batch_norm_training(x, features, features)))

    expected = [results(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(results, list(range(6)) * 20)) == expected * 20


def test_locked_updates_are_never_lost():
    total, one = ops.Variable(np.zeros(100_000, np.float32)), np.ones(100_000, np.float32)
    prepared = ops.assign_add.prepare(ref=total)
    ways = [
        lambda: ops.assign_add(total, one),
        lambda: ops.assign_add(total, ops.Variable(one)),
        lambda: ops.assign_add(total, one[::-1]),
        lambda: prepared(one),
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda way: way(), ways * 150))
    assert (total.value == 600).all()


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_many_threads_make_their_first_calls_beside_each_of_numba_s_layers(installation, layer):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import numba
        import mine

        try:
            threads = numba.get_num_threads()  # which starts the layer
        except ValueError:
            print("absent")
            sys.exit()

        def is_right(n):
            return np.array_equal(mine.copy(mine.scaled(x[n:])), 2 * x[n:])

        with ThreadPoolExecutor(8) as pool:
            verdicts = pool.map(is_right, range(400))
            negated = numba.vectorize("float32(float32)", target="parallel")(lambda value: -value)
            assert all(np.array_equal(negated(x), -x) for _ in range(50))
            print(all(verdicts), numba.threading_layer(), numba.get_num_threads() == threads)
    """
    # That is where pip puts TBB.
    libraries = os.pathsep.join([f"{sys.prefix}/lib", *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    said = installation.run(script, NUMBA_THREADING_LAYER=layer, LD_LIBRARY_PATH=libraries)
    if said == ["absent"]:
        pytest.skip(f"Numba cannot load {layer} here")
    assert said == ["True", layer, "True"]


def test_a_parallel_call_leaves_torch_its_thread_count(run_python):
    pytest.importorskip("torch")
    script = """
        import numpy as np
        import torch
        from opsmith import ops

        torch.set_num_threads(1)
        ops.set_num_threads(2)
        assert ops.relu(np.ones(1 << 22, np.float32)).all()
        print(torch.get_num_threads())
    """
    assert run_python(script).split() == ["1"]


def test_a_caller_that_flushes_subnormals_gets_the_same_bits_and_keeps_its_mode(run_python):
    pytest.importorskip("torch")
    script = """
        import numpy as np
        import torch
        from opsmith import ops

        x, factor = np.full(1 << 20, -(2.0**-130), np.float32), np.float32(0.5)
        right = (x * factor).tobytes()
        ops.set_num_threads(3)
        for flushes in (True, False):  # the workers start while it does
            is_set = torch.set_flush_denormal(flushes)
            print(all(ops.leaky_relu(x, alpha=0.5).tobytes() == right for _ in range(20)))
            print(not is_set or ((x * factor).tobytes() != right) == flushes)
    """
    assert run_python(script).split() == ["True"] * 4


@pytest.mark.parametrize("failure", ["raise RuntimeError", "start(thread); raise KeyboardInterrupt"])
def test_a_worker_that_fails_to_start_costs_only_time(installation, failure):
    script = f"""
        import contextlib
        import mine

        def fail_once(thread, start=threading.Thread.start):
            threading.Thread.start = start
            {failure}

        threading.Thread.start = fail_once
        with contextlib.suppress(KeyboardInterrupt):
            assert np.array_equal(mine.copy(x), x)
        mine.set_num_threads(3)
        names = [thread.name for thread in threading.enumerate()]
        print(np.array_equal(mine.copy(x), x), len(names) == len(set(names)))
    """
    assert installation.run(script, OPSMITH_NUM_THREADS="3") == ["True", "True"]
