"""How memory grows over a million calls with changing shapes, and time and memory at ten times the size."""

import argparse
import contextlib
import gc
import random
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import psutil

from opsmith import ops
from opsmith.timing import seconds_per_call

from .report import duration, table

_CALLS_PER_SHAPE, _READINGS = 25, 10
_MORE = 10


def _ones(*shape: int) -> np.ndarray[Any, Any]:
    return np.ones(shape, np.float32)


def _refused(x: Any) -> None:
    with contextlib.suppress(ValueError):
        ops.max_pool2d(x, window=0)


def _calls_with_new_shapes(rng: random.Random) -> Iterator[Callable[[], object]]:
    convolve = ops.conv2d.prepare(w=_ones(16, 16, 3, 3), padding=1)
    project = ops.linear.prepare(w=_ones(24, 16))
    while True:
        batch, channels, height, width = (rng.randint(1, most) for most in (3, 16, 24, 24))
        x, features = _ones(batch, channels, height + 1, width + 1), _ones(channels)
        yield partial(ops.leaky_relu, x, alpha=rng.random())
        yield partial(ops.softmax, x[..., ::-1], out=x)
        yield partial(ops.batch_norm_training, x, features, features)
        yield partial(ops.max_pool2d.prepare(window=2), x)
        yield partial(ops.relu.vjp(x)[1], x)
        yield partial(ops.assign_add, ops.Variable(x), _ones(*x.shape))
        yield partial(_refused, x)
        yield partial(project, _ones(batch * channels, height, 16))
        yield partial(convolve, _ones(batch, 16, height, width))


def memory_over_calls(count: int) -> str:
    """The process's resident memory as the calls go by."""
    calls, rows = _calls_with_new_shapes(random.Random(0)), []
    for reading in range(1, _READINGS + 1):
        for _ in range(count // _READINGS // _CALLS_PER_SHAPE):
            call = next(calls)
            for _ in range(_CALLS_PER_SHAPE):
                call()
        gc.collect()
        resident = psutil.Process().memory_info().rss
        rows.append([f"{reading * count // _READINGS:,}", f"{resident / 2**20:.1f} MiB"])
    return table(["Calls", "Resident memory"], rows)


def _normal(*shape: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _image(N: int, C: int, H: int) -> np.ndarray[Any, Any]:
    return _normal(N, C, H, 56)


def _norm(function: Callable[..., object], arrays: int, N: int, C: int, H: int) -> Callable[[], object]:
    return partial(function, *[_image(N, C, H)] * arrays, _ones(C), _ones(C))


def _convolution(function: Callable[..., object], N: int, C: int, H: int) -> Callable[[], object]:
    dy = [_image(N, 64, H)] if function is ops.conv2d_grad else []
    return partial(function, *dy, _image(N, C, H), _normal(64, C, 3, 3), padding=1)


_USUAL: Mapping[str, int] = {"N": 8, "C": 64, "H": 56}
_SIZED: Mapping[str, Callable[..., Callable[[], object]]] = {
    "NumPy's copy": lambda **sizes: _image(**sizes).copy,  # which shows the cost of leaving the cache
    "gelu": lambda **sizes: partial(ops.gelu, _image(**sizes)),
    "softmax": lambda **sizes: partial(ops.softmax, _image(**sizes), axis=1),
    "batch_norm_training": partial(_norm, ops.batch_norm_training, 1),
    "batch_norm_training_grad": partial(_norm, ops.batch_norm_training_grad, 2),
    "max_pool2d": lambda **sizes: partial(ops.max_pool2d, _image(**sizes), window=3, stride=2),
    "conv2d": partial(_convolution, ops.conv2d),
    "conv2d_grad": partial(_convolution, ops.conv2d_grad),
}


def _cost(call: Callable[[], object]) -> tuple[float, int]:
    """Seconds, and the peak of the bytes allocated, results included."""
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds_per_call(call, 0.05), peak


def at_ten_times_the_size() -> str:
    rows = []
    for name, make in _SIZED.items():
        seconds, peak = _cost(make(**_USUAL))
        larger = [_cost(make(**{**_USUAL, axis: _MORE * size})) for axis, size in _USUAL.items()]
        ratios = [f"{more / seconds:.1f}, {most / peak:.1f}" for more, most in larger]
        rows.append([name, duration(seconds), f"{peak / 2**20:.1f} MiB", *ratios])
    sizes = "x".join(map(str, [*_USUAL.values(), 56]))
    return table(
        [f"At {sizes}", "Time", "Memory", *(f"Ratios at {_MORE} times {axis}" for axis in _USUAL)], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["calls", "size"])
    parser.add_argument("--calls", type=int, default=1_000_000)
    options = parser.parse_args()
    print(memory_over_calls(options.calls) if options.what == "calls" else at_ten_times_the_size())
