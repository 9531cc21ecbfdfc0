"""The register tiles, and the routine that covers a block of sums with them.

Tables of offsets say where everything lies. So the one routine serves every layout, window and stride.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from itertools import product
from typing import Any, no_type_check

from ....cache import function_digest
from ....common.numbers import identity
from ... import target
from ...compiling.compiler import Code
from ...compiling.emit import I64, builder, counted_loop, primitive, stack_slot
from ...vectors.lanes import Lanes, lanes, whole_lanes
from ...vectors.memory import Pointer, load, read, store, write
from ...vectors.vector import INT64, DType, Operand, Vector, as_vector, constant, fma, maximum, minimum, where
from .addresses import moved, shifted
from .calling import Arguments, routine
from .elementwise import vector_width
from .padding import is_padding
from .prefetching import TERMS_PER_BURST, fetch_some

# An entry of a table has an offset for each of these. One of the depth's has only the first two.
TENSORS = LEFT, RIGHT, SUMS, ADDEND = range(4)
# What a block's sums are added to: nothing, an addend for each row or each column, or their earlier values.
FROM_NOTHING, FROM_ROWS, FROM_COLUMNS, FROM_SUMS = range(4)
# By side: bits for skipping the terms in which an operand is padding, and those in which it is any zero.
SKIPS_PADDING, SKIPS_ZEROS = (1, 2), (4, 8)


class Form(Enum):
    """Which index the lanes of a vector run along."""

    OUTER = "a column: the left operand is broadcast"
    LANEWISE = "a kept index of both operands"
    INNER = "the depth, which is contiguous in both operands"


def add(a: Vector, b: Vector) -> Vector:
    return a + b


def lesser(a: Vector, b: Vector) -> Vector:
    return minimum(a, b)


def greater(a: Vector, b: Vector) -> Vector:
    return maximum(a, b)


_MERGES = {"sum": add, "min": lesser, "max": greater}


@dataclass(frozen=True)
class Arithmetic:
    op: str
    real: DType
    term: Callable[[Vector, Vector, DType], Operand] | None = None  # None for the products of a sum
    is_swapped: bool = False  # whether `term` takes the right operand first

    @property
    def merge(self) -> Callable[[Vector, Vector], Vector]:
        return _MERGES[self.op]

    @property
    def identity(self) -> float:
        return float(identity(self.op, self.real))

    def step(self, total: Vector, left: Vector, right: Vector) -> Vector:
        if self.term is None:
            return fma(left, right, total)
        first, second = (right, left) if self.is_swapped else (left, right)
        return self.merge(total, as_vector(self.term(first, second, self.real), self.real))


@cache
def tile_widths(form: Form, is_product: bool) -> tuple[int, ...]:
    """The most vectors in a tile of each height from 1 up."""
    accumulators = target.REGISTER_COUNT * 3 // 4 if is_product else target.REGISTER_COUNT // 2
    if form is Form.LANEWISE:
        return (1,) * (9 if is_product else 8)
    if form is Form.INNER:
        return (min(accumulators // 4, 4),) * 4
    # Each row and vector also takes an address register, of which x86 has about ten to spare.
    most = (min(accumulators // height, 10 - height) for height in range(1, 7 if is_product else 5))
    return tuple(1 << width.bit_length() - 1 for width in most)


@dataclass(frozen=True, eq=False)
class Block:
    form: Form
    arithmetic: Arithmetic
    tensors: tuple[Pointer, ...]
    starts: tuple[Vector, ...]
    tables: tuple[Pointer, ...]  # of the batch, rows, columns and depth; their sizes count entries
    run: Vector  # for `Form.INNER`, how many adjacent terms start at each entry of the depth
    origin: Vector
    skips: Vector
    queue: Pointer

    @property
    def real(self) -> DType:
        return self.arithmetic.real

    @property
    def lanes(self) -> int:
        return vector_width(self.real)

    @property
    def widths(self) -> tuple[int, ...]:
        return tile_widths(self.form, self.arithmetic.term is None)

    def offsets(self, tensor: int, table: int, first: Vector, count: int) -> list[Vector]:
        start = first * len(TENSORS)
        return [load(self.tables[table], start + (step * len(TENSORS) + tensor)) for step in range(count)]


_BATCH, _ROWS, _COLUMNS, _DEPTH = range(4)


@dataclass(frozen=True, eq=False)
class Strip:
    """Some rows of one entry of the batch."""

    first: Vector
    lefts: Sequence[Pointer]
    right: Pointer
    sums: Pointer
    addend: Pointer


@dataclass(frozen=True)
class _Tile:
    """Emits one tile. Its sums are stack slots, which LLVM turns into registers."""

    block: Block
    strip: Strip
    column: Vector
    width: int
    is_careful: bool
    slots: dict[tuple[int, int], Any] = field(default_factory=dict)

    def emit(self) -> None:
        block, height = self.block, len(self.strip.lefts)
        empty = constant(block.arithmetic.identity, block.real, block.lanes)
        for place in product(range(height), range(self.width)):
            self.slots[place] = stack_slot(empty.ir.type)
            write(self.slots[place], empty)
        rights = [moved(self.strip.right, at) for at in self._columns(RIGHT)]
        terms = block.tables[_DEPTH].size
        if block.form is Form.OUTER and len(self.slots) >= 6:
            with counted_loop(((terms + TERMS_PER_BURST - 1) >> TERMS_PER_BURST.bit_length() - 1).ir) as turn:
                first = Vector(INT64, 1, turn) * TERMS_PER_BURST
                count = minimum(terms - first, TERMS_PER_BURST)
                fetch_some(block.queue, count * len(self.slots))
                self._take_entries(rights, first, count)
        else:
            self._take_entries(rights, 0, terms)
        origins = [FROM_NOTHING, FROM_SUMS]
        if block.arithmetic.term is None and block.form is not Form.INNER:
            origins += [FROM_COLUMNS, FROM_ROWS] if block.form is Form.OUTER else [FROM_COLUMNS]
        switch(block.origin, origins, self._store)

    def _take_entries(self, rights: Sequence[Pointer], first: Operand, count: Vector) -> None:
        block, whole = self.block, whole_lanes(self.block.lanes)
        shift = self._columns(LEFT)[0] if block.form is Form.LANEWISE else 0
        with counted_loop(count.ir) as turn:
            entry = (Vector(INT64, 1, turn) + first) * 2
            left_at, right_at = (load(block.tables[_DEPTH], entry + side) for side in (LEFT, RIGHT))
            if block.form is not Form.INNER:
                self._take_term(rights, left_at + shift, right_at, whole)
                return
            with counted_loop((block.run >> block.lanes.bit_length() - 1).ir) as vector:
                done = Vector(INT64, 1, vector) * block.lanes
                self._take_term(rights, left_at + done, right_at + done, whole)
            rest = block.run & block.lanes - 1
            with builder().if_then((rest != 0).ir):
                done = block.run - rest
                self._take_term(rights, left_at + done, right_at + done, lanes(block.lanes, rest))

    def _take_term(self, rights: Sequence[Pointer], left_at: Vector, right_at: Vector, of: Lanes) -> None:
        block, lefts = self.block, self.strip.lefts
        left_lanes = 1 if block.form is Form.OUTER else of
        # In a product, lanes that are not in use may as well multiply zeros.
        used, kept = (of.mask, True) if block.arithmetic.term is None else (True, of.mask)
        left = cache(
            lambda i: where(used, load(shifted(lefts[i], left_at), 0, left_lanes), 0).broadcast(of.width)
        )
        right = cache(lambda j: where(used, load(shifted(rights[j], right_at), 0, of), 0))
        # The shorter side stays in registers while the longer passes through one.
        for i, j in sorted(self.slots, key=lambda place: place if self.width <= len(lefts) else place[::-1]):
            total = read(self.slots[i, j], block.real, of.width)
            is_taken = as_vector(kept)
            if self.is_careful:
                for side, factor in ((LEFT, left(i)), (RIGHT, right(j))):
                    is_taken &= ~(is_padding(factor) & ((block.skips & SKIPS_PADDING[side]) != 0))
                    is_taken &= (factor != 0) | ((block.skips & SKIPS_ZEROS[side]) == 0)
            write(self.slots[i, j], where(is_taken, block.arithmetic.step(total, left(i), right(j)), total))

    def _store(self, origin: int) -> None:
        block, strip, merge = self.block, self.strip, self.block.arithmetic.merge
        columns = self._columns(SUMS)
        of_column = cache(lambda j: load(strip.addend, self._columns(ADDEND)[j], block.lanes))
        for i in range(len(strip.lefts)):
            sums = moved(strip.sums, block.offsets(SUMS, _ROWS, strip.first + i, 1)[0])
            if origin == FROM_ROWS:
                of_row = load(strip.addend, block.offsets(ADDEND, _ROWS, strip.first + i, 1)[0])
            for j, at in enumerate(columns):
                total = read(self.slots[i, j], block.real, block.lanes)
                total = fold(total, merge) if block.form is Form.INNER else total
                if origin == FROM_SUMS:
                    total = merge(load(sums, at, total.lanes), total)
                elif origin != FROM_NOTHING:
                    total = total + (of_row if origin == FROM_ROWS else of_column(j))
                store(sums, at, total, total.lanes)

    def _columns(self, tensor: int) -> list[Vector]:
        return self.block.offsets(tensor, _COLUMNS, self.column, self.width)


def fold(vector: Vector, merge: Callable[[Vector, Vector], Vector]) -> Vector:
    """Merges the lanes into one."""
    while vector.lanes > 1:
        vector = merge(*vector.halves())
    return vector


def switch(selector: Vector, cases: Sequence[int], emit: Callable[[int], None]) -> None:
    build = builder()
    after = build.append_basic_block("switch.end")
    jump = build.switch(selector.ir, after)
    for case in cases:
        build.position_at_end(build.append_basic_block(f"case{case}"))
        jump.add_case(I64(case), build.block)
        emit(case)
        build.branch(after)
    build.position_at_end(after)


@primitive
def _next_height(block: Block, rows: Vector) -> Vector:
    """Shares the last rows evenly among up to three tiles, as a short one would wait on its own sums."""
    tallest = len(block.widths)
    if block.form is Form.INNER:
        height = where(rows >= tallest, tallest, constant(1, INT64))
    else:
        last = where(rows > 2 * tallest, (rows + 2) // 3, where(rows > tallest, (rows + 1) >> 1, rows))
        height = minimum(last, tallest)
    return where(
        block.skips == 0, height, 1
    )  # the tiles that skip are seldom run, and should compile quickly


@primitive
def _strip(block: Block, batch: Vector, row: Vector, height: Vector, start: Vector, stop: Vector) -> None:
    """Some rows, across some columns: the widest tiles first, then at most one of each narrower width."""
    left, *others = (
        moved(block.tensors[which], block.starts[which] + block.offsets(which, _BATCH, batch, 1)[0])
        for which in TENSORS
    )
    widths = block.widths

    def cover(case: int) -> None:
        tall, is_careful = abs(case), case < 0
        strip = Strip(row, [moved(left, offset) for offset in block.offsets(LEFT, _ROWS, row, tall)], *others)
        widest = 1 if is_careful else widths[tall - 1]
        with counted_loop(((stop - start) // widest).ir) as turn:
            _Tile(block, strip, start + Vector(INT64, 1, turn) * widest, widest, is_careful).emit()
        rest = (stop - start) % widest
        for width in (width for width in (4, 2, 1) if width < widest):
            with builder().if_then(((rest & width) != 0).ir):
                _Tile(block, strip, stop - (rest & 2 * width - 1), width, is_careful).emit()

    cases = [1, len(widths)] if block.form is Form.INNER else [*range(1, len(widths) + 1)]
    if block.arithmetic.term is None:
        cases.append(-1)
    switch(where(block.skips == 0, height, -height), cases, cover)


@no_type_check
def multiply(block, batches, rows, columns, band):
    """All rows cross one band of columns before the next, so a narrow band stays in the first-level cache."""
    for batch in range(batches):
        start = 0
        while start < columns:
            row = 0
            while row < rows:
                height = _next_height(block, rows - row)
                _strip(block, batch, row, height, start, minimum(start + band, columns))
                row += height
            start += band


@cache
def multiply_routine(form: Form, arithmetic: Arithmetic) -> Code:
    real, term = arithmetic.real, arithmetic.term

    def bind(arguments: Arguments) -> list[Any]:
        tensors = tuple(arguments.pointer(real, real) for _ in TENSORS)
        starts = arguments.integers(len(tensors))
        tables = tuple(arguments.pointer(INT64, real) for _ in (_BATCH, _ROWS, _COLUMNS, _DEPTH))
        run, origin, skips = arguments.integers(3)
        queue = arguments.pointer(INT64, real)
        block = Block(form, arithmetic, tensors, starts, tables, run, origin, skips, queue)
        return [block, tables[_BATCH].size, tables[_ROWS].size, tables[_COLUMNS].size, arguments.integer()]

    variant = (form.name, arithmetic.op, real, term and function_digest(term), arithmetic.is_swapped)
    # Shallow tiles gain a few percent when LLVM hoists their addresses.
    return routine(multiply, variant, bind, is_plain=form is Form.INNER)
