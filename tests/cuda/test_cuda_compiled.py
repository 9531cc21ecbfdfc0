"""What kernels for real sizes compile to, and how they are cached. No GPU is needed."""

import dataclasses
import re

import cuda_targets  # noqa: F401  # skips these tests without numba-cuda
import ml_dtypes
import numpy as np
import pytest

from opsmith import ops
from opsmith.ops._runtime.cuda.compiling import compiler
from opsmith.testing import cuda, cuda_ptx

IMAGES, PIXELS = (16, 64, 56, 56), (16, 56, 56, 64)
POOL = {"window": 3, "stride": 2, "padding": 1}
CALLS = {
    "map": (ops.relu, [IMAGES], {}),
    "rows": (ops.softmax, [(512, 4096)], {}),
    "longest rows": (ops.softmax_grad, [(64, 12288)] * 2, {}),
    "statistics by rows": (ops.batch_norm_training, [IMAGES, 64, 64], {}),
    "statistics by columns": (ops.batch_norm_training, [PIXELS, 64, 64], {"axis": -1}),
    "columns in registers": (ops.batch_norm_training, [(32, 7, 7, 512), 512, 512], {"axis": -1}),
    "rows over two axes": (ops.batch_norm_training_grad, [(128, 8, 8, 8)] * 2 + [8, 8], {}),
    "window": (ops.max_pool2d_with_argmax, [PIXELS], {**POOL, "layout": "NHWC"}),
    "transpose": (ops.to_channels_last, [IMAGES], {}),
}


def specialisations(op, shapes, attributes, dtype=np.float32, chip="large"):
    target, launches = cuda.recording_target(ops, chip)
    arrays = [np.empty(shape, np.float32 if isinstance(shape, int) else dtype) for shape in shapes]
    op(*map(target.upload, arrays), **attributes)
    return [launch.specialisation for launch in launches]


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("call", CALLS)
def test_large_kernels_load_vectors_and_index_in_32_bits(call, dtype):
    found = specialisations(*CALLS[call], dtype)
    cuda_ptx.check_kernels(found)
    ptx = found[0].ptx((9, 0))
    assert re.search(r"ld\.global(\.nc)?\.v[24]", ptx)
    assert not re.search(r"(div|rem)\.[su]64|mul\.lo\.s64", ptx)


def test_arrays_past_32_bits_are_indexed_in_64():
    (wide,) = specialisations(*CALLS["window"], chip="64-bit")
    cuda_ptx.check_kernels([wide])
    assert re.search(r"div\.[su]64", wide.ptx((9, 0)))


def test_the_oldest_gpus_get_no_newer_instructions():
    (pool,) = specialisations(*CALLS["window"], ml_dtypes.bfloat16)
    assert compiler.assemble(pool.ptx(compiler.OLDEST), compiler.OLDEST)[0].startswith(b"\x7fELF")


def test_an_assembler_takes_the_ptx_of_a_newer_compiler():
    (relu,) = specialisations(*CALLS["map"])
    ptx = re.sub(r"\.version \S+", ".version 99.0", relu.ptx((9, 0)))
    assert compiler.assemble(ptx, (9, 0))[0].startswith(b"\x7fELF")


def test_the_checks_notice_a_stray_float64():
    (double,) = specialisations(*CALLS["map"], np.float64)
    disguised = dataclasses.replace(double)
    vars(disguised)["key"] = "float32"
    with pytest.raises(AssertionError, match="stray float64"):
        cuda_ptx.check_kernels([disguised])


def test_the_cache_tells_kernels_apart_and_spares_compiling(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    calls = [(ops.relu, [64], {}), (ops.relu, [63], {}), (ops.tanh, [64], {})]
    kernels = [specialisations(*call)[0] for call in calls]
    requests = [(kernel, capability) for kernel in kernels for capability in cuda_ptx.CAPABILITIES]
    cubins = [kernel.cubin(capability) for kernel, capability in requests]
    assert len(set(cubins)) == len(list(tmp_path.iterdir())) == len(requests)
    monkeypatch.setattr(compiler, "numba_cuda", None)
    assert [kernel.cubin(capability) for kernel, capability in requests] == cubins
