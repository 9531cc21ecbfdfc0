"""How statements walk memory. Every device's schedules start from these facts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..ir.build import ZERO, is_call, row_major
from ..ir.kinds import Kind
from ..ir.nodes import Call, Expr, Index, Read, Reduce, Role, Symbol, Tensor, call, reads, walk
from ..ir.polynomial import Polynomial
from ..ir.program import Assign, Scatter, Statement
from ..ir.simplify import simplify


@dataclass(frozen=True)
class ColumnSum(Assign):
    """A sum down the columns of each matrix of a batch, which takes a pass over memory of its own."""


def reduction_of(statement: Statement) -> Reduce | None:
    return statement.value if isinstance(statement.value, Reduce) else None


def reduced(statement: Statement) -> tuple[Index, ...]:
    reduction = reduction_of(statement)
    return reduction.indices if reduction else ()


def domain(statement: Statement) -> tuple[Index, ...]:
    return statement.indices + reduced(statement)


def private_prefix(statement: Statement) -> tuple[Index, ...]:
    """Of a scatter that starts from zero: the leading indices, each value of which has its own slice."""
    if not isinstance(statement, Scatter) or statement.target.role is Role.UPDATE:
        return ()
    prefix: list[Index] = []
    for subscript, size in zip(statement.subscripts[:-1], statement.target.dims, strict=False):
        if not isinstance(subscript, Index) or subscript in prefix or subscript.extent is not size:
            break
        prefix.append(subscript)
    return tuple(prefix)


def kept(statement: Statement) -> tuple[Index, ...]:
    """The loops after each turn of which a part of the result is complete."""
    return private_prefix(statement) if isinstance(statement, Scatter) else statement.indices


def written(statement: Statement) -> Read:
    """The element that the statement writes, in the form of a read."""
    return Read(
        statement.target, statement.indices if isinstance(statement, Assign) else statement.subscripts
    )


def reads_of(statements: Iterable[Statement]) -> list[Read]:
    return list(dict.fromkeys(read for s in statements for expr in s.exprs for read in _reads(expr)))


@lru_cache(maxsize=4096)
def _reads(expr: Expr) -> tuple[Read, ...]:
    return tuple(reads(expr))


def tensors_read(statements: Iterable[Statement]) -> list[Tensor]:
    return list(dict.fromkeys(read.tensor for read in reads_of(statements)))


def main_access(statement: Statement) -> Read:
    """The access that moves the most memory: the one with the most indices, a map's own store first."""
    return max([written(statement), *reads_of([statement])], key=lambda access: len(access.free_indices))


def memory_order(statement: Statement) -> tuple[Index, ...]:
    """The statement's indices, from the one that moves furthest through memory to the least."""
    main = [index for index in main_access(statement).free_indices if index in domain(statement)]
    return (*(index for index in domain(statement) if index not in main), *main)


def is_column_reduction(statement: Statement) -> bool:
    """Whether it reduces the outermost axis of its data and keeps the innermost, or keeps nothing.

    The kept indices then offer no work in large contiguous pieces, so the reduction itself must be shared.
    """
    if not reduced(statement) or not statement.indices or isinstance(statement, ColumnSum):
        return bool(reduced(statement))
    subscripts = main_access(statement).subscripts
    is_plain = all(isinstance(subscript, Index) for subscript in subscripts)
    return is_plain and subscripts[0] in reduced(statement) and subscripts[-1] in statement.indices


def is_read_once_per_element(maker: Statement, statements: Iterable[Statement]) -> bool:
    """Whether each reader of a map could work it out for itself without repeating any element."""
    readers = [statement for statement in statements if maker.target in tensors_read([statement])]
    accesses = [read for read in reads_of(readers) if read.tensor is maker.target]
    is_plain = all(isinstance(subscript, Index) for read in accesses for subscript in read.subscripts)
    return is_plain and all(len(domain(reader)) == len(maker.indices) for reader in readers)


def window_indices(statement: Statement) -> list[Index]:
    """The reduced or scattered indices that slide over an axis together with another index."""
    found = []
    if isinstance(statement, Scatter):
        sizes = [dim for access in (written(statement), *reads_of([statement])) for dim in access.tensor.dims]
        sliding = [s for s in statement.subscripts if len(s.free_indices) > 1 and not reads(s)]
        return [index for s in sliding for index in s.free_indices if index.extent not in sizes]
    for read in reads_of([statement]):
        for subscript in (s for s in read.subscripts if len(s.free_indices) > 1 and not reads(s)):
            # A tensor with the same leading axis holds data too, so its axes are sizes and not windows.
            siblings = [
                other for other in tensors_read([statement]) if other.dims[:1] == read.tensor.dims[:1]
            ]
            sizes = [dim for tensor in siblings for dim in tensor.dims]
            found += [i for i in subscript.free_indices if i in reduced(statement) and i.extent not in sizes]
    return list(dict.fromkeys(found))


def away_from_edges(read: Read) -> Read:
    """The read without the clamps, wraps and mirrors that change nothing where it is inside anyway."""

    def core(subscript: Expr, size: Expr) -> Expr:
        limits = {"maximum": ZERO, "minimum": simplify(size - 1), "mod": size}
        if is_call(subscript, "abs"):
            return core(subscript.children[0], size)
        if isinstance(subscript, Call) and subscript.function in limits:
            for inner, limit in (subscript.args, subscript.args[::-1])[
                : 1 if subscript.function == "mod" else 2
            ]:
                if simplify(limit) is limits[subscript.function]:
                    return core(inner, size)
        return subscript

    return Read(read.tensor, tuple(map(core, read.subscripts, read.tensor.dims)))


def is_position_of(number: Expr, indices: Sequence[Index]) -> bool:
    """Whether it counts row-major over the indices, as an argmax does."""
    position = row_major(indices, (index.extent for index in indices))
    return bool(indices) and number.kind is Kind.INDEX and Polynomial.of(number - position).constant == 0


def guards_of(read: Read) -> list[Expr]:
    """The conditions under which a read is inside, but for those that always hold."""
    return [
        call("inside", subscript, size)
        for subscript, size in zip(read.subscripts, read.tensor.dims, strict=True)
        if not (isinstance(subscript, Index) and subscript.extent is size)
    ]


def geometry_symbols(statements: Iterable[Statement]) -> list[Symbol]:
    """Windows, strides and dilations: the symbols worth compiling into a kernel when they are small."""
    found: list[Expr] = []
    for statement in statements:
        found += [index.extent for index in window_indices(statement)]
        steps = [index.extent for index in reduced(statement) if is_call(index.extent, "floordiv")]
        found += walk(*steps)
        accesses = [written(statement), *reads_of([statement])]
        sizes = [index.extent for index in domain(statement)] + [d for a in accesses for d in a.tensor.dims]
        for node in walk(*statement.exprs):
            if (
                isinstance(node, Call)
                and is_call(node, "mul", "exact_div", "floordiv", "mod")
                and node.free_indices
            ):
                found += [arg for arg in node.args if node.kind is Kind.INDEX and arg not in sizes]
    return [symbol for symbol in dict.fromkeys(found) if isinstance(symbol, Symbol)]
