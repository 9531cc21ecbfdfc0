"""Turns trees of lines into source that fits the page, and the text of a template back into a tree."""

import ast
from collections.abc import Iterator, Sequence
from textwrap import wrap

from ..schedule.code import Line

LINE_WIDTH = 110
INDENT = "    "
_NARROWEST_COMMENT = 64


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
        parts += [f"{margin}{row}\n" for row in _rows(line.text, LINE_WIDTH - len(margin))]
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


def _rows(text: str, width: int) -> list[str]:
    """A line that is too long is broken between the arguments of its longest call or list."""
    if text.startswith("# "):
        options = {"break_on_hyphens": False, "break_long_words": False}
        return wrap(text, max(width, _NARROWEST_COMMENT), subsequent_indent="#     ", **options)  # type: ignore[arg-type]
    cuts = max(_lists(text), key=lambda cuts: cuts[-1] - cuts[0], default=None) if len(text) > width else None
    if cuts is None or 2 * (cuts[-1] - cuts[0]) < len(text):
        return [text]
    rows: list[str] = []
    is_open = False
    for start, end in zip(cuts, cuts[1:], strict=False):
        parts = _rows(f"{text[start + 1 : end].strip()},", width - len(INDENT))
        if is_open and len(parts) == 1 and len(rows[-1]) + len(parts[0]) < width:
            rows[-1] += f" {parts[0]}"
        else:
            rows += [INDENT + part for part in parts]
        is_open = len(parts) == 1
    return [text[: cuts[0] + 1], *rows, text[cuts[-1] :]]


def _lists(text: str) -> Iterator[list[int]]:
    """For each outermost pair of brackets with several items: where they and the commas between are."""
    depth, cuts = 0, []
    for place, character in enumerate(text):
        depth -= character in ")]"
        if (character in "()[]" and depth == 0) or (character == "," and depth == 1):
            cuts.append(place)
        if character in ")]" and depth == 0:
            if len(cuts) > 2 and place > cuts[-2] + 1:
                yield cuts
            cuts = []
        depth += character in "(["
