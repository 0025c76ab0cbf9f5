"""An official file as a pipeline of our engine, and the way that events reach it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import orjson

from mcl_actions.actions.action import Execution
from mcl_actions.actions.calling import call
from mcl_actions.changes.change import Change
from mcl_actions.compat.connecting import topics_of
from mcl_actions.compat.entity_changes import match_of, subject_and_change
from mcl_actions.compat.envelopes import Envelope, envelope_of
from mcl_actions.compat.official_action import EnvelopeAction
from mcl_actions.compat.patterns import Choice, EventPattern, Selector
from mcl_actions.compat.plugins import DROPPED, Plugins
from mcl_actions.compat.reading import OfficialFile
from mcl_actions.datahub.catalogue import Catalogue, Direction
from mcl_actions.errors import InputError
from mcl_actions.events.decoder import Clues
from mcl_actions.events.event import Event
from mcl_actions.events.platform_events import PLATFORM
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.pipeline import Candidate, Mismatch, Pipeline, Planned, Step
from mcl_actions.pipelines.router import Router


def definition_of(name: str, step: Step) -> str:
    """It leaves out all else, so it holds no secret, and unfinished work goes on under the file as edited."""
    return orjson.dumps({"official": name, "step": step.name}).decode()


@dataclass(frozen=True, kw_only=True, eq=False)
class OfficialPipeline(Pipeline):
    file: OfficialFile
    plugins: Plugins | None
    ui_url: str

    def restore(self, definition: str) -> "OfficialPipeline":
        if definition != self.definition:
            step = orjson.loads(definition).get("step")
            raise InputError(f"the file had another kind of action, {step}; put that back and retry")
        return self

    def lane_of(self, entity: str) -> str:
        return "" if self.plugins or isinstance(self.steps[0].action, EnvelopeAction) else entity

    def action_takes(self, envelope: Envelope) -> bool:
        ending = self.file.ending
        return ending is None or (envelope["event_type"] in ending.event_types and ending.takes(envelope))

    async def confirm(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, wait: bool = False
    ) -> Match | Mismatch:
        envelope, ending = orjson.loads(event), self.file.ending
        if ending and self.plugins and (envelope := await self.plugins.prepare(envelope)) is None:
            return Mismatch(DROPPED)
        if ending and not (self.action_takes(envelope) and await ending.confirms(envelope, catalogue)):
            return Mismatch(f"the config of {self.file.form.action.type} leaves it out")
        return match_of(envelope, self.ui_url)

    async def recall(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, as_now: bool = False
    ) -> Match:
        return match_of(orjson.loads(event), self.ui_url)

    async def plan(self, execution: Execution, steps: Sequence[int] | None = None) -> list[Planned]:
        if self.file.form.datahub is None:
            execution = replace(execution, catalogue=_NoCatalogue())
        return [Planned(0, effect) for effect in await call(self.steps[0].action.plan, execution)]


class _NoCatalogue:
    """A file without `datahub` names no server to ask, so its messages show ids in place of names."""

    async def aspects(self, urn: str, names: Collection[str]) -> None:
        return None

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> list[str]:
        return []

    async def named(self, entity_type: str, name: str) -> list[str]:
        return []


class OfficialRouter:
    """`watched` names the kinds of change that the ledger learns from, in events that no filter passes."""

    def __init__(self, pipeline: OfficialPipeline, watched: Collection[str]) -> None:
        file = pipeline.file
        self.topics = topics_of(file.source).keys()
        self._pipeline = pipeline
        self._watcher = Router([], watched) if watched else None
        self._selector = file.selector
        if file.ending and not file.has_stages:
            heeded = EventPattern((), [Choice(each, {}) for each in file.ending.event_types])
            self._selector = Selector([*file.selector.rules, heeded])

    def clues_for(self, aspect: str) -> Clues:
        return None

    def wants(self, entity_type: str, urn: str, change_type: str, aspect: str) -> bool:
        return self._selector.wants(entity_type, urn, change_type, aspect) or bool(
            self._watcher and self._watcher.wants(entity_type, urn, change_type, aspect)
        )

    def route(self, event: Event) -> tuple[Sequence[Change], Sequence[Candidate]]:
        watched = self._watcher.route(event)[0] if self._watcher and event.change_type != PLATFORM else ()
        pipeline, envelope = self._pipeline, envelope_of(event)
        if event.error is not None or not self._selector.passes(envelope):
            return watched, ()
        if not (pipeline.file.has_stages or pipeline.action_takes(envelope)):
            return watched, ()
        entity, change = subject_and_change(envelope)
        return watched, [Candidate(pipeline, entity, [change])]
