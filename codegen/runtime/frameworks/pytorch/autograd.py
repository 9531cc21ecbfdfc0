"""The node that a call leaves in autograd's graph, in eager mode and within its operator alike."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from ...calls.arrays import first_array
from ...calls.results import Results
from ..pullbacks import Pullback
from . import refusal
from .framework import forward_ad, torch
from .tensors import is_tensor, outlined

if TYPE_CHECKING:
    from ...calls.dispatch import Dispatcher

_ADVICE = "detach it, or make the call under torch.no_grad()"


def check(op: "Dispatcher", arrays: Sequence[Any]) -> None:
    """Refuses a call that would have to be recorded, but cannot be."""
    if any(arrays[index] is not None for index in op.arguments.written):
        reason = "PyTorch cannot follow a call that writes in place"
    elif not is_tensor(first_array(arrays)):
        reason = "the first input, whose kind the result takes, is not a tensor"
    else:
        return
    for index, array in enumerate(arrays):
        if not is_tensor(array):
            continue
        name = op.signature.inputs[index].name if index < op.arguments.input_count else "out"
        if array.requires_grad and torch.is_grad_enabled():
            if name not in op.constants.views or is_tensor(first_array(arrays)):
                raise TypeError(f"{op.signature.name}: `{name}` requires grad, but {reason}: {_ADVICE}")
        elif forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None:
            raise TypeError(f"{op.signature.name}: `{name}` has a tangent, but {reason}")


def run(
    op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any], results: Results, key: bytes | None
) -> list[Any]:
    """An eager call's outputs. Calls with the same key will skip to the node."""
    pullback, apply, compute = pullback_of(op, inputs, settings), node(op.signature.name).apply, op.compute
    outputs = list(apply(pullback, compute, settings, *inputs))
    reals, pack = op.reals, results.pack

    def repeat(inputs: Sequence[Any], keywords: Sequence[Any]) -> Any:
        current = list(settings)
        for index in reals:
            current[index] = float(keywords[index])
        return pack(apply(pullback, compute, current, *inputs))

    if key is not None:
        op.remember_recorded(key, repeat)
    return outputs


def pullback_of(op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> Pullback:
    return Pullback(op, outlined(inputs), settings, [is_tensor(x) and x.requires_grad for x in inputs])


@cache
def node(op: str) -> Any:
    """`apply(pullback, compute, settings, *inputs)` gives the outputs of `compute(inputs, settings)`.

    This base is `autograd.Function` less its own handling of `torch.func`, whose transforms reach the node
    through the operator, one level at a time, as they reach those of PyTorch's own ops.
    """
    functions: list[Any] = [forward, backward, jvp, torch.autograd.Function._compiled_autograd_key]
    methods = {function.__name__: staticmethod(function) for function in functions}
    return type(op.title().replace("_", ""), (torch.autograd.function._SingleLevelFunction,), methods)


def forward(
    context: Any, pullback: Pullback, compute: Callable[..., Any], settings: Sequence[Any], *inputs: Any
) -> tuple[Any, ...]:
    outputs = tuple(compute(inputs, settings))
    tensors, others = pullback.keep(inputs, outputs, settings)
    context.save_for_backward(*tensors)
    context.call = pullback, others
    context.set_materialize_grads(False)
    return outputs


def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
    pullback, others = context.call
    gradients = pullback.gradients(cotangents[0], context.saved_tensors, others)
    for position, reason in pullback.refusals:
        if cotangents[position] is not None:
            zero = refusal.zero(cotangents[position], reason)
            for index in pullback.needed:  # a compiler would drop a test that no result depends on
                gradient, shape = gradients[index], pullback.shapes[index]
                gradients[index] = zero.expand(shape) if gradient is None else gradient + zero
    return (None, None, None, *gradients)


def jvp(context: Any, *_: Any) -> Any:
    name = context.call[0].name
    raise NotImplementedError(f"{name}: forward-mode differentiation is not supported, only reverse mode")
