"""What lowering gives."""

from dataclasses import dataclass

from ..ir.nodes import FALSE, Expr, Tensor
from ..ir.program import Program


@dataclass(frozen=True)
class Check:
    """A subscript that must stay inside its axis, or else the call is an error.

    `program` is in normal form, reads only the op's inputs and symbols, and writes two int64 scalars.
    """

    program: Program
    violated: Tensor  # nonzero if the subscript is ever outside
    subscript: Tensor  # then, one such value; for an inexact division, the dividend
    size: Expr  # of the axis
    text: str  # the access, as spec math
    # The inputs whose elements decide it, the one that the subscript comes from first. With any, a violation
    # is an IndexError; with none, a ValueError.
    index_tensors: tuple[Tensor, ...] = ()
    divisor: Expr | None = None  # set when the fault is that an exact division leaves a remainder
    # A condition on integer symbols. Where it holds nothing is violated, so `program` need not be compiled.
    safe_if: Expr = FALSE
    # Whether it depends on elements or on float attributes, which a plan does not fix.
    per_call: bool = False


@dataclass(frozen=True)
class Lowered:
    main: Program
    checks: tuple[Check, ...]  # to be passed, in order, before `main` runs
