"""Plans and runs contractions. A generated schedule states one in `notation`, and hands it to `run`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from ...contraction.notation import Array, Index, Read, Subscript, indices
from ...contraction.problem import state
from ...device import Real
from ..plan import Plan
from ..vectors.vector import DType, Operand
from . import direct
from .library import Epilogue, compile_library, same
from .options import list_options
from .patches import as_patches
from .routines.elementwise import Constant, Elements, Parameter, Scalar
from .routines.tiles import Arithmetic, Form, add
from .spectra import fourier
from .stages import Stages

__all__ = ["Array", "fourier", "indices", "run"]

Argument = Read | Index | Real | float | int | bool | DType


def run(
    plan: Plan,
    result: Read,
    op: str,
    left: Read,
    right: Read,
    *,
    over: Sequence[Index],
    term: Callable[..., Operand] | None = None,
    mask: Literal["left", "right"] | None = None,
    triangle: Subscript | None = None,
    epilogue: Callable[..., Operand] = same,
    arguments: Sequence[Argument] = (),
    bias: Read | None = None,
) -> None:
    """Lists the stages for `result = epilogue(op(term(left, right, plan.real)), *arguments)`.

    `term` and `epilogue` are primitives. Without a `term` it is a sum of products. A term is left out where a
    subscript is outside its axis or its division is inexact, and a product where the operand that is the
    `mask` is zero. Where `triangle` is negative, either no result is needed or an operand is likely to be
    zero. A `bias` stands for the epilogue that adds it.
    """
    if bias:
        epilogue, arguments = add, [bias]
    parameters = tuple(_parameter(argument, result.subscripts[-1]) for argument in arguments)
    windows = sum(len(subscript.steps) > 1 for subscript in left.subscripts) if term is None else 0
    has_batch = bool(result.indices & left.indices & right.indices)
    routines = compile_library(
        Arithmetic(op, plan.real, term),
        (left.buffer.dtype, right.buffer.dtype),
        Epilogue(epilogue, result.buffer.dtype, parameters),
        plan.cores,
        forms=tuple(form for form in Form if has_batch or form is not Form.LANEWISE),
        may_slide=windows > 0,
        may_transform=windows > 0 and bool(result.indices - left.indices) and not plan.precise,
    )
    extras = [argument for argument in arguments if not isinstance(argument, bool | np.dtype)]
    problem = state(left, right, over, result, extras, triangle).holding(plan.is_constant)
    stages = Stages(plan, routines)
    if mask:
        problem = replace(problem, **{mask: replace(getattr(problem, mask), is_mask=True)})
    if problem.outputs and problem.has_terms:
        problem, margins = as_patches(problem)
        for margin in margins:
            direct.schedule_empty(stages, margin)
        min(list_options(problem, routines), key=lambda option: option.cycles).schedule(stages)
    elif problem.outputs:
        direct.schedule_empty(stages, problem)


def _parameter(argument: Argument, lane: Subscript) -> Parameter:
    if isinstance(argument, Index):
        return Elements(None)
    if isinstance(argument, Read):
        stride = 0 if lane not in argument.subscripts else 1 if lane == argument.subscripts[-1] else None
        return Elements(argument.buffer.dtype, stride)
    if isinstance(argument, bool | np.dtype):
        return Constant(argument)
    return Scalar(isinstance(argument, Real | float))
