from pathlib import Path

import pytest

from opsmith.project import Project
from opsmith.project_files import apply, find_changes
from opsmith.testing.packages import import_package


@pytest.fixture(scope="session")
def own(tmp_path_factory):
    """The ops of `specs/`, as a user's package."""
    specs = Path(__file__).with_name("specs")
    project = Project(specs, tmp_path_factory.mktemp("own") / "contraction_ops", None, None)
    apply(find_changes(project.render()))
    return import_package(project.out)
