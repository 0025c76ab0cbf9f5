"""`replace_owner`, and the recipe for leavers."""

import asyncio

import pytest

from mcl_actions.events.event import Event
from mcl_actions.sandbox.server import Reply
from mcl_actions.store import past_writes
from mcl_actions.workspace.cookbook import cookbook_folder
from tests.rig.approvals import decide, waiting
from tests.rig.harness import running
from tests.rig.mcl import STAMP, dataset, ownership
from tests.writes.support import TABLE, WAYS, once_before_a_write, writing

DAY = 86400
RECIPE = (cookbook_folder() / "pipelines/hand-over-on-leaving.yaml").read_text().replace("mode: dry_run", "")
AT_ONCE = """
name: hand-over
when: user.deactivated
limit: {entities: 5000}
do: [{replace_owner: {owner: "{{ entity.urn }}", with: "{{ entity.manager }}", target: assets}}]
"""
ANN, MEG, DEE = (f"urn:li:corpuser:{name}" for name in ("ann", "meg", "dee"))
CHART = "urn:li:chart:(looker,1)"
ANN_INFO = {"active": True, "displayName": "Ann", "managerUrn": MEG}
WAYS_TO_LEAVE = {
    "corpUserInfo": ANN_INFO | {"active": False},
    "corpUserStatus": {"status": "SUSPENDED", "lastModified": STAMP},
    "status": {"removed": True},
}
ON_CALL = {"type": "CUSTOM", "typeUrn": "urn:li:ownershipType:on-call"}


def owners_of(datahub, urn):
    held = datahub.get(urn, "ownership")["owners"]
    return sorted((each["owner"].rpartition(":")[2], each.get("typeUrn") or each["type"]) for each in held)


def leave(datahub, urn=ANN):
    datahub.put(urn, "status", {"removed": True})


def announced(inbox):
    return [each.text for each in inbox.slack if each.to == "#data-governance"]


@pytest.fixture(autouse=True)
def team(datahub):
    datahub.put(ANN, "corpUserInfo", ANN_INFO)
    datahub.put(ANN, "corpUserStatus", {"status": "ACTIVE", "lastModified": STAMP})
    datahub.put(MEG, "corpUserInfo", {"active": True, "displayName": "Meg", "managerUrn": DEE})
    datahub.put(MEG, "corpUserEditableInfo", {"slack": "U0MEG00001"})
    datahub.put(DEE, "corpUserInfo", {"active": True})
    datahub.put(TABLE, "ownership", ownership("ann", "bo"))
    datahub.put(CHART, "ownership", ownership("ann", type="BUSINESS_OWNER"))


@pytest.mark.parametrize("first", WAYS_TO_LEAVE)
async def test_the_recipe_waits_asks_the_manager_keeps_the_roles_and_tells_once(
    tmp_path, datahub, inbox, first
):
    async with running(tmp_path, RECIPE, datahub=datahub, inbox=inbox) as rig:
        for aspect in (first, *WAYS_TO_LEAVE):
            datahub.put(ANN, aspect, WAYS_TO_LEAVE[aspect])
            await rig.follow()
        await rig.advance(2 * DAY)
        assert waiting(rig) == []
        await rig.advance(DAY + 60)
        [request] = waiting(rig)
        assert (request.request.asked, datahub.proposals) == (["Meg"], [])
        decide(rig, [request], "approved")
        await rig.advance(60)
    assert owners_of(datahub, TABLE) == [("bo", "TECHNICAL_OWNER"), ("meg", "TECHNICAL_OWNER")]
    assert owners_of(datahub, CHART) == [("meg", "BUSINESS_OWNER")]
    assert announced(inbox) == ["Ann has left. What they owned has gone to Meg."]


async def test_the_old_owner_stays_and_nobody_hears_of_a_hand_over_if_datahub_refuses(
    tmp_path, datahub, inbox
):
    datahub.respond = lambda it: Reply(422) if "ingestProposal" in it.target and b"meg" in it.body else None
    async with running(tmp_path, RECIPE, datahub=datahub, inbox=inbox) as rig:
        leave(datahub)
        await rig.follow()
        await rig.advance(3 * DAY + 60)
        decide(rig, waiting(rig), "approved")
        await rig.advance(60)
        assert rig.statuses() == ["failed"]
    assert (owners_of(datahub, CHART), announced(inbox)) == ([("ann", "BUSINESS_OWNER")], [])


async def test_the_recipe_hands_nothing_to_a_manager_who_has_left_too(tmp_path, datahub, inbox):
    leave(datahub, MEG)
    async with running(tmp_path, RECIPE, datahub=datahub, inbox=inbox) as rig:
        leave(datahub)
        await rig.follow()
        await rig.advance(4 * DAY)
    assert datahub.proposals == []
    assert "no manager" in inbox.slack[0].text


@pytest.mark.parametrize("way", WAYS)
async def test_every_role_moves_in_one_write_and_can_be_undone(tmp_path, datahub, command, way):
    held = [
        {"owner": ANN, **ON_CALL},
        {"owner": ANN, "type": "DATA_STEWARD"},
        {"owner": MEG, "type": "DATA_STEWARD"},
    ]
    datahub.put(TABLE, "ownership", {"owners": held})
    before = owners_of(datahub, TABLE)
    async with running(tmp_path, AT_ONCE, datahub=datahub, settings=writing(way)) as rig:
        leave(datahub)
        await rig.follow()
    assert owners_of(datahub, TABLE) == [("meg", "DATA_STEWARD"), ("meg", ON_CALL["typeUrn"])]
    assert [each.urn for each in datahub.proposals].count(TABLE) == 1
    await asyncio.to_thread(command, "undo", "--pipeline", "hand-over", "--yes")
    assert owners_of(datahub, TABLE) == before


async def test_all_assets_move_on_when_the_manager_leaves_meanwhile(tmp_path, datahub):
    tables = [dataset(f"db.t{number}") for number in range(300)]
    for urn in tables:
        datahub.put(urn, "ownership", ownership("ann"))
    async with running(tmp_path, AT_ONCE, datahub=datahub) as rig:
        leave(datahub)
        # Her own event is never read, as if her assets had been listed before these reached her.
        once_before_a_write(datahub, lambda: leave(datahub, MEG))
        await rig.feed(Event(datahub.records[-1]))
        assert rig.statuses() == ["done"]
    assert {owner for urn in tables for owner, _ in owners_of(datahub, urn)} == {"dee"}


async def test_nobody_is_replaced_by_someone_unknown_or_by_a_leaver_without_a_manager(tmp_path, datahub):
    for manager, why in (("urn:li:corpuser:nobody", "is not in DataHub"), (DEE, "has left")):
        leave(datahub, DEE)
        datahub.put(ANN, "status", {"removed": False})
        datahub.put(ANN, "corpUserInfo", ANN_INFO | {"managerUrn": manager})
        async with running(tmp_path / why, AT_ONCE, datahub=datahub) as rig:
            leave(datahub)
            await rig.follow()
            assert why in rig.entries()[0].reason
    assert datahub.proposals == []


async def test_a_hand_over_whose_answer_was_lost_is_recorded_once(tmp_path, datahub):
    async with running(tmp_path, AT_ONCE, datahub=datahub) as rig:
        once_before_a_write(datahub, lambda: datahub.fail(503, times=4, path="entit"))
        leave(datahub)
        await rig.follow()
        await rig.advance(300)
        assert [each.status for each in rig.effects()] == ["done"] * 2
        assert len(rig.database.read_now(lambda tx: past_writes.writes_on(tx, CHART))) == 2
    assert [each.urn for each in datahub.proposals].count(CHART) == 1
