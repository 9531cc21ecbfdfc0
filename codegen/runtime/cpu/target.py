"""The processor that kernels are compiled for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` override it."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

TRIPLE: str = llvm.get_process_triple()
_HOST_NAME: str = llvm.get_host_cpu_name()
NAME = os.environ.get("NUMBA_CPU_NAME", _HOST_NAME)


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot ask every processor
        return ""


FEATURES = os.environ.get("NUMBA_CPU_FEATURES", _host_features() if NAME == _HOST_NAME else "")


def has(feature: str) -> bool:
    return f"+{feature}" in FEATURES.split(",")


IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
# That linker keeps a kernel in one piece of memory, so that code reaches its constants relative to itself.
USES_JITLINK = os.name == "posix"
REGISTER_BYTES = 64 if has("avx512bw") else 32 if has("avx2") else 16
REGISTER_COUNT = 32 if IS_ARM or has("avx512bw") else 16
HAS_FMA = IS_ARM or has("fma")
HAS_HALF_CONVERSION = IS_ARM or has("f16c")
HAS_STREAMING_STORES = has({64: "avx512f"}.get(REGISTER_BYTES, "avx2"))  # of a whole register
CORES = os.cpu_count() or 1  # plans go by this and never by the number of threads, so no result does
CACHE_LINE_BYTES, PAGE_BYTES = 64, 4096


def _last_cache_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_bytes()
        return int(size.strip().removesuffix(b"K")) << 10
    except (OSError, ValueError):  # only Linux has that file
        return 32 << 20


# From this size on, an output and the input it comes from cannot both stay in cache.
STREAMED_BYTES = min(max(_last_cache_bytes(), 8 << 20), 64 << 20) * 5 // 8


def is_streamed(output_bytes: int, all_bytes: float = 0) -> bool:
    """Whether to write around the cache. A smaller output is pushed out too, if it has more company."""
    return max(output_bytes, min(all_bytes / 2, 2 * output_bytes)) >= STREAMED_BYTES


def has_masked_access(dtype: np.dtype[Any]) -> bool:
    return has("avx512bw") or (has("avx2") and dtype.itemsize >= 4)


@cache
def data_layout() -> str:
    return str(machine().target_data)


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    relocation, code_model = ("pic", "small") if USES_JITLINK else ("default", "jitdefault")
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=NAME, features=FEATURES, opt=2, reloc=relocation, codemodel=code_model, jit=True
    )
