"""A product keeps to the triangle of a causal mask, and only where that changes no result."""

import numpy as np
import pytest
from convolutions import assert_close, at_end_of_memory
from planners import randomise

from opsmith import passes, spec
from opsmith.ir.printing import Printer
from opsmith.runtime import cpu
from opsmith.runtime.cpu import contraction
from opsmith.runtime.device import Buffer, Problem
from opsmith.schedule.contraction import Contraction, find_contractions
from opsmith.schedule.cpu.triangles import find_triangle

SCORES = "s[l, m] = sum(q[l, d] * k[m, d])"


def triangles(*lines):
    inputs = "inputs:\n  q: float32[L, D]\n  k: float32[M, D]\n  p: float32[L, M]\nattrs:\n  causal: bool"
    axes = lines[-1].partition("[")[2].partition("]")[0].upper()
    math = "\n  ".join(lines)
    (op,) = spec.load_text(f"op: f\n{inputs}\noutputs:\n  y: float32[{axes}]\nmath: |\n  {math}\n")
    program = passes.lower(op.instances[0].program).main
    found = (
        find_triangle(step, program) for step in find_contractions(program) if isinstance(step, Contraction)
    )
    return [triangle and tuple(map(Printer(), triangle)) for triangle in found]


def test_totals_that_a_mask_leaves_out():
    assert triangles(SCORES, "y[l, m] = 0 if causal and m > l else s[l, m]") == [("l - m", "causal")]
    assert triangles(SCORES, "y[l, m] = s[l, m] if m > l + 3 else 0") == [("m - l - 4", "True")]


@pytest.mark.parametrize(
    "lines",
    [
        ["y[l, m] = s[l, m] if m <= l else 2 * s[l, m]"],
        ["y[l, m] = s[l, m] if m <= l or p[l, m] > 0 else 0"],
        ["y[l, m] = s[l, m] if m <= 2 * l else 0"],
        ["y[l, m] = fill(s[l, m + 1], 0) if m <= l else 0"],
        ["y[l] = sum(s[l, m2] if m <= l else p[l, m])"],
        ["t[l] = max(s[l, m])", "y[l, m] = s[l, m] - t[l] if m <= l else 0"],
    ],
)
def test_totals_that_may_count(lines):
    assert triangles(SCORES, *lines) == [None]


def test_an_operand_that_a_mask_leaves_zeros_in():
    lines = "e[l, m] = exp(p[l, m] if m <= l else -inf)", "y[l, d] = sum(e[l, m] * k[m, d])"
    assert triangles(*lines) == [("l - m", "True")]


def multiply(a, b, slack, rng):
    """By any method, with each matrix in either order. `slack` takes the row, the term and the column."""
    result = np.empty((len(a), b.shape[1]), np.float32)
    orders = rng.choice([1, -1], 3)
    arrays = [
        at_end_of_memory(array.T if order < 0 else array)
        for array, order in zip((a, b, result), orders, strict=True)
    ]
    buffers = [Buffer(slot, array.dtype, array.size, slot == 2) for slot, array in enumerate(arrays)]

    def schedule(plan, **_):
        i, k, j = contraction.indices(*a.shape, b.shape[1])
        left, right, result = (
            contraction.Array(buffer, *array.shape)[indices[::order]]
            for buffer, array, indices, order in zip(
                buffers, arrays, [(i, k), (k, j), (i, j)], orders, strict=True
            )
        )
        contraction.run(plan, result, "sum", left, right, over=[k], triangle=slack(i, k, j))

    with pytest.MonkeyPatch.context() as patch:
        randomise(patch, rng)
        cpu.build(schedule, Problem(dict(zip("abc", buffers, strict=True)), result.dtype, False, {}, {}))(
            *arrays
        )
    return arrays[2].T if orders[2] < 0 else arrays[2]


def cases():
    for seed in range(24):
        rng = np.random.default_rng(seed)
        rows, depth, columns = rng.integers(49, 170, 3)
        sign, shift = int(rng.choice([1, -1])), int(rng.choice([0, 0, -1, 30, -70, 300]))
        a, b = (rng.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
        yield rng, a, b, lambda i, j, sign=sign, shift=shift: (i - j) * sign + shift


def test_every_needed_total_is_right():
    for rng, a, b, slack in cases():
        found = multiply(a, b, lambda i, k, j, slack=slack: slack(i, j), rng)
        is_needed = slack(*np.indices(found.shape)) >= 0
        assert_close(found[is_needed], (a.astype(float) @ b)[is_needed])


@pytest.mark.parametrize("spoiled", ["nothing", "a zero", "the other factor"])
def test_terms_are_left_out_only_if_they_are_zero(spoiled):
    for rng, a, b, slack in cases():
        a[slack(*np.indices(a.shape)) < 0] = 0
        if spoiled != "nothing":
            array, value = (a, 50) if spoiled == "a zero" else (b, np.nan)
            array.flat[rng.integers(array.size, size=3)] = value
        assert_close(multiply(a, b, lambda i, k, j, slack=slack: slack(i, k), rng), a.astype(float) @ b)


def test_operands_whose_rows_lie_far_apart():
    """Their panels are filled side by side, in the order of the source."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows, depth, columns = rng.permutation([50, *rng.integers(512, 700, 2)])
        a, b = (rng.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
        assert_close(multiply(np.tril(a), b, lambda i, k, j: i - k, rng), np.tril(a).astype(float) @ b)
