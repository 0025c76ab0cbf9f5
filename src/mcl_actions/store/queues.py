"""Finds the work that is due, and leases it to a worker.

A queue is the rows of one pipeline, for one destination, in one state. Rows that another worker is looking
at are passed over, so workers never wait for each other here.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Table, Text, bindparam, cast, func, literal_column, select, union_all, update

from mcl_actions.store import ids, pauses, threads
from mcl_actions.store.admission import event_body
from mcl_actions.store.lanes import TAIL, line_up, move
from mcl_actions.store.sql import NOW, Transaction, among, one_of, select_fields, unindexed
from mcl_actions.store.states import EffectState, ExecutionState, State, Status
from mcl_actions.store.tables import effects, events, executions
from mcl_actions.store.transitions import move_effects, move_executions
from mcl_actions.store.work import Claimed, ClaimedEffect, ClaimedExecution

_MOVED_AT_A_TIME = 1000

_execution = executions.c
_effect = effects.c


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


def _queues_in(table: Table, *states: State) -> Any:
    """Hops along the index from queue to queue, so the cost does not grow with the backlog."""
    row = table.c

    def first_after(state: Any, name: Any) -> Any:
        is_later = (row.queue > name) & (row.queue < bindparam("high"))
        first = select(func.min(row.queue)).where(row.state == state, is_later, row.due_at.is_not(None))
        return first.scalar_subquery()

    words = [cast(literal_column(f"'{state}'"), Text).label("state") for state in states]
    seeds = union_all(*map(select, words)).subquery()
    firsts = select(seeds.c.state, first_after(seeds.c.state, bindparam("low")).label("name"))
    hops = firsts.cte(f"{table.name}_queues", recursive=True)
    onward = select(hops.c.state, first_after(hops.c.state, hops.c.name)).where(hops.c.name.is_not(None))
    hops = hops.union_all(onward)
    in_queue = (row.state == hops.c.state) & (row.queue == hops.c.name) & row.due_at.is_not(None)
    earliest = select(func.min(row.due_at)).where(in_queue).scalar_subquery()
    return select(hops.c.name, hops.c.state, earliest).where(hops.c.name.is_not(None))


_QUEUES = union_all(
    _queues_in(
        executions,
        ExecutionState.READY,
        ExecutionState.REPLANNING,
        ExecutionState.PLANNING,
        ExecutionState.PARKED,
    ),
    _queues_in(
        effects,
        EffectState.READY,
        EffectState.THROTTLED,
        EffectState.RETRYING,
        EffectState.RUNNING,
        EffectState.POSTPONED,
    ),
)


def scan(tx: Transaction, scope: str) -> list[Queue]:
    low, high = ids.queues_of(scope)
    found = []
    for name, state, due_at in tx.run(_QUEUES, {"low": low, "high": high}):
        destination = ids.destination_in(name)
        states = ExecutionState if destination == ids.LOOKUPS else EffectState
        found.append(Queue(name, destination, states(state), due_at))
    return found


_EXECUTIONS = select_fields(
    ClaimedExecution, executions, key=_execution.seq, execution_id=_execution.id
).with_for_update(skip_locked=True, key_share=True)
_EFFECTS = (
    select_fields(
        ClaimedEffect,
        effects,
        executions,
        key=_effect.id,
        execution_id=_execution.id,
        execution_lane=_execution.lane,
    )
    .join_from(effects, executions)
    .with_for_update(skip_locked=True, of=effects)
)


class _DueRows(NamedTuple):
    oldest: Any
    newest_untried: Any
    """For a probe, in case it is the old ones that are at fault."""


def _due_rows(query: Any, row: Any, key: Any) -> _DueRows:
    is_due = (row.state == bindparam("of")) & (row.queue == bindparam("name")) & (row.due_at <= NOW)
    due = query.where(is_due).limit(bindparam("most"))
    return _DueRows(due.order_by(row.due_at, key), due.where(row.attempts == 0).order_by(row.due_at.desc()))


_DUE = {
    ClaimedExecution: _due_rows(_EXECUTIONS, _execution, _execution.seq),
    ClaimedEffect: _due_rows(_EFFECTS, _effect, _effect.id),
}


def due(tx: Transaction, queue: Queue, most: int, *, probing: bool) -> list[Any]:
    """Executions or effects, whichever the queue holds."""
    claimed = ClaimedExecution if queue.destination == ids.LOOKUPS else ClaimedEffect
    params = {"of": queue.state.value, "name": queue.name, "now": tx.now, "most": most}
    rows = tx.run(_DUE[claimed].newest_untried, params) if probing else ()
    rows = rows or tx.run(_DUE[claimed].oldest, params)
    return [claimed(*row) for row in rows]


_QUEUED_IN_LANE = (
    _EXECUTIONS.where(_execution.lane == bindparam("of"), _execution.finished_at.is_(None))
    .where(one_of(_execution.state, [ExecutionState.QUEUED]))
    .order_by(_execution.position, _execution.seq)
    .limit(bindparam("most"))
)


def queued_in(tx: Transaction, lane: int, most: int) -> list[ClaimedExecution]:
    return [ClaimedExecution(*row) for row in tx.run(_QUEUED_IN_LANE, {"of": lane, "most": most})]


_lead = effects.alias("lead").c
_SAME_TARGET = (
    _EFFECTS.where(among(_lead.id, name="ids"), _effect.execution == _lead.execution)
    .where(_effect.target == _lead.target, one_of(_effect.state, [EffectState.READY]))
    .order_by(_effect.id)
    .limit(_MOVED_AT_A_TIME)
)


def with_same_target(tx: Transaction, writes: Sequence[ClaimedEffect]) -> list[ClaimedEffect]:
    """The other ready writes that the same executions make to the same entities, up to a bound."""
    leads = {(write.execution, write.target): write.key for write in writes}
    known = {write.key for write in writes}
    found = (ClaimedEffect(*row) for row in tx.run(_SAME_TARGET, {"ids": leads.values()}))
    return [write for write in found if write.key not in known]


_IS_WAITING = one_of(
    _effect.state, [EffectState.QUEUED, EffectState.READY, EffectState.THROTTLED, EffectState.RETRYING]
)
_WAITING = (
    _EFFECTS.where(_effect.channel_lane == bindparam("of"), _IS_WAITING)
    .order_by(_effect.id)
    .limit(bindparam("most"))
)
_COUNT_WAITING = (
    select(_effect.channel_lane, func.count())
    .where(among(_effect.channel_lane, name="lanes"), _IS_WAITING)
    .group_by(_effect.channel_lane)
)


def waiting_for(tx: Transaction, channel_lane: int | None, most: int) -> list[ClaimedEffect]:
    """Oldest first."""
    return [ClaimedEffect(*row) for row in tx.run(_WAITING, {"of": channel_lane, "most": most})]


def count_waiting(tx: Transaction, channel_lanes: Collection[int | None]) -> dict[int | None, int]:
    return dict(tx.run(_COUNT_WAITING, {"lanes": channel_lanes})) if channel_lanes else {}


_CLAIM_EXECUTIONS = (
    move(ExecutionState.PLANNING)
    .where(among(_execution.seq, name="keys"))
    .values(lease=bindparam("token"), due_at=bindparam("end"))
)
_CONTENTS = (
    select(_execution.seq, _execution.changes, events.c.body, events.c.compressed)
    .outerjoin(events, events.c.key == _execution.event)
    .where(among(_execution.seq, name="keys"))
)
_CLAIM_EFFECTS = (
    move(EffectState.RUNNING)
    .where(among(_effect.id, name="keys"))
    .values(tried=True, lease=bindparam("token"), due_at=bindparam("end"))
    .returning(_effect.id, _effect.payload)
)


def claim_executions(tx: Transaction, chosen: Sequence[ClaimedExecution], lease: Lease) -> None:
    """Lease them, and load their contents."""
    by_seq = {each.seq: each for each in chosen}
    if not by_seq:
        return
    tx.run(_CLAIM_EXECUTIONS, {"keys": by_seq, "token": lease.token, "end": tx.now + lease.seconds})
    for seq, changes, body, compressed in tx.run(_CONTENTS, {"keys": by_seq}):
        by_seq[seq].changes = changes
        by_seq[seq].event = event_body(body, compressed)


def claim_effects(tx: Transaction, chosen: Sequence[ClaimedEffect], lease: Lease) -> None:
    """Likewise, with the members of summaries."""
    by_key = {member.key: member for each in chosen for member in each.members}
    if not by_key:
        return
    params = {"keys": by_key, "token": lease.token, "end": tx.now + lease.seconds}
    for key, payload in tx.run(_CLAIM_EFFECTS, params):
        by_key[key].payload = payload
    threads.load_earlier(tx, list(by_key.values()))


_SET_EFFECT = update(effects).where(_effect.id == bindparam("of"))


def delay(tx: Transaction, due_times: Mapping[int, float]) -> None:
    """They keep their place at the head of their channels."""
    tx.run(_SET_EFFECT, *[{"of": key, "due_at": due_at} for key, due_at in due_times.items()])


def renew(tx: Transaction, in_hand: Iterable[Claimed], lease: Lease) -> None:
    seqs = []
    keys = []
    for each in in_hand:
        if isinstance(each, ClaimedEffect):
            keys += [member.key for member in each.members]
        else:
            seqs.append(each.key)
    for table, chosen in ((executions, among(_execution.seq, seqs)), (effects, among(_effect.id, keys))):
        is_ours = (table.c.lease == lease.token) & table.c.due_at.is_not(None)
        tx.execute(update(table).where(chosen, is_ours).values(due_at=tx.now + lease.seconds))


def scheduled_in(row: Any, scope: str, *states: State) -> Any:
    """The rows of a scope's queues, spelt so that their index is used."""
    return one_of(row.state, states) & row.queue.between(*ids.queues_of(scope)) & row.due_at.is_not(None)


def hand_back(tx: Transaction, scope: str, *, token: str | None = None, ending_by: float = math.inf) -> None:
    """End the leases in a scope: one worker's, or those that run out by a time."""

    def leased(row: Any, state: State) -> Any:
        return scheduled_in(row, scope, state) & (row.lease == token if token else row.due_at <= ending_by)

    move_executions(tx, ExecutionState.QUEUED, leased(_execution, ExecutionState.PLANNING))
    running = leased(_effect, EffectState.RUNNING)
    move_effects(tx, move(EffectState.READY).values(due_at=0.0), running, _effect.channel_lane.is_(None))
    move_effects(tx, move(EffectState.QUEUED), running, _effect.channel_lane.is_not(None))


def _first_due(tx: Transaction, row: Any, key: Any, queue: Queue) -> Any:
    """Found by the index once. They are tested again without it, or SQLite would walk all that is due."""
    query = select(key).where(row.state == queue.state.value, row.queue == queue.name, row.due_at <= tx.now)
    keys = tx.column(query.limit(_MOVED_AT_A_TIME))
    return among(key, keys) & (unindexed(row.state) == queue.state.value)


def wake_parked(tx: Transaction, queue: Queue) -> None:
    """Put the executions that are due back in their lanes, each in the place that it had."""
    woken = _first_due(tx, _execution, _execution.seq, queue)
    lanes = tx.column(select(_execution.lane).where(woken))
    tx.lock(lanes)
    is_ready = one_of(_execution.state, [ExecutionState.READY]) & _execution.finished_at.is_(None)
    heads = tx.column(select(_execution.seq).where(among(_execution.lane, lanes), is_ready))
    tx.execute(update(executions).where(woken).values(not_before=tx.now))
    move_executions(tx, ExecutionState.QUEUED, woken | (among(_execution.seq, heads) & is_ready))


def wake_postponed(tx: Transaction, queue: Queue) -> None:
    move_effects(tx, line_up(EffectState.POSTPONED), _first_due(tx, _effect, _effect.id, queue))


def fail_fast(tx: Transaction, queue: Queue, reason: str) -> None:
    """Mark as retrying, untried, what is ready for a destination that is down, so that later steps go on."""
    retrying = move(EffectState.RETRYING).values(due_at=tx.now, reason=reason)
    move_effects(tx, retrying, _first_due(tx, _effect, _effect.id, queue))


def latest_time(tx: Transaction) -> float:
    """What the clock said when the newest execution was stored."""
    return tx.execute(select(_execution.created_at).where(_execution.seq == TAIL)).scalar() or 0.0


def follow_clock_back(tx: Transaction, scope: str, was: float) -> None:
    """The clock has stepped back from `was`. What was due, paused or backing off must not wait it out."""
    pauses.end_all(tx, *pauses.Cause)
    to_send = scheduled_in(_effect, scope, EffectState.READY, EffectState.THROTTLED, EffectState.RETRYING)
    tx.execute(update(effects).where(to_send, _effect.due_at > tx.now).values(due_at=tx.now))
    to_replan = scheduled_in(_execution, scope, ExecutionState.REPLANNING)
    tx.execute(update(executions).where(to_replan, _execution.due_at > tx.now).values(due_at=tx.now))
    were_due = update(executions).where(
        _execution.status == Status.WAITING.value,
        _execution.scope == scope,
        _execution.not_before.between(tx.now, was),
    )
    tx.execute(were_due.where(_execution.state == ExecutionState.READY.value).values(due_at=tx.now))
    tx.execute(were_due.values(not_before=tx.now))
