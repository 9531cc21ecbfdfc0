"""Sums terms over indices, into temporaries that equal sums share."""

from collections.abc import Sequence
from dataclasses import replace

from ...ir.build import all_of, any_of, as_kind, conjuncts, disjuncts, is_call, nonempty, product, select
from ...ir.cost import is_flag
from ...ir.kinds import Kind
from ...ir.logic import both
from ...ir.nodes import FALSE, TRUE, Expr, Index, Read, Reduce, Role, Tensor, call, reads
from ...ir.program import Scatter, Source, Statement
from ..guards import axis_guards
from ..placement import is_contraction
from ..products import Product
from ..statements import Names, canonical, is_temporary, temporary, tensors_read
from .terms import Term, split_condition, sufficient_flags


class Temporaries:
    """The statements of a gradient so far."""

    def __init__(self, statements: Sequence[Statement], names: Names) -> None:
        self.statements = list(statements)
        self.source: Source | None = None  # of the statement being differentiated
        self._names = names
        self._known = {canonical(s): s.target for s in statements if is_temporary(s)}
        self._ranks: dict[Expr, int] = {}

    def store(self, stem: str, scope: Sequence[Index], value: Expr) -> Read:
        statement = temporary(
            stem, [index for index in scope if index in value.free_indices], value, self.source
        )
        key = canonical(statement)
        if key not in self._known:
            statement = temporary(self._names.fresh(stem), statement.indices, value, self.source)
            self.statements.append(statement)
            self._known[key] = statement.target
        return Read(self._known[key], statement.indices)

    def sum_to(self, term: Term, scope: tuple[Index, ...], stem: str = "") -> Term:
        """Sums over the indices that `scope` lacks. What does not depend on them stays outside the sum."""
        over = [index for index in term.scope if index not in scope]
        if not over:
            return replace(term, scope=scope)

        def moves(expr: Expr) -> bool:
            return any(index in over for index in expr.free_indices)

        inner, outer = term.value.partition(moves)
        tests, live = split_condition(term.live, moves)
        empty_sums, summed = split_condition(term.summed, moves)
        tests = all_of([tests, empty_sums]) if len(term.value.factors) > 1 else tests
        used = tuple(i for i in over if any(i in expr.free_indices for expr in (*inner.factors, tests)))
        if repeats := [index for index in over if index not in used]:
            outer *= Product((as_kind(product(index.extent for index in repeats), Kind.FLOAT),))
            live = all_of([live, nonempty(repeats)])
        if not used:
            return Term(outer, scope, live, summed, term.masks)

        inner = replace(inner, above=self._in_one_order(inner.above))
        total = self._sum(stem or _stem(inner), scope, used, inner, tests)
        had_terms = nonempty(used) if tests is TRUE else call("ne", total, 0)
        if tests is not TRUE and not outer.factors and all(map(is_guard, conjuncts(tests))):
            had_terms = TRUE  # padding selects nothing: it stands for zeros
        masks = term.masks.union(tensors_read(tests))
        return Term(Product((total,)) * outer, scope, live, all_of([summed, had_terms]), masks)

    def _sum(
        self, stem: str, scope: tuple[Index, ...], over: tuple[Index, ...], term: Product, tests: Expr
    ) -> Expr:
        if not is_contraction(*term.factors) or term.below or any(map(is_selection, conjuncts(tests))):
            return self.store(
                f"{stem}_sum", scope, Reduce("sum", over, term.grouped(reciprocals=True), tests)
            )
        guards, masks = split_condition(tests, is_guard)
        # Flags that switch the masks off get a contraction of their own, with nothing but its products.
        unmasked = sufficient_flags(masks)
        if unmasked is not FALSE and masks is not TRUE:
            plain, masked = (
                self._sum(stem, scope, over, term, both(guards, m)) for m in (TRUE, _without_flags(masks))
            )
            return select(unmasked, plain, masked)
        body, rest = _mask_operands(term, masks)
        return self.store(f"{stem}_sum", scope, Reduce("sum", over, body, all_of([guards, rest])))

    def scatter(self, stem: str, term: Term, read: Read, indices: tuple[Index, ...]) -> Term:
        """Adds each term to the element that it read, in order."""
        flags, where = split_condition(term.condition, is_flag)
        # A sum may have taken over the conditions under which the subscripts were checked.
        where = all_of([where, *(guard for _, guard in axis_guards(read))])
        target = Tensor(self._names.fresh(stem), Kind.FLOAT, read.tensor.dims, Role.TEMPORARY)
        value = term.value.grouped(reciprocals=True)
        self.statements.append(Scatter(target, read.subscripts, term.scope, value, where, source=self.source))
        total = Read(target, indices)
        return Term(Product((total,)), indices, flags, call("ne", total, 0))

    def _in_one_order(self, factors: Sequence[Expr]) -> tuple[Expr, ...]:
        """So that sums of the same factors are the same sum."""
        for factor in factors:
            self._ranks.setdefault(factor, len(self._ranks))
        return tuple(sorted(factors, key=self._ranks.__getitem__))


def is_guard(condition: Expr) -> bool:
    return is_call(condition, "inside", "divisible") and not reads(condition)


def is_selection(condition: Expr) -> bool:
    """Whether it holds for just one value of an index, as where a maximum was found."""
    if not is_call(condition, "eq"):
        return False
    found, index = condition.children
    return isinstance(index, Index) and index not in found.free_indices and bool(reads(found))


def _stem(term: Product) -> str:
    """A name for a sum, from the first input in each of its factors."""
    inputs = (
        [t.name for t in tensors_read(f) if (t.role, t.kind) == (Role.INPUT, Kind.FLOAT)]
        for f in term.factors
    )
    return "_".join([*dict.fromkeys(names[0] for names in inputs if names)][:3]) or "terms"


def _without_flags(condition: Expr) -> Expr:
    return any_of(part for part in disjuncts(both(condition)) if not is_flag(part))


def _mask_operands(term: Product, masks: Expr) -> tuple[Expr, Expr]:
    """Moves masks into a contraction's operands, so that its tiles can run it. Returns those that are left.

    Where only one operand can apply a mask, the term tests that operand, since the other may hold a NaN.
    """

    def fits(mask: Expr, factor: Expr) -> bool:
        return {*mask.free_indices} <= {*factor.free_indices}

    shared, rest = split_condition(masks, lambda mask: all(fits(mask, factor) for factor in term.above))
    factors = [select(shared, factor, 0.0) for factor in term.above]
    carrier = next((at for at, factor in enumerate(factors) if fits(rest, factor)), None)
    if rest is TRUE or carrier is None:
        return Product(tuple(factors)).grouped(), rest
    if rest is not call("ne", term.above[carrier], 0):
        factors[carrier] = select(rest, factors[carrier], 0.0)
    return select(call("ne", factors[carrier], 0), Product(tuple(factors)).grouped(), 0.0), TRUE
