"""Where a kernel asks for its data ahead of time.

A loop with much arithmetic, or a row read in several passes, leaves memory idle for part of the time. So the
busiest loop fetches what a later turn will read first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...ir.affine import flat_offset, split
from ...ir.build import ONE, ZERO, product, select
from ...ir.cost import cost
from ...ir.logic import either, reach
from ...ir.nodes import FALSE, TRUE, Const, Expr, Index, Read, Role, call, reads, substitute
from ...ir.program import Scatter, Statement
from ...ir.simplify import simplify
from ..access import reads_of, window_indices, written
from .nests import Nest
from .vectors import LANES

_STREAM_AHEAD = Const(512)  # elements: enough to cover the latency of memory
_LONGEST_ROW = Const(16_384)  # fetching a longer one would push the present one out of cache
_COLUMNS_AHEAD = 4 * LANES
_ROWS_AHEAD = 4
_LIGHT = 8  # in cost


class Prefetch(NamedTuple):
    read: Read
    distance: Expr
    when: Expr  # the flags under which the tensor is read at all


def prefetch(read: Read, distance: Expr, statements: Sequence[Statement]) -> Prefetch:
    return Prefetch(read, distance, demand([read], statements))


def demand(reads: Sequence[Read], statements: Sequence[Statement]) -> Expr:
    """The flags under which the statements make any of the reads."""
    reached = [reach(statement.exprs, statement.when, flags_only=True) for statement in statements]
    return simplify(either([conditions.get(read, FALSE) for conditions in reached for read in reads]))


def bulk_reads(statements: Sequence[Statement], along: Index | None) -> list[Read]:
    """The reads that take in a new element of an input for each term, in unit steps along the vectors."""
    size = max((len(read.free_indices) for read in reads_of(statements)), default=0)
    return [
        read
        for read in reads_of(statements)
        if read.tensor.role is Role.INPUT and read.subscripts[-1:] == (along,)
        if len(read.subscripts) == size and all(isinstance(subscript, Index) for subscript in read.subscripts)
    ]


def prefetches(nest: Nest, turns: Expr = ONE) -> dict[str, list[Prefetch]]:
    """The reads to fetch and how far ahead, by the target of the statement beside which to do it.

    The nest takes `turns` of its last loop at a time.
    """
    leaves = list(nest.leaves())
    around, busiest = max(
        leaves, key=lambda path: (sum(len(outer.loops) for outer in path[0]), _cost(path[1]))
    )
    along = next((outer.along for outer in around if outer.along), None)
    is_open = {index for outer in around for index in outer.loops}.issuperset
    found = []
    for read in bulk_reads(nest.statements, along):
        if is_open(read.subscripts):
            distance = _STREAM_AHEAD if len(around) == 1 else _next_turn(read, nest, turns)
            found.append(prefetch(read, distance, nest.statements))
    # On several streams and little arithmetic, or in place, the processor does better by itself.
    is_update = any(statement.target.role is Role.UPDATE for statement in nest.statements)
    if len(around) == 1 and (is_update or (len(found) > 1 and _cost(busiest) <= _LIGHT)):
        found = []
    fetched = {busiest.statements[0].target.name: found}
    last_around, last = leaves[-1]
    if len(found) > 1 and last is not busiest and last_around[-1].loops == around[-1].loops:
        # Memory is kept busy for longer if the last pass takes a share.
        fetched[last.statements[0].target.name] = [found.pop()]
    for path, leaf in leaves:
        for read in _window_rows(leaf, next((outer.along for outer in path[1:] if outer.along), None)):
            ahead = prefetch(read, _next_turn(read, nest), nest.statements)
            fetched.setdefault(leaf.statements[0].target.name, []).append(ahead)
        for read in _named_rows(leaf, next((outer.along for outer in path if outer.along), None)):
            when = demand([read], nest.statements) if read in reads_of(leaf.statements) else TRUE
            ahead = Prefetch(_later(read, nest), ZERO, when)
            fetched.setdefault(leaf.statements[0].target.name, []).append(ahead)
    return fetched


def _named_rows(leaf: Nest, along: Index | None) -> list[Read]:
    """The rows that the data names, as with a table of embeddings."""
    scattered = [written(statement) for statement in leaf.statements if isinstance(statement, Scatter)]
    return [
        access
        for access in (*reads_of(leaf.statements), *scattered)
        if _is_row(access, along) and access.tensor.role is not Role.TEMPORARY
        if (names := reads(*access.subscripts)) and all(name.tensor.role is Role.INPUT for name in names)
    ]


def _is_row(access: Read, along: Index | None) -> bool:
    """Whether its lanes lie side by side."""
    stays = all(along not in subscript.free_indices for subscript in access.subscripts[:-1])
    return stays and access.subscripts[-1:] == (along,)


def _later(access: Read, nest: Nest) -> Read:
    """The same access some rows later: in the next turn of the nest, if that has several."""
    moving = [index for index in nest.loops if index is not nest.along and index in access.free_indices]
    has_several = not {*nest.loops, access.subscripts[-1]}.issuperset(access.free_indices)
    later = substitute(access, {index: index + (1 if has_several else _ROWS_AHEAD) for index in moving[-1:]})
    assert isinstance(later, Read)
    return later


def _window_rows(leaf: Nest, along: Index | None) -> list[Read]:
    """Neighbouring rows that are read side by side, which the processor does not take for one stream."""
    return [
        read
        for statement in leaf.statements
        for read in reads_of([statement])
        if read.tensor.role is Role.INPUT and _is_row(read, along)
        if not set(window_indices(statement)).isdisjoint(read.free_indices)
    ]


def _cost(leaf: Nest) -> int:
    return sum(cost(expr) for statement in leaf.statements for expr in statement.exprs)


def _next_turn(read: Read, nest: Nest, turns: Expr = ONE) -> Expr:
    if nest.along:
        return _COLUMNS_AHEAD
    step, _ = split(flat_offset(read), nest.loops[-1]) or (_STREAM_AHEAD, None)
    return select(call("le", step, _LONGEST_ROW), call("maximum", product([turns, step]), _STREAM_AHEAD), 0)
