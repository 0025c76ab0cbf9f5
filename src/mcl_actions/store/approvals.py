"""Requests for approval, and what people decide about them.

A request belongs to one step of an execution, which is parked until it is decided or expires. Its row changes
only under the lock of that execution's lane, so of two decisions the second sees the first.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, case, delete, func, or_, select, update

from mcl_actions.documents.phrases import clip, counted, some_of
from mcl_actions.store import audit, ids, pauses, queues
from mcl_actions.store.lanes import move
from mcl_actions.store.sql import NOW, Transaction, among, one_of
from mcl_actions.store.states import WAITING_TO_BE_SENT, EffectState, ExecutionState, Purpose
from mcl_actions.store.tables import approval_messages, approvals, effects, executions, rejections
from mcl_actions.store.transitions import Transitions, find_and_lock, transitions
from mcl_actions.store.work import ExecutionRef, NewEffect

GATHER_FOR = 5.0
"""The first request for a channel waits this long, so that those which come with it share its message."""
_LATE_CLICKS = 30 * 86400.0
"""For this long after a request expires, a click on its message still learns what became of it."""
_LONGEST_NOTE = 1000
_MOST_OUTCOMES_TOLD = 5
_approval = approvals.c
_effect = effects.c
_execution = executions.c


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
    (_approval.status != ApprovalStatus.WAITING.value, _approval.status),
    (_execution.finished_at.is_not(None), ApprovalStatus.WITHDRAWN.value),
    (_approval.expires_at <= NOW, ApprovalStatus.EXPIRED.value),
    else_=_approval.status,
)
_APPROVALS = select(
    _approval.request,
    _approval.execution,
    _execution.id,
    _execution.pipeline,
    _STATUS.label("status"),
    _approval.decided_by,
    _approval.decided_at,
    _approval.note,
).join_from(approvals, executions)


_DECODER = msgspec.json.Decoder(Request)


def _read(tx: Transaction, query: Any, **params: Any) -> list[Approval]:
    return [
        Approval(
            request=_DECODER.decode(row.request),
            execution=row.execution,
            execution_id=row.id,
            pipeline=row.pipeline,
            status=ApprovalStatus(row.status),
            decided_by=row.decided_by,
            decided_at=row.decided_at,
            note=row.note,
        )
        for row in tx.execute(query, {"now": tx.now, **params})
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
            query = query.where(among(_approval.id, map(ids.storable, self.ids)))
        waiting = ApprovalStatus.WAITING.value
        if self.is_waiting:
            query = query.where(_approval.status == waiting, waiting == _STATUS)
        elif self.is_waiting is False:
            query = query.where(waiting != _STATUS)
        if self.execution is not None:
            query = query.where(_approval.execution == self.execution)
        if self.scopes:
            query = query.where(_execution.scope.in_(self.scopes))
        if self.pipeline:
            query = query.where(_execution.pipeline == self.pipeline)
        if self.entity:
            query = query.where(_execution.entity.icontains(self.entity, autoescape=True))
        if self.approver is not None:  # LIKE would ignore case on SQLite.
            lines = [ids.storable(f"\n{address}\n") for address in self.approver]
            is_listed = [func.replace(_approval.approvers, line, "") != _approval.approvers for line in lines]
            query = query.where(or_(False, *is_listed))
        return query


def find(tx: Transaction, search: Search, most: int | None = None) -> list[Approval]:
    """Those waiting come oldest first, and any others newest first."""
    order = (
        (_approval.asked_at, _approval.execution)
        if search.is_waiting
        else (_approval.asked_at.desc(), _approval.execution.desc())
    )
    return _read(tx, search.narrow(_APPROVALS).order_by(*order).limit(most))


def count(tx: Transaction, search: Search) -> int:
    query = search.narrow(select(func.count()).join_from(approvals, executions))
    return int(tx.execute(query, {"now": tx.now}).scalar_one())


def waiting_in(tx: Transaction, scopes: Collection[str]) -> int:
    return count(tx, Search(is_waiting=True, scopes=scopes))


def of_steps(tx: Transaction, steps: Sequence[tuple[int, int]]) -> list[Approval | None]:
    """For each execution's sequence and step."""
    found = _read(
        tx, _APPROVALS.where(among(_approval.execution, name="seqs")), seqs={seq for seq, _ in steps}
    )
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
        if len(told) > _MOST_OUTCOMES_TOLD:
            told[_MOST_OUTCOMES_TOLD:] = ["…"]
        return "; ".join(told) or "no request is waiting"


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
    search = Search(ids=approval_ids)
    find_and_lock(tx, among(_execution.seq, search.narrow(select(_approval.execution))))
    found = find(tx, search)
    decided = Decided(verdict, who, unknown=len(set(approval_ids)) - len(found))
    for each in found:
        if addresses is not None and each.request.approvers.keys().isdisjoint(addresses):
            decided.not_theirs.append(each)
        elif each.status is ApprovalStatus.WAITING:
            decided.counted.append(each)
        else:
            decided.too_late.append(each)
    _store_decision(tx, decided, clip(note, _LONGEST_NOTE))
    return decided


def _store_decision(tx: Transaction, decided: Decided, note: str) -> None:
    requests = [each.request for each in decided.counted]
    answered = update(approvals).where(among(_approval.id, [request.id for request in requests]))
    tx.execute(
        answered.values(status=decided.verdict.value, decided_by=decided.who, decided_at=tx.now, note=note)
    )
    if decided.verdict is ApprovalStatus.REJECTED:
        keys = sorted({key for request in requests for key in request.writes})
        tx.insert_new(rejections, [{"key": key, "who": decided.who, "at": tx.now} for key in keys])

    operation = "approve" if decided.verdict is ApprovalStatus.APPROVED else "reject"
    notes = [(each.execution_id, _for_the_log(each.request, note)) for each in decided.counted]
    audit.record_each(tx, decided.who, operation, notes)

    seqs = [each.execution for each in decided.counted]
    parked = update(executions).where(
        among(_execution.seq, seqs), one_of(_execution.state, [ExecutionState.PARKED])
    )
    tx.execute(parked.values(due_at=tx.now, reason=f"{decided.verdict} by {decided.who}"))
    with transitions(tx) as moves:
        _stop_asking(moves, seqs)


def _for_the_log(request: Request, note: str) -> str:
    """The log outlives the request, so it says what was decided on."""
    subject = request.entity["urn"] if request.entity else "a digest"
    what = some_of([each["text"] for each in request.effects])
    return f"{subject}: {what} ({note})" if note else f"{subject}: {what}"


_IS_ABOUT_AN_APPROVAL = _effect.purpose != Purpose.STEP.value
_DISCARD_UNSENT = (
    move(EffectState.DISCARDED, *WAITING_TO_BE_SENT)
    .where(among(_effect.execution, name="seqs"), _IS_ABOUT_AN_APPROVAL)
    .returning(_effect.channel_lane)
)


def _stop_asking(moves: Transitions, seqs: Collection[int]) -> None:
    if seqs:
        moves.channels.update(moves.tx.column(_DISCARD_UNSENT, {"seqs": seqs}))


class Update(NamedTuple):
    """What planning makes of a request, given the status in which it found it. None is a new request."""

    request: Request
    found: ApprovalStatus | None
    status: ApprovalStatus


def overtaken(tx: Transaction, updates: Mapping[int, Update]) -> set[int]:
    """The executions whose request was decided, or expired, while they were being planned."""
    if not updates:
        return set()
    stored = of_steps(tx, [(seq, each.request.step) for seq, each in updates.items()])
    statuses = {approval.execution: approval.status for approval in stored if approval}
    return {seq for seq, each in updates.items() if each.found != statuses.get(seq)}


_SET = update(approvals).where(_approval.id == bindparam("of"))


def record(moves: Transitions, updates: Sequence[tuple[ExecutionRef, Update, Sequence[NewEffect]]]) -> None:
    """Before the effects are stored, among which are the messages that ask."""
    new = []
    changed = []
    expired = []
    messages = []
    for execution, each, planned in updates:
        if each.found is None:
            new.append(_row(execution.seq, each.request))
        else:
            changed.append({"of": each.request.id, "status": each.status.value})
        if each.status is ApprovalStatus.EXPIRED:
            expired.append(execution.seq)
        messages += [(execution, effect) for effect in planned if effect.purpose is not Purpose.STEP]
    moves.tx.insert_new(approvals, new)
    moves.tx.run(_SET, *changed)
    _stop_asking(moves, expired)
    if messages:
        _let_gather(moves, messages)


def _let_gather(moves: Transitions, messages: Sequence[tuple[ExecutionRef, NewEffect]]) -> None:
    """Pause each channel that has nothing waiting, so that more requests can join the first."""
    tx = moves.tx
    pause_of = {}
    for execution, effect in messages:
        queue = ids.queue_name(execution.scope, effect.destination, execution.pipeline)
        channel = ids.channel_lane(queue, effect.channel)
        pause_of[channel] = pauses.key_of(channel, effect.fold_key)
    moves.channels.update(pause_of)
    tx.lock(pause_of)
    busy = queues.count_waiting(tx, pause_of)
    idle = [key for channel, key in pause_of.items() if channel not in busy]
    paused = pauses.in_force(tx, idle)
    pauses.begin(tx, {key: tx.now + GATHER_FOR for key in idle if key not in paused}, pauses.Cause.GATHERING)


def _row(execution: int, request: Request) -> dict[str, Any]:
    return {
        "id": request.id,
        "execution": execution,
        "status": ApprovalStatus.WAITING.value,
        "approvers": "\n".join(["", *request.approvers, ""]),
        "asked_at": request.asked_at,
        "expires_at": request.expires_at,
        "request": msgspec.json.encode(request),
    }


def ask_again(tx: Transaction, seqs: Collection[int]) -> None:
    """For executions that a person retries. An approval stands, and so does the rejection of a write."""
    is_not_approved = _approval.status != ApprovalStatus.APPROVED.value
    tx.execute(delete(approvals).where(among(_approval.execution, seqs), is_not_approved))
    is_over = one_of(_effect.state, [state for state in EffectState if state.is_finished])
    tx.execute(delete(effects).where(among(_effect.execution, seqs), _IS_ABOUT_AN_APPROVAL, is_over))


def remember_message(tx: Transaction, key: str, approval_ids: Sequence[str], last_expiry: float) -> None:
    """Which requests a message shows, stored before it is sent: a click then decides exactly those."""
    row = {"key": key, "approvals": msgspec.json.encode(approval_ids), "until": last_expiry + _LATE_CLICKS}
    tx.upsert(approval_messages, [row])


def in_message(tx: Transaction, key: str) -> list[str]:
    query = select(approval_messages.c.approvals).where(approval_messages.c.key == ids.storable(key))
    return msgspec.json.decode(tx.execute(query).scalar() or b"[]", type=list[str])
