"""The general path of a call. A generated function takes it when its own quick look-up fails."""

import os
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar
from weakref import WeakSet, WeakValueDictionary

from .. import frameworks
from ..frameworks import is_compiling
from ..loading import load
from ..registry import Kernel, Registry
from ..shapes import attributes
from ..shapes.binding import Binding, bind
from ..shapes.memory_order import Orders, in_memory_order
from ..shapes.signature import Signature
from ..shapes.sizes import Sizes
from ..undisturbed import holding_forks
from ..wording import reworded
from . import locking
from .arguments import Arguments, Opened, Outline
from .arrays import note_writes
from .custom import CustomKernel
from .misses import Miss
from .plans import Constants, Plan, Planner
from .recording import record
from .results import Results
from .shortcuts import Shortcuts
from .variables import Variable

# For each op. A full cache starts afresh: that needs no lock, and rebuilding a plan compiles nothing.
MAX_PLANS = 1024


class Dispatcher:
    """Checks, plans and runs the calls of one op, or of one prepared op.

    Below, `arguments` are the inputs, the keywords and `out`, as the caller gave them; `arrays` are the
    inputs and then an entry of `out` for each output; `settings` are the checked keywords, in the signature's
    order; and `values` are the outputs and then the updated inputs.
    """

    function: Callable[..., Any]  # the generated one
    by_token: ClassVar[WeakValueDictionary[str, "Dispatcher"]] = WeakValueDictionary()

    def __init__(
        self,
        registry: Registry,
        signature: Signature,
        constants: Constants | None = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.signature, self.arguments = signature, Arguments(signature)
        self.keywords = [attribute.name for attribute in signature.attributes]
        self.reals = [i for i, attribute in enumerate(signature.attributes) if attribute.real]
        self.constants, self.is_derived, self.origin = constants or Constants(), constants is not None, self
        self.token = os.urandom(8).hex()  # its name in a framework's graph
        self.by_token[self.token] = self
        self.has_custom_plans = False

        count = self.arguments.input_count
        self._floats = [i for i, attribute in enumerate(signature.attributes) if attribute.type == "float"]
        planned_floats = [count + index for index in self._floats if index not in self.reals]
        # Those of `call`, which autograd may record, and those of `compute`.
        self.shortcuts, self._computations = Shortcuts(planned_floats), Shortcuts(planned_floats)
        self._locked_call = locking.quick_call(signature)
        self._plans: dict[Hashable, Plan | CustomKernel] = {}
        self.memos: dict[Hashable, Any] = {}  # what else holds until the registry changes
        self._registry, self._kernel = registry, kernel
        self._derived: WeakSet[Dispatcher] = WeakSet()
        self._gradient: Dispatcher | None = None
        self.changes = 0  # of the registry

        self._checkers = [attributes.checker(attribute) for attribute in signature.attributes]
        self._wrt = self.keywords.index("wrt") if "wrt" in self.keywords else None
        self._results: dict[Any, Results] = {}
        if constants is None:
            others = [f"{signature.name}_grad", signature.saver, f"{signature.saver}_grad"]
            for name in [signature.name, *others * bool(signature.saver)]:
                registry.on_change(name, self._forget_plans)

    def derive(self, constants: Constants, kernel: Kernel | None = None) -> "Dispatcher":
        """The same op with plans of its own."""
        derived = Dispatcher(self._registry, self.signature, constants, kernel)
        derived.function, derived.origin = self.function, self
        self._derived.add(derived)
        return derived

    def gradient(self) -> "Dispatcher":
        if self._gradient is None:
            function = getattr(sys.modules[self._registry.package], f"{self.signature.name}_grad")
            self._gradient = function._dispatcher
        return self._gradient

    def saver(self) -> "Dispatcher | None":
        """The op to run instead if a gradient will follow, unless that would bypass a user's own kernel."""
        if not self.signature.saver or self.is_derived:
            return None
        saver: Dispatcher = getattr(sys.modules[self._registry.package], self.signature.saver)._dispatcher
        if (is_bypassing := self.memos.get("saver")) is None:
            changes, involved = self.changes, (self, self.gradient(), saver, saver.gradient())
            is_bypassing = any(op.has_custom_kernels() for op in involved)
            self.remember(self.memos, "saver", is_bypassing, changes)
        return None if is_bypassing else saver

    def has_kernel_for(self, device: str) -> bool:
        return bool(self._registry.kernels(self.signature.name, device))

    def has_custom_kernels(self) -> bool:
        return any(kernel.function for kernel in self._registry.kernels(self.signature.name))

    def settings(self, keywords: Sequence[Any]) -> list[Any]:
        try:
            return [check(value) for check, value in zip(self._checkers, keywords, strict=True)]
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self.signature.name}: ") from None

    def wrt(self, settings: Sequence[Any]) -> Any:
        return None if self._wrt is None else settings[self._wrt]

    def results(self, settings: Sequence[Any]) -> Results:
        wrt = self.wrt(settings)
        return self._results.get(wrt) or self._results.setdefault(wrt, Results(self.signature, wrt))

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

    def predict(self, inputs: Sequence[Any], settings: Sequence[Any]) -> tuple[Binding, Orders]:
        """The shapes, dtypes and memory orders of a call's results. Outlines will do for its arrays."""
        keywords = dict(zip(self.keywords, settings, strict=True))
        outlines = self.arguments.open(inputs, self.results(settings)).outlines
        binding = self.bind(outlines, keywords)
        return binding, in_memory_order(self.signature, binding, self.arguments.given(outlines), keywords)[1]

    def call(self, arguments: tuple[Any, ...]) -> Any:
        """Makes a call that no shortcut serves, and leaves one if it can."""
        count = self.arguments.input_count
        if is_compiling():
            from ..frameworks.pytorch import compiling

            return compiling.call(self, arguments)
        if self._locked_call and (result := self._locked_call(self, arguments)) is not None:
            return result
        inputs, settings, out = arguments[:count], self.settings(arguments[count:-1]), arguments[-1]
        results = self.results(settings)
        try:
            arrays = [*inputs, *results.spread(out)]
        except (TypeError, ValueError) as error:
            raise reworded(error, f"{self.signature.name}: ") from None
        self.require_reals(settings)
        for array in inputs:
            if isinstance(array, Variable):
                return results.pack(locking.run(self, arrays, settings, results))
        miss = self._miss(self.shortcuts, arguments, settings, results.pack)
        return results.pack(self.route(arrays, settings, results, miss))

    def quickly(self, arguments: tuple[Any, ...]) -> Any:
        """What the generated function does."""
        result = (self.call if is_compiling() else self.shortcuts.take)(arguments)
        return self.call(arguments) if result is None else result

    def route(
        self, arrays: Sequence[Any], settings: Sequence[Any], results: Results, miss: Miss | None = None
    ) -> list[Any]:
        """As `run`, by way of the framework that has a say in the call."""
        return (frameworks.runner(arrays) or Dispatcher.run)(self, arrays, settings, results, miss)

    def run(
        self, arrays: Sequence[Any], settings: Sequence[Any], results: Results, miss: Miss | None = None
    ) -> list[Any]:
        """The values of a call, unseen by any framework."""
        opened = self.arguments.open(arrays, results)
        plan = self.plan(opened, settings, results)
        values = self.execute(plan, arrays, opened, settings)
        if miss and isinstance(plan, Plan):
            miss.run_directly(plan, arrays, opened, values)
        return values

    def compute(self, inputs: Sequence[Any], settings: Sequence[Any]) -> tuple[Any, ...]:
        """The outputs of `run` without `out`, by a shortcut if there is one."""
        arguments = (*inputs, *settings, None)
        if (outputs := self._computations.take(arguments)) is None:
            self.require_reals(settings)
            count = len(self.signature.outputs)
            miss = self._miss(self._computations, arguments, settings, lambda values: tuple(values[:count]))
            values = self.run([*inputs, *[None] * count], settings, self.results(settings), miss)
            outputs = tuple(values[:count])
        return outputs  # type: ignore[no-any-return]

    def _miss(
        self, shortcuts: Shortcuts, arguments: tuple[Any, ...], settings: Sequence[Any], pack: Any
    ) -> Miss | None:
        # Another thread could change a list of arrays between the look-up and the kernels.
        if isinstance(arguments[-1], list) or (key := shortcuts.key_of(arguments)) is None:
            return None
        return Miss(self, shortcuts, key, arguments, settings, pack, self.changes)

    def execute(
        self, plan: Plan | CustomKernel, arrays: Sequence[Any], opened: Opened, settings: Sequence[Any]
    ) -> list[Any]:
        adapter, views, _ = opened
        if isinstance(plan, CustomKernel):
            return plan.run(arrays, views, settings)
        arguments, fresh = plan.kept(views[: self.arguments.input_count]), []
        values: list[Any] = []
        for index, new in zip(self.arguments.written, plan.allocators, strict=False):
            if (view := views[index]) is None and (view := new()) is not None:
                fresh.append((len(values), view))
            arguments.append(view)
            values.append(arrays[index])
        for index in self.reals:
            arguments.append(settings[index])
        if not (plan.run and plan.run(*arguments)):
            plan.run_with_care(*arguments)
        if len(fresh) < len(values):
            note_writes(values)
        for position, view in fresh:
            values[position] = adapter.close(view)
        return values

    def require_reals(self, settings: Sequence[Any]) -> None:
        if (require := self.signature.require_reals) is None:
            return
        floats = {self.keywords[index]: settings[index] for index in self._floats}
        try:
            require(Sizes(floats))
        except ValueError as error:
            values = ", ".join(f"{name}={value}" for name, value in floats.items())
            raise reworded(error, f"{self.signature.name}: ", f" ({values})") from None

    def plan(self, opened: Opened, settings: Sequence[Any], results: Results) -> Plan | CustomKernel:
        decisive = list(settings)
        for index in self._floats:  # a repr keeps -0.0 from 0.0, and makes NaN equal itself
            decisive[index] = None if index in self.reals else repr(decisive[index])
        key: tuple[Any, ...] = (opened.adapter, *opened.outlines, *decisive)
        if (plan := self._plans.get(key)) is None:
            changes = self.changes
            with holding_forks():
                plan = self._new_plan(opened, dict(zip(self.keywords, settings, strict=True)), results)
            self.remember(self._plans, key, plan, changes)
        return plan

    def _new_plan(self, opened: Opened, keywords: Mapping[str, Any], results: Results) -> Plan | CustomKernel:
        signature, adapter = self.signature, opened.adapter
        binding = self.bind(opened.outlines, keywords)
        labels = self.arguments.check_written(opened, binding, results)
        kernel = self._find_kernel(adapter.device, binding)
        if kernel.function is not None:
            self.has_custom_plans = True
            return CustomKernel(signature, kernel, adapter, binding, results)

        inputs = self.arguments.given(opened.outlines[: self.arguments.input_count])
        binding, orders = in_memory_order(signature, binding, inputs, keywords)
        record(signature, binding, inputs, self.constants.views)
        module = f"._{adapter.device}.{self._registry.module_of(signature.name)}"
        schedules = load(module, self._registry.package, self.function)
        given = self.arguments.given(opened.outlines)
        precise = keywords.get("precise", False)
        return Planner(
            signature, adapter, schedules, binding, orders, given, labels, precise, self.constants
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

    def remember(self, cache: dict[Any, Any], key: Hashable, plan: object, changes: int) -> None:
        if len(cache) >= MAX_PLANS:
            cache.clear()
        cache[key] = plan
        if changes != self.changes:  # another thread registered a kernel meanwhile
            cache.pop(key, None)

    def _forget_plans(self) -> None:
        self.changes += 1
        self._plans.clear()
        self.memos.clear()
        self.shortcuts.by_key.clear()
        self._computations.by_key.clear()
        for derived in list(self._derived):
            derived._forget_plans()
