"""The adapters for PyTorch, CuPy and Numba. Each framework has been imported by whoever made the array."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from types import NoneType
from typing import Any

import numpy as np

from ...calls.arrays import is_torch
from ...calls.keys import accept_outlined
from ...dtypes import dtype_named, name_of
from ...frameworks import bridge
from ..compiling.toolchain import numba_cuda
from ..threads.machine import DType
from ..threads.twins import POISON
from .adapters import Adapter
from .executable import Executable
from .views import View

_LEGACY_DEFAULT_STREAM = 1  # another name for stream 0


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = [itemsize] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(shape[axis + 1], 1)
    return tuple(strides)


@lru_cache(maxsize=4096)
def _torch_form(dtype: Any, strides: tuple[int, ...]) -> tuple[DType, tuple[int, ...]]:
    try:
        numpy_dtype = dtype_named(name_of(dtype))
    except TypeError:
        raise TypeError(f"has the dtype {dtype}, which no kernel takes") from None
    return numpy_dtype, tuple(stride * numpy_dtype.itemsize for stride in strides)


class _WithCurrentStream(Adapter):
    """For a framework whose arrays all belong to one stream, so that a repeated call needs only addresses."""

    def __init__(
        self, gpu: Any, kind: type, address_of: Callable[[Any], int], current_stream: Callable[[], int]
    ) -> None:
        super().__init__(gpu)
        self._kind, self._address_of, self.current_stream = kind, address_of, current_stream

    def stream(self, arguments: Sequence[Any]) -> int:
        return self.current_stream()

    def on_own_arrays(self, run: Callable[..., bool]) -> Callable[..., bool]:
        """The same as `run`, taking the framework's arrays in place of views."""
        if isinstance(run, Executable):
            return run.taking(self._address_of, self.current_stream)
        kind, view = self._kind, self.open
        return lambda *arguments: run(*[view(a, False) if isinstance(a, kind) else a for a in arguments])


class TorchAdapter(_WithCurrentStream):
    def __init__(self, gpu: Any, ordinal: int) -> None:
        self._torch = torch = sys.modules["torch"]
        # What PyTorch's own compiler calls: `torch.cuda.current_stream` takes twenty times as long.
        current_stream = partial(torch._C._cuda_getCurrentRawStream, ordinal)
        super().__init__(gpu, torch.Tensor, torch.Tensor.data_ptr, current_stream)

    def open(self, array: Any, written: bool) -> View:
        try:
            address, (dtype, strides) = array.data_ptr(), _torch_form(array.dtype, array.stride())
        except RuntimeError:
            raise TypeError(
                f"has the layout {array.layout} or no storage, and is not a plain tensor"
            ) from None
        return View(array, address, tuple(array.shape), strides, dtype, self.current_stream())

    def close(self, view: View) -> Any:
        return view.owner if view.axes is None else view.owner.permute(view.axes).detach()

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], View]:
        strides, steps = dense_strides(shape, dtype.itemsize), dense_strides(shape, 1)
        new = bridge("pytorch.tensors").allocator(shape, steps, getattr(self._torch, dtype.name), self.place)

        def allocate() -> View:
            tensor = new()
            return View(tensor, tensor.data_ptr(), shape, strides, dtype, self.current_stream())

        return allocate


class CuPyAdapter(_WithCurrentStream):
    def __init__(self, gpu: Any, ordinal: int) -> None:
        self._cupy, self._ordinal = sys.modules["cupy"], ordinal
        find = self._cupy.cuda.get_current_stream
        super().__init__(gpu, self._cupy.ndarray, attrgetter("data.ptr"), lambda: find(ordinal).ptr)
        accept_outlined(self._cupy.ndarray, attrgetter("shape", "strides", "dtype.num", "device.id"))

    def open(self, array: Any, written: bool) -> View:
        return View(array, array.data.ptr, array.shape, array.strides, array.dtype, self.current_stream())

    def close(self, view: View) -> Any:
        return view.owner if view.axes is None else view.owner.transpose(view.axes)

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], View]:
        return lambda: self.open(self._empty(shape, dtype), True)

    def shortcut(self, plan: Any, arrays: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, ...]:
        """A plan's `run` and allocators for CuPy's arrays, unless the call has others too."""
        if any(map(is_torch, arrays)):
            return ()
        return self.on_own_arrays(plan.run), *map(self._like, outputs, plan.allocators)

    def _like(self, output: Any, allocate: Callable[[], View]) -> Callable[[], Any]:
        if output is None:
            return NoneType
        if output.strides == dense_strides(output.shape, output.dtype.itemsize):
            return partial(self._empty, output.shape, output.dtype)
        return lambda: self.close(allocate())

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        if self._cupy.cuda.runtime.getDevice() == self._ordinal:
            return self._cupy.empty(shape, dtype)
        with self._cupy.cuda.Device(self._ordinal):
            return self._cupy.empty(shape, dtype)


class _NumbaStream(int):
    """A stream's handle, with the object that keeps it alive."""

    owner: Any = None


class NumbaAdapter(Adapter):
    """Also for any other array with a `__cuda_array_interface__`. Numba has no current stream: arrays do."""

    def __init__(self, gpu: Any, ordinal: int) -> None:
        super().__init__(gpu)
        self._cuda, self._ordinal = numba_cuda(), ordinal

    def stream(self, arguments: Sequence[Any]) -> int:
        return next((view.stream for view in arguments if isinstance(view, View) and view.stream), 0)

    def open(self, array: Any, written: bool) -> View:
        interface = array.__cuda_array_interface__
        address, is_read_only = interface["data"]
        if written and is_read_only:
            raise ValueError("is read-only")
        if interface.get("mask") is not None:
            raise TypeError("is masked")
        # The interface has no name for bfloat16.
        dtype = getattr(array, "dtype", None)
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        if not dtype.isnative:
            raise ValueError("is not in the GPU's byte order")
        shape, handle = tuple(interface["shape"]), interface.get("stream") or 0
        stream = _NumbaStream(0 if handle == _LEGACY_DEFAULT_STREAM else handle)
        strides = interface.get("strides") or dense_strides(shape, dtype.itemsize)
        if hasattr(array, "__cuda_ndarray__"):  # Numba's interface calls a broadcast array dense
            strides, stream.owner = array.strides, array.stream
        return View(array, address or 0, shape, tuple(strides), dtype, stream)

    def close(self, view: View) -> Any:
        array, stream = view.owner, view.stream or 0
        with self._cuda.gpus[self._ordinal]:
            if view.axes is not None:
                array = type(array)(view.shape, view.strides, view.dtype, gpu_data=array.gpu_data)
            array.stream = (
                (getattr(stream, "owner", None) or self._cuda.external_stream(stream)) if stream else 0
            )
        return array

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], View]:
        def allocate() -> View:
            with self._cuda.gpus[self._ordinal]:
                view = self.open(self._cuda.device_array(shape, dtype), True)
            view.stream = None
            return view

        return allocate


class SimulatorAdapter(Adapter):
    """For the arrays of Numba's simulator, each of which wraps a NumPy array."""

    def __init__(self, gpu: Any, array_type: type) -> None:
        super().__init__(gpu)
        self._array_type = array_type

    def stream(self, arguments: Sequence[Any]) -> int:
        return 0

    def open(self, array: Any, written: bool) -> View:
        host = array._ary
        if written and not host.flags.writeable:
            raise ValueError("is read-only")
        if not host.dtype.isnative:
            raise ValueError("is not in the GPU's byte order")
        return View(host, host.ctypes.data, host.shape, host.strides, host.dtype, 0)

    def close(self, view: View) -> Any:
        return self._array_type(view.owner if view.axes is None else view.owner.transpose(view.axes))

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], View]:
        def allocate() -> View:
            host = np.empty(shape, dtype)
            host.reshape(-1).view(np.uint8).fill(POISON)
            return self.open(self._array_type(host), True)

        return allocate
