"""Bounds the index arithmetic of an instance's kernels, so that a call can refuse what would overflow."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Index, Role, Symbol, walk
from ..ir.program import Program
from ..ir.work import spend
from ..spec.model import Instance

_MAX_TERMS = 64
_MAX_POWER = 64
_SMALL = 1 << 12  # times the size of any array in memory, this still fits


class _Term(NamedTuple):
    """A product that bounds the magnitude of some integer, but for a small factor."""

    number: int
    symbols: tuple[str, ...]

    def __str__(self) -> str:
        return "*".join([*([str(self.number)] if self.number > 1 else []), *self.symbols])

    def times(self, other: "_Term") -> "_Term":
        # Past these, a product is too large already, whatever follows.
        powers = Counter(self.symbols + other.symbols)
        symbols = (name for name in sorted(powers) for _ in range(min(powers[name], _MAX_POWER)))
        return _Term(min(self.number * other.number, 2**_MAX_POWER), tuple(symbols))

    def is_within(self, other: "_Term") -> bool:
        return self.number <= other.number and Counter(self.symbols) <= Counter(other.symbols)


def _greatest(terms: Iterable[_Term]) -> list[_Term]:
    kept: list[_Term] = []
    for term in sorted(set(terms), key=lambda term: (-len(term.symbols), -term.number, term.symbols)):
        spend(4 * len(kept))
        if len(kept) < _MAX_TERMS and not any(term.is_within(other) for other in kept):
            kept.append(term)
    return kept


def _product(factors: Iterable[list[_Term]]) -> list[_Term]:
    terms = [_Term(1, ())]
    for factor in factors:
        terms = _greatest(term.times(other) for term in terms for other in factor)
    return terms


def largest_index_terms(instance: Instance, programs: Iterable[Program]) -> list[str]:
    """The products of symbols that index arithmetic reaches, but for those that one array's size bounds."""
    bounds: dict[Expr, list[_Term]] = {}

    def bound(root: Expr) -> list[_Term]:
        for node in walk(root, descend=lambda node: node not in bounds):
            if node not in bounds:
                bounds[node] = terms_of(node)
        return bounds[root]

    def terms_of(node: Expr) -> list[_Term]:
        match node:
            case _ if node.kind is not Kind.INDEX:
                pass
            case Const(value):
                return [_Term(max(abs(int(value)), 1), ())]
            case Symbol(name):
                return [_Term(1, (name,))]
            case Index(_, extent):
                return bound(extent)
            case Call("mul", args):
                return _product(bounds[arg] for arg in args)
            case Call("pow", (base, Const(power))):
                return _product([bounds[base]] * min(int(power), _MAX_POWER))
            case Call(_, args):
                return _greatest(term for arg in args for term in bounds[arg])
        return [_Term(1, ())]

    terms = []
    for program in programs:
        for expr in program.exprs:
            bound(expr)
        for statement in program.statements:
            if statement.target.role is Role.TEMPORARY:
                terms += _product(map(bound, statement.target.dims))
    terms += [term for found in bounds.values() for term in found]
    given = [o.tensor.dims for o in instance.inputs if o.present is None]
    held = [_Term(_SMALL, tuple(dim.name for dim in dims if isinstance(dim, Symbol))) for dims in given]
    return sorted(map(str, _greatest(term for term in terms if not any(map(term.is_within, held)))))
