"""Makes a generated package import each op when it is first used."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .loading import load

# What a package has besides its ops, and where each is.
EXPORTS = {
    "KernelNotFoundError": "._runtime.registry",
    "Variable": "._runtime.calls.variables",
    "get_num_threads": "._runtime.cpu",
    "registry": "._registry",
    "set_num_threads": "._runtime.cpu",
}


def attributes(package: str, names: Sequence[str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`."""
    namespace = vars(sys.modules[package])

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(
                f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package]
            )
        module = EXPORTS.get(name) or f"._ops.{find('registry').module_of(name)}"
        value = namespace[name] = getattr(load(module, package), name)
        return value

    return find, lambda: sorted({*names, *(name for name in namespace if name.startswith("__"))})
