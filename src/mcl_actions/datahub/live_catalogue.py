"""Reads of a running DataHub, cached. An execution only gets answers that are newer than its event."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, TypeVar, cast

import orjson
from cachetools import LRUCache

from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction, name_set
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.gms import Gms, escape, restli_list
from mcl_actions.datahub.names import NAME_ASPECTS, is_called, is_removed
from mcl_actions.datahub.search import scroll
from mcl_actions.datahub.timeseries import TimeseriesReader, is_series
from mcl_actions.datahub.urn import Urn, split_schema_field
from mcl_actions.errors import Refused

Answer = TypeVar("Answer")

_CACHE_BYTES = 16_000_000
_ENTRY_BYTES = 500
_OLDEST_SERVED = 60.0
_MOST_NAMESAKES = 200
_PAGE = 1000
_MOST_PAGED = 10_000  # The graph index refuses to page further, and must be scrolled.
_PLAIN_ID = re.compile(r"[^(),\u241f]{1,150}")


@dataclass(frozen=True, slots=True)
class _Cached:
    asked_at: float
    answer: asyncio.Future[Any]
    size: int = _ENTRY_BYTES


class _Cache:
    """Recent answers, up to a total size. Identical reads in flight share one, and failures are not kept."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._entries: LRUCache[Hashable, _Cached] = LRUCache(_CACHE_BYTES, attrgetter("size"))

    async def get(self, question: Hashable, since: float, ask: Callable[[], Awaitable[Answer]]) -> Answer:
        now, cached = self._clock(), self._entries.get(question)
        if cached is None or cached.asked_at <= max(since, now - _OLDEST_SERVED):
            cached = self._entries[question] = _Cached(now, asyncio.ensure_future(ask()))
            cached.answer.add_done_callback(lambda answer: self._answered(question, answer))
        return cast(Answer, await asyncio.shield(cached.answer))

    def _answered(self, question: Hashable, answer: asyncio.Future[Any]) -> None:
        failed = answer.cancelled() or answer.exception() is not None
        cached = self._entries.get(question)
        if cached is None or cached.answer is not answer:
            return
        del self._entries[question]
        if not failed and (size := cached.size + len(orjson.dumps(answer.result()))) <= _CACHE_BYTES:
            self._entries[question] = replace(cached, size=size)


class LiveCatalogue:
    def __init__(self, gms: Gms, clock: Callable[[], float] = time.time) -> None:
        self._gms = gms
        self._reader = EntityReader(gms)
        self._series = TimeseriesReader(gms)
        self._cache = _Cache(clock)

    def since(self, moment: float) -> Catalogue:
        """A view whose answers were all asked for after `moment`. They are shared, so do not change them."""
        return _View(self._gms, self._reader, self._series, self._cache, moment)


@dataclass(frozen=True, slots=True)
class _View:
    gms: Gms
    reader: EntityReader
    series: TimeseriesReader
    cache: _Cache
    moment: float

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        names = name_set(names)
        return await self.cache.get(("aspects", urn, names), self.moment, lambda: self._aspects(urn, names))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        types = name_set(types)
        question = ("related", urn, direction, types)
        return await self.cache.get(question, self.moment, lambda: self._related(urn, direction, types))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        question = ("named", entity_type, name)
        return await self.cache.get(question, self.moment, lambda: self._named(entity_type, name))

    async def _aspects(self, urn: str, names: frozenset[str]) -> Aspects | None:
        series = [name for name in names if is_series(urn, name)]
        stored = await self.reader.read(urn, names.difference(series))
        if stored is None or not series:
            return stored.aspects if stored else None
        points = await asyncio.gather(*(self.series.latest(urn, name) for name in series))
        return stored.aspects | {name: point for name, point in zip(series, points, strict=True) if point}

    async def _related(self, urn: str, direction: Direction, types: Collection[str]) -> list[str]:
        entity, _ = split_schema_field(urn) or (urn, "")
        is_hidden = is_removed(await self.aspects(entity, ["status"]) or {})
        return await (related_to_removed if is_hidden else related)(self.gms, urn, direction, types)

    async def _named(self, entity_type: str, name: str) -> list[str]:
        """Each search hit is read to confirm its name, because search matches loosely and lags behind
        writes."""
        phrase = re.sub(r'["\\]', " ", name)
        page = await scroll(self.gms, [entity_type], query=f'"{phrase}"', count=_MOST_NAMESAKES)
        by_id = [f"urn:li:{entity_type}:{name}"] if _PLAIN_ID.fullmatch(name) else []
        urns = sorted({*page.urns, *by_id})
        names = [*NAME_ASPECTS.get(entity_type, ()), "status"]
        entities = await asyncio.gather(*(self.aspects(urn, names) for urn in urns))
        return [
            urn
            for urn, aspects in zip(urns, entities, strict=True)
            if aspects is not None and not is_removed(aspects) and is_called(urn, aspects, name)
        ]


async def related(gms: Gms, urn: str, direction: Direction, types: Collection[str]) -> list[str]:
    """The entities one hop away in DataHub's graph: all of them, however many.

    Without the edges of whatever is soft-deleted, which Rest.li hides from 0.14.1 on.
    """
    path = f"/relationships?urn={escape(urn)}&direction={direction}&types={restli_list(sorted(types))}"
    found: list[str] = []
    while True:
        count = min(_PAGE, _MOST_PAGED - len(found))
        page = await gms.request("GET", f"{path}&start={len(found)}&count={count}", expect="relationships")
        if page.get("total", 0) > _MOST_PAGED:
            break
        found += [relationship["entity"] for relationship in page["relationships"]]
        if not page["relationships"] or len(found) >= page.get("total", 0):
            return list(dict.fromkeys(found))
    scrolled = await _scroll_related(gms, urn, direction, types, with_removed=False)
    if scrolled is None:
        raise Refused(f"{urn} has {page['total']:,} relationships, more than this DataHub is able to list")
    return scrolled


async def related_to_removed(gms: Gms, urn: str, direction: Direction, types: Collection[str]) -> list[str]:
    """For a soft-deleted entity, whose readers are the very ones to warn."""
    scrolled = await _scroll_related(gms, urn, direction, types, with_removed=True)
    # A server too old to scroll hides nothing.
    return await related(gms, urn, direction, types) if scrolled is None else scrolled


async def _scroll_related(
    gms: Gms, urn: str, direction: Direction, types: Collection[str], *, with_removed: bool
) -> list[str] | None:
    """None if the server lacks the route."""
    path = f"/openapi/v3/relationship/{Urn.lenient(urn).type}/{escape(urn)}"
    path += f"?includeSoftDelete={str(with_removed).lower()}&direction={direction}&count={_PAGE}"
    path += "".join(f"&{escape('relationshipType[]')}={each}" for each in sorted(types))
    other_end = "source" if direction == "INCOMING" else "destination"
    found: list[str] = []
    cursor = ""
    while page := await gms.request("GET", path + cursor, expect="results", missing_ok=True):
        found += [edge[other_end]["urn"] for edge in page["results"]]
        if not (page["results"] and page.get("scrollId")):
            return list(dict.fromkeys(found))
        cursor = f"&scrollId={escape(page['scrollId'])}"
    return None
