"""Raises in a backward pass that would lose a gradient.

It has to look at values, and so to be an operator: a compiled backward pass is traced before anyone asks for
it, and is given zeros for the outputs that the loss does not use.
"""

from functools import cache
from typing import Any

from . import library


def zero(cotangent: Any, message: str) -> Any:
    """A scalar 0, if that is all the cotangent holds."""
    return _operator()(cotangent.detach(), message)


@cache
def _operator() -> Any:
    def fake(cotangent: Any, _: str) -> Any:
        return cotangent.new_zeros(())

    def real(cotangent: Any, message: str) -> Any:
        if cotangent.any():
            raise RuntimeError(f"{message}. Detach what needs no gradient.")
        return fake(cotangent, message)

    def batched(_info: Any, _axes: Any, cotangents: Any, message: str) -> tuple[Any, None]:
        return zero(cotangents, message), None

    return library.define("refuse_gradient", "(Tensor cotangent, str message) -> Tensor", real, fake, batched)
