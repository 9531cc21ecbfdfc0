"""`key_of(*arguments)`: the key of a call's quick look-up. It is native, as Python takes far longer.

The key is bytes that tell each ndarray's dtype, shape and strides, the value and exact type of each None,
bool, int, str, tuple and list, and of a float only that it is one. With any other argument it is None.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import NoneType
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from .cache import source_digest
from .cpu import compiler, emit
from .cpu.emit import BYTE, I32, I64, POINTER, VOID, builder
from .native import builtin_function

_CAPACITY = 512  # words. It also ends the recursion into a list that holds itself.
_REFUSED = I64(-1)

# Offsets of fields. The C APIs of Python and NumPy inline them, so they cannot move.
_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = (_HEADER + offset for offset in (0, 8, 16, 24, 40, 48))
_BYTE_ORDER, _TYPE_NUMBER = _HEADER + 10, _HEADER + 12
_C_CONTIGUOUS = 1


class _Key(NamedTuple):
    """A key in the making.

    Each value starts with a word that holds its type's place in `_DESCRIBERS`, and enough to tell how many
    words follow. So no two sequences of values give the same words.
    """

    types: ir.Value  # the address of those types' addresses
    words: ir.Value
    used: ir.Value


def _at(address: ir.Value, offset: int = 0, word: ir.Value | None = None) -> ir.Value:
    build = builder()
    address = address if word is None else build.add(address, build.shl(word, I64(3)))
    return build.inttoptr(build.add(address, I64(offset)), POINTER)


def _load(pointer: ir.Value, of: ir.Type = I64) -> ir.Value:
    value = builder().load(pointer, typ=of)
    return value if of is I64 else builder().zext(value, I64)


def _refuse_if(comparison: str, left: ir.Value, right: int) -> None:
    with builder().if_then(builder().icmp_signed(comparison, left, I64(right)), likely=False):
        builder().ret(_REFUSED)


def _begin(key: _Key, tag: int, detail: ir.Value, following: ir.Value) -> ir.Value:
    """Writes a value's first word, and returns how many the key has with those that follow."""
    build = builder()
    used = build.add(build.add(key.used, following), I64(1))
    _refuse_if(">", used, _CAPACITY)
    build.store(build.or_(build.shl(detail, I64(8)), I64(tag)), _at(key.words, 0, key.used))
    return used


def _constant(key: _Key, tag: int, value: ir.Value) -> ir.Value:
    return _begin(key, tag, I64(0), I64(0))


def _integer(key: _Key, tag: int, value: ir.Value) -> ir.Value:
    overflow = emit.stack_slot(I32)
    number = emit.call("PyLong_AsLongLongAndOverflow", I64, [value, overflow])
    _refuse_if("!=", _load(overflow, I32), 0)
    _refuse_if(">=", number, 1 << 55)
    _refuse_if("<", number, -(1 << 55))
    return _begin(key, tag, number, I64(0))


def _text(key: _Key, tag: int, value: ir.Value) -> ir.Value:
    build, size = builder(), emit.stack_slot(I64)
    text = emit.call("PyUnicode_AsUTF8AndSize", I64, [value, size])
    with build.if_then(build.icmp_signed("==", text, I64(0)), likely=False):  # a lone surrogate
        emit.call("PyErr_Clear", VOID, [])
        build.ret(_REFUSED)
    length = _load(size)
    used = _begin(key, tag, length, build.add(build.lshr(length, I64(3)), I64(1)))
    build.store(I64(0), _at(key.words, -8, used))
    emit.call("memcpy", POINTER, [_at(key.words, 8, key.used), _at(text), length])
    return used


def _array(key: _Key, tag: int, value: ir.Value) -> ir.Value:
    build = builder()
    ndim, dtype = _load(_at(value, _NDIM), I32), _load(_at(value, _DTYPE))
    is_dense = build.and_(_load(_at(value, _FLAGS), I32), I64(_C_CONTIGUOUS))
    stride_count = build.mul(ndim, build.xor(is_dense, I64(1)))  # else the shape tells them
    detail = _load(_at(dtype, _TYPE_NUMBER), I32)
    for field in (_load(_at(dtype, _BYTE_ORDER), BYTE), ndim, is_dense):
        detail = build.or_(build.shl(detail, I64(8)), field)
    used = _begin(key, tag, detail, build.add(ndim, stride_count))
    for source, count, start in [
        (_SHAPE, ndim, key.used),
        (_STRIDES, stride_count, build.add(key.used, ndim)),
    ]:
        with emit.counted_loop(count) as axis:
            size = _load(_at(_load(_at(value, source)), 0, axis))
            build.store(size, _at(key.words, 8, build.add(start, axis)))
    return used


def _sequence(api: str, key: _Key, tag: int, value: ir.Value) -> ir.Value:
    count = emit.call(f"{api}_Size", I64, [value])
    key = key._replace(used=_begin(key, tag, count, I64(0)))
    return _each(key, count, lambda index: emit.call(f"{api}_GetItem", I64, [value, index]))


def _each(key: _Key, count: ir.Value, item: Callable[[ir.Value], ir.Value]) -> ir.Value:
    build, used = builder(), emit.stack_slot(I64)
    build.store(key.used, used)
    with emit.counted_loop(count) as index:
        after = emit.call("describe", I64, [key.types, key.words, _load(used), item(index)])
        _refuse_if("<", after, 0)
        build.store(after, used)
    return _load(used)


_DESCRIBERS: dict[type, Callable[[_Key, int, ir.Value], ir.Value]] = {
    np.ndarray: _array,
    NoneType: _constant,
    int: _integer,
    float: _constant,
    bool: _integer,
    str: _text,
    tuple: partial(_sequence, "PyTuple"),
    list: partial(_sequence, "PyList"),
    np.float64: _constant,
}


def _define(name: str, arity: int, body: Callable[..., ir.Value]) -> None:
    function = ir.Function(builder().module, ir.FunctionType(I64, [I64] * arity), name)
    with emit.emitting_into(ir.IRBuilder(function.append_basic_block())):
        builder().ret(body(*function.args))


def _describe(types: ir.Value, words: ir.Value, used: ir.Value, value: ir.Value) -> ir.Value:
    build, kind = builder(), _load(_at(value, _TYPE))
    for tag, describer in enumerate(_DESCRIBERS.values()):
        with build.if_then(build.icmp_signed("==", kind, _load(_at(types, 8 * tag)))):
            build.ret(describer(_Key(types, words, used), tag, value))
    return _REFUSED


def _describe_all(types: ir.Value, words: ir.Value, arguments: ir.Value, count: ir.Value) -> ir.Value:
    return _each(_Key(types, words, I64(0)), count, lambda index: _load(_at(arguments, 0, index)))


def _key_of(state: ir.Value, arguments: ir.Value, count: ir.Value) -> list[llvm.ModuleRef]:
    _define("describe", 4, _describe)
    _define("describe_all", 4, _describe_all)
    build, table = builder(), _load(_at(state, _DATA))
    words = build.ptrtoint(emit.stack_slot(ir.ArrayType(I64, _CAPACITY)), I64)
    used = emit.call("describe_all", I64, [table, words, arguments, count])
    with build.if_then(build.icmp_signed("<", used, I64(0))):
        none = _load(_at(table, 8 * len(_DESCRIBERS)))
        emit.call("Py_IncRef", VOID, [none])
        build.ret(none)
    build.ret(emit.call("PyBytes_FromStringAndSize", I64, [words, build.shl(used, I64(3))]))
    return []


def _compile() -> Callable[..., bytes | None]:
    version = source_digest(Path(__file__).parent, "keys")
    address = compiler.specialise(_key_of, (version, _HEADER), ir.FunctionType(I64, [I64] * 3), _key_of)
    return builtin_function("key_of", address, np.array([*map(id, _DESCRIBERS), id(None)], np.int64))


key_of = _compile()
