"""Runs a map over all its rows as one, if what differs from row to row has an element for each column too.

Tables with an entry for each column are then read round and round. However short the rows are, no lane idles
and no vector is partial, and a large output can be streamed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from ...ir.affine import flat_offset
from ...ir.build import ZERO
from ...ir.kinds import Kind
from ...ir.nodes import Expr, Index, Read, Role, Tensor, call, substitute
from ...ir.printing import Binding, apply
from ...ir.simplify import simplify
from ...passes.statements import is_map, transform
from ..access import guards_of, reads_of
from ..axes import merge_two
from ..fusion import Group
from .loops import LoopWriter
from .nests import Nest, lane_index
from .vectors import LANES


@dataclass(frozen=True)
class Cycles:
    group: Group  # with rows and columns as one loop
    column: Index
    tables: dict[Read, Read]  # each as that loop reads it, and as it really is


def in_cycles(group: Group) -> Cycles | None:
    if len(group.loops) < 2 or not all(is_map(s) and s.indices == group.loops for s in group.statements):
        return None
    row, column = group.loops[-2:]
    tables = [
        read
        for read in reads_of(group.statements)
        if read.subscripts[-1:] == (column,) and read.kind is Kind.FLOAT and not guards_of(read)
        if all(s in group.loops[:-2] for s in read.subscripts[:-1])
    ]

    def tiled(read: Read, *indices: Index) -> Read:
        dims = (*read.tensor.dims[:-1], *(index.extent for index in indices))
        return Read(
            Tensor(read.tensor.name, read.kind, dims, Role.TEMPORARY), (*read.subscripts[:-1], *indices)
        )

    repeated: dict[Expr, Expr] = {read: tiled(read, row, column) for read in tables}
    statements = [transform(s, partial(substitute, replacements=repeated)) for s in group.statements]
    merged = merge_two(Group(group.loops, statements), row, column)
    if not tables or merged is None or lane_index(merged.statements[0]) is not merged.loops[-1]:
        return None
    return Cycles(merged, column, {tiled(read, merged.loops[-1]): read for read in tables})


def write_cycles(
    writer: LoopWriter, nest: Nest, cycles: Cycles, bounds: Mapping[Index, tuple[str, str]]
) -> None:
    body, (*outer, along), column = writer.body, nest.loops, cycles.column
    period, (start, stop), names = body(column.extent), bounds[along], {}
    with writer.loops(Nest(tuple(outer), [], None), bounds):
        for tiled, read in cycles.tables.items():
            offset = body(simplify(substitute(flat_offset(read), {column: ZERO})))
            table = apply("simd.cycle", body.array(read), offset, period, body.width())
            names[tiled] = body.let(f"{read.tensor.name}_cycle", table.text)
        modulus = body.code(column.extent).within(Binding.UNARY)
        phase, step = body.let(column.name, f"{start} % {modulus}"), body.let("step", f"LANES % {modulus}")
        body.names.alias(column, phase)
        interior = {call("inside", column, column.extent): [column, column.extent, LANES - 1]}
        with body.vector_loop(along, start, stop, interior, None):
            for tiled, name in names.items():
                body.define(
                    tiled,
                    body.let(
                        f"{tiled.tensor.name}_{column.name}", f"simd.cyclic({name}, {phase}, {body.whole})"
                    ),
                )
            body.emit(f"{phase} = simd.advance({phase}, {step}, {period})")
            for child in nest.body:
                writer.write(child, bounds)
