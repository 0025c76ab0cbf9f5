"""Requests for approval, and what people decide about them.

A request belongs to one step of an execution, which is parked until it is decided or expires. Its row changes
only under the lock of that execution's lane, so of two decisions the second sees the first.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import orjson
from sqlalchemy import bindparam, case, delete, func, or_, select, update

from mcl_actions.actions.messages.notice import clip, counted, some_of
from mcl_actions.actions.slack.approval import message_key
from mcl_actions.store import audit, ids, limits, queues
from mcl_actions.store.sql import NOW, Transaction, among, one_of
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import approval_messages, approvals, effects, executions, rejections
from mcl_actions.store.transitions import Transitions, find_and_lock, move, transitions
from mcl_actions.store.work import ClaimedEffect, Identity, NewEffect

GATHER_FOR = 5.0
"""The first request for a channel waits this long, so that those which come with it share its message."""
_LATE_CLICKS = 30 * 86400.0
"""For this long after a request expires, a click on its message still learns what became of it."""
_LONGEST_NOTE = 1000
_a, _e, _x = approvals.c, effects.c, executions.c


class ApprovalStatus(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    LAPSED = "lapsed"
    """Approved, but not carried out, because the entity or the value had changed."""
    WITHDRAWN = "withdrawn"
    """Its execution was discarded. This is never stored."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    id: str
    step: int
    fingerprint: str
    """Of the effects and of what they rest on. Only the same again is carried out."""
    entity: dict[str, Any] | None
    """As in a webhook. None for a digest."""
    effects: list[dict[str, Any]]
    """Each has `action`, `connection`, `summary` and `text`; a write also `entity`, `before` and `after`."""
    writes: list[str]
    """The keys by which a rejection is remembered."""
    approvers: dict[str, str]
    """Who is behind each URN, e-mail address, member id and channel that may decide."""
    asked: list[str]
    """The names of those who were asked."""
    asked_at: float
    expires_at: float


@dataclass(frozen=True, slots=True)
class Approval:
    request: Request
    execution: int
    execution_id: str
    pipeline: str
    status: ApprovalStatus
    decided_by: str | None
    decided_at: float | None
    note: str

    @property
    def outcome(self) -> str:
        if self.status is ApprovalStatus.LAPSED:
            return f"lapsed after {self.decided_by} approved"
        return f"{self.status} by {self.decided_by}" if self.decided_by else self.status.value


_STATUS = case(
    (_a.status != ApprovalStatus.WAITING.value, _a.status),
    (_x.finished_at.is_not(None), ApprovalStatus.WITHDRAWN.value),
    (_a.expires_at <= NOW, ApprovalStatus.EXPIRED.value),
    else_=_a.status,
)
_APPROVALS = select(
    _a.request, _a.execution, _x.id, _x.pipeline, _STATUS, _a.decided_by, _a.decided_at, _a.note
).join_from(approvals, executions)


def _read(tx: Transaction, query: Any, **params: Any) -> list[Approval]:
    return [
        Approval(Request(**orjson.loads(request)), seq, name, pipeline, ApprovalStatus(status), *rest)
        for request, seq, name, pipeline, status, *rest in tx.execute(query, {"now": tx.now, **params})
    ]


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    ids: Collection[str] | None = None
    is_waiting: bool | None = None
    execution: int | None = None
    scopes: Collection[str] = ()
    pipeline: str | None = None
    entity: str | None = None
    """A URN, or any part of one."""
    approver: Collection[str] | None = None
    """Only what was asked of one of these addresses."""

    def narrow(self, query: Any) -> Any:
        if self.ids is not None:
            query = query.where(among(_a.id, map(ids.storable, self.ids)))
        if self.is_waiting is not None:
            waiting = ApprovalStatus.WAITING.value
            query = query.where(
                (_a.status == waiting) & (waiting == _STATUS) if self.is_waiting else waiting != _STATUS
            )
        if self.execution is not None:
            query = query.where(_a.execution == self.execution)
        if self.scopes:
            query = query.where(_x.scope.in_(self.scopes))
        if self.pipeline:
            query = query.where(_x.pipeline == self.pipeline)
        if self.entity:
            query = query.where(_x.entity.icontains(self.entity, autoescape=True))
        if self.approver is not None:  # LIKE would ignore case on SQLite.
            lines = (ids.storable(f"\n{address}\n") for address in self.approver)
            query = query.where(
                or_(False, *(func.replace(_a.approvers, it, "") != _a.approvers for it in lines))
            )
        return query


def find(tx: Transaction, search: Search, most: int | None = None) -> list[Approval]:
    """Those waiting come oldest first, and any others newest first."""
    order = (_a.asked_at, _a.execution) if search.is_waiting else (_a.asked_at.desc(), _a.execution.desc())
    return _read(tx, search.narrow(_APPROVALS).order_by(*order).limit(most))


def count(tx: Transaction, search: Search) -> int:
    query = search.narrow(select(func.count()).join_from(approvals, executions))
    return int(tx.execute(query, {"now": tx.now}).scalar_one())


def waiting_in(tx: Transaction, scopes: Collection[str]) -> int:
    return count(tx, Search(is_waiting=True, scopes=scopes))


def of_steps(tx: Transaction, steps: Sequence[tuple[int, int]]) -> list[Approval | None]:
    """For each execution's sequence and step."""
    found = _read(tx, _APPROVALS.where(among(_a.execution, name="seqs")), seqs={seq for seq, _ in steps})
    by_step = {(each.execution, each.request.step): each for each in found}
    return [by_step.get(step) for step in steps]


def rejecters(tx: Transaction, writes: Sequence[str]) -> dict[str, str]:
    """Who rejected each of those that were ever rejected."""
    query = select(rejections.c.key, rejections.c.who).where(among(rejections.c.key, name="keys"))
    return dict(tx.execute(query, {"keys": writes}).all())


@dataclass(slots=True)
class Decided:
    """What came of a decision on some requests."""

    verdict: ApprovalStatus
    who: str
    counted: list[Approval] = field(default_factory=list)
    too_late: list[Approval] = field(default_factory=list)
    not_theirs: list[Approval] = field(default_factory=list)
    unknown: int = 0

    @property
    def sentence(self) -> str:
        parts = Counter({f"{self.verdict} by {self.who}": len(self.counted), "not found": self.unknown})
        parts.update(f"already {each.outcome}" for each in self.too_late)
        parts.update(
            f"only for {some_of(each.request.asked) or 'operators'} to decide" for each in self.not_theirs
        )
        told = [f"{counted(number, 'request')} {what}" for what, number in (+parts).items()]
        return "; ".join(told[:5]) + "; …" * (len(told) > 5) or "no request is waiting"


def decide(
    tx: Transaction,
    approval_ids: Collection[str],
    verdict: ApprovalStatus,
    who: str,
    *,
    addresses: Collection[str] | None,
    note: str = "",
) -> Decided:
    """`addresses` are all that `who` is known by. None is for an operator, who may decide anything."""
    search, note = Search(ids=approval_ids), clip(note, _LONGEST_NOTE)
    find_and_lock(tx, among(_x.seq, search.narrow(select(_a.execution))))
    found = find(tx, search)
    decided = Decided(verdict, who, unknown=len(set(approval_ids)) - len(found))
    for each in found:
        if addresses is not None and each.request.approvers.keys().isdisjoint(addresses):
            decided.not_theirs.append(each)
        else:
            (decided.counted if each.status is ApprovalStatus.WAITING else decided.too_late).append(each)
    requests = [each.request for each in decided.counted]
    values = {"status": verdict.value, "decided_by": who, "decided_at": tx.now, "note": note}
    tx.execute(
        update(approvals).where(among(_a.id, name="ids")).values(values), {"ids": [it.id for it in requests]}
    )
    if verdict is ApprovalStatus.REJECTED:
        keys = sorted({key for request in requests for key in request.writes})
        tx.insert_new(rejections, [{"key": key, "who": who, "at": tx.now} for key in keys])
    operation = "approve" if verdict is ApprovalStatus.APPROVED else "reject"
    notes = [(each.execution_id, _logged(each.request, note)) for each in decided.counted]
    audit.record_each(tx, who, operation, notes)
    seqs = [each.execution for each in decided.counted]
    due = update(executions).where(among(_x.seq, name="seqs"), one_of(_x.state, [X.PARKED]))
    tx.execute(due.values(due_at=tx.now, reason=f"{verdict} by {who}"), {"seqs": seqs})
    with transitions(tx) as moves:
        _stop_asking(moves, seqs)
    return decided


def _logged(request: Request, note: str) -> str:
    """The log outlives the request, so it says what was decided on."""
    what = some_of([each["text"] for each in request.effects])
    return f"{request.entity['urn'] if request.entity else 'a digest'}: {what}" + (
        f" ({note})" if note else ""
    )


_UNSENT = (
    move(E.DISCARDED, E.QUEUED, E.READY, E.THROTTLED, E.RETRYING)
    .where(among(_e.execution, name="seqs"), _e.step < 0)
    .returning(_e.channel_lane)
)


def _stop_asking(moves: Transitions, seqs: Collection[int]) -> None:
    if seqs:
        moves.channels.update(moves.tx.execute(_UNSENT, {"seqs": seqs}).scalars())


class Update(NamedTuple):
    """What planning makes of a request, given the status in which it found it. None is a new request."""

    request: Request
    found: ApprovalStatus | None
    status: ApprovalStatus


def overtaken(tx: Transaction, updates: Mapping[int, Update]) -> set[int]:
    """The executions whose request was decided, or expired, while they were being planned."""
    now = of_steps(tx, [(seq, each.request.step) for seq, each in updates.items()]) if updates else ()
    return {
        seq for (seq, each), it in zip(updates.items(), now, strict=True) if each.found != (it and it.status)
    }


_SET = update(approvals).where(_a.id == bindparam("of"))


def record(moves: Transitions, updates: Sequence[tuple[Identity, Update, Sequence[NewEffect]]]) -> None:
    """Before the effects are stored, among which are the messages that ask."""
    tx = moves.tx
    tx.insert_new(approvals, [_row(at.seq, each.request) for at, each, _ in updates if each.found is None])
    tx.run(_SET, *[{"of": it.request.id, "status": it.status.value} for _, it, _ in updates if it.found])
    _stop_asking(moves, [at.seq for at, each, _ in updates if each.status is ApprovalStatus.EXPIRED])
    rests: dict[int | None, str] = {}
    for execution, _, planned in updates:
        for effect in (each for each in planned if each.step < 0):
            queue = ids.queue_name(execution.scope, effect.destination, execution.pipeline)
            lane = ids.channel_lane(queue, effect.channel)
            rests[lane] = limits.pace_key(lane, effect.step)
    if rests:
        moves.channels.update(rests)
        tx.lock([channel for channel in rests if channel is not None])
        piles = queues.pile_sizes(tx, rests)
        idle = [key for channel, key in rests.items() if channel not in piles]
        resting = limits.closed_paces(tx, idle, to_spend=())
        limits.close_paces(tx, {key: tx.now + GATHER_FOR for key in idle if key not in resting}, limits.REST)


def _row(execution: int, request: Request) -> dict[str, Any]:
    return {
        "id": request.id,
        "execution": execution,
        "status": ApprovalStatus.WAITING.value,
        "approvers": "\n".join(["", *request.approvers, ""]),
        "asked_at": request.asked_at,
        "expires_at": request.expires_at,
        "request": orjson.dumps(asdict(request)),
    }


def ask_again(tx: Transaction, seqs: Collection[int]) -> None:
    """For executions that a person retries. An approval stands, and so does the rejection of a write."""
    tx.execute(delete(approvals).where(_a.execution.in_(seqs), _a.status != ApprovalStatus.APPROVED.value))
    is_over = one_of(_e.state, [state for state in E if state.is_finished])
    tx.execute(delete(effects).where(_e.execution.in_(seqs), _e.step < 0, is_over))


def note_messages(tx: Transaction, claimed: Sequence[ClaimedEffect]) -> None:
    """Which requests each message shows, stored before it is sent: a click then decides exactly those."""
    rows = []
    for effect in (each for each in claimed if each.step < 0):
        asks = [ask for each in effect.members if (ask := orjson.loads(each.payload).get("ask"))]
        if shown := [name for ask in asks for name in ask["ids"]]:
            until = max(ask["expires_at"] for ask in asks) + _LATE_CLICKS
            rows.append({"key": message_key(shown), "approvals": orjson.dumps(shown), "until": until})
    tx.upsert(approval_messages, rows)


def in_message(tx: Transaction, key: str) -> list[str]:
    query = select(approval_messages.c.approvals).where(approval_messages.c.key == ids.storable(key))
    shown: list[str] = orjson.loads(tx.execute(query).scalar() or b"[]")
    return shown
