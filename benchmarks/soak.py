"""The memory of a worker with the whole cookbook, on a steady re-ingestion. It fails if that grows on."""

import argparse
import itertools
import statistics
import sys
import time

import psutil
from confluent_kafka import Producer

from benchmarks import workload
from benchmarks.cases import with_catalogue
from benchmarks.contenders import Site
from tests.rig.kafka import MAX_MESSAGE, ApacheKafka

_MOST_GROWTH = 1.05
"""From the middle third of the run to the last."""


def soak(minutes, rate):
    """The resident megabytes at the end of each minute."""
    messages, _ = workload.reingestion(minutes * 60 * rate)
    with ApacheKafka() as kafka, with_catalogue() as (datahub, inbox):
        topic = workload.fill(kafka, [], range(0))
        settings = {"compression.type": "snappy", "message.max.bytes": MAX_MESSAGE}
        producer = Producer(kafka.client_settings() | settings)
        with Site(kafka, datahub).cookbook(topic, inbox) as (worker, _):
            began = time.monotonic()
            for second in range(1, minutes * 60 + 1):
                for message in itertools.islice(messages, rate):
                    producer.produce(topic.name, message)
                producer.flush()
                time.sleep(max(0, began + second - time.monotonic()))
                if second % 60 == 0:
                    megabytes = psutil.Process(worker.process.pid).memory_info().rss / 2**20
                    done = f"{worker.metric('events_total'):,.0f} events"
                    ended = f"{worker.metric('executions_total'):,.0f} executions"
                    print(f"minute {second // 60}: {megabytes:.0f} MB, {done}, {ended}", flush=True)
                    yield megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=int, default=500, help="events a second")
    arguments = parser.parse_args()
    sizes = list(soak(arguments.minutes, arguments.rate))
    third = len(sizes) // 3
    middle, last = statistics.median(sizes[third : 2 * third]), statistics.median(sizes[2 * third :])
    sys.exit(last > middle * _MOST_GROWTH)
