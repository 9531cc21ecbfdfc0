from types import SimpleNamespace

import numpy as np
import pytest
import torch

from opsmith import ops

X = np.array([-1, 2], np.float32)


@pytest.fixture
def register():
    """Registers kernels for the length of a test."""
    before = ops.registry.kernels()
    yield ops.registry.register
    for kernel in ops.registry.kernels():
        if kernel not in before:
            ops.registry.unregister(kernel)


def test_it_lists_and_finds_the_generated_kernels():
    assert {"relu", "conv2d_grad"} <= set(ops.registry.ops)
    kernels = ops.registry.kernels("conv2d", dtype=np.float16, layout="NHWC")
    assert [(kernel.device, kernel.layouts) for kernel in kernels] == [
        ("cpu", ("NHWC",)),
        ("cuda", ("NHWC",)),
    ]
    assert ops.registry.lookup("conv1d", "cuda", torch.bfloat16, "NWC").layouts == ("NHWC",)
    assert ops.registry.lookup("conv2d").layouts == ("NCHW",)
    with_integers = {kernel.op for kernel in ops.registry.kernels(dtype="int8")}
    assert "relu" in with_integers
    assert not {"tanh", "relu_grad"} & with_integers
    assert ops.registry.lookup("relu", "cpu", "float32")(X).tolist() == [0, 2]


def test_a_miss_lists_what_exists_and_differs_from_a_forbidden_dtype():
    with pytest.raises(
        LookupError, match=r"(?s)no kernel for device=tpu, T=float32.*device=cpu.*device=cuda"
    ):
        ops.registry.lookup("tanh", "tpu", "float32")
    with pytest.raises(TypeError, match="tanh: T must be float16, .* but is int8"):
        ops.registry.lookup("tanh", "cpu", "int8")
    with pytest.raises(LookupError, match="no op named 'rleu', but there is .*relu"):
        ops.registry.lookup("rleu")


def test_the_highest_priority_takes_effect_at_once_and_only_for_its_dtype(register):
    prepared = ops.relu.prepare()
    for call in (ops.relu, prepared) * 2:
        assert call(X).tolist() == [0, 2]
    register("relu", lambda x: x * 0, dtype="float32", priority=-1)
    register("relu", lambda x: x + 1, dtype="float32", priority=1)
    best = register("relu", dtype="float32", priority=2)(lambda x: x + 2)
    assert ops.relu(X).tolist() == prepared(X).tolist() == ops.relu(torch.tensor(X)).tolist() == [1, 4]
    assert ops.relu(X.astype(np.int8)).tolist() == [0, 2]
    out = np.empty_like(X)
    ops.registry.unregister(best)
    assert ops.relu(X, out=out) is out
    assert out.tolist() == [0, 3]


def test_a_labelled_kernel_runs_only_when_asked_for(register):
    register("leaky_relu", lambda x, alpha: x * alpha, dtype="float32", priority=9, label="linear")
    assert ops.leaky_relu(X, alpha=2).tolist() == [-2, 2]
    labelled = ops.registry.lookup("leaky_relu", label="linear")
    assert labelled(X, alpha=2).tolist() == [-2, 4]
    with pytest.raises(TypeError, match="this call is for cpu, float64"):
        labelled(X.astype(np.float64))


def test_an_ambiguous_registration_is_refused_at_once(register):
    with pytest.raises(ValueError, match=r"(?s)would match the same call.*generated.*negative"):
        register("relu", np.negative, dtype="float32")
    register("conv2d", print, dtype=["float16", "float32"], layout="NHWC", priority=1)
    register("conv2d", print, dtype="float32", layout="NCHW", priority=1)
    register("conv2d", print, dtype="float64", priority=1)
    with pytest.raises(ValueError, match="would match the same call"):
        register("conv2d", print, dtype="float16", priority=1)


def test_a_kernel_serves_any_device_after_the_arguments_are_checked(register):
    x = torch.ones(1, 1, 4, 4, device="meta")
    elsewhere = SimpleNamespace(shape=x.shape, dtype=x.dtype, device="npu:0")
    with pytest.raises(TypeError, match="max_pool2d: no kernel for device=npu"):
        ops.max_pool2d(elsewhere, window=2)
    register("max_pool2d", lambda x, window, **_: torch.max_pool2d(x, window), device="meta", layout="NCHW")
    assert ops.max_pool2d(x, window=2).shape == (1, 1, 2, 2)
    with pytest.raises(ValueError, match="start at 1"):
        ops.max_pool2d(x, window=0)
    with pytest.raises(TypeError, match=r"must give `y` as float32 of shape \(1, 1, 3, 3\)"):
        ops.max_pool2d(x, window=2, stride=1)


def test_a_kernel_may_update_and_never_hands_back_an_input(register):
    register("assign", lambda ref, value: np.copyto(ref, -value), priority=1)
    assert ops.assign(ops.Variable(), X).value.tolist() == [1, -2]
    register("relu", lambda x: x, priority=1)
    assert not np.shares_memory(ops.relu(X), X)
