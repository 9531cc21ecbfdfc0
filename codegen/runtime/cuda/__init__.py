"""The CUDA device. Importing it loads neither the driver nor Numba."""

from functools import cache
from typing import Any

from .launching.adapters import Adapter
from .launching.frameworks import CuPyAdapter, NumbaAdapter, SimulatorAdapter, TorchAdapter
from .launching.simulator import TOY_CHIP, SimulatedGpu


def adapter(array: Any) -> Adapter:
    """The adapter for a device array's framework and GPU."""
    array_type: type = type(array)
    kind = _adapter_type(array_type)
    if kind is TorchAdapter:
        return _on_gpu(kind, array.get_device())
    if kind is CuPyAdapter:
        return _on_gpu(kind, array.device.id)
    if kind is SimulatorAdapter:
        return _simulated(array_type)
    from .launching.driver import ordinal_of

    address = array.__cuda_array_interface__["data"][0]
    if not address and hasattr(array, "__cuda_ndarray__"):
        return _on_gpu(kind, int(array.gpu_data.context.device.id))
    return _on_gpu(kind, ordinal_of(address))


@cache
def _adapter_type(array_type: type) -> type[Adapter]:
    for base in array_type.__mro__:
        if base.__name__ == "FakeCUDAArray":
            return SimulatorAdapter
        if kind := {"torch": TorchAdapter, "cupy": CuPyAdapter}.get(base.__module__.partition(".")[0]):
            return kind
    return NumbaAdapter


@cache
def _on_gpu(kind: Any, ordinal: int) -> Adapter:
    from .launching.driver import gpu

    return kind(gpu(ordinal), ordinal)  # type: ignore[no-any-return]


@cache
def _simulated(array_type: type) -> Adapter:
    """A subclass of the simulator's arrays may bring a `SimulatedGpu` of its own."""
    return SimulatorAdapter(getattr(array_type, "gpu", None) or SimulatedGpu(TOY_CHIP), array_type)
