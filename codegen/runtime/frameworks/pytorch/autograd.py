"""The node that a call leaves in autograd's graph, in eager mode and within its operator alike."""

from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from ...calls.arrays import first_array
from ..pullbacks import Pullback
from . import refusal
from .framework import forward_ad, torch
from .tensors import is_tensor, outlined

if TYPE_CHECKING:
    from ...calls.dispatch import Dispatcher
    from ...calls.misses import Miss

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


def run(op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any], miss: "Miss | None") -> list[Any]:
    """An eager call's outputs. The shortcut that it leaves goes straight to the node."""
    apply, count = node(op.signature.name).apply, len(op.signature.outputs)
    if saver := op.saver():
        op.predict(outlined(inputs), settings)  # which says what is wrong under the op's own name
        op = saver
    pullback = pullback_of(op, inputs, settings)
    outputs = list(apply(*inputs, (pullback, op.compute, tuple(settings))))[:count]
    if miss:
        steps, later, later_settings = miss.begin()
        made = steps.call(apply, *later, (pullback, op.compute, later_settings))
        miss.finish(steps, [steps.call(itemgetter(at), made) for at in range(len(outputs))])
    return outputs


def pullback_of(op: "Dispatcher", inputs: Sequence[Any], settings: Sequence[Any]) -> Pullback:
    return Pullback(op, outlined(inputs), settings, [is_tensor(x) and x.requires_grad for x in inputs])


@cache
def node(op: str) -> Any:
    """`apply(*inputs, (pullback, compute, settings))` gives the outputs of `compute(inputs, settings)`.

    This base is `autograd.Function` less its own handling of `torch.func`, whose transforms reach the node
    through the operator, one level at a time, as they reach those of PyTorch's own ops.
    """
    functions: list[Any] = [forward, backward, jvp, torch.autograd.Function._compiled_autograd_key]
    methods = {function.__name__: staticmethod(function) for function in functions}
    made: Any = type(op.title().replace("_", ""), (torch.autograd.function._SingleLevelFunction,), methods)
    made._backward_cls.apply = backward  # which it would look for anew on each call
    return made


def forward(context: Any, *given: Any) -> Any:
    inputs, (pullback, compute, settings) = given[:-1], given[-1]
    outputs = compute(inputs, settings)
    context.to_save, others = pullback.keep(inputs + outputs, settings)
    context.call = pullback, others
    if pullback.refusals:
        context.set_materialize_grads(False)
    return outputs


def backward(context: Any, *cotangents: Any) -> Any:
    pullback, others = context.call
    gradients = pullback.gradients(cotangents[0], context.saved_tensors, others)
    for position, reason in pullback.refusals:
        if cotangents[position] is not None:
            gradients = _depending_on(refusal.zero(cotangents[position], reason), gradients, pullback)
    return gradients


def _depending_on(zero: Any, gradients: Sequence[Any], pullback: Pullback) -> tuple[Any, ...]:
    """A compiler would drop a test that no result depends on."""
    tied = list(gradients)
    for index in pullback.needed:
        tied[index] = zero.expand(pullback.shapes[index]) if tied[index] is None else tied[index] + zero
    return tuple(tied)


def jvp(context: Any, *_: Any) -> Any:
    name = context.call[0].name
    raise NotImplementedError(f"{name}: forward-mode differentiation is not supported, only reverse mode")
