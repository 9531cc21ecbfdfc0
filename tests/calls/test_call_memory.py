"""Strides, alignment, byte order and overlap."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from opsmith import ops
from opsmith.runtime.shapes.strides import overlaps_itself


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), offset=1)
    copy[...] = array
    return copy


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


FORMS = {
    "dense": np.copy,
    "unaligned": unaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "reversed": lambda array: array[::-1].copy()[::-1],
    "gaps": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "fortran": np.asfortranarray,
}


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FORMS, repeat=2)))
def test_any_form_of_memory_can_be_read_written_and_updated(source, target):
    x = numbers(5, 7)
    for _ in range(2):  # the second call may take a shortcut that the first has left
        out = FORMS[target](np.ones_like(x))
        assert ops.assign_add(out, FORMS[source](x)) is out
        np.testing.assert_array_equal(out, x + 1)
        assert ops.relu(FORMS[source](x), out=out) is out
        np.testing.assert_array_equal(out, np.maximum(x, 0))


def test_read_only_arrays_are_read_and_never_written():
    x = numbers(8)
    ops.relu(x, out=x.copy())
    x.flags.writeable = False
    np.testing.assert_array_equal(ops.relu(np.broadcast_to(x, (2, 8)))[1], np.maximum(x, 0))
    with pytest.raises(ValueError, match="relu: `out` must be writable, but is read-only"):
        ops.relu(x, out=x)
    np.testing.assert_array_equal(x, numbers(8))


@pytest.mark.parametrize(
    ("read", "written"),
    [(np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), (np.s_[:], np.s_[::-1])],
)
def test_overlap_gives_what_separate_buffers_would(read, written):
    for _ in range(2):
        x = numbers(301)
        expected = x.copy()
        expected[written] += x[read]
        ops.assign_add(x[written], x[read])
        np.testing.assert_array_equal(x, expected)


def test_an_update_that_cannot_work_in_place_reads_the_old_values(own):
    for form in FORMS.values():
        ref = form(np.arange(100, dtype=np.float32))
        assert own.reverse_in_place(ref).tolist() == list(range(99, -1, -1))


def test_written_arrays_may_interleave_but_not_overlap(own):
    memory, gradient = np.ones(8, np.float32), np.ones(4, np.float32)
    result = own.momentum_step(memory[::2], memory[1::2], gradient, rate=1.0)
    assert (result.weight.tolist(), result.velocity.tolist()) == ([-0.5] * 4, [1.5] * 4)
    own.momentum_step(gradient.copy(), gradient.copy(), gradient, rate=1.0)
    before = memory.copy()
    for weight, velocity in [(memory[:4], memory[3:7]), (memory[:4], memory[:4]), (memory[::2], memory[:4])]:
        with pytest.raises(ValueError, match="`weight` and `velocity` are both written"):
            own.momentum_step(weight, velocity, gradient, rate=1.0)
    with pytest.raises(ValueError, match="`out` must not overlap itself"):
        ops.relu(numbers(2, 3), out=as_strided(memory, (2, 3), (4, 4)))
    np.testing.assert_array_equal(memory, before)


def test_self_overlap_is_exact():
    for shape in [(2, 3), (3, 3), (1, 4)]:
        for strides in itertools.product(range(-7, 8), repeat=2):
            offsets = [2 * np.dot(index, strides) for index in np.ndindex(shape)]
            expected = len(set(offsets)) < len(offsets)
            assert overlaps_itself(shape, [2 * stride for stride in strides], 2) == expected


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.setattr(np, "copyto", lambda *_: pytest.fail("an array was copied"))


@pytest.mark.parametrize(
    "call",
    [
        ops.relu,
        lambda x: ops.max_pool2d(x, window=2),
        lambda x: ops.batch_norm_training(x, numbers(3), numbers(3)).y,
    ],
)
def test_a_channels_last_view_is_not_copied_and_the_result_keeps_its_order(call, no_copies):
    x = numbers(2, 3, 4, 6)
    for _ in range(2):
        y = call(channels_last(x))
        assert np.moveaxis(y, 1, -1).flags.c_contiguous
        np.testing.assert_allclose(y, call(x), rtol=1e-5, atol=1e-6)


def test_a_channels_first_view_serves_the_other_layout(no_copies):
    x = numbers(2, 3, 4, 6)
    y = ops.max_pool2d(np.moveaxis(x, 1, -1), window=2, layout="NHWC")
    np.testing.assert_array_equal(np.moveaxis(y, -1, 1), ops.max_pool2d(x, window=2))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_every_transposed_view_gives_the_result_of_its_copy(order, own):
    x = numbers(3, 3, 3).round().transpose(order)
    assert ops.relu(x).strides == x.strides
    assert own.first_greatest(x) == x.argmax()
    for axis in range(3):
        np.testing.assert_allclose(ops.softmax(x, axis=axis), ops.softmax(x.copy(), axis=axis), rtol=1e-6)
    features = numbers(3), numbers(3)
    np.testing.assert_allclose(ops.layer_norm(x, *features), ops.layer_norm(x.copy(), *features), rtol=1e-6)


def test_duplicates_in_a_16_bit_update_are_rounded_once(own):
    table = np.zeros((2, 3), np.float16)
    for total in (4096, 8192):
        own.add_rows(table, np.ones(4096, np.int64), np.ones((4096, 3), np.float16))
        assert table.tolist() == [[0] * 3, [total] * 3]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_an_input_of_any_strides_is_gathered(dtype):
    numbers = np.random.default_rng(0)
    for _ in range(150):
        shape = numbers.choice([1, 2, 3, 4, 9, 37], numbers.integers(1, 5))
        x = numbers.integers(-9, 9, shape).astype(dtype).transpose(numbers.permutation(len(shape)))
        x = x[tuple(slice(numbers.integers(size) // 2, None, numbers.choice([1, 1, 2])) for size in x.shape)]
        x = np.broadcast_to(x, [size if size > 1 else numbers.choice([1, 20]) for size in x.shape])
        out = np.empty(x.shape, dtype)
        for _ in range(2):
            np.testing.assert_array_equal(ops.relu(x, out=out), np.maximum(x, 0))
