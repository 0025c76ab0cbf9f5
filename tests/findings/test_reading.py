"""How rules read DataHub: its time series, its search and its graph, and what that costs."""

import pytest

from mcl_actions.events.event import Event
from mcl_actions.findings import scanner
from mcl_actions.findings.judging import Judge
from mcl_actions.sandbox.server import Reply
from tests.findings.support import DAY, HOUR, ORDERS, check, own, rule, score, states
from tests.rig import mcl

USAGE = "datasetUsageStatistics"
MODEL = mcl.dataset(platform="dbt")
RAW = mcl.dataset("db.raw", "s3")
TAX = "urn:li:domain:7c1f"
USED = rule("[soft_delete]", must="{last_queried: {within: 30d}}", name="used")
FRESH = rule(must="{last_updated: {within: 1d}}", name="fresh")
RARELY = {"findings": {"scan_every": "365d"}}


@pytest.fixture
def state(tmp_path):
    return f"sqlite:///{tmp_path / 'state.db'}"


def tables(datahub, count, platform="hive", env="PROD"):
    urns = [mcl.dataset(f"db.t{number}", platform, env) for number in range(count)]
    for urn in urns:
        datahub.put(urn, "status", {"removed": False})
    return urns


def queried(datahub, urn, time, queries=5, **more):
    datahub.put(urn, USAGE, {"timestampMillis": round(time * 1000), "totalSqlQueries": queries, **more})


def operation(reported, happened, kind="INSERT", **more):
    times = {"timestampMillis": round(reported * 1000), "lastUpdatedTimestamp": round(happened * 1000)}
    return times | {"operationType": kind, **more}


def open_on(rig, **search):
    return {each.entity for each in rig.findings(statuses=["open"], **search)}


@pytest.mark.parametrize("count", [1, 5])
async def test_the_last_write_counts_whenever_it_was_reported(start, datahub, clock, count):
    """Delta Lake's connector reports newest first, and passes on what it cannot classify."""
    urns = tables(datahub, count)
    for urn in urns:
        for number, hours in enumerate([23, 48, 72]):
            datahub.put(urn, "operation", operation(clock.now + number, clock.now - hours * HOUR))
        datahub.put(urn, "operation", operation(clock.now + 5, clock.now, "ALTER"))
        for number in range(15):
            upkeep = operation(clock.now + 10 + number, clock.now, "CUSTOM", customOperationType="VACUUM END")
            datahub.put(urn, "operation", upkeep)
    async with start(FRESH, settings=RARELY) as rig:
        await rig.advance(HOUR)
        assert open_on(rig) == set()
        await rig.advance(1)
        assert open_on(rig) == set(urns)


async def test_points_that_are_logged_and_not_yet_readable_count_for_a_sibling_too(start, datahub, clock):
    datahub.put(ORDERS, "siblings", {"siblings": [MODEL], "primary": False})
    datahub.put(MODEL, "siblings", {"siblings": [ORDERS], "primary": True})
    async with start(FRESH.replace("env: PROD", "platform: dbt"), settings=RARELY) as rig:
        await rig.run_due()
        assert states(rig) == ["open"]
        for number, hours in enumerate([1, 72]):
            await rig.feed(
                mcl.event("operation", None, operation(clock.now + number, clock.now - hours * HOUR))
            )
            assert states(rig) == ["fixed"]


@pytest.mark.parametrize("count", [1, 5])
async def test_a_period_without_queries_hides_no_earlier_query(start, datahub, clock, count):
    urns = tables(datahub, 2 * count)
    hourly = {"eventGranularity": {"unit": "HOUR", "multiple": 1}}
    for urn, more in zip(urns, [{}, hourly] * count, strict=True):
        queried(datahub, urn, clock.now - (2 * HOUR if more else 20 * DAY), **more)
        queried(datahub, urn, clock.now - HOUR, 0, **more)
    async with start(USED) as rig:
        await rig.run_due()
        assert score(rig) == {"used": (2 * count, 0, 0)}


async def test_nothing_is_unused_where_usage_is_not_reported_or_no_longer(start, datahub, clock):
    busy, idle, never = tables(datahub, 3)
    recent, stopped, _ = tables(datahub, 3, "redshift")
    tables(datahub, 3, "s3")
    for urn, days in ((busy, 1), (idle, 40), (recent, 20), (stopped, 40)):
        queried(datahub, urn, clock.now - days * DAY)
    async with start(USED.replace("[soft_delete]", "[log]")) as rig:
        await rig.run_due()
        assert (open_on(rig), score(rig)) == ({idle, never}, {"used": (2, 2, 0)})
        assert rig.engine.monitor.problems() == []


async def test_a_late_step_does_not_run_once_usage_has_stopped_being_reported(start, datahub, clock):
    [idle] = tables(datahub, 1)
    queried(datahub, idle, clock.now, 0)
    async with start(
        USED.replace("[soft_delete]", "[{soft_delete: {}, after: 20d}]"), settings=RARELY
    ) as rig:
        await rig.advance(30 * DAY)
        assert (states(rig), datahub.get(idle, "status")) == (["open"], {"removed": False})
        queried(datahub, idle, clock.now, 0)
        await rig.feed(Event(datahub.log.records["timeseries"][-1]))
        assert datahub.get(idle, "status") == {"removed": True}


@pytest.mark.parametrize("must", ["last_queried", "last_updated", f"aspects.{USAGE}.timestampMillis"])
async def test_a_series_that_is_hidden_from_us_is_unknown_and_stops_no_other_rule(
    start, datahub, clock, must
):
    urns = tables(datahub, 5)
    for urn in urns:
        queried(datahub, urn, clock.now)
        datahub.put(urn, "operation", operation(clock.now, clock.now))
    datahub.secret_series.add(urns[2])
    async with start(rule(must=f"{{{must}: {{within: 2d}}}}", name="timely"), rule()) as rig:
        await rig.run_due()
        assert score(rig) == {"timely": (4, 0, 0), "owned": (0, 5, 0)}
        [problem] = rig.engine.monitor.problems()
        assert "timely: 1 entities could not be judged" in problem and "403" in problem


async def test_usage_that_graphql_lists_as_empty_after_an_error_is_read_again(start, datahub, clock):
    urns = tables(datahub, 4)
    for urn in urns:
        queried(datahub, urn, clock.now - 3 * DAY)
        queried(datahub, urn, clock.now, 0)
    empty = Reply(body={"data": {"entities": [{"urn": urn, "usageStats": {"buckets": []}} for urn in urns]}})
    datahub.respond = lambda request: empty if b"usageStats" in request.body else None
    async with start(USED) as rig:
        await rig.run_due()
        assert score(rig) == {"used": (4, 0, 0)}


async def test_a_change_sets_off_no_step_by_usage_that_is_not_known(start, datahub):
    steps = "when: tag.added\ndo: [soft_delete]\n"
    by_where = f"name: a\n{steps}where: {{last_queried: {{exists: false}}}}"
    async with start(by_where, f"name: b\n{steps}if: not entity.last_queried") as rig:
        datahub.put(ORDERS, "globalTags", mcl.tags("old"))
        await rig.follow()
        assert (rig.statuses(), datahub.get(ORDERS, "status")) == (["skipped"] * 2, None)
        assert "no usage has been reported for hive" in rig.entries(pipeline="a")[0].reason


async def test_the_series_of_other_types_are_read_too(start, datahub, clock):
    viewed, idle = "urn:li:dashboard:(looker,1)", "urn:li:dashboard:(looker,2)"
    for urn, views in ((viewed, 9), (idle, 0)):
        datahub.put(urn, "dashboardUsageStatistics", {"timestampMillis": 1, "viewsCount": views})
        own(datahub, urn=urn)
    text = "name: p\nwhere: {type: dashboard}\nmust: {aspects.dashboardUsageStatistics.viewsCount: {gt: 0}}"
    async with start(text) as rig:
        await rig.run_due()
        assert open_on(rig) == {idle}


async def test_a_scan_goes_on_past_an_empty_page(start, datahub, monkeypatch):
    monkeypatch.setattr(scanner, "_PAGE", 2)
    urns = tables(datahub, 3)
    datahub.stale_hits.update(mcl.dataset(f"db.t1{letter}") for letter in "abcd")
    async with start(rule()) as rig:
        await rig.run_due()
        assert open_on(rig) == set(urns)


@pytest.mark.parametrize("has_introspection", [True, False])
async def test_each_rules_types_are_searched_whatever_the_others_name(start, datahub, has_introspection):
    assertion, policy = "urn:li:assertion:1", "urn:li:dataHubPolicy:1"
    for urn in (ORDERS, assertion, policy):
        datahub.put(urn, "status", {"removed": False})
    if not has_introspection:
        datahub.respond = lambda request: Reply(body={"errors": [{}]}) if b"__type" in request.body else None
    wheres = {"broad": "{name: '*'}", "checks": "{type: assertion}", "policies": "{type: dataHubPolicy}"}
    wheres |= {"metrics": "{type: metric}", "versions": "{type: versionSet}"}
    wheres["by-urn"] = "{urn: 'urn:li:assertion:*'}"
    async with start(*(f"name: {n}\nwhere: {it}\nmust: {{name: x}}" for n, it in wheres.items())) as rig:
        await rig.run_due()
        found = {each.pipeline: each.entity for each in rig.findings()}
        assert found == {"broad": ORDERS, "checks": assertion, "by-urn": assertion} | (
            {"policies": policy} if has_introspection else {}
        )
        assert "metrics: DataHub cannot search for metric" in " ".join(rig.engine.monitor.problems())


@pytest.mark.parametrize(
    ("wheres", "listed"),
    [
        (["{platform: openapi}"], 4),
        (["{type: dataset, env: dev}"], 2),
        (["{platform: [hive, s3], env: PROD}", "{platform: hive, env: DEV}"], 11),
        (["[{platform: s3}, {platform: OpenApi}]"], 12),
        (["[{platform: s3}, {name: db.t0}]"], 15),
        (["{platform: s3}", "{platform: 'h*'}"], 15),
    ],
)
async def test_a_rule_on_one_platform_or_environment_lists_only_that(start, datahub, wheres, listed):
    for count, platform, env in (
        (1, "hive", "PROD"),
        (2, "hive", "DEV"),
        (4, "OpenApi", "QA"),
        (8, "s3", "PROD"),
    ):
        tables(datahub, count, platform, env)
    rules = [f"name: r{n}\nwhere: {it}\nmust: {{name: x}}" for n, it in enumerate(wheres)]
    async with start(*rules) as rig:
        monitor = rig.engine.monitor
        scan = scanner.Scan(
            rig.engine.gms, monitor.reviewer, await monitor.registry.rule_set(), scanner.Progress(0)
        )
        assert [page async for page in scan.pages()]
        assert scan.progress.seen == listed


async def test_a_new_reader_is_seen_though_the_graph_lags_behind_the_log(start, datahub):
    own(datahub)
    reader = mcl.dataset("db.reader", env="DEV")
    async with start(rule(must="{downstream: {must: {env: PROD}}}"), settings=RARELY) as rig:
        await rig.run_due()
        await rig.feed(mcl.event("upstreamLineage", None, mcl.upstreams(ORDERS), urn=reader))
        assert states(rig) == []
        datahub.put(reader, "upstreamLineage", mcl.upstreams(ORDERS))
        await rig.advance(5)
        assert states(rig) == ["open"]
        datahub.put(reader, "status", {"removed": True})
        await rig.feed(Event(datahub.records[-1]))
        assert states(rig) == ["fixed"]


async def test_a_domain_is_judged_when_an_asset_joins_it_or_changes(start, datahub):
    sales = "urn:li:domain:sales"
    datahub.put(sales, "domainProperties", {"name": "Sales"})
    text = "name: p\nwhere: {type: domain}\nmust: {assets: {must: {owners: {exists: true}}}}"
    async with start(text, settings=RARELY) as rig:
        await rig.run_due()
        datahub.put(ORDERS, "domains", {"domains": [sales]})
        await rig.follow()
        assert [each.failing[0].items for each in rig.findings()] == [(ORDERS,)]
        own(datahub, "ann")
        await rig.follow()
        assert states(rig) == ["fixed"]


async def test_a_table_is_judged_when_the_entity_of_a_column_changes(start, datahub):
    datahub.put(ORDERS, "schemaMetadata", mcl.schema("total (net)"))
    async with start(rule(must="{columns: {must: {tags: pii}}}"), settings=RARELY) as rig:
        await rig.run_due()
        datahub.put(f"urn:li:schemaField:({ORDERS},total %28net%29)", "globalTags", mcl.tags("pii"))
        await rig.follow()
        assert states(rig) == ["fixed"]


async def test_a_list_past_its_cap_is_no_pass(start, datahub, monkeypatch):
    monkeypatch.setattr("mcl_actions.datahub.neighbours.MOST_NEIGHBOURS", 3)
    datahub.put(ORDERS, "upstreamLineage", mcl.upstreams(*tables(datahub, 4)))
    async with start(rule(must="{upstream: {must: {deprecated: false}}}")) as rig:
        await rig.run_due()
        assert score(rig) == {"owned": (4, 0, 0)}
        assert "more than 3 entities lie upstream" in rig.engine.monitor.problems()[0]


EVERYTHING = """\
name: everything
where: {type: dataset, tags: gold}
must:
  columns: {must: {description: {exists: true}, tags: {not: pii}}}
  upstream: {must: {deprecated: false}}
  downstream: {must: {owners: {must: {active: true}}}}
  last_queried: {within: 30d}
"""


@pytest.mark.slow
async def test_columns_lineage_and_usage_are_read_in_bulk(start, datahub, clock):
    urns = tables(datahub, 500)
    columns = mcl.schema(*({"fieldPath": f"c{number}", "description": "Text"} for number in range(10)))
    datahub.put("urn:li:corpuser:ann", "corpUserInfo", {"active": True})
    for number, urn in enumerate(urns):
        datahub.put(urn, "globalTags", mcl.tags("gold"))
        datahub.put(urn, "schemaMetadata", columns)
        datahub.put(urn, "upstreamLineage", mcl.upstreams(urns[number // 50]))
        own(datahub, "ann", urn=urn)
        queried(datahub, urn, clock.now - 3 * DAY, number % 4)
        queried(datahub, urn, clock.now, number % 2)
    async with start(EVERYTHING) as rig:
        await rig.engine.monitor.scan_if_due()
        assert score(rig) == {"everything": (375, 125, 0)}
    assert len(datahub.requests) <= 500 / 20


async def test_they_are_not_read_of_what_where_leaves_out(start, datahub):
    for urn in tables(datahub, 5):
        datahub.put(urn, "schemaMetadata", mcl.schema("id"))
    async with start(EVERYTHING, rule()) as rig:
        await rig.engine.monitor.scan_if_due()
    asked = " ".join(f"{each.target} {each.body}" for each in datahub.requests)
    assert "ownership" in asked
    assert [
        word for word in ("schemaMetadata", "Lineage", "relationships", "Usage", "usage") if word in asked
    ] == []


RESCANNED = {
    "its own aspect": (
        "{description: {exists: false}}",
        ORDERS,
        "datasetProperties",
        {"description": "Text"},
    ),
    "a sibling": ("{tags: {not: old}}", MODEL, "globalTags", mcl.tags("old")),
    "an owner": ("{owners: {must: {active: true}}}", "urn:li:corpuser:ann", "status", {"removed": True}),
    "a reference in an `if`": ("{if: not entity.domain.owners}", TAX, "ownership", mcl.ownership("bo")),
    "a name": ("{domain: {not: Fees}}", TAX, "domainProperties", {"name": "Fees"}),
    "a name in an `if`": ("{if: entity.domain | name != 'Fees'}", TAX, "domainProperties", {"name": "Fees"}),
    "a parent": ("{domain: {not: {under: x}}}", TAX, "domainProperties", {"parentDomain": "urn:li:domain:x"}),
    "a series": ("{rows: {exists: false}}", ORDERS, "datasetProfile", {"timestampMillis": 1, "rowCount": 1}),
    "a new reader": ("{downstream: {exists: false}}", RAW, "upstreamLineage", mcl.upstreams(ORDERS)),
    "a column": (
        "{columns: {must: {tags: {not: old}}}}",
        f"urn:li:schemaField:({ORDERS},id)",
        "globalTags",
        mcl.tags("old"),
    ),
}


@pytest.fixture
def judged(monkeypatch):
    """The URN of each entity that is judged."""
    urns, judge = [], Judge.judge
    monkeypatch.setattr(Judge, "judge", lambda self, urn, *more: urns.append(urn) or judge(self, urn, *more))
    return urns


@pytest.mark.parametrize(("must", "urn", "aspect", "value"), RESCANNED.values(), ids=RESCANNED)
async def test_a_rescan_judges_only_when_something_changed(start, datahub, judged, must, urn, aspect, value):
    """The worker is not given the change's event."""
    datahub.put("urn:li:corpuser:ann", "corpUserInfo", {"active": True})
    datahub.put(MODEL, "siblings", {"siblings": [ORDERS]})
    datahub.put(ORDERS, "siblings", {"siblings": [MODEL]})
    datahub.put(ORDERS, "domains", {"domains": [TAX]})
    datahub.put(ORDERS, "schemaMetadata", mcl.schema("id"))
    own(datahub, "ann")
    async with start(rule(must=must).replace("env: PROD", "platform: hive")) as rig:
        await rig.advance(7 * HOUR)
        assert (judged, states(rig)) == ([ORDERS], [])
        datahub.put(urn, aspect, value)
        await rig.advance(12 * HOUR)
        assert (judged.count(ORDERS), states(rig, entity=ORDERS)) == (2, ["open"])


async def test_a_rescan_sees_a_renaming_bring_all_that_are_alike_into_scope(start, datahub):
    urns = tables(datahub, 3)
    for urn in urns:
        datahub.put(urn, "domains", {"domains": [TAX]})
    async with start(rule().replace("env: PROD", "domain: Fees")) as rig:
        await rig.run_due()
        datahub.put(TAX, "domainProperties", {"name": "Fees"})
        await rig.advance(6 * HOUR)
        assert open_on(rig) == set(urns)


@pytest.mark.parametrize("must", ["{created: {within: 1h}}", "{if: (now - entity.created).seconds < 3600}"])
async def test_a_rescan_sees_what_time_has_changed(start, datahub, clock, must):
    datahub.put(ORDERS, "datasetProperties", {"created": {"time": round(clock.now * 1000)}})
    async with start(rule(must=must)) as rig:
        await rig.run_due()
        clock.now += 6 * HOUR
        await rig.engine.monitor.scan_if_due()
        assert states(rig) == ["open"]


async def test_a_closing_event_counts_though_usage_is_no_longer_known(start, datahub, clock):
    own(datahub)
    queried(datahub, ORDERS, clock.now)
    text = "name: p\nwhen: assertion.failed\nuntil: assertion.passed\ndo: [log]\n"
    text += "where: {last_queried: {within: 7d}}"
    async with start(text, settings=RARELY) as rig:
        await rig.feed(check(clock, "FAILURE"))
        clock.now += 20 * DAY
        await rig.feed(check(clock, "SUCCESS"))
        assert states(rig) == ["fixed"]
