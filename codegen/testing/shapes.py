"""The oracle's own reading of a call's shapes and attributes, independent of the runtime's."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..ir.nodes import Expr, Index, Symbol, walk
from ..spec.model import Choose, Default, Define, Instance, Op, Operand, Pads, Require, ShapeStep
from .oracle import count_points, scalar

Shape: TypeAlias = tuple[int, ...]


class Refused(ValueError):
    """The spec does not allow these shapes or attributes."""


@dataclass
class Binding:
    """The values of an instance's symbols, and the axes that each bare group stands for."""

    instance: Instance
    symbols: dict[str, Any]
    groups: dict[Expr, Shape] = field(default_factory=dict)

    @property
    def points(self) -> int:
        """The most terms that one statement evaluates."""
        return max(count_points(statement, self.symbols) for statement in self.instance.program.statements)

    def shape(self, operand: Operand) -> Shape:
        sizes: list[int] = []
        for axis in operand.axes:
            size = math.prod(scalar(factor, self.symbols) for factor in axis.factors)
            sizes += self.groups.get(axis.factors[0], (size,)) if axis.group else (size,)
        return tuple(sizes)

    def define(self, symbol: Symbol, value: Any) -> None:
        if self.symbols.setdefault(symbol.name, value) != value and value == value:
            raise Refused(f"{symbol.name} is both {self.symbols[symbol.name]} and {value}")

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, symbols in self.instance.attributes.items():
            if attributes.get(name) is not None:
                for symbol, value in zip(symbols, _per_axis(attributes[name], len(symbols)), strict=True):
                    self.symbols[symbol.name] = value

    def run_steps(self, attributes: Mapping[str, Any], after_each: Callable[[], None] = lambda: None) -> None:
        after_each()
        for step in self.instance.steps:
            try:
                self._run(step, attributes)
            except ZeroDivisionError:
                raise Refused("a shape statement divides by zero") from None
            after_each()

    def _run(self, step: ShapeStep, attributes: Mapping[str, Any]) -> None:
        match step:
            case Define(symbol, value):
                self.define(symbol, scalar(value, self.symbols))
            case Default(symbol, value) if symbol.name not in self.symbols:
                self.define(symbol, scalar(value, self.symbols))
            case Require(condition, message) if not scalar(condition, self.symbols):
                raise Refused(message)
            case Choose(symbol, attribute, choice):
                self.define(symbol, attributes[attribute] == choice)
            case Pads():
                padding = step.fixed if step.attribute is None else attributes[step.attribute]
                for symbol, size in zip((step.low, step.high), self._pads(step, padding), strict=True):
                    self.define(symbol, size)

    def _pads(self, step: Pads, padding: Any) -> tuple[int, int]:
        if not isinstance(padding, str):
            entry = _per_axis(padding, padded_axes(self.instance))[step.axis]
            low, high = _per_axis(entry, 2)
            return low, high
        if padding == "valid":
            return 0, 0
        length, window, stride, dilation = (
            scalar(expr, self.symbols) for expr in (step.length, step.window, step.stride, step.dilation)
        )
        if padding not in ("same", "same_lower") or stride < 1:
            raise Refused(f"no padding {padding!r} at stride {stride}")
        total = max(0, (-(-length // stride) - 1) * stride + dilation * (window - 1) + 1 - length)
        smaller, larger = total // 2, total - total // 2
        return (smaller, larger) if padding == "same" else (larger, smaller)


def padded_axes(instance: Instance) -> int:
    return 1 + max((step.axis for step in instance.steps if isinstance(step, Pads)), default=0)


def with_defaults(op: Op, attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {attribute.name: attribute.default for attribute in op.attributes} | dict(attributes)


def axis_position(operand: Operand, dimension: str | None, lengths: Mapping[Expr, int]) -> int | None:
    """Where a dimension is among an array's axes, given how many axes each of its groups has."""
    position = 0
    for axis in operand.axes:
        if any(isinstance(factor, Symbol) and factor.name == dimension for factor in axis.factors):
            return position
        position += lengths[axis.factors[0]] if axis.group else 1
    return None


def bind(op: Op, instance: Instance, shapes: Mapping[str, Shape], attributes: Mapping[str, Any]) -> Binding:
    """Resolves a call with inputs of these shapes, or raises `Refused`. Optional outputs are wanted."""
    attributes = with_defaults(op, attributes)
    for attribute in op.attributes:
        if attribute.type == "choice" and attributes[attribute.name] not in attribute.choices:
            raise Refused(f"{attribute.name} has no choice {attributes[attribute.name]!r}")
    binding = Binding(instance, {})
    binding.set_attributes(attributes)
    for operand in (*instance.inputs, *instance.outputs):
        if operand.present is not None:
            binding.symbols[operand.present.name] = operand.name in shapes or operand in instance.outputs

    given = [operand for operand in instance.inputs if operand.name in shapes]
    positions = {a.dimension: attributes[a.name] for a in op.attributes if a.type == "axis"}
    products = _match_axes(binding, given, shapes, positions)
    binding.run_steps(attributes, lambda: _settle(binding, products))
    if products:
        raise Refused("a merged axis cannot be split")
    if any(scalar(size, binding.symbols) < 0 for size in _sizes(instance)):
        raise Refused("a size is negative")
    return binding


def _sizes(instance: Instance) -> list[Expr]:
    program = instance.program
    extents = [node.extent for node in walk(*program.exprs) if isinstance(node, Index)]
    return [*extents, *(dim for statement in program.statements for dim in statement.target.dims)]


def _per_axis(value: Any, count: int) -> list[Any]:
    if not isinstance(value, list | tuple | np.ndarray):
        return [value] * count
    if len(value) != count:
        raise Refused(f"{value} does not have {count} entries")
    return list(value)


def _match_axes(
    binding: Binding, operands: list[Operand], shapes: Mapping[str, Shape], positions: dict[str | None, int]
) -> list[tuple[tuple[Expr, ...], int]]:
    """Finds each group's axes, and lists what every axis' factors must multiply to."""
    products = []
    for operand in sorted(operands, key=lambda operand: _has_unpinned_groups(operand, positions)):
        shape = shapes[operand.name]
        lengths = _group_lengths(binding, operand, len(shape), positions)
        for axis in operand.axes:
            count = lengths[axis.factors[0]] if axis.group else 1
            taken, shape = tuple(shape[:count]), shape[count:]
            if axis.group and binding.groups.setdefault(axis.factors[0], taken) != taken:
                raise Refused(f"a group of {operand.name} has other axes elsewhere")
            products.append((axis.factors, math.prod(taken)))
    return products


def _has_unpinned_groups(operand: Operand, positions: Mapping[str | None, int]) -> bool:
    """Whether other inputs must say how its axes divide among its groups."""
    groups = dict.fromkeys((axis.factors[0] for axis in operand.axes if axis.group), 0)
    return len(groups) - 1 > sum(axis_position(operand, name, groups) is not None for name in positions)


def _group_lengths(
    binding: Binding, operand: Operand, ndim: int, positions: dict[str | None, int]
) -> dict[Expr, int]:
    groups = [axis.factors[0] for axis in operand.axes if axis.group]
    options = [[len(binding.groups[g])] if g in binding.groups else range(ndim + 1) for g in groups]
    for counts in itertools.product(*options):
        lengths = dict(zip(groups, counts, strict=True))
        if len(operand.axes) - len(groups) + sum(lengths[group] for group in groups) != ndim:
            continue
        places = {name: axis_position(operand, name, lengths) for name in positions if groups}
        found = {name: position for name, position in places.items() if position is not None}
        if all(positions[name] in (position, position - ndim) for name, position in found.items()):
            for name in found:
                del positions[name]  # an axis attribute speaks of the first array that it splits
            return lengths
    raise Refused(f"{operand.name} cannot have {ndim} axes")


def _settle(binding: Binding, products: list[tuple[tuple[Expr, ...], int]]) -> None:
    """Solves and removes each product that has at most one unknown factor."""
    for product in products:
        factors, size = product
        unknown = [f for f in factors if isinstance(f, Symbol) and f.name not in binding.symbols]
        known = math.prod(scalar(f, binding.symbols) for f in factors if f not in unknown)
        if len(unknown) > 1 or (unknown and known == 0):
            continue
        if unknown and known > 0:
            binding.define(unknown[0], size // known)
        if known < 0 or math.prod(scalar(factor, binding.symbols) for factor in factors) != size:
            raise Refused(f"an axis of size {size} does not fit")
        products.remove(product)
        _settle(binding, products)
        return
