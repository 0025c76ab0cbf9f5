"""What people did, with who and when. Rows are only ever added."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from mcl_actions.store.sql import Transaction, among, insert_into, select_fields
from mcl_actions.store.tables import audit_log


class AuditEntry(NamedTuple):
    at: float
    who: str
    operation: str
    subject: str
    """The id of an execution or a finding, or `mute #N`."""
    note: str


_INSERT = insert_into(audit_log)
_ENTRIES = select_fields(AuditEntry, audit_log)


def record(tx: Transaction, who: str, operation: str, subjects: Collection[str], note: str = "") -> int:
    record_each(tx, who, operation, [(subject, note) for subject in subjects])
    return len(subjects)


def record_each(tx: Transaction, who: str, operation: str, with_notes: Iterable[tuple[str, str]]) -> None:
    tx.run(_INSERT, *[AuditEntry(tx.now, who, operation, *each)._asdict() for each in with_notes])


def entries_on(tx: Transaction, *subjects: str) -> list[AuditEntry]:
    """Oldest first."""
    query = _ENTRIES.where(among(audit_log.c.subject, subjects)).order_by(audit_log.c.seq)
    return [AuditEntry(*row) for row in tx.execute(query)]


def page(tx: Transaction, *, who: str, most: int, before: int | None) -> list[tuple[int, AuditEntry]]:
    """Newest first, each with the number to pass as `before`. `who` is any part of a name."""
    query = _ENTRIES.add_columns(audit_log.c.seq).where(audit_log.c.who.icontains(who, autoescape=True))
    if before is not None:
        query = query.where(audit_log.c.seq < before)
    rows = tx.execute(query.order_by(audit_log.c.seq.desc()).limit(most))
    return [(seq, AuditEntry(*fields)) for *fields, seq in rows]
