"""Finds the framework that has a say in a call. None is imported: it is there if one of its arrays is."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from .loading import load


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    return False


# What its tracer inlines instead. Asking PyTorch would take a quarter of a small call's time.
vars(is_compiling)["_torchdynamo_inline"] = lambda: True


def runner(arrays: Sequence[Any]) -> Callable[..., list[Any]] | None:
    """What takes the place of `Dispatcher.run`, if any array is a tensor or is being traced by JAX."""
    # A module that another thread is still importing lacks these, and has made no array yet.
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    for array in arrays:
        if isinstance(array, tracer):
            return bridge("xla.calls").run  # type: ignore[no-any-return]
    for array in arrays:
        if isinstance(array, tensor):
            return bridge("pytorch.calls").run  # type: ignore[no-any-return]
    return None


@cache
def bridge(name: str) -> Any:
    """A module that imports its framework."""
    return load(f".{name}", __package__)
