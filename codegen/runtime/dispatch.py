"""The general path of a call. A generated function takes it when its own quick look-up fails."""

import operator
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib import import_module
from types import NoneType
from typing import Any, TypeAlias
from weakref import WeakSet

import numpy as np

from . import attributes, autograd, locking
from .arguments import Arguments, Opened, Outline
from .arrays import NUMPY, TORCH, as_ndarrays, is_torch
from .binding import Binding, bind
from .custom import CustomKernel
from .loading import load
from .memory_order import in_memory_order
from .plans import Constants, Plan, Planner
from .recording import record
from .registry import Kernel, Registry
from .results import Results
from .signature import Signature
from .sizes import Sizes
from .undisturbed import holding_forks
from .variables import Variable
from .wording import reworded

# For each op. A full cache starts afresh: that needs no lock, and rebuilding a plan compiles nothing.
MAX_PLANS = 1024

# A plan as the generated code unpacks it: `run`, `spread`, `pack`, then an allocator for each output.
Shortcut: TypeAlias = tuple[Any, ...]


class Dispatcher:
    """Checks, plans and runs the calls of one op, or of one prepared op.

    Below, `arrays` are the inputs and then an entry of `out` for each output; `settings` are the checked
    keywords, in the signature's order; and `values` are the outputs and then the updated inputs.
    """

    function: Callable[..., Any]  # the generated one

    def __init__(
        self,
        registry: Registry,
        signature: Signature,
        constants: Constants | None = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.signature, self.arguments = signature, Arguments(signature)
        self.keywords = [attribute.name for attribute in signature.attributes]
        self.shortcuts: dict[Hashable, Shortcut] = {}
        self._plans: dict[Hashable, Plan | CustomKernel] = {}
        self._registry, self._constants, self._kernel = registry, constants or Constants(), kernel
        self._derived: WeakSet[Dispatcher] = WeakSet()
        self._on_gpu: Any = None  # shortcuts for PyTorch's tensors there, once it has seen some
        self._changes = 0  # of the registry

        self._checkers = [attributes.checker(attribute) for attribute in signature.attributes]
        self._reals = [i for i, attribute in enumerate(signature.attributes) if attribute.real]
        self._floats = [i for i, attribute in enumerate(signature.attributes) if attribute.type == "float"]
        self._wrt = self.keywords.index("wrt") if "wrt" in self.keywords else None
        self._results: dict[Any, Results] = {}
        self._returned = slice(len(signature.outputs) or None)  # of the values
        # Where this is set, tensors reach the generated function's quick path as ndarrays.
        is_plain = constants is None and not signature.updates
        self._names = [*(argument.name for argument in signature.inputs), *self.keywords] if is_plain else []
        if constants is None:
            registry.on_change(signature.name, self._forget_plans)

    def derive(self, constants: Constants, kernel: Kernel | None = None) -> "Dispatcher":
        """The same op with plans of its own."""
        derived = Dispatcher(self._registry, self.signature, constants, kernel)
        derived.function = self.function
        self._derived.add(derived)
        return derived

    def gradient(self) -> Any:
        return getattr(sys.modules[self._registry.package], f"{self.signature.name}_grad")

    def checked(self, keyword: str, value: Any) -> Any:
        try:
            return self._checkers[self.keywords.index(keyword)](value)
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self.signature.name}: ") from None

    def bind(self, outlines: Sequence[Outline | None], keywords: Mapping[str, Any]) -> Binding:
        try:
            return bind(
                self.signature, self.arguments.given(outlines[: self.arguments.input_count]), keywords
            )
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self.signature.name}: ") from None

    def call(self, key: bytes | None, inputs: Sequence[Any], keywords: Sequence[Any], out: Any = None) -> Any:
        """Makes the call. If the generated code could have made it alone, leaves a shortcut under `key`."""
        if (on_gpu := self._on_gpu) is not None and out is None:
            repeat = on_gpu.known.get(on_gpu.key(inputs, keywords))
            if repeat is not None and (result := repeat(inputs, keywords)) is not None:
                return result
        if key is None and out is None and self._names and (views := as_ndarrays(inputs)):
            return _as_tensors(self.function(**dict(zip(self._names, (*views, *keywords), strict=False))))
        try:
            settings = list(map(operator.call, self._checkers, keywords))
            wrt = None if self._wrt is None else settings[self._wrt]
            results = self._results.get(wrt) or self._results.setdefault(wrt, Results(self.signature, wrt))
            arrays = [*inputs, *results.spread(out)]
            if self.signature.require_reals:
                self._require_reals(self.signature.require_reals, settings)
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self.signature.name}: ") from None
        for array in inputs:
            if isinstance(array, Variable):
                return results.pack(locking.run(self, arrays, settings, results)[self._returned])
        if autograd.concerns(arrays):
            return results.pack(autograd.run(self, arrays, settings, results)[self._returned])

        changes, opened = self._changes, self.arguments.open(arrays, results)
        plan = self._plan(opened, settings, results)
        values = self._execute(plan, arrays, opened, settings)
        if key is not None and opened.adapter is NUMPY and isinstance(plan, Plan) and plan.run:
            count = len(self.signature.outputs)
            if all(map(operator.is_, arrays, opened.views)) and _is_whole(out, results, count):
                shortcut = (plan.run, results.spread, results.pack, *plan.allocators[:count])
                self._remember(self.shortcuts, key, shortcut, changes)
        elif out is None and opened.adapter.device == "cuda" and isinstance(plan, Plan):
            self._leave_gpu_shortcut(inputs, keywords, opened, plan, results, changes)
        return results.pack(values[self._returned])

    def _leave_gpu_shortcut(
        self,
        inputs: Sequence[Any],
        keywords: Sequence[Any],
        opened: Opened,
        plan: Plan,
        results: Results,
        changes: int,
    ) -> None:
        if self.signature.updates or self.signature.require_reals or not is_torch(inputs[0]):
            return
        if self._on_gpu is None:
            shortcuts = import_module(".cuda.shortcuts", __package__).Shortcuts
            self._on_gpu = shortcuts(sys.modules["torch"].Tensor, self._reals)
        repeat = self._on_gpu.runner(opened.adapter, plan.run, plan.allocators, results.pack)
        if repeat is not None and (key := self._on_gpu.key(inputs, keywords)) is not None:
            self._remember(self._on_gpu.known, key, repeat, changes)

    def run(self, arrays: Sequence[Any], settings: Sequence[Any], results: Results) -> list[Any]:
        """The values of a call on plain arrays."""
        opened = self.arguments.open(arrays, results)
        return self._execute(self._plan(opened, settings, results), arrays, opened, settings)

    def _execute(
        self, plan: Plan | CustomKernel, arrays: Sequence[Any], opened: Opened, settings: Sequence[Any]
    ) -> list[Any]:
        adapter, views, _ = opened
        if isinstance(plan, CustomKernel):
            return plan.run(arrays, views, settings)
        arguments, fresh = views[: self.arguments.input_count], []
        values: list[Any] = []
        for index, new in zip(self.arguments.written, plan.allocators, strict=False):
            if (view := views[index]) is None and (view := new()) is not None:
                fresh.append((len(values), view))
            arguments.append(view)
            values.append(arrays[index])
        for index in self._reals:
            arguments.append(settings[index])
        if not (plan.run and plan.run(*arguments)):
            plan.run_with_care(*arguments)
        if len(fresh) < len(values):
            autograd.note_writes(values)
        for position, view in fresh:
            values[position] = adapter.close(view)
        return values

    def _require_reals(self, require: Callable[[Sizes], None], settings: Sequence[Any]) -> None:
        floats = {self.keywords[index]: settings[index] for index in self._floats}
        try:
            require(Sizes(floats))
        except ValueError as error:
            raise reworded(error, "", f" ({', '.join(f'{k}={v}' for k, v in floats.items())})") from None

    def _plan(self, opened: Opened, settings: Sequence[Any], results: Results) -> Plan | CustomKernel:
        decisive = list(settings)
        for index in self._floats:  # a repr keeps -0.0 from 0.0, and makes NaN equal itself
            decisive[index] = None if index in self._reals else repr(decisive[index])
        key: tuple[Any, ...] = (opened.adapter, *opened.outlines, *decisive)
        if (plan := self._plans.get(key)) is None:
            changes = self._changes
            with holding_forks():
                plan = self._new_plan(opened, dict(zip(self.keywords, settings, strict=True)), results)
            self._remember(self._plans, key, plan, changes)
        return plan

    def _new_plan(self, opened: Opened, keywords: Mapping[str, Any], results: Results) -> Plan | CustomKernel:
        signature, adapter = self.signature, opened.adapter
        binding = self.bind(opened.outlines, keywords)
        labels = self.arguments.check_written(opened, binding, results)
        kernel = self._find_kernel(adapter.device, binding)
        if kernel.function is not None:
            return CustomKernel(signature, kernel, adapter, binding, results)

        inputs = self.arguments.given(opened.outlines[: self.arguments.input_count])
        binding, orders = in_memory_order(signature, binding, inputs, keywords)
        record(signature, binding, inputs, self._constants.views)
        schedules = load(f"._{adapter.device}.{signature.name}", self._registry.package, self.function)
        given = self.arguments.given(opened.outlines)
        precise = keywords.get("precise", False)
        return Planner(
            signature, adapter, schedules, binding, orders, given, labels, precise, self._constants
        ).plan()

    def _find_kernel(self, device: str, binding: Binding) -> Kernel:
        name, layout = self.signature.name, binding.instance.layout
        dtypes = {variable: binding.variables[variable] for variable in self.signature.dtypes}
        if self._kernel is None:
            return self._registry.lookup(name, device, dtypes, layout)
        served = self._kernel.matches({v: (dtype,) for v, dtype in dtypes.items()}, [layout or ""])
        if device != self._kernel.device or not served:
            facts = [device, *dtypes.values(), *([layout] if layout else [])]
            raise TypeError(f"{name}: this call is for {', '.join(facts)}, but the kernel is {self._kernel}")
        return self._kernel

    def _remember(self, cache: dict[Hashable, Any], key: Hashable, plan: object, changes: int) -> None:
        if len(cache) >= MAX_PLANS:
            cache.clear()
        cache[key] = plan
        if changes != self._changes:  # another thread registered a kernel meanwhile
            cache.pop(key, None)

    def _forget_plans(self) -> None:
        self._changes += 1
        self._plans.clear()
        self.shortcuts.clear()
        if self._on_gpu is not None:
            self._on_gpu.known.clear()
        for derived in list(self._derived):
            derived._forget_plans()


def _as_tensors(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), [item if item is None else TORCH.close(item) for item in result])
    return result if result is None else TORCH.close(result)


def _is_whole(out: Any, results: Results, output_count: int) -> bool:
    """Whether the generated code can take `out` as it is. With one output, it knows of no tuples."""
    if results.is_single:
        return out is None or type(out) is np.ndarray
    return output_count != 1 and (out is None or (type(out) is tuple and NoneType not in map(type, out)))
