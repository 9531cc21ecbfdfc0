"""A tiny op, and the normal form that it lowers to."""

import numpy as np
import pytest

from opsmith import passes
from opsmith.ir.nodes import Role, walk
from opsmith.schedule.contraction import Contraction, find_contractions
from tests.passes.tiny import lines, lowered, run, tiny


def normal_form(*args, **keys):
    return lines(lowered(tiny(*args, **keys)).main)


def test_a_reduction_leaves_out_terms_that_read_outside():
    assert normal_form("x: T[I]; w: T[R] -> y: T[I]", "y[i] = sum(x[(i + r) / 2] * w[r])") == [
        "y_sum[i] = sum(x[(i + r) / 2] * w[r], where=(i + r) % 2 == 0 and 0 <= (i + r) / 2 < I)",
        "y[i] = y_sum[i]",
    ]


def test_an_unselected_arm_and_fill_drop_no_term():
    math = "y = sum(fill(x[i + 1], 7) + (x[i - 1] if a[i] > 0 else 0))"
    assert normal_form("x: T[I]; a: T[I] -> y: T[]", math)[0] == (
        "y_sum = sum(where(0 <= i + 1 < I, x[i + 1], 7) + where(a[i] > 0, x[i - 1], 0),"
        " where=not a[i] > 0 or 0 <= i - 1 < I)"
    )


def test_a_guard_that_always_holds_is_not_emitted():
    assert (
        normal_form("x: T[I] -> y: T[]", "y = max(x[I - 1 - i] * x[i])")[0]
        == "y_max = max(x[I - i - 1] * x[i])"
    )


def test_a_guard_outlives_the_read_that_it_came_from():
    op = tiny("x: T[I] -> y: T[]", "y = sum(x[i + 1] ** 0)")
    assert run(op, np.zeros(4))["y"] == 3


def test_a_mean_counts_over_only_the_indices_that_its_guards_test():
    assert normal_form("x: T[N, I, C]; w: T[R] -> y: T[N, I]", "y[n, i] = mean(x[n, i + r, c])")[1:] == [
        "y_count[i] = sum(1.0, where=0 <= i + r < I)",
        "y[n, i] = y_sum[n, i] / (y_count[i] * C)",
    ]


def test_outputs_are_never_read_back():
    assert normal_form(
        "x: T[N, C] -> m: T[N]; y: T[N, C]", "m[n] = max(x[n, c])\ny[n, c] = x[n, c] - m[n]"
    ) == [
        "m_max[n] = max(x[n, c])",
        "m[n] = m_max[n]",
        "y[n, c] = x[n, c] - m_max[n]",
    ]


def test_per_feature_factors_are_multiplied_once_and_the_subtraction_stays():
    math = "y[n, c] = (x[n, c] - m[c]) / sqrt(v[c]) * s[c]"
    assert normal_form("x: T[N, C]; m: T[C]; v: T[C]; s: T[C] -> y: T[N, C]", math) == [
        "y_factor[c] = s[c] / sqrt(v[c])",
        "y[n, c] = (x[n, c] - m[c]) * y_factor[c]",
    ]


def test_a_position_is_computed_as_written():
    math = "y[o] = x[int((o + 0.5) * I / O)]"
    assert normal_form("x: T[I]; like: T[O] -> y: T[O]", math) == [math]


def test_equal_statements_merge_and_dead_ones_go():
    math = """
        a[n] = sum(x[n, c])
        b[n2, c2] = sum(x[n2, c])
        dead[n] = max(x[n, c])
        y[n, c] = a[n] * b[n, c]
    """
    assert normal_form("x: T[N, C] -> y: T[N, C]", math) == [
        "a[n] = sum(x[n, c])",
        "y[n, c] = a[n] * a[n]",
    ]


def test_a_statement_runs_only_under_the_flags_that_need_it():
    math = "y[n, c] = x[n, c] - (max(x[n, c2]) if centre else 0)"
    assert (
        normal_form("x: T[N, C] -> y: T[N, C]", math, attrs="centre: bool")[0]
        == "y_max[n] = max(x[n, c2]) if centre"
    )


def test_a_feature_that_is_switched_off_costs_no_table():
    math = "t[n, c] = exp(x[n, c]) if warp else x[n, c]\ny[n, k] = sum(t[n, c] * w[k, c])"
    assert normal_form("x: T[N, C]; w: T[K, C] -> y: T[N, K]", math, attrs="warp: bool")[:2] == [
        "t_computed[n, c] = exp(x[n, c]) if warp",
        "y_sum[n, k] = sum(where(warp, t_computed[n, c], x[n, c]) * w[k, c])",
    ]


def test_an_expensive_value_that_two_passes_share_is_stored():
    assert normal_form("x: T[N] -> y: T[N]", "z = sum(exp(x[n]))\ny[n] = exp(x[n]) / z") == [
        "z_exp[n] = exp(x[n])",
        "z = sum(z_exp[n])",
        "y[n] = z_exp[n] / z",
    ]


def test_an_expensive_function_of_a_window_is_computed_once_per_element():
    assert (
        normal_form("x: T[I]; w: T[R] -> y: T[I]", "y[i] = sum(exp(x[i + r]) * w[r])")[0]
        == "y_exp[i2] = exp(x[i2])"
    )


def test_a_value_with_its_own_guard_is_not_tabulated():
    op = tiny("x: T[I]; w: T[R] -> y: T[I, R]", "y[i, r] = cos(fill(x[i + r - 1], 0))")
    np.testing.assert_allclose(run(op, [np.pi], [0.0, 0.0])["y"], [[1, -1]])


def test_no_table_is_larger_than_the_data():
    math = "y[m, p] = sum(exp(a[m, k] * b[k, n]) * c[n, p])"
    main = lowered(tiny("a: T[M, K]; b: T[K, N]; c: T[N, P] -> y: T[M, P]", math)).main
    assert max(len(statement.target.dims) for statement in main.statements) == 2


@pytest.mark.parametrize(
    "term", ["q[i, d] * k[j, d] * scale", "-q[i, d] * k[j, d] / 3", "q[i, d] ** 2 * k[j, d]"]
)
def test_a_contraction_is_left_with_two_loads(term):
    op = tiny("q: T[I, D]; k: T[J, D] -> y: T[I, J]", f"y[i, j] = tanh(sum({term}))", attrs="scale: float")
    contraction = find_contractions(lowered(op).main)[-1]
    assert isinstance(contraction, Contraction) and contraction.is_sum_of_products and contraction.epilogue


def test_temporaries_take_the_memory_order_of_the_data():
    math = "t[c, n] = sum(x[n, h, c])\ny[n, h, c] = x[n, h, c] * t[c, n]"
    assert normal_form("x: T[N, H, C] -> y: T[N, H, C]", math)[0] == "t[n, c] = sum(x[n, h, c])"


def test_a_half_power_keeps_its_meaning():
    op = tiny("x: T[N] -> y: T[N]; z: T[N]", "y[n] = x[n] ** 0.5\nz[n] = x[n] ** -0.5")
    assert "**" not in "".join(lines(lowered(op).main))
    result = run(op, [4, -0.0, -np.inf, np.inf, -1])
    np.testing.assert_array_equal(result["y"], [2, 0, np.inf, np.inf, np.nan])
    np.testing.assert_array_equal(result["z"], [0.5, np.inf, 0, 0, np.nan])


@pytest.mark.parametrize(
    "step", ["{t}[i] * {t}[i] + {t}[i]", "fill({t}[i - 1], 0) + fill({t}[i + 1], 0) * {t}[i]"]
)
def test_long_chains_stay_small(step):
    chain = [f"t{k + 1}[i] = {step.format(t=f't{k}')}" for k in range(40)]
    op = tiny("t0: T[I] -> y: T[I]", "\n".join([*chain, "y[i] = t40[i]"]), wrt=["t0"])
    for each in (op, passes.gradient_op(op)):
        statements = lowered(each).main.statements
        assert sum(len(list(walk(*statement.exprs))) for statement in statements) < 3000
    assert len(passes.gradient_op(op).math) < 30_000


def test_an_update_is_written_last():
    op = tiny("ref: T[N] -> y: T[N]", "old[n] = ref[n]\nref[n] += 1\ny[n] = ref[n] * old[n]", updates=["ref"])
    assert lowered(op).main.statements[-1].target.role is Role.UPDATE
    assert run(op, [2.0])["y"] == 6


def test_a_schedule_can_inline_more():
    main = lowered(tiny("x: T[N] -> y: T[N]", "e[n] = exp(x[n])\nz = sum(e[n])\ny[n] = e[n] / z")).main
    assert lines(passes.inline(main, [main.statements[0].target])) == [
        "z = sum(exp(x[n]))",
        "y[n] = exp(x[n]) / z",
    ]


@pytest.mark.parametrize(
    ("centre", "is_own_mean"),
    [
        ("mean(x[n, c])", True),
        ("sum(x[n, c2]) / C", True),
        ("sum(x[n, c]) / N", False),
        ("mean(abs(x[n, c]))", False),
        ("mean(x[n, c], where=c > 0)", False),
    ],
)
def test_moments(centre, is_own_mean):
    op = tiny("x: T[N, C] -> v: T[N]", f"m[n] = {centre}\nv[n] = sum((x[n, c] - m[n]) ** 2)")
    assert (lines(passes.moments(lowered(op).main))[0] == "v_sum[n] = deviation(x[n, c])") == is_own_mean


def test_moments_of_masked_terms():
    math = "m = mean(x[n], where=x[n] > 0)\nv = sum((x[n] - m) ** 2, where=x[n] > 0)"
    main = lowered(tiny("x: T[N] -> v: T[]", math)).main
    assert lines(passes.moments(main))[0] == "v_sum = deviation(x[n], where=x[n] > 0)"


def test_a_new_index_keeps_clear_of_symbols():
    op = tiny(
        "x: T[I] -> y: T[O]", "y[o] = x[o // 2] * o ** q", attrs="q: float", shapes="O = 2 * I", wrt=["x"]
    )
    assert "[2 * i + q_2]" in lines(lowered(passes.gradient_op(op)).main)[-2]


def test_a_scattered_update_is_read_back_unrounded():
    math = "ref[ids[n]] += x[n]\ny[v] = ref[v] * 2"
    assert normal_form("ref: T[V]; ids: int64[N]; x: T[N] -> y: T[V]", math, updates=["ref"]) == [
        "new_ref_change[int(ids[n])] += x[n] where 0 <= int(ids[n]) < V",
        "y[v] = (ref[v] + new_ref_change[v]) * 2",
        "new_ref[v] = ref[v] + new_ref_change[v]",
    ]
