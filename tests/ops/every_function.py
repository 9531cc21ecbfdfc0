"""A valid call of every built-in op and gradient, and each way of making it."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from engines import BUILT_IN, spec

from opsmith import ops
from opsmith.ir.nodes import Symbol
from opsmith.render.package import function_names
from opsmith.spec.model import Define
from opsmith.testing.gradients import gradient_call, output_names
from opsmith.testing.sampling import Sampler
from opsmith.testing.shapes import Binding, Refused, with_defaults
from opsmith.testing.variants import variants

FUNCTIONS = [name for op in BUILT_IN.values() for name in function_names(op)]
# A quick run leaves out the higher ranks of a spec that has a function for each.
every_function = pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[pytest.mark.full] * (re.sub("[23]d", "1d", name) in set(FUNCTIONS) - {name})
        )
        for name in FUNCTIONS
    ],
)


@cache
def valid_call(name, variant=0):
    """It has the windows and strides of the generated tests, and so needs no kernels of its own."""
    forward = BUILT_IN[name.removesuffix("_grad")]
    sampler = Sampler(forward, variants(forward, "cpu")[variant])
    call = sampler.sample("odd", "normal", 20_000) or sampler.sample("small", "normal", 1_000_000)
    return completed(name, call.call)


def completed(name, call):
    """Gives a gradient its `dy`, which is small whole numbers."""
    if name == call.op.name:
        return call
    binding = call.bind()
    first = binding.instance.outputs[0]
    return gradient_call(spec(name), call, counting(binding.shape(first), call.dtypes[first.name]), {})


def forward_of(call):
    if call.op.name in BUILT_IN:
        return call
    _, *inputs = call.inputs.items()
    return replace(call, op=BUILT_IN[call.op.name.removesuffix("_grad")], inputs=dict(inputs))


def dimensions(call):
    """The sizes of the inputs that a caller is free to choose."""
    binding = call.bind()
    defined = {step.symbol for step in binding.instance.steps if isinstance(step, Define)}
    axes = [
        axis for operand in binding.instance.inputs if operand.name in call.inputs for axis in operand.axes
    ]
    factors = [f for axis in axes for f in axis.factors if not axis.group or binding.groups[f]]
    return list(dict.fromkeys(f.name for f in factors if isinstance(f, Symbol) and f not in defined))


def shapes_with(call, sizes):
    """The inputs' shapes once some dimensions have these sizes, or None if the spec does not allow them."""
    old, attributes = call.bind(), with_defaults(call.op, call.attributes)
    defined = {step.symbol.name for step in old.instance.steps if isinstance(step, Define)}
    new = Binding(old.instance, {k: v for k, v in old.symbols.items() if k not in defined} | sizes)
    for group, axes in old.groups.items():
        new.groups[group] = (sizes[group.name], *[1] * (len(axes) - 1)) if group.name in sizes else axes
    try:
        new.run_steps(attributes)
    except Refused:
        return None
    return {o.name: new.shape(o) for o in old.instance.inputs if o.name in call.inputs}


def counting(shape, dtype):
    return np.resize(np.arange(1, 8).astype(dtype), shape)


def expected(call):
    is_gradient = call.op.name not in BUILT_IN
    return call.expected(output_names(call.op, call).values() if is_gradient else None)


def results(returned):
    """The arrays among what a call returned."""
    return [y for y in (returned if isinstance(returned, tuple) else [returned]) if y is not None]


def plain(name, arguments):
    return getattr(ops, name)(**arguments)


def prepared_with_everything(name, arguments):
    rest = {key: value for key, value in arguments.items() if key == "out"}
    return getattr(ops, name).prepare(**{k: v for k, v in arguments.items() if k != "out"})(**rest)


def prepared_with_nothing(name, arguments):
    inputs = [a.name for a in spec(name).inputs if not a.optional]
    keywords = {key: value for key, value in arguments.items() if key not in inputs}
    return getattr(ops, name).prepare()(*(arguments[key] for key in inputs), **keywords)


def through_vjp(name, arguments):
    """Where this cannot be done, the call is a plain one."""
    if name in BUILT_IN:
        is_possible = spec(name).grad and "out" not in arguments
        return getattr(ops, name).vjp(**arguments)[0] if is_possible else plain(name, arguments)
    seed = spec(name).inputs[0].name
    if any(key in arguments for key in spec(name).saved):
        return plain(name, arguments)
    later = {key: value for key, value in arguments.items() if key in ("wrt", "out")}
    first = {key: value for key, value in arguments.items() if key not in (seed, *later)}
    return getattr(ops, name.removesuffix("_grad")).vjp(**first)[1](arguments[seed], **later)


WAYS = (plain, prepared_with_everything, prepared_with_nothing, through_vjp)
