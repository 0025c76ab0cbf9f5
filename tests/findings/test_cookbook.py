"""The recipes in the engine, for what their own tests cannot show: threads, tickets and DataHub's state."""

import re

import pytest

from mcl_actions.sandbox.jira import Jira
from mcl_actions.workspace.cookbook import cookbook_folder
from tests.findings.support import DAY, HOUR, ORDERS, check, first_messages, own, replies_to, tags_of
from tests.rig.harness import running


@pytest.fixture
def recipe(tmp_path, datahub, inbox, clock):
    for name, more in {"ann": {"managerUrn": "urn:li:corpuser:meg"}, "meg": {}}.items():
        email = f"{name}@example.com"
        datahub.put(f"urn:li:corpuser:{name}", "corpUserInfo", {"active": True, "email": email, **more})
        inbox.add_member(email)
    own(datahub, "ann")

    def start(name, **settings):
        text = (cookbook_folder() / f"pipelines/{name}.yaml").read_text()
        text = re.sub("mode: (disabled|dry_run)", "", text)
        files = {"filters/production.yaml": (cookbook_folder() / "filters/production.yaml").read_text()}
        settings["findings"] = {"scan_every": "90d"}
        return running(
            tmp_path, text, datahub=datahub, inbox=inbox, clock=clock, files=files, settings=settings
        )

    return start


async def test_a_failing_check_is_one_incident_one_ticket_and_one_thread(recipe, datahub, inbox, clock):
    with Jira() as jira:
        async with recipe("check-to-ticket", connections={"jira": {"jira": jira.connection}}) as rig:
            for result in ("FAILURE", "FAILURE", "SUCCESS", "FAILURE", "SUCCESS"):
                await rig.feed(check(clock, result))
                await rig.advance(HOUR)
    [incident] = {each.urn for each in datahub.proposals if each.aspect == "incidentInfo"}
    assert datahub.get(incident, "incidentInfo")["status"]["state"] == "RESOLVED"
    assert [each.is_open for each in jira.tickets] == [False]
    [first] = first_messages(inbox)
    assert ["fixed" in each.text for each in replies_to(inbox, first)] == [True, False, True]


async def test_an_owner_is_reminded_then_the_manager_is_told_and_each_hears_once_of_the_end(
    recipe, datahub, inbox
):
    async with recipe("owned-and-described") as rig:
        await rig.advance(15 * DAY + HOUR)
        assert tags_of(datahub) == ["needs-attention"]
        datahub.put(ORDERS, "datasetProperties", {"description": "Orders"})
        await rig.follow()
        await rig.advance(HOUR)
    # The third is the fallback, as the table is in no domain.
    threads = [["fixed" in it.text for it in replies_to(inbox, each)] for each in first_messages(inbox)]
    assert (threads, tags_of(datahub)) == ([[False, False, True], [True], [True]], [])
