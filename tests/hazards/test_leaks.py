"""Nothing that a call leaves behind outlives the cache of plans."""

import contextlib
import gc
import sys

import numpy as np
import pytest

from opsmith import ops
from opsmith.ops._runtime.calls import dispatch

# Python's cache of attributes keeps some thousands of names alive.
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def ones(*shape):
    return np.ones(shape, np.float32)


def refused(size):
    with contextlib.suppress(ValueError):
        ops.max_pool2d(ones(1, 1, 2, size), window=3 + size)


LINEAR = ops.linear.prepare(w=ones(40, 50))
CALLS = {
    "plain": lambda size: ops.leaky_relu(ones(size), alpha=1 / size),
    "copied": lambda size: ops.relu(ones(size)[::-1], out=ones(size, 2)[:, 0]),
    "refused": refused,
    "variable": lambda size: ops.assign(ops.Variable(), ones(size)),
    "vjp": lambda size: ops.relu.vjp(ones(size))[1](ones(size)),
    "prepared anew": lambda size: ops.max_pool2d.prepare(window=2)(ones(1, 1, 2, size)),
    "contraction": lambda size: ops.conv2d(ones(1, 2, 3, size), ones(2, 2, 3, 3), padding=1),
    "packed": lambda size: LINEAR(ones(size, 50)),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_with_ever_new_shapes_keep_no_more_objects(name, monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_PLANS", 1)
    call, count = CALLS[name], 100

    def blocks_after(sizes):
        for size in sizes:
            call(size)
        gc.collect()
        clear_caches()
        return sys.getallocatedblocks()

    before = blocks_after(range(5000, 5000 + count))
    assert blocks_after(range(5000 + count, 5000 + 2 * count)) - before < count // 2
