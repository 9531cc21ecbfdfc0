"""Each built-in and gallery op gives in PyTorch and JAX what it gives on ndarrays."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from operator_calls import opcheck

import opsmith.specs
from opsmith import ops
from opsmith.project import Project
from opsmith.project_files import apply, find_changes
from opsmith.testing.packages import import_package, load_ops
from opsmith.testing.sampling import Sampler
from opsmith.testing.variants import variants

pytestmark = pytest.mark.full

GALLERY = Path(__file__).parents[2] / "examples/gallery"
BUILT_IN = load_ops(Path(opsmith.specs.__file__).resolve().parent)
SPECS = BUILT_IN | load_ops(GALLERY)


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    project = Project(GALLERY, tmp_path_factory.mktemp("gallery") / "gallery_ops", None, None)
    apply(find_changes(project.render()))
    return import_package(project.out)


class Case:
    def __init__(self, name, package):
        self.op, self.function = SPECS[name], getattr(package, name)
        call = Sampler(self.op, variants(self.op, "cpu")[0]).sample("small", "normal", 2000).call
        self.inputs, self.attributes = dict(call.inputs), call.attributes
        is_float = call.inputs and all("float" in dtype for dtype in call.variables.values())
        self.wrt = (
            [name for name in self.op.grad.wrt if name in call.inputs] if self.op.grad and is_float else []
        )
        self.gradient = self.wrt and partial(getattr(package, f"{name}_grad"), **call.attributes)

    def __call__(self, inputs):
        return self.function(**inputs, **self.attributes)

    def first(self, inputs):
        return self(inputs)[0] if len(self.op.outputs) > 1 else self(inputs)

    def arrays(self, convert):
        return {name: convert(np.array(array)) for name, array in self.inputs.items()}

    def batches(self):
        """Each input alone, then all; the second element has half the floats."""
        for names in [*([name] for name in self.inputs), list(self.inputs)]:
            halved = {k: v / 2 if k in names and v.dtype.kind == "f" else v for k, v in self.inputs.items()}
            stacked = {k: np.stack([v, halved[k]]) if k in names else v for k, v in self.inputs.items()}
            yield stacked, {k: 0 if k in names else None for k in stacked}, [self.inputs, halved]


@pytest.fixture(params=SPECS)
def case(request):
    return Case(request.param, ops if request.param in BUILT_IN else request.getfixturevalue("gallery"))


def assert_same(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        a = a.detach().numpy() if isinstance(a, torch.Tensor) else np.asarray(a)
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4 * np.abs(np.nan_to_num(b * 1.0)).max(initial=0))


def stacked(results):
    return jax.tree.map(lambda *each: np.stack(each), *results)


def test_in_pytorch(case):
    torch.compiler.reset()
    expected = case(case.arrays(np.array))
    for function in (
        case,
        torch.compile(lambda inputs: case(inputs), backend="aot_eager", fullgraph=True, dynamic=True),
    ):
        tensors = case.arrays(torch.from_numpy)
        leaves = [tensors[name].requires_grad_() for name in case.wrt * (not case.op.updates)]
        result = function(tensors)
        assert_same(result, expected)
        if leaves:
            y = jax.tree.leaves(result)[0]
            dy = torch.randn_like(y)
            gradients = case.gradient(dy.numpy(), **case.inputs, wrt=tuple(case.wrt))
            assert_same(torch.autograd.grad(y, leaves, dy), gradients)
    # opcheck differentiates every float result, and only the first has a gradient.
    tensors = tensors if len(case.op.outputs) == 1 else case.arrays(torch.from_numpy)
    opcheck(case.function, **tensors, **case.attributes)
    for inputs, axes, elements in case.batches() if not case.op.updates else ():
        tensors = {name: torch.from_numpy(np.array(array)) for name, array in inputs.items()}
        assert_same(torch.vmap(case, (axes,))(tensors), stacked(map(case, elements)))


def test_in_jax(case):
    if case.op.updates:
        with pytest.raises(TypeError, match="immutable"):
            jax.jit(case.__call__)(case.inputs)
        return

    def with_gradients(inputs):
        y, pullback = jax.vjp(lambda leaves: case.first(inputs | leaves), {k: inputs[k] for k in case.wrt})
        (gradients,) = pullback(y)
        return case(inputs), [gradients[name] for name in case.wrt]

    def expected(inputs):
        return case(inputs), case.gradient(case.first(inputs), **inputs, wrt=tuple(case.wrt))

    ours, theirs = (with_gradients, expected) if case.wrt else (case.__call__, case)
    with jax.enable_x64():
        assert_same(ours(case.arrays(jax.numpy.asarray)), theirs(case.inputs))
        for inputs, axes, elements in case.batches():
            assert_same(jax.jit(jax.vmap(ours, (axes,)))(inputs), stacked(map(theirs, elements)))
