import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import networks
from benchmarks.case import WAYS, normal
from benchmarks.cases import chosen_cases, convolution
from benchmarks.draws import SIZES, size_of
from benchmarks.fingerprint import agree, fingerprint
from benchmarks.gallery import gallery_cases
from benchmarks.publish import publish
from benchmarks.report import report
from benchmarks.results import Limits, Result, Run
from benchmarks.survey import survey_cases
from opsmith import ops, spec

ROOT = Path(__file__).parent.parent


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_usual_cases_are_among_the_extended_ones():
    assert {case.name for case in chosen_cases()} < {case.name for case in chosen_cases(extended=True)}


def functions(cases):
    return {case.op + "_grad" * case.gradient for case in cases}


def test_the_survey_has_every_function_and_every_value_of_every_factor():
    cases = list(survey_cases(seed=0, passes=1))
    kernels = ops.registry.kernels(device="cpu")
    assert functions(cases) == {kernel.op for kernel in kernels}
    assert {case.called for case in cases} == set(WAYS)
    assert {size_of(case) for case in cases} == set(SIZES)
    assert {case.layout for case in cases} == {None, "NCHW", "NHWC"}
    assert len({case.dtype for case in cases}) == 15
    assert {len(case.output_shape) for case in cases} >= {1, 2, 3, 4, 5}
    assert cases == list(survey_cases(seed=0, passes=1)) != list(survey_cases(seed=1, passes=1))


def test_the_gallery_cases_have_every_op_and_gradient_of_the_gallery():
    wanted = spec.load_specs(ROOT / "examples" / "gallery")
    gradients = {f"{op.name}_grad" for op in wanted if op.grad}
    assert functions(gallery_cases(seed=0)) == {op.name for op in wanted} | gradients


def test_the_layers_add_up_to_the_published_cost_of_mobilenet_v2():
    multiply_adds = sum(convolution(layer, 1, "NCHW").flops for layer in networks.mobilenet_v2()) / 2
    assert multiply_adds == pytest.approx(300e6, rel=0.01)


def test_a_fingerprint_sees_one_wrong_element_a_nan_and_a_transpose_but_not_rounding():
    right = normal("y", (100, 100))
    wanted = fingerprint([right])
    assert agree(fingerprint([right * (1 + 1e-5)]), wanted, "float32")
    for wrong in (
        right.T,
        right[1:],
        np.where(right == right.max(), 0, right),
        np.where(right > 3, np.nan, right),
    ):
        assert not agree(fingerprint([wrong]), wanted, "float32")


def test_the_report_sets_each_case_against_its_fastest_peer_worst_first():
    results = {
        "won": Result("pool", {"opsmith": 1.0, "torch": 9.0, "jax": 8.0}, bytes=500),
        "lost": Result("pool", {"opsmith": 2.0, "torch": 1.0, "jax": 3.0}, flops=1500),
    }
    lines = report(Run("A machine", Limits(1000, [(1, 1000)]), results)).splitlines()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert ["pool", "2", "2.00", "4.25", "0.50", "1"] in rows
    assert rows[-2:] == [
        ["0.50", "lost", "2 s", "1 s torch", "75% FMA"],
        ["8.00", "won", "1 s", "8 s jax", "50% copy"],
    ]


def test_publishing_fills_the_marked_places_and_charts_each_case(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("Before.\n<!-- figures: losses -->\nstale\n<!-- end -->\nAfter.\n")
    results = {
        "won": Result("gallery", {"opsmith": 1.0, "torch": 8.0}),
        "lost": Result("gallery", {"opsmith": 2.0, "torch": 1.0}),
    }
    publish(Run("A machine", None, results), tmp_path)
    text = page.read_text()
    assert text.startswith("Before.") and text.endswith("After.\n")
    assert "| lost " in text and "won" not in text and "stale" not in text
    drawing = ElementTree.parse(tmp_path / "speed.svg")
    assert [dot.get("class") for dot in drawing.findall("{*}circle")] == ["won", "lost"]
    assert [label.text for label in drawing.findall("{*}text[@class='mean']")] == ["2.0×"]

    page.write_text("<!-- figures: nonsense -->\n<!-- end -->")
    with pytest.raises(ValueError, match="nonsense"):
        publish(Run("A machine", None, results), tmp_path)


def test_saved_figures_are_labelled_and_a_wrong_result_is_not_timed(tmp_path):
    saved, name = tmp_path / "peers.json", "^relu 3x335$"
    Run(limits=Limits(1e9, [(1, 1e9)])).save(saved)
    assert benchmark("-k", name, "--libraries", "onnxruntime", "--save", saved).returncode == 0
    done = benchmark("-k", name, "--against", saved)
    assert done.returncode == 0 and "Not side by side" in done.stdout and "| relu 3x335 " in done.stdout

    run = Run.read(saved)
    run.results["relu 3x335"].expected[0][2] += 1
    run.save(saved)
    done = benchmark("-k", name, "--against", saved)
    assert done.returncode == 1 and "its result differs" in done.stdout
