"""Which point of a time series answers a question. The one that was reported last seldom does.

A catalogue serves each as an aspect. Under the aspect's own name it gives the point that was reported last,
and under the names below, the latest point of that sort.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mcl_actions.datahub.metadata_model import is_timeseries

Point = dict[str, Any]

OPERATION = "operation"
PROFILE = "datasetProfile"
USAGE = "datasetUsageStatistics"

LAST_WRITE = f"{OPERATION}:write"
"""The operation that changed the data last. Connectors report newest first, and report an ALTER too."""
WHOLE_PROFILE = f"{PROFILE}:whole"
"""The latest profile that counts the rows of the whole table, not of a sample or a partition."""
LAST_QUERY = f"{USAGE}:query"
"""The latest period with a query. Several connectors also report the periods that had none."""

WHOLE_TABLE = "FULL_TABLE_SNAPSHOT"
CHANGES_NO_DATA = ("ALTER", "DROP")
# Snowflake and Delta Lake pass on what they cannot classify, as a custom type.
_UPKEEP = re.compile(
    r"(ALTER|DROP|RENAME|SET|UNSET|ADD|CHANGE|COMMENT|GRANT|REVOKE|OPTIMIZE|VACUUM|UPGRADE|ANALYZE)(\b|_)",
    re.IGNORECASE,
)
_PLATFORM_USAGE = "platformUsage:"


def whole_profile_before(time_ms: int) -> str:
    return f"{WHOLE_PROFILE}:{time_ms}"


def usage_since(time_ms: int) -> str:
    """An aspect that a data platform has if any of its datasets has usage statistics since then."""
    return f"{_PLATFORM_USAGE}{time_ms}"


def start_of_usage_question(name: str) -> int | None:
    """The reverse of `usage_since`, or None for any other name."""
    return int(name.removeprefix(_PLATFORM_USAGE)) if name.startswith(_PLATFORM_USAGE) else None


@dataclass(frozen=True, slots=True)
class Series:
    name: str
    aspect: str
    sort: str = ""
    """Which of its points count. Empty for all."""
    before_ms: int | None = None

    def counts(self, point: Point) -> bool:
        if self.before_ms is not None and reported_at(point) >= self.before_ms:
            return False
        match self.sort:
            case "write":
                is_upkeep = _UPKEEP.match(point.get("customOperationType") or "")
                return point.get("operationType") not in CHANGES_NO_DATA and not is_upkeep
            case "whole":
                return point.get("rowCount") is not None and _is_of_whole_table(point)
            case "query":
                return bool(point.get("totalSqlQueries") or point.get("uniqueUserCount"))
        return True

    def time_of(self, point: Point) -> int:
        if self.sort == "write" and isinstance(written_at := point.get("lastUpdatedTimestamp"), int):
            return written_at or reported_at(point)
        return reported_at(point)

    def latest(self, points: Iterable[Point | None]) -> Point | None:
        """Of two with the same time, the first."""
        counted = (point for point in points if point and self.counts(point))
        return max(counted, key=self.time_of, default=None)


@lru_cache(maxsize=1024)
def series_named(name: str) -> Series | None:
    """None for an aspect that is no time series."""
    aspect, _, rest = name.partition(":")
    if not is_timeseries(aspect):
        return None
    sort, _, before = rest.partition(":")
    return Series(name, aspect, sort, int(before) if before else None)


def latest_of_each(*held: Mapping[str, Point]) -> dict[str, Point]:
    """Merges maps from a series' name to a point. A later map wins a tie, and any other name."""
    merged: dict[str, Point] = {}
    for points in held:
        for name, point in points.items():
            series = series_named(name)
            merged[name] = (series and series.latest([point, merged.get(name)])) or point
    return merged


def reported_at(point: Point) -> int:
    time = point.get("timestampMillis")
    return time if isinstance(time, int) else 0


def _is_of_whole_table(point: Point) -> bool:
    """The name tells, since a spec that is written without its type counts as a partition's."""
    spec = point.get("partitionSpec") or {}
    return spec.get("partition", WHOLE_TABLE) == WHOLE_TABLE and spec.get("type") != "QUERY"
