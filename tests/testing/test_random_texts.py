"""Every file gives ops whose generated code Python compiles, or errors that point into it."""

import pytest
from fuzzing import examples
from hypothesis import given
from hypothesis import strategies as st
from random_texts import WORDS, damaged_files, generated_sources, grammatical_specs, mutated_specs

from opsmith.errors import SpecError


def check(content):
    try:
        sources = generated_sources(content)
    except SpecError as error:
        assert error.diagnostics
        for place in (diagnostic.source for diagnostic in error.diagnostics):
            assert place.path == "spec.yaml"
            assert 1 <= place.line <= len(content) + 1
            assert 1 <= place.column <= len(place.text) + 1
        assert all(line.isprintable() for line in str(error).split("\n"))
    else:
        for source in sources:
            compile(source.encode(), "generated", "exec")


@pytest.mark.parametrize(
    "files",
    [st.binary(), st.lists(st.sampled_from(WORDS)).map("".join), damaged_files()],
    ids=["bytes", "words", "damaged"],
)
@examples(quick=100, long=20_000)
@given(st.data())
def test_raw_files(files, data):
    check(data.draw(files))


@examples(quick=60, long=10_000)
@given(mutated_specs())
def test_mutated_specs(text):
    check(text)


@examples(quick=60, long=10_000)
@given(grammatical_specs())
def test_grammatical_specs(text):
    check(text)
