"""The entities one hop away in DataHub's graph."""

from collections.abc import Collection

from mcl_actions.datahub.catalogue import Direction
from mcl_actions.datahub.gms import Gms, escape, restli_list
from mcl_actions.datahub.urn import Urn

_PAGE = 1000
_MOST = 10_000  # The graph index refuses to page further.


async def related(gms: Gms, urn: str, direction: Direction, types: Collection[str]) -> list[str]:
    """Without the edges of whatever is soft-deleted, which Rest.li hides from 0.14.1 on."""
    path = f"/relationships?urn={escape(urn)}&direction={direction}&types={restli_list(sorted(types))}"
    found: list[str] = []
    while len(found) < _MOST:
        count = min(_PAGE, _MOST - len(found))
        page = await gms.request("GET", f"{path}&start={len(found)}&count={count}", expect="relationships")
        found += [relationship["entity"] for relationship in page["relationships"]]
        if not page["relationships"] or len(found) >= page.get("total", 0):
            break
    return list(dict.fromkeys(found))


async def related_to_removed(gms: Gms, urn: str, direction: Direction, types: Collection[str]) -> list[str]:
    """For a soft-deleted entity, whose readers are the very ones to warn."""
    path = f"/openapi/v3/relationship/{Urn.lenient(urn).type}/{escape(urn)}"
    path += f"?includeSoftDelete=true&direction={direction}&count={_PAGE}"
    path += "".join(f"&{escape('relationshipType[]')}={each}" for each in sorted(types))
    other_end = "source" if direction == "INCOMING" else "destination"
    found: list[str] = []
    cursor = ""
    while len(found) < _MOST:
        page = await gms.request("GET", path + cursor, expect="results", missing_ok=True)
        if page is None:  # A server too old for this route hides nothing.
            return await related(gms, urn, direction, types)
        found += [edge[other_end]["urn"] for edge in page["results"]]
        if not (page["results"] and page.get("scrollId")):
            break
        cursor = f"&scrollId={escape(page['scrollId'])}"
    return list(dict.fromkeys(found))
