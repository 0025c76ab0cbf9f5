"""A write in a few plain words, for history and for the plan of an undo."""

from typing import Any

import orjson

from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.ledger import Entry, Slot

_LONGEST_VALUE = 80
_SWITCHES = {
    "deprecation": ("deprecated it", "lifted the deprecation"),
    "removed": ("soft-deleted it", "restored it"),
}


def describe_write(entry: Entry) -> str:
    slot, is_removal = entry.slot, entry.after is None
    if slot.facet in _SWITCHES:
        return _SWITCHES[slot.facet][is_removal]
    if is_removal:
        return f"removed {_describe_slot(slot)}"
    if slot.facet in ("tag", "term", "owner"):
        return f"added {_describe_slot(slot)}"
    replaced = "" if entry.before is None else f" in place of {_brief(entry.before)}"
    return f"set {_describe_slot(slot)} to {_brief(entry.after)}{replaced}"


def _describe_slot(slot: Slot) -> str:
    column = slot.field_path and f"on column {column_name(slot.field_path)}"
    return " ".join(filter(None, (slot.facet, slot.key, slot.role and f"as {slot.role}", column)))


def _brief(value: Any) -> str:
    text = orjson.dumps(value[0] if isinstance(value, list) and len(value) == 1 else value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
