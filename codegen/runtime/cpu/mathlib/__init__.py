"""The spec language's math functions, on float32 and float64 vectors, each within 4 ulp.

Rare arguments, such as those with a subnormal result, are handled behind a branch. A lane's result is
the same whichever way its neighbours send that branch.
"""

from ..compiling.emit import primitive
from ..vectors.vector import Operand, Vector, intrinsic
from .error_function import erf, erfc, gaussian
from .exponential import exp, expm1, sigmoid, tanh
from .logarithm import log, log1p
from .powers import power
from .trigonometry import cos, sin


@primitive
def sqrt(x: Operand) -> Vector:
    return intrinsic("sqrt", x)


@primitive
def rsqrt(x: Operand) -> Vector:
    return 1.0 / sqrt(x)


@primitive
def floor(x: Operand) -> Vector:
    return intrinsic("floor", x)


__all__ = [
    "cos", "erf", "erfc", "exp", "expm1", "floor", "gaussian", "log", "log1p", "power", "rsqrt", "sigmoid",
    "sin", "sqrt", "tanh",
]  # fmt: skip
