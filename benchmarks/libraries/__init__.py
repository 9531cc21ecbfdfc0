"""One module for each library, each imported only in that library's own process.

A module's `load(case)` gives a `Call`, or None if the library cannot do the case's work.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..case import Array, Case

OURS = "opsmith"
REFERENCE = "torch"  # is timed even where its result is the odd one out
PEERS = {
    REFERENCE: "torch_eager",
    "torch.compile": "torch_compiled",
    "jax": "jax_jit",
    "onnxruntime": "onnx_runtime",
    "numpy": "numpy_linear",
}
LIBRARIES = (*PEERS, OURS)
_PYTORCH = (REFERENCE, "torch.compile")
# For a call from a framework: the module that makes it, and what the framework's user could call instead.
_FRAMEWORKS = {"torch": ("ours_from_torch", _PYTORCH), "jax": ("ours_from_jax", ("jax",))}


@dataclass(frozen=True)
class Call:
    run: Callable[[], Any]
    # From what `run` returns to the first output, or to every gradient, in the case's layout.
    results: Callable[[Any], Sequence[Array]]


def modules(case: Case) -> dict[str, str]:
    """By library, the modules that take part in a case."""
    if case.family.startswith("strided"):  # these are set against each other
        return {OURS: "ours"}
    peers = _PYTORCH if case.is_gallery else (*_PYTORCH, "onnxruntime") if case.is_model else tuple(PEERS)
    ours, peers = _FRAMEWORKS.get(case.called, ("ours", peers))
    return {name: PEERS[name] for name in peers} | {OURS: ours}
