"""One piece of work, stated so that any library can do it, and its random data."""

import math
import zlib
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes  # noqa: F401  # teaches NumPy the name "bfloat16"
import numpy as np

Shape: TypeAlias = tuple[int, ...]
Array: TypeAlias = np.ndarray[Any, Any]

# How Opsmith is called, and how a case's name says so.
WAYS = {
    "plain": "plain",
    "out": "out=",
    "prepared": "prepared",
    "vjp": "vjp",
    "torch": "from PyTorch",
    "jax": "from JAX",
}
_STATISTICS = ("mean", "variance", "running_mean", "running_variance")
_PER_FEATURE = ("scale", "offset", *_STATISTICS)
_POOL_SIZE = 1_000_003  # a prime, so that no two rows of a tensor are alike
_INTEGER_SPREAD = 20  # keeps normal deviates within 8 bits


class Uniform(NamedTuple):
    """The values of an input that normal deviates do not suit."""

    dtype: str
    low: float
    high: float


@dataclass(frozen=True)
class Case:
    family: str
    op: str
    # The op's inputs, in order. Shapes are channels first, filters [K, C / groups, *R], whatever the layout.
    shapes: dict[str, Shape]
    attrs: dict[str, Any] = field(default_factory=dict)
    layout: str | None = None
    dtype: str = "float32"
    # Inputs that a library may pack ahead of time.
    constants: tuple[str, ...] = ()
    # Whether the work is the backward pass alone, from whatever the forward pass saved.
    gradient: bool = False
    # Whether the gradient is that of the max pool which does not return its winners.
    without_argmax: bool = False
    # One of WAYS. Left out, it is `vjp` for a gradient, `prepared` with constants, and otherwise `plain`.
    way: str | None = None
    # The gradients to compute, if not all.
    only: tuple[str, ...] = ()
    uniform: dict[str, Uniform] = field(default_factory=dict)
    # What does not follow from `x`, `w` and the attributes: the first output's shape, and the FLOPs.
    output: Shape | None = None
    operations: int = 0

    @property
    def name(self) -> str:
        shown = [shape for key, shape in self.shapes.items() if key in ("x", "ref", "w")]
        backward = " training step" if self.is_model else "_grad"
        words = [
            self.op + (backward if self.gradient else ".prepare" if self.constants else ""),
            *("x".join(map(str, shape)) for shape in (self._distinct_shapes if self.is_gallery else shown)),
            *(f"{key}={value}".replace(" ", "") for key, value in self.attrs.items()),
            *(key for key in ("side_input", "residual") if key in self.shapes),
            "recomputed" if self.recomputes else None,
            f"wrt={','.join(self.only)}" if self.only else None,
            self.layout,
            self.dtype if self.dtype != "float32" else None,
            None if self.constants else self.way and WAYS[self.way],
        ]
        return " ".join(filter(None, words))

    @property
    def _distinct_shapes(self) -> list[Shape]:
        return list(dict.fromkeys(filter(None, self.shapes.values())))

    @property
    def is_gallery(self) -> bool:
        return self.family.startswith("gallery")

    @property
    def is_model(self) -> bool:
        """Whether the work is a whole network's. Its gradient is then a whole step of training."""
        return self.family.startswith("model")

    @property
    def called(self) -> str:
        return self.way or ("vjp" if self.gradient else "prepared" if self.constants else "plain")

    @property
    def recomputes(self) -> bool:
        """Whether Opsmith finds the winners again, while the peers go from saved positions."""
        return self.without_argmax and self.called not in ("vjp", "torch")

    @property
    def wrt(self) -> list[str]:
        floats = (key for key in self.shapes if self.dtype_of(key).kind not in "biu")
        return list(self.only) or [key for key in floats if key not in _STATISTICS]

    @property
    def output_shape(self) -> Shape:
        """Of the first output, channels first."""
        if self.output is not None:
            return self.output
        x, w = next(iter(self.shapes.values())), self.shapes.get("w")
        if w and self.op == "linear":
            return (*x[:-1], w[0])
        if not w and "pool" not in self.op:
            return x
        window, stride, padding, dilation = self.geometry
        reach = dilation * (window - 1) + 1 - 2 * padding
        if w and self.is_transposed:
            return (
                x[0],
                w[1] * self.attrs.get("groups", 1),
                *((side - 1) * stride + reach for side in x[2:]),
            )
        return (x[0], w[0] if w else x[1], *((side - reach) // stride + 1 for side in x[2:]))

    @property
    def geometry(self) -> tuple[int, int, int, int]:
        """The window, stride, padding and dilation of a convolution or a pool, the same on every axis."""
        get = self.attrs.get
        window = get("window") or self.shapes["w"][-1]
        return window, get("stride", get("window", 1)), get("padding", 0), get("dilation", 1)

    @property
    def is_transposed(self) -> bool:
        return self.op.startswith("conv_transpose")

    @property
    def flops(self) -> int:
        """Of a contraction done directly; 0 for the other ops."""
        terms = math.prod(self.shapes["w"][1:]) if "w" in self.shapes else 0
        forward = 2 * terms * math.prod(self.shapes["x"] if self.is_transposed else self.output_shape)
        return (self.operations or forward) * (min(len(self.wrt), 2) if self.gradient else 1)

    @property
    def bytes(self) -> int:
        """The least traffic: each tensor that is needed, once."""
        sizes = {key: math.prod(shape) * self.dtype_of(key).itemsize for key, shape in self.shapes.items()}
        output = math.prod(self.output_shape) * np.dtype(self.dtype).itemsize
        if not self.gradient:
            return output + sum(size for key, size in sizes.items() if (self.op, key) != ("assign", "ref"))
        needs_no_input = ("pool" in self.op and not self.recomputes) or self.op == "pad"
        read = 0 if needs_no_input else sum(size for key, size in sizes.items() if (key,) != self.only)
        return output + read + sum(sizes[key] for key in self.wrt)

    def axes(self, key: str, rank: int) -> Shape:
        """The order in which Opsmith's array holds the channels-first axes of an input, or of "y"."""
        if self.layout != "NHWC" or rank < 3:
            return tuple(range(rank))
        return (*range(2, rank), 1, 0) if key == "w" else (0, *range(2, rank), 1)

    def dtype_of(self, key: str) -> np.dtype[Any]:
        if key in self.uniform:
            return np.dtype(self.uniform[key].dtype)
        return np.dtype("float32" if key in _PER_FEATURE and self.dtype != "float64" else self.dtype)

    def inputs(self) -> dict[str, Array]:
        """Dense arrays in the case's layout, the same in every process."""
        return {key: self._values(key, shape) for key, shape in self.shapes.items()}

    def cotangent(self) -> Array:
        """A gradient's `dy`."""
        return self._values("dy", self.output_shape)

    def _values(self, key: str, shape: Shape) -> Array:
        dtype, stored = self.dtype_of(key), tuple(shape[axis] for axis in self.axes(key, len(shape)))
        if key in self.uniform:
            _, low, high = self.uniform[key]
            values = np.random.default_rng(0).uniform(low, high, stored)
            return np.array(values if dtype.kind == "f" else np.floor(values), dtype)
        if key.endswith("variance"):
            return (abs(normal(key, stored)) + 0.5).astype(dtype)
        if key in ("w", "gate", "up"):
            return (normal(key, stored) * math.prod(shape[1:]) ** -0.5).astype(dtype, copy=False)
        return normal(key, stored, dtype.name)


class Widened(Case):
    """The same work on the same 16-bit values, done in float32."""

    @property
    def name(self) -> str:
        return f"{super().name} widened"

    def _values(self, key: str, shape: Shape) -> Array:
        return super()._values(key, shape).astype(np.float32)


@cache
def _pool(dtype: str) -> Array:
    if dtype == "float32":
        return np.random.default_rng(0).standard_normal(_POOL_SIZE, np.float32)
    values = _pool("float32")
    match np.dtype(dtype).kind:
        case "b":
            values = values > 0
        case "i":
            values = values * _INTEGER_SPREAD
        case "u":
            values = abs(values) * _INTEGER_SPREAD
    return values.astype(dtype)


def normal(seed: str, shape: Shape, dtype: str = "float32") -> Array:
    """Normal deviates. Drawing fresh ones would take longer than timing the op."""
    values = np.empty(shape, dtype)
    flat, start = values.reshape(-1), zlib.crc32(seed.encode()) % _POOL_SIZE
    while flat.size:
        piece = _pool(dtype)[start : start + flat.size]
        flat[: piece.size] = piece
        flat, start = flat[piece.size :], 0
    return values
