"""Reads YAML into plain data with positions. Unquoted text is never retyped: `NO` and `9:00` stay text."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from mcl_actions.documents import yaml_traps
from mcl_actions.documents.document import Document, Spot, YamlSource
from mcl_actions.documents.mistakes import Place, nearest, quoted
from mcl_actions.documents.problems import Problem
from mcl_actions.documents.text_files import read_text
from mcl_actions.documents.yaml_traps import Trap
from mcl_actions.errors import InputError

LONGEST_FILE = 1_000_000
MOST_VALUES = 100_000

_MOST_MENDED = 25
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,18})(\.\d{1,15})?", re.ASCII)
_NOT_PRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")


def read_file(
    path: Path, name: str, problems: list[Problem], *, holds_secrets: bool = False
) -> list[Document]:
    try:
        text = read_text(path, limit=LONGEST_FILE)
    except InputError as error:
        problems.append(Problem(name, 0, 0, str(error).replace(str(path), "the file")))
        return []
    return read_documents(YamlSource(name, text, holds_secrets=holds_secrets), problems)


def read_documents(source: YamlSource, problems: list[Problem]) -> list[Document]:
    """The documents that hold anything. A value that lacks quotes is reported, and read as if it had them."""
    lines = list(source.lines)
    unreadable = list(yaml_traps.pasted(lines))[:_MOST_MENDED]
    for number, line in enumerate(lines):
        if len(unreadable) < _MOST_MENDED and (found := _NOT_PRINTABLE.search(line)):
            unreadable.append(Trap(Spot(number, found.start()), "YAML cannot hold this control character"))
    problems += [source.problem(trap.spot, trap.message) for trap in unreadable]
    for _ in range(0 if unreadable else _MOST_MENDED):
        builder = _Builder(source, lines)
        try:
            documents = list(builder.documents())
        except (Trap, yaml.MarkedYAMLError) as error:
            trap = error if isinstance(error, Trap) else yaml_traps.diagnose(error, lines)
            number, start = trap.spot
            added = max(0, len(lines[number]) - len(source.lines[number]))
            problems.append(source.problem(Spot(number, max(0, start - added)), trap.message))
            if trap.end is None:
                problems += builder.problems
                break
            value = lines[number][start : trap.end].replace("'", "''")
            lines[number] = f"{lines[number][:start]}'{value}'{lines[number][trap.end :]}"
        else:
            problems += builder.problems
            return documents
    return []


def _spot(mark: Any) -> Spot:
    return Spot(mark.line, mark.column)


class _Builder:
    def __init__(self, source: YamlSource, lines: list[str]) -> None:
        self.problems: list[Problem] = []
        self._source = source
        self._lines = lines
        self._events = yaml.parse("\n".join(lines), Loader=_LOADER)
        self._document = Document(source)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document, self._anchors = Document(self._source), {}
                self._document.start = _spot(event.start_mark).line if event.explicit else 0
                self._document.data = self._value(next(self._events), (), in_flow=False)
                end = _spot(next(self._events).start_mark)
                self._document.end = end.line + bool(end.column)
                if self._document.data is not None:
                    yield self._document

    def _note(self, spot: Spot, message: str, *, is_warning: bool = False) -> None:
        self.problems.append(self._source.problem(spot, message, is_warning=is_warning))

    def _value(self, event: Any, place: Place, *, in_flow: bool) -> Any:
        start, counted_before = _spot(event.start_mark), self._count
        self._document.values[place] = (start, _spot(event.end_mark))
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, place, in_flow)
        self._grow(1, len(place), start)
        if event.tag and not event.tag.endswith(":str"):
            raise yaml_traps.quoting(
                self._lines,
                start,
                "YAML reads ! as a tag; use quotes, or {not: ...} to negate",
                in_flow=in_flow,
            )
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, place, in_flow)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*place, len(value)), in_flow=event.flow_style is True))
        elif self._lines[start.line].startswith("{{", start.column):
            raise yaml_traps.quoting(self._lines, start, yaml_traps.TEMPLATE, in_flow=in_flow)
        else:
            value = self._map(place, in_flow=bool(event.flow_style))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - counted_before)
        return value

    def _grow(self, values: int, depth: int, spot: Spot) -> None:
        self._count += values
        if depth > yaml_traps.DEEPEST:
            raise Trap(spot, yaml_traps.TOO_DEEP)
        if self._count > MOST_VALUES:
            raise Trap(spot, f"the file holds more than {MOST_VALUES:,} values, with its aliases expanded")

    def _alias(self, event: Any, place: Place, in_flow: bool) -> Any:
        start = _spot(event.start_mark)
        if event.anchor not in self._anchors:
            raise self._unknown_alias(event.anchor, start, in_flow)

        def copied(value: Any, depth: int) -> Any:
            self._grow(len(value) // 100 if isinstance(value, str) else 0, depth, start)
            if isinstance(value, list):
                return [copied(item, depth + 1) for item in value]
            if isinstance(value, dict):
                return {key: copied(item, depth + 1) for key, item in value.items()}
            return value

        value, size = self._anchors[event.anchor]
        self._grow(size, 0, start)
        return copied(value, len(place))

    def _unknown_alias(self, name: str, spot: Spot, in_flow: bool) -> Trap:
        anchor = re.compile(rf"(?<![^\s\[{{,])&{re.escape(name)}(?![\w-])")
        lines = [number for number, line in enumerate(self._lines) if anchor.search(line)]
        if lines and lines[0] < self._document.start:
            where = f"&{name} is in another document, on line {self._source.first_line + lines[0]}"
            return Trap(spot, f"anchors do not cross ---, and {where}; repeat the value here")
        if lines:
            where = f"&{name} is on line {self._source.first_line + lines[0]}"
            return Trap(spot, f"an alias must come after the whole of its anchor's value, and {where}")
        if close := nearest(name, self._anchors, likeness=0.8):
            return Trap(spot, f"there is no anchor &{name}; did you mean *{close}? A pattern needs quotes")
        return yaml_traps.quoting(self._lines, spot, yaml_traps.STAR, in_flow=in_flow)

    def _map(self, place: Place, *, in_flow: bool) -> dict[str, Any]:
        own: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            spot = _spot(event.start_mark)
            if not isinstance(event, yaml.ScalarEvent):
                raise Trap(spot, "a key must be text; put it in quotes")
            key, inner = event.value, (*place, event.value)
            if key in own:
                first = self._source.first_line + self._document.keys[inner].line
                self._note(
                    spot, f"{quoted(key)} is here twice, first on line {first}; for several, write a list"
                )
            self._document.keys[inner] = spot
            own[key] = self._value(next(self._events), inner, in_flow=in_flow)
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise Trap(self._document.keys[(*place, "<<")], "<< takes a map, or a list of maps")
            own = other | own
        return own

    def _scalar(self, event: Any, place: Place, in_flow: bool) -> Any:
        text: str = event.value
        if event.style or event.tag:
            return text
        start, end = self._document.values[place]
        after = self._lines[end.line][end.column :] if end.line < len(self._lines) else ""
        if in_flow and text.startswith("urn:li:") and text.count("(") > text.count(")"):
            raise yaml_traps.quoting(self._lines, start, yaml_traps.SPLIT_URN, in_flow=True)
        if comment := re.match(r"(\s+)#[\w-]", after):
            spot = Spot(end.line, end.column + comment.end(1))
            if not text:
                raise yaml_traps.quoting(self._lines, spot, yaml_traps.COMMENT, in_flow=in_flow)
            message = (
                "YAML reads the rest of this line as a comment; if it is not one, put the value in quotes"
            )
            self._note(spot, message, is_warning=True)
        if text[:1] in ("\u201c", "\u2018") and text[-1] in "\u201d\u2019":
            self._note(start, "these are curly quotes, which YAML keeps as text; type straight ones")
            self._document.reported.add(place)
        if (what := yaml_traps.retyped_as(text)) and not self._source.holds_secrets:
            message = (
                f"{text} is kept as you wrote it, but other YAML tools read it as {what}; put it in quotes"
            )
            self._note(start, message, is_warning=True)
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if number := _NUMBER.fullmatch(text):
            value = float(text) if number[1] else int(text)
            return value if str(value) == text else text
        return text
