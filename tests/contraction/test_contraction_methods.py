"""Every method and cut gives the right sums, and touches nothing outside its tensors."""

import ml_dtypes
import numpy as np
import pytest
from convolutions import (
    Axis,
    Convolution,
    assert_close,
    random_convolution,
    random_depthwise,
    random_patches,
    random_product,
    random_signals,
    random_three_by_three,
    random_wide,
)
from planners import is_folded, is_in_two_parts, is_winograd, prefer, randomise

from opsmith.runtime.cpu import simd


def sweep(make, seeds, dtype=np.float32, tolerance=1e-5, test=lambda option: True, change=lambda *_: None):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        convolution = make(rng)
        inputs = convolution.random_inputs(rng, dtype, has_bias=seed % 4 > 0)
        change(rng, inputs)
        with pytest.MonkeyPatch.context() as patch:
            randomise(patch, rng)
            prefer(patch, test)
            found = convolution(*inputs, constant=inputs[1] if seed % 3 == 0 else None)
        try:
            assert_close(found, convolution.reference(*inputs), tolerance)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {convolution}") from error


def test_any_geometry():
    sweep(random_convolution, range(400))


def test_depthwise():
    sweep(random_depthwise, range(200))


def test_patches():
    sweep(random_patches, range(40))


def test_ragged_rows_in_two_parts():
    sweep(random_product, range(30), test=is_in_two_parts)


def test_folded_signals():
    sweep(random_signals, range(50), test=is_folded)


def test_winograd():
    sweep(random_three_by_three, range(20), test=is_winograd)
    sweep(random_wide, range(200), test=is_winograd)


@pytest.mark.parametrize("make", [random_convolution, random_depthwise, random_wide])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3), (np.float64, 1e-13)]
)
def test_other_dtypes(make, dtype, tolerance):
    sweep(make, range(1000, 1025), dtype, tolerance)


@pytest.mark.full
@pytest.mark.parametrize("make", [random_convolution, random_depthwise, random_wide])
def test_many_more(make):
    sweep(make, range(2000, 4000))


def distance(left, right, real):
    return simd.absolute(left - 2 * right)


def plus(left, right, real):
    return left + right


@pytest.mark.parametrize(
    ("op", "term", "twin"),
    [
        ("sum", distance, (lambda a, b: abs(a - 2 * b), np.add, 0.0)),
        ("min", plus, (np.add, np.minimum, np.inf)),
    ],
)
def test_other_terms_leave_out_what_is_outside(op, term, twin):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        convolution = random_convolution(rng, "y")
        x, w = convolution.random_inputs(rng, np.float32)
        w.flat[0] = np.nan if seed % 5 == 0 else w.flat[0]
        with pytest.MonkeyPatch.context() as patch:
            randomise(patch, rng)
            found = convolution(x, w, op=op, term=term)
        assert_close(found, convolution.reference(x, w, None, *twin))


@pytest.mark.parametrize("unknown", "yxw")
@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize(
    "axis",
    [
        Axis(9, 2, dilation=2**31 - 1, high=2**31),
        Axis(9, 3, stride=2**40, low=1),
        Axis(5, 3, stride=10**9, spread=10**9, low=1, high=1),
        Axis(5, 2, low=-7, high=9),
        Axis(0, 3, low=2, high=2),
        Axis(6, 0),
    ],
)
def test_extreme_geometry(axis, is_channels_last, unknown):
    convolution = Convolution(unknown, is_channels_last, 2, 1, 3, 9, (axis, Axis(10, 3, low=1)))
    inputs = convolution.random_inputs(np.random.default_rng(0), np.float32)
    assert_close(convolution(*inputs), convolution.reference(*inputs))


def test_inserted_zeros_are_never_multiplied():
    convolution = Convolution("y", True, 1, 1, 8, 16, (Axis(9, 3, spread=2),))
    x, w = convolution.random_inputs(np.random.default_rng(0), np.float32)
    w[1] = np.inf
    assert np.isfinite(convolution(x, w)[0, ::2]).all()


@pytest.mark.parametrize("make", [random_convolution, random_depthwise, random_wide, random_signals])
def test_a_factor_that_is_not_finite_never_meets_padding(make):
    def spoil(rng, inputs):
        for array in (array for array in inputs[:2] if array.size):
            # The first and last elements are those most likely to meet padding.
            places = [0, -1, *rng.integers(array.size, size=2)]
            array.flat[places] = rng.choice([np.inf, -np.inf, np.nan, -0.0, 0.0, 1.0], len(places))

    with np.errstate(invalid="ignore"):
        sweep(make, range(5000, 5060), change=spoil)


@pytest.mark.parametrize("make", [random_convolution, random_depthwise, random_wide, random_signals])
def test_the_zeros_of_a_mask_never_meet_a_nan(make):
    for seed in range(6000, 6014):
        rng = np.random.default_rng(seed)
        convolution, side = make(rng), seed % 2
        inputs = convolution.random_inputs(rng, np.float32)
        inputs[side] *= rng.random(inputs[side].shape) < 0.2
        expected, marks = convolution.reference(*inputs), [array != 0 for array in inputs]
        marks[1 - side] = rng.random(inputs[1 - side].shape) < 2 / max(inputs[1 - side].size, 1)
        inputs[1 - side][marks[1 - side]] = np.nan
        expected[convolution.reference(*marks) > 0] = np.nan
        with pytest.MonkeyPatch.context() as patch:
            randomise(patch, rng)
            assert_close(convolution(*inputs, mask=["left", "right"][side]), expected)


@pytest.mark.parametrize("is_channels_last", [False, True])
def test_an_infinite_gradient_leaves_the_taps_that_overhang(is_channels_last):
    convolution = Convolution("w", is_channels_last, 1, 1, 1, 1, (Axis(4, 3, low=1, high=1),))
    x, dy = (np.ones(convolution.shapes[name], np.float32) for name in "xy")
    x.flat[1], dy.flat[0] = -0.0, np.inf
    np.testing.assert_array_equal(convolution(x, dy).ravel(), [2, np.inf, np.nan])
