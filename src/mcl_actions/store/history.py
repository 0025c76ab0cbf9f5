"""Reads history, for the command line, the console and health."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import orjson
from sqlalchemy import case, func, select

from mcl_actions.changes.change import Change
from mcl_actions.store import admission, audit, ids
from mcl_actions.store.past_writes import PastWrite, writes_of
from mcl_actions.store.sql import Transaction, among, one_of, select_fields, unindexed
from mcl_actions.store.states import LANE_HEAD, UNFINISHED, EffectState, ExecutionState, Status
from mcl_actions.store.tables import digest_members, effects, events, executions, outcomes

_e, _m, _x = effects.c, digest_members.c, executions.c
_FEW = 200
_COMMON = frozenset({Status.DONE, Status.SKIPPED})


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    ids: Collection[str] = ()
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
        urns = _few_entities(tx, self.entity) if self.entity else () if self.or_entities else None
        is_exact = bool(self.ids) or urns is not None
        conditions = [among(_x.id, map(ids.storable, self.ids))] if self.ids else []
        conditions += [_x.scope.in_(self.scopes)] if self.scopes else []
        if self.statuses:
            is_broad = not _COMMON.isdisjoint(self.statuses) and (self.pipeline or self.digest)
            conditions.append(unindexed(_x.status, is_broad or is_exact).in_(self.statuses))
        if self.pipeline:
            is_rare = self.statuses and _COMMON.isdisjoint(self.statuses)
            conditions.append(unindexed(_x.pipeline, is_rare or is_exact) == self.pipeline)
        if urns is not None:
            conditions.append(_x.entity.in_([*urns, *self.or_entities]))
        elif self.entity:
            is_like = _x.entity.icontains(self.entity, autoescape=True)
            conditions.append(is_like | unindexed(_x.entity).in_(self.or_entities))
        in_time = [] if self.since is None else [_x.created_at >= self.since]
        in_time += [] if self.until is None else [_x.created_at < self.until]
        conditions += in_time
        if in_time and tx.is_sqlite and not (is_exact or self.pipeline):
            conditions.append(_x.seq.between(*_span_of(tx, in_time)))
        if self.digest is not None:
            conditions.append(_x.seq.in_(select(_m.member).where(_m.digest == self.digest)))
        return conditions


def _span_of(tx: Transaction, in_time: Sequence[Any]) -> tuple[int, int]:
    """A period's first and last sequence, from the index by pipeline. One on time would cost every event."""
    ends, name = list[int](), ""
    while name := tx.execute(select(func.min(_x.pipeline)).where(_x.pipeline > name)).scalar() or "":
        own = select(_x.seq).where(_x.pipeline == name, *in_time).limit(1)
        if last := tx.column(own.order_by(_x.seq.desc())):
            ends += [*tx.column(own.order_by(_x.seq)), *last]
    return min(ends, default=0), max(ends, default=0)


def _few_entities(tx: Transaction, text: str) -> Sequence[str] | None:
    """The URNs that a search means, if they are few. Many fill a page soon enough without an index."""
    if text.startswith("urn:li:") and text.endswith(")"):
        return [text]
    if not tx.is_sqlite:
        return None
    # The limit keeps the test outside, so it runs once for each entity rather than for each execution.
    each = select(_x.entity).distinct().limit(sys.maxsize).subquery()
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
    reason: str | None
    created_at: float
    not_before: float
    finished_at: float | None
    secret: bool
    next_step: int
    finding: str | None
    """The id of the finding whose steps it runs, or `summary` for those of a whole scan."""
    _: KW_ONLY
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


_RECORDS = select_fields(ExecutionRecord, executions).add_columns(_x.state, _x.status, _x.changes, _x.event)


def _records(tx: Transaction, query: Any) -> list[ExecutionRecord]:
    return [
        ExecutionRecord(
            *fields,
            state=ExecutionState(state),
            status=Status(status),
            changes=admission.decode_changes(stored) if event else [],
            digest=None if event else orjson.loads(stored),
        )
        for *fields, state, status, stored, event in tx.execute(query).all()
    ]


def page(tx: Transaction, search: Search, *, most: int, before: int | None = None) -> list[ExecutionRecord]:
    """Newest first. For the next page, pass the last entry's `seq` as `before`."""
    query = _RECORDS.where(*search.conditions(tx)).order_by(_x.seq.desc()).limit(most)
    found = _records(tx, query if before is None else query.where(_x.seq < before))
    by_hand = audit.entries_on(tx, *(each.id for each in found))
    asked = {each.subject for each in by_hand if each.operation == "undo"}
    undone = {each: sum(bool(write.undone_at) for write in writes_of(tx, each)) for each in asked}
    return [replace(each, undone=undone[each.id]) if each.id in undone else each for each in found]


def sequences(tx: Transaction, search: Search) -> Sequence[int]:
    """Oldest first."""
    return tx.column(select(_x.seq).where(*search.conditions(tx)).order_by(_x.seq))


def count(tx: Transaction, search: Search, *, most: int | None = None) -> Counter[Status]:
    found = select(_x.status).where(*search.conditions(tx)).limit(most).subquery()
    rows = tx.execute(select(found.c.status, func.count()).group_by(found.c.status))
    return Counter({Status(status): count for status, count in rows})


def count_in_scope(tx: Transaction, scope: str, since: float) -> Counter[Status]:
    """The executions stored since a time, and any older ones that are unfinished."""
    older = Search(scopes=[scope], until=since, statuses=UNFINISHED)
    return count(tx, Search(scopes=[scope], since=since)) + count(tx, older)


def effects_of(tx: Transaction, entries: Sequence[ExecutionRecord]) -> dict[int, list[EffectRecord]]:
    by_seq = {entry.seq: entry for entry in entries}
    found: dict[int, list[EffectRecord]] = {seq: [] for seq in by_seq}
    for row in tx.execute(select(effects).where(_e.execution.in_(by_seq)).order_by(_e.id)).all():
        entry, state = by_seq[row.execution], EffectState(row.state)
        is_held = entry.status is Status.HELD and state is EffectState.BLOCKED
        record = EffectRecord(
            id=ids.effect_id(entry.id, row.step, row.number),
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
    if not (found := _records(tx, _RECORDS.where(_x.id == execution_id))):
        return None
    entry = found[0]
    event, lane = tx.execute(select(_x.event, _x.lane).where(_x.seq == entry.seq)).one()
    stored = tx.execute(select(events.c.body, events.c.compressed).where(events.c.key == event)).first()
    heads = _RECORDS.where(_x.lane == lane, _x.finished_at.is_(None), one_of(_x.state, LANE_HEAD))
    return Detail(
        entry=entry,
        event=admission.event_body(*stored) if stored and not entry.secret else None,
        definition=admission.definition_of(tx, entry.revision),
        effects=effects_of(tx, [entry])[entry.seq],
        members=tx.execute(select(func.count()).where(_m.digest == entry.seq)).scalar_one(),
        digests=list(tx.column(select(_x.id).where(_x.seq == _m.digest, _m.member == entry.seq))),
        audit_log=audit.entries_on(tx, entry.id),
        writes=writes_of(tx, entry.id),
        blocked_by=next(iter(_records(tx, heads)), None) if entry.state is ExecutionState.QUEUED else None,
    )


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
    is_at_rest = one_of(_x.state, [ExecutionState.GATHERED, ExecutionState.PARKED]) | (_x.not_before > tx.now)
    oldest, group = func.min(case((~is_at_rest, _x.not_before))), (_x.scope, _x.pipeline, _x.status)
    has_one = func.min(_x.reason).is_not_distinct_from(last := func.max(_x.reason))
    reason = case((has_one, last), else_=last + ", among other reasons")
    query = select(*group, func.count(), oldest, reason, has_one).where(_x.status.in_(statuses))
    rows: Any = tx.execute(query.group_by(*group))
    return [Backlog(scope, name, Status(status), *rest) for scope, name, status, *rest in rows]


def commonest_reasons(tx: Transaction, row: Backlog, most: int) -> list[tuple[str, int]]:
    alike = (_x.status == row.status, _x.scope == row.scope, unindexed(_x.pipeline) == row.pipeline)
    query = select(_x.reason, func.count()).where(*alike).group_by(_x.reason).limit(most)
    return [(reason or "", n) for reason, n in tx.execute(query.order_by(func.count().desc(), _x.reason))]


class HourlyCount(NamedTuple):
    hour_start: float
    scope: str
    pipeline: str
    status: Status
    executions: int


def hourly_outcomes(tx: Transaction, since: float) -> list[HourlyCount]:
    rows = tx.execute(select(outcomes).where(outcomes.c.hour >= since // 3600, outcomes.c.count > 0))
    return [HourlyCount(hour * 3600.0, scope, name, Status(it), n) for hour, scope, name, it, n in rows]
