"""Specs are stored data: what a release read, every later one reads, with the same meaning."""

from pathlib import Path

import numpy as np
import pytest

from opsmith.passes import gradient_op
from opsmith.spec import load_specs
from opsmith.testing.forward import EXAMPLE_TOLERANCE, example_call
from opsmith.testing.variants import variants


@pytest.mark.parametrize(
    "release", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda p: p.name
)
def test_the_specs_of_a_release_still_load_and_give_their_examples(release):
    ops = load_specs(release)
    assert sum(len(op.examples) for op in ops) > 10
    for op in ops:
        if op.grad:
            assert gradient_op(op).wrt == op.grad.wrt
        for example in op.examples:
            results = example_call(
                op, example, {**variants(op, "cpu")[0].dtypes, **example.dtypes}
            ).expected()
            for name, wanted in example.outputs.items():
                np.testing.assert_allclose(
                    results[name].value, wanted, EXAMPLE_TOLERANCE, 1e-6, err_msg=op.name
                )
