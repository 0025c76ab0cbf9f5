"""A day of outcomes, as stacked bars whose heights are shares of the tallest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from mcl_actions.delivery.statuses import Status
from mcl_actions.delivery.store.history import HourlyCount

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
