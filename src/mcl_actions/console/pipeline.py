"""One pipeline: its definition, and what it has been doing."""

from contextlib import suppress
from functools import partial

from aiohttp import web

from mcl_actions.console import score as scoring
from mcl_actions.console.overview import first_hour, row_of
from mcl_actions.console.pages import WORKER, pipelines_of, read, render
from mcl_actions.errors import InputError
from mcl_actions.findings import views
from mcl_actions.store import history, mutes, past_writes
from mcl_actions.store.findings import findings, scores
from mcl_actions.store.findings.record import UNCLOSED, FindingRecord
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import Status
from mcl_actions.workspace.definition import read_definition

_SHOWN = 10
_DAYS = 30


async def show(request: web.Request) -> web.Response:
    worker, name = request.app[WORKER], request.match_info["name"]
    has_written = await read(request, partial(past_writes.has_written, pipeline=name))
    if (pipeline := pipelines_of(request).get(name)) is None:
        return await _show_former(request, name, has_written)
    now, served = worker.database.now(), {engine.scope for engine in worker.engines}
    hourly, failed, active, entries = await read(
        request,
        lambda tx: (
            history.hourly_outcomes(tx, first_hour(now)),
            history.backlog(tx, [Status.FAILED]),
            mutes.active(tx),
            history.page(tx, history.Search(pipeline=name), most=_SHOWN),
        ),
    )
    oldest, counts, score = (
        await read(request, partial(_findings, name=name)) if pipeline.tracking else (None, {}, None)
    )
    definition = None
    with suppress(InputError):  # It is in the official framework's form.
        definition = read_definition(pipeline.definition)
    hourly = [count for count in hourly if count.scope in served]
    return await render(
        request,
        "pipeline.html",
        pipeline=pipeline,
        row=row_of(pipeline, hourly, [*failed, *await worker.health.backlog()], active, now),
        definition=definition,
        entries=entries,
        findings=oldest,
        counts=counts,
        marks=await read(request, views.marks),
        score=score,
        has_written=has_written,
    )


async def _show_former(request: web.Request, name: str, has_written: bool) -> web.Response:
    entries = await read(request, partial(history.page, search=history.Search(pipeline=name), most=_SHOWN))
    if not (entries or has_written):
        raise web.HTTPNotFound(text="this worker has no such pipeline, and history knows of none")
    return await render(request, "former_pipeline.html", name=name, entries=entries, has_written=has_written)


def _findings(tx: Transaction, name: str) -> tuple[list[FindingRecord], dict[str, int], scoring.Row | None]:
    """The oldest that are open, how many there are of each status, and the score."""
    oldest = findings.page(tx, findings.Search(pipeline=name, statuses=["open"]), most=_SHOWN)
    counts = findings.count(tx, findings.Search(pipeline=name, statuses=UNCLOSED))
    score = scoring.of_rules(tx, None, None, name, tx.now - _DAYS * scores.DAY).whole
    return oldest, {status: count for (_, status), count in counts.items()}, score
