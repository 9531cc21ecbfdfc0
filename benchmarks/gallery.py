"""The ops of examples/gallery and their gradients, on random shapes. They stand for users' own ops."""

import math
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .case import Case, Shape, Uniform
from .cases import LAYOUTS, gradient
from .draws import Draw

_ROOT = Path(__file__).parents[1]
PACKAGE = _ROOT / "build" / "gallery_ops"
_NO_GRADIENT = ("life", "adamw_step", "sparse_descent", "add_to_histogram")
_MOST_TERMS = 1 << 25  # of a reduction that eager PyTorch has to hold in memory


def generate(ops: Iterable[str]) -> None:
    options = ["--specs", _ROOT / "examples" / "gallery", "--out", PACKAGE]
    command = [sys.executable, "-m", "opsmith", "generate", *options, "--only", *sorted(set(ops))]
    subprocess.run(command, cwd=_ROOT, stdout=sys.stderr, check=True)


def _case(shapes: dict[str, Shape], attrs: dict[str, Any] | None = None, **fields: Any) -> Case:
    return Case("gallery", "", shapes, attrs or {}, **fields)


def _image(draw: Draw) -> Shape:
    return draw.between(1, 32), draw.between(3, 256), draw.between(8, 160), draw.between(8, 160)


def _planes(draw: Draw) -> Shape:
    return draw.between(1, 32), draw.between(16, 2000), draw.between(16, 2000)


def _pairs(draw: Draw) -> Shape:
    """Rows on either side, and features."""
    while (
        math.prod(sizes := (draw.between(16, 8000), draw.between(8, 500), draw.between(3, 256))) > _MOST_TERMS
    ):
        pass
    return sizes


def _manhattan_distances(draw: Draw) -> Case:
    n, m, d = _pairs(draw)
    return _case({"a": (n, d), "b": (m, d)}, output=(n, m), operations=3 * n * m * d)


def _nearest_centroid(draw: Draw) -> Case:
    n, k, d = _pairs(draw)
    return _case({"points": (n, d), "centroids": (k, d)}, output=(n,), operations=3 * n * k * d)


def _min_plus(draw: Draw) -> Case:
    m, n, k = _pairs(draw)
    return _case({"a": (m, k), "b": (k, n)}, output=(m, n), operations=2 * m * n * k)


def _cross_entropy(draw: Draw) -> Case:
    rows, classes = draw.between(8, 8000), draw.between(10, 32000)
    labels = {"labels": Uniform("int64", 0, classes)}
    return _case({"logits": (rows, classes), "labels": (rows,)}, uniform=labels, output=())


def _huber_loss(draw: Draw) -> Case:
    return _case(dict.fromkeys(("prediction", "target"), _image(draw)), output=())


def _add_rms_norm(draw: Draw) -> Case:
    x = (draw.between(1, 8000), draw.between(64, 4096))
    return _case({"x": x, "scale": x[1:], "residual": x})


def _group_norm_silu(draw: Draw) -> Case:
    (batch, channels, *sides), groups = _image(draw), draw.choice([4, 8, 32])
    features = (groups * math.ceil(channels / groups),)
    shapes = {"x": (batch, *features, *sides), "scale": features, "offset": features}
    return _case(shapes, {"groups": groups}, layout=draw.choice(LAYOUTS))


def _local_response_norm(draw: Draw) -> Case:
    return _case({"x": _image(draw)})


def _upsample_nearest(draw: Draw) -> Case:
    batch, channels, height, width = x = _image(draw)
    return _case({"x": x}, layout=draw.choice(LAYOUTS), output=(batch, channels, 2 * height, 2 * width))


def _resize_bilinear(draw: Draw) -> Case:
    x, factor = _image(draw), draw.between(50, 250) / 100
    height, width = (round(side * factor) for side in x[2:])
    return _case({"x": x}, {"height": height, "width": width}, output=(*x[:2], height, width))


def _pixel_shuffle(draw: Draw) -> Case:
    (batch, channels, height, width), factor = _image(draw), draw.choice([2, 2, 3, 4])
    x, y = (batch, channels * factor**2, height, width), (batch, channels, height * factor, width * factor)
    return _case({"x": x}, {"factor": factor}, output=y)


def _interpolate(draw: Draw) -> Case:
    rows, length, count = draw.between(2, 4000), draw.between(16, 8000), draw.between(16, 8000)
    position = {"position": Uniform("float32", -1, length)}
    return _case({"x": (rows, length), "position": (rows, count)}, uniform=position, output=(rows, count))


def _masked_mean(draw: Draw) -> Case:
    n, length, d = draw.between(1, 128), draw.between(8, 512), draw.between(32, 1024)
    mask = {"mask": Uniform("bool", 0, 4)}  # keeps three in four
    return _case({"x": (n, length, d), "mask": (n, length)}, uniform=mask, output=(n, d))


def _heads(draw: Draw) -> Shape:
    return draw.between(1, 16), draw.between(2, 16), draw.between(16, 1024), draw.choice([32, 64, 80, 128])


def _attention(draw: Draw) -> Case:
    shape, attrs = _heads(draw), draw.choice([{}, {"causal": True}])
    shapes = dict.fromkeys(("query", "key", "value"), shape)
    return _case(shapes, attrs, operations=4 * math.prod(shape) * shape[2])


def _rotary_embedding(draw: Draw) -> Case:
    return _case({"x": _heads(draw)})


def _swiglu(draw: Draw) -> Case:
    rows, c = draw.between(1, 1000), draw.between(32, 1024)
    k = draw.between(2 * c, 4 * c)
    return _case(
        {"x": (rows, c), "gate": (k, c), "up": (k, c)}, output=(rows, k), operations=4 * rows * c * k
    )


def _causal_filter(draw: Draw) -> Case:
    x, taps = (draw.between(1, 16), draw.between(4, 1024), draw.between(64, 8000)), draw.between(3, 32)
    return _case({"x": x, "taps": (x[1], taps)}, operations=2 * math.prod(x) * taps)


def _autocorrelation(draw: Draw) -> Case:
    rows, length, lags = draw.between(1, 1000), draw.between(200, 50000), draw.between(8, 128)
    return _case(
        {"x": (rows, length)}, {"lags": lags}, output=(rows, lags), operations=2 * rows * length * lags
    )


def _spectrogram(draw: Draw) -> Case:
    rows, length, window = (
        draw.between(1, 32),
        draw.between(1000, 160000),
        draw.choice([32, 64, 128, 200, 400]),
    )
    hop = window // draw.choice([2, 4])
    power = (rows, (length - window) // hop + 1, window // 2 + 1)
    shapes = {"x": (rows, length), "window": (window,)}
    return _case(shapes, {"hop": hop}, output=power, operations=4 * math.prod(power) * window)


def _diffuse(draw: Draw) -> Case:
    return _case({"u": _planes(draw)})


def _life(draw: Draw) -> Case:
    return _case({"alive": (draw.between(32, 8000), draw.between(32, 8000))}, dtype="bool")


def _dilate(draw: Draw) -> Case:
    x, side = _planes(draw), draw.choice([3, 3, 5])
    return _case({"x": x, "element": (side, side)}, operations=2 * math.prod(x) * side**2)


def _adamw_step(draw: Draw) -> Case:
    weight = (draw.between(16, 4096), draw.between(16, 4096))
    shapes = dict.fromkeys(("weight", "mean", "square", "gradient"), weight) | {"step": ()}
    return _case(shapes, uniform={"square": Uniform("float32", 0.5, 1.5), "step": Uniform("int64", 10, 11)})


def _table(draw: Draw) -> Shape:
    return draw.between(100, 200_000), draw.between(16, 256)


def _embedding_bag(draw: Draw) -> Case:
    table, length = _table(draw), draw.between(2, 64)
    ids = (math.ceil(draw.between(table[0] // 4, 2 * table[0]) / length), length)
    shapes, uniform = {"table": table, "ids": ids, "weights": ids}, {"ids": Uniform("int64", 0, table[0])}
    return _case(shapes, uniform=uniform, output=(ids[0], table[1]))


def _sparse_descent(draw: Draw) -> Case:
    table = _table(draw)
    count = draw.between(table[0] // 4, 2 * table[0])
    shapes = {"table": table, "ids": (count,), "gradient": (count, table[1])}
    return _case(shapes, uniform={"ids": Uniform("int32", 0, table[0])})


def _add_to_histogram(draw: Draw) -> Case:
    shapes = {"counts": (draw.between(16, 1024),), "x": _image(draw)}
    return _case(shapes, {"low": -3, "high": 3}, uniform={"counts": Uniform("int64", 0, 1)})


SHAPES: dict[str, Callable[[Draw], Case]] = {
    shapes.__name__.removeprefix("_"): shapes
    for shapes in (
        *(_manhattan_distances, _nearest_centroid, _min_plus, _cross_entropy, _huber_loss),
        *(_add_rms_norm, _group_norm_silu, _local_response_norm),
        *(_upsample_nearest, _resize_bilinear, _pixel_shuffle, _interpolate),
        *(_masked_mean, _attention, _rotary_embedding, _swiglu),
        *(_causal_filter, _autocorrelation, _spectrogram, _diffuse, _life, _dilate),
        *(_adamw_step, _embedding_bag, _sparse_descent, _add_to_histogram),
    )
}
# Eager PyTorch would need gigabytes for a memory-sized one of these.
_SMALLER_ONLY = (_manhattan_distances, _nearest_centroid, _min_plus, _dilate)


def gallery_cases(seed: int) -> Iterator[Case]:
    """Each op and gradient twice: on a small shape, and on a large one."""
    for op, shapes in SHAPES.items():
        draw = Draw(f"{seed} {op}")
        large = "cached" if shapes in _SMALLER_ONLY else draw.choice(["cached", "memory"])
        for size in "small", large:
            case = replace(draw.sized(size, partial(shapes, draw)), op=op)
            yield case
            if op not in _NO_GRADIENT:
                yield gradient(case)
