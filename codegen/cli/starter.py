"""`opsmith init`: the files of a new project. It replaces nothing, but may add to pyproject.toml."""

import json
import os
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ..render.environment import render
from ..settings import find_project, read_settings
from ..spec import spec_files


def create(folder: Path) -> Iterator[str]:
    """Yields a line about each file."""
    yield from _configure(folder / "pyproject.toml")
    specs = find_project(start=folder).specs
    files = {
        specs / "rms_norm.yaml": "rms_norm.yaml",
        folder / ".github" / "workflows" / "opsmith.yml": "workflow.yml",
        folder / ".pre-commit-config.yaml": "pre-commit.yaml",
    }
    for path, template in files.items():
        if os.path.lexists(path) or (path.parent == specs and spec_files(specs)):
            yield f"Left {path if os.path.lexists(path) else specs} as it is."
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(render(f"init/{template}.j2", source=_installed_from()).encode())
        yield f"Created {path}."


def _configure(path: Path) -> Iterator[str]:
    old = path.read_bytes() if path.exists() else b""
    if old and read_settings(path) is not None:
        yield f"Left {path} as it is."
        return
    text = old.decode("utf-8-sig")
    other_homes = ("pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
    has_pytest = "pytest" in tomllib.loads(text).get("tool", {}) or any(
        (home := path.with_name(name)).is_file() and b"pytest]" in home.read_bytes() for name in other_homes
    )
    addition = "\n" * bool(old) * (1 if old.endswith(b"\n") else 2) + render(
        "init/pyproject.toml.j2", pytest=not has_pytest
    )
    try:
        tomllib.loads(text + addition)
    except tomllib.TOMLDecodeError:  # `tool` is an inline table, which cannot be added to
        yield f"Left {path} as it is: the default folders apply."
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", newline="\r\n" if "\r\n" in text else "\n") as file:
        file.write(addition)
    yield f"Added [tool.opsmith] to {path}." if old else f"Created {path}."
    if has_pytest:
        yield 'Register the markers `full` and `device` with pytest, and run it with -m "not full".'


def _installed_from() -> str:
    """The requirement that installs this very Opsmith, if it came from a repository that CI can reach."""
    try:
        origin = json.loads(metadata.distribution("opsmith").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    if "vcs_info" not in origin or origin["url"].startswith("file:"):
        return ""
    return f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
