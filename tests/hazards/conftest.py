"""A user's package of two small ops, and a kernel cache that holds only what every op needs."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from opsmith.project import Project
from opsmith.project_files import apply, find_changes

SPECS = """\
op: copy
devices: [cpu]
inputs: {{x: "float32[N]"}}
outputs: {{y: "float32[N]"}}
math: y[n] = x[n]
---
op: scaled
devices: [cpu]
inputs: {{x: "float32[N]"}}
outputs: {{y: "float32[N]"}}
math: y[n] = {factor} * x[n]
grad: {{wrt: [x]}}
"""
PRELUDE = """\
import os, signal, sys, threading, time
import numpy as np

x = np.arange(200_000, dtype=np.float32)

def when_importing(suffix, action):
    "Calls `action` once, as the module whose path ends so starts to run."
    pending = [action]
    def hook(event, arguments):
        if event == "exec" and pending and arguments[0].co_filename.replace(os.sep, "/").endswith(suffix):
            pending.pop()()
    sys.addaudithook(hook)

def in_a_child(is_right):
    "The exit status of a fork that calls this. A deadlock must fail, not hang."
    if (child := os.fork()) == 0:
        signal.alarm(300)
        os._exit(0 if is_right() else 1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


@dataclass(frozen=True)
class Installation:
    """A folder with `specs`, the package `mine` and a `cache`."""

    root: Path

    def generate(self, factor):
        project = Project(self.root / "specs", self.root / "mine", None, None)
        project.specs.mkdir(exist_ok=True)
        (project.specs / "ops.yaml").write_text(SPECS.format(factor=factor), "utf-8")
        apply(find_changes(project.render()))

    def run(self, script, *options, **environment):
        """What a script prints, in words. It may say nothing on the standard error."""
        environment = {**os.environ, "OPSMITH_CACHE_DIR": str(self.root / "cache"), **environment}
        indent = "if True:" * script.startswith("\n ")
        done = subprocess.run(
            # Python warns of every fork in a process that has threads.
            [sys.executable, *options, "-W", "ignore:This process", "-c", PRELUDE + indent + script],
            capture_output=True,
            text=True,
            timeout=900,
            cwd=self.root,
            env={name: value for name, value in environment.items() if value is not None},
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
        return done.stdout.split()


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("original"))
    installation.generate(factor=2)
    installation.run("import mine; mine.set_num_threads(2); mine.copy(x)")
    return installation


@pytest.fixture
def installation(original, tmp_path):
    """`mine.copy` is in its cache, and `mine.scaled` is not."""
    return Installation(shutil.copytree(original.root, tmp_path / "a földer"))
