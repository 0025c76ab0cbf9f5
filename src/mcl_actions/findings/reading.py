"""DataHub as the judge reads it for a batch of entities: in rounds, each of a few large requests.

Every judgement runs until it needs something that has not been read. When all are waiting, what they need
is read together, and they go on.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.graph import Edges, related_to_each
from mcl_actions.datahub.readout import AspectNames, Readout
from mcl_actions.datahub.series import Point, series_named
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError

Result = TypeVar("Result")
Logged = Mapping[str, Mapping[str, Point]]
"""By URN and series, a point from the change log. DataHub logs a point before it can be read."""

_AT_A_TIME = 25
"""So many judgements go on in one turn of the event loop, so that alerts go out in between."""
_QUIET_TURNS = 8
"""Nested tasks take a few turns of the event loop to get from one question to the next."""


class BatchCatalogue:
    def __init__(
        self,
        gms: Gms,
        others: Catalogue,
        aspects_of: Callable[[str], frozenset[str]],
        logged_of: Callable[[Collection[str]], Awaitable[Logged]],
    ) -> None:
        """`others` searches by name. `aspects_of` a type are read whenever an entity of it is."""
        self._gms = gms
        self._others = others
        self._aspects_of = aspects_of
        self._logged_of = logged_of
        self._readout = Readout(gms)
        self._edges: dict[Edges, list[str] | DeliveryError] = {}
        self._logged: dict[str, Mapping[str, Point]] = {}
        self._wanted: dict[str, frozenset[str]] = {}
        self._wanted_edges: set[Edges] = set()
        self._waiting: list[asyncio.Future[None]] = []
        self._has_stirred = asyncio.Event()

    async def for_each(self, work: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
        """Runs work that reads this catalogue."""
        async with asyncio.TaskGroup() as group:
            rounds = group.create_task(self._read_in_rounds())
            tasks = []
            for number, each in enumerate(work, 1):
                tasks.append(group.create_task(each))
                if number % _AT_A_TIME == 0:
                    await asyncio.sleep(0)
            if tasks:
                await asyncio.wait(tasks)
            rounds.cancel()
        for abandoned in self._waiting:
            abandoned.cancel()
        return [task.result() for task in tasks]

    async def fetch(self, wanted: AspectNames, edges: Collection[Edges] = ()) -> None:
        """Reads ahead what is known to be needed."""
        widened = {
            urn: self._aspects_of(Urn.lenient(urn).type).union(names) if _is_an_entity(urn) else names
            for urn, names in wanted.items()
        }
        with_series = {
            names for names in set(map(frozenset, widened.values())) if any(map(series_named, names))
        }
        unlogged = [
            urn
            for urn, names in widened.items()
            if frozenset(names) in with_series and urn not in self._logged
        ]
        if unlogged:
            self._logged |= {urn: {} for urn in unlogged} | dict(await self._logged_of(unlogged))
        unread = [each for each in edges if each not in self._edges]
        _, related = await asyncio.gather(self._readout.fetch(widened), related_to_each(self._gms, unread))
        self._edges |= related

    def answer(self, urn: str, names: Collection[str]) -> Aspects | Exception | None:
        """For aspects that have been fetched."""
        found = self._readout.answer(urn, names)
        logged = self._logged.get(urn)
        if logged and isinstance(found, dict):
            for series in filter(None, map(series_named, names)):
                if point := series.latest([found.get(series.name), logged.get(series.name)]):
                    found[series.name] = point
        return found

    def answer_on(self, edges: Edges) -> list[str] | DeliveryError:
        return self._edges[edges]

    def has_caught_up(self, urn: str, name: str, logged: Point) -> bool:
        """Whether DataHub has turned out to hold this point, or a later one."""
        series = series_named(name)
        found = self._readout.answer(urn, [name]) if self._readout.holds(urn, [name]) else None
        if not (series and isinstance(found, dict)):
            return False
        return series.latest([found.get(name), logged]) is not logged

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        if not self._readout.holds(urn, names):
            self._wanted[urn] = self._wanted.get(urn, frozenset()).union(names)
            await self._next_round()
        self._has_stirred.set()
        return _or_raise(self.answer(urn, names))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        edges = Edges(urn, direction, frozenset(types))
        if edges not in self._edges:
            self._wanted_edges.add(edges)
            await self._next_round()
        self._has_stirred.set()
        return _or_raise(self._edges[edges])

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self._others.named(entity_type, name)

    def _next_round(self) -> asyncio.Future[None]:
        self._waiting.append(asyncio.get_running_loop().create_future())
        self._has_stirred.set()
        return self._waiting[-1]

    async def _read_in_rounds(self) -> None:
        while True:
            await self._has_stirred.wait()
            while self._has_stirred.is_set():
                self._has_stirred.clear()
                for _ in range(_QUIET_TURNS):
                    await asyncio.sleep(0)
            waiting, self._waiting = self._waiting, []
            wanted, self._wanted = self._wanted, {}
            edges, self._wanted_edges = self._wanted_edges, set()
            if waiting:
                await self.fetch(wanted, edges)
            for number, each in enumerate(waiting, 1):
                if not each.done():
                    each.set_result(None)
                if number % _AT_A_TIME == 0:
                    await asyncio.sleep(0)


def _is_an_entity(urn: str) -> bool:
    """A platform is asked only whether it reports usage, and need not exist for that."""
    return not urn.startswith("urn:li:dataPlatform:")


def _or_raise(answer: Result | Exception) -> Result:
    if isinstance(answer, Exception):
        raise answer.with_traceback(None)
    return answer
