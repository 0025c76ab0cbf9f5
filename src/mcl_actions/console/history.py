"""The History page: searching executions, and the buttons that retry, release or discard them."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from aiohttp import web

from mcl_actions.batching import chunks
from mcl_actions.console import forms
from mcl_actions.console.names import entities_named
from mcl_actions.console.pages import (
    EXECUTION_ID,
    VISITOR,
    WORKER,
    link,
    pipelines_of,
    read,
    redirect,
    render,
)
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import InputError
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import history, ids
from mcl_actions.store.history import ExecutionRecord
from mcl_actions.store.operations import OPERATIONS, Revision, retry
from mcl_actions.store.sessions import Flash
from mcl_actions.store.states import Status

_AT_A_TIME = 500
_FIELDS = ("entity", "pipeline", "status", "since", "until", "digest")
_PAGE = 50
_MOST_COUNTED = 10_000
_OUTCOMES = {"retry": "will be tried again", "release": "released", "discard": "discarded"}
_WHY_LEFT = "had moved on, or its event has been erased"

log = logging.getLogger(__name__)


def search_terms(fields: Mapping[str, str]) -> dict[str, str]:
    return forms.filled_in(fields, _FIELDS)


async def search_of(
    request: web.Request, terms: Mapping[str, str]
) -> tuple[history.Search, dict[str, str] | None]:
    """The search, and what `entities_named` gave for it: an entity may go by the name that DataHub shows."""
    status = terms.get("status", "").lower()
    if status and status not in set(Status):
        raise InputError(f"'{status}' is not a status; choose from {', '.join(Status)}")
    search = history.Search(
        statuses=[Status(status)] if status else [],
        pipeline=terms.get("pipeline"),
        entity=terms.get("entity"),
        since=forms.moment(terms, "since"),
        until=forms.moment(terms, "until"),
        digest=forms.number(terms, "digest"),
    )
    named = await entities_named(request, terms.get("entity", ""))
    return replace(search, or_entities=list(named or ())), named


async def show(request: web.Request) -> web.Response:
    terms = search_terms(request.query)
    if EXECUTION_ID.fullmatch(terms.get("entity", "")):
        raise web.HTTPSeeOther(f"/executions/{terms['entity']}")
    names = {*pipelines_of(request), *filter(None, [terms.get("pipeline")])}
    page = partial(render, request, "listing.html", terms=terms, pipelines=sorted(names), statuses=Status)
    try:
        (search, named), before = await search_of(request, terms), forms.number(request.query, "before")
    except InputError as error:
        return await page(status=400, refusal=str(error))
    entries = await read(request, partial(history.page, search=search, most=_PAGE + 1, before=before))
    may_operate = entries and before is None and request[VISITOR].is_operator
    operations = [name for status in search.statuses for name in operations_for(status) if may_operate]
    total = len(entries)
    if operations and total > _PAGE:
        total = (await read(request, lambda tx: history.count(tx, search, most=_MOST_COUNTED + 1))).total()
    return await page(
        refusal=None,
        named=named,
        entries=entries[:_PAGE],
        older=entries[_PAGE - 1].seq if len(entries) > _PAGE else None,
        is_first_page=before is None,
        operations=operations,
        total=f"{total:,}" if total <= _MOST_COUNTED else f"of over {_MOST_COUNTED:,}",
        is_outdated=any(newer_version(request, entry) for entry in entries),
    )


def operations_for(status: Status) -> list[str]:
    return [name for name, (_, statuses) in OPERATIONS.items() if status in statuses]


def newer_version(request: web.Request, entry: ExecutionRecord) -> Pipeline | None:
    """The execution's pipeline, if it has been edited since."""
    current = pipelines_of(request).get(entry.pipeline) if ids.live_scope(entry.scope) == ids.LIVE else None
    if current is None or current.tracking:  # A finding's steps follow its rule by themselves.
        return None
    return current if current.revision != entry.revision else None


async def operate_on_one(request: web.Request) -> web.Response:
    form, execution_id = await forms.posted(request), request.match_info["id"]
    seqs = await read(request, partial(history.sequences, search=history.Search(ids=[execution_id])))
    if not seqs:
        raise web.HTTPNotFound(text="there is no such execution")
    return await redirect(request, f"/executions/{execution_id}", await _operate(request, form, seqs))


async def operate_on_search(request: web.Request) -> web.Response:
    """On all that a search found when its page was shown, and on nothing that has come in since."""
    form = await forms.posted(request)
    terms, newest = search_terms(form), forms.number(form, "newest")
    if "status" not in terms or newest is None:
        raise InputError("search for one status first")
    search, _ = await search_of(request, terms)
    found = await read(request, partial(history.sequences, search=search))
    notice = await _operate(request, form, [seq for seq in found if seq <= newest])
    return await redirect(request, link("/executions", **terms), notice)


async def _operate(request: web.Request, form: Mapping[str, str], seqs: Sequence[int]) -> Flash:
    name = form.get("operation")
    if name not in OPERATIONS:
        raise InputError(f"`operation` is one of {', '.join(OPERATIONS)}")
    worker, who, total = request.app[WORKER], request[VISITOR].who, 0
    operation, why_left = OPERATIONS[name].apply, _WHY_LEFT
    if name == "retry" and form.get("version") == "current":
        current = [
            Revision(each.name, each.revision, each.definition, [step.name for step in each.steps])
            for each in pipelines_of(request).values()
            if not each.tracking
        ]
        operation = partial(retry, current=current)
        why_left = "had moved on, or had done a step that the current version has moved or dropped"
    for chunk in chunks(seqs, _AT_A_TIME):
        total += await worker.database.write(partial(operation, seqs=chunk, who=who))
        for engine in worker.engines:
            engine.scheduler.wake()
        await asyncio.sleep(0.01)  # SQLite writes on the loop, so let intake and delivery in between.
    done = f"{counted(total, 'execution')} {_OUTCOMES[name]}"
    log.info("%s by %s", done, who)
    if not total:
        return Flash(f"Nothing was changed: the work {why_left}.", is_warning=True)
    left = len(seqs) - total
    return Flash(f"{done}. The other {left:,} {why_left}." if left else f"{done}.", is_warning=left > 0)
