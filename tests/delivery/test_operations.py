"""Retry, release, discard, edits to pipelines, and pruning."""

import json
import threading

from sqlalchemy import func, select

from mcl_actions.store import history, ids, pruning, tables
from tests.rig import mcl
from tests.rig.stories import TO_WEBHOOK, numbers, spread, tagged

DAY = 86400
LIMITED = """
name: tagger
when: tag.added
limit: {entities: 2, per: 1h}
do:
  - add_tag: urn:li:tag:seen
"""
SECRETS = "{name: p, when: aspect.changed, where: {type: dataHubSecret}, do: [webhook]}"
SECRET = mcl.event(
    "dataHubSecretValue", None, {"name": "pw", "value": "hunter2-x"}, urn="urn:li:dataHubSecret:pw"
)
OTHER = "{name: other, when: owner.added, do: [log]}"


def rows(rig, table):
    return rig.database.read_now(lambda tx: tx.execute(select(func.count()).select_from(table)).scalar())


async def test_a_manual_retry_joins_the_tail_of_its_lane(start, inbox):
    inbox.fail(400, times=1)
    inbox.fail(503, times=1)
    async with start(TO_WEBHOOK) as rig:
        await rig.feed(tagged(1), tagged(2), tagged(3))
        assert await rig.operate("retry", statuses=["failed"]) == 1
        await rig.feed(tagged(4))
        await rig.advance(5)
    assert numbers(inbox) == [2, 3, 1, 4]
    assert inbox.requests[0].headers["webhook-id"] == inbox.webhooks[2].request.headers["webhook-id"]


async def test_retry_hurries_an_execution_that_is_backing_off(start, inbox):
    inbox.fail(503, times=1, retry_after=80_000)
    async with start(TO_WEBHOOK) as rig:
        await rig.feed(tagged(1))
        await rig.operate("retry")
    assert numbers(inbox) == [1]


async def test_discarding_the_head_lets_the_lane_go_on(start, inbox):
    inbox.fail(503, times=1)
    async with start(TO_WEBHOOK) as rig:
        await rig.feed(tagged(1), tagged(2))
        await rig.operate("discard", statuses=["retrying"])
        await rig.advance(120)
        assert rig.statuses() == ["discarded", "done"]
    assert numbers(inbox) == [2]


async def test_the_limit_holds_the_excess_and_its_lane_until_released(start, datahub):
    urns = [mcl.dataset(f"db.t{table}") for table in range(4)]
    for urn in urns:
        datahub.put(urn, "status", {"removed": False})
    datahub.put("urn:li:tag:seen", "tagProperties", {"name": "seen"})

    def written():
        return [bool(datahub.get(urn, "globalTags")) for urn in urns]

    async with start(LIMITED) as rig:
        for event in (*spread(4), tagged(4, "t3"), tagged(5, "t0")):
            await rig.feed(event)
        assert rig.statuses() == ["done", "done", "held", "held", "waiting", "skipped"]
    async with start(LIMITED) as rig:
        await rig.advance(DAY)
        assert written() == [True, True, False, False]
        assert await rig.operate("release") == 2
        assert written() == [True] * 4
        assert not {"held", "waiting"} & set(rig.statuses())


async def test_an_execution_finishes_under_the_revision_that_matched_it(start, inbox, datahub):
    def saying(word):
        return f"{{name: p, when: tag.added, wait: 1m, do: [{{webhook: {{body: {{says: {word}}}}}}}]}}"

    datahub.put(mcl.dataset(), "status", {"removed": False})
    async with start(saying("old")) as rig:
        await rig.feed(tagged(1))
    async with start(saying("new")) as rig:
        await rig.feed(tagged(2))
        await rig.advance(60)
    assert [webhook.payload for webhook in inbox.webhooks] == [{"says": "old"}, {"says": "new"}]


async def test_disabling_a_pipeline_holds_its_work_until_it_returns(start, inbox):
    inbox.fail(503, times=1)
    async with start(TO_WEBHOOK) as rig:
        await rig.feed(tagged(1), tagged(2))
        await rig.edit(TO_WEBHOOK + "mode: disabled")
        await rig.advance(DAY)
        assert rig.statuses() == ["held", "held"]
        assert "disabled" in rig.entries()[0].reason
        await rig.edit(TO_WEBHOOK)
        await rig.run_due()
    assert numbers(inbox) == [1, 2]


async def test_the_work_of_a_deleted_pipeline_can_be_released(start, inbox):
    inbox.fail(503, times=1)
    async with start("{name: chat, when: tag.added, do: [{slack: {to: '#gov'}}]}") as rig:
        await rig.feed(tagged(1), tagged(2))
    async with start(OTHER) as rig:
        await rig.advance(60)
        assert (rig.statuses(), inbox.slack) == (["held", "held"], [])
        await rig.operate("release")
        await rig.advance(5)
        assert (rig.statuses(), len(inbox.slack)) == (["done", "done"], 2)


async def test_pruning_takes_old_closed_history_and_nothing_else(start, inbox, clock):
    inbox.fail(400, times=1)
    async with start(
        TO_WEBHOOK, "{name: slow, when: tag.added, where: {name: db.t2}, wait: 90d, do: [log]}"
    ) as rig:
        for event in spread(3):
            await rig.feed(event)
        clock.now += 31 * DAY
        await rig.feed(tagged(3, "t3"))
        rig.database.write_now(lambda tx: pruning.prune(tx, 30 * DAY))
        assert [(entry.pipeline, entry.status) for entry in rig.entries()] == [
            ("audit", "failed"),
            ("slow", "waiting"),
            ("audit", "done"),
        ]
        assert (rows(rig, tables.events), rows(rig, tables.effects)) == (3, 2)


async def test_an_aspect_that_holds_a_secret_is_never_shown_and_is_erased_once_done(start, inbox):
    def stored(rig):
        everything = (select(table) for table in tables.metadata.sorted_tables)
        return rig.database.read_now(lambda tx: repr([tx.execute(query).all() for query in everything])), [
            bytes(body)
            for body in rig.database.read_now(
                lambda tx: tx.execute(select(tables.events.c.body)).scalars().all()
            )
        ]

    inbox.fail(503, times=1)
    async with start(SECRETS) as rig:
        (execution_id,) = await rig.feed(SECRET)
        assert "hunter2" not in repr(rig.database.read_now(lambda tx: history.detail(tx, execution_id)))
        rig.database.write_now(pruning.erase_secrets)
        await rig.advance(5)
        assert rig.statuses() == ["done"]
        rig.database.write_now(pruning.erase_secrets)
        assert stored(rig)[1] == [b""]
        assert "hunter2" not in stored(rig)[0]
    assert "hunter2" not in json.dumps(inbox.webhooks[0].payload)


async def test_disabling_stops_work_that_was_released_from_the_limit(start, datahub):
    for table in range(5):
        datahub.put(mcl.dataset(f"db.t{table}"), "status", {"removed": False})
    async with start(LIMITED) as rig:
        await rig.feed(*spread(5))
        assert rig.operate_only("release") == 3
        await rig.edit(LIMITED + "mode: disabled")
        await rig.advance(60)
        assert sorted(rig.statuses()) == ["done"] * 2 + ["held"] * 3


async def test_time_spent_held_does_not_count_towards_giving_up(start, inbox):
    inbox.fail(503, times=2)
    async with start(TO_WEBHOOK) as rig:
        await rig.feed(tagged(1))
        await rig.edit(TO_WEBHOOK + "mode: disabled")
        await rig.advance(2 * DAY)
        await rig.edit(TO_WEBHOOK)
        await rig.advance(120)
    assert numbers(inbox) == [1]


async def test_a_request_in_flight_through_a_disable_and_enable_is_not_repeated(start, inbox):
    answer = threading.Event()
    inbox.respond = lambda request: answer.wait(30) and None
    async with start(TO_WEBHOOK) as rig:
        await rig.take(tagged(1))
        await rig.turn_until(lambda: inbox.requests)
        await rig.edit(TO_WEBHOOK + "mode: disabled")
        await rig.edit(TO_WEBHOOK)
        await rig.turn_until(lambda: rig.effects()[0].status != "held")
        answer.set()
        await rig.advance(100)
        assert rig.statuses() == ["done"]
    assert numbers(inbox) == [1]


async def test_a_pile_up_on_one_entity_still_folds_after_a_release(start, inbox):
    chat = "{name: chat, when: tag.added, do: [{slack: {to: '#gov'}}]}"
    inbox.fail(503, times=1, retry_after=30)
    async with start(chat) as rig:
        await rig.feed(*spread(40, tables=1))
        await rig.edit(OTHER)
        await rig.edit(chat)
        await rig.advance(200)
        assert set(rig.statuses()) == {"done"}
    assert len(inbox.slack) <= 3


async def test_retried_steps_run_in_order(start, inbox):
    inbox.fail(400, times=1, path="/webhook")
    inbox.channel_errors["#gov"] = "is_archived"
    async with start("{name: p, when: tag.added, do: [webhook, {slack: {to: '#gov'}}]}") as rig:
        await rig.feed(tagged(1))
        inbox.channel_errors.clear()
        await rig.advance(2)
        inbox.respond = lambda request: (
            None if "slack" in request.path else threading.Event().wait(0.1) or None
        )
        await rig.operate("retry")
    assert [delivery.service for delivery in inbox.deliveries] == ["webhook", "slack"]


async def test_a_dry_run_does_not_erase_the_secret_event_that_live_work_needs(start):
    for options in ({"scope": ids.new_dry_run(), "dry_run": True}, {}):
        async with start(SECRETS, **options) as rig:
            await rig.engine.take([("the same key", SECRET)])
            await rig.run_due()
            statuses = rig.statuses()
    assert statuses == ["skipped", "done"]


async def test_the_members_of_a_discarded_and_retried_digest_are_counted_once(start):
    async with start("{name: hourly, when: tag.added, digest: {every: 1h}, do: [webhook]}") as rig:
        await rig.feed(*spread(3))
        digests = [each.id for each in rig.entries() if each.digest]
        await rig.operate("discard", ids=digests)
        await rig.operate("retry", ids=digests)
        counts = rig.database.read_now(lambda tx: history.hourly_outcomes(tx, 0))
    assert [(each.status, each.executions) for each in counts] == [("done", 4)]
