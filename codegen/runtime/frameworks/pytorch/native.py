"""Lets the native look-up and launcher take tensors."""

import ctypes

from ...calls import keys
from ...cpu.launching import pool
from .framework import DeviceContext, forward_ad, profiler, torch

_READ_TENSOR = 5  # the word of `DLPackExchangeAPI` that holds `dltensor_from_py_object_no_sync`
# Looked up once, as `mode` is part of every call.
_count_dispatch_modes, _has_function_mode = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
)
_has_transform, _is_tracing = torch._C._are_functorch_transforms_active, torch._C._is_tracing
_is_grad_enabled = torch.is_grad_enabled


def mode() -> bool | None:
    """Whether autograd is recording; or None if something else is, which must see each op as an operator."""
    if (
        _count_dispatch_modes()
        or (_has_function_mode() and not _is_default_device_alone())
        or _has_transform()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
    ):
        return None
    return _is_grad_enabled()  # type: ignore[no-any-return]


def _is_default_device_alone() -> bool:
    """`torch.set_default_device` is a mode too, but one that only concerns PyTorch's own factories."""
    return (
        torch._C._len_torch_function_stack() == 1
        and type(torch._C._get_function_stack_at(0)) is DeviceContext
    )


def _tensor_reader() -> int | None:
    """DLPack's function that describes a tensor without copying or allocating anything."""
    if (capsule := getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)) is None:
        return None
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    major_version = ctypes.c_uint32.from_address(table).value
    return ctypes.c_void_p.from_address(table + 8 * _READ_TENSOR).value if major_version == 1 else None


def accept_tensors() -> None:
    """With a PyTorch too old to have the reader, every call on tensors takes the general path."""
    if reader := _tensor_reader():
        pool.accept_tensors(reader)
        keys.accept_tensors(torch.Tensor, torch.nn.Parameter, mode, reader)
