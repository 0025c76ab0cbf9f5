"""A finding's life: what a verdict makes of it. It does no I/O, and starts no step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mcl_actions.changes.change import Change
from mcl_actions.events.event import Provenance
from mcl_actions.filters.entity import FailingCondition
from mcl_actions.findings.verdicts import Verdict
from mcl_actions.pipelines.tracking import Tracking
from mcl_actions.store import ids
from mcl_actions.store.findings.record import RELAPSE_WITHIN, FindingRecord
from mcl_actions.store.findings.rules import Rule

_REASONS = {"passing": "fixed", "out_of_scope": "out_of_scope", "deleted": "deleted"}


@dataclass(frozen=True, slots=True)
class Signal:
    """Changes that matched `when` or `until`, all with the same identity."""

    opens: bool
    identity: str
    changes: Sequence[Change]
    event: Provenance
    result_time_ms: int | None = None


@dataclass(slots=True)
class Life:
    """One rule's findings on one entity, at one moment."""

    rule: Rule
    entity: str
    now: float
    records: list[FindingRecord]
    settled: Collection[str] = ()
    """The ids of those of them that are closed, with nothing left to tell."""
    run_id: str | None = None
    """The ingestion run that called for this verdict, if one did."""
    due_times: list[float] = field(default_factory=list)
    """When the entity must be judged again, because a `wait` or a waiver ends."""

    def signalled(self, signal: Signal) -> None:
        """Before the verdict, which decides whether a finding that this begins is pending, open or waived."""
        if signal.opens:
            _note(self._failing(signal.identity, self.now), signal)
            return
        for record in self._unclosed():
            if record.identity == signal.identity:
                _note(record, signal)
                self._close(record, "fixed")

    def judged(
        self, tracking: Tracking, verdict: Verdict, since: float, orphaned: Collection[str] = ()
    ) -> None:
        """A new finding fails from `since`. `orphaned` are those whose check or column is gone."""
        is_rule = bool(tracking.must)
        is_failing = verdict.outcome == "failing"
        if is_rule and is_failing:
            self._note_run(self._failing("", since))
        for record in self._unclosed():
            was_edited = self._was_edited(record, tracking)
            record.conditions = tracking.conditions
            record.severity = self.rule.severity
            if bool(record.identity) == is_rule:  # An edit has swapped `must` and `until`.
                self._end(record, "rule_changed")
            elif record.id in orphaned:
                self._end(record, "deleted")
            # `when` may be about the very change that takes an entity out of `where`, or deletes it.
            elif not is_failing and (is_rule or record.was_covered):
                is_by_the_edit = was_edited and verdict.outcome != "deleted"
                self._end(record, "rule_changed" if is_by_the_edit else _REASONS[verdict.outcome])
            else:
                if was_edited and not _conditions_in(verdict.failing) <= _conditions_in(record.failing):
                    record.personal_waiver = None  # It was given for something else.
                record.was_covered |= is_failing
                record.failing = list(verdict.failing)
                self._stay(record, verdict, tracking.wait)

    def removed(self) -> None:
        for record in self._unclosed():
            self._end(record, "rule_removed")

    def _was_edited(self, record: FindingRecord, tracking: Tracking) -> bool:
        """Whether the rule's conditions have changed since it was last judged."""
        return record.revision not in ("", self.rule.revision) and record.conditions != tracking.conditions

    def _note_run(self, record: FindingRecord) -> None:
        is_failing_anew = not record.was_covered
        if is_failing_anew:
            record.event = {"origin": "ingestion", "run_id": self.run_id} if self.run_id else {}

    def _unclosed(self) -> list[FindingRecord]:
        return [record for record in self.records if record.status != "closed"]

    def _failing(self, identity: str, since: float) -> FindingRecord:
        """The finding that there is, the one that relapses, or a new one."""
        alike = (each for each in self.records if each.identity == identity)
        record = max(alike, key=lambda each: each.failing_since, default=None)
        if record and record.status != "closed":
            return record
        if record and (record.id not in self.settled or self.now - (record.closed_at or 0) < RELAPSE_WITHIN):
            record.status = "pending"
            record.failing_since = max(since, record.closed_at or 0)
            record.was_covered = False
            return record
        record = FindingRecord(
            id=ids.digest_of(self.rule.stream, self.entity, identity, repr(self.now)).hex(),
            scope=self.rule.scope,
            pipeline=self.rule.pipeline,
            rule=self.rule.number,
            dry_run=self.rule.dry_run,
            entity=self.entity,
            identity=identity,
            failing_since=since,
        )
        self.records.append(record)
        return record

    def _stay(self, record: FindingRecord, verdict: Verdict, wait: float) -> None:
        now = self.now
        record.file_waiver = verdict.waiver
        if waiver := record.apply_waivers(now):
            self.due_times.append(waiver.until)
            return

        was_waived = record.status == "waived"
        has_opened = record.opened_at is not None and record.closed_at is None
        opens_at = record.failing_since + wait
        if now < opens_at and not has_opened:
            record.become("pending", now)
            self.due_times.append(opens_at)
            return

        if record.opened_at is None:
            record.opened_at = now if was_waived else opens_at
        note = "the waiver ended" if was_waived else ""
        if record.relapse(now):
            note = "a relapse"
        record.become("open", now, note)

    def _end(self, record: FindingRecord, reason: str) -> None:
        """A closing that no change of the `until` kind is behind."""
        record.changes = []
        self._close(record, reason)

    def _close(self, record: FindingRecord, reason: str) -> None:
        if record.status != "pending":
            record.close(reason, self.now)
        elif record.closed_at is None:
            self.records.remove(record)  # It was mended within `wait`, so it never was a finding.
        else:
            record.become("closed", self.now, "mended again within `wait`")


def _conditions_in(failing: Sequence[FailingCondition]) -> set[str]:
    return {each.condition for each in failing}


def _note(record: FindingRecord, signal: Signal) -> None:
    event = signal.event
    record.changes = [change.to_json() for change in signal.changes]
    record.event = {
        "actor": event.actor,
        "origin": event.origin,
        "run_id": event.run_id,
        "aspect": event.aspect,
    }
