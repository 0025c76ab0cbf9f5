"""The JSON objects in a file, one at a time: JSON Lines, an array, or indented objects one after another."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from mcl_actions.documents.text_files import describe_size, open_text
from mcl_actions.errors import InputError
from mcl_actions.events.event import Undecodable, parse_json

RECORD_LIMIT = 32 * 10**6
"""In characters. Kafka carries events of up to 5 MB, which escaping and indenting make larger."""

Progress = Callable[[int], None]
"""Is told how many more bytes, roughly, were read."""

_CHUNK = 2**18
_LOOK_AHEAD = 4096
_USUAL_RECORD = 2**16
# A byte order mark is left between records where files were joined, and 0x1A ends some Windows files.
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_ARRAY_START = re.compile(r"\[\s*(?:[{\]]|\Z)")
_INDENTED_OBJECT = re.compile(r"\{[ \t]*\n")
_SCANNER = json.JSONDecoder()


def read_records(path: Path, progress: Progress | None = None) -> Iterator[tuple[int, Any]]:
    """Each record with the line that it starts on. A bad one is an Undecodable, and the rest are read."""
    with open_text(path) as file:
        window = _Window(file, progress)
        if path.suffix.lower() in (".yaml", ".yml") and window.next_character() not in "{[":
            raise InputError(f"{path} is YAML, and this needs JSON: recorded events, or ingestion's output")
        in_array = False
        while character := window.next_character():
            line = window.line
            if _ARRAY_START.match(window.text, window.at) or (in_array and character == "]"):
                in_array = character == "["
                window.advance(window.at + 1)
                continue
            try:
                if character != "{" and not in_array:
                    raise Undecodable("not a JSON object")
                record = window.take_value()
            except Undecodable as error:
                record = Undecodable(str(error))
                in_array = not window.skip_record() and in_array
            yield line, record
        if in_array:
            yield window.line, Undecodable("the file ends before its array does, so it may be cut short")


class _Window:
    """The part of a file that is being read: `text[at:]`, which starts on `line`."""

    def __init__(self, file: TextIO, progress: Progress | None) -> None:
        self._file = file
        self._progress = progress
        self._column = 0
        self.text = ""
        self.at = 0
        self.line = 1

    def advance(self, to: int) -> None:
        if lines := self.text.count("\n", self.at, to):
            self.line += lines
            self._column = to - self.text.rindex("\n", self.at, to) - 1
        else:
            self._column += to - self.at
        self.at = to

    def next_character(self) -> str:
        """Moves to whatever comes next. Empty at the end of the file."""
        while True:
            gap = _BETWEEN_RECORDS.match(self.text, self.at)
            self.advance(gap.end() if gap else self.at)
            if len(self.text) - self.at > _LOOK_AHEAD or not self._read_more():
                return self.text[self.at : self.at + 1]

    def take_value(self) -> Any:
        if end := self._likely_end():
            with suppress(json.JSONDecodeError):
                value = parse_json(self.text[self.at : end])
                self.advance(end)
                return value
        end = self._end_of_value()
        try:
            value = parse_json(self.text[self.at : end])
        except json.JSONDecodeError as error:
            raise Undecodable(f"not valid JSON: {error.msg}") from None
        self.advance(end)
        return value

    def skip_record(self) -> bool:
        """Past a bad line, or to the brace that closes a bad indented object. True if the file ends first."""
        if _INDENTED_OBJECT.match(self.text, self.at):
            end = re.compile(rf"\n[ \t]{{0,{min(self._column, 80)}}}(?:\}}|(?=\{{))")
        else:
            end = re.compile(r"\n")
        while not (found := end.search(self.text, self.at)):
            self.advance(max(self.at, len(self.text) - _LOOK_AHEAD))
            if not self._read_more():
                self.advance(len(self.text))
                return True
        self.advance(found.end())
        return not self.next_character()

    def _likely_end(self) -> int:
        """Where the layout says that an object ends, or 0. To be sure of it takes parsing it twice."""
        furthest = self.at + _USUAL_RECORD
        if _INDENTED_OBJECT.match(self.text, self.at):
            closing = "\n" + " " * self._column + "}"
            found = self.text.find(closing, self.at, furthest)
            return found + len(closing) if found >= 0 else 0
        line_end = self.text.find("\n", self.at, furthest) if self._column == 0 else -1
        return self.text.rfind("}", self.at, line_end) + 1 if line_end >= 0 else 0

    def _end_of_value(self) -> int:
        while True:
            try:
                return _SCANNER.raw_decode(self.text, self.at)[1]
            except json.JSONDecodeError as error:
                # No token spans lines, so an error on an unfinished line may only mean that more is to come.
                if self.text.find("\n", error.pos) < 0:
                    if len(self.text) - self.at > RECORD_LIMIT:
                        raise Undecodable(
                            f"larger than the limit of {describe_size(RECORD_LIMIT)} for one record"
                        ) from None
                    if self._read_more():
                        continue
                raise Undecodable(f"not valid JSON: {self._explain(error)}") from None
            except (ValueError, RecursionError):
                raise Undecodable("nested too deeply, or holds too long a number") from None

    def _explain(self, error: json.JSONDecodeError) -> str:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        cause = cause[0].lower() + cause[1:]
        lines = self.text.count("\n", self.at, error.pos)
        if self.text[error.pos : error.pos + 1] in ("", "\n") or cause == "unterminated string":
            return f"it is cut short{f' at line {self.line + lines}' if lines > 1 else ''}"
        if not lines:
            return f"{cause} at column {self._column + error.pos - self.at + 1}"
        return f"{cause} at line {self.line + lines}, column {error.colno}"

    def _read_more(self) -> bool:
        waiting = len(self.text) - self.at
        more = self._file.read(max(_CHUNK, min(waiting, RECORD_LIMIT + 1 - waiting)))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
            if self._progress:
                self._progress(len(more))
        return bool(more)
