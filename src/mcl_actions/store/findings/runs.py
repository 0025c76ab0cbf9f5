"""The executions that run findings' steps. A finding has at most one unfinished for each step."""

import uuid
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import orjson
from sqlalchemy import func, select

from mcl_actions.store import admission, ids
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.follow_ups import Run
from mcl_actions.store.sql import Transaction, among
from mcl_actions.store.states import ExecutionKind, ExecutionState, Purpose
from mcl_actions.store.tables import effects, executions

_execution = executions.c
_effect = effects.c


class Unfinished(NamedTuple):
    """A run whose execution has not ended."""

    seq: int
    run: Run
    state: ExecutionState
    begun_at: str | None
    """The destination at which something of it has been tried, if anything has."""


_TRIED_QUEUE = (
    select(func.min(_effect.queue))
    .where(_effect.execution == _execution.seq, _effect.tried, _effect.purpose == Purpose.STEP.value)
    .scalar_subquery()
)
_IS_UNFINISHED = (
    among(_execution.finding, name="ids") & _execution.finding.is_not(None) & _execution.finished_at.is_(None)
)
_UNFINISHED = select(
    _execution.finding,
    _execution.seq,
    _execution.state,
    _TRIED_QUEUE,
    *(_execution[name] for name in Run._fields),
).where(_IS_UNFINISHED)
_LANES = select(_execution.lane).where(_IS_UNFINISHED)


def lock(tx: Transaction, finding_ids: Collection[str]) -> None:
    """Before the findings themselves, which is the order in which an execution's end locks them."""
    if not tx.is_sqlite:
        tx.lock(tx.column(_LANES, {"ids": finding_ids}))


def unfinished(tx: Transaction, finding_ids: Collection[str]) -> defaultdict[str, dict[str, Unfinished]]:
    """By finding and step."""
    found: defaultdict[str, dict[str, Unfinished]] = defaultdict(dict)
    for finding, seq, state, tried_queue, *of_run in tx.run(_UNFINISHED, {"ids": finding_ids}):
        run = Run(*of_run)
        found[finding][run.step_key] = Unfinished(
            seq, run, ExecutionState(state), tried_queue and ids.destination_in(tried_queue)
        )
    return found


def row_for(
    finding: FindingRecord, run: Run, rule: Rule, scope: str, now: float, *, ignores_mutes: bool
) -> dict[str, Any]:
    """`scope` is that of the engine that will deliver it."""
    row = admission.execution_row(
        ExecutionKind.FOLLOW_UP,
        scope=scope,
        pipeline=rule.pipeline,
        original_name=rule.original_name,
        revision=run.revision,
        dry_run=finding.dry_run,
        key=ids.event_key(int(now * 1000), uuid.uuid4().hex),
        lane=f"{finding.id} {run.step_key}",
        steps=run.step + 1,
        changes=orjson.dumps(finding.changes),
        entity=finding.entity,
    )
    # Whether it is still called for is decided by reconciling, also once its pipeline is gone.
    return (
        row | run._asdict() | {"finding": finding.id, "ignores_absence": True, "ignores_mutes": ignores_mutes}
    )
