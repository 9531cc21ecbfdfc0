"""A stage whose kernel emits itself, without Numba. It takes trees, whose leaves are the stage's arguments.

All else in them is compiled in. Where a plan has put a leaf, the kernel finds the value that stands for it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...common.numbers import LARGEST_FIXED
from ...common.trees import map_tree
from ...device import Buffer
from ..launching.stage import Scratch, Stage, Tiles
from ..vectors.vector import DType
from .control import Span


@dataclass(frozen=True)
class _Word:
    value: int


def word(value: int) -> Any:
    """An integer that is not compiled in."""
    return _Word(value)


def small(value: int) -> Any:
    return value if abs(value) <= LARGEST_FIXED else _Word(value)


@dataclass(frozen=True)
class _Emitted(Stage):
    trees: tuple[Any, ...] = field(default=(), compare=False)

    @property
    def variant(self) -> Hashable:
        return super().variant, _with_leaves(self.trees, lambda _: None)

    def emit(self, values: Sequence[Any]) -> None:
        rest = iter(values)

        def decoded(leaf: object) -> Any:
            return Span(next(rest), next(rest)) if isinstance(leaf, Tiles) else next(rest)

        self.kernel(*_with_leaves(self.trees, decoded))


def _with_leaves(trees: Any, function: Callable[[Any], Any]) -> Any:
    return map_tree(Buffer | Scratch | Tiles | _Word, function, trees)


def emitted(kernel: Callable[..., None], real: DType, *trees: Any) -> Stage:
    leaves: list[Any] = []
    _with_leaves(trees, lambda leaf: leaves.append(leaf.value if isinstance(leaf, _Word) else leaf))
    return _Emitted(kernel, tuple(leaves), real, trees)
