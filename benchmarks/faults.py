"""The long form of the fault suite, and the memory of a worker whose webhook is dead."""

import argparse
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import workload
from benchmarks.contenders import Site
from benchmarks.storm import POISON, weather
from mcl_actions.sandbox.gms.stand_in import DataHub
from tests.faults.findings import survive_kills
from tests.rig import mcl
from tests.rig.kafka import ApacheKafka, new_topics
from tests.rig.postgres import Postgres
from tests.rig.stories import TO_WEBHOOK, tagged_record
from tests.rig.waiting import free_port

_MOST_GROWTH = 1.1


def storm(events):
    with tempfile.TemporaryDirectory(prefix="storm-") as folder:
        verdict = weather(folder, events=events, outage=20)
    for name, value in verdict._asdict().items():
        print(f"{name.replace('_', ' ')}: {value}", flush=True)
    return (
        not (verdict.lost or verdict.out_of_order)
        and verdict.repeats <= verdict.repeats_allowed
        and (verdict.poison_kept, verdict.slow_action) == (len(POISON), ["began", "ended"])
    )


def findings(tables):
    with (
        tempfile.TemporaryDirectory(prefix="kills-") as folder,
        ApacheKafka() as kafka,
        Postgres() as postgres,
        DataHub(bootstrap=kafka.bootstrap, partition=0, topics=new_topics(kafka)) as datahub,
    ):
        verdict = survive_kills(Path(folder), datahub, postgres.new_database(), tables=tables)
    for name, value in verdict._asdict().items():
        print(f"{name.replace('_', ' ')}: {value}", flush=True)
    return verdict.is_sound


def dead_webhook(executions):
    with ApacheKafka() as kafka, DataHub() as datahub, tempfile.TemporaryDirectory(prefix="dead-") as folder:
        messages = (mcl.framed(tagged_record(number, f"t{number}")) for number in range(executions))
        topic, store = workload.fill(kafka, messages, range(executions)), Path(folder) / "state.db"
        nowhere = f"http://127.0.0.1:{free_port()}/"
        with Site(kafka, datahub).ours(
            topic, [TO_WEBHOOK], url=nowhere, state=f"sqlite:///{store}"
        ) as running:
            peaks = []
            for fifth in range(1, 6):
                while running.count() >= 0 and _planned(store) < executions * fifth // 5:
                    time.sleep(0.5)
                peaks.append(running.peak_megabytes())
                print(
                    f"{executions * fifth // 5:,} waiting on a dead webhook: peak {peaks[-1]:.0f} MB",
                    flush=True,
                )
    return peaks[-1] <= peaks[0] * _MOST_GROWTH


def _planned(store):
    try:
        with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as connection:
            return connection.execute("SELECT coalesce(max(id), 0) FROM effects").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000, help="for the storm; 0 skips it")
    parser.add_argument("--waiting", type=int, default=500_000, help="for the dead webhook; 0 skips it")
    parser.add_argument("--tables", type=int, default=10_000, help="for the findings; 0 skips it")
    arguments = parser.parse_args()
    sizes = {storm: arguments.events, findings: arguments.tables, dead_webhook: arguments.waiting}
    results = [run(size) for run, size in sizes.items() if size]
    sys.exit(not all(results))
