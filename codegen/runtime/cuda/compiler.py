"""From a kernel and the form of its arguments to machine code. Only a cache miss imports Numba."""

import re
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .. import cache as disk
from .errors import NEEDS_EXTRA

Capability = tuple[int, int]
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
        key = self.key, capability, _toolchain()
        return disk.cached(f"{self.name}-cuda", key, lambda: assemble(self.ptx(capability), capability)[0])

    def ptx(self, capability: Capability) -> str:
        """Nothing newer than Ampere's instructions is used, so later GPUs assemble the same text."""
        target = _AMPERE if capability >= _AMPERE else OLDEST
        # Constants are folded with NumPy, and what flags switch off may well divide by zero.
        with _lock, np.errstate(all="ignore"):
            cuda, frontend = _numba()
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


def assemble(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """The machine code, and the assembler's report on registers and spills."""
    from cuda.bindings import nvjitlink

    options = [f"-arch=sm_{capability[0]}{capability[1]}", "-verbose", "-Xptxas=-v", "-no-cache"]
    linker, source = nvjitlink.create(len(options), options), ptx.encode() + b"\0"
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        return _fetch(nvjitlink, linker, "linked_cubin"), _fetch(nvjitlink, linker, "info_log").decode()
    except nvjitlink.nvJitLinkError as error:
        raise RuntimeError(
            f"cannot assemble a kernel: {_fetch(nvjitlink, linker, 'error_log').decode()}"
        ) from error
    finally:
        nvjitlink.destroy(linker)


def _fetch(nvjitlink: Any, linker: int, what: str) -> bytes:
    content = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
    getattr(nvjitlink, f"get_{what}")(linker, content)
    return bytes(content)


@cache
def _toolchain() -> tuple[str, ...]:
    folder = Path(__file__).parent
    folders = folder, folder / "contraction", folder.parent / "contraction"
    return *map(disk.source_digest, folders), disk.installed_version("numba_cuda")


@cache
def _numba() -> tuple[ModuleType, ModuleType]:
    cuda = import_module("numba.cuda")
    if getattr(cuda, "implementation", None) != "NVIDIA":
        raise ImportError(NEEDS_EXTRA)
    if cuda.compile_ptx is None:
        raise RuntimeError("NUMBA_ENABLE_CUDASIM is set, so no kernel can be compiled for a real GPU")
    # numba-cuda still names `np.row_stack`, which NumPy 2.5 removed, and a deprecated timedelta unit.
    is_missing = not hasattr(np, "row_stack")
    try:
        if is_missing:
            vars(np)["row_stack"] = np.vstack
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            import_module("numba.cuda.np.arrayobj")
            import_module("numba.cuda.descriptor").cuda_target.target_context.refresh()
    finally:
        if is_missing:
            del vars(np)["row_stack"]
    return cuda, import_module(".frontend", __package__)
