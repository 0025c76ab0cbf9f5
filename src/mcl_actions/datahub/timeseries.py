"""Reads time series. Rest.li answers exactly, for one entity at a time, so many are first tried in bulk.

Both bulk routes leave a series out in silence: on an older server, for want of a privilege, or after an
error. So they settle only what they prove, and Rest.li is asked for the rest.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import orjson

from mcl_actions.batching import chunks
from mcl_actions.datahub.entity_reader import batch_get
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.search import fields_of_each, scroll
from mcl_actions.datahub.series import (
    CHANGES_NO_DATA,
    OPERATION,
    PROFILE,
    USAGE,
    WHOLE_TABLE,
    Point,
    Series,
    reported_at,
)
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError, Refused

Question = tuple[str, Series]
"""An entity's URN, and one of its series."""
Answers = dict[Question, Point | DeliveryError | None]

_FEW = 2
_AT_ONCE = 250
"""The server runs a search for each series in a request."""
_LISTED = 10
_PAGE_SIZES = (_LISTED, 1000)
_USAGE_LOOK_BACK_MS = 10 * 366 * 86_400_000
_MOST_WITNESSES = 1000

_OF_THE_WHOLE = {"field": "partitionSpec.partition", "values": [WHOLE_TABLE], "condition": "START_WITH"}
_UNPARTITIONED = {"field": "partitionSpec.partition", "values": [], "condition": "EXISTS", "negated": True}
_OF_THE_DATA = {"field": "operationType", "values": CHANGES_NO_DATA, "condition": "EQUAL", "negated": True}
_USAGE_COUNTS = ("totalSqlQueries", "uniqueUserCount")
_FILTERS: dict[str, list[dict[str, Any]]] = {
    "write": [_OF_THE_DATA],
    "whole": [_OF_THE_WHOLE, _UNPARTITIONED],
    "query": [{"field": name, "values": ["0"], "condition": "GREATER_THAN"} for name in _USAGE_COUNTS],
}
"""By the sort of point, conditions of which each such point meets one."""

_PROFILE_FIELDS = "timestampMillis rowCount partitionSpec { type partition }"
_LISTINGS = {
    OPERATION: f"""privileges {{ granted: canViewDatasetOperations }}
        points: operations(limit: {_LISTED}) {{
            timestampMillis lastUpdatedTimestamp operationType customOperationType }}""",
    PROFILE: f"""privileges {{ granted: canViewDatasetProfile }}
        points: datasetProfiles(limit: {_LISTED}) {{ {_PROFILE_FIELDS} }}""",
    USAGE: """usageStats(range: ALL, startTimeMillis: $since) {
        buckets { bucket metrics { totalSqlQueries uniqueUserCount } } }""",
}
"""What GraphQL has of a dataset's series. It orders operations by when they happened."""


async def latest_points(gms: Gms, questions: Collection[Question]) -> Answers:
    """The point that answers each, or None if there is none, or why it could not be read."""
    answers = await _in_bulk(gms, questions) if len(questions) > _FEW else {}
    rest = [question for question in questions if question not in answers]
    alone = await asyncio.gather(*(_point_or_failure(gms, *question) for question in rest))
    return answers | dict(zip(rest, alone, strict=True))


async def reports_usage(gms: Gms, platform: str, since_ms: int) -> bool:
    """Whether a dataset on this platform is found to have usage statistics since then."""
    of_platform: dict[str, Any] = {"field": "platform", "values": [platform]}
    filters = [[of_platform, {"field": name, "condition": "EXISTS"}] for name in _USAGE_COUNTS]
    with_usage = (await scroll(gms, ["dataset"], count=_MOST_WITNESSES, filters=filters)).urns
    series = Series(USAGE, USAGE)
    for urns in filter(None, (with_usage[:_LISTED], with_usage[_LISTED:])):
        answers = await latest_points(gms, [(urn, series) for urn in urns])
        if any(isinstance(point, dict) and reported_at(point) >= since_ms for point in answers.values()):
            return True
    return False


async def _in_bulk(gms: Gms, questions: Collection[Question]) -> Answers:
    # The operation that was reported last may be any of the run's.
    newest = await _newest(gms, [(urn, series) for urn, series in questions if series.sort != "write"])
    answers: Answers = {}
    to_list: defaultdict[str, list[Question]] = defaultdict(list)
    for urn, series in questions:
        point = newest.get((urn, series.aspect))
        if point and series.sort != "write" and series.counts(point):
            answers[urn, series] = point
        elif series.aspect in _LISTINGS:
            to_list[series.aspect].append((urn, series))

    for aspect, asked in to_list.items():
        listed = await _listed(gms, aspect, list(dict.fromkeys(urn for urn, _ in asked)))
        for urn, series in asked:
            if urn in listed and _settles(listed[urn], series, newest.get((urn, aspect))):
                answers[urn, series] = series.latest(listed[urn])
    return answers


def _settles(listed: Sequence[Point], series: Series, newest: Point | None) -> bool:
    if not listed:
        return newest is None  # DataHub also lists no usage when its search fails.
    if not series.sort:
        return False  # A listed point has only some of its fields.
    if series.aspect == USAGE:
        # Each day is listed with the figures of its last point, which hides a query in an earlier hour.
        return newest is not None and (newest.get("eventGranularity") or {}).get("unit") in (None, "DAY")
    return len(listed) < _LISTED or series.latest(listed) is not None


async def _newest(gms: Gms, questions: Collection[Question]) -> dict[tuple[str, str], Point]:
    """By URN and aspect, the point that was reported last, where OpenAPI gives one."""
    by_type: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for urn, series in questions:
        by_type[Urn.lenient(urn).type][urn].add(series.aspect)
    requests = (
        batch_get(gms, entity_type, dict(some))
        for entity_type, wanted in by_type.items()
        for some in chunks(wanted.items(), _AT_ONCE)
    )
    return {
        (urn, aspect): point
        for entities in await asyncio.gather(*requests)
        for urn, aspects in (entities or {}).items()
        for aspect, point in aspects.items()
    }


async def _listed(gms: Gms, aspect: str, urns: Sequence[str]) -> dict[str, list[Point]]:
    """By URN, the latest points, for the datasets whose series we are allowed to see."""
    # DataHub keeps an answer on usage for a day, but not for a start that it has not been asked for.
    since = {"since": ("Long", round(time.time() * 1000) - _USAGE_LOOK_BACK_MS)} if aspect == USAGE else {}
    datasets = await fields_of_each(
        gms, urns, f"... on Dataset {{ {_LISTINGS[aspect]} }}", since, at_once=_AT_ONCE
    )
    listed = {}
    for urn, dataset in datasets.items():
        if (buckets := (dataset.get("usageStats") or {}).get("buckets")) is not None:
            listed[urn] = [{"timestampMillis": day["bucket"], **(day["metrics"] or {})} for day in buckets]
        elif (dataset.get("privileges") or {}).get("granted") and dataset["points"] is not None:
            listed[urn] = dataset["points"]
    return listed


async def _point_or_failure(gms: Gms, urn: str, series: Series) -> Point | DeliveryError | None:
    try:
        for limit in _PAGE_SIZES if series.sort else [1]:
            points = await _points(gms, urn, series, limit)
            if (point := series.latest(points)) or len(points) < limit:
                return point
    except DeliveryError as error:
        return error
    return Refused(f"none of the latest {limit:,} points of {series.aspect} tells, and there are more")


async def _points(gms: Gms, urn: str, series: Series, limit: int) -> list[Point]:
    asked = {"urn": urn, "entity": Urn.lenient(urn).type, "aspect": series.aspect, "limit": limit}
    if series.sort:
        # Older servers require `value` beside `values`.
        asked["filter"] = {"or": [{"and": [{"value": "", **each}]} for each in _FILTERS[series.sort]]}
    if series.sort == "write":
        asked["sort"] = {"field": "lastUpdatedTimestamp", "order": "DESCENDING"}
    if series.before_ms is not None:
        asked["endTimeMillis"] = series.before_ms - 1
    path = "/aspects?action=getTimeseriesAspectValues"
    answer = await gms.request("POST", path, json=asked, expect="value")
    return [orjson.loads(each["aspect"]["value"]) for each in answer["value"].get("values") or ()]
