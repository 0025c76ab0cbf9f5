"""A plugin takes one call at a time, in order, and its calls are recorded in batches. On both stores."""

import asyncio
import json
import math
from contextlib import asynccontextmanager

import pytest
import sqlalchemy

from mcl_actions.cli.launch import workspace_fleet
from mcl_actions.compat import plugins
from mcl_actions.events.event import Undecodable
from mcl_actions.events.source import Receipt
from mcl_actions.runtime.engine import Engine
from tests.rig.harness import Clock, Rig
from tests.rig.official import entity_change, install, official
from tests.rig.stories import spread
from tests.rig.waiting import eventually_async

on_postgresql = pytest.mark.parametrize("state", ["postgresql"], indirect=True)


@pytest.fixture
def start(tmp_path, state, recording, monkeypatch):
    """Batches have all the time in the world, so that their lengths do not depend on the machine."""
    monkeypatch.setattr(plugins, "_SECONDS_A_BATCH", math.inf)
    clock = Clock()

    @asynccontextmanager
    async def started(file=None, options=None, **config):
        file = file or recording.file({"until": str(tmp_path / "go on"), **config}, options=options or {})
        install(tmp_path, file, state=state, delivery={"shutdown_timeout": "50ms"})
        fleet = workspace_fleet(tmp_path)
        (own,) = fleet.assignments
        async with Engine.open(fleet, own.scope, program=own.program, clock=clock) as engine:
            yield Rig(engine, None, None, clock, None)

    yield started
    (tmp_path / "go on").touch()


def called(recording):
    return [int(table.removeprefix("db.t")) for table in recording.tables()]


async def test_a_backlog_takes_far_fewer_transactions_than_calls(start, recording):
    commits = []
    async with start() as rig:
        await rig.take(*spread(500))
        sqlalchemy.event.listen(sqlalchemy.Engine, "commit", commit := lambda _: commits.append(1))
        await rig.run_due()
        sqlalchemy.event.remove(sqlalchemy.Engine, "commit", commit)
        assert (called(recording), rig.statuses()) == (list(range(500)), ["done"] * 500)
    assert 0 < len(commits) < 50


async def test_a_slow_plugin_has_each_call_recorded_before_the_next(start, recording, monkeypatch):
    monkeypatch.setattr(plugins, "_SECONDS_A_BATCH", 0)
    async with start(hang="db.t19,") as rig:
        await rig.take(*spread(20))
        await rig.turn_until(lambda: 19 in called(recording))
        assert rig.statuses() == ["done"] * 19 + ["running"]


async def test_nothing_passes_a_call_that_is_tried_again_and_its_failure_stops_no_other(start, recording):
    async with start(options={"retry_count": 1}, fail="db.t25,") as rig:
        await rig.feed(*spread(40))
        assert rig.statuses() == ["done"] * 25 + ["failed"] + ["done"] * 14
    assert called(recording) == [*range(26), *range(25, 40)]


async def test_with_throw_nothing_passes_a_failure_until_it_is_dealt_with(start, recording):
    async with start(options={"failure_mode": "THROW"}, fail="db.t25,") as rig:
        await rig.feed(*spread(40))
        await rig.advance(3600)
        assert rig.statuses() == ["done"] * 25 + ["held"] + ["waiting"] * 14
        await rig.operate("discard", statuses=["held"])
    assert called(recording) == list(range(40))


async def test_what_is_discarded_during_a_slow_call_is_not_performed(start, recording, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_SECONDS_A_BATCH", 0)
    async with start(hang="db.t5,") as rig:
        ids = await rig.take(*spread(10))
        await rig.turn_until(lambda: 5 in called(recording))
        rig.operate_only("discard", ids=[ids[6]])
        (tmp_path / "go on").touch()
        await rig.run_due()
        assert rig.statuses() == ["done"] * 6 + ["discarded"] + ["done"] * 3
    assert called(recording) == [0, 1, 2, 3, 4, 5, 7, 8, 9]


async def test_a_stop_during_a_call_loses_nothing_and_repeats_only_its_batch(start, recording):
    async with start(hang="db.t25,") as rig:
        await rig.take(*spread(40))
        await rig.turn_until(lambda: 25 in called(recording))
        recorded = rig.statuses().count("done")
    async with start() as rig:
        await rig.run_due()
        assert rig.statuses() == ["done"] * 40
    assert recorded > 0
    assert called(recording) == [*range(26), *range(recorded, 40)]


async def test_a_plugin_gets_no_work_that_was_matched_for_another_action(start, recording):
    async with start(official("hello_world")) as rig:
        await rig.take(*spread(2))
    async with start() as rig:
        await rig.feed(*spread(4)[2:])
        assert rig.statuses() == ["failed", "failed", "done", "done"]
        assert "another kind of action" in rig.entries()[0].reason
    assert called(recording) == [2, 3]


async def test_a_retry_hands_a_plugin_no_message_that_is_still_undecodable(start, recording):
    raw = json.dumps(entity_change()).encode()
    async with start() as rig:
        batch = rig.engine.new_batch()
        batch.take(Undecodable("it is not Avro"), lambda: Receipt("1", 0, {"offset": 1}, raw))
        await rig.engine.store(batch)
        assert await rig.operate("retry") == 1
        assert (rig.statuses(), recording.tables()) == (["failed"], [])


@on_postgresql
async def test_of_two_workers_one_makes_the_calls(start, recording):
    async with start() as a, start() as b:
        await a.take(*spread(200))
        loops = [asyncio.create_task(rig.engine.scheduler.run()) for rig in (a, b)]
        await eventually_async(lambda: 199 in called(recording))
        for rig in (a, b):
            rig.engine.scheduler.stop()
        await asyncio.gather(*loops)
    assert called(recording) == list(range(200))
    assert len({call["thread"] for call in recording.calls("act")}) == 1


@on_postgresql
async def test_a_stalled_workers_calls_pass_to_another_and_are_recorded_once(start, recording, tmp_path):
    async with start(hang="db.t25,") as stalled, start() as other:
        await stalled.take(*spread(40))
        await stalled.turn_until(lambda: 25 in called(recording))
        other.clock.now += 120
        await other.run_due()
        assert other.statuses() == ["done"] * 40
        (tmp_path / "go on").touch()
        await stalled.run_due()
        assert [effect.status for effect in other.effects()] == ["done"] * 40
    assert list(dict.fromkeys(called(recording))) == list(range(40))
