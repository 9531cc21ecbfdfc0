"""PyTorch's and JAX's arrays on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from opsmith import ops


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_result_is_the_kind_of_array_that_the_first_input_is(dtype):
    tensor = ops.relu(torch.tensor([-1, 2], dtype=getattr(torch, dtype)))
    assert (tensor.dtype, tensor.tolist()) == (getattr(torch, dtype), [0, 2])
    array = ops.relu(jnp.array([-1, 2], dtype))
    assert isinstance(array, jax.Array)
    assert (array.dtype, array.tolist()) == (dtype, [0, 2])


def test_kinds_may_mix_and_a_tensor_is_written_in_place():
    tensor = torch.ones(2, 3).t()
    assert ops.assign_add(tensor, jnp.ones((3, 2))) is tensor
    assert ops.relu(np.full((2,), 7, np.float32), out=tensor[0]).tolist() == [7, 7]
    assert tensor.tolist() == [[7, 7], [2, 2], [2, 2]]
    assert isinstance(ops.assign(ops.Variable(), tensor).value, torch.Tensor)


def test_a_channels_last_tensor_gives_one():
    x = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    y = ops.max_pool2d(x, window=2)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(y, torch.nn.functional.max_pool2d(x, 2))


def test_a_lazy_conjugate_is_read_and_written_as_its_values():
    ref, value = torch.tensor([1 + 1j]), torch.tensor([2 + 3j])
    ops.assign_add(ref.conj(), value.conj())
    assert ref.tolist() == [3 + 4j]


def test_what_cannot_be_used_is_refused():
    with pytest.raises(TypeError, match="assign: `ref` must be writable, but is a JAX array"):
        ops.assign(jnp.ones(2), jnp.ones(2))
    with pytest.raises(TypeError, match="relu: `x` must be a dense tensor"):
        ops.relu(torch.ones(2).to_sparse())
    with pytest.raises(TypeError, match="`value` must be on cpu, as `ref` is, but is on meta"):
        ops.assign(torch.ones(2), torch.ones(2, device="meta"))
    with pytest.raises(ValueError, match="must not overlap itself"):
        ops.relu(torch.ones(2), out=torch.ones(1).expand(2))


def test_gradients_flow_through_a_call():
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(6, 3), (3,), (3,)]]
    dy = torch.randn(6, 3)
    ours = ops.relu(ops.batch_norm_training(*leaves).y)
    theirs = torch.nn.functional.batch_norm(leaves[0], None, None, *leaves[1:], training=True).relu()
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, dy) for y in (ours, theirs)))


def test_a_gradient_is_never_dropped_in_silence():
    x, feature = torch.randn(6, 3, requires_grad=True), torch.ones(3)
    with pytest.raises(TypeError, match="`value` requires grad, but .* writes in place"):
        ops.assign(torch.ones(6, 3), x)
    with pytest.raises(RuntimeError, match="no gradient with respect to `mean`"):
        ops.batch_norm_inference(x, feature, feature, x[0], feature).sum().backward()
    with pytest.raises(RuntimeError, match="only `y` has a gradient"):
        ops.batch_norm_training(x, feature, feature).mean.sum().backward()


def test_a_parameter_is_updated_under_no_grad_and_pytorch_notices():
    parameter = torch.nn.Parameter(torch.ones(2))
    loss = (parameter * parameter).sum()
    with torch.no_grad():
        assert ops.assign_add(parameter, parameter) is parameter
    assert parameter.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
