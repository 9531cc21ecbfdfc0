"""The one checker that generated tests call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ..passes import GradientOp, gradient_op
from ..spec.model import Op
from . import forward, gradients
from .geometry import Geometry
from .packages import import_package, load_ops
from .reference import Call, instances
from .refusals import check_refusals
from .runner import Runner
from .sampling import Sample, Sampler
from .shapes import Refused, bind
from .target import CPU, Target
from .variants import Variant, variants


@cache
def _gradient(specs: Path, name: str) -> GradientOp:
    return gradient_op(load_ops(specs)[name])


@dataclass(frozen=True)
class Suite:
    """The checks of one op. Each is seeded, and raises `AssertionError` with the call that went wrong."""

    name: str
    specs: Path  # the folder of specs
    package: Path  # the folder generated from them

    @property
    def op(self) -> Op:
        return load_ops(self.specs.resolve())[self.name]

    @property
    def gradient(self) -> GradientOp:
        return _gradient(self.specs.resolve(), self.name)

    def _runner(self, op: Op, target: Target) -> Runner:
        return Runner(getattr(import_package(self.package.resolve()), op.name), op, target)

    def differentiable(self, listed: Sequence[Variant]) -> list[Variant]:
        """The variants that have a gradient: not those on integers."""
        return [
            variant for variant in listed if self.op.grad and instances(self.gradient, variant.dtypes, None)
        ]

    def check_example(self, number: int, target: Target = CPU) -> None:
        """One of the spec's known answers, which the oracle must agree with too."""
        example = self.op.examples[number]
        variables = {**variants(self.op, target.device)[0].dtypes, **example.dtypes}
        call = forward.example_call(self.op, example, variables)
        forward.check_example(self._runner(self.op, target), example, call)

    def check_case(self, number: int, target: Target = CPU) -> None:
        """One of the spec's `cases`, forward and backward."""
        case, first = self.op.cases[number], variants(self.op, target.device)[0]
        for instance in instances(self.op, first.dtypes, case.attributes.get("layout")):
            try:
                binding = bind(self.op, instance, case.shapes, case.attributes)
            except Refused:
                continue
            layout = {"layout": instance.layout} if instance.layout else {}
            sampler = Sampler(self.op, Variant(first.dtypes, layout, tuple(case.shapes), instance.rank))
            sample = sampler.fill(Geometry(case.shapes, case.attributes, binding), "normal")
            assert sample is not None, f"found no valid inputs for {case}"
            forward.check_plain(self._runner(self.op, target), sample)
            if self.differentiable([first]):
                gradients.check_all(self._runner(self.gradient, target), self._backward(sampler, sample))
            return
        raise AssertionError(f"the spec of {self.name} refuses its own {case}")

    def check_forward(self, variant: Variant, target: Target = CPU) -> None:
        """Sampled shapes and data against the oracle."""
        runner = self._runner(self.op, target)
        for sample in Sampler(self.op, variant).samples(target.cases, target.points):
            forward.check_plain(runner, sample)
            if target is CPU:
                forward.check_out(runner, sample)
            forward.check_in_place(runner, sample)

    def check_calling(self, variant: Variant) -> None:
        """Views of all kinds, and prepared calls."""
        runner = self._runner(self.op, CPU)
        for sample in Sampler(self.op, variant).samples(3, CPU.points):
            forward.check_views(runner, sample)
            forward.check_prepared(runner, sample)

    def check_refusals(self, variant: Variant) -> None:
        sample = Sampler(self.op, variant).sample("small", "normal", CPU.points)
        assert sample is not None, f"found no valid call of {self.name}"
        check_refusals(self._runner(self.op, CPU), sample.call)

    def check_derivation(self, variant: Variant) -> None:
        """The derived math against finite differences of the oracle. It compiles nothing."""
        gradients.check_derivation(self.gradient, Sampler(self.op, variant))

    def check_gradient(self, variant: Variant, target: Target = CPU) -> None:
        """`X_grad` and `X.vjp`, which passes the saved outputs, against the derived math."""
        if not self.differentiable([variant]):
            return
        sampler = Sampler(self.op, variant)
        runner, backward = self._runner(self.op, target), self._runner(self.gradient, target)
        for number, sample in enumerate(sampler.samples(target.cases, target.points, infinities=False)):
            if self.gradient.saved or number % 2 == 0:
                gradients.check_all(backward, self._backward(sampler, sample))
            if self.gradient.saved or number % 2 == 1:
                gradients.check_vjp(runner, backward, sample, sampler.output_gradient(sample))

    def check_each_gradient(self, variant: Variant, target: Target = CPU) -> None:
        """`X_grad` with respect to each input alone."""
        sampler, backward = Sampler(self.op, variant), self._runner(self.gradient, target)
        for sample in sampler.samples(3, target.points):
            call = self._backward(sampler, sample)
            for wrt in gradients.output_names(self.gradient, call):
                gradients.check_one(backward, call, wrt)

    def calls(self, variant: Variant, target: Target) -> Iterator[Callable[[], object]]:
        """Sampled forward and gradient calls, for checks that only need them compiled."""
        sampler = Sampler(self.op, variant)
        for sample in sampler.samples(target.cases, target.points):
            for call in [
                sample.call,
                *([self._backward(sampler, sample)] if self.differentiable([variant]) else []),
            ]:
                runner = self._runner(call.op, target)
                yield partial(runner.invoke, runner.upload(call.inputs), call.attributes)

    def _backward(self, sampler: Sampler, sample: Sample) -> Call:
        return gradients.gradient_call(self.gradient, sample.call, sampler.output_gradient(sample), {})
