"""The one expression printer. By default it prints the spec language; back ends override the hooks."""

import math
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from .functions import FUNCTIONS
from .nodes import TRUE, Call, Const, Expr, Index, Read, Reduce, Symbol, walk
from .program import Assign, Statement
from .work import spend

STEPS_PER_PART = 4
# In parts. Written out in full, a value that is built on twice at each step would double with each.
_LONGEST_IN_FULL, _LONGEST_REPEATED = 400, 12


class Binding(IntEnum):
    """How tightly Python binds an operator."""

    CONDITIONAL = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    BIT_OR = 5
    BIT_AND = 6
    SUM = 7
    PRODUCT = 8
    UNARY = 9
    POWER = 10
    ATOM = 11


_BINDINGS = {
    "or": Binding.OR,
    "and": Binding.AND,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), Binding.COMPARISON),
    "|": Binding.BIT_OR,
    "&": Binding.BIT_AND,
    **dict.fromkeys(("+", "-"), Binding.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), Binding.PRODUCT),
    "**": Binding.POWER,
}


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def within(self, binding: int) -> str:
        """The text, in brackets unless it binds at least as tightly as `binding`."""
        return self.text if self.binding >= binding else f"({self.text})"


def infix(left: Code, operator: str, right: Code) -> Code:
    binding = _BINDINGS[operator]
    groups_leftwards = binding not in (Binding.COMPARISON, Binding.POWER)
    left_text = left.within(binding if groups_leftwards else binding + 1)
    return Code(f"{left_text} {operator} {right.within(binding + 1)}", binding)


def prefix(operator: str, operand: Code) -> Code:
    if operator == "not":
        return Code(f"not {operand.within(Binding.NOT)}", Binding.NOT)
    return Code(operator + operand.within(Binding.UNARY + 1), Binding.UNARY)


def apply(function: str, *args: Code | str) -> Code:
    return Code(f"{function}({', '.join(arg if isinstance(arg, str) else arg.text for arg in args)})")


class Printer:
    def __call__(self, node: Expr) -> str:
        return self.code(node).text

    def code(self, node: Expr) -> Code:
        spend(STEPS_PER_PART)
        match node:
            case Const(value):
                magnitude = self.number(abs(value) if isinstance(value, float) or value < 0 else value)
                return prefix("-", magnitude) if math.copysign(1, value) < 0 else magnitude
            case Symbol() | Index():
                return self.name(node)
            case Read():
                return self.read(node)
            case Call():
                return self.call(node)
            case Reduce():
                return self.reduce(node)
        raise TypeError(f"cannot print {node!r}")

    def number(self, magnitude: float) -> Code:
        return Code(repr(magnitude))

    def name(self, node: Symbol | Index) -> Code:
        return Code(node.name)

    def read(self, node: Read) -> Code:
        subscripts = ", ".join(map(self, node.subscripts))
        return Code(f"{node.tensor.name}[{subscripts}]" if subscripts else node.tensor.name)

    def call(self, node: Call) -> Code:
        args = [self.code(arg) for arg in node.args]
        operator = FUNCTIONS[node.function].operator
        if operator is None:
            return self.function(node, args)
        return prefix(operator, args[0]) if len(args) == 1 else infix(args[0], operator, args[1])

    def function(self, node: Call, args: list[Code]) -> Code:
        match node.function:
            case "to_float":
                return args[0]
            case "to_index":
                return apply("int", *args)
            case "exact_div":
                return infix(args[0], "/", args[1])
            case "inside":
                position, size = (arg.within(Binding.COMPARISON + 1) for arg in args)
                return Code(f"0 <= {position} < {size}", Binding.COMPARISON)
            case "divisible":
                return infix(infix(args[0], "%", args[1]), "==", Code("0"))
        return apply(node.function, *args)

    def reduce(self, node: Reduce) -> Code:
        condition = [] if node.where is TRUE else [f"where={self(node.where)}"]
        return apply(node.op, self.code(node.body), *condition)


class _Abbreviating(Printer):
    """Where expressions are very long, writes a repeated value once, as `(_1 := ...)`, and then by name."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        sizes = {node: node.written_size for node in walk(*roots)}
        uses = Counter([*roots, *(child for node in sizes for child in node.children)])
        is_long = sum(sizes[root] for root in roots) > _LONGEST_IN_FULL
        self._repeated = {n for n in sizes if is_long and uses[n] > 1 and sizes[n] > _LONGEST_REPEATED}
        self._names: dict[Expr, str] = {}

    def code(self, node: Expr) -> Code:
        if node in self._names:
            return Code(self._names[node])
        code = super().code(node)
        if node not in self._repeated:
            return code
        name = self._names[node] = f"_{len(self._names) + 1}"
        return Code(f"({name} := {code.text})")


def format_statement(statement: Statement) -> str:
    """The statement as a line of spec math."""
    show = _Abbreviating(statement.exprs)
    if isinstance(statement, Assign):
        return f"{show(Read(statement.target, statement.indices))} = {show(statement.value)}"
    line = f"{show(Read(statement.target, statement.subscripts))} += {show(statement.value)}"
    return line if statement.where is TRUE else f"{line} where {show(statement.where)}"
