"""Errors in a user's spec."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from .ir.program import Source

MOST_ERRORS = 100  # that one run looks for
_SHOWN_COLUMNS = 160
_LONGEST_MESSAGE = 600
_MOST_CANDIDATES = 1000  # that a misspelt name is compared with


def _printable(text: str) -> str:
    """A message may quote any text of the spec, which must not steer or flood a terminal."""
    half = _LONGEST_MESSAGE // 2
    text = text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"
    return "".join(character if character.isprintable() else " " for character in text)


@dataclass(frozen=True)
class Diagnostic:
    source: Source
    message: str
    hint: str = ""
    cause: Source | None = None  # for an error at a call, where in the called op it arose

    def __str__(self) -> str:
        where = self.source
        gutter = f"{where.line:>5} | "
        skipped = max(0, min(where.column - _SHOWN_COLUMNS // 2, len(where.text) - _SHOWN_COLUMNS))
        shown = where.text[skipped : skipped + _SHOWN_COLUMNS]
        lines = [
            f"{where.path}:{where.line}:{where.column}: {self.message}",
            gutter + shown,
            "| ".rjust(len(gutter)) + "^".rjust(where.column - skipped),
            f"in the called op, at {self.cause.path}:{self.cause.line}" if self.cause else "",
            self.hint,
        ]
        return "\n".join(_printable(line) for line in lines if line)


class SpecError(Exception):
    """Everything that one run found wrong with the specs."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__("\n\n".join(map(str, self.diagnostics)))

    def __reduce__(self) -> tuple[type[SpecError], tuple[object, ...]]:
        return SpecError, (self.diagnostics,)

    def within(self, folder: Path) -> SpecError:
        """The same error, with its relative paths starting from `folder`."""
        return SpecError(
            replace(found, source=replace(found.source, path=(folder / found.source.path).as_posix()))
            for found in self.diagnostics
        )


def refusal(source: Source, message: str, hint: str = "") -> SpecError:
    return SpecError([Diagnostic(source, message, hint)])


def already_reported() -> SpecError:
    """Abandons something that depends on a part whose own error has been recorded."""
    return SpecError([])


def nearest(name: str, known: Iterable[str]) -> str | None:
    candidates = list(islice(known, _MOST_CANDIDATES))
    same_letters = [candidate for candidate in candidates if candidate.lower() == name.lower()]
    return next(iter(same_letters or get_close_matches(name[:100], candidates, n=1)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint for an unknown name: the nearest known one, or else all of them if they are few."""
    candidates = list(dict.fromkeys(known))
    if meant := nearest(name, candidates):
        return f"did you mean `{meant}`?"
    return f"expected {listed(candidates, 'or')}" if 0 < len(candidates) <= 16 else ""


def listed(names: Iterable[object], conjunction: str = "and") -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


class Report:
    """Gathers errors, so that one run shows them all. It keeps the first one at each place.

    Once it has `MOST_ERRORS`, adding one raises them.
    """

    def __init__(self) -> None:
        self._found: dict[Source, Diagnostic] = {}
        self.failed = False

    def add(self, error: SpecError) -> None:
        self.failed = True
        for diagnostic in error.diagnostics:
            self._found.setdefault(diagnostic.source, diagnostic)
        if len(self._found) >= MOST_ERRORS:
            self.raise_if_failed()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            self.add(error)

    def raise_if_failed(self) -> None:
        if self.failed:
            places = sorted(self._found, key=lambda source: (source.path, source.line, source.column))
            # An op's own error is not repeated at each of its calls.
            own = {place for place, found in self._found.items() if found.cause is None}
            raise SpecError(self._found[place] for place in places if self._found[place].cause not in own)
