"""Taking writes back: the plan first, and then exactly that plan."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.buttons import redirect
from mcl_actions.console.pages import VISITOR, WORKER, catalogue_for, own_pipelines, read, render, writer_for
from mcl_actions.console.phrasing import link
from mcl_actions.datahub.ledger import id_from
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.operations.undo import Reversal, Selection, Undo
from mcl_actions.operations.undo_alerts import Alert, alerts_of
from mcl_actions.store import mutes
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.store.sessions import Flash

_FIELDS = ("write", "execution", "pipeline", "since", "until")
_MOST_WRITES = 1000
_SECONDS_FOR_ALERTS = 10.0


async def show(request: web.Request) -> web.Response:
    terms = forms.filled_in(request.query, _FIELDS)
    _, plan = await _plan(request, terms)
    return await _page(request, terms, plan)


async def undo(request: web.Request) -> web.Response:
    form = await forms.posted(request)
    terms = forms.filled_in(form, _FIELDS)
    undoing, plan = await _plan(request, terms)
    if not any(each.status == "planned" for each in plan) or form.get("plan") != _fingerprint(plan):
        return await _page(request, terms, plan, 409, "Nothing was undone, because the plan has changed.")

    async def apply() -> list[Reversal]:
        return [each async for each in undoing.apply(plan, request[VISITOR].who)]

    results = await asyncio.shield(apply())  # Closing the tab must not leave it half done.
    counts = Counter(each.status for each in results)
    others = [
        f"One {'failed' if each.status == 'failed' else 'was left'}: {each.reason}."
        for each in results
        if each.reason
    ]
    more = [f"{len(others) - 1:,} more were not undone."] if len(others) > 1 else []
    notice = Flash(
        " ".join([f"{counted(counts['undone'], 'write')} undone.", *others[:1], *more]), bool(others)
    )
    entities = {each.write.slot.entity for each in results}
    if "execution" in terms:
        return await redirect(request, f"/executions/{results[0].write.execution_id}", notice)
    target = link("/entity", urn=entities.pop()) if len(entities) == 1 else link("/undo", **terms)
    return await redirect(request, target, notice)


async def _plan(request: web.Request, terms: Mapping[str, str]) -> tuple[Undo, list[Reversal]]:
    selection = Selection(
        write_id=terms.get("write"),
        execution_id=terms.get("execution"),
        pipeline=terms.get("pipeline"),
        since=forms.moment(terms, "since"),
        until=forms.moment(terms, "until"),
    )
    if selection == Selection():
        raise InputError("say which writes: choose Undo on an execution, an entity or a pipeline")
    ledger = StoredLedger(request.app[WORKER].database)
    if len(await selection.writes_in(ledger, _MOST_WRITES + 1)) > _MOST_WRITES:
        raise InputError(
            f"that is over {_MOST_WRITES:,} writes; choose a shorter time, or use `mcl-actions undo`"
        )
    undoing = Undo(writer_for(request), request.app[WORKER].database)
    return undoing, await undoing.plan(selection)


def _fingerprint(plan: Sequence[Reversal]) -> str:
    return id_from([each.write for each in plan if each.status == "planned"])


async def _page(
    request: web.Request, terms: Mapping[str, str], plan: list[Reversal], status: int = 200, refusal: str = ""
) -> web.Response:
    return await render(
        request,
        "undo.html",
        status=status,
        terms=terms,
        plan=plan,
        fingerprint=_fingerprint(plan),
        refusal=refusal,
        alerts=await _alerts(request, plan),
    )


async def _alerts(request: web.Request, plan: Sequence[Reversal]) -> Counter[Alert] | None:
    """None if it cannot be told in time."""
    writes = [each.write for each in plan if each.status == "planned"]
    active = await read(request, mutes.active)
    now = request.app[WORKER].database.now()
    alerts = alerts_of(
        writes, writer_for(request), own_pipelines(request), active, catalogue_for(request), now
    )
    try:
        return await asyncio.wait_for(alerts, _SECONDS_FOR_ALERTS)
    except (DeliveryError, TimeoutError):
        return None
