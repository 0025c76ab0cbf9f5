"""An action that takes one call at a time, as an official plugin does, is fed in runs."""

import asyncio
import math
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from mcl_actions import Action, Effect, Refused, Unavailable
from mcl_actions.actions.connection import Limits
from mcl_actions.delivery import runs
from tests.rig.stories import tagged
from tests.rig.waiting import eventually_async

PIPELINE = "{name: serial, when: tag.added, do: [serial]}"
FILES = {"actions/serial.py": f"from {__name__} import OneAtATime\n\nclass Serial(OneAtATime): ...\n"}


class OneAtATime(Action):
    limits = Limits(concurrency=1, exclusive=True)

    async def plan(self, execution):
        number = int(execution.matches[0].changes[0].tag.rpartition(":")[2])
        await script.planning.pop(number, nothing)()
        return [Effect({"number": number}, {})]

    async def perform(self, attempt):
        script.calls.append(attempt.payload["number"])
        await script.performing.pop(attempt.payload["number"], nothing)()


script = SimpleNamespace()


async def nothing():
    pass


def raising(error):
    async def act():
        raise error

    return act


@pytest.fixture
def serial(start, monkeypatch):
    """Runs have all the time in the world, so that their lengths do not depend on the machine."""
    monkeypatch.setattr(runs, "_SECONDS", math.inf)
    vars(script).update(calls=[], planning={}, performing={})
    return lambda: start(PIPELINE, files=FILES)


def events(count):
    return [tagged(number) for number in range(count)]


async def test_a_backlog_takes_far_fewer_turns_than_calls(serial):
    async with serial() as rig:
        await rig.take(*events(500))
        with patch.object(rig.engine.scheduler, "turn", wraps=rig.engine.scheduler.turn) as turn:
            await rig.run_due()
        assert 0 < turn.await_count < 50
        assert (script.calls, rig.statuses()) == (list(range(500)), ["done"] * 500)


async def test_a_slow_action_has_each_call_recorded_before_the_next(serial, monkeypatch):
    async with serial() as rig:
        monkeypatch.setattr(runs, "_SECONDS", 0)

        async def look():
            seen.extend(rig.statuses())

        seen, script.performing[19] = [], look
        await rig.feed(*events(20))
    assert seen == ["done"] * 19 + ["running"]


@pytest.mark.parametrize("stage", ["planning", "performing"])
async def test_nothing_passes_a_failure_that_will_be_retried(serial, stage):
    async with serial() as rig:
        getattr(script, stage)[25] = raising(Unavailable("away"))
        await rig.feed(*events(40))
        tried = list(range(25 if stage == "planning" else 26))
        assert script.calls == tried
        assert rig.statuses()[:26] == ["done"] * 25 + ["retrying"]
        await rig.advance(60)
        assert (script.calls, rig.statuses()) == ([*tried, *range(25, 40)], ["done"] * 40)


@pytest.mark.parametrize("stage", ["planning", "performing"])
async def test_a_refusal_fails_one_and_the_rest_go_on(serial, stage):
    async with serial() as rig:
        getattr(script, stage)[25] = raising(Refused("no"))
        await rig.feed(*events(40))
        assert rig.statuses() == ["done"] * 25 + ["failed"] + ["done"] * 14
    assert script.calls == [number for number in range(40) if number != 25 or stage == "performing"]


async def test_what_is_discarded_while_its_run_is_planned_is_not_performed(serial):
    async with serial() as rig:
        ids = await rig.take(*events(40))

        async def discard_the_next():
            rig.pull_only("discard", ids=[ids[26]])

        script.planning[25] = discard_the_next
        await rig.run_due()
        assert rig.statuses()[25:28] == ["done", "discarded", "done"]
    assert script.calls == [number for number in range(40) if number != 26]


async def test_a_stop_in_mid_run_loses_nothing_and_repeats_only_the_call_in_flight(serial):
    async with serial() as rig:
        script.performing[25] = asyncio.Event().wait
        await rig.take(*events(40))
        await rig.turn_until(lambda: 25 in script.calls)
    async with serial() as rig:
        await rig.run_due()
        assert (script.calls, rig.statuses()) == ([*range(26), *range(25, 40)], ["done"] * 40)


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
async def test_two_workers_keep_the_order(serial):
    async with serial() as a, serial() as b:
        await a.take(*events(300))
        loops = [asyncio.create_task(rig.engine.scheduler.run()) for rig in (a, b)]
        await eventually_async(lambda: 299 in script.calls)
        for rig in (a, b):
            rig.engine.scheduler.stop()
        await asyncio.gather(*loops)
    assert script.calls == list(range(300))


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
async def test_a_run_that_lost_its_lease_while_planned_is_dropped(serial):
    async with serial() as stalled, serial() as other:
        goes_on = asyncio.Event()
        script.planning[25] = goes_on.wait
        await stalled.take(*events(40))
        await stalled.turn_until(lambda: not script.planning)
        await other.advance(120)
        goes_on.set()
        await stalled.advance(120)
        assert [effect.status for effect in other.effects()] == ["done"] * 40
    assert list(dict.fromkeys(script.calls)) == list(range(40))
