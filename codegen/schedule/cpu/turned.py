"""Writes the loops of a turned nest: each block of rows is turned in, worked on, and turned out."""

from collections.abc import Mapping
from contextlib import ExitStack

from ...ir.affine import flat_offset
from ...ir.build import ONE, ZERO, product, row_major
from ...ir.nodes import Expr, Index, Read, substitute
from ...ir.simplify import simplify
from ..access import reads_of
from ..fusion import Group
from ..python import python
from .loops import LoopWriter
from .nests import Nest, nest_of
from .prefetching import demand
from .turning import Tile, Turning
from .vectors import Slice, VectorBody

_CHUNK = 128  # columns: a tile of them stays in the first cache level


def turned_nest(group: Group, turning: Turning) -> Nest:
    return nest_of(Group((*turning.outer, turning.along), group.statements), lambda _: turning.along)


def write_turned(
    writer: LoopWriter, nest: Nest, turning: Turning, bounds: Mapping[Index, tuple[str, str]]
) -> dict[str, str]:
    """Gives how the schedule allocates each tile."""
    body, ranges, length = writer.body, dict(bounds), ""
    origin: Expr = ZERO
    with ExitStack() as stack:
        stack.enter_context(writer.loops(Nest(turning.outer, [], None), ranges))
        if chunked := turning.chunked:
            origin = chunk = Index(f"{chunked.name}_block", ONE)
            (start, stop), block = ranges[chunked], body(origin)
            stack.enter_context(body.block(f"for {block} in range({start}, {stop}, {_CHUNK}):", [chunk]))
            length = body.let("columns", f"min({_CHUNK}, {stop} - {block})")
            ranges[chunked] = block, f"{block} + {length}"
        allocations = {}
        for tile in turning.tiles:
            name = tile.access.tensor.name
            part = body.slices[name] = Slice(
                tile.axes, True, name=body.names.new(f"{name}_tile"), origin=origin
            )
            columns = _CHUNK if chunked else python(tile.size(tile.axes))
            allocation = f"plan.tile_{_way(tile)}({name}, {columns}, LANES)"
            allocations[f"{part.name}, {_routine(body, tile)}"] = allocation
        stack.enter_context(body.unforked_loop(turning.along, *ranges[turning.along]))
        for tile in turning.tiles:
            if not tile.is_written:
                _turn(writer, nest, turning, tile, length)
        for child in nest.body:
            writer.write(child, ranges)
        for tile in turning.tiles:
            if tile.is_written:
                _turn(writer, nest, turning, tile, length)
    return allocations


def _way(tile: Tile) -> str:
    return "out" if tile.is_written else "in"


def _routine(body: VectorBody, tile: Tile) -> str:
    """The parameter that holds the address of what turns the tile."""
    name = f"turn_{tile.access.tensor.name}_{_way(tile)}"
    return body.names.of((name, "routine"), name)


def _turn(writer: LoopWriter, nest: Nest, turning: Turning, tile: Tile, length: str) -> None:
    body, tensor = writer.body, tile.access.tensor
    part = body.slices[tensor.name]
    if tile.is_written:
        when = next(s.when for s in nest.statements if s.target.name == tensor.name)
    else:
        when = demand([read for read in reads_of(nest.statements) if read.tensor is tensor], nest.statements)
    subscripts = [ZERO if axis in tile.run else s for axis, s in enumerate(tile.access.subscripts)]
    place = row_major((subscripts[axis] for axis in tile.axes), (tensor.dims[axis] for axis in tile.axes))
    first = flat_offset(Read(tensor, tuple(subscripts))) + part.origin
    first = simplify(substitute(first, {turning.along: body.first_lane(turning.along)}))
    routine = _routine(body, tile)
    body.tensors |= dict.fromkeys([tensor.name, part.name, routine])
    with ExitStack() as stack:
        stack.enter_context(writer.only_when(when))
        loops = [subscripts[axis] for axis in tile.axes if axis not in tile.run]
        stack.enter_context(writer.loops(Nest(tuple(i for i in loops if isinstance(i, Index)), [], None), {}))
        place = simplify(place)
        arguments = [
            routine,
            part.name,
            "0" if place is ZERO else body.in_lanes(place),
            tensor.name,
            body(first),
            body(product(tensor.dims[tile.row_axis + 1 :])),
            length or body(tile.size(tile.run)),
            body.lanes,
        ]
        body.emit(f"simd.turn_rows({', '.join(arguments)})")
