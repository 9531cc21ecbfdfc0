"""Faults that random specs found, each reduced to a small spec with a known answer."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opsmith import project_files
from opsmith.project import Project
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
op: picked_columns
inputs: {ids: "int64[O, P]", w: "float32[P, R]"}
outputs: {y: "float32[O, P]"}
math: y[o, p] = w[p, ids[o, p]]
grad: {wrt: [w]}
---
op: padded_tables
inputs: {x: "float32[B, N, C]", w: "float32[K, C]"}
outputs: {y: "float32[B, N, C]"}
math: y[b, n, c] = fill(w[b, c], x[b, n, c])
---
op: scaled_points
inputs: {x: "float32[N, 1, 3]", w: "float32[N, 3]"}
shapes: |
  I = 1
  J = 3
outputs: {y: "float32[N, I, J]"}
math: y[n, i, j] = x[n, i, j] * w[n, j]
---
op: unblocked
inputs: {x: "float32[A, H, L]", like: "float32[C]"}
attrs: {block: int}
outputs: {y: "float32[C, H]"}
math: y[c, h] = x[c // block, h, c % block]
---
op: slanted_lookup
inputs: {table: "float32[V, C, C]", ids: "int64[N]"}
outputs: {y: "float32[N, C]"}
math: y[n, c] = table[ids[n], c // 2, c]
---
op: slanted_window
inputs: {x: "float32[C, D, R]", w: "float32[B]"}
outputs: {y: "float32[C]"}
math: y[c] = max(w[b - r] + x[c, (b + r) // 2, r])
---
op: shifted_box
inputs: {x: "float32[A, B, C, D]"}
outputs: {y: "float32[A, B, C, D]"}
math: y[a, b, c, d] = fill(x[a + 1, b + 1, c + 1, d + 1], 0)
---
op: counted_batches
inputs: {x: "float32[N, A, C]", calls: "float32[]"}
updates: [calls]
shapes: R = 2
outputs: {y: "float32[N, C]"}
math: |
  calls += 1
  t[n, a, c] = max(x[n, a + r, c])
  y[n, c] = max(t[n, a, c])
---
op: spread_and_sums
inputs: {x: "float32[N, C]", z: "float32[A, B, H]", q: "float32[M, K, C]", mix: "float32[C, C]"}
outputs: {spread: "float32[C]", rows: "float32[A, B]", squares: "float32[A]", scaled: "float32[K, C]"}
math: |
  total[c] = sum(x[n, c])
  centre[c] = max(total[c2] + mix[c, c2]) / N
  rows[a, b] = sum(z[a, b, h])
  squares[a] = sum(z[a, b, h] * z[a, b, h])
  spread[c] = sum((x[n, c] - centre[c]) ** 2)
  scaled[k, c] = max(q[m, k, c] + spread[c])
---
op: halved_index
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
math: y[n] = x[int(n * 0.5)] ** 2
grad: {wrt: [x]}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    project = Project(folder / "specs", folder / "ops", None, None)
    project.specs.mkdir()
    (project.specs / "ops.yaml").write_text(SPECS, "utf-8")
    project_files.apply(project_files.find_changes(project.render()))
    return project


@pytest.fixture(scope="module")
def ops(project):
    return import_package(project.out)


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


def test_a_subscript_that_rounding_could_change_is_not_taken_for_a_kink(project):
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


def test_a_scatter_keeps_apart_the_rows_that_lie_side_by_side_in_its_subscripts(ops):
    ids, dy = np.int64([[0, 1, 1], [0, 0, 1]]), np.float32([[1, 2, 3], [4, 5, 6]])
    assert_array_equal(
        ops.picked_columns_grad(dy, ids, np.ones((3, 2), np.float32)), [[5, 0], [5, 2], [0, 9]]
    )


def test_a_gradient_is_registered_under_the_dtype_of_its_own_first_input(ops):
    assert ops.registry.lookup("picked_columns_grad", dtype="float32").op == "picked_columns_grad"


def test_a_table_is_not_read_past_its_last_row(ops):
    x, w = np.zeros((4000, 1, 1000), np.float32), np.ones((1, 1000), np.float32)
    assert_array_equal(ops.padded_tables(x, w).sum((1, 2)), [1000] + [0] * 3999)


def test_rows_too_short_for_vectors_take_their_tables(ops):
    y = ops.scaled_points(np.full((2, 1, 3), 2, np.float32), np.float32([[1, 2, 3], [4, 5, 6]]))
    assert_array_equal(y, [[[2, 4, 6]], [[8, 10, 12]]])


@pytest.mark.parametrize(("block", "count"), [(0, 3), (-2, 1)])
def test_a_reorder_takes_any_block_that_keeps_it_inside(ops, block, count):
    x = np.arange(1, 9, dtype=np.float32).reshape(2, 2, 2)
    assert_array_equal(ops.unblocked(x, np.ones(count, np.float32), block=block), [[1, 3]] * count)


def test_a_looked_up_row_need_not_be_straight(ops):
    table = np.arange(18, dtype=np.float32).reshape(2, 3, 3)
    assert_array_equal(ops.slanted_lookup(table, np.int64([1, 0])), [[9, 10, 14], [0, 1, 5]])


def test_a_row_beside_a_window_need_not_be_straight(ops):
    assert_array_equal(ops.slanted_window(np.float32([[[1, 2], [3, 4]]]), np.float32([10, 0])), [14])


def test_an_empty_slice_may_have_long_axes(ops):
    assert ops.shifted_box(np.empty((2, 1 << 40, 0, 3), np.float32)).shape == (2, 1 << 40, 0, 3)


def test_an_update_beside_a_large_batch_is_made_once(ops):
    calls = np.zeros((), np.float32)
    assert_array_equal(ops.counted_batches(np.ones((64, 256, 256), np.float32), calls), np.ones((64, 256)))
    assert calls == 1


def test_sums_that_a_stage_has_gathered_outlast_the_alternative_that_is_not_taken(ops):
    x, z, q, mix = (np.ones(shape, np.float32) for shape in [(2, 3), (1, 1, 1), (1, 2, 3), (3, 3)])
    results = ops.spread_and_sums(x, z, q, mix)
    assert_array_equal(results.scaled, np.full((2, 3), 1.5))
