"""An op's CUDA kernels, as source and as a summary."""

from collections.abc import Collection, Mapping

from ..ir.program import Program
from ..schedule.cuda.instances import instance_schedules
from ..schedule.cuda.stages import schedule
from .kernels import describe, render_kernels


def render_module(op_name: str, programs: Mapping[str, Program], groups: Collection[str] = ()) -> str:
    """One kernel serves a group of axes whether or not it is empty, so `groups` makes no difference."""
    return render_kernels(op_name, "cuda", ("contraction", "simt"), instance_schedules(programs))


def explain(program: Program, groups: Collection[str] = ()) -> list[str]:
    return describe([schedule(program)])
