"""Which kernel serves an op on a device, for its dtypes and layout."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any, TypeAlias, overload

from .dtypes import name_of
from .undisturbed import holding_forks
from .wording import listing, shown

Dtypes: TypeAlias = Mapping[str, tuple[str, ...]]


class KernelNotFoundError(LookupError, TypeError):
    """No kernel matches. For a call, that is an argument of the wrong type."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """Calling one is calling its op, with this kernel whatever its priority and label."""

    op: str
    device: str
    dtypes: Dtypes  # for each of the op's dtype variables, the dtypes that it takes
    layouts: tuple[str, ...]  # empty if the op has none
    priority: int
    label: str
    function: Callable[..., Any] | None  # None for a generated kernel
    _package: str = field(repr=False)

    def __call__(self, *arrays: Any, **keywords: Any) -> Any:
        return self._caller(*arrays, **keywords)

    @cached_property
    def _caller(self) -> Callable[..., Any]:
        from .calls.prepared import Prepared  # which imports this module

        return Prepared(getattr(import_module(self._package), self.op)._dispatcher, {}, self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_caller"}

    def __str__(self) -> str:
        facts = [f"device={self.device}", *(f"{name}={'|'.join(d)}" for name, d in self.dtypes.items())]
        facts += [f"layout={'|'.join(self.layouts)}"] if self.layouts else []
        facts += [f"label={self.label!r}"] if self.label else []
        origin = "generated" if self.function is None else getattr(self.function, "__name__", "registered")
        return f"{self.op}: {', '.join(facts)}, priority={self.priority} ({origin})"

    def matches(self, dtypes: Dtypes, layouts: Sequence[str]) -> bool:
        """Whether it serves any of these dtypes and layouts."""
        shares_a_layout = not self.layouts or not set(self.layouts).isdisjoint(layouts)
        return shares_a_layout and all(not set(self.dtypes[name]).isdisjoint(dtypes[name]) for name in dtypes)


@dataclass(frozen=True)
class _Definition:
    """What an op allows, which may be more than any kernel serves."""

    dtypes: Dtypes
    layouts: Mapping[str, str]  # each alias, and the layout's first name
    module: str  # of the package's folders: a gradient is in its op's


class Registry:
    """The kernels of one generated package. Of those that match a call, the highest priority wins."""

    def __init__(self, package: str) -> None:
        self.package = package
        self._definitions: dict[str, _Definition] = {}
        self._kernels: dict[str, tuple[Kernel, ...]] = {}
        self._listeners: dict[str, list[Callable[[], None]]] = {}
        self._lock = threading.Lock()

    def declare(
        self, op: str, dtypes: Dtypes, devices: Mapping[str, Dtypes], layouts: Sequence[Sequence[str]] = ()
    ) -> None:
        """Defines an op and its generated kernels. Each device says where it takes fewer dtypes."""
        aliases = {name: names[0] for names in layouts for name in names}
        self._definitions[op] = _Definition(dtypes, aliases, op)
        self._kernels[op] = tuple(
            Kernel(op, device, {**dtypes, **narrowed}, layout, 0, "", None, self.package)
            for device, narrowed in devices.items()
            for layout in [tuple(names[:1]) for names in layouts] or [()]
        )

    def declare_gradient(self, op: str, dtypes: Dtypes | None = None) -> None:
        """Defines `op_grad`, with kernels like the op's. `dtypes` says which it takes, if not all."""
        name, definition = f"{op}_grad", self._definitions[op]
        kept = dtypes or definition.dtypes
        self._definitions[name] = replace(definition, dtypes=kept)
        self._kernels[name] = tuple(
            replace(
                k,
                op=name,
                dtypes={v: tuple(d for d in ds if d in k.dtypes.get(v, ds)) for v, ds in kept.items()},
            )
            for k in self._kernels[op]
        )

    def module_of(self, op: str) -> str:
        return self._definition(op).module

    def on_change(self, op: str, listener: Callable[[], None]) -> None:
        self._listeners.setdefault(op, []).append(listener)

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(self._definitions)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self.kernels())

    def kernels(
        self, op: str | None = None, device: str | None = None, dtype: Any = None, layout: str | None = None
    ) -> list[Kernel]:
        """All the kernels, or those that serve this op, device, dtype and layout, labelled ones included."""
        if op is not None:
            dtypes, layouts = self._constraints(op, dtype, layout)
            return [k for k in self._kernels[op] if device in (None, k.device) and k.matches(dtypes, layouts)]
        found = []
        for name in self._definitions:
            try:
                found += self.kernels(name, device, dtype, layout)
            except (TypeError, ValueError):  # this op has no such dtype or layout
                continue
        return found

    def lookup(
        self, op: str, device: str = "cpu", dtype: Any = None, layout: str | None = None, *, label: str = ""
    ) -> Kernel:
        """The kernel that a call would use, or the best one with this label.

        `dtype` is that of the op's first dtype variable, or a mapping from variables to dtypes. `layout`
        defaults to the op's own.
        """
        layout = layout or next(iter(self._definition(op).layouts), None)
        if matching := [k for k in self.kernels(op, device, dtype, layout) if k.label == label]:
            return max(matching, key=lambda kernel: kernel.priority)
        dtypes = self._constraints(op, dtype, layout)[0] if dtype is not None else {}
        asked = [f"device={device}", *(f"{name}={'|'.join(names)}" for name, names in dtypes.items())]
        asked += [f"layout={layout}"] * bool(layout) + [f"label={label!r}"] * bool(label)
        existing = "".join(f"\n  {kernel}" for kernel in self._kernels[op]) or " none"
        raise KernelNotFoundError(f"{op}: no kernel for {', '.join(asked)}. Its kernels are:{existing}")

    @overload
    def register(self, op: str, function: Callable[..., Any], /, **where: Any) -> Kernel: ...
    @overload
    def register(self, op: str, /, **where: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
    def register(self, op: str, function: Callable[..., Any] | None = None, /, **where: Any) -> Any:
        """Adds a kernel of your own; without `function`, this is a decorator. Either way it gives a `Kernel`.

        The keywords are `device` ("cpu"), `dtype` and `layout` (one or several; all by default), `priority`
        (0, like the generated kernels) and `label`. A labelled kernel runs only when it is itself called.
        `function` gets the op's inputs, then its attributes by keyword, and returns what the op returns.
        """
        if function is None:
            return lambda function: self._add(op, function, **where)
        return self._add(op, function, **where)

    def _add(
        self,
        op: str,
        function: Callable[..., Any],
        device: str = "cpu",
        dtype: Any = None,
        layout: str | Sequence[str] | None = None,
        priority: int = 0,
        label: str = "",
    ) -> Kernel:
        for name, value, is_right, expected in [
            ("the kernel", function, callable(function), "a function"),
            ("`device`", device, isinstance(device, str), "a string"),
            ("`priority`", priority, isinstance(priority, int), "an integer"),
            ("`label`", label, isinstance(label, str), "a string"),
        ]:
            if not is_right:
                raise TypeError(f"{op}: {name} must be {expected}, but is {shown(value)}")
        dtypes, layouts = self._constraints(op, dtype, layout)
        kernel = Kernel(op, device, dtypes, layouts, priority, label, function, self.package)
        with holding_forks(), self._lock:
            for other in self._kernels[op]:
                is_peer = (other.device, other.label, other.priority) == (device, label, priority)
                if is_peer and other.matches(dtypes, layouts):
                    raise ValueError(
                        f"{op}: these two kernels would match the same call; give one another priority or "
                        f"a label:\n  {other}\n  {kernel}"
                    )
            self._replace(op, (*self._kernels[op], kernel))
        return kernel

    def unregister(self, kernel: Kernel) -> None:
        with holding_forks(), self._lock:
            if kernel not in self._kernels.get(kernel.op, ()):
                raise ValueError(f"this kernel is not registered: {kernel}")
            self._replace(
                kernel.op, tuple(other for other in self._kernels[kernel.op] if other is not kernel)
            )

    def _replace(self, op: str, kernels: tuple[Kernel, ...]) -> None:
        self._kernels[op] = kernels
        for listener in self._listeners.get(op, ()):
            listener()

    def _definition(self, op: str) -> _Definition:
        if op not in self._definitions:
            from difflib import get_close_matches

            close = get_close_matches(str(op), self._definitions) or self._definitions or ["none"]
            raise KernelNotFoundError(f"there is no op named {op!r}, but there is {listing(close, 'and')}")
        return self._definitions[op]

    def _constraints(self, op: str, dtype: Any, layout: Any) -> tuple[Dtypes, tuple[str, ...]]:
        """Spelt out and checked against the op's definition."""
        definition = self._definition(op)
        dtypes = dict(definition.dtypes)
        by_variable = dtype if isinstance(dtype, Mapping) else {next(iter(dtypes)): dtype}
        for variable, chosen in by_variable.items():
            if variable not in dtypes:
                raise ValueError(
                    f"{op}: a dtype variable must be {listing(dtypes)}, but is {shown(variable)}"
                )
            names = tuple(map(name_of, _several(chosen))) or dtypes[variable]
            for name in names:
                if name not in dtypes[variable]:
                    raise TypeError(f"{op}: {variable} must be {listing(dtypes[variable])}, but is {name}")
            dtypes[variable] = names
        aliases = list(_several(layout)) or definition.layouts
        for alias in aliases:
            if alias not in definition.layouts:
                expected = listing(map(repr, definition.layouts or [None]))
                raise ValueError(f"{op}: `layout` must be {expected}, but is {shown(alias)}")
        return dtypes, tuple(dict.fromkeys(definition.layouts[alias] for alias in aliases))


def _several(value: Any) -> Iterable[Any]:
    return () if value is None else value if isinstance(value, tuple | list) else [value]
