"""Arrays of other libraries, and things that only look like arrays."""

import array
import ctypes
import tracemalloc

import numpy as np
import pytest

from opsmith import ops


class Packed:
    """Shows its memory through DLPack alone."""

    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


class Interfaced:
    def __init__(self, source):
        self.source, self.__array_interface__ = source, source.__array_interface__


@pytest.mark.parametrize("kind", [Packed, Interfaced, memoryview, np.ctypeslib.as_ctypes])
def test_memory_is_read_and_written_where_it_is(kind):
    x, y = np.linspace(-1, 1, 1 << 18, dtype=np.float32), np.zeros(1 << 18, np.float32)
    assert type(ops.relu(kind(x))) is np.ndarray
    out = kind(y)
    ops.relu(kind(x), out=out)
    y[:] = 0
    tracemalloc.start()
    try:
        assert ops.relu(kind(x), out=out) is out
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()
    assert np.array_equal(y, np.maximum(x, 0))


def test_a_buffer_has_the_dtype_of_its_format():
    total = array.array("f", [1, 2])
    assert ops.assign_add(total, (ctypes.c_float * 2)(3, 4)) is total
    assert total.tolist() == [4, 6]
    with pytest.raises(TypeError, match="`value` must be float32 as `ref` is float32, but is float64"):
        ops.assign_add(total, array.array("d", [1, 2]))


def test_read_only_memory_is_not_written():
    x = np.ones(2, np.float32)
    frozen = np.frombuffer(x.tobytes(), np.float32)
    for kind in Packed, Interfaced, memoryview:
        assert ops.relu(kind(frozen)).tolist() == [1, 1]
        with pytest.raises(ValueError, match="`out` must be writable"):
            ops.relu(x, out=kind(frozen))


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_is_read_as_an_array():
    y = ops.relu(np.matrix([[-1, 2]], np.float32))
    assert (type(y), y.tolist()) == (np.ndarray, [[0, 2]])


def test_what_has_no_plain_memory_is_refused():
    class Lazy:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    for value in [1.0, 2.0], (1.0, 2.0), Lazy():
        with pytest.raises(TypeError, match="relu: `x` must be an array, .* convert it with numpy.asarray"):
            ops.relu(value)
    for value in np.ma.array([1.0, 2], mask=[0, 1]), np.ma.masked:
        with pytest.raises(TypeError, match="relu: `x` must be a plain array, but is a masked one"):
            ops.relu(value)
    with pytest.raises(TypeError, match="relu: `x` must be an array that NumPy can view"):
        ops.relu(Packed(np.array(["text"])))
