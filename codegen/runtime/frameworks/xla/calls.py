"""Makes a call on JAX's arrays part of what JAX is tracing, if it is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...calls.arrays import Outlined, adapter_of, is_jax, is_traced
from ...calls.results import Results
from ...dtypes import dtype_named, kind_of_number
from ..pullbacks import Pullback
from . import eager
from .framework import SymbolicZero, jax, jnp
from .primitive import Call, primitive

if TYPE_CHECKING:
    from ...calls.dispatch import Dispatcher
    from ...calls.misses import Miss


def run(
    op: "Dispatcher", arrays: Sequence[Any], settings: Sequence[Any], results: Results, miss: "Miss | None"
) -> list[Any]:
    """As `op.run`."""
    signature, count = op.signature, op.arguments.input_count
    if not any(map(is_traced, arrays)):
        return eager.run(op, arrays, settings, results, miss)
    for index in op.arguments.written:
        if arrays[index] is not None:
            name = signature.inputs[index].name if index < count else "out"
            reason = "JAX is tracing the call, and its arrays are immutable"
            raise TypeError(f"{signature.name}: `{name}` cannot be written in place: {reason}")
    call, operands = _outlined(op, arrays[:count], settings)
    return _differentiable(call)(*operands)  # type: ignore[no-any-return]


def _outlined(op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> tuple[Call, list[Any]]:
    """A call whose operands are all its arrays but the constants that a prepared op has packed."""
    names = op.arguments.input_names
    described = list(inputs)
    for index, (argument, value) in enumerate(zip(op.signature.inputs, inputs, strict=True)):
        if is_jax(value) and argument.is_scalar and value.weak_type and value.ndim == 0:
            described[index] = value.dtype.type(0).item()  # a Python number that went through `jit`
        elif is_jax(value):
            described[index] = Outlined(value.shape, eager.needed_dtype(op, index, value))
    binding, _ = op.predict(described, settings)
    if not all(
        isinstance(view, np.ndarray) and view.flags.c_contiguous for view in op.constants.views.values()
    ):
        op = op.origin

    static, operands = [], []
    for name, value in zip(names, inputs, strict=True):
        if value is None or kind_of_number(value) or isinstance(value, tuple | list):
            static.append(value)
        elif name in op.constants.views:
            static.append(op.constants.views[name])
        else:
            dtype = jax.dtypes.canonicalize_dtype(dtype_named(binding.dtypes[name]))
            array = value if is_jax(value) else adapter_of(value).open(value, False)
            operands.append(jnp.asarray(array, dtype))
            static.append(Outlined.of(binding, name, "cpu"))
    return Call(op, static, settings), _varying_alike(operands)


def _varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, makes each vary along every axis that any does, so that its gradient is summed."""
    axes = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    missing = [tuple(frozenset().union(*axes) - own) for own in axes]
    return [
        jax.lax.pcast(x, names, to="varying") if names else x
        for x, names in zip(operands, missing, strict=True)
    ]


def _differentiable(call: Call) -> Any:
    """A function of the operands that gives every output, or None for one that is not wanted."""

    def bind(*operands: Any) -> list[Any]:
        outputs = [None] * len(call.op.signature.outputs)
        for position, result in zip(call.results(), primitive.bind(*operands, call=call), strict=True):
            outputs[position] = result
        return outputs

    function = jax.custom_vjp(bind)

    def forward(*primals: Any) -> tuple[list[Any], Any]:
        operands = [primal.value for primal in primals]
        perturbed = [index for index, primal in zip(call.operands, primals, strict=True) if primal.perturbed]
        needs = [index in perturbed for index in range(len(call.inputs))]
        pullback, outputs = Pullback(call.op, call.inputs, call.settings, needs), function(*operands)
        kept, others = pullback.keep((*call.filled(operands), *outputs), tuple(call.settings))
        shardings = [jax.typeof(operand).sharding for operand in operands]

        def pull_back(arrays: tuple[Any, ...], cotangents: Sequence[Any]) -> tuple[Any, ...]:
            for position, reason in pullback.refusals:
                if not _is_zero(cotangents[position]):
                    raise TypeError(f"{reason}. Use jax.lax.stop_gradient on what needs no gradient.")
            dy = None if _is_zero(cotangents[0]) else jnp.asarray(cotangents[0])
            gradients = pullback.gradients(dy, arrays, others)
            return tuple(map(_sharded, (gradients[index] for index in call.operands), shardings))

        return outputs, jax.tree_util.Partial(pull_back, kept)

    function.defvjp(forward, lambda pull_back, cotangents: pull_back(cotangents), symbolic_zeros=True)
    return function


def _sharded(gradient: Any, sharding: Any) -> Any:
    """Results are whole, but where shardings are explicit a gradient must have that of its input."""
    is_split = gradient is not None and any(axis is not None for axis in sharding.spec)
    return jax.sharding.reshard(gradient, sharding) if is_split else gradient


def _is_zero(cotangent: Any) -> bool:
    return cotangent is None or isinstance(cotangent, SymbolicZero) or cotangent.dtype == jax.dtypes.float0
