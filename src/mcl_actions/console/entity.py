"""One entity: what is wrong with it, what fired on it, what we wrote to it, and why nothing fired."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.pages import (
    PATIENCE,
    VISITOR,
    WORKER,
    catalogue_for,
    own_pipelines,
    read,
    render,
)
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.names import is_removed
from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.filters.fields import items_in
from mcl_actions.findings import views
from mcl_actions.operations.recent_changes import ExplainedEvent, RecentChanges, recent_changes
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.secrets import redact
from mcl_actions.store import followers, history, ids, mutes, past_writes, sessions
from mcl_actions.store.admission import LONGEST_INDEXED_URN
from mcl_actions.store.findings import findings
from mcl_actions.store.history import ExecutionRecord

_SHOWN = 20
_PAGE = 50
_LOOKED_AT = 500
_PERIODS = {"1h": "hour", "1d": "day", "7d": "week"}


class EntityPage:
    def __init__(self) -> None:
        self._reading_log = asyncio.Lock()

    async def show(self, request: web.Request) -> web.Response:
        if not (urn := forms.text(request.query, "urn")).startswith("urn:li:"):
            raise InputError("`urn` must be an entity's URN; History finds one by its name")
        period = forms.text(request.query, "changes")
        if period and period not in _PERIODS:
            raise InputError(f"`changes` is one of {', '.join(_PERIODS)}")
        search = history.Search(or_entities=[urn[:LONGEST_INDEXED_URN]])
        entries, found, writes, active = await read(
            request,
            lambda tx: (
                history.page(tx, search, most=_LOOKED_AT if period else _SHOWN + 1),
                findings.page(tx, findings.Search(or_entities=[urn]), most=_LOOKED_AT),
                past_writes.writes_on(tx, urn),
                mutes.active(tx),
            ),
        )
        pipelines = own_pipelines(request)  # They may be reloaded while the log is read.
        recent, refusal = await self._recent(request, pipelines, urn, period) if period else (None, "")
        facts = await _facts(request, urn)
        return await render(
            request,
            "entity.html",
            urn=urn,
            facts=facts,
            followers=(await read(request, partial(followers.of_entities, entities=[urn])))[0],
            marks=await read(request, views.marks),
            entries=entries[:_SHOWN],
            has_more=len(entries) > _SHOWN,
            findings=sorted(found, key=lambda each: each.status == "closed"),
            writes=writes[::-1],
            skip=forms.number(request.query, "skip") or 0,
            page_size=_PAGE,
            kept=await _keep(request, recent.events) if recent and request[VISITOR].is_operator else [],
            mutes=[each for each in active if each.covers_entity(urn)],
            periods=_PERIODS,
            period=period,
            recent=recent,
            refusal=refusal,
            stored=[_made_of(each, entries) for each in recent.events] if recent else [],
            judges={each.name: each for each in pipelines},
        )

    async def _recent(
        self, request: web.Request, pipelines: Sequence[NativePipeline], urn: str, period: str
    ) -> tuple[RecentChanges | None, str]:
        worker = request.app[WORKER]
        if not pipelines:
            return None, "Only pipelines in our own form can be explained, and this worker has none."
        if self._reading_log.locked():
            return None, "The log is being read for someone else. Try again in a few seconds."
        since = worker.database.now() - forms.duration(request.query, "changes")
        try:
            async with self._reading_log:
                return await recent_changes(
                    worker.settings, pipelines, urn, since, catalogue_for(request)
                ), ""
        except DeliveryError as error:
            return None, f"The log cannot be read: {redact(str(error))}"


async def _keep(request: web.Request, events: Sequence[ExplainedEvent]) -> list[str]:
    """The keys by which the playground finds them. An event that matched nothing is stored nowhere else."""
    bodies = [each.event.dump() for each in events]
    return await request.app[WORKER].database.write(partial(sessions.keep_events, bodies=bodies))


def _made_of(each: ExplainedEvent, entries: Sequence[ExecutionRecord]) -> dict[str, ExecutionRecord]:
    """By pipeline, the executions that the worker made of an event."""
    times = (each.event.time_ms, each.event.result_time_ms or each.event.time_ms)
    kinds = {change.kind for change in each.changes}
    return {
        entry.pipeline: entry
        for entry in entries
        if any(change.kind in kinds for change in entry.changes) and ids.time_ms_of(entry.id) in times
    }


async def _facts(request: web.Request, urn: str) -> dict[str, Any]:
    """The page is worth showing without them, so DataHub is not waited for long."""
    names = ["status", "ownership", "domains"]
    aspects: Aspects = {}
    state = "DataHub did not answer"
    with suppress(DeliveryError, TimeoutError):
        found = await asyncio.wait_for(catalogue_for(request).aspects(urn, names), PATIENCE)
        aspects = found or {}
        state = "not in DataHub" if found is None else "soft-deleted" if is_removed(found) else ""
    return {
        "state": state,
        "owners": list(
            dict.fromkeys(each.get("owner", "") for each in items_in(aspects, "ownership", "owners"))
        ),
        "domains": items_in(aspects, "domains", "domains"),
    }
