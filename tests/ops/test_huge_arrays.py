"""More than 2^31 elements: in a long batch, and along one axis. Each test needs up to 9 GiB.

The inputs are zeros but for their ends. Pages that are only read take no memory.
"""

import math

import numpy as np
import pytest
from engines import assert_close, normal
from every_function import results

from opsmith import ops
from opsmith.testing.packages import import_package

pytestmark = pytest.mark.full

HALF = np.float16
ENOUGH = 2**31 + 2**21
W, FEATURES = normal(1, (4, 4, 3, 3), (4,), dtype=HALF)
ROW, MATRIX = normal(2, (1024,), (8, 1024), dtype=HALF)
WIDE, POSITIVE = FEATURES.astype(np.float32), np.ones(4, np.float32)


def ending_in(end, length, axis=0):
    """Zeros, and then `end`."""
    array = np.zeros((*end.shape[:axis], length, *end.shape[axis + 1 :]), end.dtype)
    np.moveaxis(array, axis, 0)[-end.shape[axis] :] = np.moveaxis(end, axis, 0)
    return array


# The shape of one item of the batch, and a call. A gradient takes the same array as `dy` and as `x`.
BATCHED = {
    "gelu": ((1024,), ops.gelu),
    "softmax": ((1024,), ops.softmax),
    "softmax_grad": ((1024,), lambda x: ops.softmax_grad(x, x)),
    "softmax down columns": ((32, 32), lambda x: ops.softmax(x, axis=1)),
    "layer_norm_grad": ((1024,), lambda x: ops.layer_norm_grad(x, x, *[ROW.astype(np.float32)] * 2)),
    "linear": ((1024,), lambda x: ops.linear(x, MATRIX)),
    "linear_grad": ((1024,), lambda x: ops.linear_grad(x[:, :8], x, MATRIX)[:2]),
    "batch_norm_inference_grad": (
        (4, 256),
        lambda x: ops.batch_norm_inference_grad(x, x, WIDE, WIDE, WIDE, POSITIVE),
    ),
    "avg_pool2d NHWC": ((8, 8, 16), lambda x: ops.avg_pool2d(x, window=3, padding=1, layout="NHWC")),
    "max_pool2d_grad": ((4, 32, 32), lambda x: ops.max_pool2d_grad(x[..., :8, :8], x, window=4)),
    "conv2d": ((4, 64, 64), lambda x: ops.conv2d(x, W, FEATURES, padding=1)),
    "conv2d_grad": ((4, 64, 64), lambda x: ops.conv2d_grad(x, x, W, FEATURES, padding=1)),
    "to_channels_last": ((32, 32), ops.to_channels_last),
}


@pytest.mark.parametrize("name", BATCHED)
def test_the_last_items_of_a_huge_batch_are_right(name):
    item, call = BATCHED[name]
    (end,), count = normal(0, (2, *item), dtype=HALF), ENOUGH // math.prod(item)
    for y, wanted in zip(results(call(ending_in(end, count))), results(call(ending_in(end, 3))), strict=True):
        assert_close(y[[0, -2, -1]] if len(y) == count else y, wanted, 2e-3)


# Calls on one channel of one item, whose results at the end do not depend on how many zeros came before.
ALONG_AN_AXIS = {
    "relu": ops.relu,
    "assign_add": lambda x: ops.assign_add(x, x),
    "max_pool1d": lambda x: ops.max_pool1d(x, window=3, stride=1, padding=1),
    "max_pool1d_grad": lambda x: ops.max_pool1d_grad(x[..., 31::32], x, window=32),
    "avg_pool1d_grad": lambda x: ops.avg_pool1d_grad(x[..., 7::8], x.shape, window=8),
    "avg_pool1d NWC": lambda x: ops.avg_pool1d(x.mT, window=32, layout="NWC").mT,
    "pad": lambda x: ops.pad(x.ravel(), low=-3, high=2, value=7),
    "conv1d": lambda x: ops.conv1d(x, W[:1, :1, 0], stride=2, padding=1),
    "from_blocked": lambda x: ops.from_blocked(x.reshape(1, -1, 16), channels=x.size),
    "linear": lambda x: ops.linear(x[0], x[0]),
}


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
def test_the_end_of_a_huge_axis_is_right(name):
    (end,), call = normal(0, (1, 1, 256), dtype=HALF), ALONG_AN_AXIS[name]
    wanted = call(ending_in(end, 512, axis=2))
    assert_close(call(ending_in(end, ENOUGH, axis=2))[..., -wanted.shape[-1] :], wanted, 2e-3)


@pytest.mark.parametrize("shape", [(1, 1, ENOUGH), (ENOUGH // 32, 32)], ids=str)
def test_statistics_count_every_element(shape):
    x, ones = np.zeros(shape, HALF), np.ones(shape[1], np.float32)
    x.flat[-1], count = 1024, ENOUGH // shape[1]
    y, mean, variance = ops.batch_norm_training(x, ones, 0 * ones, epsilon=0)
    np.testing.assert_allclose([mean[-1], variance[-1]], [1024 / count, 1024**2 / count], rtol=1e-6)
    np.testing.assert_allclose(y.flat[-1], math.sqrt(count), rtol=1e-3)


def test_an_argmax_past_two_to_the_31(generate):
    text = 'op: peak\ninputs: {x: "int8[N]"}\noutputs: {at: "int64[]"}\nmath: at = argmax(x[n])\n'
    x = ending_in(np.int8([1, 5, 5, 2]), ENOUGH)
    assert import_package(generate(text).out).peak(x) == ENOUGH - 3


ROWS = """
op: exchange_rows
inputs: {table: "int8[V, D]", ids: "int32[N]", rows: "int8[N, D]"}
outputs: {old: "int8[N, D]"}
updates: [table]
math: |
  old[n, d] = table[ids[n], d]
  table[ids[n], d] += rows[n, d]
"""


def test_an_index_tensor_reaches_past_two_to_the_31(generate):
    end = np.arange(-64, 64, dtype=np.int8).reshape(2, 64)
    table = ending_in(end, ENOUGH // 64)
    old = import_package(generate(ROWS).out).exchange_rows(table, np.int32([-2, -1]) + len(table), end)
    np.testing.assert_array_equal([old, table[-2:]], [end, 2 * end])
