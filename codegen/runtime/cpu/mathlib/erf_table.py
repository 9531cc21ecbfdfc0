"""`erfc` and `exp(-x * x)` in float32, as a short step from the nearest point of a table of both.

From a point `p`, with `d = x - p` and `u = x * x - p * p`, the Gaussian changes by a factor `exp(-u)`. Its
mean over the step, which integrates it to `erfc`, is all but `(1 - exp(-u)) / u + d * d / 6` of that at `p`.
"""

import math

import numpy as np
from llvmlite import ir

from ..compiling.emit import BYTE, I32, POINTER, builder
from ..vectors.vector import FLOAT32, FLOAT64, INT64, Vector, fma, frozen, llvm_type
from .coefficients import MEAN_DECAY
from .floats import at_least, at_most, bits, magnitude, polynomial, rounder

_POINTS_PER_UNIT = 128
_FIRST = -10.25  # both functions are constant beyond this, on either side
_ENTRIES = 4096  # a power of two, so that a mask keeps the index of a NaN inside
_SLOPE = -2 / math.sqrt(math.pi)  # of erfc at 0
_BEND = 0.75 * (0.5 / _POINTS_PER_UNIT) ** 2 / 6  # the constant that best stands for d * d / 6
_NAME = "erfc_table"


def _table() -> ir.Value:
    module = builder().module
    if _NAME not in module.globals:
        points = _FIRST + np.arange(_ENTRIES) / _POINTS_PER_UNIT
        data = bytearray(np.array([(math.erfc(p), math.exp(-p * p)) for p in points], FLOAT32).tobytes())
        table = ir.GlobalVariable(module, ir.ArrayType(BYTE, len(data)), _NAME)
        table.initializer = table.value_type(data)
        table.linkage, table.global_constant, table.align = "internal", True, FLOAT64.itemsize
    return builder().bitcast(module.globals[_NAME], POINTER)


def _indices(index: Vector) -> list[ir.Value]:
    """Each lane as a scalar. They leave the vector two at a time, which is faster."""
    build = builder()
    if index.lanes == 1:
        return [index.astype(INT64).ir]
    count = index.lanes // 2
    pairs = Vector(INT64, count, build.bitcast(index.ir, llvm_type(INT64, count)))
    scalars = [frozen(pairs.shuffle([place])) for place in range(count)]
    return [half.ir for pair in scalars for half in (pair & 0xFFFFFFFF, pair >> 32)]


def _look_up(index: Vector) -> list[Vector]:
    """`erfc` and the Gaussian at each lane's point. One load brings both."""
    build, indices = builder(), _indices(index)
    # In this order, the last shuffles move nothing from one half of a register to the other.
    order = sorted(range(index.lanes), key=lambda lane: (lane // 8, lane & 2, lane))
    entry = llvm_type(FLOAT64)
    entries = ir.VectorType(entry, index.lanes)(ir.Undefined)
    for place, lane in enumerate(order):
        address = build.gep(_table(), [indices[lane]], source_etype=entry)
        entries = build.insert_element(entries, build.load(address, typ=entry, align=8), I32(place))
    both = Vector(FLOAT32, 2 * index.lanes, build.bitcast(entries, llvm_type(FLOAT32, 2 * index.lanes)))
    return [
        both.shuffle([2 * order.index(lane) + column for lane in range(index.lanes)]) for column in (0, 1)
    ]


def _step(x: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """`erfc` and the Gaussian at `p`, then `d` and `u`."""
    x = at_least(at_most(x, -_FIRST), _FIRST)
    shift = rounder(x) / _POINTS_PER_UNIT - _FIRST
    rounded = x + shift
    point = rounded - shift
    at_point, bell = _look_up(bits(rounded) & (_ENTRIES - 1))
    d = x - point
    return at_point, bell, d, (x + point) * d


def _mean_slope(u: Vector, bend: float = 0) -> Vector:
    first, *rest = MEAN_DECAY[4]
    return polynomial(u, [term * _SLOPE for term in (first + bend, *rest)])


def erfc(x: Vector) -> Vector:
    at_point, bell, d, u = _step(x)
    # A step down from a point where it has underflowed would give -0.
    return magnitude(fma(bell, d * _mean_slope(u, _BEND), at_point))


def gaussian(x: Vector) -> Vector:
    _, bell, _, u = _step(x)
    return fma(bell * (-1 / _SLOPE), u * _mean_slope(u), bell)
