"""Checks of gradients, in two links.

The derived math is held against finite differences of the oracle, in float64, where no kernel is involved.
The kernels are then held against the oracle's reading of that math, element by element, in their own
dtypes, and at the ties and kinks where differences say nothing.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import nodes
from ..ir.kinds import Kind
from ..ir.nodes import Expr, Read, Tensor, rewrite
from ..ir.program import Program
from ..passes import GradientOp
from ..passes.statements import transform
from .oracle import estimate, scalar
from .reference import Call, kind_of
from .runner import Runner, by_name
from .sampling import Sample, Sampler

STEP = 2.0**-17
# How closely differences at two steps must agree to count as taken where the function is smooth.
SMOOTHNESS = 1e-6
_FLOAT64 = np.dtype(np.float64)


def gradient_call(gradient: GradientOp, call: Call, dy: np.ndarray, saved: Mapping[str, Any]) -> Call:
    return Call(
        gradient, call.variables, {gradient.inputs[0].name: dy, **call.inputs, **saved}, call.attributes
    )


def output_names(gradient: GradientOp, call: Call) -> dict[str, str]:
    """The gradient's output for each input of this call that has one."""
    return {
        x: output.name for x, output in zip(gradient.wrt, gradient.outputs, strict=True) if x in call.inputs
    }


def check_all(runner: Runner, call: Call) -> dict[str, np.ndarray]:
    """`X_grad` with respect to everything."""
    assert isinstance(runner.op, GradientOp)
    gradient = runner.op

    def attempt(**keywords: Any) -> dict[str, Any]:
        arrays = runner.upload(call.inputs)
        returned = runner.invoke(arrays, {**call.attributes, **keywords})
        runner.assert_unchanged(call, arrays)
        return _given(gradient, call, returned)

    return runner.verify(call, call.expected(output_names(gradient, call).values()), attempt)


def _given(gradient: GradientOp, call: Call, returned: Any) -> dict[str, Any]:
    results, wanted = by_name(gradient.results, returned), output_names(gradient, call).values()
    for name, array in results.items():
        assert (array is not None) == (name in wanted), (
            f"`{name}` of {call} must be None just if its input is"
        )
    return {name: results[name] for name in wanted}


def check_one(runner: Runner, call: Call, wrt: str) -> None:
    """`X_grad` with respect to one input, with a shape for each input whose elements that does not need."""
    assert isinstance(runner.op, GradientOp)
    output, binding = output_names(runner.op, call)[wrt], call.bind()
    flags = binding.symbols | {
        o.present.name: o.name == output for o in binding.instance.outputs if o.present
    }
    unread = [name for name, needed in runner.op.values_needed.items() if not scalar(needed, flags)]

    def attempt(**keywords: Any) -> dict[str, Any]:
        shapes = {name: call.inputs[name].shape for name in unread if name in call.inputs}
        arrays = runner.upload(call.inputs) | shapes
        return {output: runner.invoke(arrays, {**call.attributes, "wrt": wrt, **keywords})}

    runner.verify(call, call.expected([output]), attempt, f"with wrt={wrt!r}")


def check_vjp(forward: Runner, backward: Runner, sample: Sample, dy: np.ndarray) -> None:
    assert isinstance(backward.op, GradientOp)
    gradient, call, pullbacks = backward.op, sample.call, {}

    def push(**keywords: Any) -> dict[str, Any]:
        arrays = forward.upload(call.inputs)
        returned, pullback = forward.invoke(arrays, {**call.attributes, **keywords}, forward.function.vjp)
        pullbacks[bool(keywords)] = pullback
        return by_name(forward.op.results, returned) | {name: arrays[name] for name in forward.op.updates}

    outputs = forward.verify(call, sample.expected, push, "through vjp")
    pulled = gradient_call(gradient, call, dy, {name: outputs[name] for name in gradient.saved})

    def pull(**keywords: Any) -> dict[str, Any]:
        if bool(keywords) not in pullbacks:
            push(**keywords)
        return _given(gradient, pulled, pullbacks[bool(keywords)](forward.target.upload(dy)))

    backward.verify(pulled, pulled.expected(output_names(gradient, call).values()), pull, "through vjp")


def check_derivation(gradient: GradientOp, sampler: Sampler, cases: int = 3) -> None:
    """The derived math against differences, for each input alone and all together, saved outputs or not."""
    smooth = 0
    for _ in range(4 * cases):
        sample = sampler.sample("small", "normal", 20_000)
        smooth += sample is not None and _check_directions(gradient, sample.call, sampler.numbers)
        if smooth == cases:
            return
    assert smooth, f"found no inputs at which {gradient.forward.name} is smooth"


def _check_directions(gradient: GradientOp, call: Call, numbers: np.random.Generator) -> bool:
    """Returns False, having checked nothing, if the inputs are too near a kink."""
    # Values of a narrow type tie far too often.
    floats = {name: x.astype(_FLOAT64) for name, x in call.inputs.items() if kind_of(x.dtype) == Kind.FLOAT}
    call = call.with_inputs(
        {n: _on_grid(x * numbers.uniform(0.99, 1.01, x.shape)) for n, x in floats.items()}
    )
    expected = call.expected()
    outputs = {name: result.value for name, result in expected.items()}
    y, doubt = expected[call.op.outputs[0].name]
    # An element has no bound where rounding could change a subscript, as in `x[int(o * 0.5)]`.
    is_known = np.isfinite(y) & (doubt is None or np.isfinite(doubt))
    dy = np.where(is_known, numbers.standard_normal(y.shape), 0)

    names = output_names(gradient, call)
    directions = {name: _on_grid(numbers.standard_normal(call.inputs[name].shape)) for name in names}
    slopes = {name: _slope(call, name, direction, dy) for name, direction in directions.items()}
    if not all(np.isfinite(error) for _, error in slopes.values()):
        return False
    for saved in dict.fromkeys([(), gradient.saved]):
        derived = gradient_call(gradient, call, dy, {name: outputs[name] for name in saved})
        for wrt in dict.fromkeys([tuple(names), *((name,) for name in names)]):
            results = derived.expected([names[name] for name in wrt])
            for name in wrt:
                terms = results[names[name]].value * directions[name]
                if not (np.isfinite(y).all() or np.isfinite(terms).all()):
                    continue
                slope, error = slopes[name]
                assert abs(terms.sum() - slope) <= error + 1e-12 * np.abs(terms).sum(), (
                    f"along a random direction of `{name}`, {derived} with wrt={wrt} has slope "
                    f"{terms.sum()}, but finite differences give {slope} +- {error:.2g}"
                )
    return True


def _on_grid(values: np.ndarray) -> np.ndarray:
    """Values with few enough bits that a step from one along another is exact."""
    return np.asarray(np.round(values * 2.0**28) / 2.0**28)


def _slope(call: Call, name: str, direction: np.ndarray, dy: np.ndarray) -> tuple[float, float]:
    """The slope of `sum(dy * y)` along a direction of one input, and its error: infinite near a kink."""
    binding = call.bind()
    instance, arguments = binding.instance, call.arguments(binding)
    for operand in (*instance.inputs, *instance.updates):
        arguments[_frozen(operand.tensor).name] = call.inputs.get(operand.name)
    program = _with_frozen_twin(instance.program)
    moved = next(operand.tensor.name for operand in instance.inputs if operand.name == name)
    weighted = dy.ravel() != 0
    weights = dy.ravel()[weighted]

    def output(step: float) -> tuple[np.ndarray, float]:
        results = estimate(program, arguments | {moved: call.inputs[name] + step * direction}, _FLOAT64)
        value, error = results[instance.outputs[0].tensor.name]
        rounding = 0.0 if error is None else float(np.abs(weights) @ error.ravel()[weighted])
        return value.ravel()[weighted], rounding

    with np.errstate(all="ignore"):
        (far_left, left, right, far_right), errors = zip(
            *(output(STEP * k) for k in (-2, -1, 1, 2)), strict=True
        )
        near, far = weights * (right - left) / (2 * STEP), weights * (far_right - far_left) / (4 * STEP)
        rounding, disagreement = sum(errors) / STEP, np.abs(near - far).sum()
    smooth = disagreement <= rounding + SMOOTHNESS * np.abs(near).sum()
    return near.sum(), rounding + disagreement if smooth else np.inf


def _frozen(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name.removesuffix(" frozen") + " frozen", tensor.kind, tensor.dims, tensor.role)


def _with_frozen_twin(program: Program) -> Program:
    """A program in which `stop_gradient` reads a twin of every tensor, which perturbations do not reach."""

    def freeze(expr: Expr) -> Expr:
        return rewrite(expr, lambda n: Read(_frozen(n.tensor), n.subscripts) if isinstance(n, Read) else None)

    def stop(node: Expr) -> Expr | None:
        stopped = isinstance(node, nodes.Call) and node.function == "stop_gradient"
        return freeze(node.children[0]) if stopped else None

    stopped = [transform(s, lambda expr: rewrite(expr, stop)) for s in program.statements]
    if stopped == list(program.statements):
        return program
    twins = [replace(transform(s, freeze), target=_frozen(s.target)) for s in program.statements]
    return Program((*twins, *stopped))
