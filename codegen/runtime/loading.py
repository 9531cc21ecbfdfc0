"""Imports the modules of a generated package, and refuses to mix those of two generations."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from .undisturbed import holding_forks


def load(name: str, package: str, function: Callable[..., object] | None = None) -> ModuleType:
    """As `import_module`, for a name such as "._cpu.relu". `function` is the op that the module is for.

    Modules are imported on first use, so `opsmith generate` may have run since the op's own was. A new kernel
    would then get the old sizes.
    """
    with holding_forks():
        module = import_module(name, package)
    if function and module.__edition__ != function.__globals__["__edition__"]:
        sys.modules.pop(module.__name__, None)
        raise ImportError(
            f"the files of `{name.rpartition('.')[2]}` in {package} come from different runs of `opsmith "
            "generate`: restart this process if it has run meanwhile, and otherwise run it again"
        )
    return module
