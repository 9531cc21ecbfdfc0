"""Takes a block of rows through each of a nest's passes before the next.

A row's passes wait for each other: lanes are merged, then divided by, and only then can the next pass start.
The same pass over the next row waits for nothing, so the processor overlaps the two.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...ir.build import ONE, product
from ...ir.kinds import Kind
from ...ir.nodes import Expr, Index, Symbol
from ...ir.program import Assign, Statement
from ..access import domain, reduced
from ..python import python
from .loops import LoopWriter
from .nests import Nest
from .vectors import Slice, VectorBody


@dataclass(frozen=True)
class RowBlocks:
    nest: Nest  # each part of its body is a pass, with the loop over rows
    row: Index
    length: Expr

    @property
    def first(self) -> Index:
        return Index(f"{self.row.name}_block", ONE)

    @property
    def height(self) -> str:
        return f"plan.block_rows({python(self.length)})"

    def height_in(self, body: VectorBody) -> Symbol:
        return Symbol(body.constant("block_rows", self.height), Kind.INDEX)

    def narrowed(self, statement: Statement, part: Slice) -> Slice:
        """A temporary that goes from pass to pass holds the rows of one block."""
        if statement.indices[part.axes[0]] is not self.row:
            return part
        origin = product([self.first, *(statement.target.dims[axis] for axis in part.axes[1:])])
        return replace(part, origin=origin, is_padded=len(part.axes) == 2)


def row_blocks(nest: Nest) -> RowBlocks | None:
    """If the nest runs vectors along each row several times, and reduces it in between."""
    inner = {child.loops for child in nest.body if child.loops}
    if nest.along or not nest.loops or len(inner) != 1 or not all(_is_pass(child) for child in nest.body):
        return None
    (along, *_), row = inner.pop(), nest.loops[-1]
    if not all(
        isinstance(s, Assign) and domain(s) in (nest.loops, (*nest.loops, along)) for s in nest.statements
    ):
        return None
    passes: list[list[Nest]] = [[]]
    for child in nest.body:
        if child.loops and any(reduced(s) for earlier in passes[-1] for s in earlier.statements):
            passes.append([])
        passes[-1].append(child)
    body = [Nest((row,), [s for child in each for s in child.statements], None, each) for each in passes]
    return RowBlocks(replace(nest, loops=nest.loops[:-1], body=body), row, along.extent) if body[1:] else None


def _is_pass(child: Nest) -> bool:
    return not child.loops or child.loops == (child.along,)


def write_blocks(writer: LoopWriter, blocks: RowBlocks, bounds: Mapping[Index, tuple[str, str]]) -> None:
    body, (start, stop) = writer.body, bounds[blocks.row]
    first, height = body(blocks.first), blocks.height_in(body).name
    with (
        writer.loops(blocks.nest, bounds),
        body.block(f"for {first} in range({start}, {stop}, {height}):", [blocks.first]),
    ):
        rows = first, body.let(f"{first}_stop", f"min({first} + {height}, {stop})")
        for each in blocks.nest.body:
            writer.write(each, {blocks.row: rows})
