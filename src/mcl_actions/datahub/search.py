"""DataHub's GraphQL: searches, which scroll and so have no ceiling, and fields of many entities at once."""

import asyncio
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcl_actions.batching import chunks
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.metadata_model import entity_types
from mcl_actions.errors import DeliveryError, Refused, Unavailable
from mcl_actions.retry import retry
from mcl_actions.secrets import redact

_QUERY = """query scroll($input: ScrollAcrossEntitiesInput!) {
  scrollAcrossEntities(input: $input) { nextScrollId total searchResults { entity { urn } } }
}"""
# By default hits come by score, so one whose score rises during a scroll would be passed over.
_BY_URN = {"sortInput": {"sortCriteria": [{"field": "urn", "sortOrder": "ASCENDING"}]}}
_IRREGULAR_TYPES = {
    "corpuser": "CORP_USER",
    "mlModel": "MLMODEL",
    "mlModelGroup": "MLMODEL_GROUP",
    "mlFeature": "MLFEATURE",
    "mlFeatureTable": "MLFEATURE_TABLE",
    "mlPrimaryKey": "MLPRIMARY_KEY",
    "ownershipType": "CUSTOM_OWNERSHIP_TYPE",
    "dataHubAccessToken": "ACCESS_TOKEN",
    "dataHubExecutionRequest": "EXECUTION_REQUEST",
    "dataHubIngestionSource": "INGESTION_SOURCE",
}
_ENUMS = """query enums {
  types: __type(name: "EntityType") { enumValues { name } }
  conditions: __type(name: "FilterOperator") { enumValues { name } }
}"""
_UNMAPPED = frozenset(
    {"VERSION_SET", "DATAHUB_CONNECTION", "DATAHUB_FILE", "DATAHUB_PAGE_MODULE", "DATAHUB_PAGE_TEMPLATE"}
)
"""The enum has these, but a search for one of them fails."""
_ALWAYS_SEARCHABLE = frozenset(
    """
    assertion chart container corpGroup corpuser dashboard dataFlow dataJob dataProcessInstance dataProduct
    dataset domain glossaryNode glossaryTerm incident mlFeature mlFeatureTable mlModel mlModelGroup
    mlPrimaryKey notebook query schemaField structuredProperty tag
    """.split()  # noqa: SIM905
)
_TRIES = 3
_LONGEST_WAIT = 4.0

Filters = Sequence[Sequence[Mapping[str, Any]]]
"""A hit meets all the conditions of one of these."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Page:
    urns: list[str]
    total: int
    """DataHub stops counting at 10,000."""
    cursor: str | None
    """For the next page; None after the last. A page before that may be short, or empty."""


@dataclass(frozen=True, slots=True)
class Abilities:
    types: frozenset[str]
    """The entity types that it can search for. Any other among `types` fails the whole query."""
    ignores_case: bool
    """Whether it has the condition IEQUAL."""


async def scroll(
    gms: Gms,
    types: Collection[str],
    *,
    query: str = "*",
    cursor: str | None = None,
    count: int = 500,
    filters: Filters = (),
) -> Page:
    """With no `types`, all that DataHub searches by default. Soft-deleted entities are left out."""
    request: dict[str, Any] = {
        "query": query,
        "count": count,
        "searchFlags": {"skipHighlighting": True, "skipAggregates": True, "skipCache": True},
    }
    if types:
        request["types"] = [graphql_type(entity_type) for entity_type in types]
    if filters:
        request["orFilters"] = [{"and": conditions} for conditions in filters]
    if cursor:
        request["scrollId"] = cursor
    try:
        found = await graphql(gms, "search", _QUERY, request | (_BY_URN if query == "*" else {}))
    except Unavailable as error:
        if "sortInput" not in str(error):
            raise
        found = await graphql(gms, "search", _QUERY, request)  # An older server cannot sort a scroll.
    if cursor and found.get("nextScrollId") == cursor:
        raise Unavailable("DataHub's search does not move on from one page to the next")
    urns = [result["entity"]["urn"] for result in found["searchResults"]]
    return Page(urns, found.get("total") or 0, found.get("nextScrollId"))


async def scroll_on(
    gms: Gms, types: Collection[str], cursor: str | None, count: int, filters: Filters = ()
) -> tuple[Page, bool]:
    """The next page of a long scroll; or the first again, and True, if DataHub has forgotten the cursor.

    It has no distinct error for that, so it is inferred where a new search still works.
    """
    search = partial(scroll, gms, types, count=count, filters=filters)
    try:
        next_page = partial(search, cursor=cursor)
        return await retry(next_page, on=Unavailable, attempts=_TRIES, longest_delay=_LONGEST_WAIT), False
    except (Unavailable, Refused):
        if cursor is None:
            raise
    page = await search()
    log.warning("DataHub forgot the search; going through it again, without repeating what is done")
    return page, True


async def abilities(gms: Gms) -> Abilities:
    """What this server's search takes. Where introspection is switched off, what every server's does."""
    answer = await gms.request("POST", "/api/graphql", json={"query": _ENUMS})
    enums = (answer.get("data") if isinstance(answer, dict) else None) or {}
    if not (enums.get("types") and enums.get("conditions")):
        return Abilities(_ALWAYS_SEARCHABLE, ignores_case=False)
    names = {each["name"] for each in enums["types"]["enumValues"]} - _UNMAPPED
    return Abilities(
        frozenset(each for each in entity_types() if graphql_type(each) in names),
        ignores_case={"name": "IEQUAL"} in enums["conditions"]["enumValues"],
    )


async def fields_of_each(
    gms: Gms,
    urns: Sequence[str],
    selection: str,
    variables: Mapping[str, tuple[str, object]],
    *,
    at_once: int,
) -> dict[str, dict[str, Any]]:
    """By URN, these fields, leaving out the entities of a request that fails in any way.

    `variables` has the GraphQL type and the value of each that the selection uses.
    """
    declared = "".join(f", ${name}: {kind}" for name, (kind, _) in variables.items())
    query = f"query each($urns: [String!]!{declared}) {{ entities(urns: $urns) {{ urn {selection} }} }}"
    values = {name: value for name, (_, value) in variables.items()}

    async def ask(some: list[str]) -> list[dict[str, Any] | None]:
        try:
            body = {"query": query, "variables": {"urns": some, **values}}
            answer = await gms.request("POST", "/api/graphql", json=body, expect="data")
        except DeliveryError:
            return []
        return [] if answer.get("errors") else (answer["data"] or {}).get("entities") or []

    answers = await asyncio.gather(*map(ask, chunks(urns, at_once)))
    return {entity["urn"]: entity for entities in answers for entity in entities if entity}


async def graphql(gms: Gms, purpose: str, query: str, given: object = None) -> dict[str, Any]:
    """The answer to a query of one field, whose `$input` is `given`. `purpose` names it in an error."""
    answer = await gms.request("POST", "/api/graphql", json={"query": query, "variables": {"input": given}})
    answer = answer if isinstance(answer, dict) else {}
    found: dict[str, Any] | None = next(iter((answer.get("data") or {}).values()), None)
    if answer.get("errors") or not found:
        reasons = redact("; ".join(str(error.get("message")) for error in answer.get("errors") or ()))
        raise Unavailable(f"DataHub's {purpose} failed: {reasons[:500] or 'no answer'}", ambiguous=True)
    return found


def graphql_type(entity_type: str) -> str:
    words = re.sub(r"(?=[A-Z])", "_", entity_type.replace("dataHub", "datahub"))
    return _IRREGULAR_TYPES.get(entity_type) or words.upper()
