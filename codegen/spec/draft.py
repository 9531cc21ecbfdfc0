"""An instance under construction: what an op and all the ops that it calls write into."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir.build import ONE, product
from ..ir.kinds import Kind
from ..ir.nodes import Const, Expr, Role, Symbol, Tensor, call
from ..ir.program import Source, Statement
from ..ir.work import spend
from .model import Choose, Define, Require, ShapeStep
from .names import first_free, usable_name
from .views import View, shared_ends


class Draft:
    def __init__(self, written_names: Iterable[str]) -> None:
        self.steps: list[ShapeStep] = []
        self.last_steps: list[ShapeStep] = []  # checks of sizes that a later call gives
        self.statements: list[Statement] = []
        self.calls = 0
        # Names of tensors and symbols. Those that the op's own spec writes are held for it.
        self.names: set[str] = set()
        self.symbol_names: set[str] = set()
        self._held = {usable_name(name) for name in written_names}
        self._flags: dict[tuple[str, str], Symbol] = {}

        self.dimensions: set[Expr] = set()  # the symbols that are sizes
        self.unknown: set[Expr] = set()  # sizes that nothing has given a value yet
        self.merged_axes: list[tuple[Expr, ...]] = []  # of the required inputs
        self.borrowed: set[Expr] = set()  # the sizes of called ops, which give way to the caller's
        self.aliases: dict[Expr, Expr] = {}

        self.new_values: dict[Tensor, Tensor] = {}  # of the updated inputs
        self.written: set[Tensor] = set()  # the updated inputs whose statement has been read
        self.renamed: dict[Tensor, Tensor] = {}  # results of calls that are the caller's outputs
        self.labels: dict[Tensor, str] = {}  # other results of calls, by the caller's names for them
        self.ranges: dict[Tensor, range] = {}  # what each integer tensor can hold

    def own_name(self, name: str) -> str:
        """For a name that the op's own spec writes."""
        chosen = first_free([name], self.names)
        self.names.add(chosen)
        return chosen

    def fresh_name(self, *preferred: str) -> str:
        spend(len(self._held) // 16)
        chosen = first_free(preferred, self.names | self._held)
        self.names.add(chosen)
        return chosen

    def symbol(self, name: str, kind: Kind) -> Symbol:
        self.symbol_names.add(name)
        return Symbol(name, kind)

    def flag(self, attribute: str, choice: str) -> Symbol:
        if (attribute, choice) not in self._flags:
            word = "".join(c if c.isascii() and c.isalnum() else "_" for c in choice)
            symbol = self._flags[attribute, choice] = self.symbol(
                self.fresh_name(f"{attribute}_is_{word}"), Kind.BOOL
            )
            self.steps.append(Choose(symbol, attribute, choice))
        return self._flags[attribute, choice]

    def current(self, view: View) -> Tensor | Expr:
        """What a read of the view reads now."""
        if view.updated and isinstance(view.content, Tensor) and view.content in self.written:
            return self.new_values[view.content]
        return view.content

    def is_temporary(self, tensor: Tensor) -> bool:
        return tensor.role is Role.TEMPORARY and tensor not in self.renamed

    def canonical(self, size: Expr) -> Expr:
        while size in self.aliases:
            size = self.aliases[size]
        return size

    def sizes(self, factors: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(map(self.canonical, factors))

    def learn(self, *sizes: Expr) -> None:
        """Notes that sizes have values. A merged axis then gives its last unknown factor."""
        while True:
            self.unknown.difference_update(sizes)
            spend(len(self.merged_axes))
            gaps = ([factor for factor in factors if factor in self.unknown] for factors in self.merged_axes)
            if not (sizes := tuple(missing[0] for missing in gaps if len(missing) == 1)):
                return

    def define(self, size: Expr, value: Expr, message: str, source: Source) -> None:
        """Gives a size its value, or checks the one that it has."""
        if size is value:
            return
        if isinstance(size, Symbol):
            self.steps.append(Define(size, value))
            self.learn(size)
        else:
            self.steps.append(Require(call("eq", size, value), message, source))

    def alias(self, size: Expr, other: Expr) -> None:
        self.aliases[size] = other
        if size not in self.unknown or other not in self.unknown:
            self.learn(size, other)

    def equate(self, left: Sequence[Expr], right: Sequence[Expr], message: str, source: Source) -> None:
        """Makes two products of sizes equal: by using one symbol for both if it can, or else by a check."""
        left, right = ([size for size in self.sizes(side) if size is not ONE] for side in (left, right))
        head, tail = shared_ends(left, right)
        left, right = (side[head : len(side) - tail] for side in (left, right))
        if not left and not right:
            return
        for this, other in ((left, right), (right, left)):
            if len(this) == len(other) == 1 and this[0] in self.borrowed and not isinstance(other[0], Const):
                self.alias(this[0], other[0])
                return
        for this, other in ((left, right), (right, left)):
            if len(this) == 1 and this[0] in self.unknown and self.unknown.isdisjoint(other):
                self.define(this[0], product(other), message, source)
                return
        if len(left) == len(right) > 1 and not self.unknown.isdisjoint([*left, *right]):
            for pair in zip(left, right, strict=True):
                self.equate(pair[:1], pair[1:], message, source)
            return
        steps = self.steps if self.unknown.isdisjoint([*left, *right]) else self.last_steps
        steps.append(Require(call("eq", product(left), product(right)), message, source))
