"""The official framework's built-in filters. `filter` and `filters` both become rules of one `Selector`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson

from mcl_actions.compat.envelopes import CHANGE_LOG, ENTITY_CHANGE, PLATFORM_TYPES, Envelope
from mcl_actions.compat.form import EventTypeFilter, LegacyFilter
from mcl_actions.documents.mistakes import Place
from mcl_actions.events.event import parse_json
from mcl_actions.events.platform_events import PLATFORM

OWNER_CATEGORIES = ("OWNER", "OWNERSHIP")
"""One category: newer servers spell it the second way."""

_MOST_REMEMBERED = 4096


def matches(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, list):
        return isinstance(value, str) and value in pattern
    if not isinstance(pattern, dict):
        return bool(pattern == value)
    if isinstance(value, str):
        try:
            value = parse_json(value)
        except orjson.JSONDecodeError:
            return False
    return isinstance(value, dict) and all(matches(item, value.get(key)) for key, item in pattern.items())


@dataclass(frozen=True, slots=True)
class Choice:
    """One way to pass a filter: an event type, a pattern for its body, and where each was written."""

    event_type: str
    pattern: dict[str, Any]
    type_place: Place = ()
    place: Place = ()

    def passes(self, body: Mapping[str, Any]) -> bool:
        return all(self.allows(key, body.get(key)) for key in self.pattern)

    def allows(self, key: str, value: Any) -> bool:
        if key not in self.pattern:
            return True
        is_owner = self.event_type == ENTITY_CHANGE and key == "category" and value in OWNER_CATEGORIES
        return any(matches(self.pattern[key], each) for each in (OWNER_CATEGORIES if is_owner else [value]))


@dataclass(frozen=True, slots=True)
class EventPattern:
    """One filter, which any of its choices passes."""

    place: Place
    choices: Sequence[Choice]

    @classmethod
    def of_legacy(cls, place: Place, form: LegacyFilter) -> "EventPattern":
        types = [form.event_type] if isinstance(form.event_type, str) else form.event_type
        return cls(
            place, [Choice(each, form.event, (*place, "event_type"), (*place, "event")) for each in types]
        )

    @classmethod
    def of(cls, place: Place, form: EventTypeFilter) -> "EventPattern":
        def choices() -> Iterator[Choice]:
            for event_type, bodies in form.filter.items():
                at = (*place, "filter", event_type)
                for number, pattern in enumerate([{}] if bodies.event is None else bodies.event):
                    yield Choice(event_type, pattern, at, (*at, "event", number))

        return cls(place, list(choices()))

    def of_type(self, event_type: str) -> list[Choice]:
        return [choice for choice in self.choices if choice.event_type == event_type]


class Selector:
    """All of its rules must pass."""

    def __init__(self, rules: Sequence[EventPattern]) -> None:
        self.rules = rules
        self._open_choices = lru_cache(_MOST_REMEMBERED)(self._choices_for_head)

    def takes_type(self, event_type: str) -> bool:
        return all(rule.of_type(event_type) for rule in self.rules)

    def passes(self, envelope: Envelope) -> bool:
        event_type, body = envelope["event_type"], envelope["event"]
        return all(any(choice.passes(body) for choice in rule.of_type(event_type)) for rule in self.rules)

    def wants(self, entity_type: str, urn: str, change_type: str, aspect: str) -> bool:
        """From a message's first fields alone. False only if `passes` would be."""
        if change_type == PLATFORM:
            return aspect in PLATFORM_TYPES and self.takes_type(PLATFORM_TYPES[aspect])
        by_rule = self._open_choices(entity_type, change_type, aspect)
        return by_rule is not None and all(
            any(choice.allows("entityUrn", urn) for choice in choices) for choices in by_rule
        )

    def _choices_for_head(self, entity_type: str, change_type: str, aspect: str) -> list[list[Choice]] | None:
        head = {"entityType": entity_type, "changeType": change_type, "aspectName": aspect}
        by_rule = [
            [each for each in rule.of_type(CHANGE_LOG) if all(map(each.allows, head, head.values()))]
            for rule in self.rules
        ]
        return by_rule if all(by_rule) else None
