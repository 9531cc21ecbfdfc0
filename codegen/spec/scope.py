"""What the names of one spec mean: those of the op itself, or of an op that it calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

from ..errors import Report, SpecError
from ..ir.kinds import Kind
from ..ir.nodes import Const, Expr, Index, Symbol
from ..ir.program import Source
from ..ir.work import spend
from .casts import Mismatch
from .declared import Dim, Spec
from .draft import Draft
from .model import Attribute, Axis
from .names import first_free, on_axis
from .syntax import defined_names
from .text import Text
from .views import View, factors_of

# One expression, or one for each axis of a group.
Value: TypeAlias = Expr | tuple[Expr, ...]
CONSTANTS = ("inf", "pi")


class Margins(NamedTuple):
    """A padding in numbers."""

    low: tuple[Expr, ...]
    high: tuple[Expr, ...]


# A choice, padding or axis: an attribute of the outermost op, or what a call has fixed it to.
Setting: TypeAlias = Attribute | Margins | str | int


class Callee(NamedTuple):
    name: str
    spec: Spec
    rank: int | None  # if the name fixes it
    library: Library  # where its own calls are looked up


class Library(Protocol):
    def find(self, name: str) -> Callee | None: ...

    def names(self) -> Iterable[str]: ...


@dataclass(frozen=True)
class Extent:
    """What a dimension stands for. In a called op, a bare group stands for some of the caller's axes."""

    axes: tuple[Axis, ...]
    group: bool

    def is_bare(self, rank: int) -> bool:
        """A spec with ranks has such a group only as a dimension of a call's result."""
        return len(self.axes) != rank or any(axis.group for axis in self.axes)


@dataclass
class Scope:
    spec: Spec
    rank: int | None
    library: Library
    draft: Draft
    path: tuple[str, ...]  # the op, then the ops that it calls down to this one
    call_site: Source | None = None  # in the outermost op
    elementwise: bool = False  # whether this is a call on one element, whose temporaries are just values
    callers: tuple[Spec, ...] = ()
    kinds: dict[str, Kind] = field(default_factory=dict)  # of the dtype variables

    extents: dict[str, Extent] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)  # attributes and shape values
    defaults: dict[str, Callable[[], Value]] = field(default_factory=dict)  # worked out at their first use
    settings: dict[str, Setting] = field(default_factory=dict)
    views: dict[str, View] = field(default_factory=dict)
    outputs: dict[str, View] = field(default_factory=dict)  # of the outermost op, written or not
    broken: set[str] = field(default_factory=set)  # names whose statement has an error
    # Binds what it can of a called op's dimensions from its arguments' merged axes.
    resolve: Callable[[], None] = lambda: None

    _roles: dict[str, str] = field(default_factory=lambda: dict.fromkeys(CONSTANTS, "a constant"))
    _tensors: set[str] = field(default_factory=set)
    _dimensions: dict[str, str] = field(default_factory=dict)  # by the name of their index
    _indices: dict[str, tuple[Index, ...]] = field(default_factory=dict)

    @property
    def is_called(self) -> bool:
        return self.call_site is not None

    @cached_property
    def math_targets(self) -> frozenset[str]:
        return frozenset(name for statement in self.spec.math.statements for name in defined_names(statement))

    @contextmanager
    def defining(self, statement: ast.stmt) -> Iterator[None]:
        """If the statement fails, later uses of what it defines are passed over in silence."""
        try:
            yield
        except SpecError:
            self.broken.update(defined_names(statement))
            raise

    def claim_declared_names(self, report: Report) -> None:
        for name, dimension in self.spec.dimensions.items():
            with report.collecting(), _at(dimension.mention):
                self.claim_dimension(name)
        for tensor in self.spec.tensors:
            with report.collecting(), _at(tensor.key):
                role = "an input" if tensor.name in self.spec.inputs else "an output"
                self.claim(tensor.name, role, subscripted=bool(tensor.axes))
        for name, declared in self.spec.attributes.items():
            with report.collecting(), _at(declared.key):
                self.claim(name, "an attribute")

    def claim(self, name: str, role: str, *, subscripted: bool = False) -> None:
        """Only a tensor that takes subscripts may share its name, and only with an index."""
        existing = self._roles.get(name)
        if existing is None and not subscripted and name in self._dimensions:
            existing = f"the index of `{self._dimensions[name]}`"
        if existing is not None:
            raise Mismatch(f"`{name}` is already {existing}", "give one of them another name")
        self._roles[name] = role
        if subscripted:
            self._tensors.add(name)

    def claim_dimension(self, name: str) -> None:
        index = name.lower()
        if index in self._dimensions:
            raise Mismatch(f"`{name}` and `{self._dimensions[index]}` would share the index `{index}`")
        if index in self._roles and index not in self._tensors:
            message = f"the index of `{name}` is `{index}`, which is already {self._roles[index]}"
            raise Mismatch(message, "give one of them another name")
        self.claim(name, "a dimension")
        self._dimensions[index] = name

    def is_free_for_dimension(self, name: str) -> bool:
        return name not in self._roles and name.lower() not in self.bare_names()

    def is_dimension(self, name: str) -> bool:
        return self._dimensions.get(name.lower()) == name

    def indexed_dimension(self, name: str) -> str | None:
        """The dimension that `name` is an index of."""
        if name in self._roles and name not in self._tensors:
            return None
        return self._dimensions.get(re.sub(r"\d+$", "", name))

    def bare_names(self) -> list[str]:
        spend(len(self._roles) // 8)
        return [*(name for name in self._roles if name not in self._tensors), *self._dimensions]

    def new_name(self, name: str, axis: int | None = None) -> str:
        """An IR name for something of this spec, or for one axis of it."""
        if axis is None and not self.is_called:
            return self.draft.own_name(name)
        name = name if axis is None else on_axis(name, axis)
        return self.draft.fresh_name(name, *([f"{self.path[-1]}_{name}"] if self.is_called else []))

    def new_symbols(self, name: str, kind: Kind, per_axis: bool) -> tuple[Symbol, ...]:
        axes: Iterable[int | None] = range(self.rank or 1) if per_axis else [None]
        return tuple(self.draft.symbol(self.new_name(name, axis), kind) for axis in axes)

    def new_dimension(self, name: str, group: bool) -> tuple[Symbol, ...]:
        """Binds a dimension to sizes that have no value yet."""
        sizes = self.new_symbols(name, Kind.INDEX, group and self.rank is not None)
        self.extents[name] = Extent(
            tuple(Axis((size,), group and self.rank is None) for size in sizes), group
        )
        self.draft.dimensions.update(sizes)
        self.draft.unknown.update(sizes)
        if self.is_called:
            self.draft.borrowed.update(sizes)
        return sizes

    def is_group(self, dim: Dim) -> bool:
        return isinstance(dim, str) and self.extents[dim].group

    def is_bare_group(self, dim: Dim) -> bool:
        return self.is_group(dim) and (self.rank is None or self.extents[str(dim)].is_bare(self.rank))

    def axes_of(self, dim: Dim) -> tuple[Axis, ...]:
        if isinstance(dim, int):
            return (Axis((Const(dim),)),)
        return tuple(Axis(self.draft.sizes(axis.factors), axis.group) for axis in self.extents[dim].axes)

    def declared_axes(self, declared: tuple[Dim, ...]) -> tuple[Axis, ...]:
        """The axes that one entry of a declaration stands for."""
        if len(declared) == 1:
            return self.axes_of(declared[0])
        return (Axis(factors_of([axis for dim in declared for axis in self.axes_of(dim)])),)

    def indices(self, name: str, dimension: str) -> tuple[Index, ...]:
        """The loop variables behind an index: one for each factor of its dimension."""
        if name not in self._indices:
            factors = factors_of(self.axes_of(dimension))
            taken = {index.name for indices in self._indices.values() for index in indices}
            made = []
            for number, factor in enumerate(factors):
                if self.is_called and isinstance(factor, Symbol) and factor not in self.draft.borrowed:
                    preferred = factor.name.lower()
                elif len(factors) > 1 or (self.is_group(dimension) and self.rank is not None):
                    preferred = on_axis(name, number)
                else:
                    preferred = name
                made.append(
                    Index(first_free([preferred, name] if len(factors) == 1 else [preferred], taken), factor)
                )
                taken.add(made[-1].name)
            self._indices[name] = tuple(made)
        return self._indices[name]

    def indices_over(self, sizes: Iterable[Expr]) -> tuple[Index, ...]:
        """Loop variables for a statement that the spec does not write out."""
        made: dict[str, Index] = {}
        for size in sizes:
            name = first_free([size.name.lower() if isinstance(size, Symbol) else "i"], made)
            made[name] = Index(name, size)
        return tuple(made.values())

    def kind_of(self, dtype: str) -> Kind:
        possible = self.spec.kinds(dtype)
        variable = self.spec.dtypes.get(dtype)
        bound = self.kinds.get(variable.wide_of or dtype) if variable else None
        return bound if bound is not None else Kind.FLOAT if Kind.FLOAT in possible else possible[0]


@contextmanager
def _at(text: Text) -> Iterator[None]:
    try:
        yield
    except Mismatch as mismatch:
        raise text.error(mismatch.message, mismatch.hint) from None
