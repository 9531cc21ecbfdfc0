"""Arithmetic on sizes, and the numbers that reductions start from."""

import math
from typing import Any, TypeVar

import numpy as np

from ..dtypes import DType

Number = TypeVar("Number")
LARGEST_FIXED = 8  # window, stride or dilation that is compiled into a kernel


def ceil_divide(value: Number, divisor: Any) -> Number:
    """For a positive divisor. Either may be an array, or a value that only a running kernel knows."""
    return (value + (divisor - 1)) // divisor  # type: ignore[no-any-return]


def round_up(value: Number, unit: Any) -> Number:
    return ceil_divide(value, unit) * unit  # type: ignore[no-any-return]


def identity(reduction: str, dtype: DType) -> float:
    """Of "sum", "prod", "max" or "min"."""
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if dtype.kind == "b":
        return reduction == "min"
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max)
    return -math.inf if reduction == "max" else math.inf
