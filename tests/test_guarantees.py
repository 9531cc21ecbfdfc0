"""The page of guarantees names only tests that exist."""

import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_test_that_the_page_names_exists():
    page = (TESTS.parent / "docs/guarantees.md").read_text("utf-8")
    sources = {path.name: path.read_text("utf-8") for path in TESTS.rglob("test_*.py")}
    generated = (TESTS.parent / "templates/tests.py.j2").read_text("utf-8")
    named = re.findall(r"`(test_\w+\.py|generated)(?:::(\w+))?`", page)
    assert len(named) > 50

    def exists(file, test):
        source = generated if file == "generated" else sources.get(file)
        return source is not None and (not test or f"def {test}(" in source)

    assert [name for name in named if not exists(*name)] == []
