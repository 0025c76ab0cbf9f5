"""One execution: what changed, why it matched, what was sent or written, and what came back."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from mcl_actions.actions.action import Execution
from mcl_actions.console import forms
from mcl_actions.console.comparison import Comparison, compare
from mcl_actions.console.history import is_outdated, operations_for
from mcl_actions.console.pages import WORKER, catalogue_for, pipelines_of, read, render, writer_for
from mcl_actions.datahub.ledger import id_from
from mcl_actions.errors import InputError, Refused
from mcl_actions.events.event import Event
from mcl_actions.events.files.json_events import event_from_json
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.pipelines.condition_results import ConditionResult, condition_results, result_of_if
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.previews.rehearsal import Intent, failure_of
from mcl_actions.previews.write_checks import check_with, checked
from mcl_actions.runtime.program import Program
from mcl_actions.runtime.undecodable import UNDECODABLE
from mcl_actions.store import approvals, history, ids
from mcl_actions.store.history import Detail, EffectRecord, ExecutionRecord
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.store.states import ExecutionKind, ExecutionState
from mcl_actions.workspace.definition import Definition, read_definition


def conditions_of(
    pipeline: NativePipeline, entry: ExecutionRecord, event: Event
) -> Iterator[ConditionResult]:
    """Judged again under the revision that matched, without DataHub, which may have changed since.

    This is for its first change. What delivery looked up is not stored, so such a condition has no verdict.
    """
    entity, change = Entity(entry.entity, pipeline.ui_url), entry.changes[0]
    yield from condition_results(pipeline.criteria, Facts(entity, event.provenance, change))
    for condition in pipeline.criteria.ifs:
        verdict, actual = None, "not looked up"
        if condition.can_run_at_intake(entity):
            try:
                verdict = bool(condition.survivors(Match(entity, event.provenance, tuple(entry.changes))))
                actual = str(verdict).lower()
            except Refused as error:
                actual = str(error)
        yield result_of_if(condition, verdict, actual)


_MEMBERS_SHOWN = 20
_EFFECTS_SHOWN = 200
_PREVIEW_SECONDS = 3.0
_BYTES_SHOWN = 512


@dataclass(slots=True)
class Background:
    """What can be worked out from the stored event and revision. Either may be in a form that is not ours."""

    event: Event | None = None
    comparison: Comparison | None = None
    definition: Definition | None = None
    conditions: list[ConditionResult] = field(default_factory=list)


async def find(request: web.Request, execution_id: str) -> Detail:
    detail = await read(request, lambda tx: history.detail(tx, execution_id))
    if detail is None:
        raise web.HTTPNotFound(text="there is no such execution; it may be older than `keep_history`")
    return detail


def event_of(detail: Detail) -> Event | None:
    """A pipeline in the official framework's form stores its envelope, which may hold no change-log event."""
    if detail.event and detail.entry.pipeline != UNDECODABLE:
        stored = orjson.loads(detail.event)
        with suppress(InputError):
            return Event.load(detail.event) if "entityUrn" in stored else event_from_json(stored)
    return None


async def show(request: web.Request) -> web.Response:
    worker, detail = request.app[WORKER], await find(request, request.match_info["id"])
    entry = detail.entry
    programs = {engine.scope: engine.program for engine in worker.engines}
    program = programs.get(entry.scope) or programs.get(ids.live_scope(entry.scope) or ids.LIVE)
    members = []
    if detail.members:
        search = history.Search(digest=entry.seq)
        members = await read(request, lambda tx: history.page(tx, search, most=_MEMBERS_SHOWN))
    skip = forms.number(request.query, "skip") or 0
    effects = detail.effects[skip : skip + _EFFECTS_SHOWN]
    is_over_for_good = ids.live_scope(entry.scope) is None
    return await render(
        request,
        "execution.html",
        detail=detail,
        entry=entry,
        background=await asyncio.to_thread(_background, detail, program),
        members=members,
        approvals=await read(request, lambda tx: approvals.find(tx, approvals.Search(execution=entry.seq))),
        effects=effects,
        skip=skip,
        page_size=_EFFECTS_SHOWN,
        raw=_hex_dump(detail.event) if detail.event and entry.pipeline == UNDECODABLE else None,
        operations=[
            name for name in operations_for(entry.status) if name == "discard" or not is_over_for_good
        ],
        needs_drain=entry.scope not in programs and not is_over_for_good,
        is_outdated=is_outdated(pipelines_of(request), entry),
        undone=_undone_effects(detail, effects),
        preview=await _preview(request, detail, program),
    )


async def download_event(request: web.Request) -> web.Response:
    detail = await find(request, request.match_info["id"])
    if not detail.event:
        raise web.HTTPNotFound(text="this execution has no event that may be shown")
    is_raw = detail.entry.pipeline == UNDECODABLE
    name = f"{detail.entry.id}.{'bin' if is_raw else 'jsonl'}"
    return web.Response(
        body=detail.event if is_raw else detail.event + b"\n",
        content_type="application/octet-stream",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


def _background(detail: Detail, program: Program | None) -> Background:
    found = Background(event_of(detail))
    if found.event:
        with suppress(InputError, RecursionError, TypeError):  # Not JSON, or nested past all reason.
            found.comparison = compare(found.event.before, found.event.after)
    with suppress(InputError):
        found.definition = read_definition(detail.definition)
        if found.event and program and detail.entry.changes:
            pipeline = program.restore(detail.definition)
            if isinstance(pipeline, NativePipeline):
                found.conditions = list(conditions_of(pipeline, detail.entry, found.event))
    return found


def _undone_effects(detail: Detail, shown: Sequence[EffectRecord]) -> set[str]:
    undone = {each.entry.id: each.entry.slot for each in detail.writes if each.undone_at}
    return {each.id for each in shown if any(id_from(each.id, slot) in undone for slot in undone.values())}


async def _preview(
    request: web.Request, detail: Detail, program: Program | None
) -> list[dict[str, Any]] | str:
    """What the steps that are not planned yet would do if they ran now, or why that cannot be said."""
    entry = detail.entry
    if entry.finished_at or entry.state is ExecutionState.GATHERED:
        return []
    if entry.kind is not ExecutionKind.EVENT or not (program and detail.event):
        return []
    catalogue, ledger = catalogue_for(request), StoredLedger(request.app[WORKER].database)
    try:
        pipeline = await asyncio.to_thread(program.restore, detail.definition)
        if not isinstance(pipeline, NativePipeline) or entry.next_step >= len(pipeline.steps):
            return []
        async with asyncio.timeout(_PREVIEW_SECONDS):
            judge = partial(pipeline.recall, as_now=True) if entry.is_confirmed else pipeline.confirm
            match = await judge(detail.event, entry.changes, catalogue)
            if isinstance(match, Mismatch):
                return f"As DataHub is now, it would be skipped: {match.reason}"
            steps = range(entry.next_step, len(pipeline.steps))
            planned = await pipeline.plan(
                Execution(entry.id, entry.pipeline, (match,), catalogue, ledger), steps
            )
            found = [
                Intent(pipeline.steps[each.step].name, pipeline.steps[each.step].connection, each.effect)
                for each in planned
            ]
            found = await checked(found, partial(check_with, writer_for(request)))
    except TimeoutError:
        return "What it would do takes too long to work out here."
    except Exception as error:  # A Python action may raise anything.
        return f"What it would do cannot be worked out now: {failure_of(error)}"
    return [each.with_its_fate() for each in found]


def _hex_dump(raw: bytes) -> str:
    def line(start: int) -> str:
        chunk = raw[start : start + 16]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in chunk)
        return f"{start:04x}  {chunk.hex(' '):<47}  {letters}"

    return "\n".join(map(line, range(0, min(len(raw), _BYTES_SHOWN), 16)))
