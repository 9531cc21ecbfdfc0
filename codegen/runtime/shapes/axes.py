"""Matches declared axes, such as "N, G*C, *S", with the shapes of a call."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from ..device import NO_AXES
from ..wording import counted
from .signature import Instance
from .sizes import Sizes, define, define_axis

Shape: TypeAlias = tuple[int, ...]


class Axis(NamedTuple):
    factors: tuple[str, ...]
    group: str  # the name of a bare group, or empty


@cache
def parse(declaration: str) -> tuple[Axis, ...]:
    return tuple(
        Axis((text[1:],), text[1:]) if text.startswith("*") else Axis(tuple(text.split("*")), "")
        for text in declaration.split(", ")
        if text
    )


def spans(declaration: str, lengths: Mapping[str, int]) -> Iterator[range]:
    """The array's axes that each declared axis covers, given how many each group has."""
    start = 0
    for axis in parse(declaration):
        stop = start + (lengths[axis.group] if axis.group else 1)
        yield range(start, stop)
        start = stop


def fits(declaration: str, ndim: int) -> bool:
    axes = parse(declaration)
    single = sum(not axis.group for axis in axes)
    return ndim == single or (ndim > single and single < len(axes))


def group_lengths(
    instance: Instance, shapes: Mapping[str, Shape], keywords: Mapping[str, Any]
) -> dict[str, int]:
    """How many axes each bare group has. Each input and axis attribute says how many a run of axes covers."""
    runs: list[tuple[tuple[Axis, ...], int, str]] = []
    for name, shape in shapes.items():
        axes = parse(instance.axes[name])
        problem = f"`{name}` must have the axes [{instance.axes[name]}], but has {len(shape)}"
        if not fits(instance.axes[name], len(shape)):
            raise ValueError(problem)
        runs.append((axes, len(shape), problem + ", which does not agree with the other arguments"))
    for keyword, (name, index) in instance.places.items():
        axes, position = parse(instance.axes[name]), keywords[keyword]
        problem = f"`{keyword}` is {position}, which is out of range for `{name}`"
        placed = [(axes[:index], position) if position >= 0 else (axes[index:], -position)]
        if name in shapes:
            problem += f", which has {counted(len(shapes[name]), 'axis', 'axes')}"
            placed.append((axes, len(shapes[name])))
        runs[:0] = [(run, count, problem) for run, count in placed]

    lengths: dict[str, int] = {}
    while runs:
        axes, count, problem = easiest = min(runs, key=lambda run: len(_unknown_groups(run[0], lengths)))
        runs.remove(easiest)
        spare = count - sum(lengths.get(axis.group, 0) if axis.group else 1 for axis in axes)
        if unknown := _unknown_groups(axes, lengths):
            repeats = sum(axis.group == unknown[0] for axis in axes)
            lengths |= dict.fromkeys(unknown, 0) | {unknown[0]: max(spare, 0) // repeats}
            spare -= lengths[unknown[0]] * repeats
        if spare:
            raise ValueError(problem)
    every_axis = [axis for declaration in instance.axes.values() for axis in parse(declaration)]
    return dict.fromkeys(_unknown_groups(every_axis, lengths), 0) | lengths


def _unknown_groups(axes: Sequence[Axis], lengths: Mapping[str, int]) -> list[str]:
    return list(dict.fromkeys(axis.group for axis in axes if axis.group and axis.group not in lengths))


def match(
    instance: Instance, shapes: Mapping[str, Shape], lengths: Mapping[str, int], sizes: Sizes
) -> dict[str, Shape]:
    """Defines the sizes that the inputs fix, and returns the axes of each bare group."""
    groups: dict[str, tuple[Shape, str]] = {}
    for name, shape in shapes.items():
        declaration = instance.axes[name]
        for axis, span in zip(parse(declaration), spans(declaration, lengths), strict=True):
            if not axis.group:
                define_axis(sizes, axis.factors, shape[span.start], f"axis {span.start} of `{name}`")
                continue
            taken = shape[span.start : span.stop]
            known, owner = groups.setdefault(axis.group, (taken, name))
            if known != taken:
                raise ValueError(f"`{name}` makes *{axis.group} {taken}, but `{owner}` makes it {known}")
    found = {group: groups[group][0] if group in groups else (1,) * lengths[group] for group in lengths}
    for group, shape in found.items():
        define(sizes, group, math.prod(shape) if shape else NO_AXES, "the shape of an input")
    return found


def shape_of(declaration: str, groups: Mapping[str, Shape], sizes: Sizes) -> Shape:
    shape: list[int] = []
    for axis in parse(declaration):
        factors = (int(name) if name.isdigit() else getattr(sizes, name) for name in axis.factors)
        shape += groups[axis.group] if axis.group else [math.prod(factors)]
    return tuple(shape)
