"""The first page: is anything wrong, and what has each pipeline been doing?"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from aiohttp import web

from mcl_actions.console.pages import VISITOR, WORKER, pipelines_of, read, render
from mcl_actions.documents.problems import Problem
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.secrets import redact
from mcl_actions.store import history, mutes
from mcl_actions.store.history import Backlog, HourlyCount
from mcl_actions.store.mutes import Mute
from mcl_actions.store.states import Status
from mcl_actions.workspace.settings_text import SETTINGS_FILES

HOURS = 24
_STACKED = (Status.FAILED, Status.DONE, Status.SKIPPED, Status.DISCARDED)
"""From the axis up."""
_THINNEST = 0.04
"""So that one failure among a million still shows."""


class Segment(NamedTuple):
    status: Status
    executions: int
    top: float
    height: float


class Bar(NamedTuple):
    start: float
    segments: list[Segment]


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[Bar]
    peak: int
    totals: Counter[Status]


def first_hour(now: float) -> float:
    return (now // 3600 - HOURS + 1) * 3600


def chart_of(counts: Iterable[HourlyCount], now: float) -> Chart:
    hours: dict[float, Counter[Status]] = {first_hour(now) + 3600 * n: Counter() for n in range(HOURS)}
    for each in counts:
        if each.hour_start in hours:
            hours[each.hour_start][each.status] += each.executions
    peak = max(hour.total() for hour in hours.values())
    bars = [Bar(start, _stack(hour, peak)) for start, hour in hours.items()]
    return Chart(bars, peak, sum(hours.values(), Counter()))


def _stack(hour: Counter[Status], peak: int) -> list[Segment]:
    heights = {status: max(hour[status] / peak, _THINNEST) for status in _STACKED if hour[status] > 0}
    scale = max(1.0, sum(heights.values()))
    segments, top = [], 1.0
    for status, height in heights.items():
        top -= height / scale
        segments.append(Segment(status, hour[status], top, height / scale))
    return segments


_MOST_REASONS = 3
_TROUBLE = (Status.FAILED, Status.HELD, Status.RETRYING)


@dataclass(frozen=True, slots=True)
class Row:
    pipeline: Pipeline
    chart: Chart
    open_work: Counter[Status]
    mutes: list[Mute]

    @property
    def is_muted(self) -> bool:
        """On every entity."""
        return any(not (mute.entity or "").strip("*") for mute in self.mutes)


def row_of(
    pipeline: Pipeline,
    hourly: Iterable[HourlyCount],
    backlog: Iterable[Backlog],
    active: Iterable[Mute],
    now: float,
) -> Row:
    return Row(
        pipeline,
        chart_of((count for count in hourly if count.pipeline == pipeline.name), now),
        _by_status(row for row in backlog if row.pipeline == pipeline.name),
        [mute for mute in active if mute.covers_pipeline(pipeline.name)],
    )


async def show(request: web.Request) -> web.Response:
    worker = request.app[WORKER]
    now = worker.database.now()
    problems, unfinished = await worker.health.problems(), await worker.health.backlog()
    hourly, failed, active_mutes = await read(
        request,
        lambda tx: (
            history.hourly_outcomes(tx, first_hour(now)),
            history.backlog(tx, [Status.FAILED]),
            mutes.active(tx),
        ),
    )
    served = {engine.scope for engine in worker.engines}
    hourly = [count for count in hourly if count.scope in served]
    open_work = [*failed, *unfinished]
    trouble = [row for status in _TROUBLE for row in open_work if row.status is status]
    # Held work has a row of its own, with a link, so health's sentence about it would say it twice.
    held = tuple(f"{row.pipeline}: {row.executions} held" for row in trouble if row.status is Status.HELD)
    rows = [row_of(each, hourly, open_work, active_mutes, now) for each in pipelines_of(request).values()]
    reloaders = [each.reloader for each in worker.assignments if each.reloader]
    return await render(
        request,
        "overview.html",
        problems=[
            problem
            for problem in problems
            if not problem.startswith(held) and problem != worker.health.notices.get("reload")
        ],
        edits=[each.mistake.removesuffix("; see `validate`") for each in reloaders if each.mistake],
        mistakes=[_fit_to_show(error, request) for each in reloaders for error in each.errors],
        reasons=await read(
            request,
            lambda tx: {
                row: history.commonest_reasons(tx, row, _MOST_REASONS)
                for row in trouble
                if not row.has_one_reason
            },
        ),
        trouble=trouble,
        served=served,
        stranded=sum(row.executions for row in unfinished if row.scope not in served),
        open_work=_by_status(open_work),
        lag=worker.health.lag()
        if any(each.source and each.source.state.lag for each in worker.engines)
        else None,
        chart=chart_of(hourly, now),
        rows=sorted(rows, key=_most_telling_first),
        mutes=active_mutes,
    )


def _fit_to_show(mistake: Problem, request: web.Request) -> Problem:
    """A line of the settings may hold a secret that was never read as one."""
    if mistake.file not in SETTINGS_FILES:
        return replace(mistake, message=redact(mistake.message), text=redact(mistake.text))
    message = redact(mistake.message) if request[VISITOR].is_operator else "an operator can see why"
    return replace(mistake, message=message, text="")


def _most_telling_first(row: Row) -> tuple[bool, bool]:
    return row.open_work.keys().isdisjoint(_TROUBLE), not (row.chart.peak or row.open_work)


def _by_status(rows: Iterable[Backlog]) -> Counter[Status]:
    counts: Counter[Status] = Counter()
    for row in rows:
        counts[row.status] += row.executions
    return counts
