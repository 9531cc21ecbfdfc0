"""Every built-in op and gradient on random shapes, in a sample that covers every way to call it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from .case import WAYS, Case, Shape
from .cases import ACTIVATIONS, BATCH_NORMS, HALVES, LAYOUTS, batch_norm, gradient, layer_norm
from .draws import SIZES, Draw

_FLOATS = ("float32", "float32", "float32", "float64", *HALVES)
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_COMPLEX = ("complex64", "complex128")
_OTHER_DTYPES = {
    "relu": _INTEGERS,
    "relu6": _INTEGERS,
    "assign": (*_INTEGERS, *_COMPLEX, "bool"),
    "assign_add": (*_INTEGERS, *_COMPLEX),
    "assign_sub": (*_INTEGERS, *_COMPLEX),
    "max_pool2d": ("int8", "uint8"),
}
_SIDES = {0: (1, 1), 1: (8, 8000), 2: (5, 200), 3: (4, 48)}  # by the number of spatial axes
_FUSED = ("relu", "relu6", "leaky_relu", "elu", "silu", "hardswish", "gelu")
_CONSTANTS = ("w", "bias", "scale", "offset", "mean", "variance")

# Draws shapes for choices that are already made, so that refusing a size favours none of the choices.
Shapes = Callable[[], Case]


class Kind(NamedTuple):
    op: str
    choose: Callable[[Draw, str], Shapes]
    has_layouts: bool = False
    has_gradient: bool = True


def _image(draw: Draw, rank: int) -> Shape:
    return (draw.between(1, 64), draw.between(3, 320), *(draw.between(*_SIDES[rank]) for _ in range(rank)))


def _any_shape(draw: Draw, rank: int) -> Shape:
    longest = round(3e7 ** (1 / rank)) * (1 if rank == 1 else 3)
    return tuple(draw.between(2, longest) for _ in range(rank))


def _rows(draw: Draw, rank: int) -> Shape:
    return (
        *(draw.between(1, round(1e5 ** (1 / (rank - 1)))) for _ in range(rank - 1)),
        draw.between(8, 8000),
    )


def _stated(**attrs: tuple[int, int]) -> dict[str, int]:
    """Of pairs of a value and its default, the values that have to be given."""
    return {key: value for key, (value, default) in attrs.items() if value != default}


def _activation(attrs: dict[str, Any], draw: Draw, op: str) -> Shapes:
    rank = draw.deal("any rank", range(1, 6))
    return lambda: Case("activation", op, {"x": _any_shape(draw, rank)}, attrs)


def _assign(draw: Draw, op: str) -> Shapes:
    rank = draw.deal("any rank", range(1, 6))
    return lambda: Case("assign", op, dict.fromkeys(("ref", "value"), _any_shape(draw, rank)))


def _batch_norm(draw: Draw, op: str) -> Shapes:
    rank = draw.deal("norm rank", range(4))
    if rank == 0:
        return lambda: batch_norm(op, (draw.between(4, 30000), draw.between(3, 2000)), "NCHW")
    return lambda: batch_norm(op, _image(draw, rank), "NCHW")


def _pool(rank: int, draw: Draw, op: str) -> Shapes:
    window, stride, padding = draw.deal(
        "pool", [(2, 2, 0), (2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (3, 3, 0), (4, 4, 0), (5, 2, 2)]
    )
    attrs = {"window": window} | _stated(stride=(stride, window), padding=(padding, 0))
    return lambda: Case("pool", op, {"x": _image(draw, rank)}, attrs)


def _convolution(rank: int, draw: Draw, op: str) -> Shapes:
    is_transposed = "transpose" in op
    if is_transposed:
        window, stride, dilation = draw.deal("transposed", [(2, 2, 1), (3, 2, 1), (4, 2, 1), (3, 1, 1)])
    else:
        windows = [(1, 1, 1), (3, 1, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 1, 1), (5, 2, 1)]
        window, stride, dilation = draw.deal("convolution", windows)
    grouping = draw.deal("groups", ["dense"] * 4 + ["grouped", "depthwise"]) if window > 1 else "dense"
    fused = {"activation": draw.deal("fused", _FUSED)} if op == "fused_conv2d" else {}
    has_residual = bool(fused) and draw.deal("residual", [False, True])

    def shapes() -> Case:
        batch, channels, *sides = _image(draw, rank)
        groups = {"dense": 1, "grouped": draw.between(2, 8), "depthwise": channels}[grouping]
        inputs, filters = (
            1 if grouping == "depthwise" else math.ceil(count / groups)
            for count in (channels, draw.between(4, 320))
        )
        w = (groups * inputs, filters) if is_transposed else (groups * filters, inputs)
        x, padding = (batch, groups * inputs, *sides), dilation * (window - 1) // 2
        attrs = _stated(stride=(stride, 1), padding=(padding, 0), dilation=(dilation, 1), groups=(groups, 1))
        operands = {"x": x, "w": (*w, *[window] * rank), "bias": (groups * filters,)}
        case = Case("conv", op, operands, fused | attrs)
        return replace(case, shapes=operands | {"residual": case.output_shape}) if has_residual else case

    return shapes


def _pad(draw: Draw, op: str) -> Shapes:
    rank, interior = draw.deal("pad rank", range(1, 6)), draw.deal("interior", [0, 0, 0, 1])
    padded = min(rank, draw.randint(1, 3))  # the last axes

    def amounts(low: int, high: int) -> tuple[int, ...]:
        return (0,) * (rank - padded) + tuple(draw.randint(low, high) for _ in range(padded))

    low, high, between = amounts(1, 3), amounts(0, 3), amounts(interior, interior)
    attrs = {"low": low, "high": high} | ({"interior": between} if interior else {})

    def shapes() -> Case:
        x = _any_shape(draw, rank)
        y = tuple(
            a + b + side + (side - 1) * gap for a, b, side, gap in zip(low, high, x, between, strict=True)
        )
        return Case("movement", op, {"x": x}, attrs, output=y)

    return shapes


def _reorder(draw: Draw, op: str) -> Shapes:
    rank, block = draw.deal("reorder rank", range(1, 4)), draw.deal("block", [8, 16])

    def shapes() -> Case:
        batch, channels, *sides = first = _image(draw, rank)
        last, blocked = (batch, *sides, channels), (batch, math.ceil(channels / block), *sides, block)
        x, y, attrs = {
            "to_channels_last": (first, last, {}),
            "to_channels_first": (last, first, {}),
            "to_blocked": (first, blocked, {"block": block}),
            "from_blocked": (blocked, first, {"channels": channels}),
        }[op]
        return Case("movement", op, {"x": x}, attrs, output=y)

    return shapes


def _linear(draw: Draw, op: str) -> Shapes:
    rank = draw.deal("rows rank", [2, 3])

    def shapes() -> Case:
        x, outputs = _rows(draw, rank), draw.between(4, 4000)
        return Case("linear", op, {"x": x, "w": (outputs, x[-1]), "bias": (outputs,)})

    return shapes


def _softmax(draw: Draw, op: str) -> Shapes:
    rank = draw.deal("softmax rank", [2, 3, 4])
    if rank == 4:
        return lambda: Case("softmax", op, {"x": _image(draw, 2)}, {"axis": 1})
    return lambda: Case("softmax", op, {"x": _rows(draw, rank)})


def _layer_norm(draw: Draw, op: str) -> Shapes:
    rank = draw.deal("rows rank", [2, 3])
    return lambda: layer_norm(_rows(draw, rank))


_REORDERS = ("to_channels_last", "to_channels_first", "to_blocked", "from_blocked")
_WINDOWS = {
    "max_pool{}d": _pool,
    "max_pool{}d_with_argmax": _pool,
    "avg_pool{}d": _pool,
    "conv{}d": _convolution,
    "conv_transpose{}d": _convolution,
}
KINDS = [
    *(Kind(op, partial(_activation, attrs)) for op, attrs in ACTIVATIONS),
    *(Kind(op, _assign, has_gradient=False) for op in ("assign", "assign_add", "assign_sub")),
    *(Kind(op, _batch_norm, has_layouts=True) for op in BATCH_NORMS),
    *(
        Kind(op.format(rank), partial(choose, rank), has_layouts=True)
        for op, choose in _WINDOWS.items()
        for rank in (1, 2, 3)
    ),
    Kind("fused_conv2d", partial(_convolution, 2), has_layouts=True),
    Kind("pad", _pad),
    *(Kind(op, _reorder, has_gradient=False) for op in _REORDERS),
    Kind("linear", _linear),
    Kind("softmax", _softmax),
    Kind("layer_norm", _layer_norm),
]


def _way(draw: Draw, kind: Kind, is_gradient: bool) -> str:
    if kind.choose is _assign:  # which has no output, and nothing of JAX's to write to
        return draw.deal("way to update", ["plain", "prepared", "torch"])
    return draw.deal(f"way {is_gradient}", [way for way in WAYS if is_gradient or way != "vjp"])


def _case(draw: Draw, kind: Kind, is_gradient: bool, dtype: str, way: str) -> Case:
    shapes = kind.choose(draw, kind.op)
    layout = draw.deal("layout", LAYOUTS) if kind.has_layouts else None

    def candidate() -> Case:
        case = shapes()
        case = replace(case, family=f"survey_{case.family}", dtype=dtype, layout=layout, way=way)
        if is_gradient:
            return replace(
                gradient(case), without_argmax=kind.op.startswith("max") and "argmax" not in kind.op
            )
        binds = way == "prepared" and kind.op != "fused_batch_norm"  # which trains, so nothing is constant
        return replace(case, constants=tuple(key for key in case.shapes if binds and key in _CONSTANTS))

    return draw.sized(draw.deal("size", list(SIZES)), candidate)


def survey_cases(seed: int, passes: int) -> Iterator[Case]:
    """Each pass has every op and every gradient once. The dtypes that few ops take come once in all."""
    draw = Draw(seed)
    for dtype in _OTHER_DTYPES["assign"]:
        kind = draw.choice([kind for kind in KINDS if dtype in _OTHER_DTYPES.get(kind.op, ())])
        yield _case(draw, kind, False, dtype, "plain")
    for kind in KINDS * passes:
        for is_gradient in (False, True)[: 1 + kind.has_gradient]:
            yield _case(draw, kind, is_gradient, draw.deal("dtype", _FLOATS), _way(draw, kind, is_gradient))
