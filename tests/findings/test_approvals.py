"""`approve` on the steps of a finding."""

import pytest

from tests.findings.support import DAY, ORDERS, own, rule, states, tags_of, told
from tests.rig import mcl
from tests.rig.approvals import decide, outcomes, waiting

ASK = "approve: '#stewards'"


@pytest.fixture
def table(datahub):
    datahub.put(ORDERS, "status", {"removed": False})


async def disown(rig, datahub, *owners):
    own(datahub, *owners)
    await rig.follow()
    await rig.advance(60)


async def test_steps_ask_when_they_are_due_and_at_the_closing(start, datahub, inbox, table):
    steps = f"[{{add_tag: orphan, {ASK}}}, {{webhook: {{}}, after: 2d, approve: '#heads'}}]"
    async with start(rule(steps, f"on_close: [{{remove_tag: orphan, {ASK}}}]")) as rig:
        await disown(rig, datahub)
        assert "add tag orphan" in inbox.slack[0].text and "It has no owners" in inbox.slack[0].text
        decide(rig, waiting(rig), "approved")
        await rig.advance(2 * DAY + 60)
        assert (tags_of(datahub), told(inbox)) == (["orphan"], [])
        decide(rig, waiting(rig), "approved")
        await rig.run_due()
        await disown(rig, datahub, "ann")
        decide(rig, waiting(rig), "approved")
        await rig.advance(60)
        assert (tags_of(datahub), told(inbox), states(rig)) == ([], ["opened", "closed"], ["fixed"])
        assert [each.to for each in inbox.slack] == ["#stewards", "#heads", "#stewards"]


async def test_a_request_is_withdrawn_when_its_finding_closes(start, datahub, table):
    async with start(rule(f"[{{soft_delete: , {ASK}}}]")) as rig:
        await disown(rig, datahub)
        asked = waiting(rig)
        await disown(rig, datahub, "ann")
        assert decide(rig, asked, "approved") == "1 request already withdrawn"
        await rig.run_due()
        assert datahub.get(ORDERS, "status") == {"removed": False}


async def test_a_message_that_was_rejected_gets_no_closing(start, datahub, inbox, table):
    async with start(rule(f"[{{slack: '#all', {ASK}}}]")) as rig:
        await disown(rig, datahub)
        decide(rig, waiting(rig), "rejected")
        await rig.run_due()
        await disown(rig, datahub, "ann")
        assert ([each.to for each in inbox.slack], outcomes(rig)) == (["#stewards"], ["rejected by olga"])


async def test_a_first_scans_suggestions_are_one_message(start, datahub, inbox):
    tables = [mcl.dataset(f"db.t{number}") for number in range(25)]
    for each in tables:
        datahub.put(each, "status", {"removed": False})
    async with start(rule(f"[{{add_tag: orphan, {ASK}}}, {{slack: '#all', {ASK}}}]")) as rig:
        await rig.advance(60)
        for asked in (1, 2):
            assert ["25 requests" in each.text for each in inbox.slack] == [True] * asked
            decide(rig, waiting(rig), "approved")
            await rig.advance(60)
        assert [tags_of(datahub, each) for each in tables] == [["orphan"]] * 25
        assert [each.to for each in inbox.slack] == ["#stewards", "#stewards", "#all"]
