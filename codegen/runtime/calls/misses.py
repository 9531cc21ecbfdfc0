"""A call that has found no shortcut, and the one that it leaves for the next like it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ..frameworks import bridge
from .arguments import Opened
from .arrays import NUMPY, first_array, is_torch
from .plans import Plan
from .shortcuts import Register, Shortcuts, Steps

if TYPE_CHECKING:
    from .dispatch import Dispatcher


@dataclass(frozen=True)
class Miss:
    op: "Dispatcher"
    shortcuts: Shortcuts
    key: bytes
    arguments: tuple[Any, ...]
    settings: Sequence[Any]
    pack: Callable[[Sequence[Any]], Any]  # from the outputs and updated inputs to what the shortcut gives
    changes: int  # of the registry, when the call began

    def begin(self) -> tuple[Steps, list[Any], tuple[Any, ...]]:
        """The shortcut's steps, and what stands for a later call's inputs and settings."""
        op, count, settings = self.op, self.op.arguments.input_count, list(self.settings)
        steps = Steps(len(self.arguments))
        for index in op.reals:
            given = steps.arguments[count + index]
            settings[index] = (
                given if type(self.arguments[count + index]) is float else steps.call(float, given)
            )
        if op.signature.require_reals:
            steps.call(op.origin.require_reals, tuple(settings))
        return steps, steps.arguments[:count], tuple(settings)

    def finish(self, steps: Steps, values: Sequence[Any]) -> None:
        if (words := steps.words(self.pack(values))) is not None:
            self.op.remember(self.shortcuts.by_key, self.key, words, self.changes)

    def run_directly(self, plan: Plan, arrays: Sequence[Any], opened: Opened, values: Sequence[Any]) -> None:
        """Leaves a shortcut that gives the caller's own arrays to the plan, if that can take them."""
        op, outputs = self.op, values[: len(self.op.signature.outputs)]
        written = op.arguments.written
        if plan.run is None or not (found := _on_own_arrays(plan, arrays, opened, written, outputs)):
            return
        (run, *allocators), (steps, inputs, settings) = found, self.begin()
        given = op.results(self.settings).spread(_like(self.arguments[-1], steps.arguments[-1], steps))
        later = [*inputs, *(x or steps.call(new) for x, new in zip(given, allocators, strict=True))]
        values = [later[index] for index in written]
        steps.call(run, *plan.kept(inputs), *values, *(settings[index] for index in op.reals), must_hold=True)
        if tensors := tuple(later[index] for index in written if is_torch(arrays[index])):
            steps.call(sys.modules["torch"]._C._increment_version, tensors)
        self.finish(steps, values)


def _like(out: Any, later: Register, steps: Steps) -> Any:
    """What stands for a later call's `out`, in the form of this one's."""
    if isinstance(out, tuple):
        return [None if x is None else steps.call(itemgetter(at), later) for at, x in enumerate(out)]
    return None if out is None else later


def _on_own_arrays(
    plan: Plan, arrays: Sequence[Any], opened: Opened, written: Sequence[int], outputs: Sequence[Any]
) -> tuple[Any, ...]:
    """The plan's `run` and allocators, or nothing if the arrays cannot be passed as they are."""
    pairs = zip(plan.kept(arrays), plan.kept(opened.views), strict=True)
    others = [array for array, view in pairs if array is not view]
    if opened.adapter is NUMPY:
        return () if others else (plan.run, *plan.allocators[: len(outputs)])
    if own := getattr(opened.adapter, "shortcut", None):
        return own(plan, arrays, outputs)  # type: ignore[no-any-return]
    tensors = [first_array(arrays), *others, *(arrays[at] for at in written if arrays[at] is not None)]
    if not all(map(is_torch, tensors)):
        return ()
    return bridge("pytorch.tensors").shortcut(opened.adapter, plan, outputs)  # type: ignore[no-any-return]
