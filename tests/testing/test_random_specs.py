"""Any valid spec runs: random ones against the oracle, as far as normal form and as kernels.

The default run is the same every time. `tox -e fuzz` makes a long and fresh one.
"""

import re

import numpy as np
import pytest
from fuzzing import examples
from hypothesis import given
from random_specs import specs
from random_texts import real_specs
from sandbox import chosen_variant

from opsmith import passes, project_files
from opsmith.project import Project
from opsmith.spec import load_text
from opsmith.testing import Suite, cuda, gradients
from opsmith.testing.compare import mismatches
from opsmith.testing.oracle import BadIndex, OutsideRead, evaluate
from opsmith.testing.runner import has_sums
from opsmith.testing.sampling import Sampler


def check_normal_form(call):
    """The lowered program gives the oracle's values, and its checks fire just when the oracle refuses."""
    binding = call.bind()
    lowered, arguments = passes.lower(binding.instance.program), call.arguments(binding)
    refused = any(
        evaluate(check.program, arguments, explicit_guards=True)[check.violated.name]
        for check in lowered.checks
    )
    try:
        expected = call.expected()
    except (BadIndex, OutsideRead):
        assert refused, f"no check refuses {call}"
        return
    assert not refused, f"a check refuses {call}"
    results = evaluate(lowered.main, arguments, explicit_guards=True)
    infinite = has_sums(call.op) and any(np.isinf(array).any() for array in call.inputs.values())
    for operand in (*binding.instance.outputs, *binding.instance.updates):
        bound = expected[operand.name]
        with np.errstate(over="ignore"):
            got = results[operand.tensor.name].reshape(bound.value.shape).astype(call.dtypes[operand.name])
        assert not mismatches(got, bound, infinities_as_nan=infinite).any(), f"`{operand.name}` of {call}"


@examples(quick=40, long=5000)
@given(specs())
def test_passes_keep_the_meaning(text):
    op = load_text(text)[-1]
    gradient = op.grad and passes.gradient_op(op)
    sampler = Sampler(op, chosen_variant(op, text))
    for sample in sampler.samples(5, 5000):
        call = sample.call
        check_normal_form(call)
        for name, array in call.inputs.items():
            if name.startswith("ids"):
                check_normal_form(call.with_inputs({name: array + 1}))
        if gradient:
            dy = sampler.output_gradient(sample)
            check_normal_form(gradients.gradient_call(gradient, call, dy, {}))
    if gradient:
        gradients.check_derivation(gradient, sampler, cases=1)


@examples(quick=10, long=1000)
@given(specs())
def test_kernels_keep_the_meaning(sandbox, text):
    sandbox.check(text)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("text", real_specs(), ids=lambda text: re.search("^op: (.*)", text, re.M)[1])
def test_shipped_kernels_stay_inside_their_arrays(sandbox, text, seed):
    sandbox.check(f"{text}\n# {seed}")


@examples(quick=6, long=300)
@given(specs(devices=["cuda"]))
def test_simulated_cuda_kernels_keep_the_meaning(sandbox, text):
    pytest.importorskip("numba_cuda")
    sandbox.check(text, "simulated")


@pytest.mark.device
@examples(quick=6, long=300)
@given(specs(devices=["cuda"]))
def test_cuda_kernels_keep_the_meaning(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("cuda")
    project = Project(folder / "specs", folder / "ops", None, None)
    project.specs.mkdir()
    (project.specs / "ops.yaml").write_text(text, "utf-8")
    project_files.apply(project_files.find_changes(project.render()))
    suite = Suite("fuzz", project.specs, project.out)
    cuda.check("device", suite, chosen_variant(suite.op, text, "cuda"))
