"""Effects: stored when they are planned, and their outcomes when they have been tried."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from sqlalchemy import bindparam, select

from mcl_actions.store import finding_threads, ids
from mcl_actions.store.sql import Transaction, among, insert_into
from mcl_actions.store.states import EFFECT_MOVES
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import effects, executions
from mcl_actions.store.transitions import Transitions, move, move_executions
from mcl_actions.store.work import ClaimedEffect, Identity, NewEffect, Outcome

_e, _x = effects.c, executions.c
_AS_PLANNED = ("step", "action", "channel", "foldable", "holds_lane", "summary", "payload")
_INSERT = insert_into(effects)
_OURS = (_e.id == bindparam("of"), _e.lease == bindparam("token"))
_RECORD = {to: move(to).where(*_OURS).values(due_at=bindparam("due_at")) for to in EFFECT_MOVES[E.RUNNING]}


def add(tx: Transaction, plans: Sequence[tuple[Identity, Sequence[NewEffect]]]) -> None:
    rows = []
    for execution, planned in plans:
        numbers = Counter[int]()
        for effect in planned:
            rows.append(_row(tx, execution, effect, numbers[effect.step]))
            numbers[effect.step] += 1
    tx.run(_INSERT, *rows)
    finding_threads.note_planned(tx, plans)


def _row(tx: Transaction, execution: Identity, effect: NewEffect, number: int) -> dict[str, Any]:
    queue = ids.queue_name(execution.scope, effect.destination, execution.pipeline)
    thread = finding_threads.thread_key(execution, effect)
    return {name: getattr(effect, name) for name in _AS_PLANNED} | {
        "execution": execution.seq,
        "number": number,
        "state": effect.state.value,
        "queue": queue,
        "lane": ids.number_of(thread) if thread else execution.lane,
        "size": len(effect.payload),
        "channel_lane": ids.channel_lane(queue, effect.channel) if effect.is_serial else None,
        "target": ids.number_of(effect.target) if effect.target else None,
        "thread": thread,
        "reason": effect.reply,
        "replies": None if effect.reply is None else _logged(None, tx, effect.state, effect.reply),
        "attempts": int(effect.reply is not None and effect.state is not E.SKIPPED),
    }


def record(moves: Transitions, outcomes: Sequence[tuple[ClaimedEffect, Outcome]], token: str) -> None:
    """An outcome counts only if its worker still has the lease."""
    tx, rows = moves.tx, defaultdict[E, list[dict[str, Any]]](list)
    for lead, (state, reply, streak, delay, result) in outcomes:
        for effect in lead.members:
            # A summary that fails is made again from what has piled up by then.
            goes_back = effect is not lead and not state.is_finished
            to = E.QUEUED if goes_back else state
            due_at = tx.now + delay if to in (E.RETRYING, E.THROTTLED) else None
            row = {"of": effect.key, "token": token, "due_at": due_at, "result": result}
            row["reason"] = None if to is E.DONE else reply
            row["replies"] = _logged(effect.replies, tx, state, reply)
            rows[to].append(row | (effect.streak if goes_back else streak)._asdict())
            (moves.succeeded if to in (E.DONE, E.SKIPPED) else moves.touched).add(effect.execution)
        moves.channels.add(lead.channel_lane)
    for to, its_rows in rows.items():
        tx.run(_RECORD[to], *its_rows)
    finding_threads.note_results(tx, outcomes)


def _logged(replies: bytes | None, tx: Transaction, state: E, reply: str) -> bytes:
    """An effect's log of replies, which keeps the first and the latest few."""
    log = orjson.loads(replies) if replies else []
    log.append({"time": tx.now, "status": state.status.value, "reply": ids.storable(reply)})
    del log[1:-19]
    return orjson.dumps(log)


def end_parked(tx: Transaction, done: Mapping[int, NewEffect]) -> None:
    """Each of these executions has been waiting to hear that its one effect was done."""
    ended = move_executions(tx, X.DONE, among(_x.seq, done), _x.state == X.PARKED.value)
    add(tx, [(each, [done[each.seq]]) for each in ended])


def results_by_step(tx: Transaction, execution: int) -> dict[int, Any]:
    """Every step that has effects, with the first result that any of them gave, or else None."""
    stored = select(_e.step, _e.result).where(_e.execution == execution, _e.step >= 0)
    results: dict[int, Any] = {}
    for step, result in tx.execute(stored.order_by(_e.id)):
        if results.get(step) is None:
            results[step] = result and orjson.loads(result)
    return results
