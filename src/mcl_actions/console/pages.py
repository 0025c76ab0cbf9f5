"""What all pages share: reading the store and rendering a template, both off the worker's loop."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import jinja2
import orjson
from aiohttp import web

from mcl_actions.actions.writes.write import describe_write
from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.wording import describe, short_name
from mcl_actions.console.visitors import Visitor
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.urn import Urn, ui_url
from mcl_actions.documents.phrases import counted
from mcl_actions.durations import format_duration, format_time
from mcl_actions.findings.views import age_of, problems_of
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.runtime.undecodable import UNDECODABLE
from mcl_actions.runtime.worker import Worker
from mcl_actions.store import sessions
from mcl_actions.store.history import ExecutionRecord
from mcl_actions.store.sessions import Flash
from mcl_actions.store.sql import Transaction

WORKER = web.AppKey("worker", Worker)
READERS = web.AppKey("readers", asyncio.Semaphore)
"""The worker shares the threads and connections that read, so slow searches must never take them all."""
SESSION_COOKIE = "mcl_actions_session"
VISITOR = web.RequestKey("visitor", Visitor)
EXECUTION_ID = re.compile(r"[0-9a-f]{27}-[0-9a-f]{12}(-s?[0-9]+-[0-9]+)?")
"""Or that of one of its effects."""

Result = TypeVar("Result")

_LONGEST_SHOWN = 20_000
_URN = re.compile(r"urn:li:\w+:(\(.*\)|\S+)")
_NOTICE_KEY = re.compile(r"[0-9a-f]{16}")


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def iso(seconds: float | None) -> str:
    return format_time(seconds) or ""


def in_words(change: Change) -> str:
    if change.kind == UNDECODABLE:
        return "Read at " + ", ".join(f"{name} {value}" for name, value in change.place.items())
    return describe(change) if change.kind in KINDS else change.kind


def subject_of(entry: ExecutionRecord) -> str:
    if entry.digest is not None:
        by, value = entry.digest["by"], entry.digest["value"]
        return f"Digest for {short_name(value) if value else f'no {by}'}" if by else "Digest"
    if entry.pipeline == UNDECODABLE:
        return "A message that could not be decoded"
    return short_name(entry.entity) or "An event"


def _page_of(subject: str, operation: str) -> str | None:
    """For a subject of the audit log."""
    if operation in ("waive", "close"):
        return f"/findings/{subject}"
    return f"/executions/{subject}" if EXECUTION_ID.fullmatch(subject) else None


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON, cut to what a page can carry."""
    text = value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    cut = len(text) - _LONGEST_SHOWN
    return f"{text[:_LONGEST_SHOWN]}\n… and {counted(cut, 'more character')}" if cut > 0 else text


def _in_brief(value: object) -> str:
    """For people who do not read JSON: lists and maps in words, and a URN by its name."""
    if isinstance(value, list):
        return as_text(", ".join(map(_in_brief, value)))
    if isinstance(value, dict):
        return as_text(", ".join(f"{key}: {_in_brief(item)}" for key, item in value.items()))
    return short_name(value) if isinstance(value, str) and _URN.fullmatch(value) else as_text(value)


def _relative(seconds: float, now: float) -> str:
    if abs(now - seconds) < 60:
        return "just now" if seconds <= now else f"in {seconds - now:.0f}s"
    span = format_duration(abs(now - seconds))
    rounded = f"{float(span[:-1]):.0f}{span[-1]}"
    return f"{rounded} ago" if seconds < now else f"in {rounded}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mcl_actions.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(link=link)
_TEMPLATES.filters.update(
    age=age_of,
    as_text=as_text,
    counted=counted,
    duration=format_duration,
    in_brief=_in_brief,
    in_words=in_words,
    iso=iso,
    name=short_name,
    number="{:,}".format,
    page_of=_page_of,
    # Rounded down, so that 100% means that nothing fails.
    percent=lambda counts: "n/a" if counts.percent is None else f"{counts.percent * 10 // 1 / 10:.1f}%",
    problems=problems_of,
    relative=_relative,
    segment=partial(quote, safe="", errors="replace"),
    subject=subject_of,
    urn=Urn.lenient,
    utc=lambda seconds: iso(seconds).replace("T", " ").removesuffix("Z"),
    write_in_words=lambda entry: _URN.sub(lambda urn: short_name(urn[0]), describe_write(entry)),
)


async def read(request: web.Request, work: Callable[[Transaction], Result]) -> Result:
    async with request.app[READERS]:
        return await request.app[WORKER].database.read(work)


def pipelines_of(request: web.Request) -> dict[str, Pipeline]:
    return {each.name: each for engine in request.app[WORKER].engines for each in engine.program.pipelines}


def catalogue_for(request: web.Request) -> Catalogue:
    """DataHub as it is now, through the worker's own client."""
    return LiveCatalogue(request.app[WORKER].engines[0].gms, time.monotonic).since(float("-inf"))


async def redirect(request: web.Request, target: str, notice: Flash) -> web.Response:
    """The page shows the notice once. It is kept in the store, so no link can put its own words there."""
    key = await request.app[WORKER].database.write(partial(sessions.leave_flash, flash=notice))
    return web.Response(
        status=303, headers={"Location": f"{target}{'&' if '?' in target else '?'}notice={key}"}
    )


async def render(request: web.Request, template: str, *, status: int = 200, **values: Any) -> web.Response:
    worker, key = request.app[WORKER], request.query.get("notice", "")
    has_notice = status == HTTPStatus.OK and _NOTICE_KEY.fullmatch(key)
    values |= {
        "notice": await worker.database.write(partial(sessions.take_flash, key=key)) if has_notice else None,
        "pipeline_names": pipelines_of(request),
        "now": worker.database.now(),
        "path": request.path,
        "visitor": request.get(VISITOR),
        "has_session": SESSION_COOKIE in request.cookies,
        "datahub": worker.settings.datahub.ui_url,
        "datahub_page": partial(ui_url, worker.settings.datahub.ui_url),
    }
    page = await asyncio.to_thread(lambda: _TEMPLATES.get_template(template).render(values))
    return web.Response(
        body=page.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
    )


async def error_page(request: web.Request, status: int, cause: str) -> web.Response:
    return await render(request, "error.html", status=status, phrase=HTTPStatus(status).phrase, cause=cause)
