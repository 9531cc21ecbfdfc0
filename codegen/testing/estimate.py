"""Values in float64, each with a bound on how far a correct kernel's rounding may move it.

This is running error analysis: every operation passes on its operands' errors and adds its own rounding.
A decision that rounding could flip (a comparison, an argmax) is marked by a non-zero error too, so that
what depends on it is judged leniently and everything else tightly.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.functions import FUNCTIONS

Array: TypeAlias = Any  # a NumPy array or scalar

MATH_ULPS = 4
_APPROXIMATED = frozenset(
    {"pow", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc", "sin", "cos"}
)
_ROUNDED = frozenset({"add", "sub", "mul", "div", "mod", "sqrt"})


class Estimate(NamedTuple):
    value: Array
    error: Array | None = None  # None: exact


def _is_float(value: Array) -> bool:
    return np.asarray(value).dtype.kind in "fc"


def _or_zero(error: Array | None) -> Array:
    return 0.0 if error is None else error


def _to_index(value: Array) -> Array:
    if not _is_float(value):
        return np.asarray(value).astype(np.int64)
    limits = np.iinfo(np.int64)
    fits = np.abs(value) < 2.0**63
    return np.where(
        fits, np.where(fits, value, 0).astype(np.int64), np.where(value > 0, limits.max, limits.min)
    )


def _power(base: Array, exponent: Array) -> Array:
    # NumPy refuses negative integer powers, even in elements that a guard goes on to drop.
    return np.power(base, exponent if _is_float(base) else np.maximum(exponent, 0))


def meaning(function: str) -> Callable[..., Array]:
    special: dict[str, Callable[..., Array]] = {"to_index": _to_index, "pow": _power}
    reference = special.get(function, FUNCTIONS[function].reference)
    assert reference is not None
    return reference


def _distance(a: Array, b: Array) -> Array:
    """|a - b|: zero between equal infinities or two NaNs, and infinite between a NaN and a number."""
    a, b = (np.asarray(v, np.result_type(v, np.float64)) for v in (a, b))
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _times(error: Array, factor: Array) -> Array:
    """An error scaled by a magnitude. A factor that is not finite leaves no finite result to be wrong."""
    return np.where(np.isfinite(factor) & (factor != 0), error * factor, 0.0)


def _identity(op: str, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return op == "min"
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if op == "max" else high)


@dataclass(frozen=True)
class Arithmetic:
    """The arithmetic of kernels that compute in the float type `real`, or exact if that is None."""

    real: np.dtype[Any] | None = None

    def number(self, value: Array) -> Estimate:
        """A constant, an attribute or a converted integer, which a kernel holds in its float type."""
        if self.real is None or not _is_float(value):
            return Estimate(value)
        error = _distance(value, np.asarray(value).astype(self.real))
        return Estimate(value, error if error.any() else None)

    def rounded(self, value: Array, error: Array | None, ulps: float = 1) -> Estimate:
        if self.real is None or not _is_float(value):
            return Estimate(value, error)
        limits = np.finfo(self.real)
        magnitude = np.abs(value)
        own = np.maximum(magnitude * (ulps * float(limits.eps)), float(limits.tiny) * (magnitude > 0))
        own = np.where(magnitude > float(limits.max), np.inf, own)
        # Which parts of a complex result are infinite, and which NaN, depends on how it is worked out.
        beyond = np.inf if np.iscomplexobj(value) else 0.0
        return Estimate(value, np.where(np.isfinite(value), own, beyond) + _or_zero(error))

    def apply(self, function: str, operands: Sequence[Estimate]) -> Estimate:
        value = meaning(function)(*(operand.value for operand in operands))
        exact = all(operand.error is None for operand in operands)
        error = None if exact else self._inherited(function, operands, value)
        if function in _APPROXIMATED:
            return self.rounded(value, error, MATH_ULPS)
        if function == "to_float" and exact:
            return self.number(value)
        return self.rounded(value, error) if function in _ROUNDED else Estimate(value, error)

    def _inherited(self, function: str, operands: Sequence[Estimate], value: Array) -> Array:
        """How far the operands' errors can move the result."""
        errors = [_or_zero(operand.error) for operand in operands]
        values = [operand.value for operand in operands]
        match function:
            case "add" | "sub" | "neg" | "abs" | "stop_gradient" | "to_float":
                return sum(errors)
            case "mul":
                return _times(errors[0], np.abs(values[1]) + errors[1]) + _times(errors[1], np.abs(values[0]))
            case "where":
                either = _distance(values[1], values[2]) + np.maximum(errors[1], errors[2])
                return np.where(errors[0] > 0, either, np.where(values[0], errors[1], errors[2]))
            case "eq" | "ne":
                return ((sum(errors) > 0) & (_distance(*values) <= sum(errors))) * 1.0
            case "and" | "or" | "not":
                settled = function == "or"  # one sure operand of this value decides the result
                decided = [(v == settled) & (e == 0) for v, e in zip(values, errors, strict=True)]
                return (sum(errors) > 0) * (1.0 if function == "not" else 1.0 - (decided[0] | decided[1]))
        if not all(_is_float(operand.value) for operand in operands if operand.error is not None):
            return np.where(sum(errors) > 0, np.inf, 0.0)
        ends = [(v,) if e is None else (v - e, v + e) for v, e in operands]
        moved = [_distance(meaning(function)(*corner), value) for corner in itertools.product(*ends)]
        if function in ("div", "floordiv", "mod"):
            moved.append(np.where((errors[1] > 0) & (np.abs(values[1]) <= errors[1]), np.inf, 0.0))
        return np.max(np.broadcast_arrays(*moved), axis=0)

    def reduce(self, op: str, terms: Estimate, kept: Estimate) -> Estimate:
        """Reduces the last axis. The arrays of `terms` and `kept` all have one shape."""
        if op in ("max", "min"):
            return self._extreme(op, terms, kept)
        if op in ("argmax", "argmin"):
            return self._position(op[3:], terms, kept)
        if op == "prod":
            return self._product(terms, kept)
        if op == "sum":
            return self._sum(terms, kept)
        count = self._sum(Estimate(np.ones(kept.value.shape, np.int64)), kept)
        mean = self.apply("div", [self._sum(terms, kept), self.apply("to_float", [count])])
        if op == "mean":
            return mean
        assert op == "deviation", op
        centre = Estimate(*(part if part is None else part[..., None] for part in mean))
        offsets = self.apply("sub", [terms, centre])
        return self._sum(self.apply("mul", [offsets, offsets]), kept)

    def accumulation_error(self, magnitudes: Array, count: int) -> Array:
        """The rounding of a blocked sum of `count` terms whose magnitudes add up to `magnitudes`."""
        assert self.real is not None
        return _times(math.log2(max(count, 1)) * float(np.finfo(self.real).eps), magnitudes)

    def _sum(self, terms: Estimate, kept: Estimate) -> Estimate:
        values = np.where(kept.value, terms.value, 0)
        total = values.sum(axis=-1, dtype=None if _is_float(values) else np.int64)
        errors = []
        if terms.error is not None:
            errors.append(np.where(kept.value, terms.error, 0.0).sum(axis=-1))
        if kept.error is not None:
            doubtful = _distance(terms.value, 0) + _or_zero(terms.error)
            errors.append(np.where(kept.error > 0, doubtful, 0.0).sum(axis=-1))
        if self.real is not None and _is_float(values):
            errors.append(self.accumulation_error(np.abs(values).sum(axis=-1), values.shape[-1]))
        return Estimate(total, sum(errors) if errors else None)

    def _product(self, terms: Estimate, kept: Estimate) -> Estimate:
        values = np.where(kept.value, terms.value, 1)
        product = values.prod(axis=-1, dtype=None if _is_float(values) else np.int64)
        error = None
        if terms.error is not None:
            widest = np.where(kept.value, np.abs(values) + terms.error, 1).prod(axis=-1)
            error = _distance(widest, np.abs(values * 1.0).prod(axis=-1))
        if kept.error is not None:
            error = np.where(kept.error.any(axis=-1), np.inf, _or_zero(error))
        if self.real is not None and _is_float(values):
            # In some order of the terms, a partial product may leave the type's range and not come back.
            limits, sizes = np.finfo(self.real), np.abs(values)
            largest = sizes.prod(axis=-1, where=(sizes > 1) & np.isfinite(sizes))
            lost = np.where(largest > float(limits.max), np.inf, largest * float(limits.smallest_subnormal))
            error = lost + _or_zero(error)
        return self.rounded(product, error, values.shape[-1])

    def _extreme(self, op: str, terms: Estimate, kept: Estimate) -> Estimate:
        def best(values: Array, where: Array) -> Array:
            return getattr(np, op)(values, axis=-1, where=where, initial=_identity(op, values.dtype))

        value = best(terms.value, kept.value)
        if terms.error is None and kept.error is None:
            return Estimate(value)
        better = _or_zero(terms.error) * (1.0 if op == "max" else -1.0)
        doubtful = np.asarray(_or_zero(kept.error)) > 0
        at_best = best(terms.value + better, kept.value | doubtful)
        at_worst = best(terms.value - better, kept.value & ~doubtful)
        return Estimate(value, np.maximum(_distance(at_best, value), _distance(at_worst, value)))

    def _position(self, op: str, terms: Estimate, kept: Estimate) -> Estimate:
        if terms.value.shape[-1] == 0:
            return Estimate(np.full(terms.value.shape[:-1], -1))
        best = self._extreme(op, terms, kept)
        winners = kept.value & ((terms.value == best.value[..., None]) | (terms.value != terms.value))
        position = np.where(winners.any(axis=-1), winners.argmax(axis=-1), -1)
        if best.error is None:
            return Estimate(position)
        margin = _or_zero(terms.error) + best.error[..., None]
        rivals = kept.value & (_distance(terms.value, best.value[..., None]) <= margin)
        doubtful = (rivals.sum(axis=-1) > 1) & (rivals & (margin > 0)).any(axis=-1)
        if kept.error is not None:
            doubtful |= kept.error.any(axis=-1)
        return Estimate(position, np.where(doubtful, np.inf, 0.0))
