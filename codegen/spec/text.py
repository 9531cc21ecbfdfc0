"""Strings that know where in a file each of their characters came from."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import cached_property

from ..errors import SpecError, refusal
from ..ir.program import Source

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
# What stands for one visible character of a scalar's value, by the scalar's style.
_VISIBLE = {
    '"': re.compile(r"\\[nrt\s]|(\\x..|\\u....|\\U........|\\.|\S)"),
    "'": re.compile(r"(''|\S)"),
    None: re.compile(r"(\S)"),
}


@dataclass(frozen=True)
class File:
    path: str
    content: str

    @cached_property
    def _line_starts(self) -> list[int]:
        first = int(self.content.startswith("\ufeff"))
        return [first, *(found.end() for found in _LINE_BREAK.finditer(self.content))]

    @cached_property
    def _lines(self) -> list[str]:
        return _LINE_BREAK.split(self.content[self._line_starts[0] :])

    def line_end(self, position: int) -> int:
        found = _LINE_BREAK.search(self.content, position)
        return found.start() if found else len(self.content)

    def source(self, position: int) -> Source:
        line = max(1, bisect_right(self._line_starts, position))
        start = self._line_starts[line - 1]
        return Source(self.path, line, max(0, position - start) + 1, self._lines[line - 1])


@dataclass(frozen=True)
class Scalar:
    """A YAML scalar: its value, and the span of the file that spells it."""

    value: str
    file: File
    start: int
    end: int
    style: str | None

    @cached_property
    def _positions(self) -> list[int]:
        """Where each visible character of the value is. Quoting and folding change only the white space."""
        content = self.file.content
        properties = _ANCHOR_AND_TAG.match(content, self.start, self.end)
        start = properties.end() if properties else self.start
        if self.style in ("|", ">"):
            start = self.file.line_end(start)
        elif self.style:
            start += 1
        pattern = _VISIBLE.get(self.style, _VISIBLE[None])
        return [found.start() for found in pattern.finditer(content, start, self.end) if found[1]]

    @cached_property
    def _visible(self) -> list[int]:
        """Where each of them is in the value."""
        return [offset for offset, character in enumerate(self.value) if not character.isspace()]

    def source(self, offset: int) -> Source:
        positions = self._positions
        visible_before = bisect_left(self._visible, offset)
        if not positions:
            return self.file.source(self.start)
        return self.file.source(
            positions[visible_before] if visible_before < len(positions) else positions[-1] + 1
        )


class Text(str):
    """A scalar's value, or a part of one. What it means is left to the key that it stands under."""

    scalar: Scalar
    offset: int

    @classmethod
    def of(cls, scalar: Scalar, start: int = 0, end: int | None = None) -> Text:
        text = cls(scalar.value[start:end])
        text.scalar, text.offset = scalar, start
        return text

    def part(self, start: int, end: int) -> Text:
        return Text.of(self.scalar, self.offset + start, self.offset + end)

    def respelt(self, value: str) -> Text:
        return Text.of(replace(self.scalar, value=value))

    def items(self) -> list[Text]:
        """The parts between commas, without the spaces around them."""
        return [self.part(*found.span()) for found in re.finditer(r"[^,\s](?:[^,]*[^,\s])?", self)]

    def source(self, offset: int = 0) -> Source:
        return self.scalar.source(self.offset + offset)

    def error(self, message: str, hint: str = "") -> SpecError:
        return refusal(self.source(), message, hint)
