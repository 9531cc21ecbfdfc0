"""Lets the native look-up and launcher take tensors."""

import ctypes
import operator
import os
import sys
from collections.abc import Sequence
from functools import reduce

from ...calls import keys
from ...cpu.launching import pool
from ...cpu.launching.native import address_of, immortalise
from .framework import PLAIN, DeviceContext, forward_ad, profiler, torch

_PLAIN_KEYS = ("CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView")
_SEARCHED_BYTES = 256
_WATCHING_KEYS = ("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode", "Tracer")
_BOOL, _WORD = 0xFF, -1  # the bits that a function's result has


def mode() -> bool | None:
    """Whether autograd is recording; or None if something else is, which must see each op as an operator."""
    if (
        torch._C._len_torch_dispatch_stack()
        or (torch._C._is_torch_function_mode_enabled() and not _is_default_device_alone())
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or profiler._is_profiler_enabled
    ):
        return None
    return torch.is_grad_enabled()  # type: ignore[no-any-return]


def _questions(library: ctypes.CDLL) -> list[keys.Question]:
    """What `mode` asks, of the native functions behind those. They take a tenth of the time."""
    try:
        dispatch_modes, has_function_mode, is_included = (
            address_of(library[name])
            for name in (
                "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv",
                "_ZN2at4impl27torch_function_mode_enabledEv",
                "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
            )
        )
    except AttributeError:  # another compiler has named them
        return []

    def variable(module: object, name: str, usual: object) -> keys.Question:
        look_up = address_of(ctypes.pythonapi["PyDict_GetItem"])
        immortalise(objects := (vars(module), sys.intern(name), usual))
        return keys.Question(look_up, _WORD, id(usual), id(objects[0]), id(objects[1]))

    return [
        keys.Question(dispatch_modes, _WORD),
        keys.Question(has_function_mode, _BOOL),
        *(keys.Question(is_included, _BOOL, 0, int(torch._C._dispatch_key_parse(k))) for k in _WATCHING_KEYS),
        variable(forward_ad, "_current_level", -1),
        variable(profiler, "_is_profiler_enabled", False),
    ]


def _is_default_device_alone() -> bool:
    """`torch.set_default_device` is a mode too, but one that only concerns PyTorch's own factories."""
    return (
        torch._C._len_torch_function_stack() == 1
        and type(torch._C._get_function_stack_at(0)) is DeviceContext
    )


def _offset(places: Sequence[tuple[int, int]]) -> int | None:
    """The first offset from each of these addresses at which its word lies."""
    for offset in range(0, _SEARCHED_BYTES, 8):
        if all(ctypes.c_uint64.from_address(address + offset).value == word for address, word in places):
            return offset
    return None


def _layout() -> tuple[int | None, int | None]:
    """Where a tensor has its handle, which points to its implementation, and that its dispatch keys.

    Asking for the same facts through Python or DLPack takes longer than a small kernel.
    """
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        plain = torch.empty(0, device="cpu")
        negated = plain._neg_view()
        keys_of = [(t._cdata, torch._C._dispatch_keys(t).raw_repr()) for t in (plain, negated)]
        return _offset([(id(t), t._cdata) for t in (plain, negated)]), _offset(keys_of)


def accept_tensors() -> None:
    """With a PyTorch whose tensors cannot be read so, every call on them takes the general path."""
    handle, dispatch_keys = _layout()
    try:  # outside Windows, a look-up goes on into what a library was linked with
        library = ctypes.CDLL("torch_cpu.dll" if os.name == "nt" else torch._C.__file__)
        names = "data_ptr", *keys.TensorInterface._fields[3:]
        data, *others = (address_of(library[f"aoti_torch_get_{name}"]) for name in names)
    except (AttributeError, OSError):
        return
    if handle is None or dispatch_keys is None:
        return
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)).raw_repr() for name in _PLAIN_KEYS)
    interface = keys.TensorInterface(handle, dispatch_keys, reduce(operator.or_, sets), *others)
    pool.accept_tensors(PLAIN, handle, data)
    keys.accept_outlined(torch.Size, tuple)
    questions = _questions(library)
    usual_mode = torch.is_grad_enabled if questions else mode
    keys.accept_tensors(PLAIN, mode, usual_mode, questions, interface)
