"""What pipelines would have done about past events.

`once_per` and digests are judged by a worker's own store, kept in memory, on the events' times.
"""

import asyncio
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from mcl_actions.actions.action import Group
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.delivery.event_planning import series_for
from mcl_actions.errors import Misconfigured, Unavailable
from mcl_actions.events.event import Event
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.pipeline import Candidate, Mismatch, Pipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.rehearsal import Intent, failure_of, intents
from mcl_actions.store import digests, ids, limits, operations
from mcl_actions.store.database import Database
from mcl_actions.store.sql import Transaction
from mcl_actions.store.transitions import transitions

_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Firing:
    pipeline: str
    time: datetime
    entity: str | None
    """None for a digest."""
    matches: Sequence[Match] = ()
    effects: Sequence[Intent] = ()
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "pipeline": self.pipeline,
            "time": self.time,
            "entity": self.entity,
            "events": len(self.matches),
            "changes": [change.to_json() for match in self.matches for change in match.changes],
            "effects": [effect.to_json() for effect in self.effects],
            "failure": self.failure,
        }


class _Digest(NamedTuple):
    seq: int
    closes_at: float
    pipeline: Pipeline
    series: digests.Series
    members: list[Match]


class Backtest:
    """An outage of DataHub raises, since guessing would make the figures wrong."""

    def __init__(self, pipelines: Sequence[Pipeline], catalogue: Catalogue) -> None:
        self.router = Router([replace(pipeline, mode="live") for pipeline in pipelines])
        self.repeats = Counter[str]()
        """By pipeline, the events that `once_per` dropped."""
        self._catalogue = catalogue
        self._waiting: list[tuple[Event, Candidate]] = []
        self._open: dict[digests.Series, _Digest] = {}
        self._now = 0.0
        self._store = Database.in_memory(lambda: self._now)

    def close(self) -> None:
        self._store.close()

    async def take(self, event: Event) -> AsyncIterator[Firing]:
        """Events are held until there are enough to look up together. Raises Undecodable."""
        self._waiting += [(event, candidate) for candidate in self.router.route(event)[1]]
        if len(self._waiting) >= _AT_ONCE:
            async for firing in self._flush():
                yield firing

    async def finish(self) -> AsyncIterator[Firing]:
        async for firing in self._flush():
            yield firing
        for digest in sorted(self._open.values(), key=attrgetter("closes_at")):
            yield await self._send(digest)

    async def _flush(self) -> AsyncIterator[Firing]:
        waiting, self._waiting = self._waiting, []
        confirming = (
            each.pipeline.confirm(event.dump(), each.changes, self._catalogue) for event, each in waiting
        )
        verdicts = await asyncio.gather(*confirming, return_exceptions=True)
        for (event, candidate), verdict in zip(waiting, verdicts, strict=True):
            pipeline, time = candidate.pipeline, event.provenance.time
            if isinstance(verdict, BaseException):
                yield Firing(pipeline.name, time, candidate.entity, failure=_reported(verdict))
            elif not isinstance(verdict, Mismatch):
                async for firing in self._fire(pipeline, time, verdict):
                    yield firing

    async def _fire(self, pipeline: Pipeline, time: datetime, match: Match) -> AsyncIterator[Firing]:
        self._now, execution_id = time.timestamp(), uuid.uuid4().hex
        if pipeline.once_per:
            wish = limits.Reservation(execution_id, pipeline.name, match.identities, pipeline.once_per)
            [fresh] = self._store.write_now(lambda tx: limits.reserve(tx, [wish]))
            match = match.keeping(fresh)
            if not match.changes:
                self.repeats[pipeline.name] += 1
                return
        if pipeline.digest is None:
            yield (firing := await self._plan(pipeline, time, [match]))
            if firing.failure:
                self._store.write_now(lambda tx: limits.forget_repeats(tx, [execution_id]))
            return
        for series in series_for(ids.LIVE, False, pipeline, match):
            joined = self._store.write_now(partial(_digest_of, pipeline, series))
            if series in self._open and self._open[series].seq != joined.seq:
                yield await self._send(self._open.pop(series))
            self._open.setdefault(series, joined).members.append(match)

    async def _send(self, digest: _Digest) -> Firing:
        """It leaves the store, or an event that is out of order could still join it."""
        self._store.write_now(lambda tx: operations.discard_for(tx, [digest.seq], "sent"))
        time = datetime.fromtimestamp(digest.closes_at, UTC)
        group = Group(digest.series.by, digest.series.group)
        return await self._plan(digest.pipeline, time, digest.members, group)

    async def _plan(
        self, pipeline: Pipeline, time: datetime, matches: Sequence[Match], group: Group | None = None
    ) -> Firing:
        firing = Firing(pipeline.name, time, None if group else matches[0].entity.urn, matches)
        try:
            return replace(firing, effects=await intents(pipeline, matches, self._catalogue, group))
        except Exception as error:
            return replace(firing, failure=_reported(error))


def _digest_of(pipeline: Pipeline, series: digests.Series, tx: Transaction) -> _Digest:
    with transitions(tx) as moves:
        ((seq, closes_at),) = digests.open_digests(moves, [series])
    return _Digest(seq, closes_at, pipeline, series, [])


def _reported(error: BaseException) -> str:
    if isinstance(error, Unavailable | Misconfigured) or not isinstance(error, Exception):
        raise error
    return failure_of(error)
