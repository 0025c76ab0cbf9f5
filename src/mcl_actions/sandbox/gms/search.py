"""`scrollAcrossEntities`. A hit has `urn` and `type`, whatever was selected."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable
from functools import cache, partial
from typing import Any

from mcl_actions.sandbox.gms.backend import Backend
from mcl_actions.sandbox.gms.criteria import meets_one
from mcl_actions.sandbox.gms.model import (
    RESULT_WINDOW,
    Json,
    Rejection,
    entity_type,
    key_of,
    total_of,
    values_at,
)
from mcl_actions.sandbox.gms.store import Store

_BY_DEFAULT = """
    APPLICATION BUSINESS_ATTRIBUTE CHART CONTAINER CORP_GROUP CORP_USER DASHBOARD DATA_FLOW DATA_JOB
    DATA_PRODUCT DATASET DOMAIN GLOSSARY_NODE GLOSSARY_TERM MLFEATURE MLFEATURE_TABLE MLMODEL MLMODEL_GROUP
    MLPRIMARY_KEY NOTEBOOK ROLE SCHEMA_FIELD TAG
    """.split()  # noqa: SIM905
_ON_REQUEST = """
    ACCESS_TOKEN ASSERTION CUSTOM_OWNERSHIP_TYPE DATA_CONTRACT DATA_PLATFORM DATA_PLATFORM_INSTANCE
    DATA_PROCESS_INSTANCE DATA_TYPE DATAHUB_POLICY DATAHUB_ROLE DATAHUB_VIEW DOCUMENT ENTITY_TYPE
    ER_MODEL_RELATIONSHIP EXECUTION_REQUEST FORM INCIDENT INGESTION_SOURCE POST QUERY STRUCTURED_PROPERTY TEST
    """.split()  # noqa: SIM905
_UNMAPPED = """
    DATAHUB_CONNECTION DATAHUB_FILE DATAHUB_PAGE_MODULE DATAHUB_PAGE_TEMPLATE OTHER RESTRICTED VERSION_SET
    """.split()  # noqa: SIM905
ENTITY_TYPES = (*_BY_DEFAULT, *_ON_REQUEST, *_UNMAPPED)

_NAME_FIELDS = ("name", "displayName", "title", "fullName", "qualifiedName")
_IRREGULAR_TYPES = {
    "corpuser": "corpUser",
    "ownershipType": "customOwnershipType",
    "dataHubAccessToken": "accessToken",
    "dataHubExecutionRequest": "executionRequest",
    "dataHubIngestionSource": "ingestionSource",
}
_FACETS = {
    "container": ("container", "container"),
    "domains": ("domains", "domains"),
    "email": ("corpUserInfo", "email"),
    "glossaryTerms": ("glossaryTerms", "terms.urn"),
    "owners": ("ownership", "owners.owner"),
    "platformInstance": ("dataPlatformInstance", "instance"),
    "removed": ("status", "removed"),
    "tags": ("globalTags", "tags.tag"),
    "typeNames": ("subTypes", "typeNames"),
}


def scroll(backend: Backend, arguments: Json) -> Json:
    count = arguments.get("count") or 10
    if arguments.get("query") is None or count > RESULT_WINDOW:
        raise Rejection(f"scrollAcrossEntities needs a query, and a count of at most {RESULT_WINDOW}")
    generation, _, last = (arguments.get("scrollId") or f"{backend.cursor_generation}|").partition("|")
    if generation != str(backend.cursor_generation):
        raise Rejection("search_context_missing_exception: No search context found for this scrollId")
    if arguments.get("sortInput") and backend.log.layout == "0.13":
        raise Rejection("The field name 'sortInput' is not defined for 'ScrollAcrossEntitiesInput'")

    store, types = backend.store, _checked(arguments.get("types") or _BY_DEFAULT)
    indexed = {*store.urns(), *backend.stale_hits}
    hits = [
        urn for urn in indexed if _type_name(entity_type(urn)) in types and _matches(store, urn, arguments)
    ]
    by_urn = list(values_at(arguments, "sortInput.sortCriteria.field")) == ["urn"]
    ranked = sorted(f"{0 if by_urn else _rank(store, urn)}{urn}" for urn in hits)
    start = bisect_right(ranked, last)
    # What the database lacks is dropped only after the page has been cut.
    page = [hit[1:] for hit in ranked[start : start + count] if hit[1:] not in backend.stale_hits]
    return {
        "nextScrollId": f"{generation}|{ranked[start + count - 1]}" if start + count < len(hits) else None,
        "count": len(page),
        "total": total_of(hits),
        "searchResults": [{"entity": {"urn": urn, "type": _type_name(entity_type(urn))}} for urn in page],
    }


def _checked(types: Collection[str]) -> set[str]:
    for name in types:
        if name not in ENTITY_TYPES:
            raise Rejection(f"Invalid input for enum 'EntityType'. No value found for name '{name}'")
        if name in _UNMAPPED:
            raise Rejection(f"Unknown entity type: {name}")
    return set(types)


def _rank(store: Store, urn: str) -> int:
    """One digit, lowest first. DataHub's default scoring favours what has owners."""
    return 0 if (store.value(urn, "ownership") or {}).get("owners") else 1


@cache
def _type_name(kind: str) -> str:
    """dataJob is DATA_JOB, and mlModelGroup is MLMODEL_GROUP."""
    regular = _IRREGULAR_TYPES.get(kind, kind).replace("dataHub", "datahub")
    return re.sub(r"(?<!^ml)(?=[A-Z])", "_", regular).upper()


def _matches(store: Store, urn: str, arguments: Json) -> bool:
    if store.is_removed(urn) and not (arguments.get("searchFlags") or {}).get("includeSoftDeleted"):
        return False
    if words := re.findall(r"[^\W_]+", arguments["query"].lower()):
        text = " ".join([urn, *_facet(store, urn, "name"), *_facet(store, urn, "email")]).lower()
        if not all(word in text for word in words):
            return False
    return meets_one(arguments.get("orFilters") or (), partial(_facet, store, urn))


def _facet(store: Store, urn: str, field: str) -> Iterable[Any]:
    if field in _FACETS:
        aspect, path = _FACETS[field]
        return values_at(store.value(urn, aspect), path)
    key = key_of(urn)
    match field:
        case "urn":
            return [urn]
        case "origin" | "env":
            return [key[name] for name in ("origin", "cluster") if name in key]
        case "platform":
            key = key_of(key["flow"]) if "flow" in key else key
            tools = [key[name] for name in ("platform", "dashboardTool", "orchestrator") if name in key]
            stated = values_at(store.value(urn, "dataPlatformInstance"), "platform")
            return [*stated, *(f"urn:li:dataPlatform:{tool.rpartition(':')[2]}" for tool in tools)]
        case "totalSqlQueries" | "uniqueUserCount":
            return values_at(store.series.written(urn, "datasetUsageStatistics")[-1:], field)
        case _ if field in _NAME_FIELDS:
            names = (row.value.get(name) for row in store.rows(urn).values() for name in _NAME_FIELDS)
            return [name for name in names if isinstance(name, str)]
    raise Rejection(f"The sandbox cannot filter on {field}")
