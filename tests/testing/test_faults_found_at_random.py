"""Faults that random specs found, each reduced to a small spec with a known answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opsmith.testing import Suite, Variant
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
---
op: repeated_lookup
inputs: {table: "float32[V]", ids: "int64[N]", w: "float32[K]"}
outputs: {y: "float32[N]"}
math: y[n] = sum(table[ids[n]] * w[k])
grad: {wrt: [table]}
---
op: wrapped
inputs: {x: "float32[N]"}
attrs: {period: int}
outputs: {y: "float32[N]"}
math: y[n] = x[n % period]
grad: {wrt: [x]}
---
op: far_rows
inputs: {x: "float32[A, C]", w: "float32[A, R]"}
attrs: {shift: int}
outputs: {y: "float32[C]"}
math: y[c] = sum(x[a + r + shift, c] * w[a, r])
grad: {wrt: [w]}
---
op: gated
inputs: {x: "float32[N]", gate: "bool[V]", ids: "int64[N]"}
outputs: {y: "float32[]"}
math: y = sum(x[n + 1] if gate[ids[n]] else 0)
---
op: doubled_rows
inputs: {z: "complex64[C]", like: "float32[N]"}
outputs: {y: "complex64[N, C]"}
math: y[n, c] = z[c] + z[c]
---
op: totals
inputs: {x: "float32[N, C]", w: "float32[K]"}
outputs: {total: "float32[C]", total_merge: "float32[K]"}
math: |
  total[c] = sum(x[n, c])
  total_merge[k] = 2 * w[k]
---
op: halved_index
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
math: y[n] = x[int(n * 0.5)] ** 2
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


def test_a_long_sum_that_ends_in_a_scatter_is_blocked(ops):
    one, w = np.ones(1, np.float32), np.full(1 << 20, 0.1, np.float32)
    assert ops.repeated_lookup_grad(one, one, np.int64([0]), w)[0] == pytest.approx(0.1 * w.size, rel=1e-6)


def test_a_subscript_that_rounding_could_change_is_not_taken_for_a_kink(generate):
    project = generate(SPECS)
    for seed in range(5):
        Suite("halved_index", project.specs, project.out).check_derivation(Variant(seed=seed))


def test_a_gradient_takes_the_zero_divisor_that_its_op_takes(ops):
    x = np.float32([5, 6, 7])
    assert_array_equal(ops.wrapped(x, period=0), [5, 5, 5])
    assert_array_equal(ops.wrapped_grad(x, x, period=0), [18, 0, 0])


def test_a_contraction_whose_guard_comes_later_reads_nothing_outside(ops):
    x, w, dy = np.ones((3, 40), np.float32), np.ones((3, 2), np.float32), np.ones(40, np.float32)
    assert_array_equal(ops.far_rows_grad(dy, x, w, shift=1), [[40, 40], [40, 0], [0, 0]])
    assert_array_equal(ops.far_rows_grad(dy, x, w, shift=1 << 40), np.zeros((3, 2)))


@pytest.mark.parametrize("gate", [True, False])
def test_a_bad_index_is_an_error_whatever_lies_in_its_table(ops, gate):
    with pytest.raises(IndexError, match="but is 7"):
        ops.gated(np.ones(2, np.float32), np.full(3, gate), np.int64([0, 7]))


def test_a_complex_output_gets_no_tile_of_reals(ops):
    assert_array_equal(ops.doubled_rows(np.complex64([1j, 2]), np.ones(40, np.float32)), [[2j, 4]] * 40)


def test_a_tensor_may_be_named_like_a_part_of_another_stage(ops):
    total, doubled = ops.totals(np.ones((3, 2), np.float32), np.ones(1, np.float32))
    assert (total.tolist(), doubled.tolist()) == ([3, 3], [2])
