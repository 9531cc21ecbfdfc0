"""The machine that a run is on."""

import platform
from importlib import metadata

from opsmith.machine_limits import copy_rate, flop_rate
from opsmith.runtime import cpu
from opsmith.runtime.cpu import target

from .results import Limits

_FOOTPRINTS = [1 << power for power in (14, 17, 19, 21, 23, 24, 25, 26, 28)]


def measure_limits() -> Limits:
    return Limits(flop_rate(), [(footprint, copy_rate(footprint)) for footprint in _FOOTPRINTS])


def describe_machine() -> str:
    installed = {distribution.name: distribution.version for distribution in metadata.distributions()}
    versions = [
        f"{name} {installed[name]}" for name in ("numba", "torch", "jax", "onnxruntime") if name in installed
    ]
    processor = (
        f"{cpu.get_num_threads()} threads of {target.NAME} with {8 * target.REGISTER_BYTES}-bit vectors"
    )
    return f"{processor}, {platform.system()}; {', '.join(versions)}"
