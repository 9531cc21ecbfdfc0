"""Python syntax inside YAML: parsed with `ast`, never evaluated, and traced back to the file."""

from __future__ import annotations

import ast
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from ..errors import SpecError, refusal
from ..ir.program import Source
from . import limits
from .text import Text

# `conv{rank}d(...)` is not Python. The stand-in is as long, so that columns stay right.
_RANK_IN_CALL = re.compile(r"\{rank\}(?=\w*\()")
RANK_STAND_IN = "_RANK_"


@dataclass(frozen=True)
class Snippet:
    text: Text
    statements: list[ast.stmt]

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self._lines), initial=0))

    def _offset(self, line: int, utf8_column: int) -> int:
        return self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:utf8_column].decode())

    def part(self, node: ast.expr | ast.stmt | ast.keyword) -> Text:
        start = self._offset(node.lineno, node.col_offset)
        return self.text.part(start, self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0))

    def quote(self, node: ast.expr | ast.stmt) -> str:
        """The node as it was written, on one line."""
        return " ".join(self.part(node).split())

    def source(self, node: ast.expr | ast.stmt | ast.keyword) -> Source:
        return self.part(node).source()

    def error(self, node: ast.expr | ast.stmt | ast.keyword, message: str, hint: str = "") -> SpecError:
        return refusal(self.source(node), message, hint)


def parse(text: Text) -> Snippet:
    if len(text) > limits.CODE_CHARACTERS:
        raise text.error(
            f"this is longer than {limits.CODE_CHARACTERS:,} characters", "split it into several ops"
        )
    if stray := re.search("\r", text):
        raise refusal(text.source(stray.start()), f"invalid character U+{ord(stray[0]):04X}")
    text = text.part(len(text) - len(text.lstrip(" ")), len(text))
    too_deep = f"an expression nests more than {limits.EXPRESSION_DEPTH} deep"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            snippet = Snippet(text, ast.parse(_RANK_IN_CALL.sub(RANK_STAND_IN, text)).body)
    except SyntaxError as error:
        raise _syntax_error(text, error) from None
    except (RecursionError, MemoryError):
        raise text.error(too_deep, "name some of its parts") from None
    for statement in snippet.statements:
        if _depth(statement) > limits.EXPRESSION_DEPTH:
            raise snippet.error(statement, too_deep, "name some of its parts")
    return snippet


def parse_expression(text: Text) -> tuple[Snippet, ast.expr]:
    snippet = parse(text)
    match snippet.statements:
        case [ast.Expr(value)]:
            return snippet, value
    raise text.error("expected one expression")


def defined_names(node: ast.AST) -> list[str]:
    """The names that a statement assigns to."""
    match node:
        case ast.Name(name):
            return [name]
        case ast.Assign(targets) | ast.Tuple(targets):
            return [name for target in targets for name in defined_names(target)]
        case ast.If(_, chosen, other):
            return [name for statement in chosen + other for name in defined_names(statement)]
        case ast.AugAssign(target) | ast.Subscript(target) | ast.Starred(target):
            return defined_names(target)
    return []


def _depth(root: ast.AST) -> int:
    depth, level = 0, [root]
    while level := [child for node in level for child in ast.iter_child_nodes(node) if child._fields]:
        depth += 1
    return depth


def _syntax_error(text: Text, error: SyntaxError) -> SpecError:
    lines = text.split("\n")[: error.lineno or 1]
    offset = sum(len(line) + 1 for line in lines[:-1]) + min(max((error.offset or 1) - 1, 0), len(lines[-1]))
    hint = ""
    if isinstance(error, IndentationError):
        hint = "a statement continues on the next line only inside brackets"
    elif "[]" in lines[-1]:
        hint = "a scalar is read and written by its bare name"
    elif text.scalar.style != "|" and text.scalar.file.line_end(text.scalar.start) < text.scalar.end:
        hint = "YAML joins these lines into one: write `|` after the key"
    reason = re.sub(r"^invalid syntax\W*| on line \d+", "", error.msg)
    return refusal(text.source(offset), f"invalid syntax: {reason}" if reason else "invalid syntax", hint)
