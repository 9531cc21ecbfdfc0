"""Checks the keywords of a call, and brings each to one hashable form."""

import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from ..dtypes import SYMBOLIC
from ..wording import listing, shown
from .signature import Attribute

PADDING_MODES = ("valid", "same", "same_lower")


def _integer(value: Any) -> int:
    if type(value) is int or type(value).__name__ == "SymInt":  # converting one would fix that size
        return value  # type: ignore[no-any-return]
    if isinstance(value, bool):
        raise TypeError
    return operator.index(value)


def _float(value: Any) -> float:
    is_real = isinstance(value, Real) or _is_numpy_float(value) or type(value).__name__ in SYMBOLIC
    if isinstance(value, bool) or not is_real:
        raise TypeError
    return float(value)


def _is_numpy_float(value: object) -> bool:
    return isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and "float" in value.dtype.name


def _bool(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError
    return bool(value)


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _ints(value: Any) -> int | tuple[int, ...]:
    return tuple(map(_integer, value)) if _is_sequence(value) else _integer(value)


def _choice(value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str):
        raise TypeError
    return choices[choices.index(value)]


def _padding(value: Any) -> object:
    if isinstance(value, str):
        return _choice(value, PADDING_MODES)
    if not _is_sequence(value):
        return _integer(value)
    entries = tuple(map(_ints, value))
    if any(isinstance(entry, tuple) and len(entry) != 2 for entry in entries):
        raise ValueError
    return entries


def _wrt(value: Any, names: tuple[str, ...]) -> str | tuple[str, ...]:
    if not isinstance(value, tuple | list):
        return _choice(value, names)
    chosen = tuple(_choice(name, names) for name in value)
    if len(set(chosen)) < len(chosen):
        raise ValueError
    return chosen


def checker(attribute: Attribute) -> Callable[[Any], Any]:
    """A function that gives a value's plain form, or says what is wrong with it."""
    choices = attribute.choices
    options = listing(map(repr, choices or PADDING_MODES))
    forms: dict[str, tuple[type | None, Callable[[Any], Any], str]] = {
        "float": (float, _float, "a real number"),
        "int": (int, _integer, "an integer"),
        "axis": (int, _integer, "an integer"),
        "bool": (bool, _bool, "True or False"),
        "ints": (int, _ints, "an integer, or one for each axis"),
        "padding": (int, _padding, f"{options}, an integer, or an integer or (low, high) for each axis"),
        "choice": (None, lambda value: _choice(value, choices), options),
        "wrt": (None, lambda value: _wrt(value, choices), f"{options}, or a tuple of them with no repeats"),
    }
    plain_type, convert, expected = forms[attribute.type]

    def check(value: Any) -> Any:
        if type(value) is plain_type or (value is None and attribute.is_computed):
            return value
        try:
            return convert(value)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"`{attribute.name}` must be {expected}, but is {shown(value)}") from None

    return check
