"""Finds the operators that a piece of code calls, and checks them as PyTorch would."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace.startswith("opsmith"):
            self.calls.append((operator, arguments))
        return operator(*arguments, **keywords or {})


def opcheck(function, *inputs, **keywords):
    with Recorder() as recorder:
        function(*inputs, **keywords)
    ((operator, arguments),) = recorder.calls
    assert operator is function.torch_operator()
    torch.library.opcheck(operator, arguments)
