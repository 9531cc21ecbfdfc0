"""Contractions on a GPU."""

from ...ir.nodes import Read
from ...ir.printing import Code
from ...ir.program import Program, Statement
from .. import contraction_stage
from ..contraction import Contraction
from ..stage import Stage
from .body import TileBody


class _Body(contraction_stage.ElementBody, TileBody):
    @staticmethod
    def accepts(contraction: Contraction) -> bool:
        return not contraction.is_pairwise

    def read(self, node: Read) -> Code:
        return self.element(node)


def carve(program: Program) -> list[Statement | Stage]:
    return contraction_stage.carve(program, _Body)
