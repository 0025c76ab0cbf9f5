"""Topics of change-log events made from real connector output, each with a previous value."""

import copy
import itertools
import math
import os
import random
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import orjson
from confluent_kafka import Producer

from mcl_actions.events.files.ingestion import IngestionFile
from tests.rig import mcl
from tests.rig.kafka import MAX_MESSAGE

MARK = rb"bench_(\d+)_"
"""Finds an event's number in its URN, wherever that is printed or sent."""
_LISTS = {"ownership": "owners", "globalTags": "tags", "glossaryTerms": "terms", "schemaMetadata": "fields"}
_BLANK = "bench_00000000_"
_SYSTEM = {"lastObserved": mcl.TIME_MS, "runId": "snowflake-2026_03_01-09_30_00", "version": "2"}


class Topic(NamedTuple):
    name: str
    events: int
    partitions: int
    matching: range
    """The numbers of the events that must be delivered."""

    def partition_of(self, number):
        return number // self.matching.step % self.partitions


@cache
def catalogue():
    """Every (URN, aspect name, value) that the sample files hold, in a fixed shuffled order."""
    folder = Path(os.environ["MCL_ACTIONS_TEST_DATA"]) / "catalogue"
    aspects = [
        (urn, name, orjson.loads(value))
        for path in sorted(folder.glob("*.json"))
        for urn, values in IngestionFile(path).entities.items()
        for name, value in values.items()
    ]
    random.Random(1).shuffle(aspects)
    return aspects


def _framed(aspect, before, after, urn=None):
    record = mcl.record(aspect, before, after, urn=urn or mcl.dataset(f"db.{_BLANK}", "snowflake"), **_SYSTEM)
    return mcl.framed(record | {"previousSystemMetadata": _SYSTEM | {"version": "1"}})


def _one_item_earlier(name, value):
    earlier = copy.deepcopy(value)
    if name in _LISTS and earlier.get(_LISTS[name]):
        earlier[_LISTS[name]].pop()
    return earlier


def _numbered(template, number):
    return template.replace(_BLANK.encode(), b"bench_%08d_" % number, 1)


def _owner_added(owner):
    """Real ownership aspects, each gaining this owner."""
    added = {"owner": f"urn:li:corpuser:{owner}", "type": "DATAOWNER"}
    return [
        _framed(name, value, {**value, "owners": [*value["owners"], added]})
        for _, name, value in catalogue()
        if name == "ownership"
    ]


def _every(step, marked, others, count) -> Iterator[bytes]:
    marked, others = itertools.cycle(marked), itertools.cycle(others)
    return (_numbered(next(others if number % step else marked), number) for number in range(count))


def mostly_irrelevant(count):
    """The catalogue's mix of aspects, in which one event in fifty adds an owner."""
    others = [
        _framed(name, _one_item_earlier(name, value), value, urn)
        for urn, name, value in catalogue()
        if name != "ownership"
    ]
    return _every(50, _owner_added("newcomer"), others, count), range(0, count, 50)


def _changing(names=_LISTS):
    return [
        _framed(name, _one_item_earlier(name, value), value)
        for _, name, value in catalogue()
        if name in names and value.get(_LISTS[name])
    ]


def tags_among_schemas(count, most_columns=math.inf):
    """One event in fifty adds a tag to a table. The others add a column, which has no tag, to a schema."""
    schemas = [
        _framed(name, _one_item_earlier(name, value), value)
        for _, name, value in catalogue()
        if name == "schemaMetadata" and 0 < len(value["fields"]) <= most_columns
        if b'"tag"' not in orjson.dumps(value["fields"][-1])
    ]
    return _every(50, _changing(["globalTags"]), schemas, count), range(0, count, 50)


def all_changing(count):
    """Schemas, owners, tags and terms in the catalogue's proportions, each gaining an item."""
    return _every(1, _changing(), [], count), range(count)


def rarely_matching(count):
    """The same, with one event in two hundred adding the owner `rare`."""
    return _every(200, _owner_added("rare"), _changing(), count), range(0, count, 200)


def reingestion(count):
    """The catalogue again and again, with newer audit stamps. One event in fifty gains or loses an item."""

    def restamped(value):
        return orjson.loads(re.sub(rb'"time":\d+', b'"time":%d' % mcl.TIME_MS, orjson.dumps(value)))

    same = [_framed(name, value, restamped(value), urn) for urn, name, value in catalogue()]
    lists = [each for each in catalogue() if each[1] in _LISTS and each[2].get(_LISTS[each[1]])]
    gains = [_framed(name, _one_item_earlier(name, value), value, urn) for urn, name, value in lists]
    losses = [_framed(name, value, _one_item_earlier(name, value), urn) for urn, name, value in lists]
    return _every(50, losses + gains, same, count), range(0, count, 50)


def wide_schemas(count, columns):
    names = [f"column_{number}" for number in range(columns)]
    wide = _framed("schemaMetadata", mcl.schema(*names[:-1]), mcl.schema(*names))
    return _every(20, _owner_added("rare"), [wide], count), range(0, count, 20)


def with_giants(count):
    """`mostly_irrelevant`, with runs of ten 5 MB schema changes every 100,000 events."""
    generator = random.Random(2)
    columns = [
        {"fieldPath": f"c{number}", "description": generator.randbytes(175).hex()} for number in range(5000)
    ]
    giant = _framed("schemaMetadata", mcl.schema(*columns[:-1]), mcl.schema(*columns))
    assert 4.8e6 < len(giant) < 5_242_880, len(giant)
    messages, matching = mostly_irrelevant(count)
    return (
        _numbered(giant, number) if 0 < number % 100_000 <= 10 else message
        for number, message in enumerate(messages)
    ), matching


def fill(kafka, messages, matching, *, partitions=1):
    """Compressed with snappy, as DataHub's topics are."""
    topic = Topic(kafka.create_topic(partitions=partitions), matching.stop, partitions, matching)
    settings = {
        "compression.type": "snappy",
        "message.max.bytes": MAX_MESSAGE,
        "max.in.flight": 1,
        "linger.ms": 20,
    }
    producer = Producer(kafka.client_settings() | settings | {"batch.size": 256 << 10})
    for number, message in enumerate(messages):
        producer.produce(topic.name, message, partition=topic.partition_of(number))
        if number % 10_000 == 0:
            producer.flush()
    assert producer.flush(120) == 0
    return topic
