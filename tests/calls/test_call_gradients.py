"""The forms of `X_grad` and `X.vjp`. Their values are tested with the ops."""

import numpy as np
import pytest

from opsmith import ops

X = np.array([1, 2, 3], np.float32)
DY = np.array([1, 0, -2], np.float32)


def test_wrt_decides_the_form_of_the_result(own):
    for _ in range(2):
        both = own.scale_grad(DY, X, 2.0)
        assert both._fields == ("dx", "dfactor")
        assert (both.dx.tolist(), both.dfactor) == ([2, 0, -4], -5)
        assert own.scale_grad(DY, X, 2.0, wrt="factor") == -5
        assert own.scale_grad(DY, X, 2.0, wrt=("factor",)) == (-5,)
        assert own.scale_grad(DY, X, 2.0, wrt=("factor", "x"))[1].tolist() == [2, 0, -4]
        assert ops.relu_grad(DY, X).tolist() == DY.tolist()
        assert ops.relu_grad(DY, X, wrt=("x",))[0].tolist() == DY.tolist()
    for wrt in ("y", ("x", "x")):
        with pytest.raises(ValueError, match="`wrt` must be 'x' or 'factor'"):
            own.scale_grad(DY, X, 2.0, wrt=wrt)


def test_out_has_the_form_of_the_result(own):
    for _ in range(2):
        out = np.zeros((), np.float32), np.zeros(3, np.float32)
        result = own.scale_grad(DY, X, 2.0, wrt=("factor", "x"), out=out)
        assert result[0] is out[0] and result[1] is out[1]
        assert (out[0], out[1].tolist()) == (-5, [2, 0, -4])
        assert own.scale_grad(DY, X, 2.0, wrt="x", out=out[1]) is out[1]


def test_a_shape_stands_for_an_input_only_where_its_values_do_not_matter(own):
    for shape in (X.shape, [3], (np.int64(3),)) * 2:
        assert own.scale_grad(DY, shape, 2.0, wrt="x").tolist() == [2, 0, -4]
    with pytest.raises(TypeError, match="scale_grad: `x` must be an array, as this call reads it"):
        own.scale_grad(DY, X.shape, 2.0)
    with pytest.raises(ValueError, match=r"`x` makes \*S \(4,\)"):
        own.scale_grad(DY, (4,), 2.0, wrt="x")


def test_an_absent_input_has_no_gradient():
    x, w = np.ones((2, 3), np.float32), np.ones((1, 3), np.float32)
    assert ops.linear_grad(x[:, :1], x, w).dbias is None
    with pytest.raises(ValueError, match=r"`out\[2\]` must be None"):
        ops.linear_grad(x[:, :1], x, w, out=(None, None, np.ones(1, np.float32)))


def test_a_pullback_acts_as_the_gradient(own):
    y, pullback = own.scale.vjp(X, factor=2.0)
    assert y.tolist() == [2, 4, 6]
    assert pullback(DY).dfactor == pullback(DY, wrt="factor") == -5
    with pytest.raises(TypeError, match="vjp takes no `out`"):
        own.scale.vjp(X, 2.0, out=X)


def test_a_pullback_copies_only_what_it_reads():
    for _ in range(2):
        x = X.copy()
        pullback = ops.tanh.vjp(x)[1]
        x[:] = 0
        assert pullback.args[1]["x"] == x.shape
        np.testing.assert_allclose(pullback(DY), DY / np.cosh(X) ** 2, rtol=1e-4)
    kernel = ops.registry.register("tanh_grad", lambda dy, x, y, **_: dy * x, priority=1)
    try:
        np.testing.assert_array_equal(ops.tanh.vjp(X)[1](DY), DY * X)
    finally:
        ops.registry.unregister(kernel)


def test_a_pullback_survives_work_in_the_result():
    y, pullback = ops.tanh.vjp(X)
    y += 1
    np.testing.assert_allclose(pullback(DY), DY / np.cosh(X) ** 2, rtol=1e-4)
