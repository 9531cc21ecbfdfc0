"""The `opsmith` command. Each subcommand imports what it needs, so that the others start quickly."""

import io
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .. import spec
from ..errors import SpecError
from ..project import Project
from ..project_files import ProjectError, apply, find_changes
from ..runtime.common.cores import usable_cores
from ..runtime.wording import counted
from ..settings import find_project

_FOLDER = click.Path(file_okay=False, path_type=Path)
_FOLDER_HELP = {
    "specs": "The folder of YAML specs.  [default: specs]",
    "out": "The generated package.  [default: generated]",
    "tests": "The folder of generated tests.  [default: tests/generated]",
}
_USERS_FAULTS = (SpecError, ProjectError, OSError)
_device_option = click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True
)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except _USERS_FAULTS as error:
            click.echo(error, err=True)
            ctx.exit(2)


def _folder_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for name in reversed(names):
            command = click.option(f"--{name}", type=_FOLDER, help=_FOLDER_HELP[name])(command)
        return command

    return decorate


def _generate(project: Project, only: tuple[str, ...] = ()) -> None:
    changes = apply(find_changes(project.render(only, usable_cores())))
    removed = sum(change.new is None for change in changes)
    counts = [("Wrote", len(changes) - removed), ("Removed", removed)]
    report = [f"{verb} {counted(count, 'file', 'files')}." for verb, count in counts if count]
    click.echo(" ".join(report) or "Everything is up to date.")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opsmith")
def main() -> None:
    """Compile YAML op specs into Numba kernels, their gradients, their registration and their tests.

    Folders default to the settings under [tool.opsmith] in pyproject.toml.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a spec may hold text that a Windows pipe's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@_folder_options("specs", "out", "tests")
@click.option("--only", is_flag=True, help="Render just the OPS named, and leave the others' files alone.")
@click.option("--watch", is_flag=True, help="Keep running, and generate again whenever a spec changes.")
@click.argument("ops", nargs=-1)
def generate(only: bool, watch: bool, ops: tuple[str, ...], **folders: Any) -> None:
    """Write the package and its tests from the specs."""
    if only != bool(ops):
        raise click.UsageError("--only and the names of ops go together")
    project = find_project(**folders)
    if not watch or not project.specs.is_dir():
        _generate(project, ops)
        return
    from .watch import edits

    for _ in edits(project.specs):
        try:
            _generate(project, ops)
        except _USERS_FAULTS as error:
            click.echo(error, err=True)
        click.echo(f"Watching {project.specs} for changes. Press Ctrl+C to stop.")


@main.command()
@_folder_options("specs", "out", "tests")
def check(**folders: Any) -> None:
    """Exit with 1 and a diff if any generated file is stale, edited, missing or left over."""
    if not (changes := find_changes(find_project(**folders).render(processes=usable_cores()))):
        click.echo("Everything is up to date.")
        return
    for change in changes:
        click.echo(change.diff())
    for change in changes:
        click.echo(f"{change.path.as_posix()}: {change.problem}", err=True)
    click.echo("Run `opsmith generate`.", err=True)
    raise click.exceptions.Exit(1)


@main.command()
@click.argument("folder", type=_FOLDER, default=".")
def init(folder: Path) -> None:
    """Start a project: one spec, the settings, a CI check and a pre-commit hook."""
    from .starter import create

    for line in create(folder):
        click.echo(line)
    _generate(find_project(start=folder))
    click.echo("Next: edit a spec, run `opsmith generate`, and test it with `pytest`.")


@main.command()
@click.argument("op")
@_folder_options("specs")
@click.option("--layout", help="Instead of the op's default layout.")
@click.option("--rank", type=int, help="Instead of the op's lowest rank.")
@_device_option
def explain(op: str, layout: str | None, rank: int | None, device: str, specs: Path | None) -> None:
    """Show an op's expanded math, its gradient, its fused stages and how each is scheduled."""
    from .explain import explanation
    from .targets import find_function

    click.echo(explanation(find_function(find_project(specs), op), layout, rank, device))


@main.command()
@click.argument("op")
@click.argument("arguments", nargs=-1)
@_folder_options("specs", "out")
@click.option("--dtype", help="Of the op's first dtype variable.  [default: float32]")
@click.option("--prepare", multiple=True, metavar="INPUT", help="Bind this input beforehand, with `prepare`.")
@click.option("--seconds", type=click.FloatRange(0.001, 600), default=0.5, help="How long to time for.")
def bench(
    op: str,
    arguments: tuple[str, ...],
    dtype: str | None,
    prepare: tuple[str, ...],
    seconds: float,
    **folders: Any,
) -> None:
    """Time a call on the CPU, against this machine's measured limits.

    ARGUMENTS give each input's shape, or the sizes that they name, and any attributes:

    \b
      opsmith bench conv2d x=8x64x56x56 w=64x64x3x3 padding=1
      opsmith bench linear_grad A=256 C=1024 K=1024 wrt=w
    """
    from .bench import report
    from .calls import parse_call
    from .targets import find_function

    words = [*arguments, *(f"--prepare={name}" for name in prepare)]
    click.echo(report(parse_call(find_function(find_project(**folders), op), words, dtype), seconds))


@main.command()
@click.argument("ops", nargs=-1)
@_folder_options("specs", "out")
@click.option("--dtype", "dtypes", multiple=True, help="Only this dtype; may be repeated.  [default: all]")
@click.option("--calls", type=click.File(encoding="utf-8-sig"), help="Compile just these calls, one a line.")
@_device_option
def warm(ops: tuple[str, ...], dtypes: tuple[str, ...], calls: Any, device: str, **folders: Any) -> None:
    """Compile OPS, or every op, into this machine's disk cache ahead of time.

    Windows and strides are compiled in. To get exactly the kernels that a program needs, run it once with
    OPSMITH_RECORD=calls.txt, and pass that file to --calls.
    """
    from .warm import compile_all, listed_jobs, sampled_jobs

    project = find_project(**folders)
    if calls and (ops or dtypes):
        raise click.UsageError("--calls says what to compile, so it goes with no OPS or --dtype")
    compile_all(listed_jobs(project, calls, device) if calls else sampled_jobs(project, ops, dtypes, device))


@main.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    click.echo(json.dumps(spec.json_schema(), indent=2))
