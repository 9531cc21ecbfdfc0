"""The targets that have no peer: a small call, the first call cold and warm, and scratch memory."""

import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from .case import Case
from .report import duration, table
from .worker import Worker, load, time_loaded

_MORE = 4  # how many times larger the second batch is


def _first_call(case: Case) -> float:
    """From before Opsmith's import to the first result. NumPy is loaded already."""
    start = time.perf_counter()
    from .libraries import ours

    ours.load(case).run()
    return time.perf_counter() - start


def _scratch(case: Case) -> int:
    """The peak of a call's allocations, less its results."""
    from .libraries import ours

    call = ours.load(case)
    call.run()
    tracemalloc.start()
    results = ours.as_tuple(call.run())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - (0 if "ref" in case.shapes else sum(result.nbytes for result in results))


def _larger(case: Case) -> Case:
    batched = ("x", "side_input", "ref", "value")
    shapes = {key: (_MORE * s[0], *s[1:]) if key in batched else s for key, s in case.shapes.items()}
    return replace(case, shapes=shapes)


def _in_new_process(function: Callable[[Case], Any], case: Case) -> Any:
    with closing(Worker()) as worker:
        return worker.ask(function, case)


def targets(cases: Sequence[Case]) -> str:
    """Measures one case of middling size for each op of each family."""
    with closing(Worker()) as worker:
        worker.ask(load, "ours", small := Case("activation", "relu", {"x": (64,)}))
        small_call = min(worker.ask(time_loaded, small.name, 0.05) for _ in range(3))
    kinds: dict[tuple[str, str], list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.bytes):
        kinds.setdefault((case.family, case.op), []).append(case)
    rows = []
    for case in (alike[len(alike) // 2] for alike in kinds.values()):
        with tempfile.TemporaryDirectory() as empty:
            os.environ["OPSMITH_CACHE_DIR"] = empty
            cold = _in_new_process(_first_call, case)
            with closing(Worker()) as worker:
                warm = worker.ask(_first_call, case)
                scratch = [f"{worker.ask(_scratch, sized) / 1024:.0f} KiB" for sized in (case, _larger(case))]
        rows.append((cold, [case.name, duration(cold), duration(warm), *scratch]))
    header = ["Case", "Import and first call, cold", "Warm cache", "Scratch", f"At {_MORE} times the batch"]
    ranked = [row for _, row in sorted(rows, reverse=True)]
    return f"A `relu` of 64 elements takes {duration(small_call)}.\n\n{table(header, ranked)}"
