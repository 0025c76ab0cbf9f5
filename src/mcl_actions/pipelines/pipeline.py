"""A pipeline as delivery sees it, whichever kind of file it came from."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal

from mcl_actions.actions.action import Action, Effect, Execution
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.messages.approvers import Approve
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.filters.entity import Match, Severity
from mcl_actions.pipelines.timing import Digest, Hours, Limit
from mcl_actions.pipelines.tracking import Tracking

Mode = Literal["live", "dry_run", "disabled"]


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    action: Action
    connection: str | None
    """The connection's name, resolved again at each attempt."""
    _: KW_ONLY
    result_name: str | None = None
    """Its `as`: the name by which later steps read its result."""
    inputs: frozenset[str] = frozenset()
    """The names of the earlier results that it reads."""
    hours: Hours | None = None
    approval: "ApprovalGate | None" = None
    always: bool = False
    """Whether it runs even after a write that failed, or a step that got no approval."""

    @property
    def is_write(self) -> bool:
        """An incident is not one: it is news, which the closing follows up."""
        return self.connection == DATAHUB and not self.action.follows_up

    @property
    def is_late(self) -> bool:
        """Whether it is planned only once it is reached, on DataHub as it is then."""
        return bool(self.inputs or self.hours or self.approval)


@dataclass(frozen=True, slots=True)
class ApprovalGate:
    """A step's `approve`, with the messages that ask for it and that tell of a lapse, if there is Slack."""

    written: Approve
    request: Step | None = None
    lapse: Step | None = None


@dataclass(frozen=True, slots=True)
class Candidate:
    """What intake found: a pipeline whose conditions are true, or not yet known, for these changes."""

    pipeline: "Pipeline"
    entity: str
    changes: Sequence[Change]
    match: Match | None = None
    """As far as the event alone tells, where judging it need not wait for anything else."""
    is_certain: bool = False
    """Whether `confirm` could only agree with `match`."""


@dataclass(frozen=True, slots=True)
class Mismatch:
    """The look-ups ruled a candidate out."""

    reason: str


@dataclass(frozen=True, slots=True)
class Planned:
    step: int
    effect: Effect


def revision_of(definition: str) -> str:
    return hashlib.blake2b(definition.encode(), digest_size=8).hexdigest()


@dataclass(frozen=True, kw_only=True, eq=False)
class Pipeline(ABC):
    name: str
    definition: str
    """All that it takes to build this pipeline again, named filters included. Stored, so never a secret."""
    steps: Sequence[Step]
    description: str = ""
    formerly: Sequence[str] = ()
    """Its earlier names."""
    mode: Mode = "live"
    severity: Severity | None = None
    """As it is written. Messages leave the default unsaid."""
    wait: float = 0.0
    once_per: float | None = None
    digest: Digest | None = None
    limit: Limit = field(default_factory=Limit)
    ticket_limit: Limit = field(default_factory=Limit)
    tracking: Tracking | None = None
    """For a pipeline that keeps findings. Its `wait` is then there."""
    clock: Callable[[], float] = field(default=time.time, repr=False)
    """What `now`, `within` and `older_than` go by."""

    @cached_property
    def revision(self) -> str:
        return revision_of(self.definition)

    @cached_property
    def has_plugins(self) -> bool:
        return any(not type(step.action).__module__.startswith("mcl_actions.") for step in self.steps)

    @cached_property
    def may_write(self) -> bool:
        return self.has_plugins or any(step.connection == DATAHUB for step in self.steps)

    @property
    def is_self_contained(self) -> bool:
        """Whether it is worth trying to plan it from its event alone, before anything is stored."""
        return False

    @abstractmethod
    async def confirm(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, wait: bool = False
    ) -> Match | Mismatch:
        """Find the subject, look up what conditions and templates need, and judge what was not known.

        With `wait`, it raises `NotIngestedYet` where DataHub lacks what the event refers to.
        """

    @abstractmethod
    async def recall(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, as_now: bool = False
    ) -> Match:
        """A confirmed match again, with its look-ups but without judging it: for a digest or a late step.

        With `as_now`, what DataHub holds now is not overlaid with the event's own values.
        """

    async def narrow(self, match: Match, catalogue: Catalogue) -> list[Change]:
        """The changes that its conditions, all but `if`, do not rule out."""
        return list(match.changes)

    async def holds(self, match: Match, catalogue: Catalogue) -> bool:
        """Whether a recalled match still meets the conditions, with all its changes."""
        return True

    def lane_of(self, entity: str) -> str:
        """Executions with the same answer run in order."""
        return entity

    def groups(self, match: Match) -> Sequence[str | None]:
        """The values of `digest.by` for a match. It joins one digest for each."""
        return [None]

    @abstractmethod
    async def plan(self, execution: Execution, steps: Sequence[int] | None = None) -> list[Planned]:
        """The effects of the steps with these numbers, or else of all, in order."""
