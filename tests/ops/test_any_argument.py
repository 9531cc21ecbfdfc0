"""No argument harms the process: every parameter of every op and gradient, by every way of calling it."""

import inspect
import itertools

import numpy as np
import pytest
from engines import assert_close, spec
from every_function import WAYS, every_function, plain, results, valid_call

from opsmith import ops
from opsmith.testing import views

ENDLESS = []
ENDLESS.append(ENDLESS)
# No parameter takes any of these.
JUNK = [
    "text",
    1j,
    object(),
    {},
    ENDLESS,
    [[[1]]],
    ("text",),
    10**400,
    range(2),
    memoryview(b"bytes").cast("c"),
    np.ndarray,
    np.array([None]),
    np.zeros((1,) * 64, "S4"),
    np.zeros(2, "f4,f4"),
    np.zeros((), "M8[s]"),
    ops.Variable("text"),
]


def arguments_of(call):
    return {name: array.copy() for name, array in call.inputs.items()} | dict(call.attributes)


def blank_outputs(name, call):
    """One for each output, with None for one that this call does not give."""
    returned = plain(name, arguments_of(call))
    outputs = (returned if isinstance(returned, tuple) else (returned,))[: len(spec(name).outputs)]
    return tuple(y if y is None else np.full_like(y, 99) for y in outputs)


def with_out(arguments, outputs):
    return arguments | {"out": outputs if len(outputs) > 1 else outputs[0]} if outputs else arguments


def contents(arrays):
    """Their values, whatever their byte order."""
    return [y.astype(y.dtype.newbyteorder("=")).tobytes() for y in arrays if isinstance(y, np.ndarray)]


def misfits(array):
    """Arrays that are nearly this one."""
    others = [object, "U2", "m8[s]", "V4", np.clongdouble]
    return [*(np.zeros(array.shape, dtype) for dtype in others), np.ma.array(array), array.tolist()]


def assert_refused(way, name, arguments, outputs, what):
    arrays = [*arguments.values(), *outputs]
    before = contents(a for a in arrays if isinstance(a, np.ndarray) and a.dtype.kind == "f")
    with pytest.raises((TypeError, ValueError), match=name.removesuffix("_grad")):
        way(name, arguments)
        pytest.fail(f"{way.__name__} took {what}")
    assert before == contents(a for a in arrays if isinstance(a, np.ndarray) and a.dtype.kind == "f"), what


@every_function
def test_junk_is_refused_and_nothing_is_written(name):
    call = valid_call(name)
    arguments, outputs = arguments_of(call), blank_outputs(name, call)
    for way in WAYS:
        for parameter in inspect.signature(getattr(ops, name)).parameters:
            array = call.inputs.get(parameter)
            for junk in JUNK if array is None else [*JUNK, *misfits(array)]:
                what = f"a {type(junk).__name__} as `{parameter}`"
                assert_refused(way, name, with_out(arguments, outputs) | {parameter: junk}, outputs, what)


@every_function
def test_an_out_that_does_not_fit_is_refused_and_nothing_is_written(name):
    call = valid_call(name)
    arguments, outputs = arguments_of(call), blank_outputs(name, call)
    for way, (position, y) in itertools.product(WAYS, enumerate(outputs)):
        way(name, with_out(arguments, outputs))  # so that there is a plan to be taken by mistake
        if y is None:
            continue
        read_only = y.view()
        read_only.flags.writeable = False
        wrong = [read_only, y[..., 1:], y[None], y.view(f"i{y.itemsize}" if y.dtype.kind == "f" else "f4")]
        wrong += [np.lib.stride_tricks.as_strided(y, strides=[0] * y.ndim), *misfits(y)]
        for other in results(outputs):
            if other is not y and other.nbytes >= y.nbytes:
                wrong.append(np.ndarray(y.shape, y.dtype, other))
        for number, out in enumerate(wrong):
            spoilt = (*outputs[:position], out, *outputs[position + 1 :])
            assert_refused(way, name, with_out(arguments, spoilt), outputs, f"bad out {position}, {number}")


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def subclassed(array):
    return array.copy().view(np.recarray)


@every_function
def test_any_form_of_memory_gives_the_same_bits(name):
    call = valid_call(name)
    forms = [views.strided, views.reversed_axes, views.off_vector, views.unaligned, byte_swapped, subclassed]
    for way in WAYS:
        right = contents(results(way(name, arguments_of(call))))
        for form in forms * 2:  # the second call finds the first one's plan
            arguments = arguments_of(call) | {key: form(array) for key, array in call.inputs.items()}
            for key in call.inputs.keys() - spec(name).updates:
                arguments[key].flags.writeable = False
            outputs = tuple(y if y is None else form(y) for y in blank_outputs(name, call))
            returned = way(name, with_out(arguments, outputs))
            assert contents(results(outputs or returned)) == right, f"{way.__name__}, {form.__name__}"


@every_function
def test_a_broadcast_input_gives_what_its_copy_gives(name):
    call = valid_call(name)
    for way, (key, array) in itertools.product(WAYS, call.inputs.items()):
        for source in (array[:1], array[..., :1]) if key not in spec(name).updates else ():
            view = np.broadcast_to(source, array.shape)
            got, right = (results(way(name, arguments_of(call) | {key: x})) for x in (view, view.copy()))
            for y, wanted in zip(got, right, strict=True):
                assert_close(y, wanted, 1e-6)  # `prepare` may copy it in another order


@every_function
def test_any_overlap_of_an_output_and_an_input_gives_what_separate_arrays_give(name):
    call = valid_call(name)
    for way in WAYS[:3]:  # a pullback's forward call takes no `out`
        right = contents(results(way(name, arguments_of(call))))
        for (position, y), (key, x) in itertools.product(
            enumerate(blank_outputs(name, call)), call.inputs.items()
        ):
            if y is None:
                continue
            memory = np.zeros(x.nbytes + 2 * y.nbytes, np.uint8)
            # From where it just reaches the input, to where it starts on the input's last element.
            for shift in (y.itemsize - y.nbytes, -y.itemsize, 0, y.itemsize, x.nbytes - x.itemsize):
                shared = np.ndarray(x.shape, x.dtype, memory, y.nbytes)
                shared[...] = x
                outputs = list(blank_outputs(name, call))
                outputs[position] = np.ndarray(y.shape, y.dtype, memory, y.nbytes + shift)
                way(name, with_out(arguments_of(call) | {key: shared}, tuple(outputs)))
                assert contents(outputs) == right, f"{way.__name__}: output {position} at `{key}` + {shift}"
