"""What can be said about tensors without reading them, and the shortcut of a call on them."""

from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType
from typing import Any

from ...calls.arrays import Outlined, dtype_of_tensor
from ...calls.plans import Plan
from ...wording import reworded
from .framework import PLAIN, torch

# What Inductor's own code allocates with. It takes a third of the time of `torch.empty`.
_empty_on_cpu = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


def is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor)


def is_opaque(tensor: Any) -> bool:
    """Whether only PyTorch's dispatcher knows what the tensor stands for."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        return False  # the general path refuses it by name
    if type(tensor) not in PLAIN or tensor._is_zerotensor():
        return True
    return torch._is_functional_tensor(tensor) or not torch._C._has_storage(tensor)


def outlined(inputs: Sequence[Any]) -> list[Any]:
    """The inputs with an outline for each tensor and shape, whose sizes may be symbolic."""
    place = next(str(value.device) for value in inputs if is_tensor(value))
    found = []
    for value in inputs:
        if is_tensor(value):
            value = _outline(value)
        elif isinstance(value, tuple) and any(isinstance(size, torch.SymInt) for size in value):
            value = Outlined(value, None, (), place)
        found.append(value)
    return found


def _outline(tensor: Any) -> Outlined:
    try:
        dtype = dtype_of_tensor(tensor)
    except TypeError as error:
        raise reworded(error, "each input ") from None
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    outline = Outlined(tuple(tensor.shape), dtype, strides, str(tensor.device))
    # PyTorch's own strides hold max(size, 1), which cannot be compared with a size that is not yet known.
    is_symbolic = not all(type(size) is int for size in outline.shape)
    return outline.dense() if is_symbolic and torch._prims_common.is_contiguous_or_false(tensor) else outline


def shortcut(adapter: Any, plan: Plan, outputs: Sequence[Any]) -> tuple[Callable[..., Any], ...]:
    """A plan's `run` and allocators for tensors."""
    run = plan.run if adapter.device == "cpu" else adapter.on_own_arrays(plan.run)
    assert run is not None
    return (run, *map(allocator_like, outputs))


def allocator(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, place: str) -> Callable[[], Any]:
    if place == "cpu" and _empty_on_cpu:
        return partial(_empty_on_cpu, shape, strides, dtype)
    if place == "cuda:0" and _empty_on_current_gpu and torch.cuda.device_count() == 1:
        return partial(_empty_on_current_gpu, shape, strides, dtype)
    # An empty tensor of the right kind spares each call the parsing of a dtype and a device.
    return partial(torch.empty(0, dtype=dtype, device=place).new_empty_strided, shape, strides)


def allocator_like(like: Any) -> Callable[[], Any]:
    if not is_tensor(like):
        return NoneType
    return allocator(tuple(like.shape), like.stride(), like.dtype, str(like.device))
