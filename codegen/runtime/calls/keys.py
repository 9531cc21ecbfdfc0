"""The key of a call's shortcut. It is made in native code, as Python takes far longer.

It tells each ndarray's dtype, shape and strides, the value and exact type of each None, bool, int, str, tuple
and list, and of a float only that it is one. A call with any other argument has no key.

After `accept_tensors` it tells the same of PyTorch's plain tensors, with their device and
 whether autograd would record the call.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from ..cpu.compiling import emit
from ..cpu.compiling.emit import BYTE, I32, I64, POINTER, VOID, builder, primitive
from ..cpu.launching.native import ARRAY_DATA, ARRAY_FLAGS, TYPE, immortalise
from ..cpu.launching.words import get
from ..cpu.vectors.vector import Vector

CAPACITY = 512  # words. It also ends the recursion into a list that holds itself.
WORDS = CAPACITY + 1
_REFUSED = I64(-1)

# Offsets of fields. NumPy's C API inlines them, so they cannot move.
_NDIM, _SHAPE, _STRIDES, _DTYPE = (ARRAY_DATA + offset for offset in (8, 16, 24, 40))
_BYTE_ORDER, _TYPE_NUMBER = object.__basicsize__ + 10, object.__basicsize__ + 12
_C_CONTIGUOUS = 1


class Question(NamedTuple):
    """A call of a C function, and the answer that it usually gives."""

    function: int
    bits: int  # of the result that count
    usual: int = 0
    first_argument: int = 0
    second_argument: int = 0


class TensorInterface(NamedTuple):
    """How native code reads one of PyTorch's tensors."""

    handle: int  # its offset in the object
    dispatch_keys: int  # their offset in what the handle points to
    plain_keys: int  # those that a tensor with a shortcut may have
    # Functions of PyTorch's stable C interface, `int (handle, answer *)`.
    storage_size: int
    dim: int
    dtype: int
    device_index: int
    sizes: int
    strides: int


class _Key(NamedTuple):
    """A key in the making.

    Each value starts with a word that holds its type's place in `_DESCRIBERS`, and enough to tell how many
    words follow. So no two sequences of values give the same words. One past the capacity is the answer of
    `_Table.MODE`, once a tensor has needed it.
    """

    table: ir.Value  # the address of `_table`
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
    _refuse_if(">", used, CAPACITY)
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
    is_dense = build.and_(_load(_at(value, ARRAY_FLAGS), I32), I64(_C_CONTIGUOUS))
    stride_count = build.mul(ndim, build.xor(is_dense, I64(1)))  # else the shape tells them
    detail = _load(_at(dtype, _TYPE_NUMBER), I32)
    for field in (_load(_at(dtype, _BYTE_ORDER), BYTE), ndim, is_dense):
        detail = build.or_(build.shl(detail, I64(8)), field)
    used = _begin(key, tag, detail, build.add(ndim, stride_count))
    _append(key, [(_load(_at(value, _SHAPE)), ndim), (_load(_at(value, _STRIDES)), stride_count)])
    return used


def _append(key: _Key, runs: Sequence[tuple[ir.Value, ir.Value]]) -> None:
    """Copies runs of words, each an address and a count, to follow a value's first."""
    build, start = builder(), key.used
    for source, count in runs:
        with emit.counted_loop(count) as index:
            build.store(_load(_at(source, 0, index)), _at(key.words, 8, build.add(start, index)))
        start = build.add(start, count)


def _answer(key: _Key, api: str, *arguments: ir.Value) -> ir.Value:
    """1 or 0 if a function of CPython's gives True or False. Anything else refuses the key."""
    answer = emit.call(api, I64, arguments)
    emit.call("Py_DecRef", I64, [answer])
    _refuse_if("==", answer, 0)
    _refuse_if("==", builder().sub(answer, _entry(key, _Table.NONE)), 0)
    return builder().zext(builder().icmp_signed("==", answer, _entry(key, _Table.TRUE)), I64)


def _entry(key: _Key, index: int) -> ir.Value:
    return _load(_at(key.table, 8 * index))


def _mode(key: _Key) -> ir.Value:
    """If every question gets its usual answer, `_Table.MODE` need not run, which is Python."""
    build, judge = builder(), emit.stack_slot(I64)
    build.store(_entry(key, _Table.USUAL_MODE), judge)
    with emit.counted_loop(_entry(key, _Table.QUESTION_COUNT)) as number:
        words = len(Question._fields)
        question = build.add(_entry(key, _Table.QUESTIONS), build.mul(number, I64(8 * words)))
        function, bits, usual, *arguments = (_load(_at(question, 8 * word)) for word in range(words))
        answer = build.call(build.inttoptr(function, ir.FunctionType(I64, [I64] * 2).as_pointer()), arguments)
        with build.if_then(build.icmp_signed("!=", build.and_(answer, bits), usual), likely=False):
            build.store(_entry(key, _Table.MODE), judge)
    return _answer(key, "PyObject_CallNoArgs", _load(judge))


def _tensor(key: _Key, tag: int, value: ir.Value) -> ir.Value:
    build, mode, recorded = builder(), _at(key.words, 8 * CAPACITY), emit.stack_slot(I64)

    def interface(field: str) -> ir.Value:
        return _entry(key, _Table.INTERFACE + TensorInterface._fields.index(field))

    def ask(field: str) -> ir.Value:
        answer = emit.stack_slot(I64)
        build.store(I64(0), answer)  # some have 32 bits
        function = build.inttoptr(interface(field), ir.FunctionType(I32, [I64, POINTER]).as_pointer())
        _refuse_if("!=", build.zext(build.call(function, [handle, answer]), I64), 0)
        return _load(answer)

    handle = build.add(value, interface("handle"))
    dispatch_keys = _load(_at(build.add(_load(_at(handle)), interface("dispatch_keys"))))
    _refuse_if("!=", build.and_(dispatch_keys, build.not_(interface("plain_keys"))), 0)
    with build.if_then(build.icmp_signed("<", _load(mode), I64(0))):
        build.store(_mode(key), mode)
    build.store(I64(0), recorded)
    with build.if_then(build.icmp_signed(">", _load(mode), I64(0))):
        build.store(_answer(key, "PyObject_GetAttr", value, _entry(key, _Table.REQUIRES_GRAD)), recorded)
    _refuse_if("==", ask("storage_size"), 0)
    detail, ndim = _load(recorded), ask("dim")
    for field in (ask("dtype"), ask("device_index"), ndim):
        detail = build.or_(build.shl(detail, I64(16)), build.and_(field, I64(0xFFFF)))
    used = _begin(key, tag, detail, build.add(build.shl(ndim, I64(1)), I64(1)))
    build.store(dispatch_keys, _at(key.words, -8, used))
    _append(key, [(ask("sizes"), ndim), (ask("strides"), ndim)])
    return used


def _outlined(key: _Key, value: ir.Value) -> ir.Value:
    outliner = emit.call("PyDict_GetItem", I64, [_entry(key, _Table.OUTLINERS), _load(_at(value, TYPE))])
    _refuse_if("==", outliner, 0)
    used = _begin(key, _Table.OUTLINERS, outliner, I64(0))
    _refuse_if("==", outline := emit.call("PyObject_CallOneArg", I64, [outliner, value]), 0)
    used = emit.call("describe", I64, [key.table, key.words, used, outline])
    emit.call("Py_DecRef", I64, [outline])
    return used


def _sequence(api: str, key: _Key, tag: int, value: ir.Value) -> ir.Value:
    count = emit.call(f"{api}_Size", I64, [value])
    key = key._replace(used=_begin(key, tag, count, I64(0)))
    return _each(key, count, lambda index: emit.call(f"{api}_GetItem", I64, [value, index]))


def _each(key: _Key, count: ir.Value, item: Callable[[ir.Value], ir.Value]) -> ir.Value:
    build, used = builder(), emit.stack_slot(I64)
    build.store(key.used, used)
    with emit.counted_loop(count) as index:
        after = emit.call("describe", I64, [key.table, key.words, _load(used), item(index)])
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
    np.float32: _constant,
    np.int64: _integer,
}


class _Table:
    """What follows the types of `_DESCRIBERS` in `_table`, which holds addresses."""

    NONE, TRUE, OUTLINERS, MODE, USUAL_MODE = range(len(_DESCRIBERS), len(_DESCRIBERS) + 5)
    REQUIRES_GRAD, QUESTIONS, QUESTION_COUNT, INTERFACE = range(USUAL_MODE + 1, USUAL_MODE + 5)
    TENSOR, PARAMETER, SIZE = (INTERFACE + len(TensorInterface._fields) + np.arange(3)).tolist()


_table = np.zeros(_Table.SIZE, np.int64)
_outliners: dict[type, Callable[[Any], tuple[Any, ...]]] = {}
_table[: _Table.MODE] = [*map(id, _DESCRIBERS), id(None), id(True), id(_outliners)]
immortalise((_table, _outliners))


def _define(name: str, arity: int, body: Callable[..., ir.Value]) -> None:
    function = ir.Function(builder().module, ir.FunctionType(I64, [I64] * arity), name)
    with emit.emitting_into(ir.IRBuilder(function.append_basic_block())):
        builder().ret(body(*function.args))


def _describe(table: ir.Value, words: ir.Value, used: ir.Value, value: ir.Value) -> ir.Value:
    _refuse_if("==", value, 0)  # another thread has shortened a list
    build, kind, key = builder(), _load(_at(value, TYPE)), _Key(table, words, used)
    for tag, describer in enumerate(_DESCRIBERS.values()):
        with build.if_then(build.icmp_signed("==", kind, _entry(key, tag))):
            build.ret(describer(key, tag, value))
    is_either = [build.icmp_signed("==", kind, _entry(key, tag)) for tag in (_Table.TENSOR, _Table.PARAMETER)]
    with build.if_then(build.or_(*is_either)):
        build.ret(_tensor(key, _Table.TENSOR, value))
    return _outlined(key, value)


def _describe_all(table: ir.Value, words: ir.Value, arguments: ir.Value, count: ir.Value) -> ir.Value:
    return _each(_Key(table, words, I64(0)), count, lambda index: _load(_at(arguments, 0, index)))


@primitive
def describe(kinds: Vector, words: Vector, arguments: Vector, count: Vector) -> Vector:
    """Writes the key to `WORDS` words. Gives its length, or -1 if there is none."""
    _define("describe", 4, _describe)
    _define("describe_all", 4, _describe_all)
    builder().store(I64(-1), _at(words.ir, 8 * CAPACITY))
    return count.like(emit.call("describe_all", I64, [kinds.ir, words.ir, arguments.ir, count.ir]))


@primitive
def is_float(kinds: Vector, value: Vector) -> Vector:
    tags = [tag for tag, kind in enumerate(_DESCRIBERS) if issubclass(kind, float | np.floating)]
    return reduce(operator.or_, (get(value + TYPE, 0) == get(kinds, tag) for tag in tags))


def kinds_address() -> int:
    return int(_table.ctypes.data)


def accept_outlined(kind: type, outline: Callable[[Any], tuple[Any, ...]]) -> None:
    """Gives keys to one more kind of value. `outline` tells, in values that have keys, what a plan needs."""
    _outliners.setdefault(kind, outline)


def accept_tensors(
    kinds: tuple[type, type],
    mode: Callable[[], bool | None],
    usual_mode: Callable[[], bool | None],
    questions: Sequence[Question],
    interface: TensorInterface,
) -> None:
    """`mode` says whether autograd is recording, or gives None if no call on tensors may take a shortcut.

    `usual_mode` does the same while the questions get their usual answers.
    """
    objects = (mode, usual_mode, sys.intern("requires_grad"))
    asked = np.array(questions, np.int64)
    immortalise((kinds, objects, asked))
    _table[_Table.MODE :] = [*map(id, objects), asked.ctypes.data, len(asked), *interface, *map(id, kinds)]
