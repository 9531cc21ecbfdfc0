"""Which loops each form of math gets. The generated tests check what those loops compute."""

from pathlib import Path

import pytest

from opsmith import passes, spec, specs
from opsmith.render import cpu


def stages(inputs, outputs, math, extra="", gradient=False, turned=False):
    """Those for long rows, or with `turned` for short ones."""
    lines = "".join(f"  {line}\n" for line in math.split("; "))
    (op,) = spec.load_text(f"op: f\ninputs: {inputs}\noutputs: {outputs}\n{extra}\nmath: |\n{lines}")
    op = passes.gradient_op(op) if gradient else op
    lines = cpu.explain(passes.lower(op.instances[0].program).main)
    return [line.removeprefix("otherwise: ") for line in lines if ("suits_turning" in line) == turned]


def tensors(**dims):
    return {name: f"float32[{axes}]" for name, axes in dims.items()}


def test_neighbouring_axes_become_one_loop():
    assert stages(tensors(x="A, B, C"), tensors(y="A, B, C"), "y[a, b, c] = 2 * x[a, b, c]") == [
        "map: for abc in vectors (y)"
    ]


def test_a_stencil_runs_along_pixels_and_channels_together():
    math = "y[h, w, c] = fill(x[h, w + 1, c], 0) - x[h, w, c]"
    found = stages(tensors(x="H, W, C"), tensors(y="H, W, C"), math)
    assert found[-1] == "map: for h, wc in vectors (y)"


def test_a_row_is_finished_before_the_next_is_begun():
    math = "m[a] = max(x[a, b]); y[a, b] = x[a, b] - m[a]"
    (stage,) = stages(tensors(x="A, B"), tensors(y="A, B"), math)
    assert stage.startswith("reduction: for a (for b in vectors (")
    assert stage.endswith("for b in vectors (y))")


def test_a_channel_is_finished_before_the_next_is_begun():
    math = "m[c] = sum(x[a, c, b]); y[a, c, b] = x[a, c, b] - m[c]"
    (stage,) = stages(tensors(x="A, C, B"), tensors(y="A, C, B"), math)
    assert stage.startswith("reduction: for c (for a, b in vectors (")


def test_mean_and_variance_of_columns_take_one_pass():
    math = "m[b] = mean(x[a, b]); v[b] = mean((x[a, b] - m[b]) ** 2)"
    (stage,) = stages(tensors(x="A, B"), tensors(m="B", v="B"), math)
    assert stage.startswith("column reduction: A rows in parts")


def test_a_reader_of_other_rows_waits_for_all_of_them():
    math = "m[a] = sum(x[a, b]); y[a] = m[a] + m[A - 1 - a]"
    assert len(stages(tensors(x="A, B"), tensors(y="A"), math)) == 2


def test_vectors_pass_over_a_short_last_axis():
    found = stages(tensors(x="N, K"), tensors(y="N, K"), "y[n, k] = x[n, (k + 1) % 3]", "shapes: K = 3")
    assert found == ["map: for k, n in vectors (y)"]


@pytest.mark.parametrize("subscript", ["maximum(a - 1, 0)", "(a + 1) % A", "a // 2"])
def test_clamps_wraps_and_repeats_load_whole_vectors(subscript):
    assert stages(tensors(x="A"), tensors(y="A"), f"y[a] = -x[{subscript}]") == ["map: for a in vectors (y)"]


def test_a_gather_says_why_it_is_slow():
    (stage,) = stages(tensors(x="A"), tensors(y="A"), "y[a] = x[a * a % A]")
    assert "slow: the lanes of x are not evenly spaced" in stage


POOL = "attrs: {stride: int, window: int}\nshapes: |\n  assert stride > 0\n  R = window\n  O = I // stride\n"


def test_the_gradient_of_a_maximum_finds_it_in_the_same_stage():
    math = "y[n, o] = max(x[n, o * stride + r])"
    found = stages(tensors(x="N, I"), tensors(y="N, O"), math, POOL + "grad: {wrt: [x]}", gradient=True)
    assert found == ["transposed window: a pass for each of r, a block at a time (dx)"]


def test_the_gradient_of_a_weighted_window_visits_only_taps_that_divide():
    math = "y[o, c] = sum(x[o * stride + r, c] / (r + o + 1))"
    found = stages(tensors(x="I, C"), tensors(y="O, C"), math, POOL + "grad: {wrt: [x]}", gradient=True)
    assert any("for r_step" in stage for stage in found)


def test_a_reduction_of_column_sums_waits_for_them():
    math = "t[b, c] = sum(x[a, b, c]); y[b] = max(t[b, c])"
    assert len(stages(tensors(x="A, B, C"), tensors(y="B"), math)) == 2


def test_a_sum_waits_for_the_pass_that_reads_its_data_anyway():
    math = "m[b] = sum(x[a, b]); s[b] = sum(z[a, b]); t[b] = sum(z[a, b] * abs(x[a, b] - m[b]))"
    first, second = stages(tensors(x="A, B", z="A, B"), tensors(s="B", t="B"), math)
    assert "s_sum" in second
    assert "s_sum" not in first


def test_a_wide_window_runs_the_lanes_along_it():
    math = "y[n, o] = sum(x[n, o * stride + r] ** 2)"
    found = stages(tensors(x="N, I"), tensors(y="N, O"), math, POOL)
    assert "for r in vectors" in found[0]


def test_an_update_tests_each_subscript_that_it_reads_from_a_tensor():
    (op,) = spec.load_text(
        "op: f\ninputs: {t: 'float32[V]', ids: 'int64[N]'}\nupdates: [t]\nmath: t[ids[n]] += 1"
    )
    assert "simd.inside(" in cpu.render_module("f", {"schedule": passes.lower(op.instances[0].program).main})


def test_short_rows_are_turned_into_lanes():
    math = "m[a] = max(x[a, b]); y[a, b] = x[a, b] - m[a]"
    (stage,) = stages(tensors(x="A, B"), tensors(y="A, B"), math, turned=True)
    assert "for a in vectors (for b (m" in stage


def test_a_transposition_goes_through_tiles():
    (stage,) = stages(tensors(x="A, B"), tensors(y="B, A"), "y[b, a] = -x[a, b]")
    assert stage.endswith("with rows of x turned into lanes")


def test_a_copy_into_another_order_is_a_reorder():
    (stage,) = stages(tensors(x="A, B"), tensors(y="B, A"), "y[b, a] = x[a, b]")
    assert stage.startswith("reorder")


def test_a_window_s_mean_is_divided_as_it_is_stored():
    found = stages(tensors(x="N, I"), tensors(y="N, O"), "y[n, o] = mean(x[n, o * stride + r - 1])", POOL)
    assert found[-1] == "window: a pass for each of r, a block at a time (y)"


def test_a_window_s_terms_are_worked_out_once_for_each_element():
    math = "y[h, w] = max(exp(x[h + r, w + s]))"
    found = stages(
        tensors(x="I, J"), tensors(y="H, W"), math, "shapes: |\n  R = 3\n  S = 3\n  H = I - 2\n  W = J - 2"
    )
    assert [stage.split(":")[0] for stage in found] == ["map", "window"]


def test_a_weighted_sum_about_the_mean_shares_its_pass():
    math = "m[b] = mean(x[a, b]); y[b] = sum(w[a, b] * (x[a, b] - m[b]))"
    assert len(stages(tensors(x="A, B", w="A, B"), tensors(y="B"), math)) == 1


def test_the_gradient_of_a_nearest_neighbour_visits_only_the_winner():
    math = "d[n, k] = sum((x[n, e] - c[k, e]) ** 2); y[n] = min(d[n, k])"
    found = stages(tensors(x="N, E", c="K, E"), tensors(y="N"), math, "grad: {wrt: [x, c]}", gradient=True)
    assert any(stage.startswith("scatter: for n, e in vectors") for stage in found)
    assert not any("for k (dx" in stage for stage in found)


def test_the_gradient_of_resampling_does_not_search():
    shapes = "attrs: {size: int}\nshapes: |\n  assert I > 0\n  O = size\ngrad: {wrt: [x]}"
    found = stages(tensors(x="N, I"), tensors(y="N, O"), "y[n, o] = x[n, o * I // O]", shapes, gradient=True)
    assert found[-1].startswith("scatter: for n (for o (")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", ["max_pool3d", "max_pool2d_with_argmax", "avg_pool1d"])
def test_pooling_and_its_gradient_go_through_memory_once(layout, name):
    (op,) = (op for op in spec.load_specs(Path(specs.__file__).parent) if op.name == name)
    for each in (op, passes.gradient_op(op)):
        instance = next(instance for instance in each.instances if instance.layout == layout)
        *tables, last = cpu.explain(passes.lower(instance.program).main)
        assert "a block at a time" in last
        assert len(tables) == ("avg" in name)
