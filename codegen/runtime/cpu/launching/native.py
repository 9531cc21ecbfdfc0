"""Makes machine code a built-in function of Python's: entering one costs a tenth of what ctypes would."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, SupportsIndex

import numpy as np

# Offsets of an object's type, and of two fields of an ndarray. The C APIs inline them, so they cannot move.
TYPE, ARRAY_DATA, ARRAY_FLAGS = (object.__basicsize__ + offset for offset in (-8, 0, 48))
_FASTCALL = 0x80
_prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_function = _prototype(("PyCFunction_NewEx", ctypes.pythonapi))
immortalise = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("function", "flags", "doc")),
    )


@cache
def _definition(name: str, address: int) -> int:
    definition = _MethodDefinition(name.encode(), address, _FASTCALL, None)
    immortalise(definition)  # its functions may outlive this module
    return ctypes.addressof(definition)


def address_of(function: Any) -> int:
    """That of a C function which ctypes has found."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Words(np.ndarray[Any, Any]):
    keeps_alive: object


def words_of(words: Sequence[SupportsIndex], keeps_alive: object) -> np.ndarray[Any, Any]:
    """An array for native code, which owns the objects whose addresses it holds."""
    array = np.array(words, np.int64).view(_Words)
    array.keeps_alive = keeps_alive
    return array


def builtin_function(name: str, address: SupportsIndex, state: object) -> Callable[..., Any]:
    """The code at `address` is `PyObject *(PyObject *state, PyObject **arguments, Py_ssize_t count)`."""
    function: Callable[..., Any] = _new_function(_definition(name, int(address)), state, None)
    return function
