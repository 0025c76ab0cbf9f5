"""Stores what planning makes of requests for approval: new ones, and what becomes of the old."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import delete, select, update

from mcl_actions.store import approvals, ids, pauses, queues, tables
from mcl_actions.store.approvals import GATHER_FOR, Approval, ApprovalStatus, LeftOut, Request, Search
from mcl_actions.store.lanes import move
from mcl_actions.store.sql import Transaction, among, one_of
from mcl_actions.store.states import WAITING_TO_BE_SENT, EffectState, ExecutionState, Purpose
from mcl_actions.store.tables import asked_writes, effects, executions
from mcl_actions.store.transitions import Transitions, find_and_lock
from mcl_actions.store.work import ExecutionRef, NewEffect

_effect = effects.c
_execution = executions.c

_IS_ABOUT_AN_APPROVAL = _effect.purpose != Purpose.STEP.value
_DISCARD_UNSENT = (
    move(EffectState.DISCARDED, *WAITING_TO_BE_SENT)
    .where(among(_effect.execution, name="seqs"), _IS_ABOUT_AN_APPROVAL)
    .returning(_effect.channel_lane)
)


class Update(NamedTuple):
    """What planning makes of a request, given the status in which it found it. None is a new request."""

    request: Request
    found: ApprovalStatus | None
    status: ApprovalStatus
    dropped: Sequence[str] = ()
    """The identities of the changes that later steps do not get."""


def overtaken(tx: Transaction, updates: Mapping[int, Update]) -> set[int]:
    """The executions whose request ended, or whose writes were rejected, while they were being planned."""
    stored = _stored(tx, updates)
    statuses = {seq: approval.status for seq, approval in stored.items()}
    new_writes = [key for each in updates.values() if each.found is None for key in each.request.writes]
    banned = approvals.rejecters(tx, new_writes).keys() if new_writes else set()
    return {
        seq
        for seq, each in updates.items()
        if each.found != statuses.get(seq) or (each.found is None and banned & set(each.request.writes))
    }


def _stored(tx: Transaction, updates: Mapping[int, Update]) -> dict[int, Approval]:
    if not updates:
        return {}
    found = zip(updates.items(), approvals.of_executions(tx, list(updates)), strict=True)
    current = {seq: approvals.current_of(requests, each.request.step) for (seq, each), requests in found}
    return {seq: approval for seq, approval in current.items() if approval}


def record(moves: Transitions, updates: Sequence[tuple[ExecutionRef, Update, Sequence[NewEffect]]]) -> None:
    """Before the effects are stored, among which are the messages that ask."""
    tx = moves.tx
    stored = _stored(tx, {execution.seq: each for execution, each, _ in updates if each.found})
    new = []
    changed = []
    messages = []
    for execution, each, planned in updates:
        if old := stored.get(execution.seq):
            dropped = sorted({*old.dropped, *each.dropped})
            changed.append(replace(old, status=each.status, dropped=dropped, is_unannounced=False))
        else:
            new.append(Approval(each.request, execution.seq, execution.id, execution.pipeline))
        messages += [(execution, effect) for effect in planned if effect.purpose is not Purpose.STEP]
    approvals.save(tx, [*new, *changed])
    stop_asking(moves, [each.execution for each in changed if each.status in _UNANSWERED])
    take_over_writes(moves, new)
    if messages:
        _let_gather(moves, messages)


_UNANSWERED = (ApprovalStatus.EXPIRED, ApprovalStatus.REPLACED)


def take_over_writes(moves: Transitions, new: Sequence[Approval]) -> None:
    """A write is asked for once: the newest request takes it from any that still waits."""
    tx = moves.tx
    asked = [(key, each.request.id) for each in new for key in each.writes_at(set(each.included))]
    if not asked:
        return
    keys = {key for key, _ in asked}
    tx.lock([ids.number_of("asked", key) for key in keys])
    tx.insert_new(asked_writes, [{"key": key, "request": request} for key, request in asked])
    askers: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for row in tx.execute(_WAITING_ASKERS, {"keys": keys}):
        askers[row.key][row.request] = row

    lost = defaultdict(set)
    for key, request in reversed(asked):
        newest = askers[key].pop(request, None)
        for older in askers[key].values():
            if newest and _can_stand_in(newest, older):
                lost[older.request].add(key)
        askers[key] = {it: row for it, row in askers[key].items() if key not in lost.get(it, ())}
    if lost:
        waiting = [each for each in find_locked(tx, lost) if each.status is ApprovalStatus.WAITING]
        reduced = [_without(each, lost[each.request.id]) for each in waiting]
        approvals.save(tx, reduced)
        ended = [each.execution for each in reduced if each.status is ApprovalStatus.REPLACED]
        wake(moves, ended, LeftOut.REPLACED)


_WAITING_ASKERS = (
    select(asked_writes, _execution.pipeline, _execution.entity, _execution.finding)
    .add_columns((_execution.next_step + 1 < _execution.steps).label("has_later_steps"))
    .join_from(asked_writes, tables.approvals)
    .join(executions)
    .where(among(asked_writes.c.key, name="keys"), tables.approvals.c.status == ApprovalStatus.WAITING.value)
)


def _can_stand_in(newer: Any, older: Any) -> bool:
    """Not if a finding or a later step waits for the older one's yes, and would get none from the newer."""
    is_the_same_work = (newer.pipeline, newer.entity, newer.finding) == (
        older.pipeline,
        older.entity,
        older.finding,
    )
    return is_the_same_work or not (older.finding or older.has_later_steps)


def _without(old: Approval, writes: Collection[str]) -> Approval:
    places = [place for place in old.included if old.request.writes[place] in writes]
    if places == old.included:
        return replace(old, status=ApprovalStatus.REPLACED)
    if not old.request.has_parts:
        return old
    return replace(old, left_out={**old.left_out, **dict.fromkeys(places, LeftOut.REPLACED)})


def find_locked(tx: Transaction, request_ids: Collection[str]) -> list[Approval]:
    """As they are once their executions' lanes are locked."""
    search = Search(ids=request_ids)
    find_and_lock(tx, among(_execution.seq, search.narrow(select(tables.approvals.c.execution))))
    return approvals.find(tx, search)


def wake(moves: Transitions, seqs: Collection[int], reason: str) -> None:
    """These executions' requests wait no longer."""
    is_parked = one_of(_execution.state, [ExecutionState.PARKED])
    parked = update(executions).where(among(_execution.seq, seqs), is_parked)
    moves.tx.execute(parked.values(due_at=moves.tx.now, reason=reason))
    stop_asking(moves, seqs)


def stop_asking(moves: Transitions, seqs: Collection[int]) -> None:
    if seqs:
        moves.channels.update(moves.tx.column(_DISCARD_UNSENT, {"seqs": seqs}))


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


def ask_again(tx: Transaction, seqs: Sequence[int]) -> None:
    """For executions that a person retries. A yes stands, and so does the ban on a rejected write."""
    requests = [each for own in approvals.of_executions(tx, seqs) for each in own]
    past = [replace(each, is_past=True) for each in requests if each.status is not ApprovalStatus.APPROVED]
    approvals.save(tx, past)
    is_over = one_of(_effect.state, [state for state in EffectState if state.is_finished])
    tx.execute(delete(effects).where(among(_effect.execution, seqs), _IS_ABOUT_AN_APPROVAL, is_over))
