"""CSV for auditors."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from aiohttp import web

from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.console.pages import display_names, read
from mcl_actions.documents.spreadsheet import BYTE_ORDER_MARK, csv_lines
from mcl_actions.errors import Unavailable
from mcl_actions.store.database import StoreUnavailable
from mcl_actions.store.sql import Transaction

Item = TypeVar("Item")

_PAGE = 500


async def spreadsheet(
    request: web.Request,
    name: str,
    columns: Sequence[str],
    page: Callable[[Transaction, int, int | None], tuple[Sequence[Item], int | None]],
    as_row: Callable[[Item, DisplayNames], Sequence[str]],
    gap: str | None,
) -> web.StreamResponse:
    """`page` is given how many to read and where the last one ended. It gives them, and where it ends.

    A file has no place for a warning, so the name of one from a search with a `gap` says that it is partial.
    """
    names = display_names(request)

    async def next_page(after: int | None) -> tuple[bytes, int | None]:
        items, end = await read(request, lambda tx: page(tx, _PAGE, after))
        return await names.fill_in_thread(lambda: csv_lines(as_row(item, names) for item in items)), end

    lines, end = await next_page(None)
    if gap and not lines:
        raise Unavailable(f"nothing was exported, because it cannot be told what matches: {gap}")
    if gap:
        name = f"INCOMPLETE-{name}"
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/csv; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{name}"',
        }
    )
    await response.prepare(request)
    try:
        await response.write(BYTE_ORDER_MARK + csv_lines([columns]) + lines)
        while end is not None:
            lines, end = await next_page(end)
            await response.write(lines)
    except (StoreUnavailable, ConnectionError):
        # Broken off rather than ended, so that nobody takes a part for the whole.
        if request.transport:
            request.transport.abort()
    return response
