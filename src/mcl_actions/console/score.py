"""How many entities pass the rules: now and day by day, by rule, domain, owner or severity."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.pages import WORKER, read, render
from mcl_actions.documents.phrases import clip, some_of
from mcl_actions.errors import InputError
from mcl_actions.findings import views
from mcl_actions.operations.name_search import NONE
from mcl_actions.store import ids
from mcl_actions.store.findings import rules, scores
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.findings.scores import DAY, Counts, Score
from mcl_actions.store.sql import Transaction

_FIELDS = {"domain": "domain", "owner": "owners", "severity": "severity"}
_PERIODS = (30, 90, 365)
_PAGE = 50
_LONGEST_PROBLEM = 300


class Point(NamedTuple):
    day: int
    counts: Counts
    x: float
    y: float
    """Both from 0 to 100, from the top left."""


@dataclass(frozen=True, slots=True)
class Trend:
    points: list[Point]
    floor: int
    """The percentage at the bottom of the chart. The top is 100."""

    @property
    def change(self) -> float:
        """In percentage points, from the first day to the last."""
        first, last = (self.points[at].counts.percent or 0.0 for at in (0, -1))
        return last - first


class Row(NamedTuple):
    key: str
    counts: Counts
    trend: Trend | None


def _sum(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


def _trend(days: Mapping[int, Counts]) -> Trend | None:
    known = {day: percent for day, counts in sorted(days.items()) if (percent := counts.percent) is not None}
    if len(known) < 2:
        return None
    first, span, floor = min(known), max(known) - min(known), min(80, int(min(known.values()) // 20) * 20)
    points = [
        Point(day, days[day], 100 * (day - first) / span, 100 * (100 - percent) / (100 - floor))
        for day, percent in known.items()
    ]
    return Trend(points, floor)


def rows_of(
    now: Iterable[Score], past: Iterable[tuple[int, Score]], key_of: Callable[[Score], str], today: float
) -> list[Row]:
    """Those with the most to mend first. A past day counts as it stood, whatever has become of its rules."""
    days: defaultdict[str, defaultdict[int, list[Counts]]] = defaultdict(lambda: defaultdict(list))
    start_of_today = int(today // DAY) * DAY
    for each in now:
        days[key_of(each)][start_of_today].append(each.counts)
    for day, each in past:
        if day < start_of_today and key_of(each) in days:
            days[key_of(each)][day].append(each.counts)
    rows = [
        Row(key, _sum(own[start_of_today]), _trend({day: _sum(counts) for day, counts in own.items()}))
        for key, own in days.items()
    ]
    return sorted(rows, key=lambda row: (-row.counts.failing, row.key))


def grouping_of(terms: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The field and the group, as the store spells them."""
    by, group = terms.get("by"), terms.get("group")
    if (by or group) and by not in _FIELDS:
        raise InputError(f"`by` is one of {', '.join(_FIELDS)}")
    return _FIELDS.get(by or ""), "" if group == NONE else group


def why_partial(request: web.Request, known: Sequence[Rule], only: str | None = None) -> str | None:
    """Why some entity may fail a rule and have no finding yet."""
    active = [each for each in known if each.state == "active" and only in (None, each.pipeline)]
    unscanned = [each.pipeline for each in active if each.scanned != each.version]
    if unscanned:
        return f"the scan for {some_of(unscanned)} has not finished"
    problems = [problem for engine in request.app[WORKER].engines for problem in engine.monitor.problems()]
    return clip(problems[0], _LONGEST_PROBLEM) if active and problems else None


class _Board(NamedTuple):
    whole: Row | None
    rows: list[Row]
    total: int


def _of_groups(tx: Transaction, field: str, pipeline: str | None, since: float, skip: int) -> _Board:
    """Past days are read only for the groups on this page."""
    now = [each for each in scores.score(tx, field) if pipeline in (None, each.pipeline)]
    in_order = [row.key for row in rows_of(now, (), _group_of, tx.now)]
    shown = set(in_order[skip : skip + _PAGE])
    stored = {"" if key == NONE else key for key in shown}
    past = (each for each in scores.past(tx, field, since, stored) if pipeline in (None, each[1].pipeline))
    rows = rows_of((each for each in now if _group_of(each) in shown), past, _group_of, tx.now)
    return _Board(None, rows, len(in_order))


def _group_of(score: Score) -> str:
    return score.group or NONE


def of_rules(
    tx: Transaction, field: str | None, group: str | None, pipeline: str | None, since: float, skip: int = 0
) -> _Board:
    now = [each for each in scores.score(tx, field, group=group) if pipeline in (None, each.pipeline)]
    past = scores.past(tx, field, since, None if group is None else [group])
    own = [(day, then) for day, then in past if pipeline in (None, then.pipeline)]
    whole = rows_of(now, own, lambda _: "", tx.now)
    rows = rows_of(now, own, attrgetter("pipeline"), tx.now)
    return _Board(whole[0] if whole else None, rows[skip : skip + _PAGE], len(rows))


async def show(request: web.Request) -> web.Response:
    terms = forms.filled_in(request.query, ("by", "group", "pipeline", "days"))
    field, group = grouping_of(terms)
    days = min(forms.number(terms, "days") or _PERIODS[0], _PERIODS[-1])
    skip = forms.number(request.query, "skip") or 0
    pipeline = terms.get("pipeline")

    def count(tx: Transaction) -> _Board:
        since = tx.now - days * DAY
        if field and group is None:
            return _of_groups(tx, field, pipeline, since, skip)
        return of_rules(tx, field, group, pipeline, since, skip)

    board = await read(request, count)
    known = await read(request, partial(rules.load, scope=ids.LIVE))
    marks = views.marks_of(known)
    return await render(
        request,
        "score.html",
        terms=terms,
        days=days,
        periods=_PERIODS,
        groupings=_FIELDS,
        **board._asdict(),
        skip=skip,
        page_size=_PAGE,
        rules={each.pipeline: each for each in known if each.state in rules.SCORED_STATES},
        marks=marks,
        gap=why_partial(request, known, pipeline),
    )
