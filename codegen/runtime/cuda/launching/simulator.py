"""The GPU that stands behind the arrays of Numba's simulator. It runs kernels on the primitives' twins."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...common.numbers import ceil_divide
from ...device import Real
from ..parameters import Array
from ..plan import Launch
from ..sharing import Chip
from ..threads.machine import running_on
from ..threads.staging import put_together
from ..threads.twins import Lockstep, Memory

# So small that small problems fill it, and take the paths that large ones take on a real chip.
TOY_CHIP = Chip(processors=1, capability=(8, 0), threads=64, most_threads=256)
_THREADS_AT_ONCE = 2**16


def host_bytes(address: int, count: int) -> np.ndarray[Any, Any]:
    return np.asarray((ctypes.c_uint8 * count).from_address(address)) if count else np.empty(0, np.uint8)


class SimulatedGpu:
    place = "the CUDA simulator"

    def __init__(self, chip: Chip = TOY_CHIP) -> None:
        self.chip = chip

    def load(
        self, launches: Sequence[Launch], arrays: Sequence[Array], reals: Sequence[Real], real: Any
    ) -> Callable[[Sequence[int], Sequence[float], int], None]:
        def start(addresses: Sequence[int], values: Sequence[float], stream: int) -> None:
            supplied: dict[Any, Any] = dict(zip(reals, values, strict=True))
            for array, address in zip(arrays, addresses, strict=True):
                supplied[array] = Memory(host_bytes(address, array.size * array.dtype.itemsize))
            with np.errstate(all="ignore"):
                for launch in launches:
                    _run(
                        launch, [(supplied.get(source, source), dtype) for source, dtype in launch.parameters]
                    )

        return start

    def order(self, earlier: int, later: int) -> None:
        """Everything has already happened."""

    def finish(self) -> None:
        """Likewise."""

    def write(self, address: int, array: np.ndarray[Any, Any], stream: int) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def read(self, address: int, array: np.ndarray[Any, Any], stream: int) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)


def _run(launch: Launch, parameters: Sequence[tuple[Any, Any]]) -> None:
    items = (value if isinstance(value, Memory) else np.array([value], dtype) for value, dtype in parameters)
    specialisation, blocks = launch.specialisation, range(launch.grid[0] * launch.grid[1])
    arguments = put_together(specialisation.forms, items)
    # A GPU runs blocks in any order. Two batches, the later first, show a block that depends on another.
    batch = max(1, min(_THREADS_AT_ONCE // specialisation.threads, ceil_divide(len(blocks), 2)))
    for first in reversed(blocks[::batch]):
        threads = Lockstep(
            blocks[first : first + batch], launch.grid[0], specialisation.threads, launch.shared_bytes
        )
        with running_on(threads):
            specialisation.kernel(*arguments)
