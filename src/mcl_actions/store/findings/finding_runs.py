"""The executions that run a finding's steps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
from sqlalchemy import select

from mcl_actions.store import history, ids, operations
from mcl_actions.store.admission import LONGEST_INDEXED_URN, enqueue, execution_row
from mcl_actions.store.findings.findings import FindingRecord, Stage
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction, among, one_of, unindexed
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import effects, executions
from mcl_actions.store.transitions import transitions

_SUMMARY = "summary"
"""In place of a finding's id."""
_LONGEST_SCAN = 7 * 86400.0
_x = executions.c


@dataclass(slots=True, kw_only=True)
class FindingRun:
    """Some steps of one revision, for one finding or for a list of them. Stored as JSON."""

    stage: Stage
    revision: str
    steps: list[int]
    at: float
    finding: dict[str, Any] | None = None
    """Its record as it was. None for a list, which is read when it is planned."""
    rule: int = 0
    cohort: float | None = None
    """For a summary. A list without one is a digest of all that is open."""
    follow_ups: dict[str, int] = field(default_factory=dict)
    """At a closing, those of the steps that ran for the finding before, by their keys."""

    @classmethod
    def load(cls, stored: bytes) -> "FindingRun":
        return cls(**orjson.loads(stored))

    @property
    def record(self) -> FindingRecord | None:
        return FindingRecord(**self.finding) if self.finding else None


def row_of(scope: str, rule: Rule, run: FindingRun) -> dict[str, Any]:
    """`scope` is that of the engine that will deliver it."""
    finding, is_closing = run.finding, run.stage == "closed"
    name = f"{finding['id']} {finding['runs']}" if finding else f"{run.cohort} {run.stage} {run.steps}"
    key, stored = ids.event_key(int(run.at * 1000), name), orjson.dumps(run)
    return execution_row(scope, rule.pipeline, rule.dry_run, key, finding["id"] if finding else key) | {
        "revision": run.revision,
        "entity": finding["entity"][:LONGEST_INDEXED_URN] if finding else "",
        "event": key if finding else None,
        "changes": orjson.dumps(finding["changes"] if finding else {"by": None, "value": None}),
        "size": len(stored) if finding else 1 << 30,
        "steps": max(run.steps) + 1,
        "ignores_absence": is_closing,
        "ignores_mutes": is_closing,
        "finding": finding["id"] if finding else _SUMMARY if run.cohort else None,
        "finding_run": stored,
    }


def add(tx: Transaction, rows: Sequence[dict[str, Any]]) -> None:
    """A summary waits for `release_summaries`, so that all of its findings have been judged."""
    timed = [
        row | {"created_at": tx.now, "not_before": tx.now + _LONGEST_SCAN * (row["finding"] == _SUMMARY)}
        for row in rows
    ]
    with transitions(tx, [row["lane"] for row in rows]) as moves:
        enqueue(moves, timed)


def release_summaries(tx: Transaction, scope: str) -> bool:
    return operations.bring_forward(tx, _x.finding == _SUMMARY, unindexed(_x.scope) == scope)


def drop_waiting(tx: Transaction, finding_ids: Collection[str]) -> None:
    """What is held or parked when a finding closes would tell of a problem that is over."""
    waiting = one_of(_x.state, [X.HELD, X.SUSPENDED, X.PARKED, X.QUEUED]), ~_x.ignores_mutes
    stopped = select(_x.finding).where(
        among(_x.finding, name="ids"), one_of(_x.state, [X.HELD, X.SUSPENDED, X.PARKED])
    )
    if finding_ids:
        chosen = select(_x.seq).where(_x.finding.in_(stopped), *waiting)
        if seqs := tx.execute(chosen, {"ids": finding_ids}).scalars().all():
            operations.discard_for(tx, seqs, "the finding closed first")


def results_of(tx: Transaction, finding_id: str) -> list[tuple[str, int, Any]]:
    """The revision, step and result of each of a finding's effects that has one, oldest first."""
    query = select(_x.revision, effects.c.step, effects.c.result).join_from(executions, effects)
    query = query.where(_x.finding == finding_id, effects.c.result.is_not(None)).order_by(effects.c.id)
    return [(revision, step, orjson.loads(result)) for revision, step, result in tx.execute(query)]


def executions_of(tx: Transaction, finding_id: str, most: int = 100) -> list[history.ExecutionRecord]:
    """Newest first."""
    latest = select(_x.id).where(_x.finding == finding_id).order_by(_x.seq.desc()).limit(most)
    found = tx.execute(latest).scalars().all()
    return history.page(tx, history.Search(ids=found), most=most) if found else []
