"""Ops as operators of `torch.library`: compilers, transforms, subclasses and tensors without data."""

import importlib
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from operator_calls import Recorder, opcheck
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from opsmith import ops

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")

TIMES = """
op: times
devices: [cpu]
inputs:
  x: float32[N]
outputs:
  y: float32[N]
math: |
  y[n] = {factor} * x[n]
grad:
  wrt: [x]
"""


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True} | options)


def channels_last(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def test_operators_pass_opcheck(own):
    x, scale = channels_last(2, 3, 4, 4).requires_grad_(), torch.ones(3, requires_grad=True)
    opcheck(ops.relu, x)
    opcheck(ops.max_pool2d, x.detach(), window=2, padding=[(0, 1), 0])
    opcheck(own.scale, scale, 2.0)
    opcheck(own.scale_grad, torch.ones(3), (3,), 2.0, wrt="x")
    opcheck(own.momentum_step, *torch.ones(3, 5).unbind(), rate=0.5)


def test_a_schema_declares_what_is_written(own):
    assert str(own.momentum_step.torch_operator()._schema).partition("(")[2] == (
        "Tensor(a0!) weight, Tensor(a1!) velocity, Tensor gradient, float rate, bool use_locking, "
        "str _prepared) -> ()"
    )


def test_the_very_first_use_of_an_op_may_be_compiled(run_python):
    script = """
        import sys
        from opsmith import ops
        assert "torch" not in sys.modules
        import torch
        x = torch.tensor([-1.0, 2], requires_grad=True)
        torch.compile(lambda x: 3 * ops.relu(x), backend="aot_eager", fullgraph=True)(x).sum().backward()
        print(x.grad.tolist())
    """
    assert run_python(script) == "[0.0, 3.0]\n"


def test_one_graph_serves_every_size_with_the_strides_of_eager_mode():
    counter = CompileCounterWithBackend("aot_eager")
    pool = compiled(lambda x: ops.max_pool2d(ops.relu(x), window=2), backend=counter, dynamic=True)
    for shape in (2, 3, 8, 6), (5, 4, 9, 11):
        x = channels_last(*shape)
        assert_close(pool(x), F.max_pool2d(x.relu(), 2), check_stride=True)
    assert counter.frame_count == 1
    assert ops.max_pool2d(x.to("meta"), window=2).stride() == pool(x).stride()


def test_a_size_may_depend_on_data(own):
    x = torch.randn(6, 3, requires_grad=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled(lambda x: own.scale(x[x[:, 0] > 0], 2.0))(x).sum().backward()
    assert_close(x.grad, 2.0 * (x[:, :1] > 0).expand(6, 3))


def test_an_exported_program_has_symbolic_attributes(own):
    class Tail(torch.nn.Module):
        def forward(self, x):
            return own.shifted(x, by=1, count=x.shape[0] - 1)

    program = torch.export.export(Tail(), (torch.ones(5),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    assert program.module()(torch.arange(4.0)).tolist() == [1, 2, 3]


def test_a_compiled_call_may_return_a_result_that_has_no_gradient():
    x, scale = torch.randn(6, 3, requires_grad=True), torch.randn(3, requires_grad=True)
    result = compiled(ops.batch_norm_training)(x, scale, scale, epsilon=1e-3)
    expected = F.batch_norm(x, None, None, scale, scale, training=True, eps=1e-3)
    losses = [y.pow(3).sum() for y in (result.y, expected)]
    assert_close(*(torch.autograd.grad(loss, (x, scale), retain_graph=True) for loss in losses))
    with pytest.raises(RuntimeError, match="only `y` has a gradient, but `mean`"):
        result.mean.sum().backward()


def test_updates_out_gradients_and_prepared_ops_compile(own, plans_built):
    lookup = own.lookup.prepare(table=torch.eye(3))

    def step(weight, velocity, ids):
        dfactor, dx = own.scale_grad(lookup(ids), weight, 2.0, wrt=("factor", "x"))
        updated = own.momentum_step(weight, velocity, dx, rate=0.5)
        return ops.relu(updated.weight, out=velocity), dfactor

    ours, theirs = ((torch.full((2, 3), 0.5), torch.ones(2, 3), torch.tensor([2, 0])) for _ in range(2))
    expected, problems = step(*theirs), plans_built(own)
    result = compiled(step)(*ours)
    assert_close((result, ours), (expected, theirs))
    assert result[0] is ours[1]
    assert not [problem for problem in problems if "table" in problem.arguments and not problem.constants]


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_call_that_cannot_join_a_graph_is_made_outside_it():
    total, array = ops.Variable(torch.ones(2)), np.array([-1, 2], np.float32)

    def function(x):
        ops.assign_add(total, x)
        return x + torch.from_numpy(ops.relu(array))

    assert compiled(function, fullgraph=False)(torch.ones(2)).tolist() == [1, 3]
    assert total.value.tolist() == [2, 2]


@pytest.mark.filterwarnings("error:Dynamo")
def test_a_bad_call_is_refused_while_it_is_compiled():
    with pytest.raises(RuntimeError, match="max_pool2d: an argument is wrong"):
        compiled(lambda x: ops.max_pool2d(x, window=2.5))(torch.ones(3))
    with pytest.raises(RuntimeError, match="max_pool2d: `x` must have 4 axes"):
        compiled(lambda x: ops.max_pool2d(x, window=2))(torch.ones(3))
    with pytest.raises(TypeError, match="`value` requires grad"):
        compiled(ops.assign, fullgraph=False)(torch.ones(3), torch.ones(3, requires_grad=True))


def test_a_users_kernel_gives_the_strides_that_were_traced():
    kernel = ops.registry.register("relu", lambda x: np.ascontiguousarray(abs(x)), priority=1)
    try:
        x = channels_last(2, 3, 4, 4)
        assert_close(compiled(ops.relu)(x), x.abs(), check_stride=True)
    finally:
        ops.registry.unregister(kernel)


def test_packages_with_the_same_ops_and_the_same_name_stay_apart(generate, monkeypatch):
    x, functions = torch.ones(2, requires_grad=True), []
    for factor in 2, 3:
        project = generate(TIMES.format(factor=factor))
        monkeypatch.syspath_prepend(project.out.parent)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        functions.append(importlib.import_module("kernels").times)
        assert functions[-1](x).tolist() == torch.autograd.grad(functions[-1](x), x, x)[0].tolist()
        for name in [name for name in sys.modules if name.partition(".")[0] == "kernels"]:
            if factor == 2:
                del sys.modules[name]
    assert functions[0].torch_operator() is not functions[1].torch_operator()
    with Recorder():
        assert [function(x).tolist() for function in functions] == [[2, 2], [3, 3]]


def test_an_operators_name_changes_with_what_a_trace_would_record(own, monkeypatch):
    digest = importlib.import_module(f"{own.__name__}._runtime.frameworks.pytorch.operators")._digest
    op = own.scale._dispatcher
    names, (instance, *others) = [digest(op)], op.signature.instances
    for changes in {"wrt": ("x",)}, {"instances": [replace(instance, shapes=lambda s: s.N), *others]}:
        with monkeypatch.context() as patch:
            patch.setattr(op, "signature", replace(op.signature, **changes))
            names.append(digest(op))
    assert len(set(names)) == 3 and own.scale.torch_operator().name().endswith(digest(op))


def test_transforms_give_pytorchs_results(own):
    x, factors = torch.randn(4, 3), torch.arange(4.0)

    def loss(x):
        return ops.relu(x).square().sum()

    assert_close(torch.vmap(torch.func.grad(loss), 1, 1)(x), 2 * x.relu())
    assert_close(compiled(torch.func.grad(loss))(x), 2 * x.relu())
    assert_close(torch.func.jacrev(ops.relu)(x), torch.func.jacrev(torch.relu)(x))
    assert_close(torch.func.functionalize(ops.relu)(x), x.relu())
    assert_close(torch.vmap(own.scale, (None, 0))(x[0], factors), factors[:, None] * x[0])
    assert_close(torch.vmap(own.first_greatest)(x), x.argmax(1))
    assert torch.vmap(own.first_greatest)(x[:0]).shape == (0,)
    assert_close(torch.vmap(ops.assign_add, (0, None))(x.clone(), x[0]), x + x[0])
    with Recorder() as recorder:
        torch.vmap(ops.relu)(x)
    assert len(recorder.calls) == 1


def test_transforms_that_cannot_be_followed_raise():
    x = torch.randn(3)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(ops.relu, (x,), (x,))
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.func.jacrev(torch.func.jacrev(ops.tanh))(x)
    with pytest.raises(ValueError, match="`ref` is updated, so must be batched"):
        torch.vmap(ops.assign_add, (None, 0))(x[0], x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_no_shortcut_hides_a_call_from_what_watches():
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.tensor([-1.0, 2])
    for _ in range(2):
        assert ops.relu(x).tolist() == [0, 2]
        for traced in make_fx(lambda x: ops.relu(x))(x), torch.jit.trace(lambda x: ops.relu(x), x):
            assert traced(-x).tolist() == [1, 0]
        with torch.autograd.profiler.profile() as profile:
            ops.relu(x)
        assert any("relu" in event.name for event in profile.function_events)


def test_subclasses_modes_and_the_profiler_see_an_operator():
    class Tagged(torch.Tensor):
        pass

    x = torch.tensor([-1.0, 2])
    for _ in range(2):
        ops.relu(x)
    assert type(ops.relu(x.as_subclass(Tagged))) is Tagged
    with torch.overrides.BaseTorchFunctionMode():
        assert ops.relu(x).tolist() == [0, 2]
    with torch.autograd.profiler.profile() as profile:
        ops.relu(x)
    assert ops.relu.torch_operator().name() in [event.name for event in profile.function_events]


@pytest.mark.full
def test_inductor_compiles_a_training_step():
    x = channels_last(2, 4, 8, 8)
    leaves = [tensor.requires_grad_() for tensor in (channels_last(6, 4, 3, 3), torch.ones(6), torch.ones(6))]

    def ours(w, scale, offset):
        y = ops.batch_norm_training(ops.conv2d(x.sin(), w, padding=1), scale, offset).y
        return ops.max_pool2d(ops.relu(y) + 1, window=2).square().mean()

    def theirs(w, scale, offset):
        y = F.batch_norm(F.conv2d(x.sin(), w, padding=1), None, None, scale, offset, training=True)
        return F.max_pool2d(y.relu() + 1, 2).square().mean()

    functions = compiled(ours, backend="inductor"), theirs
    assert_close(*(torch.autograd.grad(function(*leaves), leaves) for function in functions))


def test_prepared_ops_that_look_alike_compile_apart():
    x = torch.tensor([-1.0, 2])
    step = torch.compile(lambda op, x: op(x) + 1, backend="aot_eager", fullgraph=True)
    for alpha in 0.5, 2.0:
        layer = ops.batch_norm_inference.prepare(
            scale=torch.full((2,), alpha), offset=x * 0, mean=x * 0, variance=x * 0 + 1, epsilon=0.0, axis=0
        )
        assert step(layer, x).tolist() == [1 - alpha, 1 + 2 * alpha]
    for alpha in 0.5, 2.0:
        prepared = ops.leaky_relu.prepare(alpha=alpha)
        assert step(prepared, x).tolist() == [1 - alpha, 3]
        assert torch.compile(prepared, backend="aot_eager", fullgraph=True)(x).tolist() == [-alpha, 2]
