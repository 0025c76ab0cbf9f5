"""Reads of a running DataHub, cached. An execution only gets answers that are newer than its event."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, cast

import orjson
from cachetools import LRUCache

from mcl_actions.batching import Batcher
from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction, name_set
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.graph import Edges, related, related_to_removed
from mcl_actions.datahub.names import NAME_ASPECTS, is_called, is_removed
from mcl_actions.datahub.readout import Readout
from mcl_actions.datahub.search import scroll
from mcl_actions.datahub.urn import split_schema_field
from mcl_actions.errors import Refused

Answer = TypeVar("Answer")

_CACHE_BYTES = 16_000_000
_ENTRY_BYTES = 500
_OLDEST_SERVED = 60.0
_MOST_NAMESAKES = 200
_MOST_PAGES = 25
_MOST_TOGETHER = 1000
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


_Read = tuple[str, frozenset[str]]
"""A URN, and the names of aspects."""


class LiveCatalogue:
    def __init__(self, gms: Gms, clock: Callable[[], float] = time.time) -> None:
        self._gms = gms
        self._reads: Batcher[_Read, Aspects | None] = Batcher(self._read_together, most=_MOST_TOGETHER)
        self._cache = _Cache(clock)

    def since(self, moment: float) -> Catalogue:
        """A view whose answers were all asked for after `moment`. They are shared, so do not change them."""
        return _View(self._gms, self._reads, self._cache, moment)

    async def _read_together(self, reads: list[_Read]) -> list[Aspects | Exception | None]:
        wanted: dict[str, frozenset[str]] = {}
        for urn, names in reads:
            wanted[urn] = names.union(wanted.get(urn, ()))
        readout = Readout(self._gms)
        await readout.fetch(wanted)
        return [readout.answer(urn, names) for urn, names in reads]


@dataclass(frozen=True, slots=True)
class _View:
    gms: Gms
    reads: Batcher[_Read, Aspects | None]
    cache: _Cache
    moment: float

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        read = (urn, name_set(names))
        return await self.cache.get(read, self.moment, lambda: self.reads.submit(read))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        edges = Edges(urn, direction, name_set(types))
        return await self.cache.get(edges, self.moment, lambda: self._related(edges))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        question = ("named", entity_type, name)
        return await self.cache.get(question, self.moment, lambda: self._named(entity_type, name))

    async def _related(self, edges: Edges) -> list[str]:
        entity, _ = split_schema_field(edges.urn) or (edges.urn, "")
        is_hidden = is_removed(await self.aspects(entity, ["status"]) or {})
        return await (related_to_removed if is_hidden else related)(self.gms, edges)

    async def _named(self, entity_type: str, name: str) -> list[str]:
        """Each search hit is read to confirm its name, because search matches loosely and lags behind
        writes."""
        phrase = re.sub(r'["\\]', " ", name)
        search = partial(scroll, self.gms, [entity_type], query=f'"{phrase}"', count=_MOST_NAMESAKES)
        page = await search()
        by_id = [f"urn:li:{entity_type}:{name}"] if _PLAIN_ID.fullmatch(name) else []
        found = await self._called(name, entity_type, sorted({*page.urns, *by_id}))
        for _ in range(_MOST_PAGES):
            if found or not page.cursor:
                return found
            page = await search(cursor=page.cursor)
            found = await self._called(name, entity_type, page.urns)
        raise Refused(f"too many entities have a name like '{name}'; write the full URN")

    async def _called(self, name: str, entity_type: str, urns: Sequence[str]) -> list[str]:
        names = [*NAME_ASPECTS.get(entity_type, ()), "status"]
        entities = await asyncio.gather(*(self.aspects(urn, names) for urn in urns))
        return [
            urn
            for urn, aspects in zip(urns, entities, strict=True)
            if aspects is not None and not is_removed(aspects) and is_called(urn, aspects, name)
        ]
