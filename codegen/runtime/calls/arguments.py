"""Opens the arrays of a call: its inputs, and then an entry of `out` for each output."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ..device import Adapter
from ..dtypes import kind_of_number
from ..shapes.binding import Binding, Given
from ..shapes.signature import Argument, Signature
from ..shapes.strides import overlaps_itself
from ..wording import reworded, shown
from .arrays import NEW, NUMPY, adapter_of
from .results import Results

Outline: TypeAlias = tuple[Any, ...]  # the fields of a `Given`, which is slower to make


class Opened(NamedTuple):
    adapter: Adapter
    views: list[Any]  # for each argument: a view, a number, a shape or None
    outlines: list[Outline | None]


class Arguments:
    def __init__(self, signature: Signature) -> None:
        self._op = signature.name
        self._declared = [*signature.inputs, *signature.outputs]
        self.input_names = names = [argument.name for argument in signature.inputs]
        self.input_count = len(names)
        self.updated = [names.index(update.name) for update in signature.updates]
        self.written = [*range(len(names), len(self._declared)), *self.updated]  # outputs, then updates
        self._traits = [
            (
                index in self.written,
                bool(argument.flag) or index >= len(names),
                index not in self.written and (argument.is_scalar or argument.is_read is not None),
            )
            for index, argument in enumerate(self._declared)
        ]

    def open(self, arrays: Sequence[Any], results: Results) -> Opened:
        first, first_index = None, 0
        views: list[Any] = []
        outlines: list[Outline | None] = []
        outline: Outline | None
        try:
            for array, (is_written, is_optional, may_stand_in) in zip(arrays, self._traits, strict=False):
                if array is None and is_optional:
                    view, outline = None, None
                elif array is NEW:
                    view, outline = None, (None,)
                elif may_stand_in and (stand_in := _stand_in(self._declared[len(views)], array)):
                    view, outline = stand_in
                else:
                    adapter = adapter_of(array)
                    if first is None:
                        first, first_index = adapter, len(views)
                    elif adapter is not first and adapter.place != first.place:
                        other = self._label(first_index, results)
                        raise TypeError(f"must be on {first.place}, as {other} is, but is on {adapter.place}")
                    view = adapter.open(array, is_written)
                    outline = view.shape, view.strides, view.dtype
                views.append(view)
                outlines.append(outline)
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self._op}: {self._label(len(views), results)} ") from None
        return Opened(first or NUMPY, views, outlines)

    def given(self, outlines: Sequence[Outline | None]) -> dict[str, Given]:
        """By name, those that are there."""
        pairs = zip(self._declared, outlines, strict=False)
        return {argument.name: Given(*outline) for argument, outline in pairs if outline}

    def check_written(self, opened: Opened, binding: Binding, results: Results) -> dict[str, str]:
        """Returns what to call each of the caller's written arrays in a message."""
        given, labels = self.given(opened.outlines), {}
        for index in self.written:
            name = self._declared[index].name
            if (found := given.get(name)) is None or found.shape is None or found.dtype is None:
                continue
            labels[name] = self._label(index, results)
            subject, shape = f"{self._op}: {labels[name]}", binding.shapes.get(name)
            if shape is None:
                raise ValueError(f"{subject} must be None, as that input is absent, but is an array")
            if found.dtype.name != binding.dtypes[name]:
                raise TypeError(f"{subject} must be {binding.dtypes[name]}, but is {found.dtype.name}")
            if found.shape != shape:
                raise ValueError(f"{subject} must have shape {shape}, but has shape {found.shape}")
            if found.strides and overlaps_itself(shape, found.strides, found.dtype.itemsize):
                raise ValueError(f"{subject} must not overlap itself, but has strides {found.strides}")
        return labels

    def _label(self, index: int, results: Results) -> str:
        count = self.input_count
        return f"`{self._declared[index].name}`" if index < count else results.label(index - count)


def _stand_in(argument: Argument, value: Any) -> tuple[Any, Outline] | None:
    """A number or a shape that is given in place of an array, and its outline."""
    if argument.is_scalar and (kind := kind_of_number(value)):
        return value, ((), (), None, kind)
    if argument.is_read is None or not isinstance(value, tuple | list):
        return None
    if not all(kind_of_number(size) == "int" and size >= 0 for size in value):
        raise TypeError(f"must be an array or its shape, but is {shown(value)}")
    is_plain = type(value) is tuple and all(type(size) is int for size in value)
    shape = value if is_plain else tuple(map(int, value))
    return shape, (shape,)
