"""The interpreter that runs a task's outer loops, and how it calls a routine."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, no_type_check

from llvmlite import ir

from ....cache import source_digest
from ...compiling import compiler
from ...compiling.compiler import Code
from ...compiling.emit import I64, POINTER, builder, primitive
from ...launching.words import get, put
from ...vectors.memory import Pointer
from ...vectors.vector import FLOAT64, INT64, DType, Vector, as_vector

# A program is an array of words: this header, the registers' first values, then instructions.
REGISTERS_OFFSET, REGISTER_COUNT, HEADER_WORDS = range(3)
# The registers that each task starts with. All but the task's number are addresses.
FRAME, PROGRAM, TASK, SCRATCH, RESERVED_REGISTERS = range(5)
# An instruction is an operation, its result's register, and two operands' registers. A jump or a store has
# a position in place of the result. A call has a routine's address and a count in place of the operands,
# and its arguments' registers follow.
ADD, MULTIPLY, SUBTRACT, MINIMUM, MAXIMUM, FLOOR_DIVIDE, LOAD, STORE, JUMP_IF_LESS, CALL, STOP = range(11)
INSTRUCTION_WORDS = 4

_ROUTINE_TYPE = ir.FunctionType(I64, [I64, I64])  # the addresses of the registers and of the arguments
_SOURCES = source_digest(Path(__file__).parent)


@primitive
def _invoke(routine: Vector, registers: Vector, arguments: Vector) -> Vector:
    function = builder().inttoptr(routine.ir, _ROUTINE_TYPE.as_pointer())
    return routine.like(builder().call(function, [registers.ir, arguments.ir]))


@no_type_check
def interpret(frame, program, task, scratch):
    registers = scratch + get(program, REGISTERS_OFFSET)
    count = get(program, REGISTER_COUNT)
    for register in range(count):
        put(registers, register, get(program, HEADER_WORDS + register))
    put(registers, FRAME, frame)
    put(registers, PROGRAM, program)
    put(registers, TASK, task)
    put(registers, SCRATCH, scratch)
    code, position = program + 8 * (HEADER_WORDS + count), 0
    while get(code, position) != STOP:
        operation = get(code, position)
        result, first, second = get(code, position + 1), get(code, position + 2), get(code, position + 3)
        position += INSTRUCTION_WORDS
        if operation == CALL:
            put(registers, result, _invoke(first, registers, code + 8 * position))
            position += second
            continue
        a, b = get(registers, first), get(registers, second)
        if operation == ADD:
            put(registers, result, a + b)
        elif operation == MULTIPLY:
            put(registers, result, a * b)
        elif operation == SUBTRACT:
            put(registers, result, a - b)
        elif operation == MINIMUM:
            put(registers, result, a if a < b else b)
        elif operation == MAXIMUM:
            put(registers, result, a if a > b else b)
        elif operation == FLOOR_DIVIDE:
            put(registers, result, a // b)
        elif operation == LOAD:
            put(registers, result, get(a, b))
        elif operation == STORE:
            put(a, result, b)
        elif a < b:
            position = result


class Arguments:
    """Takes a routine's arguments, in the order in which the call lists them."""

    def __init__(self, registers: ir.Value, arguments: ir.Value) -> None:
        self._registers, self._arguments = Vector(INT64, 1, registers), Vector(INT64, 1, arguments)
        self._taken = 0

    def integer(self) -> Vector:
        self._taken += 1
        return get(self._registers, get(self._arguments, self._taken - 1))

    def integers(self, count: int) -> tuple[Vector, ...]:
        return tuple(self.integer() for _ in range(count))

    def real(self, dtype: DType) -> Vector:
        return self.integer().view(FLOAT64).astype(dtype)

    def pointer(self, dtype: DType, real: DType) -> Pointer:
        """An address, and how many elements lie there."""
        return Pointer(dtype, real, builder().inttoptr(self.integer().ir, POINTER), self.integer())


def routine(
    kernel: Callable[..., object],
    variant: Hashable,
    bind: Callable[[Arguments], Sequence[Any]],
    is_plain: bool = True,
) -> Code:
    """The address of `kernel`, called with what `bind` gives. `variant` must determine `bind`."""

    def emit(registers: ir.Value, arguments: ir.Value) -> None:
        result = compiler.inline(kernel, *bind(Arguments(registers, arguments)))
        builder().ret(as_vector(0 if result is None else result, INT64).ir)

    return compiler.specialise(kernel, (variant, _SOURCES), _ROUTINE_TYPE, emit, is_plain)
