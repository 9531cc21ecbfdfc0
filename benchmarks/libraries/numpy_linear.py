"""NumPy, which is a peer for `linear` alone."""

from ..case import Array, Case
from . import Call


def load(case: Case) -> Call | None:
    if case.op != "linear" or case.gradient or case.dtype not in ("float32", "float64"):
        return None
    x, w, bias = case.inputs().values()

    def run() -> Array:
        y: Array = x @ w.T
        y += bias
        return y

    return Call(run, lambda y: [y])
