"""Which statements are contractions, and that users' own ops of that form come out right."""

from pathlib import Path

import numpy as np
import pytest

from opsmith import passes, spec
from opsmith.render.cpu import explain
from opsmith.schedule.contraction import Contraction, find_contractions

SPECS = Path(__file__).with_name("specs")


def contractions(math):
    """Of an op with the inputs a[B, M, K], c[B, K, N] and v[K], whose output y is what the math defines."""
    subscripts = math.splitlines()[-1].partition("[")[2].partition("]")[0].upper()
    lines = "\n  ".join(math.splitlines())
    inputs = "inputs:\n  a: float32[B, M, K]\n  c: float32[B, K, N]\n  v: float32[K]"
    (op,) = spec.load_text(f"op: f\n{inputs}\noutputs:\n  y: float32[{subscripts}]\nmath: |\n  {lines}\n")
    steps = find_contractions(passes.lower(op.instances[0].program).main)
    return [step for step in steps if isinstance(step, Contraction)]


def groups(found):
    return [
        "".join(index.name for index in group)
        for group in (found.batch, found.rows, found.columns, found.depth)
    ]


def test_a_batched_product_and_its_epilogue():
    (found,) = contractions("y[b, n, m] = tanh(sum(a[b, m, k] * c[b, k, n]))")
    assert groups(found) == ["b", "m", "n", "k"]
    assert found.is_sum_of_products and found.result.target.name == "y"


def test_the_operand_with_windows_is_on_the_left():
    (found,) = contractions("y[b, m, n] = sum(v[k] * a[b, m, n + k - 1])")
    assert found.left.read.tensor.name == "a" and found.left.subscripts[-1].is_guarded
    assert groups(found) == ["", "bmn", "", "k"]


@pytest.mark.parametrize(
    "value",
    ["sum(abs(a[b, m, k] - c[b, k, n]))", "min(a[b, m, k] + c[b, k, n])", "max(a[b, m, k] * c[b, k, n])"],
)
def test_other_terms_may_not_be_padded_with_zeros(value):
    (found,) = contractions(f"y[b, m, n] = {value}")
    assert not found.is_sum_of_products


def test_a_product_that_leaves_out_zeros_has_a_mask():
    (found,) = contractions("y[b, m, n] = sum(a[b, m, k] * c[b, k, n] if c[b, k, n] != 0 else 0)")
    assert getattr(found, found.mask).read.tensor.name == "c" and not found.is_sum_of_products


def test_a_total_with_two_readers_is_stored():
    scores = "s[b, m, n] = sum(a[b, m, k] * c[b, k, n])"
    math = f"{scores}\np[b, m] = max(s[b, m, n])\ny[b, m, n] = s[b, m, n] - p[b, m]"
    (found,) = contractions(math)
    assert found.epilogue is None and found.result.target.name == "s"


@pytest.mark.parametrize(
    "math",
    [
        "y[b, m] = sum(a[b, m, k] * v[k])",
        "y[b, m, n] = sum(a[b, m, k] * c[b, k, n], where=k <= m)",
        "y[b, m, n] = prod(a[b, m, k] * c[b, k, n])",
        "y[b, m, n] = sum(a[b, m, k * k] * c[b, k, n])",
    ],
)
def test_what_is_left_to_the_loop_nests(math):
    assert not contractions(math)


def random(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


def test_each_of_these_specs_has_a_contraction():
    for op in spec.load_specs(SPECS):
        stages = "\n".join(explain(passes.lower(op.instances[0].program).main))
        assert "contraction" in stages or "Fourier" in stages, op.name


@pytest.mark.parametrize(("length", "depth"), [(1, 1), (7, 5), (70, 64)])
def test_causal_scores(own, length, depth):
    q, k, slope = random((2, length, 3, depth), (2, length, 3, depth), 3)
    distance = np.arange(length)[:, None] - np.arange(length)
    scores = np.einsum("blhd,bmhd->bhlm", q, k) * 0.25 - slope[:, None, None] * distance
    expected = np.where(distance >= 0, scores, -np.inf)
    np.testing.assert_allclose(own.causal_scores(q, k, slope, scale=0.25), expected, atol=1e-4)


@pytest.mark.parametrize(("points", "centres", "depth"), [(1, 1, 1), (50, 3, 19), (13, 40, 700)])
def test_distances_with_a_transposed_epilogue(own, points, centres, depth):
    x, c, limit = random((points, depth), (centres, depth), (points, centres))
    expected = np.abs(x[:, None] - c).sum(-1) > limit + 1.13 * depth
    np.testing.assert_array_equal(own.is_far(x, c, limit + np.float32(1.13 * depth)), expected.T)


@pytest.mark.parametrize(("length", "taps"), [(1, 1), (5, 9), (1000, 3), (300, 101)])
def test_a_flipped_centred_filter(own, length, taps):
    x, h = random((3, length), taps)
    expected = [np.convolve(row, h)[taps // 2 :][:length] for row in x]
    np.testing.assert_allclose(own.smooth(x, h), expected, atol=1e-4)


def test_a_nan_stays_out_of_the_lags_that_exclude_it(own):
    (x,) = random((9, 20))
    x[0, 1] = np.nan
    expected = np.stack([x[:, : 20 - lag] @ x[:, lag:].T for lag in range(4)], axis=-1)
    np.testing.assert_allclose(own.lagged_products(x, lags=4), expected, atol=1e-4)


@pytest.mark.parametrize(("rows", "length", "lags"), [(1, 1, 1), (2, 3000, 9), (3, 900, 77), (20, 50, 60)])
def test_signals_that_are_correlated_pair_by_pair(own, rows, length, lags):
    x, z = random((rows, length), (rows, length))
    x[0, -1] = np.inf  # it meets the padding at every lag but the first
    expected = [(x[:, : max(length - lag, 0)].astype(float) * z[:, lag:]).sum(1) for lag in range(lags)]
    np.testing.assert_allclose(own.paired_lags(x, z, lags=lags), np.transpose(expected), atol=2e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_a_masked_gradient_leaves_out_what_is_not_finite(own, causal):
    dy, q, k = random((140, 150), (140, 24), (150, 24))
    q[7, 3], k[130, 5] = np.inf, np.nan
    is_kept = (np.tri(140, 150, dtype=bool) | (not causal))[..., None]
    terms = (np.where(is_kept, dy[..., None] * other, 0) for other in (k, q[:, None]))
    for found, own_terms, axis in zip(
        own.masked_scores_grad(dy, q, k, causal=causal), terms, (1, 0), strict=True
    ):
        np.testing.assert_allclose(found, own_terms.sum(axis), atol=1e-4)
