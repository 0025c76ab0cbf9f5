"""What all pages share: reading the store and rendering a template, both off the worker's loop."""

import asyncio
import re
import secrets
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from aiohttp import web

from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.console.phrasing import TEMPLATES
from mcl_actions.console.visitors import Visitor
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.urn import ui_url
from mcl_actions.delivery.following import WithFollowers
from mcl_actions.errors import Unavailable
from mcl_actions.operations.name_search import NameSearch
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.runtime.program import NAME as BUILT_IN
from mcl_actions.runtime.worker import Worker
from mcl_actions.store import approvals, followers, sessions
from mcl_actions.store.sql import Transaction

WORKER = web.AppKey("worker", Worker)
READERS = web.AppKey("readers", asyncio.Semaphore)
"""The worker shares the threads and connections that read, so slow searches must never take them all."""
NAMES = web.AppKey("names", LiveCatalogue)
"""Shared by all requests, so a name may be a minute old."""
SESSION_COOKIE = "mcl_actions_session"
VISITOR = web.RequestKey("visitor", Visitor)
PATIENCE = 2.0
"""How long a page waits for DataHub."""

Result = TypeVar("Result")

_NOTICE_KEY = re.compile(r"[0-9a-f]{16}")


async def read(request: web.Request, work: Callable[[Transaction], Result]) -> Result:
    async with request.app[READERS]:
        return await request.app[WORKER].database.read(work)


def pipelines_of(request: web.Request) -> dict[str, Pipeline]:
    return {each.name: each for engine in request.app[WORKER].engines for each in engine.program.pipelines}


def catalogue_for(request: web.Request) -> Catalogue:
    """DataHub as it is now, through the worker's own client."""
    worker = request.app[WORKER]
    catalogue = LiveCatalogue(worker.engines[0].gms, time.monotonic).since(float("-inf"))
    return WithFollowers(catalogue, worker.database.batched(followers.of_entities).submit)


def writer_for(request: web.Request) -> Writer:
    return request.app[WORKER].engines[0].destinations.writer


def own_pipelines(request: web.Request) -> list[NativePipeline]:
    """Those that can be explained: the workspace's, and in our own form."""
    pipelines = pipelines_of(request).values()
    return [each for each in pipelines if isinstance(each, NativePipeline) and each.name != BUILT_IN]


def display_names(request: web.Request) -> DisplayNames:
    return DisplayNames(request.app[NAMES].since(float("-inf")), PATIENCE)


def name_search(request: web.Request) -> NameSearch:
    gms = request.app[WORKER].engines[0].gms
    return NameSearch(gms, request.app[NAMES].since(float("-inf")), PATIENCE)


def confirmed_visitor(request: web.Request) -> Visitor:
    """For a decision, which must not rest on groups that they may have left."""
    visitor = request[VISITOR]
    if not visitor.is_confirmed:
        raise Unavailable("DataHub cannot confirm your groups just now, so nothing was changed")
    return visitor


async def render(request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
    worker = request.app[WORKER]
    key = request.query.get("notice", "")
    follows_a_button = status == HTTPStatus.OK and bool(_NOTICE_KEY.fullmatch(key))
    names = display_names(request)
    values |= {
        "notice": None,
        "waiting": 0,
        "follows_a_button": follows_a_button,
        "names": names,
        "page_key": secrets.token_hex(8),
        "pipeline_names": pipelines_of(request),
        "now": worker.database.now(),
        "path": request.path,
        "visitor": request.get(VISITOR),
        "has_session": SESSION_COOKIE in request.cookies,
        "datahub": worker.settings.datahub.ui_url,
        "datahub_page": partial(ui_url, worker.settings.datahub.ui_url),
    }
    if follows_a_button:
        values["notice"] = await worker.database.write(partial(sessions.take_flash, key=key))

    if VISITOR in request and status < HTTPStatus.INTERNAL_SERVER_ERROR:
        count = partial(approvals.count, search=request[VISITOR].waiting_for_them)
        values["waiting"] = await read(request, count)
    page = await names.fill_in_thread(lambda: TEMPLATES.get_template(template).render(values))
    return web.Response(
        body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


async def error_page(request: web.Request, status: int, cause: str) -> web.Response:
    return await render(request, "error.html", status=status, phrase=HTTPStatus(status).phrase, cause=cause)
