"""When each finding is next reconciled, and when it next needs a fresh verdict."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, func, select, update

from mcl_actions.store.findings import entities, runs
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.tables import findings

_finding = findings.c

_IN_SCOPE = _finding.scope == bindparam("of")
_NEXT_REVIEW = select(func.min(_finding.review_at)).where(_IN_SCOPE, _finding.review_at.is_not(None))
_NEXT_DUE = select(func.min(_finding.due_at)).where(_IN_SCOPE, _finding.due_at.is_not(None))
_SAVE = update(findings).where(_finding.id == bindparam("of"))


class NextLook(NamedTuple):
    """What reconciling leaves for later."""

    finding: str
    review_at: float | None
    is_settled: bool


def next_review(tx: Transaction, scope: str) -> float | None:
    return tx.execute(_NEXT_REVIEW, {"of": scope}).scalar()


def next_due(tx: Transaction, scope: str) -> float | None:
    return tx.execute(_NEXT_DUE, {"of": scope}).scalar()


def is_busy(tx: Transaction, scope: str) -> bool:
    """Whether findings are being judged or reconciled, so that more of their steps may start in a moment."""
    times = (next_due(tx, scope), next_review(tx, scope))
    return any(time is not None and time <= tx.now for time in times) or entities.any_to_judge(tx, scope)


def ask_for_verdicts(tx: Transaction, scope: str, most: int) -> None:
    """Make due the entities of the findings whose time has come."""
    has_come = (_finding.scope == scope) & (_finding.review_at <= tx.now)
    rows = tx.execute(select(_finding.id, _finding.entity_key).where(has_come).limit(most)).all()
    entities.make_due(tx, {row.entity_key for row in rows})
    asking = update(findings).where(among(_finding.id, [row.id for row in rows]))
    tx.execute(asking.values(review_at=None, awaits_verdict=True))


def take_due(tx: Transaction, scope: str, rules: Collection[int], most: int) -> list[FindingRecord]:
    """Of these rules. They and their executions stay locked until the transaction ends."""
    is_due = (_finding.scope == scope) & (_finding.due_at <= tx.now) & _finding.rule.in_(rules)
    finding_ids = tx.column(select(_finding.id).where(is_due).order_by(_finding.due_at).limit(most))
    runs.lock(tx, finding_ids)
    locked = (
        select(_finding.record).where(among(_finding.id, finding_ids)).order_by(_finding.id).with_for_update()
    )
    records = [FindingRecord.load(record) for record in tx.column(locked)]
    return sorted(records, key=lambda record: (record.since, record.entity))


def save(tx: Transaction, looks: Sequence[NextLook]) -> None:
    rows = [
        {"of": each.finding, "due_at": None, "review_at": each.review_at, "is_settled": each.is_settled}
        for each in looks
    ]
    tx.run(_SAVE, *rows)


def bring_forward(tx: Transaction, scope: str, due_at: float | None = None) -> None:
    """Reconcile now those that a scan has put off: until this time, or until any."""
    is_put_off = _finding.due_at > tx.now if due_at is None else _finding.due_at == due_at
    tx.execute(update(findings).where(_finding.scope == scope, is_put_off).values(due_at=tx.now))
