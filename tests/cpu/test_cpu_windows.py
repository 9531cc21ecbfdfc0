"""Each kind of pass over a window, with blocks that cut it everywhere, against a plain walk of the taps."""

import itertools

import numpy as np
import pytest

from opsmith import ops

full = pytest.mark.full
# Window, stride, dilation and layout.
FORMS = [
    ((3, 3), (2, 2), (1, 1), "NCHW"),
    ((3, 3), (2, 2), (1, 1), "NHWC"),
    ((2, 2, 2), (2, 2, 2), (1, 1, 1), "NCHW"),
    ((3,), (3,), (1,), "NCHW"),
    ((11,), (6,), (2,), "NCHW"),
    pytest.param((2, 2, 2), (2, 2, 2), (1, 1, 1), "NHWC", marks=full),
    pytest.param((3, 3, 3), (1, 1, 1), (1, 1, 1), "NCHW", marks=full),
    pytest.param((3, 3, 3), (1, 1, 1), (1, 1, 1), "NHWC", marks=full),
    pytest.param((5, 7), (5, 7), (1, 1), "NCHW", marks=full),
    pytest.param((4, 12), (10, 1), (3, 1), "NHWC", marks=full),
    pytest.param((12, 2), (12, 3), (1, 9), "NCHW", marks=full),
    pytest.param((1, 5), (2, 4), (1, 2), "NHWC", marks=full),
    pytest.param((40,), (1,), (1,), "NCHW", marks=full),
]
SIDES = {1: [(1,), (31,), (700,)], 2: [(5, 4), (13, 70), (40, 9)], 3: [(4, 5, 6), (9, 12, 19)]}


def walked(x, dy, window, stride, dilation, low):
    """The maxima, their positions, the means, and the gradients of the maxima and of the means."""
    best, position = np.full(dy.shape, -np.inf), np.full(dy.shape, -1)
    total, count, pairs = np.zeros(dy.shape), np.zeros(dy.shape[2:]), []
    for number, taps in enumerate(itertools.product(*map(range, window))):
        axes = zip(dy.shape[2:], stride, taps, dilation, low, strict=True)
        elements = [np.arange(size) * step + tap * gap - before for size, step, tap, gap, before in axes]
        kept = [np.flatnonzero((i >= 0) & (i < size)) for i, size in zip(elements, x.shape[2:], strict=True)]
        here, there = (..., *np.ix_(*kept)), (..., *np.ix_(*map(np.take, elements, kept)))
        term = x[there]
        wins = (position[here] < 0) | (term > best[here]) | (np.isnan(term) & ~np.isnan(best[here]))
        best[here], position[here] = np.where(wins, term, best[here]), np.where(wins, number, position[here])
        total[here] += term
        count[here] += 1
        pairs.append((here, there))
    picked, shared = np.zeros(x.shape), np.zeros(x.shape)
    for number, (here, there) in enumerate(pairs):
        picked[there] += np.where(position[here] == number, dy[here], 0)
        shared[there] += dy[here] / count[here]
    with np.errstate(invalid="ignore"):
        return best, position, total / count, picked, shared


def check(shape, window, stride, dilation, layout, padding, dtype="float32"):
    random, rank = np.random.default_rng(shape), len(window)
    axes = zip(shape[2:], window, stride, dilation, padding, strict=True)
    counts = [(size + sum(pad) - gap * (taps - 1) - 1) // step + 1 for size, taps, step, gap, pad in axes]
    x = random.integers(0, 9, shape).astype(float)  # with many ties
    dy = random.integers(1, 4, (*shape[:2], *counts)).astype(float)
    if is_float := np.dtype(dtype).kind != "i":
        x[0] = random.choice([np.nan, -np.inf, 0, 1], shape[1:], p=[0.03, 0.77, 0.1, 0.1])
    best, position, mean, picked, shared = walked(
        x, dy, window, stride, dilation, [low for low, _ in padding]
    )

    def laid_out(array, dtype=dtype):
        return np.ascontiguousarray(np.moveaxis(array, 1, -1) if layout == "NHWC" else array, dtype)

    def expect(name, expected, *arrays, **saved):
        attributes = {"window": window, "stride": stride, "dilation": dilation, "padding": padding}
        found = getattr(ops, name.format(rank))(*map(laid_out, arrays), **saved, **attributes, layout=layout)
        for result, wanted in zip(found if expected[1:] else [found], expected, strict=True):
            is_rounded = name.startswith("avg")
            tolerance = 0 if not is_rounded else 2e-3 if dtype == "float16" else 1e-6
            np.testing.assert_allclose(result, laid_out(wanted, result.dtype), rtol=tolerance, err_msg=name)

    best = best if is_float else np.maximum(best, np.iinfo(dtype).min)
    expect("max_pool{}d", [best], x)
    expect("max_pool{}d_with_argmax", [best, position], x)
    if is_float:
        expect("avg_pool{}d", [mean], x)
        expect("avg_pool{}d_grad", [shared], dy, x)
        expect("max_pool{}d_grad", [picked], dy, x)
        expect("max_pool{}d_with_argmax_grad", [picked], dy, x, argmax=laid_out(position, np.int32))


def check_sizes(window, stride, dilation, layout, batch, dtype="float32"):
    extents = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilation, strict=True)]
    for sides, channels in itertools.product(SIDES[len(window)], (3, 37)):
        # Enough for one window, enough for some to miss the array, and a crop.
        least = [(0, max(extent - side, 0)) for extent, side in zip(extents, sides, strict=True)]
        for padding in (least, [(e + 1, e // 2) for e in extents], [(-1, e) for e in extents]):
            check((batch, channels, *sides), window, stride, dilation, layout, padding, dtype)
    check((batch, 19, *extents), window, stride, dilation, layout, [(0, 0)] * len(window), dtype)


@pytest.mark.parametrize(("window", "stride", "dilation", "layout"), FORMS)
@pytest.mark.parametrize(("batch", "block_bytes"), [(2, 16 << 10), (3, 300)])
def test_every_pass_at_every_edge(monkeypatch, window, stride, dilation, layout, batch, block_bytes):
    monkeypatch.setattr("opsmith.ops._runtime.cpu.windows.blocks._BLOCK_BYTES", block_bytes)
    check_sizes(window, stride, dilation, layout, batch)


@full
@pytest.mark.parametrize(("window", "stride", "dilation", "layout"), FORMS[:5])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_other_dtypes(window, stride, dilation, layout, dtype):
    check_sizes(window, stride, dilation, layout, 2, dtype)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_results_that_are_written_around_the_cache(monkeypatch, layout):
    monkeypatch.setattr("opsmith.ops._runtime.cpu.target.STREAMED_BYTES", 0)
    for shape in (5, 16, 32, 32), (5, 7, 31, 29):
        check(shape, (3, 3), (2, 2), (1, 1), layout, [(1, 1)] * 2)
