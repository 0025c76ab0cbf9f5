"""The states of executions and effects, and every move between them that is allowed.

`transitions.py` builds each statement that changes a state, and refuses a move that is not listed here.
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


class State(StrEnum):
    status: Status
    is_finished: bool

    def __new__(cls, value: str, status: Status = Status.WAITING) -> "State":
        member = str.__new__(cls, value)
        member._value_, member.status, member.is_finished = value, status, status not in UNFINISHED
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
    DONE = "done", Status.DONE
    SKIPPED = "skipped", Status.SKIPPED
    FAILED = "failed", Status.FAILED
    DISCARDED = "discarded", Status.DISCARDED


_X, _E = ExecutionState, EffectState
UNDER_WAY = (_X.SENDING, _X.RETRYING, _X.DRAINING, _X.DRAINING_RETRYING)
"""An execution's effects are performed only in these states."""
LANE_HEAD = (_X.READY, _X.PLANNING, _X.REPLANNING, _X.SENDING, _X.RETRYING, _X.HELD)
"""A lane has at most one execution in these states."""
_ENDS = (_X.DONE, _X.SKIPPED, _X.FAILED)
_PAUSES = (_X.PARKED, _X.GATHERED, _X.HELD)
_STOPS = (_X.SUSPENDED, _X.DISCARDED)

EXECUTION_MOVES: Mapping[State, tuple[State, ...]] = {
    _X.QUEUED: (_X.READY, _X.PLANNING, _X.SENDING, _X.DRAINING, _X.FAILED, *_STOPS),
    _X.READY: (_X.PLANNING, _X.QUEUED, *_STOPS),
    _X.PLANNING: (_X.SENDING, _X.READY, _X.QUEUED, _X.REPLANNING, *_PAUSES, *_ENDS, *_STOPS),
    _X.REPLANNING: (_X.PLANNING, *_STOPS),
    _X.SENDING: (_X.RETRYING, _X.DRAINING, _X.DRAINING_RETRYING, _X.READY, *_ENDS, *_STOPS),
    _X.RETRYING: (*UNDER_WAY, _X.READY, *_ENDS, *_STOPS),
    _X.DRAINING: (_X.DRAINING_RETRYING, *_ENDS, *_STOPS),
    _X.DRAINING_RETRYING: (_X.DRAINING, _X.DRAINING_RETRYING, *_ENDS, *_STOPS),
    _X.PARKED: (_X.QUEUED, _X.DONE, *_STOPS),
    _X.GATHERED: (_X.DONE, _X.SKIPPED, _X.DISCARDED),
    _X.HELD: (_X.QUEUED, _X.DISCARDED),
    _X.SUSPENDED: (_X.QUEUED, _X.DISCARDED),
    _X.DONE: (),
    _X.SKIPPED: (_X.QUEUED, _X.GATHERED),
    _X.FAILED: (_X.QUEUED, _X.DISCARDED),
    _X.DISCARDED: (_X.QUEUED, _X.GATHERED),
}

_RESULTS = (_E.DONE, _E.SKIPPED, _E.FAILED)
EFFECT_MOVES: Mapping[State, tuple[State, ...]] = {
    _E.BLOCKED: (_E.QUEUED, _E.READY, _E.DISCARDED),
    _E.QUEUED: (_E.READY, _E.RUNNING, _E.BLOCKED, _E.DISCARDED),
    _E.READY: (_E.RUNNING, _E.RETRYING, _E.BLOCKED, _E.DISCARDED),
    _E.RUNNING: (*_RESULTS, _E.THROTTLED, _E.RETRYING, _E.READY, _E.QUEUED, _E.DISCARDED),
    _E.THROTTLED: (_E.RUNNING, _E.BLOCKED, _E.DISCARDED),
    _E.RETRYING: (_E.RUNNING, _E.BLOCKED, _E.DISCARDED),
    _E.DONE: (),
    _E.SKIPPED: (),
    _E.FAILED: (_E.BLOCKED,),
    _E.DISCARDED: (_E.BLOCKED, *_RESULTS),  # It may have been in flight when it was discarded.
}
