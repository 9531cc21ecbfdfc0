"""Contractions on the CPU."""

from ...ir.cost import is_flag
from ...ir.nodes import Expr, Read
from ...ir.printing import Code
from ...ir.program import Program, Statement
from .. import contraction_stage
from ..stage import Stage
from . import fourier
from .vectors import VectorBody


class _Body(contraction_stage.ElementBody, VectorBody):
    takes_masks = True

    def is_vector(self, node: Expr) -> bool:
        return not is_flag(node)

    def _load(self, node: Read) -> Code:
        return self.element(node)


def carve(program: Program) -> list[Statement | Stage]:
    return list(fourier.carve(contraction_stage.carve(program, _Body)))
