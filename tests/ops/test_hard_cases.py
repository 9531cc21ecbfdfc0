"""Small inputs that kernel libraries have got wrong, on each device and in each layout."""

import numpy as np
import pytest
from engines import DEVICES, LAYOUTS, Engine, target_for
from numpy.testing import assert_allclose, assert_array_equal

from opsmith import ops

INF, NAN = np.inf, np.nan


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def plain(device):
    return Engine(device)


@pytest.fixture(params=LAYOUTS)
def engine(request, device):
    return Engine(device, request.param)


def f32(values, *shape):
    array = np.array(values, np.float32)
    return array.reshape(shape) if shape else array


def ones(*shape):
    return np.ones(shape, np.float32)


def in_channels(row, channels=19):
    """A batch of one, with this row in each of enough channels to fill a vector and start the next."""
    return np.tile(f32(row), (1, channels, 1))


def test_variance_at_a_large_mean(engine):
    x = f32([10000, 10001, 10000, 10001], 2, 1, 2)
    _, mean, variance = engine.batch_norm_training(x, ones(1), ones(1))
    assert (mean, variance) == (10000.5, 0.25)


def test_mean_of_millions_of_equal_values(engine):
    _, mean, variance = engine.batch_norm_training(np.full((4, 2, 2**20), f32(0.1)), ones(2), ones(2))
    assert_allclose(mean, 0.1, rtol=1e-6)
    assert_allclose(variance, 0, atol=1e-14)


def test_an_empty_batch_leaves_the_running_statistics(engine):
    mean, variance = f32([1, 2, 3, 4, 5]), f32([6, 7, 8, 9, 10])
    y, new_mean, new_variance, *_ = engine.fused_batch_norm(ones(0, 5, 9), ones(5), ones(5), mean, variance)
    assert y.shape == (0, 5, 9)
    assert_array_equal([new_mean, new_variance], [mean, variance])


def test_one_value_per_channel(engine):
    offset = f32([1, -2, 3])
    results = engine.fused_batch_norm(f32([5, 6, 7], 1, 3, 1), ones(3), offset, ones(3), ones(3))
    assert_array_equal(results[0].ravel(), offset)
    assert all(np.isfinite(result).all() for result in results)


@pytest.mark.parametrize("shape", [(131072, 1), (2, 70000)])
def test_batch_norm_past_the_limits_of_a_grid(plain, shape):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32)
    y, mean, variance = plain.batch_norm_training(x, ones(shape[1]), ones(shape[1]))
    wide = x.astype(np.float64)
    assert_allclose(mean, wide.mean(0), atol=1e-6)
    assert_allclose(variance, wide.var(0), rtol=1e-6)
    assert_allclose(y, (wide - wide.mean(0)) / np.sqrt(wide.var(0) + 1e-5) + 1, atol=1e-6)


def test_relu_keeps_nan(plain):
    assert_array_equal(plain.relu(f32([NAN, -1, 2])), [NAN, 0, 2])


def test_fused_relu_keeps_nan(engine):
    x = f32([NAN, -1, 2], 1, 1, 1, 3)
    assert_array_equal(engine.fused_conv2d(x, ones(1, 1, 1, 1), activation="relu").ravel(), [NAN, 0, 2])
    one, zero = ones(1), f32([0])
    y, *_ = engine.fused_batch_norm(x, one, zero, zero, one, training=False, epsilon=0, activation="relu")
    assert_array_equal(y.ravel(), [NAN, 0, 2])


def test_softplus_and_elu_do_not_overflow(plain):
    assert_array_equal(plain.softplus(f32([20, 50, 100])), [20, 50, 100])
    assert plain.softplus_grad(ones(1), f32([100])) == 1
    assert plain.elu_grad(ones(1), f32([100])) == 1


def test_gelu_in_its_tails(plain):
    assert_allclose(plain.gelu(f32([-5, INF, -INF])), [-1.43326e-6, INF, 0], rtol=1e-5)
    assert_array_equal(plain.gelu(f32([INF, -INF]), approximate="tanh"), [INF, 0])


def test_max_pool_of_nan_and_negative_windows(engine):
    y = engine.max_pool1d(in_channels([NAN, 1, 1, NAN, -3, -2, -INF, -INF] * 9), window=2)
    assert_array_equal(y, in_channels([NAN, NAN, -2, -INF] * 9))


def test_ceil_mode_starts_no_window_outside(engine):
    x = np.arange(42, dtype=np.float32).reshape(1, 1, 6, 7)
    assert_array_equal(engine.max_pool2d(x, window=1, stride=2, ceil_mode=True), x[..., ::2, ::2])


def test_the_overhang_of_ceil_mode_is_not_counted(engine):
    y = engine.avg_pool1d(in_channels([1, 2, 3, 4, 5]), window=2, ceil_mode=True, count_include_pad=True)
    assert_array_equal(y, in_channels([1.5, 3.5, 5]))


def test_a_float16_average_does_not_saturate(engine):
    assert engine.avg_pool2d(np.ones((1, 1, 64, 64), np.float16), window=64) == 1


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("stride", [-1, 0])
def test_pooling_refuses_a_stride_below_one(engine, name, stride):
    with pytest.raises(ValueError, match="stride"):
        getattr(engine, name)(ones(1, 1, 4, 4), window=2, stride=stride)


def test_pooling_with_a_huge_dilation(engine):
    x, huge = in_channels([1, 2, 3, 4]), 2**31 - 1
    with pytest.raises(ValueError, match="max_pool1d"):
        engine.max_pool1d(x, window=2, dilation=huge)
    assert_array_equal(engine.max_pool1d(x, window=2, dilation=huge, padding=[(huge, 0)]), x[..., ::2])


def test_convolution_with_a_strided_filter(engine):
    w = np.arange(16, dtype=np.float32).reshape(4, 4)[::2, ::2]
    assert engine.conv2d(ones(1, 1, 2, 2), w[None, None]) == 20


@pytest.mark.parametrize("view", [slice(None, None, -1), slice(1, 1025)], ids=["reversed", "unaligned"])
def test_relu_of_a_view(view):
    x = np.random.default_rng(0).standard_normal(1030).astype(np.float32)
    assert_array_equal(ops.relu(x[view]), np.maximum(x[view], 0))


@pytest.mark.device
def test_relu_of_an_unaligned_view_on_a_gpu():
    target, x = target_for("cuda"), np.random.default_rng(0).standard_normal(1030).astype(np.float32)
    assert_array_equal(target.download(ops.relu(target.upload(x)[1:1025])), np.maximum(x[1:1025], 0))


def test_in_place_tail_is_computed_once(device):
    target = target_for(device)
    x = target.upload(np.full(17, -4, np.float32))
    ops.leaky_relu(x, alpha=0.5, out=x)
    assert_array_equal(target.download(x), np.full(17, -2))


def test_float32_is_not_tf32(engine):
    assert engine.conv2d(np.full((1, 64, 1, 1), f32(1 + 2**-12)), ones(1, 64, 1, 1)) == 64.015625


def test_more_than_two_to_the_31_elements(engine):  # it needs 3 GiB
    x = np.zeros((2049, 1, 1024, 1024), np.int8)
    x[-1, 0] = plane = np.random.default_rng(0).integers(-128, 128, (1024, 1024), np.int8)
    assert_array_equal(engine.relu(x)[-1, 0], np.maximum(plane, 0))
    assert_array_equal(engine.max_pool2d(x, window=2)[-1, 0], plane.reshape(512, 2, 512, 2).max(axis=(1, 3)))
