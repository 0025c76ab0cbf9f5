"""A finding's life: what a verdict makes of it, and which of its steps are then due. It does no I/O."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.messages.message import Message
from mcl_actions.actions.tickets.step import Ticket
from mcl_actions.changes.change import Change
from mcl_actions.events.event import Provenance
from mcl_actions.findings.judging import Verdict
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.store import ids
from mcl_actions.store.findings.finding_runs import FindingRun
from mcl_actions.store.findings.findings import RELAPSE_WITHIN, FindingRecord, Stage, StepRun
from mcl_actions.store.findings.rules import Rule

FLAPPING_FROM = 2
"""After this many relapses, a closing is told only once it has held for `CALM`."""
CALM = 3600.0

_ROUNDING = 0.001
_REASONS = {"passing": "fixed", "out_of_scope": "out_of_scope", "deleted": "deleted"}


@dataclass(frozen=True, slots=True)
class Signal:
    """Changes that matched `when` or `until`, all with the same identity."""

    opens: bool
    identity: str
    changes: Sequence[Change]
    event: Provenance
    result_time_ms: int | None = None


def is_in_digest(step: NativeStep) -> bool:
    """With `digest`, these get the list. The rest act on one finding, or at its own times."""
    acts_on_one = step.connection == DATAHUB or isinstance(step.action, Ticket)
    return not (acts_on_one or step.after or step.every or step.is_on_close)


def _can_be_summarised(step: NativeStep) -> bool:
    return isinstance(step.action, Message) and not (step.inputs or step.result_name)


@dataclass(slots=True)
class Life:
    """One rule's findings on one entity, at one moment."""

    rule: Rule
    pipeline: NativePipeline | None
    """None for a removed rule that can no longer be loaded."""
    entity: str
    now: float
    records: list[FindingRecord]
    cohort: float | None = None
    runs: list[FindingRun] = field(default_factory=list)
    due_times: list[float] = field(default_factory=list)

    def judged(self, verdict: Verdict, signal: Signal | None = None) -> None:
        is_rule = self._is_rule
        if is_rule and verdict.outcome == "failing":
            self._failing("")
        elif signal and signal.opens:
            _note(self._failing(signal.identity), signal)
        for record in [each for each in self.records if each.status != "closed"]:
            if bool(record.identity) == is_rule:
                self._close(record, "rule_removed")
            elif signal and not signal.opens and signal.identity == record.identity:
                _note(record, signal)
                self._close(record, "fixed")
            elif verdict.outcome != "failing" and (is_rule or record.was_covered):
                record.changes = []
                self._close(record, _REASONS[verdict.outcome])
            else:
                # `when` may be about the very change that takes an entity out of `where`, or deletes it.
                record.was_covered |= verdict.outcome == "failing"
                record.failing = list(verdict.failing)
                self._stay(record, verdict)

    def removed(self) -> None:
        for record in [each for each in self.records if each.status != "closed"]:
            record.changes = []
            self._close(record, "rule_removed")

    def follow_up(self, muted_until: float | None = None) -> None:
        """Only ever right after a verdict. A mute puts off all but the closings."""
        for record in self.records:
            if record.status == "closed" and record.is_announced:
                self._announce_closing(record)
            elif record.status == "open" and muted_until:
                record.cohort = None
                self.due_times.append(muted_until)
            elif record.status == "open":
                self._run_due_steps(record)

    @property
    def _is_rule(self) -> bool:
        return bool(self.pipeline and self.pipeline.tracking and self.pipeline.tracking.must)

    def _failing(self, identity: str) -> FindingRecord:
        alike = (each for each in self.records if each.identity == identity)
        record = max(alike, key=lambda each: each.failing_since, default=None)
        if record and record.status != "closed":
            return record
        if record and (record.is_announced or self.now - (record.closed_at or 0) < RELAPSE_WITHIN):
            record.failing_since, record.was_covered = self.now, False
            record.status = "pending"
            return record
        rule, since = self.rule, self.cohort or self.now
        record = FindingRecord(
            id=ids.digest_of(rule.stream, self.entity, identity, repr(self.now)).hex(),
            **dict[str, Any](
                scope=rule.scope, pipeline=rule.pipeline, rule=rule.number, dry_run=rule.dry_run
            ),
            entity=self.entity,
            identity=identity,
            failing_since=since,
            cohort=self.cohort,
        )
        self.records.append(record)
        return record

    def _stay(self, record: FindingRecord, verdict: Verdict) -> None:
        assert self.pipeline and self.pipeline.tracking
        now, opens_at = self.now, record.failing_since + self.pipeline.tracking.wait
        waivers = [each for each in (record.personal_waiver, verdict.waiver) if each and each["until"] > now]
        if waivers:
            waiver = max(waivers, key=lambda each: each["until"])
            record.waive(waiver, now)
            self.due_times.append(waiver["until"])
            return
        was_waived, record.waiver = record.status == "waived", None
        has_opened = record.opened_at is not None and record.closed_at is None
        if now < opens_at and not has_opened:
            record.become("pending", now)
            self.due_times.append(opens_at)
            return
        if record.opened_at is None:
            record.opened_at = now if was_waived else opens_at
        is_relapse = record.closed_at is not None
        record.relapses += is_relapse
        record.closed_at = record.reason = None
        record.become("open", now, "the waiver ended" if was_waived else "a relapse" * is_relapse)

    def _close(self, record: FindingRecord, reason: str) -> None:
        if record.status != "pending":
            record.close(reason, self.now)
        elif record.closed_at is None:
            self.records.remove(record)  # It was mended within `wait`, so it never was a finding.
        else:
            record.become("closed", self.now, "mended again within `wait`")

    def _run_due_steps(self, record: FindingRecord) -> None:
        pipeline = self.pipeline
        assert pipeline and pipeline.tracking and record.opened_at is not None
        record.is_announced = True
        shared: defaultdict[tuple[Stage, float], list[int]] = defaultdict(list)
        own: defaultdict[tuple[bool, Stage], list[int]] = defaultdict(list)
        has_ticket = False
        for number, (key, step) in enumerate(zip(pipeline.step_keys, pipeline.steps, strict=True)):
            if step.is_on_close or (pipeline.tracking.digest and is_in_digest(step)):
                continue
            last = record.ran.get(key)
            if (due_at := self._due_since(step, record.opened_at, last)) is None:
                continue
            follows_up = step.action.follows_up
            record.ran[key] = StepRun(
                at=self.now, revision=pipeline.revision, step=number, follows_up=follows_up
            )
            stage: Stage = "reminded" if last else "opened"
            if record.cohort and _can_be_summarised(step):
                shared[stage, due_at].append(number)
                continue
            # A ticket may be held for its limit, so it runs last, with the steps that may need its result.
            has_ticket |= isinstance(step.action, Ticket)
            own[has_ticket and bool(step.inputs or isinstance(step.action, Ticket)), stage].append(number)
        for (_, stage), steps in sorted(own.items()):
            self._run(record, FindingRun(stage=stage, revision=pipeline.revision, steps=steps, at=self.now))
        for (stage, due_at), steps in shared.items():
            summary = FindingRun(stage=stage, revision=pipeline.revision, steps=steps, at=due_at)
            self.runs.append(replace(summary, rule=record.rule, cohort=record.cohort))

    def _due_since(self, step: NativeStep, opened_at: float, last: StepRun | None) -> float | None:
        """Its times count from the opening, so that neither an edit nor a late run shifts them."""
        first, now = opened_at + step.after, self.now + _ROUNDING
        if now < first:
            self.due_times.append(first)
            return None
        latest = first + (now - first) // step.every * step.every if step.every else first
        if step.every:
            self.due_times.append(latest + step.every)
        return latest if last is None or (latest > first and last["at"] + _ROUNDING < latest) else None

    def _announce_closing(self, record: FindingRecord) -> None:
        """Each step follows up under the revision by which it last ran, in case an edit has moved it."""
        assert record.closed_at is not None
        if (
            record.relapses >= FLAPPING_FROM
            and record.reason == "fixed"
            and self.now < record.closed_at + CALM
        ):
            self.due_times.append(record.closed_at + CALM)
            return
        runs: dict[str, FindingRun] = {}

        def under(revision: str) -> FindingRun:
            return runs.setdefault(
                revision, FindingRun(stage="closed", revision=revision, steps=[], at=self.now)
            )

        for key, ran in record.ran.items():
            if ran["follows_up"]:
                under(ran["revision"]).steps.append(ran["step"])
                under(ran["revision"]).follow_ups[key] = ran["step"]
        for number, step in enumerate(self.pipeline.steps if self.pipeline else ()):
            if step.is_on_close:
                under(self.rule.revision).steps.append(number)
        record.is_announced, record.ran = False, {}
        for run in runs.values():
            self._run(record, run)

    def _run(self, record: FindingRecord, run: FindingRun) -> None:
        record.runs += 1
        run.finding = orjson.loads(record.dump()) | {"timeline": [], "ran": {}}
        self.runs.append(run)


def _note(record: FindingRecord, signal: Signal) -> None:
    event = signal.event
    record.changes = [change.to_json() for change in signal.changes]
    record.event = {
        "actor": event.actor,
        "origin": event.origin,
        "run_id": event.run_id,
        "aspect": event.aspect,
    }
