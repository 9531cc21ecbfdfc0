"""Builds all that a call needs, once for each combination of shapes, strides, dtypes and attributes."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType, NoneType
from typing import Any

import numpy as np

from ..device import Adapter, Buffer, Executable, Problem, Real
from ..dtypes import DType, dtype_named, widest_float
from ..shapes.binding import Binding, Given
from ..shapes.memory_order import Orders, holds_dense
from ..shapes.signature import Argument, Check, Signature
from ..shapes.sizes import symbols
from ..shapes.strides import inverse
from ..wording import shown
from .staging import Slot, Staging

_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class Plan:
    """Its runners take a view (or None) for each input, output and update, and then the floats."""

    run: Callable[..., bool] | None  # see `Staging.quick_runner`
    run_with_care: Callable[..., None]
    allocators: tuple[Callable[[], Any], ...]  # for each output and update; one not wanted gives None
    executable: Executable  # what both run, once the arguments suit it
    dropped: tuple[int, ...]  # the inputs that they take as None, whatever was given

    def kept(self, inputs: Sequence[Any]) -> list[Any]:
        return [None if index in self.dropped else value for index, value in enumerate(inputs)]


@dataclass(frozen=True)
class Constants:
    """The inputs of a prepared op that never change, and what its plans have made of them."""

    views: Mapping[str, Any] = field(default_factory=dict)
    reordered: dict[Hashable, Any] = field(default_factory=dict)
    derived: dict[Hashable, dict[Hashable, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Planner:
    signature: Signature
    adapter: Adapter
    schedules: ModuleType
    binding: Binding  # as the kernels see the call
    orders: Orders
    given: Mapping[str, Given]  # the inputs, and the outputs that `out` holds
    labels: Mapping[str, str]  # of the latter
    precise: bool
    constants: Constants

    def plan(self) -> Plan:
        signature = self.signature
        names = [argument.name for argument in signature.inputs]
        written = [*signature.outputs, *signature.updates]
        slots = [self._input_slot(argument) for argument in signature.inputs]
        slots += [self._written_slot(argument, None) for argument in signature.outputs]
        slots += [self._written_slot(argument, names.index(argument.name)) for argument in signature.updates]

        inputs = {a.tensor or a.name: self._buffer(i, a, False) for i, a in enumerate(signature.inputs)}
        outputs = {a.tensor or a.name: self._buffer(i, a, True) for i, a in enumerate(written, len(names))}
        checks = [check for check in self.binding.instance.checks if check.is_needed(self.binding.sizes)]
        absent = {name: Buffer(buffer.slot, buffer.dtype, 0) for name, buffer in inputs.items()}
        for check in checks:
            if not check.every_call:
                self._checker(check, absent)(*[None] * len(inputs), *[0.0] * len(self._reals))
        executable = self._build(self.binding.instance.schedule, inputs | outputs)
        if checkers := [self._checker(check, inputs) for check in checks if check.every_call]:
            executable = partial(_run_checked, checkers, executable, len(inputs), len(slots))

        staging = Staging(signature.name, self.adapter, slots, executable)
        dropped = tuple(at for at, argument in enumerate(signature.inputs) if self._is_dropped(argument))
        allocators = tuple(slot.new for slot in slots[len(inputs) :])
        return Plan(staging.quick_runner(), staging.run_with_care, allocators, executable, dropped)

    @property
    def _reals(self) -> list[str]:
        return [attribute.real for attribute in self.signature.attributes if attribute.real]

    def _dtype(self, argument: Argument) -> DType:
        return dtype_named(self.binding.dtypes[argument.name])

    def _is_dropped(self, argument: Argument) -> bool:
        """Whether an input that the kernels do not read would otherwise have to be made or copied."""
        found = self.given.get(argument.name)
        is_unread = argument.is_read is not None and not argument.is_read(self.binding.sizes)
        is_needed = any(update.name == argument.name for update in self.signature.updates)
        if found is None or not is_unread:
            return False
        return found.dtype is None or not (is_needed or holds_dense(found, self.orders.get(argument.name)))

    def _buffer(self, slot: int, argument: Argument, written: bool) -> Buffer:
        is_there = argument.name in self.binding.shapes and (written or not self._is_dropped(argument))
        size = math.prod(self.binding.shapes[argument.name]) if is_there else 0
        return Buffer(slot, self._dtype(argument), size, written)

    def _allocator(self, argument: Argument) -> Callable[[], Any]:
        if argument.name not in self.binding.shapes:
            return NoneType
        shape, dtype = self.binding.shapes[argument.name], self._dtype(argument)
        if math.prod(size or 1 for size in shape) * dtype.itemsize > np.iinfo(np.intp).max:
            raise ValueError(f"{self.signature.name}: `{argument.name}` would have shape {shape}: too large")
        new = self.adapter.allocator(shape, dtype)
        back = inverse(self.orders.get(argument.name, ()))
        return new if back == tuple(sorted(back)) else lambda: new().transpose(back)

    def _input_slot(self, argument: Argument) -> Slot:
        name, found = argument.name, self.given.get(argument.name)
        slot = partial(Slot, f"`{name}`", self._allocator(argument))
        if found is None or self._is_dropped(argument):
            return slot()
        if found.number:
            return slot(substitute=partial(self._scalar, name, self._dtype(argument)))
        if holds_dense(found, self.orders.get(name)):
            return slot()
        if name in self.constants.views:
            constant = self._constant(argument)
            return slot(substitute=lambda _: constant)
        order = self.orders.get(name) or tuple(range(len(found.strides)))
        gatherer = getattr(self.adapter, "gatherer", None)
        return slot(is_dense=False, gatherer=gatherer and partial(gatherer, found, order))

    def _written_slot(self, argument: Argument, replaces: int | None) -> Slot:
        name, found = argument.name, self.given.get(argument.name)
        is_dense = found is None or found.shape is None or holds_dense(found, self.orders.get(name))
        return Slot(self.labels.get(name, f"`{name}`"), self._allocator(argument), is_dense, True, replaces)

    def _scalar(self, name: str, dtype: DType, number: Any) -> Any:
        try:
            return self.adapter.upload(
                np.array(number.item() if isinstance(number, np.generic) else number, dtype)
            )
        except OverflowError:
            problem = f"`{name}` must be a number that {dtype} holds, but is {shown(number)}"
            raise ValueError(f"{self.signature.name}: {problem}") from None

    def _constant(self, argument: Argument) -> Any:
        name, order = argument.name, self.orders.get(argument.name)
        if holds_dense(self.given[name], order):
            return self.constants.views[name]
        if (view := self.constants.reordered.get((name, order))) is None:
            view = self._allocator(argument)()
            self.adapter.copy(view, self.constants.views[name])
            view = self.constants.reordered.setdefault((name, order), view)
        return view

    def _build(self, schedule: str, buffers: Mapping[str, Buffer]) -> Executable:
        reals = {name: Real(slot) for slot, name in enumerate(self._reals, len(buffers))}
        constants = {
            slot: self._constant(argument)
            for slot, argument in enumerate(self.signature.inputs)
            if argument.name in self.constants.views and buffers[argument.tensor or argument.name].size
        }
        arrangement = tuple(self.orders.get(name) for name in self.constants.views)
        problem = Problem(
            symbols(self.binding.sizes) | reals | dict(buffers),
            widest_float(self.binding.dtypes.values()),
            self.precise,
            constants,
            self.constants.derived.setdefault((schedule, arrangement), {}) if constants else {},
        )
        return self.adapter.build(getattr(self.schedules, schedule), problem)

    def _checker(self, check: Check, inputs: Mapping[str, Buffer]) -> Callable[..., bool]:
        """Like an executable that takes the inputs and the floats, and raises if the subscript is bad."""
        results = {
            name: Buffer(slot, _INT64, 1, True) for slot, name in enumerate(check.results, len(inputs))
        }
        executable = self._build(check.schedule, {**inputs, **results})
        new, download, count = self.adapter.allocator((), _INT64), self.adapter.download, len(inputs)
        limit = check.limit(self.binding.sizes)
        expected = f"a multiple of {limit}" if check.is_division else f"at least 0 and less than {limit}"
        source = f" from `{check.index}`" if check.index else ""
        problem = f"{self.signature.name}: a subscript{source} in {check.access} must be {expected}"

        def run(*arguments: Any) -> bool:
            violated, subscript = new(), new()
            if not executable(*arguments[:count], violated, subscript, *arguments[count:]):
                return False
            if download(violated):
                raise (IndexError if check.index else ValueError)(f"{problem}, but is {download(subscript)}")
            return True

        return run


def _run_checked(
    checkers: Sequence[Callable[..., bool]],
    executable: Executable,
    inputs: int,
    buffers: int,
    *arguments: Any,
) -> bool:
    checked = arguments[:inputs] + arguments[buffers:]
    return all(checker(*checked) for checker in checkers) and executable(*arguments)
