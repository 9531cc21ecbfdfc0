"""Contractions on the CPU."""

from ...ir.cost import is_flag
from ...ir.nodes import TRUE, Expr, Read
from ...ir.printing import Code, Printer
from ...ir.program import Program, Statement
from .. import contraction_stage
from ..contraction import Contraction
from ..stage import Stage
from . import fourier
from .pools import carve_pools
from .triangles import find_triangle
from .vectors import VectorBody


class _Body(contraction_stage.ElementBody, VectorBody):
    @staticmethod
    def hints(contraction: Contraction, program: Program, show: Printer) -> dict[str, str]:
        hints = {"mask": f'"{contraction.mask}"'} if contraction.mask else {}
        if triangle := find_triangle(contraction, program):
            slack, flags = triangle
            hints["triangle"] = show(slack) + ("" if flags is TRUE else f" if {show(flags)} else None")
        return hints

    def is_vector(self, node: Expr) -> bool:
        return not is_flag(node)

    def _load(self, node: Read) -> Code:
        return self.element(node)


def carve(program: Program) -> list[Statement | Stage]:
    """The statements, with a stage in place of those that the runtime has methods for."""
    return carve_pools(program, list(fourier.carve(contraction_stage.carve(program, _Body), program)))
