"""Forgets old history: never unfinished work, failures, the audit log, rejections or the ledger."""

from typing import Any

from sqlalchemy import delete, exists, select, text, update

from mcl_actions.store import audit
from mcl_actions.store.findings import findings
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.states import CLOSED
from mcl_actions.store.tables import digest_members, effects, events, executions, locks, metadata, outcomes

BATCH = 1000

_execution = executions.c
_other = executions.alias("other").c
_member = digest_members.c

_NOT_YET_ERASED = text("secret AND NOT erased")  # Spelt as the partial index spells it.


def _has_executions(event_key: Any) -> Any:
    """They are found through their ids, which start with the event's key."""
    return exists().where(_other.id.between(event_key + "-", event_key + "."))


def prune(tx: Transaction, keep: float) -> int:
    """Delete one batch of old history, and say how large it was."""
    cutoff = tx.now - keep
    for table in metadata.sorted_tables:
        if "until" in table.c:
            tx.execute(delete(table).where(table.c.until <= tx.now))
    tx.execute(delete(outcomes).where(outcomes.c.hour < cutoff // 3600))
    findings.prune(tx, cutoff, BATCH)
    _prune_locks(tx)

    old = _old_executions(tx, cutoff)
    audit.settle(tx, [row.seq for row in old])
    tx.execute(delete(executions).where(among(_execution.seq, [row.seq for row in old])))
    keys = {row.event for row in old if row.event}
    tx.execute(delete(events).where(among(events.c.key, keys), ~_has_executions(events.c.key)))
    return len(old)


def _prune_locks(tx: Transaction) -> None:
    """A lock's row means nothing while nobody holds it, and is made again when it is needed."""
    if not tx.is_sqlite:
        free = select(locks.c.key).limit(50 * BATCH).with_for_update(skip_locked=True)
        tx.execute(delete(locks).where(among(locks.c.key, free)))


def _old_executions(tx: Transaction, cutoff: float) -> list[Any]:
    is_in_a_kept_digest = exists().where(
        _member.member == _execution.seq, _other.seq == _member.digest, _other.status.not_in(CLOSED)
    )
    old = select(_execution.seq, _execution.event)
    old = old.where(_execution.status.in_(CLOSED), _execution.finished_at < cutoff, ~is_in_a_kept_digest)
    # Sequence follows creation, so the search can stop at the first execution that is too young.
    young = select(_execution.seq).where(_execution.created_at >= cutoff).order_by(_execution.seq)
    first_young = tx.execute(young.limit(1)).scalar()
    if first_young is not None:
        old = old.where(_execution.seq < first_young)
    return list(tx.execute(old.limit(BATCH)))


def erase_secrets(tx: Transaction) -> None:
    """Blank the events that hold secrets, and the effects made from them, once nothing needs them."""
    is_needed = _has_executions(_execution.event).where(_other.status.not_in(CLOSED))
    unneeded = select(_execution.seq, _execution.event).where(_NOT_YET_ERASED, ~is_needed).limit(BATCH)
    event_of = dict(tx.execute(unneeded).all())
    if not event_of:
        return
    tx.execute(update(events).where(events.c.key.in_(event_of.values())).values(body=b"", compressed=False))
    blank = {"payload": b"{}", "summary": b"{}", "result": None}
    tx.execute(update(effects).where(effects.c.execution.in_(event_of)).values(blank))
    tx.execute(update(executions).where(_execution.seq.in_(event_of)).values(erased=True))
