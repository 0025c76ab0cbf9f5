"""What people did: who, when, to what, and what came of it. It is never pruned, and needs no history."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson
from sqlalchemy import bindparam, or_, select, update

from mcl_actions.durations import format_time
from mcl_actions.store import ids, results
from mcl_actions.store.sql import Transaction, among, holds, insert_into
from mcl_actions.store.tables import audit_log, executions, findings, names

OPERATIONS = (
    *("approve", "reject", "reopen", "waive", "unwaive", "close", "retire"),
    *("retry", "release", "discard", "undo", "mute", "unmute", "sign in", "sign out"),
)

_SET_WORK_GOING = ("approve", "retry", "release")
_UNFINISHED_UNDO = "not finished"

_entry = audit_log.c


@dataclass(frozen=True, slots=True)
class Act:
    """What was done to one thing."""

    subject: str
    """The id of an execution or a finding, a pipeline's name, `mute #N` or `console`."""
    note: str = ""
    entity: str = ""
    pipeline: str = ""
    effects: Sequence[str] = ()
    """In words, each effect that was decided on or taken back."""
    other_entities: Sequence[str] = ()
    """Where those effects lie, if not on `entity`."""
    request: str | None = None
    step: int | None = None


@dataclass(frozen=True, slots=True)
class AuditEntry:
    seq: int
    at: float
    who: str
    operation: str
    act: Act
    outcome: str

    def to_json(self) -> dict[str, Any]:
        act = self.act
        return {
            "at": format_time(self.at),
            "who": self.who,
            "operation": self.operation,
            "subject": act.subject,
            "note": act.note,
            "entity": act.entity or None,
            "pipeline": act.pipeline or None,
            "effects": act.effects,
            "outcome": self.outcome or None,
            "request": act.request,
        }


_INSERT = insert_into(audit_log)
_SET = update(audit_log).where(_entry.seq == bindparam("of"))


def record(tx: Transaction, who: str, operation: str, subjects: Collection[str], note: str = "") -> int:
    """Where a subject is an execution or a finding, its entity and pipeline are noted with it."""
    known: dict[str, Act] = {}
    for table in (executions, findings) if subjects else ():
        query = select(table.c.id, table.c.entity, table.c.pipeline).where(among(table.c.id, subjects))
        known |= {row.id: Act(row.id, note, row.entity, row.pipeline) for row in tx.execute(query)}
    record_each(tx, who, operation, [known.get(subject) or Act(subject, note) for subject in subjects])
    return len(subjects)


def record_each(tx: Transaction, who: str, operation: str, acts: Iterable[Act]) -> None:
    outcome = _UNFINISHED_UNDO if operation == "undo" else ""
    rows = [
        {
            "at": tx.now,
            "who": who,
            "operation": operation,
            "subject": act.subject,
            "note": act.note,
            "entity": act.entity,
            "pipeline": act.pipeline,
            "effects": _encoded(act.effects),
            "other_entities": "\n".join(act.other_entities),
            "request": act.request,
            "step": act.step,
            "outcome": None if operation in _SET_WORK_GOING else outcome,
        }
        for act in acts
    ]
    tx.run(_INSERT, *rows)


def _encoded(effects: Sequence[str]) -> bytes:
    return orjson.dumps([ids.storable(effect) for effect in effects])


def conclude_undo(tx: Transaction, outcomes: Iterable[tuple[Act, str]]) -> None:
    for act, outcome in outcomes:
        is_it = (
            _entry.subject == act.subject,
            _entry.entity == act.entity,
            _entry.effects == _encoded(act.effects),
            _entry.outcome == _UNFINISHED_UNDO,
        )
        tx.execute(update(audit_log).where(*is_it).values(outcome=outcome))


def settle(tx: Transaction, seqs: Collection[int]) -> None:
    """An outcome is read from its execution until that is retried or pruned. Call this first."""
    of_these = select(executions.c.id).where(among(executions.c.seq, seqs))
    unsettled = select(audit_log).where(among(_entry.subject, of_these), _entry.outcome.is_(None))
    tx.run(_SET, *[{"of": each.seq, "outcome": each.outcome} for each in _read(tx, unsettled)])


def _read(tx: Transaction, query: Any) -> list[AuditEntry]:
    rows = tx.execute(query).all()
    so_far = results.of_steps(tx, [(row.subject, row.step) for row in rows if row.outcome is None])
    entries = []
    for row in rows:
        act = Act(
            subject=row.subject,
            note=row.note,
            entity=row.entity,
            pipeline=row.pipeline,
            effects=orjson.loads(row.effects),
            other_entities=row.other_entities.splitlines(),
            request=row.request,
            step=row.step,
        )
        entry = AuditEntry(row.seq, row.at, row.who, row.operation, act, row.outcome or "")
        result = so_far.get((row.subject, row.step)) if row.outcome is None else None
        entries.append(replace(entry, outcome=result.sentence) if result else entry)
    return entries


def entries_on(tx: Transaction, *subjects: str) -> list[AuditEntry]:
    """Oldest first."""
    return _read(tx, select(audit_log).where(among(_entry.subject, subjects)).order_by(_entry.seq))


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    who: Collection[str] = ()
    """Any of these, each a user's URN or any part of how the log names someone."""
    entities: Collection[str] = ()
    """Any of these, each a URN or any part of one."""
    pipeline: str | None = None
    operation: str | None = None
    request: str | None = None
    since: float | None = None
    until: float | None = None

    def conditions(self) -> list[Any]:
        conditions = []
        if self.who:
            conditions.append(or_(*map(_is_by, self.who)))
        if self.entities:
            conditions.append(or_(*map(_is_on, self.entities)))
        if self.pipeline:
            conditions.append(_is_of(self.pipeline))
        if self.operation:
            conditions.append(_entry.operation == self.operation)
        if self.request:
            conditions.append(_entry.request == self.request)
        if self.since is not None:
            conditions.append(_entry.at >= self.since)
        if self.until is not None:
            conditions.append(_entry.at < self.until)
        return conditions


def _is_by(who: str) -> Any:
    """Someone in Slack is named by their URN, a space, and where they were."""
    if who.startswith("urn:li:"):
        return holds(_entry.who + " ", f"{who} ")
    return _entry.who.icontains(who, autoescape=True)


def _is_of(pipeline: str) -> Any:
    """The log keeps the name that a pipeline had at the time."""
    original = select(names.c.original_name).where(names.c.name == ids.storable(pipeline)).correlate(None)
    other_names = select(names.c.name).where(names.c.original_name.in_(original))
    return (_entry.pipeline == pipeline) | _entry.pipeline.in_(other_names)


def _is_on(entity: str) -> Any:
    entities = _entry.entity + "\n" + _entry.other_entities
    is_whole = entity.startswith("urn:li:") and entity.endswith(")")
    return holds(entities, entity) if is_whole else entities.icontains(entity, autoescape=True)


def page(tx: Transaction, search: Search, *, most: int, before: int | None = None) -> list[AuditEntry]:
    """Newest first. For the next page, pass the last entry's `seq` as `before`."""
    query = select(audit_log).where(*search.conditions())
    if before is not None:
        query = query.where(_entry.seq < before)
    return _read(tx, query.order_by(_entry.seq.desc()).limit(most))
