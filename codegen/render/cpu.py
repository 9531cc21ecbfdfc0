"""An op's CPU kernels, as source and as a summary."""

from collections.abc import Collection, Mapping

from ..ir.program import Program
from ..schedule.cpu.instances import instance_schedules
from ..schedule.cpu.stages import schedules
from .kernels import describe, render_kernels


def render_module(op_name: str, programs: Mapping[str, Program], groups: Collection[str] = ()) -> str:
    planned = instance_schedules(programs, groups)
    return render_kernels(op_name, "cpu", ("contraction", "simd"), planned)


def explain(program: Program, groups: Collection[str] = ()) -> list[str]:
    return describe(schedules(program, groups))
