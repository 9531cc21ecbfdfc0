"""The vector primitives, on small kernels written for the purpose."""

import ctypes
import mmap
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from opsmith.runtime import cpu
from opsmith.runtime.cpu import simd
from opsmith.runtime.cpu.launching.stage import Fixed
from opsmith.runtime.device import Buffer, Problem

HALVES = [np.float16, ml_dtypes.bfloat16]


def run(kernel, inputs, outputs, *scalars, real="float32"):
    arrays = [*inputs, *outputs]
    buffers = [Buffer(slot, a.dtype, a.size, slot >= len(inputs)) for slot, a in enumerate(arrays)]

    def schedule(plan, **_):
        plan.run(kernel, *buffers, *scalars, Fixed(16), work=0)

    problem = Problem({str(buffer.slot): buffer for buffer in buffers}, np.dtype(real))
    assert cpu.build(schedule, problem)(*arrays)
    return outputs[0] if len(outputs) == 1 else outputs


def strided_copy(x, y, count, stride, LANES):
    for i in range(0, count, LANES):
        whole = simd.fork(i + LANES <= count)
        lanes = simd.lanes(LANES, count - i, whole)
        simd.store(y, i, simd.load(x, i * stride, lanes, stride), lanes)


def converted(x, dtype):
    return run(strided_copy, [x], [np.empty(x.size, dtype)], x.size, Fixed(1))


@pytest.mark.parametrize("half", HALVES)
def test_every_16_bit_float_widens_exactly(half):
    values = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(converted(values, np.float32), values.astype(np.float32))


@pytest.mark.parametrize("half", HALVES)
def test_16_bit_floats_round_to_nearest_even(half):
    with np.errstate(all="ignore"):
        exact = np.arange(2**16, dtype=np.uint16).view(half).astype(np.float32)
        ties = exact[:-1] + (exact[1:] - exact[:-1]) / 2
        near = [np.nextafter(ties, np.float32(towards)) for towards in (-np.inf, np.inf)]
        values = np.concatenate([exact, ties, *near, np.float32([65519.9, 65520, 3.4e38, -1e-45])])
        expected = values.astype(half).astype(np.float32)
        np.testing.assert_array_equal(converted(values, half).astype(np.float32), expected)


def test_float64_is_rounded_to_16_bits_only_once():
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (exact[:-1] + exact[1:]) / 2
    values = np.concatenate(
        [ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [np.inf, np.nan, 1e300]]
    )
    got = run(strided_copy, [values], [np.empty(values.size, "f2")], values.size, Fixed(1), real="float64")
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got, values.astype("f2"))


def before_a_wall(count, dtype):
    """An array whose last byte is the last before a page that cannot be touched."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    wall = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(wall, mmap.PAGESIZE, 0) == 0
    return pages[mmap.PAGESIZE - count * np.dtype(dtype).itemsize : mmap.PAGESIZE].view(dtype)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize(
    ("dtype", "stride"), [("f4", Fixed(1)), ("f4", Fixed(2)), ("f2", Fixed(3)), ("i1", Fixed(1)), ("c8", 5)]
)
def test_no_access_passes_the_end_of_a_tensor(dtype, stride):
    step = getattr(stride, "value", stride)
    for count in range(1, 36):
        x, y = before_a_wall((count - 1) * step + 1, dtype), before_a_wall(count, dtype)
        x[:] = np.arange(x.size)
        np.testing.assert_array_equal(run(strided_copy, [x], [y], count, stride), x[::step])


def divide(a, b, quotient, remainder, count, LANES):
    for i in range(0, count, LANES):
        lanes = simd.lanes(LANES, count - i)
        simd.store(quotient, i, simd.load(a, i, lanes) // simd.load(b, i, lanes), lanes)
        simd.store(remainder, i, simd.load(a, i, lanes) % simd.load(b, i, lanes), lanes)


@pytest.mark.parametrize(
    "values",
    [
        np.int8([-128, -7, -1, 0, 1, 2, 127]),
        np.uint8([0, 1, 7, 255]),
        np.float32([-7.5, -1, 0, 0.1, 1, 6, np.inf]),
    ],
)
def test_floored_division_is_numpy_s(values):
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        expected = np.divmod(a, b)
    np.testing.assert_array_equal(run(divide, [a, b], [np.empty_like(a), np.empty_like(a)], a.size), expected)


def test_vectors_of_indices_divide_exactly_on_both_sides_of_32_bits():
    edges = np.int64([0, 1, 2, 3, 7, 2**15, 2**30 - 1, 2**30, 2**30 + 1, 2**31, 2**62])
    tops = np.concatenate([edges, -edges, np.random.default_rng(0).integers(-(2**30), 2**30, 42)])
    b, a = (
        grid.ravel() for grid in np.meshgrid(edges[1:], np.sort(abs(tops)) * np.sign(tops), indexing="ij")
    )
    results = run(divide, [a, b], [np.empty_like(a), np.empty_like(a)], a.size)
    np.testing.assert_array_equal(results, np.divmod(a, b))


def extremes(x, y, count, REAL, POSITION, LANES):
    top = simd.reduction("max", REAL, LANES)
    place = simd.search("argmax", REAL, LANES, POSITION, True)
    for i in range(0, count, LANES):
        lanes = simd.lanes(LANES, count - i)
        top = simd.accumulate(top, simd.load(x, i, lanes), simd.in_use(lanes))
        place = simd.accumulate(place, simd.load(x, i, lanes), simd.in_use(lanes), simd.ramp(i, lanes))
    simd.store(y, 0, simd.across_lanes(top))
    simd.store(y, 1, simd.across_lanes(place))


def test_nan_and_then_the_first_position_win_across_lanes():
    rng = np.random.default_rng(0)
    for count in range(1, 70):
        for pool in ([-np.inf], [-np.inf, -1, 2], [0, 1, 2, 3, np.inf, np.nan]):
            x = rng.choice(np.float32(pool), count)
            got = run(extremes, [x], [np.empty(2, "f4")], count, np.dtype("f4"), np.dtype("i4"))
            np.testing.assert_array_equal(got, [x.max(), x.argmax()])


def test_a_processor_without_extensions_gives_the_same():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not without_extensions"]
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
