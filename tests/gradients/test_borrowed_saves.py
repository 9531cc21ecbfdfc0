"""An op that only forwards its arguments to another runs that one, where a gradient will follow."""

import gc
import weakref

import numpy as np
import pytest

from opsmith import ops, spec

X = np.float32([[[1, 5, 5, 2, 0, 7]]])
DY = np.float32([[[1, 2, 3]]])
DX = [[[0, 1, 2, 0, 0, 3]]]
SPECS = """
op: peak_and_place
inputs: {x: "float32[N, C]"}
attrs: {gain: float = 1.0}
outputs: {y: "float32[N]", place: "int32[N]"}
math: |
  y[n] = max(x[n, c] * gain)
  place[n] = argmax(x[n, c] * gain)
grad: {wrt: [x], saved: [place]}
---
op: peak
inputs: {x: "float32[N, C]"}
attrs: {gain: float  = 1.0}
outputs: {y: "float32[N]"}
math: y, _ = peak_and_place(x, gain=gain)
grad: {wrt: [x]}
"""


@pytest.mark.parametrize(
    ("old", "new", "saver"),
    [
        ("float  =", "float =", "peak_and_place"),
        ("float  = 1.0", "float = 2.0", ""),
        ("gain=gain", "gain=2.0", ""),
        (", saved: [place]", "", ""),
        ("op: peak\n", "op: peak\nshapes: assert C > 3\n", ""),
    ],
)
def test_only_an_op_that_is_called_alike_is_borrowed_from(old, new, saver):
    peak, _ = spec.load_text(SPECS.replace(old, new).replace("float  =", "float ="))
    assert peak.grad.saver == saver


def test_a_pullback_holds_the_positions_and_no_copy_of_the_input():
    y, pullback = ops.max_pool1d.vjp(X, window=2)
    assert (y.tolist(), pullback(DY).tolist()) == ([[[5, 5, 7]]], DX)
    kept = pullback.args[-1]
    assert (kept["x"], kept["argmax"].tolist()) == (X.shape, [[[1, 0, 1]]])
    with pytest.raises(ValueError, match="max_pool1d: "):
        ops.max_pool1d.vjp(X, window=0)


def test_autograd_lets_go_of_the_input():
    torch = pytest.importorskip("torch")
    for _ in range(3):
        leaf = torch.tensor(X, requires_grad=True)
        x = leaf + 0
        y, reference = ops.max_pool1d(x, window=2), weakref.ref(x)
        del x
        gc.collect()
        assert reference() is None
        y.backward(torch.tensor(DY))
        assert leaf.grad.tolist() == DX
    with pytest.raises(ValueError, match="max_pool1d: "):
        ops.max_pool1d(leaf, window=0)


def test_a_user_s_own_gradient_is_not_bypassed():
    torch = pytest.importorskip("torch")

    def gradients():
        x = torch.tensor(X, requires_grad=True)
        ops.max_pool1d(x, window=2).backward(torch.tensor(DY))
        return x.grad.tolist(), ops.max_pool1d.vjp(X, window=2)[1](DY).tolist()

    assert gradients() == gradients() == (DX, DX)
    kernel = ops.registry.register("max_pool1d_grad", lambda dy, x, **_: x * 2, priority=1)
    try:
        assert gradients() == ((2 * X).tolist(),) * 2
    finally:
        ops.registry.unregister(kernel)
