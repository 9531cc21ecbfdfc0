"""Finds the temporaries that a stage may write over those it has just read for the last time.

Its stores then meet lines that are in cache already, and a slab of the batch needs less of the cache.
"""

from collections.abc import Sequence

from ...ir.nodes import Role
from ...ir.program import Assign
from ..access import tensors_read
from ..stage import Context, Option, is_safe_in_place
from .fused import FusedStage


def overwrites(context: Context, steps: Sequence[Sequence[Option]]) -> dict[str, str]:
    """For `Schedule.overwrites`."""
    stages = [[option.stage for option in step] for step in steps]
    large = {
        statement.target.name: statement.target
        for statement in context.statements
        if isinstance(statement, Assign) and statement.target.role is Role.TEMPORARY
        if len(statement.indices) > 1
    }
    found: dict[str, str] = {}
    earlier: set[str] = set()
    for step in stages:
        written = [large[tensor.name] for tensor in step[0].stored if tensor.name in large]
        if all(isinstance(stage, FusedStage) for stage in step):
            sources = [large[t.name] for t in tensors_read(step[0].statements) if t.name in earlier]
            for target in written:
                spent = (
                    source.name
                    for source in sources
                    if source.dims == target.dims and source.name not in found.values()
                    if is_safe_in_place(stages, target, source)
                )
                if name := next(spent, None):
                    found[target.name] = name
        earlier |= {tensor.name for tensor in written}
    return found
