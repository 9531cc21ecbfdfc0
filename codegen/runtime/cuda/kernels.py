"""The kernels that belong to no op."""

from dataclasses import dataclass

from . import simt
from .threads.tensors import Index, index
from .threads.tiles import Tile, literal


def convert(team: simt.Team, target: simt.Tensor, source: simt.Tensor, count: Tile) -> None:
    (i,), owns = team.outputs()
    target.shaped(count).store((i,), source.shaped(count)[i], owns)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the elements of a view lie, counted from the lowest."""

    first: Tile
    strides: tuple[Tile, ...]

    def offset(self, indices: tuple[Index, ...]) -> Index:
        steps = (position * stride for position, stride in zip(indices, self.strides, strict=True))
        return index(sum(steps, literal(0)) + self.first)


def restride(team: simt.Team, target: simt.Tensor, source: simt.Tensor, to: Layout, of: Layout) -> None:
    indices, owns = team.outputs()
    target.shaped(0).store((to.offset(indices),), source.shaped(0)[of.offset(indices)], owns)
