"""Several workers on one store."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from mcl_actions.errors import InputError
from mcl_actions.sandbox.server import Reply
from tests.rig.stories import TO_WEBHOOK, numbers, spread, tagged, tried
from tests.rig.waiting import eventually_async

on_postgresql = pytest.mark.parametrize("state", ["postgresql"], indirect=True)


@pytest.mark.parametrize("state", ["sqlite"], indirect=True)
async def test_a_second_worker_on_sqlite_is_refused(start):
    async with start(TO_WEBHOOK):
        with pytest.raises(InputError, match=r"another worker is running.*PostgreSQL"):
            async with start(TO_WEBHOOK):
                pass


@on_postgresql
async def test_workers_share_deliveries_and_keep_each_entitys_order(start, inbox):
    def named(worker):
        return {"connections": {"audit": {"webhook": {"concurrency": 2, "headers": {"worker": worker}}}}}

    async def take_in(rig, events):
        for offset in range(0, len(events), 20):
            await rig.engine.take([(str(number), events[number]) for number in range(offset, offset + 20)])

    events = spread(200, tables=10)
    async with start(TO_WEBHOOK, settings=named("a")) as a, start(TO_WEBHOOK, settings=named("b")) as b:
        loops = [asyncio.create_task(rig.engine.scheduler.run()) for rig in (a, b)]
        await asyncio.gather(take_in(a, events), take_in(b, events))
        await eventually_async(lambda: len(inbox.webhooks) >= 200)
        for rig in (a, b):
            rig.engine.scheduler.stop()
        await asyncio.gather(*loops)
        assert a.statuses() == ["done"] * 200
    assert {request.headers["worker"] for request in inbox.requests} == {"a", "b"}
    for table in range(10):
        assert [number for number in numbers(inbox) if number % 10 == table] == list(range(table, 200, 10))


@on_postgresql
async def test_a_lease_is_renewed_while_its_worker_lives_and_passes_on_when_it_stalls(start, inbox, clock):
    answer = threading.Event()
    inbox.respond = lambda request: answer.wait(30) and Reply(400) if request is inbox.requests[0] else None
    async with start(TO_WEBHOOK) as slow, start(TO_WEBHOOK) as other:
        await slow.take(tagged(1), tagged(2))
        await slow.turn_until(lambda: inbox.requests)
        for _ in range(5):
            await other.advance(20)
            await slow.engine.scheduler.turn()
        assert tried(inbox) == [1]

        await other.advance(31)
        assert numbers(inbox) == [1, 2]

        answer.set()
        await slow.run_due()
        assert slow.statuses() == ["done", "done"]


@on_postgresql
async def test_a_rate_binds_all_workers_together(start, inbox, clock):
    settings = {"connections": {"audit": {"webhook": {"rate": "1/s"}}}}
    async with start(TO_WEBHOOK, settings=settings) as a, start(TO_WEBHOOK, settings=settings) as b:
        await a.take(*spread(20))
        for _ in range(5):
            await a.run_due()
            await b.run_due()
            clock.now += 1
    assert len(inbox.webhooks) == 5


@on_postgresql
async def test_after_a_rolling_deploy_the_surviving_workers_pipelines_decide(start, inbox):
    inbox.fail(503, times=1, retry_after=60)
    async with AsyncExitStack() as until_it_is_replaced:
        old = await until_it_is_replaced.enter_async_context(start(TO_WEBHOOK))
        await old.feed(tagged(1))
        async with start(TO_WEBHOOK + "mode: disabled") as new:
            await old.advance(5)
            await old.feed(tagged(2))
            assert "held" not in old.statuses()
            await until_it_is_replaced.aclose()
            await new.advance(5)
            await new.advance(120)
            assert (new.statuses(), numbers(inbox)) == (["held", "held"], [])


async def test_a_stopping_worker_hands_back_what_it_could_not_finish(start, inbox):
    answer = threading.Event()
    inbox.respond = lambda request: answer.wait(30) and Reply(503) if request is inbox.requests[0] else None
    async with start(TO_WEBHOOK) as rig:
        await rig.take(tagged(1))
        await rig.turn_until(lambda: inbox.requests)
    async with start(TO_WEBHOOK) as rig:
        await rig.run_due()
        answer.set()
        assert rig.statuses() == ["done"]
