"""Times the console's pages on a large store, on SQLite and PostgreSQL. --help says more."""

import argparse
import asyncio
import logging
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import console_store
from benchmarks.console_store import ENTITIES, EXECUTIONS, PIPELINES, RULES, VISITOR, entity
from mcl_actions.console.phrasing import iso
from mcl_actions.runtime.process import tune_memory
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.store import copying, history
from mcl_actions.store.database import Database
from mcl_actions.store.findings import findings
from tests.rig import approvals, mcl, stories
from tests.rig.console import BEHIND_PROXY, serving
from tests.rig.harness import Clock, running
from tests.rig.postgres import Postgres

REPEATS = 5
STATE = "sqlite:///.mcl-actions/state.db"
TEXTS = [
    *(f"{{name: pipeline-{n}, when: tag.added, do: [log]}}" for n in range(PIPELINES)),
    *(
        f"{{name: rule-{n}, where: {{type: dataset}}, must: {{description: {{exists: true}}}}}}"
        for n in range(RULES)
    ),
    approvals.suggesting(),
]


def cases(size, now, execution, finding):
    def ago(days):
        return iso(now - days * 86400)

    searches = {
        "newest page": {},
        "a page near the end": {"before": int(EXECUTIONS * size) // 100},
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
    yield "Approvals", "/approvals", {}
    yield "Approvals: decided", "/approvals", {"view": "decided"}
    yield "Following", "/following", {}
    yield "Audit log", "/audit", {}
    yield "Audit log: one person", "/audit", {"who": VISITOR}
    yield "Audit log: one entity", "/audit", {"entity": entity(4242)}
    for name, query in {
        "all": {},
        "a page near the end": {"skip": int(1.8 * ENTITIES * size)},
        "mine": {"mine": "yes"},
        "a rule": {"pipeline": "rule-7"},
        "a domain": {"domain": "domain-7"},
        "older than a week": {"age": "7d"},
        "a part of a URN": {"entity": "TABLE_4242,"},
        "critical": {"severity": "critical"},
        "all that the score counts": {"scored": "yes", "status": "failing"},
        "one owner's in the score": {"scored": "yes", "status": "failing", "by": "owner", "group": VISITOR},
    }.items():
        yield f"Findings: {name}", "/findings", query
    yield "Score", "/score", {}
    yield "Score: by domain", "/score", {"by": "domain"}
    yield "Score: by owner", "/score", {"by": "owner"}
    yield "Score: one owner", "/score", {"by": "owner", "group": VISITOR}


async def watch_the_loop(delays):
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.005)
        delays.append(time.perf_counter() - began - 0.005)


async def timed(console, method, path, **options):
    """The time that passed and this process's CPU time, in milliseconds, and the page."""
    began, cpu = time.perf_counter(), time.process_time()
    page = await console.request(method, path, headers={"X-User": VISITOR}, **options)
    assert page.status == 200, page.text
    return 1000 * (time.perf_counter() - began), 1000 * (time.process_time() - cpu), page


async def fill(root, datahub, size):
    async with running(root, *TEXTS, datahub=datahub) as rig:
        await rig.feed(stories.tagged(1))
        await rig.feed(mcl.event("schemaMetadata", mcl.schema("id"), mcl.schema("id", "email")))
        console_store.fill(rig, size)


def copy_to_postgres(root, url):
    with closing(Database.open(STATE, root)) as source, closing(Database.open(url, root)) as target:
        if not target.read_now(copying.count_rows):
            source.read_now(lambda rows: target.write_now(lambda tx: copying.copy_all(rows, tx, int)))
            target.read_now(lambda tx: tx.connection.exec_driver_sql("VACUUM ANALYZE"))


async def measure(root, datahub, state, size, only):
    settings = {"state": state, "console": BEHIND_PROXY["console"] | {"operators": ["*"]}}
    async with serving(root, *TEXTS, datahub=datahub, settings=settings, clock=Clock()) as console:
        database = console.rig.database
        (execution,) = database.read_now(lambda tx: history.page(tx, history.Search(), most=1))
        (finding,) = database.read_now(
            lambda tx: findings.page(tx, findings.Search(pipeline="rule-7"), most=1)
        )
        print(f"\n{state.partition(':')[0]}, {size:g} times the usual size\n")
        print("| Page | Rows | Median, ms | Slowest, ms | Median CPU, ms |\n|---|---:|---:|---:|---:|")
        tune_memory()  # As a worker does.
        delays = []
        watcher = asyncio.create_task(watch_the_loop(delays))
        for name, path, query in cases(size, console.rig.clock.now, execution.id, finding.id):
            if only in name:
                runs = [await timed(console, "GET", path, params=query) for _ in range(REPEATS)]
                times, cpu, pages = zip(*runs, strict=True)
                rows = len(pages[0].links(f"{path}/[0-9a-f-]+")) or ""
                figures = (statistics.median(times), max(times), statistics.median(cpu))
                print(f"| {name} | {rows} | {' | '.join(f'{each:.0f}' for each in figures)} |", flush=True)
        if not only:
            await measure_the_rest(console, execution.id)
        watcher.cancel()
        late = statistics.quantiles(delays, n=100)[-1]
        print(f"The loop's delay meanwhile: {1000 * late:.0f} ms at p99, {1000 * max(delays):.0f} ms at most")


async def measure_the_rest(console, execution):
    for path, query in (("/executions.csv", {"status": "failed"}), ("/findings.csv", {"domain": "domain-7"})):
        elapsed, _, page = await timed(console, "GET", path, params=query)
        rows = page.body.count(b"\r\n") - 1
        print(f"\n{path}: {rows:,} rows in {elapsed / 1000:.1f} s")
    form = {"pipeline": TEXTS[0], "execution": execution}
    elapsed, _, _ = await timed(console, "POST", "/playground", data=form)
    print(f"One playground trial: {elapsed / 1000:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--size", type=float, default=1, help="1 is a million executions and 100,000 findings"
    )
    parser.add_argument("--folder", type=Path, help="keep the SQLite store here, and use it again")
    parser.add_argument("--postgres", metavar="URL", help="keep its copy in this database, and use it again")
    parser.add_argument("--only", default="", metavar="TEXT", help="time the pages whose names hold this")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with ExitStack() as stack:
        root = options.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = options.postgres or stack.enter_context(Postgres()).new_database()
        datahub = stack.enter_context(DataHub())
        approvals.set_columns(datahub, "email")
        if not (root / ".mcl-actions").exists():
            asyncio.run(fill(root, datahub, options.size))
        copy_to_postgres(root, url)
        for state in (STATE, url):
            asyncio.run(measure(root, datahub, state, options.size, options.only))


if __name__ == "__main__":
    main()
