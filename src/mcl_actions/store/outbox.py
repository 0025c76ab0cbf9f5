"""Effects: stored when they are planned, and their outcomes when they have been tried."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, select, update

from mcl_actions.store import ids, limits, mutes, threads
from mcl_actions.store.lanes import move
from mcl_actions.store.sql import Transaction, among, insert_into, one_of
from mcl_actions.store.states import EFFECT_MOVES, UNDER_WAY, EffectState, ExecutionState, Purpose, Status
from mcl_actions.store.tables import effects, executions, rules
from mcl_actions.store.transitions import Transitions, move_executions
from mcl_actions.store.work import ClaimedEffect, ExecutionRef, NewEffect, Outcome, Streak, with_reply

_execution = executions.c
_effect = effects.c

_INSERT = insert_into(effects)
_RECORD = {
    to: move(to)
    .where(_effect.id == bindparam("of"), _effect.lease == bindparam("token"))
    .values(due_at=bindparam("due_at"))
    for to in EFFECT_MOVES[EffectState.RUNNING]
}
_SET_EXECUTION = update(executions).where(_execution.seq == bindparam("of"))


def add(tx: Transaction, plans: Sequence[tuple[ExecutionRef, Sequence[NewEffect]]]) -> set[int | None]:
    """Returns the channels in which any of them is queued."""
    rows = []
    for execution, planned in plans:
        numbers: defaultdict[tuple[int, Purpose], int] = defaultdict(int)
        for effect in planned:
            rows.append(_row(tx, execution, effect, numbers[effect.step, effect.purpose]))
            numbers[effect.step, effect.purpose] += 1
    tx.run(_INSERT, *rows)
    return {row["channel_lane"] for row in rows if row["state"] == EffectState.QUEUED}


def _row(tx: Transaction, execution: ExecutionRef, effect: NewEffect, number: int) -> dict[str, Any]:
    queue = ids.queue_name(execution.scope, effect.destination, execution.pipeline)
    thread = threads.key_of(execution, effect)
    is_finished = effect.reply is not None
    return {
        "execution": execution.seq,
        "step": effect.step,
        "purpose": effect.purpose.value,
        "number": effect.first_number + number,
        "action": effect.action,
        "state": effect.state.value,
        "due_at": tx.now if effect.state is EffectState.READY else None,
        "queue": queue,
        "lane": ids.number_of(thread) if thread else execution.lane,
        "holds_lane": effect.holds_lane,
        "channel": effect.channel,
        "channel_lane": ids.channel_lane(queue, effect.channel) if effect.is_serial else None,
        "fold_key": effect.fold_key,
        "target": ids.number_of(effect.target) if effect.target else None,
        "thread": thread,
        "thread_name": effect.thread,
        "follows_up": effect.follows_up,
        "is_write": effect.is_write,
        "always": effect.always,
        "summary": effect.summary,
        "payload": effect.payload,
        "size": len(effect.payload),
        "reason": effect.reply,
        "replies": with_reply(None, tx.now, effect.state, effect.reply or "") if is_finished else None,
        "attempts": 1 if is_finished and effect.state.status is not Status.SKIPPED else 0,
    }


def record(moves: Transitions, outcomes: Sequence[tuple[ClaimedEffect, Outcome]], token: str) -> None:
    """An outcome counts only if its worker still has the lease."""
    tx = moves.tx
    rows: defaultdict[EffectState, list[dict[str, Any]]] = defaultdict(list)
    put_off = []
    unsent = []
    for lead, outcome in outcomes:
        moves.channels.add(lead.channel_lane)
        for effect in lead.members:
            to = outcome.state
            streak = outcome.streak
            if effect is not lead and to.status is Status.RETRYING:
                # A summary that fails is made again from what has piled up by then.
                to = EffectState.QUEUED
                streak = effect.streak
            rows[to].append(_outcome_row(tx.now, effect, outcome, to, streak) | {"token": token})
            if to in (EffectState.DONE, EffectState.SKIPPED):
                moves.succeeded.add(effect.execution)
            else:
                moves.touched.add(effect.execution)
            if to is EffectState.POSTPONED:  # So that it does not count as overdue meanwhile.
                put_off.append({"of": effect.execution, "not_before": tx.now + outcome.delay})
            if to is EffectState.SKIPPED and not outcome.was_attempted:
                unsent.append(effect.execution_id)
    for to, its_rows in rows.items():
        tx.run(_RECORD[to], *its_rows)
    tx.run(_SET_EXECUTION, *put_off)
    limits.forget_repeats(tx, unsent)
    threads.note_results(tx, outcomes)


def _outcome_row(
    now: float, effect: ClaimedEffect, outcome: Outcome, to: EffectState, streak: Streak
) -> dict[str, Any]:
    comes_again = to in (EffectState.RETRYING, EffectState.THROTTLED, EffectState.POSTPONED)
    return {
        "of": effect.key,
        "due_at": now + outcome.delay if comes_again else None,
        "tried": effect.tried or outcome.was_attempted,
        "result": outcome.result,
        "reason": None if to is EffectState.DONE else outcome.reply,
        "replies": with_reply(effect.replies, now, outcome.state, outcome.reply),
        "attempts": streak.attempts,
        "strikes": streak.strikes,
        "failing_since": streak.failing_since,
    }


def end_parked(tx: Transaction, done: Mapping[int, NewEffect]) -> None:
    """Each of these executions has been waiting to hear that its one effect was done."""
    is_parked = _execution.state == ExecutionState.PARKED.value
    ended = move_executions(tx, ExecutionState.DONE, among(_execution.seq, done), is_parked)
    add(tx, [(each, [done[each.seq]]) for each in ended])


_GOING_ON = select(_execution.seq).where(
    among(_execution.seq, name="seqs"), one_of(_execution.state, UNDER_WAY), ~_execution.is_withdrawn
)

_RULES_THAT_ARE_OFF = select(rules.c.pipeline).where(
    rules.c.scope == ids.LIVE, ~rules.c.dry_run, one_of(rules.c.state, ["paused", "missing"])
)


def may_go_on(tx: Transaction, claimed: Sequence[ClaimedEffect]) -> list[bool]:
    """Whether each is still wanted, and not muted."""
    active_mutes = mutes.active(tx)
    going_on = set(tx.column(_GOING_ON, {"seqs": {effect.execution for effect in claimed}}))
    # Reconciling withdraws the steps of these rules, but may take a moment to reach them all.
    off = set(tx.column(_RULES_THAT_ARE_OFF))
    return [
        effect.execution in going_on
        and not (effect.finding and effect.pipeline in off)
        and not mutes.mute_of(active_mutes, effect)
        for effect in claimed
    ]
