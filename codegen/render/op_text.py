"""A spec's text and values as Python source. Whatever the text holds, it stays text."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .environment import bracketed
from .lines import INDENT, LINE_WIDTH


def _escaped(text: str) -> str:
    # Not `isprintable`, whose answers change with Python's version of Unicode.
    awkward = (
        r"[\\\x00-\x09\x0b-\x1f\x7f-\xa0\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
    )
    return re.sub(awkward, lambda found: ascii(found[0])[1:-1], text)


def literal(value: object) -> str:
    match value:
        case str():
            return '"' + _escaped(value).replace('"', '\\"').replace("\n", "\\n") + '"'
        case Mapping():
            return "{" + ", ".join(entries(value)) + "}"
        case tuple() | list():
            return tuple_of(map(literal, value))
        case float() if not math.isfinite(value):
            return f"{'-' * (value < 0)}_math.{'inf' if math.isinf(value) else 'nan'}"
    return repr(value)


def entries(mapping: Mapping[Any, object]) -> list[str]:
    return [f"{literal(key)}: {literal(value)}" for key, value in mapping.items()]


def tuple_of(items: Iterable[str]) -> str:
    items = list(items)
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def docstring(text: str, depth: int) -> str:
    """The literal, for a first line that is already indented to `depth`."""
    escaped = re.sub(r'"(?=""|\Z)', r'\\"', _escaped(text.strip()))
    first, *rest = (line.rstrip() for line in escaped.split("\n"))
    if not rest:
        return f'"""{first}"""'
    return "\n".join([f'"""{first}', *(line and INDENT * depth + line for line in [*rest, '"""'])])


def stacked(items: Iterable[str], opening: str, closing: str, depth: int) -> str:
    """Like `bracketed`, but with an item on each line if they do not all fit on one."""
    items = list(items)
    line = bracketed(items, opening, closing, depth)
    if "\n" not in line and len(line) + len(INDENT) * depth < LINE_WIDTH:
        return line
    return "\n".join(
        [opening, *(f"{INDENT * (depth + 1)}{item}," for item in items), INDENT * depth + closing]
    )
