"""Sizes and attributes from zero to past 64 bits give the right result or a prompt error."""

import itertools
import math
import random
import sys
from dataclasses import replace

import numpy as np
import pytest
from engines import BUILT_IN
from every_function import (
    FUNCTIONS,
    WAYS,
    completed,
    counting,
    dimensions,
    every_function,
    expected,
    forward_of,
    plain,
    results,
    shapes_with,
    valid_call,
)

from opsmith import ops
from opsmith.testing.compare import assert_matches
from opsmith.testing.packages import import_package
from opsmith.testing.shapes import Refused

# Around the widths of integers and of a float64's mantissa.
HUGE = [
    2**16,
    2**31 - 1,
    2**31,
    2**32,
    2**32 + 1,
    2**40,
    2**53 + 1,
    2**57,
    2**59,
    2**62,
    2**63,
    2**64,
    2**200,
]
INTEGRAL = ("int", "ints", "padding", "axis")
NO_MEMORY = 2**57  # elements: no machine has the addresses


def assert_right(call, returned):
    for y, (name, wanted) in zip(results(returned), expected(call).items(), strict=True):
        assert_matches(f"`{name}` of {call}", y, wanted, call.dtypes[name])


def output_shapes(call):
    binding = call.bind()
    return [binding.shape(output) for output in binding.instance.outputs]


def with_shapes(call, shapes, make):
    return call.with_inputs({key: make(shape, call.inputs[key].dtype) for key, shape in shapes.items()})


def weightless(shape, dtype):
    return np.empty(shape, dtype) if 0 in shape else np.broadcast_to(np.ones((), dtype), shape)


@every_function
def test_each_dimension_may_be_zero_or_one(name):
    valid, tried = valid_call(name), 0
    for dimension, size in itertools.product(dimensions(valid), (0, 1)):
        if shapes := shapes_with(valid, {dimension: size}):
            for way in WAYS:
                call = with_shapes(valid, shapes, counting)
                updated = {key: call.inputs[key].copy() for key in call.op.updates}
                assert_right(call, way(name, {**call.inputs, **updated, **call.attributes}))
            tried += 1
    assert tried


@every_function
def test_a_call_with_nothing_to_write_ends_however_long_the_other_axes_are(name):
    valid = valid_call(name)
    for empty, huge in itertools.permutations(dimensions(valid), 2):
        if shapes := shapes_with(valid, {empty: 0, huge: 2**40}):
            call = with_shapes(valid, shapes, weightless)
            is_empty = all(0 in shape for shape in output_shapes(call))
            if is_empty and all(math.prod(shape) < 10_000 for shape in shapes.values()):
                returned = results(plain(name, {**call.inputs, **call.attributes}))
                assert {y.shape for y in returned} <= set(output_shapes(call))


@every_function
def test_what_cannot_be_allocated_is_refused(name):
    valid = valid_call(name)
    for dimension, way in itertools.product(dimensions(valid), WAYS):
        if shapes := shapes_with(valid, {dimension: 1}):
            size = NO_MEMORY // max(map(math.prod, shapes.values())) + 1
            shapes = shapes_with(valid, {dimension: size})
        if shapes and NO_MEMORY // 2**16 < max(map(math.prod, shapes.values())) < 2 * NO_MEMORY:
            call = with_shapes(valid, shapes, weightless)
            with pytest.raises((MemoryError, ValueError)):
                way(name, {**call.inputs, **call.attributes})


def huge_attributes(call, rng):
    """Values that are close to each other, so that they often cancel and leave a small result."""
    huge = rng.choice(HUGE)

    def value(*signs):
        return rng.choice([huge, huge, huge - 1, huge + 1, 2 * huge, 3 * huge]) * rng.choice(signs)

    pairs = [(value(0, 1, 1, -1), value(0, 1, 1, -1)) for _ in next(iter(call.inputs.values())).shape[2:]]
    draws = {"int": lambda: value(1, 1, -1), "padding": lambda: rng.choice([value(1, 1, -1), "same", pairs])}
    draws["ints"] = draws["axis"] = draws["int"]
    chosen = [a for a in call.op.attributes if a.type in draws and rng.random() < 0.6]
    return {attribute.name: draws[attribute.type]() for attribute in chosen}


# Most of these calls need a kernel whose strides are not compiled in.
QUICK = ["conv1d", "conv1d_grad", "max_pool1d", "pad", "softmax", "to_blocked"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK))
        for name in FUNCTIONS
        if any(a.type in INTEGRAL for a in BUILT_IN[name.removesuffix("_grad")].attributes)
    ],
)
def test_huge_attributes_give_the_right_result_or_an_error(name):
    valid, rng = forward_of(valid_call(name)), random.Random(name)
    for _ in range(400):
        call = replace(valid, attributes={**valid.attributes, **huge_attributes(valid, rng)})
        try:
            size, points = max(map(math.prod, output_shapes(call))), call.bind().points
        except Refused:
            size = points = math.inf
        if size >= NO_MEMORY:
            call = replace(completed(name, valid), attributes=call.attributes)
            with pytest.raises((ValueError, MemoryError)):
                plain(name, {**call.inputs, **call.attributes})
        elif 0 < size <= points <= 100_000:
            call = completed(name, call)
            try:
                returned = plain(name, {**call.inputs, **call.attributes})
            except ValueError as error:
                assert "too large for 64-bit indices" in str(error)
            else:
                assert_right(call, returned)


def test_shapes_that_square_and_square_again_are_refused(generate):
    squares = "".join(f"  v{'v' * n} = {'v' * n or 'N'} * {'v' * n or 'N'}\n" for n in range(40))
    text = 'op: squares\ninputs: {x: "float32[N]"}\noutputs: {y: "float32[N]"}\nmath: y[n] = x[n]\n'
    package = import_package(generate(f"{text}shapes: |\n{squares}").out)
    with pytest.raises(ValueError, match="squares: .* too large for 64-bit indices"):
        package.squares(np.ones(3, np.float32))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce this limit")
def test_temporaries_that_cannot_be_allocated_leave_out_untouched(run_python):
    script = """
        import resource
        import numpy as np
        from opsmith import ops

        ops.set_num_threads(2)
        x = np.ones((1, 1 << 24), np.float16)
        out = ops.softmax(x)  # it keeps a row in float32
        out[:] = 7
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20), resource.RLIM_INFINITY))
        try:
            ops.softmax(x, out=out)
        except MemoryError:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
            print((out == 7).all(), (ops.softmax(x, out=out) == 2.0**-24).all())
    """
    assert run_python(script).split() == ["True", "True"]


def test_arrays_of_no_axes_and_of_the_most_axes_are_taken():
    for shape in [(), (1,) * 63 + (2,)]:
        x = np.full(shape, -3, np.float32)
        for way in WAYS:
            assert way("leaky_relu", {"x": x, "alpha": 2}).tobytes() == (2 * x).tobytes()
            assert way("leaky_relu_grad", {"dy": x, "x": x, "alpha": 2}).shape == shape
        assert ops.assign_add(x, x.copy()).ravel()[0] == -6
