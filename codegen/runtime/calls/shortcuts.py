"""Repeats a call in native code: a look-up by its key, then the few steps that the first such call left.

A step calls a Python object, such as an allocator or the launcher, on arguments and earlier results.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import Any, no_type_check

import numpy as np
from llvmlite import ir

from ..cache import source_digest
from ..cpu.compiling import compiler
from ..cpu.compiling.emit import I64, builder
from ..cpu.launching import launcher
from ..cpu.launching.native import ARRAY_DATA, builtin_function, words_of
from ..cpu.launching.words import float_bits, get, put, python, stack_words, word_from
from ..cpu.vectors.vector import INT64, Vector
from . import keys

# An operand below this is the number of a register, and any other is the address of a constant.
_REGISTERS = 256
# The look-up's words. The places of the floats whose values matter follow them.
_KINDS, _FIND, _NONE, _TRUE, _EMPTY, _NEW_ARRAY, _FLOAT_COUNT, _FLOAT_PLACES = range(8)
# A shortcut's words, and those of each of its steps. One with no function makes a tuple.
_RESULT, _STEP_COUNT, _STEPS = range(3)
_FUNCTION, _MUST_HOLD, _OPERAND_COUNT, _OPERANDS = range(4)
_empty, _PLACE_IN_NUMPY_API = np.empty, 184
_TUPLE_SIZE, _TUPLE_ITEMS = object.__basicsize__, tuple.__basicsize__


@dataclass(frozen=True)
class Register:
    """Stands for an argument of a later call, or for the result of one of its steps."""

    number: int


def _varies(operand: object) -> bool:
    return any(map(_varies, operand)) if isinstance(operand, tuple) else isinstance(operand, Register)


class Steps:
    """Records a shortcut. An operand is a register, a constant, or a tuple of operands."""

    def __init__(self, argument_count: int) -> None:
        self.arguments = [Register(number) for number in range(argument_count)]
        self._steps: list[list[int]] = []
        self._constants: list[object] = []

    def call(self, function: Callable[..., Any], *operands: Any, must_hold: bool = False) -> Any:
        """With `must_hold`, the shortcut is given up unless the result is True."""
        if function is NoneType:
            return None
        if isinstance(function, partial) and not function.keywords:
            return self.call(function.func, *function.args, *operands, must_hold=must_hold)
        if function is _empty:  # NumPy's C function takes half the time: it has no arguments to parse
            shape, dtype = operands
            operands = (words_of([id(dtype), len(shape), *shape], dtype),)
        return self._add(self._operand(function), must_hold, operands)

    def words(self, result: Any) -> Any:
        """The finished shortcut, or None if it is too long."""
        header = [self._operand(result), len(self._steps)]
        if max([len(self.arguments) + len(self._steps), *map(len, self._steps)]) > _REGISTERS:
            return None
        return words_of([*header, *(word for step in self._steps for word in step)], self._constants)

    def _add(self, function: int, must_hold: bool, operands: Sequence[Any]) -> Register:
        self._steps.append([function, must_hold, len(operands), *map(self._operand, operands)])
        return Register(len(self.arguments) + len(self._steps) - 1)

    def _operand(self, value: Any) -> int:
        if isinstance(value, tuple) and _varies(value):
            items = self._add(0, False, value)
            value = items if type(value) is tuple else self.call(tuple.__new__, type(value), items)
        if isinstance(value, Register):
            return value.number
        self._constants.append(value)
        return id(value)


class Shortcuts:
    """`take(arguments)` gives the result of a call, or None if no shortcut serves it.

    `floats` are the places, in that tuple, of the floats that a plan depends on.
    """

    def __init__(self, floats: Sequence[int]) -> None:
        self.by_key: dict[bytes, Any] = {}
        self.take: Callable[[tuple[Any, ...]], Any] = lambda _: None
        self._floats = floats
        self._key_of: Callable[[tuple[Any, ...]], bytes | None] | None = None

    def key_of(self, arguments: tuple[Any, ...]) -> bytes | None:
        if self._key_of is None:  # not sooner, so that importing an op compiles nothing
            self.take, self._key_of = self._native(self.by_key.get), self._native(None)
        return self._key_of(arguments)

    def _native(self, find: Callable[[bytes], Any] | None) -> Callable[[tuple[Any, ...]], Any]:
        words = [
            keys.kinds_address(),
            id(find) if find else 0,
            id(None),
            id(True),
            id(_empty),
            _new_array(),
        ]
        state = words_of([*words, len(self._floats), *self._floats], find)
        return builtin_function("take", _entry_point(), state)


@no_type_check  # Numba types a kernel
def look_up(state, arguments, count):
    """Gives a new reference: to the shortcut, to the key if there is nothing to find it in, or to None."""
    key = stack_words(keys.WORDS)
    used = keys.describe(get(state, _KINDS), key, arguments, count)
    if used < 0 and python("PyErr_Occurred"):
        return 0
    if used < 0 or used + get(state, _FLOAT_COUNT) > keys.CAPACITY:
        python("Py_IncRef", get(state, _NONE))
        return get(state, _NONE)
    for number in range(get(state, _FLOAT_COUNT)):
        place = get(state, _FLOAT_PLACES + number)
        if keys.is_float(get(state, _KINDS), get(arguments, place)):
            put(key, used, float_bits(get(arguments, place)))
            used += 1
    text = python("PyBytes_FromStringAndSize", key, 8 * used)
    if text == 0 or get(state, _FIND) == 0:
        return text
    shortcut = python("PyObject_CallOneArg", get(state, _FIND), text)
    python("Py_DecRef", text)
    return shortcut


@no_type_check
def follow(state, shortcut, arguments, count):
    """Gives a new reference to the result, or 0 if a step has raised."""
    registers, operands = stack_words(_REGISTERS), stack_words(_REGISTERS)
    for number in range(count):
        put(registers, number, get(arguments, number))
    step, filled, result = shortcut + 8 * _STEPS, count, get(shortcut, _RESULT)
    for _ in range(get(shortcut, _STEP_COUNT)):
        size = get(step, _OPERAND_COUNT)
        for number in range(size):
            operand = get(step, _OPERANDS + number)
            put(operands, number, get(registers, operand) if operand < _REGISTERS else operand)
        if get(step, _FUNCTION) == get(state, _EMPTY):
            form = get(get(operands, 0) + ARRAY_DATA, 0)
            python("Py_IncRef", get(form, 0))
            made = word_from(get(state, _NEW_ARRAY), get(form, 1), form + 16, get(form, 0), 0)
        elif get(step, _FUNCTION):
            made = python("PyObject_Vectorcall", get(step, _FUNCTION), operands, size, 0)
        else:
            made = python("PyTuple_New", size)
            for number in range(size if made else 0):
                python("Py_IncRef", get(operands, number))
                put(made + _TUPLE_ITEMS, number, get(operands, number))
        put(registers, filled, made)
        filled += 1
        if made == 0 or (get(step, _MUST_HOLD) and made != get(state, _TRUE)):
            result = get(state, _NONE) if made else -1
            break
        step += 8 * (_OPERANDS + size)
    result = 0 if result < 0 else get(registers, result) if result < _REGISTERS else result
    python("Py_IncRef", result)
    for number in range(count, filled):
        python("Py_DecRef", get(registers, number))
    return result


def _emit_take(state_array: ir.Value, given: ir.Value, _count: ir.Value) -> None:
    build = builder()
    state, packed = get(Vector(INT64, 1, state_array) + ARRAY_DATA, 0), get(Vector(INT64, 1, given), 0)
    arguments, count = packed + _TUPLE_ITEMS, get(packed + _TUPLE_SIZE, 0)
    found = compiler.inline(look_up, state, arguments, count)
    with build.if_then(((found == 0) | (found == get(state, _NONE)) | (get(state, _FIND) == 0)).ir):
        build.ret(found.ir)
    result = compiler.inline(follow, state, get(found + ARRAY_DATA, 0), arguments, count)
    python("Py_DecRef", found)  # only now: another thread may have emptied the cache meanwhile
    build.ret(result.ir)


@cache
def _new_array() -> int:
    """The address of `PyArray_Empty(ndim, shape, dtype, is_fortran)`, which takes the dtype's reference."""
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    return int(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[_PLACE_IN_NUMPY_API])


@cache
def _entry_point() -> compiler.Code:
    version = source_digest(Path(__file__).parent, "keys", "shortcuts")
    code = compiler.specialise(follow, version, ir.FunctionType(I64, [I64] * 3), _emit_take)
    launcher.entry_point()  # which the call is about to need, and can be prepared while LLVM is at this
    return code
