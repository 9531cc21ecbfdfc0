"""Pickling, the GIL, PyTorch's threads, and ops in Dask's and DistributedDataParallel's workers."""

import copy
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from unittest import mock

import numpy as np
import pytest

from opsmith import ops

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="shares PyTorch's threads only there")


@pytest.fixture
def default_threads():
    """No thread count is chosen, and what Dask adds to this process's environment is taken out again."""
    with mock.patch.dict(os.environ):
        for variable in "OPSMITH_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
            os.environ.pop(variable, None)
        yield


def test_ops_and_their_methods_pickle_by_name(own):
    for function in ops.relu, ops.relu_grad, ops.relu.vjp, ops.relu.prepare, own.scale:
        assert pickle.loads(pickle.dumps(function)) is function


def test_prepared_ops_pullbacks_kernels_and_results_pickle_by_value(own):
    scale = own.scale.prepare(x=X)
    kernel, pullback = ops.registry.lookup("relu"), ops.relu.vjp(X)[1]
    for function, argument in (scale, 2.0), (kernel, X), (pullback, X):
        expected = function(argument)
        for twin in pickle.loads(pickle.dumps(function)), copy.deepcopy(function):
            assert np.array_equal(twin(argument), expected)
    assert pickle.loads(pickle.dumps(own.scale_grad(X, X, 2.0))).dfactor == 19


def test_a_long_call_lets_other_threads_run():
    x, turns, is_done = np.ones(1 << 22, np.float32), [0], threading.Event()

    def count():
        while not is_done.wait(1e-4):
            turns[0] += 1

    ops.relu(x, out=x)
    interval, counter = sys.getswitchinterval(), threading.Thread(target=count)
    counter.start()
    sys.setswitchinterval(1000)  # so that nothing but the call can let go
    try:
        before = turns[0]
        assert any(ops.relu(x, out=x) is x and turns[0] > before for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        is_done.set()
        counter.join()


@on_linux
def test_pytorchs_threads_serve_its_tensors_and_keep_their_settings(run_python, default_threads):
    script = """
        import os, signal, sys
        import torch
        from opsmith import ops
        from opsmith.ops._runtime.cpu.launching import launcher, pool

        def is_right():
            x = torch.linspace(-1, 1, 1 << 20)
            return torch.equal(ops.relu(x), x.relu()) and (ops.relu(x.numpy()) == x.relu().numpy()).all()

        def threads_used():
            words = pool._pool.words
            ops.relu(torch.ones(1 << 20))
            own_jobs, words[launcher.JOB_THREADS] = words[launcher.JOB], 1
            ops.relu(torch.ones(1 << 20))
            return words[launcher.JOB_THREADS], "ours" if words[launcher.JOB] != own_jobs else "theirs"

        for theirs, ours, used in [(1, None, (1, "theirs")), (3, None, (2, "theirs")), (3, 3, (3, "theirs")),
                                   (3, 2, (2, "theirs")), (2, 4, (4, "ours")), (2, 2, (2, "theirs"))]:
            torch.set_num_threads(theirs)
            if ours:
                ops.set_num_threads(ours)
            assert is_right() and threads_used() == used, (theirs, ours, threads_used())
            assert (torch.get_num_threads(), ops.get_num_threads()) == (theirs, ours or 2)

        if (child := os.fork()) == 0:
            signal.alarm(300)
            os._exit(0 if is_right() else 1)
        assert os.waitpid(child, 0)[1] == 0 and is_right()
    """
    run_python(script, env=os.environ | {"OMP_NUM_THREADS": "2"})


@on_linux
def test_a_child_that_first_imports_the_package_does_not_wait_for_its_parents_threads(run_python):
    script = """
        import os, signal
        import torch

        torch.set_num_threads(2)
        x = torch.ones(1 << 20).sin()
        if (child := os.fork()) == 0:
            signal.alarm(300)
            from opsmith import ops
            os._exit(0 if all((ops.relu(x).numpy() == x.numpy()).all() for _ in range(3)) else 1)
        assert os.waitpid(child, 0)[1] == 0
    """
    run_python(script)


def test_dask_workers_convolve_overlapping_blocks(default_threads):
    import dask.array as da
    from dask.distributed import Client, LocalCluster

    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(2, 3, 24, 20), (3, 3, 3, 3), (3,)])
    prepared = ops.conv2d.prepare(w=w, bias=bias, padding=1)
    expected, blocks = prepared(x), da.from_array(x, chunks=(1, 3, 12, 10))
    overlap = {"depth": {2: 1, 3: 1}, "boundary": "none", "meta": x[:0]}
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster, timeout=300) as client:
        assert os.getpid() not in client.run(os.getpid).values()
        assert set(client.run(ops.get_num_threads).values()) == {1}
        y = blocks.map_overlap(prepared, **overlap).map_blocks(ops.relu, meta=x[:0]).compute()
    np.testing.assert_allclose(y, np.maximum(expected, 0), atol=1e-4)


TRAINING = """
    import sys
    import torch
    from opsmith import ops

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Linear(4, 3), torch.nn.Linear(3, 1)
            self.scale, self.offset = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.zeros(3))

        def forward(self, x):
            statistics = torch.zeros(3), torch.ones(3)
            y = ops.batch_norm_inference(self.first(x), self.scale, self.offset, *statistics)
            return self.last(ops.tanh(y))

    def trained(wrap, rows):
        torch.manual_seed(0)
        model, x = wrap(Model()), torch.randn(8, 4)
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            (model(x[rows]) - x[rows, :1]).square().mean().backward()
            optimiser.step()
        return list(model.parameters())

    rank, store = int(sys.argv[1]), torch.distributed.FileStore(sys.argv[2], 2)
    alone = trained(lambda model: model, slice(None))
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    together = trained(torch.nn.parallel.DistributedDataParallel, slice(rank, None, 2))
    torch.testing.assert_close(together, alone)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(os.name == "nt", reason="names the loopback interface")
def test_two_processes_train_as_one_does(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    command = [sys.executable, "-c", textwrap.dedent(TRAINING)]
    ranks = [subprocess.Popen([*command, rank, tmp_path / "store"], env=environment) for rank in "01"]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


@pytest.mark.parametrize("missing", ["_ZN", "aoti_"])
def test_a_pytorch_without_the_native_functions_is_served_all_the_same(run_python, missing):
    script = """
        import ctypes, sys, torch
        from opsmith import ops

        def look_up(library, name, usual=ctypes.CDLL.__getitem__):
            if name.startswith(sys.argv[1]):
                raise AttributeError(name)
            return usual(library, name)

        ctypes.CDLL.__getitem__ = look_up
        x = torch.tensor([[-1.0, 2.0]])
        for _ in range(3):
            leaf = x.clone().requires_grad_()
            ops.relu(leaf).sum().backward()
            print(ops.relu(x).tolist(), leaf.grad.tolist(), torch.vmap(ops.relu)(x).tolist())
    """
    assert run_python(script, missing).splitlines() == ["[[0.0, 2.0]] [[0.0, 1.0]] [[0.0, 2.0]]"] * 3
