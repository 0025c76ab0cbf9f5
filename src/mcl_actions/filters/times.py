"""Tests on a time that depend on the clock. Each notes when the clock alone would change its verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import product
from typing import Any, Protocol

from mcl_actions.documents.mistakes import quoted
from mcl_actions.durations import parse_duration
from mcl_actions.errors import Refused, Unknowable
from mcl_actions.filters.context import Context, Truth
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.predicates import Predicate, as_time
from mcl_actions.weekly import Deadlines, parse_deadlines

_INSTANT = timedelta(milliseconds=1)
_PERIODS = {"hourly": "1h", "daily": "1d", "weekly": "1w", "monthly": "31d"}
"""How people name an SLA in a structured property."""


@dataclass(frozen=True, slots=True)
class Age(Predicate):
    """Holds while the time since a value is at least `start` and less than `end`."""

    start: timedelta
    end: timedelta
    words: str

    @classmethod
    def within(cls, length: timedelta, written: str) -> "Age":
        return cls(-length, length + _INSTANT, f"within {written}")

    @classmethod
    def older_than(cls, length: timedelta, written: str) -> "Age":
        return cls(length + _INSTANT, timedelta.max, f"older than {written}")

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        times, now = _times(values), context.now
        if now is None:
            return None if times else False
        for time, edge in product(times, (self.start, self.end)):
            if now - time < edge:
                with suppress(OverflowError):  # After the year 9999 is never.
                    context.flips.append(time + edge)
        return any(self.start <= now - time < self.end for time in times)


@dataclass(frozen=True, slots=True)
class By(Predicate):
    """Once a deadline has passed, the time must be later than the deadline before it."""

    deadlines: Deadlines

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        times, now = _times(values), context.now
        if now is None or not times:
            return None if times else False
        if max(times) <= self.must_follow(now):
            return False
        context.flips.append(self.deadlines.after(now))
        return True

    def must_follow(self, now: datetime) -> datetime:
        passed = self.deadlines.up_to(now)
        return self.deadlines.up_to(passed - _INSTANT)


@lru_cache(maxsize=256)
def time_test(key: str, text: str) -> Predicate:
    """For `within`, `older_than` or `by`. Raises ValueError."""
    if key == "by":
        return By(parse_deadlines(text))
    text = _PERIODS.get(text.lower(), text)
    length = timedelta(seconds=parse_duration(text))
    return Age.within(length, text) if key == "within" else Age.older_than(length, text)


class EntityTemplate(Protocol):
    """A template that reads only `entity`."""

    source: str
    look_ups: frozenset[str]
    tables: frozenset[str]

    def render_for(self, entity: Entity) -> str: ...


@dataclass(frozen=True)
class Templated(Predicate):
    """A test whose length of time, deadline or names each entity gives for itself."""

    template: EntityTemplate
    build: Callable[[str], Predicate]
    """Raises ValueError."""

    @property
    def look_ups(self) -> frozenset[str]:  # type: ignore[override]
        return self.template.look_ups

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        test = self.for_entity(context)
        return None if test is None else test.judge(values, context)

    def for_entity(self, context: Context) -> Predicate | None:
        if not (context.entity and context.now and context.has(self.look_ups)):
            return None
        text = self.template.render_for(context.entity).strip()
        if not text:
            context.doubts.append(Unknowable(f"{quoted(self.template.source)} is empty"))
            return None
        try:
            return self.build(text)
        except ValueError as error:
            context.doubts.append(Refused(f"{quoted(self.template.source)} cannot be used: {error}"))
            return None


def _times(values: Sequence[Any]) -> list[datetime]:
    return [time for value in values if (time := as_time(value))]
