"""Finds the op that a command names: in the project, or else among the built-in ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import SpecError
from ..project import Project, select
from ..project_files import Folder, ProjectError, find_changes
from ..render import package
from ..spec.model import Op
from ..testing.packages import import_package


@dataclass(frozen=True)
class Function:
    """An op or a gradient."""

    project: Project
    forward: Op
    name: str

    @cached_property
    def with_gradient(self) -> list[Op]:
        try:
            return package.with_gradient(self.forward)
        except SpecError as error:
            raise error.within(self.project.specs) from None

    @property
    def op(self) -> Op:
        return self.forward if self.name == self.forward.name else self.with_gradient[-1]

    @cached_property
    def generated(self) -> Callable[..., Any]:
        """The generated function. Code that is older than its spec would only mislead, so it is refused."""
        files = package.op_modules(self.with_gradient) | package.shared_files(project_ops(self.project))
        if find_changes([Folder(self.project.out, files, is_whole=False)]):
            raise ProjectError(f"{self.project.out} is not up to date: run `opsmith generate`")
        function: Callable[..., Any] = getattr(import_package(self.project.out.resolve()), self.name)
        return function


def built_in() -> Project:
    specs, out = (find_spec(f"opsmith.{name}") for name in ("specs", "ops"))
    assert specs and specs.origin and out and out.origin
    return Project(Path(specs.origin).parent, Path(out.origin).parent, None, None)


def or_built_in(project: Project) -> Project:
    """Outside any project, commands work on the built-in ops."""
    return built_in() if project.specs == Path("specs") and not project.specs.exists() else project


@cache
def project_ops(project: Project) -> tuple[Op, ...]:
    return project.load()


@cache
def find_function(project: Project, name: str) -> Function:
    own = or_built_in(project)
    for candidate in (own, built_in()):
        for op in project_ops(candidate):
            if name in package.function_names(op):
                return Function(candidate, op, name)
    return Function(own, select([*project_ops(own), *project_ops(built_in())], name), name)
