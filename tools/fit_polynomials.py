"""Fits the approximations behind the CPU math functions, and rewrites their table of coefficients.

Run it as `python tools/fit_polynomials.py`. It needs mpmath and ruff, and prints each fit's error.
"""

import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from mpmath import mp

Real: TypeAlias = Any  # mpmath has no types
TABLE = Path(__file__).parent.parent / "codegen/runtime/cpu/mathlib/coefficients.py"
HEADER = '''"""Minimax coefficients by size of float in bytes, lowest power first.

Written by Opsmith's tools/fit_polynomials.py: change them there.
"""
'''
GRID_POINTS = 600
EXCHANGES = 12
mp.dps = 60


@dataclass(frozen=True)
class Fit:
    """Approximates `function` on [low, high], for the least greatest `weight` times absolute error."""

    name: str
    meaning: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    # By size of float: the upper end of the interval, and how many coefficients are above and below the line.
    variants: dict[int, tuple[Real, int, int]]


def evaluate(coefficients: Sequence[Real], x: Real) -> Real:
    return mp.polyval(list(reversed(coefficients)), x)


def grid(low: Real, high: Real) -> list[Real]:
    """Chebyshev points. On a long interval they crowd towards 0, where a rational function turns."""
    unit = [(1 - mp.cospi((point + 0.5) / GRID_POINTS)) / 2 for point in range(GRID_POINTS)]
    if high < 4:
        return [low + (high - low) * u for u in unit]
    return [3 * u / (1 + 3 / high - u) for u in unit]


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    runs = groupby(range(len(errors)), key=lambda point: errors[point] > 0)
    peaks = [max(run, key=lambda point: abs(errors[point])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit, high: Real, above: int, below: int) -> tuple[list[Real], list[Real], Real]:
    """The numerator, the denominator (whose highest coefficient is 1) and the weighted error."""
    points = [(x, fit.function(x), fit.weight(x)) for x in grid(fit.low, mp.mpf(high))]
    count = above + below
    chosen = [int((node + 0.5) * GRID_POINTS / count) for node in range(count)]
    denominator = [mp.one]
    for _ in range(EXCHANGES):
        # The level of error multiplies the denominator, so the last denominator stands in for it.
        for _ in range(1 if below == 1 else 4):
            rows, targets = [], []
            for turn, (x, value, weight) in enumerate(points[point] for point in chosen):
                level = (-1) ** turn * evaluate(denominator, x) / weight
                rows.append(
                    [x**k for k in range(above)] + [-value * x**k for k in range(below - 1)] + [level]
                )
                targets.append(value * x ** (below - 1))
            *solution, _ = mp.lu_solve(rows, targets)
            numerator, denominator = solution[:above], [*solution[above:], mp.one]
        errors = [(evaluate(numerator, x) / evaluate(denominator, x) - y) * w for x, y, w in points]
        chosen = alternating_peaks(errors, count)
    return numerator, denominator, max(map(abs, errors))


def of_root(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """An even function of x, as a function of x * x."""
    return lambda z: function(mp.sqrt(z))


def inverse_erfcx(x: Real) -> Real:
    return mp.exp(-x * x) / mp.erfc(x)


HALF_LN2 = mp.ln2 / 2 * 1.0001
LOG_REACH = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2
# Exact in either size of float, so that the fit makes up for its distance from sqrt(pi).
ERFC_SLOPE = float(np.float32(np.sqrt(np.pi)))
TABLE_STEP = mp.mpf(10.25) / 128  # the most that x * x differs from its value at the nearest point
OCTANT = (mp.pi / 4 * 1.01) ** 2
FITS = (
    Fit(
        "EXP",
        "exp(r) = 1 + r * P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: abs(r) / mp.exp(r),
        -HALF_LN2,
        {4: (HALF_LN2, 5, 1), 8: (HALF_LN2, 11, 1)},
    ),
    Fit(
        "EXPM1",
        "expm1(r) = r * (1 + r * P(r))",
        lambda r: (mp.expm1(r) / r - 1) / r,
        lambda r: abs(r * r / mp.expm1(r)),
        -HALF_LN2,
        {4: (HALF_LN2, 5, 1), 8: (HALF_LN2, 10, 1)},
    ),
    Fit(
        "TANH",
        "r / tanh(r) = 1 + z * P(z), where z = r * r",
        of_root(lambda r: (r / mp.tanh(r) - 1) / r**2),
        lambda z: z,
        0,
        {4: (HALF_LN2**2 / 4, 2, 1), 8: (HALF_LN2**2 / 4, 5, 1)},
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = s * (2 + z * P(z)), where z = s * s",
        of_root(lambda s: (2 * mp.atanh(s) / s - 2) / s**2),
        lambda z: z / 2,
        0,
        {4: (LOG_REACH, 3, 1), 8: (LOG_REACH, 7, 1)},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r * z * P(z), where z = r * r",
        of_root(lambda r: (mp.sin(r) / r - 1) / r**2),
        lambda z: z,
        0,
        {4: (OCTANT, 3, 1), 8: (OCTANT, 6, 1)},
    ),
    Fit(
        "COS",
        "cos(r) = 1 + z * P(z), where z = r * r",
        of_root(lambda r: (mp.cos(r) - 1) / r**2),
        lambda z: z,
        0,
        {4: (OCTANT, 3, 1), 8: (OCTANT, 6, 1)},
    ),
    Fit(
        "ERF_BY_TANH",
        "erf(x) = tanh(x + x * P(x * x))",
        of_root(lambda x: mp.atanh(mp.erf(x)) / x - 1),
        # Rounding errors are at their worst for small x, which leaves less room for the fit's.
        of_root(lambda x: x * (1 - mp.erf(x) ** 2) / mp.erf(x) * (1 + 3 * mp.exp(-8 * x * x))),
        0,
        {4: (15, 8, 1)},
    ),
    Fit(
        "ERF_NEAR_ZERO",
        "erf(x) = x + x * P(x * x), up to x = 1",
        of_root(lambda x: mp.erf(x) / x - 1),
        of_root(lambda x: x / mp.erf(x)),
        0,
        {8: (1, 12, 1)},
    ),
    Fit(
        "ERFC",
        "exp(-x * x) / erfc(x) = 1 + x * (ERFC_SLOPE - P(x) / Q(x))",
        lambda x: ERFC_SLOPE - (inverse_erfcx(x) - 1) / x,
        lambda x: x / inverse_erfcx(x),
        0,
        {4: (10.1, 4, 5), 8: (27.3, 11, 11)},
    ),
    Fit(
        "MEAN_DECAY",
        "(1 - exp(-u)) / u = P(u)",
        lambda u: -mp.expm1(-u) / u,
        lambda u: TABLE_STEP,
        -TABLE_STEP,
        {4: (TABLE_STEP, 4, 1)},
    ),
)


def table(fit: Fit) -> str:
    entries = []
    for size, (high, above, below) in fit.variants.items():
        numerator, denominator, error = remez(fit, high, above, below)
        real = np.dtype(f"f{size}").type
        print(f"{fit.name} {real.__name__}: {float(error / np.finfo(real).epsneg):.3f} ulp", flush=True)
        top, bottom = (", ".join(str(real(float(c))) for c in part) for part in (numerator, denominator))
        entries.append(f"{size}: ({top})" if below == 1 else f"{size}: (({top}), ({bottom}))")
    return f"# {fit.meaning}\n{fit.name} = {{{', '.join(entries)}}}\n"


if __name__ == "__main__":
    TABLE.write_text("\n".join([HEADER, *map(table, FITS), f"{ERFC_SLOPE = }"]))
    subprocess.run([sys.executable, "-m", "ruff", "format", TABLE], check=True)
