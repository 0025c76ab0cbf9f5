"""Where DataHub keeps each looked-up field of an entity, and how to read it from those aspects."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from mcl_actions.changes.governance import role_of
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.series import LAST_QUERY, LAST_WRITE, USAGE, WHOLE_PROFILE
from mcl_actions.filters.predicates import as_time

PROPERTY_PREFIX = "urn:li:structuredProperty:"
ACTIVITY_ASPECTS = ("corpUserInfo", "corpUserStatus", "status")
STAMPS_WITHIN = {"chart": "lastModified", "dashboard": "lastModified", "notebook": "changeAuditStamps"}
"""The entity types that keep `created` and `lastModified` one level down, and under which key."""

_LEFT = frozenset({"SUSPENDED", "DEPROVISIONED", "DEACTIVATED", "DISABLED", "INACTIVE", "TERMINATED"})
"""`corpUserStatus` is free text. DataHub's own connectors write SUSPENDED for all of these."""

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
    "erModelRelationship": "editableERModelRelationshipProperties",
    "corpGroup": "corpGroupEditableInfo",
}
"""By entity type, the aspect in which people edit a description."""
_INGESTED = {
    entity_type: f"{entity_type}Info"
    for entity_type in """
        agentSkill aiAgent assertion businessAttribute chart corpGroup dashboard dataFlow
        dataHubPolicy dataHubRole dataHubView dataJob dataType document entityType form glossaryNode
        glossaryTerm incident lifecycleStageType metric notebook ownershipType semanticModel test
        """.split()  # noqa: SIM905
} | {"corpuser": "corpUserInfo", "structuredProperty": "propertyDefinition"}
_WITH_DOCUMENTATION = frozenset(
    """
    chart container dashboard dataFlow dataJob dataset document metric mlFeature mlFeatureTable mlModel
    mlModelGroup notebook schemaField semanticModel
    """.split()  # noqa: SIM905
)


def properties_aspect(entity_type: str) -> str:
    """The aspect that holds an entity's ingested description and custom properties."""
    return _INGESTED.get(entity_type, f"{entity_type}Properties")


def items_in(aspects: Aspects, aspect: str, key: str) -> list[Any]:
    return list(aspects.get(aspect, {}).get(key) or ())


def is_active(aspects: Aspects) -> bool:
    """Whether a user or group is neither deactivated, suspended nor removed, by its `ACTIVITY_ASPECTS`."""
    return not (
        is_removed(aspects)
        or aspects.get("corpUserInfo", {}).get("active") is False
        or str(aspects.get("corpUserStatus", {}).get("status")).upper() in _LEFT
    )


Sharing = Literal["ignored", "added", "lacking", "latest"]
"""What siblings, such as a table and its dbt model, give to a field: nothing, more items for a list, a value
or key that the entity lacks, or a later time."""


@dataclass(frozen=True, slots=True)
class Reader:
    aspects: Callable[[str], Iterable[str | None]]
    """The aspects to fetch, given the entity type."""
    read: Callable[[Aspects, str], list[Any]]
    siblings: Sharing = "ignored"
    is_shared_by_references: bool = False
    """A table's readers must hear that its model is deprecated, but the table must not be deleted for it."""


def _description_aspects(entity_type: str) -> list[str | None]:
    documentation = "documentation" if entity_type in _WITH_DOCUMENTATION else None
    ingested = None if entity_type == "schemaField" else properties_aspect(entity_type)
    return [_EDITED.get(entity_type), ingested, documentation]


def _description(aspects: Aspects, entity_type: str) -> list[str]:
    """In the order of DataHub's UI."""
    ingested = aspects.get(properties_aspect(entity_type), {})
    texts = [
        aspects.get(_EDITED.get(entity_type, ""), {}).get("description"),
        ingested.get("definition" if entity_type.startswith("glossary") else "description"),
        (ingested.get("contents") or {}).get("text"),
        *documentation_in(aspects),
    ]
    return [next((text for text in texts if text and text.strip()), "")]


def documentation_in(aspects: Aspects) -> list[str | None]:
    """The texts of the `documentation` aspect, the one that DataHub prefers first."""

    def rank(documentation: dict[str, Any]) -> tuple[bool, bool, int]:
        attribution = documentation.get("attribution") or {}
        detail = attribution.get("sourceDetail") or {}
        return detail.get("ui") == "true", detail.get("propagated") == "true", attribution.get("time") or 0

    ranked = sorted(items_in(aspects, "documentation", "documentations"), key=rank, reverse=True)
    return [each.get("documentation") for each in ranked]


def _platform(aspects: Aspects, _: str) -> list[str | None]:
    platform = aspects.get("dataPlatformInstance", {}).get("platform") or _key_part(aspects, "platform")
    return [platform and platform.removeprefix("urn:li:dataPlatform:")]


def _env(aspects: Aspects, _: str) -> list[str | None]:
    return [aspects.get("containerProperties", {}).get("env") or _key_part(aspects, "env")]


def _key_part(aspects: Aspects, name: str) -> Any:
    """Ingestion lists what it hashed into a container's URN among the custom properties."""
    return (aspects.get("containerProperties", {}).get("customProperties") or {}).get(name)


def properties_in(aspects: Aspects) -> dict[str, Any]:
    properties = {}
    for item in items_in(aspects, "structuredProperties", "properties"):
        values = [next(iter(value.values()), None) for value in item.get("values") or ()]
        values = [int(each) if isinstance(each, float) and each.is_integer() else each for each in values]
        key = item["propertyUrn"].removeprefix(PROPERTY_PREFIX)
        properties[key] = values[0] if len(values) == 1 else values
    return properties


def _stamp(aspects: Aspects, entity_type: str, key: str) -> datetime | None:
    stamps = aspects.get(properties_aspect(entity_type), {})
    if entity_type in STAMPS_WITHIN:
        stamps = stamps.get(STAMPS_WITHIN[entity_type]) or {}
    stamp = stamps.get(key)
    return as_time(stamp.get("time") if isinstance(stamp, dict) else stamp)


def _last_updated(aspects: Aspects, entity_type: str) -> list[datetime | None]:
    operation = aspects.get(LAST_WRITE, {})
    changed = as_time(operation.get("lastUpdatedTimestamp")) or as_time(operation.get("timestampMillis"))
    return [changed or _stamp(aspects, entity_type, "lastModified")]


def start_of_day(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def _last_queried(aspects: Aspects, _: str) -> list[datetime | None]:
    time = as_time(aspects.get(LAST_QUERY, {}).get("timestampMillis"))
    return [time and start_of_day(time)]


def _decommission(aspects: Aspects, _: str) -> list[datetime | None]:
    deprecation = aspects.get("deprecation", {})
    return [as_time(deprecation.get("decommissionTime")) if deprecation.get("deprecated") else None]


def owner_roles(aspects: Aspects) -> list[tuple[str, str]]:
    return [(owner["owner"], role_of(owner)) for owner in items_in(aspects, "ownership", "owners")]


def _listed(aspect: str, key: str, inner: str) -> Reader:
    return Reader(
        lambda _: [aspect], lambda found, _: [item[inner] for item in items_in(found, aspect, key)], "added"
    )


READERS = {
    "platform": Reader(
        lambda kind: ["dataPlatformInstance", "containerProperties" if kind == "container" else None],
        _platform,
    ),
    "env": Reader(lambda _: ["containerProperties"], _env),
    "description": Reader(_description_aspects, _description, "lacking"),
    "deprecated": Reader(
        lambda _: ["deprecation"],
        lambda found, _: [bool(found.get("deprecation", {}).get("deprecated"))],
        is_shared_by_references=True,
    ),
    "subtype": Reader(lambda _: ["subTypes"], lambda found, _: items_in(found, "subTypes", "typeNames")),
    "domain": Reader(
        lambda _: ["domains"], lambda found, _: items_in(found, "domains", "domains"), "lacking"
    ),
    "container": Reader(
        lambda _: ["container"], lambda found, _: [found.get("container", {}).get("container")]
    ),
    "tags": _listed("globalTags", "tags", "tag"),
    "terms": _listed("glossaryTerms", "terms", "urn"),
    "owners": _listed("ownership", "owners", "owner"),
    "created": Reader(
        lambda kind: [properties_aspect(kind)], lambda found, kind: [_stamp(found, kind, "created")]
    ),
    "last_updated": Reader(
        lambda kind: [properties_aspect(kind), LAST_WRITE if kind == "dataset" else None],
        _last_updated,
        "latest",
    ),
    "last_queried": Reader(lambda _: [LAST_QUERY, USAGE], _last_queried, "latest"),
    "rows": Reader(
        lambda _: [WHOLE_PROFILE], lambda found, _: [found.get(WHOLE_PROFILE, {}).get("rowCount")], "lacking"
    ),
    "decommission": Reader(lambda _: ["deprecation"], _decommission, is_shared_by_references=True),
    "email": Reader(
        lambda _: ["corpUserInfo"], lambda found, _: [found.get("corpUserInfo", {}).get("email")]
    ),
    "manager": Reader(
        lambda _: ["corpUserInfo"], lambda found, _: [found.get("corpUserInfo", {}).get("managerUrn")]
    ),
    "active": Reader(
        lambda kind: ACTIVITY_ASPECTS if kind == "corpuser" else ["status"],
        lambda found, _: [is_active(found)],
    ),
    "properties": Reader(
        lambda _: ["structuredProperties"], lambda found, _: [properties_in(found)], "lacking"
    ),
    "custom_properties": Reader(
        lambda kind: [properties_aspect(kind)],
        lambda found, kind: [found.get(properties_aspect(kind), {}).get("customProperties") or {}],
    ),
}
