"""Finds a project's folders, from `[tool.opsmith]` in its pyproject.toml and a command's options."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .errors import suggest
from .project import Project
from .project_files import ProjectError

_DEFAULTS = {"specs": "specs", "out": "generated", "tests": "tests/generated", "reference": False}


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
