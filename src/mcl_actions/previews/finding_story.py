"""A pipeline's findings over time, by the worker's own judge, life cycle and reconciling, but in memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mcl_actions.actions.action import Effect, Execution, Group
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import NO_LEDGER
from mcl_actions.errors import Refused, Unknowable
from mcl_actions.events.event import Event
from mcl_actions.findings import step_keys
from mcl_actions.findings.judging import Judge, Known, reads_the_clock, tracking_of
from mcl_actions.findings.life_cycle import Life, Signal
from mcl_actions.findings.planning import about_one, match_of
from mcl_actions.findings.reconciling import digest_steps, reconcile
from mcl_actions.findings.reviewing import live
from mcl_actions.findings.signals import signals_in
from mcl_actions.findings.verdicts import Verdict
from mcl_actions.findings.watching import Watcher
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.rehearsal import Intent, intents_of
from mcl_actions.store.findings.entities import Changed
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.follow_ups import FollowUp, Place, Run, note_ending
from mcl_actions.workspace.settings import Settings

_MOST_TIMERS = 10_000
_SCAN_EVERY = Settings().findings.scan_every


class FindingStory:
    def __init__(
        self,
        pipeline: NativePipeline,
        catalogue: Catalogue,
        now: float,
        replies: Mapping[str, Any] | None = None,
    ) -> None:
        pipeline = replace(pipeline, mode="live", clock=lambda: self.now)
        self.now = now
        self.records: defaultdict[str, list[FindingRecord]] = defaultdict(list)
        self.verdict: Verdict | Unknowable | None = None
        """The latest, or why there was none."""
        self.watcher = Watcher(Router([pipeline]), [pipeline])
        self._pipeline = pipeline
        self._tracking = tracking_of(pipeline)
        self._catalogue = catalogue
        self._replies = replies or {}
        self._rule = Rule(
            "",
            0,
            pipeline.name,
            False,
            pipeline.revision,
            "active",
            now,
            step_keys.keyed(pipeline),
            severity=pipeline.severity or "major",
        )
        self._judge = Judge([pipeline])
        self._began = now
        self._reads_the_clock = reads_the_clock(pipeline)
        self._reads: dict[str, set[str]] = {}
        """By entity, the others that its last verdict depended on."""
        self._due: dict[str, float] = {}
        self._follow_ups: defaultdict[str, dict[str, FollowUp]] = defaultdict(dict)
        self._settled: set[str] = set()
        self._recipients: dict[str, Any] = {}
        """By channel, the recipient as the first message named it."""
        self._digest_at = self._next_digest()

    async def begin(self, events: Sequence[Event], subject: str) -> list[Intent]:
        """A rule judges `subject` whatever the events, as a first scan would."""
        return await self._review(subject) if self._tracking.must else await self.take(events)

    async def take(self, events: Sequence[Event]) -> list[Intent]:
        """A rule judges again only the entities that these events would make due in a worker."""
        found: list[Intent] = []
        if self._tracking.must:
            changed = Changed("")
            for event in events:
                self.watcher.note(event, changed)
            for urn, reads in list(self._reads.items()):
                if not changed.urns.isdisjoint({urn, *reads}):
                    found += await self._review(urn)
                elif events:
                    self._due[urn] = min(self._due[urn], self._next_scan())
            return found
        for event in events:
            for candidate in self.watcher.route(event)[1]:
                signalled = await signals_in(self._pipeline, event.dump(), candidate.changes, self._catalogue)
                if not isinstance(signalled, Mismatch):
                    match, signals = signalled
                    for signal in signals:
                        found += await self._review(match.entity.urn, signal)
        for urn in {event.urn for event in events} & self.records.keys():
            found += await self._review(urn)
        return found

    async def wait(self, seconds: float) -> list[Intent]:
        end = self.now + seconds
        found = []
        for _ in range(_MOST_TIMERS):
            self.now = min(end, self._digest_at, *self._due.values())
            for urn in [urn for urn, at in self._due.items() if at <= self.now]:
                found += await self._review(urn)
            if self._digest_at <= self.now:
                self._digest_at = self._next_digest()
                found += await self._list()
            if self.now == end:
                return found
        raise Refused(f"more than {_MOST_TIMERS:,} things come due in that time")

    def _next_scan(self) -> float:
        return self.now + _SCAN_EVERY - (self.now - self._began) % _SCAN_EVERY

    def _next_digest(self) -> float:
        timetable = self._pipeline.timetable
        return timetable.closes_after(self.now) if timetable else math.inf

    async def _review(self, urn: str, signal: Signal | None = None) -> list[Intent]:
        judgement = await self._judge.judge(urn, [self._pipeline], self._catalogue, self.now, Known())
        self._reads[urn] = judgement.reads
        self._due[urn] = math.inf
        if error := judgement.errors.get(self._pipeline):
            if not isinstance(error, Unknowable):
                raise error
            self.verdict = error
            return []
        self.verdict = verdict = judgement.verdicts[self._pipeline]
        life = Life(self._rule, urn, self.now, self.records[urn], self._settled)
        await live(life, self._tracking, judgement, verdict, signal)

        found: list[Intent] = []
        times = [*life.due_times, judgement.flips_at, self._next_scan() if self._reads_the_clock else None]
        for finding in life.records:
            finding.revision = self._rule.revision
            finding.judged_at = self.now
            times.append(await self._follow_up(finding, found))
        self._due[urn] = min((time for time in times if time is not None), default=math.inf)
        return sorted(found, key=lambda intent: intent.step)

    async def _follow_up(self, finding: FindingRecord, found: list[Intent]) -> float | None:
        """Run its steps until none is due, adding their effects to `found`. Says when to look again."""
        while True:
            due = reconcile(finding, self._rule, self._pipeline, self._follow_ups[finding.id], {}, self.now)
            if not due.start:
                break
            for run in due.start:
                found += await self._run(finding, run)
        if due.is_settled:
            self._settled.add(finding.id)
        else:
            self._settled.discard(finding.id)
        return due.review_at

    async def _run(self, finding: FindingRecord, run: Run) -> list[Intent]:
        told = self._follow_ups[finding.id]
        step = self._pipeline.steps[run.step]
        match = await match_of(finding, run.stage, self._pipeline, self._catalogue, self.now, self.now)
        execution = Execution("rehearsal", self._pipeline.name, (match,), self._catalogue, NO_LEDGER)
        execution = about_one(execution, self._rule, run.step_key, told)
        intents = await intents_of(self._pipeline, execution, self._replies, [run.step])

        performed = [intent.effect for intent in intents if not intent.effect.withheld]
        places = [
            Place(step.connection or "", effect.channel, effect.thread, None, run.revision, run.step)
            for effect in performed
            if step.action.follows_up
        ]
        result = self._replies.get(step.result_name) if performed and step.result_name else None
        note_ending(told, run, "done", self.now, has_acted=bool(performed), places=places, result=result)
        for effect in performed:
            if "to" in effect.summary:
                effect.summary["to"] = self._recipient(effect, is_closing=execution.is_closing)
        return intents

    def _recipient(self, effect: Effect, *, is_closing: bool) -> Any:
        """A closing knows only the address, but a test names the person."""
        if not is_closing:
            self._recipients[effect.channel] = effect.summary["to"]
        return self._recipients.get(effect.channel, effect.summary["to"])

    async def _list(self) -> list[Intent]:
        listed = [each for records in self.records.values() for each in records if each.status == "open"]
        if not listed:
            return []
        pipeline = self._pipeline
        matches = [
            await match_of(each, "reminded", pipeline, self._catalogue, self.now, self.now) for each in listed
        ]
        execution = Execution("rehearsal", pipeline.name, tuple(matches), self._catalogue, NO_LEDGER, Group())
        return await intents_of(pipeline, execution, self._replies, digest_steps(pipeline))
