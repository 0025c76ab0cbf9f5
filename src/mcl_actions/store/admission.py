"""What intake stores: new executions, their events and pipelines, and where each source has got to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson
from cramjam import zstd
from sqlalchemy import delete, select

from mcl_actions.changes.change import Change
from mcl_actions.pipelines.pipeline import Candidate, Pipeline
from mcl_actions.store import ids, outbox
from mcl_actions.store.sql import Transaction, among, insert_into
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.tables import events, executions, positions, revisions
from mcl_actions.store.transitions import TAIL, Transitions
from mcl_actions.store.work import Identity, NewEffect

LONGEST_INDEXED_URN = 600
_WORTH_COMPRESSING = 4000
_ENQUEUE = insert_into(executions).values(state=X.QUEUED.value, status=X.QUEUED.status.value, position=TAIL)
_ENQUEUE = _ENQUEUE.on_conflict_do_nothing()
_NUMBERED = select(executions.c.seq, executions.c.id).where(among(executions.c.id, name="ids"))


def encode_changes(changes: Iterable[Change]) -> bytes:
    return orjson.dumps([change.to_json() for change in changes])


def decode_changes(stored: bytes) -> list[Change]:
    return [Change.from_json(change) for change in orjson.loads(stored)]


def event_body(stored: bytes, compressed: bool) -> bytes:
    return bytes(zstd.decompress(stored)) if compressed else stored or b""


def remember(tx: Transaction, pipelines: Iterable[Pipeline]) -> None:
    tx.insert_new(revisions, [{"id": it.revision, "definition": it.definition.encode()} for it in pipelines])


def definition_of(tx: Transaction, revision: str) -> str:
    stored: bytes = tx.execute(select(revisions.c.definition).where(revisions.c.id == revision)).scalar_one()
    return stored.decode()


def load_positions(tx: Transaction, source: str) -> dict[str, str]:
    return dict(tx.execute(select(positions.c.key, positions.c.value).filter_by(source=source)).all())


def save_positions(tx: Transaction, source: str, values: Mapping[str, str], *, replace: bool = True) -> None:
    rows = [{"source": source, "key": key, "value": value} for key, value in values.items()]
    (tx.upsert if replace else tx.insert_new)(positions, rows)


def forget_positions(tx: Transaction, source: str) -> None:
    tx.execute(delete(positions).filter_by(source=source))


def execution_row(scope: str, pipeline: str, dry_run: bool, key: str, lane: str) -> dict[str, Any]:
    """The columns that place an execution. The caller adds what it is about, and under which revision."""
    stream = ids.stream(scope, pipeline, dry_run)
    return {
        "id": f"{key}-{stream}",
        "scope": scope,
        "pipeline": pipeline,
        "dry_run": dry_run,
        "lane": ids.number_of(stream, lane),
        "queue": ids.queue_name(scope, ids.LOOKUPS, pipeline),
        "next_step": -1,
        "secret": False,
    }


def enqueue(moves: Transitions, rows: Sequence[dict[str, Any]]) -> None:
    """Insert the executions whose ids are new."""
    moves.tx.run(_ENQUEUE, *rows)
    moves.lanes.update(row["lane"] for row in rows)


@dataclass(slots=True)
class NewExecution:
    candidate: Candidate
    event: dict[str, Any]
    row: dict[str, Any]
    failure: str | None
    effects: Sequence[NewEffect] = ()
    """Set where it could be planned at once, with nothing to look up."""


@dataclass(slots=True)
class Admission:
    """A batch of events and their executions. Storing it again adds nothing."""

    scope: str
    dry_run: bool
    executions: list[NewExecution] = field(default_factory=list)
    size: int = 0

    def add(
        self, key: str, body: bytes, candidates: Sequence[Candidate], secret: bool, failure: str | None = None
    ) -> None:
        """With a `failure`, its executions are stored as failed."""
        # Here, changes that cannot be stored fail one event. In the transaction they would fail the batch.
        encoded = [encode_changes(candidate.changes) for candidate in candidates]
        compressed = len(body) >= _WORTH_COMPRESSING
        stored = bytes(zstd.compress(body, 1)) if compressed else body
        event = {"key": key, "body": stored, "compressed": compressed}
        for candidate, changes in zip(candidates, encoded, strict=True):
            pipeline, entity = candidate.pipeline, candidate.entity
            dry_run = self.dry_run or pipeline.mode == "dry_run"
            row = execution_row(self.scope, pipeline.name, dry_run, key, pipeline.lane_of(entity))
            row.update(revision=pipeline.revision, steps=len(pipeline.steps), size=len(body) + len(changes))
            row.update(entity=entity[:LONGEST_INDEXED_URN], event=key, secret=secret, changes=changes)
            self.executions.append(NewExecution(candidate, event, row, failure))
        self.size += len(body)

    @property
    def lanes(self) -> list[int]:
        return [each.row["lane"] for each in self.executions]

    def store(self, moves: Transitions) -> None:
        tx, new, plans = moves.tx, dict[str, NewExecution](), []
        for each in self.executions:
            new.setdefault(each.row["id"], each)
        for _, known in tx.run(_NUMBERED, {"ids": new}) if new else ():
            del new[known]
        for each in new.values():
            each.row.update(created_at=tx.now, not_before=tx.now + each.candidate.pipeline.wait)
            each.row["next_step"] = each.row["steps"] if each.effects else -1
        tx.insert_new(events, list({each.event["key"]: each.event for each in new.values()}.values()))
        enqueue(moves, [each.row for each in new.values()])
        settled = [name for name, each in new.items() if each.effects or each.failure]
        for seq, name in sorted(tx.run(_NUMBERED, {"ids": settled})) if settled else ():
            each = new[name]
            execution = Identity(seq, name, each.row["lane"], self.scope, each.row["pipeline"], False)
            plans.append((execution, each.effects))
            if each.failure:
                moves.move(execution, X.FAILED, each.failure)
        outbox.add(tx, plans)
