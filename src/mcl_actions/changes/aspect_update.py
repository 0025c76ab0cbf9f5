"""What every differ is given, and the few ways in which they read it."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.urn import split_schema_field
from mcl_actions.events.event import Event

Json = dict[str, Any]
Found = Iterator[tuple[str, Json]]
"""Kinds, each with its fields."""


@dataclass(slots=True)
class AspectUpdate:
    """An aspect before and after one event; empty where it did not exist."""

    event: Event
    before: Json
    after: Json
    rewritten: bool
    """Whether it existed both times."""
    kinds: frozenset[str]
    other_paths: Sequence[str] = ()
    """Of a schema, the columns that were left out of both values, since they are the same in both."""

    def place(self) -> Json:
        """The column that the entity is, if it is one."""
        field = split_schema_field(self.event.urn)
        return on_column(field[1]) if field else {}


Differ = Callable[[AspectUpdate], Found]


def on_column(field_path: str) -> Json:
    return {"column": column_name(field_path), "field_path": field_path}


def items(holder: Json | None, name: str) -> list[Any]:
    value = holder.get(name) if holder else None
    if value is None:
        return []
    if not isinstance(value, list):
        raise TypeError(f"`{name}` is not a list")
    return value


def text(holder: Json, name: str) -> str | None:
    """Blank text counts as none: connectors and the UI write either."""
    value = holder.get(name)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"`{name}` is not text")
    return value if value and not value.isspace() else None


def flag(holder: Json, name: str) -> bool:
    value = holder.get(name)
    if value is not None and not isinstance(value, bool):
        raise TypeError(f"`{name}` is neither true nor false")
    return bool(value)


def replacements(before: Set[str], after: Set[str]) -> Iterator[Json]:
    """What left, each paired with something that came, or with None."""
    for old, new in zip_longest(sorted(before - after), sorted(after - before)):
        yield {"before": old, "after": new}
