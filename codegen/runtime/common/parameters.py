"""Binds a generated kernel's parameters by name, so that a schedule need not list them at each launch."""

from collections.abc import Callable, Mapping
from functools import cache
from types import FunctionType
from typing import Any, TypeAlias

from ..dtypes import DType

Kernel: TypeAlias = Callable[..., None]
Scope: TypeAlias = Mapping[str, Any]  # a schedule's `locals()`


def bind(
    kernel: Kernel, skipped: int, given: Scope, scope: Scope, real: DType, small: Callable[[int], Any]
) -> tuple[Kernel, list[Any]]:
    """The kernel as a function of positional parameters, and its arguments after the `skipped` ones.

    Each is the value of its name in `given`, or else in `scope`. `REAL` and `TERM`, the dtype of a
    reduction's terms, default to `real`. An integer for a keyword-only parameter goes through `small`.
    """
    values, arguments = {"REAL": real, "TERM": real, **scope, **given}, []
    for place, name in enumerate(parameters(kernel)[skipped:], skipped):
        value = values[name]
        is_constant = place >= kernel.__code__.co_argcount
        is_integer = isinstance(value, int) and not isinstance(value, bool)
        arguments.append(small(value) if is_constant and is_integer else value)
    return _positional(kernel), arguments


def parameters(kernel: Kernel) -> tuple[str, ...]:
    code = kernel.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


@cache
def _positional(kernel: Kernel) -> Kernel:
    code = kernel.__code__.replace(co_argcount=len(parameters(kernel)), co_kwonlyargcount=0)
    return FunctionType(code, kernel.__globals__)
