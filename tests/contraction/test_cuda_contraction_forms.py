"""Contractions that no convolution resembles: windows on either operand, any layout, any term."""

from unittest import mock

import numpy as np
import pytest
from cuda_runs import DTYPES, assert_close, directly, in_random_tiles, target_at

from opsmith.runtime import cuda
from opsmith.runtime.contraction.notation import Array, Index, Subscript
from opsmith.runtime.cuda import contraction
from opsmith.runtime.device import Buffer, Problem

pytest.importorskip("numba_cuda")


def difference(left, right, REAL):
    return left - 2 * right


def epilogue(total, extra, position):
    return 2 * total + extra + position


class RandomForm:
    def __init__(self, seed):
        self.rng, self.guarded = np.random.default_rng(seed), set()
        self.kept = [Index(self.pick(1, 2, 3, 5, 8, 12)) for _ in range(self.pick(2, 3, 3, 4))]
        self.depth = [Index(self.pick(1, 2, 3, 7, 8, 16)) for _ in range(self.pick(1, 2))]
        self.axes = [self._operand_axes(side) for side in range(2)]
        self.order, self.extra_order = (
            self.shuffled(self.kept),
            self.shuffled(self.kept)[: self.pick(1, 2, 4)],
        )
        self.op, self.term = self.pick(("sum", None), ("sum", None), ("sum", difference), ("max", difference))
        dtype = self.pick(*DTYPES)
        shapes = [*([size for _, size in axes] for axes in self.axes), [i.extent for i in self.extra_order]]
        self.inputs = [self.rng.standard_normal(shape).astype(dtype) for shape in shapes]

    def pick(self, *values):
        return values[self.rng.integers(len(values))]

    def shuffled(self, values):
        return [values[k] for k in self.rng.permutation(len(values))]

    def _operand_axes(self, side):
        """Each axis's subscript and size."""
        optional = [index for index in self.kept[2:] + self.depth[1:] if self.pick(True, True, False)]
        unplaced, axes = self.shuffled([self.kept[side], self.depth[0], *optional]), []
        while unplaced:
            index, kind = unplaced.pop(), self.pick("window", "window", "strided", "bare", "bare")
            if kind == "window" and index not in self.guarded:
                free = (i for i in unplaced if i not in self.guarded)
                pair = [index, *[i for i in free if (i in self.depth) != (index in self.depth)][:1]]
                unplaced = [i for i in unplaced if i not in pair]
                self.guarded.update(pair)
                steps = {i: self.pick(1, 1, 2, -1, 3) for i in pair}
                axes.append(
                    (Subscript(steps, self.pick(0, -1, 2, 5), self.pick(1, 1, 2, 3)), self.pick(3, 8, 9))
                )
            elif kind == "strided":
                step, margin = self.pick(2, -1, 4), self.pick(0, 1, 4)
                reach = abs(step) * (index.extent - 1)
                axes.append((index * step + (margin + reach * (step < 0)), reach + 2 * margin + 1))
            else:
                axes.append((index.subscript, index.extent))
        return axes

    def expected(self):
        indices = self.order + self.depth
        values = dict(zip(indices, np.indices([index.extent for index in indices]), strict=True))
        counts, elements = True, []
        for axes, array in zip(self.axes, self.inputs, strict=False):
            positions = []
            for subscript, size in axes:
                numerator = sum(values[i] * step for i, step in subscript.steps.items()) + subscript.offset
                position, rest = np.divmod(numerator, subscript.divisor)
                counts = counts & (rest == 0) & (position >= 0) & (position < size)
                positions.append(position.clip(0, size - 1))
            elements.append(array.astype(float)[tuple(positions)])
        terms = self.term(*elements, float) if self.term else np.multiply(*elements)
        terms = np.where(counts, terms, 0 if self.op == "sum" else -np.inf)
        totals = getattr(terms, self.op)(tuple(range(len(self.order), len(indices))))
        kept = {index: values[index][(..., *[0] * len(self.depth))] for index in self.kept}
        extra = self.inputs[2].astype(float)[tuple(kept[index] for index in self.extra_order)]
        return epilogue(totals, extra, kept[self.kept[-1]])

    def schedule(self, plan, left, right, extra, result):
        def bare(buffer, indices):
            return Array(buffer, *(index.extent for index in indices))[tuple(indices)]

        operands = (
            Array(buffer, *(size for _, size in axes))[tuple(subscript for subscript, _ in axes)]
            for buffer, axes in zip((left, right), self.axes, strict=True)
        )
        math = {
            "term": self.term,
            "epilogue": epilogue,
            "arguments": [bare(extra, self.extra_order), self.kept[-1]],
        }
        contraction.run(plan, bare(result, self.order), self.op, *operands, over=self.depth, **math)


@pytest.mark.parametrize("place", ["simulator", pytest.param("device", marks=pytest.mark.device)])
@pytest.mark.parametrize("seed", [pytest.param(s, marks=[pytest.mark.full] * (s >= 40)) for s in range(600)])
def test_random_forms(place, seed, monkeypatch):
    monkeypatch.setenv("OPSMITH_TENSOR_CORES", "1")
    form, target = RandomForm(seed), target_at(place)
    expected, dtype = form.expected(), form.inputs[0].dtype
    for way in directly, in_random_tiles(seed):
        arrays = [target.upload(array) for array in (*form.inputs, np.full(expected.shape, np.nan, dtype))]
        names = enumerate(["left", "right", "extra", "result"])
        buffers = {name: Buffer(k, dtype, arrays[k].size, name == "result") for k, name in names}
        adapter, problem = (
            cuda.adapter(arrays[0]),
            Problem(buffers, np.dtype("f8" if dtype == "f8" else "f4")),
        )
        with mock.patch.object(contraction, "schedule", way):
            assert adapter.build(form.schedule, problem)(*(adapter.open(array, False) for array in arrays))
        assert_close(target.download(arrays[-1]), expected, way)
