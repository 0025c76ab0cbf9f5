"""The interface of every action, built in or not: what it plans from, and what it performs."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypedDict

from pydantic import BaseModel

from mcl_actions.actions.connection import Limits
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import Ledger
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.events.event import Provenance
from mcl_actions.filters.entity import Entity, Finding, Match, Severity


@dataclass(frozen=True, slots=True)
class Group:
    """Which share of a digest this is. `value` is None without `by`, and for events that lack the field."""

    by: str | None = None
    value: str | None = None
    gaps: Sequence[str] = ()
    """For a list of findings or a score: what it may lack, in sentences."""


class ScoreRow(TypedDict):
    """Of a report: one rule, or one group over all rules."""

    name: str
    pipeline: str | None
    group: str | None
    passing: int
    failing: int
    waived: int
    percent: float | None
    change: float | None
    """In points, since the last report. None if that lacked the row."""


class Told(NamedTuple):
    """An earlier effect of the same step for the same finding."""

    channel: str
    thread: str
    is_open: bool
    """Whether the last word there is that the finding is open."""


@dataclass(frozen=True, slots=True)
class Execution:
    """One pipeline firing: on one event, on all the events of a digest, or on a stage of a finding."""

    id: str
    pipeline: str
    matches: tuple[Match, ...]
    catalogue: Catalogue
    ledger: Ledger
    digest: Group | None = None
    steps: Mapping[str, Any] = field(default_factory=dict)
    """The results of earlier steps, by their `as`."""
    told: Sequence[Told] = ()
    """Where the step has told of its finding before. At a closing, where that must go."""
    findings_url: str | None = None
    """Where the console lists the pipeline's findings."""
    severity: Severity | None = None
    """The pipeline's, if it has one written."""
    report: Literal["score", "findings"] | None = None
    score: Sequence[ScoreRow] = ()
    """The rows of a report of the score, whose one match is about nothing."""

    @property
    def is_closing(self) -> bool:
        """Whether a step tells of the end of a finding that it told of. A step of `on_close` does not."""
        return bool(self.told) and self.finding is not None and self.finding.stage == "closed"

    @property
    def finding(self) -> Finding | None:
        """With one, there may be no changes. In a digest, each match has its own."""
        return self.matches[0].finding if self.digest is None else None

    @property
    def entity(self) -> Entity:
        return self.matches[0].entity

    @property
    def event(self) -> Provenance:
        return self.matches[0].event

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for match in self.matches for change in match.changes)

    def to_json(self) -> dict[str, Any]:
        """A webhook's `data`, but for the effect's id."""
        if self.report:
            return {"pipeline": self.pipeline, "rows": list(self.score or map(_as_row, self.matches))}
        if self.digest is None:
            return {"pipeline": self.pipeline, **self.matches[0].to_json()}
        events = [
            {"id": f"{self.id}-{number}", "pipeline": self.pipeline, **match.to_json()}
            for number, match in enumerate(self.matches, 1)
        ]
        return {"pipeline": self.pipeline, "count": len(events), "events": events}


def _as_row(match: Match) -> dict[str, Any]:
    assert match.finding is not None
    changes = [change.to_json() for change in match.changes]
    return match.finding.to_json() | {
        "pipeline": match.finding.pipeline,
        "entity": match.entity.to_json(),
        "changes": changes,
    }


@dataclass(frozen=True, slots=True)
class Effect:
    """One message to one recipient, or one write to one target. It is stored before it is performed."""

    payload: dict[str, Any]
    """All that `perform` needs, as JSON. Never a secret."""
    summary: dict[str, Any] = field(default_factory=dict)
    """What it does, briefly and in the step's own words: history shows it and `expect` compares with it."""
    channel: str = ""
    """The recipient within the connection, where each is paced and kept in order on its own."""
    foldable: bool = False
    """Whether `Action.fold` may merge it with others that pile up for its channel."""
    writes_to: str | None = None
    """The entity that it changes, which counts against the pipeline's `limit`."""
    withheld: str | None = None
    """Why there is nothing to send, if planning can tell. It is stored as skipped, and never performed."""
    thread: str = ""
    """Names something that several effects of a pipeline build on, such as a ticket or a chat thread.

    Those with the same `channel` are performed one at a time, and each gets `Attempt.earlier`.
    """


Checkpoint = Callable[[], Awaitable[None]]
"""Ends the attempt, to be made again or not, if its work has been muted or called off since it began."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at one effect."""

    id: str
    """The same on every try, so that a receiver can drop repeats."""
    payload: dict[str, Any]
    pipeline: str
    execution_id: str
    received_at: float
    """When the event was taken in, in Unix seconds."""
    client: Any = None
    """The step's open connection, if the action has a `connection_kind`."""
    is_repeat: bool = False
    """Whether an earlier try may have reached the service, though no success was recorded."""
    earlier: Mapping[str, Any] | None = None
    """The latest result in the effect's `thread`."""
    finding: str | None = None
    """The id of the finding whose step it is."""
    stage: str | None = None
    original_name: str | None = None
    """The pipeline's first name, for an id that must stay the same when it is renamed."""
    checkpoint: Checkpoint | None = None
    """For an action that reads for a while before it changes anything."""


@dataclass(frozen=True, slots=True)
class Performed:
    """What `perform` returns when it has both a reply for history and a result for later steps."""

    reply: str
    result: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Withheld:
    """What `perform` returns when it rightly did nothing."""

    reason: str


Reply = str | Mapping[str, Any] | Performed | Withheld | None


class Action(BaseModel):
    """A step of a pipeline. Its fields are the step's keys, and its name is the class's name in snake case.

    `plan` and `perform` may each be plain or `async`; a plain one runs in a thread. `perform` makes one
    attempt and raises `Unavailable`, `Misconfigured` or `Refused` to say what should happen next.
    """

    model_config = YAML_MAP

    shorthand: ClassVar[str | None] = None
    """The field that a bare value fills, as in `add_tag: pii`."""
    connection_kind: ClassVar[str | None] = None
    """The kind of connection that it needs. A step then takes `via`, which is not a field of the action."""
    looks_up: ClassVar[frozenset[str]] = frozenset()
    """The looked-up fields of `execution.entity` that `plan` reads, beside those of its templates."""
    limits: ClassVar[Limits] = Limits()
    """For an action with no connection; a connection brings its own."""
    follows_up: ClassVar[bool] = False
    """Whether a step that ran for a finding is planned again when it closes, with the stage `closed`."""
    people_can_close: ClassVar[bool] = False
    """Whether people can close what it opens. It is then planned again at each relapse, however brief."""
    result_fields: ClassVar[tuple[str, ...] | None] = None
    """The keys of its result that later steps may read, which are then checked at load. None for any."""

    @property
    def takes_back(self) -> bool:
        """Whether all that it can do is to remove what we wrote ourselves."""
        return False

    def plan(self, execution: Execution) -> Iterable[Effect] | Awaitable[Iterable[Effect]]:
        """Decide what to do, reading only. By default: one effect, with the JSON that a webhook gets."""
        return [Effect(execution.to_json())]

    @abstractmethod
    def perform(self, attempt: Attempt) -> Reply | Awaitable[Reply]:
        """Do one effect. Text that it returns is kept in history; a map is its result, for later steps."""

    def fold(self, payloads: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """One payload that stands for several foldable ones, given oldest first.

        Each has its thread's latest result under `earlier`.
        """
        raise NotImplementedError
