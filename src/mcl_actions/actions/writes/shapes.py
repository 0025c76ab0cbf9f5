"""How each kind of value sits in its aspect: how to read it, change it, and patch it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from jsonpointer import JsonPointer

from mcl_actions.datahub.ledger import Slot
from mcl_actions.errors import Refused
from mcl_actions.events.event import SYSTEM_ACTOR

Json = dict[str, Any]
Values = dict[tuple[str, str], Any]
"""By key and role."""

_BUILT_IN_ROLE = "urn:li:ownershipType:__system__"


def pointer(*segments: str) -> str:
    return str(JsonPointer.from_parts(segments).path)


class Shape(ABC):
    @abstractmethod
    def values(self, aspect: Json) -> Values: ...

    @abstractmethod
    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json | None:
        """A new aspect with the value in its slot, and all else as it was."""

    def get(self, aspect: Json, slot: Slot) -> Any:
        return self.values(aspect).get((slot.key, slot.role))

    def keys(self, aspect: Json, slot: Slot) -> set[str]:
        """The tags, terms, owners or properties that are where the slot is."""
        return {key for key, _ in self.values(aspect)}

    def patch(self, aspect: Json, slot: Slot, value: Any) -> list[Json] | None:
        """The change as a template patch, if every server has a template for the aspect."""
        return None

    def part_for(self, aspect: Json, slot: Slot) -> Json:
        """As much of the aspect as it takes to read or change the slot."""
        return aspect

    def with_parts(self, aspect: Json, parts: Sequence[Json | None]) -> Json | None:
        """The aspect, once these parts of it have changed."""
        return parts[0]

    def would_merge(self, aspect: Json) -> bool:
        """Whether two entries share a template key. Any patch at all keeps only one of them."""
        return False


@dataclass(frozen=True)
class _List(Shape):
    """Entries that a template patch addresses by `key_fields`."""

    name: str
    key_fields: tuple[str, ...]

    def identify(self, item: Json) -> tuple[str, str]:
        return item[self.key_fields[0]], ""

    def value_of(self, item: Json) -> Any:
        return True

    def item(self, slot: Slot, value: Any) -> Json:
        return {self.key_fields[0]: slot.key}

    def values(self, aspect: Json) -> Values:
        return {self.identify(item): self.value_of(item) for item in aspect.get(self.name) or ()}

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        items = [item for item in aspect.get(self.name) or () if self.identify(item) != (slot.key, slot.role)]
        return {**aspect, self.name: items if value is None else [*items, self.item(slot, value)]}

    def patch(self, aspect: Json, slot: Slot, value: Any) -> list[Json] | None:
        old = [item for item in aspect.get(self.name) or () if self.identify(item) == (slot.key, slot.role)]
        if value is None:
            return [{"op": "remove", "path": pointer(self.name, *self._key(item))} for item in old]
        item = self.item(slot, value)
        return [{"op": "add", "path": pointer(self.name, *self._key(item)), "value": item}]

    def would_merge(self, aspect: Json) -> bool:
        return has_repeats([self._key(item) for item in aspect.get(self.name) or ()])

    def _key(self, item: Json) -> tuple[str, ...]:
        return tuple(item.get(field, "") for field in self.key_fields)


def has_repeats(keys: Sequence[Hashable]) -> bool:
    return len(set(keys)) < len(keys)


class _Terms(_List):
    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        return {"auditStamp": {"time": 0, "actor": SYSTEM_ACTOR}, **super().changed(aspect, slot, value)}


class _Owners(_List):
    """A role is a built-in type's name or a custom type's URN. The UI gives built-in types by URN too."""

    def identify(self, item: Json) -> tuple[str, str]:
        return item["owner"], role_named(item.get("typeUrn") or item.get("type", "NONE"))

    def item(self, slot: Slot, value: Any) -> Json:
        if slot.role.startswith("urn:"):
            return {"owner": slot.key, "type": "CUSTOM", "typeUrn": slot.role}
        return {"owner": slot.key, "type": slot.role}


def role_named(role: str) -> str:
    return role.removeprefix(_BUILT_IN_ROLE).upper() if role.startswith(_BUILT_IN_ROLE) else role


class _Properties(_List):
    def value_of(self, item: Json) -> Any:
        return sorted((plain for value in item.get("values", ()) for plain in value.values()), key=str)

    def item(self, slot: Slot, value: Any) -> Json:
        values = [{"string" if isinstance(plain, str) else "double": plain} for plain in value]
        return {"propertyUrn": slot.key, "values": values}


class _Links(_List):
    """The key is the address, and the value its label."""

    def value_of(self, item: Json) -> Any:
        return item.get("description") or item["url"]

    def item(self, slot: Slot, value: Any) -> Json:
        stamp = {"time": int(time.time() * 1000), "actor": SYSTEM_ACTOR}
        return {"url": slot.key, "description": value, "createStamp": stamp}

    def patch(self, aspect: Json, slot: Slot, value: Any) -> None:
        return None


class _Single(Shape):
    @abstractmethod
    def value_of(self, aspect: Json) -> Any:
        """Anything false stands for no value."""

    def values(self, aspect: Json) -> Values:
        return {("", ""): value} if (value := self.value_of(aspect)) else {}


class _Domain(_Single):
    def value_of(self, aspect: Json) -> Any:
        return aspect.get("domains")

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        # Newer servers list the domains twice, and work the second list out again when it is left out.
        return {**_without(aspect, "domainAssociations"), "domains": value or []}


class _Description(_Single):
    def value_of(self, aspect: Json) -> Any:
        return aspect.get("description")

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        return _without(aspect, "description") if value is None else {**aspect, "description": value}


class _Deprecation(_Single):
    def value_of(self, aspect: Json) -> Any:
        return aspect.get("deprecated") and {"note": "", **_without(aspect, "deprecated")}

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        return {"deprecated": value is not None, "note": "", "actor": SYSTEM_ACTOR, **(value or {})}


class _Removed(_Single):
    def value_of(self, aspect: Json) -> Any:
        return aspect.get("removed")

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        return {**aspect, "removed": value is not None}


class _AnyAspect(Shape):
    """The slot's key is an aspect's name, then a JSON pointer through its objects."""

    def values(self, aspect: Json) -> Values:
        return {}

    def get(self, aspect: Json, slot: Slot) -> Any:
        node: Any = aspect or None
        for part in self._parts(slot):
            node = node.get(part) if isinstance(node, dict) else None
        return node

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json | None:
        def put(node: Any, parts: list[str]) -> Any:
            if not parts:
                return value
            if not isinstance(node, dict):
                raise Refused(f"{slot.key} leads through something other than an object")
            inner = put(node.get(parts[0], {}), parts[1:])
            return _without(node, parts[0]) if inner is None else {**node, parts[0]: inner}

        changed = put(aspect, self._parts(slot))
        if not isinstance(changed, dict | None):
            raise Refused(f"the whole of {slot.key} must be an object")
        return changed

    def _parts(self, slot: Slot) -> list[str]:
        return list(JsonPointer(f"/{slot.key}").parts[1:])


def _without(aspect: Json, field: str) -> Json:
    return {name: value for name, value in aspect.items() if name != field}


SHAPES: dict[str, Shape] = {
    "tag": _List("tags", ("tag",)),
    "term": _Terms("terms", ("urn",)),
    "owner": _Owners("owners", ("owner", "type")),
    "property": _Properties("properties", ("propertyUrn",)),
    "link": _Links("elements", ("url",)),
    "domain": _Domain(),
    "description": _Description(),
    "deprecation": _Deprecation(),
    "removed": _Removed(),
    "aspect": _AnyAspect(),
}
