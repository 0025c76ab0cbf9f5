"""What people, and edits to pipelines, do to stored work: retry, release, discard, hold and flush."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from sqlalchemy import and_, bindparam, case, delete, func, or_, select, update

from mcl_actions.delivery.ids import Route
from mcl_actions.delivery.statuses import UNFINISHED, Hold, Status
from mcl_actions.delivery.store import lanes, outbox
from mcl_actions.delivery.store.database import Transaction, chunks
from mcl_actions.delivery.store.tables import effects, executions

RETRYABLE = (Status.FAILED, Status.DISCARDED, Status.SKIPPED, Status.RETRYING)
DISCARDABLE = (*UNFINISHED, Status.FAILED)

_e, _x = effects.c, executions.c
_NO_FAILURES = {"attempts": 0, "strikes": 0, "failing_since": None}


def retry(tx: Transaction, seqs: Collection[int]) -> int:
    """Finished executions join the tail of their lanes; one that is `retrying` is tried at once."""
    hurried = tx.execute(select(_x.seq).where(_x.seq.in_(seqs), _x.status == Status.RETRYING)).scalars().all()
    for table, key in ((executions, _x.seq), (effects, _e.execution)):
        backing_off = (key.in_(hurried), table.c.status == Status.RETRYING, table.c.due_at.is_not(None))
        tx.execute(update(table).where(*backing_off).values(due_at=tx.now))

    over = and_(_x.seq.in_(seqs), _x.status.in_(RETRYABLE), _x.finished_at.is_not(None), ~_x.erased)
    rows = tx.execute(select(_x.seq, _x.lane, _x.scope).where(over).order_by(_x.seq)).all()
    chosen = [row.seq for row in rows]
    undone = (_e.execution.in_(chosen), _e.status.in_((Status.FAILED, Status.DISCARDED)))
    tx.execute(
        update(effects).where(*undone).values(status=Status.WAITING, not_before=tx.now, **_NO_FAILURES)
    )
    resumable = select(_e.execution).where(_e.execution.in_(chosen), _e.status == Status.WAITING)
    afresh = set(chosen) - set(tx.execute(resumable).scalars())
    tx.execute(delete(effects).where(_e.execution.in_(afresh)))

    tail: int = tx.execute(select(func.coalesce(func.max(_x.seq), 0))).scalar_one()
    again = update(executions).where(_x.seq == bindparam("of"))
    tx.execute_many(
        again.values(status=Status.WAITING, not_before=tx.now, finished_at=None, reason=None, **_NO_FAILURES),
        [
            {
                "of": row.seq,
                "seq": tail + number,
                "line": row.lane,
                "planned": row.seq not in afresh,
                "route": str(Route(row.scope, lanes.FRESH)),
            }
            for number, row in enumerate(rows, 1)
        ],
    )
    if rows:
        tx.renumbered(executions)
    lanes.advance(tx, {row.lane for row in rows})
    return len(hurried) + len(rows)


def release(tx: Transaction, seqs: Collection[int]) -> int:
    return _release(tx, _x.seq.in_(seqs), released=True)


def _release(tx: Transaction, chosen: Any, **values: Any) -> int:
    held = update(executions).where(chosen, _x.status == Status.HELD)
    freed = held.values(status=Status.WAITING, line=_x.lane, hold=None, reason=None, **values)
    freed_lanes = tx.execute(freed.returning(_x.lane)).scalars().all()
    lanes.advance(tx, set(freed_lanes))
    return len(freed_lanes)


def discard(tx: Transaction, seqs: Collection[int], reason: str = "discarded by hand") -> int:
    chosen = (_x.seq.in_(seqs), _x.status.in_(DISCARDABLE))
    endings = lanes.endings_of(tx, chosen, Status.DISCARDED, reason)
    unfinished = (_e.execution.in_([ending.seq for ending in endings]), _e.status.in_(UNFINISHED))
    queues = set(tx.execute(select(_e.queue).where(*unfinished, _e.queue.is_not(None))).scalars())
    # An attempt in flight keeps its lease, so that history still learns how it went.
    tx.execute(update(effects).where(*unfinished).values(status=Status.DISCARDED, queue=None, due_at=None))
    outbox.advance(tx, queues)
    lanes.finish(tx, endings)
    return len(endings)


LEVERS: dict[str, tuple[Callable[..., int], tuple[Status, ...]]] = {
    "retry": (retry, RETRYABLE),
    "release": (release, (Status.HELD,)),
    "discard": (discard, DISCARDABLE),
}
"""By name, with the statuses that each applies to."""


def abandon(tx: Transaction, scope: str) -> None:
    """Discard what a dry run leaves unfinished, since nothing will ever serve its scope again."""
    left = tx.execute(select(_x.seq).where(_x.scope == scope, _x.status.in_(UNFINISHED))).scalars().all()
    for chunk in chunks(left):
        discard(tx, chunk, "the dry run ended first")


def hold_absent(tx: Transaction, scope: str, live: Sequence[str], dry: Sequence[str]) -> int:
    """Hold the unfinished work of pipelines that are deleted, disabled or no longer live."""
    is_digest_member = and_(_x.line.is_(None), ~_x.planned)
    absent = and_(
        _x.scope == scope,
        _x.status.in_((Status.WAITING, Status.RUNNING, Status.RETRYING)),
        ~_present(live, dry),
        ~_x.released,
        ~is_digest_member,
    )
    theirs = (_e.execution.in_(select(_x.seq).where(absent)), _e.status.in_(UNFINISHED))
    tx.execute(update(effects).where(*theirs).values(status=Status.HELD, due_at=None))
    reason = "its pipeline was deleted, disabled or put in dry run"
    values = {"status": Status.HELD, "hold": Hold.ABSENT, "due_at": None, "lease": None, "reason": reason}
    return tx.execute(update(executions).where(absent).values(values)).rowcount


def release_returned(tx: Transaction, scope: str, live: Sequence[str], dry: Sequence[str]) -> int:
    return _release(tx, and_(_x.scope == scope, _x.hold == Hold.ABSENT, _present(live, dry)))


def release_halted(tx: Transaction, scope: str) -> int:
    return _release(tx, and_(_x.scope == scope, _x.hold == Hold.HALTED))


def _present(live: Sequence[str], dry: Sequence[str]) -> Any:
    return or_(_x.pipeline.in_(live), and_(_x.dry_run, _x.pipeline.in_(dry)))


def flush(tx: Transaction, scope: str) -> bool:
    """End the waits; then, once no event is left to join them, the digests and the rests between summaries.

    True if anything came due.
    """
    waiting = and_(_x.scope == scope, _x.status == Status.WAITING)
    if _bring_forward(tx, executions, waiting, _x.event.is_not(None)):
        return True
    fresh = _x.route.between(f"{scope}\t", f"{scope}\n")
    if tx.execute(
        select(_x.seq).where(fresh, _x.due_at.is_not(None), _x.event.is_not(None)).limit(1)
    ).first():
        return False
    unfinished = select(_x.seq).where(_x.scope == scope, _x.status.in_(UNFINISHED))
    resting = _e.not_before > tx.now + outbox.STEP_PATIENCE * _e.step
    return _bring_forward(tx, executions, waiting) or _bring_forward(
        tx, effects, _e.execution.in_(unfinished), _e.status == Status.WAITING, resting
    )


def _bring_forward(tx: Transaction, table: Any, *chosen: Any) -> bool:
    due_at = case((table.c.due_at.is_not(None), tx.now))
    later = update(table).where(*chosen, table.c.not_before > tx.now)
    return tx.execute(later.values(not_before=tx.now, due_at=due_at)).rowcount > 0
