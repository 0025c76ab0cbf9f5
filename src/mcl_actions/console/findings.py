"""What is wrong: a list of findings, one finding, and waiving it."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import get_args

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.export import Sheet, spreadsheet
from mcl_actions.console.names import PATIENCE, entities_named, names_of
from mcl_actions.console.pages import VISITOR, WORKER, catalogue_for, iso, read, redirect, render
from mcl_actions.errors import DeliveryError, InputError, Unavailable
from mcl_actions.filters.lookups import look_up
from mcl_actions.findings import views
from mcl_actions.store import ids
from mcl_actions.store.findings import findings, rules
from mcl_actions.store.findings.findings import Search
from mcl_actions.store.findings.record import UNCLOSED, FindingRecord, FindingStatus
from mcl_actions.store.sessions import Flash
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.forms import end_of_waiver

_FIELDS = ("mine", "entity", "pipeline", "status", "owner", "domain", "age")
_STATUSES = get_args(FindingStatus)
_PAGE = 50


async def _search(request: web.Request, terms: Mapping[str, str]) -> Search:
    if (status := terms.get("status")) and status not in _STATUSES:
        raise InputError(f"'{status}' is not a status; choose from {', '.join(_STATUSES)}")
    if "mine" in terms and not request[VISITOR].urns:
        raise InputError("you are not signed in as a person, so no finding is yours; search by owner instead")

    async def called(field: str, *types: str) -> list[str]:
        """What was made in DataHub's UI has a random id, so its name must be looked up."""
        if (name := terms.get(field)) is None:
            return []
        found = await entities_named(request, name, *types) or {}
        return [name, *(urn for urn, shown in found.items() if shown.casefold() == name.casefold())]

    owners, domains, named = await asyncio.gather(
        called("owner", "corpuser", "corpGroup"),
        called("domain", "domain"),
        entities_named(request, terms.get("entity", "")),
    )
    now = request.app[WORKER].database.now()
    return Search(
        statuses=[status] if status else UNCLOSED,
        pipeline=terms.get("pipeline"),
        entity=terms.get("entity"),
        or_entities=list(named or ()),
        owners=request[VISITOR].urns if "mine" in terms else owners,
        domains=domains,
        opened_before=now - forms.duration(terms, "age") if "age" in terms else None,
    )


async def show_list(request: web.Request) -> web.Response:
    terms = forms.filled_in(request.query, _FIELDS)
    known = await read(request, partial(rules.load, scope=ids.LIVE))
    names = {each.pipeline for each in known if each.state != "removed"} | {terms.get("pipeline", "")}
    page = partial(
        render, request, "findings.html", terms=terms, rules=sorted(names - {""}), statuses=_STATUSES
    )
    try:
        search, skip = await _search(request, terms), forms.number(request.query, "skip") or 0
    except InputError as error:
        return await page(status=400, refusal=str(error))
    records, counts = await read(
        request, partial(findings.page_and_count, search=search, most=_PAGE, skip=skip)
    )
    by_rule, by_status = Counter[str](), Counter[str]()
    for (rule, status), count in counts.items():
        by_rule[rule] += count
        by_status[status] += count
    return await page(
        refusal=None,
        records=records,
        names=await names_of(request, (urn for each in records for urn in (*each.owners[:3], *each.domain))),
        by_rule=by_rule.most_common(),
        by_status=[(status, by_status[status]) for status in _STATUSES if by_status[status]],
        total=by_rule.total(),
        skip=skip,
        page_size=_PAGE,
    )


async def download(request: web.Request) -> web.StreamResponse:
    search = await _search(request, forms.filled_in(request.query, _FIELDS))
    chosen = await read(request, partial(findings.ids_of, search=search))
    ui_url = request.app[WORKER].settings.datahub.ui_url

    def rows(tx: Transaction, most: int, start: int | None) -> Sheet:
        start = start or 0
        some = chosen[start : start + most]
        records = findings.page(tx, Search(ids=some)) if some else []
        return [(start + most, views.as_row(each, ui_url)) for each in records]

    return await spreadsheet(request, "findings.csv", views.COLUMNS, rows)


async def _find(request: web.Request) -> views.FindingDetail:
    detail = await read(request, lambda tx: views.detail(tx, request.match_info["id"]))
    if detail is None:
        raise web.HTTPNotFound(
            text="there is no such finding; it may have closed longer ago than `keep_history`"
        )
    return detail


async def show(request: web.Request) -> web.Response:
    return await _page(request, await _find(request), {})


async def _page(
    request: web.Request,
    detail: views.FindingDetail,
    typed: Mapping[str, str],
    status: int = 200,
    refusal: str = "",
) -> web.Response:
    record = detail.record
    try:
        may_waive = record.status != "closed" and await _is_theirs(request, record)
    except DeliveryError:
        may_waive = request[VISITOR].may_act_for(record.owners)
    return await render(
        request,
        "finding.html",
        status=status,
        detail=detail,
        record=record,
        names=await names_of(request, [record.entity, *record.owners, *record.domain]),
        may_waive=may_waive,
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
    except TimeoutError:
        raise Unavailable("DataHub is slow") from None
    return request[VISITOR].may_act_for(entity.values_of("owners"))


async def waive(request: web.Request) -> web.Response:
    form, detail, database = await forms.posted(request), await _find(request), request.app[WORKER].database
    try:
        if not await _is_theirs(request, detail.record):
            raise web.HTTPForbidden(
                text="only an owner of the entity, or an operator, may waive its findings"
            )
        if not (reason := forms.text(form, "reason")):
            raise InputError("a waiver needs a reason")
        if (until := end_of_waiver(forms.text(form, "until"))) <= database.now():
            raise InputError(f"{form['until']} is in the past")
    except (InputError, ValueError) as error:
        return await _page(request, detail, form, 400, str(error))
    except DeliveryError:
        return await _page(request, detail, form, 503, "DataHub cannot say who owns this just now")
    search, who = Search(ids=[detail.record.id]), request[VISITOR].who
    count = await database.write(partial(findings.waive, search=search, reason=reason, until=until, who=who))
    done = (
        Flash(f"Waived through {iso(until - 1)[:10]}.") if count else Flash("It has closed meanwhile.", True)
    )
    return await redirect(request, f"/findings/{detail.record.id}", done)
