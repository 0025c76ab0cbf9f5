"""How many entities pass the rules: now and day by day, by rule, domain or owner."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from aiohttp import web

from mcl_actions.console import forms
from mcl_actions.console.names import names_of
from mcl_actions.console.pages import read, render
from mcl_actions.errors import InputError
from mcl_actions.store import ids
from mcl_actions.store.findings import rules, scores
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.findings.scores import DAY, Counts, Score
from mcl_actions.store.sql import Transaction

_FIELDS = {"domain": "domain", "owner": "owners"}
_PERIODS = (30, 90, 365)
_MOST_ROWS = 50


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
    key: str | None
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


def row_of(key: str | None, parts: Sequence[Score]) -> Row:
    days = defaultdict(list)
    for part in parts:
        for day, counts in part.trend.items():
            days[day].append(counts)
    trend = _trend({day: _sum(each) for day, each in days.items()})
    return Row(key, _sum(part.counts for part in parts), trend)


def _rows(found: Iterable[Score], key_of: Callable[[Score], str | None]) -> list[Row]:
    """Those with the most to mend first."""
    parts = defaultdict(list)
    for each in found:
        parts[key_of(each)].append(each)
    return sorted((row_of(*each) for each in parts.items()), key=lambda row: -row.counts.failing)


async def show(request: web.Request) -> web.Response:
    terms = forms.filled_in(request.query, ("by", "group", "pipeline", "days"))
    by, group, days = terms.get("by"), terms.get("group"), forms.number(terms, "days") or _PERIODS[0]
    if (by or group) and by not in _FIELDS:
        raise InputError(f"`by` is one of {', '.join(_FIELDS)}")

    of_groups = by and not group

    def count(tx: Transaction) -> tuple[list[Score], list[Rule]]:
        # The trend of every group at once would be slow to read, so each has a page of its own.
        since = None if of_groups else tx.now - min(days, _PERIODS[-1]) * DAY
        found = scores.score(tx, _FIELDS.get(by or ""), since=since, group=group)
        return [each for each in found if terms.get("pipeline") in (None, each.pipeline)], rules.load(
            tx, ids.LIVE
        )

    found, known = await read(request, count)
    rows = await asyncio.to_thread(_rows, found, attrgetter("group" if of_groups else "pipeline"))
    groups = [group] if group else [row.key for row in rows[:_MOST_ROWS] if by and row.key]
    return await render(
        request,
        "score.html",
        terms=terms,
        days=days,
        periods=_PERIODS,
        whole=None if of_groups else row_of(None, found),
        rows=rows[:_MOST_ROWS],
        more=len(rows[_MOST_ROWS:]),
        names=await names_of(request, groups),
        unscanned=[
            each.pipeline for each in known if each.state == "active" and each.scanned != each.version
        ],
    )
