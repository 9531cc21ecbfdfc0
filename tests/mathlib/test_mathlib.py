import os
import subprocess
import sys

import numpy as np
import pytest
from mathlib_harness import UNARY, arguments, exact, landmarks, run, sampled_error, ulps, worst_error

FLOATS = ["float32", "float64"]
MAX_ULPS = 4


def same_bits(a, b):
    return np.array_equal(a, b, equal_nan=True) and np.array_equal(
        np.signbit(a[a == 0]), np.signbit(b[b == 0])
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_within_4_ulp(name, dtype):
    error, where = sampled_error(name, dtype)
    assert error <= MAX_ULPS, where


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["exp", "expm1", "erfc", "log", "log1p", "sin"])
def test_a_lane_ignores_its_neighbours(name, dtype):
    x = np.random.default_rng(1).permutation(arguments(dtype, 1000))
    assert same_bits(run(name, x), run(name, x, lanes=1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_round_arguments_give_round_results(dtype):
    zero, one, infinity = (np.array([value], dtype) for value in (0, 1, np.inf))
    assert [run(name, zero)[0] for name in ("exp", "cos", "erfc", "sigmoid")] == [1, 1, 1, 0.5]
    assert [run(name, infinity)[0] for name in ("tanh", "erf", "sigmoid")] == [1, 1, 1]
    assert [run(name, -infinity)[0] for name in ("expm1", "erfc", "sigmoid", "exp")] == [-1, 2, 0, 0]
    assert run("log", one)[0] == 0


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid", "sin", "cos"])
def test_bounded_functions_stay_bounded(name, dtype):
    assert np.nanmax(abs(run(name, arguments(dtype, 40_000)))) <= 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_power_of_floats(dtype):
    random = np.random.default_rng(2)
    grid = [side.ravel() for side in np.meshgrid(landmarks(dtype), landmarks(dtype))]
    bases = np.concatenate([grid[0], random.uniform(0, 3, 9000), random.uniform(-9, 9, 9000)], dtype=dtype)
    exponents = np.concatenate(
        [grid[1], random.normal(0, 90, 9000), random.integers(-40, 40, 9000)], dtype=dtype
    )
    errors = ulps(run("power", bases, exponents), exact("power", bases, exponents))
    assert errors.max() <= MAX_ULPS, (bases[errors.argmax()], exponents[errors.argmax()])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_power_of_integers_wraps(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(3)
    bases = random.integers(limits.min, limits.max, 500, dtype, endpoint=True)
    exponents = np.concatenate([np.arange(100), random.integers(0, limits.max, 400, endpoint=True)]).astype(
        dtype
    )
    np.testing.assert_array_equal(run("power", bases, exponents), bases**exponents)


def test_a_negative_power_of_an_integer_is_cut_towards_zero():
    bases, exponents = np.array([[1, -1, -1, 2, 0, -7], [-5, -3, -4, -1, -2, -1]], "int32")
    assert run("power", bases, exponents).tolist() == [1, -1, 1, 0, 0, 0]


def test_within_4_ulp_without_fused_multiply_add():
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CPU_FEATURES"}
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_within_4_ulp"]
    done = subprocess.run(
        command, env=environment | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.full
@pytest.mark.parametrize("name", UNARY)
def test_every_float32_is_within_4_ulp(name):
    for first in range(0, 2**32, 2**20):
        error, where = worst_error(name, (np.arange(2**20, dtype="uint32") + first).view("float32"))
        assert error <= MAX_ULPS, where
