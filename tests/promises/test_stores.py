"""What a release stored opens in every later one.

`stores/` has each format as a SQLite file and a PostgreSQL dump; `findings/` and `half-told/` in it likewise,
for findings and approvals. To make those of a format that is not yet released:

python -m tests.promises.test_stores
"""

import asyncio
import re
import shutil
import sqlite3
import subprocess
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from mcl_actions.errors import InputError
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.store import mutes
from mcl_actions.store.database import Database
from mcl_actions.store.findings import findings, rules
from mcl_actions.store.leases import sole_worker
from mcl_actions.store.migrations import HEAD, VERSION_TABLE
from mcl_actions.store.states import UNFINISHED
from mcl_actions.store.tables import metadata
from tests.findings.support import DAY, HOUR, check, own, rule, score, states, tags_of, told
from tests.rig import mcl
from tests.rig.approvals import decide, waiting
from tests.rig.harness import Clock, running
from tests.rig.postgres import Postgres, find_binaries
from tests.rig.stories import number_in, put_tables, tagged
from tests.rig.worker import command, json_lines

pytestmark = pytest.mark.slow

STORES = Path(__file__).with_name("stores")
STEPS = {
    "hook": "do: [webhook]",
    "chat": "do: [{slack: {to: '#gov'}}, teams]",
    "later": "wait: 1h, do: [webhook]",
    "daily": "digest: {every: 1d}, do: [webhook]",
    "once": "once_per: 7d, do: [log]",
    "tagger": "limit: {entities: 1, per: 7d}, do: [{add_tag: 'urn:li:tag:seen'}]",
}
TABLES = [*STEPS, "tagger2"]
FOLLOWING = [
    rule("[{webhook: {}, every: 7d}]", "wait: 1h"),
    "{name: checks, when: assertion.failed, until: assertion.passed, do: [webhook]}",
    "{name: asking, when: tag.added, do: [{add_tag: 'urn:li:tag:seen', approve: '#stewards'}]}",
]

TAGGING = "{add_tag: 'urn:li:tag:x'}"
HALF_TOLD = {
    "told": "[{webhook: {}, as: first}, {webhook: {path: '/{{ steps.first.status }}'}, after: 9d}], "
    "publish: true",
    "half": "[webhook, {slack: '#half'}]",
    "muted": "[{webhook: {}}], limit: {entities: 5}",
    "office": "[{webhook: {}, every: 10m, hours: '22:00-23:00'}]",
    "scanned": "[{slack: '#scanned', hours: '22:00-23:00'}]",
    "mended": f"[webhook, {TAGGING}], on_close: [{{remove_tag: 'urn:li:tag:x', hours: '22:00-23:00'}}]",
    "held": f"[{TAGGING}, webhook], limit: {{entities: 1, per: 30m}}",
    "asking": "[webhook, {add_tag: 'urn:li:tag:x', approve: '#stewards'}]",
}
"""By name, the steps of rules whose two tables are called as they are."""


def half_told_rules():
    return [
        f"{{name: {name}, where: {{name: db.{name}*}}, must: {{owners: {{exists: true}}}}, do: {steps}}}"
        for name, steps in HALF_TOLD.items()
    ]


def set_owners(datahub, name, *owners):
    for number in (1, 2):
        own(datahub, *owners, urn=mcl.dataset(f"db.{name}{number}"))


def pipelines(steps):
    return [
        f"{{name: {name}, when: tag.added, where: {{name: db.{name}*}}, {steps[name]}}}" for name in steps
    ]


def populate(datahub):
    for table in TABLES:
        datahub.put(mcl.dataset(f"db.{table}"), "status", {"removed": False})


async def leave_work_of_every_kind(root, datahub, inbox, settings):
    populate(datahub)
    async with running(root, *pipelines(STEPS), datahub=datahub, inbox=inbox, settings=settings) as rig:
        rig.database.write_now(
            lambda tx: mutes.add(
                tx, pipeline=None, entity="db.hook2", seconds=1e6, reason="old", who="a test"
            )
        )
        await rig.feed(tagged(1, "hook"), tagged(2, "once"), tagged(3, "tagger"))
        inbox.fail(400, times=1)
        await rig.feed(tagged(4, "hook"), tagged(5, "tagger2"))
        inbox.fail(503)
        await rig.feed(tagged(6, "hook"), tagged(7, "hook"), tagged(8, "chat"), tagged(9, "later"))
        await rig.feed(
            tagged(10, "daily"),
            tagged(11, "daily"),
            mcl.event("globalTags", None, {"tags": 7}, urn=mcl.dataset("db.hook")),
        )


async def leave_findings_and_approvals(root, datahub, inbox, settings):
    urns = put_tables(datahub, 3)
    async with running(root, *FOLLOWING, datahub=datahub, inbox=inbox, settings=settings) as rig:
        await rig.advance(2 * HOUR)
        search = findings.Search(entity=urns[1])
        rig.database.write_now(
            lambda tx: findings.waive(tx, search, reason="Soon", until=tx.now + DAY, who="ann")
        )
        await rig.feed(check(rig.clock, "FAILURE", urn=urns[0]), tagged(1, "t0"), tagged(2, "t1"))
        decide(rig, [each for each in waiting(rig) if urns[1] in str(each)], "rejected")
        await rig.run_due()


async def leave_half_told_findings(root, datahub, inbox, settings):
    datahub.put("urn:li:tag:x", "tagProperties", {"name": "x"})
    set_owners(datahub, "scanned")
    async with running(root, *half_told_rules(), datahub=datahub, inbox=inbox, settings=settings) as rig:
        await rig.run_due()
        for name in ("told", "office", "mended", "held", "asking"):
            set_owners(datahub, name)
        await rig.follow()
        await rig.advance(HOUR)
        inbox.fail(503, path="slack")
        set_owners(datahub, "half")
        await rig.follow()
        inbox.fail(503)
        set_owners(datahub, "mended", "ann")
        set_owners(datahub, "muted")
        await rig.follow()
        rig.database.write_now(
            lambda tx: mutes.add(tx, pipeline="muted", entity=None, seconds=HOUR, who="ann")
        )
        await rig.advance(60)


@pytest.fixture(params=sorted(STORES.glob("*.*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    """The URL of a copy."""
    if request.param.suffix == ".db":
        return f"sqlite:///{shutil.copyfile(request.param, tmp_path / 'state.db')}"
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute(request.param.read_text())
    return url


async def test_a_released_store_opens_whole_and_its_work_is_finished(stored, tmp_path, datahub, inbox):
    populate(datahub)
    datahub.put(mcl.dataset("db.tagger"), "globalTags", mcl.tags("seen"))
    edited = dict.fromkeys(STEPS, "do: [log]") | {"once": STEPS["once"]}

    async with running(
        tmp_path, *pipelines(edited), datahub=datahub, inbox=inbox, settings={"state": stored}
    ) as rig:
        assert sorted((entry.pipeline, entry.status) for entry in rig.entries()) == [
            ("chat", "retrying"),
            *[("daily", "waiting")] * 3,
            *(("hook", status) for status in ("done", "failed", "retrying", "waiting")),
            ("later", "waiting"),
            ("once", "done"),
            ("tagger", "done"),
            ("tagger", "held"),
            ("undecodable", "failed"),
        ]
        await rig.operate("retry", pipeline="hook", statuses=["failed"])
        await rig.operate("release")
        await rig.advance(86400)
        await rig.feed(tagged(2, "once"), tagged(12, "hook2"))
        assert [entry.reason for entry in rig.entries()[-2:]] == ["a repeat within `once_per`", "muted: old"]

    bodies = [webhook.payload["data"] for webhook in inbox.webhooks]
    assert [[number_in(event) for event in body.get("events", [body])] for body in bodies] == [
        [6],
        [7],
        [4],
        [9],
        [10, 11],
    ]
    assert all("Tag 8 added" in message.text for message in (*inbox.slack, *inbox.teams))
    assert (len(inbox.slack), len(inbox.teams)) == (1, 1)

    (oldest, *_) = reversed(json_lines("executions", "list", "-w", tmp_path, "--pipeline", "hook"))
    assert oldest.keys() >= {"id", "pipeline", "status", "reason", "dry_run", "entity", "digest", "changes"}
    assert oldest.keys() >= {"created_at", "finished_at", "effects"}
    assert oldest["effects"][0].keys() >= {
        "id",
        "action",
        "connection",
        "status",
        "summary",
        "attempts",
        "replies",
    }
    assert command("undo", "--pipeline", "tagger", "--yes", "-w", tmp_path).returncode == 0
    assert [
        datahub.get(mcl.dataset(f"db.{table}"), "globalTags")["tags"] for table in ("tagger", "tagger2")
    ] == [[], []]


def test_a_store_is_not_migrated_under_the_worker_that_is_using_it(tmp_path):
    file = shutil.copyfile(STORES / "0001.db", tmp_path / "state [old].db")

    def stored_format():
        with closing(sqlite3.connect(file)) as connection:
            return connection.execute(f"SELECT version_num FROM {VERSION_TABLE}").fetchone()[0]

    with sole_worker(file, "live"), pytest.raises(InputError, match="an older mcl-actions is running"):
        Database.open(f"sqlite:///{file}", tmp_path, may_migrate=True)
    assert stored_format() == "0001"
    Database.open(f"sqlite:///{file}", tmp_path, may_migrate=True).close()
    assert stored_format() == HEAD


@pytest.mark.parametrize(
    "stored", sorted(STORES.glob("findings/*")), ids=lambda path: path.name, indirect=True
)
async def test_released_findings_and_approvals_go_on(stored, tmp_path, datahub, inbox):
    urns, clock = put_tables(datahub, 3), Clock()
    clock.now += 3 * HOUR
    options = {"datahub": datahub, "inbox": inbox, "settings": {"state": stored}, "clock": clock}
    async with running(tmp_path, *FOLLOWING, **options) as rig:
        await rig.run_due()
        assert (sorted(states(rig)), score(rig)) == (["open"] * 3 + ["waived"], {"owned": (0, 2, 1)})
        await rig.feed(tagged(3, "t1"))  # What was rejected is not asked again.
        decide(rig, waiting(rig), "approved")
        await rig.run_due()
        assert ([tags_of(datahub, urn) for urn in urns], told(inbox)) == ([["seen"], [], []], [])
        own(datahub, "ann", urn=urns[0])
        await rig.feed(check(clock, "SUCCESS", urn=urns[0]))
        await rig.advance(7 * DAY)
    assert told(inbox) == ["closed"] * 2 + ["reminded"] * 2


@pytest.mark.parametrize(
    "stored", sorted(STORES.glob("half-told/*")), ids=lambda path: path.name, indirect=True
)
async def test_half_told_findings_are_told_the_rest_and_nobody_twice(stored, tmp_path, datahub, inbox):
    datahub.put("urn:li:tag:x", "tagProperties", {"name": "x"})
    for name in HALF_TOLD:
        set_owners(datahub, name, *["ann"] * (name == "mended"))
    for number in (1, 2):
        datahub.put(mcl.dataset(f"db.mended{number}"), "globalTags", mcl.tags("x"))
    clock = Clock()
    clock.now += 12 * HOUR + 25 * 60  # 21:55
    options = {"datahub": datahub, "inbox": inbox, "settings": {"state": stored}, "clock": clock}

    def heard():
        said = Counter((each.payload["data"]["pipeline"], each.payload["type"]) for each in inbox.webhooks)
        slack = Counter(
            (each.to, name) for each in inbox.slack for name in set(re.findall(r"db\.\w+", each.text))
        )
        inbox.deliveries.clear()
        return said + slack

    async with running(tmp_path, *half_told_rules(), **options) as rig:
        await rig.advance(9 * 60)
        early = heard()
        early.pop(("held", "finding.opened"), None)  # It is released below, with its write.
        assert early == {
            **{(name, "finding.opened"): 2 for name in ("muted", "office")},
            ("mended", "finding.closed"): 2,
            **{(f"#{name}", f"db.{name}{number}"): 1 for name in ("half", "scanned") for number in (1, 2)},
        }
        assert [tags_of(datahub, mcl.dataset(f"db.mended{number}")) for number in (1, 2)] == [[], []]
        assert not [each for each in datahub.proposals if each.aspect in ("testResults", "testInfo")]
        assert {each.pipeline for each in rig.entries(statuses=["held"])} == {"held"}

        await rig.operate("release")
        assert decide(rig, waiting(rig), "approved") == "2 requests approved by olga"
        await rig.edit(*(each for each in half_told_rules() if "office" not in each))
        rig.database.write_now(lambda tx: rules.retire(tx, "office", "olga"))
        await rig.advance(2 * HOUR)
        assert [tags_of(datahub, mcl.dataset(f"db.asking{number}")) for number in (1, 2)] == [["x"], ["x"]]
        heard()
        await rig.advance(9 * DAY)
        assert [each.to for each in inbox.webhooks] == ["/webhook/200"] * 2
        heard()

        for name in HALF_TOLD:
            set_owners(datahub, name, "ann")
        await rig.follow()
        await rig.advance(DAY)
        closed = {name: count for (name, stage), count in heard().items() if stage == "finding.closed"}
        assert closed == {"told": 4, "half": 2, "muted": 2, "held": 2, "asking": 2}
        assert rig.entries(statuses=[*UNFINISHED, "failed"]) == []


@pytest.mark.parametrize("released", ["0001", "0002", "0003"])
def test_each_released_format_has_its_stores(released):
    assert {path.suffix for path in STORES.glob(f"{released}.*")} == {".db", ".sql"}, __doc__


def test_the_migrations_make_the_tables_that_the_code_declares(stored, tmp_path):
    def differences(tx):
        context = MigrationContext.configure(tx.connection, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, metadata)

    with closing(Database.open(stored, tmp_path, may_migrate=True)) as database:
        assert database.read_now(differences) == []


def _make(leave, folder, postgres):
    for state in ("sqlite:///state.db", postgres.new_database()):
        with tempfile.TemporaryDirectory() as root, DataHub() as datahub, Inbox() as inbox:
            asyncio.run(leave(Path(root), datahub, inbox, {"state": state}))
            if state.startswith("sqlite"):
                (folder / f"{HEAD}.db").unlink(missing_ok=True)
                with closing(sqlite3.connect(Path(root, "state.db"))) as connection:
                    connection.execute("VACUUM INTO ?", [str(folder / f"{HEAD}.db")])
            else:
                dump = subprocess.check_output(
                    [find_binaries() / "pg_dump", "--no-owner", "--inserts", state]
                )
                of_the_session = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
                lines = [each for each in dump.decode().splitlines() if not each.startswith(of_the_session)]
                (folder / f"{HEAD}.sql").write_text("\n".join(filter(None, lines)) + "\n")


if __name__ == "__main__":
    with Postgres() as server:
        _make(leave_work_of_every_kind, STORES, server)
        _make(leave_findings_and_approvals, STORES / "findings", server)
        _make(leave_half_told_findings, STORES / "half-told", server)
