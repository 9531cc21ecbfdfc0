"""`opsmith bench`: the time of a public call, beside the least that this machine could take."""

import time

import numpy as np

from .. import machine_limits, passes
from ..ir.nodes import FALSE, Reduce
from ..ir.program import Assign, Statement
from ..project_files import ProjectError
from ..testing.oracle import count_points, scalar
from ..timing import seconds_per_call
from .calls import Call

_UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SMALLEST_COPY = 1 << 14  # bytes; a shorter one times little but its own call


def report(call: Call, seconds: float) -> str:
    try:
        run = call.bound()
        start = time.perf_counter()
        result = run()
    except (TypeError, ValueError, IndexError) as error:
        raise ProjectError(error) from None
    first = time.perf_counter() - start
    elapsed = seconds_per_call(run, seconds)

    arrays = {name: array for name, array in call.arrays.items() if isinstance(array, np.ndarray)}
    read, work = _needs(call)
    results = [array for array in (result if isinstance(result, tuple) else [result]) if array is not None]
    traffic = sum(array.nbytes for array in (*(arrays[name] for name in read), *results))
    is_double = any(array.dtype in (np.float64, np.complex128) for array in arrays.values())
    bandwidth, peak = (
        machine_limits.copy_rate(max(traffic, _SMALLEST_COPY)),
        machine_limits.flop_rate() / (1 + is_double),
    )
    least, limit = max((traffic / bandwidth, "memory"), (work / peak, "arithmetic"))

    rows = {
        "first call": _duration(first),
        "each call": _duration(elapsed),
        "memory": f"{traffic / elapsed / 1e9:.1f} GB/s; a copy of that size reaches {bandwidth / 1e9:.1f}",
        "arithmetic": f"{work / elapsed / 1e9:.1f} GFLOP/s; the cores reach {peak / 1e9:.1f}",
        "limit": f"{_duration(least)}, set by {limit}; the call reaches {least / elapsed:.0%}",
    }
    arguments = [f"{name}={array.dtype.name}{list(array.shape)}" for name, array in arrays.items()]
    arguments += [f"{name}={value!r}" for name, value in call.keywords.items()]
    title = f"{call.function.name}({', '.join(arguments)})"
    return "\n".join([title, *(f"  {name:<12}{text}" for name, text in rows.items())])


def _needs(call: Call) -> tuple[list[str], int]:
    """The inputs that the call reads, and the count of its operations."""
    instance, symbols = call.binding.instance, dict(call.binding.symbols)
    wrt = call.keywords.get("wrt") or tuple(call.arrays)
    wanted = set(call.arrays).intersection([wrt] if isinstance(wrt, str) else wrt)
    for name, operand in zip(getattr(call.function.op, "wrt", ()), instance.outputs, strict=False):
        assert operand.present is not None
        symbols[operand.present.name] = name in wanted
    program = passes.lower(instance.program).main
    demand = passes.demand(program)
    read = [
        o.name
        for o in instance.inputs
        if o.name in call.arrays and scalar(demand.get(o.tensor, FALSE), symbols)
    ]
    running = [statement for statement in program.statements if scalar(statement.when, symbols)]
    return read, sum(count_points(statement, symbols) * _operations(statement) for statement in running)


def _operations(statement: Statement) -> int:
    """At each point, as is usual: a multiplication and an addition for a term, and one for an element."""
    return 1 if isinstance(statement, Assign) and not isinstance(statement.value, Reduce) else 2


def _duration(seconds: float) -> str:
    unit = next((unit for unit, scale in _UNITS.items() if seconds >= scale), "ns")
    return f"{float(f'{seconds / _UNITS[unit]:.3g}'):g} {unit}"
