"""A few numbers that stand for a result, so that processes can compare results and files can keep them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .case import Array, normal

# For each array: its size, its root mean square, then numbers of about that magnitude.
Fingerprint: TypeAlias = list[list[float]]

_SAMPLES = 8
_PROJECTIONS = 8


def fingerprint(arrays: Sequence[Array]) -> Fingerprint:
    return [_summary(np.asarray(np.real(array), np.float32).reshape(-1)) for array in arrays]


def _summary(values: Array) -> list[float]:
    """Some elements, and random projections that between them take in every element."""
    samples = values[np.random.default_rng(0).integers(values.size, size=_SAMPLES)]
    parts = np.array_split(values * normal("projection", values.shape), _PROJECTIONS)
    # No matrix products here: BLAS would leave its threads spinning through the timing that follows.
    projections = [part.sum() / max(part.size, 1) ** 0.5 for part in parts]
    magnitude = np.sqrt(np.square(values).mean())
    return [values.size, *(float(f"{number:.6g}") for number in (magnitude, *samples, *projections))]


def agree(got: Fingerprint, wanted: Fingerprint, dtype: str) -> bool:
    """Catches different work, not lost digits: accuracy is for the tests to hold."""
    tolerance = {"float16": 0.02, "bfloat16": 0.1}.get(dtype, 0.003)
    return len(got) == len(wanted) and all(
        a[0] == b[0] and np.allclose(a[1:], b[1:], rtol=0, atol=tolerance * b[1])
        for a, b in zip(got, wanted, strict=True)
    )
