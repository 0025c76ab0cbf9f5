"""From a write in a step's words to the exact slots and value that DataHub would store."""

import math
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jsonpointer import JsonPointer

from mcl_actions.actions.writes.places import places_of
from mcl_actions.actions.writes.shapes import SHAPES, role_named
from mcl_actions.actions.writes.write import Write
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.ledger import Slot
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.metadata_model import AnyText, aspect_classes, is_timeseries, violations
from mcl_actions.datahub.names import NAME_ASPECTS, OWNER, resolve, types_of
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Refused

REFERENCE_TYPES = {
    "tag": "tag",
    "term": "glossaryTerm",
    "owner": OWNER,
    "domain": "domain",
    "property": "structuredProperty",
}
_DEFAULT_ROLE = "TECHNICAL_OWNER"
_BUILT_IN_ROLES = frozenset(
    {
        _DEFAULT_ROLE,
        "BUSINESS_OWNER",
        "DATA_STEWARD",
        "NONE",
        "DEVELOPER",
        "DATAOWNER",
        "DELEGATE",
        "PRODUCER",
        "CONSUMER",
        "STAKEHOLDER",
    }
)


@dataclass(frozen=True, slots=True)
class Resolved:
    slots: list[Slot]
    """One, but for an owner who is removed from each of several roles."""
    value: Any


class Resolver:
    """A name that was found is trusted for as long as the catalogue caches it. A miss is asked again."""

    def __init__(self, gms: Gms) -> None:
        self._gms = gms
        self._catalogue = LiveCatalogue(gms)
        self._release: str | None = None

    async def resolve(self, write: Write, field_path: str, aspects: Aspects) -> Resolved:
        """`aspects` are the entity's, as they are now."""
        key = write.key
        if fault := fault_in(write):
            raise Refused(fault)
        if write.facet in REFERENCE_TYPES and key:
            applied = _applied(Slot(write.entity, write.facet, key, field_path), aspects)
            key = applied or await self._urn(REFERENCE_TYPES[write.facet], key)
        roles = await self._roles(write, key, aspects) if write.facet == "owner" else [""]
        slots = [Slot(write.entity, write.facet, key, field_path, role) for role in roles]
        return Resolved(slots, await self._value(write, key))

    async def has_tag(self, urn: str, *, since: float = 0) -> bool:
        """It asks as a search by name does, so that the cache can answer."""
        return await self._catalogue.since(since).aspects(urn, [*NAME_ASPECTS["tag"], "status"]) is not None

    async def _urn(self, entity_type: str, name: str) -> str:
        try:
            return await resolve(self._catalogue.since(0), entity_type, name)
        except Refused:
            return await resolve(self._catalogue.since(time.time()), entity_type, name)

    async def _aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        cached = await self._catalogue.since(0).aspects(urn, names)
        return await self._catalogue.since(time.time()).aspects(urn, names) if cached is None else cached

    async def _roles(self, write: Write, owner: str, aspects: Aspects) -> list[str]:
        if write.role:
            built_in = write.role.upper().replace(" ", "_")
            is_built_in = built_in in _BUILT_IN_ROLES
            return [built_in if is_built_in else role_named(await self._urn("ownershipType", write.role))]
        held = [role for key, role in SHAPES["owner"].values(aspects.get("ownership", {})) if key == owner]
        return (held if write.value is None else held[:1]) or [_DEFAULT_ROLE]

    async def _value(self, write: Write, key: str) -> Any:
        value = write.value
        if value is None or write.facet == "aspect":
            return value
        match write.facet:
            case "domain":
                return [await self._urn("domain", value)] if value else None
            case "property":
                return await self._property_values(key, value if isinstance(value, list) else [value])
            case "description":
                return value or None
            case "deprecation":
                return await self._deprecation(dict(value) if isinstance(value, dict) else {})
            case "link":
                return value if isinstance(value, str) and value else key
        return True if value else None

    async def _deprecation(self, fields: dict[str, Any]) -> dict[str, Any]:
        if "decommission" in fields:
            fields["decommissionTime"] = _milliseconds(fields.pop("decommission"))
        if "replacement" in fields and await self._lacks_replacements():
            fields["note"] = f"{fields.get('note', '')} (replaced by {fields.pop('replacement')})".lstrip()
        return fields

    async def _lacks_replacements(self) -> bool:
        """The field came with 1.0. DataHub Cloud numbers its own releases 0.3."""
        if self._release is None:
            config = await self._gms.request("GET", "/config", missing_ok=True) or {}
            self._release = str(config.get("versions", {}).get("acryldata/datahub", {}).get("version"))
        return bool(re.match(r"v?0\.1\d\.", self._release))

    async def _property_values(self, urn: str, values: list[Any]) -> list[Any] | None:
        """A template gives text and YAML gives numbers, whichever the property takes."""
        definition = (await self._aspects(urn, ["propertyDefinition"]) or {}).get("propertyDefinition")
        if definition is None:
            raise Refused(f"the structured property {urn} is not defined in DataHub")
        is_number = definition.get("valueType", "").endswith("number")
        return (
            sorted({_number(urn, value) if is_number else _text(value) for value in values}, key=str) or None
        )


def fault_in(write: Write) -> str | None:
    """What is wrong with a write whatever DataHub holds. A text in it may be `AnyText`."""
    name = write.value if write.facet == "domain" else write.key
    if write.facet in REFERENCE_TYPES and name and name.startswith("urn:li:"):
        types = types_of(REFERENCE_TYPES[write.facet])
        if Urn.lenient(name).type not in types:
            return f"'{name}' is not the URN of a {' or '.join(types)}"
    if write.facet == "link" and write.value and not re.fullmatch(r"https?://\S+", name, re.IGNORECASE):
        return (
            None if isinstance(name, AnyText) else f"'{name}' is not an http or https address without spaces"
        )
    found = []
    if write.facet == "deprecation" and isinstance(write.value, dict):
        day = write.value.get("decommission")
        if not isinstance(day, AnyText | None) and _milliseconds(day) is None:
            return f"'{day}' is not a date; write one such as 2027-03-31, or a length of time such as 90d"
        found = violations("deprecation", write.value.get("replacement"), ["replacement"])
    if write.facet == "aspect":
        aspect, *pointer = JsonPointer(f"/{name}").parts
        if is_timeseries(aspect):
            return f"{aspect} is a time series, and only versioned aspects can be written"
        if aspect.endswith("Key") and aspect in aspect_classes():
            return f"{aspect} only spells out the URN, and removing it would erase the entity for good"
        found = violations(aspect, write.value, pointer)
    return "; ".join(map(str, found[:5])) or None


def _milliseconds(day: object) -> int | None:
    """A date, or a date and time, which is in UTC unless it says otherwise."""
    try:
        moment = datetime.fromisoformat(str(day).removesuffix(" UTC"))
    except ValueError:
        return None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def _applied(slot: Slot, aspects: Aspects) -> str | None:
    """The URN already on the target whose id is the slot's key. It need not exist as an entity."""
    places = (place for place in places_of(slot) if place.urn == slot.entity)
    present = {urn for place in places for urn in place.shape.keys(aspects.get(place.aspect, {}), slot)}
    alike = [urn for urn in present if urn.split(":", 3)[-1].casefold() == slot.key.casefold()]
    return alike[0] if len(alike) == 1 else None


def _number(urn: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise Refused(f"{urn} takes numbers, and '{value}' is not one")
    return number


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
