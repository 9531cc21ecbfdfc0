"""The plan cache, its keys, prepared ops and the cost of importing."""

import inspect
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opsmith import ops
from opsmith.ops._runtime.calls.shortcuts import Shortcuts


def key_of(*arguments):
    return Shortcuts([]).key_of(arguments)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_keys_differ_whenever_plans_may():
    x = ones(4, 4)
    arrays = [x, x.T, x[:2], x[::2], x[::-1], x.ravel(), x[None], x.view(np.int32), x.astype(">f4"), ones()]
    others = [None, 0, 1, -1, 256, False, True, 1.0, "", "a", "a\0", "abcdefgh", "abcdefghi", "é"]
    nested = [(), [], (1,), (True,), (1, 2), ((1,), 2), ((1, 2),), (x,), (None,)]
    values = [*arrays, *others, *nested]
    keys = [key_of(), *map(key_of, values), *(key_of(a, b) for a in values for b in values)]
    assert None not in keys
    assert len(set(keys)) == len(keys)
    assert key_of(x, 0.5, "same", [1]) == key_of(x + 1, 2.5, "".join("same"), [1])


def test_other_values_have_no_key():
    endless = []
    endless.append(endless)
    for value in [
        np.float16(1),
        ones(2).view(np.recarray),
        2**55,
        -(2**70),
        "\ud800",
        "a" * 5000,
        endless,
        {},
    ]:
        assert key_of(1, (value,)) is None


def test_a_new_float_needs_no_new_plan(own, plans_built):
    weight, velocity, gradient = ones(13), 0 * ones(13), ones(13)
    problems = plans_built(own)
    for rate in (1.0, 2.0, 4, np.float32(8)):
        velocity[:] = 0
        own.momentum_step(weight, velocity, gradient, rate=rate)
    assert len(problems) == 1
    assert weight.tolist() == [-14] * 13


def test_a_repeated_call_takes_the_shortcut(own, monkeypatch):
    x, table, ids = ones(2, 4, 4, 4), ones(3, 2), np.arange(3)
    prepared, variable = ops.max_pool2d.prepare(window=2), ops.Variable(ones(3))
    step, gradient = own.momentum_step.prepare(rate=0.5), ops.tanh_grad.prepare()
    leaky, earlier = ops.leaky_relu.prepare(), ops.batch_norm_training(x, ones(4), ones(4))
    calls = [
        lambda: ops.relu(x, out=x),
        lambda: ops.relu(x[:, ::2]),
        lambda: ops.relu_grad(x, x),
        lambda: ops.max_pool2d(x, window=[2, 2], padding="same"),
        lambda: ops.batch_norm_training(x, ones(4), ones(4), out=(x.copy(), ones(4), ones(4))),
        lambda: ops.batch_norm_training(x, ones(4), ones(4), out=(None, ones(4), None)),
        lambda: ops.batch_norm_training(x, ones(4), ones(4), out=earlier),
        lambda: ops.leaky_relu(x, alpha=2),
        lambda: leaky(x, alpha=np.float32(0.5)),
        lambda: ops.max_pool2d(x, window=np.int64(2)),
        lambda: ops.assign_add(variable, ones(3)),
        lambda: own.scale(x, 2.0),
        lambda: own.lookup_grad(table, table.shape, ids),
        lambda: prepared(x),
        lambda: gradient(x, x.shape, y=x),
        lambda: step(ones(2), ones(2), ones(2)).velocity,
    ]
    for call in calls:
        call()
    for package in (ops, own):
        dispatcher = sys.modules[f"{package.__name__}._runtime.calls.dispatch"].Dispatcher
        monkeypatch.setattr(dispatcher, "settings", lambda *_: pytest.fail("took the general path"))
    assert [call() for call in calls][-1].tolist() == [1.5, 1.5]


def test_a_prepared_op_heeds_its_keywords_on_every_call(own):
    x, shifted, scaled = (
        np.arange(4, dtype=np.float32),
        own.shifted.prepare(count=2),
        own.scale_grad.prepare(),
    )
    leaky = ops.leaky_relu.prepare()
    for turn in range(3):
        assert shifted(x, by=turn).tolist() == shifted(by=turn, x=x).tolist() == [turn, turn + 1]
        assert shifted(x, by=1, step=2).tolist() == [1, 3] and shifted(x, step=1, by=2).tolist() == [2, 3]
        assert scaled(x, factor=float(turn), x=x + 1, wrt="x").tolist() == (turn * x).tolist()
        assert leaky(-x, alpha=float(turn)).tolist() == (-turn * x).tolist()


def test_the_cache_is_bounded_and_threads_may_share_it(monkeypatch):
    dispatcher = ops.relu._dispatcher
    monkeypatch.setattr(sys.modules[type(dispatcher).__module__], "MAX_PLANS", 8)

    def is_right(size):
        x = np.arange(size % 50, dtype=np.float32) - 9
        return np.array_equal(ops.relu(x), np.maximum(x, 0))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(600)))
    assert len(dispatcher.shortcuts.by_key) <= 8 + 4


def test_a_plain_call_sees_new_contents_and_a_prepared_one_keeps_its_own(own):
    table, ids = np.eye(2, dtype=np.float32), np.array([1])
    prepared = own.lookup.prepare(table=table)
    own.lookup(table, ids)
    table *= 5
    for _ in range(2):
        assert own.lookup(table, ids).tolist() == [[0, 5]]
        assert prepared(ids).tolist() == prepared(ids=ids).tolist() == [[0, 1]]
        assert prepared(np.array([0, 0])).tolist() == [[1, 0], [1, 0]]
        out = ones(1, 2)
        assert prepared(ids, out=out) is out


def test_a_prepared_op_serves_both_memory_orders():
    numbers = np.random.default_rng(0)
    x, w = (numbers.standard_normal(shape, np.float32) for shape in [(2, 3, 5, 5), (4, 3, 1, 2)])
    prepared, expected = ops.conv2d.prepare(w=w), ops.conv2d(x, w)
    for view in (x, np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)) * 2:
        np.testing.assert_allclose(prepared(view), expected, rtol=1e-5, atol=1e-5)


def test_a_prepared_op_updates_the_very_array_that_it_was_given():
    total = ones(2)
    add = ops.assign_add.prepare(ref=total)
    assert add(ones(2)) is add(ones(2)) is total
    assert total.tolist() == [3, 3]


def test_a_prepared_op_checks_its_arguments():
    with pytest.raises(TypeError, match="max_pool2d: prepare takes x, window, .*, not 'size'"):
        ops.max_pool2d.prepare(size=2)
    with pytest.raises(TypeError, match="`window` must be an integer"):
        ops.max_pool2d.prepare(window=2.5)
    pool, x = ops.max_pool2d.prepare(window=2), ones(1, 1, 4, 4)
    assert "window" not in inspect.signature(pool).parameters
    assert pool(x, stride=1).shape == (1, 1, 3, 3)
    for call in (pool, lambda: pool(x, x), lambda: pool(x, window=3), lambda: ops.max_pool2d.prepare()(x)):
        with pytest.raises(TypeError, match="max_pool2d, prepared: "):
            call()


def test_a_warm_call_imports_no_compiler_or_framework(run_python):
    ops.relu(ones(3))
    script = """
        import sys
        from opsmith import ops
        assert "numpy" not in sys.modules
        import numpy
        ops.relu(numpy.ones(3, "float32"))
        print(*sys.modules)
    """
    loaded = run_python(script).split()
    assert not {"numba", "yaml", "jinja2", "pydantic", "torch", "jax", "cuda"} & set(loaded)
    assert [name for name in loaded if "._ops." in name or ".cuda" in name or "._cuda" in name] == [
        "opsmith.ops._ops.relu"
    ]


def test_a_float_that_a_plan_depends_on_is_part_of_the_key():
    key_of = Shortcuts([1]).key_of
    values = [0.0, -0.0, 1.0, np.float32(1), np.float32(2), np.float64(3), 1, 2, None]
    assert len({key_of((0.5, value)) for value in values} - {None}) == len(values)
    assert key_of((0.5, 2.0)) == key_of((1.5, 2.0))


def test_a_shortcut_keeps_no_reference_and_passes_errors_on(own):
    x, table, ids, out = ones(2, 4), ones(3, 2), np.arange(3), (None, ones(4), None)
    scale = ones(4)

    def call():
        ops.batch_norm_training(x, scale, scale, out=out)
        ops.relu(x[:, 1:].T)
        own.lookup(table, ids)
        with pytest.raises(IndexError):
            own.lookup(table, ids + 1)
        return [sys.getrefcount(each) for each in (x, scale, out, out[1], ids)]

    call()
    assert call() == [call() for _ in range(20)][-1]
    results = [weakref.ref(y) for y in ops.batch_norm_training(x, scale, scale)]
    results += [weakref.ref(y) for y in ops.batch_norm_training(x, scale, scale)]
    assert not any(result() is not None for result in results)
