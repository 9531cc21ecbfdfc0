"""Loop fusion: which statements share which loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..ir.nodes import Index, Read, Tensor
from ..ir.program import Scatter, Statement
from .access import domain, is_column_reduction, kept, memory_order, reads_of, reduced, tensors_read, written


@dataclass
class Group:
    """Statements, in order, that run inside the same `loops`."""

    loops: tuple[Index, ...]
    statements: list[Statement] = field(default_factory=list)


def open_loops(statement: Statement, bound: Sequence[Index]) -> tuple[Index, ...]:
    """The loops to open next: the kept indices, and only inside all of those the reduced ones."""
    outer = tuple(index for index in kept(statement) if index not in bound)
    inner = statement.indices if isinstance(statement, Scatter) else memory_order(statement)
    return outer or tuple(index for index in inner if index not in bound)


def fuse(statements: Sequence[Statement], bound: Sequence[Index] = (), is_top: bool = False) -> list[Group]:
    """Groups statements that already share the loops `bound`. At the top, a group is a pass over memory."""
    groups: list[Group] = []
    for statement in small_first(statements):
        needed = tensors_read([statement])
        makers = [place for place, g in enumerate(groups) if any(s.target in needed for s in g.statements)]
        for group in sorted(groups[max(makers, default=0) :], key=lambda g: not _rereads(statement, g)):
            shared = _top_loops(group, statement) if is_top else _shared_loops(group, statement, bound)
            if shared is not None:
                group.loops = shared
                group.statements.append(statement)
                break
        else:
            groups.append(Group(kept(statement) if is_top else open_loops(statement, bound), [statement]))
    return groups


def ancestors(statements: Sequence[Statement]) -> dict[Tensor, set[Tensor]]:
    """All the tensors that each target is made from, at any remove."""
    needs: dict[Tensor, set[Tensor]] = {}
    for statement in statements:
        direct = tensors_read([statement])
        needs[statement.target] = set(direct).union(*(needs.get(tensor, ()) for tensor in direct))
    return needs


def small_first(statements: Sequence[Statement]) -> list[Statement]:
    """An order in which no small statement comes between two large ones unless it must.

    A reduction also waits for a later one that reads the same data, so that one pass serves both.
    """
    waiting, ordered, needs = list(statements), [], ancestors(statements)

    def has_company_coming(statement: Statement) -> bool:
        return bool(reduced(statement)) and any(
            reduced(other) == reduced(statement)
            and statement.target not in needs[other.target]
            and set(_bulk(statement)) < set(_bulk(other))
            for other in waiting
        )

    while waiting:
        unmade = {statement.target for statement in waiting}
        ready = [statement for statement in waiting if unmade.isdisjoint(needs[statement.target])]
        ordered.append(min(ready, key=lambda each: (len(domain(each)), has_company_coming(each))))
        waiting.remove(ordered[-1])
    return ordered


def _top_loops(group: Group, statement: Statement) -> tuple[Index, ...] | None:
    first = group.statements[0]
    if any(isinstance(each, Scatter) and not kept(each) for each in (first, statement)):
        return None
    if is_column_reduction(statement):
        is_sibling = (
            is_column_reduction(first)
            and domain(first) == domain(statement)
            and first.indices == statement.indices
        )
        return group.loops if is_sibling and not _consumes(statement, group) else None
    if is_column_reduction(first) or not group.loops or not statement.indices:
        is_map = not isinstance(statement, Scatter) and not reduced(statement)
        is_epilogue = is_map and domain(statement) == group.loops == _aligned(group, statement)
        return group.loops if is_epilogue else None
    return _shared_loops(group, statement, ())


def _shared_loops(group: Group, statement: Statement, bound: Sequence[Index]) -> tuple[Index, ...] | None:
    loops = open_loops(statement, bound)
    shared = tuple(index for index in _aligned(group, statement) if index in loops)
    members = [*group.statements, statement]
    unchanged = set(shared) == set(loops) == set(group.loops)
    under_way = [member for member in members if set(open_loops(member, bound)) - set(kept(member))]
    if under_way or not group.loops:
        # A reduction has no result until its loops end, and they cannot be cut in two.
        is_unfinished = any(member.target in tensors_read([statement]) for member in under_way)
        is_even = all(set(open_loops(member, bound)) == set(loops) for member in members)
        is_even &= not any(isinstance(member, Scatter) for member in members)
        return shared if unchanged and is_even and not is_unfinished else None
    if unchanged or (shared and (_consumes(statement, group) or _rereads(statement, group))):
        return shared if all(_keeps_locality(shared, member, members, bound) for member in members) else None
    return None


def _consumes(statement: Statement, group: Group) -> bool:
    return any(member.target in tensors_read([statement]) for member in group.statements)


def _rereads(statement: Statement, group: Group) -> bool:
    """Whether the statement's bulk of data is what the group has just read."""
    return not set(_bulk(statement)).isdisjoint(reads_of(group.statements))


def _bulk(statement: Statement) -> list[Read]:
    return [read for read in reads_of([statement]) if len(read.free_indices) == len(domain(statement))]


def _aligned(group: Group, statement: Statement) -> tuple[Index, ...]:
    """The group's loops along which the statement reads only what the same turn has computed."""
    makers = {member.target: member for member in group.statements}
    pairs = [
        pair
        for read in reads_of([statement])
        if read.tensor in makers
        for pair in zip(written(makers[read.tensor]).subscripts, read.subscripts, strict=True)
    ]
    return tuple(
        index for index in group.loops if all(used is index for made, used in pairs if made is index)
    )


def _keeps_locality(
    shared: tuple[Index, ...], member: Statement, members: Sequence[Statement], bound: Sequence[Index]
) -> bool:
    """Whether the loops are the member's outermost, or cut out the very slice that a reduction reads."""
    return set(open_loops(member, bound)[: len(shared)]) == set(shared) or any(
        set(open_loops(other, bound)) == set(shared) and set(domain(member)) <= set(domain(other))
        for other in members
        if reduced(other)
    )
