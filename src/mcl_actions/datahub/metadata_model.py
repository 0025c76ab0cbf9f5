"""What DataHub 1.7's schemas allow: each entity type's aspects, and each aspect's fields.

The facts are in a generated table. In it a type is one of:

    "string", "long", ...                      a primitive
    "urn:tag", "urn:"                          a URN of that entity type, or of any
    "common.Status"                            a record (its fields; `?` marks the optional) or an enum
    {"array": T}, {"map": T}, {"union": {member: T}}

A server may have entity types and aspects of its own, so one that is not listed passes, unless its name is
a slip away from one that is.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_suffix(".json")

Type = str | dict[str, Any]
Pointer = tuple[str | int, ...]

_URN = re.compile(r"urn:li:(\w+):.+", re.DOTALL)
_WHOLE_NUMBERS = {"int": 2**31, "long": 2**63}
_MOST_LISTED = 12
_A_SLIP = 0.92


class AnyText(str):
    """Text that is not known yet, as a template's result is. It passes wherever some text would."""


@dataclass(frozen=True, slots=True)
class Violation:
    pointer: Pointer
    """The aspect's name, then the keys and indexes that lead to the wrong value."""
    reason: str

    def __str__(self) -> str:
        return f"{'/'.join(map(str, self.pointer))} {self.reason}"


@cache
def _table() -> dict[str, dict[str, Any]]:
    table: dict[str, dict[str, Any]] = json.loads(TABLE.read_bytes())
    return table


def entity_types() -> Collection[str]:
    return _table()["entities"].keys()


def aspect_classes() -> Mapping[str, str]:
    """By aspect name, its record type: `globalTags` is a `common.GlobalTags`."""
    return _table()["aspects"]


def is_timeseries(aspect: str) -> bool:
    return aspect in _table()["timeseries"]


def holds_union(aspect: str, value: Any) -> bool:
    def within(expected: Type | None, part: Any) -> bool:
        if expected is None or not isinstance(part, dict | list):
            return False
        items = part.items() if isinstance(part, dict) else enumerate(part)
        is_union = isinstance(expected, dict) and "union" in expected
        return is_union or any(within(type_within(expected, key), item) for key, item in items)

    return within(aspect_classes().get(aspect), value)


def lacks(entity_type: str, aspect: str) -> bool:
    """Whether both are known, and entities of that type cannot have that aspect."""
    aspects = _table()["entities"].get(entity_type)
    return aspects is not None and aspect in aspect_classes() and aspect not in aspects


def aspects_of(entity_type: str) -> Collection[str]:
    found: list[str] = _table()["entities"].get(entity_type, [])
    return found


def relationships_in(aspect: str) -> Mapping[str, str]:
    """By the dotted path of a URN in the aspect, the name of the edge that DataHub's graph gets from it."""
    found: Mapping[str, str] = _table()["relationships"].get(aspect, {})
    return found


def type_within(outer: Type, key: str | int) -> Type | None:
    """The type of a record's field, an array's item, a map's value or a union's member."""
    if isinstance(outer, dict):
        inner: Type | None = outer["union"].get(key) if "union" in outer else next(iter(outer.values()))
        return inner
    fields = _table()["types"].get(outer)
    return fields.get(key) or fields.get(f"{key}?") if isinstance(fields, dict) else None


def keys_within(outer: Type) -> Mapping[str | None, Type]:
    """By key, what a value of this type holds, looking through lists. A map has the one key None, for any."""
    if isinstance(outer, dict):
        if "array" in outer:
            return keys_within(outer["array"])
        return {None: outer["map"]} if "map" in outer else dict(outer["union"])
    fields = _table()["types"].get(outer)
    return {name.removesuffix("?"): each for name, each in fields.items()} if isinstance(fields, dict) else {}


def values_at(value: Any, path: str) -> list[Any]:
    """What lies at a dotted path in an aspect, through any lists on the way."""
    values = [value]
    for key in path.split("."):
        found = (each.get(key) for each in values if isinstance(each, dict))
        values = [item for each in found if each for item in (each if isinstance(each, list) else [each])]
    return values


def violations(aspect: str, value: Any, pointer: Collection[str] = ()) -> list[Violation]:
    """What the aspect's schema has against a value: the whole aspect, or the part at `pointer`."""
    expected: Type | None = aspect_classes().get(aspect)
    at: Pointer = (aspect,)
    if expected is None:
        meant = _nearest(aspect, aspect_classes(), _A_SLIP)
        return [Violation(at, f"is not an aspect; did you mean '{meant}'?")] if meant else []
    for key in pointer:
        if isinstance(expected, dict) and "array" in expected:
            return [Violation(at, "is a list, which can only be written whole")]
        at = (*at, key)
        inner = type_within(expected, key)
        if inner is None:
            return [_no_such_field(expected, at)]
        expected = inner
    return [] if value is None else list(_violations(expected, value, at))


def _violations(expected: Type, value: Any, at: Pointer) -> Iterator[Violation]:
    if wanted := _mismatch(expected, value):
        yield Violation(at, f"must be {wanted}, not {json.dumps(value, ensure_ascii=False)[:60]}")
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = type_within(expected, key)
            yield from (
                _violations(inner, item, (*at, key)) if inner else [_no_such_field(expected, (*at, key))]
            )
        for name in _table()["types"][expected] if isinstance(expected, str) else ():
            if not name.endswith("?") and name not in value:
                yield Violation((*at, name), "is required")


def _mismatch(expected: Type, value: Any) -> str | None:
    """What the value should have been, if it is not that. Its contents are not looked at."""
    definition = _table()["types"].get(expected) if isinstance(expected, str) else None
    match expected:
        case {"array": _}:
            fits, wanted = isinstance(value, list), "a list"
        case {"union": members}:
            fits = isinstance(value, dict) and len(value) == 1
            wanted = f"a map with one key, such as {next(iter(members))}"
        case "string":
            fits, wanted = isinstance(value, str), "text (in quotes)"
        case "boolean":
            fits, wanted = isinstance(value, bool), "true or false"
        case "float" | "double":
            fits, wanted = type(value) in (int, float), "a number"
        case "int" | "long":
            bound = _WHOLE_NUMBERS[expected]
            fits, wanted = type(value) is int and -bound <= value < bound, "a whole number"
        case str() if expected.startswith("urn:"):
            entity_type, urn = expected.removeprefix("urn:"), isinstance(value, str) and _URN.fullmatch(value)
            fits = isinstance(value, AnyText) or bool(urn and entity_type in ("", urn[1]))
            wanted = f"a URN, as in urn:li:{entity_type or '<type>'}:..."
        case _ if isinstance(definition, list):
            fits = isinstance(value, AnyText) or value in definition
            wanted = f"one of {', '.join(definition[:_MOST_LISTED])}"
        case _:
            fits, wanted = isinstance(value, dict), "a map"
    return None if fits else wanted


def _no_such_field(outer: Type, at: Pointer) -> Violation:
    fields = outer["union"] if isinstance(outer, dict) else _table()["types"].get(outer)
    names = [name.removesuffix("?") for name in fields] if isinstance(fields, dict) else []
    if meant := _nearest(str(at[-1]), names):
        return Violation(at, f"is not a field; did you mean '{meant}'?")
    return Violation(at, f"is not a field; there are {', '.join(names[:_MOST_LISTED]) or 'none'} here")


def _nearest(word: str, choices: Collection[str], likeness: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[close[0]] if close else None
