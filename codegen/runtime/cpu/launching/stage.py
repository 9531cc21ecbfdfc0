"""One kernel over a grid of tiles, and the entry point that turns a task's number into its arguments."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir

from ...common.numbers import ceil_divide, round_up
from ...device import Buffer, Real
from ..compiling import backend, compiler
from ..compiling.emit import BYTE, I64, POINTER, VOID, builder, primitive
from ..target import CACHE_LINE_BYTES, PAGE_BYTES, is_streamed
from ..vectors.memory import Pointer, read
from ..vectors.vector import FLOAT64, INT64, DType, Vector, minimum, where
from .words import address_of

SLACK_BYTES = 256
_ALIASING_BYTES = 192
# (the call's frame, the stage's table, the task's number, this thread's scratch)
ENTRY_TYPE = ir.FunctionType(VOID, [POINTER, POINTER, I64, POINTER])


@dataclass(frozen=True)
class Fixed:
    """An integer to compile into the kernel. Bools and dtypes always are."""

    value: int


@dataclass(frozen=True)
class Tiles:
    """An axis cut into tiles. The kernel takes two arguments for it: a tile's start and stop."""

    extent: int
    size: int = 1

    @property
    def count(self) -> int:
        return ceil_divide(self.extent, self.size)


@dataclass(frozen=True)
class Temporary(Buffer):
    """A buffer of the schedule's own. Like scratch, it is followed by `SLACK_BYTES` that may be read."""

    over: Buffer | None = None  # an earlier one of the same size, whose memory it may take


@dataclass(frozen=True, eq=False)
class Scratch:
    """Memory private to the thread that runs a task. It keeps nothing from one task to the next.

    `SLACK_BYTES` on either side of it may be read.
    """

    dtype: DType
    size: int


Argument: TypeAlias = Buffer | Scratch | Tiles | Fixed | Real | bool | int | float | DType | compiler.Code
Placed = TypeVar("Placed", Buffer, Scratch)
# How the entry point gets one argument: a tag, then what is fixed at compile time.
Recipe: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class Stage:
    kernel: Callable[..., object]
    arguments: tuple[Argument, ...]
    real: DType
    # How many elements it stores together. Less than a cache line cannot go around the cache.
    store_lanes: int = field(default=CACHE_LINE_BYTES, kw_only=True)

    @property
    def task_count(self) -> int:
        return math.prod(argument.count for argument in self.arguments if isinstance(argument, Tiles))

    @property
    def tensors(self) -> list[Buffer | Scratch]:
        return list(dict.fromkeys(each for each in self.arguments if isinstance(each, Buffer | Scratch)))

    @property
    def buffers(self) -> list[Buffer]:
        return [tensor for tensor in self.tensors if isinstance(tensor, Buffer)]

    def scratch_layout(self) -> tuple[dict[Scratch, int], int]:
        scratch = [tensor for tensor in self.tensors if isinstance(tensor, Scratch)]
        return lay_out(scratch, SLACK_BYTES if scratch else 0)

    def encode(self) -> tuple[tuple[Recipe, ...], list[SupportsIndex]]:
        """Splits the arguments into what is compiled in, and a table of the rest."""
        offsets, _ = self.scratch_layout()
        recipes, table = [], []
        for argument in self.arguments:
            recipe, words = _encode(argument, self, offsets)
            recipes.append(recipe)
            table += words
        return tuple(recipes), table

    @property
    def variant(self) -> Hashable:
        """All that is compiled in."""
        return self.encode()[0]

    def compile(self) -> compiler.Code:
        return compiler.specialise(self.kernel, self.variant, ENTRY_TYPE, self._emit_entry)

    def emit(self, values: Sequence[Any]) -> None:
        inspect.signature(self.kernel).bind(*values)
        compiler.inline(self.kernel, *values)

    def assembly(self) -> str:
        """The machine code, for reading."""
        text = compiler.module_text(ENTRY_TYPE, self._emit_entry)
        return backend.translate(text, as_object=False).decode()

    def _emit_entry(self, frame: ir.Value, table: ir.Value, task: ir.Value, scratch: ir.Value) -> None:
        self.emit(_decode(self.encode()[0], frame, table, Vector(INT64, 1, task), scratch))
        builder().ret_void()


@dataclass(frozen=True)
class Tabled(Stage):
    """Its kernel takes the entry point's four words. Its arguments only say what memory the table uses."""

    table: Sequence[SupportsIndex]
    tasks: int

    @property
    def task_count(self) -> int:
        return self.tasks

    def encode(self) -> tuple[tuple[Recipe, ...], list[SupportsIndex]]:
        return (), list(self.table)

    def compile(self) -> compiler.Code:
        return compile_on_words(self.kernel)


def compile_on_words(kernel: Callable[..., object]) -> compiler.Code:
    def emit(*arguments: ir.Value) -> None:
        words = (value if value.type == I64 else builder().ptrtoint(value, I64) for value in arguments)
        compiler.inline(kernel, *[Vector(INT64, 1, word) for word in words])
        builder().ret_void()

    return compiler.specialise(kernel, (), ENTRY_TYPE, emit)


@primitive
def run_task(entry: Vector, frame: Vector, table: Vector, task: Vector, scratch: Vector) -> None:
    function = builder().inttoptr(entry.ir, ENTRY_TYPE.as_pointer())
    builder().call(function, [address_of(frame), address_of(table), task.ir, address_of(scratch)])


def lay_out(tensors: Sequence[Placed], start: int = 0) -> tuple[dict[Placed, int], int]:
    """Byte offsets that start each tensor on a cache line, and the bytes that all of them take."""
    listed, end = set(tensors), start
    starts: dict[Buffer | Scratch, int] = {}
    offsets = {}
    for tensor in tensors:
        owner: Buffer | Scratch = tensor
        while isinstance(owner, Temporary) and owner.over and owner.over in listed:
            owner = owner.over
        if owner not in starts:
            starts[owner] = end
            end += round_up(owner.size * owner.dtype.itemsize, CACHE_LINE_BYTES)
        offsets[tensor] = starts[owner]
    return offsets, end


def _encode(
    argument: Argument, stage: Stage, offsets: dict[Scratch, int]
) -> tuple[Recipe, list[SupportsIndex]]:
    real = stage.real
    match argument:
        case Buffer(slot, dtype, size, written=True):
            all_bytes = sum(buffer.nbytes for buffer in stage.buffers)
            fills_lines = stage.store_lanes * dtype.itemsize >= CACHE_LINE_BYTES
            return ("output", dtype, real), [
                slot,
                size,
                fills_lines and is_streamed(size * dtype.itemsize, all_bytes),
            ]
        case Temporary(slot, dtype, size):
            return ("temporary", dtype, real), [slot, size]
        case Buffer(slot, dtype, size):
            return ("buffer", dtype, real), [slot, size]
        case Scratch(dtype, size):
            return ("scratch", dtype, real), [offsets[argument], size]
        case Tiles(extent, size):
            return ("tiles",), [extent, size, argument.count]
        case Real(slot):
            return ("real", real), [slot, 0]
        case float():
            return ("real", real), [-1, int(np.float64(argument).view(INT64))]
        case Fixed(value):
            return ("constant", int(value)), []
        case bool() | np.dtype():
            return ("constant", argument), []
        case _:
            return ("int",), [argument]


def _decode(
    recipes: Sequence[Recipe], frame: ir.Value, table: ir.Value, task: Vector, scratch: ir.Value
) -> list[Any]:
    build = builder()
    position = 0

    def word(base: ir.Value, index: ir.Value) -> Vector:
        return read(build.gep(base, [index], source_etype=I64), INT64)

    def next_word() -> Vector:
        nonlocal position
        position += 1
        return word(table, I64(position - 1))

    values: list[Any] = []
    axes = []
    for tag, *fixed in recipes:
        if tag in ("buffer", "output", "temporary", "scratch"):
            place, size = next_word(), next_word()
            if tag == "scratch":
                address = build.gep(scratch, [place.ir], source_etype=BYTE)
            else:
                address = build.inttoptr(word(frame, place.ir).ir, POINTER)
                address = build.select((size > 0).ir, address, table)
            streams = next_word() != 0 if tag == "output" else None
            slack = SLACK_BYTES // fixed[0].itemsize if tag in ("temporary", "scratch") else 0
            values.append(
                Pointer(fixed[0], fixed[1], address, size, streams, slack, slack * (tag == "scratch"))
            )
        elif tag == "tiles":
            axes.append((len(values), next_word(), next_word(), next_word()))
            values += [None, None]
        elif tag == "real":
            slot, planned = next_word(), next_word()
            bits = where(slot < 0, planned, word(frame, where(slot < 0, 0, slot).ir))
            values.append(bits.view(FLOAT64).astype(fixed[0]))
        else:
            values.append(next_word() if tag == "int" else fixed[0])
    for first, extent, size, count in reversed(axes):
        start = task.like(build.urem(task.ir, count.ir)) * size
        values[first : first + 2] = start, minimum(start + size, extent)
        task = task.like(build.udiv(task.ir, count.ir))
    pointers = [value for value in values if isinstance(value, Pointer)]
    return [_streamed_if_clear(value, pointers) if isinstance(value, Pointer) else value for value in values]


def _streamed_if_clear(output: Pointer, pointers: Sequence[Pointer]) -> Pointer:
    """Streaming is slow over what has just been read, and stalls loads just behind it in their own page."""
    streams = output.is_streamed
    for other in pointers:
        if streams is not None and other is not output:
            here, there = (Vector(INT64, 1, builder().ptrtoint(p.address, I64)) for p in (output, other))
            trails = (other.size == output.size) & (((here - there - 1) & (PAGE_BYTES - 1)) < _ALIASING_BYTES)
            streams &= (here != there) & ~trails
    return replace(output, is_streamed=streams)
