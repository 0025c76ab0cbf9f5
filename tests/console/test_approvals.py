import html
import re

import pytest

from tests.rig import mcl
from tests.rig.approvals import ORDERS, outcomes, set_columns, suggest, suggesting, tagged_columns, waiting
from tests.rig.console import BEHIND_PROXY, OPERATOR, VIEWER, serving

VERA, STEWARDS = "urn:li:corpuser:vera", "urn:li:corpGroup:stewards"


@pytest.fixture
def console_for(tmp_path, datahub, inbox):
    datahub.put(VERA, "corpUserInfo", {"active": True, "email": "Vera@example.com"})
    datahub.put(VERA, "corpUserEditableInfo", {"email": "boss@example.com"})
    datahub.put(VERA, "groupMembership", {"groups": [STEWARDS]})
    set_columns(datahub)
    return lambda pipeline: serving(tmp_path, pipeline, datahub=datahub, inbox=inbox, settings=BEHIND_PROXY)


def buttons(page, name):
    return [html.unescape(each) for each in re.findall(f'name="{name}" value="([^"]+)"', page.html)]


@pytest.mark.parametrize("approver", ["@vera", STEWARDS, "vera@example.com"])
async def test_a_viewer_decides_what_was_asked_of_them(console_for, datahub, approver):
    async with console_for(suggesting(f"'{approver}'")) as console:
        await suggest(console.rig, datahub, "email")
        page = await console.get("/approvals", headers=VIEWER)
        assert "add tag pii on column email" in page.text
        form = {"approve": buttons(page, "approve")[0], "reason": "looks right"}
        assert "1 request approved by vera." in (await console.post("/approvals", form, headers=VIEWER)).text
        assert "1 request already approved" in (await console.post("/approvals", form, headers=VIEWER)).text
        await console.rig.run_due()
        assert (tagged_columns(datahub), outcomes(console.rig)) == (["email"], [f"approved by {VERA}"])
        assert "looks right" in (await console.get("/audit", headers=VIEWER)).text


@pytest.mark.parametrize("approver", ["@Vera", "boss@example.com", "#stewards"])
async def test_only_an_operator_decides_what_was_asked_of_others(console_for, datahub, approver):
    async with console_for(suggesting(f"'{approver}'")) as console:
        (asked,) = await suggest(console.rig, datahub, "email")
        assert "Nothing waits for you" in (await console.get("/approvals", headers=VIEWER)).text
        page = await console.get("/approvals", view="waiting", headers=VIEWER)
        execution = await console.get(f"/executions/{asked.execution_id}", headers=VIEWER)
        assert execution.links('/approvals.id=[^"]+') == [f"/approvals?id={asked.request.id}"]
        assert "on column email" in page.text and not buttons(page, "approve")
        form = {"reject": asked.request.id}
        assert (await console.post("/approvals", form, headers=VIEWER)).status == 403
        assert outcomes(console.rig) == ["waiting"]
        await console.post("/approvals", form, headers=OPERATOR)
        assert outcomes(console.rig) == ["rejected by urn:li:corpuser:otto"]


async def test_a_messages_link_lists_its_requests_and_deciding_all_spares_later_ones(
    console_for, datahub, inbox
):
    async with console_for(suggesting("'#stewards'")) as console:
        for number in range(24):
            set_columns(datahub, "email", urn=mcl.dataset(f"db.t{number}"))
        first, *_ = await suggest(console.rig, datahub, "email")
        (path,) = re.findall(r"/approvals\?message=\w+", "".join(each.text for each in inbox.slack))
        await console.post("/approvals", {"reject": "", f"ticked-{first.request.id}": "on"}, headers=OPERATOR)
        page = await console.request("GET", path, headers=OPERATOR)
        await suggest(console.rig, datahub, "email", "work_mail")
        done = await console.post("/approvals", {"approve": buttons(page, "approve")[0]}, headers=OPERATOR)
        assert "Rejected by otto" in page.text and "24 requests approved by" in done.text
        assert [each.request.effects[0]["summary"]["column"] for each in waiting(console.rig)] == [
            "work_mail"
        ]


async def test_the_old_and_the_new_value_are_shown_whole_and_as_text(console_for, datahub):
    old, new = "<b>old</b> " + "o" * 900, "n" * 900
    datahub.put(ORDERS, "editableDatasetProperties", {"description": old})
    step = f"{{set_description: {{description: {new}, force: true}}, approve: '@vera'}}"
    async with console_for(f"{{name: describe, when: column.added, do: [{step}]}}") as console:
        await suggest(console.rig, datahub, "email")
        page = await console.get("/approvals", headers=VIEWER)
        assert f"Now {old} After {new}" in page.text and "<b>old" not in page.html
