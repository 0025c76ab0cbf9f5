"""One finding: what is wrong, waiving it, and taking a waiver back."""

import asyncio
from collections.abc import Mapping
from functools import partial

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.buttons import redirect
from mcl_actions.console.pages import (
    PATIENCE,
    VISITOR,
    WORKER,
    catalogue_for,
    confirmed_visitor,
    read,
    render,
)
from mcl_actions.console.phrasing import link
from mcl_actions.errors import DeliveryError, InputError, Unavailable
from mcl_actions.filters.lookups import look_up
from mcl_actions.findings import views
from mcl_actions.store.findings import findings
from mcl_actions.store.findings.findings import Search
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.sessions import Flash
from mcl_actions.workspace.forms import end_of_waiver


async def _find(request: web.Request) -> views.FindingDetail | None:
    return await read(request, lambda tx: views.detail(tx, request.match_info["id"]))


async def _gone(request: web.Request) -> web.Response:
    entity = await read(request, lambda tx: findings.entity_of_fleeting(tx, request.match_info["id"]))
    if entity is None:
        raise web.HTTPNotFound(
            text="there is no such finding; it may have closed longer ago than `keep_history`"
        )
    notice = Flash("That finding was mended while it was pending, so it never opened and nobody was told.")
    return await redirect(request, link("/entity", urn=entity), notice)


async def show(request: web.Request) -> web.Response:
    detail = await _find(request)
    return await (_page(request, detail, {}) if detail else _gone(request))


async def _page(
    request: web.Request,
    detail: views.FindingDetail,
    typed: Mapping[str, str],
    status: int = 200,
    refusal: str = "",
) -> web.Response:
    record = detail.record
    try:
        is_theirs = await _is_theirs(request, record)
    except DeliveryError:
        is_theirs = request[VISITOR].may_act_for(record.owners)
    return await render(
        request,
        "finding.html",
        status=status,
        detail=detail,
        record=record,
        marks=await read(request, views.marks),
        is_theirs=is_theirs,
        typed=typed,
        refusal=refusal,
    )


async def _is_theirs(request: web.Request, record: FindingRecord) -> bool:
    """By the owners as they are now. The stored ones are as old as the last verdict."""
    if request[VISITOR].is_operator:
        return True
    try:
        entity = await asyncio.wait_for(
            look_up(record.entity, {"owners"}, catalogue_for(request), ""), PATIENCE
        )
    except (DeliveryError, TimeoutError):
        raise Unavailable("DataHub cannot say who owns this just now") from None
    return request[VISITOR].may_act_for(entity.values_of("owners"))


async def _owner_or_operator(request: web.Request, record: FindingRecord) -> str:
    who = confirmed_visitor(request).who
    if not await _is_theirs(request, record):
        raise web.HTTPForbidden(text="only an owner of the entity, or an operator, may change its waivers")
    return who


async def waive(request: web.Request) -> web.Response:
    form = await forms.posted(request)
    database = request.app[WORKER].database
    if (detail := await _find(request)) is None:
        return await _gone(request)
    try:
        who = await _owner_or_operator(request, detail.record)
        if not (reason := forms.text(form, "reason")):
            raise InputError("a waiver needs a reason")
        if (until := end_of_waiver(forms.text(form, "until"))) <= database.now():
            raise InputError(f"{form['until']} is in the past")
    except (InputError, ValueError) as error:
        return await _page(request, detail, form, 400, str(error))
    except DeliveryError as error:
        return await _page(request, detail, form, 503, str(error))
    search = Search(ids=[detail.record.id])
    waived = await database.write(partial(findings.waive, search=search, reason=reason, until=until, who=who))
    if not waived:
        notice = Flash("It has closed meanwhile.", is_warning=True)
    elif (in_force := waived[0].waiver) and in_force.by is None:
        notice = Flash(
            f"Yours is noted, but the rule's file waives it for longer: through {in_force.last_day}.", True
        )
    else:
        notice = Flash(f"Waived through {in_force and in_force.last_day}.")
    return await redirect(request, f"/findings/{detail.record.id}", notice)


async def unwaive(request: web.Request) -> web.Response:
    if (detail := await _find(request)) is None:
        return await _gone(request)
    who = await _owner_or_operator(request, detail.record)
    reason = forms.text(await forms.posted(request), "reason")
    take_back = partial(findings.unwaive, search=Search(ids=[detail.record.id]), who=who, reason=reason)
    changed = await request.app[WORKER].database.write(take_back)
    if not changed:
        notice = Flash("Nothing was changed: no person's waiver is on it.", is_warning=True)
    elif in_force := changed[0].waiver:
        notice = Flash(
            f"The waiver is taken back, but the rule's file waives it through {in_force.last_day}.", True
        )
    else:
        notice = Flash("The waiver is taken back.")
    return await redirect(request, f"/findings/{detail.record.id}", notice)
