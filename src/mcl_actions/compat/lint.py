"""Filters that can never match. The official framework takes them, and stays silent."""

from collections.abc import Collection, Iterator
from typing import Any

from mcl_actions.compat.envelopes import CHANGE_LOG, ENTITY_CHANGE, EVENT_TYPES, RELATIONSHIP_CHANGE
from mcl_actions.compat.patterns import OWNER_CATEGORIES, Choice, EventPattern, Selector
from mcl_actions.documents.mistakes import Mistake, Place, nearest, quoted, unknown
from mcl_actions.events.avro.layouts import MCL_LAYOUTS

# fmt: off
_FIELDS = {
    CHANGE_LOG: tuple(field["name"] for layout in MCL_LAYOUTS.values() for field in layout["fields"]),
    ENTITY_CHANGE: (
        "entityType", "entityUrn", "category", "operation", "modifier", "parameters", "auditStamp", "version",
    ),
    RELATIONSHIP_CHANGE: (
        "sourceUrn", "destinationUrn", "operation", "relationshipType", "auditStamp", "lifecycleOwner", "via",
        "properties", "auditHeader",
    ),
}
_WORDS = {
    "category": (
        "TAG", "GLOSSARY_TERM", *OWNER_CATEGORIES, "DOMAIN", "DEPRECATION", "DOCUMENTATION", "LIFECYCLE",
        "TECHNICAL_SCHEMA", "RUN", "STRUCTURED_PROPERTY", "BUSINESS_ATTRIBUTE", "INCIDENT",
    ),
    "operation": (
        "ADD", "REMOVE", "MODIFY", "CREATE", "HARD_DELETE", "SOFT_DELETE", "REINSTATE", "STARTED",
        "COMPLETED",
    ),
    "changeType": ("UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY"),
}
# fmt: on
_ARRAYS = frozenset({"owners", "tags", "terms", "fields", "domains", "upstreams", "editableSchemaFieldInfo"})
_URNS = frozenset({"entityUrn", "sourceUrn", "destinationUrn", "actor"})


def lint(selector: Selector, arriving: Collection[str], taken: Collection[str]) -> list[Mistake]:
    """`arriving` are the event types that the source reads, and `taken` those that the action heeds."""
    warnings = list(dict.fromkeys(warning for rule in selector.rules for warning in _of_rule(rule)))
    passing = [each for each in EVENT_TYPES if selector.takes_type(each)]
    if warnings and not passing:
        return warnings
    if not passing:
        warnings.append(_never(selector.rules[-1].place, "no type of event passes all of the filters"))
    elif not set(passing) & set(arriving):
        warnings.append(_never(("source",), f"the source reads no topic with {' or '.join(passing)}"))
    elif not set(passing) & set(arriving) & set(taken):
        warnings.append(_never(("action",), f"the action heeds only {' and '.join(taken)}, and gets none"))
    return warnings


def _never(place: Place, why: str) -> Mistake:
    return Mistake(place, f"this can never match: {why}", is_warning=True)


def _of_rule(rule: EventPattern) -> Iterator[Mistake]:
    if not rule.choices:
        yield _never(rule.place, "an empty list passes nothing")
    for choice in rule.choices:
        if choice.event_type not in _FIELDS:
            yield _never(choice.type_place, unknown(choice.event_type, "a type of event", EVENT_TYPES))
        else:
            yield from _of_choice(choice)


def _of_choice(choice: Choice) -> Iterator[Mistake]:
    fields = dict.fromkeys(_FIELDS[choice.event_type])
    for key, pattern in choice.pattern.items():
        if key in fields:
            yield from _of_pattern(pattern, (*choice.place, key))
        elif pattern is not None:
            why = unknown(key, f"a field of {choice.event_type}", fields)
            if "." in key:
                why = f"a dotted key is just a key; write {quoted(key)} as maps within maps"
            yield _never((*choice.place, key), why)


def _of_pattern(pattern: Any, place: Place) -> Iterator[Mistake]:
    key = str(place[-1])
    if key in _ARRAYS and place[-2] == "value" and pattern is not None:
        yield _never(place, f"`{key}` is an array, which no pattern enters; a pipeline in our own form can")
    elif isinstance(pattern, dict):
        for name, inner in pattern.items():
            yield from _of_pattern(inner, (*place, name))
    elif isinstance(pattern, list) and not any(isinstance(item, str) for item in pattern):
        yield _never(place, "only text is matched by a list")
    else:
        for value in pattern if isinstance(pattern, list) else [pattern]:
            if isinstance(value, str) and (why := _why_not(key, value)):
                yield _never(place, why)


def _why_not(key: str, value: str) -> str | None:
    if "*" in value:
        return f"{quoted(value)} is compared as it stands, with no wildcards"
    if value not in _WORDS.get(key, [value]) and (close := nearest(value, _WORDS[key])):
        return f"{quoted(value)} is not a known {key}; did you mean '{close}'?"
    if key in ("entityType", "aspectName") and value[:1].isupper():
        return f"an {key} begins in lower case, as in dataJob and globalTags"
    if key in _URNS and not value.startswith(("urn:li:", "${")):
        return f"{key} is a whole URN"
    return None
