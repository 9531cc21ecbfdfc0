"""A new size or float value is no reason to compile."""

import pytest

# Each distinct kernel is asked of the cache once in a process, whether or not the disk has it.
COUNT_KERNELS = """
    import sys
    import numpy as np
    from opsmith import ops
    from opsmith.ops._runtime import cache

    asked, cached = [], cache.cached
    cache.cached = lambda name, *rest: (asked.append(name), cached(name, *rest))[1]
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
