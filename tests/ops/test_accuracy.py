"""The accuracy that ops promise by default."""

import math

import numpy as np
import pytest
from engines import DEVICES, LAYOUTS, Engine, assert_close, normal
from every_function import dimensions, every_function, plain, results, shapes_with, valid_call
from numpy.testing import assert_allclose

from opsmith import ops
from opsmith.testing.packages import import_package


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=LAYOUTS)
def engine(request, device):
    return Engine(device, request.param)


def statistics(engine, x):
    ones = np.ones(x.shape[1], np.float32)
    return engine.batch_norm_training(x, ones, ones)[1:]


def convolved(x, w):
    torch = pytest.importorskip("torch")
    return torch.nn.functional.conv2d(torch.tensor(x).double(), torch.tensor(w).double(), padding=1).numpy()


@pytest.mark.parametrize("shape", [(1, 1, 2**24), (2**12, 1, 2**12), (2**24, 1), (2**20, 1, 16)], ids=str)
def test_long_sums_are_blocked(device, shape):
    mean, _ = statistics(Engine(device), np.full(shape, 0.1, np.float32))
    assert_allclose(mean, 0.1, rtol=1e-6)


def test_a_long_window_sum_is_blocked(engine):
    assert_allclose(engine.avg_pool1d(np.full((1, 2, 2**22), 0.1, np.float32), window=2**22), 0.1, rtol=1e-6)


def test_long_contractions_are_blocked(device):
    x, w = np.full((2, 2**20), 0.1, np.float32), np.ones((3, 2**20), np.float32)
    assert_allclose(Engine(device).linear(x, w), 0.1 * 2**20, rtol=3e-5)


def test_long_parameter_gradients_are_blocked(engine):
    dy, x = np.full((16, 2, 256, 256), 0.1, np.float32), np.ones((16, 2, 256, 256), np.float32)
    w, bias = np.ones((2, 2, 1, 1), np.float32), np.ones(2, np.float32)
    _, dw, dbias = engine.conv2d_grad(dy, x, w, bias)
    assert_allclose(dw, 0.1 * 2**20, rtol=3e-5)
    assert_allclose(dbias, 0.1 * 2**20, rtol=1e-6)


@pytest.mark.parametrize("outlier_at", [None, 0, -1])
def test_variance_survives_a_large_mean_and_an_outlier(engine, outlier_at):
    (x,) = normal(0, (8, 3, 20_000))
    if outlier_at is None:
        x += 1e4
    else:
        x[outlier_at, :, outlier_at] = 1e4
    _, variance = statistics(engine, x)
    assert_allclose(variance, x.astype(np.float64).var(axis=(0, 2)), rtol=2e-6)


def test_layer_norm_at_a_large_mean(device):
    x = np.tile(np.float32([10000, 10001]), (3, 500))
    y = Engine(device).layer_norm(x, np.ones(1000, np.float32), np.zeros(1000, np.float32), epsilon=0)
    assert_allclose(y, np.tile([-1, 1], (3, 500)), rtol=1e-6)


def test_a_subtraction_is_not_distributed(engine):
    x = np.tile(np.float32([1e6, 1e6 + 1]), (1, 19, 20))
    scale, offset, mean, variance = (np.full(19, value, np.float32) for value in (0.3, 0, 1e6, 1))
    y = engine.batch_norm_inference(x, scale, offset, mean, variance, epsilon=0)
    assert_allclose(y, np.tile([0, 0.3], (1, 19, 20)), rtol=1e-6)


def test_batch_norm_gradient_at_a_large_mean(engine):
    dy, x = normal(0, (4, 3, 500), (4, 3, 500))
    x = np.round(x * 8) / 8
    x = np.concatenate([x[:2], -x[:2]])  # so that the mean is exactly the shift
    ones = np.ones(3, np.float32)
    expected = Engine("oracle").batch_norm_training_grad(dy, x, ones, ones)
    for got, wanted in zip(engine.batch_norm_training_grad(dy, x + 4096, ones, ones), expected, strict=True):
        assert_close(got, wanted, 1e-5)


@pytest.mark.parametrize("positive", [False, True])
def test_a_wide_convolution_is_within_its_bound(engine, positive):
    x, w = (np.abs(a) if positive else a for a in normal(0, (2, 256, 14, 14), (64, 256, 3, 3)))
    assert_close(engine.conv2d(x, w, padding=1), convolved(x, w), 3e-5)
    assert_close(engine.conv2d(x, w, padding=1, precise=True), convolved(x, w), 3e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e7, 1e4, 300])
def test_one_odd_pixel_disturbs_only_the_windows_that_hold_it(engine, value):
    x, w = normal(0, (2, 64, 28, 28), (64, 64, 3, 3))
    x[1, 5, 13, 9] = value
    y, expected = engine.conv2d(x, w, padding=1), convolved(x, w)
    touched = np.zeros(y.shape, bool)
    touched[1, :, 12:15, 8:11] = True
    assert_close(y[~touched], expected[~touched], 3e-5)
    assert_close(y[touched], expected[touched], 3e-5)


def _threaded_calls():
    x, dy, w, features, rows, matrix = normal(
        0, (4, 32, 28, 28), (4, 32, 28, 28), (32, 32, 3, 3), (32,), (3, 100_003), (300, 700)
    )
    last = np.ascontiguousarray(x.transpose(0, 2, 3, 1))
    return {
        "gelu": lambda: [ops.gelu(rows)],
        "softmax": lambda: [ops.softmax(rows)],
        "batch_norm": lambda: ops.batch_norm_training(x, features, features),
        "batch_norm_last": lambda: ops.batch_norm_training(last, features, features, axis=-1),
        "batch_norm_grad": lambda: ops.batch_norm_training_grad(dy, x, features, features),
        "layer_norm_grad": lambda: ops.layer_norm_grad(matrix, matrix, matrix[0], matrix[1]),
        "conv2d": lambda: [ops.conv2d(x, w, features, padding=1)],
        "conv2d_grad": lambda: ops.conv2d_grad(dy, x, w, features, padding=1),
        "linear": lambda: [ops.linear(matrix, matrix, matrix[:, 0])],
    }


def assert_same_bits(call, thread_counts):
    before, runs = ops.get_num_threads(), set()
    try:
        for threads in thread_counts:
            ops.set_num_threads(threads)
            runs.add(b"".join(y.tobytes() for y in call()))
    finally:
        ops.set_num_threads(before)
    assert len(runs) == 1


@pytest.mark.parametrize("name", _threaded_calls())
def test_bits_do_not_depend_on_threads(name):
    assert_same_bits(_threaded_calls()[name], (1, 2, 2, 3, 7))


@every_function
def test_bits_do_not_depend_on_threads_whichever_dimension_is_long(name):
    valid = valid_call(name)
    for dimension in dimensions(valid):
        if (shapes := shapes_with(valid, {dimension: 1201})) and max(map(math.prod, shapes.values())) < 1e6:
            inputs = dict(zip(shapes, map(np.abs, normal(0, *shapes.values())), strict=True))

            def call(inputs=inputs):
                arrays = {key: x.astype(valid.inputs[key].dtype) for key, x in inputs.items()}
                return results(plain(name, {**arrays, **valid.attributes}))

            assert_same_bits(call, (1, 3))


USERS_SPEC = """
op: moments
devices: [cpu]
inputs: {x: "float32[N, D]", shift: "float32[]", w: "float32[K, D]"}
outputs:
  overall: float32[]
  by_column: float32[D]
  spread: float32[D]
  excess: float32[N]
  projected: float32[N, K]
math: |
  overall = mean(x[n, d])
  by_column[d] = mean(x[n, d])
  spread[d] = mean((x[n, d] - by_column[d]) * (x[n, d] - by_column[d]))
  excess[n] = sum(x[n, d] - shift)
  projected[n, k] = sum((x[n, d] - shift) * w[k, d])
"""


def test_a_user_s_op_is_as_accurate(generate):
    moments = import_package(generate(USERS_SPEC).out).moments
    for shape in [(2**20, 16), (16, 2**20)]:
        got = moments(np.full(shape, 0.1, np.float32), 0, np.ones((1, shape[1]), np.float32))
        assert_allclose([got.overall, *got.by_column[-3:], got.excess[0] / shape[1]], 0.1, rtol=1e-6)
    x, w = normal(0, (5000, 70), (9, 70))
    x += 1e4
    x[0, :5] = 0  # outliers
    got, wide = moments(x, 1e4, w), x.astype(np.float64) - 1e4
    assert_allclose(got.spread, wide.var(0), rtol=2e-6)
    assert_close(got.excess[1:], wide.sum(1)[1:], 1e-6)
    assert_close(got.projected[1:], wide[1:] @ w.T, 3e-5)


def test_bits_do_not_depend_on_alignment():
    (memory,) = normal(0, (3 * 5 * 7001 + 16,))
    values, ones = memory[:-16].copy(), np.ones(5, np.float32)
    runs = set()
    for shift in range(16):
        x = memory[shift : shift + values.size]
        x[:] = values
        runs.add(b"".join(a.tobytes() for a in ops.batch_norm_training(x.reshape(3, 5, -1), ones, ones)))
    assert len(runs) == 1
