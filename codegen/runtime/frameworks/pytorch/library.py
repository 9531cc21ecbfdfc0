"""This package's namespace in `torch.ops`."""

import itertools
import re
import threading
from collections.abc import Callable
from typing import Any

from ...cpu.launching.native import immortalise
from ...undisturbed import holding_forks
from .framework import torch

NAMESPACE = re.sub(r"\W", "_", __name__.partition("._runtime")[0], flags=re.ASCII)
if NAMESPACE != "opsmith_ops":  # PyTorch has namespaces of its own, such as `prim` and `quantized`
    NAMESPACE = f"opsmith_{NAMESPACE}"

LIBRARY = torch.library.Library(NAMESPACE, "FRAGMENT")
immortalise(LIBRARY)  # graphs may outlive this package
lock = threading.RLock()


def define(
    name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any], batched: Callable[..., Any]
) -> Any:
    """A new operator. It takes a number after its name if another copy of the package has that name."""
    namespace = getattr(torch.ops, NAMESPACE)
    with holding_forks(), lock:
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if not hasattr(namespace, name))
        LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides])
    operator = getattr(namespace, name).default
    LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=LIBRARY)
    torch.library.register_vmap(operator, batched, lib=LIBRARY)
    return operator
