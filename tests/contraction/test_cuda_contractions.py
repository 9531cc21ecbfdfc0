"""Contractions on a GPU, by every way that the planner could take."""

import dataclasses

import numpy as np
import pytest
from convolutions import Axis, Convolution
from cuda_runs import (
    DTYPES,
    H100,
    assert_close,
    check,
    directly,
    in_random_tiles,
    in_tiles_of,
    launches,
    random_case,
    run,
    target_at,
)

from opsmith.runtime.cuda import simt
from opsmith.runtime.cuda.compiling import compiler
from opsmith.runtime.cuda.contraction import choosing
from opsmith.runtime.cuda.contraction.cores import TensorCore
from opsmith.runtime.cuda.threads import twins
from opsmith.testing import cuda, cuda_ptx
from opsmith.testing.packages import import_package

pytest.importorskip("numba_cuda")

DEVICE = pytest.param("device", marks=pytest.mark.device)
PLACES = ["simulator", DEVICE]
SEEDS = [pytest.param(seed, marks=[pytest.mark.full] * (seed >= 48)) for seed in range(600)]
CORES = [
    *((core, "float32") for core in choosing.CORES),
    *((core, "float64") for core in choosing.DOUBLE_CORES),
    *((core, DTYPES[1 + number % 2].name) for number, core in enumerate(choosing.TENSOR_CORES)),
]
SMALL_CORE = min(choosing.CORES, key=lambda core: core.rows * core.columns)


@pytest.fixture(autouse=True)
def tensor_cores(monkeypatch):
    monkeypatch.setenv("OPSMITH_TENSOR_CORES", "1")


def layer(unknown, is_channels_last, channels, filters, size=9, stride=1, groups=1, batch=2, rank=2):
    axes = (Axis(size, 3, stride, 1, 1),) * rank
    return Convolution(unknown, is_channels_last, batch, groups, channels, filters, axes)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_convolutions(place, seed):
    convolution, dtype = random_case(seed)
    target = target_at("64-bit" if place == "simulator" and seed % 5 == 4 else place)
    check(target, convolution, dtype, in_random_tiles(seed), seed)
    if convolution.channels * convolution.filters < 100:
        check(target, convolution, dtype, directly, seed)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("core", "dtype"), CORES, ids=str)
def test_every_tile(place, core, dtype):
    number = CORES.index((core, dtype))
    convolution = layer("yxw"[number % 3], number % 2 == 0, 24, 40, stride=1 + number // 2 % 2)
    check(target_at(place), convolution, np.dtype(dtype), in_tiles_of(core, parts=1 + number % 2), number)


def squared_difference(left, right, REAL):
    return (left - 2 * right) * (left - 2 * right)


def path(left, right, REAL):
    return left + right


def overlap(left, right, REAL):
    return simt.minimum(left, right + 1)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize(
    ("op", "term", "meaning", "axis", "dtype"),
    [
        ("sum", squared_difference, (lambda a, b: (a - 2 * b) ** 2, np.add, 0.0), Axis(19, 3, 1, 2, 1), "f4"),
        ("min", path, (np.add, np.minimum, np.inf), Axis(21), "f2"),
        (
            "max",
            overlap,
            (lambda a, b: np.minimum(a, b + 1), np.maximum, -np.inf),
            Axis(9, 3, 1, 4, 0, 1, 2),
            "f8",
        ),
    ],
)
def test_other_terms_leave_out_what_is_outside(place, is_channels_last, op, term, meaning, axis, dtype):
    convolution = Convolution("y", is_channels_last, 2, 1, 21, 12, (axis,))
    inputs = convolution.random_inputs(np.random.default_rng(0), dtype)
    for way in directly, in_random_tiles(1), in_random_tiles(2):
        got = run(target_at(place), convolution, *inputs, way=way, op=op, term=term)
        assert_close(got, convolution.reference(*inputs, None, *meaning), way)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("unknown", "yxw")
def test_a_nan_reaches_only_the_outputs_whose_terms_hold_it(place, dtype, unknown):
    convolution = Convolution(unknown, False, 1, 1, 5, 11, (Axis(11, 3, 2, 1, 0), Axis(6, 2, 3, 0, 1, 1, 2)))
    image, other = convolution.random_inputs(np.random.default_rng(0), dtype)
    image.flat[[0, -1]] = np.nan
    expected = convolution.reference(image, other)
    assert 0 < np.isnan(expected).sum() < expected.size / 2
    for way in directly, *map(in_random_tiles, range(3)):
        got = run(target_at(place), convolution, image, other, way=way)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("unknown", "yxw")
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_factor_that_is_not_finite_never_meets_padding(place, dtype, unknown):
    convolution = Convolution(
        unknown, dtype == "float16", 1, 1, 2, 2, (Axis(5, 3, 2, 1, 1), Axis(3, 2, 1, 1, 1))
    )
    inputs = convolution.random_inputs(np.random.default_rng(0), dtype)
    for factor in inputs:
        factor.flat[[0, -1]] = np.inf, np.nan
    expected = convolution.reference(*inputs)
    is_finite = np.isfinite(expected)
    assert np.isinf(expected).any()
    for way in directly, *map(in_random_tiles, range(2)):
        got = run(target_at(place), convolution, *inputs, way=way)
        np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
        assert_close(got[is_finite], expected[is_finite], way)


@pytest.mark.parametrize("place", PLACES)
def test_long_sums_are_blocked(place):
    convolution = Convolution("y", True, 9, 1, 5000, 9, (Axis(1),))
    x, w = (np.full(convolution.shapes[name], value, np.float32) for name, value in (("x", 0.1), ("w", 1)))
    for way in directly, in_tiles_of(SMALL_CORE):
        np.testing.assert_allclose(run(target_at(place), convolution, x, w, way=way), 500, rtol=2e-5)


def test_inserted_zeros_are_not_multiplied(monkeypatch):
    counted, fma = [], twins.OPERATIONS["fma"]
    monkeypatch.setitem(twins.OPERATIONS, "fma", lambda *items: counted.append(1) or fma(*items))
    monkeypatch.setattr(
        "opsmith.runtime.cuda.launching.simulator._THREADS_AT_ONCE", 1
    )  # so each block counts alone
    size, channels = 16, SMALL_CORE.rows
    convolution = layer("x", True, channels, SMALL_CORE.depth, size, stride=2, batch=1)
    check(target_at("simulator"), convolution, DTYPES[0], in_tiles_of(SMALL_CORE))
    assert sum(counted) * SMALL_CORE.threads <= 2 * (size // 2) ** 2 * 9 * channels * SMALL_CORE.depth


USER_SPEC = """
op: scores
dtypes: {T: [float16, float32]}
inputs:
  q: T[B, M, D]
  k: T[B, N, D]
  shift: T[N, M]
attrs:
  slope: float = 0.5
outputs:
  s: T[B, M, N]
math: |
  s[b, m, n] = tanh(slope * sum(q[b, m, d] * k[b, n, d])) + shift[n, m] + (m - n) / N
"""


@pytest.mark.parametrize("place", PLACES)
def test_a_users_product_with_an_epilogue(place, generate):
    package = import_package(generate(USER_SPEC).out)
    target = target_at(place) if place == "device" else cuda.simulator_target(package, "large")
    rng = np.random.default_rng(0)
    for dtype, (m, n, d) in (
        ("f4", (37, 20, 24)),
        ("f2", (16, 45, 7)),
        ("f4", (2, 33, 300)),
        ("f4", (9, 9, 0)),
    ):
        q, k, shift = (rng.standard_normal(shape).astype(dtype) for shape in ((3, m, d), (3, n, d), (n, m)))
        got = target.download(package.scores(*map(target.upload, (q, k, shift)), slope=0.125))
        products = q.astype(float) @ k.astype(float).swapaxes(1, 2)
        expected = np.tanh(0.125 * products) + shift.T + (np.arange(m)[:, None] - np.arange(n)) / n
        assert_close(got, expected, (dtype, m, n, d))


@pytest.mark.parametrize(("core", "dtype"), CORES, ids=str)
def test_the_most_demanding_form_of_each_tile_does_not_spill(core, dtype):
    convolution = layer("x", False, 200, 203, size=13, stride=2, rank=3)
    (*_, launch) = launches(convolution, dtype, in_tiles_of(core))
    cuda_ptx.check_kernels([launch.specialisation])
    ptx = launch.specialisation.ptx((8, 0))
    assert "cp.async" in ptx
    assert ("mma.sync" in ptx) == isinstance(core, TensorCore)
    assert "tf32" not in ptx


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("is_channels_last", [False, True])
@pytest.mark.parametrize("unknown", "yxw")
def test_depthwise_kernels_do_not_spill(unknown, is_channels_last, dtype):
    convolution = layer(
        unknown, is_channels_last, 1, 1, size=56, stride=1 + (dtype == "float16"), groups=96, batch=32
    )
    cuda_ptx.check_kernels(launch.specialisation for launch in launches(convolution, dtype))


def test_older_gpus_get_neither_copies_nor_tensor_cores_that_they_lack():
    chip = dataclasses.replace(H100, capability=compiler.OLDEST)
    for dtype in "float32", "float16":
        for launch in launches(layer("y", True, 64, 64, size=56, batch=8), dtype, chip=chip):
            assert launch.shared_bytes <= 64 * 1024
            assert compiler.assemble(launch.specialisation.ptx(chip.capability), chip.capability)[0]
