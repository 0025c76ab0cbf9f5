"""DataHub as the judge reads it for a batch of entities: each entity once, and many to a request."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import orjson

from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.timeseries import DATASET_SERIES, Point, TimeseriesReader
from mcl_actions.datahub.urn import Urn
from mcl_actions.events.event import Event

Result = TypeVar("Result")

_AT_A_TIME = 25


def logged_point(event: Event) -> bytes | None:
    """DataHub logs a point of a time series before it can be read, so the judge must get it from the log."""
    is_point = event.aspect in DATASET_SERIES and event.change_type != "DELETE"
    return orjson.dumps({event.aspect: event.after}) if is_point else None


class BatchCatalogue:
    def __init__(
        self,
        reader: EntityReader,
        series: TimeseriesReader,
        others: Catalogue,
        aspects_of: Callable[[str], frozenset[str]],
        logged: Mapping[str, bytes],
    ) -> None:
        """`others` answers for names and whatever else is beyond `aspects_of` an entity's type."""
        self.caught_up: set[str] = set()
        """The entities whose logged points DataHub has turned out to hold."""
        self._reader = reader
        self._series = series
        self._others = others
        self._aspects_of = aspects_of
        self._logged = logged
        self._held: dict[str, Aspects | Exception | None] = {}
        self._begun = asyncio.Event()

    async def for_each(
        self, urns: Sequence[str], work: Iterable[Coroutine[Any, Any, Result]]
    ) -> list[Result]:
        """Reads the entities, and then begins their work a few at a time, so that alerts go out in between.

        What else the work asks of DataHub waits until all has begun, and so is asked together.
        """
        async with asyncio.TaskGroup() as group:
            self._held = await self._reader.read_many(
                urns, lambda kind: self._aspects_of(kind) - DATASET_SERIES
            )
            tasks = []
            for number, each in enumerate(work, 1):
                tasks.append(group.create_task(each))
                if number % _AT_A_TIME == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(0)
            self._begun.set()
        return [task.result() for task in tasks]

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        entity_type = Urn.lenient(urn).type
        usual = self._aspects_of(entity_type)
        if urn not in self._held or not usual.issuperset(names):
            await self._begun.wait()
            if not usual.issuperset(names):
                return await self._others.aspects(urn, names)
            other = await self._reader.read(urn, usual - DATASET_SERIES)
            self._held[urn] = other.aspects if other else None
        stored = self._held[urn]
        if isinstance(stored, Exception):
            raise stored
        if stored is None:
            return None
        found = {name: stored[name] for name in names if name in stored}
        for name in DATASET_SERIES.intersection(names) if entity_type == "dataset" else ():
            await self._begun.wait()
            if point := await self._latest(urn, name):
                found[name] = point
        return found

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return await self._others.related(urn, direction, types)

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self._others.named(entity_type, name)

    async def _latest(self, urn: str, aspect: str) -> Point | None:
        point = await self._series.latest(urn, aspect)
        logged: Point | None = orjson.loads(self._logged.get(urn, b"{}")).get(aspect)
        if logged and _time(logged) > _time(point):
            return logged
        if logged:
            self.caught_up.add(urn)
        return point


def _time(point: Point | None) -> float:
    time = (point or {}).get("timestampMillis")
    return time if isinstance(time, int) else -1
