"""Conditions: merging alternatives, and finding when each part of an expression is evaluated."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias

from .build import all_of, any_of, conjuncts, disjuncts, is_call, negation
from .cost import is_flag
from .nodes import FALSE, TRUE, Call, Const, Expr, Reduce, walk
from .work import spend

# A test that is no `and`, `or` or `not`, and the outcome that it must have.
Literal: TypeAlias = tuple[Expr, bool]
Case: TypeAlias = dict[Literal, None]  # literals that must all hold; a dict keeps them in order
# A condition with more cases than this is treated as one opaque test.
_MOST_CASES = 48


def either(conditions: Iterable[Expr]) -> Expr:
    """Whether any of the conditions holds, written about as briefly as it can be."""
    return _either(tuple(conditions))


@lru_cache(maxsize=4096)
def _either(conditions: tuple[Expr, ...]) -> Expr:
    return _factored(_minimal([case for condition in conditions for case in _cases(condition, True)]))


def both(*conditions: Expr) -> Expr:
    return either([all_of(conditions)])


def implies(premise: Expr, conclusion: Expr) -> bool:
    return both(premise, negation(conclusion)) is FALSE


def given(known: Expr, condition: Expr) -> Expr:
    """A condition that agrees with this one wherever `known` holds, without the tests that this settles."""
    if known is TRUE or not is_call(condition, "and", "or"):
        return condition
    if is_call(condition, "or"):
        return any_of(given(known, part) for part in disjuncts(condition) if both(known, part) is not FALSE)
    kept = list(conjuncts(condition))
    for part in list(kept):
        others = [other for other in kept if other is not part]
        kept = others if implies(all_of([known, *others]), part) else kept
    return all_of(given(known, part) for part in kept)


@lru_cache(maxsize=4096)
def _cases(condition: Expr, outcome: bool) -> list[Case]:
    """The ways in which the condition can have this outcome."""
    match condition:
        case Const(value):
            return [{}] if bool(value) == outcome else []
        case Call("not", (operand,)):
            return _cases(operand, not outcome)
        case Call("and" | "or" as function, (a, b)):
            left, right = _cases(a, outcome), _cases(b, outcome)
            cases = _pairs(left, right) if (function == "and") == outcome else left + right
        case Call("where", (test, a, b)):
            cases = _pairs(_cases(test, True), _cases(a, outcome)) + _pairs(
                _cases(test, False), _cases(b, outcome)
            )
        case _:
            return [{(condition, outcome): None}]
    cases = _minimal(cases)
    return cases if len(cases) <= _MOST_CASES else [{(condition, outcome): None}]


def _pairs(lefts: list[Case], rights: list[Case]) -> list[Case]:
    spend(len(lefts) * len(rights))
    return [a | b for a in lefts for b in rights if not any((test, not outcome) in b for test, outcome in a)]


def _minimal(cases: list[Case]) -> list[Case]:
    """Drops each case that another covers, and each literal whose opposite is covered."""
    if not 1 < len(cases) <= 2 * _MOST_CASES:
        return cases
    spend(len(cases) * (len(cases) + sum(map(len, cases)) // 8))
    kept: list[Case] = []
    for case in cases:
        if not any(other.keys() <= case.keys() for other in kept):
            kept = [other for other in kept if not case.keys() <= other.keys()] + [dict(case)]
    size = sum(map(len, kept))
    for case in kept:
        for other in kept:
            extra = other.keys() - case.keys()
            if len(extra) == 1:
                [(test, outcome)] = extra
                case.pop((test, not outcome), None)
    return kept if sum(map(len, kept)) == size else _minimal(kept)


def _written(literal: Literal) -> Expr:
    test, outcome = literal
    return test if outcome else negation(test)


def _factored(cases: list[Case]) -> Expr:
    """Takes out the commonest literal, with every other that is followed by all the same cases."""
    if {} in cases:
        return TRUE
    if len(cases) <= 1:
        return all_of(map(_written, cases[0])) if cases else FALSE
    spend(sum(len(case) ** 2 for case in cases) // 8)
    rests: dict[Literal, dict[frozenset[Literal], Case]] = {}
    for case in cases:
        for literal in case:
            rest: Case = {other: None for other in case if other != literal}
            rests.setdefault(literal, {})[frozenset(rest)] = rest
    shared = max(rests.values(), key=len)
    literals = [literal for literal in rests if shared.keys() <= rests[literal].keys()]
    covered = {rest | {literal} for rest in shared for literal in literals}
    others = [case for case in cases if frozenset(case) not in covered]
    taken_out = all_of([any_of(map(_written, literals)), _factored(list(shared.values()))])
    return any_of([taken_out, _factored(others)])


def reach(roots: Iterable[Expr], condition: Expr, *, flags_only: bool = False) -> Mapping[Expr, Expr]:
    """The condition under which each node is evaluated, given the one under which the roots are.

    With `flags_only`, just the choices made when a kernel is compiled count. Otherwise `where`, `and` and
    `or` all select, and the inside of a reduction is left out: it has indices of its own.
    """
    incoming = {root: [condition] for root in roots}
    nodes = walk(*incoming, descend=lambda node: flags_only or not isinstance(node, Reduce))
    reached: dict[Expr, Expr] = {}
    for node in reversed(list(nodes)):
        ways = incoming[node]
        reached[node] = here = ways[0] if all(way is ways[0] for way in ways) else either(ways)
        match node:
            case Call("where", (test, _, _)) if not flags_only or is_flag(test):
                conditions = [here, both(here, test), both(here, negation(test))]
            case Call("and" | "or" as function, (test, _)) if not flags_only:
                conditions = [here, both(here, test if function == "and" else negation(test))]
            case _:
                conditions = [here] * len(node.children)
        for child, way in zip(node.children, conditions, strict=True):
            incoming.setdefault(child, []).append(way)
    return reached
