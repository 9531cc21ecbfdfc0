"""NVIDIA's compilers: numba-cuda makes PTX, and nvJitLink assembles it. Each is imported on first use."""

import re
import warnings
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from ...undisturbed import undisturbed
from ..errors import NEEDS_EXTRA

Capability = tuple[int, int]
_PTX_BEHIND_CUDA = 4  # CUDA 13.1 knows PTX 9.1


@cache
def numba_cuda() -> ModuleType:
    # It still names `np.row_stack`, which NumPy 2.5 removed, and a timedelta unit that NumPy deprecated.
    with undisturbed(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        cuda = import_module("numba.cuda")
        if getattr(cuda, "implementation", None) != "NVIDIA":
            raise ImportError(NEEDS_EXTRA)
        if cuda.compile_ptx is None:
            raise RuntimeError("NUMBA_ENABLE_CUDASIM is set, so no kernel can be compiled for a real GPU")
        is_missing = not hasattr(np, "row_stack")
        try:
            if is_missing:
                vars(np)["row_stack"] = np.vstack
            import_module("numba.cuda.np.arrayobj")
            import_module("numba.cuda.descriptor").cuda_target.target_context.refresh()
        finally:
            if is_missing:
                del vars(np)["row_stack"]
    return cuda


def assemble(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """The machine code, and the assembler's report on registers and spills."""
    from cuda.bindings import nvjitlink

    options = [f"-arch=sm_{capability[0]}{capability[1]}", "-verbose", "-Xptxas=-v", "-no-cache"]
    source = _no_newer_than(nvjitlink.version(), ptx).encode() + b"\0"
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        return _fetch(nvjitlink, linker, "linked_cubin"), _fetch(nvjitlink, linker, "info_log").decode()
    except nvjitlink.nvJitLinkError as error:
        log = _fetch(nvjitlink, linker, "error_log").decode()
        raise RuntimeError(f"cannot assemble a kernel: {log}") from error
    finally:
        nvjitlink.destroy(linker)


def _no_newer_than(release: tuple[int, int], ptx: str) -> str:
    """PTX states its compiler's version, and the process may hold an older assembler, such as PyTorch's."""

    def capped(stated: re.Match[str]) -> str:
        major = release[0] - _PTX_BEHIND_CUDA
        return stated[0] if (int(stated[1]), int(stated[2])) <= (major, release[1]) else f".version {major}.0"

    return re.sub(r"\.version (\d+)\.(\d+)", capped, ptx, count=1)


def _fetch(nvjitlink: Any, linker: int, what: str) -> bytes:
    content = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
    getattr(nvjitlink, f"get_{what}")(linker, content)
    return bytes(content)
