"""Reads history, for the command line, the console and health."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import orjson
from sqlalchemy import case, func, select

from mcl_actions.changes.change import Change
from mcl_actions.store import admission, audit, ids
from mcl_actions.store.past_writes import PastWrite, writes_of
from mcl_actions.store.sql import Transaction, among, one_of, select_fields, unindexed
from mcl_actions.store.states import (
    KINDS_OF_MANY,
    LANE_HEAD,
    UNFINISHED,
    EffectState,
    ExecutionKind,
    ExecutionState,
    Status,
)
from mcl_actions.store.tables import digest_members, effects, events, executions, outcomes

_execution = executions.c
_effect = effects.c
_member = digest_members.c

_FEW = 200
_COMMON = frozenset({Status.DONE, Status.SKIPPED})


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    ids: Collection[str] = ()
    seqs: Collection[int] = ()
    scopes: Collection[str] = ()
    statuses: Collection[Status] = ()
    pipeline: str | None = None
    entity: str | None = None
    """A whole URN, or any part of one, in any letter case."""
    or_entities: Collection[str] = ()
    """Whole URNs, which count beside what `entity` finds."""
    since: float | None = None
    until: float | None = None
    digest: int | None = None
    """Only the members of the digest with this sequence."""

    def conditions(self, tx: Transaction) -> list[Any]:
        """Spelt so that SQLite, which has no statistics, takes the most selective index."""
        urns = self._urns(tx)
        is_exact = bool(self.ids or self.seqs) or urns is not None
        has_common_status = not _COMMON.isdisjoint(self.statuses)
        conditions: list[Any] = []
        if self.ids:
            conditions.append(among(_execution.id, map(ids.storable, self.ids)))
        if self.seqs:
            conditions.append(among(_execution.seq, self.seqs))
        if self.scopes:
            conditions.append(_execution.scope.in_(self.scopes))
        if self.statuses:
            is_broad = has_common_status and (self.pipeline or self.digest)
            conditions.append(unindexed(_execution.status, is_broad or is_exact).in_(self.statuses))
        if self.pipeline:
            is_rare = self.statuses and not has_common_status
            conditions.append(unindexed(_execution.pipeline, is_rare or is_exact) == self.pipeline)
        if urns is not None:
            conditions.append(_execution.entity.in_([*urns, *self.or_entities]))
        elif self.entity:
            is_like = _execution.entity.icontains(self.entity, autoescape=True)
            conditions.append(is_like | unindexed(_execution.entity).in_(self.or_entities))
        if self.digest is not None:
            conditions.append(_execution.seq.in_(select(_member.member).where(_member.digest == self.digest)))
        in_time = self._in_time()
        if in_time and tx.is_sqlite and not (is_exact or self.pipeline):
            conditions.append(_execution.seq.between(*_span_of(tx, in_time)))
        return [*conditions, *in_time]

    def _urns(self, tx: Transaction) -> Sequence[str] | None:
        """Those that `entity` stands for, if the search can be narrowed to a list of URNs."""
        if self.entity:
            return _few_entities(tx, self.entity)
        return () if self.or_entities else None

    def _in_time(self) -> list[Any]:
        bounds = []
        if self.since is not None:
            bounds.append(_execution.created_at >= self.since)
        if self.until is not None:
            bounds.append(_execution.created_at < self.until)
        return bounds


def _span_of(tx: Transaction, in_time: Sequence[Any]) -> tuple[int, int]:
    """A period's first and last sequence, from the index by pipeline. One on time would cost every event."""
    ends: list[int] = []
    for name in _pipeline_names(tx):
        own = select(_execution.seq).where(_execution.pipeline == name, *in_time).limit(1)
        last = tx.column(own.order_by(_execution.seq.desc()))
        if last:
            ends += [*tx.column(own.order_by(_execution.seq)), *last]
    return min(ends, default=0), max(ends, default=0)


def _pipeline_names(tx: Transaction) -> Iterator[str]:
    """Hops along the index, where DISTINCT would walk it."""
    name: str | None = ""
    while True:
        name = tx.execute(select(func.min(_execution.pipeline)).where(_execution.pipeline > name)).scalar()
        if name is None:
            return
        yield name


def _few_entities(tx: Transaction, text: str) -> Sequence[str] | None:
    """The URNs that a search means, if they are few. Many fill a page soon enough without an index."""
    if text.startswith("urn:li:") and text.endswith(")"):
        return [text]
    if not tx.is_sqlite:
        return None
    # The limit keeps the test outside, so it runs once for each entity rather than for each execution.
    each = select(_execution.entity).distinct().limit(sys.maxsize).subquery()
    urns = tx.column(select(each).where(each.c.entity.icontains(text, autoescape=True)).limit(_FEW + 1))
    return urns if len(urns) <= _FEW else None


@dataclass(frozen=True, slots=True)
class ExecutionRecord:
    """One execution, as a list shows it."""

    seq: int
    id: str
    scope: str
    pipeline: str
    revision: str
    dry_run: bool
    entity: str
    actor: str
    """Who made the change, if that is known."""
    reason: str | None
    created_at: float
    not_before: float
    finished_at: float | None
    secret: bool
    is_confirmed: bool
    next_step: int
    finding: str | None
    """For a follow-up, its finding's id."""
    _: KW_ONLY
    kind: ExecutionKind
    state: ExecutionState
    status: Status
    changes: Sequence[Change]
    digest: dict[str, str | None] | None
    """For a digest, its `by` and `value`."""
    undone: int = 0
    """How many of its writes have been undone."""


@dataclass(frozen=True, slots=True)
class EffectRecord:
    id: str
    action: str
    destination: str
    channel: str
    status: Status
    attempts: int
    due_at: float | None
    summary: dict[str, Any]
    payload: dict[str, Any]
    replies: list[dict[str, Any]]
    """The first attempt and the latest ones, each with `time`, `status` and `reply`."""


@dataclass(frozen=True, slots=True)
class Detail:
    """One execution in full. Where the event holds secrets, it and the effects' contents are left out."""

    entry: ExecutionRecord
    event: bytes | None
    definition: str
    effects: list[EffectRecord]
    members: int
    digests: list[str]
    """The ids of the digests that it is part of."""
    audit_log: list[audit.AuditEntry]
    writes: list[PastWrite]
    blocked_by: ExecutionRecord | None
    """The execution at the head of its lane, if it is queued behind one."""


_RECORDS = select_fields(ExecutionRecord, executions).add_columns(
    _execution.kind, _execution.state, _execution.status, _execution.changes
)


def _records(tx: Transaction, query: Any) -> list[ExecutionRecord]:
    return [
        ExecutionRecord(
            *fields,
            kind=ExecutionKind(kind),
            state=ExecutionState(state),
            status=Status(status),
            changes=[] if kind in KINDS_OF_MANY else admission.decode_changes(changes),
            digest=orjson.loads(changes) if kind in KINDS_OF_MANY else None,
        )
        for *fields, kind, state, status, changes in tx.execute(query).all()
    ]


def page(tx: Transaction, search: Search, *, most: int, before: int | None = None) -> list[ExecutionRecord]:
    """Newest first. For the next page, pass the last entry's `seq` as `before`."""
    query = _RECORDS.where(*search.conditions(tx))
    if before is not None:
        query = query.where(_execution.seq < before)
    found = _records(tx, query.order_by(_execution.seq.desc()).limit(most))
    by_hand = audit.entries_on(tx, *(each.id for each in found))
    asked_to_undo = {each.act.subject for each in by_hand if each.operation == "undo"}
    return [_with_undone(tx, each) if each.id in asked_to_undo else each for each in found]


def _with_undone(tx: Transaction, entry: ExecutionRecord) -> ExecutionRecord:
    undone = [write for write in writes_of(tx, entry.id) if write.undone_at]
    return replace(entry, undone=len(undone))


def of_finding(tx: Transaction, finding_id: str, most: int = 100) -> list[ExecutionRecord]:
    """Newest first."""
    latest = select(_execution.id).where(_execution.finding == finding_id).order_by(_execution.seq.desc())
    found = tx.column(latest.limit(most))
    return page(tx, Search(ids=found), most=most) if found else []


def sequences(tx: Transaction, search: Search) -> Sequence[int]:
    """Oldest first."""
    return tx.column(select(_execution.seq).where(*search.conditions(tx)).order_by(_execution.seq))


class Version(NamedTuple):
    """An execution, and the revision of its pipeline that it runs under."""

    seq: int
    scope: str
    pipeline: str
    revision: str


def versions(tx: Transaction, search: Search, *, most: int | None = None) -> list[Version]:
    """Newest first."""
    query = select_fields(Version, executions).where(*search.conditions(tx))
    return [Version(*row) for row in tx.execute(query.order_by(_execution.seq.desc()).limit(most))]


def count(tx: Transaction, search: Search, *, most: int | None = None) -> Counter[Status]:
    found = select(_execution.status).where(*search.conditions(tx)).limit(most).subquery()
    rows = tx.execute(select(found.c.status, func.count()).group_by(found.c.status))
    return Counter({Status(status): count for status, count in rows})


def count_in_scope(tx: Transaction, scope: str, since: float) -> Counter[Status]:
    """The executions stored since a time, and any older ones that are unfinished."""
    older = Search(scopes=[scope], until=since, statuses=UNFINISHED)
    return count(tx, Search(scopes=[scope], since=since)) + count(tx, older)


def effects_of(tx: Transaction, entries: Sequence[ExecutionRecord]) -> dict[int, list[EffectRecord]]:
    by_seq = {entry.seq: entry for entry in entries}
    found: dict[int, list[EffectRecord]] = {seq: [] for seq in by_seq}
    for row in tx.execute(select(effects).where(_effect.execution.in_(by_seq)).order_by(_effect.id)).all():
        entry = by_seq[row.execution]
        state = EffectState(row.state)
        is_held = entry.status is Status.HELD and state is EffectState.BLOCKED
        record = EffectRecord(
            id=ids.effect_id(entry.id, row.step, row.purpose, row.number),
            action=row.action,
            destination=ids.destination_in(row.queue),
            channel=row.channel,
            status=Status.HELD if is_held else state.status,
            attempts=row.attempts,
            due_at=None if row.lease else row.due_at,
            summary={} if entry.secret else orjson.loads(row.summary),
            payload={} if entry.secret else orjson.loads(row.payload or b"{}"),
            replies=orjson.loads(row.replies or b"[]"),
        )
        found[entry.seq].append(record)
    return found


def detail(tx: Transaction, execution_id: str) -> Detail | None:
    """`execution_id` may also be the id of one of its effects, which is what receivers know."""
    execution_id = "-".join(ids.storable(execution_id).strip().split("-")[:2])
    found = _records(tx, _RECORDS.where(_execution.id == execution_id))
    if not found:
        return None
    entry = found[0]
    event, lane = tx.execute(
        select(_execution.event, _execution.lane).where(_execution.seq == entry.seq)
    ).one()
    stored = tx.execute(select(events.c.body, events.c.compressed).where(events.c.key == event)).first()
    blocked_by = _head_of(tx, lane) if entry.state is ExecutionState.QUEUED else None
    return Detail(
        entry=entry,
        event=admission.event_body(*stored) if stored and not entry.secret else None,
        definition=admission.definition_of(tx, entry.revision),
        effects=effects_of(tx, [entry])[entry.seq],
        members=tx.execute(select(func.count()).where(_member.digest == entry.seq)).scalar_one(),
        digests=list(
            tx.column(
                select(_execution.id).where(_execution.seq == _member.digest, _member.member == entry.seq)
            )
        ),
        audit_log=audit.entries_on(tx, entry.id),
        writes=writes_of(tx, entry.id),
        blocked_by=blocked_by,
    )


def _head_of(tx: Transaction, lane: int) -> ExecutionRecord | None:
    in_lane = _RECORDS.where(_execution.lane == lane, _execution.finished_at.is_(None))
    heads = _records(tx, in_lane.where(one_of(_execution.state, LANE_HEAD)))
    return heads[0] if heads else None


class Backlog(NamedTuple):
    scope: str
    pipeline: str
    status: Status
    executions: int
    oldest: float | None
    """When the oldest came due. None where all are still waiting out a `wait` or a digest's period."""
    reason: str | None
    has_one_reason: bool


def backlog(tx: Transaction, statuses: Collection[Status] = UNFINISHED) -> list[Backlog]:
    is_paused = one_of(_execution.state, [ExecutionState.GATHERED, ExecutionState.PARKED])
    is_due = ~is_paused & (_execution.not_before <= tx.now)
    oldest = func.min(case((is_due, _execution.not_before)))
    some_reason = func.max(_execution.reason)
    has_one_reason = func.min(_execution.reason).is_not_distinct_from(some_reason)
    reason = case((has_one_reason, some_reason), else_=some_reason + ", among other reasons")
    group = (_execution.scope, _execution.pipeline, _execution.status)
    query = select(*group, func.count(), oldest, reason, has_one_reason).where(
        _execution.status.in_(statuses)
    )
    rows: Any = tx.execute(query.group_by(*group))
    return [Backlog(scope, name, Status(status), *rest) for scope, name, status, *rest in rows]


def commonest_reasons(tx: Transaction, row: Backlog, most: int) -> list[tuple[str, int]]:
    alike = (
        _execution.status == row.status,
        _execution.scope == row.scope,
        unindexed(_execution.pipeline) == row.pipeline,
    )
    query = select(_execution.reason, func.count()).where(*alike).group_by(_execution.reason).limit(most)
    return [
        (reason or "", n) for reason, n in tx.execute(query.order_by(func.count().desc(), _execution.reason))
    ]


class HourlyCount(NamedTuple):
    hour_start: float
    scope: str
    pipeline: str
    status: Status
    executions: int


def hourly_outcomes(tx: Transaction, since: float) -> list[HourlyCount]:
    rows = tx.execute(select(outcomes).where(outcomes.c.hour >= since // 3600, outcomes.c.count > 0))
    return [HourlyCount(hour * 3600.0, scope, name, Status(it), n) for hour, scope, name, it, n in rows]
