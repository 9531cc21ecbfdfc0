"""A bound on a kernel's index arithmetic, by which its plan decides between 32 and 64 bits."""

from collections.abc import Sequence
from functools import cache

from ...ir.build import ONE, is_call, product, total
from ...ir.kinds import Kind
from ...ir.nodes import Call, Const, Expr, Index, Read, Reduce, Role, Symbol, walk
from ...ir.program import Statement
from ..access import domain, reads_of, written
from ..python import python

_RING = ("add", "sub", "mul", "neg")
_UNBOUNDED = Const(2**63)
_LONGEST = 200  # nodes in a bound


def reach_of(statements: Sequence[Statement], program: Sequence[Statement]) -> str:
    """As a Python expression. It is empty where the sizes and symbols themselves are the bound."""
    definitions = {statement.target.name: statement.value for statement in program}
    sizes = {index.extent for statement in statements for index in domain(statement)}
    sizes |= {dim for read in reads_of(statements) for dim in read.tensor.dims}

    @cache
    def bound(node: Expr) -> Expr:
        found = rule(node)
        return found if found.written_size <= _LONGEST else _UNBOUNDED

    def rule(node: Expr) -> Expr:
        match node:
            case Const(value):
                return Const(abs(int(value)))
            case Symbol(name):
                return node if node in sizes else Symbol(f"plan.abs({name})", Kind.INDEX)
            case Index(_, extent):
                return extent
            case Read(tensor) if tensor.role is Role.TEMPORARY and tensor.kind is Kind.INDEX:
                return bound(definitions[tensor.name])
            case Reduce("argmax" | "argmin", indices):
                return product(index.extent for index in indices)
            case Reduce(_, _, body) if body.kind is Kind.INDEX:
                return bound(body)
            case Call("mul", args):
                return product(map(bound, args))
            case Call("floordiv" | "exact_div", (dividend, _)):
                return bound(dividend)
            case Call("mod", (_, divisor)):
                return bound(divisor)
            case Call("pow"):
                return _UNBOUNDED
            case Call(_, args) if node.kind is Kind.INDEX:
                return (
                    total(bound(arg) for arg in args if arg.kind is Kind.INDEX)
                    if any(arg.kind is Kind.INDEX for arg in args)
                    else ONE
                )
        return ONE  # it comes from data, and is 64 bits wide already

    # Wrapping spoils nothing inside a sum or product whose own value fits.
    roots = [expr for statement in statements for expr in (*statement.exprs, written(statement))]
    operands = (child for node in walk(*roots) if not is_call(node, *_RING) for child in node.children)
    computed = [n for n in (*roots, *operands) if n.kind is Kind.INDEX and is_call(n, *_RING, "pow", "where")]
    for node in walk(*computed):  # from the leaves up, so that no recursion is deep
        if node.kind is Kind.INDEX:
            bound(node)
    bounds = list(dict.fromkeys(python(bound(node)) for node in computed))
    return f"max({', '.join(bounds)})" if len(bounds) > 1 else "".join(bounds)
