"""A finding: what is wrong with an entity, from when it is seen until it is mended."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from mcl_actions.filters.entity import FailingCondition, Severity

FindingStatus = Literal["pending", "open", "waived", "closed"]
UNCLOSED: tuple[FindingStatus, ...] = ("pending", "open", "waived")

BY_AN_EDIT = ("rule_changed", "rule_removed")
"""The reasons for a closing that say nothing about the entity."""
RELAPSE_WITHIN = 86400.0
FLAPPING_FROM = 2
"""After this many relapses, a closing is told only once it has held for `CALM`."""
CALM = 3600.0
_LONGEST_TIMELINE = 50


class Waiver(msgspec.Struct, frozen=True):
    reason: str
    until: float
    by: str | None
    """None for one from the pipeline's file."""

    @property
    def last_day(self) -> str:
        """In UTC. A waiver through a day ends as the next one begins."""
        return f"{datetime.fromtimestamp(self.until - 1, UTC):%Y-%m-%d}"


class Moment(msgspec.Struct, frozen=True):
    at: float
    status: FindingStatus
    note: str
    by: str | None = None
    """The person who brought it about, if one did."""


class FindingRecord(msgspec.Struct, kw_only=True):
    """Stored as JSON, so its fields are a format."""

    id: str
    scope: str
    pipeline: str
    rule: int
    dry_run: bool
    entity: str
    identity: str = ""
    """For `until`, what pairs the opening change with the closing one. Empty for a rule's finding."""
    status: FindingStatus = "pending"
    failing_since: float
    opened_at: float | None = None
    reopened_at: float | None = None
    closed_at: float | None = None
    """A relapse that is still within `wait` keeps it."""
    reason: str | None = None
    failing: list[FailingCondition] = msgspec.field(default_factory=list)
    changes: list[dict[str, Any]] = msgspec.field(default_factory=list)
    """For `until`: the latest changes that opened or closed it."""
    event: dict[str, Any] = msgspec.field(default_factory=dict)
    """Their `actor`, `origin`, `run_id` and `aspect`. For a rule, the ingestion run after which it failed."""
    was_covered: bool = False
    """Whether the entity, as it then was, has been seen to exist and pass `where`."""
    parts_seen: list[str] = msgspec.field(default_factory=list)
    """For `until`: the fields that it is paired on whose check, tag or column has been seen to exist."""
    waiver: Waiver | None = None
    """The one in force."""
    personal_waiver: Waiver | None = None
    file_waiver: Waiver | None = None
    """As of the last verdict."""
    relapses: int = 0
    episode: int = 0
    """How many of its closings held long enough to be acted on. Steps start afresh in each episode."""
    revision: str = ""
    """Of the rule by which it was last judged."""
    conditions: str = ""
    """A hash of what that revision asks, and of whom."""
    severity: Severity = "major"
    judged_at: float = 0.0
    """The last verdict that changed it or was asked for. No step runs that came due after this."""
    owners: list[str] = msgspec.field(default_factory=list)
    domain: list[str] = msgspec.field(default_factory=list)
    timeline: list[Moment] = msgspec.field(default_factory=list)

    @staticmethod
    def load(stored: bytes) -> "FindingRecord":
        return _DECODER.decode(stored)

    def dump(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def since(self) -> float:
        """What its age counts from."""
        return self.failing_since if self.opened_at is None else self.opened_at

    @property
    def closing_at(self) -> float | None:
        """When its closing is to be acted on."""
        if self.closed_at is None:
            return None
        is_flapping = self.relapses >= FLAPPING_FROM and self.reason != "rule_removed"
        return self.closed_at + CALM if is_flapping else self.closed_at

    def become(self, status: FindingStatus, now: float, note: str = "", by: str | None = None) -> None:
        self.status = status
        if not self.timeline or status != self.timeline[-1].status:
            self._note(Moment(now, status, note, by))

    def _note(self, moment: Moment) -> None:
        self.timeline.append(moment)
        del self.timeline[1:-_LONGEST_TIMELINE]

    def close(self, reason: str, now: float, note: str = "", by: str | None = None) -> None:
        self.reason = reason
        self.closed_at = now
        self.waiver = None
        self.become("closed", now, note or reason.replace("_", " "), by)

    def apply_waivers(self, now: float) -> Waiver | None:
        """Put the one in force that lasts longest, if any still lasts."""
        lasting = [each for each in (self.personal_waiver, self.file_waiver) if each and each.until > now]
        longest = max(lasting, key=lambda each: each.until, default=None)
        if longest:
            self.relapse(now)
            if (self.status, self.waiver) != ("waived", longest):
                self._note(Moment(now, "waived", f"through {longest.last_day}: {longest.reason}", longest.by))
            self.status = "waived"
        self.waiver = longest
        return longest

    def unwaive(self, who: str, now: float) -> None:
        """Take a person's waiver back. One that had never opened starts its `wait` afresh."""
        self.personal_waiver = None
        if self.apply_waivers(now):
            return
        if self.opened_at is None:
            self.failing_since = now
        self.become("pending" if self.opened_at is None else "open", now, "the waiver was taken back", who)

    def relapse(self, now: float) -> bool:
        """Take back its closing. False if it had none."""
        if self.closing_at is None:
            return False
        if now >= self.closing_at:
            self.episode += 1
        self.relapses += 1
        self.reopened_at = now
        self.closed_at = None
        self.reason = None
        return True


_DECODER = msgspec.json.Decoder(FindingRecord)
