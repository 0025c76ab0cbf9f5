"""The answers in docs/how-do-i.md, run on DataHub's e-commerce showcase.

What to expect is worked out here from the files, with none of the package's code. The showcase has no
usage, profiles or operations, so the tests add those.
"""

import re
from datetime import UTC, datetime

import networkx
import pytest

from mcl_actions.events.event import Event
from tests.acceptance.showcase import ANSWERS, FRIDAY, report
from tests.findings.support import DAY, HOUR, score
from tests.rig import mcl
from tests.rig.approvals import ANN, decide, hire_ann, waiting

PII = "urn:li:glossaryTerm:b2fd91.1598cf93-c199-43a1-8833-fce96faa9a1a"
SLA = "showcase.dataFreshnessSla"


def failing(rig, pipeline=None):
    """By entity with an open finding, the items that it names."""
    found = rig.findings(statuses=["open"], pipeline=pipeline)
    return {each.entity: [sorted(it.items) for it in each.failing] for each in found}


def loaded(datahub, urn, time):
    stamp = round(time * 1000)
    point = {"timestampMillis": stamp, "lastUpdatedTimestamp": stamp, "operationType": "INSERT"}
    datahub.put(urn, "operation", point)


async def test_plain_rules_count_what_the_files_hold(start, showcase):
    def has(aspect, key):
        return lambda urn: any(showcase.aspect(twin, aspect).get(key) for twin in showcase.twins(urn))

    def is_kept_a_year(urn):
        properties = showcase.aspect(urn, "structuredProperties")["properties"]
        return any(each["values"] == [{"string": "1 year"}] for each in properties)

    tests = {
        "{domain: {exists: true}}": has("domains", "domains"),
        "{terms: {exists: true}}": has("glossaryTerms", "terms"),
        "{properties.showcase.retentionPeriod: 1 year}": is_kept_a_year,
    }
    rules = [f"name: r{n}\nwhere: {{type: dataset}}\nmust: {must}" for n, must in enumerate(tests)]
    async with start(*rules) as rig:
        await rig.run_due()
        for number, passes in enumerate(tests.values()):
            expected = {urn for urn in showcase.things if not passes(urn)}
            assert 0 < len(expected) < len(showcase.things) == 54
            assert failing(rig, f"r{number}").keys() == expected
            assert score(rig)[f"r{number}"] == (54 - len(expected), len(expected), 0)


async def test_columns_are_described_and_addresses_labelled(start, showcase):
    expected = {}
    for urn in showcase.things:
        described, terms = showcase.columns(urn)
        blank = sorted(name for name in described if not described[name])
        addresses = [name for name in described if "email" in re.split(r"[^a-z]+", name)]
        faults = [
            blank if len(blank) > 0.2 * len(described) else [],
            [it for it in addresses if PII not in terms[it]],
        ]
        if any(faults):
            expected[urn] = [sorted(each) for each in faults if each]
    assert 0 < len(expected) < len(showcase.things)

    async with start(ANSWERS["gold-is-documented.yaml"].replace(", tags: gold", "")) as rig:
        await rig.run_due()
        found = {urn: [sorted(map(str.lower, each)) for each in items] for urn, items in failing(rig).items()}
        assert found == expected


@pytest.mark.parametrize(
    ("platform", "name"), [("snowflake", ".order_details"), ("dbt", ".orders"), ("postgres", ".customers")]
)
async def test_the_readers_of_a_table_are_judged_when_it_is_deprecated(
    start, showcase, datahub, platform, name
):
    table, graph = showcase.table(platform, name), showcase.lineage()
    readers = {reader for twin in showcase.twins(table) for reader in graph.successors(twin)}
    expected = {urn for urn in showcase.things if readers.intersection(showcase.twins(urn))}
    expected -= set(showcase.twins(table))
    assert expected

    async with start(ANSWERS["sound-inputs.yaml"]) as rig:
        await rig.run_due()
        assert score(rig) == {"sound-inputs": (54, 0, 0)}
        datahub.put(table, "deprecation", {"deprecated": True, "note": "", "actor": "urn:li:corpuser:ann"})
        await rig.follow()
        assert failing(rig).keys() == expected
        assert all(set(items) <= set(showcase.twins(table)) for [items] in failing(rig).values())
        datahub.delete(table, "deprecation")
        await rig.follow()
        assert failing(rig) == {}


async def test_the_dashboards_that_personal_data_reaches_are_tagged(start, showcase, datahub):
    graph, lone = showcase.lineage(), "urn:li:dashboard:(looker,reads-nothing)"
    datahub.put(lone, "status", {"removed": False})
    personal = {
        urn for urn in showcase.datasets if any(PII in it for it in showcase.columns(urn)[1].values())
    }
    dashboards = [urn for urn in showcase.held if urn.startswith("urn:li:dashboard:")]
    expected = {urn for urn in dashboards if personal & networkx.ancestors(graph, urn)}
    assert expected

    async with start(ANSWERS["pii-on-dashboards.yaml"]) as rig:
        await rig.run_due()
        await rig.follow()
        tagged = {urn for urn in (*dashboards, lone) if "contains-pii" in str(datahub.get(urn, "globalTags"))}
        assert (tagged, failing(rig)) == (expected, {})


async def test_every_table_has_an_owner_who_is_still_there(start, showcase, datahub):
    def unowned(*left):
        owners = {
            urn: {
                it["owner"]
                for twin in showcase.twins(urn)
                for it in showcase.aspect(twin, "ownership").get("owners", ())
            }
            for urn in showcase.things
        }
        return {urn for urn in owners if not (owners[urn] & showcase.held.keys()).difference(left)}

    people = [urn for urn in showcase.held if urn.startswith("urn:li:corpuser:")]
    assert set() < unowned() < unowned(*people) < set(showcase.things)
    async with start(ANSWERS["needs-an-owner.yaml"]) as rig:
        await rig.run_due()
        assert failing(rig).keys() == unowned()
        for urn in people:
            datahub.put(urn, "corpUserStatus", {"status": "SUSPENDED"})
        await rig.follow()
        assert failing(rig).keys() == unowned(*people)


async def test_an_unused_table_is_deprecated_its_readers_warned_and_then_it_goes(
    start, showcase, datahub, inbox
):
    names = (".customers", ".orders", ".regions", ".countries")
    idle, revived, spared, never = (showcase.table("snowflake", name) for name in names)
    busy = [urn for urn in showcase.on("snowflake") if urn not in (idle, revived, spared, never)]
    for urn, days_ago in (*((urn, 1) for urn in busy), (idle, 91), (revived, 200), (spared, 120)):
        for ago, queries in ((days_ago, 7), (0, 0)):
            point = {"timestampMillis": round((FRIDAY - ago * DAY) * 1000), "totalSqlQueries": queries}
            datahub.put(urn, "datasetUsageStatistics", point)
    dashboard = next(urn for urn in showcase.held if urn.startswith("urn:li:dashboard:(looker"))
    assert {idle, never} <= networkx.ancestors(showcase.lineage(), dashboard)
    datahub.put(dashboard, "ownership", mcl.ownership("ann"))
    hire_ann(datahub)

    def with_flag(aspect, flag):
        return {urn for urn in showcase.datasets if (datahub.get(urn, aspect) or {}).get(flag)}

    def told_ann():
        return " ".join(each.text for each in inbox.slack if each.to == ANN).lower()

    async def pass_days(days):
        for _ in range(days):
            await rig.advance(DAY)
            await report(rig, datahub, busy[0], "datasetUsageStatistics", rig.clock.now, totalSqlQueries=1)
            await rig.follow()

    async with start(ANSWERS["retire-unused.yaml"].replace("snowflake", "[snowflake, postgres]")) as rig:
        await rig.advance(60)
        assert (failing(rig).keys(), rig.engine.monitor.problems()) == ({idle, revived, spared, never}, [])
        assert with_flag("deprecation", "deprecated") == set()
        decide(rig, [each for each in waiting(rig) if spared in repr(each)], "rejected")
        decide(rig, waiting(rig), "approved")
        await pass_days(1)
        assert with_flag("deprecation", "deprecated") == {idle, revived, never}

        await report(rig, datahub, revived, "datasetUsageStatistics", rig.clock.now, totalSqlQueries=2)
        await pass_days(21)
        assert (with_flag("deprecation", "deprecated"), told_ann()) == ({idle, never}, "")
        await pass_days(2)
        assert ["customers" in told_ann(), "countries" in told_ann(), "regions" in told_ann()] == [1, 1, 0]
        assert with_flag("status", "removed") == set()
        await pass_days(8)
        assert with_flag("status", "removed") == {idle, never}


async def test_only_whole_profiles_are_compared(start, showcase, datahub):
    sample = {"partitionSpec": {"type": "QUERY", "partition": "SAMPLE"}}
    partition = {"partitionSpec": {"type": "PARTITION", "partition": "2026-03-27"}}
    whole = {"partitionSpec": {"type": "FULL_TABLE", "partition": "FULL_TABLE_SNAPSHOT"}}
    counts = {
        urn: showcase.aspect(urn, "storageFeatures").get("rowCount") for urn in showcase.on("snowflake")
    }
    counts = {urn: count for urn, count in counts.items() if count}
    later = {urn: count * (50 + 5 * number) // 100 for number, (urn, count) in enumerate(counts.items())}
    expected = {urn for urn in counts if 10 * later[urn] < 7 * counts[urn]}
    assert 0 < len(expected) < len(counts)

    async with start(ANSWERS["rows-dropped.yaml"].replace("slack: owners", "log")) as rig:
        for urn, count in counts.items():
            profiles = [(count, {}), (1, sample), (1, partition), (later[urn], whole), (later[urn], whole)]
            for hour, (rows, spec) in enumerate(profiles):
                await report(rig, datahub, urn, "datasetProfile", FRIDAY + hour * HOUR, rowCount=rows, **spec)
        assert sorted(each.entity for each in rig.entries() if each.status != "skipped") == sorted(expected)


async def test_a_deadline_keeps_to_berlins_clock(start, showcase, datahub):
    on_time, late = showcase.on("postgres")[:2]
    for urn in showcase.on("postgres"):
        loaded(datahub, urn, FRIDAY - 7 * HOUR)
    monday_at_seven = datetime(2026, 3, 30, 5, tzinfo=UTC).timestamp()
    async with start(ANSWERS["loaded-by-seven.yaml"].replace("tags: gold", "platform: postgres")) as rig:
        await rig.advance(monday_at_seven - 1 - FRIDAY)
        assert failing(rig) == {}
        loaded(datahub, on_time, rig.clock.now)
        await rig.advance(1)
        assert failing(rig).keys() == set(showcase.on("postgres")) - {on_time}
        loaded(datahub, late, rig.clock.now + 1)
        await rig.feed(Event(datahub.log.records["timeseries"][-1]))
        assert failing(rig).keys() == set(showcase.on("postgres")) - {on_time, late}


async def test_each_table_goes_stale_after_its_own_sla(start, showcase, datahub):
    def sla_of(urn):
        properties = showcase.aspect(urn, "structuredProperties")["properties"]
        return next(each["values"][0]["string"] for each in properties if each["propertyUrn"].endswith(SLA))

    for urn in showcase.datasets:
        loaded(datahub, urn, FRIDAY)
    async with start(
        ANSWERS["within-its-sla.yaml"]
        .replace("properties.sla }", f"properties['{SLA}'] }}")
        .replace("properties.sla", f"properties.{SLA}")
    ) as rig:
        overdue = []
        for sla, seconds in (("Hourly", HOUR), ("Daily", DAY), ("Weekly", 7 * DAY), ("Monthly", 31 * DAY)):
            await rig.advance(FRIDAY + seconds - rig.clock.now)
            assert failing(rig).keys() == set(overdue)
            await rig.advance(1)
            overdue += [urn for urn in showcase.things if sla_of(urn) == sla]
            assert failing(rig).keys() == set(overdue)
        [problem] = rig.engine.monitor.problems()
        assert "'Real-time' is not a length of time" in problem
