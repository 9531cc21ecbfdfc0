"""Rewrites of a loop nest's axes that leave every element where it is in memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from ..ir.affine import split
from ..ir.build import ONE, ZERO, is_call, product, row_major
from ..ir.kinds import Kind
from ..ir.nodes import (
    Const,
    Expr,
    Index,
    Read,
    Reduce,
    Symbol,
    Tensor,
    call,
    reads,
    rewrite,
    substitute,
    walk,
)
from ..ir.program import Assign, Scatter, Statement
from ..ir.simplify import simplify
from ..passes.statements import simplified
from .access import kept, reads_of, reduced, written
from .fusion import Group

_MODEST = 1 << 12


def _rewritten(
    statement: Statement,
    rule: Callable[[Expr], Expr | None],
    loops: Callable[[tuple[Index, ...]], tuple[Index, ...]],
) -> Statement:
    def apply(node: Expr) -> Expr | None:
        if isinstance(node, Reduce):
            return Reduce(node.op, loops(node.indices) or (Index("only", ONE),), node.body, node.where)
        return rule(node)

    target = rewrite(written(statement), apply)
    assert isinstance(target, Read)
    changed = replace(
        statement,
        target=target.tensor,
        indices=loops(statement.indices),
        value=rewrite(statement.value, apply),
    )
    if isinstance(changed, Assign):
        return changed
    return replace(changed, subscripts=target.subscripts, where=rewrite(changed.where, apply))


def without_axis(statements: Sequence[Statement], size: Symbol) -> list[Statement]:
    """The statements for the case that `size` is 1, with no loop or axis for it."""

    def rule(node: Expr) -> Expr | None:
        if isinstance(node, Read):
            axes = [axis for axis, dim in enumerate(node.tensor.dims) if dim is not size]
            dims = tuple(simplify(substitute(node.tensor.dims[axis], {size: ONE})) for axis in axes)
            return Read(replace_dims(node.tensor, dims), tuple(node.subscripts[axis] for axis in axes))
        if isinstance(node, Index) and node.extent is size:
            return ZERO
        if is_call(node, "mul") and node.kind is Kind.INDEX:
            return product(node.children)
        return ONE if node is size else None

    def loops(indices: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(index for index in indices if index.extent is not size)

    return [_rewritten(statement, rule, loops) for statement in statements]


def assuming(statements: Sequence[Statement], values: Mapping[Expr, Expr]) -> list[Statement]:
    """The statements for the case that some symbols, none of them a loop's extent, have these values."""

    def rule(node: Expr) -> Expr | None:
        if isinstance(node, Read):
            return Read(
                replace_dims(node.tensor, tuple(substitute(d, values) for d in node.tensor.dims)),
                node.subscripts,
            )
        return values.get(node)

    return [simplified(_rewritten(statement, rule, lambda indices: indices)) for statement in statements]


def replace_dims(tensor: Tensor, dims: tuple[Expr, ...]) -> Tensor:
    return Tensor(tensor.name, tensor.kind, dims, tensor.role)


def merge_axes(group: Group) -> Group:
    """Makes one long loop of any two that always walk neighbouring axes together."""
    for statement in group.statements:
        for outer, inner in (*pairwise(statement.indices), *pairwise(reduced(statement))):
            if merged := merge_two(group, outer, inner):
                return merge_axes(merged)
    return group


def merge_two(group: Group, outer: Index, inner: Index) -> Group | None:
    return _Merge(outer, inner).of(group)


@dataclass(frozen=True)
class _Merge:
    outer: Index
    inner: Index

    @property
    def both(self) -> Index:
        return Index(self.outer.name + self.inner.name, product([self.outer.extent, self.inner.extent]))

    def of(self, group: Group) -> Group | None:
        statements = group.statements
        loops = [group.loops, *(each for s in statements for each in (s.indices, kept(s), reduced(s)))]
        if any({self.outer, self.inner} & set(each) and self._place(each) is None for each in loops):
            return None
        # A scatter's subscripts are arithmetic anyway, so its target takes the shape that its readers want.
        scattered = [s.target for s in statements if isinstance(s, Scatter)]
        places = {
            read.tensor: self._place(read.subscripts)
            for read in reads_of(statements)
            if read.tensor in scattered
        }
        merged = [_rewritten(s, partial(self._access, places), self._loops) for s in statements]
        accesses = [*map(written, merged), *reads_of(merged)]
        is_gone = {self.outer, self.inner}.isdisjoint(walk(*accesses, *(e for s in merged for e in s.exprs)))
        has_one_shape = all(
            a.tensor is s.target for s in merged for a in accesses if a.tensor.name == s.target.name
        )
        return Group(self._loops(group.loops), merged) if is_gone and has_one_shape else None

    def _place(self, items: Sequence[Expr]) -> int | None:
        return next(
            (place for place, pair in enumerate(pairwise(items)) if pair == (self.outer, self.inner)), None
        )

    def _loops(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(
            self.both if index is self.outer else index for index in indices if index is not self.inner
        )

    def _shifted(self, position: Expr, size: Expr) -> Expr | None:
        """A position some way from the outer index, counted in steps of the inner one."""
        slope, shift = split(position, self.outer) or (ZERO, ZERO)
        if slope is not ONE or self.inner in shift.free_indices or reads(shift):
            return None
        # The product must not wrap. A shift is harmless if some loop has to walk that far.
        walked = {node for index in shift.free_indices for node in walk(index.extent)}
        is_modest = all(
            abs(node.value) < _MODEST if isinstance(node, Const) else node in walked
            for node in walk(shift)
            if isinstance(node, Const | Symbol)
        )
        if not is_modest and shift.free_indices:
            return None
        if not is_modest:
            shift = call("minimum", call("maximum", shift, -self.outer.extent), size)
        return simplify(self.both + shift * self.inner.extent)

    def _shifted_read(self, read: Read, place: int) -> Read | None:
        """A neighbouring pixel's channels are a fixed distance along the row, as in a stencil on an image."""
        dims, subscripts = read.tensor.dims, read.subscripts
        if (
            dims[place + 1] is not self.inner.extent
            or (shifted := self._shifted(subscripts[place], dims[place])) is None
        ):
            return None
        tensor = replace_dims(
            read.tensor, (*dims[:place], product(dims[place : place + 2]), *dims[place + 2 :])
        )
        return Read(tensor, (*subscripts[:place], shifted, *subscripts[place + 2 :]))

    def _access(self, places: Mapping[Tensor, int | None], node: Expr) -> Expr | None:
        if is_call(node, "inside") and (shifted := self._shifted(*node.children)):
            return call("inside", shifted, product([node.children[1], self.inner.extent]))
        if not isinstance(node, Read):
            return None
        if self.inner in node.subscripts[1:] and self._place(node.subscripts) is None:
            return self._shifted_read(node, node.subscripts.index(self.inner, 1) - 1)
        own = self._place(node.subscripts)
        place = places.get(node.tensor) if own is None else own
        dims, subscripts = node.tensor.dims, node.subscripts
        if place is None or dims[place : place + 2] != (self.outer.extent, self.inner.extent):
            return None
        subscript = (
            row_major(subscripts[place : place + 2], dims[place : place + 2]) if own is None else self.both
        )
        tensor = replace_dims(node.tensor, (*dims[:place], self.both.extent, *dims[place + 2 :]))
        return Read(tensor, (*subscripts[:place], subscript, *subscripts[place + 2 :]))
