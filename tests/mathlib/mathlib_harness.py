"""Runs one math function over arrays, and measures its error. As a script, it prints a table of errors."""

import sys
from functools import cache

import mpmath
import numpy as np
from scipy import special

from opsmith.runtime import cpu
from opsmith.runtime.cpu import mathlib, simd
from opsmith.runtime.cpu.compiling.emit import primitive
from opsmith.runtime.device import Buffer, Problem

# Each is given a wider float than the one under test.
REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": special.erf,
    "erfc": special.erfc,
    "gaussian": lambda x: np.exp(-x * x),
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "power": np.power,
}
# Long double is not enough for these: SciPy lacks it, and a rounded square loses too many digits.
BY_MPMATH = {"erf": mpmath.erf, "erfc": mpmath.erfc, "gaussian": lambda x: mpmath.exp(-x * x)}
NAMES = list(REFERENCES)
UNARY = NAMES[:-1]


@primitive
def apply(number, a, b):
    function = getattr(mathlib, NAMES[number])
    return function(a, b) if NAMES[number] == "power" else function(a)


def kernel(start, stop, a, b, y, NUMBER, LANES):
    for i in range(start, stop, LANES):
        simd.store(y, i, apply(NUMBER, simd.load(a, i, LANES), simd.load(b, i, LANES)), LANES)


def run(name, a, b=None, lanes=16):
    size = -(-a.size // lanes) * lanes

    def schedule(plan, a, b, y):
        constants = plan.fixed(NAMES.index(name)), plan.fixed(lanes)
        plan.run(kernel, *plan.tiles([size], 0, [lanes]), a, b, y, *constants, work=0)

    buffers = {key: Buffer(slot, a.dtype, size, key == "y") for slot, key in enumerate("aby")}
    real = a.dtype if a.dtype.kind == "f" else np.dtype("float32")
    y = np.empty(size, a.dtype)
    assert cpu.build(schedule, Problem(buffers, real))(
        np.resize(a, size), np.resize(a if b is None else b, size), y
    )
    return y[: a.size]


def exact(name, *operands):
    wide = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        if wide is np.longdouble and name in BY_MPMATH:
            return _exact_by_mpmath(name, operands[0])
        return REFERENCES[name](*(operand.astype(wide) for operand in operands))


def _exact_by_mpmath(name, x):
    result = REFERENCES[name](x).astype(np.longdouble)
    with mpmath.workprec(80):
        for i in np.flatnonzero((abs(x) < 28) & (x != 0)):
            result[i] = np.longdouble(mpmath.nstr(BY_MPMATH[name](mpmath.mpf(x[i])), 22))
    return result


def ulps(got, wanted):
    """The error of each element. A wrong NaN or sign of zero is infinitely wrong."""
    limits = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        overflow = np.ldexp(wanted.dtype.type(1), limits.maxexp)
        near, far = (np.clip(side.astype(wanted.dtype), -overflow, overflow) for side in (got, wanted))
        exponent = np.frexp(np.clip(abs(far), limits.smallest_normal, limits.max))[1]
        error = np.ldexp(abs(near - far), limits.nmant + 1 - exponent)
        exactly = (wanted == 0) | np.isinf(wanted)
        wrong = (np.signbit(got) != np.signbit(wanted)) | np.isnan(got) | (exactly & (got != wanted))
    return np.where(np.isnan(wanted), np.where(np.isnan(got), 0, np.inf), np.where(wrong, np.inf, error))


def landmarks(dtype):
    limits = np.finfo(dtype)
    edges = [limits.smallest_subnormal, limits.smallest_normal, limits.max, limits.eps]
    values = np.array(
        [0, 0.5, 1, 2, 3, 2.5, 86, 707, 2**24 - 1, np.inf, np.nan, *edges, *np.log(edges)], dtype
    )
    with np.errstate(over="ignore"):
        values = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, 0)])
    return np.concatenate([values, -values])


@cache
def arguments(dtype, count):
    """Landmarks, any bit patterns, even spreads at several scales, and the zeros of sine and cosine."""
    random = np.random.default_rng(0)
    patterns = np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)
    spreads = [random.uniform(-reach, reach, count) for reach in (0.01, 0.5, 1.5, 4, 11, 28, 110, 760, 1e5)]
    turns = np.concatenate([np.arange(count // 2), random.integers(0, 2**22, count // 2)])
    zeros = turns * np.arccos(np.longdouble(0))
    return np.concatenate([landmarks(dtype), patterns, *spreads, zeros], dtype=dtype)


def worst_error(name, x):
    errors = ulps(run(name, x), exact(name, x))
    return float(errors.max()), float(x[errors.argmax()])


def sampled_error(name, dtype, count=40_000):
    is_slow = dtype == "float64" and name in BY_MPMATH
    return worst_error(name, arguments(dtype, count // 100 if is_slow else count))


if __name__ == "__main__":
    for name in sys.argv[2:] or UNARY:
        print(name, *(sampled_error(name, dtype, int(sys.argv[1])) for dtype in ("float32", "float64")))
