"""One YAML document as plain data, with the position of each key and value."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcl_actions.documents.mistakes import Mistake, Place
from mcl_actions.documents.problems import Problem


class Spot(NamedTuple):
    """Counted from 0."""

    line: int
    column: int


@dataclass(frozen=True, slots=True)
class YamlSource:
    """The text of a file, or of the part of one that begins at `first_line`.

    Where it `holds_secrets`, a line is shown only as far as its first key, or a variable after it.
    """

    file: str
    text: str
    first_line: int = 1
    holds_secrets: bool = False
    lines: list[str] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "lines", re.split("[\n\x85\u2028\u2029]", self.text))

    def line(self, number: int) -> str:
        return self.lines[number] if number < len(self.lines) else ""

    def problem(self, spot: Spot, message: str, *, is_warning: bool = False) -> Problem:
        text = self.line(spot.line).rstrip()
        if self.holds_secrets:
            key = re.match(r'\s*[A-Za-z_][\w.-]{0,39}:(?: +\[?"?\$\{\w+\}"?\]?)?(?=\s|$)', text)
            text = "" if key is None else key[0] + (" …" if text[key.end() :] else "")
        return Problem(self.file, self.first_line + spot.line, spot.column + 1, message, text, is_warning)


@dataclass(slots=True)
class Document:
    source: YamlSource
    data: Any = None
    start: int = 0
    end: int = 0
    """The lines of the source that it spans."""
    keys: dict[Place, Spot] = field(default_factory=dict)
    values: dict[Place, tuple[Spot, Spot]] = field(default_factory=dict)
    reported: set[Place] = field(default_factory=set)
    """Values that were found wrong while reading, about which nothing more need be said."""

    @property
    def own_text(self) -> str:
        return "\n".join(self.source.lines[self.start : self.end]).rstrip() + "\n"

    def spot(self, place: Place, *, on_key: bool = False, word: str | None = None) -> Spot:
        """An alias stands for all that it holds."""
        while place and place not in self.values:
            place = place[:-1]
        start, end = self.values.get(place, (Spot(self.start, 0),) * 2)
        key = self.keys.get(place)
        if word and not on_key and (found := self._find(word, start, end)):
            return found
        return key if key and (on_key or start == end) else start

    def line_number(self, place: Place) -> int:
        return self.source.first_line + self.spot(place, on_key=True).line

    def texts(self, within: Place = ()) -> Iterator[tuple[Place, str]]:
        """Every text at or under a place."""
        value = self.data
        for key in within:
            value = value[key] if value and not isinstance(value, str) else None
        if isinstance(value, str):
            yield within, value
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield from self.texts((*within, key))

    def locate(self, mistakes: Iterable[Mistake]) -> list[Problem]:
        return [
            self.source.problem(
                self.spot(mistake.place, on_key=mistake.on_key, word=mistake.word),
                mistake.message,
                is_warning=mistake.is_warning,
            )
            for mistake in mistakes
            if not any(mistake.place[: len(place)] == place for place in self.reported)
        ]

    def _find(self, word: str, start: Spot, end: Spot) -> Spot | None:
        """A word within the Jinja of a value, rather than in the prose around it."""
        for before in (r"\.", r"\{[{%][^}]*?\W", r"(?<!\w)"):
            pattern = re.compile(rf"{before}({re.escape(word)})(?!\w)")
            for number in range(start.line, end.line + 1):
                if found := pattern.search(self.source.line(number), start.column * (number == start.line)):
                    return Spot(number, found.start(1))
        return None
