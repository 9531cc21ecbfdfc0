"""PyTorch and CuPy arrays on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_targets import target_at

from opsmith import ops

pytestmark = pytest.mark.device
SLEEP = 200_000_000  # clock cycles: far longer than a call takes


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    return torch if torch.cuda.is_available() else pytest.skip("PyTorch has no GPU")


@pytest.fixture
def cupy():
    target_at("device")
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_tensors_of_any_strides(torch, dtype):
    x = torch.randn(4, 16, 12, 10, device="cuda", dtype=getattr(torch, dtype))
    for view in (
        x,
        x[1:, ::2, 3:],
        x.permute(3, 0, 2, 1),
        x[:1].expand(3, -1, -1, -1),
        x.flatten()[1:1025],
        x[:0],
    ):
        assert torch.equal(ops.relu(view), view.relu())
    pooled = ops.max_pool2d(x.contiguous(memory_format=torch.channels_last), window=2)
    assert pooled.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(pooled, torch.max_pool2d(x, 2))


def test_a_call_follows_the_current_stream_and_never_waits(torch):
    x, ones = torch.zeros(64, 8, 4096, device="cuda"), torch.ones(8, device="cuda")
    ops.batch_norm_training(x, ones, ones)
    x.fill_(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        ops.batch_norm_training(x, ones, ones)  # so that the allocator has memory for this stream
        torch.cuda._sleep(SLEEP)
        x.fill_(3)
        _, mean, _ = ops.batch_norm_training(x, ones, ones)
        assert not stream.query()
        assert mean.tolist() == [3] * 8


def test_calls_are_captured_in_graphs(torch):
    x = torch.randn(8, 100_000, device="cuda")
    ops.softmax(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = ops.softmax(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1))


def test_threads_without_a_context_share_a_plan(torch):
    inputs = [torch.full((1000,), float(k), device="cuda") for k in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: ops.leaky_relu(-inputs[k], alpha=float(k)), range(200)))
    assert [y[-1].item() for y in results] == [-k * k for k in range(200)]


def test_tensors_on_the_host_are_refused(torch):
    with pytest.raises((TypeError, ValueError), match="cuda:0"):
        ops.assign(torch.zeros(3, device="cuda"), torch.zeros(3))


def test_cupy_arrays(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(-600, 600, dtype=np.float32).reshape(30, 40)
        for view in x, x[::-1, ::3], x.T:
            y = ops.relu(view)
            assert isinstance(y, cupy.ndarray)
            np.testing.assert_array_equal(y.get(), np.maximum(view.get(), 0))


def test_another_frameworks_stream_is_waited_for(torch, cupy):
    ref, value = cupy.zeros(1000, np.float32), torch.zeros(1000, device="cuda")
    ops.assign(ref, value.fill_(0))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(SLEEP)
        ops.assign(ref, value.fill_(7))
        assert ref.get().tolist() == [7] * 1000


def test_arrays_of_more_than_two_to_the_32_elements(torch):
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("it needs 24 GiB")
    x = torch.zeros(2**11 + 1, 2, 2**10, 2**10, device="cuda", dtype=torch.float16)
    last = x[-1:].normal_()
    ones = torch.ones(2, device="cuda")
    assert torch.equal(ops.relu(x)[-1:], last.relu())
    assert torch.equal(ops.max_pool2d(x, window=2)[-1:], torch.max_pool2d(last, 2))
    variance = ops.batch_norm_training(x, ones, ones).variance
    torch.testing.assert_close(variance, last.float().square().mean((0, 2, 3)) / len(x), rtol=1e-4, atol=0)
