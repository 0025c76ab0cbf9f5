"""Reads the looked-up fields of an entity from the catalogue."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mcl_actions.changes.governance import role_of
from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.lineage import siblings
from mcl_actions.datahub.names import NAME_ASPECTS, display_name
from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import Event
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.vocabulary import ASPECT_PREFIX

PROPERTY_PREFIX = "urn:li:structuredProperty:"

# The aspects in which people edit a description and in which ingestion writes one, by entity type.
_EDITED = {
    "dataset": "editableDatasetProperties",
    "chart": "editableChartProperties",
    "dashboard": "editableDashboardProperties",
    "dataJob": "editableDataJobProperties",
    "dataFlow": "editableDataFlowProperties",
    "container": "editableContainerProperties",
    "notebook": "editableNotebookProperties",
    "mlModel": "editableMlModelProperties",
    "mlModelGroup": "editableMlModelGroupProperties",
    "mlFeature": "editableMlFeatureProperties",
    "mlFeatureTable": "editableMlFeatureTableProperties",
    "mlPrimaryKey": "editableMlPrimaryKeyProperties",
    "corpGroup": "corpGroupEditableInfo",
}
_IN_INFO = (
    "chart",
    "dashboard",
    "dataJob",
    "dataFlow",
    "notebook",
    "glossaryTerm",
    "glossaryNode",
    "corpGroup",
)
_INGESTED = {entity_type: f"{entity_type}Info" for entity_type in _IN_INFO} | {"corpuser": "corpUserInfo"}


def properties_aspect(entity_type: str) -> str:
    """The aspect that holds an entity's ingested description and custom properties."""
    return _INGESTED.get(entity_type, f"{entity_type}Properties")


def _items(aspects: Aspects, aspect: str, key: str) -> list[Any]:
    return list(aspects.get(aspect, {}).get(key) or ())


def _description(aspects: Aspects, entity_type: str) -> list[str]:
    ingested = aspects.get(properties_aspect(entity_type), {})
    edited = aspects.get(_EDITED.get(entity_type, ""), {})
    return [edited.get("description") or ingested.get("description") or ingested.get("definition") or ""]


def _owner_types(aspects: Aspects) -> list[tuple[str, str]]:
    return [(owner["owner"], role_of(owner)) for owner in _items(aspects, "ownership", "owners")]


def _properties(aspects: Aspects, _: str) -> list[dict[str, Any]]:
    properties = {}
    for item in _items(aspects, "structuredProperties", "properties"):
        values = [next(iter(value.values()), None) for value in item.get("values") or ()]
        values = [int(each) if isinstance(each, float) and each.is_integer() else each for each in values]
        key = item["propertyUrn"].removeprefix(PROPERTY_PREFIX)
        properties[key] = values[0] if len(values) == 1 else values
    return [properties]


@dataclass(frozen=True, slots=True)
class _Reader:
    aspects: Callable[[str], Iterable[str]]
    """The aspects to fetch, given the entity type."""
    read: Callable[[Aspects, str], list[Any]]
    is_list: bool = False


def _listed(aspect: str, key: str, inner: str | None = None, *, is_list: bool = False) -> _Reader:
    def read(aspects: Aspects, _: str) -> list[Any]:
        return [item[inner] if inner else item for item in _items(aspects, aspect, key)]

    return _Reader(lambda _: (aspect,), read, is_list)


_READERS = {
    "description": _Reader(
        lambda kind: filter(None, (_EDITED.get(kind), properties_aspect(kind))), _description
    ),
    "deprecated": _Reader(
        lambda _: ("deprecation",), lambda found, _: [bool(found.get("deprecation", {}).get("deprecated"))]
    ),
    "subtype": _listed("subTypes", "typeNames"),
    "domain": _listed("domains", "domains"),
    "container": _Reader(
        lambda _: ("container",), lambda found, _: [found.get("container", {}).get("container")]
    ),
    "tags": _listed("globalTags", "tags", "tag", is_list=True),
    "terms": _listed("glossaryTerms", "terms", "urn", is_list=True),
    "properties": _Reader(lambda _: ("structuredProperties",), _properties),
    "custom_properties": _Reader(
        lambda kind: (properties_aspect(kind),),
        lambda found, kind: [found.get(properties_aspect(kind), {}).get("customProperties") or {}],
    ),
}


async def look_up(
    urn: str,
    fields: Collection[str],
    catalogue: Catalogue,
    ui_url: str = "",
    overlay: Event | None = None,
    *,
    actor: str | None = None,
) -> Entity:
    """The entity with `fields`, and with no request if there are none. `actor` is for `actor_groups`.

    The aspect that `overlay` changed is seen after and before together, in place of its stored value.
    """
    entity_type = Urn.lenient(urn).type
    if overlay is not None and overlay.urn != urn:
        overlay = None
    gone = overlay is not None and overlay.change_type == "DELETE" and overlay.aspect.endswith("Key")
    if not fields:
        return Entity(urn, ui_url, gone=gone)

    raw = {field.removeprefix(ASPECT_PREFIX) for field in fields if field.startswith(ASPECT_PREFIX)}
    wanted = raw | _aspects_behind(fields, entity_type)
    stored: Aspects | None = {}
    if wanted and not gone:
        stored = await catalogue.aspects(urn, sorted(wanted))
    gone = gone or stored is None
    views = _views(stored or {}, overlay if overlay and overlay.aspect in wanted else None)

    values: dict[str, Any] = {}
    also: dict[str, list[Any]] = {}
    for field in _READERS.keys() & fields:
        found = [value for view in views for value in _READERS[field].read(view, entity_type)]
        if _READERS[field].is_list:
            values[field] = list(dict.fromkeys(found))
        else:
            values[field], also[field] = _principal(field, found), found
    if raw:
        also["aspects"] = [{name: view[name] for name in raw if name in view} for view in views]
        values["aspects"] = _principal("aspects", also["aspects"])
    if "owners" in fields:
        views += [] if gone else await _sibling_ownership(urn, catalogue)
        values |= _owners(views)
    if "display_name" in fields:
        values["display_name"] = Urn.lenient(urn).name if gone else await display_name(catalogue, urn)
    if "actor_groups" in fields:
        values["actor_groups"] = await _groups_of(actor, catalogue)
    return Entity(urn, ui_url, values, also=also, gone=gone)


async def look_up_names(entity: Entity, urns: Iterable[str], catalogue: Catalogue) -> None:
    """Add these display names to `entity.names`."""
    missing = [urn for urn in dict.fromkeys(urns) if urn not in entity.names]
    names = await asyncio.gather(*(display_name(catalogue, urn) for urn in missing))
    entity.names.update(zip(missing, names, strict=True))


def _aspects_behind(fields: Collection[str], entity_type: str) -> set[str]:
    aspects = {
        aspect for field in _READERS.keys() & fields for aspect in _READERS[field].aspects(entity_type)
    }
    if "owners" in fields:
        aspects.update(("ownership", "siblings") if entity_type == "dataset" else ("ownership",))
    if "display_name" in fields:
        aspects.update(NAME_ASPECTS.get(entity_type) or ("status",))
    return aspects


def _views(stored: Aspects, overlay: Event | None) -> list[Aspects]:
    if overlay is None:
        return [stored]
    others = {name: value for name, value in stored.items() if name != overlay.aspect}
    after: Aspects = others if overlay.after is None else others | {overlay.aspect: overlay.after}
    return [after] if overlay.before is None else [after, others | {overlay.aspect: overlay.before}]


def _principal(field: str, found: list[Any]) -> Any:
    """What a template shows: the new value, or the old one where it was taken away."""
    if field == "deprecated":
        return found[0]
    if found and isinstance(found[0], Mapping):
        return {key: value for view in reversed(found) for key, value in view.items()}
    return next((value for value in found if value), found[0] if found else None)


async def _sibling_ownership(urn: str, catalogue: Catalogue) -> list[Aspects]:
    others = await siblings(catalogue, urn)
    found = await asyncio.gather(*(catalogue.aspects(other, ["ownership"]) for other in others))
    return [aspects for aspects in found if aspects]


def _owners(views: Iterable[Aspects]) -> dict[str, Any]:
    types: dict[str, list[str]] = {}
    for owner, owner_type in dict.fromkeys(role for view in views for role in _owner_types(view)):
        types.setdefault(owner, []).append(owner_type)
    return {"owners": list(types), "owner_types": types}


async def _groups_of(actor: str | None, catalogue: Catalogue) -> list[str]:
    if not actor or not actor.startswith("urn:li:corpuser:"):
        return []
    found = await catalogue.aspects(actor, ["groupMembership", "nativeGroupMembership"]) or {}
    groups = _items(found, "groupMembership", "groups") + _items(
        found, "nativeGroupMembership", "nativeGroups"
    )
    return list(dict.fromkeys(groups))
