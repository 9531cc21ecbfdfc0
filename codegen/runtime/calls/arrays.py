"""The kinds of array that calls take. A framework is never imported: it is there if one of its arrays is."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from .. import cpu
from ..cpu.allocation import aligned_empty
from ..device import Adapter, Executable, Problem, Schedule
from ..dtypes import FLOATS, INTEGERS, SYMBOLIC, DType, dtype_named, name_of
from ..shapes.binding import Binding, Given
from ..shapes.strides import permuted
from ..wording import shown

NEW = object()  # in place of an updated input: the call allocates it
_DLPACK_CPU = 1
_QUICKLY_COPIED_BYTES = 8192  # JAX copies less than this sooner than Python aligns it


class NumPyArrays:
    device = place = "cpu"

    def build(self, schedule: Schedule, problem: Problem) -> Executable:
        return cpu.build(schedule, problem)

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        return cpu.allocator(shape, dtype)

    def open(self, array: Any, written: bool) -> Any:
        if written and not (isinstance(array, np.ndarray) and array.flags.writeable):
            raise ValueError("must be writable, but is read-only")
        return np.asarray(array)

    def close(self, view: Any) -> Any:
        return view

    def address(self, view: Any) -> int:
        return int(view.ctypes.data)

    def copy(self, target: Any, source: Any) -> None:
        np.copyto(target, source)

    def upload(self, array: np.ndarray[Any, Any]) -> Any:
        return array

    def download(self, view: Any) -> np.ndarray[Any, Any]:
        return np.asarray(view)

    def gatherer(self, given: Given, order: tuple[int, ...]) -> Callable[[Any], Any]:
        """Gives a dense copy of such an array or tensor, transposed by `order`."""
        assert given.shape is not None and given.dtype is not None
        shape = permuted(given.shape, order)
        new = cpu.allocator(shape, given.dtype.newbyteorder("=") if not given.dtype.isnative else given.dtype)
        run = cpu.gatherer(shape, permuted(given.strides, order), given.dtype)

        def gather(array: Any) -> Any:
            dense = new()
            if not (run and run(array, dense)):
                view = array if isinstance(array, np.ndarray) else TORCH.open(array, False)
                np.copyto(dense, view.transpose(order))
            return dense

        return gather


class SharedArrays(NumPyArrays):
    """Those of any library, if they show their memory through DLPack, a buffer or NumPy's interface."""

    def open(self, array: Any, written: bool) -> Any:
        try:
            if hasattr(array, "__array_interface__"):
                view = np.asarray(array)
            else:
                view = (
                    np.from_dlpack(array) if hasattr(array, "__dlpack__") else np.asarray(memoryview(array))
                )
        except (BufferError, RuntimeError, TypeError, ValueError, NotImplementedError) as error:
            raise TypeError(f"must be an array that NumPy can view, but is {shown(array)}: {error}") from None
        return super().open(view, written)


class TorchTensors(NumPyArrays):
    """Its views are ndarrays. A shortcut passes the tensors themselves."""

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        torch = sys.modules["torch"]
        return lambda: self.open(torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu"), True)

    def open(self, array: Any, written: bool) -> Any:
        """`Tensor.numpy` would stop the tensor from ever being resized."""
        if array.is_nested or array.layout is not sys.modules["torch"].strided:
            raise TypeError(f"must be a dense tensor, but is {'nested' if array.is_nested else array.layout}")
        dtype, address = dtype_of_tensor(array), array.data_ptr()
        if array.numel() and not array.untyped_storage().nbytes():
            raise ValueError("must have memory, but its storage has been freed")
        strides = tuple(stride * dtype.itemsize for stride in array.stride())
        interface = {"version": 3, "shape": tuple(array.shape), "strides": strides}
        interface |= {"data": (address or dtype.itemsize, False), "typestr": f"|V{dtype.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=interface, tensor=array)).view(dtype)

    def close(self, view: Any) -> Any:
        torch, owner = sys.modules["torch"], view
        while isinstance(owner, np.ndarray):
            owner = owner.base
        tensor: Any = getattr(owner, "tensor", None)
        is_ours = is_torch(tensor) and tensor.data_ptr() in (0, view.ctypes.data)
        if is_ours and dtype_of_tensor(tensor) == view.dtype:
            strides = [stride // view.itemsize for stride in view.strides]
            return tensor.as_strided(view.shape, strides).detach()
        bits = view.view(np.int16) if view.dtype.kind == "V" else view  # which a user's kernel has made
        return torch.from_numpy(bits).view(getattr(torch, view.dtype.name)).detach()


class AlignedArrays(NumPyArrays):
    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        is_small = math.prod(shape) * dtype.itemsize < _QUICKLY_COPIED_BYTES
        return partial(np.empty if is_small else aligned_empty, shape, dtype)


class JaxArrays(AlignedArrays):
    def open(self, array: Any, written: bool) -> Any:
        if written:
            raise TypeError("must be writable, but is a JAX array, which is immutable")
        if not isinstance(array.dtype, np.dtype):
            raise TypeError(f"must be an array of numbers, but is one of {array.dtype}")
        return np.asarray(array)

    def close(self, view: Any) -> Any:
        jax = sys.modules["jax"]
        # Where the default is an accelerator, the result still belongs beside the inputs.
        return jax.device_put(view, None if jax.default_backend() == "cpu" else jax.devices("cpu")[0])


@dataclass(frozen=True)
class Outlined:
    """An array whose elements are out of reach: it is traced, or only users' kernels serve its device."""

    shape: tuple[int, ...]
    dtype: DType | None  # None if it stands for just a shape
    strides: tuple[int, ...] = ()
    place: str = "cpu"

    def dense(self) -> "Outlined":
        assert self.dtype is not None
        steps = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return replace(self, strides=tuple(step * self.dtype.itemsize for step in steps))

    @classmethod
    def of(cls, binding: Binding, name: str, place: str) -> "Outlined | None":
        """That of an argument of the call, if that is there."""
        if (shape := binding.shapes.get(name)) is None:
            return None
        return cls(shape, dtype_named(binding.dtypes[name]), (), place)


@dataclass(frozen=True)
class ForeignArrays:
    device: str
    place: str

    def open(self, array: Any, written: bool) -> Any:
        if isinstance(array, Outlined):
            return array
        return Outlined(tuple(array.shape), dtype_named(name_of(array.dtype)))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"only a registered kernel can work on arrays on the device {self.device}")

    build = allocator = close = address = copy = upload = download = _refuse


NUMPY, ALIGNED, _SHARED = NumPyArrays(), AlignedArrays(), SharedArrays()
TORCH, JAX = TorchTensors(), JaxArrays()
_finders: dict[type, Callable[[Any], Adapter]] = {}


def adapter_of(array: Any) -> Adapter:
    kind = type(array)
    if (finder := _finders.get(kind)) is None:
        finder = _finders[kind] = _finder(array)
    return finder(array)


def is_torch(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_of_tensor(tensor: Any) -> DType:
    name = name_of(tensor.dtype)
    if name not in (*FLOATS, *INTEGERS, "bool", "complex64", "complex128"):
        raise TypeError(f"must be a dense tensor of a dtype that some op takes, but is one of {name}")
    return dtype_named(name)


def is_jax(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def is_traced(array: object) -> bool:
    """By JAX."""
    return isinstance(array, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def first_array(arrays: Sequence[Any]) -> Any:
    """The argument whose kind the results take: the first that is not absent, a number or a shape."""
    for array in arrays:
        is_stand_in = isinstance(array, (int, float, complex, np.generic, tuple, list))
        if not (array is None or array is NEW or is_stand_in or type(array).__name__ in SYMBOLIC):
            return array
    return None


def note_writes(arrays: Sequence[Any]) -> None:
    """Lets PyTorch notice that a tensor which it saved for a backward pass has changed since."""
    for array in filter(is_torch, arrays):
        sys.modules["torch"].autograd.graph.increment_version(array)


def _finder(array: Any) -> Callable[[Any], Adapter]:
    if "numpy.ma" in sys.modules and isinstance(array, sys.modules["numpy.ma"].MaskedArray):
        raise TypeError("must be a plain array, but is a masked one, whose mask would be lost")
    if is_torch(array):
        return _torch_adapter
    if isinstance(array, Outlined):
        return lambda outline: ForeignArrays(outline.place.partition(":")[0], outline.place)
    if is_jax(array):
        return _jax_adapter
    is_cuda = hasattr(array, "__cuda_array_interface__") or hasattr(type(array), "__cuda_ndarray__")
    if is_cuda or str(type(array).__module__).startswith("numba.cuda"):
        return _cuda()
    if isinstance(array, np.ndarray | np.generic):
        return lambda _: NUMPY
    if hasattr(array, "__dlpack_device__"):
        return lambda array: (
            _SHARED if array.__dlpack_device__()[0] == _DLPACK_CPU else _foreign_adapter(array)
        )
    if hasattr(array, "__array_interface__") or _is_buffer(array):
        return lambda _: _SHARED
    if all(hasattr(array, name) for name in ("shape", "dtype", "device")):
        return _foreign_adapter
    raise _wrong_kind(array)


def _is_buffer(array: Any) -> bool:
    try:
        memoryview(array).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


def _wrong_kind(array: Any) -> TypeError:
    is_convertible = isinstance(array, list | tuple) or hasattr(array, "__array__")
    advice = ": convert it with numpy.asarray" * is_convertible
    return TypeError(f"must be an array, but is {shown(array)}{advice}")


@cache
def _cuda() -> Callable[[Any], Adapter]:
    adapter: Callable[[Any], Adapter] = import_module("..cuda", __package__).adapter
    return adapter


def _torch_adapter(tensor: Any) -> Adapter:
    if tensor.is_cpu:
        return TORCH
    return _cuda()(tensor) if tensor.is_cuda else _foreign_adapter(tensor)


def _jax_adapter(array: Any) -> Adapter:
    device = next(iter(array.devices()))
    return JAX if device.platform == "cpu" else ForeignArrays(device.platform, str(device))


def _foreign_adapter(array: Any) -> Adapter:
    place = str(getattr(array, "device", "cpu"))
    if place == "cpu":
        raise _wrong_kind(array)
    return ForeignArrays(place.partition(":")[0], place)
