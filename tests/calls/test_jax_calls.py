"""JAX's arrays on the CPU: eagerly, and under its transforms."""

import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opsmith import ops


def normal(*shape):
    return jnp.asarray(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def assert_close(got, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-4), got, expected)


def batch_norm(x, scale, offset):
    return (x - x.mean(0)) * jax.lax.rsqrt(x.var(0) + 0.5) * scale + offset


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_result_is_a_jax_array(dtype):
    for relu in ops.relu, jax.jit(ops.relu):
        y = relu(jnp.array([-1, 2], dtype))
        assert isinstance(y, jax.Array)
        assert (y.dtype, y.tolist()) == (dtype, [0, 2])
        assert relu(jnp.ones((0, 3), dtype)).shape == (0, 3)


def test_a_compiled_call_is_native_and_gives_the_bits_of_a_plain_one(own):
    x = normal(300, 1000).at[0].set(np.float32(1e-40))  # XLA's threads flush such numbers to zero
    function = jax.jit(lambda x: own.scale(x, 0.5))
    assert "callback" not in function.lower(x).as_text()
    assert_array_equal(np.asarray(function(x)).view(np.int32), own.scale(np.asarray(x), 0.5).view(np.int32))


def test_a_number_that_went_through_jit_takes_the_dtype_of_the_array(own):
    assert jax.jit(own.scale)(jnp.array([1, 2], jnp.int8), 3).tolist() == [3, 6]


@pytest.mark.parametrize(
    "transform", [jax.grad, lambda f, n: jax.jit(jax.grad(f, n)), lambda f, n: jax.grad(jax.checkpoint(f), n)]
)
def test_gradients_flow_through_a_call(transform):
    arguments = normal(6, 3), normal(3), np.ones(3, np.float32)
    ours = transform(lambda *a: (ops.relu(ops.batch_norm_training(*a, epsilon=0.5).y) ** 3).sum(), (0, 1))
    theirs = jax.grad(lambda *a: (jax.nn.relu(batch_norm(*a)) ** 3).sum(), (0, 1))
    assert_close(ours(*arguments), theirs(*arguments))


def test_vmap_makes_one_call_only_where_samples_are_kept_apart(own):
    images, rows, scale = normal(2, 1, 3, 4, 4), normal(2, 6, 3), normal(3)
    cases = [
        (lambda x: ops.max_pool2d(x, window=2), images, False),
        (jax.grad(lambda x: ops.relu(x).sum()), rows, False),
        (ops.relu, scale, False),
        (lambda x: ops.batch_norm_inference(x, scale, scale, scale, scale**2), rows, False),
        (lambda x: ops.batch_norm_training(x, scale, scale).y, rows, True),
        (lambda factor: own.scale(rows, factor), scale, True),
    ]
    for function, x, is_looped in cases:
        assert ("scan" in str(jax.make_jaxpr(jax.vmap(function))(x))) == is_looped
        assert_close(jax.jit(jax.vmap(function))(x), jnp.stack([function(each) for each in x]))
    per_sample = jax.vmap(jax.grad(lambda x, factor: own.scale(x, factor).sum(), 1), (1, None))
    assert_close(per_sample(rows[0], 2.0), rows[0].sum(0))


def test_32_bit_indices_serve_unless_jax_has_64(own):
    table, ids = normal(4, 2), jnp.array([3, 0, 3])
    for lookup in own.lookup, jax.jit(own.lookup):
        assert_array_equal(lookup(table, ids), table[ids])
        assert jax.grad(lambda table, f=lookup: f(table, ids).sum())(table)[:, 0].tolist() == [1, 0, 0, 2]
        with pytest.raises(
            (IndexError, ValueError, jax.errors.JaxRuntimeError), match="less than 4, but is 7"
        ):
            lookup(table, ids + 4).block_until_ready()
    assert jax.jit(own.first_greatest)(table) == own.first_greatest(table) == table.argmax()
    with jax.enable_x64():
        assert jax.jit(own.first_greatest)(table).dtype == np.int64
        with pytest.raises(TypeError, match="`ids` must be int64"):
            own.lookup(table, ids)


def test_a_compiled_function_keeps_a_prepared_ops_constants():
    x, scale = normal(6, 3), normal(3)
    prepared = ops.batch_norm_training.prepare(scale=scale, offset=np.ones(3, np.float32), epsilon=0.5)
    function = jax.jit(jax.value_and_grad(lambda x, f=prepared: (f(x).y ** 3).sum())).lower(x).compile()
    del prepared
    jax.clear_caches()
    gc.collect()
    assert_close(function(x), jax.value_and_grad(lambda x: (batch_norm(x, scale, 1) ** 3).sum())(x))


def test_a_registered_kernel_serves_a_compiled_call():
    kernel = ops.registry.register("relu", lambda x: abs(x), priority=1)
    try:
        assert jax.jit(lambda x: ops.relu(x))(jnp.array([-1.0, 2])).tolist() == [1, 2]
    finally:
        ops.registry.unregister(kernel)


def test_a_gradient_that_would_be_lost_raises(own):
    x, ones = normal(6, 3), jnp.ones(3)
    for function, message in [
        (lambda x: own.shifted(x[0], by=0), "shifted has no gradient"),
        (lambda x: ops.batch_norm_training(x, ones, ones).mean, "only `y` has a gradient, but `mean`"),
        (lambda x: ops.batch_norm_inference(x, ones, ones, x[0], ones), "with respect to `mean`"),
        (jax.grad(lambda x: ops.tanh(x).sum()), "second derivatives are not supported"),
    ]:
        with pytest.raises(TypeError, match=message):
            jax.grad(lambda x, f=function: f(x).sum())(x)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(ops.relu, (x,), (x,))


def test_nothing_is_written_in_place():
    x, array = jnp.ones(2), np.zeros(2, np.float32)
    for call in ops.assign, lambda x, y: ops.relu(y, out=x):
        for function in call, jax.jit(call), jax.vmap(call):
            with pytest.raises(TypeError, match="`(ref|out)` .* immutable"):
                function(x, x)
    with pytest.raises(TypeError, match="`ref` cannot be written in place"):
        jax.jit(lambda x: ops.assign(array, x))(x)
    assert ops.assign(array, x).tolist() == [1, 1]


@pytest.mark.full
def test_sharded_arrays_give_the_results_of_whole_ones(run_python):
    script = """
        import jax, jax.numpy as jnp, numpy as np
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from opsmith import ops

        jax.config.update("jax_num_cpu_devices", 2)
        x, scale = jnp.sin(jnp.arange(24.0)).reshape(8, 3), jnp.arange(3.0)
        loss = lambda x, scale: (ops.batch_norm_training(x, scale, scale).y ** 3).sum()
        mesh = jax.make_mesh((2,), ("d",), axis_types=(AxisType.Explicit,))
        split = jax.device_put(x, NamedSharding(mesh, P("d")))
        summed = lambda x, scale: jax.lax.psum(loss(x, scale), "d")
        each = jax.shard_map(summed, mesh=mesh, in_specs=(P("d"), P()), out_specs=P())
        halves = lambda scale: loss(x[:4], scale) + loss(x[4:], scale)
        np.testing.assert_allclose(jax.jit(jax.grad(each, 1))(split, scale), jax.grad(halves)(scale), 1e-5)
        whole = jax.grad(loss)(x, scale)
        assert ops.relu(jax.device_put(x, jax.devices()[1])).devices() == {jax.devices()[1]}
        with jax.set_mesh(mesh):
            np.testing.assert_allclose(jax.jit(jax.grad(loss))(split, scale), whole, 1e-5)
    """
    run_python(script)


def test_a_repeated_eager_call_gives_what_the_first_did(own):
    x, scale, ids = jnp.arange(12.0).reshape(4, 3) - 5, jnp.ones(3), jnp.array([2, 0])
    committed = jax.device_put(x, jax.devices()[-1])
    for turn in range(4):
        for array in x + turn, committed, x.astype(jnp.bfloat16), jnp.tile(x, (1000, 1)):
            y = ops.leaky_relu(array, alpha=turn / 2)
            np.testing.assert_array_equal(y, jax.nn.leaky_relu(array, turn / 2))
            assert (y.dtype, y.device, y.committed) == (array.dtype, array.device, array.committed)
        np.testing.assert_allclose(
            ops.batch_norm_training(x + turn, scale, np.asarray(scale)).mean, x.mean(0) + turn
        )
        (doffset,) = ops.batch_norm_training_grad(x + turn, x, scale, scale, wrt=("offset",))
        np.testing.assert_allclose(doffset, (x + turn).sum(0))
        np.testing.assert_array_equal(own.lookup(x + turn, ids), (x + turn)[ids])
    with pytest.raises(IndexError, match="lookup"):
        own.lookup(x, ids + 2)


def test_a_jax_without_its_quick_way_to_wrap_a_result_is_served_all_the_same(monkeypatch):
    monkeypatch.setattr("opsmith.ops._runtime.frameworks.xla.eager.xla_client", None)
    x = jnp.arange(-50.0, 53.0)
    for _ in range(3):
        assert_array_equal(ops.relu(x), np.maximum(x, 0))
