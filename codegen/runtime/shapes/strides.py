"""What shapes, strides and addresses say about memory, on any device."""

import math
from collections.abc import Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from ..device import View

Item = TypeVar("Item")


def permuted(items: Sequence[Item], order: Sequence[int]) -> tuple[Item, ...]:
    return tuple(items[position] for position in order)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def is_dense(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    """Whether the elements lie in row-major order with no gaps."""
    # The strides come first, as they may settle it for symbolic sizes too.
    steps = ((axis, itemsize * math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
    return all(strides[axis] == step or shape[axis] == 1 for axis, step in steps) or 0 in shape


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    if 0 in shape:
        return False
    steps = sorted((abs(stride), size) for stride, size in zip(strides, shape, strict=True) if size > 1)
    reach, is_nested = itemsize, True
    for stride, size in steps:
        is_nested = is_nested and stride >= reach
        reach += stride * (size - 1)
    if is_nested or math.prod(shape) * itemsize > reach:
        return not is_nested
    # Axes that interleave, which only `as_strided` makes: look at every element.
    offsets = reduce(np.add.outer, (stride * np.arange(size) for stride, size in steps))
    return bool((np.diff(np.sort(offsets, axis=None)) < itemsize).any())


def footprint(view: View, address: int) -> np.ndarray[Any, Any]:
    """An array at the view's addresses, for NumPy's overlap tests. Its elements must never be touched."""
    interface = {
        "version": 3,
        "data": (address or 1, True),  # an empty device array may have no address
        "shape": tuple(view.shape),
        "strides": tuple(view.strides),
        "typestr": f"|V{view.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
