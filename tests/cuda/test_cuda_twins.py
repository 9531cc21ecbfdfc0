"""The simulator catches what a GPU would silently get wrong, and index arithmetic agrees with NumPy's."""

import numpy as np
import pytest

from opsmith.runtime.cuda import parameters
from opsmith.runtime.cuda.compiling.primitives import Emitter
from opsmith.runtime.cuda.threads import tensors, tiles, twins
from opsmith.runtime.cuda.threads.machine import Machine, machine, running_on
from opsmith.runtime.cuda.threads.staging import put_together, take_apart
from opsmith.runtime.cuda.threads.team import register

F32 = np.dtype(np.float32)


@pytest.fixture(autouse=True)
def one_block():
    with running_on(twins.Lockstep(range(1), 1, threads=64, shared_bytes=256)), np.errstate(all="ignore"):
        yield


def tile(values):
    return tiles.Tile(values.dtype, tiles.SCALAR, (values,))


def tensor(array):
    address = tiles.Tile(np.dtype(np.uint64), tiles.SCALAR, (twins.Memory(array.view(np.uint8)),))
    return tensors.Tensor(address, array.dtype, array.dtype).shaped(array.size)


def test_every_primitive_has_a_twin():
    primitives = [name for name in vars(Machine) if not name.startswith("_")]
    assert primitives
    assert all(hasattr(Emitter, name) and hasattr(twins.Lockstep, name) for name in primitives)


def test_a_trusted_index_outside_its_tensor_faults():
    x, thread = tensor(np.zeros(63, F32)), register("tid.x")
    assert np.isnan(x[thread].items[0]).tolist() == [False] * 63 + [True]
    with pytest.raises(twins.KernelFault, match="outside"):
        x[tensors.index(thread)]


def test_a_misaligned_vector_faults():
    run = tensors.index(register("tid.x") * 4 + tiles.constants(range(4), tiles.INT32))
    with pytest.raises(twins.KernelFault, match="misaligned"):
        tensor(np.zeros(260, F32)[1:])[run]


def test_a_missing_barrier_faults():
    board, thread = tensors.shared(F32, 64), register("tid.x")
    board.store((thread,), thread, True)
    with pytest.raises(twins.KernelFault, match="barrier is missing"):
        board[63 - thread]
    machine().barrier()
    np.testing.assert_array_equal(board[63 - thread].items[0], np.arange(64)[::-1])
    with pytest.raises(twins.KernelFault, match="barrier is missing"):
        board.store((thread,), 0, True)


@pytest.mark.parametrize("value", [1, 2, 3, 7, 49, 641, 2**16 + 1, 2**30 + 1, 2**31 - 1])
def test_division_by_multiplication_is_exact(value):
    form, found = take_apart(parameters.divisor(value, tiles.INT32))
    divisor = put_together(form, (np.array([number], dtype) for number, dtype in found))
    multiples = np.random.default_rng(0).integers(0, 2**31, 3000) // value * value
    dividends = np.clip(np.concatenate([multiples, multiples - 1, [2**31 - 1]]), 0, None).astype(np.int32)
    quotient, remainder = divisor.divide(tile(dividends))
    np.testing.assert_array_equal([quotient.items[0], remainder.items[0]], np.divmod(dividends, value))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_floor_division_is_numpys(dtype):
    values = (
        np.arange(-127, 128).astype(dtype) if dtype != np.float32 else np.arange(-40, 40, dtype=dtype) / 7
    )
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    quotient, remainder = tiles.divide_whole(tile(a), tile(b))
    np.testing.assert_array_equal([quotient.items[0], remainder.items[0]], np.divmod(a, b))
