"""What people did: on a page, and as CSV."""

from collections.abc import Mapping
from functools import partial

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.export import spreadsheet
from mcl_actions.console.pages import name_search, read, render
from mcl_actions.errors import InputError
from mcl_actions.operations import audit_rows
from mcl_actions.store import audit
from mcl_actions.store.audit import AuditEntry
from mcl_actions.store.sql import Transaction

_PAGE = 50
_FIELDS = ("who", "entity", "pipeline", "action", "since", "until")


async def _search(request: web.Request, terms: Mapping[str, str]) -> tuple[audit.Search, str | None]:
    """And what it may miss."""
    by_name = name_search(request)
    search = await audit_rows.search_for(
        by_name,
        who=terms.get("who"),
        entity=terms.get("entity"),
        pipeline=terms.get("pipeline"),
        action=terms.get("action"),
        since=forms.moment(terms, "since"),
        until=forms.moment(terms, "until"),
    )
    return search, by_name.gap


async def show(request: web.Request) -> web.Response:
    terms = forms.filled_in(request.query, _FIELDS)
    page = partial(render, request, "audit_log.html", terms=terms, operations=audit.OPERATIONS)
    try:
        before = forms.number(request.query, "before")
        search, gap = await _search(request, terms)
    except InputError as error:
        return await page(status=400, refusal=str(error))
    found = await read(request, partial(audit.page, search=search, most=_PAGE + 1, before=before))
    return await page(
        refusal=None,
        gap=gap,
        entries=found[:_PAGE],
        older=found[_PAGE - 1].seq if len(found) > _PAGE else None,
        is_first_page=before is None,
    )


async def download(request: web.Request) -> web.StreamResponse:
    search, gap = await _search(request, forms.filled_in(request.query, _FIELDS))

    def page(tx: Transaction, most: int, before: int | None) -> tuple[list[AuditEntry], int | None]:
        found = audit.page(tx, search, most=most, before=before)
        return found, found[-1].seq if found else None

    return await spreadsheet(request, "audit-log.csv", audit_rows.COLUMNS, page, audit_rows.as_row, gap)
