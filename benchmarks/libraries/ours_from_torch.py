"""Opsmith's ops on PyTorch's tensors, and their gradients through its autograd."""

from functools import partial

from ..case import Case
from . import Call, ours, torch_eager


def load(case: Case) -> Call:
    function = partial(ours.operation(case), **case.attrs)
    if case.gradient:
        return torch_eager.through_autograd(case, function)
    return Call(partial(function, *torch_eager.tensors(case).values()), partial(torch_eager.to_arrays, case))
