"""Records a task's outer loops as a program for `routines.calling.interpret`.

Planning code does ordinary arithmetic on `Int`s. What is known while planning stays a Python number, and
the rest becomes instructions, so a new size costs a new program but no compilation.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from ...common.numbers import round_up
from ...device import Buffer, Real
from ..compiling.compiler import Code
from ..launching.stage import Scratch, Stage, Tabled
from ..target import CACHE_LINE_BYTES
from ..vectors.vector import INT64, DType
from .routines import calling, prefetching
from .routines.calling import ADD, FLOOR_DIVIDE, JUMP_IF_LESS, LOAD, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT


def _arithmetic(operation: int, neutral: int, is_reflected: bool = False) -> Callable[[Value, Int], Int]:
    def method(self: Value, other: Int) -> Int:
        if operation == MULTIPLY and other == 0:
            return 0
        if other == neutral and not is_reflected:
            return self
        return self.tape.compute(operation, *((other, self) if is_reflected else (self, other)))

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """An integer that is known only while a task runs."""

    tape: Tape
    register: int

    __add__ = __radd__ = _arithmetic(ADD, 0)
    __mul__ = __rmul__ = _arithmetic(MULTIPLY, 1)
    __sub__, __rsub__ = _arithmetic(SUBTRACT, 0), _arithmetic(SUBTRACT, 0, is_reflected=True)
    __floordiv__ = _arithmetic(FLOOR_DIVIDE, 1)


Int: TypeAlias = int | Value


def _extremum(operation: int, fold: Callable[[int, int], int], a: Int, b: Int) -> Int:
    if isinstance(a, Value):
        return a.tape.compute(operation, a, b)
    return b.tape.compute(operation, a, b) if isinstance(b, Value) else fold(a, b)


def least(a: Int, b: Int) -> Int:
    return _extremum(MINIMUM, min, a, b)


def most(a: Int, b: Int) -> Int:
    return _extremum(MAXIMUM, max, a, b)


def clamp(value: Int, low: Int, high: Int) -> Int:
    return least(most(value, low), high)


@dataclass(frozen=True)
class Local:
    """A stretch of the thread's scratch, or of the program itself."""

    dtype: DType
    size: Int
    offset: int  # in bytes
    base: int = calling.SCRATCH


Memory: TypeAlias = Buffer | Local
Word: TypeAlias = Int | float | Real | Memory | tuple["Word", ...] | list["Word"]


class Tape:
    def __init__(self) -> None:
        self.task = Value(self, calling.TASK)
        self._code: list[SupportsIndex] = []
        self._registers = [0] * calling.RESERVED_REGISTERS
        self._numbers: dict[int, int] = {}
        self._known: dict[tuple[int, int, int], Value] = {}
        self._tables: list[int] = []
        # The tables follow the code, whose length is known last.
        self._tables_offset = self._new_register()
        self._tables_address = self.compute(
            ADD, Value(self, calling.PROGRAM), Value(self, self._tables_offset)
        )
        self._buffers: dict[Buffer, None] = {}
        self._scratch_end = self._scratch_bytes = 0
        self.queue = self.scratch(INT64, prefetching.QUEUE_WORDS)
        self.store(self.queue, prefetching.BURST, 0)

    def compute(self, operation: int, a: Int, b: Int) -> Value:
        key = (operation, self._register(a), self._register(b))
        if key not in self._known:
            self._known[key] = Value(self, self._new_register())
            self._code += [operation, self._known[key].register, *key[1:]]
        return self._known[key]

    def call(self, routine: Code, *arguments: Word) -> Value:
        registers = [self._register(word) for word in self._words(arguments)]
        result = Value(self, self._new_register())
        self._code += [calling.CALL, result.register, routine, len(registers), *registers]
        return result

    def store(self, words: Local, position: int, value: Int) -> None:
        operands = self._register(self.address(words)), self._register(value)
        self._code += [calling.STORE, position, *operands]

    def address(self, memory: Memory) -> Int:
        if isinstance(memory, Local):
            return Value(self, memory.base) + memory.offset
        self._buffers[memory] = None
        return self.compute(LOAD, Value(self, calling.FRAME), memory.slot)

    def scratch(self, dtype: DType, size: int) -> Local:
        """Memory that lasts to the end of the enclosing scope, loop or condition."""
        local = Local(dtype, size, self._scratch_end)
        self._scratch_end += round_up(size * dtype.itemsize, CACHE_LINE_BYTES)
        self._scratch_bytes = max(self._scratch_bytes, self._scratch_end)
        return local

    def table(self, entries: np.ndarray[Any, Any], count: Int) -> Local:
        """The first `count` of some rows of integers."""
        table = Local(INT64, count, len(self._tables) * INT64.itemsize, self._tables_address.register)
        self._tables += entries.ravel().tolist()
        return table

    @contextmanager
    def scope(self) -> Iterator[None]:
        known, scratch_end = dict(self._known), self._scratch_end
        yield
        self._known, self._scratch_end = known, scratch_end

    @contextmanager
    def when_less(self, a: Int, b: Int) -> Iterator[None]:
        last = b - 1
        self._code += [JUMP_IF_LESS, 0, self._register(last), self._register(a)]
        jump = len(self._code) - 3
        with self.scope():
            yield
        self._code[jump] = len(self._code)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: int = 1) -> Iterator[Int]:
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            with self.scope():
                yield start
            return
        with self.when_less(start, stop):
            counter = self._new_register()
            self._code += [ADD, counter, self._register(start), self._register(0)]
            top = len(self._code)
            yield Value(self, counter)
            self._code += [ADD, counter, counter, self._register(step)]
            self._code += [JUMP_IF_LESS, top, counter, self._register(stop)]

    def retry(self, attempt: Callable[[Int], Int]) -> None:
        """Runs what `attempt` records with 0, and again with 1 unless the count that it gives is zero."""
        counter = self._new_register()
        self._code += [ADD, counter, self._register(0), self._register(0)]
        top = len(self._code)
        with self.scope():
            stop = self._register(least(attempt(Value(self, counter)), 1) + 1)
        self._code += [ADD, counter, counter, self._register(1), JUMP_IF_LESS, top, counter, stop]

    def total(self, start: Int, stop: Int, term: Callable[[Int], Int]) -> Int:
        """The sum of what `term` records, over a range."""
        total = self._new_register()
        self._code += [ADD, total, self._register(0), self._register(0)]
        with self.loop(start, stop) as turn:
            addend = self._register(term(turn))
            self._code += [ADD, total, total, addend]
        return Value(self, total)

    def stage(self, tasks: int, real: DType) -> Stage:
        header = [self._scratch_bytes, len(self._registers)]
        program = [*header, *self._registers, *self._code, calling.STOP]
        program[calling.HEADER_WORDS + self._tables_offset] = len(program) * INT64.itemsize
        scratch = Scratch(INT64, self._scratch_bytes // INT64.itemsize + len(self._registers))
        return Tabled(calling.interpret, (*self._buffers, scratch), real, [*program, *self._tables], tasks)

    def _new_register(self) -> int:
        self._registers.append(0)
        return len(self._registers) - 1

    def _register(self, value: Int) -> int:
        if isinstance(value, Value):
            return value.register
        if value not in self._numbers:
            self._numbers[value] = self._new_register()
            # Offsets wrap as the processor's do: one that is out of range belongs to no element that is read.
            self._registers[-1] = (operator.index(value) + 2**63) % 2**64 - 2**63
        return self._numbers[value]

    def _words(self, word: Word) -> Iterator[Int]:
        match word:
            case tuple() | list():
                for part in word:
                    yield from self._words(part)
            case Buffer() | Local():
                yield from (self.address(word), word.size)
            case Real(slot):
                yield self.compute(LOAD, Value(self, calling.FRAME), slot)
            case float():
                yield int(np.float64(word).view(INT64))
            case _:
                yield word
