"""YAML to trees of mappings, sequences and `Text`, all with their positions.

Scalars stay text: YAML 1.1 would read the choice `no` as False, and `1e-5` as a string.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import yaml

from ..errors import Report, SpecError, refusal, suggest
from ..ir.program import Source
from . import limits
from .text import File, Scalar, Text

_Parser: TypeAlias = Any  # PyYAML's event interface has no types
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "seq", "map")),
}


class Sequence(list["Tree"]):
    start: Source


class Mapping(dict[Text, "Tree"]):
    start: Source

    def under(self, key: str) -> Tree | None:
        return next((value for written, value in self.items() if written == key), None)


Tree: TypeAlias = Text | Sequence | Mapping


def place(tree: Tree) -> Source:
    return tree.source() if isinstance(tree, Text) else tree.start


def is_null(tree: object) -> bool:
    return isinstance(tree, Text) and tree.scalar.style is None and tree in _NULLS


class _Anchored(NamedTuple):
    tree: Tree
    values: int
    depth: int


class _Composer:
    """Builds one document from the parser's events, counting as it goes so that limits bite early."""

    def __init__(self, parser: _Parser, file: File, report: Report) -> None:
        self.parser, self.file, self.report = parser, file, report
        self.anchors: dict[str, _Anchored] = {}
        self.values = 0
        self.deepest = 0

    def compose(self, depth: int = 0) -> Tree:
        event = self.parser.get_event()
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), start, depth)
        if event.tag not in _PLAIN_TAGS:
            raise refusal(
                self.file.source(start), "a spec takes no YAML tags", "quote text that starts with `!`"
            )
        values_before, deepest_before, self.deepest = self.values, self.deepest, depth
        tree: Tree
        if isinstance(event, yaml.ScalarEvent):
            if re.search("[\0\ud800-\udfff]", event.value):
                raise refusal(
                    self.file.source(start), "invalid YAML: an escape here is not a printable character"
                )
            # A long scalar counts for more, since each alias of it is read again.
            self._count(1 + len(event.value) // 16, depth, start)
            tree = Text.of(Scalar(event.value, self.file, start, end, event.style))
        else:
            self._count(1, depth, start)
            tree = (
                self._sequence(depth) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(depth)
            )
            tree.start = self.file.source(start)
            self.parser.get_event()
        if event.anchor is not None:
            self.anchors[event.anchor] = _Anchored(tree, self.values - values_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return tree

    def _alias(self, name: str, start: int, depth: int) -> Tree:
        if name not in self.anchors:
            hint = (
                suggest(name, self.anchors)
                or "an anchor serves the rest of its own document; quote text that starts with `*`"
            )
            raise refusal(self.file.source(start), f"unknown anchor `{name}`", hint)
        anchored = self.anchors[name]
        self._count(anchored.values, depth + anchored.depth, start)
        return anchored.tree

    def _count(self, values: int, depth: int, start: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > limits.YAML_DEPTH:
            raise refusal(self.file.source(start), f"the YAML nests more than {limits.YAML_DEPTH} deep")
        if self.values > limits.YAML_VALUES:
            message = f"the document has more than {limits.YAML_VALUES:,} values, with its aliases expanded"
            raise refusal(self.file.source(start), message)

    def _sequence(self, depth: int) -> Sequence:
        sequence = Sequence()
        while not self.parser.check_event(yaml.SequenceEndEvent):
            sequence.append(self.compose(depth + 1))
        return sequence

    def _mapping(self, depth: int) -> Mapping:
        mapping = Mapping()
        written: dict[Text, Text] = {}
        while not self.parser.check_event(yaml.MappingEndEvent):
            key, value = self.compose(depth + 1), self.compose(depth + 1)
            if not isinstance(key, Text):
                raise refusal(place(key), "a key must be plain text")
            if key in written:
                self.report.add(
                    key.error(f"duplicate key `{key}`", f"it is also on line {written[key].source().line}")
                )
            elif key == "<<":
                self._merge(mapping, value)
            else:
                mapping[key] = value
            written.setdefault(key, key)
        return mapping

    @staticmethod
    def _merge(mapping: Mapping, merged: Tree) -> None:
        for other in merged if isinstance(merged, Sequence) else [merged]:
            if not isinstance(other, Mapping):
                raise refusal(place(other), "`<<` merges mappings only")
            for key, value in other.items():
                mapping.setdefault(key, value)


def read_documents(path: str, data: bytes | str, report: Report) -> Iterator[Tree]:
    """The documents of a file that are not empty. Raises `SpecError` at the first that cannot be read."""
    if len(data) > limits.FILE_BYTES:
        message = f"the file is larger than {limits.FILE_BYTES:,} bytes"
        raise refusal(Source(path, 1, 1, ""), message, "split it into several files")
    try:
        parser: _Parser = yaml.BaseLoader(data)
    except yaml.reader.ReaderError as error:
        raise _unreadable(path, data, error) from None
    file = File(path, parser.buffer.removesuffix("\0"))
    try:
        parser.get_event()
        while not parser.check_event(yaml.StreamEndEvent):
            parser.get_event()
            document = _Composer(parser, file, report).compose()
            parser.get_event()
            if not is_null(document):
                yield document
    except yaml.MarkedYAMLError as error:
        raise _malformed(file, error) from None
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape such as "\UFFFFFFFF"
        raise refusal(file.source(parser.index), "invalid YAML: no such character") from None


def _unreadable(path: str, data: bytes | str, error: yaml.reader.ReaderError) -> SpecError:
    # Decoded only to show the line. PyYAML counts characters up to a control character, and otherwise bytes.
    file = File(path, data if isinstance(data, str) else data.decode(errors="replace"))
    if error.encoding == "unicode":
        message, position = f"the file holds the control character U+{error.character:04X}", error.position
    else:
        message, position = f"the file is not valid {error.encoding.upper()}", file.content.find("\ufffd")
    return refusal(file.source(position), message, "save it as UTF-8, or as UTF-16 with a byte-order mark")


def _malformed(file: File, error: yaml.MarkedYAMLError) -> SpecError:
    source = file.source(error.problem_mark.index if error.problem_mark else 0)
    at_fault = source.text[source.column - 1 : source.column]
    if at_fault == "\t":
        hint = "YAML takes spaces here, not tabs"
    elif source.text.lstrip().startswith("```"):
        hint = "delete the lines of backticks, which belong to Markdown"
    elif (space := file.content.find(":\xa0")) >= 0:
        hint = f"line {file.source(space).line} has a no-break space after a colon; YAML needs a plain one"
    elif at_fault == "[" and "flow" in (error.context or ""):
        hint = 'inside { } or [ ], quote a declaration: {x: "T[N, C]"}'
    elif at_fault == ":":
        hint = "check the indentation, and quote text that holds `: `"
    else:
        hint = f"{error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return refusal(source, f"invalid YAML: {error.problem}", hint)
