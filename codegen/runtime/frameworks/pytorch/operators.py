"""Each op as an operator of `torch.library`: what compilers, transforms, modes and subclasses see."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from ...cache import function_digest, source_digest
from ...calls.arrays import Outlined
from ...calls.dispatch import Dispatcher
from ...undisturbed import undisturbed
from ..batching import fold
from . import autograd, library, schemas
from .framework import forward_ad, single_level_functions, torch
from .tensors import is_tensor, outlined

_operators: dict[Dispatcher, Any] = {}


def operator_of(op: Dispatcher) -> Any:
    """A prepared op has that of the op it came from."""
    op = op.origin
    with undisturbed(), library.lock:
        if op not in _operators:
            name, schema = f"{op.signature.name}_{_digest(op)}", schemas.schema(op.signature)
            kernels = (partial(kernel, op) for kernel in (_real, _fake, _batched))
            _operators[op] = operator = library.define(name, schema, *kernels)
            library.LIBRARY.impl(operator, partial(_differentiable, op), "Autograd", with_keyset=True)
        return _operators[op]


def _digest(op: Dispatcher) -> str:
    """PyTorch caches compiled graphs on disk by their operators' names, so those must change with the op."""

    def described(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            value = vars(value)
        if isinstance(value, Mapping):
            value = list(value.items())
        if isinstance(value, list | tuple):
            return [described(item) for item in value]
        return function_digest(value) if isinstance(value, FunctionType) else value

    signatures = [op.signature, op.gradient().signature if op.signature.wrt else None]
    runtime = [source_digest(Path(__file__).parents[2])]
    return hashlib.sha256(repr((described(signatures), runtime)).encode()).hexdigest()[:8]


def run(op: Dispatcher, arrays: Sequence[Any], settings: Sequence[Any], operator: Any = None) -> list[Any]:
    """As `op.run`. `torch.compile` traces this, and gives the operator."""
    signature, count = op.signature, op.arguments.input_count
    arguments = schemas.encode(signature, arrays[:count], settings, op.token if op.is_derived else "")
    if arguments is None:
        op.predict(outlined(arrays[:count]), settings)  # which knows better what is wrong
        raise TypeError(f"{signature.name}: while PyTorch traces a call, its arrays must be tensors")
    outputs = _as_list((operator or operator_of(op))(*arguments))
    wrt = op.wrt(settings)
    given = [argument.name for argument, x in zip(signature.inputs, arrays, strict=False) if x is not None]
    for index, (output, out) in enumerate(zip(signature.outputs, arrays[count:], strict=True)):
        if not output.is_wanted(given, wrt):
            outputs[index] = None
        if out is not None:
            outputs[index] = _copied(signature.name, outputs[index], out)
    return [*outputs, *(arrays[index] for index in op.arguments.updated)]


def _copied(op: str, result: Any, out: Any) -> Any:
    if result is None:
        raise ValueError(f"{op}: `out` must be None where the input is absent, but is an array")
    if not is_tensor(out) or (out.dtype, out.device) != (result.dtype, result.device):
        raise TypeError(f"{op}: `out` must be a tensor of {result.dtype} on {result.device}")
    if out.shape != result.shape:
        raise ValueError(
            f"{op}: `out` must have shape {tuple(result.shape)}, but has shape {tuple(out.shape)}"
        )
    return out.copy_(result)


def _as_list(returned: Any) -> list[Any]:
    return [] if returned is None else list(returned) if isinstance(returned, (tuple, list)) else [returned]


def _as_returned(outputs: Sequence[Any]) -> Any:
    return None if not outputs else outputs[0] if len(outputs) == 1 else tuple(outputs)


def _decoded(op: Dispatcher, arguments: Sequence[Any]) -> tuple[Dispatcher, list[Any], list[Any]]:
    """A prepared op's constants are among the inputs, so the plain op will do in another process."""
    inputs, settings, token = schemas.decode(op.signature, arguments)
    return Dispatcher.by_token.get(token, op) if token else op, inputs, settings


def _real(op: Dispatcher, *arguments: Any) -> Any:
    op, inputs, settings = _decoded(op, arguments)
    outputs: Sequence[Any] = op.compute(inputs, settings)
    if op.has_custom_plans:  # whose results may have any strides
        pairs = zip(_empty_outputs(op, outlined(inputs), settings), outputs, strict=True)
        outputs = [empty if output is None else empty.copy_(output) for empty, output in pairs]
    elif op.signature.outputs and op.signature.outputs[0].gradient_of:
        first = next(filter(is_tensor, inputs))
        outputs = [
            first.new_empty(0, dtype=torch.float32) if output is None else output for output in outputs
        ]
    return _as_returned(outputs)


def _fake(op: Dispatcher, *arguments: Any) -> Any:
    op, inputs, settings = _decoded(op, arguments)
    return _as_returned(_empty_outputs(op, outlined(inputs), settings))


def _empty_outputs(op: Dispatcher, outlines: Sequence[Any], settings: Sequence[Any]) -> list[Any]:
    """One that is not wanted has no elements: some of PyTorch's transforms know no optional result."""
    first, outputs = next(value for value in outlines if isinstance(value, Outlined)), []
    binding, orders = op.predict(outlines, settings)
    for output in op.signature.outputs:
        if (shape := binding.shapes.get(output.name)) is None:
            outputs.append(torch.empty(0, dtype=torch.float32, device=first.place))
            continue
        order, dtype = (
            orders.get(output.name, tuple(range(len(shape)))),
            getattr(torch, binding.dtypes[output.name]),
        )
        outputs.append(torch.empty_permuted(shape, order, dtype=dtype, device=first.place))
    return outputs


def _differentiable(op: Dispatcher, keys: Any, *arguments: Any) -> Any:
    """The operator's kernel for autograd."""
    is_recording, has_tangents = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    operator, below = _operators[op], keys & torch._C._after_autograd_keyset
    may_be_dual = has_tangents and (
        forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    )
    if may_be_dual or (is_recording and torch._C._any_requires_grad(*arguments)):
        op, inputs, settings = _decoded(op, arguments)
        autograd.check(op, [*inputs, *[None] * len(op.signature.outputs)])

        def compute(*_: Any) -> tuple[Any, ...]:
            # A node turns both off, but the levels of `torch.func` below this one need them.
            with (
                torch.set_grad_enabled(is_recording),
                forward_ad._set_fwd_grad_enabled(has_tangents),
                torch._C._AutoDispatchBelowAutograd(),
            ):
                return tuple(_as_list(operator.redispatch(below, *arguments)))

        if not op.signature.updates:
            pullback = autograd.pullback_of(op, inputs, settings)
            with single_level_functions():
                return _as_returned(
                    autograd.node(op.signature.name).apply(*inputs, (pullback, compute, tuple(settings)))
                )
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(below, *arguments)


def _batched(op: Dispatcher, info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
    """`vmap`: one call if the batch can join the op's own, and else one for each element."""
    op, inputs, settings = _decoded(op, arguments)
    signature, size, nowhere = op.signature, info.batch_size, [None] * len(op.signature.outputs)
    for index in op.arguments.updated:
        if axes[index] is None:
            problem = f"`{signature.inputs[index].name}` is updated, so must be batched if another input is"
            raise ValueError(f"{signature.name}: under vmap, {problem}")

    batched = [index for index, axis in enumerate(axes[: len(inputs)]) if axis is not None]
    inputs = [x.movedim(axes[index], 0) if index in batched else x for index, x in enumerate(inputs)]
    outlines = outlined(
        [x.new_empty(x.shape[1:]) if index in batched else x for index, x in enumerate(inputs)]
    )
    empties = _empty_outputs(op, outlines, settings)

    if folded := fold(op, outlines, settings, batched, size):
        whole = [
            folded.array(index, x, torch.broadcast_to) if is_tensor(x) else folded.inputs[index]
            for index, x in enumerate(inputs)
        ]
        stacks = run(op, [*whole, *nowhere], folded.settings)
    else:
        calls = ([x[at] if index in batched else x for index, x in enumerate(inputs)] for at in range(size))
        each = [run(op, [*elements, *nowhere], settings) for elements in calls]
        stacks = [
            torch.stack([y[at] for y in each]) if size and empty.numel() else None
            for at, empty in enumerate(empties)
        ]
    outputs = [
        empty.new_empty(size, *empty.shape) if stack is None else stack.reshape(size, *empty.shape)
        for stack, empty in zip(stacks, empties, strict=True)
    ]
    return _as_returned(outputs), _as_returned([0] * len(outputs))
