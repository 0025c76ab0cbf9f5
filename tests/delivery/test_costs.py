"""What work costs the store, counted rather than timed. `benchmarks/scale.py` has the full sizes."""

import asyncio

import psycopg
import pytest
import sqlalchemy

from mcl_actions.operations.backfill import Backfill
from tests.rig.postgres import OTHER_SESSIONS, Distant, stored_bytes
from tests.rig.stories import TO_ITS_CHANNEL, put_tables, spread, widened
from tests.rig.waiting import eventually

TAGGER = "{name: p, when: %s, limit: {entities: 1000, per: 1h}, do: [{add_tag: 'urn:li:tag:seen'}]}"


@pytest.fixture(autouse=True)
def _the_tag(datahub):
    datahub.put("urn:li:tag:seen", "tagProperties", {"name": "seen"})


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
async def test_writes_share_their_trips_to_a_distant_store(start, state, datahub):
    put_tables(datahub, 400)
    with Distant(state, 0.003) as store:
        async with start(TAGGER % "tag.added", settings={"state": store.url}) as rig:
            earlier = store.round_trips
            await rig.feed(*spread(400))
            assert store.round_trips - earlier < 300
            assert rig.statuses() == ["done"] * 400


async def test_wide_events_take_under_a_tenth_of_their_size(start, state, datahub):
    put_tables(datahub, 30)
    events = [widened(number) for number in range(30)]
    gold = "{name: gold, when: column.added, where: {tags: gold}, do: [log]}"
    async with start(gold):
        pass
    empty = stored_bytes(state)
    async with start(gold) as rig:
        await rig.feed(*events)
        assert rig.statuses() == ["skipped"] * 30
    assert 0 < stored_bytes(state) - empty < sum(len(event.dump()) for event in events) / 10


def configure(state, *settings):
    with psycopg.connect(state, autocommit=True) as connection:
        for setting in settings:
            connection.execute(f"ALTER SYSTEM {setting}")
        connection.execute("SELECT pg_reload_conf()")


@pytest.fixture
def work_done(state):
    """By the store so far, with no engine running: SQLite's steps, or the rows that PostgreSQL has read."""
    steps = []

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(1), 100)

    def rows_read():
        """Sessions report as they end."""
        with psycopg.connect(state, autocommit=True) as connection:
            eventually(lambda: not connection.execute(f"SELECT 1 {OTHER_SESSIONS}").fetchall())
            read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables"
            return connection.execute(read).fetchone()[0] or 0

    if state.startswith("postgresql"):
        # Autovacuum would change the plans at any moment. Without it, a stale cached plan would stay.
        configure(state, "SET autovacuum = off", "SET plan_cache_mode = force_custom_plan")
        yield rows_read
        configure(state, "RESET ALL")
        return
    sqlalchemy.event.listen(sqlalchemy.Pool, "connect", count_steps)
    yield lambda: len(steps)
    sqlalchemy.event.remove(sqlalchemy.Pool, "connect", count_steps)


async def backfill(rig, count):
    await Backfill(rig.engine, rig.workspace.pipelines[0], lambda walk: None).run(asyncio.Event())


async def tell_each_channel(rig, count):
    await rig.feed(*spread(count))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pipeline", "play", "analysed"),
    [
        (TAGGER % "owner.added", backfill, False),
        (TO_ITS_CHANNEL, tell_each_channel, False),
        (TO_ITS_CHANNEL, tell_each_channel, True),
    ],
    ids=["a backfill", "Slack channels", "Slack channels, with the statistics of a small store"],
)
async def test_ten_times_the_work_costs_the_store_about_ten_times_as_much(
    start, state, datahub, work_done, pipeline, play, analysed
):
    # Replies that come together share a turn, which would hide a turn's cost by a varying amount.
    singly = {"connections": {"slack": {"slack": {"concurrency": 1}}}, "datahub": {"concurrency": 1}}
    each = []
    for count in (30, 300):
        put_tables(datahub, count, owners=1)
        earlier = work_done()
        async with start(pipeline, scope=f"of {count}", settings=singly) as rig:
            await play(rig, count)
            rig.clock.now += 60
        each.append((work_done() - earlier) / count)
        if analysed and state.startswith("postgresql"):
            with psycopg.connect(state, autocommit=True) as connection:
                connection.execute("ANALYZE")
    async with start(pipeline) as rig:
        assert rig.statuses().count("done") >= 300
    assert 0 < each[1] < each[0] * 2  # PostgreSQL changes its plans as small tables grow.
