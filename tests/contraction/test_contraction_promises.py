"""What holds at any size: accuracy, the same bits, bounded memory, and no further compilation."""

import itertools
import os
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from convolutions import Axis, Convolution

from opsmith.runtime import cpu
from opsmith.runtime.cpu.compiling import backend

LAYERS = [
    Convolution("y", is_channels_last, 2, *counts, (axis, axis))
    for is_channels_last in (False, True)
    for *counts, axis in [
        (1, 64, 64, Axis(28, 3, low=1, high=1)),
        (1, 96, 24, Axis(28)),
        (1, 3, 32, Axis(64, 7, 2, 3, 3)),
        (48, 1, 1, Axis(28, 3, 2, 1, 1)),
    ]
]


@pytest.fixture
def threads():
    before = cpu.get_num_threads()
    yield cpu.set_num_threads
    cpu.set_num_threads(before)


@pytest.mark.parametrize("unknown", "yxw")
def test_the_number_of_threads_changes_no_bit(threads, unknown):
    for layer in LAYERS:
        convolution = replace(layer, unknown=unknown)
        inputs, results = convolution.random_inputs(np.random.default_rng(0), np.float32), set()
        for count in (1, 2, 5):
            threads(count)
            results.add(convolution(*inputs).tobytes())
        assert len(results) == 1


@pytest.mark.parametrize(
    "convolution",
    [
        Convolution("y", True, 2, 1, 1 << 21, 2, (Axis(1),)),
        Convolution("w", True, 1 << 10, 1, 2, 2, (Axis(1 << 11),)),
        Convolution("w", False, 1 << 12, 2, 1, 1, (Axis(1 << 9, 2),)),
    ],
)
def test_long_sums_are_blocked(convolution):
    first, second = convolution.random_inputs(np.random.default_rng(0), np.float32)
    first[...], second[...] = 0.1, 1
    np.testing.assert_allclose(convolution(first, second), convolution.reference(first, second), rtol=1e-5)


@pytest.mark.parametrize("unknown", "yxw")
def test_scratch_does_not_grow_with_the_batch(threads, unknown):
    threads(2)
    for layer in LAYERS:
        convolution = replace(layer, unknown=unknown, batch=128)
        arrays = [np.zeros(convolution.shapes[name], np.float32) for name in convolution.known + unknown]
        run = convolution.build(np.float32)
        tracemalloc.start()
        assert run(*arrays, None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 12 << 20


def test_a_new_size_compiles_nothing(monkeypatch):
    LAYERS[0].build(np.float32)
    monkeypatch.setattr(backend, "load", None)
    for layer in LAYERS:
        for batch in (0, 1, 40):
            assert replace(layer, batch=batch).build(np.float32)


def test_a_prepared_filter_is_packed_once_for_any_batch():
    layer, derived = replace(LAYERS[4], axes=(Axis(56, 3, low=1, high=1),) * 2), {}
    x, w = layer.random_inputs(np.random.default_rng(0), np.float32)
    expected = layer(x, w, constant=w, derived=derived, precise=True)
    w[...] = np.nan  # only the packed copy is read from here on
    found = replace(layer, batch=1)(x[:1], w, constant=w, derived=derived, precise=True)
    assert len(derived) == 1
    np.testing.assert_array_equal(found, expected[:1])


def test_a_large_prepared_filter_takes_few_forms_over_many_sizes():
    layer, derived = Convolution("y", True, 1, 1, 256, 256, (Axis(3, 3),) * 2), {}
    w = np.zeros(layer.shapes["w"], np.float32)
    for height, width in itertools.product((6, 9, 14, 17, 33), repeat=2):
        axes = (Axis(side, 3, low=1, high=1) for side in (height, width))
        replace(layer, axes=tuple(axes)).build(np.float32, constant=w, derived=derived)
    assert 2 <= len(derived) <= 6


def test_a_processor_without_vector_extensions(run_python):
    script = """
        import numpy as np, test_contraction_methods as tests
        tests.sweep(tests.random_convolution, range(120))
        tests.sweep(tests.random_depthwise, range(30))
        tests.sweep(tests.random_three_by_three, range(10), test=tests.is_winograd)
    """
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    run_python(script, env=environment, cwd=Path(__file__).parent)
