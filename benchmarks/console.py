"""Times the console's pages on a large SQLite store. python -m benchmarks.console --help says more."""

import argparse
import asyncio
import json
import logging
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from mcl_actions.console.phrasing import iso
from mcl_actions.runtime.process import tune_memory
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.store import ids
from mcl_actions.store.findings import entities, findings, scores
from tests.rig import mcl, stories
from tests.rig.console import BEHIND_PROXY, serving

PIPELINES, ENTITIES, DAYS, REPEATS = 20, 50_000, 30, 5
PIPELINE = "{name: pipeline-%d, when: tag.added, do: [log]}"
RULES, OWNERS, DOMAINS = 10, 500, 30
RULE = "{name: rule-%d, where: {type: dataset}, must: {description: {exists: true}}}"


def entity(number):
    return mcl.dataset(f"warehouse.schema_{number % 200}.table_{number}", "snowflake")


def fill(file, count, now):
    """Copies one real execution, with its effect, into a month of history. Returns the last copy's id."""
    chance = random.Random(1)
    with closing(sqlite3.connect(file)) as store, store:
        store.execute("PRAGMA cache_size=-1000000")
        store.row_factory = sqlite3.Row
        model = dict(store.execute("SELECT * FROM executions ORDER BY seq DESC").fetchone())
        effect = dict(store.execute("SELECT * FROM effects").fetchone())
        last = model["seq"]

        def executions():
            for number in range(1, count + 1):
                moment = now - DAYS * 86400 * (1 - number / count)
                status = chance.choices(("done", "skipped", "failed"), (899, 100, 1))[0]
                # The first two pipelines are rare: one in ten thousand each.
                pipeline = chance.choices(range(PIPELINES), (0.0018, 0.0018, *[1] * (PIPELINES - 2)))[0]
                yield model | {
                    "seq": last + number,
                    "id": f"{ids.event_key(int(moment * 1000), str(number))}-{model['id'][-12:]}",
                    "pipeline": f"pipeline-{pipeline}",
                    "entity": entity(chance.randrange(ENTITIES)),
                    "status": status,
                    "state": status,
                    "reason": None if status == "done" else "the webhook 'audit' answered 400",
                    "created_at": moment,
                    "finished_at": moment + 1,
                }

        effects = (effect | {"id": None, "execution": last + number} for number in range(1, count + 1))
        for table, columns, rows in (("executions", model, executions()), ("effects", effect, effects)):
            names = ", ".join(f":{name}" for name in columns)
            store.executemany(f"INSERT INTO {table} VALUES ({names})", rows)
        for table in ("executions", "effects"):
            store.execute(
                f"DELETE FROM {table} WHERE {'seq' if table == 'executions' else 'execution'} <= ?", [last]
            )
        store.execute(
            "INSERT OR REPLACE INTO outcomes SELECT CAST(finished_at / 3600 AS INTEGER), scope, pipeline, "
            "status, count(*) FROM executions GROUP BY 1, 2, 3, 4"
        )
        return store.execute("SELECT id FROM executions WHERE seq = ?", [count // 2]).fetchone()[0]


def fill_findings(rig, count):
    """Copies real findings, two for each entity, and keeps a month of scores."""
    chance, models, now = random.Random(2), rig.findings(), rig.clock.now

    def add(tx, numbers):
        rows, records = {}, []
        for number in numbers:
            owners = [
                f"urn:li:corpuser:user-{n}" for n in chance.sample(range(OWNERS), chance.choice((1, 2)))
            ]
            domain, failing = [f"urn:li:domain:domain-{number % DOMAINS}"], chance.sample(models, 2)
            verdicts = "".join("pf"[any(each.rule == rule for each in failing)] for rule in range(RULES))
            groups = (
                json.dumps({"owners": owners, "domain": domain}.get(name, [])) for name in entities.GROUPED_BY
            )
            (stored,) = entities.lock(tx, ids.LIVE, entities.load(tx, ids.LIVE, [entity(number)])).values()
            rows[stored] = entities.EntityState(verdicts, tuple(groups))
            records += [
                replace(
                    each,
                    id=ids.digest_of(each.id, str(number)).hex(),
                    entity=entity(number),
                    status=chance.choices(("open", "pending", "waived"), (90, 5, 5))[0],
                    opened_at=now - chance.uniform(0, DAYS * 86400),
                    owners=owners,
                    domain=domain,
                )
                for each in failing
            ]
        entities.save(tx, rows)
        findings.save(tx, records)

    def keep_scores(tx):
        today = scores.todays_copy(tx, ids.LIVE)
        scores.keep_copy(tx, [row | {"day": row["day"] - ago} for row in today for ago in range(DAYS)])

    rig.database.write_now(lambda tx: add(tx, range(count // 2)))
    rig.database.write_now(keep_scores)
    return models[0].id


def cases(count, now, execution, finding):
    def ago(days):
        return iso(now - days * 86400)

    searches = {
        "newest page": {},
        "a page near the end": {"before": count // 100},
        "a common pipeline": {"pipeline": "pipeline-7"},
        "a rare status": {"status": "failed"},
        "a rare pipeline and a common status": {"pipeline": "pipeline-0", "status": "done"},
        "a common pipeline and a rare status": {"pipeline": "pipeline-7", "status": "failed"},
        "a whole URN": {"entity": entity(4242)},
        "a whole URN and a common status": {"entity": entity(4242), "status": "done"},
        "a common part of a URN": {"entity": "snowflake"},
        "a rare part of a URN": {"entity": "TABLE_4242,"},
        "a part that no URN has": {"entity": "nowhere"},
        "one hour, four weeks ago": {"since": ago(28), "until": ago(28 - 1 / 24)},
        "the last hour, a rare pipeline": {"since": ago(1 / 24), "pipeline": "pipeline-0"},
        "the last minute": {"since": ago(1 / 1440)},
        "three weeks, a common status": {"since": ago(28), "until": ago(7), "status": "done"},
    }
    yield "Overview", "/", {}
    yield "One execution", f"/executions/{execution}", {}
    yield "Playground", "/playground", {}
    for name, query in searches.items():
        yield f"History: {name}", "/executions", query
    yield "One entity", "/entity", {"urn": entity(4242)}
    yield "One pipeline", "/pipelines/pipeline-7", {}
    yield "One rule", "/pipelines/rule-7", {}
    yield "One finding", f"/findings/{finding}", {}
    yield "Audit log", "/audit", {}
    for name, query in {
        "all": {},
        "a page near the end": {"skip": 90_000},
        "mine": {"mine": "yes"},
        "a rule": {"pipeline": "rule-7"},
        "a domain": {"domain": "domain-7"},
        "older than a week": {"age": "7d"},
        "a part of a URN": {"entity": "TABLE_4242,"},
    }.items():
        yield f"Findings: {name}", "/findings", query
    yield "Score", "/score", {}
    yield "Score: by domain", "/score", {"by": "domain"}
    yield "Score: by owner", "/score", {"by": "owner"}
    yield "Score: one owner", "/score", {"by": "owner", "group": "urn:li:corpuser:user-7"}


async def watch_the_loop(delays):
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.005)
        delays.append(time.perf_counter() - began - 0.005)


async def timed(console, method, path, **options):
    """The time that passed and this process's CPU time, in milliseconds, and the page."""
    began, cpu = time.perf_counter(), time.process_time()
    page = await console.request(method, path, headers={"X-User": "user-7"}, **options)
    assert page.status == 200, page.text
    return 1000 * (time.perf_counter() - began), 1000 * (time.process_time() - cpu), page


async def measure(root, datahub, count, finding_count):
    pipelines = [*(PIPELINE % n for n in range(PIPELINES)), *(RULE % n for n in range(RULES))]
    settings = {"console": BEHIND_PROXY["console"] | {"operators": ["*"]}}
    datahub.put(mcl.dataset(), "status", {"removed": False})
    async with serving(root, *pipelines, datahub=datahub, settings=settings) as console:
        await console.rig.feed(stories.tagged(1))
        file, now = console.rig.database.file, console.rig.clock.now
        execution, finding = fill(file, count, now), fill_findings(console.rig, finding_count)
        size = f"{file.stat().st_size / 1e6:,.0f} MB"
        print(f"{count:,} executions, {finding_count:,} findings, {size}, SQLite {sqlite3.sqlite_version}\n")
        print("| Page | Rows | Median, ms | Slowest, ms | Median CPU, ms |\n|---|---:|---:|---:|---:|")
        tune_memory()  # As a worker does.
        delays = []
        watcher = asyncio.create_task(watch_the_loop(delays))
        for name, path, query in cases(count, now, execution, finding):
            runs = [await timed(console, "GET", path, params=query) for _ in range(REPEATS)]
            times, cpu, pages = zip(*runs, strict=True)
            rows = len(pages[0].links(f"{path}/[0-9a-f-]+")) or ""
            figures = (statistics.median(times), max(times), statistics.median(cpu))
            print(f"| {name} | {rows} | {' | '.join(f'{each:.0f}' for each in figures)} |", flush=True)
        for path, name in (("/executions.csv", "pipeline-7"), ("/findings.csv", "rule-7")):
            elapsed, _, page = await timed(console, "GET", path, params={"pipeline": name})
            rows = page.body.count(b"\r\n") - 1
            print(f"\n{path} of {name}: {rows:,} rows in {elapsed / 1000:.1f} s")
        form = {"pipeline": PIPELINE % 0, "execution": execution}
        elapsed, _, _ = await timed(console, "POST", "/playground", data=form)
        print(f"One playground trial: {elapsed / 1000:.1f} s")
        watcher.cancel()
        late = statistics.quantiles(delays, n=100)[-1]
        print(f"The loop's delay meanwhile: {1000 * late:.0f} ms at p99, {1000 * max(delays):.0f} ms at most")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executions", type=int, default=1_000_000)
    parser.add_argument("--findings", type=int, default=100_000)
    options = parser.parse_args()
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder, DataHub() as datahub:
        asyncio.run(measure(Path(folder), datahub, options.executions, options.findings))


if __name__ == "__main__":
    main()
