"""A project's folders, and the files that its specs give."""

import os
import signal
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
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
