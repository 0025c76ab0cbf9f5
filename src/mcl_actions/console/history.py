"""The History page: searching executions, and the buttons that retry, release or discard them."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from aiohttp import web

from mcl_actions.batching import chunks
from mcl_actions.console import forms
from mcl_actions.console.buttons import redirect
from mcl_actions.console.pages import VISITOR, WORKER, name_search, pipelines_of, read, render
from mcl_actions.console.phrasing import EXECUTION_ID, link
from mcl_actions.documents.phrases import counted
from mcl_actions.errors import InputError
from mcl_actions.operations.retrying import retry_with_files
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import history, ids
from mcl_actions.store.history import ExecutionRecord
from mcl_actions.store.operations import OPERATIONS, Revision, retry
from mcl_actions.store.sessions import Flash
from mcl_actions.store.states import UNFINISHED, Status
from mcl_actions.workspace.definition import files_in

_AT_A_TIME = 500
_FIELDS = ("entity", "pipeline", "status", "since", "until", "digest")
_PAGE = 50
_MOST_COUNTED = 10_000
_OUTCOMES = {"retry": "will be tried again", "release": "released", "discard": "discarded"}
_WHY_LEFT = "had moved on, or its event has been erased"

log = logging.getLogger(__name__)


def search_terms(fields: Mapping[str, str]) -> dict[str, str]:
    return forms.filled_in(fields, _FIELDS)


class Searched(NamedTuple):
    search: history.Search
    named: dict[str, str]
    """The entities whose names in DataHub hold what was typed."""
    gap: str | None


async def search_of(request: web.Request, terms: Mapping[str, str]) -> Searched:
    status = forms.one_of(terms, "status", list(Status))
    search = history.Search(
        statuses=[Status(status)] if status else [],
        pipeline=terms.get("pipeline"),
        entity=terms.get("entity"),
        since=forms.moment(terms, "since"),
        until=forms.moment(terms, "until"),
        digest=forms.number(terms, "digest"),
    )
    by_name = name_search(request)
    named = await by_name.entities(terms.get("entity"))
    return Searched(replace(search, or_entities=list(named)), named, by_name.gap)


async def show(request: web.Request) -> web.Response:
    terms = search_terms(request.query)
    if EXECUTION_ID.fullmatch(terms.get("entity", "")):
        raise web.HTTPSeeOther(f"/executions/{terms['entity']}")
    names = {*pipelines_of(request), *filter(None, [terms.get("pipeline")])}
    page = partial(render, request, "listing.html", terms=terms, pipelines=sorted(names), statuses=Status)
    try:
        search, named, gap = await search_of(request, terms)
        before = forms.number(request.query, "before")
    except InputError as error:
        return await page(status=400, refusal=str(error))
    entries = await read(request, partial(history.page, search=search, most=_PAGE + 1, before=before))
    operations = operations_for(Status(terms["status"].lower())) if entries and "status" in terms else []
    found = []
    if operations and before is None and request[VISITOR].is_operator:
        found = await read(request, partial(history.versions, search=search, most=_MOST_COUNTED + 1))
    return await page(
        refusal=None,
        named=named,
        gap=gap,
        entries=entries[:_PAGE],
        older=entries[_PAGE - 1].seq if len(entries) > _PAGE else None,
        is_first_page=before is None,
        operations=operations,
        bulk=_bulk(request, found) if found else None,
    )


class _Bulk(NamedTuple):
    """What the buttons of a search would act on."""

    total: str
    fields: dict[str, object]
    outdated: int


def _bulk(request: web.Request, found: Sequence[history.Version]) -> _Bulk:
    """A button that names a number carries exactly those. With too many for that, it carries the newest."""
    pipelines = pipelines_of(request)
    outdated = sum(is_outdated(pipelines, each) for each in found)
    if len(found) > _MOST_COUNTED:
        return _Bulk(f"of over {_MOST_COUNTED:,}", {"newest": found[0].seq}, outdated)
    return _Bulk(f"{len(found):,}", {"shown": " ".join(str(each.seq) for each in found)}, outdated)


def operations_for(status: Status) -> list[str]:
    return [name for name, (_, statuses) in OPERATIONS.items() if status in statuses]


def is_outdated(pipelines: Mapping[str, Pipeline], entry: ExecutionRecord | history.Version) -> bool:
    """Whether its pipeline has been edited since. A finding's steps follow its rule by themselves."""
    current = pipelines.get(entry.pipeline) if ids.live_scope(entry.scope) == ids.LIVE else None
    return current is not None and not current.tracking and current.revision != entry.revision


async def operate_on_one(request: web.Request) -> web.Response:
    form = await forms.posted(request)
    search = history.Search(ids=[request.match_info["id"]])
    found = await read(request, partial(history.page, search=search, most=1))
    if not found:
        raise web.HTTPNotFound(text="there is no such execution")
    entry = found[0]
    shown_as = form.get("status", entry.status)
    is_as_shown = shown_as == entry.status or {shown_as, entry.status} <= set(UNFINISHED)
    if is_as_shown:
        notice = await _operate(request, form, [entry.seq])
    else:
        notice = Flash(f"Nothing was changed: meanwhile it has become {entry.status}.", is_warning=True)
    return await redirect(request, f"/executions/{entry.id}", notice)


async def operate_on_search(request: web.Request) -> web.Response:
    """On all that a search found when its page was shown, and on nothing that has joined it since."""
    form = await forms.posted(request)
    terms = search_terms(form)
    newest = forms.number(form, "newest")
    shown = set(form.get("shown", "").split())
    if "status" not in terms or (newest is None and not shown):
        raise InputError("search for one status first")
    # Those that were shown are known without asking DataHub for names again.
    searched = await search_of(request, {"status": terms["status"]} if shown else terms)
    found = await read(request, partial(history.sequences, search=searched.search))
    chosen = [seq for seq in found if (str(seq) in shown if newest is None else seq <= newest)]
    notice = await _operate(request, form, chosen, len(shown))
    return await redirect(request, link("/executions", **terms), notice)


async def _operate(
    request: web.Request, form: Mapping[str, str], seqs: Sequence[int], shown: int = 0
) -> Flash:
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
    elif name == "retry":
        files = {
            name: text
            for each in pipelines_of(request).values()
            for name, text in files_in(each.definition).items()
        }
        operation = partial(retry_with_files, files=files)
    for chunk in chunks(seqs, _AT_A_TIME):
        total += await worker.database.write(partial(operation, seqs=chunk, who=who))
        for engine in worker.engines:
            engine.scheduler.wake()
        await asyncio.sleep(0.01)  # SQLite writes on the loop, so let intake and delivery in between.
    done = f"{counted(total, 'execution')} {_OUTCOMES[name]}"
    log.info("%s by %s", done, who)
    if not total:
        return Flash(f"Nothing was changed: the work {why_left}.", is_warning=True)
    caveats = []
    if left := max(shown, len(seqs)) - total:
        caveats.append(f"The other {left:,} {why_left}.")
    if name == "retry":
        caveats += await _on_old_versions(request, seqs)
    return Flash(" ".join([f"{done}.", *caveats]), is_warning=bool(caveats))


async def _on_old_versions(request: web.Request, seqs: Sequence[int]) -> list[str]:
    pipelines = pipelines_of(request)
    search = history.Search(seqs=seqs, statuses=UNFINISHED)
    found = await read(request, partial(history.versions, search=search))
    old = sum(is_outdated(pipelines, each) for each in found)
    return [f"The pipeline has changed, and {old:,} will run as it was before."] if old else []
