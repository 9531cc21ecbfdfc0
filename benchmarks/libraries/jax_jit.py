"""JAX under `jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..case import Case, Shape
from . import Call

jax.config.update("jax_enable_x64", True)

_EPSILON = 1e-5
_ASSIGNS: dict[str, Callable[..., Array]] = {
    "assign": lambda ref, value: ref.at[...].set(value),
    "assign_add": jnp.add,
    "assign_sub": jnp.subtract,
}


def _batch_norm(case: Case, x: Array, scale: Array, offset: Array, **rest: Array) -> tuple[Array, ...]:
    axis = x.ndim - 1 if case.layout == "NHWC" else 1
    others = tuple(other for other in range(x.ndim) if other != axis)
    spread, wide = partial(jnp.expand_dims, axis=others), x.astype(scale.dtype)
    mean, variance = (
        (rest["mean"], rest["variance"]) if "mean" in rest else (wide.mean(others), wide.var(others))
    )
    y = (wide - spread(mean)) * spread(lax.rsqrt(variance + _EPSILON) * scale) + spread(offset)
    if case.op == "fused_batch_norm":
        y = jax.nn.relu(y + rest["side_input"])
        mean, variance = (
            0.9 * rest["running_mean"] + 0.1 * mean,
            0.9 * rest["running_variance"] + 0.1 * variance,
        )
    return (y.astype(x.dtype),) if "mean" in rest else (y.astype(x.dtype), mean, variance)


def _layer_norm(x: Array, scale: Array, offset: Array) -> Array:
    wide = x.astype(scale.dtype)
    normal = (wide - wide.mean(-1, keepdims=True)) * lax.rsqrt(wide.var(-1, keepdims=True) + _EPSILON)
    return (normal * scale + offset).astype(x.dtype)


def _pool(case: Case, x: Array) -> Array:
    def per_axis(spatial: Any, other: Any) -> list[Any]:
        return [spatial if axis >= 2 else other for axis in case.axes("x", x.ndim)]

    window, stride, padding, _ = case.geometry
    geometry = (
        per_axis(window, 1),
        per_axis(stride, 1),
        per_axis((padding,) * 2, (0, 0)),
    )
    if case.op.startswith("max"):
        least = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
        return jnp.asarray(lax.reduce_window(x, np.array(least, x.dtype), lax.max, *geometry))
    plane = [
        length if is_spatial else 1 for length, is_spatial in zip(x.shape, per_axis(True, False), strict=True)
    ]
    with jax.ensure_compile_time_eval():
        share = 1 / lax.reduce_window(jnp.ones(plane, x.dtype), 0.0, lax.add, *geometry)
    return jnp.asarray(lax.reduce_window(x, 0.0, lax.add, *geometry) * share)


def _convolution(case: Case, x: Array, w: Array, bias: Array, *residual: Array) -> Array:
    (window, stride, padding, dilation), groups = case.geometry, case.attrs.get("groups", 1)
    rank, spread = x.ndim - 2, 1
    if case.is_transposed:
        stride, spread, padding = 1, stride, window - 1 - padding
        w = _transposed_filter(case, w, groups)
    images, filters = (tuple(np.argsort(case.axes(key, x.ndim)).tolist()) for key in "xw")
    y = lax.conv_general_dilated(
        x,
        w,
        (stride,) * rank,
        [(padding, padding)] * rank,
        (spread,) * rank,
        (dilation,) * rank,
        lax.ConvDimensionNumbers(images, filters, images),
        groups,
    )
    y += bias if case.layout == "NHWC" else bias.reshape(-1, *[1] * rank)
    return _function(case.attrs.get("activation", "identity"))(sum(residual, y))


def _transposed_filter(case: Case, w: Array, groups: int) -> Array:
    """The filter of the convolution that a transposed one amounts to."""
    order = case.axes("w", w.ndim)
    inputs, filters, *window = case.shapes["w"]
    grouped = w.transpose(np.argsort(order)).reshape(groups, inputs // groups, filters, *window)
    swapped = grouped.swapaxes(1, 2).reshape(groups * filters, inputs // groups, *window)
    return jnp.flip(swapped, range(2, w.ndim)).transpose(order)


def _pad(x: Array, low: Shape, high: Shape, interior: Shape = ()) -> Array:
    return lax.pad(x, jnp.zeros((), x.dtype), list(zip(low, high, interior or [0] * x.ndim, strict=True)))


def _to_blocked(x: Array, block: int) -> Array:
    padded = jnp.pad(x, [(0, 0), (0, -x.shape[1] % block), *[(0, 0)] * (x.ndim - 2)])
    return jnp.moveaxis(padded.reshape(len(x), -1, block, *x.shape[2:]), 2, -1)


def _from_blocked(x: Array, channels: int) -> Array:
    return jnp.moveaxis(x, -1, 2).reshape(len(x), -1, *x.shape[2:-1])[:, :channels]


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "hardswish": jax.nn.hard_swish,
    "gelu": lambda x, approximate=None: jax.nn.gelu(x, bool(approximate)),
    "relu6": lambda x: jnp.clip(x, 0, 6),
    "layer_norm": _layer_norm,
    "linear": lambda x, w, bias: x @ w.T + bias,
    "pad": _pad,
    "to_channels_last": lambda x: jnp.moveaxis(x, 1, -1),
    "to_channels_first": lambda x: jnp.moveaxis(x, -1, 1),
    "to_blocked": _to_blocked,
    "from_blocked": _from_blocked,
}


def _function(op: str) -> Callable[..., Array]:
    return _FUNCTIONS.get(op) or getattr(jax.nn, op)


def _forward(case: Case, *inputs: Array) -> tuple[Array, ...]:
    if "batch_norm" in case.op:
        return _batch_norm(case, **dict(zip(case.shapes, inputs, strict=True)))
    if "conv" in case.op:
        return (_convolution(case, *inputs),)
    if "pool" in case.op:
        return (_pool(case, *inputs),)
    return (_function(case.op)(*inputs, **case.attrs),)


def _assignment(case: Case, ref: Array, value: Array) -> Call:
    update = jax.jit(_ASSIGNS[case.op], donate_argnums=0, keep_unused=True)

    def run() -> Array:
        nonlocal ref
        ref = update(ref, value).block_until_ready()
        return ref

    return Call(run, lambda result: [np.array(result)])


def _arrays(case: Case) -> dict[str, Array]:
    return {key: jax.device_put(array, may_alias=False) for key, array in case.inputs().items()}


def load(case: Case) -> Call | None:
    if case.op in _ASSIGNS:
        return _assignment(case, **_arrays(case))
    if case.op.endswith("argmax") and not case.gradient and case.called != "jax":
        return None  # its pools give no positions
    return jitted(case, partial(_forward, case))


def jitted(case: Case, forward: Callable[..., tuple[Array, ...]]) -> Call:
    """`forward`, which takes the inputs in order, or its backward pass."""

    def by_name(inputs: dict[str, Array]) -> tuple[Array, ...]:
        return forward(*(inputs[key] for key in case.shapes))

    inputs = _arrays(case)
    constants = {key: inputs.pop(key) for key in case.constants}
    function: Callable[..., tuple[Array, ...]]
    if case.gradient:

        def forward_pass(inputs: dict[str, Array]) -> Any:
            def first_output(*varied: Array) -> Array:
                return by_name(inputs | dict(zip(case.wrt, varied, strict=True)))[0]

            return jax.vjp(first_output, *(inputs[key] for key in case.wrt))

        _, pullback = jax.jit(forward_pass)(inputs)
        saved, structure = jax.tree.flatten(pullback)
        arguments = [jax.device_put(case.cotangent()), *saved]
        function = jax.jit(lambda dy, *saved: jax.tree.unflatten(structure, saved)(dy))
    else:
        arguments = list(inputs.values())
        function = jax.jit(lambda *arrays: by_name(dict(zip(inputs, arrays, strict=True)) | constants))

    def run() -> tuple[Array, ...]:
        results = function(*arguments)
        results[0].block_until_ready()  # one computation makes them all
        return results

    return Call(run, lambda results: [np.asarray(array) for array in results[: None if case.gradient else 1]])
