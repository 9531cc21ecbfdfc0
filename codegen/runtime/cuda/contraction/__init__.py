"""Plans contractions on a GPU. A generated schedule states one as it does for the CPU, and calls `run`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...contraction.notation import Array, Index, Read, indices
from ...contraction.problem import state
from ..plan import Plan
from ..threads.tiles import Operand, Tile
from .arithmetic import Arithmetic, Function
from .arranging import Product
from .boxes import run_direct
from .choosing import choose
from .tasks import Task, task_of, volume
from .tiling import run_tiled

__all__ = ["Array", "indices", "run"]

# A side of a product that is no longer than this would leave most of a tile empty.
_THIN, _THIN_WITH_WINDOWS = 8, 4


def run(
    plan: Plan,
    result: Read,
    op: str,
    left: Read,
    right: Read,
    *,
    over: Sequence[Index],
    term: Callable[..., Operand] | None = None,
    epilogue: Callable[..., Operand] | None = None,
    arguments: Sequence[Any] = (),
    bias: Read | None = None,
) -> None:
    """Lists the launches for `result = epilogue(op(term(left, right, REAL)), *arguments)`.

    Without a `term` it is a sum of products. A term is left out where a subscript is outside its axis or its
    division is inexact. A `bias` stands for the epilogue that adds it.
    """
    if bias:
        epilogue, arguments = _add, [bias]
    arithmetic = Arithmetic(op, plan.real, term and Function(term), epilogue and Function(epilogue))
    shared = [_shared(plan, argument) for argument in arguments]
    varying = [argument for argument, value in zip(arguments, shared, strict=True) if value is None]
    problem = state(left, right, over, result, varying)
    if problem.outputs:
        schedule(plan, task_of(problem, arithmetic, shared))


def schedule(plan: Plan, task: Task) -> None:
    product = Product.of(task, plan.aligned) if task.operands else None
    thin = _THIN_WITH_WINDOWS if any(operand.windows for operand in task.operands) else _THIN
    if product is None or min(map(volume, product.sides)) <= thin:
        run_direct(plan, task)
    else:
        choice = choose(product, plan.chip)
        run_tiled(plan, choice.product, choice.core, choice.parts)


def _add(total: Tile, bias: Tile) -> Tile:
    return total + bias


def _shared(plan: Plan, argument: Any) -> Any:
    """An argument of the epilogue, or None if each output has its own. An absent tensor reads as zero."""
    if isinstance(argument, Read) and not argument.buffer.size:
        return plan.argument(argument.buffer, np.dtype(np.int64)).load(())
    return None if isinstance(argument, Read | Index) else argument
