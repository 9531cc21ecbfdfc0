"""PyTorch's side of a call. It is imported when a call first meets a tensor."""

from . import native

native.accept_tensors()
