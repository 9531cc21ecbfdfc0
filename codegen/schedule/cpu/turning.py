"""Runs the lanes across rows, instead of along them.

A block of rows is turned on its side in a thread's scratch, a row to each lane. However short the rows are,
every lane is then in use, no reduction has to merge lanes, and a window's guards hold for all lanes alike.
The same turn serves a transposition.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...ir.affine import split
from ...ir.build import ONE, is_call, product, total
from ...ir.kinds import Kind
from ...ir.logic import implies
from ...ir.nodes import Expr, Index, Read, Role, Symbol, reads, walk
from ...ir.printing import Binding
from ...ir.program import Scatter, Statement
from ...ir.simplify import simplify
from ..access import domain, kept, reads_of, reduced, window_indices, written
from ..fusion import Group
from ..python import python
from ..selections import WideScatter
from ..stage import Context, when_of
from .nests import lane_index

# The longest rows, in vectors, that gain more from being turned than the turning costs: of any nest, for
# each merge of a row's lanes over each tensor that is turned, and for each tap of a window.
_ANY_LENGTH, _MERGE_LENGTH, _TAP_LENGTH = 0.5, 4, 0.3
_GATHER_LENGTH = 1024  # along the rows, lanes would be loaded or stored one by one
_MOST_LENGTH = 3.25  # for merges; in longer rows they overlap with the work on the next


@dataclass(frozen=True)
class Tile:
    """The part of a tensor that one block of rows needs."""

    access: Read
    row_axis: int
    axes: tuple[int, ...]  # those that the tile holds; the outer loops fix the others
    run: tuple[int, ...]  # the last few of them, which lie together in memory
    is_written: bool

    def size(self, axes: Sequence[int]) -> Expr:
        return product(self.access.tensor.dims[axis] for axis in axes)


@dataclass(frozen=True)
class Turning:
    outer: tuple[Index, ...]
    along: Index
    tiles: tuple[Tile, ...]
    # If each tile holds just this loop's axis, it is taken a piece at a time, so any size suits.
    chunked: Index | None


def transposition(group: Group, context: Context) -> Turning | None:
    """If the data that the lanes would gather lies together along another of the group's loops."""
    along = _usual_lanes(group)
    moving = [read for read in reads_of(group.statements) if along in read.free_indices]
    last = max(moving, key=lambda read: len(read.free_indices)).subscripts[-1] if moving else None
    if along not in group.loops or last not in group.loops or last is along:
        return None
    assert along is not None
    outer = tuple(index for index in group.loops if index not in (along, last))
    turning = _turning(group, context, outer, along)
    return turning if turning and turning.chunked else None


def across_rows(group: Group, context: Context) -> tuple[Turning, str] | None:
    """The turning along the innermost loop that allows one, and the condition under which it pays."""
    last = written(_largest(group)).subscripts[-1:]
    usual = _usual_lanes(group) or next((index for each in last for index in each.free_indices), None)
    if usual is None:
        return None
    accesses = [*reads_of(group.statements), *map(written, group.statements)]
    is_window = any(usual in s.free_indices and s is not usual for a in accesses for s in a.subscripts[-1:])
    is_window &= any(map(window_indices, group.statements))
    loops = [index for index in group.loops if index is not usual]
    for place in list(reversed(range(len(loops))))[: None if is_window else 1]:
        if turning := _turning(group, context, tuple(loops[:place]), loops[place]):
            # A window's rows are measured where it reads, since a stride leaves fewer results than work.
            read = next((tile for tile in turning.tiles if not tile.is_written), None)
            is_gather = is_window and not any(isinstance(s, Scatter) for s in group.statements)
            length = read.access.tensor.dims[-1] if is_gather and read else usual.extent
            held = ONE if turning.chunked else simplify(total(tile.size(tile.axes) for tile in turning.tiles))
            sizes = ", ".join(map(python, (turning.along.extent, length, held)))
            return (
                turning,
                f"plan.suits_turning({sizes}, longest={_longest(group, usual, len(turning.tiles))})",
            )
    return None


def _longest(group: Group, usual: Index, tiles: int) -> str:
    accesses = [*reads_of(group.statements), *map(written, group.statements)]
    if any(reads(s) and usual in s.free_indices for access in accesses for s in access.subscripts[-1:]):
        return str(_GATHER_LENGTH)
    if taps := max(map(window_indices, group.statements), key=len):
        each = python(product(tap.extent for tap in taps), Binding.PRODUCT)
        return f"{_TAP_LENGTH} * {each}" if usual not in taps else str(_MOST_LENGTH)
    always = when_of(group.statements)
    merges = [statement for statement in group.statements if reduced(statement) == (usual,)]
    count = max(sum(implies(always, statement.when) for statement in merges), 1)
    return str(round(min(_MERGE_LENGTH * count / tiles, _MOST_LENGTH), 2) if merges else _ANY_LENGTH)


def _largest(group: Group) -> Statement:
    return max(group.statements, key=lambda statement: len(domain(statement)))


def _usual_lanes(group: Group) -> Index | None:
    return lane_index(_largest(group))


def _turning(group: Group, context: Context, outer: tuple[Index, ...], along: Index) -> Turning | None:
    statements = group.statements
    made = {statement.target.name for statement in statements}
    writes = [written(s) for s in statements if context.is_needed_outside(s.target, statements)]
    moving = [read for read in reads_of(statements) if along in read.free_indices]
    scatters = [statement for statement in statements if isinstance(statement, Scatter)]
    # A tile has only the op's own precision.
    is_narrowed = any(isinstance(s, WideScatter) and written(s) in writes for s in scatters)
    if (
        is_narrowed
        or any(along not in kept(scatter) for scatter in scatters)
        or any(
            access.kind is Kind.COMPLEX or not _has_rows(access, along)
            for access in (*moving, *map(written, scatters))
        )
    ):
        return None
    tiles: dict[str, Tile] = {}
    for access in (*writes, *(read for read in moving if read.tensor.name not in made)):
        if along in access.subscripts[-1].free_indices:
            continue  # its lanes already lie together
        tile = _tile(access, outer, along, access in writes)
        first = tiles.setdefault(access.tensor.name, tile) if tile else None
        if not tile or not first or _place(tile) != _place(first):
            return None
    # A tile stands in for its tensor everywhere, so it must serve every access.
    direct = [
        access
        for access in (*reads_of(statements), *writes)
        if not any(along in subscript.free_indices for subscript in access.subscripts[:-1])
    ]
    is_worthwhile = any(
        not t.is_written or t.access.tensor.role is not Role.TEMPORARY for t in tiles.values()
    )
    if not is_worthwhile or any(access.tensor.name in tiles for access in direct):
        return None
    tiled = [access for access in (*moving, *writes) if access.tensor.name in tiles]
    held = {tuple(access.subscripts[axis] for axis in tiles[access.tensor.name].axes) for access in tiled}
    inner = tuple(index for index in group.loops if index not in (*outer, along))
    return Turning(
        outer, along, tuple(tiles.values()), inner[0] if len(inner) == 1 and held == {inner} else None
    )


def _has_rows(access: Read, along: Index) -> bool:
    """Whether one subscript goes up by 1 a lane from somewhere that is not negative, and no other moves."""
    moving = [subscript for subscript in access.subscripts if along in subscript.free_indices]
    if len(moving) != 1 or (parts := split(moving[0], along)) is None or parts[0] is not ONE:
        return False
    sizes = [index.extent for index in moving[0].free_indices]
    return all(
        isinstance(node, Index) or is_call(node, "add", "mul") or (isinstance(node, Symbol) and node in sizes)
        for node in walk(moving[0])
    )


def _tile(access: Read, outer: Sequence[Index], along: Index, is_written: bool) -> Tile | None:
    subscripts, dims = access.subscripts, access.tensor.dims
    row_axis = next(axis for axis, subscript in enumerate(subscripts) if along in subscript.free_indices)
    axes = tuple(axis for axis, s in enumerate(subscripts) if axis != row_axis and s not in outer)
    start = max(axis for axis in range(len(dims)) if axis not in axes) + 1
    is_whole = all(
        isinstance(subscript, Index) and subscript.extent is dims[axis]
        for axis, subscript in enumerate(subscripts[:start])
        if axis != row_axis
    )
    is_same_each_turn = all(set(outer).isdisjoint(subscripts[axis].free_indices) for axis in axes)
    is_placed = {*outer, along}.issuperset(subscripts[row_axis].free_indices)
    if (
        start == len(dims)
        or access.kind is Kind.COMPLEX
        or not (is_whole and is_same_each_turn and is_placed)
    ):
        return None
    return Tile(access, row_axis, axes, tuple(range(start, len(dims))), is_written)


def _place(tile: Tile) -> tuple[object, ...]:
    subscripts = tile.access.subscripts
    return tile.access.tensor, tile.axes, [s for axis, s in enumerate(subscripts) if axis not in tile.axes]
