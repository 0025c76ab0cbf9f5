"""What holds for every button: it acts once, and for the person to whom it was shown."""

import asyncio
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from cachetools import TTLCache

from mcl_actions.console import forms
from mcl_actions.console.pages import VISITOR, WORKER
from mcl_actions.datahub.ledger import id_from
from mcl_actions.store import sessions
from mcl_actions.store.sessions import Flash

_OUTCOME = web.ResponseKey("outcome", tuple[str, Flash])
_DOUBLE_CLICK_SECONDS = 10.0


async def redirect(request: web.Request, target: str, notice: Flash) -> web.Response:
    """The page shows the notice once. It is kept in the store, so no link can put its own words there."""
    key = await request.app[WORKER].database.write(partial(sessions.leave_flash, flash=notice))
    location = f"{target}{'&' if '?' in target else '?'}notice={key}"
    response = web.Response(status=303, headers={"Location": location})
    response[_OUTCOME] = target, notice
    return response


def pressed_once() -> Middleware:
    """For the forms that carry the `stamp` of their page. A script's have none."""
    presses: TTLCache[str, asyncio.Future[web.StreamResponse]] = TTLCache(1000, _DOUBLE_CLICK_SECONDS)

    @web.middleware
    async def press(request: web.Request, handler: Handler) -> web.StreamResponse:
        form = await forms.posted(request) if request.method == "POST" and VISITOR in request else {}
        if "shown_to" not in form:
            return await handler(request)
        if form["shown_to"] != request[VISITOR].who:
            raise web.HTTPConflict(text="that form was shown to someone else, so nothing was changed")

        # A browser shows only the answer to the second click, so that gets the first one's.
        key = id_from(request.path, form)
        if key in presses:
            first = await asyncio.shield(presses[key])
            if _OUTCOME in first:
                return await redirect(request, *first[_OUTCOME])
        presses[key] = asyncio.ensure_future(handler(request))
        return await asyncio.shield(presses[key])

    return press
