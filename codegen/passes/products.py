"""Products as lists of factors, regrouped so that factors over fewer indices are multiplied once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce

from ..ir.build import is_call, is_number, product
from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Index, reads, walk
from ..ir.program import Program
from .statements import is_map, tensors_read, transform, with_statements

# Taking a product apart undoes the sharing within it, so a longer one is left in pieces.
_MOST_FACTORS = 24


@dataclass(frozen=True)
class Product:
    """`number * above[0] * above[1] * ... / below[0] / ...`, of floats."""

    above: tuple[Expr, ...] = ()
    below: tuple[Expr, ...] = ()
    number: float = 1.0

    @classmethod
    def of(cls, expr: Expr, *, quotients: bool = True, most: int = _MOST_FACTORS) -> Product:
        """Squares, reciprocals and divisors stay whole: they may be written so as to keep within range."""
        inner = partial(cls.of, quotients=quotients, most=most - 1)
        match expr:
            case Const(value) if 1e-15 < abs(value) < 1e15:
                return cls(number=float(value))
            case Call() if expr.kind is not Kind.FLOAT or most < 2:
                pass
            case Call("neg", (a,)):
                return inner(a) * cls(number=-1.0)
            case Call("mul", (a, b)) if a is not b:
                left = inner(a)
                return left * inner(b, most=most - max(1, len(left.factors)))
            case Call("div", (a, b)) if quotients and not is_number(a, 1):
                return inner(a) * cls(below=(b,))
        return cls((expr,))

    @property
    def factors(self) -> tuple[Expr, ...]:
        return self.above + self.below

    def __mul__(self, other: Product) -> Product:
        return Product(self.above + other.above, self.below + other.below, self.number * other.number)

    def partition(self, test: Callable[[Expr], bool]) -> tuple[Product, Product]:
        """The factors that pass the test, and the others with the number."""
        failing = [tuple(factor for factor in side if not test(factor)) for side in (self.above, self.below)]
        passing = Product(tuple(filter(test, self.above)), tuple(filter(test, self.below)))
        return passing, Product(failing[0], failing[1], self.number)

    def without(self, part: Product) -> Product | None:
        """The product with these factors taken out, if it has them all."""
        sides = [list(self.above), list(self.below)]
        for side, taken in zip(sides, (part.above, part.below), strict=True):
            for factor in taken:
                if factor not in side:
                    return None
                side.remove(factor)
        return Product(tuple(sides[0]), tuple(sides[1]), self.number / part.number)

    def with_divisors(self) -> Product:
        """The product with each factor `1 / b` as a divisor."""
        reciprocals, others = self.partition(lambda f: is_call(f, "div") and is_number(f.children[0], 1))
        divisors = reciprocals.map(lambda reciprocal: reciprocal.children[1])
        return others * Product(divisors.below, divisors.above)

    def map(self, function: Callable[[Expr], Expr]) -> Product:
        return Product(tuple(map(function, self.above)), tuple(map(function, self.below)), self.number)

    def expr(self) -> Expr:
        factors = list(self.above)
        if not factors or abs(self.number) != 1:
            is_whole = self.factors and self.number.is_integer() and abs(self.number) < 100
            factors.insert(0, Const(int(self.number) if is_whole else self.number))
        elif self.number < 0:
            factors[0] = -factors[0]
        return reduce(Expr.__truediv__, self.below, product(factors))

    def groups(self) -> list[Product]:
        """First the factors over all its indices, then the others in groups that each span one's indices."""
        everything = _indices(self.factors)
        widest, rest = self.partition(lambda factor: len(factor.free_indices) == len(everything))
        groups = [widest] if widest.factors else []
        while rest.factors:
            span = max((factor.free_indices for factor in rest.factors), key=len)
            group, rest = rest.partition(partial(_is_within, span))
            groups.append(group)
        return [*groups[:-1], groups[-1] * rest] if groups else [rest]

    def grouped(self, *, reciprocals: bool = False) -> Expr:
        """The product, with each group of factors over fewer indices as one operand.

        A divisor that is alone in its group still divides, unless `reciprocals` allows the second rounding.
        """
        first, *others = self.groups()
        result = first.expr()
        for group in others:
            alone = not reciprocals and group == Product(below=group.below[:1])
            result = result / group.below[0] if alone else result * group.expr()
        return result


def _is_within(span: tuple[Index, ...], factor: Expr) -> bool:
    return all(index in span for index in factor.free_indices)


def _indices(exprs: Iterable[Expr]) -> set[Index]:
    return {index for expr in exprs for index in expr.free_indices}


def _regrouped(node: Expr) -> Expr:
    if node.kind is not Kind.FLOAT or not is_call(node, "mul", "div"):
        return node
    whole = Product.of(node)
    narrow = [group for group in whole.groups() if len(_indices(group.factors)) < len(node.free_indices)]
    gains = any(len(group.factors) + (abs(group.number) != 1) > 1 for group in narrow)
    return whole.grouped() if gains and reads(node) else node


def group_factors(program: Program) -> Program:
    """`(x - m[c]) * r[c] * scale[c]` becomes `(x - m[c]) * (r[c] * scale[c])`.

    Positions, and whatever is rounded or tested for equality, stay as written: there the last bit counts.
    """
    nodes = list(walk(*program.exprs))
    exact = set(walk(*(n for n in nodes if is_call(n, "floor", "floordiv", "mod", "to_index", "eq", "ne"))))
    rounded = set(tensors_read(*exact))
    for statement in reversed(program.statements):
        if statement.target in rounded and is_map(statement):
            exact.update(walk(statement.value))
            rounded.update(tensors_read(statement.value))
    done: dict[Expr, Expr] = {}
    for node in nodes:
        done[node] = (
            node if node in exact else _regrouped(node.with_children(tuple(done[c] for c in node.children)))
        )
    return with_statements(
        program, (transform(statement, done.__getitem__) for statement in program.statements)
    )
