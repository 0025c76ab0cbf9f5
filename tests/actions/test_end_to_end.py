"""From a pipeline's YAML, through the engine and its store, to what the receivers got."""

import json

import pytest
from standardwebhooks import Webhook

from mcl_actions.errors import InputError
from mcl_actions.events.event import SYSTEM_ACTOR
from tests.actions.samples import ORDERS, column_dropped
from tests.rig import mcl
from tests.rig.harness import WEBHOOK_SECRET, Clock, running


def pipeline(step, when="column.removed", more=""):
    return f"name: alerts\nwhen: {when}\n{more}\ndo:\n  - {step}\n"


def dropped_from(count, **details):
    return [column_dropped(mcl.dataset(f"db.t{number}"), **details) for number in range(count)]


@pytest.fixture
def start(tmp_path, datahub, inbox):
    return lambda *pipelines, **more: running(tmp_path, *pipelines, datahub=datahub, inbox=inbox, **more)


async def test_a_column_dropped_by_the_system_is_one_signed_post_with_a_stable_id(start, inbox):
    inbox.fail(503, times=1)
    async with start(pipeline("webhook: {via: audit}")) as rig:
        await rig.feed(column_dropped(actor=SYSTEM_ACTOR))
        await rig.advance(60)

    (delivery,) = inbox.webhooks
    data = Webhook(WEBHOOK_SECRET).verify(delivery.request.body, dict(delivery.request.headers))["data"]
    assert data["changes"][0]["column"] == "total"
    assert [request.headers["webhook-id"] for request in inbox.requests] == [data["id"]] * 2


async def test_with_no_datahub_at_all_every_channel_is_still_told(tmp_path, inbox):
    steps = "slack: '#gov'\n  - teams:\n  - log:"
    async with running(tmp_path, pipeline(steps), inbox=inbox) as rig:
        await rig.feed(column_dropped())
        assert rig.statuses() == ["done"]
    assert "by editor" in inbox.slack[0].text and "by editor" in inbox.teams[0].text


async def test_owners_are_told_once_datahub_is_back(start, datahub, inbox, people):
    datahub.put(ORDERS, "ownership", mcl.ownership("ann"))
    datahub.fail(503)
    async with start(pipeline("slack: {to: owners, fallback: '#gov'}")) as rig:
        await rig.feed(column_dropped())
        await rig.advance(30)
        assert inbox.slack == []
        datahub.recover()
        await rig.advance(120)
    assert [message.to for message in inbox.slack] == [people["ann"]]


async def test_one_unreachable_recipient_neither_blocks_nor_repeats_the_others(start, inbox):
    inbox.channel_errors.update({"#closed": "not_in_channel", "#busy": "ratelimited"})
    async with start(pipeline("slack: ['#closed', '#busy', '#gov']")) as rig:
        await rig.feed(column_dropped())
        await rig.advance(30)
        assert [message.to for message in inbox.slack] == ["#gov"]
        del inbox.channel_errors["#busy"]
        await rig.advance(120)
        assert [message.to for message in inbox.slack] == ["#gov", "#busy"]
        assert rig.statuses() == ["failed"]


async def test_deleting_the_only_owner_alerts_the_fallback(start, datahub, inbox, people):
    datahub.put(ORDERS, "ownership", mcl.ownership("ann"))
    async with start(pipeline("slack: {to: owners, fallback: '#gov'}", "owner.removed")) as rig:
        datahub.delete("urn:li:corpuser:ann")
        await rig.follow()
    (message,) = inbox.slack
    assert message.to == "#gov" and "no owners are left" in message.text


async def test_history_says_when_nobody_could_be_told(start, datahub, people):
    datahub.put(ORDERS, "ownership", mcl.ownership("di"))
    async with start(pipeline("slack: owners")) as rig:
        await rig.feed(column_dropped())
        assert rig.statuses() == ["failed"]
        assert "Could not reach Di Dunn" in str(rig.effects()[0])


async def test_a_bulk_ingestion_is_folded_and_keeps_its_mentions(start, datahub, inbox, people):
    for number in range(200):
        datahub.put(
            mcl.dataset(f"db.t{number}"), "ownership", mcl.ownership("bob" if number == 150 else "ann")
        )
    async with start(pipeline("slack: {to: '#gov', mention: owners}")) as rig:
        await rig.feed(*dropped_from(200))
        await rig.advance(10)
        assert set(rig.statuses()) == {"done"}
    assert len(inbox.slack) <= 5
    assert any(f"<@{people['bob']}>" in message.text for message in inbox.slack)


async def test_without_folding_a_channel_gets_one_a_second(start, inbox):
    async with start(pipeline("slack: {to: '#gov', fold: false}")) as rig:
        await rig.feed(*dropped_from(30))
        await rig.advance(9.5)
        assert len(inbox.slack) == 10


async def test_a_run_is_one_digest_across_a_restart(start, inbox):
    clock, written = Clock(), pipeline("slack: '#gov'", more="digest: {every: 1h, by: run_id}")
    events = dropped_from(300, runId="nightly-7")
    for half in (events[:150], events[150:]):
        async with start(written, clock=clock) as rig:
            await rig.feed(*half)
            await rig.advance(1900)
    (message,) = inbox.slack
    assert "alerts (nightly-7)*: 300 changes to 300 entities" in message.text


async def test_by_owners_each_gets_only_their_own(start, datahub, inbox, people):
    for number, owners in enumerate((["ann"], ["ann", "bob"], [])):
        datahub.put(mcl.dataset(f"db.t{number}"), "ownership", mcl.ownership(*owners))
    written = pipeline("slack: {to: owners, fallback: '#gov'}", more="digest: {every: 1h, by: owners}")
    async with start(written) as rig:
        await rig.feed(*dropped_from(3))
        await rig.advance(3700)

    listed = [
        (each.to, [number for number in range(3) if f"|db.t{number}>" in each.text]) for each in inbox.slack
    ]
    assert sorted(listed) == sorted([(people["ann"], [0, 1]), (people["bob"], [1]), ("#gov", [2])])


async def test_templates_at_any_depth_get_their_look_ups(start, datahub, inbox):
    datahub.put(ORDERS, "datasetProperties", {"description": "Sales", "customProperties": {"team": "fin"}})
    steps = (
        "slack: {to: {by: platform, map: {hive: '#{{ entity.custom_properties.team }}'}}}\n"
        "  - webhook: {body: {items: [{about: '{{ entity.description }}'}]}}"
    )
    async with start(pipeline(steps)) as rig:
        await rig.feed(column_dropped())
    assert inbox.slack[0].to == "#fin"
    assert inbox.webhooks[0].payload == {"items": [{"about": "Sales"}]}


async def test_an_incoming_webhook_needs_no_to_and_a_token_does(start, inbox):
    hook = {"connections": {"slack": {"slack": {"token": None, "webhook_url": inbox.slack_webhook_url}}}}
    async with start(pipeline("slack:\n  - slack: ['#a', '#b']"), settings=hook) as rig:
        await rig.feed(column_dropped())
        await rig.advance(5)
    assert len(inbox.slack) == 2
    with pytest.raises(InputError, match="say whom to tell"):
        async with start(pipeline("slack:")):
            pass


async def test_changes_reach_a_topic(start, kafka):
    topic = kafka.create_topic()
    settings = {"connections": {"bus": {"kafka": {"bootstrap": kafka.bootstrap}}}}
    async with start(pipeline(f"kafka: {topic}"), settings=settings) as rig:
        await rig.feed(*dropped_from(100))
        assert set(rig.statuses()) == {"done"}
    assert len({json.loads(message.value())["data"]["id"] for message in kafka.messages(topic)}) == 100
