"""The page of guarantees names only tests that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_test_that_the_page_names_exists():
    page = (TESTS.parent / "docs/guarantees.md").read_text("utf-8")
    sources = {path.name: path.read_text("utf-8") for path in TESTS.rglob("test_*.py")}
    sources["generated"] = sources["test_conv2d.py"]
    named = re.findall(r"`(test_\w+\.py|generated)(?:::(\w+))?`", page)
    assert len(named) > 50

    def exists(file, test):
        return file in sources and (not test or f"def {test}(" in sources[file])

    assert [name for name in named if not exists(*name)] == []
