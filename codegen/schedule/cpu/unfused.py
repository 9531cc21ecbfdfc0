"""Finds the sums that must not become multiply-adds.

A maximum is taken of rounded products. Subtracted from an unrounded one, it would leave the rounding error
where the math promises zero, and the exponential of that may overflow.
"""

from functools import lru_cache

from ...ir.build import is_call
from ...ir.kinds import Kind
from ...ir.nodes import Expr, Reduce, reads, walk
from ...ir.program import Statement


@lru_cache(maxsize=16)  # each of a program's kernels asks
def extrema(statements: tuple[Statement, ...]) -> frozenset[str]:
    """The tensors that hold maxima or minima, or are made of nothing else."""
    names: frozenset[str] = frozenset()
    for statement in statements:
        value = statement.value
        if value.op in ("max", "min") if isinstance(value, Reduce) else _reads_only(value, names):
            names |= {statement.target.name}
    return names


def must_not_fuse(addition: Expr, extrema: frozenset[str]) -> bool:
    terms = addition.children
    is_from_extremum = any(_reads_only(term, extrema) for term in terms)
    return addition.kind is Kind.FLOAT and is_from_extremum and any(map(_may_be_product, terms))


def _reads_only(value: Expr, names: frozenset[str]) -> bool:
    found = reads(value)
    return bool(found) and all(read.tensor.name in names for read in found)


def _may_be_product(value: Expr) -> bool:
    return any(
        is_call(node, "mul") for node in walk(value, descend=lambda node: is_call(node, "where", "neg"))
    )
