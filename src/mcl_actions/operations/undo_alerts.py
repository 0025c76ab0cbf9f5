"""Whom an undo would alert. It changes DataHub like any other write, so pipelines may fire on it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from mcl_actions.actions.writes.writer import Writer
from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.datahub.ledger import Entry
from mcl_actions.datahub.lineage import for_each
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Unavailable
from mcl_actions.events.event import OWN_APP_SOURCE, Event
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.previews.explain import explain
from mcl_actions.previews.rehearsal import Intent
from mcl_actions.store.mutes import Mute, mute_on


class Alert(NamedTuple):
    pipeline: str
    action: str
    to: tuple[str, ...]
    """Empty for a write, or a message whose connection says where it goes."""


async def alerts_of(
    writes: Sequence[Entry],
    writer: Writer,
    pipelines: Sequence[NativePipeline],
    mutes: Sequence[Mute],
    catalogue: Catalogue,
    now: float,
) -> Counter[Alert]:
    """How often each would go out. It raises `Unavailable` if that cannot be told."""
    live = [each for each in pipelines if each.mode == "live"]

    async def on_event(event: Event) -> list[Alert]:
        return [
            _alert(pipeline.name, intent)
            for pipeline in live
            if not mute_on(mutes, pipeline.name, event.urn)
            for intent in await _set_off(pipeline, event, catalogue)
            if not intent.effect.withheld
        ]

    found = await for_each(on_event, await _events_of(writes, writer, now))
    return Counter(alert for alerts in found for alert in alerts)


async def _events_of(writes: Sequence[Entry], writer: Writer, now: float) -> list[Event]:
    """One for each aspect that taking the writes back would change."""
    snapshots = await for_each(lambda write: writer.read(write.slot), writes)
    before = {}
    after: dict[tuple[str, str], Any] = {}
    for write, snapshot in zip(writes, snapshots, strict=True):
        if snapshot:
            place = snapshot.place
            key = place.urn, place.aspect
            before[key] = snapshot.aspect
            after[key] = place.shape.changed(after.get(key, snapshot.aspect) or {}, write.slot, write.before)
    return [
        Event(
            {
                "entityUrn": urn,
                "entityType": Urn.lenient(urn).type,
                "changeType": "DELETE" if value is None else "UPSERT",
                "aspectName": aspect,
                "previousAspectValue": {"value": orjson.dumps(before[urn, aspect])},
                "aspect": None if value is None else {"value": orjson.dumps(value)},
                "created": {"time": int(now * 1000)},
                "systemMetadata": {"properties": {"appSource": OWN_APP_SOURCE}},
            }
        )
        for (urn, aspect), value in after.items()
    ]


async def _set_off(pipeline: NativePipeline, event: Event, catalogue: Catalogue) -> Sequence[Intent]:
    afterwards = await explain(pipeline, event, _After(catalogue, event))
    if afterwards.outcome == "unknown":
        raise Unavailable(afterwards.reason)
    if afterwards.outcome != "fires":
        return ()
    is_rule = pipeline.tracking and pipeline.tracking.must
    is_failing_already = is_rule and (await explain(pipeline, event, catalogue)).outcome == "fires"
    return () if is_failing_already else afterwards.effects


def _alert(pipeline: str, intent: Intent) -> Alert:
    to = intent.effect.summary.get("to") or []
    return Alert(pipeline, intent.action, tuple(map(str, to if isinstance(to, list) else [to])))


@dataclass(frozen=True, slots=True)
class _After:
    """DataHub as it would be after the event."""

    catalogue: Catalogue
    event: Event

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        held = await self.catalogue.aspects(urn, names)
        if held is None or urn != self.event.urn or self.event.aspect not in names:
            return held
        others = {name: value for name, value in held.items() if name != self.event.aspect}
        return others if self.event.after is None else others | {self.event.aspect: self.event.after}

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        return await self.catalogue.related(urn, direction, types)

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self.catalogue.named(entity_type, name)
