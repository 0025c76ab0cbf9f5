"""What is wrong: the list of findings, and its export."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.export import spreadsheet
from mcl_actions.console.pages import VISITOR, WORKER, name_search, read, render
from mcl_actions.console.phrasing import FINDING_ID
from mcl_actions.console.score import grouping_of, why_partial
from mcl_actions.errors import InputError
from mcl_actions.filters.entity import SEVERITIES
from mcl_actions.findings import views
from mcl_actions.store import ids
from mcl_actions.store.findings import findings, rules
from mcl_actions.store.findings.findings import Scored, Search
from mcl_actions.store.findings.record import UNCLOSED, FindingRecord, FindingStatus
from mcl_actions.store.sql import Transaction

_FIELDS = (
    "mine",
    "entity",
    "pipeline",
    "status",
    "severity",
    "owner",
    "domain",
    "age",
    "scored",
    "by",
    "group",
)
_STATUSES: dict[str, Sequence[str]] = {
    **{status: [status] for status in get_args(FindingStatus)},
    "failing": ["pending", "open"],
}
_PAGE = 50


async def _search(request: web.Request, terms: Mapping[str, str]) -> tuple[Search, str | None]:
    """And what it may miss."""
    visitor = request[VISITOR]
    status = forms.one_of(terms, "status", _STATUSES)
    severity = forms.one_of(terms, "severity", SEVERITIES)
    if "mine" in terms and not visitor.urns:
        raise InputError("you are not signed in as a person, so no finding is yours; search by owner instead")
    now = request.app[WORKER].database.now()
    by_name = name_search(request)
    owners, domains, named = await asyncio.gather(
        by_name.owners(terms.get("owner")),
        by_name.domains(terms.get("domain")),
        by_name.entities(terms.get("entity")),
    )
    search = Search(
        statuses=_STATUSES[status] if status else UNCLOSED,
        severities=[severity] if severity else (),
        pipeline=terms.get("pipeline"),
        entity=terms.get("entity"),
        or_entities=list(named),
        owners=visitor.urns if "mine" in terms else owners,
        domains=domains,
        opened_before=now - forms.duration(terms, "age") if "age" in terms else None,
    )
    if "scored" in terms:
        field, group = grouping_of(terms)
        search = replace(search, scored=Scored(field, group))
    return search, by_name.gap or (visitor.doubt if "mine" in terms else None)


async def show(request: web.Request) -> web.Response:
    terms = forms.filled_in(request.query, _FIELDS)
    typed = terms.get("entity", "").lstrip("'")  # An export has an apostrophe before an id.
    if FINDING_ID.fullmatch(typed):
        by_id = await read(request, partial(findings.by_id, finding_ids=[typed]))
        if by_id:
            raise web.HTTPSeeOther(f"/findings/{typed}")
    known = await read(request, partial(rules.load, scope=ids.LIVE))
    names = {each.pipeline for each in known if each.state != "removed"} | {terms.get("pipeline", "")}
    page = partial(
        render,
        request,
        "findings.html",
        terms=terms,
        rules=sorted(names - {""}),
        statuses=_STATUSES,
        severities=SEVERITIES,
    )
    try:
        search, gap = await _search(request, terms)
        skip = forms.number(request.query, "skip") or 0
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
        gap=gap or why_partial(request, known, terms.get("pipeline")),
        records=records,
        marks=views.marks_of(known),
        by_rule=by_rule.most_common(),
        by_status=[(status, by_status[status]) for status in _STATUSES if by_status[status]],
        total=by_rule.total(),
        skip=skip,
        page_size=_PAGE,
    )


async def download(request: web.Request) -> web.StreamResponse:
    search, gap = await _search(request, forms.filled_in(request.query, _FIELDS))
    chosen = await read(request, partial(findings.ids_of, search=search))
    ui_url = request.app[WORKER].settings.datahub.ui_url
    as_row = partial(views.as_row, ui_url=ui_url, marks=await read(request, views.marks))

    def page(tx: Transaction, most: int, start: int | None) -> tuple[list[FindingRecord], int | None]:
        start = start or 0
        some = chosen[start : start + most]
        return (findings.page(tx, Search(ids=some)), start + most) if some else ([], None)

    return await spreadsheet(request, "findings.csv", views.COLUMNS, page, as_row, gap)
