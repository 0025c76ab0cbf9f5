"""A verdict is the same by scan, event, timer, dry run and `test`, at any batch size, beside any rules."""

import asyncio
import json
import random
import time

import pytest

from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.findings import scanner
from mcl_actions.operations.scan import scan_now
from mcl_actions.previews.example_runner import run_example
from mcl_actions.workspace.workspace import load_workspace
from tests.findings.support import DAY, HOUR
from tests.rig import mcl
from tests.rig.harness import Clock, running, settings_for, write_workspace

NOW = time.time() // 1
"""A dry run goes by the real clock."""
MUSTS = {
    "fresh": "{last_updated: {within: 2d}}",
    "used": "{last_queried: {within: 30d}}",
    "reported": "{aspects.datasetUsageStatistics.timestampMillis: {within: 30d}}",
    "filled": "{rows: {gt: 100}}",
    "described": "{columns: {must: {description: {exists: true}}, at_least: 50%}}",
    "owned": "{owners: {must: {active: true}, at_least: 1}}",
    "sound": "{upstream: {must: {deprecated: false}, hops: 2}}",
    "unread": "{downstream: {exists: false}}",
    "kept": "{properties.retention: 1y}",
}
BUSY = mcl.dataset("busy")
PEOPLE = {"urn:li:corpuser:ann": True, "urn:li:corpuser:bo": False}


def ago(hours):
    return round((NOW - hours * HOUR) * 1000)


def random_world(seed, size):
    """By URN and aspect, the values in the order of writing. Only Hive reports usage."""
    chance = random.Random(seed)
    urns = [mcl.dataset(f"t{number}", chance.choice(["hive", "hive", "s3"])) for number in range(size)]

    def some(make):
        return [make(number) for number in range(chance.choice([0, 1, 2, 2]))]

    def operation(number):
        kind, hours = chance.choice(["INSERT", "INSERT", "ALTER"]), chance.choice([5, 40, 60, 900])
        return {"timestampMillis": ago(2 - number), "lastUpdatedTimestamp": ago(hours), "operationType": kind}

    def usage(number):
        days = chance.choice([[40, 90], [3, 35]][number])
        return {"timestampMillis": ago(24 * days), "totalSqlQueries": chance.choice([0, 4])}

    def profile(number):
        spec = chance.choice([{}, {"partitionSpec": {"type": "QUERY", "partition": "SAMPLE"}}])
        return {"timestampMillis": ago(9 - number), "rowCount": chance.choice([0, 1000]), **spec}

    world = {BUSY: {"status": [{"removed": False}]}}
    world[BUSY]["datasetUsageStatistics"] = [{"timestampMillis": ago(24), "totalSqlQueries": 1}]
    world |= {urn: {"corpUserInfo": [{"active": is_active}]} for urn, is_active in PEOPLE.items()}
    for urn in urns:
        columns = [{"fieldPath": name, "description": chance.choice(["", "Text"])} for name in "abc"]
        retention = {"propertyUrn": "urn:li:structuredProperty:retention"}
        retention["values"] = [{"string": chance.choice(["1y", "7y"])}]
        world[urn] = {
            "operation": some(operation),
            "datasetUsageStatistics": some(usage) if ":hive," in urn else [],
            "datasetProfile": some(profile),
            "schemaMetadata": [mcl.schema(*columns)],
            "ownership": [mcl.ownership(*chance.sample(list(PEOPLE), chance.randrange(3)))],
            "upstreamLineage": [mcl.upstreams(*chance.sample(urns, chance.randrange(2)))],
            "deprecation": [{"deprecated": chance.random() < 0.2}],
            "structuredProperties": [{"properties": chance.choice([[], [retention]])}],
        }
        if chance.random() < 0.3:
            documented = {"documentations": [{"documentation": "Text"}]}
            world[f"urn:li:schemaField:({urn},a)"] = {"documentation": [documented]}
    for model, table in zip(urns[:5], urns[5:10], strict=True):
        world[model]["siblings"] = [{"siblings": [table], "primary": True}]
        world[table]["siblings"] = [{"siblings": [model], "primary": False}]
    return world


def fill(datahub, world):
    for urn, aspects in world.items():
        for name, values in aspects.items():
            for value in values:
                datahub.put(urn, name, value)


def rule(name):
    return f"name: {name}\nwhere: {{type: dataset}}\nmust: {MUSTS[name]}\n"


def evidence(records):
    return {(each.pipeline, each.entity): each.failing for each in records if each.status == "open"}


@pytest.fixture
def start(tmp_path_factory, datahub):
    """Each call has a store of its own."""
    settings = {"findings": {"scan_every": "365d"}}
    return lambda names, now=NOW: running(
        tmp_path_factory.mktemp("w"), *map(rule, names), datahub=datahub, clock=Clock(now), settings=settings
    )


async def scanned(start, names):
    async with start(names) as rig:
        await rig.run_due()
        assert rig.engine.monitor.problems() == []
        return evidence(rig.findings())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
async def test_a_worker_finds_the_same_in_every_way(start, datahub, monkeypatch, seed):
    world, log = random_world(seed, 55), datahub.log.records
    async with start(MUSTS) as rig:
        await rig.run_due()
        fill(datahub, world)
        events = [Event(record) for record in (*log["versioned"], *log["timeseries"])]
        random.Random(seed).shuffle(events)
        for first in range(0, len(events), 200):
            await rig.feed(*events[first : first + 200])
        by_event = evidence(rig.findings())

    expected = await scanned(start, MUSTS)
    assert {name for name, _ in expected} == MUSTS.keys()
    assert by_event == expected
    for name in MUSTS:
        assert await scanned(start, [name]) == {key: it for key, it in expected.items() if key[0] == name}
    async with start(MUSTS, NOW - DAY) as rig:
        await rig.advance(DAY)
        assert evidence(rig.findings()) == expected
    async with start(MUSTS) as rig:
        report = await scan_now(rig.workspace, None, asyncio.Event(), lambda *_: None, dry_run=True)
        assert evidence(report.moved) == expected
    datahub.log.layout = "0.13"
    assert await scanned(start, MUSTS) == expected
    datahub.log.layout = "1.6"
    monkeypatch.setattr(scanner, "_PAGE", [1, 7][seed])
    assert await scanned(start, MUSTS) == expected


@pytest.mark.slow
async def test_a_pipelines_own_test_finds_what_a_scan_does(start, datahub, tmp_path):
    world = random_world(2, 14)
    # A test gives other entities one point of a series, and the entity itself two.
    subjects = [urn for urn, aspects in world.items() if "schemaMetadata" in aspects]
    for aspects in (world[urn] for urn in subjects if "siblings" in world[urn]):
        aspects.update({name: aspects[name][:1] for name in TIMESERIES_ASPECTS & aspects.keys()})
    fill(datahub, world)
    expected = await scanned(start, MUSTS)

    def state(urn, index):
        return {"aspects": {name: values[index] for name, values in world[urn].items() if values}}

    for name in MUSTS:
        tests = []
        for urn in subjects:
            given = {"entity": urn, "now": NOW, "before": state(urn, 0), "after": state(urn, -1)}
            given["lookups"] = {other: state(other, -1) for other in world if other != urn}
            tests.append({"given": given, "finding": "open" if (name, urn) in expected else "none"})
        text = f"{rule(name)}tests: {json.dumps(tests)}"
        [pipeline] = load_workspace(write_workspace(tmp_path, text, settings=settings_for())).pipelines
        results = [await run_example(pipeline, example, tmp_path) for example in pipeline.tests]
        assert [each for each in results if not each.passed] == []
