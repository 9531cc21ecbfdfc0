"""Sums against the waves of a Fourier transform are found by their form, and agree with the direct sums."""

import numpy as np
import pytest
from convolutions import assert_close, at_end_of_memory

from opsmith import passes, spec
from opsmith.render.cpu import explain


def transforms(math):
    """How many stages of fast transforms the math takes."""
    inputs = "inputs:\n  x: float32[B, R]\n  w: float32[R]\n  g: float32[K]"
    lines = "\n  ".join(math.splitlines())
    (op,) = spec.load_text(f"op: f\n{inputs}\noutputs:\n  y: float32[B, K]\nmath: |\n  {lines}\n")
    return sum("Fourier" in line for line in explain(passes.lower(op.instances[0].program).main))


@pytest.mark.parametrize(
    "math",
    [
        "y[b, k] = sum(x[b, r] * cos(2 * pi * k * r / R))",
        "y[b, k] = sum(sin(-2 * pi / R * (r * k % R)) * x[b, r])",
        "y[b, k] = sum(x[b, r] * w[r] * cos(2 * pi * (k * r) / K))",
        "t[k, r] = w[r] * cos(2 * pi * k * r / R)\ny[b, k] = sum(x[b, r + 1] * t[k, r])",
        "a[k, r] = 2 * pi * k * r / R\nc[b, k] = sum(x[b, r] * cos(a[k, r]))\n"
        "s[b, k] = sum(x[b, r] * sin(a[k, r]))\ny[b, k] = c[b, k] * s[b, k]",
    ],
)
def test_ways_to_write_one_transform(math):
    assert transforms(math) == 1


@pytest.mark.parametrize(
    "wave",
    [
        "cos(pi * k * r / R)",
        "cos(6.28 * k * r / R)",
        "cos(2 * pi * k * (r + 1) / R)",
        "cos(2 * pi * (k * r % K) / R)",
        "cos(2 * pi * k * r / (R + 0.5))",
        "cos(2 * pi * k * r / (R // K))",
        "cos(2 * pi * g[k] * r / R)",
        "cos(2 * pi * k * r / R) ** 2",
    ],
)
def test_other_waves_are_left_alone(wave):
    assert transforms(f"y[b, k] = sum(x[b, r] * {wave})") == 0


def directly(x, period, bins):
    angles = 2 * np.pi * np.arange(bins)[:, None] * np.arange(x.shape[1]) / period
    terms = x.astype(float)[:, None] * np.stack([np.cos(angles), -np.sin(angles)])[:, None, :, :, None]
    return terms.sum(axis=3)


def check(own, shape, period, bins, dtype=np.float32, tolerance=1e-6):
    x = at_end_of_memory(np.random.default_rng(0).standard_normal(shape).astype(dtype))
    assert_close(np.stack(own.fourier(x, period=period, bins=bins)), directly(x, period, bins), tolerance)


@pytest.mark.parametrize("period", [*range(1, 13), 15, 32, 45, 49, 97, 120, 200, 256])
def test_every_kind_of_period(own, period):
    for signals in [(1, 1), (19, 1), (2, 9)]:
        check(own, (signals[0], period, signals[1]), period, period // 2 + 1)


@pytest.mark.parametrize(
    ("samples", "period", "bins"),
    [(25, 64, 33), (33, 64, 64), (40, 75, 200), (70, 64, 9), (60, -60, 31), (9, 2**40, 9), (701, 701, 5)],
)
def test_sizes_other_than_the_period(own, samples, period, bins):
    check(own, (150, samples, 1), period, bins, tolerance=3e-6)


@pytest.mark.parametrize(("shape", "bins"), [((0, 8, 1), 5), ((3, 0, 2), 5), ((3, 8, 2), 0)])
def test_empty_axes(own, shape, bins):
    check(own, shape, 8, bins)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-13)])
def test_other_dtypes(own, dtype, tolerance):
    for period in (60, 31):
        check(own, (11, period, 1), period, 20, dtype, tolerance)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_spoiled_signal_gives_what_the_direct_sums_do_and_spares_the_others(own, value):
    x = np.random.default_rng(0).standard_normal((20, 50, 1)).astype(np.float32)
    x[3, 1] = value
    with np.errstate(invalid="ignore"):
        found, expected = np.stack(own.fourier(x, period=50, bins=25)), directly(x, 50, 25)
    for signal in range(len(x)):
        assert_close(found[:, signal], expected[:, signal], 1e-6)


@pytest.mark.parametrize(("length", "taps", "hop"), [(500, 48, 12), (90, 7, 1), (100, 20, 33)])
def test_frames_and_their_gradients(own, length, taps, hop):
    rng = np.random.default_rng(0)
    x, window = (rng.standard_normal(shape).astype(np.float32) for shape in ((3, length), taps))
    places = np.arange(0, length - taps + 1, hop)[:, None] + np.arange(taps)
    y, pullback = own.sines_of_frames.vjp(x, window, hop=hop)
    assert_close(y, np.fft.fft(x[:, places].astype(float) * window).imag)

    dy = rng.standard_normal(y.shape).astype(np.float32)
    d_frame, dx = np.fft.fft(dy.astype(float)).imag, np.zeros(x.shape)
    np.add.at(dx, (slice(None), places), d_frame * window)
    for found, expected in zip(pullback(dy), (dx, (d_frame * x[:, places]).sum((0, 1))), strict=True):
        assert_close(found, expected)
