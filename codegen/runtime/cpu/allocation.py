"""Memory for results."""

import ctypes
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import target
from .vectors.vector import DType

_LARGEST_HEAP_BLOCK = (32 << 20) - (64 << 10)  # glibc never serves more than 32 MiB from its heap


def aligned_empty(
    shape: tuple[int, ...], dtype: DType, boundary: int = target.CACHE_LINE_BYTES
) -> np.ndarray[Any, Any]:
    memory = np.empty(math.prod(shape) * dtype.itemsize + boundary, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % boundary)


def allocator(shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
    if not target.is_streamed(math.prod(shape) * dtype.itemsize, math.inf):
        return partial(np.empty, shape, dtype)
    # Only whole cache lines can be streamed. Other large arrays start early in a page: stay behind them.
    return partial(aligned_empty, shape, dtype, target.PAGE_BYTES)


def _warm_heap() -> None:
    """Frees one large block, untouched, as any program that has used a large array has done.

    glibc keeps up to twice the largest block that it has seen freed, and returns the rest to the system. A
    chain of ops frees more than that at each turn, and then spends most of its time on page faults.
    """
    process = ctypes.CDLL(None)
    process.malloc.restype = ctypes.c_void_p
    process.free(ctypes.c_void_p(process.malloc(ctypes.c_size_t(_LARGEST_HEAP_BLOCK))))


if sys.platform == "linux":
    _warm_heap()
