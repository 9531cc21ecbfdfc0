"""Runs a call on JAX's arrays at once, on NumPy's views of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...calls import keys
from ...calls.arrays import JAX, adapter_of, first_array, is_jax, is_torch
from ...calls.plans import Plan
from ...calls.results import Results
from ...dtypes import dtype_named
from .framework import jax, xla_client
from .primitive import beside, on_views, opened_views

if TYPE_CHECKING:
    from ...calls.dispatch import Dispatcher
    from ...calls.misses import Miss


def run(
    op: "Dispatcher", arrays: Sequence[Any], settings: Sequence[Any], results: Results, miss: "Miss | None"
) -> list[Any]:
    """As `op.run`."""
    first, inputs = first_array(arrays), arrays[: op.arguments.input_count]
    is_written = any(arrays[index] is not None for index in op.arguments.written)
    if is_written or not is_jax(first) or not all(map(_is_readable, filter(is_jax, arrays))):
        return op.run(arrays, settings, results)
    keys.accept_outlined(type(first), _outline)
    views = [np.asarray(x, needed_dtype(op, i, x)) if is_jax(x) else x for i, x in enumerate(inputs)]
    outputs = on_views(op, views, settings)
    if miss and isinstance(first.device, jax.Device) and not any(map(is_torch, inputs)):
        _leave_shortcut(miss, inputs, views, outputs)
    return [y if y is None else beside(first, y) for y in outputs]


def needed_dtype(op: "Dispatcher", index: int, array: Any) -> Any:
    """Without `jax_enable_x64` an array has 32 bits at most, so those serve where the op insists on 64."""
    declared = op.signature.inputs[index].dtype
    allowed = op.signature.dtypes.get(declared, (declared,))
    if array.dtype.itemsize >= 4 and declared not in op.signature.wide and array.dtype.name not in allowed:
        for dtype in map(dtype_named, allowed):
            if jax.dtypes.canonicalize_dtype(dtype) == array.dtype:
                return dtype
    return array.dtype


def _is_readable(array: Any) -> bool:
    return isinstance(array.dtype, np.dtype) and adapter_of(array) is JAX


def _outline(array: Any) -> tuple[Any, ...]:
    """A device lasts as long as its process. An array that several share has a sharding in its place."""
    aval, device = array.aval, array.device
    place = id(device) if isinstance(device, jax.Device) else Ellipsis  # which has no key
    return aval.shape, aval.dtype.num, place, array.committed, jax.config.jax_enable_x64


def _leave_shortcut(
    miss: "Miss", inputs: Sequence[Any], views: Sequence[Any], outputs: Sequence[Any]
) -> None:
    op, first = miss.op, first_array(inputs)
    plan = op.plan(opened_views(op, views, miss.settings), miss.settings, op.results(miss.settings))
    try:
        wrappers = [None if y is None else _wrapper(first, y) for y in outputs]
    except (AttributeError, TypeError):  # JAX does not promise that function
        return
    if isinstance(plan, Plan) and plan.run:
        steps, later, settings = miss.begin()
        for index, (array, view) in enumerate(zip(inputs, views, strict=True)):
            later[index] = steps.call(np.asarray, later[index], view.dtype) if is_jax(array) else later[index]
        made = [steps.call(new) for new in plan.allocators]
        steps.call(
            plan.run, *plan.kept(later), *made, *(settings[index] for index in op.reals), must_hold=True
        )
        place = (first.device,), first.committed
        miss.finish(
            steps, [wrap and steps.call(wrap, (y,), *place) for wrap, y in zip(wrappers, made, strict=True)]
        )


def _wrapper(first: Any, like: np.ndarray[Any, Any]) -> Callable[..., Any]:
    """What `jax.device_put` comes down to, in a twentieth of its time."""
    aval = jax.core.ShapedArray(like.shape, jax.dtypes.canonicalize_dtype(like.dtype))
    wrap = partial(xla_client.batched_device_put, aval, first.sharding)
    wrap((like,), (first.device,), first.committed)
    return wrap
