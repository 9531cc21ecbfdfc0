"""Index arithmetic as integer polynomials, so that like terms collect and cancel."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from typing import NamedTuple

from .kinds import Kind
from .nodes import Call, Const, Expr, walk
from .work import spend

# Multiplying out can square an expression's size, so a larger product stays as it was written.
_MOST_TERMS = 64
_HIGHEST_DEGREE = 16


class Term(NamedTuple):
    coefficient: int
    factors: tuple[Expr, ...]

    def magnitude(self) -> Expr:
        """The term without its sign: the number, then what depends on indices, then the rest."""
        factors = sorted(self.factors, key=lambda factor: not factor.free_indices)
        if abs(self.coefficient) != 1 or not factors:
            factors.insert(0, Const(abs(self.coefficient)))
        return reduce(Expr.__mul__, factors)


class Polynomial:
    """A sum of terms, in order of first appearance. Whatever is not `+ - *` is an opaque factor."""

    def __init__(self, terms: Iterable[Term] = ()) -> None:
        collected: dict[tuple[int, ...], Term] = {}
        for term in terms:
            powers = tuple(sorted(map(id, term.factors)))
            like = collected.get(powers)
            collected[powers] = Term(like.coefficient + term.coefficient, like.factors) if like else term
        self.terms = tuple(term for term in collected.values() if term.coefficient)
        spend(2 + len(collected))

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(expr: Expr | int) -> Polynomial:
        if isinstance(expr, int):
            return Polynomial([Term(expr, ())])
        done: dict[Expr, Polynomial] = {}
        for node in walk(expr, descend=_is_arithmetic):
            done[node] = _expand(node, done)
        return done[expr]

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial(self.terms + other.terms)

    def __neg__(self) -> Polynomial:
        return Polynomial(Term(-term.coefficient, term.factors) for term in self.terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial(
            Term(a.coefficient * b.coefficient, a.factors + b.factors)
            for a in self.terms
            for b in other.terms
        )

    @property
    def constant(self) -> int | None:
        """Its value, if that is a plain number."""
        if any(term.factors for term in self.terms):
            return None
        return sum(term.coefficient for term in self.terms)

    @property
    def degree(self) -> int:
        return max((len(term.factors) for term in self.terms), default=0)

    def partition(self, test: Callable[[Term], bool]) -> tuple[Polynomial, Polynomial]:
        """The terms that pass the test, and the others."""
        return Polynomial(filter(test, self.terms)), Polynomial(t for t in self.terms if not test(t))

    def divide(self, divisor: Term) -> tuple[Polynomial, Polynomial]:
        """`(quotient, rest)` such that `self == quotient * divisor + rest`, term by term."""
        quotient, rest = [], []
        for term in self.terms:
            factors = list(term.factors)
            for factor in divisor.factors:
                if factor in factors:
                    factors.remove(factor)
            if (
                len(factors) + len(divisor.factors) == len(term.factors)
                and not term.coefficient % divisor.coefficient
            ):
                quotient.append(Term(term.coefficient // divisor.coefficient, tuple(factors)))
            else:
                rest.append(term)
        return Polynomial(quotient), Polynomial(rest)

    def expr(self) -> Expr:
        """Opens with a positive term where there is one, and ends with the number."""
        terms = sorted(self.terms, key=lambda term: not term.factors)
        if not terms:
            return Const(0)
        first = next((term for term in terms if term.coefficient > 0), terms[0])
        terms.remove(first)
        if not first.factors:
            result: Expr = Const(first.coefficient)
        else:
            result = first.magnitude() if first.coefficient > 0 else -first.magnitude()
        for term in terms:
            result = result + term.magnitude() if term.coefficient > 0 else result - term.magnitude()
        return result


def _is_arithmetic(node: Expr) -> bool:
    return (
        isinstance(node, Call) and node.kind is Kind.INDEX and node.function in ("add", "sub", "mul", "neg")
    )


def _expand(node: Expr, done: dict[Expr, Polynomial]) -> Polynomial:
    match node:
        case Const(int(value)):
            return Polynomial.of(int(value))
        case Call(function, args) if _is_arithmetic(node):
            result = _combined(function, done[args[0]], done[args[-1]])
            # No kernel could hold a larger number.
            if result is not None and all(abs(term.coefficient) < 2**63 for term in result.terms):
                return result
    return Polynomial([Term(1, (node,))])


def _combined(function: str, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if function != "mul":
        return -left if function == "neg" else left + right if function == "add" else left - right
    if len(left.terms) * len(right.terms) > _MOST_TERMS or left.degree + right.degree > _HIGHEST_DEGREE:
        return None
    return left * right
