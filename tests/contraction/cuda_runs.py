"""Runs the convolutions of `convolutions` straight through the CUDA runtime, by a way that a test picks."""

import dataclasses
from unittest import mock

import convolutions
import ml_dtypes
import numpy as np
import pytest

from opsmith.runtime import cuda
from opsmith.runtime.cuda import contraction
from opsmith.runtime.cuda.contraction import boxes, choosing, tiling
from opsmith.runtime.cuda.contraction.arranging import Product
from opsmith.runtime.cuda.launching.simulator import SimulatedGpu
from opsmith.runtime.cuda.plan import Plan
from opsmith.runtime.cuda.sharing import Chip
from opsmith.runtime.device import Buffer, Problem
from opsmith.testing import cuda as cuda_testing

H100 = Chip(132, (9, 0))
DTYPES = [np.dtype(name) for name in ("float32", "float16", ml_dtypes.bfloat16, "float64")]
# Of the largest output. The 16-bit types round it once.
TOLERANCES = dict(zip(DTYPES, (3e-6, 2.0**-11 + 3e-6, 2.0**-8 + 3e-6, 1e-14), strict=True))


def simulator(chip=H100):
    return cuda_testing._arrays_on(SimulatedGpu(chip))


def target_at(place):
    if place == "device":
        return cuda_testing.device_target() or pytest.skip("there is no GPU")
    return simulator(dataclasses.replace(H100, narrow_limit=0) if place == "64-bit" else H100)


def directly(plan, task):
    boxes.run_direct(plan, task)


def in_random_tiles(seed):
    """Any arrangement, tile and split that the planner could choose, if the task has rows and columns."""

    def schedule(plan, task):
        rng = np.random.default_rng(seed)
        if not task.operands or not all((product := Product.of(task, plan.aligned)).sides):
            return directly(plan, task)
        variants, cores = choosing.candidates(product, plan.chip)
        choices = list(choosing.choices(variants[rng.integers(len(variants))], cores, plan.chip))
        choice = choices[rng.integers(len(choices))]
        return tiling.run_tiled(plan, choice.product, choice.core, choice.parts)

    return schedule


def in_tiles_of(core, parts=1):
    def schedule(plan, task):
        product = choosing.choose(Product.of(task, plan.aligned), plan.chip).product
        tiling.run_tiled(plan, product, core, parts)

    return schedule


def stated(convolution, dtype, way=None, **math):
    """The schedule and its problem. A call takes the two inputs, the result and a bias."""
    buffers = {
        name: Buffer(slot, dtype, int(np.prod(convolution.shapes[name])), name == convolution.unknown)
        for slot, name in enumerate(convolution.known + convolution.unknown)
    }
    buffers["bias"] = Buffer(3, dtype, convolution.groups * convolution.filters * math.get("has_bias", False))

    def schedule(plan, **buffers):
        with (
            mock.patch.object(convolutions, "contraction", contraction),
            mock.patch.object(contraction, "schedule", way or contraction.schedule),
        ):
            convolution._state(plan, buffers, **math)

    return schedule, Problem(buffers, np.dtype("float64" if dtype == "float64" else "float32"))


def launches(convolution, dtype, way=None, chip=H100, **math):
    schedule, problem = stated(convolution, np.dtype(dtype), way, **math)
    plan = Plan(problem, chip, aligned=True)
    schedule(plan, **problem.arguments)
    return plan.launches


def run(target, convolution, first, second, bias=None, way=None, **math):
    result = np.full(convolution.shapes[convolution.unknown], np.nan, first.dtype)
    arrays = [target.upload(array) for array in (first, second, result, first[:0] if bias is None else bias)]
    adapter = cuda.adapter(arrays[0])
    executable = adapter.build(*stated(convolution, first.dtype, way, has_bias=bias is not None, **math))
    assert executable(*(adapter.open(array, False) for array in arrays))
    return target.download(arrays[2])


def assert_close(got, expected, label):
    differs = got.astype(float) != expected
    error = np.abs(got[differs].astype(float) - expected[differs])
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert (error <= TOLERANCES[got.dtype] * largest).all(), f"{label}: off by {error.max()} of {largest}"


def random_case(seed):
    """A convolution small enough to simulate, with its dtype."""
    rng = np.random.default_rng(seed)
    convolution = convolutions.random_convolution(rng)
    if seed % 3 == 0:  # so that vectors and whole steps are common
        channels, filters = map(int, rng.choice([8, 16, 32, 40], 2))
        convolution = dataclasses.replace(
            convolution, groups=min(convolution.groups, 2), channels=channels, filters=filters
        )
    elif seed % 6 == 1:
        convolution = dataclasses.replace(
            convolution, groups=int(rng.choice([3, 8, 12])), channels=1, filters=1
        )
    return dataclasses.replace(
        convolution, groups=min(convolution.groups, 3 if convolution.channels > 1 else 12)
    ), DTYPES[rng.choice([0, 0, 0, 1, 1, 2, 3])]


def check(target, convolution, dtype, way=None, seed=0):
    inputs = convolution.random_inputs(np.random.default_rng(seed), dtype, has_bias=seed % 2)
    assert_close(
        run(target, convolution, *inputs, way=way), convolution.reference(*inputs), (convolution, dtype)
    )
