"""The pieces of work. Each fills its topics, and returns a function that runs every contender once."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka import Producer

from benchmarks import workload
from benchmarks.contenders import OFFICIAL, ROOT, measure
from benchmarks.receiver import Receiver
from benchmarks.workload import fill
from tests.rig.kafka import unique
from tests.rig.postgres import Postgres
from tests.rig.waiting import eventually

OFFICIAL_SECONDS = 8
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


def logging_pipelines(count):
    return [f"{{name: p{number}, when: owner.added, do: [log]}}" for number in range(count)]


def _ours(site, topic, pipelines, *, copies=1, **settings):
    with site.ours(topic, pipelines, **settings) as running:
        return measure(running, topic, copies=copies)


def _filtering(site, *, events, partitions=1, pipelines=1):
    topic = fill(site.kafka, *workload.mostly_irrelevant(events), partitions=partitions)

    def run():
        with site.official(topic, "Log", pipelines=pipelines, aspects=["ownership"]) as running:
            official = measure(running, topic, copies=pipelines, budget=OFFICIAL_SECONDS)
        ours = _ours(site, topic, logging_pipelines(pipelines), copies=pipelines)
        return {"ours": ours, "official": official, "bare loop": site.bare_loop(topic)}

    return run


def filter_one_partition(site):
    """2% match and are logged, 1 partition"""
    return _filtering(site, events=400_000)


def filter_eight_partitions(site):
    """2% match and are logged, 8 partitions"""
    return _filtering(site, events=400_000, partitions=8)


def twenty_pipelines(site):
    """20 such pipelines"""
    return _filtering(site, events=100_000, pipelines=20)


def webhook(site):
    """Every event to a 20 ms webhook"""
    topic = fill(site.kafka, *workload.all_changing(10_000))

    def run():
        with Receiver(0.02) as sink, site.official(topic, "Webhook", url=sink.url) as running:
            official = measure(running, topic, sink=sink, budget=OFFICIAL_SECONDS / 2)
        with Receiver(0.02) as sink, site.ours(topic, [TO_WEBHOOK], url=sink.url) as running:
            return {"ours": measure(running, topic, sink=sink), "official": official}

    return run


def diffing(site):
    """Every event decoded and diffed"""
    topic = fill(site.kafka, *workload.rarely_matching(50_000))

    def run():
        with site.official(topic, "ParseBoth") as running:
            official = measure(running, topic, budget=OFFICIAL_SECONDS)
        return {"ours": _ours(site, topic, [RARE]), "official": official, "bare loop": site.bare_loop(topic)}

    return run


def official_plugin(site):
    """Every event to an official plugin that logs it, from the same file"""
    topic = fill(site.kafka, *workload.all_changing(20_000))

    def through(program):
        with site.official(topic, "Log", program=program) as running:
            return measure(running, topic)

    return lambda: {"ours": through(OURS), "official": through(OFFICIAL)}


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


def many_pipelines(site):
    """200 pipelines against 20, the same events matching"""
    topic = fill(site.kafka, *workload.mostly_irrelevant(100_000))
    kinds = ("owner.added", "tag.added", "column.removed", "description.changed")
    idle = [
        f"{{name: i{n}, when: {kinds[n % 4]}, where: {{name: 'team{n}.*'}}, do: [log]}}" for n in range(199)
    ]
    return lambda: {
        f"{count} pipelines": _ours(site, topic, [*logging_pipelines(1), *idle[: count - 1]])
        for count in (20, 200)
    }


def more_events(site):
    """Ten times the events"""
    topics = [fill(site.kafka, *workload.mostly_irrelevant(count)) for count in (100_000, 1_000_000)]
    return lambda: {f"{topic.events:,} events": _ours(site, topic, logging_pipelines(1)) for topic in topics}


def more_history(site):
    """Ten times the stored history"""
    topic = fill(site.kafka, *workload.all_changing(10_000))
    pipelines = [TO_WEBHOOK.replace("webhook", "log")]
    folder, stores = tempfile.TemporaryDirectory(prefix="history-"), {}
    for count in (20_000, 200_000):
        stores[count] = Path(folder.name) / f"{count}" / "state.db"
        past = fill(site.kafka, *workload.all_changing(count))
        _ours(site, past, pipelines, state=f"sqlite:///{stores[count]}")

    def on_a_copy(store):
        with tempfile.TemporaryDirectory(dir=folder.name) as copy:
            subprocess.run(["cp", "-a", f"{store.parent}/.", copy], check=True)
            subprocess.run(["sync"], check=True)
            return _ours(site, topic, pipelines, state=f"sqlite:///{copy}/state.db")

    return lambda: {f"{count:,} stored": on_a_copy(store) for count, store in stores.items()}


def more_columns(site):
    """Ten times the columns (each figure is for 1,000 columns)"""
    topics = {
        width: fill(site.kafka, *workload.wide_schemas(3_000_000 // width, width))
        for width in (100, 1000, 10_000)
    }

    def per_thousand(figures, width):
        return figures._replace(rate=figures.rate * width / 1000, cpu=figures.cpu * 1000 / width)

    return lambda: {
        f"{width:,} columns": per_thousand(_ours(site, topic, [RARE]), width)
        for width, topic in topics.items()
    }


def backlog(site):
    """A backlog of a million events, a hundred of them of 5 MB"""
    topic = fill(site.kafka, *workload.with_giants(1_000_000))
    giants_too = "{name: wide, when: {change: column.added, column: c4999}, do: [{log: a giant changed}]}"

    def run():
        with site.ours(topic, [*logging_pipelines(1), giants_too]) as running:
            figures = measure(running, topic)
            assert running.text().count("a giant changed") == 100
        return {"ours": figures}

    return run


def start_up(site):
    """Start-up, in seconds"""

    def seconds(*command):
        began = time.monotonic()
        subprocess.run(command, check=True, capture_output=True, cwd=ROOT)
        return {"seconds": time.monotonic() - began}

    return lambda: {
        "--help": seconds(OURS, "--help"),
        "validate": seconds(OURS, "validate"),
        "official --help": seconds(OFFICIAL, "--help"),
    }


def workers(site):
    """Workers on PostgreSQL: one partition, and a receiver that takes 500 ms"""

    def crew(postgres, count):
        topic = workload.Topic(site.kafka.create_topic(), 1000 * count, 1, range(1000 * count))
        shared = {"state": postgres.new_database(), "group": unique("crew")}
        with Receiver(0.5) as sink, ExitStack() as stack:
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


CASES = (
    *(filter_one_partition, filter_eight_partitions, twenty_pipelines, webhook, diffing, official_plugin),
    *(latency, many_pipelines, more_events, more_history, more_columns, backlog, start_up, workers),
)
