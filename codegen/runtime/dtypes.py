"""Dtypes by name, and their kinds."""

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .undisturbed import holding_forks

DType: TypeAlias = np.dtype[Any]

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")

# A Python number fits a dtype of its own kind or a later one.
KINDS = ("bool", "int", "float", "complex")
SYMBOLIC = ("SymInt", "SymFloat")  # the types of numbers that come from sizes which PyTorch is tracing


@cache
def dtype_named(name: str) -> DType:
    if name == "bfloat16":
        with holding_forks():
            import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def name_of(dtype: object) -> str:
    """The name of a dtype, however NumPy or PyTorch spells it."""
    if isinstance(dtype, type | np.dtype):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")


def kind_of(name: str) -> str:
    return next(kind for kind in KINDS if kind in name)


def kind_of_number(value: object) -> str:
    """Empty for anything but a number of Python's or NumPy's."""
    if isinstance(value, np.generic):
        return next((kind for kind in KINDS if kind in value.dtype.name), "")
    return next((kind.__name__ for kind in (bool, int, float, complex) if isinstance(value, kind)), "")


def widened(name: str) -> str:
    return "float32" if name in ("float16", "bfloat16") else name


def widest_float(names: Iterable[str]) -> DType:
    return dtype_named("float64" if {"float64", "complex128"}.intersection(names) else "float32")
