"""Which ops `vmap` may run as one call. A wrong yes would mix the elements of a batch."""

import pytest

from opsmith.passes import gradient_op
from opsmith.render.op_samples import separate_samples
from opsmith.spec import load_text

SPEC = """
op: sample
inputs:
  x: float32[N, D]
  w: float32[D]
{shapes}
outputs:
  y: float32[N, D]
math: |
  {math}
grad:
  wrt: [x, w]
"""


def load(math, shapes=""):
    (op,) = load_text(SPEC.format(math=math.replace("; ", "\n  "), shapes=shapes))
    return op


def test_rows_that_share_a_weight_are_separate_but_for_its_gradient():
    op = load("m[n] = mean(x[n, d]); t = sum(w[d]); y[n, d] = (x[n, d] - m[n]) * t")
    assert separate_samples(op.instances[0]) == ("x", "y")
    assert separate_samples(gradient_op(op).instances[0]) == ("dy", "x", "dx")


@pytest.mark.parametrize(
    "math",
    [
        "y[n, d] = x[N - 1 - n, d] * w[d]",
        "y[n, d] = x[0, d] * w[d]",
        "y[n, d] = x[n, d] * w[d] + n",
        "y[n, d] = x[n, d] * w[d] / N",
        "t[d] = w[d] * N; y[n, d] = x[n, d] * t[d]",
        "m[d] = mean(x[n, d]); y[n, d] = x[n, d] - m[d] * w[d]",
        "y[n, d] = sum(x[n2, d] * w[d], where=n2 <= n)",
        "y[n, d] = x[n, d] * fill(w[n], 0)",
    ],
)
def test_math_that_sees_the_batch_is_not(math):
    assert "y" not in separate_samples(load(math).instances[0])


def test_shapes_that_see_the_batch_are_not():
    op = load("y[n, d] = x[n, d] * w[d]", 'shapes: |\n  assert N < 3, "few rows"')
    assert separate_samples(op.instances[0]) == ()
