"""The commands for a machine with a GPU, on stand-ins for their steps and for PyTorch's GPU."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

pytest.importorskip("torch")

from benchmarks import gpu, gpu_cases, gpu_checks, gpu_deadline, gpu_goals, gpu_worker  # noqa: E402
from benchmarks.gpu_checks import Step  # noqa: E402
from benchmarks.libraries import OURS, REFERENCE  # noqa: E402
from benchmarks.results import Limits, Result, Run  # noqa: E402


def python(script):
    return Step([sys.executable, "-c", script], 1)


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [((0, 0), 0), ((0, gpu_deadline.UNFINISHED), 75), ((1, gpu_deadline.UNFINISHED), 1)],
)
def test_every_step_runs_and_the_worst_outcome_is_the_status(monkeypatch, statuses, expected):
    monkeypatch.setattr(gpu_checks, "_PROBE", "")
    monkeypatch.setattr(
        gpu_checks, "STEPS", {f"step{k}": python(f"exit({s})") for k, s in enumerate(statuses)}
    )
    result = CliRunner().invoke(gpu_checks.main)
    assert (result.exit_code, len(result.output.splitlines())) == (expected, len(statuses))


def test_a_missing_gpu_and_a_missing_sanitizer_are_named(monkeypatch):
    monkeypatch.setattr(gpu_checks, "_PROBE", "exit(1)")
    assert "there is no GPU" in CliRunner().invoke(gpu_checks.main).output
    assert "FAILED: no-such-sanitizer was not found" in gpu_checks.outcome(Step(["no-such-sanitizer"], 1), 1)


def test_a_step_that_hangs_is_killed_with_its_workers(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    step = Step(["sh", "-c", f"sleep 600 > '{pipe}' & sleep 600"], 1)
    assert gpu_checks.outcome(step, 0.5).startswith("unfinished: killed")
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # which waits for as long as the worker lives
    os.close(reader)


def test_the_steps_shares_never_add_up_to_more_than_the_whole(monkeypatch):
    clock = mock.Mock(**{"monotonic.return_value": 0.0})

    def outcome(step, seconds):
        clock.monotonic.return_value += seconds * (step is not gpu_checks.STEPS["memcheck"])

    monkeypatch.setattr(gpu_checks, "time", clock)
    monkeypatch.setattr(gpu_checks, "outcome", outcome)
    seconds = [seconds for *_, seconds in gpu_checks.outcomes(gpu_checks.STEPS, 600)]
    assert (seconds[0], sum(seconds)) == pytest.approx((180, 600))


@pytest.mark.parametrize(("left", "expected"), [(1e6, "passed"), (0, "unfinished: what ran")])
def test_tests_past_the_deadline_do_not_count_as_passed(tmp_path, monkeypatch, left, expected):
    (tmp_path / "test_one.py").write_text("def test_one(): assert 1")
    monkeypatch.setattr(gpu_checks, "_TO_REPORT", 1 - left / 1e6)
    monkeypatch.chdir(Path(gpu_checks.__file__).parents[1])
    step = Step([sys.executable, "-m", "pytest", "-pbenchmarks.gpu_deadline", "-n1", str(tmp_path)], 1)
    assert gpu_checks.outcome(step, 600).startswith(expected)


def measure_on_the_cpu(*arguments):
    event = mock.Mock(**{"elapsed_time.return_value": 1.0})
    stand_ins = dict.fromkeys(("_sleep", "synchronize", "get_device_name"), mock.Mock())
    with (
        mock.patch.multiple("torch.cuda", Event=lambda enable_timing: event, **stand_ins),
        mock.patch.multiple(gpu_worker, DEVICE="cpu", _SIDE=8, _COPY_BYTES=(64, 128), _CALLS=1),
    ):
        gpu_worker.measure(*arguments)


def crash(cases, with_compiled, team):
    team.news.put(gpu_worker.Measured(cases[0].name, Result("")))
    raise SystemExit(1)


def small_cases():
    relus = (case for case in gpu_cases.all_cases() if case.op == "relu" and case.dtype == "float32")
    return [replace(case, shapes={"x": (3, 5)}) for case in relus]


@pytest.fixture
def environment():
    with mock.patch.dict(os.environ):
        yield os.environ


def test_the_benchmark_times_both_sides_and_states_its_goals(environment):
    run, measured, has_failed = gpu.measure_all(small_cases(), 1, False, measure_on_the_cpu)
    assert not has_failed and run.limits and len(measured) == 2
    assert all(result.seconds.keys() == {OURS, REFERENCE} for result in run.results.values()), run
    results = {"a": Result("conv_grad", {OURS: 2.0, REFERENCE: 1.0}), "b": Result("", {OURS: 1.0}, 2**30)}
    goals = gpu_goals.goals(Run("", Limits(1, [(1, 2**30)]), results), [1e-5]).splitlines()[-3:]
    assert [line.split("|")[-2].strip() for line in goals] == ["met", "MISSED", "met"]


def test_the_benchmark_stops_at_its_deadline(environment):
    environment[gpu_deadline.DEADLINE] = str(time.time())
    assert gpu.measure_all(small_cases(), 1, False, measure_on_the_cpu)[1:] == ([], False)


@pytest.mark.full
def test_the_benchmark_keeps_what_a_worker_measured_before_it_failed(environment):
    _, measured, has_failed = gpu.measure_all(small_cases(), 1, False, crash)
    assert has_failed and len(measured) == 1
