"""A new size or float value is no reason to compile."""

import itertools
import math

import numpy as np
import pytest
from every_function import dimensions, every_function, plain, shapes_with, valid_call

from opsmith import ops
from opsmith.ops._runtime.cpu.compiling import compiler

# Each distinct kernel is asked of the cache once in a process, whether or not the disk has it.
COUNT_KERNELS = """
    import sys
    import numpy as np
    from opsmith import ops
    from opsmith.ops._runtime import cache

    asked, make = [], cache.Entry.__init__
    cache.Entry.__init__ = lambda entry, name, key: asked.append(name) or make(entry, name, key)
    ops.set_num_threads(1)

    def ones(*shape):
        return np.ones(shape, np.float32)

    calls = {
        "leaky_relu": lambda n, c, s, f: ops.leaky_relu(ones(n, c, s), alpha=f),
        "softmax": lambda n, c, s, f: ops.softmax(ones(n, c, s)),
        "batch_norm": lambda n, c, s, f: ops.batch_norm_training(ones(n, c, s), ones(c), ones(c), epsilon=f),
        "max_pool": lambda n, c, s, f: ops.max_pool2d(ones(n, c, s, s), window=3, stride=2, padding=s % 2),
        "linear": lambda n, c, s, f: ops.linear(ones(n, c), ones(s, c), ones(s)),
        "conv": lambda n, c, s, f: ops.conv2d(ones(n, c, s, s), ones(s, c, 3, 3), ones(s), padding=s % 2),
    }
    call = calls[sys.argv[1]]
    call(2, 5, 9, 0.5)
    assert asked
    asked.clear()
    for sizes in [(1, 3, 3, 0.0), (0, 3, 4, 1.0), (3, 16, 17, 2), (1, 64, 56, 1e-3), (40, 33, 7, -1.5)]:
        call(*sizes)
    print(*asked)
"""


@pytest.mark.parametrize("name", ["leaky_relu", "softmax", "batch_norm", "max_pool", "linear", "conv"])
def test_a_new_size_or_float_value_never_recompiles(run_python, name):
    assert run_python(COUNT_KERNELS, name).split() == []


@every_function
def test_no_dimension_of_any_function_is_a_reason_to_compile(name):
    valid = valid_call(name)
    ops.relu(np.ones(1 << 20, np.float32))  # the worker threads have a kernel of their own
    plain(name, {**{key: x.copy() for key, x in valid.inputs.items()}, **valid.attributes})
    compiled = set(compiler._compiled)
    for dimension, size in itertools.product(dimensions(valid), (1, 2, 16, 70, 1500)):
        if (shapes := shapes_with(valid, {dimension: size})) and max(map(math.prod, shapes.values())) < 1e6:
            inputs = {key: np.ones(shape, valid.inputs[key].dtype) for key, shape in shapes.items()}
            plain(name, {**inputs, **valid.attributes})
            assert set(compiler._compiled) == compiled, f"at {dimension} = {size}"
