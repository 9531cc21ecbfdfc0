"""Everything that needs a GPU, in one command: the device tests, compute-sanitizer, and the benchmark.

Each step has a share of the time that is left. It is asked to stop early enough to report, and is killed
if it does not, so the whole never overruns.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import click

from .gpu_deadline import DEADLINE, MOST_WORKERS, UNFINISHED

_PYTEST = [sys.executable, "-m", "pytest", "-qrfEs", "-pbenchmarks.gpu_deadline", "-m", "device and not full"]
_PYTEST += ["-nauto", f"--maxprocesses={MOST_WORKERS}", "--dist=worksteal"]
_PYTEST += ["tests/generated", "tests/contraction", "tests/cuda"]
# The others give each array an allocation of its own, so a stray access cannot land in another array.
_SANITIZED = [*_PYTEST, "--ignore=tests/cuda/test_cuda_frameworks.py"]
_SANITIZER = ["compute-sanitizer", "--target-processes=all", "--report-api-errors=no", "--error-exitcode=1"]
_BENCHMARK = [sys.executable, "-m", "benchmarks.gpu"]
_PROBE = "from opsmith.testing.cuda import device_target; raise SystemExit(device_target() is None)"
_TO_REPORT = 0.2  # of a step's time, in which it starts nothing new
_SPARE_SECONDS = 5


@dataclass(frozen=True)
class Step:
    command: Sequence[str]
    weight: float
    environment: Mapping[str, str] = field(default_factory=dict)


# The tests come first, as they compile the kernels that the sanitizer then finds in the cache.
STEPS = {
    "tests": Step(_PYTEST, 3),
    "memcheck": Step([*_SANITIZER, "--tool=memcheck", *_SANITIZED], 1.5),
    "racecheck": Step([*_SANITIZER, "--tool=racecheck", *_SANITIZED], 1.5),
    "benchmark": Step(_BENCHMARK, 3.25),
    "tensor-cores": Step([*_BENCHMARK, "conv_half", "conv_half_grad"], 0.75, {"OPSMITH_TENSOR_CORES": "1"}),
}


def outcome(step: Step, seconds: float) -> str:
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which(step.command[0]) or shutil.which(step.command[0], path=toolkit)
    if program is None:
        return f"FAILED: {step.command[0]} was not found; it comes with the CUDA toolkit"
    deadline = {DEADLINE: str(time.time() + seconds * (1 - _TO_REPORT))}
    environment = {**os.environ, **step.environment, **deadline}
    with subprocess.Popen([program, *step.command[1:]], env=environment, start_new_session=True) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "unfinished: killed at the end of its time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its workers
    return {0: "passed", UNFINISHED: "unfinished: what ran in its time passed"}.get(status, "FAILED")


def outcomes(steps: Mapping[str, Step], end: float) -> Iterator[tuple[str, str, float]]:
    """Each step's name, outcome and seconds. What one leaves of its time goes to those after it."""
    weight = sum(step.weight for step in steps.values())
    for name, step in steps.items():
        began = time.monotonic()
        yield name, outcome(step, max(end - began, 0) * step.weight / weight), time.monotonic() - began
        weight -= step.weight


@click.command()
@click.argument("steps", nargs=-1, type=click.Choice(list(STEPS)))
@click.option(
    "--minutes", type=click.FloatRange(min=0.1), default=10, show_default=True, help="For them all."
)
def main(steps: tuple[str, ...], minutes: float) -> None:
    """Runs these steps, or all of them, from the root of a checkout.

    The exit status is 0 if all passed, 1 if one failed, and otherwise 75: time ran out.
    """
    end = time.monotonic() + 60 * minutes - _SPARE_SECONDS
    if outcome(Step([sys.executable, "-c", _PROBE], 0), end - time.monotonic()) != "passed":
        raise click.ClickException("there is no GPU, or numba-cuda is not installed")
    found = list(outcomes({name: STEPS[name] for name in steps or STEPS}, end))
    for name, text, seconds in found:
        click.echo(f"{name} ({seconds:.0f} s): {text}")
    texts = [text for _, text, _ in found]
    sys.exit(any(text.startswith("FAILED") for text in texts) or UNFINISHED * (set(texts) != {"passed"}))


if __name__ == "__main__":
    main()
