"""Most edits touch few of a schema's columns, so those whose bytes stay the same are not parsed."""

from collections.abc import Iterable
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import msgspec
import orjson

from mcl_actions.changes.aspect_update import Json
from mcl_actions.changes.aspects import COLUMN_LISTS
from mcl_actions.changes.avro_source import KAFKA_SCHEMA
from mcl_actions.events.event import Event


class EditedPart(NamedTuple):
    """The aspect before and after, less the columns at its start and its end that are the same in both."""

    before: Json
    after: Json
    other_paths: list[str]


class _Path(msgspec.Struct, rename="camel", gc=False):
    field_path: str


class _Outline(msgspec.Struct, rename="camel", gc=False):
    fields: list[msgspec.Raw] = []
    editable_schema_field_info: list[msgspec.Raw] = []
    primary_keys: list[str] = []
    platform: str = ""
    platform_schema: dict[str, msgspec.Raw] = {}


_read_outline = msgspec.json.Decoder(_Outline).decode
_read_paths = msgspec.json.Decoder(list[_Path]).decode


def edited_part(event: Event) -> EditedPart | None:
    """None where the other columns could bear on the edit, or anything is odd: then parse the whole."""
    old_text, new_text = event.raw("previousAspectValue"), event.raw("aspect")
    if not (old_text and new_text) or event.change_type == "DELETE":
        return None
    try:
        return _edited_part(_read_outline(old_text), _read_outline(new_text), COLUMN_LISTS[event.aspect])
    except (msgspec.MsgspecError, ValueError, RecursionError, LookupError, TypeError):
        return None


def _edited_part(old: _Outline, new: _Outline, listed: str) -> EditedPart | None:
    if old.primary_keys != new.primary_keys:
        return None
    if old.platform_schema.get(KAFKA_SCHEMA) != new.platform_schema.get(KAFKA_SCHEMA):
        return None
    was, now = (each.fields if listed == "fields" else each.editable_schema_field_info for each in (old, new))
    start = _count_same(was, now)
    end = _count_same(reversed(was[start:]), reversed(now[start:]))
    before = orjson.loads(msgspec.json.encode(was[start : len(was) - end]))
    after = orjson.loads(msgspec.json.encode(now[start : len(now) - end]))
    edited_paths = [column["fieldPath"] for column in before + after]
    other_paths = []
    if edited_paths:
        others = _read_paths(msgspec.json.encode(now[:start] + now[len(now) - end :]))
        other_paths = [column.field_path for column in others]
    # A union is spread over several fields, and a path that is listed twice means its last.
    if "[type=union]" in "".join(edited_paths + other_paths) or not set(edited_paths).isdisjoint(other_paths):
        return None
    shared = {"primaryKeys": new.primary_keys, "platform": new.platform}
    return EditedPart({listed: before, **shared}, {listed: after, **shared}, other_paths)


def _count_same(one: Iterable[msgspec.Raw], other: Iterable[msgspec.Raw]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))
