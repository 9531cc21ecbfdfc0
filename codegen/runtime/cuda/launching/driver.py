"""A real GPU, through the CUDA driver: its context, its loaded kernels, and launches."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from struct import Struct
from typing import Any

import numpy as np

from ...device import Real
from ..compiling.compiler import OLDEST, Specialisation
from ..errors import NEEDS_EXTRA, DriverError
from ..parameters import Array, Source
from ..plan import Launch
from ..sharing import Chip

try:
    from cuda.bindings import driver as cu
except ImportError as error:
    raise ImportError(NEEDS_EXTRA) from error

_USUAL_SHARED_BYTES = 48 * 1024  # a kernel must ask for more


def _checked(outcome: tuple[Any, ...]) -> Any:
    status, *values = outcome
    if status:
        raise DriverError(f"the CUDA driver reports {status.name}: {cu.cuGetErrorString(status)[1].decode()}")
    return values[0] if values else None


@cache
def _device_count() -> int:
    try:
        _checked(cu.cuInit(0))
    except (RuntimeError, OSError) as error:
        raise DriverError(
            f"these arrays are on a GPU, but no working NVIDIA driver was found: {error}"
        ) from error
    supported, installed = _checked(cu.cuDriverGetVersion()) // 1000, cu.CUDA_VERSION // 1000
    if supported < installed:
        raise DriverError(
            f"the NVIDIA driver runs CUDA {supported}, but kernels would be compiled for CUDA {installed}: "
            f"update it, or install 'numba-cuda[cu{supported}]'"
        )
    return int(_checked(cu.cuDeviceGetCount()))


def ordinal_of(address: int) -> int:
    """The GPU that holds an address. An empty array has none, and counts as being on the current one."""
    if _device_count() == 1:
        return 0
    if address:
        which = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(_checked(cu.cuPointerGetAttribute(which, address)))
    return int(_checked(cu.cuCtxGetDevice())) if int(_checked(cu.cuCtxGetCurrent())) else 0


@cache
def gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)


class Gpu:
    """It works in the primary context, as PyTorch, CuPy and Numba do."""

    def __init__(self, ordinal: int) -> None:
        _device_count()
        device = _checked(cu.cuDeviceGet(ordinal))

        def attribute(name: str) -> int:
            which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_checked(cu.cuDeviceGetAttribute(which, device)))

        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        if (major, minor) < OLDEST:
            raise DriverError(
                f"GPU {ordinal} has compute capability {major}.{minor}; kernels need 7.5 or later"
            )
        self.place = f"cuda:{ordinal}"
        self.chip = Chip(attribute("MULTIPROCESSOR_COUNT"), (major, minor))
        self._context = _checked(cu.cuDevicePrimaryCtxRetain(device))
        self._functions: dict[tuple[str, int], Any] = {}

    @contextmanager
    def _current(self) -> Iterator[None]:
        _checked(cu.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            _checked(cu.cuCtxPopCurrent())

    def _function(self, specialisation: Specialisation, shared_bytes: int) -> Any:
        key = specialisation.key, max(shared_bytes, _USUAL_SHARED_BYTES)
        if key not in self._functions:
            cubin = specialisation.cubin(self.chip.capability)
            with self._current():
                module = _checked(cu.cuModuleLoadData(cubin))
                function = _checked(cu.cuModuleGetFunction(module, specialisation.name.encode()))
                if shared_bytes > _USUAL_SHARED_BYTES:
                    limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    _checked(cu.cuFuncSetAttribute(function, limit, shared_bytes))
            self._functions[key] = function
        return self._functions[key]

    def load(
        self, launches: Sequence[Launch], arrays: Sequence[Array], reals: Sequence[Real], real: Any
    ) -> Callable[[Sequence[int], Sequence[float], int], None]:
        """A function that takes the arrays' addresses, the reals and a stream, and starts the launches.

        The driver reads each parameter through a table of pointers. The tables are made here, so a call
        only writes its addresses and reals where they point.
        """
        address_cells: Any = (ctypes.c_uint64 * len(arrays))()
        real_cells: Any = (np.ctypeslib.as_ctypes_type(real) * len(reals))()
        cells: dict[Source, int] = {
            array: ctypes.addressof(address_cells) + 8 * k for k, array in enumerate(arrays)
        }
        cells |= {slot: ctypes.addressof(real_cells) + real.itemsize * k for k, slot in enumerate(reals)}
        kept_alive, calls = [], []
        for launch in launches:
            with np.errstate(over="ignore"):
                numbers = {k: np.array(*p) for k, p in enumerate(launch.parameters) if p[0] not in cells}
            sources = enumerate(source for source, _ in launch.parameters)
            table = np.array(
                [numbers[k].ctypes.data if k in numbers else cells[s] for k, s in sources], np.uintp
            )
            kept_alive.append((numbers, table))
            function = self._function(launch.specialisation, launch.shared_bytes)
            shape = *launch.grid, 1, launch.specialisation.threads, 1, 1, launch.shared_bytes
            calls.append(((function, *shape), table.ctypes.data))
        lock, context = threading.Lock(), int(self._context)
        put_addresses = partial(Struct(f"{len(arrays)}Q").pack_into, address_cells, 0)
        launch_kernel, current_context = cu.cuLaunchKernel, cu.cuCtxGetCurrent

        def start(
            addresses: Sequence[int], values: Sequence[float], stream: int, _: Any = kept_alive
        ) -> None:
            if int(current_context()[1]) != context:
                with self._current():
                    return start(addresses, values, stream)
            with lock:
                put_addresses(*addresses)
                if values:
                    real_cells[:] = values
                for configuration, table in calls:
                    outcome = launch_kernel(*configuration, stream, table, 0)
                    if outcome[0]:
                        _checked(outcome)
            return None

        return start

    def order(self, earlier: int, later: int) -> None:
        """Makes one stream wait for what the other has been given so far. The host does not wait."""
        with self._current():
            event = _checked(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                _checked(cu.cuEventRecord(event, earlier))
                _checked(cu.cuStreamWaitEvent(later, event, 0))
            finally:
                _checked(cu.cuEventDestroy(event))

    def finish(self) -> None:
        with self._current():
            _checked(cu.cuCtxSynchronize())

    def write(self, address: int, number: np.ndarray[Any, Any], stream: int) -> None:
        """Unlike a copy, this never waits, and a captured graph does not keep a pointer into the host."""
        unit = min(number.itemsize, 4)
        with self._current():
            for k, word in enumerate(number.reshape(-1).view(f"u{unit}").tolist()):
                _checked(getattr(cu, f"cuMemsetD{8 * unit}Async")(address + k * unit, word, 1, stream))

    def read(self, address: int, array: np.ndarray[Any, Any], stream: int) -> None:
        with self._current():
            _checked(cu.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
            _checked(cu.cuStreamSynchronize(stream))
