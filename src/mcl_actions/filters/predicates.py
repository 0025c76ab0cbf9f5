"""Predicates on the values of one field: globs, `word`, `regex`, custom matchers and the rest."""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal

import regex
from pydantic import BaseModel

from mcl_actions.datahub.hierarchy import NESTED_TYPES
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.documents.mistakes import quoted
from mcl_actions.documents.text import as_text, folded, phrases, words
from mcl_actions.errors import Refused
from mcl_actions.filters.context import Context, Truth


def any_of(verdicts: Iterable[Truth]) -> Truth:
    result: Truth = False
    for verdict in verdicts:
        if verdict:
            return True
        if verdict is None:
            result = None
    return result


def all_of(verdicts: Iterable[Truth]) -> Truth:
    result: Truth = True
    for verdict in verdicts:
        if verdict is False:
            return False
        if verdict is None:
            result = None
    return result


def negated(verdict: Truth) -> Truth:
    return None if verdict is None else not verdict


class Matcher(BaseModel):
    """A test of your own, written like `word` or `regex`. Its name is the class's name in snake case.

    It runs on every event that reaches it and its answers are cached, so it must be quick and do no I/O.
    """

    model_config = YAML_MAP

    shorthand: ClassVar[str | None] = None
    """The field that a bare value fills, as in `longer_than: 30`."""

    @abstractmethod
    def matches(self, value: Any) -> bool:
        """Called with the field's value, or with each item of a list. Never called for an absent field."""


REGEX_SECONDS = 0.25
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NO_TIME = 1e8
"""Connectors write 0 for a time that they do not know, and a number this small is a count or a year."""
_BETWEEN_WORDS = re.compile(r"[^a-z0-9]+")
_LITERAL_START = re.compile(r"\^?((?:[\w -]|\\[._-])+)(?![*?{])", re.ASCII)

Spelling = Literal["plain", "column", "reference", "urn"]
"""Which texts stand for a value. A column also goes by its last part, and a reference by its id and display
name alone. A `urn` goes by those and by its whole text."""
_OF_URNS = ("reference", "urn")

Anchor = tuple[Literal["whole", "start", "end", "inside", "phrase"], str]
"""A piece of text that a matching value must hold, and where."""


class Predicate(ABC):
    """Judges a field's values: none if it is absent, and one for each item if it is a list."""

    look_ups: frozenset[str] = frozenset()
    """What it reads of the entity beside that field."""

    @abstractmethod
    def judge(self, values: Sequence[Any], context: Context) -> Truth: ...

    def anchors(self) -> list[Anchor] | None:
        """Anchors of which a match must hold one, or None if there are no such."""
        return None

    def parts(self) -> Iterator["Predicate"]:
        yield self


def as_values(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [item for each in value for item in as_values(each)]
    return [] if value is None or value == "" else [value]


def as_time(value: Any) -> datetime | None:
    """From ISO 8601, which is in UTC unless it says otherwise, or from seconds or milliseconds since 1970."""
    try:
        if (number := _as_number(value)) is not None and not isinstance(value, datetime):
            # As milliseconds, anything smaller would be before 1974.
            since = timedelta(milliseconds=number) if number > 1e11 else timedelta(seconds=number)
            return _EPOCH + since if number > _NO_TIME else None
        time = value if isinstance(value, datetime) else datetime.fromisoformat(as_text(value).strip())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


class _TextTest(Predicate):
    def __init__(self, written: str, spelling: Spelling, *, about_urns: bool = False) -> None:
        self.written = written
        self.spelling: Spelling = "plain" if about_urns and spelling in _OF_URNS else spelling

    @abstractmethod
    def accepts(self, text: str) -> bool: ...

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        verdict: Truth = False
        for value in values:
            text = as_text(value)
            if self.spelling in _OF_URNS and text.startswith("urn:li:"):
                if self.accepts(Urn.lenient(text).name) or (self.spelling == "urn" and self.accepts(text)):
                    return True
                name = context.name_of(text)
                if name is None:
                    verdict = None
                elif self.accepts(name):
                    return True
            elif self.accepts(text) or (
                self.spelling == "column" and "." in text and self.accepts(text.rpartition(".")[2])
            ):
                return True
        return verdict


class Glob(_TextTest):
    def __init__(self, written: str, spelling: Spelling = "plain") -> None:
        self._folded = folded(written)
        if spelling == "reference" and re.search(r"[(),:]", written):
            spelling = "urn"
        super().__init__(written, spelling, about_urns=self._folded.startswith("urn:li:"))
        self._pieces = re.split(r"[*?]", self._folded)
        self._pattern = None
        if len(self._pieces) > 1:
            self._pattern = re.compile(fnmatch.translate(self._folded.replace("[", "[[]")))

    def accepts(self, text: str) -> bool:
        if self._pattern is None:
            return folded(text) == self._folded
        return self._pattern.match(folded(text)) is not None

    def anchors(self) -> list[Anchor] | None:
        longest = max(self._pieces, key=len)
        if self.spelling in _OF_URNS or not longest:
            return None
        if self._pattern is None:
            return [("whole", longest)]
        at_an_end = self._pieces[0] == longest or self._pieces[-1] == longest
        return [(("start" if self._pieces[0] == longest else "end") if at_an_end else "inside", longest)]


class Word(_TextTest):
    def __init__(self, written: str, spelling: Spelling) -> None:
        super().__init__(written, "reference" if spelling in _OF_URNS else "plain")
        self._phrase = "".join(words(written))

    def accepts(self, text: str) -> bool:
        if text.isascii() and self._phrase not in _BETWEEN_WORDS.sub("", text.lower()):
            return False  # Far quicker than finding the words.
        return self._phrase in phrases(text)

    def anchors(self) -> list[Anchor] | None:
        return None if self.spelling == "reference" else [("phrase", self._phrase)]


class Regex(_TextTest):
    def __init__(self, written: str, spelling: Spelling) -> None:
        super().__init__(written, spelling, about_urns="urn:li:" in written.lower())
        self._pattern = regex.compile(written, regex.IGNORECASE)

    def accepts(self, text: str) -> bool:
        try:
            return self._pattern.search(text, timeout=REGEX_SECONDS) is not None
        except TimeoutError:
            raise Refused(
                f"the regex {quoted(self.written)} took more than {REGEX_SECONDS} s on {quoted(text)}"
            ) from None

    def anchors(self) -> list[Anchor] | None:
        """The literal text that it starts with, unless an alternative or a flag could get around that."""
        start = _LITERAL_START.match(self.written)
        if self.spelling in _OF_URNS or not start or "|" in self.written or "(?" in self.written:
            return None
        return [("inside", start[1].replace("\\", "").lower())]


@dataclass(frozen=True, slots=True)
class Exists(Predicate):
    expected: bool

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        return any(value != {} for value in values) == self.expected


@dataclass(frozen=True, slots=True)
class Compare(Predicate):
    bound: float
    above: bool
    is_time: bool = False

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        values = [as_time(value) for value in values] if self.is_time else values
        numbers = (number for value in values if (number := _as_number(value)) is not None)
        return any(number > self.bound if self.above else number < self.bound for number in numbers)


def _as_number(value: Any) -> float | None:
    try:
        return value.timestamp() if isinstance(value, datetime) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


@dataclass(frozen=True, slots=True)
class Custom(Predicate):
    name: str
    matcher: Matcher

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        try:
            return any(self.matcher.matches(value) for value in values)
        except Exception as error:
            raise Refused(f"the matcher {self.name} failed: {type(error).__name__}: {error}") from error


@dataclass(frozen=True, slots=True)
class Not(Predicate):
    test: Predicate

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        return negated(self.test.judge(values, context))

    def parts(self) -> Iterator[Predicate]:
        yield self
        yield from self.test.parts()


@dataclass(frozen=True, slots=True)
class Under(Predicate):
    """A test that a domain, container or term passes itself, or that something above it does."""

    test: Predicate

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        urns = [
            value for value in values if isinstance(value, str) and Urn.lenient(value).type in NESTED_TYPES
        ]
        verdict = self._of_any(urns, context)
        if verdict:
            return True
        above = [context.above(urn) for urn in urns]
        return any_of([verdict, *(None if each is None else self._of_any(each, context) for each in above)])

    def _of_any(self, urns: Iterable[str], context: Context) -> Truth:
        return any_of(self.test.judge([urn], context) for urn in urns)

    def parts(self) -> Iterator[Predicate]:
        yield self
        yield from self.test.parts()


@dataclass(frozen=True, slots=True)
class _Several(Predicate):
    tests: Sequence[Predicate]
    written: Sequence[Any] = ()
    """Each test as its author wrote it."""

    def parts(self) -> Iterator[Predicate]:
        yield self
        for test in self.tests:
            yield from test.parts()


class AnyPredicate(_Several):
    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        return any_of(test.judge(values, context) for test in self.tests)

    def anchors(self) -> list[Anchor] | None:
        each = [test.anchors() for test in self.tests]
        return None if None in each else [anchor for anchors in each for anchor in anchors or ()]


class AllPredicates(_Several):
    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        return all_of(test.judge(values, context) for test in self.tests)

    def anchors(self) -> list[Anchor] | None:
        return next(filter(None, (test.anchors() for test in self.tests)), None)


@dataclass(frozen=True, slots=True)
class AtKey(Predicate):
    """A test on what a map holds under a key. `key_prefix` makes the map's keys URNs, which have names."""

    key: Glob
    test: Predicate
    key_prefix: str = ""
    written: Any = None
    """The test at the end of the path."""

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        found = self.values_in(values, context)
        return None if found is None else self.test.judge(found, context)

    def parts(self) -> Iterator[Predicate]:
        yield self
        yield from self.test.parts()

    def values_in(self, values: Sequence[Any], context: Context) -> list[Any] | None:
        found: list[Any] = []
        verdicts = []
        for key, item in _entries(values):
            verdicts.append(self.key.judge([self.key_prefix + key], context))
            if verdicts[-1]:
                found += as_values(item)
        return None if any_of(verdicts) is None else found


def _entries(values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return (entry for value in values if isinstance(value, Mapping) for entry in value.items())
