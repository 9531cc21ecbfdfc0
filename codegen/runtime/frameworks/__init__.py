"""Finds the framework that has a say in a call. None is imported: it is there if one of its arrays is."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ..calls.arrays import is_jax, is_torch, is_traced
from ..loading import load


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    return False


# What its tracer inlines instead. Asking PyTorch would take a quarter of a small call's time.
vars(is_compiling)["_torchdynamo_inline"] = lambda: True


def runner(arrays: Sequence[Any]) -> Callable[..., list[Any]] | None:
    """What takes the place of `Dispatcher.run`, if any array is PyTorch's or JAX's."""
    if "torch" in sys.modules or "jax" in sys.modules:
        has_tensors = any(map(is_torch, arrays))
        if any(map(is_traced if has_tensors else is_jax, arrays)):
            return bridge("xla.calls").run  # type: ignore[no-any-return]
        if has_tensors:
            return bridge("pytorch.calls").run  # type: ignore[no-any-return]
    return None


@cache
def bridge(name: str) -> Any:
    """A module that imports its framework."""
    return load(f".{name}", __package__)
