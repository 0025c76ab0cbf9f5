"""The events API as a source, on the stand-in."""

import asyncio
import base64
import json
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from mcl_actions.operations.log_reader import read_log
from mcl_actions.sandbox.server import Reply
from mcl_actions.workspace.settings import Settings
from tests.rig import mcl
from tests.rig.official import (
    ENTITY_CHANGE,
    Recording,
    entries,
    install,
    official,
    problem_with,
    statuses,
    working,
)
from tests.rig.waiting import eventually, eventually_async
from tests.rig.worker import WorkerProcess

NATIVE = "name: ours\nwhen: tag.added\ndo: [log]\n"
TAGS = {"event_type": ENTITY_CHANGE, "event": {"category": "TAG"}}


def api(datahub, start="earliest", **settings):
    return {"datahub": datahub, "source": {"kafka": None, "events_api": {"start": start}}, **settings}


def tag(datahub, *tables):
    for table in tables:
        datahub.put(mcl.dataset(table), "globalTags", mcl.tags("pii"))


def tables(root):
    return [each.entity.split(",")[1] for each in entries(root) if each.status == "done"]


def polls(datahub):
    return [each for each in datahub.requests if each.path.endswith("/poll")]


async def test_it_begins_at_the_end_and_keeps_that_place_across_a_restart(tmp_path, datahub):
    tag(datahub, "before")
    install(tmp_path, NATIVE, **api(datahub, "latest"))
    async with working(tmp_path):
        pass
    tag(datahub, "Zoë 数据")
    async with working(tmp_path):
        await eventually_async(lambda: tables(tmp_path))
    assert tables(tmp_path) == ["Zoë 数据"]


async def test_the_position_and_the_executions_are_one_transaction(tmp_path, datahub):
    tag(datahub, "a")
    install(tmp_path, NATIVE, **api(datahub))
    entries(tmp_path)
    with closing(sqlite3.connect(tmp_path / ".mcl-actions/state.db", isolation_level=None)) as store:
        store.execute(
            "CREATE TRIGGER full BEFORE INSERT ON executions BEGIN SELECT abs(-9223372036854775807 - 1); END"
        )
        async with working(tmp_path, ready=False) as worker:
            await problem_with(worker, "intake is paused")
            assert store.execute("SELECT * FROM positions").fetchall() == []
            store.execute("DROP TRIGGER full")
            await eventually_async(lambda: tables(tmp_path) == ["a"])
        [(position,)] = store.execute("SELECT value FROM positions")
    assert list(json.loads(base64.b64decode(position)).values()) == [len(datahub.records)]


async def test_a_refusal_is_named_and_a_bad_event_does_not_end_the_source(tmp_path, datahub):
    install(tmp_path, NATIVE, **api(datahub))
    start = base64.b64encode(b'{"MetadataChangeLog_Versioned_v1-0": 0}').decode()
    bad = [Reply(body={"offsetId": start, "events": [{"value": "{broken"}, None]})]
    datahub.respond = lambda request: bad.pop() if bad else None
    datahub.fail(403, times=1)
    tag(datahub, "a")
    async with working(tmp_path, ready=False) as worker:
        assert "GET_METADATA_CHANGE_LOG_EVENTS" in await problem_with(worker, "403")
        await eventually_async(lambda: statuses(tmp_path) == ["failed", "failed", "done"])


async def test_of_two_workers_one_polls_and_a_plugin_stays_with_one(tmp_path, datahub, postgres):
    state, roots = postgres.new_database(), [tmp_path / "first", tmp_path / "second"]
    recordings = [Recording(root / "calls") for root in roots]
    for root, recording in zip(roots, recordings, strict=True):
        cloud = {"type": "datahub-cloud", "config": {"lookback_days": 1}}
        file = recording.file(source=cloud, filter=TAGS, datahub={"server": datahub.url, "token": root.name})
        install(root, file, state=state, delivery={"lease": "4s"})
    tag(datahub, "a")
    async with AsyncExitStack() as first:
        await first.enter_async_context(working(roots[0]))
        await eventually_async(lambda: recordings[0].tables() == ["a"])
        async with working(roots[1]):
            tag(datahub, *"bcdef")
            await eventually_async(lambda: statuses(roots[0]) == ["done"] * 6)
            assert {each.headers["Authorization"] for each in polls(datahub)} == {"Bearer first"}
            await first.aclose()
            tag(datahub, "g")
            await eventually_async(lambda: statuses(roots[0]) == ["done"] * 7)
    assert [each.tables() for each in recordings] == [list("abcdef"), ["g"]]


@pytest.mark.slow
def test_a_kill_repeats_nothing_that_was_handled(tmp_path, datahub):
    cloud = {"type": "datahub-cloud", "config": {"lookback_days": 1}}
    install(tmp_path, official(source=cloud, filter=TAGS, datahub={"server": datahub.url}))
    tag(datahub, *map(str, range(100)))
    with WorkerProcess(tmp_path) as worker:
        worker.wait_until_ready()
        eventually(lambda: len(tables(tmp_path)) == 100)
        worker.kill()
        before = len(polls(datahub))
        tag(datahub, "last")
        worker.start()
        eventually(lambda: "last" in tables(tmp_path))
        assert worker.log.count("Hello world!") == 101
    assert all("offsetId" in each.target for each in polls(datahub)[before:])


async def test_reading_to_the_end_stops_though_events_keep_coming(datahub):
    tag(datahub, *map(str, range(300)))
    datahub.respond = lambda request: tag(datahub, f"busy{len(datahub.requests)}")
    settings = Settings(datahub={"url": datahub.url}, source={"events_api": {}})
    async with asyncio.timeout(20):
        log = read_log(settings, ["versioned"], lambda *names: "globalTags" in names, since=1.0)
        names = [event.urn.split(",")[1] async for event in log]
    assert names[:300] == list(map(str, range(300)))


async def test_reading_only_a_topic_that_the_api_lacks_ends_at_once(datahub):
    settings = Settings(datahub={"url": datahub.url}, source={"events_api": {}})
    async with asyncio.timeout(20):
        assert [event async for event in read_log(settings, ["failed"], lambda *_: True, since=1.0)] == []
