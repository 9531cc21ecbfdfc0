"""Sends a call with tensors straight to the kernels, into autograd's graph, or through its operator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...calls.arrays import first_array
from ...calls.results import Results
from . import autograd, native, operators
from .framework import torch
from .tensors import is_opaque, is_tensor

if TYPE_CHECKING:
    from ...calls.dispatch import Dispatcher
    from ...calls.misses import Miss


def run(
    op: "Dispatcher", arrays: Sequence[Any], settings: Sequence[Any], results: Results, miss: "Miss | None"
) -> list[Any]:
    """As `op.run`."""
    tensors = [array for array in arrays if is_tensor(array)]
    if any(tensor.is_conj() or tensor.is_neg() for tensor in tensors):
        return _run_resolved(op, arrays, settings, results)
    autograd.check(op, arrays)
    is_recording, has_opaque = native.mode(), any(map(is_opaque, tensors))
    if any(tensor.is_meta for tensor in tensors) and not op.has_kernel_for("meta"):
        has_opaque = True
    if not is_tensor(first_array(arrays)):
        if has_opaque:
            problem = "as only PyTorch can read another argument"
            raise TypeError(f"{op.signature.name}: the first input must be a tensor, {problem}")
    elif is_recording is None or has_opaque:
        if not all(tensor.layout is torch.strided and not tensor.is_nested for tensor in tensors):
            op.arguments.open(arrays, results)  # which says what is wrong
        return operators.run(op, arrays, settings)
    elif is_recording and any(tensor.requires_grad for tensor in tensors):
        return autograd.run(op, arrays[: op.arguments.input_count], settings, miss)
    return op.run(arrays, settings, results, miss)


def _run_resolved(
    op: "Dispatcher", arrays: Sequence[Any], settings: Sequence[Any], results: Results
) -> list[Any]:
    """A lazy conjugate or negation is no view of its own values, so the call works on a copy."""
    resolved = [array.resolve_conj().resolve_neg() if is_tensor(array) else array for array in arrays]
    values = run(op, resolved, settings, results, None)
    for position, index in enumerate(op.arguments.written):
        if resolved[index] is not arrays[index]:
            values[position] = arrays[index].copy_(resolved[index])
    return values
