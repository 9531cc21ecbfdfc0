"""Checks of an op's results, through each way of calling it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..ir.kinds import Kind
from ..spec.model import Example, Op
from .reference import Call, argument_dtypes, kind_of
from .runner import Runner, by_name
from .sampling import Sample
from .views import VIEWS, Guarded, strided

# Examples are written by people, with about five digits.
EXAMPLE_TOLERANCE = 1e-4


def check_plain(runner: Runner, sample: Sample) -> dict[str, np.ndarray]:
    call = sample.call

    def attempt(**keywords: Any) -> dict[str, Any]:
        arrays = runner.upload(call.inputs)
        results = runner.run(call, arrays, **keywords)
        runner.assert_unchanged(call, arrays, runner.op.updates)
        return results

    return runner.verify(call, sample.expected, attempt)


def example_call(op: Op, example: Example, variables: dict[str, str]) -> Call:
    dtypes = argument_dtypes(op, variables)
    inputs = {name: np.array(values).astype(dtypes[name]) for name, values in example.inputs.items()}
    return Call(op, variables, inputs, example.attributes)


def check_example(runner: Runner, example: Example, call: Call) -> None:
    got = check_plain(runner, Sample(call, call.expected()))
    for name, values in example.outputs.items():
        wanted, found = np.array(values), got[name]
        assert found.shape == wanted.shape, f"`{name}` of {call} has shape {found.shape}, not {wanted.shape}"
        if kind_of(found.dtype) < Kind.FLOAT:
            np.testing.assert_array_equal(found, wanted, err_msg=f"`{name}` of {call}")
            continue
        # A 16-bit float holds two or three digits.
        tolerance = 2**-6 if found.dtype.itemsize == 2 else EXAMPLE_TOLERANCE
        found = found.astype(np.result_type(wanted, np.complex128 if np.iscomplexobj(found) else np.float64))
        np.testing.assert_allclose(found, wanted, tolerance, tolerance / 100, err_msg=f"`{name}` of {call}")


def check_views(runner: Runner, sample: Sample) -> None:
    """Inputs with other strides and alignments, read-only unless they are updated."""
    call = sample.call

    def attempt(view: Callable[[np.ndarray], np.ndarray], **keywords: Any) -> dict[str, Any]:
        arrays = {name: view(array) for name, array in call.inputs.items()}
        for name, array in arrays.items():
            array.flags.writeable = name in runner.op.updates
        return runner.run(call, arrays, **keywords)

    for view in VIEWS:
        runner.verify(call, sample.expected, partial(attempt, view), f"on {view.__name__} inputs")


def check_out(runner: Runner, sample: Sample) -> None:
    """Outputs that the caller supplies: dense, with surroundings that must not change, and strided."""
    call, names = sample.call, [output.name for output in runner.op.outputs]

    def attempt(view: Callable[[np.ndarray], np.ndarray], **keywords: Any) -> dict[str, Any]:
        inputs = {name: Guarded(array) for name, array in call.inputs.items()}
        outputs = [Guarded(np.full(sample.expected[n].value.shape, 99, call.dtypes[n])) for n in names]
        out = tuple(view(output.array) for output in outputs)
        if out:
            keywords["out"] = out if len(out) > 1 else out[0]
        results = runner.run(call, {name: guarded.array for name, guarded in inputs.items()}, **keywords)
        assert all(results[n] is array for n, array in zip(names, out, strict=True)), f"{call} ignored `out`"
        assert all(g.intact for g in (*inputs.values(), *outputs)), f"{call} wrote outside an array"
        return results

    runner.verify(call, sample.expected, partial(attempt, np.asarray), "with `out`")
    runner.verify(call, sample.expected, partial(attempt, strided), "with a strided `out`")


def check_in_place(runner: Runner, sample: Sample) -> None:
    """Each output written over each input that can hold it."""
    call, names = sample.call, [output.name for output in runner.op.outputs]

    def attempt(output: str, source: str, **keywords: Any) -> dict[str, Any]:
        arrays = runner.upload(call.inputs)
        empty = runner.upload({n: np.zeros(sample.expected[n].value.shape, call.dtypes[n]) for n in names})
        out = tuple((empty | {output: arrays[source]}).values())
        results = runner.run(call, arrays, out=out if len(out) > 1 else out[0], **keywords)
        runner.assert_unchanged(call, arrays, (source, *runner.op.updates))
        return results

    for output in names:
        for source, array in call.inputs.items():
            fits = (array.shape, array.dtype) == (sample.expected[output].value.shape, call.dtypes[output])
            if fits and source not in runner.op.updates:
                how = f"with `{output}` over `{source}`"
                runner.verify(call, sample.expected, partial(attempt, output, source), how)


def check_prepared(runner: Runner, sample: Sample) -> None:
    """All inputs but the first and the updated ones as constants, which the prepared op must have copied."""
    call, op = sample.call, runner.op

    def attempt(**keywords: Any) -> dict[str, Any]:
        arrays = runner.upload(call.inputs)
        varying = [
            a.name for a in op.inputs if a.name in arrays and a.name in (op.inputs[0].name, *op.updates)
        ]
        constants = {name: array for name, array in arrays.items() if name not in varying}
        prepared = runner.function.prepare(**constants, **call.attributes, **keywords)
        for array in constants.values():
            if isinstance(array, np.ndarray):
                array[...] = 0
        prepared(**runner.upload({name: call.inputs[name] for name in varying}))
        returned = prepared(**{name: arrays[name] for name in varying})
        return by_name(op.results, returned) | {name: arrays[name] for name in op.updates}

    runner.verify(call, sample.expected, attempt, "when prepared")
