"""The EntityChangeEvents that DataHub derives from a change log, for entity-level aspects."""

import json
from collections.abc import Iterator

from mcl_actions.sandbox.gms.model import Json, key_aspect, values_at

_LIFECYCLE_TYPES = frozenset(
    {"dataset", "container", "chart", "dashboard", "dataFlow", "dataJob", "domain", "tag", "glossaryTerm"}
)
_LISTS = {
    "globalTags": ("TAG", "tags.tag", "tagUrn"),
    "glossaryTerms": ("GLOSSARY_TERM", "terms.urn", "termUrn"),
    "domains": ("DOMAIN", "domains", "domainUrn"),
}


def change_events(change: Json) -> Iterator[Json]:
    if change["changeType"] == "RESTATE" or change["entityType"] == "schemaField":
        return
    common = {name: change[name] for name in ("entityType", "entityUrn")}
    for event in _events(change):
        yield common | event | {"auditStamp": change["created"], "version": 0}


def _events(change: Json) -> Iterator[Json]:
    aspect = change["aspectName"]
    if aspect == key_aspect(change["entityUrn"]):
        if change["entityType"] in _LIFECYCLE_TYPES:
            yield _event("LIFECYCLE", "HARD_DELETE" if change["changeType"] == "DELETE" else "CREATE")
    elif aspect in _LISTS:
        yield from _listed(aspect, *_values(change))
    elif aspect == "ownership":
        yield from _owners(*_values(change))
    elif aspect == "deprecation":
        was, now = (bool(value.get("deprecated")) for value in _values(change))
        if was != now:
            yield _event("DEPRECATION", "MODIFY", parameters={"status": "DEPRECATED" if now else "ACTIVE"})
    elif aspect == "status":
        was, now = (bool(value.get("removed")) for value in _values(change))
        if was or now:
            yield _event("LIFECYCLE", "SOFT_DELETE" if now else "REINSTATE")


def _values(change: Json) -> list[Json]:
    return [
        json.loads(change[name]["value"]) if change[name] else {}
        for name in ("previousAspectValue", "aspect")
    ]


def _event(category: str, operation: str, **details: object) -> Json:
    return {"category": category, "operation": operation, **details}


def _listed(aspect: str, before: Json, after: Json) -> Iterator[Json]:
    category, path, parameter = _LISTS[aspect]
    counted = 1 if aspect == "domains" else None
    old, new = (set(list(values_at(value, path))[:counted]) for value in (before, after))
    for operation, urns in (("REMOVE", old - new), ("ADD", new - old)):
        for urn in sorted(urns):
            yield _event(category, operation, modifier=urn, parameters={parameter: urn})


def _owners(before: Json, after: Json) -> Iterator[Json]:
    old, new = ({owner["owner"]: owner for owner in values_at(value, "owners")} for value in (before, after))
    for urn in sorted(old | new):
        owner = new.get(urn) or old[urn]
        parameters = {"ownerUrn": urn, "ownerType": owner.get("type")}
        if "typeUrn" in owner:
            parameters["ownerTypeUrn"] = owner["typeUrn"]
        if urn not in old or urn not in new:
            yield _event("OWNER", "ADD" if urn in new else "REMOVE", modifier=urn, parameters=parameters)
        elif old[urn].get("type") != owner.get("type"):
            yield _event("OWNER", "MODIFY", modifier=owner.get("type"), parameters=parameters)
