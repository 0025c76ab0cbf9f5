"""CSV for auditors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import orjson
from aiohttp import web

from mcl_actions.console.history import search_of, search_terms
from mcl_actions.console.pages import in_words, iso, read
from mcl_actions.documents.spreadsheet import BYTE_ORDER_MARK, csv_lines
from mcl_actions.store import audit, history
from mcl_actions.store.database import StoreUnavailable
from mcl_actions.store.history import EffectRecord, ExecutionRecord
from mcl_actions.store.sql import Transaction

_PAGE = 500
_COLUMNS = [
    "id",
    "created_at",
    "finished_at",
    "pipeline",
    "status",
    "dry_run",
    "entity",
    "digest",
    "reason",
    "changes",
    "effects",
    "replies",
    "by_hand",
]


Sheet = list[tuple[int, list[str]]]
"""Rows, each with the number after which the next page starts."""


async def spreadsheet(
    request: web.Request,
    name: str,
    columns: Sequence[str],
    rows: Callable[[Transaction, int, int | None], Sheet],
) -> web.StreamResponse:
    """`rows` is given how many to read, and the number of the last so far."""

    def next_page(tx: Transaction, before: int | None) -> tuple[bytes, int | None]:
        page = rows(tx, _PAGE, before)
        return csv_lines(cells for _, cells in page), page[-1][0] if page else None

    lines, before = await read(request, partial(next_page, before=None))
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/csv; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{name}"',
        }
    )
    await response.prepare(request)
    try:
        await response.write(BYTE_ORDER_MARK + csv_lines([columns]) + lines)
        while before is not None:
            lines, before = await read(request, partial(next_page, before=before))
            await response.write(lines)
    except (StoreUnavailable, ConnectionError):
        # Broken off rather than ended, so that nobody takes a part for the whole.
        if request.transport:
            request.transport.abort()
    return response


async def download(request: web.Request) -> web.StreamResponse:
    search, _ = await search_of(request, search_terms(request.query))

    def rows(tx: Transaction, most: int, before: int | None) -> Sheet:
        entries = history.page(tx, search, most=most, before=before)
        effects, by_hand = history.effects_of(tx, entries), defaultdict(list)
        for each in audit.entries_on(tx, *(entry.id for entry in entries)):
            by_hand[each.subject].append(f"{each.operation} by {each.who} at {iso(each.at)}")
        return [(each.seq, [*_row(each, effects[each.seq]), "\n".join(by_hand[each.id])]) for each in entries]

    return await spreadsheet(request, "executions.csv", _COLUMNS, rows)


def _row(entry: ExecutionRecord, effects: Sequence[EffectRecord]) -> list[str]:
    return [
        *(entry.id, iso(entry.created_at), iso(entry.finished_at), entry.pipeline, entry.status),
        "yes" if entry.dry_run else "no",
        entry.entity,
        (entry.digest["value"] or "all") if entry.digest else "",
        entry.reason or "",
        "\n".join(map(in_words, entry.changes)),
        "\n".join(f"{each.action} {each.status} {orjson.dumps(each.summary).decode()}" for each in effects),
        "\n".join(f"{each.action}: {each.replies[-1]['reply']}" for each in effects if each.replies),
    ]
