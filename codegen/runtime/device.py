"""What a call asks of a device.

A generated kernel module has one *schedule* for each instance of an op: a function
`schedule(plan, *, x, y, N, epsilon, has_bias, **_)` that names the tensors and symbols it uses and tells
the device's `plan` which kernels to launch. It runs once for each new problem, not on every call.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

Schedule: TypeAlias = Callable[..., None]


class _NoAxes(int):
    def __repr__(self) -> str:
        return "NO_AXES"


# The size of a bare group that holds no axes, as B does in `x[*A, C, *B]` with `axis=-1`. It equals 1.
# Testing `B is NO_AXES` picks loops by the form of a call, so that a new size never needs a new kernel.
NO_AXES: int = _NoAxes(1)


@dataclass(frozen=True)
class Buffer:
    """A dense array that each call supplies. An absent one has size 0 and is passed as None."""

    slot: int  # its position among the executable's arguments
    dtype: np.dtype[Any]
    size: int
    written: bool = False

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Real:
    """A float attribute that each call supplies, so that a new value needs no new plan."""

    slot: int


@dataclass(frozen=True)
class Problem:
    """One combination of sizes, dtypes and attributes."""

    # Every tensor and symbol, by its name in the IR. Buffers take the first slots, then the reals.
    arguments: Mapping[str, Buffer | Real | int | float | bool]
    real: np.dtype[Any]  # the op's widest float type, at least float32
    precise: bool = False  # whether fast algorithms such as Winograd's are turned off
    # For a prepared op: the arrays that never change, by slot (calls pass them too), and a store that
    # all its problems share, where a device keeps what it derives from those arrays alone.
    constants: Mapping[int, Any] = field(default_factory=dict)
    derived: dict[Hashable, Any] = field(default_factory=dict)


class View(Protocol):
    """What an executable takes for a buffer: on the CPU, an ndarray. It keeps its memory alive."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def transpose(self, axes: tuple[int, ...], /) -> "View": ...


class Executable(Protocol):
    def __call__(self, *arguments: Any) -> bool:
        """Runs the kernels on dense views of the problem's sizes and dtypes, then Python floats.

        Only each view's address is used: its own axes may be in any order. Returns False, having done
        nothing, if a view is misaligned for its dtype, or a written one is read-only or overlaps another
        in a way that the schedule does not allow. Any number of threads may call it at once.
        """


class Device(Protocol):
    """Implemented by the module `cpu`, and by every adapter."""

    def build(self, schedule: Schedule, problem: Problem) -> Executable:
        """Compiles what the schedule needs, or finds it in the cache."""

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
        """A function that makes an uninitialised, dense view."""


class Adapter(Device, Protocol):
    """One kind of array in one place, such as PyTorch's tensors on the second GPU.

    There is one object for each, which `cuda.adapter(array)` finds for device arrays. A call is built,
    allocated and run by the adapter of its first input, which also takes the views that other adapters
    of the same place have opened.
    """

    @property
    def device(self) -> str:
        """The registry's name for the device: "cuda"."""

    @property
    def place(self) -> str:
        """What all the arrays of a call must have in common: "cuda:1"."""

    def open(self, array: Any, written: bool) -> Any:
        """A view of the caller's array. A TypeError or ValueError says why not: "is read-only"."""

    def close(self, view: Any) -> Any:
        """The caller's kind of array for a view that came from `allocator`, and may since be transposed."""

    def address(self, view: Any) -> int:
        """Of the element whose subscripts are all zero."""

    def copy(self, target: Any, source: Any) -> None:
        """Copies between two separate views of one shape and dtype, whatever their strides."""

    def upload(self, array: np.ndarray[Any, Any]) -> Any:
        """A view that holds a small, dense array's values."""

    def download(self, view: Any) -> np.ndarray[Any, Any]:
        """The values of a dense view, once the kernels launched so far have written them."""
