"""Times Opsmith on a GPU beside PyTorch, eager and compiled: `python -m benchmarks.gpu --help`."""

import contextlib
import os
import re
import statistics
import sys
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from pathlib import Path
from queue import Empty

import click

from .case import Case
from .gpu_cases import all_cases
from .gpu_deadline import MOST_WORKERS, UNFINISHED, scattered, seconds_left
from .gpu_goals import goals
from .gpu_worker import Measured, Team, measure, memory_bytes
from .libraries import OURS
from .report import duration, report, table
from .results import Run

_WORKER_BYTES = 4 * 2**30  # of the GPU's memory


def measure_all(
    cases: Sequence[Case], count: int, with_compiled: bool, work: Callable[..., None] = measure
) -> tuple[Run, list[Measured], bool]:
    """What `count` workers have measured by the deadline, and whether one of them failed."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    context, rounds = get_context("spawn"), [*cases, *[None] * (-len(cases) % count)]
    team = Team(context.Barrier(count), context.Lock(), context.Queue())
    workers = [
        context.Process(target=work, args=(rounds[k::count], with_compiled, team)) for k in range(count)
    ]
    run, measured, has_failed = Run(), [], False
    try:
        for worker in workers:
            worker.start()
        while len(measured) < len(cases) and seconds_left() > 0:
            has_failed = any(worker.exitcode for worker in workers)
            with contextlib.suppress(Empty):
                if isinstance(news := team.news.get(timeout=0.5), Run):
                    run = news
                else:
                    measured.append(news)
                continue
            if has_failed:
                break
    finally:
        for worker in workers:
            if worker.is_alive():
                worker.kill()
                worker.join()
    run.results = {each.name: each.result for each in measured}
    return run, measured, has_failed


def _host_times(measured: Sequence[Measured]) -> str:
    families: dict[str, list[float]] = {}
    for each in measured:
        if each.host_seconds is not None:
            families.setdefault(each.result.family, []).append(each.host_seconds)
    rows = [[name, duration(statistics.median(t)), duration(max(t))] for name, t in sorted(families.items())]
    return f"### Host time of a call\n\n{table(['Family', 'Median', 'Most'], rows)}"


@click.command()
@click.argument("families", nargs=-1)
@click.option("-k", "pattern", default="", help="Only the cases whose names match this regular expression.")
@click.option("--extended", is_flag=True, help="Every convolution in every batch size, dtype and layout.")
@click.option("--eager-only", is_flag=True, help="Leave out torch.compile, which takes most of the time.")
@click.option("--save", type=click.Path(path_type=Path), help="A JSON file for the figures.")
def main(families: Sequence[str], pattern: str, extended: bool, eager_only: bool, save: Path | None) -> None:
    """Times the cases of FAMILIES, or of all of them."""
    cases = [case for case in all_cases(extended) if case.family in families or not families]
    cases = [case for case in cases if re.search(pattern, case.name)]
    if not cases:
        raise click.UsageError(f"no case matches; the families are {sorted({c.family for c in all_cases()})}")
    if not (memory := memory_bytes()):
        raise click.ClickException("PyTorch finds no GPU: is it a build for the CPU alone?")
    count = min(os.cpu_count() or 1, MOST_WORKERS, len(cases), max(memory // _WORKER_BYTES, 1))
    cases.sort(key=lambda case: scattered(case.name))
    run, measured, has_failed = measure_all(cases, count, not eager_only)
    if save:
        run.save(save)
    host_seconds = [each.host_seconds for each in measured if each.host_seconds]
    click.echo(f"{report(run)}\n\n{_host_times(measured)}\n\n{goals(run, host_seconds)}")
    click.echo(f"\n{len(measured)} of {len(cases)} cases were measured.")
    has_failed |= any(OURS in result.failures for result in run.results.values())
    sys.exit(has_failed or UNFINISHED * (len(measured) < len(cases)))


if __name__ == "__main__":
    main()
