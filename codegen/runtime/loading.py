"""Imports the modules of a generated package, and refuses to mix those of two generations."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from .undisturbed import holding_forks


def load(name: str, package: str, function: Callable[..., object] | None = None) -> ModuleType:
    """As `import_module`, for a name such as "._cpu.relu". `function` is the op that the module is for.

    Modules are imported on first use, so `opsmith generate` may have run since an op's first one was. A
    new kernel would then get the old sizes, and a new gradient would not be that of the old function.
    """
    with holding_forks():
        module = import_module(name, package)
    if (edition := getattr(module, "__edition__", None)) is None:
        return module
    op = edition[0]
    siblings = [sys.modules.get(f"{package}._ops.{each}") for each in (op, f"{op}_grad")]
    for namespace in [function.__globals__] if function else map(vars, filter(None, siblings)):
        if (other := namespace.get("__edition__", edition)) != edition and other[0] == op:
            sys.modules.pop(module.__name__, None)
            raise ImportError(
                f"the files of `{op}` in {package} come from different runs of `opsmith generate`: restart "
                "this process if it has run meanwhile, and otherwise run it again"
            )
    return module
