"""Expressions.

    expr = Const | Symbol | Index | Read(tensor, expr...) | Call(function, expr...) | Reduce(op, ...)

Nodes are interned: equal nodes are one object, so `is`, `==` and hashing cost nothing and an expression
is a DAG. Hashes follow addresses, so anything that reaches the output iterates dicts, never sets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from .kinds import Kind, call_kind, reduction_kind
from .work import spend

Node = TypeVar("Node")


class Interned(type):
    """Makes a class return the existing instance for equal (positional) fields."""

    _instances: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()

    def __call__(cls: type[Node], *fields: object) -> Node:
        spend(2)
        # repr keeps 1, 1.0 and True apart, and 0.0 from -0.0.
        key = (cls, *(repr(field) if isinstance(field, int | float) else field for field in fields))
        node: Node | None = Interned._instances.get(key)
        if node is None:
            node = Interned._instances[key] = type.__call__(cls, *fields)
        return node


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    # The new value of an updated input. Its buffer starts out holding the old value.
    UPDATE = "update"
    TEMPORARY = "temporary"


@dataclass(frozen=True, eq=False)
class Tensor(metaclass=Interned):
    """A dense row-major array. A bare group is one dimension, and a merged axis `(G, C)` is two."""

    name: str
    kind: Kind
    dims: tuple[Expr, ...]
    role: Role


@dataclass(frozen=True, eq=False, repr=False)
class Expr(metaclass=Interned):
    """Arithmetic operators build `Call` nodes as written; `==` is identity."""

    @property
    def kind(self) -> Kind:
        raise NotImplementedError

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return self

    @cached_property
    def free_indices(self) -> tuple[Index, ...]:
        """The indices that the value depends on, in order of first appearance."""
        return tuple(dict.fromkeys(index for child in self.children for index in child.free_indices))

    @cached_property
    def written_size(self) -> int:
        """How many parts it has when it is written out, with a shared one counted at each use."""
        return 1 + sum(map(attrgetter("written_size"), self.children))

    def __repr__(self) -> str:
        """Leaves out the operands: written as a tree, a DAG can be too long to print."""
        label = next(iter(vars(self).values()))
        return f"<{type(self).__name__} {getattr(label, 'name', label)}>"

    def __add__(self, other: ExprLike) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: ExprLike) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: ExprLike) -> Expr:
        return call("div", other, self)

    def __neg__(self) -> Expr:
        return call("neg", self)


ExprLike: TypeAlias = Expr | bool | int | float


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number. As in NumPy, it takes the type of the operand beside it."""

    value: bool | int | float

    @property
    def kind(self) -> Kind:
        return {bool: Kind.BOOL, int: Kind.INDEX, float: Kind.FLOAT}[type(self.value)]


@dataclass(frozen=True, eq=False)
class Symbol(Expr):
    """A scalar known before any kernel runs: a size, an attribute, a shape value or a flag.

    Flags (`Kind.BOOL`) are bound when a kernel is compiled, so what they switch off costs nothing.
    """

    name: str
    declared_kind: Kind

    @property
    def kind(self) -> Kind:
        return self.declared_kind


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """A loop variable that runs from 0 up to `extent`."""

    name: str
    extent: Expr

    @property
    def kind(self) -> Kind:
        return Kind.INDEX

    @cached_property
    def free_indices(self) -> tuple[Index, ...]:
        return (self,)


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    """One element. Once guards are explicit, a read outside yields any value and never faults."""

    tensor: Tensor
    subscripts: tuple[Expr, ...]

    @property
    def kind(self) -> Kind:
        return self.tensor.kind

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.subscripts

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Read(self.tensor, children)


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """An operator or function of `functions.FUNCTIONS`."""

    function: str
    args: tuple[Expr, ...]

    @cached_property
    def kind(self) -> Kind:
        return call_kind(self.function, [arg.kind for arg in self.args])

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Call(self.function, children)


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """`op` of `body` over all values of `indices` at which `where` holds.

    `op` is sum, mean, prod, max, min, argmax or argmin. The last two count positions row-major over
    `indices`, so no pass may reorder or drop theirs.
    """

    op: str
    indices: tuple[Index, ...]
    body: Expr
    where: Expr

    @property
    def kind(self) -> Kind:
        return reduction_kind(self.op, self.body.kind)

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body, self.where)

    def with_children(self, children: tuple[Expr, ...]) -> Expr:
        return Reduce(self.op, self.indices, *children)

    @cached_property
    def free_indices(self) -> tuple[Index, ...]:
        inner = dict.fromkeys(self.body.free_indices + self.where.free_indices)
        return tuple(index for index in inner if index not in self.indices)


TRUE, FALSE = Const(True), Const(False)


def as_expr(value: ExprLike) -> Expr:
    return value if isinstance(value, Expr) else Const(value)


def call(function: str, *args: ExprLike) -> Expr:
    return Call(function, tuple(as_expr(arg) for arg in args))


def walk(*roots: Expr, descend: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node under `roots`, children before parents. `descend` may keep it out of a node."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen:
            seen.add(node)
            children = node.children
            if children and (descend is None or descend(node)):
                stack.append((node, True))
                stack += [(child, False) for child in children[::-1] if child not in seen]
            else:
                yield node
    spend(len(seen))


def depth(*roots: Expr) -> int:
    depths: dict[Expr, int] = {}
    for node in walk(*roots):
        depths[node] = 1 + max((depths[child] for child in node.children), default=0)
    return max(depths.values(), default=0)


def reads(*roots: Expr) -> list[Read]:
    return list(_reads(roots))


@lru_cache(maxsize=8192)
def _reads(roots: tuple[Expr, ...]) -> tuple[Read, ...]:
    return tuple(node for node in walk(*roots) if isinstance(node, Read))


def rebuilt_from(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    """The node over what its children have become."""
    children = tuple([done[child] for child in node.children])
    return node if children == node.children else node.with_children(children)


def rewrite(root: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    """Applies `rule` once to each node, bottom up. A rule returns None to keep the node."""
    done: dict[Expr, Expr] = {}
    for node in walk(root):
        rebuilt = rebuilt_from(node, done)
        done[node] = rule(rebuilt) or rebuilt
    return done[root]


def substitute(root: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replaces all the given nodes at once. The caller keeps clear of indices that a `Reduce` binds."""
    done: dict[Expr, Expr] = {}
    for node in walk(root):
        done[node] = replacements.get(node) or rebuilt_from(node, done)
    return done[root]
