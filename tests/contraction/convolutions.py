"""Convolutions and their gradients, stated straight to the runtime, beside a reference in NumPy."""

import ctypes
import itertools
import mmap
import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opsmith.runtime import cpu
from opsmith.runtime.cpu import contraction
from opsmith.runtime.device import Buffer, Problem


def at_end_of_memory(array):
    """A copy that is followed by a page that faults."""
    if os.name != "posix":
        return array
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def assert_close(found, expected, tolerance=1e-5):
    """Within a share of the largest finite result. Any other must be the same."""
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=tolerance * largest)


@dataclass(frozen=True)
class Axis:
    size: int
    taps: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    dilation: int = 1
    spread: int = 1  # the input's dilation

    @property
    def outputs(self):
        padded = (self.size - 1) * self.spread + 1 + self.low + self.high
        return max((padded - self.dilation * (self.taps - 1) - 1) // self.stride + 1, 0)

    def pairs(self, tap):
        """The outputs that have a term for this tap, and the inputs that they read."""
        outputs = np.arange(self.outputs)
        inputs, rest = np.divmod(outputs * self.stride + tap * self.dilation - self.low, self.spread)
        inside = (rest == 0) & (inputs >= 0) & (inputs < self.size)
        return outputs[inside], inputs[inside]


@dataclass(frozen=True)
class Convolution:
    """Computes `unknown` (y, or the gradient of x or w) from the other two."""

    unknown: str
    is_channels_last: bool
    batch: int
    groups: int
    channels: int
    filters: int
    axes: tuple[Axis, ...]

    def _arranged(self, name, n, g, c, k, i, r, o):
        if self.is_channels_last:
            return {"x": (n, *i, g, c), "w": (*r, c, g, k), "y": (n, *o, g, k)}[name]
        return {"x": (n, g, c, *i), "w": (g, k, c, *r), "y": (n, g, k, *o)}[name]

    @cached_property
    def shapes(self):
        sides = ([getattr(axis, side) for axis in self.axes] for side in ("size", "taps", "outputs"))
        sizes = (self.batch, self.groups, self.channels, self.filters, *sides)
        return {name: self._arranged(name, *sizes) for name in "xwy"}

    @property
    def known(self):
        return {"y": "xw", "x": "yw", "w": "xy"}[self.unknown]

    def random_inputs(self, rng, dtype, has_bias=False):
        shapes = [self.shapes[name] for name in self.known]
        if self.unknown == "y" and has_bias:
            shapes.append(self.groups * self.filters)
        return [at_end_of_memory(rng.standard_normal(shape).astype(dtype)) for shape in shapes]

    def build(self, dtype, precise=False, constant=None, derived=None, **math):
        """An executable of the two inputs, the result and a bias. A `constant` is the second input."""
        dtype = np.dtype(dtype)
        buffers = {
            name: Buffer(slot, dtype, int(np.prod(self.shapes[name])), name == self.unknown)
            for slot, name in enumerate(self.known + self.unknown)
        }
        buffers["bias"] = Buffer(3, dtype, self.groups * self.filters)
        real = np.dtype("float64" if dtype == "float64" else "float32")
        problem = Problem(
            buffers,
            real,
            precise,
            {} if constant is None else {1: constant},
            {} if derived is None else derived,
        )
        return cpu.build(lambda plan, **buffers: self._state(plan, buffers, **math), problem)

    def __call__(self, first, second, bias=None, **options):
        result = at_end_of_memory(np.full(self.shapes[self.unknown], np.nan, first.dtype))
        assert self.build(first.dtype, has_bias=bias is not None, **options)(first, second, result, bias)
        return result

    def _state(self, plan, buffers, op="sum", term=None, has_bias=False, mask=None):
        n, g, c, k = contraction.indices(self.batch, self.groups, self.channels, self.filters)
        i, r, o = (
            contraction.indices(*(getattr(axis, side) for axis in self.axes))
            for side in ("size", "taps", "outputs")
        )
        depth = {"y": [c, *r], "x": [k, *r], "w": [n, *o]}[self.unknown]
        if self.unknown == "x":
            o = [
                (p * a.spread + a.low - t * a.dilation) / a.stride
                for p, t, a in zip(i, r, self.axes, strict=True)
            ]
        else:
            i = [
                (p * a.stride + t * a.dilation - a.low) / a.spread
                for p, t, a in zip(o, r, self.axes, strict=True)
            ]
        result, left, right = (
            contraction.Array(buffers[name], *self.shapes[name])[self._arranged(name, n, g, c, k, i, r, o)]
            for name in self.unknown + self.known
        )
        bias = contraction.Array(buffers["bias"], self.groups, self.filters)[g, k] if has_bias else None
        only_on_the_cpu = {"mask": mask} if mask else {}
        contraction.run(plan, result, op, left, right, over=depth, term=term, bias=bias, **only_on_the_cpu)

    def reference(self, first, second, bias=None, term=None, reduce=np.add, identity=0.0):
        """In float64. A `term` and `reduce` other than the default serve the forward pass alone."""
        arrays = dict(zip(self.known, (first.astype(float), second.astype(float)), strict=True))
        result = arrays[self.unknown] = np.full(self.shapes[self.unknown], identity)
        spatial = list(range(4, 4 + len(self.axes)))
        x, w, y = (
            arrays[name].transpose(np.argsort(self._arranged(name, 0, 1, 2, 3, spatial, spatial, spatial)))
            for name in "xwy"
        )
        if bias is not None:
            y += bias.reshape(self.groups, self.filters, *[1] * len(spatial))
        for taps in itertools.product(*(range(axis.taps) for axis in self.axes)):
            outputs, inputs = zip(*map(Axis.pairs, self.axes, taps), strict=True)
            at_x, at_y = ((..., *np.ix_(*positions)) for positions in (inputs, outputs))
            weights = w[(..., *taps)]
            if term:
                terms = term(x[at_x][:, :, :, None], weights.reshape(weights.shape + (1,) * len(taps)))
                y[at_y] = reduce(y[at_y], reduce.reduce(terms, axis=2, initial=identity))
            elif self.unknown == "y":
                y[at_y] += np.einsum("ngc...,gck->ngk...", x[at_x], weights)
            elif self.unknown == "x":
                x[at_x] += np.einsum("ngk...,gck->ngc...", y[at_y], weights)
            else:
                weights += np.einsum(x[at_x], [0, 1, 2, *spatial], y[at_y], [0, 1, 3, *spatial], [1, 2, 3])
        return result


def random_convolution(rng, unknown=None):
    """Of any geometry, with channels around the vector width."""
    rank = _pick(rng, 1, 2, 2, 3)

    def axis():
        size, taps = int(rng.integers(1, {1: 90, 2: 22, 3: 9}[rank])), _pick(rng, 1, 2, 3, 3, 5)
        padding = _pick(rng, 0, 0, 1, 1, 3, -1), _pick(rng, 0, 0, 1, 1, 4, -1)
        return Axis(
            size,
            taps,
            _pick(rng, 1, 1, 1, 2, 2, 3),
            *padding,
            _pick(rng, 1, 1, 1, 2, 7),
            _pick(rng, 1, 1, 1, 1, 2, 3),
        )

    counts = [(1, 1, 2, 3), (1, 1, 1, 2, 8, 19), (1, 1, 3, 8, 21), (1, 1, 2, 7, 16, 35)]
    return _random(rng, unknown, counts, [axis() for _ in range(rank)])


def random_depthwise(rng):
    sides = (int(rng.integers(5, 33)) for _ in range(_pick(rng, 1, 2, 2, 2)))
    axes = [
        Axis(
            side,
            _pick(rng, 2, 3, 3, 3, 4, 5, 7),
            _pick(rng, 1, 1, 2),
            _pick(rng, 0, 1, 1),
            _pick(rng, 0, 1, 1),
        )
        for side in sides
    ]
    return _random(rng, None, [(1, 3, 5), (1, 8, 13, 24, 40), (1,), (1, 1, 2)], axes)


def random_product(rng):
    """A matrix product whose rows may end in part of a vector."""
    counts = [(1, 3), (1, 1, 2), (1, 17, 33, 50), (2, 17, 33, 47)]
    return _random(rng, None, counts, [Axis(_pick(rng, 1, 35, 49), stride=_pick(rng, 1, 1, 1, 2))])


def random_signals(rng):
    """With a single filter for each, and long windows."""
    taps = int(rng.integers(8, 70))
    axes = [Axis(int(rng.integers(taps, 200)), taps, 1, _pick(rng, 0, taps - 1, 3), _pick(rng, 0, 0, 5, -1))]
    axes[:0] = [Axis(6, _pick(rng, 1, 3), _pick(rng, 1, 2), 1)] * _pick(rng, 0, 0, 1)
    return _random(rng, None, [(1, 3), (1, 2, 5), (1, 1, 3), (1,)], axes)


def random_patches(rng):
    """Windows that lie side by side, on all axes or all but one."""
    sides = (_pick(rng, 2, 3, 4, 8, 16) for _ in range(_pick(rng, 1, 2, 2)))
    axes = [Axis(side * _pick(rng, 1, 2, 9) + _pick(rng, 0, 0, 1, side - 1), side, side) for side in sides]
    return _random(rng, "x", [(1, 2), (1, 1, 3), (1, 3, 16), (1, 5, 24)], axes)


def random_three_by_three(rng):
    axes = [
        Axis(int(rng.integers(4, 26)), 3, 1, _pick(rng, 0, 1, 1, 2, -1), _pick(rng, 0, 1, 1, 4))
        for _ in range(2)
    ]
    return _random(rng, None, [(1, 1, 2, 5), (1, 1, 2), (16, 19, 40, 70), (16, 17, 32, 45, 80)], axes)


def random_wide(rng):
    """With enough filters for Winograd's method, and windows of every kind that it serves."""
    rank = _pick(rng, 1, 2, 2, 2, 3)

    def axis():
        size = int(rng.integers(4, {1: 120, 2: 24, 3: 10}[rank]))
        taps = _pick(rng, 1, 2, 3, 3, 4, *[5, 7] * (rank < 3), *[16, 33] * (rank == 1))
        padding = _pick(rng, 0, 1, taps // 2, taps // 2, -1), _pick(rng, 0, 1, taps // 2, taps // 2, 4)
        stride, dilation, spread = (_pick(rng, *[1] * ones, 2, 2, 3) for ones in (4, 9, 15))
        return Axis(size, taps, stride, *padding, dilation, spread)

    counts = [(1, 1, 2, 5), (1, 1, 2), (1, 3, 16, 19, 40), (3, 16, 17, 32, 45)]
    return _random(rng, None, counts, [axis() for _ in range(rank)])


def _random(rng, unknown, counts, axes):
    sizes = (_pick(rng, *choices) for choices in counts)
    return Convolution(unknown or str(rng.choice([*"yxw"])), bool(_pick(rng, 0, 1)), *sizes, tuple(axes))


def _pick(rng, *values):
    return int(rng.choice(values))
