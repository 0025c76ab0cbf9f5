"""The entities one hop away in DataHub's graph: all of them, however many, or an error."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from mcl_actions.datahub.catalogue import Direction
from mcl_actions.datahub.gms import Gms, escape, restli_list
from mcl_actions.datahub.search import fields_of_each
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError, Refused, Unavailable

_FEW = 2
_AT_ONCE = 500
_PAGE = 1000
_MOST_COUNTED = 10_000
"""The graph's index stops counting and paging here, so this total means "this many or more"."""
_RELATIONSHIPS = "relationships(input: $edges) { total relationships { entity { urn } } }"


class Edges(NamedTuple):
    urn: str
    direction: Direction
    types: frozenset[str]


async def related(gms: Gms, edges: Edges) -> list[str]:
    """Without the edges of whatever is soft-deleted, which Rest.li hides from 0.14.1 on."""
    found, total = await _page(gms, edges, 0)
    if total > len(found):
        # Pages are in no fixed order, so they are the last resort.
        scrolled = await _scrolled(gms, edges, with_removed=False)
        if scrolled is not None:
            return scrolled
        for start in range(_PAGE, total if total < _MOST_COUNTED else 0, _PAGE):
            found += (await _page(gms, edges, start))[0]
    if total > len(found):
        raise Refused(f"{edges.urn} has {total:,} relationships or more, which this DataHub cannot list")
    return list(dict.fromkeys(found))


async def related_to_removed(gms: Gms, edges: Edges) -> list[str]:
    """For a soft-deleted entity, whose readers are the very ones to warn."""
    scrolled = await _scrolled(gms, edges, with_removed=True)
    # A server too old to scroll hides nothing.
    return await related(gms, edges) if scrolled is None else scrolled


async def related_to_each(gms: Gms, questions: Collection[Edges]) -> dict[Edges, list[str] | DeliveryError]:
    """Many to a request. An answer may include what is soft-deleted."""
    alike: defaultdict[tuple[Direction, frozenset[str]], list[str]] = defaultdict(list)
    for edges in questions:
        alike[edges.direction, edges.types].append(edges.urn)
    in_bulk = (_in_bulk(gms, urns, *way) for way, urns in alike.items() if len(urns) > _FEW)
    answers: dict[Edges, list[str] | DeliveryError] = {}
    for some in await asyncio.gather(*in_bulk):
        answers.update(some)
    rest = [edges for edges in questions if edges not in answers]
    alone = await asyncio.gather(*(_related_or_failure(gms, edges) for edges in rest))
    return answers | dict(zip(rest, alone, strict=True))


async def _in_bulk(
    gms: Gms, urns: list[str], direction: Direction, types: frozenset[str]
) -> dict[Edges, list[str]]:
    """Only the lists that came whole. GraphQL has no entity for a type that it does not know."""
    asked = {"types": sorted(types), "direction": direction, "start": 0, "count": _PAGE}
    variables = {"edges": ("RelationshipsInput!", asked)}
    entities = await fields_of_each(gms, urns, _RELATIONSHIPS, variables, at_once=_AT_ONCE)
    answers = {}
    for urn, entity in entities.items():
        if page := entity.get("relationships"):
            found = [edge["entity"]["urn"] for edge in page["relationships"] if edge["entity"]]
            if len(found) == page["total"] < _PAGE:
                answers[Edges(urn, direction, types)] = list(dict.fromkeys(found))
    return answers


async def _related_or_failure(gms: Gms, edges: Edges) -> list[str] | DeliveryError:
    try:
        return await related(gms, edges)
    except DeliveryError as error:
        return error


async def _page(gms: Gms, edges: Edges, start: int) -> tuple[list[str], int]:
    """Its URNs, and how many all the pages have."""
    path = f"/relationships?urn={escape(edges.urn)}&direction={edges.direction}"
    path += f"&types={restli_list(sorted(edges.types))}&start={start}&count={_PAGE}"
    page = await gms.request("GET", path, expect="relationships")
    return [relationship["entity"] for relationship in page["relationships"]], page.get("total", 0)


async def _scrolled(gms: Gms, edges: Edges, *, with_removed: bool) -> list[str] | None:
    """None if the server lacks the route."""
    path = f"/openapi/v3/relationship/{Urn.lenient(edges.urn).type}/{escape(edges.urn)}"
    path += f"?includeSoftDelete={str(with_removed).lower()}&direction={edges.direction}&count={_PAGE}"
    path += "".join(f"&{escape('relationshipType[]')}={each}" for each in sorted(edges.types))
    other_end = "source" if edges.direction == "INCOMING" else "destination"
    found: list[str] = []
    cursor = ""
    while page := await gms.request("GET", path + cursor, expect="results", missing_ok=True):
        found += [edge[other_end]["urn"] for edge in page["results"]]
        if not page.get("scrollId"):
            return list(dict.fromkeys(found))
        earlier, cursor = cursor, f"&scrollId={escape(page['scrollId'])}"
        if cursor == earlier:
            raise Unavailable(f"DataHub's list of what is related to {edges.urn} does not move on")
    return None
