"""`publish: true`: a built-in pipeline that mirrors verdicts to DataHub's tests and their results."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import orjson

from mcl_actions.actions.action import Action, Attempt, Effect, Execution, Reply, Withheld
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.writes.incident import audit_stamp
from mcl_actions.actions.writes.slot_history import ALREADY_SO, NO_ENTITY
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.urn import Urn
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.findings.judging import no_event
from mcl_actions.pipelines.pipeline import Pipeline, Planned, Step
from mcl_actions.pipelines.tracking import urn_of_test
from mcl_actions.store import ids
from mcl_actions.store.admission import LONGEST_INDEXED_URN, encode_changes, execution_row
from mcl_actions.store.findings.entities import FAILING, PASSING

_LISTS = {PASSING.upper(): "passing", FAILING.upper(): "failing"}
_TYPES = {"passing": "SUCCESS", "failing": "FAILURE"}


class Publish(Action):
    connection_kind: ClassVar[str] = DATAHUB

    async def perform(self, attempt: Attempt) -> Reply:
        writer: Writer = attempt.client
        urn, aspect, value = (attempt.payload[key] for key in ("urn", "aspect", "after"))
        if aspect == "testInfo":
            is_written = await writer.update(urn, aspect, lambda held: None if held == value else value)
        elif await writer.exists(urn):
            is_written = await writer.update(urn, aspect, partial(_with_results, value))
        else:
            return Withheld(NO_ENTITY)
        return f"wrote {aspect}" if is_written else Withheld(ALREADY_SO)


def _with_results(ours: Mapping[str, str | None], held: dict[str, Any] | None) -> dict[str, Any] | None:
    """`ours` has, for each test, the list that it belongs in, if any."""
    lists = {name: (held or {}).get(name) or [] for name in _TYPES}
    where = {each["test"]: name for name, results in lists.items() for each in results}
    if all(where.get(test) == name for test, name in ours.items()):
        return None
    stamp = audit_stamp()
    return (held or {}) | {
        name: [each for each in results if each["test"] not in ours]
        + [{"test": test, "type": _TYPES[name], "lastComputed": stamp} for test in ours if ours[test] == name]
        for name, results in lists.items()
    }


@dataclass(frozen=True, kw_only=True, eq=False)
class _Publisher(Pipeline):
    """Its executions have no event. Their one change says what to write."""

    name: str = "(publish)"
    definition: str = '{"built_in": "publish"}'
    steps: Sequence[Step] = (Step("publish", Publish(), DATAHUB),)

    async def confirm(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, wait: bool = False
    ) -> Match:
        return Match(Entity(changes[0].urn), no_event(time.time()), tuple(changes))

    async def recall(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, as_now: bool = False
    ) -> Match:
        return await self.confirm(event, changes, catalogue)

    async def plan(self, execution: Execution, steps: Sequence[int] | None = None) -> list[Planned]:
        fields = execution.changes[0].fields
        return [Planned(0, Effect(fields, {fields["aspect"]: fields["after"]}))]


PUBLISHER = _Publisher()


def results_row(scope: str, urn: str, letters: Mapping[str, str], now: float) -> list[dict[str, Any]]:
    """The execution for the verdicts that have changed, if the entity's type can hold any."""
    results = {urn_of_test(pipeline): _LISTS.get(letter) for pipeline, letter in letters.items()}
    return (
        [] if lacks(Urn.lenient(urn).type, "testResults") else [_row(scope, urn, "testResults", results, now)]
    )


def definition_row(scope: str, pipeline: Pipeline, now: float) -> dict[str, Any]:
    """DataHub hides the results of a test that it has no definition of."""
    described = {"description": pipeline.description} if pipeline.description else {}
    info = {"name": pipeline.name, "category": "mcl-actions", **described, "definition": {"type": "JSON"}}
    return _row(scope, urn_of_test(pipeline.name), "testInfo", info, now)


def _row(scope: str, urn: str, aspect: str, value: Any, now: float) -> dict[str, Any]:
    fields = {"urn": urn, "aspect": aspect, "path": "", "op": "replace", "after": value}
    changes = encode_changes([Change("aspect.changed", fields)])
    key = ids.event_key(int(now * 1000), f"{now} {orjson.dumps(fields).decode()}")
    return execution_row(scope, PUBLISHER.name, scope.startswith(ids.DRY_RUN), key, urn) | {
        "revision": PUBLISHER.revision,
        "steps": len(PUBLISHER.steps),
        "entity": urn[:LONGEST_INDEXED_URN],
        "event": key,
        "changes": changes,
        "size": len(changes),
        "ignores_absence": True,
        "ignores_mutes": True,
        "finding": None,
        "finding_run": None,
    }
