"""A kernel's body as a tree that a template prints, and where in that tree each value is computed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from keyword import iskeyword

from ..ir.build import all_of, conjuncts, is_call
from ..ir.functions import FUNCTIONS
from ..ir.kinds import Kind
from ..ir.nodes import Call, Expr, Index, Read, Reduce, Symbol, reads, walk
from ..ir.printing import Code, Printer, format_statement
from ..ir.program import RESERVED_NAMES, Scatter, Statement
from .access import domain, reads_of, written

_LONGEST_OPERAND = 64  # in characters; a longer one gets a line of its own
_WORTH_HOISTING = 8  # in cost; LLVM moves cheaper arithmetic out of loops by itself
_NOUNS = {
    "add": "total",
    "sub": "difference",
    "mul": "product",
    "div": "ratio",
    "floordiv": "quotient",
    "exact_div": "quotient",
    "mod": "remainder",
    "where": "chosen",
    "to_float": "number",
    "to_index": "position",
}


@dataclass
class Line:
    text: str
    body: list[Line] = field(default_factory=list)  # indented under it


def joined(lines: list[Line], line: Line) -> list[Line]:
    """With the line appended. An `if` on flags joins the same one just before it."""
    if line.text.startswith("if ") and lines and lines[-1].text == line.text:
        return [*lines[:-1], Line(line.text, lines[-1].body + line.body)]
    return [*lines, line]


@dataclass(eq=False)
class Scope:
    lines: list[Line]
    indices: tuple[Index, ...] = ()  # the values that depend on these are computed here, or further in
    facts: tuple[Expr, ...] = ()  # conditions that hold in here
    values: dict[Expr, str] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)  # assigned in this scope itself
    inner_names: set[str] = field(default_factory=set)  # assigned in blocks that it holds


class Names:
    """Hands out names that clash with nothing in the statements, and with no name handed out before."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.declared, self.indices = _names_in(tuple(statements))
        self._taken = {*RESERVED_NAMES, *self.declared}
        self._local: set[str] = set()
        self._given: dict[object, str] = {}

    def new(self, wish: str) -> str:
        name = self._free(wish, self._local)
        self._taken.add(name)
        return name

    def local(self, wish: str, in_use: Collection[str]) -> str:
        """A name that may be handed out again where it is not `in_use`."""
        name = self._free(wish, in_use)
        self._local.add(name)
        return name

    def _free(self, wish: str, in_use: Collection[str]) -> str:
        name, number = wish, 1
        while name in self._taken or name in in_use or iskeyword(name):
            number += 1
            name = f"{wish}_{number}"
        return name

    def alias(self, owner: object, name: str) -> None:
        self._given[owner] = name

    def of(self, owner: object, wish: str) -> str:
        """The same name each time that `owner` asks."""
        if owner not in self._given:
            self._given[owner] = self.new(wish)
        return self._given[owner]


@lru_cache(maxsize=16)  # each of a program's kernels asks
def _names_in(statements: tuple[Statement, ...]) -> tuple[frozenset[str], frozenset[str]]:
    """Those of the tensors and symbols, and those of the indices."""
    accesses = [node for s in statements for node in walk(written(s), *s.exprs) if isinstance(node, Read)]
    indices = [index for statement in statements for index in domain(statement)]
    sizes = [
        *(dim for access in accesses for dim in access.tensor.dims),
        *(index.extent for index in indices),
    ]
    roots = [*sizes, *accesses, *(expr for s in statements for expr in (*s.exprs, s.when))]
    symbols = [node for node in walk(*roots) if isinstance(node, Symbol)]
    declared = [*(access.tensor.name for access in accesses), *(symbol.name for symbol in symbols)]
    return frozenset(declared), frozenset(index.name for index in indices)


class Body(Printer):
    """Prints expressions into nested scopes. Shared values get a name, and invariant ones leave their loops.

    That is safe because every expression is total: a read outside gives junk, and never faults.
    """

    vocabulary: str  # the runtime's module that a kernel calls
    names_every_read = True

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.names = Names(statements)
        self.lines: list[Line] = []
        self.symbols: dict[Symbol, None] = {}  # those printed so far
        self.constants: dict[str, str] = {}  # further parameters, with what the schedule passes for each
        self._open = [Scope(self.lines)]
        self._scopes = self._open  # all that are open, or the outer ones while a value is being hoisted
        # A computed subscript is called after its axis.
        self.subscript_names: dict[Expr, str] = {
            subscript: dim.name.lower()
            for read in (*reads_of(statements), *map(written, statements))
            for subscript, dim in zip(read.subscripts, read.tensor.dims, strict=True)
            if isinstance(subscript, Call) and isinstance(dim, Symbol)
        }
        self._shared: set[Expr] = set()

    @property
    def facts(self) -> list[Expr]:
        return [fact for scope in self._scopes for fact in scope.facts]

    def emit(self, text: str) -> None:
        self._scopes[-1].lines.append(Line(text))

    def comment(self, statement: Statement) -> None:
        self.emit(f"# {stated(statement)}")

    def let(self, wish: str, text: str) -> str:
        # A hoisted value must also outlive what the blocks after it have already assigned.
        later = self._open[len(self._scopes) :]
        in_use = {name for scope in self._open for name in scope.names}
        name = self.names.local(wish, in_use.union(*(scope.inner_names for scope in later)))
        self._scopes[-1].names.add(name)
        self.emit(f"{name} = {text}")
        return name

    def define(self, value: Expr, name: str) -> None:
        """From here to the end of the scope, `name` holds `value`."""
        self._scopes[-1].values[value] = name

    def is_defined(self, value: Expr) -> bool:
        return any(value in scope.values for scope in self._scopes)

    @contextmanager
    def block(self, header: str, indices: Iterable[Index] = (), facts: Iterable[Expr] = ()) -> Iterator[None]:
        line = Line(header)
        self._scopes.append(Scope(line.body, tuple(indices), tuple(facts)))
        yield
        closed = self._scopes.pop()
        self._scopes[-1].inner_names |= closed.names | closed.inner_names
        # Appended last, so that what was hoisted out of the block comes before it.
        self._scopes[-1].lines.append(line)

    @contextmanager
    def only_when(self, flags: Expr) -> Iterator[None]:
        with self.block(f"if {self(flags)}:"):
            yield
        lines = self._scopes[-1].lines
        lines[:] = joined(lines[:-1], lines[-1])

    def constant(self, wish: str, value: str) -> str:
        """A parameter that the schedule binds to `value`."""
        name = wish if wish == "REAL" else self.names.of((wish, value), wish)
        self.constants[name] = value
        return name

    def keywords(self, program: Names) -> dict[str, str]:
        """The constants that a launch must spell out. A plan takes `REAL`, and `TERM` unless it is told."""
        unsaid = {("REAL", "plan.real"), *[("TERM", "plan.real")] * ("TERM" not in program.declared)}
        return {name: value for name, value in self.constants.items() if (name, value) not in unsaid}

    def parameters(self, first: Sequence[str], small: Collection[Expr], last: Collection[str]) -> list[str]:
        """A kernel's, with the symbols so far in between. After a `*` comes what may be compiled in."""
        symbols = (symbol for symbol in self.symbols if symbol.name not in (*first, *last))
        ordered = sorted(symbols, key=lambda symbol: (symbol.kind is not Kind.INDEX, symbol.name))
        fixed = [s for s in ordered if s.kind is Kind.BOOL or (s.kind is Kind.INDEX and s in small)]
        constants = [*(symbol.name for symbol in fixed), *last]
        return [*first, *(s.name for s in ordered if s not in fixed), *["*"] * bool(constants), *constants]

    def share_among(self, *roots: Expr) -> None:
        """Announces what is about to be printed, so that a value used twice is computed once."""
        uses = Counter([*roots, *(child for node in walk(*roots) for child in node.children)])
        self._shared = {node for node, count in uses.items() if count > 1}

    def number(self, magnitude: float) -> Code:
        is_finite = not isinstance(magnitude, float) or math.isfinite(magnitude)
        return Code(repr(magnitude) if is_finite else f"{self.vocabulary}.{magnitude}")

    def name(self, node: Symbol | Index) -> Code:
        if isinstance(node, Index):
            return Code(self.names.of(node, node.name))
        self.symbols[node] = None
        return Code(node.name)

    def code(self, node: Expr) -> Code:
        if not isinstance(node, Read | Call):
            return super().code(node)
        scopes = self._scopes
        for scope in reversed(scopes):
            if node in scope.values:
                return Code(scope.values[node])
        depth = self._depth(node)
        self._scopes = scopes[: depth + 1]
        code = super().code(node)
        is_hoisted = depth < len(scopes) - 1 and any(map(_is_worth_hoisting, walk(node)))
        is_worth_a_name = (
            (isinstance(node, Read) and self.names_every_read)
            or node in self._shared
            or node in self.subscript_names
            or len(code.text) > _LONGEST_OPERAND
        )
        if (is_hoisted or is_worth_a_name) and not code.text.isidentifier():
            code = Code(self.let(self._wish(node), code.text))
            self.define(node, code.text)
        self._scopes = scopes
        return code

    def _depth(self, node: Expr) -> int:
        """The outermost scope in which everything that the node needs is known."""
        needs, parts = set(node.free_indices), reads(node)
        is_needed = (
            not needs.isdisjoint(scope.indices) or any(part in scope.values for part in parts)
            for scope in self._scopes
        )
        return max((depth for depth, needed in enumerate(is_needed) if needed), default=0)

    def _wish(self, node: Expr) -> str:
        if isinstance(node, Call):
            usual = "holds" if node.kind is Kind.BOOL else _NOUNS.get(node.function, f"{node.function}_value")
            return self.subscript_names.get(node, usual)
        assert isinstance(node, Read)
        names = [subscript.name for subscript in node.subscripts if isinstance(subscript, Index)]
        is_plain = 0 < len(names) == len(node.subscripts) and len("".join(names)) <= 4
        return f"{node.tensor.name}_{''.join(names) if is_plain else 'value'}"


def stated(statement: Statement) -> str:
    """The statement's math, with its guards left implicit as in a spec."""
    if isinstance(statement, Scatter):
        statement = replace(statement, where=_unguarded(statement.where))
    elif isinstance(value := statement.value, Reduce):
        statement = replace(
            statement, value=Reduce(value.op, value.indices, value.body, _unguarded(value.where))
        )
    return format_statement(statement)


def _unguarded(condition: Expr) -> Expr:
    return all_of(part for part in conjuncts(condition) if not is_call(part, "inside", "divisible"))


def _is_worth_hoisting(node: Expr) -> bool:
    return isinstance(node, Read) or (
        isinstance(node, Call) and FUNCTIONS[node.function].cost >= _WORTH_HOISTING
    )
