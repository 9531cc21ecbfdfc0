"""PyTorch's tensors on the CPU, and autograd."""

import itertools
import sys
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close

from opsmith import ops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
TURNS = range(3)  # the later ones take the shortcuts that the earlier have left


def leaf(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), requires_grad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_is_a_tensor_like_pytorchs_own(dtype):
    x = torch.randn(2, 3, 4, 5).to(dtype, memory_format=torch.channels_last)
    for _ in TURNS:
        y = ops.relu(x)
        assert torch.equal(y, x.relu()) and y.stride() == x.stride()
        assert y.untyped_storage().resizable() and x.untyped_storage().resizable() and not y._is_view()


def test_a_repeated_call_passes_the_tensors_themselves(own, monkeypatch):
    x, parameter = (
        torch.ones(2, 4, 4, 4).to(memory_format=torch.channels_last),
        torch.nn.Parameter(torch.ones(3)),
    )
    prepared, ids = own.lookup.prepare(table=torch.eye(3)), torch.arange(3)
    calls = [
        lambda: ops.relu(x, out=x),
        lambda: ops.relu(x[:, ::2]),
        lambda: ops.max_pool2d(x, window=2),
        lambda: own.scale(x, 2.0),
        lambda: prepared(ids),
        torch.no_grad()(lambda: ops.assign_add(parameter, np.ones(3, np.float32))),
        lambda: ops.relu(parameter).sum().backward(),
    ]
    for call in calls * 2:
        call()
    for package in (ops, own):
        dispatcher = sys.modules[f"{package.__name__}._runtime.calls.dispatch"].Dispatcher
        monkeypatch.setattr(dispatcher, "route", lambda *_: pytest.fail("took the general path"))
        monkeypatch.setattr(dispatcher, "run", lambda *_: pytest.fail("took the general path"))
    for call in calls:
        call()
    assert (parameter.tolist(), parameter.grad.tolist()) == ([4] * 3, [3] * 3)


def test_a_shortcut_is_not_taken_for_a_tensor_that_only_looks_alike():
    x = torch.tensor([-1.0, 2])
    misaligned = torch.frombuffer(bytearray(9), dtype=torch.float32, offset=1).copy_(x)
    for _ in TURNS:
        assert ops.relu(x).tolist() == ops.relu(misaligned).tolist() == [0, 2]
        assert ops.relu(x._neg_view()).tolist() == [1, 0]
        assert ops.relu(torch._efficientzerotensor(2)).tolist() == [0, 0]
        assert ops.relu(x.to("meta")).is_meta
        assert ops.relu(x.clone().requires_grad_()).requires_grad
        assert ops.relu(x[:0]).shape == (0,)


def test_kinds_may_mix_and_a_tensor_is_written_in_place():
    for _ in TURNS:
        tensor = torch.ones(2, 3).t()
        assert ops.assign_add(tensor, np.ones((3, 2), np.float32)) is tensor
        assert ops.relu(np.full((2,), 7, np.float32), out=tensor[0]).tolist() == [7, 7]
        assert tensor.tolist() == [[7, 7], [2, 2], [2, 2]]
        assert isinstance(ops.assign(ops.Variable(), tensor).value, torch.Tensor)
        memory = torch.arange(5.0)
        assert ops.relu(memory[:4], out=memory[1:]).tolist() == [0, 1, 2, 3]


def test_a_lazy_conjugate_is_read_and_written_as_its_values():
    for _ in TURNS:
        ref, value = torch.tensor([1 + 1j]), torch.tensor([2 + 3j])
        assert ops.assign_add(ref.clone(), value).tolist() == [3 + 4j]
        ops.assign_add(ref.conj(), value.conj())
        assert ref.tolist() == [3 + 4j]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_what_cannot_be_used_is_refused():
    x = torch.ones(2)
    for odd in x.to_sparse(), x.to(torch.float8_e4m3fn), torch.nested.nested_tensor([x, x]):
        with pytest.raises(TypeError, match="relu: `x` must be a dense tensor"):
            ops.relu(odd)
    with pytest.raises(TypeError, match="`value` must be on cpu, as `ref` is, but is on meta"):
        ops.assign(x, x.to("meta"))
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="its storage has been freed"):
        ops.relu(freed)
    with pytest.raises(ValueError, match="must not overlap itself"):
        ops.relu(x, out=torch.ones(1).expand(2))


def test_gradients_flow_through_a_call():
    leaves, dy = [leaf(6, 3), leaf(3), leaf(3)], torch.randn(6, 3)
    for epsilon in 1e-5, 0.5, 2.0:
        ours = ops.relu(ops.batch_norm_training(*leaves, epsilon=epsilon).y).mul_(2)
        theirs = F.batch_norm(leaves[0], None, None, *leaves[1:], training=True, eps=epsilon).relu() * 2
        assert_close(*(torch.autograd.grad(y, leaves, dy) for y in (ours, theirs)))


def test_the_gradient_of_a_sum_keeps_the_order_of_its_input():
    x = leaf(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    (dx,) = torch.autograd.grad(ops.relu(x).sum(), x)
    assert dx.stride() == x.stride() and torch.equal(dx, (x > 0).float())


def test_only_needed_gradients_are_computed_from_only_what_they_read(own, monkeypatch):
    gradient, calls = own.scale_grad._dispatcher, []
    monkeypatch.setattr(gradient, "quickly", lambda given: calls.append(given) or gradient.call(given))
    x = leaf(3)
    between = x + 1
    y, is_kept = own.scale(between, torch.tensor(2.0)), weakref.ref(between.untyped_storage())
    del between
    assert is_kept() is None
    y.sum().backward()
    assert x.grad.tolist() == [2] * 3
    _dy, x_given, *_, wrt, _out = calls[0]
    assert (wrt, x_given) == ("x", (3,))


def test_an_ndarray_among_the_inputs_may_change_before_the_backward_pass(own):
    for _ in TURNS:
        table, ids = leaf(3, 2), np.array([2, 2])
        y = own.lookup(table, ids)
        ids[:] = 0
        assert torch.autograd.grad(y.sum(), table)[0][:, 0].tolist() == [0, 0, 2]


def test_strided_inputs_are_read_afresh_whatever_the_default_device():
    with torch.device("meta"):
        for turn in range(5):
            x = torch.arange(6.0, device="cpu") - turn
            assert torch.equal(ops.relu(x[::2]), x[::2].relu())


def test_an_input_in_another_order_than_the_first_is_copied_rightly():
    for order in itertools.permutations(range(4)):
        for _ in TURNS:
            dy, x = torch.randn(2, 3, 1, 5), torch.empty_permuted((3, 3, 1, 5), order).normal_()
            assert torch.equal(ops.relu_grad(dy, x[1:]), dy * (x[1:] > 0))
            assert torch.equal(ops.relu_grad(dy, dense := x[1:].clone()), dy * (dense > 0))


def test_a_saved_output_serves_the_gradient():
    x = leaf(5)
    y = ops.tanh(x)
    assert [saved.data_ptr() for saved in y.grad_fn.saved_tensors] == [y.data_ptr()]
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (y, x.tanh())))


@pytest.mark.full
def test_a_saved_output_that_the_gradient_does_not_read_may_be_overwritten():
    x, w = leaf(1, 2, 3, 3), torch.ones(2, 2, 1, 1)
    ops.fused_conv2d(x, w).add_(1).sum().backward()
    assert x.grad.unique().tolist() == [2]


def test_checkpointing_recomputes_a_call():
    x = leaf(5)
    y = torch.utils.checkpoint.checkpoint(lambda x: ops.tanh(ops.relu(x)), x, use_reentrant=False)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (y, x.relu().tanh())))


def second_derivative(x):
    return torch.autograd.grad(ops.tanh(x).sum(), x, create_graph=True)[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, own: own.shifted(x[0], by=0), "shifted has no gradient: its spec has no `grad`"),
        (lambda x, own: ops.batch_norm_training(x, x[0], x[1]).mean, "only `y` has a gradient, but `mean`"),
        (lambda x, own: ops.batch_norm_inference(x, *x[:4]), "no gradient with respect to `mean`"),
        (lambda x, own: own.scale.prepare(x=x)(2.0), "with respect to `x`: `prepare` has copied it"),
        (lambda x, own: second_derivative(x), "second derivatives are not supported"),
        (lambda x, own: ops.tanh.vjp(x)[1](torch.ones(6, 3)), "second derivatives are not supported"),
    ],
)
def test_a_gradient_that_would_be_lost_raises(own, function, message):
    for _ in TURNS:
        x = leaf(6, 3)
        loss = function(x, own).sum() + x.sum()
        with pytest.raises(RuntimeError, match=message):
            loss.backward()


def test_a_prepared_parameter_is_noticed_after_calls_without_gradients(own):
    prepared, ids = own.lookup.prepare(table=leaf(3, 2)), np.arange(3)
    with torch.no_grad():
        assert not any(prepared(ids).requires_grad for _ in TURNS)
    assert prepared(ids).requires_grad


def test_a_result_that_has_no_gradient_may_be_used_without_one(own):
    x = leaf(6, 3)
    assert not own.first_greatest(x).requires_grad
    y, mean, _ = ops.batch_norm_training(x, torch.ones(3), torch.ones(3))
    (y * mean.detach()).sum().backward()
    assert x.grad.shape == x.shape


def test_a_call_that_cannot_be_recorded_is_refused_before_it_writes():
    x, out = leaf(3), torch.zeros(3)
    for _ in TURNS:
        with torch.no_grad():
            ops.assign(torch.zeros(3), x), ops.relu(x, out=torch.zeros(3))
        with pytest.raises(TypeError, match="`value` requires grad, but .* writes in place"):
            ops.assign(out, x)
        with pytest.raises(TypeError, match="`x` requires grad, but .* writes in place"):
            ops.relu(x, out=out)
        with pytest.raises(TypeError, match="`out` requires grad"):
            ops.relu(out, out=x)
        with pytest.raises(TypeError, match="`scale` requires grad, but the first input"):
            ops.batch_norm_training(np.ones((2, 3), np.float32), x, out)
    assert not out.any()


def test_forward_mode_is_refused():
    x = torch.ones(3)
    for _ in TURNS:
        ops.relu(x), ops.assign(x.clone(), x)
    with forward_ad.dual_level():
        assert ops.relu(x).tolist() == [1] * 3
        with pytest.raises(NotImplementedError, match="relu: forward-mode"):
            ops.relu(forward_ad.make_dual(x, x))
        with pytest.raises(TypeError, match="`value` has a tangent"):
            ops.assign(x.clone(), forward_ad.make_dual(x, x))


@pytest.mark.parametrize("write", [lambda x: ops.assign_add(x, x), lambda x: ops.relu(x, out=x)])
def test_pytorch_notices_a_write_to_a_tensor_that_it_saved(write):
    for _ in TURNS:
        parameter = torch.nn.Parameter(torch.ones(2))
        losses = (parameter * parameter).sum(), ops.relu(parameter).sum()
        with torch.no_grad():
            assert write(parameter) is parameter
        for loss in losses:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_calls_work_in_inference_mode():
    with torch.inference_mode():
        x = torch.ones(2)
        for _ in TURNS:
            ops.assign_add(x, ops.relu(x))
    assert x.tolist() == [8, 8]
