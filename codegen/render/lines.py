"""Turns trees of lines into source that fits the page, and the text of a template back into a tree."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from textwrap import wrap

from ..schedule.code import Line

LINE_WIDTH = 110
INDENT = "    "
_NARROWEST = 64  # that a row is made, however deep it lies
_LOOSEST_FIRST = [
    re.compile(f" (?:{operators}) ")
    for operators in ("if|else", "or", "and", r"\|", "&", "[+-]", r"[*/%]|//")
]
_HEAD_VALUE_COLON = re.compile(r"(if |return |[\w, ]+ = )(.*?)(:?)")
_IN_BRACKETS = re.compile(r"([^()\[\]]*\()(.*)(\)[^()\[\]]*)")


def tree(text: str) -> list[Line]:
    """From source with a statement on each line."""
    open_bodies: list[list[Line]] = [[]]
    for row in filter(str.strip, text.splitlines()):
        del open_bodies[(len(row) - len(row.lstrip())) // len(INDENT) + 1 :]
        open_bodies[-1].append(line := Line(row.strip()))
        open_bodies.append(line.body)
    return open_bodies[0]


def source(lines: Sequence[Line], depth: int = 0) -> str:
    parts, margin = [], INDENT * depth
    for place, line in enumerate(lines, 1):
        if place == len(lines) or lines[place].text != "else:":
            line = _as_one_test(line)
        parts += [f"{margin}{row}\n" for row in _statement_rows(line.text, LINE_WIDTH - len(margin))]
        parts.append(source(line.body, depth + 1))
    return "".join(parts)


def _as_one_test(line: Line) -> Line:
    """An `if` that holds nothing but another is written with `and`."""
    while len(line.body) == 1 and all(each.text.startswith("if ") for each in (line, *line.body)):
        tests = (each.text[len("if ") : -len(":")] for each in (line, *line.body))
        both = " and ".join(f"({test})" if _is_loose(test) else test for test in tests)
        line = Line(f"if {both}:", line.body[0].body)
    return line


def _is_loose(test: str) -> bool:
    node = ast.parse(test, mode="eval").body
    is_bare = node.col_offset == 0
    return is_bare and (isinstance(node, ast.IfExp) or isinstance(getattr(node, "op", None), ast.Or))


def _statement_rows(text: str, width: int) -> list[str]:
    """Where breaking between arguments is not enough, a condition or a value is put in brackets."""
    if text.startswith("# "):
        options = {"break_on_hyphens": False, "break_long_words": False}
        return wrap(text, max(width, _NARROWEST), subsequent_indent="#     ", **options)  # type: ignore[arg-type]
    rows = _list_rows(text, width)
    if len(rows[0]) <= max(width, _NARROWEST):
        return rows
    if parts := _HEAD_VALUE_COLON.fullmatch(text):
        head, value, colon = parts.groups()
        return _opened(f"{head}({value}){colon}", width)
    return _opened(text, width)


def _rows(text: str, width: int) -> list[str]:
    """Of an expression within brackets. It is broken before its loosest operators, or else in its lists."""
    if len(text) <= max(width, _NARROWEST):
        return [text]
    for operators in _LOOSEST_FIRST:
        if cuts := [
            found.start() for found in operators.finditer(text) if _depth(text[: found.start()]) == 0
        ]:
            return _filled((text[a:b].strip() for a, b in pairwise([0, *cuts, len(text)])), width)
    return rows if (rows := _list_rows(text, width))[1:] else _opened(text, width)


def _opened(text: str, width: int) -> list[str]:
    """With what its only outer brackets hold on rows of its own."""
    parts = _IN_BRACKETS.fullmatch(text)
    if not parts or min(accumulate(map(_depth, parts[2]), initial=0)) < 0:
        return [text]
    opening, inside, closing = parts.groups()
    return [opening, *(INDENT + row for row in _rows(inside, width - len(INDENT))), closing]


def _list_rows(text: str, width: int) -> list[str]:
    """A line that is too long is broken between the arguments of its longest call or list."""
    cuts = max(_lists(text), key=lambda cuts: cuts[-1] - cuts[0], default=None) if len(text) > width else None
    if cuts is None or 3 * (cuts[-1] - cuts[0]) < len(text):
        return [text]
    rows = _filled(
        (f"{text[start + 1 : end].strip()}," for start, end in pairwise(cuts)), width - len(INDENT)
    )
    return [text[: cuts[0] + 1], *(INDENT + row for row in rows), *_list_rows(text[cuts[-1] :], width)]


def _filled(items: Iterable[str], width: int) -> list[str]:
    """As many items on a row as fit. One that needs several rows shares none."""
    rows: list[str] = []
    is_open = False
    for item in items:
        parts = _rows(item, width)
        if is_open and len(parts) == 1 and len(rows[-1]) + len(parts[0]) < width:
            rows[-1] += f" {parts[0]}"
        else:
            rows += parts
        is_open = len(parts) == 1
    return rows


def _depth(text: str) -> int:
    return sum(map(text.count, "([")) - sum(map(text.count, ")]"))


def _lists(text: str) -> Iterator[list[int]]:
    """For each outermost pair of brackets with several items: where they and the commas between are."""
    depth, cuts = 0, []
    for place, character in enumerate(text):
        if place == 0 and character in ")]":  # the end of a list that has been broken
            continue
        depth -= character in ")]"
        if (character in "()[]" and depth == 0) or (character == "," and depth == 1):
            cuts.append(place)
        if character in ")]" and depth == 0:
            if len(cuts) > 2 and place > cuts[-2] + 1:
                yield cuts
            cuts = []
        depth += character in "(["
