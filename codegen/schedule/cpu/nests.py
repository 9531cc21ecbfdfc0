"""The tree of loops under a group of fused statements, and which of them run in vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...ir.build import ZERO
from ...ir.kinds import Kind
from ...ir.nodes import Const, Index, reads
from ...ir.program import Scatter, Statement
from ..access import domain, main_access, memory_order, private_prefix, reads_of, reduced, window_indices
from ..fusion import Group, fuse

_SHORT_AXIS = 4


@dataclass
class Nest:
    """Loops around a body. Statements directly in the body have no loops left to open."""

    loops: tuple[Index, ...]
    statements: list[Statement]
    along: Index | None  # the loop, always the last, that runs in vectors
    body: list[Nest] = field(default_factory=list)  # empty in a leaf, which has no loops either

    def leaves(self, around: tuple[Nest, ...] = ()) -> Iterator[tuple[tuple[Nest, ...], Nest]]:
        """Each leaf in order, with the nests around it."""
        if not self.body:
            yield around, self
        for child in self.body:
            yield from child.leaves((*around, self))


def _is_short(index: Index) -> bool:
    """Whether it is known to fill so little of a vector that strided lanes are faster, as with x, y and z."""
    return isinstance(index.extent, Const) and index.extent.value <= _SHORT_AXIS


def private_lanes(scatter: Scatter) -> Index | None:
    """The last subscript, if its values name neighbouring elements."""
    *outer, last = scatter.subscripts or (ZERO,)
    is_private = not any(last in subscript.free_indices for subscript in outer)
    return last if is_private and isinstance(last, Index) else None


def _scattered_lanes(scatter: Scatter) -> Index | None:
    """The last loop, if it walks the data that says where to add. All but the additions run in vectors."""
    last = scatter.indices[-1] if scatter.indices else None
    if last in private_prefix(scatter):  # each lane would have a slice of its own to clear and fill
        return None
    moving = [read for read in reads_of([scatter]) if last in read.free_indices]
    is_plain = all(read.subscripts[-1] is last and not reads(*read.subscripts) for read in moving)
    is_placed_by_data = any(read in moving for read in reads(*scatter.subscripts))
    return last if is_plain and is_placed_by_data and scatter.value.kind is not Kind.COMPLEX else None


def lane_index(statement: Statement, along_windows: bool = False) -> Index | None:
    """The index that the statement's vectors should run along: the one that walks memory in unit steps."""
    if isinstance(statement, Scatter):
        return private_lanes(statement) or _scattered_lanes(statement)
    long = [index for index in statement.indices if not _is_short(index)]
    if long and _is_short(end := memory_order(statement)[-1]) and end not in window_indices(statement):
        return long[-1]
    kept = statement.indices[-1:]
    if not reduced(statement):
        return kept[0] if kept else None
    moving = [read for read in reads_of([statement]) if set(kept) & set(read.free_indices)]
    is_contiguous = moving and not any(
        kept[0] in s.free_indices for read in moving for s in read.subscripts[:-1]
    )
    if (
        is_contiguous
        and not along_windows
        and any(set(reduced(statement)) & set(r.free_indices) for r in moving)
    ):
        return kept[0]
    terms = [read for read in reads_of([statement]) if set(reduced(statement)) & set(read.free_indices)]
    data = max(terms, key=lambda read: len(read.free_indices), default=main_access(statement))
    innermost = [index for subscript in data.subscripts[-1:] for index in subscript.free_indices]
    preferred = [index for index in innermost if (index in reduced(statement)) == along_windows]
    return [*preferred, *innermost, *kept, *reduced(statement)[::-1]][0]


def nest_of(
    group: Group,
    choose: Callable[[Statement], Index | None],
    bound: tuple[Index, ...] = (),
    is_vector: bool = False,
) -> Nest:
    """The whole tree of loops under a group."""
    wanted = choose(max(group.statements, key=lambda statement: len(domain(statement))))
    suits_scatters = all(choose(s) is wanted for s in group.statements if isinstance(s, Scatter))
    along = wanted if wanted in group.loops and suits_scatters and not is_vector else None
    loops = tuple(sorted(group.loops, key=lambda index: index is along))
    nest = Nest(loops, group.statements, along)
    for inner in fuse(group.statements, bound + loops):
        is_leaf = not inner.loops
        child = (
            Nest((), inner.statements, None)
            if is_leaf
            else nest_of(inner, choose, bound + loops, is_vector or bool(along))
        )
        nest.body.append(child)
    return nest
