"""Forgets old history: never unfinished work, failures, the audit log, rejections or the ledger."""

from typing import Any

from sqlalchemy import delete, exists, select, text, update

from mcl_actions.store.findings import findings
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import CLOSED
from mcl_actions.store.tables import digest_members, effects, events, executions, locks, metadata, outcomes

BATCH = 1000
_m, _x, _other = digest_members.c, executions.c, executions.alias("other").c
_NOT_YET_ERASED = text("secret AND NOT erased")  # Spelt as the partial index spells it.


def _of_event(key: Any) -> Any:
    """Whether an event has executions. They are found through their ids, which start with its key."""
    return exists().where(_other.id.between(key + "-", key + "."))


def prune(tx: Transaction, keep: float) -> int:
    """Delete one batch of old history, and say how large it was."""
    cutoff = tx.now - keep
    for table in (each for each in metadata.sorted_tables if "until" in each.c):
        tx.execute(delete(table).where(table.c.until <= tx.now))
    tx.execute(delete(outcomes).where(outcomes.c.hour < cutoff // 3600))
    findings.prune(tx, cutoff, BATCH)

    kept_digest = (_m.member == _x.seq, _other.seq == _m.digest, _other.status.not_in(CLOSED))
    old = select(_x.seq, _x.event, _x.lane).where(_x.status.in_(CLOSED), _x.finished_at < cutoff)
    # Sequence follows creation, so the search can stop at the first execution that is too young.
    if young := tx.execute(select(_x.seq).where(_x.created_at >= cutoff).order_by(_x.seq).limit(1)).scalar():
        old = old.where(_x.seq < young)
    rows = tx.execute(old.where(~exists().where(*kept_digest)).limit(BATCH)).all()
    tx.execute(delete(executions).where(_x.seq.in_([row.seq for row in rows])))
    tx.execute(delete(locks).where(locks.c.key.in_({row.lane for row in rows})))
    tx.execute(delete(events).where(events.c.key.in_({row.event for row in rows}), ~_of_event(events.c.key)))
    return len(rows)


def erase_secrets(tx: Transaction) -> None:
    """Blank the events that hold secrets, and the effects made from them, once nothing needs them."""
    is_needed = _of_event(_x.event).where(_other.status.not_in(CLOSED))
    unneeded = select(_x.seq, _x.event).where(_NOT_YET_ERASED, ~is_needed).limit(BATCH)
    if keys := dict(tx.execute(unneeded).all()):
        blank = {"payload": b"{}", "summary": b"{}", "result": None}
        tx.execute(update(events).where(events.c.key.in_(keys.values())).values(body=b"", compressed=False))
        tx.execute(update(effects).where(effects.c.execution.in_(keys)).values(blank))
        tx.execute(update(executions).where(_x.seq.in_(keys)).values(erased=True))
