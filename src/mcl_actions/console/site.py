"""Adds the console to a worker's HTTP server."""

import asyncio
import logging
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from mcl_actions.console import (
    approvals,
    audit_log,
    entity,
    execution,
    finding,
    findings,
    following,
    history,
    history_export,
    muting,
    overview,
    pipeline,
    playground,
    score,
    undoing,
)
from mcl_actions.console.access import Access
from mcl_actions.console.buttons import pressed_once
from mcl_actions.console.pages import NAMES, READERS, VISITOR, WORKER, error_page
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.errors import DeliveryError, InputError
from mcl_actions.runtime.worker import Worker
from mcl_actions.secrets import redact
from mcl_actions.store import ids

_MOST_READERS = 2
_ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


def add_console(worker: Worker) -> None:
    """Call before `worker.run`. The routes that the worker already has stay open to all."""
    try:
        access = Access(worker)
    except InputError as error:
        if any(engine.scope == ids.LIVE for engine in worker.engines):
            raise
        # The official framework's deployments open this port for their metrics, and know of no token.
        log.warning("only health and metrics are served: %s", error)
        return
    site = worker.site
    site[WORKER], site[READERS] = worker, asyncio.Semaphore(_MOST_READERS)
    site[NAMES] = LiveCatalogue(worker.engines[0].gms)
    site.add_routes([_asset(name, kind) for name, kind in _ASSETS.items()])
    open_to_all = {route.handler for route in site.router.routes()}
    for_viewers = [
        web.get("/", overview.show),
        web.get("/executions", history.show),
        web.get("/executions.csv", history_export.download, allow_head=False),
        web.get("/executions/{id}", execution.show),
        web.get("/executions/{id}/event", execution.download_event),
        web.get("/findings", findings.show),
        web.get("/findings.csv", findings.download, allow_head=False),
        web.get("/findings/{id}", finding.show),
        web.post("/findings/{id}/waive", finding.waive),
        web.post("/findings/{id}/unwaive", finding.unwaive),
        web.get("/following", following.show),
        web.post("/following", following.change),
        web.get("/score", score.show),
        web.get("/entity", entity.EntityPage().show, allow_head=False),
        web.get("/pipelines/{name}", pipeline.show),
        web.get("/approvals", approvals.show),
        web.post("/approvals", approvals.decide),
        web.get("/audit", audit_log.show),
        web.get("/audit.csv", audit_log.download, allow_head=False),
    ]
    for_operators = [
        web.post("/executions", history.operate_on_search),
        web.post("/executions/{id}", history.operate_on_one),
        web.post("/mutes", muting.mute),
        web.post("/mutes/lift", muting.lift),
        web.get("/undo", undoing.show),
        web.post("/undo", undoing.undo),
        # It reads DataHub with the worker's token, which may see more than a viewer's own.
        *playground.Playground().routes(),
    ]
    site.add_routes([*for_viewers, *for_operators, *access.routes()])
    guard = access.guard(open_to_all, [each.handler for each in for_viewers])
    site.middlewares.extend([_explain_errors, guard, pressed_once()])
    site.on_response_prepare.append(_add_headers)


def _asset(name: str, content_type: str) -> web.RouteDef:
    body = files("mcl_actions.console").joinpath("static", name).read_bytes()

    async def serve(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return web.get(f"/static/{name}", serve)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return await error_page(request, 400, str(error))
    except DeliveryError as error:
        # The cause may name a file or a host, which is not for someone who has not signed in.
        return await error_page(request, 503, redact(str(error)) if VISITOR in request else "try again soon")
    except web.HTTPError as error:
        text = error.text or ""
        page = await error_page(request, error.status, "" if text.startswith(str(error.status)) else text)
        page.headers.update(
            {name: error.headers[name] for name in ("Allow", "Retry-After") if name in error.headers}
        )
        return page
