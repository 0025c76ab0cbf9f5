"""Fills a SQLite store for the console's benchmark, with copies of real rows."""

import json
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import msgspec

from mcl_actions.batching import chunks
from mcl_actions.store import approvals, audit, followers, ids
from mcl_actions.store.approvals import ApprovalStatus
from mcl_actions.store.findings import entities, findings, scores
from tests.rig import mcl

PIPELINES, RULES, DOMAINS, DAYS = 20, 10, 30, 30
EXECUTIONS, ENTITIES, OWNERS, REQUESTS, DECISIONS = 1_000_000, 50_000, 500, 10_000, 100_000
"""At the usual size. Each entity has two findings, and one request in ten waits."""
VISITOR = "urn:li:corpuser:user-7"


def entity(number):
    return mcl.dataset(f"warehouse.schema_{number % 200}.table_{number}", "snowflake")


def fill(rig, size):
    """The store must hold a finished execution, a request, and one entity's finding for each rule."""
    (request,) = rig.database.read_now(lambda tx: approvals.find(tx, approvals.Search()))
    _fill_history(rig.database.file, size, rig.clock.now)
    _fill_findings(rig, size)
    rig.database.write_now(lambda tx: _fill_decisions(tx, request, size))


def _fill_history(file, size, now):
    count = int(EXECUTIONS * size)
    moment = f"({now} - {DAYS * 86400.0} * (1 - n / {count}.0))"
    status = "CASE WHEN n % 1000 = 1 THEN 'failed' WHEN n % 10 = 3 THEN 'skipped' ELSE 'done' END"
    table = f"(n * 7919 % {int(ENTITIES * size)})"
    # The first two pipelines are rare: one in ten thousand each.
    pipeline = f"CASE WHEN n % 10000 < 2 THEN n % 10000 ELSE 2 + n / 7 % {PIPELINES - 2} END"
    own = {
        "executions": {
            "seq": "n + 100",
            "id": f"printf('%011x%016x', {moment} * 1000, n) || substr(id, 28)",
            "pipeline": f"'pipeline-' || {pipeline}",
            "entity": f"printf('{entity(0).replace('_0', '_%d')}', {table} % 200, {table})",
            "status": status,
            "state": status,
            "reason": f"nullif({status}, 'done') || ': the webhook answered 400'",
            "created_at": moment,
            "finished_at": f"{moment} + 1",
        },
        "effects": {"id": "n + 10000", "execution": "n + 100"},
    }
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    with closing(sqlite3.connect(file)) as store:
        store.execute("PRAGMA cache_size=-2000000")
        store.execute("UPDATE executions SET created_at = ?", [now - DAYS * 86400])  # They are the first.
        for name, values in own.items():
            columns = [f'"{row[1]}"' for row in store.execute(f"PRAGMA table_info({name})")]
            copied = ", ".join(values.get(column.strip('"'), column) for column in columns)
            store.execute(
                f"CREATE TEMP TABLE model_of_{name} AS SELECT * FROM {name} WHERE state = 'done' LIMIT 1"
            )
            store.execute(f"INSERT INTO {name} {numbers} SELECT {copied} FROM numbers, model_of_{name}")
            store.commit()
        store.execute(
            "INSERT OR REPLACE INTO outcomes SELECT CAST(finished_at / 3600 AS INTEGER), scope, pipeline, "
            "status, count(*) FROM executions WHERE seq > 100 GROUP BY 1, 2, 3, 4"
        )
        store.commit()


def _fill_findings(rig, size):
    chance = random.Random(2)
    models = rig.findings()
    severities = ("critical", "major", "major", "minor")

    def add(tx, numbers):
        urns = [entity(number) for number in numbers]
        stored = entities.lock(tx, ids.LIVE, entities.load(tx, ids.LIVE, urns))
        states = {}
        records = []
        for number, urn in zip(numbers, urns, strict=True):
            users = chance.sample(range(int(OWNERS * size)), chance.choice((1, 2)))
            values = {
                "owners": [f"urn:li:corpuser:user-{user}" for user in users],
                "domain": [f"urn:li:domain:domain-{number % DOMAINS}"],
            }
            failing = chance.sample(models, 2)
            verdicts = "".join(
                "f" if any(each.rule == rule for each in failing) else "p" for rule in range(RULES)
            )
            groups = tuple(json.dumps(values.get(name, [])) for name in entities.GROUPED_BY)
            states[stored[entities.key_of(ids.LIVE, urn)]] = entities.EntityState(verdicts, groups=groups)
            records += [
                msgspec.structs.replace(
                    each,
                    id=ids.digest_of(each.id, str(number)).hex(),
                    entity=urn,
                    status=chance.choices(("open", "pending", "waived"), (90, 5, 5))[0],
                    severity=severities[each.rule % len(severities)],
                    opened_at=tx.now - chance.uniform(0, DAYS * 86400),
                    **values,
                )
                for each in failing
            ]
        entities.save(tx, states)
        findings.save(tx, records, None)

    def keep_scores(tx):
        today = scores.todays_copy(tx, ids.LIVE)
        scores.keep_copy(tx, [row | {"day": row["day"] - ago} for row in today for ago in range(DAYS)])

    for numbers in chunks(range(int(ENTITIES * size)), 50_000):
        rig.database.write_now(lambda tx, numbers=numbers: add(tx, numbers))
    rig.database.write_now(keep_scores)


def _fill_decisions(tx, model, size):
    def request(number):
        about = model.request.entity | {"urn": entity(number)}
        asked = replace(model.request, id=f"request-{number}", entity=about, asked_at=tx.now - number)
        decided = {"status": ApprovalStatus.APPROVED, "decided_by": VISITOR, "decided_at": tx.now - number}
        return replace(model, request=asked, execution=number + 101, **({} if number % 10 == 0 else decided))

    requests = [request(number) for number in range(int(REQUESTS * size))]
    approvals.save(tx, requests)
    parked = "UPDATE executions SET finished_at = NULL, state = 'parked', status = 'waiting' WHERE seq = ?"
    waiting = [(each.execution,) for each in requests if not each.decided_by]
    tx.connection.exec_driver_sql(parked, waiting)

    for numbers in chunks(range(int(DECISIONS * size)), 200):
        acts = [
            audit.Act(f"mute #{n}", "", entity(n % int(ENTITIES * size)), "pipeline-7", ["add tag pii"])
            for n in numbers
        ]
        audit.record_each(tx, f"urn:li:corpuser:user-{numbers[0] // 200 % OWNERS}", "reject", acts)
    for number in range(200):
        followers.follow(tx, VISITOR, entity(number))
