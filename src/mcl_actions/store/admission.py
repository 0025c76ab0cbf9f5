"""How work enters the store: new executions, their events, and the revisions of their pipelines."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from cramjam import zstd
from sqlalchemy import select

from mcl_actions.changes.change import Change
from mcl_actions.store import ids, outbox
from mcl_actions.store.lanes import TAIL, idle_among
from mcl_actions.store.sql import Transaction, among, insert_into
from mcl_actions.store.states import EffectState, ExecutionKind, ExecutionState
from mcl_actions.store.tables import events, executions, revisions, seen_results
from mcl_actions.store.transitions import Transitions, transitions
from mcl_actions.store.work import ExecutionRef, NewEffect

LONGEST_INDEXED_URN = 600
_RESULTS_REMEMBERED = 90 * 86400.0
_WORTH_COMPRESSING = 4000

_INSERT = insert_into(executions).values(position=TAIL).on_conflict_do_nothing()
_SEQUENCES = select(executions.c.id, executions.c.seq).where(among(executions.c.id, name="ids"))


def encode_changes(changes: Iterable[Change]) -> bytes:
    return orjson.dumps([change.to_json() for change in changes])


def decode_changes(stored: bytes) -> list[Change]:
    return [Change.from_json(change) for change in orjson.loads(stored)]


def event_row(key: str, body: bytes) -> dict[str, Any]:
    if len(body) < _WORTH_COMPRESSING:
        return {"key": key, "body": body, "compressed": False}
    return {"key": key, "body": bytes(zstd.compress(body, 1)), "compressed": True}


def event_body(stored: bytes, compressed: bool) -> bytes:
    return bytes(zstd.decompress(stored)) if compressed else stored or b""


def remember(tx: Transaction, definitions: Mapping[str, str]) -> None:
    """`definitions` are the texts of pipelines, by revision."""
    rows = [{"id": revision, "definition": text.encode()} for revision, text in definitions.items()]
    tx.insert_new(revisions, rows)


def known_revisions(tx: Transaction, candidates: Collection[str]) -> set[str]:
    return set(tx.column(select(revisions.c.id).where(among(revisions.c.id, candidates))))


def definition_of(tx: Transaction, revision: str) -> str:
    stored: bytes = tx.execute(select(revisions.c.definition).where(revisions.c.id == revision)).scalar_one()
    return stored.decode()


def execution_row(
    kind: ExecutionKind,
    *,
    scope: str,
    pipeline: str,
    revision: str,
    dry_run: bool,
    key: str,
    lane: str,
    steps: int,
    changes: bytes,
    entity: str = "",
    original_name: str | None = None,
) -> dict[str, Any]:
    """`key` tells it from the pipeline's other executions. Those with the same `lane` run in order."""
    original_name = original_name or pipeline
    stream = ids.stream(scope, original_name, dry_run)
    return {
        "id": f"{key}-{stream}",
        "kind": kind.value,
        "scope": scope,
        "pipeline": pipeline,
        "original_name": original_name,
        "revision": revision,
        "dry_run": dry_run,
        "lane": ids.number_of(stream, lane),
        "queue": ids.queue_name(scope, ids.LOOKUPS, pipeline),
        "steps": steps,
        "changes": changes,
        "size": len(changes),
        "entity": entity[:LONGEST_INDEXED_URN],
        "actor": "",
        "secret": False,
        "ignores_absence": False,
    }


def enqueue(moves: Transitions, rows: Sequence[dict[str, Any]]) -> None:
    """Insert the executions whose ids are new. All the rows must have the same columns."""
    queued = {"state": ExecutionState.QUEUED.value, "status": ExecutionState.QUEUED.status.value}
    moves.tx.run(_INSERT, *[row | queued for row in rows])
    moves.lanes.update(row["lane"] for row in rows)


def start(tx: Transaction, rows: Sequence[dict[str, Any]]) -> None:
    """For executions that have no event, and are due at once."""
    with transitions(tx, [row["lane"] for row in rows]) as moves:
        enqueue(moves, [row | {"created_at": tx.now, "not_before": tx.now} for row in rows])


@dataclass(slots=True)
class NewExecution:
    """One that an event has set off."""

    row: dict[str, Any]
    event: dict[str, Any]
    wait: float = 0.0
    failure: str | None = None
    """With one, it is stored as failed."""
    may_be_resent: bool = False
    """Whether its event may come again after its history has been pruned."""
    effects: Sequence[NewEffect] = ()
    """Set where it could be planned at once, with nothing to look up. At least one holds the lane."""


def admit(moves: Transitions, offered: Sequence[NewExecution]) -> None:
    """Store them with their events. Offering one again adds nothing."""
    tx = moves.tx
    new = _not_yet_stored(tx, offered)
    if not new:
        return
    idle = idle_among(tx, {each.row["lane"] for each in new})
    rows = []
    plans = []
    for each in new:
        lane = each.row["lane"]
        is_first = lane in idle and not each.failure
        idle.discard(lane)
        if not is_first:
            moves.lanes.add(lane)
        rows.append(_row_of(each, tx.now, is_first))
        plans.append(_with_first_step_started(each.effects) if is_first else each.effects)
    bodies = {each.event["key"]: each.event for each in new}
    tx.insert_new(events, list(bodies.values()))
    tx.run(_INSERT, *rows)

    decided = [(each, plan) for each, plan in zip(new, plans, strict=True) if plan or each.failure]
    sequences = _sequences(tx, [each for each, _ in decided])
    planned = []
    for each, plan in decided:
        execution = _ref(each.row, sequences[each.row["id"]])
        planned.append((execution, plan))
        if each.failure:
            moves.move(execution, ExecutionState.FAILED, each.failure)
    moves.channels |= outbox.add(tx, planned)


def _row_of(new: NewExecution, now: float, is_first: bool) -> dict[str, Any]:
    """The first of a lane is stored as its head, which spares the statements that would make it so."""
    state = ExecutionState.QUEUED
    if is_first:
        state = ExecutionState.SENDING if new.effects else ExecutionState.READY
    return new.row | {
        "event": new.event["key"],
        "state": state.value,
        "status": state.status.value,
        "created_at": now,
        "not_before": now + new.wait,
        "due_at": now + new.wait if state is ExecutionState.READY else None,
        "is_confirmed": bool(new.effects),
        "next_step": new.row["steps"] if new.effects else 0,
    }


def _with_first_step_started(effects: Sequence[NewEffect]) -> list[NewEffect]:
    first = min((each.step for each in effects if each.state is EffectState.BLOCKED), default=None)
    return [each.lined_up() if each.step == first else each for each in effects]


def _not_yet_stored(tx: Transaction, offered: Sequence[NewExecution]) -> list[NewExecution]:
    stored = _sequences(tx, offered).keys() | _seen_before(tx, offered)
    new: dict[str, NewExecution] = {}
    for each in offered:
        if each.row["id"] not in stored:
            new.setdefault(each.row["id"], each)
    return list(new.values())


def _seen_before(tx: Transaction, offered: Sequence[NewExecution]) -> set[str]:
    """The ids of the results that have come before. Each coming makes them remembered for longer."""
    keys = sorted({each.row["id"] for each in offered if each.may_be_resent})
    if not keys:
        return set()
    seen = tx.column(select(seen_results.c.key).where(among(seen_results.c.key, keys)))
    tx.upsert(
        seen_results, [{"key": key, "owner": "", "until": tx.now + _RESULTS_REMEMBERED} for key in keys]
    )
    return set(seen)


def _sequences(tx: Transaction, offered: Sequence[NewExecution]) -> dict[str, int]:
    """By id, for those that are stored."""
    if not offered:
        return {}
    return dict(tx.run(_SEQUENCES, {"ids": [each.row["id"] for each in offered]}))


def _ref(row: dict[str, Any], seq: int) -> ExecutionRef:
    return ExecutionRef(
        seq,
        row["id"],
        row["lane"],
        row["scope"],
        row["pipeline"],
        row["original_name"],
        row["dry_run"],
        row["kind"],
        finding=None,
    )
