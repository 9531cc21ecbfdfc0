"""The host's side of a launch, with stand-ins for the GPU: PyTorch's adapter, shortcuts and the driver."""

import ctypes
import sys
from types import SimpleNamespace
from unittest import mock

import cuda_targets  # noqa: F401  # skips these tests without numba-cuda
import numpy as np
import pytest

from opsmith import ops
from opsmith.ops._runtime.calls import arrays
from opsmith.ops._runtime.cuda import CuPyAdapter, TorchAdapter
from opsmith.ops._runtime.cuda.launching import driver, executable, simulator
from opsmith.testing import cuda


@pytest.fixture
def torch(monkeypatch):
    """PyTorch, with its tensors in host memory taken for those of a simulated GPU."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda ordinal: 0, raising=False)
    ops.relu.torch_operator()  # from here on, tensors have keys
    gpu = simulator.SimulatedGpu()
    gpu.place = "cpu"
    adapter = TorchAdapter(gpu, 0)
    for kind in torch.Tensor, torch.nn.Parameter:
        monkeypatch.setitem(arrays._finders, kind, lambda tensor: adapter)
    used = ops.leaky_relu, ops.max_pool2d, ops.batch_norm_training_grad, ops.assign_add, ops.relu
    dispatchers = [op._dispatcher for op in (*used, ops.relu_grad)]
    for dispatcher in dispatchers:  # their keys are those of tensors that really are on the CPU
        dispatcher._forget_plans()
    yield torch
    for dispatcher in dispatchers:
        dispatcher._forget_plans()


def test_a_repeated_call_takes_the_shortcut_with_new_values(torch, monkeypatch):
    memory = torch.randn(70)
    ops.leaky_relu(memory[:64], alpha=0.1)
    monkeypatch.setattr(executable.Executable, "__call__", None)
    for x, alpha in (memory[4:68], 0.5), (memory[1:65], 3.0):
        assert torch.equal(ops.leaky_relu(x, alpha=alpha), torch.nn.functional.leaky_relu(x, alpha))


def test_a_shortcut_serves_updates_and_prepared_ops(torch, monkeypatch):
    total, out, x = torch.nn.Parameter(torch.zeros(8)), torch.empty(8), torch.arange(8.0) - 4
    prepared = ops.leaky_relu.prepare(alpha=0.5)
    for turn in 1, 2:
        with torch.no_grad():
            assert ops.assign_add(total, x) is total and ops.relu(total, out=out) is out
        assert torch.equal(out, turn * x.relu()) and total._version == out._version == turn
        assert torch.equal(prepared(x), torch.nn.functional.leaky_relu(x, 0.5))
        monkeypatch.setattr(executable.Executable, "__call__", None)


def test_autograd_and_the_compiler_serve_a_gpu_too(torch):
    x = torch.randn(3, 4, requires_grad=True)
    for relu in ops.relu, ops.relu, torch.compile(ops.relu, backend="aot_eager", fullgraph=True):
        y = relu(x.t()).mul_(2)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2.0 * (x > 0))


def test_a_shortcut_is_not_taken_for_another_call(torch):
    x = torch.randn(2, 4, 6, 6, dtype=torch.bfloat16)
    for _ in range(2):
        for view in x, x.contiguous(memory_format=torch.channels_last), x.float(), x[..., ::2], x._neg_view():
            for window in 2, 3:
                assert torch.equal(ops.max_pool2d(view, window=window), torch.max_pool2d(view, window))
    with pytest.raises(TypeError, match="window"):
        ops.max_pool2d(x, window=2.0)


def test_a_shortcut_returns_what_wrt_asks_for(torch):
    dy, x, scale = torch.randn(700, 3, 8), torch.randn(700, 3, 8), torch.ones(3)
    for _ in range(2):
        torch.testing.assert_close(ops.batch_norm_training_grad(dy, x, scale, scale).doffset, dy.sum((0, 2)))
        (doffset,) = ops.batch_norm_training_grad(dy, x, scale, scale, wrt=("offset",))
        torch.testing.assert_close(doffset, dy.sum((0, 2)))


class CuPyArray:
    """As much of one as the adapter uses, in host memory."""

    __module__, __cuda_array_interface__, device = "cupy", {}, SimpleNamespace(id=0)

    def __init__(self, host):
        self.host, self.shape, self.strides, self.dtype = host, host.shape, host.strides, host.dtype
        self.data = SimpleNamespace(ptr=host.ctypes.data)

    def transpose(self, axes):
        return CuPyArray(self.host.transpose(axes))


def test_repeated_calls_on_cupy_arrays_take_a_shortcut(monkeypatch):
    cupy = mock.Mock(ndarray=CuPyArray, empty=lambda *form: CuPyArray(np.empty(*form)))
    cupy.cuda.runtime.getDevice.return_value = cupy.cuda.get_current_stream.return_value.ptr = 0
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    adapter = CuPyAdapter(simulator.SimulatedGpu(), 0)
    monkeypatch.setitem(arrays._finders, CuPyArray, lambda array: adapter)
    dispatcher = ops.avg_pool1d._dispatcher
    for turn in range(2):
        x = np.arange(48.0).reshape(2, 4, 6) + turn
        for view in x, x.astype(np.float32), x.swapaxes(1, 2), x[::-1]:
            expected = (view[..., ::2] + view[..., 1::2]) / 2
            out = CuPyArray(np.empty_like(expected))
            assert ops.avg_pool1d(CuPyArray(view), window=2, out=out) is out
            for y in out, ops.avg_pool1d(CuPyArray(view), window=2):
                np.testing.assert_array_equal(y.host, expected)
        monkeypatch.setattr(dispatcher, "call", None)


def test_the_driver_finds_each_parameter_where_its_table_points(monkeypatch):
    target, launches = cuda.recording_target(ops)
    ops.leaky_relu(target.upload(np.zeros(1000, np.float32)))
    (launch,), seen = launches, []

    def launch_kernel(*arguments):
        *_, stream, table, _ = arguments
        pointers = (ctypes.c_uint64 * len(launch.parameters)).from_address(table)
        for pointer, (_, dtype) in zip(pointers, launch.parameters, strict=True):
            seen.append(simulator.host_bytes(pointer, dtype.itemsize).view(dtype).item())
        return (0 if stream == 7 else mock.Mock(),)

    monkeypatch.setattr(driver, "cu", mock.MagicMock(cuLaunchKernel=launch_kernel))
    driver.cu.cuCtxGetCurrent.return_value = 0, 5
    driver.cu.cuGetErrorString.return_value = 0, b"invalid resource handle"
    gpu = mock.Mock(_context=5)
    sources = [source for source, _ in launch.parameters]
    x, y, alpha = (source for source in sources if not isinstance(source, int))
    start = driver.Gpu.load(gpu, launches, [y, x], [alpha], np.dtype(np.float32))
    start([2**40, 2**41], [1e300], 7)
    assert seen == [{y: 2**40, x: 2**41, alpha: np.inf}.get(source, source) for source in sources]
    with pytest.raises(RuntimeError, match="invalid resource handle"):
        start([0, 0], [0.0], 8)
