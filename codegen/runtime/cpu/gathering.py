"""Dense copies of strided inputs, by the kernel that reorders."""

import math
from collections.abc import Sequence

import numpy as np

from ..device import Buffer, Executable, Problem
from .plan import Plan, build
from .vectors.vector import FLOAT32, DType


def gatherer(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> Executable | None:
    """What takes such an array and a dense one, and fills the latter. None if NumPy has to do it."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    is_plain = dtype.isnative and dtype.kind != "c" and 0 not in shape
    if not is_plain or any(stride < 0 or stride % dtype.itemsize for _, stride in axes):
        return None
    axes = [(size, stride // dtype.itemsize) for size, stride in axes]
    bits, span = np.dtype(f"u{dtype.itemsize}"), 1 + sum((size - 1) * stride for size, stride in axes)

    def schedule(plan: Plan, *, source: Buffer, target: Buffer) -> None:
        plan.reorder(target, source, *axes)

    buffers = {"source": Buffer(0, bits, span), "target": Buffer(1, bits, math.prod(shape), True)}
    return build(schedule, Problem(buffers, FLOAT32))
