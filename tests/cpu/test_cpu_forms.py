"""Sizes that take each of the CPU's schedules, against the oracle."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from opsmith import ops
from opsmith.ops._runtime.cpu import target
from opsmith.project import Project
from opsmith.project_files import apply, find_changes
from opsmith.testing import Suite
from opsmith.testing.packages import import_package, load_ops

SPECS = Path(__file__).resolve().parent / "specs"
CASES = [(name, number) for name, op in load_ops(SPECS).items() for number in range(len(op.cases))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu") / "cpu_forms"
    apply(find_changes(Project(SPECS, folder, None, None).render()))
    return folder


@pytest.fixture(scope="module")
def forms(folder):
    return import_package(folder)


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, dtype=np.float32)


def random_shape(random, rank):
    return np.floor(np.exp(random.dirichlet([0.7] * rank) * random.uniform(1, 12))).astype(int)


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "number"), CASES)
def test_against_the_oracle(folder, name, number):
    Suite(name, SPECS, folder).check_case(number)


@pytest.mark.parametrize("dtype", ["float32", "float16", pytest.param("float64", marks=pytest.mark.full)])
def test_transposition_at_every_edge_of_its_tiles(dtype):
    for channels in (1, 2, 3, 4, 5, 8, 15, 16, 17, 40):
        for pixels in (2, 3, 4, 7, 16, 33, 128, 131):
            x = normal(2, channels, pixels).astype(dtype)
            np.testing.assert_array_equal(ops.to_channels_last(x), x.transpose(0, 2, 1))


@pytest.mark.parametrize("low", [(2, 0), (2, 1), (-1, 0)])
def test_padding_pixels_with_and_without_their_channels(low):
    x = normal(21, 3)
    expected = np.pad(x[max(-low[0], 0) :], [(max(low[0], 0), 1), (low[1], 0)], constant_values=7)
    np.testing.assert_array_equal(ops.pad(x, low=low, high=(1, 0), value=7), expected)


def test_pixels_shifted_far_away_stay_outside():
    y = ops.pad(normal(3, 32), low=(2**59, 0), high=(-(2**59), 0), value=7)
    np.testing.assert_array_equal(y, np.full((3, 32), 7))


@pytest.mark.parametrize("shape", [(5, 40, 1, 1), (70, 3, 1), (9000, 16, 1)])
def test_batch_norm_over_planes_of_one_pixel(shape):
    x, scale = normal(*shape), np.ones(shape[1], np.float32)
    expected = (x - x.mean(0, np.float64)) / np.sqrt(x.var(0, np.float64) + 1e-5)
    np.testing.assert_allclose(ops.batch_norm_training(x, scale, scale - 1).y, expected, atol=1e-5)


def test_turned_rows_may_be_overwritten_in_place():
    x = normal(45, 7)
    expected = ops.softmax(x)
    np.testing.assert_array_equal(ops.softmax(x, out=x), expected)


def test_a_segment_sum_keeps_the_accuracy_of_a_long_sum(forms):
    count = 2**20
    y = forms.segment_sum(np.full((count, 1), 0.1, np.float32), np.ones(count, np.int32))
    np.testing.assert_allclose(y[:, 0], [0, count * np.float32(0.1), 0], rtol=1e-6)


def test_a_segment_sum_leaves_out_ids_that_name_no_segment(forms):
    x = np.array([[1], [np.nan], [4], [np.inf]], np.float32)
    assert forms.segment_sum(x, np.array([2, -1, 2, 3], np.int32)).tolist() == [[0], [0], [5]]


def test_lanes_that_name_one_element_all_add_to_it(forms):
    x = np.float32([0.5, 2.25, 2.5, 1.0] * 9 + [1.5])
    counts, totals = forms.tally(np.int64([5, 0, 0]), np.zeros(3, np.float32), x)
    assert (counts.tolist(), totals.tolist()) == ([5, 1, 18], [4.5, 10.5, 42.75])


def test_a_sum_about_the_mean_does_not_cancel(forms):
    x = np.tile(np.array([[10000], [10001]], np.float32), (5000, 1))
    assert forms.covariance(x, x - 10000).tolist() == [2500]


def test_a_sum_about_the_mean_keeps_the_sign_of_an_infinity(forms):
    x, w = np.arange(200, dtype=np.float32).reshape(100, 2), np.ones((100, 2), np.float32)
    w[40, 0] = w[70, 1] = np.inf
    assert forms.covariance(x, w).tolist() == [-np.inf, np.inf]


def test_a_result_that_comes_before_a_variance_may_overwrite_what_comes_after(forms):
    old, spread = np.float32([10]), np.float32([0])
    forms.blended_spread(np.float32([[1], [3]]), old, out=(old, spread))
    assert (old.tolist(), spread.tolist()) == ([3], [12])


@pytest.mark.parametrize(("batch", "cores"), [(8, 2), (11, 2), (15, 1), (9, 4), (13, 3)])
def test_slabs_give_what_each_row_gives_alone(forms, monkeypatch, batch, cores):
    """The last two batches cannot be dealt out evenly, so the threads share each of their slabs."""
    slabs = f"{forms.__name__}._runtime.cpu.launching.slabs"
    monkeypatch.setattr(f"{slabs}._SLAB_BYTES", 8000 // cores)
    monkeypatch.setattr(f"{slabs}.CORES", cores)
    x, weight = normal(batch, 50, 20), normal(20)
    expected = np.concatenate([forms.smoothed_twice(row[None], weight) for row in x])
    np.testing.assert_array_equal(forms.smoothed_twice(x, weight), expected)
    np.testing.assert_array_equal(forms.smoothed_twice(x, weight, out=x), expected)


def test_slabs_keep_temporaries_from_growing_with_the_batch(forms, monkeypatch):
    monkeypatch.setattr(f"{forms.__name__}._runtime.cpu.launching.slabs._SLAB_BYTES", 64_000)
    x, weight, out = normal(64, 500, 32), normal(32), normal(64, 500, 32)
    assert peak_bytes(lambda: forms.smoothed_twice(x, weight, out=out)) < x.nbytes / 8


def test_a_long_window_needs_no_memory_of_its_own():
    x, out = normal(1, 1, 20_000), normal(1, 1, 20_000)
    assert peak_bytes(lambda: ops.max_pool1d(x, window=501, stride=1, padding="same", out=out)) < x.nbytes
    np.testing.assert_array_equal(out[0, 0, [0, 10_000]], [x[0, 0, :251].max(), x[0, 0, 9750:10_251].max()])


def padded(x, low, high, interior, value):
    spread = np.full(
        [(size - 1) * (gap + 1) + 1 for size, gap in zip(x.shape, interior, strict=True)], value, x.dtype
    )
    spread[tuple(slice(None, None, gap + 1) for gap in interior)] = x
    grown = np.pad(
        spread, [(max(a, 0), max(b, 0)) for a, b in zip(low, high, strict=True)], constant_values=value
    )
    return grown[
        tuple(slice(max(-a, 0), size + min(b, 0)) for a, b, size in zip(low, high, grown.shape, strict=True))
    ]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_padding_wherever_its_chunks_are_cut(dtype):
    random = np.random.default_rng(0)
    for _ in range(300):
        rank = random.integers(1, 6)
        shape = random_shape(random, rank)
        low, high = (
            np.maximum(random.choice([0, 0, 0, 1, 3, -1, 40 // rank], rank), -(shape // 2)) for _ in "ab"
        )
        interior = random.choice([0, 0, 0, 1], rank)
        x, amounts = normal(*shape).astype(dtype), [tuple(each.tolist()) for each in (low, high, interior)]
        y = ops.pad(x, low=amounts[0], high=amounts[1], interior=amounts[2], value=5)
        np.testing.assert_array_equal(y, padded(x, *amounts, 5), str((shape, amounts)))


@pytest.mark.parametrize("shape", [(77, 61), (100_003,), (3, 5, 7)])
def test_padding_that_is_written_around_the_cache(shape, monkeypatch):
    monkeypatch.setattr(target, "STREAMED_BYTES", 0)
    x, amounts = normal(*shape), [(2,) * len(shape), (1,) * len(shape)]
    y = ops.pad(x, low=amounts[0], high=amounts[1], value=-3)
    np.testing.assert_array_equal(y, padded(x, *amounts, [0] * len(shape), -3))


def test_group_statistics_keep_their_digits_far_from_zero(forms):
    x, scale = normal(2, 700, 3, 5) + np.float32(1000), normal(3, 5)
    exact = x.astype(np.float64)
    exact = (
        (exact - exact.mean((1, 3), keepdims=True)) / np.sqrt(exact.var((1, 3), keepdims=True) + 1e-3) * scale
    )
    np.testing.assert_allclose(forms.grouped_columns(x, scale), exact, atol=2e-4)


def test_rows_that_are_aligned_to_be_written_around_the_cache():
    width = 1031
    x = np.resize(normal(7, width), (target.STREAMED_BYTES // (4 * width) // 7 * 7 + 7, width))
    y = ops.softmax(x)
    assert (y.reshape(-1, 7, width) == ops.softmax(x[:7])).all()


@pytest.mark.parametrize("shape", [(1501, 21), (1000, 131), (300, 1030)])
def test_sums_down_columns_that_keep_in_step_with_the_rows(shape):
    x, dy, scale = normal(*shape), normal(1, *shape)[0], normal(shape[1])
    dx, dscale, doffset = ops.layer_norm_grad(dy, x, scale, scale)
    exact = x.astype(np.float64)
    exact = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(dscale, (dy * exact).sum(0), atol=5e-5)
    np.testing.assert_allclose(doffset, dy.sum(0, np.float64), atol=5e-5)
    np.testing.assert_array_equal(dx, ops.layer_norm_grad(dy, x, scale, scale, wrt=("x",))[0])


@pytest.mark.parametrize("is_streamed", [False, True])
def test_reorders_of_any_shape(forms, is_streamed, monkeypatch):
    monkeypatch.setattr(target, "STREAMED_BYTES", 0 if is_streamed else 1 << 40)
    random = np.random.default_rng(is_streamed)
    for _ in range(200):
        x = normal(*random_shape(random, 4))
        np.testing.assert_array_equal(forms.shuffled(x, np.float32(0)), x.transpose(2, 0, 3, 1), str(x.shape))
        batch, blocks, pixels, block = x.shape
        channels = blocks * block - int(random.integers(block))
        unblocked = x.transpose(0, 1, 3, 2).reshape(batch, -1, pixels)[:, :channels]
        np.testing.assert_array_equal(ops.from_blocked(x, channels=channels), unblocked, str(x.shape))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_tables_that_are_read_round_and_round(dtype):
    for channels in (*range(1, 35), 64, 83, 5000):
        x, (scale, offset, mean) = normal(200_000 // channels, channels).astype(dtype), normal(3, channels)
        y = ops.batch_norm_inference(x, scale, offset, mean, np.ones_like(mean), epsilon=0.0)
        exact = (x.astype(np.float64) - mean) * scale + offset
        np.testing.assert_allclose(y, exact, rtol=np.finfo(dtype).eps, atol=4e-6, err_msg=str(channels))


def attention_in_numpy(q, k, v):
    scores = np.where(np.tri(q.shape[1], k.shape[1], dtype=bool), 0.3 * (q @ k.swapaxes(1, 2)), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("size", [1, 1e12])
def test_a_mask_hides_what_is_past_its_edge(forms, size):
    q, k, v = np.random.default_rng(0).standard_normal((3, 4, 200, 8), np.float32)
    q *= size
    k[0, 70, 0] = k[1, 128, 0] = k[2, 199, 0] = np.nan
    expected = attention_in_numpy(q.astype(float), k, v)
    np.testing.assert_allclose(forms.masked_attention(q, k, v), expected, atol=1e-5)


@pytest.mark.parametrize("length", [9, 200])
def test_the_greatest_of_some_products_less_their_maximum_is_zero(forms, length):
    """A fused multiply-add would leave the product's rounding error, and its exponential overflows."""
    x = 1e12 * normal(40, length)
    np.testing.assert_array_equal(forms.sharpened(x, scale=0.3), x == x.max(1, keepdims=True))


def test_a_temporary_takes_the_memory_of_one_that_is_spent(forms):
    q, square = normal(1, 1500, 4), 1500 * 1500 * 4
    assert peak_bytes(lambda: forms.masked_attention(q, q, q)) < 1.5 * square
    assert peak_bytes(lambda: forms.masked_attention_grad(q, q, q, q)) < 2.5 * square


def test_a_prepared_temporary_is_never_overwritten(forms):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 100, 8), np.float32)
    prepared = forms.masked_attention_grad.prepare(q=q, k=k)
    for dy in (v, -q):
        np.testing.assert_allclose(prepared(dy, v=v), forms.masked_attention_grad(dy, q, k, v), atol=1e-5)
