"""Approve and Reject in Slack, through slack-sdk's own Socket Mode client."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest
from slack_sdk.models.blocks import Block

from mcl_actions.runtime.buttons import Buttons
from mcl_actions.sandbox.socket_mode import WORKSPACE
from mcl_actions.store.approvals import GATHER_FOR
from mcl_actions.store.database import StoreUnavailable
from tests.rig import mcl
from tests.rig.approvals import (
    ANN,
    decide,
    hire_ann,
    outcomes,
    set_columns,
    suggest,
    suggesting,
    tagged_columns,
    waiting,
    with_buttons,
)
from tests.rig.waiting import eventually_async

on_one_store = pytest.mark.parametrize("state", ["sqlite"], indirect=True)
BY_ANN = f"by urn:li:corpuser:ann in Slack ({ANN})"


@pytest.fixture(autouse=True)
def catalogue(datahub):
    hire_ann(datahub)
    set_columns(datahub)


@pytest.fixture
def listening(start, inbox):
    @asynccontextmanager
    async def worker(pipeline):
        async with start(pipeline, settings=with_buttons(inbox)) as rig:
            buttons, before = Buttons(rig.database, rig.engine.gms, {}), len(inbox.socket_mode.sockets)
            await buttons.follow(rig.workspace.settings.connection)
            try:
                await eventually_async(lambda: len(inbox.socket_mode.sockets) > before)
                yield rig
            finally:
                await buttons.close()

    return worker


async def click(inbox, *clicks):
    """Each is a message, a button and a member, and all come at once. Returns the answers to them."""
    before = len(inbox.updates), len(inbox.ephemerals)

    def answers():
        return [*inbox.updates[before[0] :], *inbox.ephemerals[before[1] :]]

    assert all(await asyncio.gather(*(asyncio.to_thread(inbox.click, *each) for each in clicks)))
    await eventually_async(lambda: len(answers()) == len(clicks))
    return sorted(each.payload["text"] for each in answers())


async def test_a_double_click_writes_once_and_the_message_shows_who_approved(listening, datahub, inbox):
    async with listening(suggesting()) as rig:
        await suggest(rig, datahub, "email")
        (message,) = inbox.slack
        assert await click(inbox, *[(message, "approve", ANN)] * 2) == [
            f"1 request already approved {BY_ANN}",
            f"1 request approved {BY_ANN}",
        ]
        await rig.run_due()
        assert tagged_columns(datahub) == ["email"]
        assert [each.action for each in rig.effects()] == ["approval request", "add_tag"]
        (now,) = inbox.thread_of(message)
        assert "add tag pii on column email" in now.text
        assert "actions" not in [block["type"] for block in now.payload["blocks"]]


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
async def test_two_approvers_on_two_workers_give_one_outcome(listening, datahub, inbox):
    bob, pipeline = inbox.add_member("bob@example.com"), suggesting("['@ann', bob@example.com]")
    async with listening(pipeline) as rig, listening(pipeline):
        await suggest(rig, datahub, "email")
        to = {each.to: each for each in inbox.slack}
        told = await click(inbox, (to[ANN], "approve", ANN), (to[bob], "reject", bob))
        await rig.run_due()
        (outcome,) = outcomes(rig)
        assert told == [f"1 request already {outcome}", f"1 request {outcome}"]
        assert (outcome, tagged_columns(datahub)) in (
            (f"approved {BY_ANN}", ["email"]),
            (f"rejected by bob@example.com in Slack ({bob})", []),
        )


@on_one_store
@pytest.mark.parametrize("written", ["urn:li:corpGroup:stewards", "@stewards"])
async def test_in_a_groups_channel_only_its_members_count(listening, datahub, inbox, written):
    group = "urn:li:corpGroup:stewards"
    info = {"admins": [], "members": [], "groups": [], "displayName": "Stewards", "slack": "stewards"}
    datahub.put(group, "corpGroupInfo", info)
    datahub.put("urn:li:corpuser:bob", "corpUserInfo", {"active": True, "email": "Bob@example.com"})
    datahub.put("urn:li:corpuser:bob", "nativeGroupMembership", {"nativeGroups": [group]})
    bob = inbox.add_member("bob@example.com")
    async with listening(suggesting(f"'{written}'")) as rig:
        await suggest(rig, datahub, "email")
        (message,) = inbox.slack
        assert await click(inbox, (message, "approve", ANN)) == ["1 request only for Stewards to decide."]
        assert ([each.to for each in inbox.ephemerals], outcomes(rig)) == ([ANN], ["waiting"])
        await click(inbox, (message, "reject", bob))
        assert outcomes(rig) == [f"rejected by urn:li:corpuser:bob in Slack ({bob})"]


@on_one_store
async def test_a_click_after_expiry_says_so(listening, datahub, inbox):
    async with listening(suggesting()) as rig:
        await suggest(rig, datahub, "email")
        await rig.advance(7 * 86400)
        assert await click(inbox, (inbox.slack[0], "approve", ANN)) == ["1 request already expired"]
        await rig.run_due()
        assert tagged_columns(datahub) == []


@pytest.mark.slow
@pytest.mark.parametrize(("state", "many"), [("sqlite", 500), ("postgresql", 40)], indirect=["state"])
async def test_many_suggestions_are_one_message_whose_button_decides_just_those(
    listening, datahub, inbox, many
):
    tables = [mcl.dataset(f"db.t{number}") for number in range(many)]
    async with listening(suggesting("'#stewards'")) as rig:
        for table in tables:
            set_columns(datahub, "email", urn=table)
        await rig.follow()
        await rig.advance(GATHER_FOR)
        (message,) = inbox.slack
        assert f"Approve all {many}" in message.text
        Block.parse(message.payload["blocks"][-1]).validate_json()

        decide(rig, waiting(rig)[:1], "rejected")
        await suggest(rig, datahub, "email")
        anyone = inbox.add_member("cy@example.com")
        assert await click(inbox, (message, "approve", anyone)) == [
            f"{many - 1} requests approved by cy@example.com in Slack ({anyone}); "
            "1 request already rejected by olga"
        ]
        await rig.run_due()
        assert sum(tagged_columns(datahub, table) == ["email"] for table in tables) == many - 1
        assert (len(waiting(rig)), tagged_columns(datahub)) == (1, [])


@on_one_store
async def test_a_click_that_cannot_be_stored_is_not_acknowledged(listening, datahub, inbox, monkeypatch):
    async def away(work):
        raise StoreUnavailable("the store is away")

    monkeypatch.setattr("mcl_actions.sandbox.socket_mode._TIME_TO_ACKNOWLEDGE", 0.5)
    async with listening(suggesting()) as rig:
        await suggest(rig, datahub, "email")
        with monkeypatch.context() as patch:
            patch.setattr(rig.database, "write", away)
            assert not await asyncio.to_thread(inbox.click, inbox.slack[0], "approve", ANN)
        assert (outcomes(rig), inbox.updates) == (["waiting"], [])


@on_one_store
@pytest.mark.parametrize("ending", ["recycled", "dropped"])
async def test_clicks_arrive_again_after_the_connection_ends(listening, datahub, inbox, ending):
    async with listening(suggesting()) as rig:
        await suggest(rig, datahub, "email")
        for step in [inbox.recycle_sockets] if ending == "recycled" else [inbox.stop, inbox.start]:
            await asyncio.to_thread(step)
        await eventually_async(lambda: inbox.socket_mode.sockets)
        assert await click(inbox, (inbox.slack[0], "approve", ANN)) == [f"1 request approved {BY_ANN}"]


@on_one_store
async def test_a_wrong_app_token_is_named_as_a_problem(start, inbox):
    settings, problems = with_buttons(inbox), {}
    inbox.slack_app_token = "xapp-another"
    async with start(suggesting(), settings=settings) as rig:
        buttons = Buttons(rig.database, rig.engine.gms, problems)
        await buttons.follow(rig.workspace.settings.connection)
        (problem,) = await eventually_async(lambda: list(problems.values()))
        await buttons.close()
    assert "invalid_auth; check `app_token`" in problem


@on_one_store
async def test_in_the_sandbox_a_person_presses_a_button_with_one_request(listening, datahub, inbox):
    async with listening(suggesting("bob@example.com")) as rig, aiohttp.ClientSession() as session:
        url, bob = (
            f"{inbox.origin}/slack/click/reject?email=bob@example.com",
            inbox.add_member("bob@example.com"),
        )
        assert (await session.post(url)).status == 404
        await suggest(rig, datahub, "email")
        assert (await session.post(url)).status == 200
        assert outcomes(rig) == [f"rejected by bob@example.com in Slack ({bob})"]


@on_one_store
@pytest.mark.parametrize("installed_for", ["one workspace", "one of an organisation", "an organisation"])
async def test_a_click_from_another_organisation_does_not_count(listening, datahub, inbox, installed_for):
    guest, colleague = inbox.add_member("guest@partner.example"), inbox.add_member("cy@example.com")
    inbox.workspace_of[guest] = "T0PARTNER01"
    inbox.add_channel("#stewards")
    if installed_for != "one workspace":
        inbox.organisation_workspaces = [WORKSPACE, "T0000000002"]
        inbox.workspace_of[colleague] = "T0000000002"
        inbox.is_organisation_wide = installed_for == "an organisation"
    async with listening(suggesting("'#stewards'")) as rig:
        await suggest(rig, datahub, "email")
        (message,) = inbox.slack
        (answer,) = await click(inbox, (message, "approve", guest))
        assert ("did not count" in answer, outcomes(rig), inbox.updates) == (True, ["waiting"], [])
        await click(inbox, (message, "approve", colleague))
        assert outcomes(rig) == [f"approved by cy@example.com in Slack ({colleague})"]


@on_one_store
async def test_a_click_whose_organisation_cannot_be_read_does_not_count(listening, datahub, inbox):
    inbox.organisation_workspaces = [WORKSPACE, "T0000000002"]
    inbox.workspace_of[ANN] = "T0000000002"
    async with listening(suggesting()) as rig:
        await suggest(rig, datahub, "email")
        inbox.fail(503, path="users.info")
        (answer,) = await click(inbox, (inbox.slack[0], "approve", ANN))
        assert ("could not be read" in answer, outcomes(rig)) == (True, ["waiting"])


@on_one_store
@pytest.mark.parametrize(
    ("since", "answer"),
    [
        ("left", "only for"),
        ("deactivated", "no longer active"),
        ("outage", "cannot say"),
        ("author", "second person"),
    ],
)
async def test_a_click_counts_by_who_the_member_is_now(listening, datahub, inbox, since, answer):
    ann, group = "urn:li:corpuser:ann", "urn:li:corpGroup:stewards"
    datahub.put(group, "corpGroupInfo", {"admins": [], "members": [], "groups": [], "slack": "stewards"})
    datahub.put(ann, "groupMembership", {"groups": [group]})
    async with listening(suggesting(f"{{by: '{group}', second_person: true}}")) as rig:
        actor = ann if since == "author" else mcl.ACTOR
        datahub.put(mcl.dataset(), "schemaMetadata", mcl.schema("id", "email"), actor=actor)
        await rig.follow()
        await rig.advance(GATHER_FOR)
        if since == "left":
            datahub.put(ann, "groupMembership", {"groups": []})
        elif since == "deactivated":
            datahub.put(ann, "corpUserStatus", {"status": "SUSPENDED"})
        elif since == "outage":
            datahub.fail(503)
        (told,) = await click(inbox, (inbox.slack[0], "approve", ANN))
        assert answer in told and outcomes(rig) == ["waiting"]
