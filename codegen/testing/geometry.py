"""Samples valid shapes and attributes for any op, by drawing them and rejecting what its spec refuses."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..ir.nodes import Call, Expr, Reduce, Symbol, reads, walk
from ..spec.model import Attribute, Default, Define, Instance, Op
from .oracle import scalar
from .shapes import Binding, Refused, Shape, axis_position, bind, padded_axes, with_defaults

ATTEMPTS = 400
AROUND_VECTORS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 130)
THREADED_ELEMENTS = 100_000  # comfortably past the size at which kernels start to use threads
# What sizes are drawn from. Later attempts try larger ones for wide windows, and smaller for many axes.
_SPANS = ((2, 5), (2, 11), (1, 3), (4, 17), (1, 2))
_SCALINGS = ("mul", "exact_div", "floordiv", "mod")


@dataclass(frozen=True)
class Geometry:
    shapes: Mapping[str, Shape]
    attributes: Mapping[str, Any]
    binding: Binding

    @property
    def element_counts(self) -> list[int]:
        outputs = [self.binding.shape(operand) for operand in self.binding.instance.outputs]
        return [math.prod(shape) for shape in (*self.shapes.values(), *outputs)]


class _Drawn(dict[str, Any]):
    """Symbols that get a value when first read."""

    def __init__(self, draw: Callable[[str], int]) -> None:
        self.draw = draw

    def __missing__(self, name: str) -> int:
        size = self[name] = self.draw(name)
        return size


def _symbols(*exprs: Expr) -> list[str]:
    return [node.name for node in walk(*exprs) if isinstance(node, Symbol)]


def _subscripts(instance: Instance) -> list[Expr]:
    return [subscript for read in reads(*instance.program.exprs) for subscript in read.subscripts]


def _windows(instance: Instance) -> list[Expr]:
    """The extents of the reduced indices that share a subscript with another index."""
    reduced = [
        index for node in walk(*instance.program.exprs) if isinstance(node, Reduce) for index in node.indices
    ]
    shared = [
        subscript.free_indices for subscript in _subscripts(instance) if len(subscript.free_indices) > 1
    ]
    return [index.extent for indices in shared for index in indices if index in reduced]


def _loop_constants(instance: Instance) -> set[str]:
    """The symbols that strides and windows come from. Kernels are compiled anew for each value of these."""
    found = _symbols(*_windows(instance))
    for node in walk(*_subscripts(instance)):
        if isinstance(node, Call) and node.free_indices and node.function in _SCALINGS:
            found += _symbols(*(arg for arg in node.args if not arg.free_indices))
    for step in reversed(instance.steps):
        if isinstance(step, Define | Default) and step.symbol.name in found:
            found += _symbols(step.value)
    return set(found)


class GeometrySampler:
    """Draws geometries that share their strides and windows, so that they share their kernels."""

    def __init__(
        self, op: Op, instance: Instance, given: list[str], flags: Mapping[str, Any], rng: random.Random
    ) -> None:
        self.op, self.instance, self.flags, self.rng = op, instance, flags, rng
        self.operands = [operand for operand in instance.inputs if operand.name in given]
        factors = [factor for operand in self.operands for axis in operand.axes for factor in axis.factors]
        defined = {step.symbol.name for step in instance.steps if isinstance(step, Define)}
        self.dimensions = [name for name in _symbols(*factors) if name not in defined] or _symbols(*factors)
        self.pinned_sizes: dict[str, int] = {}
        self.pinned_attributes: dict[str, Any] = {}
        self._pin_loop_constants()

    def _pin_loop_constants(self) -> None:
        constants = _loop_constants(self.instance)
        windows = [name for name in self.dimensions if name in constants]
        for _ in range(3):  # a window of one element shows little
            first = self._search(lambda attempt: {n: self.rng.choice((1, 2, 3, 3, 3, 4)) for n in windows})
            if first is None:
                raise AssertionError(f"found no valid shapes for {self.op.name}: list some under `cases`")
            if any(scalar(extent, first.binding.symbols) > 1 for extent in _windows(self.instance)):
                break
        assert first is not None
        if len(windows) < len(self.dimensions):
            self.pinned_sizes = {name: first.binding.symbols[name] for name in windows}
        for name, symbols in self.instance.attributes.items():
            if any(symbol.name in constants for symbol in symbols):
                self.pinned_attributes[name] = first.attributes.get(name)
        self.dimensions = [name for name in self.dimensions if name not in self.pinned_sizes]

    def sample(self, profile: str, points: int) -> Geometry | None:
        """A geometry of at most so many points, or None if the spec allows none of this profile."""
        rng, dimensions = self.rng, self.dimensions

        def some(count: int, sizes: tuple[int, ...]) -> dict[str, int]:
            return {name: rng.choice(sizes) for name in rng.sample(dimensions, min(count, len(dimensions)))}

        profiles: dict[str, Callable[[int], dict[str, int]]] = {
            "small": lambda attempt: {},
            "large": lambda attempt: {},
            "one": lambda attempt: some(len(dimensions) - attempt // 8 % (len(dimensions) + 1), (1,)),
            "empty": lambda attempt: some(1, (0,)),
            "odd": lambda attempt: some(len(dimensions), (3, 5, 7, 11, 13)[: 2 + attempt % 4]),
            "any": lambda attempt: {name: int(rng.choice((20, 80)) ** rng.random()) for name in dimensions},
            "vector": lambda attempt: some(1, AROUND_VECTORS),
            "vectors": lambda attempt: some(3 - attempt % 2, AROUND_VECTORS),
        }
        found = self._search(profiles[profile], points, may_be_empty=profile == "empty")
        return self._grown(found, points) if found and profile == "large" else found

    def _search(
        self, sizes: Callable[[int], dict[str, int]], points: int = 1 << 62, may_be_empty: bool = False
    ) -> Geometry | None:
        for attempt in range(ATTEMPTS // 10 if may_be_empty else ATTEMPTS):
            spans = _SPANS[: 1 + attempt // 4]
            found = self._build(sizes(attempt), self._attributes(), spans[attempt % len(spans)])
            if found and found.binding.points <= points and (may_be_empty or all(found.element_counts)):
                return found
        return None

    def _grown(self, geometry: Geometry, points: int) -> Geometry:
        """Enlarges one dimension after another, until threads are needed or the points run out."""
        for _ in range(40 if self.dimensions else 0):
            if max(geometry.element_counts) >= THREADED_ELEMENTS:
                break
            sizes = {name: geometry.binding.symbols[name] for name in self.dimensions}
            name = self.rng.choice(self.dimensions)
            sizes[name] = sizes[name] * self.rng.choice((2, 3)) + self.rng.choice((0, 0, 1))
            larger = self._build(sizes, geometry.attributes, _SPANS[0])
            if (
                larger
                and larger.binding.points <= points
                and max(larger.element_counts) <= 4 * THREADED_ELEMENTS
            ):
                geometry = larger
        return geometry

    def _attributes(self) -> dict[str, Any]:
        drawn = {
            a.name: self._attribute(a) for a in self.op.attributes if a.type not in ("choice", "bool", "axis")
        }
        return {k: v for k, v in (drawn | self.pinned_attributes | dict(self.flags)).items() if v is not None}

    def _attribute(self, attribute: Attribute) -> Any:
        """A value, or None to leave the attribute out."""
        rng = self.rng
        if not attribute.required and rng.random() < (0.2 if attribute.type == "padding" else 0.45):
            return None
        if attribute.type == "float":
            return round(rng.uniform(0.05, 0.95) * rng.choice((1, 1, 1, 3)), 3)
        if attribute.type == "padding":
            axes = range(padded_axes(self.instance))
            pairs = tuple((rng.randint(-1, 3), rng.randint(-1, 3)) for _ in axes)
            return rng.choice(("same", "same_lower", 1, tuple(rng.randint(0, 2) for _ in axes), pairs))
        values = [
            rng.choice((-1, 0, 1, 1, 2, 2, 2, 3, 3, 4)) for _ in self.instance.attributes[attribute.name]
        ]
        if attribute.type == "int" and rng.random() < 0.3:
            return rng.randint(1, 40)
        return tuple(values) if attribute.type == "ints" and rng.random() < 0.4 else values[0]

    def _build(
        self, sizes: Mapping[str, int], attributes: Mapping[str, Any], span: tuple[int, int]
    ) -> Geometry | None:
        """Draws the sizes that the shape steps read, and lets the steps define the rest."""
        chosen = {**sizes, **self.pinned_sizes}
        draft = Binding(self.instance, _Drawn(lambda name: chosen.get(name, self.rng.randint(*span))))
        for operand in self.instance.inputs:
            if operand.present is not None:
                draft.symbols[operand.present.name] = operand in self.operands
        try:
            draft.set_attributes(with_defaults(self.op, attributes))
            draft.run_steps(with_defaults(self.op, attributes))
            for group in self._groups():
                draft.groups.setdefault(group, self._split(draft.symbols[group.name]))
            shapes = {operand.name: draft.shape(operand) for operand in self.operands}
            if any(size < 0 for shape in shapes.values() for size in shape):
                return None
            attributes = {**attributes, **dict(self._axis_attributes(draft))}
            return Geometry(shapes, attributes, bind(self.op, self.instance, shapes, attributes))
        except Refused:
            return None

    def _groups(self) -> list[Symbol]:
        firsts = [axis.factors[0] for operand in self.operands for axis in operand.axes if axis.group]
        return [first for first in firsts if isinstance(first, Symbol)]

    def _split(self, count: int) -> Shape:
        """Axes that hold so many elements."""
        if count == 1:
            return self.rng.choice(((), (), (1,)))
        divisor = self.rng.choice([d for d in (1, 2, 3, 5, 7) if count % d == 0])
        return self.rng.choice(((count,), (divisor, count // divisor)))

    def _axis_attributes(self, draft: Binding) -> Iterator[tuple[str, int]]:
        lengths = {group: len(axes) for group, axes in draft.groups.items()}
        grouped = [operand for operand in self.operands if any(axis.group for axis in operand.axes)]
        for attribute in self.op.attributes:
            for operand in grouped if attribute.type == "axis" else ():
                position = axis_position(operand, attribute.dimension, lengths)
                if position is not None:
                    yield attribute.name, position - self.rng.choice((0, len(draft.shape(operand))))
                    break
