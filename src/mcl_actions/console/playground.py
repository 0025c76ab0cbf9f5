"""Paste a pipeline, pick a recent event, and see what `explain` says."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiohttp import web

from mcl_actions.actions.registry import built_in
from mcl_actions.console import forms
from mcl_actions.console.execution import event_of, find
from mcl_actions.console.pages import WORKER, catalogue_for, pipelines_of, read, render
from mcl_actions.console.trial import run_trial
from mcl_actions.console.trial_process import Brief
from mcl_actions.errors import InputError
from mcl_actions.events.event import Event
from mcl_actions.runtime.undecodable import UNDECODABLE
from mcl_actions.runtime.worker import Worker
from mcl_actions.store import history
from mcl_actions.store.history import Detail, ExecutionRecord
from mcl_actions.workspace.definition import read_definition
from mcl_actions.workspace.settings_file import Declared

_LOOKED_AT = 300
_OFFERED = 50
_STARTER = """name: my-pipeline
when: [owner.added, owner.removed]
where:
  env: PROD
do:
  - log: "{{ entity.name }}: {{ changes }}"
"""


class Playground:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/playground", self._show), web.post("/playground", self._try)]

    async def _show(self, request: web.Request) -> web.Response:
        text, chosen = _STARTER, None
        if execution_id := forms.text(request.query, "execution"):
            chosen = await find(request, execution_id)
        source = chosen or pipelines_of(request).get(forms.text(request.query, "pipeline"))
        with suppress(InputError):
            text = read_definition(source.definition).pipeline.text if source else text
        return await _page(request, text, chosen)

    async def _try(self, request: web.Request) -> web.Response:
        worker, form = request.app[WORKER], await forms.posted(request)
        text, execution_id = form.get("pipeline", ""), forms.text(form, "execution")
        chosen = await read(request, lambda tx: history.detail(tx, execution_id))
        event = await asyncio.to_thread(event_of, chosen) if chosen else None
        if execution_id and not event:
            return await _page(request, text, None, 400, "That execution has no event that may be shown.")
        if self._turn.locked():
            return await _page(request, text, chosen, 429, "Another pipeline is being tried. Try again.")
        try:
            async with self._turn:
                answer = await run_trial(_brief(worker, text, event), catalogue_for(request))
        except InputError as error:
            return await _page(request, text, chosen, 422, str(error))
        return await _page(request, text, chosen, answer=answer)


def _brief(worker: Worker, text: str, event: Event | None) -> Brief:
    settings = worker.engines[0].program.settings
    workspaces = [each.reloader.workspace for each in worker.assignments if each.reloader]
    ours = built_in().actions
    return Brief(
        text=text,
        event=event.dump() if event else None,
        filters=[document for workspace in workspaces for document in workspace.filters],
        shared={name: text for workspace in workspaces for name, text in workspace.shared.items()},
        connections=Declared(
            {name: each.kind for name, each in settings.connections.items()}, settings.connection
        ),
        actions={
            name: model.connection_kind
            for each in workspaces
            for name, model in each.registry.actions.items()
            if model is not ours.get(name)
        },
        matchers=[name for each in workspaces for name in each.registry.matchers],
        ui_url=settings.datahub.ui_url,
    )


async def _page(
    request: web.Request,
    text: str,
    chosen: Detail | None,
    status: int = 200,
    refusal: str = "",
    answer: dict[str, Any] | None = None,
) -> web.Response:
    recent = await read(request, lambda tx: history.page(tx, history.Search(), most=_LOOKED_AT))
    offered = _one_for_each_event([chosen.entry, *recent] if chosen else recent)
    return await render(
        request, "playground.html", status=status, text=text, events=offered, refusal=refusal, answer=answer
    )


def _one_for_each_event(entries: Sequence[ExecutionRecord]) -> list[ExecutionRecord]:
    by_event: dict[str, ExecutionRecord] = {}
    for entry in entries:
        if entry.changes and not entry.secret and entry.pipeline != UNDECODABLE:
            by_event.setdefault(entry.id.partition("-")[0], entry)
    return list(by_event.values())[:_OFFERED]
