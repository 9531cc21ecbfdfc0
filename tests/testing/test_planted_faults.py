"""Generated tests can fail: a user's project passes them, and stops passing once a template is damaged."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jinja2
import pytest

import opsmith.templates
from opsmith.passes import gradient_op
from opsmith.render.environment import environment
from opsmith.spec import load_text
from opsmith.testing import Variant, gradients
from opsmith.testing.sampling import Sampler

SPEC = """\
op: scale_rows
dtypes:
  T: [float32]
devices: [cpu]
inputs:
  x: T[N, D]
  scale: T[N]
outputs:
  y: T[N, D]
math: |
  y[n, d] = tanh(x[n, d]) * scale[n] + 1
grad:
  wrt: [x]
examples:
  - inputs: {x: [[0, 1]], scale: [2]}
    outputs: {y: [[1, 2.523188]]}
"""
LINE = "{{ record.lines | source(1) }}"
# The template, what is replaced in it and by what, and tests that must notice.
FAULTS = {
    "a few ulps": (
        "kernels/code.py.j2",
        LINE,
        '{{ record.lines | source(1) | replace("simd.tanh(", "1.000004 * simd.tanh(") }}',
        {"test_forward", "test_gradient"},
    ),
    "a lost tail": (
        "kernels/code.py.j2",
        LINE,
        '{{ record.lines | source(1) | replace("_stop, LANES):", "_stop - 1, LANES):") }}',
        {"test_forward"},
    ),
    "a result in the wrong array": (
        "op.py.j2",
        "{{ arguments | ",
        '{{ arguments | map("replace", "out", "None") | list | ',
        {"test_forward"},
    ),
}


def failed_tests(project):
    """Runs the generated tests as their user would, and gives the names of those that fail."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rf", "checks"]
    done = subprocess.run(command, cwd=project.specs.parent, capture_output=True, text=True, timeout=900)
    print(done.stdout, done.stderr)
    assert done.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    return set(re.findall(r"^FAILED \S+::(\w+)", done.stdout, re.MULTILINE))


def test_a_users_project_passes_its_generated_tests(generate):
    assert failed_tests(generate(SPEC)) == set()


@pytest.mark.parametrize(("template", "old", "new", "noticing"), FAULTS.values(), ids=FAULTS)
def test_a_fault_in_a_template_is_noticed(generate, tmp_path, monkeypatch, template, old, new, noticing):
    templates = shutil.copytree(Path(opsmith.templates.__file__).parent, tmp_path / "templates")
    text = (templates / template).read_text()
    assert old in text
    (templates / template).write_text(text.replace(old, new))
    monkeypatch.setattr(environment(), "loader", jinja2.FileSystemLoader(templates))
    assert noticing <= failed_tests(generate(SPEC))


def test_a_wrong_known_answer_is_noticed(generate):
    assert failed_tests(generate(SPEC.replace("2.523188", "2.524"))) == {"test_example"}


@pytest.mark.parametrize("other", ["tanh(x[n, d]) * scale[n] * 1.00001", "tanh(x[n, d]) * scale[N - 1 - n]"])
def test_finite_differences_notice_a_wrong_derivative(other):
    (op,) = load_text(SPEC)
    (other_op,) = load_text(SPEC.replace("tanh(x[n, d]) * scale[n]", other))
    with pytest.raises(AssertionError, match="finite differences give"):
        gradients.check_derivation(
            replace(gradient_op(other_op), forward=op), Sampler(op, Variant({"T": "float32"}))
        )
