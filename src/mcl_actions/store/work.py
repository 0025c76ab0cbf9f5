"""The forms that executions and effects take on their way between the store and a worker.

The positional fields of the claimed ones are read from the columns with their names.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

import orjson

from mcl_actions.store import ids
from mcl_actions.store.states import EffectState, Purpose

Stage = Literal["opened", "reminded", "closed"]
"""What a follow-up tells of its finding."""


@dataclass
class ExecutionRef:
    """As much of an execution as it takes to move it."""

    seq: int
    id: str
    lane: int
    scope: str
    pipeline: str
    original_name: str
    dry_run: bool
    kind: str
    finding: str | None


class NewEffect(NamedTuple):
    step: int
    action: str
    destination: str
    summary: bytes
    payload: bytes = b""
    purpose: Purpose = Purpose.STEP
    channel: str = ""
    is_serial: bool = False
    """Whether its channel takes one effect at a time."""
    fold_key: str | None = None
    holds_lane: bool = True
    target: str | None = None
    thread: str = ""
    follows_up: bool = False
    is_write: bool = False
    always: bool = False
    first_number: int = 0
    """Where its step's numbers start, if the step has effects from an earlier plan."""
    state: EffectState = EffectState.BLOCKED
    reply: str | None = None
    """For one that is stored as finished."""

    def lined_up(self) -> "NewEffect":
        """Ready, or in its channel's queue, unless it has finished."""
        if self.state.is_finished:
            return self
        return self._replace(state=EffectState.QUEUED if self.is_serial else EffectState.READY)


class Streak(NamedTuple):
    """The failures of an execution or an effect so far."""

    attempts: int = 0
    strikes: int = 0
    """Those of them that point at this one request, and not at its destination."""
    failing_since: float | None = None


@dataclass
class Claimed:
    key: int
    """Its row's number."""
    queue: str
    state: str
    """The state that it was claimed from."""
    size: int
    """In bytes. For a summary, that of all its members."""
    revision: str
    execution_id: str
    pipeline: str
    original_name: str
    entity: str
    finding: str | None
    stage: Stage | None
    ignores_mutes: bool
    created_at: float
    attempts: int
    strikes: int
    failing_since: float | None
    claimed_at: float = field(default=0.0, kw_only=True)

    @property
    def destination(self) -> str:
        return ids.destination_in(self.queue)

    @property
    def streak(self) -> Streak:
        return Streak(self.attempts, self.strikes, self.failing_since)


@dataclass
class ClaimedExecution(Claimed, ExecutionRef):
    secret: bool
    is_confirmed: bool
    next_step: int
    step: int | None
    step_key: str | None
    episode: int | None
    ignores_limit: bool
    due_at: float
    not_before: float
    _: KW_ONLY
    changes: bytes = b""
    event: bytes = b""

    @property
    def stream(self) -> str:
        return ids.stream(self.scope, self.original_name, self.dry_run)


@dataclass
class ClaimedEffect(Claimed):
    execution: int
    execution_lane: int
    is_withdrawn: bool
    step: int
    purpose: str
    number: int
    channel: str
    channel_lane: int | None
    lane: int
    fold_key: str | None
    target: int | None
    is_write: bool
    thread: str | None
    tried: bool
    replies: bytes | None
    _: KW_ONLY
    payload: bytes = b""
    earlier: bytes | None = None
    """The latest result in its thread."""
    folded: Sequence["ClaimedEffect"] = ()
    """All that go as one summary, this one included."""

    @property
    def id(self) -> str:
        return ids.effect_id(self.execution_id, self.step, self.purpose, self.number)

    @property
    def members(self) -> Sequence["ClaimedEffect"]:
        return self.folded or (self,)


class Outcome(NamedTuple):
    """What became of a claimed effect. `delay` is the wait before the next attempt, if there will be one."""

    state: EffectState
    reply: str
    streak: Streak
    delay: float = 0.0
    result: bytes | None = None
    was_attempted: bool = True


_REPLIES_KEPT = 20


def with_reply(replies: bytes | None, now: float, state: EffectState, reply: str) -> bytes:
    """An effect's log of replies, which keeps the first and the latest few."""
    log = orjson.loads(replies) if replies else []
    log.append({"time": now, "status": state.status.value, "reply": ids.storable(reply)})
    if len(log) > _REPLIES_KEPT:
        del log[1]
    return orjson.dumps(log)
