"""A pipeline's findings over time, by the worker's own judge and life cycle, but in memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mcl_actions.actions.action import Execution, Group
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import NO_LEDGER
from mcl_actions.errors import Refused
from mcl_actions.events.event import Event
from mcl_actions.findings.judging import Judge, Known, Verdict, tracking_of
from mcl_actions.findings.life_cycle import Life, Signal, is_in_digest
from mcl_actions.findings.runs import due_steps, match_of
from mcl_actions.findings.signals import signals_in
from mcl_actions.findings.watching import Watcher
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.rehearsal import Intent, intents_of
from mcl_actions.store.findings.finding_runs import FindingRun
from mcl_actions.store.findings.findings import FindingRecord
from mcl_actions.store.findings.rules import Rule

_MOST_TIMERS = 2000


@dataclass(slots=True)
class _Told:
    steps: set[str] = field(default_factory=set)
    threads: defaultdict[str, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    """By thread and channel, the recipient as the first message named it."""


class FindingStory:
    def __init__(
        self,
        pipeline: NativePipeline,
        catalogue: Catalogue,
        now: float,
        replies: Mapping[str, Any] | None = None,
    ) -> None:
        self.now = now
        self.records: defaultdict[str, list[FindingRecord]] = defaultdict(list)
        self.verdict: Verdict | None = None
        """The latest."""
        self._pipeline = pipeline = replace(pipeline, mode="live", clock=lambda: self.now)
        self._catalogue, self._replies = catalogue, replies or {}
        self._rule = Rule("", 0, pipeline.name, False, pipeline.revision, "active", now)
        self._judge, self.watcher = Judge([pipeline]), Watcher(Router([pipeline]), [pipeline])
        self._due: dict[str, float] = {}
        self._told: defaultdict[str, _Told] = defaultdict(_Told)
        self._results: dict[str, Any] = {}
        self._digest = tracking_of(pipeline).digest
        self._digest_at = self._digest.closes_after(now) if self._digest else float("inf")

    async def take(self, events: Sequence[Event], subject: str | None = None) -> list[Intent]:
        """A rule judges `subject`, or else the entities that the events name."""
        found: list[Intent] = []
        if tracking_of(self._pipeline).must:
            for urn in [subject] if subject else dict.fromkeys(event.urn for event in events):
                found += await self._review(urn)
            return found
        for event in events:
            for candidate in self.watcher.route(event)[1]:
                signals = await signals_in(self._pipeline, event.dump(), candidate.changes, self._catalogue)
                if not isinstance(signals, Mismatch):
                    for signal in signals[1]:
                        found += await self._review(signals[0].entity.urn, signal)
        for urn in {event.urn for event in events} & self.records.keys():
            found += await self._review(urn)
        return found

    async def wait(self, seconds: float) -> list[Intent]:
        end, found = self.now + seconds, []
        for _ in range(_MOST_TIMERS):
            self.now = min(end, self._digest_at, *self._due.values())
            due = [urn for urn, at in self._due.items() if at <= self.now]
            for urn in due:
                found += await self._review(urn)
            if self._digest and self._digest_at <= self.now:
                self._digest_at = self._digest.closes_after(self.now)
                found += await self._list()
            if self.now == end:
                return found
        raise Refused(f"more than {_MOST_TIMERS:,} things come due in that time")

    async def _review(self, urn: str, signal: Signal | None = None) -> list[Intent]:
        judgement = await self._judge.judge(urn, [self._pipeline], self._catalogue, self.now, Known())
        self._due.pop(urn, None)
        if self._pipeline not in judgement.verdicts:
            raise Refused(judgement.errors.get(self._pipeline, "the rule could not tell"))
        self.verdict = judgement.verdicts[self._pipeline]
        life = Life(self._rule, self._pipeline, urn, self.now, self.records[urn])
        life.judged(self.verdict, signal)
        life.follow_up()
        if due_times := [*life.due_times, *filter(None, [judgement.flips_at])]:
            self._due[urn] = min(due_times)
        # How the steps of one moment are shared among executions is no concern of a test's author.
        found = [intent for run in life.runs for intent in await self._plan(run)]
        return sorted(found, key=lambda each: each.step)

    async def _plan(self, run: FindingRun) -> list[Intent]:
        record = run.record
        assert record is not None
        told = self._told[record.id]
        due = due_steps(self._pipeline, run, told.steps)
        match = await match_of(record, run, due, self._catalogue, self.now)
        execution = Execution(
            "rehearsal", due.name, (match,), self._catalogue, NO_LEDGER, threads=told.threads
        )
        found = await intents_of(due, execution, self._replies, self._results)
        if run.stage == "closed":
            return list(_once_a_thread(found, told))
        for each in (each for each in found if not each.effect.withheld):
            told.steps.add(due.step_keys[each.step])
            told.threads[each.effect.thread].setdefault(each.effect.channel, each.effect.summary.get("to"))
        return found

    async def _list(self) -> list[Intent]:
        steps = [number for number, step in enumerate(self._pipeline.steps) if is_in_digest(step)]
        listed = [each for records in self.records.values() for each in records if each.status == "open"]
        if not (steps and listed):
            return []
        run = FindingRun(stage="reminded", revision=self._rule.revision, steps=steps, at=self.now)
        due = due_steps(self._pipeline, run)
        matches = tuple([await match_of(each, run, due, self._catalogue, self.now) for each in listed])
        execution = Execution("rehearsal", due.name, matches, self._catalogue, NO_LEDGER, Group())
        return await intents_of(due, execution, self._replies, {})


def _once_a_thread(closings: Sequence[Intent], told: _Told) -> Iterator[Intent]:
    """Steps may share a thread. The worker finds it closed by the first of them, and sends no more."""
    seen = set()
    for each in closings:
        effect = each.effect
        if effect.thread:
            if (place := (each.connection, effect.thread, effect.channel)) in seen:
                continue
            seen.add(place)
            if to := told.threads[effect.thread].get(effect.channel):
                effect = replace(effect, summary=effect.summary | {"to": to})
        yield replace(each, effect=effect)
