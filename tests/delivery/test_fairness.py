"""One pipeline's backlog, one slow table or one locked store holds up nothing else."""

import asyncio
import gc
import json
import sqlite3
import threading
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from mcl_actions.runtime.health import Health
from mcl_actions.store.work import ClaimedEffect
from tests.rig import mcl
from tests.rig.stories import TO_WEBHOOK, numbers, put_tables, spread, tagged, widened
from tests.rig.waiting import eventually_async

GOLD = "{name: gold, when: column.added, where: {tags: gold}, do: [log]}"


@contextmanager
def stalled(server, when=lambda request: True):
    """Such requests get no answer until the block ends."""
    goes_on = threading.Event()
    server.respond = lambda request: (when(request) and goes_on.wait(60) and None) or None
    try:
        yield
    finally:
        goes_on.set()


@pytest.mark.parametrize("keys", ["", "once_per: 1h"], ids=["planned at intake", "planned in turn"])
async def test_wide_events_that_wait_for_datahub_delay_no_other_pipeline(start, datahub, inbox, keys):
    async with start(GOLD, TO_WEBHOOK + keys) as rig:
        with stalled(datahub):
            await rig.take(*map(widened, range(60)))
            await rig.turn_until(lambda: datahub.requests)
            await rig.take(tagged(1))
            await rig.turn_until(lambda: inbox.webhooks)
            assert set(rig.statuses(pipeline="gold")) == {"running", "waiting"}


SAYS_WHO = """
from mcl_actions import Action

class SayWho(Action):
    async def perform(self, attempt):
        print(attempt.pipeline)
"""


async def test_pipelines_that_share_a_destination_take_equal_turns(start, capsys):
    """Its eight slots come free together, and twelve pipelines want them."""
    pipelines = [f"{{name: {name}, when: tag.added, do: [say_who]}}" for name in "abcdefghijkl"]
    async with start(*pipelines, files={"actions/say_who.py": SAYS_WHO}) as rig:
        await rig.feed(*spread(12))
    first_turns = Counter(capsys.readouterr().out.split()[:72])
    assert first_turns == dict.fromkeys("abcdefghijkl", 6)


async def test_a_look_up_that_hangs_keeps_no_finished_work_in_memory(start, datahub, inbox):
    async with start(GOLD, TO_WEBHOOK) as rig:
        with stalled(datahub):
            with stalled(inbox):
                await rig.take(*spread(5))
                await rig.turn_until(lambda: len(inbox.requests) == 5)
                await rig.take(widened(0))
                await rig.turn_until(lambda: datahub.requests)
            await rig.turn_until(lambda: rig.statuses(pipeline="audit") == ["done"] * 5)
            gc.collect()
            claimed = [each for each in gc.get_objects() if type(each) is ClaimedEffect]
            assert {each.execution_id for each in claimed}.isdisjoint(each.id for each in rig.entries())


async def test_messages_with_nobody_to_tell_are_skipped_at_once(start, datahub, inbox):
    put_tables(datahub, 60)
    inbox.add_member("ann@example.com")
    datahub.put("urn:li:corpuser:ann", "corpUserInfo", {"active": True, "email": "ann@example.com"})
    datahub.put(mcl.dataset("db.owned"), "ownership", mcl.ownership("ann"))
    async with start("{name: chat, when: tag.added, do: [{slack: {to: owners}}]}") as rig:
        await rig.feed(*spread(60), tagged(60, "owned"))
        assert rig.statuses() == ["skipped"] * 60 + ["done"]
    assert len(inbox.slack) == 1


async def test_digests_that_close_together_are_loaded_a_few_at_a_time(start, datahub, inbox, clock):
    put_tables(datahub, 60, owners=30)
    by_owners = "{name: weekly, when: column.added, digest: {every: 1w, by: owners}, do: [webhook]}"
    async with start(by_owners) as rig:
        await rig.feed(*map(widened, range(60)))
        clock.now += 7 * 86400
        datahub.requests.clear()
        with stalled(datahub):
            await rig.turn_until(lambda: datahub.requests)
            assert 0 < len(rig.entries(statuses=["running"])) <= 15
        await rig.run_due()
    assert [webhook.payload["data"]["count"] for webhook in inbox.webhooks] == [2] * 30


async def test_a_hundred_writes_to_one_slow_table_leave_room_for_the_others(start, datahub):
    wide, narrow = mcl.dataset("db.wide"), mcl.dataset("db.narrow")
    schemas = {wide: mcl.schema(*(f"c{number}" for number in range(100))), narrow: mcl.schema("c")}
    for urn, schema in schemas.items():
        datahub.put(urn, "schemaMetadata", schema)
    datahub.put("urn:li:tag:pii", "tagProperties", {"name": "pii"})
    tagger = "{name: pii, when: column.added, do: [{add_tag: {tag: 'urn:li:tag:pii', target: column}}]}"

    def writes_to_wide(request):
        return request.method != "GET" and b"db.wide" in request.body

    async with start(tagger, settings={"datahub": {"concurrency": 4}}) as rig:
        with stalled(datahub, writes_to_wide):
            await rig.take(mcl.event("schemaMetadata", None, schemas[wide], urn=wide))
            await rig.turn_until(lambda: any(map(writes_to_wide, datahub.requests)))
            await rig.take(mcl.event("schemaMetadata", None, schemas[narrow], urn=narrow))
            await rig.turn_until(lambda: rig.statuses() == ["running", "done"])
        await rig.run_due()
        assert {(effect.status, effect.attempts) for effect in rig.effects()} == {("done", 1)}
    assert len(datahub.get(wide, "editableSchemaMetadata")["editableSchemaFieldInfo"]) == 100


@contextmanager
def locked(state):
    if state.startswith("sqlite"):
        connection, lock = sqlite3.connect(state.removeprefix("sqlite:///")), "BEGIN IMMEDIATE"
    else:
        connection, lock = psycopg.connect(state), "LOCK TABLE executions IN EXCLUSIVE MODE"
    with closing(connection):
        connection.execute(lock)
        yield


async def test_while_another_process_locks_the_store_only_storing_waits(start, state, inbox):
    answered = ("mcl_actions_attempts_total", {"connection": "audit", "result": "done"})
    async with start(TO_WEBHOOK) as rig:
        with ExitStack() as until_unlocked:
            with stalled(inbox):
                await rig.take(tagged(1))
                await rig.turn_until(lambda: inbox.requests)
                until_unlocked.enter_context(locked(state))
                storing = asyncio.create_task(rig.feed(tagged(2)))
            await eventually_async(lambda: rig.engine.metrics.registry.get_sample_value(*answered))
            assert await Health(rig.database, rig.engine.metrics, [rig.engine]).problems() == []
            assert not storing.done()
        await storing
    assert numbers(inbox) == [1, 2]


async def test_readyz_names_work_that_has_long_been_due_though_nothing_fails(start, datahub, clock):
    async def readyz(rig):
        route = Health(rig.database, rig.engine.metrics, [rig.engine]).routes()[1]
        response = await route.handler(None)
        return route.path, response.status, json.loads(response.text)["problems"]

    async with start(GOLD, "{name: later, when: column.added, wait: 1d, do: [log]}") as rig:
        with stalled(datahub):
            await rig.take(widened(1, columns=2))
            await rig.turn_until(lambda: datahub.requests)
            clock.now += 9 * 60
            assert await readyz(rig) == ("/readyz", 200, [])
            clock.now += 2 * 60
            assert await readyz(rig) == ("/readyz", 503, ["gold: work has been due for 11 minutes"])
