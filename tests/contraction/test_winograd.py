"""Winograd's method is taken where it wins, and is as trustworthy as the direct one."""

from dataclasses import replace

import numpy as np
import pytest
from convolutions import Axis, Convolution, assert_close
from planners import is_winograd, prefer

from opsmith.runtime.cpu.contraction import winograd
from opsmith.runtime.cpu.contraction.winograd.recognition import forms

SAME = Axis(13, 3, low=1, high=1)


@pytest.fixture(params=[False, True], ids=["channels first", "channels last"])
def layer(request):
    return Convolution("y", request.param, 2, 1, 32, 32, (SAME, SAME))


def pixel(convolution, row, column):
    return (1, row, column, 0, 5) if convolution.is_channels_last else (1, 0, 5, row, column)


@pytest.mark.parametrize("unknown", "yxw")
def test_it_wins_on_a_wide_layer_unless_precise(monkeypatch, layer, unknown):
    wide = replace(layer, unknown=unknown, channels=64, filters=64, axes=(Axis(56, 3, low=1, high=1),) * 2)
    listed = prefer(monkeypatch, lambda option: True)
    wide.build(np.float32)
    assert is_winograd(min(listed, key=lambda option: option.cycles))
    listed.clear()
    wide.build(np.float32, precise=True)
    assert listed and not any(map(is_winograd, listed))


@pytest.mark.parametrize("unknown", "yxw")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e7, 1e3])
def test_one_pixel_disturbs_only_the_windows_that_hold_it(monkeypatch, layer, unknown, value):
    convolution = replace(layer, unknown=unknown)
    prefer(monkeypatch, is_winograd)
    for place in [(0, 0), (0, 6), (3, 4), (6, 6), (12, 12)]:
        first, second = convolution.random_inputs(np.random.default_rng(0), np.float32)
        clean = convolution.reference(first, second)
        first[pixel(convolution, *place)] = value
        found, expected = convolution(first, second), convolution.reference(first, second)
        untouched = expected == clean
        assert_close(found[untouched], clean[untouched], 3e-5)
        assert_close(found, expected, 3e-5)


def test_a_spike_that_no_weight_meets_is_noticed(monkeypatch, layer):
    """Here every output of the spike's own tile is small, so only the products show it."""
    prefer(monkeypatch, is_winograd)
    x, w = layer.random_inputs(np.random.default_rng(0), np.float32)
    taps = np.moveaxis(w, (0, 1) if layer.is_channels_last else (3, 4), (0, 1))
    taps[:2], taps[:, :2] = 0, 0
    clean = layer.reference(x, w)
    x[pixel(layer, 4, 4)] = 1e7
    untouched = layer.reference(x, w) == clean
    assert_close(layer(x, w)[untouched], clean[untouched], 3e-5)


def test_a_large_mean_does_not_cancel_badly(monkeypatch, layer):
    prefer(monkeypatch, is_winograd)
    valid = replace(layer, axes=(Axis(14, 3),) * 2)
    x, w = valid.random_inputs(np.random.default_rng(0), np.float32)
    x += 20
    w -= w.mean(axis=(0, 1) if layer.is_channels_last else (3, 4), keepdims=True)
    assert_close(valid(x, w), valid.reference(x, w), 3e-5)


@pytest.mark.parametrize("unknown", "yxw")
def test_ordinary_data_is_not_computed_again(monkeypatch, layer, unknown):
    """A result that was would have the direct method's bits."""
    convolution = replace(layer, unknown=unknown)
    first, second = convolution.random_inputs(np.random.default_rng(0), np.float32)
    np.maximum(first, 0, out=first)
    prefer(monkeypatch, is_winograd)
    found = convolution(first, second)
    monkeypatch.setattr("opsmith.runtime.cpu.contraction.winograd.form.Winograd.redo", lambda *_: None)
    np.testing.assert_array_equal(convolution(first, second), found)


WINDOWS = {
    "3x3": (Axis(30, 3, low=1, high=1),) * 2,
    "5x5": (Axis(20, 5, low=2, high=2),) * 2,
    "7x7, stride 2": (Axis(40, 7, 2, 3, 3),) * 2,
    "3x3, stride 2": (Axis(42, 3, 2, 1, 1),) * 2,
    "3x3, dilation 2": (Axis(24, 3, low=2, high=2, dilation=2),) * 2,
    "31 taps": (Axis(600, 31, low=15, high=15),),
    "3x3x3": (Axis(12, 3, low=1, high=1),) * 3,
}


def noisiest(method):
    """The form whose rounding errors are the largest that any may have."""
    return sorted(forms(method), key=lambda form: form.most_terms)[:1]


@pytest.mark.parametrize("unknown", "yxw")
@pytest.mark.parametrize("axes", WINDOWS.values(), ids=WINDOWS)
def test_every_kind_of_window_takes_fewer_multiplications(monkeypatch, axes, unknown):
    listed = prefer(monkeypatch, lambda option: True)
    Convolution(unknown, True, 16, 1, 64, 64, axes).build(np.float32)
    assert is_winograd(min(listed, key=lambda option: option.cycles))


@pytest.mark.parametrize("unknown", "yxw")
@pytest.mark.parametrize("axes", WINDOWS.values(), ids=WINDOWS)
def test_the_largest_tiles_are_accurate_and_keep_a_spike_in_its_windows(monkeypatch, axes, unknown):
    prefer(monkeypatch, is_winograd)
    monkeypatch.setattr(winograd, "likeliest", noisiest)
    convolution = Convolution(unknown, True, 1, 1, 48, 32, axes)
    first, second = convolution.random_inputs(np.random.default_rng(0), np.float32)
    run, found = convolution.build(np.float32), np.empty(convolution.shapes[unknown], np.float32)
    clean = convolution.reference(first, second)
    run(first, second, found, None)
    assert_close(found, clean)
    place = (0, *[5] * len(axes), 0, 7)
    first[place] = 1e3
    untouched = convolution.reference(first, second) == clean
    for spike in (30, 100, 300, 1e3, 1e4, 1e7, np.nan):
        first[place] = spike
        run(first, second, found, None)
        assert_close(found[untouched], clean[untouched], 3e-5)
