"""Contexts, streams and several GPUs, through Numba's arrays. They run on a GPU or on `emulator`."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from cuda_targets import target_at

from opsmith import ops
from opsmith.ops._runtime import cuda as runtime

X = np.arange(-12, 12, dtype=np.float32)
on_a_device = pytest.mark.device


@pytest.fixture
def cuda():
    target_at("device")
    return sys.modules["numba.cuda"]


@pytest.fixture
def new_stream(cuda):
    """Makes streams that do not take turns with the default one, as PyTorch's do not."""
    from cuda.bindings import driver

    cuda.current_context()
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    return lambda: cuda.external_stream(int(driver.cuStreamCreate(flags)[1]))


@on_a_device
def test_a_result_takes_on_the_stream_of_the_first_input_that_has_one(cuda):
    stream = cuda.stream()
    y = ops.relu(cuda.to_device(X, stream)[::2])
    assert y.stream is stream
    np.testing.assert_array_equal(y.copy_to_host(), np.maximum(X[::2], 0))


@on_a_device
def test_arrays_of_other_streams_are_waited_for_and_wait_in_turn(cuda, new_stream):
    x, y = cuda.to_device(X, new_stream()), cuda.to_device(0 * X, new_stream())
    ops.relu(x, out=y)
    np.testing.assert_array_equal(y.copy_to_host(), np.maximum(X, 0))
    y.copy_to_device(-X)
    ops.relu(y, out=x)
    y.copy_to_device(X)
    np.testing.assert_array_equal(x.copy_to_host(), np.maximum(-X, 0))


@on_a_device
def test_any_array_with_the_interface_is_taken(cuda, new_stream):
    x = cuda.to_device(X, new_stream())
    foreign = type("Foreign", (), {"__cuda_array_interface__": x.__cuda_array_interface__})()
    np.testing.assert_array_equal(ops.relu(foreign).copy_to_host(), np.maximum(X, 0))


@on_a_device
def test_broadcast_and_column_major_arrays_keep_their_strides(cuda):
    for host in np.broadcast_to(X, (2, 24)), X.reshape(4, 6).T:
        np.testing.assert_array_equal(ops.relu(cuda.to_device(host)).copy_to_host(), np.maximum(host, 0))


@on_a_device
def test_a_number_is_written_without_a_copy(cuda):
    adapter = runtime.adapter(cuda.to_device(X))
    for dtype, number in (np.int8, -3), (np.float16, 0.5), (np.complex128, 1 - 2j):
        assert adapter.download(adapter.upload(np.array(number, dtype))) == number


@on_a_device
def test_a_thread_needs_no_context_and_is_left_with_none(cuda):
    from cuda.bindings import driver

    def call(x):
        return ops.relu(x), int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as pool:
        y, context = pool.submit(call, cuda.to_device(X)).result()
    np.testing.assert_array_equal(y.copy_to_host(), np.maximum(X, 0))
    assert context == 0


@on_a_device
def test_a_call_runs_on_the_gpu_of_its_arrays(cuda):
    if len(cuda.gpus) < 2:
        pytest.skip("there is one GPU")
    near = cuda.to_device(X)
    with cuda.gpus[1]:
        far = cuda.to_device(X)
    y = ops.relu(far)
    assert cuda.current_context().device.id == 0
    with cuda.gpus[1]:
        np.testing.assert_array_equal(y.copy_to_host(), np.maximum(X, 0))
    with pytest.raises(TypeError, match="cuda:1.*cuda:0"):
        ops.relu(far, out=near)


@on_a_device
def test_an_empty_array_goes_with_those_of_any_gpu(cuda):
    with cuda.gpus[len(cuda.gpus) - 1]:
        x, w, bias = cuda.device_array((2, 0), "f4"), cuda.device_array((24, 0), "f4"), cuda.to_device(X)
    y = ops.linear(x, w, bias)
    with cuda.gpus[len(cuda.gpus) - 1]:
        np.testing.assert_array_equal(y.copy_to_host(), [X, X])


@on_a_device
def test_a_prepared_op_outlives_the_stream_that_first_called_it(cuda):
    from cuda.bindings import driver

    x, w = np.ones((1, 2, 3, 3), np.float32), X[:16].reshape(2, 2, 2, 2)
    convolve, dense = ops.conv2d.prepare(w=cuda.to_device(w)), cuda.to_device(x)
    for _ in range(2):
        _, handle = driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        stream = cuda.external_stream(int(handle))
        # Its channels come last in memory, so the filter is reordered, once.
        y = convolve(type(dense)(x.shape, (72, 4, 24, 8), x.dtype, stream, dense.gpu_data))
        assert target_at("device").download(y)[0, :, 0, 0].tolist() == w.sum((1, 2, 3)).tolist()
        driver.cuStreamDestroy(handle)


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="the emulator needs Linux and cc"
)
class TestOnTheEmulator:
    root = Path(__file__).parents[2]

    def test_this_file(self):
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "tests.cuda.emulator",
            "-m",
            "device",
            __file__,
        ]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr

    def test_an_old_driver_is_named(self, run_python):
        script = """
            from tests.cuda.emulator import DRIVER
            from opsmith import ops
            DRIVER.version = 11080
            class Foreign:
                __cuda_array_interface__ = {"shape": (0,), "typestr": "<f4", "data": (0, False)}
            try:
                ops.relu(Foreign())
            except RuntimeError as error:
                print(error)
        """
        assert "driver runs CUDA 11" in run_python(script, cwd=self.root)
