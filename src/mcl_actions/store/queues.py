"""Finds the work that is due, and leases it to a worker.

A queue is the rows of one pipeline, for one destination, in one state. Rows that another worker is looking
at are passed over, so workers never wait for each other here.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Table, Text, bindparam, cast, func, literal_column, select, union_all, update

from mcl_actions.store import finding_threads, ids
from mcl_actions.store.admission import event_body
from mcl_actions.store.sql import NOW, Transaction, among, one_of, select_fields, unindexed
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.states import State
from mcl_actions.store.tables import effects, events, executions, paces
from mcl_actions.store.transitions import TAIL, move, move_effects, move_executions
from mcl_actions.store.work import Claimed, ClaimedEffect, ClaimedExecution

_AT_A_TIME = 1000
_e, _x = effects.c, executions.c


class Lease(NamedTuple):
    """One worker's claim. Every update of a claimed row checks the token."""

    token: str
    seconds: float


class Queue(NamedTuple):
    name: str
    destination: str
    state: State
    due_at: float
    """Of its first row."""


def _queues(table: Table, *states: State) -> Any:
    """Hops along the index from queue to queue, so the cost does not grow with the backlog."""
    row = table.c

    def first_after(state: Any, name: Any) -> Any:
        later = (row.state == state, row.queue > name, row.queue < bindparam("high"), row.due_at.is_not(None))
        return select(func.min(row.queue)).where(*later).scalar_subquery()

    words = [cast(literal_column(f"'{state}'"), Text).label("state") for state in states]
    seeds = union_all(*map(select, words)).subquery()
    found = select(seeds.c.state, first_after(seeds.c.state, bindparam("low")).label("name"))
    hops = found.cte(f"{table.name}_queues", recursive=True)
    onward = select(hops.c.state, first_after(hops.c.state, hops.c.name)).where(hops.c.name.is_not(None))
    hops = hops.union_all(onward)
    own = (row.state == hops.c.state, row.queue == hops.c.name, row.due_at.is_not(None))
    earliest = select(func.min(row.due_at)).where(*own).scalar_subquery()
    return select(hops.c.name, hops.c.state, earliest).where(hops.c.name.is_not(None))


_QUEUES = union_all(
    _queues(executions, X.READY, X.REPLANNING, X.PLANNING, X.PARKED),
    _queues(effects, E.READY, E.THROTTLED, E.RETRYING, E.RUNNING),
)


def scan(tx: Transaction, scope: str) -> list[Queue]:
    low, high = ids.queues_of(scope)
    return [
        Queue(name, to := ids.destination_in(name), X(state) if to == ids.LOOKUPS else E(state), due_at)
        for name, state, due_at in tx.run(_QUEUES, {"low": low, "high": high})
    ]


_named = {"execution_id": _x.id, "execution_lane": _x.lane, "is_digest": _x.event.is_(None)}
_EXECUTIONS = select_fields(ClaimedExecution, executions, key=_x.seq, **_named)
_EXECUTIONS = _EXECUTIONS.with_for_update(skip_locked=True, key_share=True)
_EFFECTS = select_fields(ClaimedEffect, effects, executions, key=_e.id, **_named)
_EFFECTS = _EFFECTS.join_from(effects, executions).with_for_update(skip_locked=True, of=effects)


def _due(rows: Any, row: Any, key: Any) -> tuple[Any, Any]:
    """The oldest that are due; and for a probe, the newest never tried, in case the old ones are at fault."""
    due = rows.where(row.state == bindparam("of"), row.queue == bindparam("name"), row.due_at <= NOW)
    due = due.limit(bindparam("most"))
    return due.order_by(row.due_at, key), due.where(row.attempts == 0).order_by(row.due_at.desc())


_DUE = {ClaimedExecution: _due(_EXECUTIONS, _x, _x.seq), ClaimedEffect: _due(_EFFECTS, _e, _e.id)}


def due(tx: Transaction, queue: Queue, most: int, *, probing: bool) -> list[Any]:
    """Executions or effects, whichever the queue holds."""
    kind = ClaimedExecution if queue.destination == ids.LOOKUPS else ClaimedEffect
    oldest, untried = _DUE[kind]
    params = {"of": queue.state.value, "name": queue.name, "now": tx.now, "most": most}
    return [kind(*row) for row in (probing and tx.run(untried, params)) or tx.run(oldest, params)]


_in_lane = (_x.lane == bindparam("of"), one_of(_x.state, [X.QUEUED]), _x.finished_at.is_(None))
_IN_LANE = _EXECUTIONS.where(*_in_lane).order_by(_x.position, _x.seq).limit(bindparam("most"))


def queued_in(tx: Transaction, lane: int, most: int) -> list[ClaimedExecution]:
    return [ClaimedExecution(*row) for row in tx.run(_IN_LANE, {"of": lane, "most": most})]


_lead = effects.alias("lead").c
_beside_a_lead = (among(_lead.id, name="ids"), _e.execution == _lead.execution, _e.target == _lead.target)
_SAME_TARGET = _EFFECTS.where(*_beside_a_lead, one_of(_e.state, [E.READY])).order_by(_e.id)


def with_same_target(tx: Transaction, writes: Sequence[ClaimedEffect]) -> list[ClaimedEffect]:
    """The other ready writes that the same executions make to the same entities."""
    leads, known = {(it.execution, it.target): it.key for it in writes}, {it.key for it in writes}
    found = (ClaimedEffect(*row) for row in tx.run(_SAME_TARGET, {"ids": leads.values()}))
    return [each for each in found if each.key not in known]


_PILED = one_of(_e.state, [E.QUEUED, E.READY, E.THROTTLED, E.RETRYING])
_PILE = _EFFECTS.where(_e.channel_lane == bindparam("of"), _PILED).order_by(_e.id).limit(bindparam("most"))
_PILES = select(_e.channel_lane, func.count()).where(among(_e.channel_lane, name="lanes"), _PILED)
_PILES = _PILES.group_by(_e.channel_lane)


def pile(tx: Transaction, channel_lane: int | None, most: int) -> list[ClaimedEffect]:
    """What waits for a channel, oldest first."""
    return [ClaimedEffect(*row) for row in tx.run(_PILE, {"of": channel_lane, "most": most})]


def pile_sizes(tx: Transaction, channel_lanes: Collection[int | None]) -> dict[int | None, int]:
    return dict(tx.run(_PILES, {"lanes": channel_lanes})) if channel_lanes else {}


_LEASED: dict[str, Any] = {"lease": bindparam("token"), "due_at": bindparam("end")}
_CLAIM_EXECUTIONS = move(X.PLANNING).where(among(_x.seq, name="keys")).values(_LEASED)
_CONTENTS = select(_x.seq, _x.changes, _x.finding_run, events.c.body, events.c.compressed)
_CONTENTS = _CONTENTS.outerjoin(events, events.c.key == _x.event).where(among(_x.seq, name="keys"))
_CLAIM_EFFECTS = move(E.RUNNING).where(among(_e.id, name="keys")).values(tried=True, **_LEASED)
_CLAIM_EFFECTS = _CLAIM_EFFECTS.returning(_e.id, _e.payload)


def claim_executions(tx: Transaction, chosen: Sequence[ClaimedExecution], lease: Lease) -> None:
    """Lease them, and load their contents."""
    if by_seq := {each.seq: each for each in chosen}:
        tx.run(_CLAIM_EXECUTIONS, {"keys": by_seq, "token": lease.token, "end": tx.now + lease.seconds})
        for seq, changes, finding_run, body, compressed in tx.run(_CONTENTS, {"keys": by_seq}):
            each = by_seq[seq]
            each.changes, each.finding_run, each.event = changes, finding_run, event_body(body, compressed)


def claim_effects(tx: Transaction, chosen: Sequence[ClaimedEffect], lease: Lease) -> None:
    if by_key := {member.key: member for each in chosen for member in each.members}:
        terms = {"keys": by_key, "token": lease.token, "end": tx.now + lease.seconds}
        for key, payload in tx.run(_CLAIM_EFFECTS, terms):
            by_key[key].payload = payload
        finding_threads.load_earlier(tx, chosen)


_POSTPONE = update(effects).where(_e.id == bindparam("of"))


def postpone(tx: Transaction, due_times: dict[int, float]) -> None:
    tx.run(_POSTPONE, *[{"of": key, "due_at": due_at} for key, due_at in due_times.items()])


def renew(tx: Transaction, in_hand: Iterable[Claimed], lease: Lease) -> None:
    seqs = [each.key for each in in_hand if isinstance(each, ClaimedExecution)]
    keys = [member.key for each in in_hand if isinstance(each, ClaimedEffect) for member in each.members]
    for table, chosen in ((executions, among(_x.seq, seqs)), (effects, among(_e.id, keys))):
        ours = (chosen, table.c.lease == lease.token, table.c.due_at.is_not(None))
        tx.execute(update(table).where(*ours).values(due_at=tx.now + lease.seconds))


def scheduled_in(row: Any, scope: str, *states: State) -> Any:
    """The rows of a scope's queues, spelt so that their index is used."""
    return one_of(row.state, states) & row.queue.between(*ids.queues_of(scope)) & row.due_at.is_not(None)


def hand_back(tx: Transaction, scope: str, *, token: str | None = None, ending_by: float = math.inf) -> None:
    """End the leases in a scope: one worker's, or those that run out by a time."""

    def leased(row: Any, state: State) -> Any:
        return scheduled_in(row, scope, state) & (row.lease == token if token else row.due_at <= ending_by)

    move_executions(tx, X.QUEUED, leased(_x, X.PLANNING))
    move_effects(tx, E.READY, leased(_e, E.RUNNING), _e.channel_lane.is_(None), due_at=0.0)
    move_effects(tx, E.QUEUED, leased(_e, E.RUNNING), _e.channel_lane.is_not(None))


def _first_due(tx: Transaction, row: Any, key: Any, queue: Queue) -> Any:
    """Found by the index once. They are tested again without it, or SQLite would walk all that is due."""
    due = select(key).where(row.state == queue.state.value, row.queue == queue.name, row.due_at <= tx.now)
    return among(key, tx.column(due.limit(_AT_A_TIME))) & (unindexed(row.state) == queue.state.value)


def wake(tx: Transaction, queue: Queue) -> None:
    """Put the parked executions that are due back in their lanes, each in the place that it had."""
    move_executions(tx, X.QUEUED, _first_due(tx, _x, _x.seq, queue), not_before=tx.now)


def fail_fast(tx: Transaction, queue: Queue, reason: str) -> None:
    """Mark as retrying, untried, what is ready for a destination that is down, so that later steps go on."""
    move_effects(tx, E.RETRYING, _first_due(tx, _e, _e.id, queue), due_at=tx.now, reason=reason)


def latest_time(tx: Transaction) -> float:
    """What the clock said when the newest execution was stored."""
    return tx.execute(select(_x.created_at).where(_x.seq == TAIL)).scalar() or 0.0


def follow_clock_back(tx: Transaction, scope: str, was: float) -> None:
    """The clock has stepped back from `was`. What was due, paced or backing off must not wait it out."""
    tx.execute(paces.delete())
    for table, states in ((effects, (E.READY, E.THROTTLED, E.RETRYING)), (executions, (X.REPLANNING,))):
        later = (scheduled_in(table.c, scope, *states), table.c.due_at > tx.now)
        tx.execute(update(table).where(*later).values(due_at=tx.now))
    was_due = (_x.status == X.QUEUED.status.value, _x.scope == scope, _x.not_before.between(tx.now, was))
    tx.execute(update(executions).where(*was_due, _x.state == X.READY.value).values(due_at=tx.now))
    tx.execute(update(executions).where(*was_due).values(not_before=tx.now))
