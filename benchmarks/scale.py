"""What the engine costs at sizes that the tests only imitate: memory, disk, round trips and CPU.

The stand-ins run here and the engine in a process of its own, on the tests' clock, so no wait is sat out.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.workload import catalogue
from mcl_actions.batching import chunks
from mcl_actions.operations.backfill import Backfill
from mcl_actions.runtime.process import tune_memory
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.store import history
from tests.rig import mcl
from tests.rig.harness import running, settings_for
from tests.rig.postgres import Distant, Postgres, stored_bytes
from tests.rig.stories import TO_ITS_CHANNEL, TO_WEBHOOK, put_tables, tagged

GOLD = "{name: gold, when: column.added, where: {tags: gold}, do: [log]}"
TAGGER = "{name: p, when: %s, limit: {entities: 1000000, per: 1h}, do: [{add_tag: 'urn:li:tag:seen'}]}"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    longest_stall: float
    """The most CPU seconds for which the event loop, and so `/healthz`, did not answer."""
    statuses: dict
    answer: object


def measure(play, size, pipelines, **settings):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_in_child, play, size, pipelines, settings_for(**settings)).result()


def _in_child(play, size, pipelines, settings):
    tune_memory()
    stall = 0.0

    async def watch():
        nonlocal stall
        while True:
            began = time.thread_time()
            await asyncio.sleep(0.01)
            stall = max(stall, time.thread_time() - began)

    async def run(root):
        async with running(root, *pipelines, settings=settings) as rig:
            watching, began, cpu = asyncio.create_task(watch()), time.monotonic(), time.process_time()
            answer = await play(rig, size)
            spent = time.monotonic() - began, time.process_time() - cpu
            watching.cancel()
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
            counts = rig.database.read_now(lambda tx: history.count_in_scope(tx, "live", 0))
            return Cost(*spent, peak, stall, {status.value: n for status, n in counts.items()}, answer)

    with tempfile.TemporaryDirectory() as root:
        return asyncio.run(run(Path(root)))


async def take(rig, events, at_once=500):
    for batch in chunks(events, at_once):
        await rig.take(*batch)
        await asyncio.sleep(0)


async def one_for_each_table(rig, size):
    await take(rig, (tagged(number, f"t{number}") for number in range(size)))
    await rig.run_due()


async def a_week_of_changes(rig, size):
    await take(rig, (tagged(number, f"t{number % 2000}") for number in range(size)))
    await rig.advance(7 * 86400)


def real_wide_events(count):
    """Each is about 46 kB, of columns from the sample catalogue, which compress as real ones do."""
    schemas = (value for _, name, value in catalogue() if name == "schemaMetadata")
    columns = list(
        {column["fieldPath"]: column for schema in schemas for column in schema["fields"]}.values()
    )
    for number in range(count):
        own, chosen, room = islice(cycle(columns), number % len(columns), None), [], 23_000
        while room > 0:
            chosen.append(next(own))
            room -= len(json.dumps(chosen[-1]))
        urn = mcl.dataset(f"db.t{number}")
        yield mcl.event("schemaMetadata", mcl.schema(*chosen[:-1]), mcl.schema(*chosen), urn=urn)


async def wide_events(rig, size):
    await take(rig, real_wide_events(size), at_once=10)
    await rig.run_due()


async def one_alert_behind_wide_events(rig, size):
    await take(rig, real_wide_events(size), at_once=10)
    await rig.turn_until(lambda: rig.entries(statuses=["running"]))
    began = time.monotonic()
    await rig.take(tagged(1))
    await rig.turn_until(lambda: rig.statuses(pipeline="audit") == ["done"])
    return time.monotonic() - began


async def walk_the_catalogue(rig, size):
    await Backfill(rig.engine, rig.workspace.pipelines[0], lambda walk: None).run(asyncio.Event())


def fairness(new_store, datahub, inbox, size=5000):
    datahub.delay = 2
    pipelines = [GOLD, TO_WEBHOOK + "where: {name: db.orders}"]
    cost = measure(
        one_alert_behind_wide_events, size, pipelines, state=new_store(), datahub=datahub, inbox=inbox
    )
    print(f"behind {size:,} wide events, an alert took {cost.answer:.2f} s; {cost}")


def digest(new_store, datahub, inbox, size=100_000):
    put_tables(datahub, 2000, owners=500)
    weekly = TO_WEBHOOK + "digest: {every: 1w, by: owners}"
    cost = measure(a_week_of_changes, size, [weekly], state=new_store(), datahub=datahub, inbox=inbox)
    print(
        f"digests sent, by size: {Counter(each.payload['data']['count'] for each in inbox.webhooks)}; {cost}"
    )


def disk(new_store, datahub, inbox, size=10_000):
    put_tables(datahub, size)
    cost = measure(wide_events, size, [GOLD], state=(state := new_store()), datahub=datahub)
    print(f"{size:,} wide events left {stored_bytes(state) / 1e6:.1f} MB; {cost}")


def distance(new_store, datahub, inbox, size=1000):
    """PostgreSQL only."""
    for seconds in (0, 0.003, 0.005):
        for urn in put_tables(datahub, size):
            datahub.put(urn, "globalTags", {"tags": []})
        with Distant(new_store(), seconds) as store:
            cost = measure(one_for_each_table, size, [TAGGER % "tag.added"], state=store.url, datahub=datahub)
        print(f"{seconds} s away: {size / cost.seconds:.0f}/s, {store.round_trips} round trips; {cost}")


def cpu_for_each(size, run):
    """The cost of one alone is taken off, since most of it is warming up."""
    first = run(1).cpu_seconds
    for count in (size // 10, size):
        cost = run(count)
        print(f"{count:,}: {(cost.cpu_seconds - first) / count * 1000:.2f} ms of CPU each; {cost}")


def backfill(new_store, datahub, inbox, size=10_000):
    def run(count):
        for urn in put_tables(datahub, count, owners=1):
            datahub.put(urn, "globalTags", {"tags": []})
        return measure(
            walk_the_catalogue, count, [TAGGER % "owner.added"], state=new_store(), datahub=datahub
        )

    cpu_for_each(size, run)


def channels(new_store, datahub, inbox, size=5000):
    def run(count):
        put_tables(datahub, count)
        return measure(
            one_for_each_table, count, [TO_ITS_CHANNEL], state=new_store(), datahub=datahub, inbox=inbox
        )

    cpu_for_each(size, run)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (fairness, digest, disk, distance, backfill, channels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--size", type=int)
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        datahub, inbox = stack.enter_context(DataHub()), stack.enter_context(Inbox())
        datahub.put("urn:li:tag:seen", "tagProperties", {"name": "seen"})
        if arguments.postgresql or arguments.case == "distance":
            new_store = stack.enter_context(Postgres()).new_database
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            new_store = lambda: f"sqlite:///{tempfile.mkdtemp(dir=folder)}/state.db"  # noqa: E731
        cases[arguments.case](new_store, datahub, inbox, *filter(None, [arguments.size]))
