"""The store through upgrades, failovers, poolers and a move to PostgreSQL."""

import shutil
import threading
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import select

from mcl_actions.errors import InputError
from mcl_actions.store.database import Database
from mcl_actions.store.migrations import HEAD, VERSION_TABLE
from mcl_actions.store.tables import metadata
from tests.findings.support import DAY, own, rule, states, tags_of, told
from tests.promises.test_stores import STORES
from tests.rig.harness import running, settings_for, write_workspace
from tests.rig.postgres import OTHER_SESSIONS, pgbouncer
from tests.rig.stories import numbers, tagged

HOOK = "{name: hook, when: tag.added, do: [webhook]}"


@pytest.fixture
def released(tmp_path, postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute((STORES / "0002.sql").read_text())
    write_workspace(tmp_path, rule("[log]"), settings=settings_for(state=url))
    return url


def format_of(url):
    with psycopg.connect(url) as connection:
        return connection.execute(f"SELECT version_num FROM {VERSION_TABLE}").fetchone()[0]


@pytest.mark.parametrize(
    "arguments", ["executions list", "findings list", "score", "scan", "undo --pipeline hook"]
)
def test_no_other_command_migrates(released, command, arguments):
    with pytest.raises(InputError, match=r"older format 0002.*store upgrade"):
        command(*arguments.split())
    assert format_of(released) == "0002"


def test_the_store_is_upgraded_only_once_the_older_workers_are_gone(released, command):
    stop = threading.Event()

    def take_turns():
        with psycopg.connect(released, autocommit=True) as connection:
            while not stop.wait(0.25):
                connection.execute("SELECT min(due_at) FROM executions")

    old_worker = threading.Thread(target=take_turns)
    old_worker.start()
    try:
        with pytest.raises(InputError, match="an older mcl-actions is running"):
            command("store", "upgrade")
    finally:
        stop.set()
        old_worker.join()
    assert format_of(released) == "0002"
    assert command("store", "upgrade").output == f"the store has format {HEAD}, and had 0002\n"
    assert "hook" in command("executions", "list").output


async def test_work_resumes_after_the_database_was_read_only(tmp_path, postgres, inbox):
    url = postgres.new_database()

    def set_read_only(value, *, cut_off):
        with psycopg.connect(
            url, autocommit=True, options="-c default_transaction_read_only=off"
        ) as connection:
            name = connection.info.dbname
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            if cut_off:
                connection.execute(f"SELECT pg_terminate_backend(pid) {OTHER_SESSIONS}")

    async with running(tmp_path, HOOK, inbox=inbox, settings={"state": url}) as rig:
        await rig.take(tagged(1))
        set_read_only("on", cut_off=True)
        for _ in range(3):
            assert not await rig.engine.scheduler.try_turn()
        assert "read-only" in str(rig.engine.scheduler.store_error)
        set_read_only("off", cut_off=False)
        await rig.advance(1)
    assert numbers(inbox) == [1]


@pytest.mark.usefixtures("needs_pgbouncer")
async def test_two_workers_run_behind_pgbouncer_in_transaction_mode(
    tmp_path, postgres, datahub, inbox, clock
):
    own(datahub)
    pipelines = (HOOK, rule("[{add_tag: 'urn:li:tag:x'}]"))
    with pgbouncer(postgres.new_database()) as url:
        options = {"datahub": datahub, "inbox": inbox, "clock": clock, "settings": {"state": url}}
        async with (
            running(tmp_path, *pipelines, **options) as one,
            running(tmp_path, *pipelines, **options) as two,
        ):
            for number in range(20):
                await one.take(tagged(number))
                await one.advance(1, beside=[two])
    assert (numbers(inbox), tags_of(datahub)) == (list(range(20)), ["x"])


def everything_in(url, root):
    def rows(tx):
        tables = [table for table in metadata.sorted_tables if table.name != "workers"]
        return {table.name: sorted(map(tuple, tx.execute(select(table))), key=repr) for table in tables}

    with closing(Database.open(url, root)) as database:
        return database.read_now(rows)


@pytest.mark.parametrize("file", sorted(STORES.glob("**/0002.db")), ids=lambda path: path.parent.name)
def test_a_copy_has_every_row_of_every_table(tmp_path, postgres, command, file):
    old, new = f"sqlite:///{shutil.copyfile(file, tmp_path / 'state.db')}", postgres.new_database()
    write_workspace(tmp_path, HOOK, settings=settings_for(state=old))
    command("store", "upgrade")
    assert "rows copied" in command("store", "copy", new).output
    assert everything_in(new, tmp_path) == everything_in(old, tmp_path)
    with pytest.raises(InputError, match="is not empty"):
        command("store", "copy", new)


async def test_a_worker_goes_on_from_the_copy(tmp_path, postgres, datahub, inbox, clock, command):
    own(datahub)
    url = postgres.new_database()
    pipelines = [rule("[{add_tag: 'urn:li:tag:x'}, webhook]", "on_close: [{remove_tag: 'urn:li:tag:x'}]")]
    options = {"datahub": datahub, "inbox": inbox, "clock": clock}
    async with running(tmp_path, *pipelines, **options) as rig:
        await rig.advance(60)
        with pytest.raises(InputError, match="a worker is running"):
            command("store", "copy", url)
    command("store", "copy", url)
    async with running(tmp_path, *pipelines, **options, settings={"state": url}) as rig:
        await rig.advance(DAY)
        own(datahub, "ann")
        await rig.follow()
        await rig.advance(60)
        assert (states(rig), told(inbox), tags_of(datahub)) == (["fixed"], ["opened", "closed"], [])
