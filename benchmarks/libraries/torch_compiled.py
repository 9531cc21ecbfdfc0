"""`torch.compile` for static shapes, with constant inputs frozen so that it packs them once."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import torch
import torch._functorch.config
from torch._inductor import config

from ..case import Case
from . import Call, torch_gallery
from .torch_eager import forward, through_autograd, to_arrays, work

torch._functorch.config.donated_buffer = False  # or a backward pass could run only once


def _own_copy(function: Any) -> Any:
    """PyTorch keeps what it compiles on a function's code, so each case gets code of its own."""
    return FunctionType(function.__code__.replace(), function.__globals__, closure=function.__closure__)


def _compile(function: Callable[..., Any], constants: Sequence[torch.Tensor] = ()) -> Callable[..., Any]:
    config.freezing = bool(constants)
    if not constants:
        return torch.compile(_own_copy(lambda *inputs: function(*inputs)), dynamic=False, fullgraph=True)

    class Layer(torch.nn.Module):
        forward = _own_copy(lambda self, *inputs: function(*inputs, *self.constants))

    layer = Layer()
    layer.constants = torch.nn.ParameterList(constants).requires_grad_(False)
    return torch.compile(layer, dynamic=False, fullgraph=True)


def load(case: Case, device: str = "cpu") -> Call | None:
    torch.set_grad_enabled(False)
    own = partial(torch_gallery.COMPILED[case.op], **case.attrs) if case.is_gallery else None
    # Compiled with its forward pass, a backward pass of many steps has less to read.
    if case.gradient and (case.is_gallery or case.called == "torch"):
        return through_autograd(case, _compile(own or forward(case)))
    function, arguments = work(case, device)
    varying = len(arguments) - len(case.constants)
    compiled = _compile(own or function, arguments[varying:])
    return Call(partial(compiled, *arguments[:varying]), partial(to_arrays, case))
