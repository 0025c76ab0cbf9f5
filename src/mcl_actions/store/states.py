"""The states of executions and effects, and every move between them that is allowed.

`lanes.py` builds each statement that changes a state, and refuses a move that is not listed here.
"""

from collections.abc import Mapping
from enum import StrEnum


class Status(StrEnum):
    """What people see. Several states share one."""

    WAITING = "waiting"
    RUNNING = "running"
    RETRYING = "retrying"
    HELD = "held"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"
    DISCARDED = "discarded"


UNFINISHED = (Status.WAITING, Status.RUNNING, Status.RETRYING, Status.HELD)
CLOSED = (Status.DONE, Status.SKIPPED, Status.DISCARDED)
"""Nobody need look at these again, so they are pruned in time. A failure stays until it is dealt with."""


class ExecutionKind(StrEnum):
    """What an execution is about, which decides how it is planned."""

    EVENT = "event"
    DIGEST = "digest"
    SIGNAL = "signal"
    """An event that opens or closes a finding, by `when` or `until`."""
    FOLLOW_UP = "follow_up"
    """One step, for one finding."""
    REPORT = "report"
    """The score or a list of findings: from a `report`, or from the `digest` of a rule."""
    PUBLISH = "publish"
    """A write of verdicts to DataHub's test results."""
    UNDECODABLE = "undecodable"
    """A message that could not be decoded."""


KINDS_OF_MANY = (ExecutionKind.DIGEST, ExecutionKind.REPORT)
"""These are about no single entity."""


class Purpose(StrEnum):
    """Of an effect. An execution waits only for those that do its steps."""

    STEP = "step"
    APPROVAL_REQUEST = "approval_request"
    APPROVAL_LAPSE = "approval_lapse"


class State(StrEnum):
    status: Status
    is_finished: bool

    def __new__(cls, value: str, status: Status = Status.WAITING) -> "State":
        member = str.__new__(cls, value)
        member._value_ = value
        member.status = status
        member.is_finished = status not in UNFINISHED
        return member


class ExecutionState(State):
    QUEUED = "queued"
    """Behind an earlier execution of its lane."""
    READY = "ready"
    """First in its lane, and to be planned once it is due."""
    PLANNING = "planning", Status.RUNNING
    REPLANNING = "replanning", Status.RETRYING
    """Planning failed, and is tried again once it is due."""
    SENDING = "sending", Status.RUNNING
    RETRYING = "retrying", Status.RETRYING
    """Sending, and one of its effects is to be tried again."""
    DRAINING = "draining", Status.RUNNING
    """Only chat messages are left. Their channels keep them in order, so the lane has gone on."""
    DRAINING_RETRYING = "draining_retrying", Status.RETRYING
    PARKED = "parked"
    """Between two steps, until a time or a call. The lane has gone on."""
    GATHERED = "gathered"
    """A member of a digest, with which it ends."""
    HELD = "held", Status.HELD
    """Until a person releases it."""
    SUSPENDED = "suspended", Status.HELD
    """Until its pipeline runs again."""
    DONE = "done", Status.DONE
    SKIPPED = "skipped", Status.SKIPPED
    FAILED = "failed", Status.FAILED
    DISCARDED = "discarded", Status.DISCARDED


class EffectState(State):
    BLOCKED = "blocked"
    """Behind an earlier step, or its execution is not sending."""
    QUEUED = "queued"
    """Behind an earlier effect for its channel."""
    READY = "ready"
    RUNNING = "running", Status.RUNNING
    THROTTLED = "throttled", Status.RETRYING
    """The destination asked for a pause. It is not down, so later steps still wait."""
    RETRYING = "retrying", Status.RETRYING
    POSTPONED = "postponed"
    """Until its step's hours begin, or a mute ends. Its channel goes on meanwhile."""
    DONE = "done", Status.DONE
    SKIPPED = "skipped", Status.SKIPPED
    DECLINED = "declined", Status.SKIPPED
    """Its request for approval was rejected, expired or lapsed."""
    STOPPED = "stopped", Status.SKIPPED
    """An earlier step was declined, or an earlier write failed."""
    FAILED = "failed", Status.FAILED
    DISCARDED = "discarded", Status.DISCARDED


UNDER_WAY = (
    ExecutionState.SENDING,
    ExecutionState.RETRYING,
    ExecutionState.DRAINING,
    ExecutionState.DRAINING_RETRYING,
)
"""An execution's effects are performed only in these states."""
LANE_HEAD = (
    ExecutionState.READY,
    ExecutionState.PLANNING,
    ExecutionState.REPLANNING,
    ExecutionState.SENDING,
    ExecutionState.RETRYING,
    ExecutionState.HELD,
)
"""A lane has at most one execution in these states."""
WAITING_TO_BE_SENT = (
    EffectState.QUEUED,
    EffectState.READY,
    EffectState.THROTTLED,
    EffectState.RETRYING,
    EffectState.POSTPONED,
)


def _moves(states: type[State], **targets: str) -> Mapping[State, tuple[State, ...]]:
    return {states(source): tuple(map(states, names.split())) for source, names in targets.items()}


EXECUTION_MOVES = _moves(
    ExecutionState,
    queued="ready planning sending draining failed suspended discarded",
    ready="planning queued suspended discarded",
    planning="sending ready queued replanning parked gathered held done skipped failed suspended discarded",
    replanning="planning suspended discarded",
    sending="sending retrying draining draining_retrying ready done skipped failed suspended discarded",
    retrying="sending retrying draining draining_retrying ready done skipped failed suspended discarded",
    draining="draining draining_retrying done skipped failed suspended discarded",
    draining_retrying="draining draining_retrying done skipped failed suspended discarded",
    parked="queued done suspended discarded",
    gathered="done skipped discarded",
    held="queued discarded",
    suspended="queued discarded",
    done="",
    skipped="queued gathered",
    failed="queued discarded",
    discarded="queued gathered",
)

EFFECT_MOVES = _moves(
    EffectState,
    blocked="queued ready stopped discarded",
    queued="ready running blocked discarded",
    ready="running retrying blocked discarded",
    running="done skipped failed throttled retrying postponed ready queued discarded",
    throttled="running blocked discarded",
    retrying="running blocked discarded",
    postponed="queued ready blocked discarded",
    done="",
    skipped="",
    declined="",
    stopped="blocked",
    failed="blocked discarded",
    discarded="blocked done skipped failed",  # It may have been in flight when it was discarded.
)
