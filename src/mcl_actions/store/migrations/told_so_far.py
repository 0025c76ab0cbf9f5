"""Part of the step to 0003: works out what each finding's steps have really told.

Format 0002 noted a step as run when it was queued, and put several steps in one execution. Here each step
gets an execution of its own. Work that has begun, is held or waits for a yes goes on; any other is dropped,
and its step is noted as not run, so that reconciling starts it again.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import MetaData, Table, delete, insert, select, text, update

from mcl_actions.documents.document import YamlSource
from mcl_actions.documents.yaml_reader import read_documents
from mcl_actions.store import ids
from mcl_actions.store.sql import Transaction

Json = dict[str, Any]

_STEP_KEYS = ("if", "as", "hours", "approve", "after", "every")
_FINISHED = ("done", "skipped", "failed", "discarded")
_RETIRED_FIELDS = ("cohort", "is_announced", "ran", "runs")
_CALM = 3600.0


class OldStep(NamedTuple):
    key: str
    action: str
    is_on_close: bool
    destination: str
    result_name: str | None


class Definitions:
    """The stored pipelines, read as far as their steps' names."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.steps = cache(self._steps)

    def has_until(self, revision: str) -> bool:
        written, _ = self._read(revision)
        return "until" in written

    def _steps(self, revision: str) -> list[OldStep]:
        written, connections = self._read(revision)
        steps: list[OldStep] = []
        for section in ("do", "on_close"):
            items = written.get(section) or []
            for item in items if isinstance(items, list) else [items]:
                keys = [item] if isinstance(item, str) else list(item)
                action = next((key for key in keys if key not in _STEP_KEYS), keys[0])
                place = 1 + sum(step.action == action for step in steps)
                destination = connections[len(steps)] or f"action {action}"
                result_name = None if isinstance(item, str) else item.get("as")
                steps.append(
                    OldStep(f"{action} {place}", action, section == "on_close", destination, result_name)
                )
        return steps

    def _read(self, revision: str) -> tuple[Json, list[str | None]]:
        query = text("SELECT definition FROM revisions WHERE id = :id")
        definition = orjson.loads(self._tx.execute(query, {"id": revision}).scalar_one())
        [document] = read_documents(YamlSource("stored.yaml", definition["pipeline"]["yaml"]), [])
        return document.data, definition["connections"]


@dataclass
class _History:
    """What one finding's executions show, by step."""

    missed: dict[str, str] = field(default_factory=dict)
    """The first stage that has not been told since the step last ran."""
    ran_under: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The revision, and the step's number in it."""
    results: Json = field(default_factory=dict)
    unfinished: set[str] = field(default_factory=set)


def convert_findings(tx: Transaction, definitions: Definitions) -> None:
    conversion = _Conversion(tx, definitions)
    untold = conversion.end_summaries()
    rules = tx.execute(text("SELECT scope, number, revision FROM rules"))
    revision_of = {(rule.scope, rule.number): rule.revision for rule in rules}
    finding_ids = "SELECT id FROM findings UNION SELECT finding FROM executions WHERE kind = 'follow_up'"
    for finding_id in tx.column(text(finding_ids)):
        stored = tx.execute(text("SELECT record FROM findings WHERE id = :id"), {"id": finding_id}).scalar()
        history = conversion.split_executions(finding_id)
        if stored:
            record = orjson.loads(stored)
            for key, stage in untold[record["rule"], record["cohort"]].items():
                history.missed.setdefault(key, stage)
            conversion.convert(record, history, revision_of[record["scope"], record["rule"]])
    # A channel whose first message was dropped needs a new head.
    tx.execute(
        text("""UPDATE effects SET state = 'ready', due_at = 0 WHERE id IN (
            SELECT min(id) FROM effects WHERE state = 'queued' AND channel_lane NOT IN (
                SELECT channel_lane FROM effects
                WHERE channel_lane IS NOT NULL AND state IN ('ready', 'running', 'throttled'))
            GROUP BY channel_lane)""")
    )


class _Conversion:
    def __init__(self, tx: Transaction, definitions: Definitions) -> None:
        self._tx = tx
        self._definitions = definitions
        metadata = MetaData()
        self._executions = Table("executions", metadata, autoload_with=tx.connection)
        self._effects = Table("effects", metadata, autoload_with=tx.connection)

    def end_summaries(self) -> defaultdict[tuple[int, float | None], dict[str, str]]:
        """A scan's summary sends what it has planned. Gives the rest by rule and scan: each step's stage."""
        executions = self._executions
        untold: defaultdict[tuple[int, float | None], dict[str, str]] = defaultdict(dict)
        is_summary = executions.c.finding == "summary"
        unfinished = select(executions).where(is_summary, executions.c.finished_at.is_(None))
        for summary in self._tx.execute(unfinished.order_by(executions.c.seq)).all():
            run = orjson.loads(summary.finding_run)
            steps = self._definitions.steps(summary.revision)
            planned = {effect.step for effect in self._effects_of(summary.seq) if effect.purpose == "step"}
            for number in run["steps"]:
                if number >= summary.next_step:
                    untold[run["rule"], run["cohort"]].setdefault(steps[number].key, run["stage"])
            if planned:
                self._set(summary.seq, steps=summary.next_step)
            else:
                self._tx.execute(delete(executions).where(executions.c.seq == summary.seq))
        self._tx.execute(update(executions).where(is_summary).values(finding=None))
        return untold

    def split_executions(self, finding_id: str) -> _History:
        history = _History()
        own = select(self._executions).where(self._executions.c.finding == finding_id)
        for execution in self._tx.execute(own.order_by(self._executions.c.seq)).all():
            self._split(execution, history)
        return history

    def _split(self, execution: Any, history: _History) -> None:
        run = orjson.loads(execution.finding_run)
        steps = self._definitions.steps(execution.revision)
        effects = self._effects_of(execution.seq)
        states = {}
        for number in sorted(run["steps"]):
            key = steps[number].key
            own = [effect for effect in effects if effect.step == number and effect.purpose == "step"]
            state = self._state_of(execution, number, own)
            if state and state not in _FINISHED:
                state = None if key in history.unfinished else state
                history.unfinished.add(key)
            if state:
                states[number] = state
            was_muted = state == "skipped" and any(
                (effect.reason or "").startswith("muted") for effect in own
            )
            if state in _FINISHED and not was_muted:
                history.missed.pop(key, None)
            else:
                history.missed.setdefault(key, run["stage"])
            history.ran_under[key] = (execution.revision, number)
            result = next((effect.result for effect in own if effect.result), None)
            if result:
                history.results[key] = orjson.loads(result)

        def labels(number: int) -> Json:
            key = steps[number].key
            stream = execution.id.partition("-")[2]
            return {
                "step": number,
                "step_key": key,
                "stage": run["stage"],
                "created_at": run["at"],  # An approval's fingerprint may hold this time.
                "episode": 0,
                "relapses": run["finding"]["relapses"],
                "lane": ids.number_of(stream, f"{execution.finding} {key}"),
            }

        if execution.state == "done":  # Nothing can start it again, so it stays whole.
            self._set(execution.seq, **labels(max(run["steps"])))
            return
        # Receivers drop repeats by an effect's id, so the step with a request in doubt keeps the execution's.
        in_doubt = {effect.step for effect in effects if effect.tried and effect.state not in _FINISHED}
        keeper = min(states, key=lambda number: number not in in_doubt, default=None)
        for number, state in states.items():
            values = labels(number) | self._values_for(execution, number, state, effects)
            if number == keeper:
                self._set(execution.seq, **values)
            else:
                self._move_to_a_copy(execution, number, values)
        if keeper is None:
            self._tx.execute(delete(self._executions).where(self._executions.c.seq == execution.seq))
        else:
            dropped = (self._effects.c.execution == execution.seq) & (self._effects.c.step != keeper)
            self._tx.execute(delete(self._effects).where(dropped))

    def _state_of(self, execution: Any, number: int, effects: list[Any]) -> str | None:
        """That of the step's own execution, or None if it gets none. `planning` is taken up by any worker."""
        states = {effect.state for effect in effects}
        if effects and states <= set(_FINISHED):
            return next(state for state in ("failed", "discarded", "done", "skipped") if state in states)
        if effects:
            return "planning" if any(effect.tried for effect in effects) else None
        if execution.is_confirmed and number < execution.next_step:
            return "skipped"
        if execution.state in (*_FINISHED, "held"):
            return str(execution.state)
        return "planning" if self._asked_steps(execution.seq).get(number) else None

    def _values_for(self, execution: Any, number: int, state: str, effects: list[Any]) -> Json:
        own = [effect for effect in effects if effect.step == number]
        is_planned = any(effect.purpose == "step" for effect in own)
        reasons = [effect.reason for effect in own if effect.reason]
        return {
            "state": state,
            "status": "running" if state == "planning" else state,
            "reason": execution.reason if state == execution.state else next(iter(reasons), None),
            "due_at": 0.0 if state == "planning" else None,
            "lease": None,
            "finished_at": (execution.finished_at or self._tx.now) if state in _FINISHED else None,
            "is_confirmed": bool(own) or state == "planning",
            "next_step": number + 1 if is_planned else number,
            "steps": number + 1,
        }

    def _move_to_a_copy(self, execution: Any, number: int, values: Json) -> None:
        key = ids.event_key(ids.time_ms_of(execution.id), f"{execution.id} {number}")
        copy = {**execution._mapping, **values, "id": f"{key}-{execution.id.partition('-')[2]}"}
        del copy["seq"]
        seq = self._tx.execute(
            insert(self._executions).values(copy).returning(self._executions.c.seq)
        ).scalar()
        own = (self._effects.c.execution == execution.seq) & (self._effects.c.step == number)
        self._tx.execute(update(self._effects).where(own).values(execution=seq))
        moved = {"seq": seq, "id": self._asked_steps(execution.seq).get(number)}
        self._tx.execute(text("UPDATE approvals SET execution = :seq WHERE id = :id"), moved)

    def _asked_steps(self, seq: int) -> dict[int, str]:
        """The id of each step's request for approval."""
        requests = self._tx.execute(
            text("SELECT id, request FROM approvals WHERE execution = :seq"), {"seq": seq}
        )
        return {orjson.loads(row.request)["step"]: row.id for row in requests}

    def _effects_of(self, seq: int) -> list[Any]:
        own = select(self._effects).where(self._effects.c.execution == seq)
        return list(self._tx.execute(own.order_by(self._effects.c.id)))

    def _set(self, seq: int, **values: Any) -> None:
        self._tx.execute(update(self._executions).where(self._executions.c.seq == seq).values(values))

    def convert(self, record: Json, history: _History, revision: str) -> None:
        """Write a finding's follow-ups, and its record as 0003 has it. `revision` is its rule's."""
        has_told_closing = record["closed_at"] is not None and not record["is_announced"]
        steps = {
            step.key: (revision, number) for number, step in enumerate(self._definitions.steps(revision))
        }
        steps |= history.ran_under
        steps |= {key: (ran["revision"], ran["step"]) for key, ran in record["ran"].items()}
        for key, (its_revision, number) in steps.items():
            follow_up = self._follow_up(record, history, its_revision, number, has_told_closing)
            row = {"finding": record["id"], "key": key, "record": orjson.dumps(follow_up)}
            self._tx.execute(text("INSERT INTO follow_ups VALUES (:finding, :key, :record)"), row)

        new = {name: value for name, value in record.items() if name not in _RETIRED_FIELDS}
        if record["status"] == "waived" and record["closed_at"] is not None:  # It has relapsed.
            new |= {"closed_at": None, "reason": None, "episode": 1 if has_told_closing else 0}
        is_flapping = record["relapses"] >= 2 and record["is_announced"]
        is_settled = record["status"] == "closed" and has_told_closing and not history.missed
        values = {
            "id": record["id"],
            "record": orjson.dumps(new),
            "closing_at": new["closed_at"] and new["closed_at"] + (_CALM if is_flapping else 0.0),
            "due_at": None if is_settled else 0.0,
            "is_settled": is_settled,
        }
        columns = ", ".join(f"{name} = :{name}" for name in values if name != "id")
        self._tx.execute(text(f"UPDATE findings SET {columns} WHERE id = :id"), values)

    def _follow_up(
        self, record: Json, history: _History, revision: str, number: int, has_told_closing: bool
    ) -> Json:
        step = self._definitions.steps(revision)[number]
        ran = record["ran"].get(step.key)
        missed = history.missed.get(step.key)
        if step.is_on_close:
            has_run = has_told_closing and not missed
            return {"stage": "closed", "episode": 0, "touched_in": 0} if has_run else {}

        is_open = missed in ("reminded", "closed") or (ran is not None and missed is None)
        planned = text("SELECT * FROM planned_places WHERE finding = :finding AND step = :key")
        places = [
            {
                "destination": step.destination,
                "channel": place.channel,
                "thread": place.thread_name,
                "thread_key": place.thread or None,
                "revision": revision,
                "step": number,
                "is_open": is_open,
            }
            for place in self._tx.execute(planned, {"finding": record["id"], "key": step.key})
        ]
        if missed == "opened" or not (is_open or has_told_closing):
            return {}
        return {
            "stage": "opened" if is_open else "closed",
            "at": ran["at"] if ran and missed != "reminded" else 0.0,
            "episode": 0,
            "relapses": record["relapses"],
            "revision": revision,
            "result": history.results.get(step.key),
            "touched_in": 0,
            "places": places,
        }
