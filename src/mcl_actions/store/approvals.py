"""Requests for approval: what they hold, and finding them.

A request belongs to one step of an execution, which is parked until it is decided or expires. Its row changes
only under the lock of that execution's lane, so of two decisions the second sees the first.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec
from sqlalchemy import case, func, or_, select

from mcl_actions.store import ids
from mcl_actions.store.sql import NOW, Transaction, among, holds
from mcl_actions.store.tables import approval_messages, approvals, executions, rejections

GATHER_FOR = 5.0
"""The first request for a channel waits this long, so that those which come with it share its message."""
_LATE_CLICKS = 30 * 86400.0
"""For this long after a request expires, a click on its message still learns what became of it."""
_approval = approvals.c
_execution = executions.c


class ApprovalStatus(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    LAPSED = "lapsed"
    """Approved, but not carried out, because the entity or the value had changed."""
    WITHDRAWN = "withdrawn"
    """Its execution ended while it waited."""
    REPLACED = "replaced"
    """Newer requests ask for all that it did."""


class LeftOut(StrEnum):
    """Why one effect is no longer part of its request."""

    REJECTED = "rejected"
    REPLACED = "replaced by a newer request"
    APPROVED_BEFORE = "approved before"


@dataclass(frozen=True, slots=True)
class EffectKey:
    """Hashes by which an effect is recognised when its step is planned again."""

    payload: str
    basis: str
    """Of the value in its place, and of what else bears on the write."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """Stored as JSON. One from format 0002 has no `keys`, and is decided only whole."""

    id: str
    step: int
    fingerprint: str
    """Of all the effects, and of what they rest on."""
    entity: dict[str, Any] | None
    """As in a webhook. None for a digest."""
    effects: list[dict[str, Any]]
    """Each has `action`, `connection`, `summary` and `text`; a write also `entity`, `before` and `after`."""
    writes: list[str]
    """For effects that are writes, the keys by which they are replaced, and a rejection is remembered."""
    approvers: dict[str, str]
    """Who is behind each URN, e-mail address, member id and channel that was asked."""
    asked: list[str]
    """The names of those who were asked."""
    asked_at: float
    expires_at: float
    period: float | None = None
    """Set once it has been reopened: how long it waits each time."""
    keys: list[EffectKey] = field(default_factory=list)
    banned: list[str] = field(default_factory=list)
    """The payloads that nobody was asked about, because they were rejected before or their place was gone."""
    doubts: list[str] = field(default_factory=list)
    """What spoke against the step even then, such as an entity that was gone."""
    members: list[str] = field(default_factory=list)
    """Those of `approvers` who decide only for as long as they are in a group that was asked."""
    authors: list[str] = field(default_factory=list)
    """With `second_person`, the addresses of whoever made the change."""

    @property
    def deciders(self) -> set[str]:
        return self.approvers.keys() - self.members

    @property
    def has_parts(self) -> bool:
        return len(self.keys) > 1


@dataclass(frozen=True, slots=True)
class Approval:
    request: Request
    execution: int
    execution_id: str
    pipeline: str
    status: ApprovalStatus = ApprovalStatus.WAITING
    decided_by: str | None = None
    decided_at: float | None = None
    note: str = ""
    left_out: Mapping[int, LeftOut] = field(default_factory=dict)
    """By their places in the request's effects."""
    dropped: Sequence[str] = ()
    """The identities of the changes that later steps do not get."""
    is_past: bool = False
    """Whether its execution has been retried since, and so no longer goes by it."""
    is_reopened: bool = False
    """Whether what it rejected has been taken back."""
    is_unannounced: bool = False
    """Whether its approvers have yet to be told that it waits again."""

    @property
    def included(self) -> list[int]:
        """The places of the effects that it still asks for, or that its verdict is about."""
        return [place for place in range(len(self.request.effects)) if place not in self.left_out]

    @property
    def rejected(self) -> list[int]:
        if self.status is ApprovalStatus.REJECTED:
            return self.included
        return [place for place, why in self.left_out.items() if why is LeftOut.REJECTED]

    @property
    def may_be_reopened(self) -> bool:
        return bool(self.rejected) and not self.is_reopened

    @property
    def outcome(self) -> str:
        if self.status is ApprovalStatus.LAPSED:
            return f"lapsed after {self.decided_by} approved"
        verdict = (
            "partly approved" if self.status is ApprovalStatus.APPROVED and self.rejected else self.status
        )
        return f"{verdict} by {self.decided_by}" if self.decided_by else self.status.value

    def writes_at(self, places: Collection[int]) -> list[str]:
        return [key for place, key in enumerate(self.request.writes) if place in places]


_STATUS = case(
    (_approval.status != ApprovalStatus.WAITING.value, _approval.status),
    (_execution.finished_at.is_not(None), ApprovalStatus.WITHDRAWN.value),
    (_approval.expires_at <= NOW, ApprovalStatus.EXPIRED.value),
    else_=_approval.status,
)
_APPROVALS = select(
    approvals, _execution.id.label("execution_id"), _execution.pipeline, _STATUS.label("status_now")
).join_from(approvals, executions)

_REQUEST = msgspec.json.Decoder(Request)
_LEFT_OUT = msgspec.json.Decoder(dict[int, LeftOut])


def _read(tx: Transaction, query: Any, **params: Any) -> list[Approval]:
    return [
        Approval(
            request=_REQUEST.decode(row.request),
            execution=row.execution,
            execution_id=row.execution_id,
            pipeline=row.pipeline,
            status=ApprovalStatus(row.status_now),
            decided_by=row.decided_by,
            decided_at=row.decided_at,
            note=row.note,
            left_out=_LEFT_OUT.decode(row.left_out),
            dropped=msgspec.json.decode(row.dropped),
            is_past=row.is_past,
            is_reopened=row.is_reopened,
            is_unannounced=row.is_unannounced,
        )
        for row in tx.execute(query, {"now": tx.now, **params})
    ]


def _row(approval: Approval) -> dict[str, Any]:
    request = approval.request
    return {
        "id": request.id,
        "execution": approval.execution,
        "status": approval.status.value,
        "approvers": _as_lines(request.deciders),
        "authors": _as_lines(request.authors),
        "asked_at": request.asked_at,
        "expires_at": request.expires_at,
        "decided_by": approval.decided_by,
        "decided_at": approval.decided_at,
        "note": approval.note,
        "request": msgspec.json.encode(request),
        "left_out": msgspec.json.encode(approval.left_out),
        "dropped": msgspec.json.encode(approval.dropped),
        "is_past": approval.is_past,
        "is_reopened": approval.is_reopened,
        "is_unannounced": approval.is_unannounced,
    }


def save(tx: Transaction, changed: Collection[Approval]) -> None:
    tx.upsert(approvals, [_row(each) for each in changed])


def _as_lines(addresses: Collection[str]) -> str:
    return "\n".join(["", *sorted(addresses), ""])


def _lists_any(column: Any, addresses: Collection[str]) -> Any:
    return or_(False, *(holds(column, f"\n{address}\n") for address in addresses))


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    ids: Collection[str] | None = None
    is_waiting: bool | None = None
    execution: int | None = None
    scopes: Collection[str] = ()
    pipeline: str | None = None
    entity: str | None = None
    """A URN, or any part of one."""
    or_entities: Collection[str] = ()
    """Whole URNs, which count beside what `entity` finds."""
    approver: Collection[str] | None = None
    """Only what was asked of one of these addresses."""
    not_by: Collection[str] = ()
    """Without what needs a second person beside the one with these addresses."""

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
            is_like = _execution.entity.icontains(self.entity, autoescape=True)
            query = query.where(is_like | _execution.entity.in_(self.or_entities))
        if self.approver is not None:
            query = query.where(_lists_any(_approval.approvers, self.approver))
        if self.not_by:
            query = query.where(~_lists_any(_approval.authors, self.not_by))
        return query


def find(tx: Transaction, search: Search, most: int | None = None, skip: int = 0) -> list[Approval]:
    """Those waiting come oldest first, and any others with the latest decision first."""
    order: tuple[Any, ...] = (_approval.asked_at, _approval.execution)
    if not search.is_waiting:
        order = (func.coalesce(_approval.decided_at, _approval.asked_at).desc(), _approval.execution.desc())
    chosen = search.narrow(select(_approval.id).join_from(approvals, executions))
    chosen = chosen.order_by(*order, _approval.id).limit(most).offset(skip).correlate(None)
    return _read(tx, _APPROVALS.where(among(_approval.id, chosen)).order_by(*order, _approval.id))


def count(tx: Transaction, search: Search) -> int:
    query = search.narrow(select(func.count()).join_from(approvals, executions))
    return int(tx.execute(query, {"now": tx.now}).scalar_one())


def waiting_in(tx: Transaction, scopes: Collection[str]) -> int:
    return count(tx, Search(is_waiting=True, scopes=scopes))


def of_executions(tx: Transaction, seqs: Sequence[int]) -> list[list[Approval]]:
    """All the requests of each, past ones too."""
    found = defaultdict(list)
    for each in _read(tx, _APPROVALS.where(among(_approval.execution, name="seqs")), seqs=seqs):
        found[each.execution].append(each)
    return [found[seq] for seq in seqs]


def current_of(requests: Sequence[Approval], step: int) -> Approval | None:
    return next((each for each in requests if each.request.step == step and not each.is_past), None)


def rejecters(tx: Transaction, writes: Sequence[str]) -> dict[str, str]:
    """Who rejected each of those that are banned."""
    query = select(rejections.c.key, rejections.c.who).where(among(rejections.c.key, name="keys"))
    return dict(tx.execute(query, {"keys": writes}).all())


def has_bans(tx: Transaction, request_id: str) -> bool:
    """They outlive the request."""
    return tx.any(select(rejections.c.key).where(rejections.c.request == ids.storable(request_id)))


def remember_message(tx: Transaction, key: str, approval_ids: Sequence[str], last_expiry: float) -> None:
    """Which requests a message shows, stored before it is sent: a click then decides exactly those."""
    row = {"key": key, "approvals": msgspec.json.encode(approval_ids), "until": last_expiry + _LATE_CLICKS}
    tx.upsert(approval_messages, [row])


def in_message(tx: Transaction, key: str) -> list[str]:
    query = select(approval_messages.c.approvals).where(approval_messages.c.key == ids.storable(key))
    return msgspec.json.decode(tx.execute(query).scalar() or b"[]", type=list[str])
