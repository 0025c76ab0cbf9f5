"""One pipeline: its definition, and what it has been doing."""

from contextlib import suppress
from functools import partial

from aiohttp import web

from mcl_actions.actions.connection import DATAHUB
from mcl_actions.console import score as scoring
from mcl_actions.console.overview import first_hour, row_of
from mcl_actions.console.pages import WORKER, pipelines_of, read, render
from mcl_actions.errors import InputError
from mcl_actions.store import history, mutes
from mcl_actions.store.findings import findings, scores
from mcl_actions.store.findings.record import UNCLOSED, FindingRecord
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import Status
from mcl_actions.workspace.definition import read_definition

_SHOWN = 10
_DAYS = 30


async def show(request: web.Request) -> web.Response:
    worker, name = request.app[WORKER], request.match_info["name"]
    if (pipeline := pipelines_of(request).get(name)) is None:
        raise web.HTTPNotFound(text="this worker has no such pipeline; History has what a former one did")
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
        score=score,
        writes=any(step.connection == DATAHUB for step in pipeline.steps),
    )


def _findings(tx: Transaction, name: str) -> tuple[list[FindingRecord], dict[str, int], scoring.Row]:
    """The oldest that are open, how many there are of each status, and the score."""
    oldest = findings.page(tx, findings.Search(pipeline=name, statuses=["open"]), most=_SHOWN)
    counts = findings.count(tx, findings.Search(pipeline=name, statuses=UNCLOSED))
    own = [each for each in scores.score(tx, since=tx.now - _DAYS * scores.DAY) if each.pipeline == name]
    return oldest, {status: count for (_, status), count in counts.items()}, scoring.row_of(name, own)
