"""The JAX primitive that every traced call is: its shapes, its rule for `vmap`, and its lowering."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ...calls.arguments import Opened
from ...calls.arrays import ALIGNED, JAX, Outlined
from ...calls.plans import Plan
from ...dtypes import dtype_named, kind_of_number
from ...shapes.binding import Binding
from ...undisturbed import undisturbed
from ..batching import fold
from . import handler
from .framework import Primitive, ad, batching, jax, jnp, mlir

if TYPE_CHECKING:
    from ...calls.dispatch import Dispatcher


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """All of a call but its operands. Among `inputs`, an outline stands for each of those."""

    op: "Dispatcher"
    inputs: Sequence[Any]
    settings: Sequence[Any]

    def __repr__(self) -> str:
        return self.op.signature.name

    @property
    def operands(self) -> list[int]:
        return [index for index, value in enumerate(self.inputs) if isinstance(value, Outlined)]

    def binding(self) -> Binding:
        return self.op.predict(self.inputs, self.settings)[0]

    def results(self) -> dict[int, Outlined]:
        """The outputs that are wanted, by position."""
        binding = self.binding()
        outlines = (Outlined.of(binding, output.name, "cpu") for output in self.op.signature.outputs)
        return {position: outline for position, outline in enumerate(outlines) if outline}

    def filled(self, operands: Sequence[Any]) -> list[Any]:
        inputs = list(self.inputs)
        for index, operand in zip(self.operands, operands, strict=True):
            inputs[index] = operand
        return inputs

    def on_host(self, *operands: Any) -> list[Any]:
        """The results as ndarrays, of the dtypes that JAX has."""
        views = [
            np.asarray(x, self.inputs[index].dtype) for index, x in zip(self.operands, operands, strict=True)
        ]
        outputs = on_views(self.op, self.filled(views), self.settings)
        return [np.asarray(y, jax.dtypes.canonicalize_dtype(y.dtype)) for y in outputs if y is not None]


def opened_views(op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> Opened:
    """For a call on ndarrays whose results are aligned, so that JAX can take them without a copy."""
    form = op.results(settings)
    return op.arguments.open([*inputs, *form.spread(None)], form)._replace(adapter=ALIGNED)


def on_views(op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> list[Any]:
    opened = opened_views(op, inputs, settings)
    return op.execute(op.plan(opened, settings, op.results(settings)), opened.views, opened, settings)


def beside(array: Any, result: np.ndarray[Any, Any]) -> Any:
    """A result on the device of an input."""
    devices = array.devices() if getattr(array, "committed", False) else ()
    if len(devices) == 1:
        return jax.device_put(result, *devices)
    return JAX.close(result)


primitive = Primitive("opsmith")
primitive.multiple_results = True


def _evaluate(*operands: Any, call: Call) -> list[Any]:
    return [beside(operands[0], result) for result in call.on_host(*operands)]


def _types(*operands: Any, call: Call) -> list[Any]:
    first, types = operands[0], []
    for result in call.results().values():
        whole = first.sharding.update(spec=jax.sharding.PartitionSpec(*[None] * len(result.shape)))
        dtype = jax.dtypes.canonicalize_dtype(result.dtype)
        types.append(first.update(shape=result.shape, dtype=dtype, weak_type=False, sharding=whole))
    return types


def _refuse_tangents(*_: Any, call: Call) -> Any:
    raise NotImplementedError(f"{call}: forward-mode differentiation is not supported, only reverse mode")


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, call: Call
) -> tuple[list[Any], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    operands = [
        x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True)
    ]
    batched = [index for index, axis in zip(call.operands, axes, strict=True) if axis is not None]
    inputs = call.filled(operands)
    if folded := fold(call.op, call.inputs, call.settings, batched, size):
        whole = replace(call, inputs=folded.inputs, settings=folded.settings)
        arrays = [folded.array(index, inputs[index], jnp.broadcast_to) for index in call.operands]
        pairs = zip(primitive.bind(*arrays, call=whole), call.results().values(), strict=True)
        results = [result.reshape(size, *outline.shape) for result, outline in pairs]
    else:

        def one(elements: dict[int, Any]) -> Any:
            return primitive.bind(*(elements.get(index, inputs[index]) for index in call.operands), call=call)

        results = jax.lax.map(one, {index: inputs[index] for index in batched})
    return results, [0] * len(results)


def _lower(context: Any, *operands: Any, call: Call) -> Any:
    """To the native handler; or to a callback, if the plan has steps in Python or dtypes that JAX lacks."""
    results = call.results()
    outlines = [*(call.inputs[index] for index in call.operands), *results.values()]
    types = [*context.avals_in, *context.avals_out]
    is_exact = all(found.dtype == outline.dtype for found, outline in zip(types, outlines, strict=True))
    if (
        is_exact
        and (words := _attribute(call, list(results), context.module_context.add_keepalive)) is not None
    ):
        return jax.ffi.ffi_lowering(_target())(context, *operands, call=words)

    def callback(*arrays: Any) -> Any:
        shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in context.avals_out]
        return jax.pure_callback(call.on_host, shapes, *arrays)

    return mlir.lower_fun(callback, multiple_results=True)(context, *operands)


def _attribute(call: Call, results: Sequence[int], keep_alive: Any) -> Any:
    op, binding, inputs = call.op, call.binding(), []
    for argument, value in zip(op.signature.inputs, call.inputs, strict=True):
        if kind_of_number(value):
            value = np.array(value, dtype_named(binding.dtypes[argument.name]))
        inputs.append(value.dense() if isinstance(value, Outlined) else value)
    plan = op.plan(opened_views(op, inputs, call.settings), call.settings, op.results(call.settings))
    if not isinstance(plan, Plan) or not isinstance(
        script := getattr(plan.executable, "__self__", None), np.ndarray
    ):
        return None
    constants = {slot: value for slot, value in enumerate(inputs) if isinstance(value, np.ndarray)}
    keep_alive((plan, constants))
    first_real = len(inputs) + len(op.signature.outputs)
    fixed: dict[int, int | float] = {slot: array.ctypes.data for slot, array in constants.items()}
    fixed |= {slot: float(call.settings[index]) for slot, index in enumerate(op.reals, first_real)}
    return handler.attribute(script.ctypes.data, call.operands, [len(inputs) + at for at in results], fixed)


@cache
def _target() -> str:
    """Its name is this process's own, as the attribute holds addresses that mean nothing in another."""
    name = f"opsmith_{os.urandom(8).hex()}"
    with undisturbed():
        jax.ffi.register_ffi_target(
            name, jax.ffi.pycapsule(ctypes.c_void_p(handler.address())), platform="cpu"
        )
    return name


primitive.def_impl(_evaluate)
primitive.def_abstract_eval(_types)
ad.primitive_jvps[primitive] = _refuse_tangents
batching.primitive_batchers[primitive] = _batched
mlir.register_lowering(primitive, _lower, platform="cpu")
