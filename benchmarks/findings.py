"""What rules cost: scans and rescans, rules over lists, the score, and how soon a finding follows its change.

The stand-ins run here and the engine in a process of its own, so CPU and memory are the engine's alone.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.scale import measure
from mcl_actions.datahub.gms import Gms
from mcl_actions.runtime.process import tune_memory
from mcl_actions.sandbox.gms.change_log import Topics
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.store.findings import findings, scores
from tests.rig import mcl
from tests.rig.harness import settings_for, write_workspace
from tests.rig.kafka import open_broker, unique
from tests.rig.stories import TO_WEBHOOK, tagged
from tests.rig.worker import WorkerProcess

PROD, GOLD = "{type: dataset, env: PROD}", "{type: dataset, tags: gold}"
RULES = [
    (PROD, "{owners: {exists: true}}"),
    (PROD, "{description: {exists: true}}"),
    (PROD, "{domain: {exists: true}}"),
    (PROD, "{owners: {exists: true}, description: {exists: true}}"),
    (PROD, "{name: {regex: '^[a-z0-9_.]+$'}}"),
    (PROD, "{name: {not: {word: tmp}}}"),
    (PROD, "[{deprecated: false}, {decommission: {exists: true}}]"),
    (PROD, "{custom_properties.team: {exists: true}}"),
    (PROD, "{tags: [gold, silver, bronze]}"),
    (PROD, "{if: entity.description | length < 2000}"),
    (GOLD, "{last_updated: {within: 24h}}"),
    (GOLD, "{terms: {exists: true}}"),
    (GOLD, "{deprecated: false}"),
    (GOLD, "{if: entity.owners | length >= 1}"),
    ("{platform: snowflake}", "{created: {exists: true}}"),
    ("{platform: hive}", "{container: {exists: false}}"),
    ("{domain: domain1}", "{owners: 'owner*'}"),
    ("{domain: {under: domain2}}", "{description: {exists: true}}"),
    ("{type: dataset, name: '*.finance.*'}", "{tags: {not: public}}"),
    ("{type: dataset, deprecated: true}", "{decommission: {exists: true}}"),
]
PIPELINES = [
    f"name: rule{number}\nwhere: {where}\nmust: {must}\ndo: [{{slack: '#rule{number}'}}]"
    for number, (where, must) in enumerate(RULES)
]


OVER_LISTS = """\
name: over-lists
where: {type: dataset}
must:
  columns: {must: {description: {exists: true}, tags: {not: pii}}}
  owners: {must: {active: true}, at_least: 1}
  upstream: {must: {deprecated: false}}
  downstream: {must: {env: PROD}}
  last_queried: {within: 90d}
"""
ON_A_PLATFORM = "name: hive\nwhere: {type: dataset, platform: hive}\nmust: {owners: {exists: true}}"


def populate(datahub, count, now_ms):
    """2% lack an owner, and 2% a description. 5% are gold, and a tenth of those stale."""
    for number in range(count):
        schema, platform = ("finance", "sales", "product")[number % 3], ("snowflake", "hive")[number % 2]
        put = partial(datahub.put, mcl.dataset(f"analytics.{schema}.daily_orders_{number}", platform))
        described = {"description": f"Orders of shop {number}, less refunds."} if number % 50 != 1 else {}
        put(
            "datasetProperties",
            {"customProperties": {"team": schema}, "created": {"time": now_ms}, **described},
        )
        put("ownership", mcl.ownership(*[f"owner{number % 499}"] if number % 50 else []))
        put("domains", {"domains": [f"urn:li:domain:domain{number % 15}"]})
        put("globalTags", mcl.tags("silver" if number % 20 else "gold"))
        if number % 20 == 0:
            updated = now_ms - (3 * 86_400_000 if number % 200 == 0 else 0)
            put("glossaryTerms", mcl.terms("revenue"))
            put(
                "operation",
                {"timestampMillis": updated, "lastUpdatedTimestamp": updated, "operationType": "INSERT"},
            )
        datahub.records.clear()


async def scan_twice(rig, size):
    async def scan():
        """Meanwhile an ordinary alert is taken in each second."""
        asked, cpu, delays = requests[0], time.process_time(), []
        scanning = asyncio.create_task(rig.engine.monitor.scan_if_due())
        while not scanning.done():
            began = time.process_time()
            await rig.take(tagged(len(delays)))
            while await rig.engine.scheduler.try_turn() and rig.statuses(
                pipeline="audit", statuses=["running"]
            ):
                await rig.engine.scheduler.wait()
            delays.append(time.process_time() - began)
            await asyncio.wait([scanning], timeout=1)
        assert scanning.result(), rig.engine.monitor.problems()
        await rig.advance(60)
        return {
            "entities a CPU second": round(size / (time.process_time() - cpu)),
            "entities a request": round(size / (requests[0] - asked), 1),
            "slowest alert meanwhile, CPU ms": round(1000 * max(delays)),
        }

    requests, send = [0], Gms.request

    def counted(*arguments, **options):
        requests[0] += 1
        return send(*arguments, **options)

    Gms.request = counted
    tune_memory()
    figures = {"first scan": await scan()}
    figures["findings"] = sum(
        rig.database.read_now(partial(findings.count, search=findings.Search())).values()
    )
    rig.clock.now += 6 * 3600
    figures["rescan"] = await scan()
    for by in (None, "domain", "owners"):
        began = time.process_time()
        rig.database.read_now(partial(scores.score, by=by, since=0))
        figures[f"score by {by or 'rule'}, CPU ms"] = round(1000 * (time.process_time() - began))
    return figures


def scan(size):
    with DataHub() as datahub, Inbox() as inbox:
        populate(datahub, size, mcl.TIME_MS)
        cost = measure(scan_twice, size, [*PIPELINES, TO_WEBHOOK], datahub=datahub, inbox=inbox)
        return cost.answer | {"peak MB": round(cost.peak_megabytes), "Slack messages": len(inbox.slack)}


def over_lists(size, columns, readers):
    """Each table reads one other, and one in `readers` is read. Half had no query yesterday, but earlier."""
    with DataHub() as datahub, Inbox() as inbox:
        urns = [mcl.dataset(f"analytics.sales.daily_orders_{number}") for number in range(size)]
        schema = mcl.schema(*({"fieldPath": f"c{each}", "description": "Text"} for each in range(columns)))
        for number, urn in enumerate(urns):
            put = partial(datahub.put, urn)
            put("schemaMetadata", schema)
            put("ownership", mcl.ownership(f"owner{number % 49}"))
            put("upstreamLineage", mcl.upstreams(urns[number // readers]))
            for days_ago, queries in ((5, 3), (1, number % 2)):
                point = {"timestampMillis": mcl.TIME_MS - days_ago * 86_400_000, "totalSqlQueries": queries}
                put("datasetUsageStatistics", point)
            datahub.put(f"urn:li:corpuser:owner{number % 49}", "corpUserInfo", {"active": True})
            datahub.records.clear()
        figures = measure(scan_twice, size, [OVER_LISTS, TO_WEBHOOK], datahub=datahub, inbox=inbox).answer
        return {name: figures[name] for name in ("first scan", "rescan")}


def on_a_platform(size):
    """Half of the catalogue is on it."""
    with DataHub() as datahub, Inbox() as inbox:
        populate(datahub, size, mcl.TIME_MS)
        measure(scan_twice, size, [ON_A_PLATFORM, TO_WEBHOOK], datahub=datahub, inbox=inbox)
        searches = sum(b"scrollAcrossEntities" in each.body for each in datahub.requests)
        read = sum(len(each.json) for each in datahub.requests if each.path.endswith("batchGet"))
        return {"pages of search a scan": searches // 2, "entities read a scan": read // 2}


def follow(size, changes=40):
    """A real worker on Kafka. Seconds from a change in DataHub to the webhook, during a scan and after it."""
    timed = "name: timed\nwhere: {name: 'timed.*'}\nmust: {owners: {exists: true}}\ndo: [webhook]"
    with ExitStack() as stack:
        kafka, inbox = stack.enter_context(open_broker()), stack.enter_context(Inbox())
        topics = Topics(**{stream: kafka.create_topic(unique(stream)) for stream in asdict(Topics())})
        datahub = DataHub(bootstrap=kafka.bootstrap, partition=0, topics=topics)
        populate(datahub, size, round(time.time() * 1000))
        stack.enter_context(datahub)
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_workspace(root, *PIPELINES, timed, settings=settings_for(datahub=datahub, inbox=inbox))
        worker = stack.enter_context(WorkerProcess(root))
        worker.wait_until_ready()

        def seconds_to_tell(number):
            began, before = time.monotonic(), len(inbox.webhooks)
            datahub.put(
                mcl.dataset(f"timed.t{number // 2}"), "ownership", mcl.ownership(*["ann"] * (number % 2))
            )
            while len(inbox.webhooks) == before:
                time.sleep(0.002)
            return time.monotonic() - began

        # A scan's messages go when it ends.
        during = [
            seconds_to_tell(number)
            for number in itertools.takewhile(lambda _: not inbox.slack, itertools.count())
        ]
        after = [seconds_to_tell(number) for number in range(len(during), len(during) + changes)]
        return {
            name: {
                "changes": len(each),
                "median": round(statistics.median(each), 3),
                "most": round(max(each), 3),
            }
            for name, each in (("during the scan", during), ("after it", after))
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000], help="entities to scan")
    sizes = parser.parse_args().sizes
    for size in sizes:
        print(f"{size:,} entities:", json.dumps(scan(size), indent=2))
    print(f"a rule on one platform of {sizes[0]:,}:", json.dumps(on_a_platform(sizes[0])))
    for shape in ((1000, 20, 10), (10_000, 20, 10), (1000, 200, 10), (1000, 20, 100)):
        print("{:,} tables, {} columns, {} readers:".format(*shape), json.dumps(over_lists(*shape), indent=2))
    print("seconds from a change to its webhook:", json.dumps(follow(sizes[0]), indent=2))


if __name__ == "__main__":
    main()
