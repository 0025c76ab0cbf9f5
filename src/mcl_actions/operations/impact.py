"""What would follow if one ingestion output replaced another. It only reads."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import orjson

from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.subject import LATE_FIELDS, subject_of, with_definition
from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.datahub.lineage import INCOMING, OUTGOING, downstream
from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event, Undecodable
from mcl_actions.events.files.ingestion import IngestionFile, compare
from mcl_actions.filters.entity import Entity
from mcl_actions.operations.impact_dependents import DependentFinder, Dependents
from mcl_actions.operations.impact_edits import LineageEdits, compiled_sql_changes
from mcl_actions.operations.impact_lineage import Lineage
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Candidate, Mismatch
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.rehearsal import failure_of

Answer = TypeVar("Answer")

_AT_ONCE = 32
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 10.0
_SQL_TEXT = re.compile(r"/viewLogic|/formattedViewLogic|/transforms/.*")
_HAS_READERS = frozenset({"dataset", "mlFeature", "mlPrimaryKey", *INCOMING, *OUTGOING})


@dataclass(frozen=True, slots=True)
class Firing:
    pipeline: str
    mode: str
    outcome: Literal["fires", "unknown", "fails"]
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class AssessedChange:
    entity: Entity
    aspect: str
    change: Change
    dependents: Dependents
    firings: Sequence[Firing]

    @property
    def verdict(self) -> Literal["breaking", "safe"]:
        return "breaking" if _is_breaking(self.entity, self.change) else "safe"

    def to_json(self) -> dict[str, Any]:
        return {
            "entity": self.entity.to_json(),
            "aspect": self.aspect,
            "change": self.change.to_json(),
            "verdict": self.verdict,
            "dependents": [each.to_json() for each in self.dependents.found],
            "ruled_out": len(self.dependents.ruled_out),
            "ruled_out_dependents": [each.to_json() for each in self.dependents.ruled_out],
            "gap": self.dependents.gap,
            "pipelines": self.firings,
        }


@dataclass(slots=True)
class Impact:
    changes: list[AssessedChange] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """The aspects that could not be compared."""
    untyped: list[tuple[str, str]] = field(default_factory=list)
    """Each entity and aspect that differs in a way for which there is no kind of change."""
    outage: str | None = None
    """Why DataHub could not be read."""


async def assess(
    old: IngestionFile,
    new: IngestionFile,
    pipelines: Sequence[NativePipeline],
    datahub: Catalogue | DeliveryError,
    ui_url: str,
    on_progress: Callable[[int, int], None],
) -> Impact:
    """`datahub` is an error if it is known beforehand that it cannot be read.

    `on_progress` is told how many aspects are assessed, and of how many.
    """
    events = list(compare(old, new))
    assessor = _Assessor(old, new, LineageEdits(old, new, events), pipelines, datahub, ui_url)
    impact = Impact(faults=assessor.faults, untyped=assessor.untyped)
    for start in range(0, len(events), _AT_ONCE):
        on_progress(start, len(events))
        for changes in await asyncio.gather(*map(assessor.assess, events[start : start + _AT_ONCE])):
            impact.changes += changes
    impact.outage = failure_of(outage) if (outage := assessor.datahub.outage) else None
    return impact


def _is_breaking(entity: Entity, change: Change) -> bool:
    is_dropped = change.kind == "entity.removed" and entity.type in _HAS_READERS
    return is_dropped or bool(change.fields.get("breaking"))


class _Assessor:
    def __init__(
        self,
        old: IngestionFile,
        new: IngestionFile,
        edits: LineageEdits,
        pipelines: Sequence[NativePipeline],
        datahub: Catalogue | DeliveryError,
        ui_url: str,
    ) -> None:
        self.datahub = _FailFast(datahub)
        self.faults: list[str] = []
        self.untyped: list[tuple[str, str]] = []
        self._ingested = _Ingested(self.datahub, old, new)
        self._finder = DependentFinder(Lineage(self.datahub, edits), self._ingested, ui_url)
        self._new = new
        self._created = new.entities.keys() - old.entities.keys()
        self._ui_url = ui_url
        # Without their steps, pipelines look up only what their conditions need, and no action is called.
        self._router = Router(replace(each, steps=(), digest=None) for each in pipelines)
        self._provenance = {
            "systemMetadata": {"runId": "impact"},
            "created": {"time": int(time.time() * 1000)},
        }
        self._walks: dict[tuple[str, str | None], asyncio.Task[Dependents]] = {}

    async def assess(self, event: Event) -> list[AssessedChange]:
        event = Event({**event.record, **self._provenance})
        try:
            entity = Entity(subject_of(event) or event.urn, self._ui_url)
            changes = diff(event) or compiled_sql_changes(event)
            _, candidates = self._router.route(event)
            differs = not changes and event.urn not in self._created and _differs(event)
        except Undecodable as error:
            self.faults.append(str(error))
            return []
        if definition := self._new.entities.get(event.urn, {}).get("assertionInfo"):
            # A definition of the wrong shape costs its results only their name.
            with suppress(TypeError, AttributeError, LookupError):
                changes = with_definition(changes, orjson.loads(definition))
        # A kind that `diff` leaves out, such as `aspect.changed`, is shown if a pipeline fires on it.
        firings: dict[bytes, tuple[Change, list[Firing]]] = {_key(each): (each, []) for each in changes}
        for candidate in candidates:
            firing, matched = await self._judge(event, candidate)
            for change in matched:
                firings.setdefault(_key(change), (change, []))[1].append(firing)
        if differs and not firings:
            self.untyped.append((event.urn, event.aspect))
        return [
            AssessedChange(entity, event.aspect, change, await self._dependents(entity, change), theirs)
            for change, theirs in firings.values()
        ]

    async def _judge(self, event: Event, candidate: Candidate) -> tuple[Firing, Sequence[Change]]:
        pipeline = candidate.pipeline
        firing = Firing(pipeline.name, pipeline.mode, "fires")
        try:
            verdict = await pipeline.confirm(event.dump(), candidate.changes, self._ingested)
        except (Unavailable, Misconfigured) as error:
            return replace(firing, outcome="unknown", reason=failure_of(error)), candidate.changes
        except Exception as error:
            return replace(firing, outcome="fails", reason=failure_of(error)), candidate.changes
        return firing, () if isinstance(verdict, Mismatch) else verdict.changes

    async def _dependents(self, entity: Entity, change: Change) -> Dependents:
        is_new_column = change.kind == "column.added" and not _is_breaking(entity, change)
        if is_new_column or entity.urn in self._created or entity.type not in _HAS_READERS:
            return Dependents()
        # A new key changes what one row is, for every reader of the table.
        is_rekeyed = change.kind in ("column.added", "column.key_changed")
        start = entity.urn, None if is_rekeyed else change.fields.get("field_path")
        if start not in self._walks:
            self._walks[start] = asyncio.create_task(self._walk(*start))
        return await self._walks[start]

    async def _walk(self, urn: str, field_path: str | None) -> Dependents:
        try:
            dependents = await self._finder.find(urn, field_path)
            is_ingested = await self.datahub.aspects(urn, ["status"]) is not None
            if is_ingested or (await downstream(self.datahub, urn, hops=1)).entities:
                return dependents
            return replace(dependents, gap="DataHub has no entity with this URN")
        except DeliveryError as error:
            return Dependents(gap="DataHub could not be read" if self.datahub.outage else failure_of(error))


def _differs(event: Event) -> bool:
    """Other than in the layout of its SQL. A measurement, such as a profile, differs on every run."""
    if event.aspect in TIMESERIES_ASPECTS:
        return False
    return any(not _SQL_TEXT.fullmatch(leaf.path) for leaf in diff(event, "aspect.changed"))


def _key(change: Change) -> bytes:
    """The same before and after a pipeline's look-ups have filled it in."""
    late = LATE_FIELDS.get(change.kind, ())
    known = {name: value for name, value in change.to_json().items() if name not in (*late, "replaces")}
    return orjson.dumps(known, default=str, option=orjson.OPT_SORT_KEYS)


async def _with_second_try(question: Callable[[Catalogue], Awaitable[Answer]], datahub: Catalogue) -> Answer:
    """Most answers are cached, and setting up `retry` for each would cost more than they do."""
    try:
        return await question(datahub)
    except Unavailable as error:
        await asyncio.sleep(min(error.retry_after or _SHORTEST_PAUSE, _LONGEST_PAUSE))
        return await question(datahub)


class _FailFast:
    """Once DataHub proves to be away it is asked nothing more, or each change would wait out a timeout."""

    def __init__(self, datahub: Catalogue | DeliveryError) -> None:
        self._datahub = datahub
        self.outage: DeliveryError | None = None

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        return await self._ask(lambda datahub: datahub.aspects(urn, names))

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return await self._ask(lambda datahub: datahub.related(urn, direction, types))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self._ask(lambda datahub: datahub.named(entity_type, name))

    async def _ask(self, question: Callable[[Catalogue], Awaitable[Answer]]) -> Answer:
        if not isinstance(self._datahub, DeliveryError):
            try:
                return await _with_second_try(question, self._datahub)
            except (Unavailable, Misconfigured) as error:
                if error.ambiguous:
                    raise
                self._datahub = error
        self.outage = self._datahub
        raise Misconfigured(str(self.outage))  # Not Unavailable, which a walk of lineage would try again.


@dataclass(frozen=True, slots=True)
class _Ingested:
    """DataHub as it will be once `new` is ingested. What the two files agree on, DataHub knows better."""

    datahub: Catalogue
    old: IngestionFile
    new: IngestionFile

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        stored = await self.datahub.aspects(urn, names)
        before, after = self.old.entities.get(urn, {}), self.new.entities.get(urn)
        if after is None:
            return stored
        aspects = dict(stored or {})
        for name in names:
            if name in after and (name not in aspects or after[name] != before.get(name)):
                aspects[name] = orjson.loads(after[name])
        return aspects

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return await self.datahub.related(urn, direction, types)

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self.datahub.named(entity_type, name)
