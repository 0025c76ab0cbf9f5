"""Every fault in turn, while events flow, with the receivers' own log as the judge.

`make faults` runs the long form, and the tests run the short one.
"""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psycopg

from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from tests.rig import mcl
from tests.rig.harness import merged, settings_for, write_workspace
from tests.rig.kafka import ApacheKafka
from tests.rig.postgres import Postgres
from tests.rig.stories import number_in, tagged_record
from tests.rig.waiting import eventually, free_port
from tests.rig.worker import QUICK_REBALANCE, WorkerProcess, json_lines

TABLES, PARTITIONS, CONCURRENCY = 200, 4, 8
IN_FLIGHT = 2 * CONCURRENCY + 1
"""The most effects that one worker has in flight: two connections, and the slow action."""
PIPELINES = (
    "{name: audit, when: tag.added, do: [webhook]}",
    "{name: owned, when: tag.added, where: {name: db.t1?, owners: 'urn:li:corpuser:ann'}, do: [webhook]}",
    """
    name: chat
    when: tag.added
    where: {name: db.t2?}
    do: [{slack: {to: "#gov", fold: false, text: "{{ entity.name }} {{ change.tag }}"}}]
    """,
    "{name: slow, when: owner.added, do: [dawdle]}",
)
SLOW_ACTION = """
import time
from mcl_actions import Action

class Dawdle(Action):
    def perform(self, attempt):
        with open({log!r}, "a") as log:
            print("began", file=log, flush=True)
            time.sleep(25)
            print("ended", file=log)
"""
POISON = (b"", b"\x00\x00\x00\x00\x12not avro", b"\x00\x00\x00\x07\x77\x00", b'{"json": true}')


class Verdict(NamedTuple):
    expected: int
    lost: int
    out_of_order: int
    repeats: int
    repeats_allowed: int
    poison_kept: int
    slow_action: list[str]
    faults: list[str]


@dataclass
class Storm:
    folder: Path
    kafka: ApacheKafka
    postgres: Postgres
    datahub: DataHub
    inbox: Inbox
    disk: Path
    share: int
    outage: float

    def __post_init__(self):
        self.produced = self.interruptions = 0
        self.schema_id = 18
        self.faults = []
        self.state = self._database_on_the_small_disk()
        self.worker, self.second = self._worker("first"), self._worker("second")
        for table in range(10, 20):
            self.datahub.put(mcl.dataset(f"db.t{table}"), "ownership", mcl.ownership("ann"))
        self.inbox.delay = 0.005

    def _database_on_the_small_disk(self):
        url, space = self.postgres.new_database(), self.disk / "space"
        space.mkdir(mode=0o700)
        with psycopg.connect(url, autocommit=True) as connection:
            data = Path(connection.execute("SHOW data_directory").fetchone()[0]).stat()
            os.chown(space, data.st_uid, data.st_gid)
            connection.execute(f"CREATE TABLESPACE small LOCATION '{space}'")
            connection.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET default_tablespace = small")
        return url

    def _worker(self, name):
        kafka = {
            "bootstrap": self.kafka.bootstrap,
            "schema_registry": self.datahub.registry_url,
            "topics": {"versioned": "log"},
            "properties": QUICK_REBALANCE,
        }
        slack = {"concurrency": CONCURRENCY, "channel_rate": "1000/s"}
        settings = merged(
            settings_for(datahub=self.datahub, inbox=self.inbox),
            {
                "source": {"kafka": kafka},
                "state": self.state,
                "listen": f"127.0.0.1:{free_port()}",
                "delivery": {"lease": "4s"},
                "connections": {
                    "audit": {"webhook": {"concurrency": CONCURRENCY}},
                    "slack": {"slack": slack},
                },
            },
        )
        files = {"actions/dawdle.py": SLOW_ACTION.format(log=str(self.folder / "slow.log"))}
        return WorkerProcess(write_workspace(self.folder / name, *PIPELINES, settings=settings, files=files))

    def run(self):
        with self.worker:
            self.worker.wait_until_ready()
            self._produce(0, [mcl.framed(mcl.record("ownership", None, mcl.ownership("bob")))])
            for fault in (
                self.poison,
                self.registry_outage,
                self.datahub_outage,
                self.slack_outage,
                self.webhook_outage,
            ):
                self._suffer(fault)
            self._suffer(self.broker_restart)
            eventually(lambda: "ended" in self._slow_log(), timeout=60)
            eventually(lambda: self.worker.metric("executions_total", pipeline="slow", status="done"))
            for fault in (self.database_outage, self.full_disk, self.worker_joins_and_dies, *[self.kill] * 3):
                self._suffer(fault)
            self._catch_up()
            assert self.worker.terminate() == 0
        return self._verdict()

    def _suffer(self, fault):
        fault()
        self.faults.append(fault.__name__.replace("_", " "))

    def poison(self):
        for partition, message in enumerate(POISON):
            self._produce(partition, [message])
        self._flow()

    def registry_outage(self):
        self.datahub.fail_registry(503)
        self.schema_id = 19
        self._outlast("intake is paused", self.datahub.recover)

    def datahub_outage(self):
        self.datahub.fail(503)
        self._outlast("look-ups", self.datahub.recover)

    def slack_outage(self):
        self.inbox.fail(429, path="slack", retry_after=1, times=2)
        self.inbox.fail(503, path="slack")
        self._outlast("slack", self.inbox.recover)

    def webhook_outage(self):
        self._flow()
        self.inbox.stop()
        self.interruptions += 1
        self._outlast("audit", self.inbox.start)

    def broker_restart(self):
        self._flow()
        self.kafka.stop()
        self.worker.wait_for_problem("Kafka")
        self.kafka.start()

    def database_outage(self):
        self._flow()
        self.postgres.stop()
        self._outlast("the store", self.postgres.start)

    def full_disk(self):
        ballast = self.disk / "ballast"
        with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(1 << 16))
        self._outlast("No space left", ballast.unlink)

    def worker_joins_and_dies(self):
        with self.second:
            self.second.wait_until_ready()
            self._flow(until=lambda: self.second.metric("attempts_total", result="done"))
            self._flow()
        self.interruptions += 1

    def kill(self):
        self._flow()
        self.worker.kill()
        self.interruptions += 1
        self.worker.start()

    def _outlast(self, problem, mend):
        self._feed()
        self.worker.wait_for_problem(problem, timeout=300)
        time.sleep(self.outage)
        mend()

    def _flow(self, until=None):
        """Feed events, and return once deliveries are under way: the next fault strikes mid-stream."""
        self._feed()
        before = len(self.inbox.deliveries)
        eventually(until or (lambda: len(self.inbox.deliveries) >= before + self.share // 10), timeout=300)

    def _feed(self):
        numbers = range(self.produced, self.produced + self.share)
        for partition in range(PARTITIONS):
            records = (
                tagged_record(n, f"t{n % TABLES}") for n in numbers if n % TABLES % PARTITIONS == partition
            )
            self._produce(partition, [mcl.framed(record, schema_id=self.schema_id) for record in records])
        self.produced += self.share

    def _produce(self, partition, messages):
        self.kafka.produce("log", messages, partition=partition)

    def _expected(self):
        tables = {"audit": range(TABLES), "owned": range(10, 20), "chat": range(20, 30)}
        return {(name, n) for name in tables for n in range(self.produced) if n % TABLES in tables[name]}

    def _received(self):
        for delivery in list(self.inbox.deliveries):
            if delivery.service == "slack":
                yield "chat", int(re.search(r"tag:(\d+)", delivery.payload["text"])[1])
            else:
                yield delivery.payload["data"]["pipeline"], number_in(delivery.payload["data"])

    def _catch_up(self):
        """Until all has arrived, or nothing has for longer than the longest backoff."""
        expected, seen, last_arrival = self._expected(), 0, time.monotonic()
        while time.monotonic() - last_arrival < 90:
            if (count := len(self.inbox.deliveries)) > seen:
                seen, last_arrival = count, time.monotonic()
            if count >= len(expected) and expected <= set(self._received()):
                break
            time.sleep(0.2)
        self.worker.wait_until_ready()

    def _slow_log(self):
        log = self.folder / "slow.log"
        return log.read_text().split() if log.exists() else []

    def _verdict(self):
        expected, received = self._expected(), list(self._received())
        lanes = defaultdict(list)
        for name, number in dict.fromkeys(received):
            lanes[name, number % TABLES].append(number)
        assert set(received) <= expected
        kept = json_lines("executions", "list", "-w", self.worker.root, "--status", "failed")
        assert {each["pipeline"] for each in kept} <= {"undecodable"}
        return Verdict(
            expected=len(expected),
            lost=len(expected - set(received)),
            out_of_order=sum(lane != sorted(lane) for lane in lanes.values()),
            repeats=len(received) - len(set(received)),
            repeats_allowed=self.interruptions * IN_FLIGHT,
            poison_kept=len(kept),
            slow_action=self._slow_log(),
            faults=self.faults,
        )


@contextlib.contextmanager
def small_disk(megabytes):
    """A file system that can really be filled. Mounting it takes root."""
    with tempfile.TemporaryDirectory(prefix="disk-") as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


FEEDS = 15
"""How many times a storm feeds its share of events."""


def weather(folder, *, events, outage):
    with (
        small_disk(32 + events // 100) as disk,
        ApacheKafka() as kafka,
        Postgres() as postgres,
        DataHub() as datahub,
        Inbox() as inbox,
    ):
        kafka.create_topic("log", partitions=PARTITIONS)
        storm = Storm(Path(folder), kafka, postgres, datahub, inbox, disk, -(-events // FEEDS), outage)
        verdict = storm.run()
        assert storm.produced >= events
        return verdict
