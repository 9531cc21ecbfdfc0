"""The figures that have no peer: the first call cold and warm, and scratch memory."""

import os
import tempfile
import time
import tracemalloc
from contextlib import closing
from dataclasses import replace

from .case import Case
from .cases import ACTIVATIONS, CACHED, LAYOUTS, POOLS, batch_norm, convolution, gradient
from .networks import Layer
from .report import duration, table
from .worker import Worker

_MORE = 4  # how many times larger the second batch is
_RELU = Case("activation", ACTIVATIONS[0][0], {"x": CACHED})
_DENSE, _STRIDED, _DEPTHWISE = (
    Layer(28, 512, 512, 3),
    Layer(56, 128, 128, 3, 2),
    Layer(56, 144, 144, 3, 1, 144),
)


def _max_pool(layout: str) -> Case:
    return Case("pool", POOLS[0][0], {"x": CACHED}, POOLS[0][1], layout)


def _first_call(case: Case, cache: str) -> float:
    """From before Opsmith's import to the first result. NumPy is loaded already."""
    os.environ["OPSMITH_CACHE_DIR"] = cache
    start = time.perf_counter()
    from .libraries import ours

    ours.load(case).run()
    return time.perf_counter() - start


def first_calls() -> str:
    norm, layer = batch_norm("fused_batch_norm", CACHED, "NCHW"), convolution(_DENSE, 1, "NHWC")
    rows = []
    for case in _RELU, norm, gradient(norm), layer:
        with tempfile.TemporaryDirectory() as cache, closing(Worker()) as cold, closing(Worker()) as warm:
            rows.append(
                [case.name, *(duration(worker.ask(_first_call, case, cache)) for worker in (cold, warm))]
            )
    return table(["Import and first call of", "Empty cache", "Warm cache"], rows)


def _scratch(case: Case) -> int:
    """The peak of a call's allocations, less its results."""
    from .libraries import ours

    call = ours.load(case)
    held = call.run()  # so that the next call cannot have the same memory for its results
    tracemalloc.start()
    results = ours.as_tuple(call.run())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    del held
    return max(peak - sum(result.nbytes for result in results), 0)


def _larger(case: Case) -> Case:
    batched = ("x", "side_input")
    shapes = {key: (_MORE * s[0], *s[1:]) if key in batched else s for key, s in case.shapes.items()}
    return replace(case, shapes=shapes)


def scratch() -> str:
    rows = []
    with closing(Worker()) as worker:
        for layout in LAYOUTS:
            layers = [convolution(layer, 2, layout) for layer in (_DENSE, _STRIDED, _DEPTHWISE)]
            for forward in batch_norm("fused_batch_norm", CACHED, layout), _max_pool(layout), *layers:
                backward = replace(gradient(forward), without_argmax="pool" in forward.op)
                sized = (case for call in (forward, backward) for case in (call, _larger(call)))
                rows.append([forward.name, *(f"{worker.ask(_scratch, case) / 2**20:.2f}" for case in sized)])
    larger = f"At {_MORE} times the batch"
    return table(["Scratch in MiB of", "Forward", larger, "Gradient", larger], rows)


def targets() -> dict[str, str]:
    """Markdown tables, by name."""
    return {"first calls": first_calls(), "scratch": scratch()}
