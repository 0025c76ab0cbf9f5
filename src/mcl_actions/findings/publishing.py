"""`publish: true`: mirrors verdicts to DataHub's tests and their results."""

import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import orjson

from mcl_actions.actions.action import Action, Attempt, Reply, Withheld
from mcl_actions.actions.connection import DATAHUB
from mcl_actions.actions.writes.incident import audit_stamp
from mcl_actions.actions.writes.slot_history import ALREADY_SO, NO_ENTITY
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.urn import Urn
from mcl_actions.pipelines.pipeline import Pipeline, Step, revision_of
from mcl_actions.pipelines.tracking import urn_of_test
from mcl_actions.store import admission, ids
from mcl_actions.store.findings.entities import Mark
from mcl_actions.store.mutes import Mute
from mcl_actions.store.plans import Decision
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import ExecutionKind, ExecutionState
from mcl_actions.store.work import ClaimedExecution, NewEffect

NAME = "(publish)"
"""What history shows in place of a pipeline."""
_DEFINITION = '{"built_in": "publish"}'
REVISION = revision_of(_DEFINITION)

_LISTS = {Mark.PASSING.value: "passing", Mark.FAILING.value: "failing"}
_TYPES = {"passing": "SUCCESS", "failing": "FAILURE"}


class Publish(Action):
    connection_kind: ClassVar[str] = DATAHUB

    async def perform(self, attempt: Attempt) -> Reply:
        writer: Writer = attempt.client
        urn = attempt.payload["urn"]
        aspect = attempt.payload["aspect"]
        value = attempt.payload["after"]
        if aspect == "testInfo":
            is_written = await writer.update(urn, aspect, lambda held: None if held == value else value)
        elif await writer.exists(urn):
            is_written = await writer.update(urn, aspect, partial(_with_results, value))
        else:
            return Withheld(NO_ENTITY)
        return f"wrote {aspect}" if is_written else Withheld(ALREADY_SO)


STEP = Step("publish", Publish(), DATAHUB)


def _with_results(ours: Mapping[str, str | None], held: dict[str, Any] | None) -> dict[str, Any] | None:
    """`ours` has, for each test, the list that it belongs in, if any."""
    lists = {name: (held or {}).get(name) or [] for name in _TYPES}
    list_of = {result["test"]: name for name, results in lists.items() for result in results}
    if all(list_of.get(test) == name for test, name in ours.items()):
        return None
    stamp = audit_stamp()
    updated = dict(held or {})
    for name, results in lists.items():
        others = [result for result in results if result["test"] not in ours]
        own = [
            {"test": test, "type": _TYPES[name], "lastComputed": stamp} for test in ours if ours[test] == name
        ]
        updated[name] = others + own
    return updated


async def plan(claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue) -> Decision:
    """The execution's one change says what to write."""
    [change] = admission.decode_changes(claimed.changes)
    summary = orjson.dumps({change.fields["aspect"]: change.fields["after"]})
    effect = NewEffect(0, STEP.name, DATAHUB, summary, orjson.dumps(change.fields))
    return Decision(claimed, ExecutionState.SENDING, next_step=1, effects=[effect])


def publish_verdicts(tx: Transaction, scope: str, changed: Mapping[str, Mapping[str, str]]) -> None:
    """`changed` has the new marks, by entity and pipeline. Types that can hold none are left out."""
    rows = []
    for urn, marks in changed.items():
        if not lacks(Urn.lenient(urn).type, "testResults"):
            results = {urn_of_test(pipeline): _LISTS.get(mark) for pipeline, mark in marks.items()}
            rows.append(_row(scope, urn, "testResults", results, tx.now))
    _start(tx, scope, rows)


def define_test(tx: Transaction, scope: str, pipeline: Pipeline, original_name: str) -> None:
    """DataHub hides the results of a test that it has no definition of."""
    info = {"name": pipeline.name, "category": "mcl-actions", "definition": {"type": "JSON"}}
    if pipeline.description:
        info["description"] = pipeline.description
    _start(tx, scope, [_row(scope, urn_of_test(original_name), "testInfo", info, tx.now)])


def _start(tx: Transaction, scope: str, rows: Sequence[dict[str, Any]]) -> None:
    if rows and not scope.startswith(ids.DRY_RUN):
        admission.remember(tx, {REVISION: _DEFINITION})
        admission.start(tx, rows)


def _row(scope: str, urn: str, aspect: str, value: Any, now: float) -> dict[str, Any]:
    fields = {"urn": urn, "aspect": aspect, "path": "", "op": "replace", "after": value}
    row = admission.execution_row(
        ExecutionKind.PUBLISH,
        scope=scope,
        pipeline=NAME,
        revision=REVISION,
        dry_run=False,
        key=ids.event_key(int(now * 1000), uuid.uuid4().hex),
        lane=urn,
        steps=1,
        changes=admission.encode_changes([Change("aspect.changed", fields)]),
        entity=urn,
    )
    return row | {"ignores_absence": True, "ignores_mutes": True}
