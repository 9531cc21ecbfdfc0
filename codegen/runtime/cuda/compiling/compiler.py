"""From a kernel and the form of its arguments to machine code. Only a cache miss imports Numba."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from ... import cache as disk
from ...undisturbed import undisturbed
from .toolchain import Capability, assemble, numba_cuda

OLDEST: Capability = (7, 5)
_AMPERE: Capability = (8, 0)
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Specialisation:
    """A kernel with everything that is compiled into it."""

    kernel: Callable[..., None]
    forms: tuple[Any, ...]  # of its arguments
    threads: int  # in a block

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", self.kernel.__name__, flags=re.ASCII)

    @cached_property
    def key(self) -> str:
        return repr((self.name, disk.function_digest(self.kernel), self.forms, self.threads))

    def cubin(self, capability: Capability) -> bytes:
        key = self.key, capability, _sources()
        return disk.cached(f"{self.name}-cuda", key, lambda: assemble(self.ptx(capability), capability)[0])

    def ptx(self, capability: Capability) -> str:
        """Nothing newer than Ampere's instructions is used, so later GPUs assemble the same text."""
        target = _AMPERE if capability >= _AMPERE else OLDEST
        # Constants are folded with NumPy, and what flags switch off may well divide by zero.
        with undisturbed(), _lock, np.errstate(all="ignore"):
            cuda, frontend = numba_cuda(), import_module(".frontend", __package__)
            assert isinstance(self.kernel, FunctionType)
            frontend.capability.set(target)
            text, _ = cuda.compile_ptx(
                frontend.with_staged_globals(self.kernel),
                tuple(map(frontend.Staged, self.forms)),
                cc=target,
                debug=False,
                opt=True,
                launch_bounds=self.threads,
            )
        # Profilers show the entry's name.
        (mangled,) = re.findall(r"\.entry (\w+)", text)
        return str(text.replace(mangled, self.name))


@cache
def _sources() -> tuple[str, ...]:
    """All that compiles a kernel. The bindings' version stands for CUDA's."""
    folders = [Path(__file__).parents[2] / name for name in ("common", "contraction", "cuda")]
    return *map(disk.source_digest, folders), *map(disk.installed_version, ("numba_cuda", "cuda.bindings"))
