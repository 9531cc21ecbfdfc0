"""What the call logic needs to know about an instance's math."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..ir.build import is_call
from ..ir.kinds import Kind
from ..ir.nodes import Call, Const, Expr, Index, Read, Reduce, Role, Symbol, walk
from ..ir.program import Assign, Program, Scatter, Statement
from ..ir.work import spend
from ..spec.model import Default, Define, Instance, Pads, Require, ShapeStep

_MAX_TERMS = 64
_MAX_POWER = 64
_SMALL = 1 << 12  # times the size of any array in memory, this still fits


def step_exprs(step: ShapeStep) -> tuple[Expr, ...]:
    match step:
        case Define(symbol, value) | Default(symbol, value):
            return symbol, value
        case Require(condition):
            return (condition,)
        case Pads():
            return step.length, step.window, step.stride, step.dilation
    return ()


def program_exprs(program: Program) -> list[Expr]:
    return [expr for statement in program.statements for expr in statement.exprs]


def has_sum(program: Program) -> bool:
    """Whether a fast algorithm could apply, so that `precise` has a meaning."""
    return any(isinstance(node, Reduce) and node.op == "sum" for node in walk(*program_exprs(program)))


def reads_old_value(instance: Instance, name: str) -> bool:
    """Whether an update depends on what the array held."""
    old, new = (
        next(o.tensor for o in side if o.name == name) for side in (instance.inputs, instance.updates)
    )
    statements = instance.program.statements
    return any(isinstance(statement, Scatter) and statement.target is new for statement in statements) or any(
        isinstance(node, Read) and node.tensor is old for node in walk(*program_exprs(instance.program))
    )


def bare_groups(instance: Instance) -> list[Expr]:
    operands = (*instance.inputs, *instance.outputs)
    return list(dict.fromkeys(axis.factors[0] for operand in operands for axis in operand.axes if axis.group))


def allows_any_order(instance: Instance) -> bool:
    """Whether the bare groups act as one unordered set of positions.

    Then a call on a transposed view can sort its axes by stride, and deal them among the groups afresh.
    """
    groups = bare_groups(instance)
    grouped = [o.axes for o in (*instance.inputs, *instance.outputs) if any(axis.group for axis in o.axes)]
    if not groups or any(axes != grouped[0] for axes in grouped):
        return False
    exprs = [*program_exprs(instance.program), *(e for step in instance.steps for e in step_exprs(step))]
    statements = instance.program.statements
    return _use_only_total_size(exprs, groups) and all(_moves_as_one(s, groups) for s in statements)


def _use_only_total_size(roots: list[Expr], groups: list[Expr]) -> bool:
    """Whether the groups' sizes appear only in products of them all."""
    powers: dict[Expr, tuple[int, ...]] = {}
    ends = list(roots)
    for node in walk(*roots):
        if is_call(node, "mul", "div", "to_float"):
            signs = (1, -1 if is_call(node, "div") else 1)
            signed = [
                [sign * p for p in powers[arg]] for sign, arg in zip(signs, node.children, strict=False)
            ]
            powers[node] = tuple(map(sum, zip(*signed, strict=True)))
        else:
            powers[node] = tuple(int(node is group) for group in groups)
            ends += node.children
    return all(len(set(powers[node])) == 1 for node in ends)


def _moves_as_one(statement: Statement, groups: list[Expr]) -> bool:
    """Whether the statement has one index for each group, and uses them together, as subscripts."""
    subscripts = statement.indices if isinstance(statement, Assign) else statement.subscripts
    values = statement.exprs if isinstance(statement, Assign) else (statement.value, statement.where)
    nodes = list(walk(Read(statement.target, subscripts), *values))
    indices = {node for node in nodes if isinstance(node, Index) and node.extent in groups}
    for node in nodes:
        if isinstance(node, Read):
            pairs = list(zip(node.subscripts, node.tensor.dims, strict=True))
            used = [subscript for subscript, dim in pairs if dim in groups or subscript in indices]
            is_bare = all(isinstance(s, Index) and s.extent is dim for s, dim in pairs if s in used)
            if used and not (is_bare and len(set(used)) == len(used) == len(groups)):
                return False
        elif not indices.isdisjoint(node.children):
            return False
        elif isinstance(node, Reduce) and not indices.isdisjoint(node.indices):
            is_whole = indices.issubset(node.indices)
            if not is_whole or node.op in ("argmax", "argmin"):
                return False
    return len(indices) in (0, len(groups)) and indices.isdisjoint(values)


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
        for expr in program_exprs(program):
            bound(expr)
        for statement in program.statements:
            if statement.target.role is Role.TEMPORARY:
                terms += _product(map(bound, statement.target.dims))
    terms += [term for found in bounds.values() for term in found]
    given = [o.tensor.dims for o in instance.inputs if o.present is None]
    held = [_Term(_SMALL, tuple(dim.name for dim in dims if isinstance(dim, Symbol))) for dims in given]
    return sorted(map(str, _greatest(term for term in terms if not any(map(term.is_within, held)))))
