"""`doctor --write`: the scratch dataset's life, and the event that each of its changes should give."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from mcl_actions.actions.writes.write import Write
from mcl_actions.datahub.series import OPERATION
from mcl_actions.doctor import writing
from mcl_actions.doctor.arrivals import Arrivals
from mcl_actions.doctor.indexes import Indexes
from mcl_actions.doctor.kinds import kinds_of_write
from mcl_actions.doctor.scratch import Scratch
from mcl_actions.doctor.source import SourceChecks
from mcl_actions.errors import Refused
from mcl_actions.events.event import Event
from mcl_actions.workspace.checks import Check, Failed, Skipped
from mcl_actions.workspace.online import Services

_MOST_SKEW = 300.0


class RoundTrip:
    def __init__(
        self, services: Services, source: SourceChecks, scratch: Scratch, arrivals: Arrivals
    ) -> None:
        self._services = services
        self._source = source
        self._scratch = scratch
        self._arrivals = arrivals
        self._began = time.time()
        self._listening = Check("listening", self._listen, source.readable)
        can_write = services.topics if scratch.gms.settings.write == "kafka" else services.datahub
        self._created = Check(
            "scratch dataset", partial(writing.create, scratch), services.datahub, can_write
        )
        arrives = partial(arrivals.change, "entity.created", scratch.urn, "datasetKey")
        self._heard = Check("event of creation", arrives, self._created, self._listening)
        self._indexes = Indexes(scratch)
        self._found = Check("search by name", self._indexes.search_by_name, self._created)
        self._lineage = Check("lineage", self._indexes.lineage, self._created)
        self._operations = Check("operations", self._indexes.operations, self._created)

    def rounds(self) -> Iterator[list[Check]]:
        yield [self._listening]
        yield [self._created, self._heard]
        yield [self._of_dataset("versions", writing.versions), self._of_dataset("patch", writing.patch)]
        yield [self._of_dataset("conditions", writing.conditions)]
        yield [*self._writes(), *self._indexed(), *self._events()]
        undone = self._of_dataset("undo", writing.undo)
        yield [undone, self._told("undo", "tag.removed", "globalTags", undone)]
        yield self._soft_deletion()

    def ending(self) -> list[Check]:
        """Whatever became of the rounds."""
        if not self._scratch.claimed:
            return []
        deleted = Check("deletion", self._scratch.delete)
        if not self._services.checker.has_passed(self._heard):
            return [deleted]
        return [deleted, self._told("deletion", "entity.deleted", "datasetKey", deleted)]

    async def aclose(self) -> None:
        await self._arrivals.aclose()
        await self._scratch.aclose()

    def _of_dataset(self, name: str, attempt: Callable[[Scratch], Awaitable[str]]) -> Check:
        return Check(name, partial(attempt, self._scratch), self._created)

    def _writes(self) -> Iterator[Check]:
        for kind in kinds_of_write(self._scratch):
            written = Check(f"write {kind.name}", kind.attempt, self._created)
            yield written
            yield self._told(kind.name, kind.change, kind.aspect, written, kind.holder)

    def _indexed(self) -> list[Check]:
        indexes = self._indexes
        usage = Check("usage", indexes.usage, self._created)
        return [
            self._found,
            Check("search filters", indexes.search_filters, self._created),
            self._lineage,
            Check("edge count", indexes.edge_count, self._lineage),
            Check("column lineage", indexes.column_lineage, self._lineage),
            Check("lineage in bulk", indexes.lineage_in_bulk, self._lineage),
            self._operations,
            Check("profiles", indexes.profiles, self._created),
            usage,
            Check("platform usage", indexes.platform_usage, usage),
        ]

    def _events(self) -> list[Check]:
        time_series = self._source.topics["timeseries"]
        return [
            Check("previous value", self._previous_value, self._heard),
            Check("own marker", self._own_marker, self._heard),
            Check("clock", self._clock, self._heard),
            Check("event of time series", self._point, self._heard, self._operations, time_series),
            Check("event of refusal", self._refusal, self._heard),
        ]

    def _soft_deletion(self) -> list[Check]:
        indexes = self._indexes
        remove = partial(self._scratch.write, Write(self._scratch.urn, "removed"))
        removed = Check("write soft deletion", remove, self._created)
        hidden = Check("lineage without the removed", indexes.lineage_without_removed, removed, self._lineage)
        return [
            removed,
            self._told("soft deletion", "entity.removed", "status", removed),
            Check("search without the removed", indexes.search_without_removed, removed, self._found),
            hidden,
            Check("lineage of the removed", indexes.lineage_of_removed, hidden),
        ]

    def _told(self, name: str, change: str, aspect: str, cause: Check, holder: str = "") -> Check:
        arrives = partial(self._arrivals.change, change, holder or self._scratch.urn, aspect)
        return Check(f"event of {name}", arrives, cause, self._heard)

    async def _listen(self) -> str:
        checker = self._services.checker
        topics = [role for role, check in self._source.topics.items() if checker.has_passed(check)]
        await self._arrivals.listen(topics)
        return ", ".join(topics)

    async def _second_edition(self) -> Event:
        def is_second(event: Event) -> bool:
            return (event.after or {}).get("customProperties") == {"edition": "2"}

        return await self._arrivals.event(is_second, "a change of a custom property")

    async def _previous_value(self) -> str:
        before = (await self._second_edition()).before or {}
        if before.get("customProperties") != {"edition": "1"}:
            raise Failed(
                "an event lacks the aspect's previous value, so every edit would read as a first write"
            )
        return "an event has the aspect as it was before"

    async def _own_marker(self) -> str:
        if self._scratch.gms.settings.write == "platform":
            raise Skipped("the Platform API drops it")
        if (origin := (await self._second_edition()).provenance.origin) != "self":
            raise Failed(
                f"our own write has the origin `{origin}`, so `origin: self` cannot tell it from others'"
            )
        return "our own write has the origin `self`"

    async def _clock(self) -> str:
        logged_at = (await self._second_edition()).time_ms / 1000
        if not self._began - _MOST_SKEW < logged_at < time.time() + _MOST_SKEW:
            minutes = abs(logged_at - self._began) / 60
            raise Failed(
                f"DataHub's clock is {minutes:,.0f} minutes off ours, which shifts deadlines; use NTP"
            )
        return "DataHub's is within five minutes of ours"

    async def _point(self) -> str:
        await self._arrivals.event(lambda event: event.aspect == OPERATION, "an operation")
        return OPERATION

    async def _refusal(self) -> str:
        topic = self._source.topics.get("failed")
        if topic is None or not self._services.checker.has_passed(topic):
            raise Skipped("this source has no failed-proposal topic, so `proposal.failed` never fires")
        try:
            await self._scratch.ingest("status", {"removed": False}, headers={"If-Version-Match": "41"})
        except Refused:
            raise Skipped("DataHub refused the proposal before it queued it") from None
        return await self._arrivals.change("proposal.failed", self._scratch.urn, "status")
