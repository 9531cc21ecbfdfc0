"""The records in which a generated module describes its op."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from .sizes import Sizes

AttributeType: TypeAlias = Literal["float", "int", "bool", "ints", "padding", "axis", "choice", "wrt"]

# Keywords that say how to treat a `Variable`. They mean nothing to a kernel or a gradient.
VARIABLE_KEYWORDS = ("use_locking", "validate_shape")


@dataclass(frozen=True)
class Argument:
    """An input, an output or the new value of an updated input."""

    name: str
    dtype: str  # a dtype variable or a dtype
    tensor: str = ""  # its name in the kernels, if that is another
    flag: str = ""  # the symbol that says whether an optional one is there
    # Given for an input whose elements are not always read: whether they are, with these flags.
    is_read: Callable[[Sizes], bool] | None = None
    is_scalar: bool = False  # declared `T[]`, so that a Python number will do
    gradient_of: str = ""

    def is_wanted(self, given: Collection[str], wrt: str | tuple[str, ...] | None) -> bool:
        """Whether a call that has these inputs computes this output."""
        asked = given if wrt is None else [wrt] if isinstance(wrt, str) else wrt
        return not self.gradient_of or (self.gradient_of in given and self.gradient_of in asked)


@dataclass(frozen=True)
class Attribute:
    """A keyword of the call: an attribute of the spec, or one such as `layout` and `precise`."""

    name: str
    type: AttributeType
    choices: tuple[str, ...] = ()
    is_computed: bool = False  # whether None stands for a default that the shapes give
    real: str = ""  # the symbol of a float that no size depends on. Each call passes it to the kernels.


@dataclass(frozen=True)
class Check:
    """A subscript that a kernel of its own tests before anything is written."""

    schedule: str
    results: tuple[str, str]  # the two scalars that it writes: whether there is a fault, and the value
    access: str
    limit: Callable[[Sizes], int]  # the size of the axis, or the divisor
    is_division: bool = False
    index: str = ""  # the input that the subscript comes from
    every_call: bool = False
    is_safe: Callable[[Sizes], bool] | None = None  # whether the sizes alone rule a fault out

    def is_needed(self, sizes: Sizes) -> bool:
        try:
            return not (self.is_safe and self.is_safe(sizes))
        except ZeroDivisionError:  # which in a kernel gives zero
            return True


@dataclass(frozen=True)
class Instance:
    """The op at one rank, layout and kind of dtype."""

    schedule: str
    shapes: Callable[[Sizes], None] | None = None  # unless the inputs fix every size
    axes: Mapping[str, str] = field(default_factory=dict)  # of each input and output: "N, G*C, *S"
    rank: int | None = None
    layout: str | None = None
    kinds: Mapping[str, str] = field(default_factory=dict)
    # Where an argument's axes are in the default layout, if they have moved.
    orders: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # For each axis attribute, an argument and the position among its `axes` of what the attribute places.
    places: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    # Whether the math gives the same result however the axes are ordered and dealt among the groups.
    any_order: bool = False
    # The arguments whose first axis, or group, counts samples that the math keeps apart. Such an output's
    # sample depends only on the same sample of such inputs, and not on how many there are.
    samples: tuple[str, ...] = ()
    checks: Sequence[Check] = ()


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: Sequence[Argument]
    instances: Sequence[Instance]
    outputs: Sequence[Argument] = ()
    updates: Sequence[Argument] = ()
    attributes: Sequence[Attribute] = ()
    dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    wide: Mapping[str, str] = field(default_factory=dict)  # U: T for `U: wide(T)`
    layouts: Mapping[str, str] = field(default_factory=dict)  # each alias, and the layout's first name
    wrt: tuple[str, ...] = ()  # the inputs that have gradients
    saved: tuple[str, ...] = ()  # the outputs that the gradient may be given
    saver: str = ""  # an op that gives the same first output, and saves more for its gradient
    # Checks what the op requires of the floats that each call passes.
    require_reals: Callable[[Sizes], None] | None = None
    result: type[tuple[Any, ...]] | None = None  # the named tuple, if there are several results
