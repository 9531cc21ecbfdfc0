"""Specs whose parts multiply each other's cost. Each is generated in few steps, or refused at its line."""

from pathlib import Path

import numpy as np
import pytest
from spec_texts import errors, spec

from opsmith.errors import MOST_ERRORS, SpecError
from opsmith.ir import work
from opsmith.project import Project
from opsmith.spec import limits, load_text
from opsmith.testing.packages import import_package

VECTORS = {"inputs": "x: T[N]", "outputs": "y: T[N]", "dtypes": "T: [float32]"}


def chain(step, count, **keys):
    """`@` is the result of the step before, and `#` the step's number."""
    steps = [f"t{i + 1}[n] = " + step.replace("@", f"t{i}").replace("#", str(i)) for i in range(count)]
    return spec("; ".join(["t0[n] = x[n]", *steps, f"y[n] = t{count}[n]"]), **VECTORS, **keys)


def nested(form, count, value):
    for _ in range(count):
        value = form.replace("@", value)
    return value


def squares(count):
    return "; ".join(["v0 = a", *(f"v{i + 1} = v{i} * v{i} + 1" for i in range(count))])


def generated(text):
    (op,) = load_text(text)
    return Project(Path("specs"), Path("generated"), Path("tests"), None).render_op(op)


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(limits, "STEPS", 1_000_000)


GENERATED = {
    "newton": chain("@[n] * (1.5 - 0.5 * x[n] * @[n] * @[n])", 20, grad="wrt: x"),
    "powers": spec(f"y[n] = {nested('(@) ** 4', 25, 'x[n]')}", **VECTORS),
    "powers of a number": spec(f"y[n] = x[n] * {nested('(@) ** 4', 12, '3')}", **VECTORS, devices="[cpu]"),
    "powers of an index": spec(f"y[n] = x[n] * {nested('(@) ** 4', 25, 'n')}", **VECTORS, devices="[cpu]"),
    "a tower": spec("y[n] = x[n] * 9 ** 9 ** 9 ** 9", **VECTORS),
    "huge factors": spec(f"y[n] = x[n] * (n{' * 9223372036854775807' * 20})", **VECTORS),
    "dtype variables": spec(
        "y[n] = x0[n]",
        inputs="; ".join(f"x{i}: T{i}[N]" for i in range(30)),
        outputs="y: T0[N]",
        dtypes="; ".join(f"T{i}: [float32, float64]" for i in range(30)),
    ),
}


@pytest.mark.parametrize("name", GENERATED)
def test_generated_code_grows_in_proportion(name):
    result = generated(GENERATED[name])
    assert not result.errors
    assert sum(map(len, [*result.modules.values(), result.tests])) < 300_000


REFUSED = {
    "takes more than 1,000,000 steps": spec(attrs="a: float", shapes=f"{squares(100)}; assert v100 > 0"),
    "build on each other too deeply": spec(
        attrs="a: float",
        shapes="; ".join(["v0 = a", *(f"v{i + 1} = v{i} + 1" for i in range(1200)), "assert v1200 > 0"]),
    ),
    "would nest more than 20 loops": spec(
        f"y[n] = sum(x[n + {' + '.join(f'n{i}' for i in range(2, 26))}])", **VECTORS
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_generated_is_refused_at_the_op(message):
    (error,) = generated(REFUSED[message]).errors
    assert (error.source.line, message in error.message) == (1, True)


FORESEEN = {
    "a value that doubles": REFUSED["takes more than 1,000,000 steps"],
    "many instances": spec(
        "; ".join([*(f"t{i}[n] = tanh(x{i % 8}[n] + {i})" for i in range(400)), "y[n] = t399[n]"]),
        inputs="; ".join(f"x{i}: T{i}[N]" for i in range(8)),
        outputs="y: float32[N]",
        dtypes="; ".join(f"T{i}: [float32, int32]" for i in range(8)),
    ),
}


@pytest.mark.parametrize("name", FORESEEN)
def test_work_far_past_the_limit_is_refused_before_it_is_done(name, monkeypatch):
    left = []

    class Noting(work.Exhausted):
        def __init__(self):
            left.append(work._meter.left)

    monkeypatch.setattr(work, "Exhausted", Noting)
    with pytest.raises(SpecError, match="takes more than 1,000,000 steps"):
        raise SpecError(generated(FORESEEN[name]).errors)
    assert left[0] > 0.8 * limits.STEPS


def test_a_long_chain_of_reductions_takes_few_steps():
    steps = [f"s{i} = sum(t{i}[n]); t{i + 1}[n] = t{i}[n] / s{i}" for i in range(60)]
    assert not generated(spec("; ".join(["t0[n] = x[n]", *steps, "y[n] = t60[n]"]), **VECTORS)).errors


def test_defaults_that_build_on_each_other_without_end_are_refused():
    defaults = [f"a{i + 1}: float = a{i} * 2" for i in reversed(range(900))]
    (error,) = errors(spec(attrs="; ".join([*defaults, "a0: float = 1"])))
    assert "build on each other too deeply" in error.message


def test_errors_stop_at_a_limit_and_stay_short():
    found = errors("".join(f"key{i}: 1\n" for i in range(500)))
    assert len(found) == MOST_ERRORS
    (error,) = errors(spec(inputs=f'x: "T{" " * 200_000}\\e[2J"'))
    assert len(str(error)) < 1500
    assert "\x1b" not in str(error)


def test_index_arithmetic_that_would_overflow_is_an_error_of_the_call(generate):
    ops = import_package(generate(spec("y[n] = x[n] + n ** 4", **VECTORS, devices="[cpu]")).out)
    assert ops.f(np.zeros(4, np.float32)).tolist() == [0, 1, 16, 81]
    with pytest.raises(ValueError, match="too large for 64-bit indices"):
        ops.f(np.zeros(60_000, np.float32))
