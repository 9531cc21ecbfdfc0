"""The three levels at which CUDA kernels are tested: in the simulator, compiled, and on a device."""

from __future__ import annotations

import dataclasses
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from . import cuda_ptx
from .packages import import_package
from .target import Target

if TYPE_CHECKING:
    from .suite import Suite
    from .variants import Variant

# Changes to the simulator's toy chip. Small problems fill the first, and leave the second nearly idle.
CHIPS: dict[str, dict[str, int]] = {
    "toy": {},
    "large": {"processors": 132, "threads": 256, "most_threads": 1024},
    "64-bit": {"narrow_limit": 0},
}
_SIMULATED_POINTS = 30_000


def check(level: str, suite: Suite, variant: Variant) -> None:
    """Checks an op and its gradient at one level, or skips the test if this machine cannot."""
    import pytest

    if find_spec("numba_cuda") is None:
        pytest.skip("numba-cuda is not installed")
    package = import_package(suite.package.resolve())
    if level == "ptx":
        cuda_ptx.check_kernels(cuda_ptx.largest_of_each(specialisations(suite, variant)))
        return
    if level == "simulator":
        targets = [
            simulator_target(package, "toy"),
            dataclasses.replace(simulator_target(package, "large"), cases=4),
        ]
    elif (device := device_target()) is not None:
        targets = [device]
    else:
        pytest.skip("there is no GPU")
    for target in targets:
        suite.check_forward(variant, target)
        if suite.op.grad:
            suite.check_gradient(variant, target)


def _simulator(package: ModuleType) -> ModuleType:
    """Each generated package has a runtime of its own."""
    return import_module(f"{package.__name__}._runtime.cuda.launching.simulator")


def _numba(module: str) -> ModuleType:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of NumPy 2.5's, about it
        return import_module(module)


def _arrays_on(gpu: Any) -> Target:
    """Numba's simulated arrays work whether or not NUMBA_ENABLE_CUDASIM is set."""
    simulated = _numba("numba.cuda.simulator.cudadrv.devicearray").FakeCUDAArray
    array_type = type("SimulatedArray", (simulated,), {"gpu": gpu, "__module__": simulated.__module__})
    return Target("cuda", lambda array: array_type(np.array(array)), _download, _SIMULATED_POINTS)


def _download(array: Any) -> np.ndarray[Any, Any]:
    return np.asarray(array.copy_to_host())


@cache
def simulator_target(package: ModuleType, chip: str = "toy") -> Target:
    simulator = _simulator(package)
    return _arrays_on(simulator.SimulatedGpu(dataclasses.replace(simulator.TOY_CHIP, **CHIPS[chip])))


def recording_target(package: ModuleType, chip: str = "large") -> tuple[Target, list[Any]]:
    """A target whose calls compute nothing, and the list to which they add their launches."""
    simulator, launches = _simulator(package), []
    gpu = simulator.SimulatedGpu(dataclasses.replace(simulator.TOY_CHIP, **CHIPS[chip]))

    def record(planned: list[Any], *_: Any) -> Any:
        launches.extend(planned)
        return lambda *_: None

    gpu.load = record
    gpu.read = lambda address, array, stream: array.fill(0)  # so that checks of index tensors pass
    return _arrays_on(gpu), launches


def specialisations(suite: Suite, variant: Variant) -> list[Any]:
    """What sampled calls of an op and its gradient would compile, on an idle chip and on a full one."""
    found: dict[str, Any] = {}
    for chip in ("large", "toy"):
        target, launches = recording_target(import_package(suite.package.resolve()), chip)
        for call in suite.calls(variant, target):
            call()
        found |= {launch.specialisation.key: launch.specialisation for launch in launches}
    return list(found.values())


@cache
def device_target() -> Target | None:
    """Numba's device arrays on a real GPU, if there is one."""
    if find_spec("numba_cuda") is None:
        return None
    cuda = _numba("numba.cuda")
    if cuda.compile_ptx is None or not cuda.is_available():
        return None

    def upload(array: np.ndarray[Any, Any]) -> Any:
        # Numba's own transfers refuse bfloat16, and give a scalar one axis.
        dense = np.array(array, order="C")
        data = cuda.to_device(dense.reshape(-1).view(np.uint8))
        return type(data)(dense.shape, dense.strides, dense.dtype, gpu_data=data.gpu_data)

    def download(array: Any) -> np.ndarray[Any, Any]:
        if not array.size:
            return np.empty(array.shape, array.dtype)
        count = array.size * array.dtype.itemsize
        data = type(array)((count,), (1,), np.dtype(np.uint8), array.stream, array.gpu_data).copy_to_host()
        return np.ndarray(array.shape, array.dtype, data, strides=array.strides)

    return Target("cuda", upload, download, cases=8)
