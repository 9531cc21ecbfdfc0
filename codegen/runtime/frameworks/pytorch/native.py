"""Lets the native look-up and launcher take tensors."""

import ctypes
from collections.abc import Sequence

from ...calls import keys
from ...cpu.launching import pool
from .framework import DeviceContext, forward_ad, profiler, torch

_READ_TENSOR = 5  # the word of `DLPackExchangeAPI` that holds `dltensor_from_py_object_no_sync`
_SEARCHED_BYTES = 256
_FUNCTION_MODE = keys.Question(False, torch._C._is_torch_function_mode_enabled)
# With any other answer, something is watching that must see each op as an operator.
_QUESTIONS = (
    _FUNCTION_MODE,
    keys.Question(0, torch._C._len_torch_dispatch_stack),
    keys.Question(False, torch._C._are_functorch_transforms_active),
    keys.Question(False, torch._C._is_tracing),
    keys.Question(-1, vars(forward_ad).get, ("_current_level",)),
    keys.Question(False, vars(profiler).get, ("_is_profiler_enabled",)),
)


def mode() -> bool | None:
    """Whether autograd is recording; or None if something else is watching."""
    for question in _QUESTIONS:
        is_usual = question.function(*question.arguments) == question.usual
        if not (is_usual or (question is _FUNCTION_MODE and _is_default_device_alone())):
            return None
    return torch.is_grad_enabled()  # type: ignore[no-any-return]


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


def _offset(places: Sequence[tuple[int, int]]) -> int | None:
    """The first offset from each of these addresses at which its word lies."""
    for offset in range(0, _SEARCHED_BYTES, 8):
        if all(ctypes.c_uint64.from_address(address + offset).value == word for address, word in places):
            return offset
    return None


def _layout() -> tuple[int | None, int | None]:
    """Where a tensor points to its implementation, and where that has its dispatch keys.

    Those tell a lazy negation or conjugate, and asking for either takes as long as a small kernel.
    """
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        plain = torch.empty(0, device="cpu")
        negated = plain._neg_view()
        keys_of = [(t._cdata, torch._C._dispatch_keys(t).raw_repr()) for t in (plain, negated)]
        return _offset([(id(t), t._cdata) for t in (plain, negated)]), _offset(keys_of)


def accept_tensors() -> None:
    """With a PyTorch whose tensors cannot be read so, every call on them takes the general path."""
    if reader := _tensor_reader():
        pool.accept_tensors(reader)
        pointer, dispatch_keys = _layout()
        if pointer is not None and dispatch_keys is not None:
            kinds = torch.Tensor, torch.nn.Parameter
            keys.accept_tensors(
                kinds, mode, torch.is_grad_enabled, _QUESTIONS, (reader, pointer, dispatch_keys)
            )
