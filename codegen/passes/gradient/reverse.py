"""Carries a gradient from an output back to the inputs, through each statement and each node."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ...ir.build import all_of, any_of, conjuncts, is_call, is_number, negation
from ...ir.cost import is_flag
from ...ir.kinds import Kind
from ...ir.logic import both
from ...ir.nodes import (
    FALSE,
    TRUE,
    Call,
    Expr,
    Index,
    Read,
    Reduce,
    Role,
    Tensor,
    call,
    reads,
    substitute,
    walk,
)
from ...ir.program import Assign, Program, Scatter, Statement
from ...ir.ranges import Facts
from ...ir.simplify import simplify
from ..placement import is_contraction, is_no_larger_than_the_data, is_trivial
from ..products import Product
from ..statements import Names, indices_over, is_temporary, loop_indices, tensors_read, transform
from .inversion import Follows, invert
from .rules import is_differentiable, reduction_slope, slopes
from .saved import Values
from .sums import Temporaries, is_selection
from .terms import Term, add_up, as_one, merged, split_condition, sufficient_flags

Test: TypeAlias = Callable[[Expr], bool]

# Terms with one condition go through `+`, `-` and `where` unmerged, up to this many.
_MOST_TERMS = 16


@dataclass(frozen=True)
class Shapes:
    """What the op's shape statements say about its sizes."""

    facts: Facts
    follows: Follows
    flag_for: Callable[[Expr], Expr]  # makes a flag of a condition on symbols


class Reverse:
    """One backward sweep over a program from `forward.prepare`."""

    def __init__(
        self, program: Program, wrt: Sequence[Tensor], values: Values, shapes: Shapes, names: Names
    ) -> None:
        self._program, self._values, self._shapes = program, values, shapes
        self._producers = {statement.target: statement for statement in program.statements}
        self._declared = {statement.value for statement in program.statements}
        self._active = set(wrt)
        self._sources: dict[Tensor, set[Tensor]] = {}
        for statement in program.statements:
            if statement.target.kind is Kind.FLOAT and statement.value in self._active_nodes(statement.value):
                self._active.add(statement.target)
            self._sources[statement.target] = self._computed_from(tensors_read(*statement.exprs))
        recomputed = [
            transform(statement, values) for statement in program.statements if is_temporary(statement)
        ]
        self.temporaries = Temporaries(recomputed, names)
        self._adjoints: dict[Tensor, list[Term]] = {}

    def run(self, output: Tensor, seed: Tensor) -> None:
        indices = self.indices(output)
        self._adjoints[output] = [Term(Product((Read(seed, indices),)), indices)]
        for statement in reversed(self._program.statements):
            if statement.target in self._active and (terms := self._terms(statement.target)):
                self.temporaries.source = statement.source
                self._statement(statement, terms)

    def gradient(self, tensor: Tensor, given: Expr) -> Expr | None:
        """Its element at `indices(tensor)`, if the flag `given` is set. None if no gradient reaches it."""
        terms = [
            replace(
                term,
                value=self._values.reassemble(term.value),
                live=split_condition(term.live, lambda part: part is given)[1],
            )
            for term in self._terms(tensor)
        ]
        return add_up(terms) if terms else None

    def indices(self, tensor: Tensor) -> tuple[Index, ...]:
        producer = self._producers.get(tensor)
        return producer.indices if isinstance(producer, Assign) else indices_over(tensor.dims)

    def _terms(self, tensor: Tensor) -> list[Term]:
        tidy = partial(simplify, facts=self._shapes.facts.within(self.indices(tensor)))
        return merged(term.map(tidy) for term in self._adjoints.get(tensor, ()))

    def _computed_from(self, tensors: Sequence[Tensor] | frozenset[Tensor]) -> set[Tensor]:
        return {*tensors}.union(*(self._sources.get(tensor, ()) for tensor in tensors))

    def _active_nodes(self, root: Expr) -> set[Expr]:
        """The nodes that vary smoothly with an input in `wrt`."""
        active: set[Expr] = set()
        for node in walk(root):
            if isinstance(node, Read):
                passes_on = node.tensor in self._active
            else:
                operands = (node.body,) if isinstance(node, Reduce) else node.children
                passes_on = any(operand in active for operand in operands)
                passes_on &= not isinstance(node, Call) or is_differentiable(node.function)
            if passes_on and node.kind is Kind.FLOAT:
                active.add(node)
        return active

    def _statement(self, statement: Statement, terms: list[Term]) -> None:
        value, scope = statement.value, loop_indices(statement)
        if isinstance(statement, Scatter):
            pairs = zip(self.indices(statement.target), statement.subscripts, strict=True)
            at = {index: self._values(subscript) for index, subscript in pairs}
            terms = [term.map(partial(substitute, replacements=at)) for term in terms]
            terms = [term.where(self._values(statement.where)) for term in terms]
        elif isinstance(value, Reduce):
            terms = self._settled(statement.target, terms)
            slope = reduction_slope(value, self._values, partial(self._beside, statement))
            terms = [term.where(slope.condition).times(slope.factors) for term in terms]
            value = value.body
        elif is_temporary(statement):
            terms = self._stored(statement.target.name, terms, lambda _: True, lambda _: False)
        self._expression(statement, value, [replace(term, scope=scope) for term in terms])

    def _is_contraction(self, tensor: Tensor) -> bool:
        value = self._producers[tensor].value if tensor in self._producers else None
        return isinstance(value, Reduce) and value.op == "sum" and is_contraction(value.body)

    def _beside(self, statement: Statement, role: str, reduction: Expr) -> Expr:
        return self._values(
            self.temporaries.store(f"{statement.target.name}_{role}", statement.indices, reduction)
        )

    def _settled(self, total: Tensor, terms: list[Term]) -> list[Term]:
        """Turns into plain zeros the conditions that were worked out from a reduction's own result.

        Its terms have been evaluated whichever way those went, and its loops are left without tests.
        """

        def looks_at_total(condition: Expr) -> bool:
            return total in self._computed_from(tensors_read(condition))

        def needs_a_table(condition: Expr) -> bool:
            """One that an operand can apply to itself is better left to the sum that needs it."""
            if is_selection(condition):
                return False  # the sums go straight to the one term that counts
            operands = reads(self._producers[total].value)
            return looks_at_total(condition) or not any(
                {*condition.free_indices} <= {*read.free_indices} for read in operands
            )

        def settle(term: Term) -> Term:
            return Term(Product((add_up([replace(term, live=TRUE)]),)), term.scope, term.live)

        if self._is_contraction(total):
            return self._stored(total.name, terms, needs_a_table, looks_at_total)
        return [settle(term) if total in self._computed_from(term.masks) else term for term in terms]

    def _stored(self, name: str, terms: list[Term], applies: Test, forgets: Test) -> list[Term]:
        """The terms as one read of a table, which holds zeros where a condition that it `applies` fails.

        Those zeros stay zero whatever multiplies them, unless it also `forgets` the condition.
        """
        whole = as_one(terms)
        applied, live = split_condition(whole.live, lambda part: not is_flag(part) and applies(part))
        value = simplify(substitute(add_up(terms), dict.fromkeys(conjuncts(live), TRUE)), self._shapes.facts)
        if is_trivial(value) and applied is TRUE and whole.condition is both(whole.live):
            return [whole]
        stored = self.temporaries.store(f"d_{name}", whole.scope, value)
        _, masks = split_condition(
            all_of([applied, whole.summed]), lambda part: forgets(part) or not part.free_indices
        )
        counts = any_of([sufficient_flags(masks), call("ne", stored, 0)])
        return [Term(Product((stored,)), whole.scope, live, counts)]

    def _expression(self, statement: Statement, root: Expr, terms: list[Term]) -> None:
        active, totals = self._active_nodes(root), self._totals_with_addends(root)
        arriving = {root: terms}
        for node in reversed(list(walk(root))):
            if node not in active or not (terms := merged(arriving.get(node, ()))):
                continue
            if isinstance(node, Read):
                self._adjoints.setdefault(node.tensor, []).extend(self._gathered(node, terms))
                continue
            assert isinstance(node, Call)
            terms = self._narrowed(statement, node, terms)
            if node in totals:
                terms = [term for group in _by_scope(terms) for term in self._settled(totals[node], group)]
            for operand, passed in self._call(node, terms):
                arriving.setdefault(operand, []).extend(passed)

    def _totals_with_addends(self, root: Expr) -> dict[Expr, Tensor]:
        """Each contraction with all that is only added to it, as a bias is: one table serves them all."""
        parents: dict[Expr, list[Expr]] = {}
        for node in walk(root):
            for child in node.children:
                parents.setdefault(child, []).append(node)
        found: dict[Expr, Tensor] = {}
        for read in reads(root):
            top: Expr = read
            while len(above := parents.get(top, [])) == 1 and is_call(above[0], "add", "sub"):
                top = above[0]
            if self._is_contraction(read.tensor) and len(top.free_indices) == len(read.subscripts):
                found[top] = read.tensor
        return found

    def _narrowed(self, statement: Statement, node: Expr, terms: list[Term]) -> list[Term]:
        """A value that is broadcast gets the sum of the gradients of its uses."""
        in_place = all(isinstance(subscript, Index) for read in reads(node) for subscript in read.subscripts)
        if not in_place or not (node in self._declared or is_no_larger_than_the_data(node, statement)):
            return terms
        scope = tuple(index for index in loop_indices(statement) if index in node.free_indices)
        return merged(self._summed(term, scope) for term in terms)

    def _summed(self, term: Term, scope: tuple[Index, ...], stem: str = "") -> Term:
        return self.temporaries.sum_to(replace(term, value=self._values.reassemble(term.value)), scope, stem)

    def _call(self, node: Call, terms: list[Term]) -> Iterator[tuple[Expr, list[Term]]]:
        function, operands = node.function, node.args
        match node:
            case Call("mul", (a, Call("div", (one, b)))) if is_number(one, 1):
                function, operands = "div", (a, b)  # whose rule is stated through the result
        alike = all(term.live is terms[0].live for term in terms) and len(terms) <= _MOST_TERMS
        if not (alike and is_call(node, "add", "sub", "neg", "where")):
            terms = [as_one(group) for group in _by_scope(terms)]
        tidy = partial(simplify, facts=self._shapes.facts)
        found = slopes(function, self._values(node), *map(self._values, operands))
        for operand, slope in zip(operands, found, strict=True):
            if slope is not None:
                yield operand, [t.where(tidy(slope.condition)).times(slope.factors.map(tidy)) for t in terms]

    def _gathered(self, read: Read, terms: list[Term]) -> Iterator[Term]:
        """The terms, restated over the indices of the tensor that was read."""
        tensor, indices = read.tensor, self.indices(read.tensor)
        read = Read(tensor, tuple(map(self._values, read.subscripts)))
        if len(read.free_indices) != len(indices) or not all(isinstance(s, Index) for s in read.subscripts):
            terms = [as_one(group) for group in _by_scope(terms)]
        for term in terms:
            term = replace(term, value=self._values.reassemble(term.value))
            gather = invert(term, read, indices, self._shapes.facts, self._shapes.follows)
            gathers = self._shapes.flag_for(gather.assumes) if gather else FALSE
            if gather:
                stem = f"d{tensor.name}" if tensor.role is Role.INPUT else ""
                yield from (self._summed(part, indices, stem).where(gathers) for part in gather.terms)
            if gathers is not TRUE:
                # Terms that share their subscripts are summed first: a sum is blocked, and far faster.
                term = self._summed(term, tuple(i for i in term.scope if i in read.free_indices))
                scattered = self.temporaries.scatter(f"d{tensor.name}_sum", term, read, indices)
                yield scattered.where(negation(gathers))


def _by_scope(terms: Sequence[Term]) -> list[list[Term]]:
    groups: dict[tuple[Index, ...], list[Term]] = {}
    for term in terms:
        groups.setdefault(term.scope, []).append(term)
    return list(groups.values())
