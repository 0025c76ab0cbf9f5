"""The lists that a condition can go through: what an entity reads from, and what reads it.

Siblings are one thing, so they share their neighbours and are not each other's. A job is no hop: what it
reads is directly upstream of what it writes. What is soft-deleted is left out, and ends a path.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import cache

from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.lineage import INCOMING, OUTGOING, TO_ANY, readers_of
from mcl_actions.datahub.metadata_model import aspects_of, relationships_in, values_at
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import type_of
from mcl_actions.errors import Refused

MOST_NEIGHBOURS = 10_000
TO_INPUTS = frozenset(TO_ANY).union(*INCOMING.values())
"""The relationships that point from an entity to what it reads."""
TO_OUTPUTS = frozenset[str]().union(*OUTGOING.values())

_NO_ASSETS = ("schemaField", "dataProcessInstance")
_FROM_MAKERS = {"dataset": "Produces", "dataJob": "UsedBy", "mlModelGroup": "MemberOf"}
"""By entity type, the relationship by which another entity says that it is upstream."""

_Hop = Callable[[Catalogue, str], Awaitable[list[str]]]


async def upstream_of(catalogue: Catalogue, urn: str, hops: int) -> list[str]:
    return await _walk(catalogue, urn, hops, _sources, "upstream")


async def downstream_of(catalogue: Catalogue, urn: str, hops: int) -> list[str]:
    return await _walk(catalogue, urn, hops, _consumers, "downstream")


@cache
def input_aspects(entity_type: str) -> frozenset[str]:
    """Those in which an entity says what it reads."""
    return frozenset(
        aspect
        for aspect in aspects_of(entity_type)
        if TO_INPUTS.intersection(relationships_in(aspect).values())
    )


async def _walk(catalogue: Catalogue, urn: str, hops: int, hop: _Hop, way: str) -> list[str]:
    """Nearest first."""
    frontier = await _with_siblings(catalogue, [urn])
    start, walked = set(frontier), set(frontier)
    found: dict[str, None] = {}
    for hops_left in reversed(range(hops)):
        reached = await _from_each(catalogue, hop, frontier)
        new = await _present(catalogue, [each for each in reached if each not in start and each not in found])
        found.update(dict.fromkeys(new))
        if len(found) > MOST_NEIGHBOURS:
            raise Refused(f"more than {MOST_NEIGHBOURS:,} entities lie {way}")
        if not (hops_left and new):
            break
        frontier = [each for each in await _with_siblings(catalogue, new) if each not in walked]
        walked.update(frontier)
    return list(found)


async def _sources(catalogue: Catalogue, urn: str) -> list[str]:
    """Its own aspects are read in place of the graph, which lags and has an edge for every column."""
    relationship = _FROM_MAKERS.get(type_of(urn))
    if relationship is None:
        return await _inputs(catalogue, urn)
    inputs, makers = await asyncio.gather(
        _inputs(catalogue, urn), catalogue.related(urn, "INCOMING", [relationship])
    )
    jobs = await _present(catalogue, _jobs_among(makers))
    others = [each for each in makers if type_of(each) not in ("dataJob", *_NO_ASSETS)]
    of_jobs = await _from_each(catalogue, _inputs, jobs)
    return [*inputs, *sorted(others), *(each for each in of_jobs if type_of(each) != "dataJob")]


async def _inputs(catalogue: Catalogue, urn: str) -> list[str]:
    names = input_aspects(type_of(urn))
    aspects = await catalogue.aspects(urn, names) if names else None
    return [
        other
        for name, aspect in sorted((aspects or {}).items())
        for path, relationship in relationships_in(name).items()
        if relationship in TO_INPUTS and not path.startswith("fineGrained")
        for other in values_at(aspect, path)
        if type_of(other) not in _NO_ASSETS
    ]


async def _consumers(catalogue: Catalogue, urn: str) -> list[str]:
    direct = sorted(await readers_of(catalogue, urn))
    jobs = await _present(catalogue, _jobs_among(direct))
    written = await _from_each(catalogue, readers_of, jobs)
    return [*direct, *sorted(each for each in written if type_of(each) != "dataJob")]


async def _from_each(catalogue: Catalogue, hop: _Hop, urns: Collection[str]) -> list[str]:
    answers = await asyncio.gather(*(hop(catalogue, urn) for urn in urns))
    return list(dict.fromkeys(other for answer in answers for other in answer))


async def _present(catalogue: Catalogue, urns: Collection[str]) -> list[str]:
    """Lineage may name what was never ingested, and that stays."""
    states = await _aspect_of_each(catalogue, urns, "status")
    return [urn for urn, state in zip(urns, states, strict=True) if not is_removed(state)]


async def _with_siblings(catalogue: Catalogue, urns: Collection[str]) -> list[str]:
    held = await _aspect_of_each(catalogue, [urn for urn in urns if type_of(urn) == "dataset"], "siblings")
    siblings = [other for aspects in held for other in aspects.get("siblings", {}).get("siblings", ())]
    return list(dict.fromkeys([*urns, *await _present(catalogue, siblings)]))


async def _aspect_of_each(catalogue: Catalogue, urns: Iterable[str], name: str) -> list[Aspects]:
    return [each or {} for each in await asyncio.gather(*(catalogue.aspects(urn, [name]) for urn in urns))]


def _jobs_among(urns: Iterable[str]) -> list[str]:
    return sorted(urn for urn in urns if type_of(urn) == "dataJob")
