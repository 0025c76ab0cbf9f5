"""What people did: on a page, and as CSV."""

from functools import partial

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.export import Sheet, spreadsheet
from mcl_actions.console.pages import iso, read, render
from mcl_actions.store import audit
from mcl_actions.store.sql import Transaction

_PAGE = 50
_COLUMNS = ["at", "who", "operation", "subject", "note"]


async def show(request: web.Request) -> web.Response:
    who, before = forms.text(request.query, "who"), forms.number(request.query, "before")
    found = await read(request, partial(audit.page, who=who, most=_PAGE + 1, before=before))
    return await render(
        request,
        "audit_log.html",
        who=who,
        entries=[entry for _, entry in found[:_PAGE]],
        older=found[_PAGE - 1][0] if len(found) > _PAGE else None,
        is_first_page=before is None,
    )


async def download(request: web.Request) -> web.StreamResponse:
    who = forms.text(request.query, "who")

    def rows(tx: Transaction, most: int, before: int | None) -> Sheet:
        found = audit.page(tx, who=who, most=most, before=before)
        return [(seq, [iso(entry.at), *entry[1:]]) for seq, entry in found]

    return await spreadsheet(request, "audit-log.csv", _COLUMNS, rows)
