"""The habits of what DataHub builds after a write: its search, its graph and its time series."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from mcl_actions.datahub.gms import escape
from mcl_actions.datahub.graph import Edges, related, related_to_each, related_to_removed
from mcl_actions.datahub.search import Filters, abilities, scroll
from mcl_actions.datahub.series import (
    LAST_QUERY,
    LAST_WRITE,
    OPERATION,
    PROFILE,
    USAGE,
    WHOLE_PROFILE,
    WHOLE_TABLE,
    series_named,
    whole_profile_before,
)
from mcl_actions.datahub.timeseries import Question, latest_points, reports_usage
from mcl_actions.datahub.urn import schema_field_urn
from mcl_actions.doctor.scratch import COLUMN, PLATFORM, Json, Scratch
from mcl_actions.errors import DeliveryError
from mcl_actions.workspace.checks import Failed

_DOWNSTREAM_OF = frozenset({"DownstreamOf"})
_DAY_MS = 86_400_000


class Indexes:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._gms = scratch.gms
        self._upstream = f"urn:li:dataset:({PLATFORM},{scratch.name}-upstream,TEST)"
        """Only named. An edge does not need both of its ends to exist."""
        self._others = [f"urn:li:dataset:({PLATFORM},{scratch.name}-{number},TEST)" for number in range(3)]
        """Asked about beside it, since only several questions at once take the bulk routes."""
        self._today_ms = int(time.time() * 1000) // _DAY_MS * _DAY_MS

    async def search_by_name(self) -> str:
        await self._scratch.until(
            self._is_found, "search does not find the dataset by its name, so short names will not resolve"
        )
        return "it finds the dataset"

    async def search_filters(self) -> str:
        platform: Json = {"field": "platform", "values": [PLATFORM]}
        if (await abilities(self._gms)).ignores_case:
            platform = {
                "field": "platform",
                "values": [PLATFORM.replace("mcl", "MCL")],
                "condition": "IEQUAL",
            }
        filters = [[platform, {"field": "origin", "values": ["TEST"]}]]
        complaint = "a search by platform and environment misses the dataset, as a rule's scan would"
        await self._scratch.until(partial(self._is_found, filters), complaint)
        return "it finds the dataset by platform and environment"

    async def search_without_removed(self) -> str:
        await self._scratch.until(_not(self._is_found), "search still finds a dataset that is soft-deleted")
        return "search leaves it out"

    async def lineage(self) -> str:
        scratch = self._scratch
        columns = {
            "upstreamType": "FIELD_SET",
            "upstreams": [schema_field_urn(self._upstream, COLUMN)],
            "downstreamType": "FIELD",
            "downstreams": [schema_field_urn(scratch.urn, COLUMN)],
        }
        stamp = {"time": 0, "actor": scratch.made_up("corpuser")}
        upstream = {"dataset": self._upstream, "type": "TRANSFORMED", "auditStamp": stamp}
        await scratch.ingest("upstreamLineage", {"upstreams": [upstream], "fineGrainedLineages": [columns]})
        await scratch.until(
            self._is_downstream, "the graph does not have the dataset downstream of its source"
        )
        return "the dataset is downstream of its source"

    async def edge_count(self) -> str:
        path = f"/relationships?urn={escape(self._upstream)}&direction=INCOMING&types=List(DownstreamOf)"
        page = await self._gms.request("GET", path, expect="relationships")
        if page.get("total") != len(page["relationships"]):
            raise Failed("the graph's `total` is not its number of edges, so a long list could end early")
        return "the graph's total is true"

    async def column_lineage(self) -> str:
        async def has_edge() -> bool:
            edges = Edges(schema_field_urn(self._upstream, COLUMN), "INCOMING", _DOWNSTREAM_OF)
            return schema_field_urn(self._scratch.urn, COLUMN) in await related(self._gms, edges)

        await self._scratch.until(
            has_edge, "the graph has no edge between the columns, so nothing would propagate along them"
        )
        return "the column is downstream of its source"

    async def lineage_in_bulk(self) -> str:
        ours = Edges(self._scratch.urn, "OUTGOING", _DOWNSTREAM_OF)
        others = [ours._replace(urn=urn) for urn in self._others]

        async def agrees() -> bool:
            answer = (await related_to_each(self._gms, [ours, *others]))[ours]
            return not isinstance(answer, DeliveryError) and self._upstream in answer

        await self._scratch.until(
            agrees, "GraphQL lacks an edge that Rest.li has, so scans would miss lineage"
        )
        return "asked with others, it has the same source"

    async def lineage_without_removed(self) -> str:
        complaint = "the graph still shows a soft-deleted dataset as a reader, so its owners would be told"
        await self._scratch.until(_not(self._is_downstream), complaint)
        return "it is no longer among its source's readers"

    async def lineage_of_removed(self) -> str:
        async def has_edge() -> bool:
            edges = Edges(self._scratch.urn, "OUTGOING", _DOWNSTREAM_OF)
            return self._upstream in await related_to_removed(self._gms, edges)

        await self._scratch.until(
            has_edge, "a soft-deleted dataset's edges cannot be read, so its readers would not be warned"
        )
        return "its own edges can still be read"

    async def operations(self) -> str:
        """As connectors report them: newest first, and with a change of schema among them."""
        written = [("ALTER", self._today_ms), ("INSERT", self._today_ms - _DAY_MS)]
        written += [("INSERT", self._today_ms - days * _DAY_MS) for days in range(2, 14)]
        for number, (kind, at) in enumerate(written):
            point = {"timestampMillis": self._today_ms + number, "lastUpdatedTimestamp": at}
            await self._scratch.ingest(OPERATION, point | {"operationType": kind})
        oldest = written[-1][1]
        await self._until_it_gives(OPERATION, "lastUpdatedTimestamp", oldest, "the last point is missing")
        await self._until_it_gives(
            LAST_WRITE, "lastUpdatedTimestamp", written[1][1], "`last_updated` would be wrong"
        )
        return "the latest write is found, though it was not reported last"

    async def profiles(self) -> str:
        whole = {"rowCount": 1000, "partitionSpec": {"type": "FULL_TABLE", "partition": WHOLE_TABLE}}
        part = {"rowCount": 10, "partitionSpec": {"type": "PARTITION", "partition": "today"}}
        yesterday = self._today_ms - _DAY_MS
        await self._scratch.ingest(PROFILE, whole | {"timestampMillis": yesterday - _DAY_MS, "rowCount": 900})
        await self._scratch.ingest(PROFILE, whole | {"timestampMillis": yesterday})
        await self._scratch.ingest(PROFILE, part | {"timestampMillis": self._today_ms})
        await self._until_it_gives(PROFILE, "rowCount", 10, "the last point is missing")
        await self._until_it_gives(WHOLE_PROFILE, "rowCount", 1000, "`rows` would be wrong")
        earlier = whole_profile_before(yesterday)
        await self._until_it_gives(
            earlier, "rowCount", 900, "`rows.changed` would compare the wrong profiles"
        )
        return "the whole table's is told from a partition's"

    async def usage(self) -> str:
        queried_on = self._today_ms - 2 * _DAY_MS
        for day, queries in ((queried_on, 3), (queried_on + _DAY_MS, 0)):
            point = {"timestampMillis": day, "eventGranularity": {"unit": "DAY", "multiple": 1}}
            await self._scratch.ingest(
                USAGE, point | {"totalSqlQueries": queries, "uniqueUserCount": queries}
            )
        await self._until_it_gives(USAGE, "totalSqlQueries", 0, "the last point is missing")
        await self._until_it_gives(LAST_QUERY, "timestampMillis", queried_on, "`last_queried` would be wrong")
        return "the last day with a query is found"

    async def platform_usage(self) -> str:
        reports = partial(reports_usage, self._gms, PLATFORM, self._today_ms - 3 * _DAY_MS)
        await self._scratch.until(
            reports, "search does not show that the platform reports usage, so no table would count as unused"
        )
        return "search shows that the platform reports it"

    async def _is_found(self, filters: Filters = ()) -> bool:
        query = "*" if filters else f'"{self._scratch.name}"'
        return self._scratch.urn in (await scroll(self._gms, ["dataset"], query=query, filters=filters)).urns

    async def _is_downstream(self) -> bool:
        return self._scratch.urn in await related(
            self._gms, Edges(self._upstream, "INCOMING", _DOWNSTREAM_OF)
        )

    async def _until_it_gives(self, name: str, field: str, expected: int, consequence: str) -> None:
        """Alone, as for an event, and among others, as in a scan."""
        series = series_named(name)
        assert series is not None
        ours = (self._scratch.urn, series)
        others = [(urn, series) for urn in self._others]

        async def gives(questions: list[Question]) -> bool:
            point = (await latest_points(self._gms, questions))[ours]
            if isinstance(point, DeliveryError):
                raise point
            return point is not None and point.get(field) == expected

        await self._scratch.until(
            partial(gives, [ours]), f"{series.aspect} does not read as written: {consequence}"
        )
        await self._scratch.until(
            partial(gives, [ours, *others]), f"{series.aspect} reads otherwise in bulk: {consequence}"
        )


def _not(is_so: Callable[[], Awaitable[bool]]) -> Callable[[], Awaitable[bool]]:
    async def is_not_so() -> bool:
        return not await is_so()

    return is_not_so
