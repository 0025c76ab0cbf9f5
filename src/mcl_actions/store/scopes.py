"""What is done to all the work of a scope: as its pipelines change, and as a run begins or ends."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import case, select, update

from mcl_actions.batching import chunks
from mcl_actions.store import ids, operations, pauses
from mcl_actions.store.lanes import sources_of
from mcl_actions.store.queues import scheduled_in
from mcl_actions.store.sql import Transaction, among, one_of
from mcl_actions.store.states import UNFINISHED, EffectState, ExecutionState, State, Status
from mcl_actions.store.tables import effects, executions
from mcl_actions.store.transitions import move_executions

INGESTION_PATIENCE = 300.0
"""How long an execution waits for DataHub to store what its event refers to."""

_execution = executions.c


class Running(NamedTuple):
    """The names of a scope's pipelines, by mode."""

    live: Collection[str]
    dry_run: Collection[str]


def _unfinished_in(scope: str, *states: State) -> Any:
    unfinished = _execution.status.in_(UNFINISHED) & (_execution.scope == scope)
    return unfinished & one_of(_execution.state, states) if states else unfinished


def _any(tx: Transaction, *conditions: Any) -> bool:
    return tx.any(select(_execution.seq).where(*conditions))


def _in_chunks(tx: Transaction, condition: Any) -> Iterator[list[int]]:
    return chunks(tx.column(select(_execution.seq).where(condition).order_by(_execution.seq)))


def _move_all(tx: Transaction, to: ExecutionState, condition: Any, **values: Any) -> int:
    moved = 0
    for seqs in _in_chunks(tx, condition):
        moved += len(move_executions(tx, to, among(_execution.seq, seqs), condition, **values))
    return moved


def put_in_line(tx: Transaction, scope: str, *states: ExecutionState) -> None:
    """For a worker that takes over a scope: all in these states goes back, in order, ahead of later work."""
    if _any(tx, _unfinished_in(scope, *states)):
        _move_all(tx, ExecutionState.QUEUED, _unfinished_in(scope, ExecutionState.READY, *states))


def adopt(tx: Transaction, pipelines: Collection[str]) -> None:
    """A backfill or a file's run may end with executions parked. The live worker takes each once due."""
    of_a_backfill = _execution.queue.between(ids.BACKFILL, f"{ids.BACKFILL}~")
    of_a_file = _execution.queue.between(*ids.queues_of(ids.FILE))
    is_due = one_of(_execution.state, [ExecutionState.PARKED]) & (_execution.due_at <= tx.now)
    ours = is_due & (of_a_backfill | of_a_file) & _execution.pipeline.in_(pipelines)
    queue = ids.queue_name(ids.LIVE, ids.LOOKUPS, "") + _execution.pipeline
    _move_all(tx, ExecutionState.QUEUED, ours, scope=ids.LIVE, queue=queue, not_before=tx.now)


def abandon(tx: Transaction, scope: str) -> None:
    """Discard what a dry run leaves unfinished, since nothing will ever serve its scope again."""
    for seqs in _in_chunks(tx, _unfinished_in(scope)):
        operations.discard_for(tx, seqs, "the dry run ended first")


def flush(tx: Transaction, scope: str) -> bool:
    """End the waits; then, once no event is left to join them, the digests and the gathering of messages.

    True if anything came due.
    """
    unconfirmed = _unfinished_in(scope) & ~_execution.is_confirmed
    has_event = _execution.event.is_not(None)
    if _bring_forward(tx, unconfirmed, has_event):
        return True
    if _any(tx, unconfirmed, has_event, _execution.due_at.is_not(None)):
        return False
    if _bring_forward(tx, unconfirmed):
        return True
    if not pauses.end_all(tx, pauses.Cause.GATHERING):
        return False
    delayed = scheduled_in(effects.c, scope, EffectState.READY) & (effects.c.due_at > tx.now)
    return tx.execute(update(effects).where(delayed).values(due_at=tx.now)).rowcount > 0


def _bring_forward(tx: Transaction, *conditions: Any) -> bool:
    is_in_line = one_of(_execution.state, [ExecutionState.QUEUED, ExecutionState.READY])
    is_waiting = (_execution.not_before > tx.now) | (_execution.due_at > tx.now)
    brought = update(executions).where(*conditions, is_in_line, is_waiting)
    due_at = case((_execution.due_at.is_not(None), tx.now))
    return tx.execute(brought.values(not_before=tx.now - INGESTION_PATIENCE, due_at=due_at)).rowcount > 0


def _runs(running: Running) -> Any:
    in_dry_run = _execution.dry_run & _execution.pipeline.in_(running.dry_run)
    return _execution.pipeline.in_(running.live) | in_dry_run


def _to_resume(scope: str, running: Running) -> Any:
    is_suspended = (_execution.status == Status.HELD) & (_execution.state == ExecutionState.SUSPENDED)
    return is_suspended & (_execution.scope == scope) & _runs(running)


def _to_suspend(scope: str, running: Running) -> Any:
    is_active = _unfinished_in(scope, *sources_of(ExecutionState.SUSPENDED))
    return is_active & ~_runs(running) & ~_execution.ignores_absence


def enforce_pipelines(tx: Transaction, scope: str, running: Running) -> int:
    """Let the work of these pipelines go on, and suspend any other's. Says how much it suspended."""
    _move_all(tx, ExecutionState.QUEUED, _to_resume(scope, running))
    reason = "its pipeline was deleted, disabled or put in dry run"
    return _move_all(
        tx, ExecutionState.SUSPENDED, _to_suspend(scope, running), reason=reason, failing_since=None
    )


def are_enforced(tx: Transaction, scope: str, running: Running) -> bool:
    return not (_any(tx, _to_resume(scope, running)) or _any(tx, _to_suspend(scope, running)))
