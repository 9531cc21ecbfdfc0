"""PyTorch, eagerly."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from ..case import Array, Case
from . import Call, torch_gallery

_IN_PLACE: dict[str, Callable[..., Tensor]] = {
    "assign": Tensor.copy_,
    "assign_add": Tensor.add_,
    "assign_sub": Tensor.sub_,
}


def _fused_convolution(activation: str, **attrs: int) -> Callable[..., Tensor]:
    activate = getattr(functional, activation)
    if activation != "gelu":
        activate = partial(activate, inplace=True)

    def fused(x: Tensor, *operands: Tensor) -> Tensor:
        # Constants come last.
        w, bias, *residual = operands if operands[1].ndim == 1 else (*operands[1:], operands[0])
        y = functional.conv2d(x, w, bias, **attrs)
        return activate(y.add_(*residual) if residual else y)

    return fused


def _pad(case: Case) -> Callable[[Tensor], Tensor]:
    low, high, interior = (case.attrs.get(key) for key in ("low", "high", "interior"))
    if not interior:
        amounts = [amount for pair in reversed(list(zip(low, high, strict=True))) for amount in pair]
        return partial(functional.pad, pad=amounts)
    shape = case.output_shape
    places = tuple(
        slice(a, size - b, gap + 1) for a, b, gap, size in zip(low, high, interior, shape, strict=True)
    )

    def spread(x: Tensor) -> Tensor:
        y = x.new_zeros(shape)
        y[places] = x
        return y

    return spread


def _to_blocked(x: Tensor, block: int) -> Tensor:
    if spare := -x.shape[1] % block:
        x = functional.pad(x, (0, 0) * (x.ndim - 2) + (0, spare))
    return x.unflatten(1, (-1, block)).movedim(2, -1).contiguous()


_REORDERS: dict[str, Callable[..., Tensor]] = {
    "to_channels_last": lambda x: x.movedim(1, -1).contiguous(),
    "to_channels_first": lambda x: x.movedim(-1, 1).contiguous(),
    "to_blocked": _to_blocked,
    "from_blocked": lambda x, channels: (
        x.movedim(-1, 2).contiguous().flatten(1, 2)[:, :channels].contiguous()
    ),
}


def forward(case: Case) -> Callable[..., Any]:
    """The op, as a function of its inputs in order."""
    op, attrs = case.op, dict(case.attrs)
    if case.is_gallery:
        return partial(torch_gallery.EAGER[op], **attrs)
    if "pool" in op:
        attrs["kernel_size"] = attrs.pop("window")
        attrs |= {"count_include_pad": False} if op.startswith("avg") else {}
        attrs |= {"return_indices": True} if op.endswith("argmax") else {}
        op = op.removesuffix("_with_argmax")
    match op:
        case "batch_norm_training":
            return lambda x, scale, offset: functional.batch_norm(x, None, None, scale, offset, training=True)
        case "batch_norm_inference":
            return lambda x, scale, offset, mean, var: functional.batch_norm(x, mean, var, scale, offset)
        case "fused_batch_norm":
            return lambda x, scale, offset, mean, variance, side: (
                functional.batch_norm(x, mean, variance, scale, offset, training=True).add_(side).relu_()
            )
        case "layer_norm":
            return lambda x, scale, offset: functional.layer_norm(x, x.shape[-1:], scale, offset)
        case "softmax":
            return partial(torch.softmax, dim=attrs.get("axis", -1))
        case "fused_conv2d":
            return _fused_convolution(**attrs)
        case "pad":
            return _pad(case)
        case "relu" | "selu" | "tanh" | "sigmoid":
            return partial(getattr(torch, op))
    return partial((_IN_PLACE | _REORDERS).get(op) or getattr(functional, op), **attrs)


def to_tensor(case: Case, key: str, array: Array, device: str = "cpu") -> Tensor:
    """Channels first in shape, as PyTorch wants, and in the case's layout in memory."""
    if array.dtype.name == "bfloat16":
        tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(array)
    tensor = tensor.to(device, copy=True).permute(np.argsort(case.axes(key, array.ndim)).tolist())
    if key == "w" and case.layout == "NHWC":
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return tensor


def tensors(case: Case, device: str = "cpu") -> dict[str, Tensor]:
    """The inputs, with the constant ones last."""
    inputs = sorted(case.inputs().items(), key=lambda item: item[0] in case.constants)
    return {key: to_tensor(case, key, array, device) for key, array in inputs}


def _first(result: Tensor | Sequence[Tensor]) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]


def to_arrays(case: Case, result: Any) -> list[Array]:
    named = zip(case.wrt, result, strict=True) if case.gradient else [("y", _first(result))]
    return [
        tensor.detach().permute(case.axes(key, tensor.ndim)).real.float().cpu().numpy()
        for key, tensor in named
    ]


@torch.enable_grad()
def _graph(case: Case, function: Callable[..., Any], device: str) -> tuple[Tensor, list[Tensor], Tensor]:
    """The first output, the leaves that it has a gradient for, and `dy`."""
    inputs = tensors(case, device)
    leaves = [inputs[key].requires_grad_() for key in case.wrt]
    return _first(function(*inputs.values())), leaves, to_tensor(case, "y", case.cotangent(), device)


def through_autograd(case: Case, function: Callable[..., Any]) -> Call:
    run = partial(torch.autograd.grad, *_graph(case, function, "cpu"), retain_graph=True)
    return Call(run, partial(to_arrays, case))


def backward(case: Case, device: str) -> tuple[torch.fx.GraphModule, Tensor]:
    """The calls that autograd would make, without autograd's own overhead, and their argument `dy`."""
    y, leaves, dy = _graph(case, forward(case), device)
    module = make_fx(lambda dy: torch.autograd.grad(y, leaves, dy))(dy)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)
    for node in module.graph.find_nodes(op="get_attr"):
        setattr(module, node.target, getattr(module, node.target).detach())
    module.recompile()
    return module, dy


def work(case: Case, device: str = "cpu") -> tuple[Callable[..., Any], list[Tensor]]:
    """The function to time, and its arguments."""
    if not case.gradient:
        return forward(case), list(tensors(case, device).values())
    module, dy = backward(case, device)
    return module.forward, [dy]


def load(case: Case) -> Call:
    if case.gradient and case.called == "torch":
        return through_autograd(case, forward(case))
    function, arguments = work(case)
    return Call(partial(function, *arguments), partial(to_arrays, case))
