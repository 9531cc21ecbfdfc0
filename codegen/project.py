"""A project's folders and settings, and the files that its specs give."""

import os
import signal
import threading
import tomllib
from collections.abc import Collection, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from multiprocessing import get_context, parent_process
from pathlib import Path

from . import spec
from .errors import Diagnostic, Report, SpecError, suggest
from .project_files import Folder, ProjectError
from .render import package
from .render.reference import render_reference, render_section
from .render.tests import render_tests
from .spec import limits
from .spec.model import Op

_DEFAULTS = {"specs": "specs", "out": "generated", "tests": "tests/generated", "reference": False}
_OPS_PER_PROCESS = 8  # fewer do not repay the time that it takes to start


@dataclass(frozen=True)
class _Rendered:
    """What one op and its gradient add."""

    modules: Mapping[str, str] = field(default_factory=dict)
    tests: str = ""
    section: str = ""  # of the reference
    errors: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class Project:
    specs: Path
    out: Path
    tests: Path | None
    reference: Path | None  # the Markdown file that describes the ops

    def load(self) -> tuple[Op, ...]:
        if not self.specs.is_dir():
            raise ProjectError(
                f"there is no folder {self.specs}: name one with --specs, or run `opsmith init`"
            )
        if not (ops := spec.load_specs(self.specs)) and not self.out.exists():
            raise ProjectError(f"there are no specs in {self.specs}: they are files named *.yaml or *.yml")
        return ops

    def render(self, only: Collection[str] = (), processes: int = 1) -> list[Folder]:
        """What the folders should hold. With `only`, the other ops' files are left out, and left alone."""
        ops = self.load()
        chosen = [select(ops, name) for name in only] or list(ops)
        if (processes := min(processes, len(chosen) // _OPS_PER_PROCESS)) > 1:
            with ProcessPoolExecutor(processes, get_context("spawn"), _follow_parent) as pool:
                parts = list(pool.map(partial(_render_by_name, self), [op.name for op in chosen]))
        else:
            parts = [self.render_op(op) for op in chosen]
        report = Report()
        for part in parts:
            if part.errors:
                report.add(SpecError(part.errors).within(self.specs))
        report.raise_if_failed()

        modules = {name: text for part in parts for name, text in part.modules.items()}
        folders = [Folder(self.out, package.shared_files(ops) | modules, is_whole=not only)]
        if self.tests is not None:
            tests = {f"test_{op.name}.py": part.tests for op, part in zip(chosen, parts, strict=True)}
            folders.append(Folder(self.tests, tests, is_whole=not only))
        if self.reference is not None and not only:
            sections = {op.name: part.section for op, part in zip(chosen, parts, strict=True)}
            page = {self.reference.name: render_reference(ops, sections)}
            folders.append(Folder(self.reference.parent, page, is_whole=False))
        return folders

    def render_op(self, op: Op) -> _Rendered:
        try:
            with limits.bounded(op.name, op.source):
                functions = package.with_gradient(op)
                modules = package.op_modules(functions)
            limits.check_nesting(op.name, op.source, modules.values())
        except SpecError as error:
            return _Rendered(errors=error.diagnostics)
        tests = ""
        if self.tests is not None:
            tests = render_tests(op, *(_path_from(self.tests, path) for path in (self.specs, self.out)))
        return _Rendered(modules, tests, render_section(*functions) if self.reference else "")


def _path_from(start: Path, path: Path) -> str:
    if path.resolve().drive != start.resolve().drive:
        raise ProjectError(
            f"{start} must be on the same drive as {path}, as tests find it by a relative path"
        )
    return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()


def _follow_parent() -> None:
    """Leaves Ctrl+C to the parent process, and ends with it even if that is killed."""

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


@cache
def _ops_by_name(project: Project) -> dict[str, Op]:
    return {op.name: op for op in project.load()}


def _render_by_name(project: Project, name: str) -> _Rendered:
    """For another process, which loads the specs for itself: interned IR does not travel."""
    return project.render_op(_ops_by_name(project)[name])


def select(ops: Collection[Op], name: str) -> Op:
    """The op of this name, or whose gradient has it."""
    owners = {function: op for op in ops for function in package.function_names(op)}
    if name not in owners:
        raise ProjectError(f"there is no op named `{name}`\n{suggest(name, owners)}".strip())
    return owners[name]


def find_project(
    specs: Path | None = None, out: Path | None = None, tests: Path | None = None, start: Path = Path()
) -> Project:
    """The project that the folder `start` is in, with these options in place of its settings."""
    root, settings = _find_settings(start)
    paths = {
        key: root / value if isinstance(value, str) else None
        for key, value in {**_DEFAULTS, **settings}.items()
    }
    assert paths["specs"] is not None and paths["out"] is not None
    project = Project(paths["specs"], paths["out"], paths["tests"], paths["reference"])
    if settings and out is not None and out.resolve() != project.out.resolve():
        # The configured tests and reference describe the configured package, which this is not.
        project = replace(project, tests=None, reference=None)
    return Project(specs or project.specs, out or project.out, tests or project.tests, project.reference)


def _find_settings(start: Path) -> tuple[Path, Mapping[str, str | bool]]:
    """`[tool.opsmith]` of the nearest pyproject.toml, and the folder that its paths start from."""
    for depth in range(len(start.resolve().parts)):
        root = start.joinpath(*[".."] * depth)
        if (root / "pyproject.toml").is_file():
            settings = read_settings(root / "pyproject.toml")
            return (start, {}) if settings is None else (root, settings)
    return start, {}


def read_settings(path: Path) -> dict[str, str | bool] | None:
    try:
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
    except ValueError as error:
        raise ProjectError(f"{path} is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or (settings := tools.get("opsmith")) is None:
        return None
    if not isinstance(settings, dict):
        raise ProjectError(f"{path}: `tool.opsmith` must be a table")
    for key, value in settings.items():
        if key not in _DEFAULTS:
            raise ProjectError(f"{path}: [tool.opsmith] has no setting `{key}`\n{suggest(key, _DEFAULTS)}")
        is_optional = key in ("tests", "reference")
        if not (value and isinstance(value, str)) and not (is_optional and value is False):
            expected = "a path or false" if is_optional else "a path"
            raise ProjectError(f"{path}: `{key}` in [tool.opsmith] must be {expected}, but is {value!r}")
        if key == "reference" and value and not value.endswith(".md"):
            raise ProjectError(f"{path}: `reference` in [tool.opsmith] must end in .md, but is {value!r}")
    return settings
