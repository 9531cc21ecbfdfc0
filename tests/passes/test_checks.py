"""Reads outside that nothing gives a meaning are found before a call writes anything."""

import numpy as np
import pytest

from opsmith import passes
from opsmith.ir.nodes import Const
from opsmith.ir.printing import Printer
from tests.passes.tiny import lines, lowered, run, tiny

LOOKUP = "table: T[V, D]; ids: int64[N] -> y: T[N, D]"
TABLE = np.arange(6.0).reshape(3, 2)


def test_a_check_loops_over_only_the_indices_involved():
    (check,) = lowered(tiny(LOOKUP, "y[n, d] = table[ids[n], d]")).checks
    assert lines(check.program)[0] == "violated_sum = sum(1, where=D > 0 and not 0 <= int(ids[n]) < V)"
    assert (check.size.name, [t.name for t in check.index_tensors]) == ("V", ["ids"])
    assert check.per_call


@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_index_is_reported_with_its_value(bad):
    with pytest.raises(IndexError, match=f": {bad}$"):
        run(tiny(LOOKUP, "y[n, d] = table[ids[n], d]"), TABLE, [0, bad])


def test_a_reduction_does_not_excuse_a_bad_index():
    with pytest.raises(IndexError):
        run(tiny("table: T[V, D]; ids: int64[N] -> y: T[D]", "y[d] = sum(table[ids[n], d])"), TABLE, [5])


@pytest.mark.parametrize(
    "value",
    [
        "fill(table[ids[n], d], 0)",
        "table[ids[n], d] if ids[n] >= 0 else 0",
        "table[ids[n], d] if look else 0",
    ],
)
def test_what_is_filled_or_not_selected_is_no_error(value):
    op = tiny(LOOKUP, f"y[n, d] = {value}", attrs="look: bool = false")
    np.testing.assert_array_equal(run(op, TABLE, [-1])["y"], [[0, 0]])


def test_a_term_that_is_left_out_is_not_checked():
    op = tiny("x: T[V]; ids: int64[N] -> y: T[]", "y = sum(x[ids[n + 1]], where=ids[n + 1] != 9)")
    assert run(op, [1.0, 2.0], [77, 1, 9])["y"] == 2


def test_a_scatter_is_checked():
    op = tiny("ref: T[V]; ids: int64[N] ->", "ref[ids[n]] += 1", updates=["ref"])
    np.testing.assert_array_equal(run(op, [0.0, 0.0], [1, 1])["ref"], [0, 2])
    with pytest.raises(IndexError):
        run(op, [0.0, 0.0], [2])


def test_a_subscript_of_sizes_is_settled_without_a_loop():
    op = tiny("x: T[I]; like: T[O] -> y: T[O]", "y[o] = x[o + 1]")
    (check,) = lowered(op).checks
    assert (Printer()(check.safe_if), check.per_call) == ("O < I", False)
    with pytest.raises(ValueError, match=r"x\[o \+ 1\]: 2"):
        run(op, np.ones(2), np.ones(2))


def test_a_float_attribute_is_checked_on_every_call():
    (check,) = lowered(tiny("x: T[I] -> y: T[I]", "y[i] = x[int(i * step)]", attrs="step: float")).checks
    assert check.per_call and not check.index_tensors and check.safe_if is Const(False)


def test_an_inexact_division_is_an_error():
    with pytest.raises(ValueError, match=": 1$"):
        run(tiny("x: T[I] -> y: T[I]", "y[i] = x[i / 2]"), np.ones(2))


def test_a_computed_subscript_is_checked_with_the_statements_that_compute_it():
    op = tiny("x: T[N] -> y: T[]", "k = argmax(x[n], where=x[n] > 0)\ny = x[k]")
    assert run(op, [1.0, 3.0])["y"] == 3
    with pytest.raises(IndexError, match=": -1$"):
        run(op, [-1.0])


def test_a_gradient_keeps_the_checks_of_reads_that_it_no_longer_makes():
    gradient = passes.gradient_op(
        tiny("x: T[N, C]; label: int64[N] -> y: T[N]", "y[n] = x[n, label[n]]", wrt=["x"])
    )
    with pytest.raises(IndexError):
        run(gradient, [1.0], np.ones((1, 3)), [3])
