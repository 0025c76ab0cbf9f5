"""What a step wants DataHub to hold, and a write in a few plain words."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

import orjson

from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.ledger import Entry, Facet, Slot
from mcl_actions.datahub.urn import Urn

ON_COLUMNS = frozenset({"tag", "term", "property", "description"})
_LISTED = frozenset({"tag", "term", "owner"})
_KEYED = _LISTED | {"property", "link", "aspect"}


@dataclass(frozen=True, slots=True)
class Write:
    """One value for one place: `Write(urn, "tag", "pii")`, `Write(urn, "domain", value="Finance")`."""

    entity: str
    facet: Facet
    key: str = ""
    """Which tag, term, owner or property, by name or URN; a link's URL; or an aspect and any JSON pointer."""
    value: Any = True
    """None removes. Else a property's values, a domain, a description, a link's label, the keys of
    `deprecate` as a map, or JSON for an aspect. Tags, terms, owners and `removed` need none."""
    _: KW_ONLY
    column: str = ""
    """A column's name or field path."""
    role: str = ""
    """An owner's type."""
    replaces: str = ""
    """Another owner, whose roles this one takes over."""
    force: bool = False
    """Whether it overrides what a person chose."""

    def __post_init__(self) -> None:
        if not Urn.lenient(self.entity).type:
            raise ValueError(f"'{self.entity}' is not a URN")
        if self.facet not in get_args(Facet):
            raise ValueError(f"'{self.facet}' cannot be written; choose from {', '.join(get_args(Facet))}")
        if bool(self.key) != (self.facet in _KEYED):
            raise ValueError(f"a write of '{self.facet}' takes {'no' if self.key else 'a'} `key`")
        if self.column and self.facet not in ON_COLUMNS:
            raise ValueError(f"a column has no '{self.facet}'")
        if self.facet in ("domain", "description") and not isinstance(self.value, str | None):
            raise ValueError(f"a write of '{self.facet}' takes text as its `value`, or None")

    @property
    def slot(self) -> Slot:
        """As far as it is known before names are looked up."""
        return Slot(self.entity, self.facet, self.key, self.column, self.role)

    def summary(self) -> dict[str, Any]:
        """In the words of the step that would ask for it."""
        words: dict[str, Any] = {}
        if self.replaces:
            words = {"owner": self.replaces, "with": self.key}
        elif self.facet == "link":
            words = {"url": self.key, **({"label": self.value} if isinstance(self.value, str) else {})}
        elif self.facet in _KEYED:
            words[self.facet] = self.key
            if self.facet not in _LISTED:
                words["value"] = self.value
        elif self.facet in ("domain", "description"):
            words[self.facet] = self.value
        elif isinstance(self.value, dict):
            words.update(self.value)
        if self.role:
            words["type"] = self.role
        if self.column:
            words["column"] = column_name(self.column)
        return words


_LONGEST_VALUE = 80
_SWITCHES = {
    "deprecation": ("deprecated it", "lifted the deprecation"),
    "removed": ("soft-deleted it", "restored it"),
}
_WISHES = {
    "deprecation": ("deprecate it", "lift the deprecation"),
    "removed": ("soft-delete it", "restore it"),
}


def describe_write(entry: Entry) -> str:
    slot, is_removal = entry.slot, entry.after is None
    if slot.facet in _SWITCHES:
        return _SWITCHES[slot.facet][is_removal]
    if is_removal:
        return f"removed {_describe_slot(slot)}"
    if slot.facet in _LISTED or (slot.facet == "link" and entry.before is None):
        return f"added {_describe_slot(slot)}"
    replaced = "" if entry.before is None else f" in place of {_brief(entry.before)}"
    return f"set {_describe_slot(slot)} to {_brief(entry.after)}{replaced}"


def describe_wish(write: Write, before: Any) -> str:
    """For someone who is asked to approve it, so its value is not cut short."""
    slot, is_removal = write.slot, write.value is None
    if write.replaces:
        return f"replace owner {write.replaces} with {write.key}"
    if slot.facet in _SWITCHES:
        details = write.value if isinstance(write.value, dict) else {}
        return ", ".join([_WISHES[slot.facet][is_removal], *(f"{key}: {it}" for key, it in details.items())])
    if is_removal:
        return f"remove {_describe_slot(slot)}"
    if slot.facet in _LISTED or (write.value is True and slot.facet == "link"):
        return f"add {_describe_slot(slot)}"
    replaced = "" if before is None else f" in place of {_brief(before)}"
    return f"set {_describe_slot(slot)} to {orjson.dumps(write.value).decode()}{replaced}"


def _describe_slot(slot: Slot) -> str:
    column = slot.field_path and f"on column {column_name(slot.field_path)}"
    return " ".join(filter(None, (slot.facet, slot.key, slot.role and f"as {slot.role}", column)))


def _brief(value: Any) -> str:
    text = orjson.dumps(value[0] if isinstance(value, list) and len(value) == 1 else value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
