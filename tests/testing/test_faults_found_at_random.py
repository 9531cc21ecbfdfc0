"""Faults that random specs found, each reduced to a small spec with a known answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opsmith.testing.packages import import_package

SPECS = """\
op: total_lookup
inputs: {table: "float32[V]", ids: "int64[R]", shift: "float32[N]"}
outputs: {y: "float32[N]"}
math: y[n] = sum(table[ids[r]]) + shift[n]
grad: {wrt: [table]}
---
op: squashed_shift
inputs: {x: "float32[N]", like: "float32[R]"}
outputs: {y: "float32[R, N]"}
math: y[r, n] = like[r] + exp(fill(x[n + r - 1], 0))
---
op: dead_arm
inputs: {x: "float32[N]", like: "float32[B]"}
attrs: {flag: bool}
outputs: {y: "float32[]"}
math: |
  low = min((exp(sin(like[b])) if flag else x[n]) * (n + b))
  y = low * low
grad: {wrt: [x]}
"""


@pytest.fixture
def ops(generate):
    return import_package(generate(SPECS).out)


def test_a_gradient_does_not_scatter_at_subscripts_that_no_term_used(ops):
    empty, table, ids = np.ones(0, np.float32), np.ones(3, np.float32), np.int64([1 << 40, -(1 << 40)])
    assert_array_equal(ops.total_lookup_grad(empty, table, ids, empty), [0, 0, 0])


def test_a_scatter_starts_from_zero_on_every_call(ops):
    ones, table, ids = np.ones(2, np.float32), np.ones(3, np.float32), np.int64([2, 0, 2])
    for _ in range(3):
        assert_array_equal(ops.total_lookup_grad(ones, table, ids, ones), [2, 0, 4])


def test_a_function_of_a_filled_read_is_not_tabulated_without_its_fill(ops):
    y = ops.squashed_shift(np.full(2, -np.inf, np.float32), np.zeros(3, np.float32))
    assert_array_equal(y, [[1, 0], [0, 0], [0, 1]])


def test_an_arm_that_flags_rule_out_needs_no_temporary(ops):
    x, like = np.float32([5, -2]), np.zeros(2, np.float32)
    assert_array_equal(ops.dead_arm_grad(np.float32(1), x, like, flag=False), [0, -16])
    assert_array_equal(ops.dead_arm_grad(np.float32(1), x, like, flag=True), [0, 0])
