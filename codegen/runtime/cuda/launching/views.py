"""A device array, whoever owns it."""

from __future__ import annotations

from operator import itemgetter
from typing import Any

from ..threads.machine import DType


class View:
    __slots__ = ("address", "axes", "dtype", "is_settled", "owner", "shape", "stream", "strides")

    def __init__(
        self,
        owner: Any,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
        stream: int | None,
        axes: tuple[int, ...] | None = None,
    ) -> None:
        self.owner = owner  # the framework's array
        self.address, self.shape, self.strides, self.dtype = address, shape, strides, dtype
        self.stream = stream  # on which its owner uses it; None if nothing has touched it
        self.axes = axes  # the owner's, in this view's order
        self.is_settled = False  # if so it is written and will never change, so any stream may read it

    def transpose(self, axes: tuple[int, ...], /) -> View:
        if len(axes) < 2:
            return self
        pick = itemgetter(*axes)
        shape, strides, origins = pick(self.shape), pick(self.strides), pick(self.axes) if self.axes else axes
        return View(self.owner, self.address, shape, strides, self.dtype, self.stream, origins)
