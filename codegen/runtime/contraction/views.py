"""Where an operand's elements lie, as a function of the indices."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .notation import Index


class Progression(NamedTuple):
    first: int
    step: int
    length: int


# A part of the iteration space. Within it, each index named here counts along its progression.
Piece: TypeAlias = dict[Index, Progression]


@dataclass(frozen=True)
class Window:
    """An axis read at `(kept * kept_step + reduced * reduced_step + offset) / divisor`."""

    kept: Index
    kept_step: int
    reduced: Index
    reduced_step: int
    offset: int
    divisor: int
    size: int
    stride: int

    @property
    def steps(self) -> dict[Index, int]:
        return {self.kept: self.kept_step, self.reduced: self.reduced_step}

    @property
    def is_inside(self) -> bool:
        """Whether no position is outside the axis, though some divisions may be inexact."""
        reaches = [step * (index.extent - 1) for index, step in self.steps.items()]
        lowest = self.offset + sum(min(reach, 0) for reach in reaches)
        highest = self.offset + sum(max(reach, 0) for reach in reaches)
        return lowest > -self.divisor and highest < self.size * self.divisor

    def breadth(self, sizes: Mapping[Index, Any]) -> Any:
        """At most how many positions lie from the first to the last that a block of these sizes reads."""
        return sum(abs(step) * (sizes[index] - 1) for index, step in self.steps.items()) // self.divisor + 1

    def within(self, piece: Piece) -> Window:
        """In the piece's own indices. A piece holds only exact divisions, so no divisor is left."""
        kept, reduced = (piece.get(index, Progression(0, 1, 0)) for index in (self.kept, self.reduced))
        offset = self.offset + kept.first * self.kept_step + reduced.first * self.reduced_step
        return replace(
            self,
            kept_step=kept.step * self.kept_step // self.divisor,
            reduced_step=reduced.step * self.reduced_step // self.divisor,
            offset=offset // self.divisor,
            divisor=1,
        )


class Panels(NamedTuple):
    """An index whose values are adjacent in runs of `width`, which lie `stride` apart."""

    along: Index
    width: int
    stride: int


@dataclass(frozen=True)
class View:
    """Without memory, it stands for its own offsets: the value of an index."""

    memory: Any  # a buffer, scratch of the planner's, or None
    base: Any  # the offset where every index is 0, whether or not that element is held
    strides: dict[Index, int] = field(default_factory=dict)
    windows: tuple[Window, ...] = ()
    panels: Panels | None = None
    is_constant: bool = False  # whether a prepared op holds it
    is_mask: bool = False  # whether a product is left out where it is zero

    @property
    def indices(self) -> list[Index]:
        return [*self.strides, *(index for window in self.windows for index in window.steps)]

    @property
    def size(self) -> int:
        assert isinstance(self.memory.size, int)
        return self.memory.size

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.memory.dtype
        return dtype

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    def without(self, indices: Collection[Index]) -> View:
        return replace(self, strides={i: stride for i, stride in self.strides.items() if i not in indices})

    def in_panels(self, lane: Index, panel: Index, start: Any, width: int) -> View:
        """With `panel` counting runs of `width` lanes from `start`, and `lane` counting within one."""
        strides = self.strides | {panel: self.offset(lane, width)}
        return View(self.memory, self.base + self.offset(lane, start), strides)

    def offset(self, index: Index, position: Any) -> Any:
        """How far the index moves it. In panels, a position known only to a task must start one."""
        if self.panels is None or self.panels.along is not index:
            return position * self.strides.get(index, 0)
        _, width, stride = self.panels
        return position // width * stride + (position % width if hasattr(position, "__mod__") else 0)

    def at(self, box: Mapping[Index, Any]) -> Any:
        """The offset of the box's first element."""
        return sum((self.offset(index, box[index].start) for index in self.strides), self.base)

    def within(self, piece: Piece) -> View:
        moved = [(index, piece[index]) for index in self.strides if index in piece]
        base = sum((self.strides[index] * along.first for index, along in moved), self.base)
        strides = self.strides | {index: self.strides[index] * along.step for index, along in moved}
        return replace(self, base=base, strides=strides, windows=tuple(w.within(piece) for w in self.windows))

    def dense(self) -> View:
        """With the windows as plain strides, for reads that are known to be inside and exact."""
        base, strides = self.base, dict(self.strides)
        for window in self.windows:
            base += window.offset * window.stride
            strides |= {index: step * window.stride for index, step in window.steps.items()}
        return replace(self, base=base, strides=strides, windows=())

    def reach(self, index: Index) -> int:
        """Roughly how far apart the elements at adjacent values of the index lie."""
        moves = (-(-abs(w.steps.get(index, 0)) // w.divisor) * abs(w.stride) for w in self.windows)
        return sum(moves, abs(self.strides.get(index, 0)))
