"""Paste a pipeline, pick a recent event, and see what `explain` says."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from aiohttp import web

from mcl_actions.actions.registry import built_in
from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.kinds import expand
from mcl_actions.console import forms
from mcl_actions.console.execution import event_of
from mcl_actions.console.pages import WORKER, catalogue_for, pipelines_of, read, render, writer_for
from mcl_actions.console.trial import run_trial
from mcl_actions.console.trial_process import Brief
from mcl_actions.errors import InputError
from mcl_actions.events.event import Event
from mcl_actions.previews.write_checks import check_with
from mcl_actions.runtime.undecodable import UNDECODABLE
from mcl_actions.runtime.worker import Worker
from mcl_actions.store import history, mutes, sessions
from mcl_actions.store.history import ExecutionRecord
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.definition import read_definition
from mcl_actions.workspace.settings_file import Declared

_LOOKED_AT = 300
_OFFERED = 50
_GONE = "That event is no longer kept, or may not be shown."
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
        key = forms.text(request.query, "execution")
        chosen = await _choice(request, key)
        if key and chosen is None:
            return await _page(request, _STARTER, None, 404, _GONE)
        named = pipelines_of(request).get(forms.text(request.query, "pipeline"))
        definition = chosen.definition if chosen else named.definition if named else None
        text = _STARTER
        with suppress(InputError):
            text = read_definition(definition).pipeline.text if definition else text
        return await _page(request, text, chosen)

    async def _try(self, request: web.Request) -> web.Response:
        worker, form = request.app[WORKER], await forms.posted(request)
        text, key = form.get("pipeline", ""), forms.text(form, "execution")
        chosen = await _choice(request, key)
        event = chosen.event if chosen else None
        if key and not event:
            return await _page(request, text, None, 400, _GONE)
        if self._turn.locked():
            return await _page(request, text, chosen, 429, "Another pipeline is being tried. Try again.")
        check = partial(check_with, writer_for(request))
        try:
            async with self._turn:
                answer = await run_trial(_brief(worker, text, event), catalogue_for(request), check)
        except InputError as error:
            return await _page(request, text, chosen, 422, str(error))
        if told := answer["explanation"]:
            mute = mutes.mute_on(await read(request, mutes.active), told["pipeline"], told["entity"])
            if mute:
                told["notes"].append(f"For now the worker would hold it back, as it is {mute.why}.")
        return await _page(request, text, chosen, answer=answer)


class _Offer(NamedTuple):
    """An event in the list to choose from."""

    key: str
    at: float
    entity: str
    change: Change


class _Choice(NamedTuple):
    event: Event | None
    offers: list[_Offer]
    """Its own, unless it cannot be tried."""
    definition: str | None = None


async def _choice(request: web.Request, key: str) -> _Choice | None:
    """By an execution's id, or by the key of an event that an entity's page has read from the log."""

    def find(tx: Transaction) -> _Choice | None:
        if detail := history.detail(tx, key):
            return _Choice(event_of(detail), _offers([detail.entry]), detail.definition)
        if (body := sessions.kept_event(tx, key)) is None:
            return None
        event = Event.load(body)
        changes = diff(event, expand("*")) or diff(event, ["aspect.changed"])
        return _Choice(event, [_Offer(key, event.time_ms / 1000, event.urn, each) for each in changes[:1]])

    return await read(request, find) if key else None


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
    chosen: _Choice | None,
    status: int = 200,
    refusal: str = "",
    answer: dict[str, Any] | None = None,
) -> web.Response:
    recent = await read(request, lambda tx: history.page(tx, history.Search(), most=_LOOKED_AT))
    by_event: dict[str, _Offer] = {}
    for offer in [*(chosen.offers if chosen else ()), *_offers(recent)]:
        by_event.setdefault(offer.key.partition("-")[0], offer)
    offers = list(by_event.values())[:_OFFERED]
    return await render(
        request, "playground.html", status=status, text=text, offers=offers, refusal=refusal, answer=answer
    )


def _offers(entries: Sequence[ExecutionRecord]) -> list[_Offer]:
    return [
        _Offer(entry.id, entry.created_at, entry.entity, entry.changes[0])
        for entry in entries
        if entry.changes and not entry.secret and entry.pipeline != UNDECODABLE
    ]
