"""Brings a call's arguments into the form that an executable takes, and its results back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ..device import Adapter, Executable
from ..shapes.strides import footprint


@dataclass(frozen=True)
class Slot:
    """One array among an executable's arguments."""

    label: str  # for messages
    new: Callable[[], Any]  # makes a view of the caller's shape, dense in the kernel's order
    is_dense: bool = True
    is_written: bool = False
    replaces: int | None = None  # for an update, the slot of its old value
    # Gives what the executable gets in place of a number or a prepared constant.
    substitute: Callable[[Any], Any] | None = None
    # For a strided input: compiles the device's quickest way to a dense copy.
    gatherer: Callable[[], Callable[[Any], Any]] | None = None


@dataclass(frozen=True)
class Staging:
    op: str
    adapter: Adapter
    slots: Sequence[Slot]
    executable: Executable

    def quick_runner(self) -> Callable[..., bool] | None:
        """What runs the call if the caller's arrays can be written directly, and returns False if not."""
        if any(slot.is_written and not slot.is_dense for slot in self.slots):
            return None
        loads = [
            (index, slot.substitute or (slot.gatherer() if slot.gatherer else self._copier(slot)))
            for index, slot in enumerate(self.slots)
            if slot.substitute or not slot.is_dense
        ]
        executable = self.executable

        def run(*arguments: Any) -> bool:
            loaded = list(arguments)
            for index, load in loads:
                loaded[index] = load(loaded[index])
            return executable(*loaded)

        return run if loads else executable

    def run_with_care(self, *arguments: Any) -> None:
        """Runs the call whatever the strides, alignment and overlap, through copies where it has to."""
        loaded = list(arguments)
        memory = {}
        for index, slot in enumerate(self.slots):
            if slot.substitute:
                loaded[index] = slot.substitute(loaded[index])
            elif (view := loaded[index]) is not None:
                memory[index] = footprint(view, self.adapter.address(view))
        written = [index for index in memory if self.slots[index].is_written]
        for first, second in combinations(written, 2):
            if np.shares_memory(memory[first], memory[second]):
                labels = f"{self.slots[first].label} and {self.slots[second].label}"
                raise ValueError(f"{self.op}: {labels} are both written, so must be separate, but overlap")

        def is_usable(index: int) -> bool:
            return self.slots[index].is_dense and memory[index].ctypes.data % memory[index].itemsize == 0

        direct = [index for index in written if is_usable(index)]
        updates = {old: index for index in written if (old := self.slots[index].replaces) is not None}
        for index, slot in enumerate(self.slots):
            if index not in memory or index in updates or index in direct:
                continue
            if slot.is_written and slot.replaces is None:
                loaded[index] = slot.new()
            elif not is_usable(index) or any(np.may_share_memory(memory[index], memory[i]) for i in direct):
                loaded[index] = self._copier(slot)(loaded[index])
        olds = [old for old in updates if old in memory]
        for old in olds:
            loaded[old] = loaded[updates[old]]

        if not self.executable(*loaded):  # its kernels cannot update in place
            for old in olds:
                loaded[old] = self._copier(self.slots[old])(loaded[old])
            if not self.executable(*loaded):
                raise RuntimeError(f"{self.op}: the kernels refused separate, dense arrays")
        for index in written:
            if index not in direct:
                self.adapter.copy(arguments[index], loaded[index])

    def _copier(self, slot: Slot) -> Callable[[Any], Any]:
        def copy(view: Any) -> Any:
            dense = slot.new()
            self.adapter.copy(dense, view)
            return dense

        return copy
