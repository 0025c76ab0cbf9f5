"""Every point of the stand-in's time series."""

import json
import math
import threading
from collections.abc import Iterable
from functools import partial

from mcl_actions.sandbox.gms.criteria import meets_one
from mcl_actions.sandbox.gms.model import Json, values_at

_DAY_MS = 86_400_000
_IDENTITY = ("timestampMillis", "eventGranularity", "messageId", "partitionSpec")
"""A point replaces one that has the same values of these."""


class TimeSeries:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._points: dict[str, dict[str, dict[str, Json]]] = {}
        """By URN, aspect and identity, in the order of writing."""

    def add(self, urn: str, aspect: str, point: Json) -> None:
        identity = json.dumps([point.get(name) for name in _IDENTITY], sort_keys=True)
        with self._lock:
            points = self._points.setdefault(urn, {}).setdefault(aspect, {})
            points.pop(identity, None)
            points[identity] = point

    def forget(self, urn: str) -> None:
        with self._lock:
            self._points.pop(urn, None)

    def written(self, urn: str, aspect: str) -> list[Json]:
        with self._lock:
            return list(self._points.get(urn, {}).get(aspect, {}).values())

    def points(
        self,
        urn: str,
        aspect: str,
        *,
        limit: int,
        by: str = "timestampMillis",
        descending: bool = True,
        choices: Iterable[Json] = (),
        between: tuple[float, float] = (-math.inf, math.inf),
    ) -> list[Json]:
        start, end = between
        found = [
            point
            for point in reversed(self.written(urn, aspect))
            if start <= point.get("timestampMillis", 0) <= end
            and meets_one(choices, partial(values_at, point))
        ]
        return sorted(found, key=lambda point: point.get(by) or 0, reverse=descending)[:limit]

    def daily_usage(self, urn: str, since_ms: int) -> list[Json]:
        """A bucket for each day, with the figures of that day's last point alone."""
        points = sorted(self.written(urn, "datasetUsageStatistics"), key=lambda it: it["timestampMillis"])
        by_day = {it["timestampMillis"] // _DAY_MS: it for it in points if it["timestampMillis"] >= since_ms}
        return [
            {
                "bucket": day * _DAY_MS,
                "metrics": {name: point.get(name) for name in ("totalSqlQueries", "uniqueUserCount")},
            }
            for day, point in by_day.items()
        ]
