"""The table's rows. Each fills its topics, and returns a function that runs every contender once."""

import re
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil
from confluent_kafka import Producer

from benchmarks import workload
from benchmarks.contenders import OFFICIAL, measure
from benchmarks.receiver import Receiver
from benchmarks.workload import fill
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from tests.rig import mcl
from tests.rig.harness import settings_for, write_workspace
from tests.rig.kafka import new_topics, unique
from tests.rig.postgres import Distant, Postgres
from tests.rig.waiting import eventually
from tests.rig.worker import WorkerProcess

OFFICIAL_SECONDS = 3
OURS = str(Path(sys.executable).with_name("mcl-actions"))
TO_WEBHOOK = "{name: all, when: [column.added, owner.*, tag.added, term.added], do: [webhook]}"
RARE = """
name: rare
when:
  - {change: owner.added, owner: "urn:li:corpuser:rare"}
  - {change: [tag.added, tag.removed], tag: "urn:li:tag:rare"}
  - {change: [term.added, term.removed], term: "urn:li:glossaryTerm:rare"}
  - {change: column.*, column: rare}
do: [log]
"""
_TAGGER = "{name: p, when: column.added, do: [add_tag: {tag: pii, target: column}]}"
_BEHIND_SLACK = """state IN ('queued', 'sending', 'draining') AND not_before = created_at"""
_QUIET_SECONDS = 2


def once(case):
    """For a case that only counts, or that is too long to repeat."""
    case.runs = 1
    return case


def logging_pipelines(count):
    return [f"{{name: p{number}, when: owner.added, do: [log]}}" for number in range(count)]


def measure_ours(site, topic, pipelines, *, copies=1, **settings):
    with site.ours(topic, pipelines, **settings) as running:
        return measure(running, topic, copies=copies)


def filtering(site, *, events, partitions=1, pipelines=1, seconds=OFFICIAL_SECONDS):
    topic = fill(site.kafka, *workload.mostly_irrelevant(events), partitions=partitions)

    def run():
        with site.official(topic, "Log", pipelines=pipelines, aspects=["ownership"]) as running:
            official = measure(running, topic, copies=pipelines, budget=seconds)
        ours = measure_ours(site, topic, logging_pipelines(pipelines), copies=pipelines)
        bare = {"bare loop": site.bare_loop(topic)} if pipelines == 1 else {}
        return {"ours": ours, "official": official, **bare}

    return run


def filter_one_partition(site):
    """2% match and are logged"""
    return filtering(site, events=300_000)


def tags_among_schemas(site):
    """2% add a tag, and the rest change a schema"""
    return _finding_tags(site, fill(site.kafka, *workload.tags_among_schemas(100_000)))


def tags_among_small_schemas(site):
    """The same, with small schemas on 32 partitions"""
    messages, matching = workload.tags_among_schemas(200_000, most_columns=10)
    return _finding_tags(site, fill(site.kafka, messages, matching, partitions=32))


def _finding_tags(site, topic):
    def run():
        # Every event could hold a tag, so a filter would only slow theirs down.
        with site.official(topic, "FindTags") as running:
            official = measure(running, topic, budget=OFFICIAL_SECONDS)
        ours = measure_ours(site, topic, ["{name: tagged, when: tag.added, do: [log]}"])
        return {"ours": ours, "official": official}

    return run


def twenty_pipelines(site):
    """20 pipelines, each matching the same 2%"""
    return filtering(site, events=40_000, pipelines=20, seconds=2 * OFFICIAL_SECONDS)


def _sending(site, *, events, seconds=None):
    topic = fill(site.kafka, *workload.all_changing(events))

    def run():
        with Receiver(0.02) as sink, site.official(topic, "Webhook", url=sink.url) as running:
            official = measure(running, topic, sink=sink, budget=OFFICIAL_SECONDS)
        with Receiver(0.02) as sink, site.ours(topic, [TO_WEBHOOK], url=sink.url) as running:
            ours = measure(running, topic, sink=sink, budget=seconds, in_order=False)
        return {"ours": ours, "official": official}

    return run


def webhook(site):
    """Every event to a 20 ms webhook"""
    return _sending(site, events=6000)


def catching_up(site):
    """The same, while intake catches up on 100,000 events"""
    return _sending(site, events=100_000, seconds=8)


def diffing(site):
    """Every event decoded and diffed"""
    topic = fill(site.kafka, *workload.rarely_matching(30_000))

    def run():
        with site.official(topic, "ParseBoth") as running:
            official = measure(running, topic, budget=OFFICIAL_SECONDS)
        return {"ours": measure_ours(site, topic, [RARE]), "official": official}

    return run


def official_plugin(site):
    """Every event to an unmodified official plugin"""
    topic = fill(site.kafka, *workload.all_changing(12_000))

    def through(program, budget=None):
        with site.official(topic, "Log", program=program) as running:
            return measure(running, topic, budget=budget)

    return lambda: {"ours": through(OURS), "official": through(OFFICIAL, OFFICIAL_SECONDS)}


def latency(site):
    """Produce to webhook at 200 events a second, in ms"""
    messages = list(workload.all_changing(1601)[0])

    def through(start):
        topic = fill(site.kafka, messages[:1], range(1))
        producer = Producer(site.kafka.client_settings() | {"linger.ms": 0})
        with Receiver(0) as sink, start(topic, sink.url):
            eventually(sink.count, timeout=120)
            producer.list_topics(topic.name, timeout=30)
            began, sent = time.monotonic(), {}
            for number, message in enumerate(messages[1:], 1):
                time.sleep(max(0, began + number / 200 - time.monotonic()))
                sent[number] = time.monotonic()
                producer.produce(topic.name, message)
            eventually(lambda: sink.count() == len(messages), timeout=120)
        centiles = statistics.quantiles(
            [(at - sent[number]) * 1000 for at, number in sink.arrivals[1:]], n=100
        )
        return {"p50": centiles[49], "p99": centiles[98]}

    return lambda: {
        "ours": through(lambda topic, url: site.ours(topic, [TO_WEBHOOK], url=url)),
        "official": through(lambda topic, url: site.official(topic, "Webhook", url=url)),
    }


@once
def wide_table(site):
    """Tags on every column of one table"""

    def tag_all(width):
        columns = [f"customer_column_{number}" for number in range(width)]
        with DataHub(bootstrap=site.kafka.bootstrap, partition=0, topics=new_topics(site.kafka)) as datahub:
            datahub.put("urn:li:tag:pii", "tagProperties", {"name": "pii"})
            with tempfile.TemporaryDirectory() as root:
                write_workspace(Path(root), _TAGGER, settings=settings_for(datahub=datahub))
                with WorkerProcess(Path(root)) as worker:
                    worker.wait_until_ready(timeout=120)
                    return _watch_tagging(worker, datahub, columns)

    return lambda: {f"{width:,} columns": tag_all(width) for width in (100, 1000, 10_000)}


def _watch_tagging(worker, datahub, columns):
    process = psutil.Process(worker.process.pid)
    cpu_before, asked_before, slowest = sum(process.cpu_times()[:2]), len(datahub.requests), 0.0
    datahub.put(mcl.dataset(), "schemaMetadata", mcl.schema(*columns))
    while not worker.metric("executions_total", status="done"):
        began = time.monotonic()
        assert worker.get("/healthz")[0] == 200
        slowest = max(slowest, time.monotonic() - began)
        time.sleep(0.1)
    assert len(datahub.get(mcl.dataset(), "editableSchemaMetadata")["editableSchemaFieldInfo"]) == len(
        columns
    )
    return {
        "µs of CPU a column": (sum(process.cpu_times()[:2]) - cpu_before) / len(columns) * 1e6,
        "requests": len(datahub.requests) - asked_before,
        "ms for the slowest /healthz": slowest * 1000,
    }


@contextmanager
def with_catalogue():
    """Stand-ins that hold the workload's entities, and know its people."""
    with DataHub() as datahub, Inbox() as inbox:
        for urn, aspect, value in workload.catalogue():
            datahub.put(urn, aspect, value)
        for email in set(re.findall(r"[\w.+-]+@[\w.-]+", str(workload.catalogue()))):
            inbox.add_member(email)
        yield datahub, inbox


@once
def cookbook(site):
    """The whole cookbook on a re-ingestion of 500,000 events, 2% of them real changes"""
    topic = fill(site.kafka, *workload.reingestion(500_000))

    def run():
        with with_catalogue() as (datahub, inbox):  # noqa: SIM117
            with site._replace(datahub=datahub).cookbook(topic, inbox) as (worker, store):
                eventually(lambda: worker.metric("events_total"), timeout=120)
                began, first = time.time(), worker.metric("events_total")
                while worker.metric("events_total") < topic.events:
                    time.sleep(0.5)
                all_read = time.time()
                eventually(lambda: time.time() > datahub.requests[-1].time + _QUIET_SECONDS, timeout=300)
                seconds = max(all_read, datahub.requests[-1].time) - began
                assert worker.terminate() == 0, worker.log[-3000:]
                assert not _count(store, "status = 'failed'"), worker.log[-3000:]
                figures = {
                    "rate": (topic.events - first) / seconds,
                    "executions": _count(store, "true"),
                    "left for Slack's pace": _count(store, _BEHIND_SLACK),
                    "requests": len(datahub.requests),
                    "MB stored": store.stat().st_size / 1e6,
                }
        return {"ours": figures}

    return run


def _count(store, condition):
    with closing(sqlite3.connect(store)) as connection:
        return connection.execute(f"SELECT count(*) FROM executions WHERE {condition}").fetchone()[0]


@once
def workers(site):
    """Workers on PostgreSQL 3 ms away: one partition, and a receiver that takes 500 ms"""

    def crew(postgres, count):
        topic = workload.Topic(site.kafka.create_topic(), 800 * count, 1, range(800 * count))
        with Distant(postgres.new_database(), 0.003) as store, Receiver(0.5) as sink, ExitStack() as stack:
            shared = {"state": store.url, "group": unique("crew")}
            running = [
                stack.enter_context(site.ours(topic, [TO_WEBHOOK], url=sink.url, **shared))
                for _ in range(count)
            ]
            eventually(lambda: all(" reading " in each.text() for each in running), timeout=120)
            site.kafka.produce(topic.name, workload.all_changing(topic.events)[0])
            return measure(running, topic, sink=sink)

    def run():
        with Postgres(durable=True) as postgres:
            return {f"{count} at once": crew(postgres, count) for count in (1, 2, 4)}

    return run


TABLE = (
    *(official_plugin, filter_one_partition, tags_among_schemas, tags_among_small_schemas),
    *(twenty_pipelines, webhook, catching_up, diffing, latency, wide_table, cookbook, workers),
)
