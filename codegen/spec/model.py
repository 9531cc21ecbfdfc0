"""What a spec says, checked and frozen. Nothing here knows about devices' code or Python source."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ..ir.kinds import Kind
from ..ir.nodes import Expr, Symbol, Tensor
from ..ir.program import Program, Source

AttributeType: TypeAlias = Literal["float", "int", "bool", "ints", "padding", "axis", "choice"]


@dataclass(frozen=True)
class DTypeVariable:
    """A name under `dtypes`: either a list of dtypes, or `wide(of)`."""

    name: str
    allowed: tuple[str, ...] = ()
    wide_of: str | None = None


@dataclass(frozen=True)
class Argument:
    """An input or output as the caller sees it."""

    name: str
    dtype: str  # a dtype variable or a dtype
    declaration: str  # as written: "T[N, (G, C), *I]"
    optional: bool = False


@dataclass(frozen=True)
class Attribute:
    name: str
    type: AttributeType
    declaration: str  # as written: "ints = window"
    required: bool
    # A plain default. None if it is required, or computed by the instance's `Default` steps.
    default: Any = None
    choices: tuple[str, ...] = ()
    dimension: str | None = None  # of an `axis[DIM]`: the name of that dimension's symbol


@dataclass(frozen=True)
class Axis:
    """One axis of the caller's array, the product of `factors`; or a bare group of any number of axes."""

    factors: tuple[Expr, ...]  # symbols and constants. A group has one symbol: its count of elements.
    group: bool = False


@dataclass(frozen=True)
class Operand:
    """An argument in one instance. The factors of its axes, in order, are its tensor's dimensions."""

    name: str  # the `Argument`'s
    tensor: Tensor
    axes: tuple[Axis, ...]
    # For each of `axes`, its position among this argument's axes in the default layout.
    order: tuple[int, ...]
    # The flag that says whether an optional input was given, or an optional output is wanted.
    present: Symbol | None = None


@dataclass(frozen=True)
class Define:
    """Gives a symbol its value, or checks it if an input has already fixed it."""

    symbol: Symbol
    value: Expr


@dataclass(frozen=True)
class Default:
    """Gives an attribute's symbol a value, if the caller left the attribute out."""

    symbol: Symbol
    value: Expr


@dataclass(frozen=True)
class Require:
    condition: Expr
    message: str  # the user's text: never code, never a format string
    source: Source | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Choose:
    """Sets a flag to whether a choice attribute has this value."""

    symbol: Symbol
    attribute: str
    choice: str


@dataclass(frozen=True)
class Pads:
    """Resolves one axis of a padding: a `padding` attribute by name, or `fixed` when there is none."""

    low: Symbol
    high: Symbol
    attribute: str | None
    fixed: Any
    axis: int
    length: Expr
    window: Expr
    stride: Expr
    dilation: Expr


ShapeStep: TypeAlias = Define | Default | Require | Choose | Pads


@dataclass(frozen=True)
class Instance:
    """An op at one rank, layout and kind of dtype, with its op calls expanded.

    Symbols get their values in this order: from attributes and `present` flags; from the inputs' shapes;
    from `steps`. A merged axis gives its last unknown factor as soon as the others are known.
    """

    rank: int | None
    layout: str | None  # the first name of an entry of `Op.layouts`
    kinds: Mapping[str, Kind]  # of each dtype variable
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    updates: tuple[Operand, ...]  # the new values; each has the name of the input that it replaces
    # The symbols of each float, int and bool attribute (one) and `ints` attribute (one per axis).
    attributes: Mapping[str, tuple[Symbol, ...]]
    steps: tuple[ShapeStep, ...]
    # As the spec means it: outside reads are implicit. An optional input `b` with default 0 is read as
    # `where(has_b, b[...], 0)`. Inputs and outputs are in this layout's order.
    program: Program


@dataclass(frozen=True)
class Gradient:
    wrt: tuple[str, ...]
    saved: tuple[str, ...]
    source: Source
    saver: str = ""  # an op with the same arguments and first output, whose gradient is given more


@dataclass(frozen=True)
class Example:
    """A known answer. Values are nested lists of numbers."""

    inputs: Mapping[str, Any]
    attributes: Mapping[str, Any]  # `layout` among them
    outputs: Mapping[str, Any]  # updated inputs among them
    dtypes: Mapping[str, str]  # of the dtype variables that the example pins


@dataclass(frozen=True)
class Case:
    """Shapes and attributes that the generated tests must include."""

    shapes: Mapping[str, tuple[int, ...]]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Op:
    """One public function. A spec with `{rank}` in its name makes several."""

    name: str
    doc: str
    source: Source  # its path is relative to the specs folder, with forward slashes
    math: str  # as written
    dtypes: tuple[DTypeVariable, ...]
    devices: Mapping[str, Mapping[str, tuple[str, ...]]]  # device, dtype variable, its dtypes there
    inputs: tuple[Argument, ...]
    attributes: tuple[Attribute, ...]
    outputs: tuple[Argument, ...]
    updates: tuple[str, ...]
    layouts: tuple[tuple[str, ...], ...]  # each layout's aliases; the first layout is the default
    instances: tuple[Instance, ...]
    grad: Gradient | None = None
    examples: tuple[Example, ...] = ()
    cases: tuple[Case, ...] = ()

    @property
    def results(self) -> list[str]:
        """The names of what a call returns."""
        return [output.name for output in self.outputs] or list(self.updates)
