import re

import pytest

from mcl_actions.actions.teams.step import TeamsConnection
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.durations import Rate
from mcl_actions.errors import Misconfigured
from tests.actions.samples import ORDERS, column_dropped, described, many_columns_dropped
from tests.rig import mcl


def card(inbox):
    (message,) = inbox.teams
    return message.payload["attachments"][0]["content"]


async def test_a_workflow_gets_an_adaptive_card_and_202_is_a_success(step, inbox, people):
    assert await step("teams:", url=inbox.teams_url).run(column_dropped()) == ["202"]

    assert card(inbox)["type"] == "AdaptiveCard"
    assert card(inbox)["actions"][0]["url"].startswith("https://hub.test/dataset/")
    assert inbox.teams[0].text.splitlines() == [
        "db.orders",
        "Column total of type varchar removed (breaking)",
        "hive dataset in PROD · by Eve Editor · alerts",
    ]


@pytest.mark.parametrize("written", ["teams:", "teams: '{{ change.after }}'"])
async def test_catalogue_text_stands_only_where_no_markdown_is_read(step, inbox, written):
    await step(written, url=inbox.teams_url).run(described())
    assert "[x](https://evil.test)" in inbox.teams[0].text
    assert {element["type"] for element in card(inbox)["body"]} == {"RichTextBlock"}


async def test_owners_are_mentioned_by_e_mail_under_a_harmless_name(step, inbox, datahub, people):
    datahub.put("urn:li:corpuser:bob", "corpUserEditableInfo", {"displayName": "Bob</at> [B](x)"})
    datahub.put(ORDERS, "ownership", mcl.ownership("bob", "di"))
    await step("teams: {to: owners, fallback: lead@example.com}", url=inbox.teams_url).run(column_dropped())

    entities = card(inbox)["msteams"]["entities"]
    assert [entity["mentioned"]["id"] for entity in entities] == ["bob@example.com", "lead@example.com"]
    assert "<at>Bob at B x</at>, <at>lead@example.com</at>" in inbox.teams[0].text
    assert "Could not reach Di Dunn" in inbox.teams[0].text


async def test_two_thousand_changes_and_a_crowd_fit(step, inbox):
    crowd = ", ".join(f"person{number}@example.com" for number in range(500))
    await step(f"teams: {{to: [{crowd}]}}", url=inbox.teams_url).run(many_columns_dropped())
    text = inbox.teams[0].text
    changes, people = (int(more.replace(",", "")) for more in re.findall(r"and ([\d,]+) more", text))
    assert (text.count("Column ") + changes, len(card(inbox)["msteams"]["entities"]) + people) == (2000, 500)


async def test_a_pile_up_folds_and_keeps_its_mentions(step, inbox):
    teams = step("teams: {to: '{{ entity.name }}@example.com'}", url=inbox.teams_url)
    effects = [(await teams.plan(column_dropped(mcl.dataset(name))))[0] for name in ("a", "b")]
    await teams.perform(teams.action.fold([effect.payload for effect in effects] * 2500))
    assert "5,000 messages in one" in inbox.teams[0].text
    assert len(card(inbox)["msteams"]["entities"]) == 2


def test_the_default_rate_is_the_flow_bots_and_a_connector_is_flagged(inbox):
    workflow = TeamsConnection(url=inbox.teams_url)
    assert (workflow.limits.rate, workflow.warnings) == (Rate(25, 300), [])
    assert "retired" in TeamsConnection(url="https://example.webhook.office.com/webhookb2/x").warnings[0]


async def test_a_channel_cannot_be_chosen(step):
    with pytest.raises(Mistakes, match="choose another connection"):
        step("teams: {to: '#gov'}")


async def test_a_workflow_that_is_off_is_a_broken_set_up_and_its_url_is_read_again(
    step, inbox, tmp_path, monkeypatch
):
    monkeypatch.setattr("mcl_actions.secrets._REST_AFTER_FAILURE", 0)
    url = tmp_path / "url"
    url.write_text(inbox.teams_url)
    teams = step("teams:", url={"file": str(url)})
    inbox.is_workflow_on = False
    with pytest.raises(Misconfigured, match="turn it on") as caught:
        await teams.run(column_dropped())
    assert (inbox.requests[0].status, caught.value.ambiguous) == (400, False)

    inbox.is_workflow_on = True
    url.write_text(inbox.teams_url.replace("workflow", "new-workflow"))
    await teams.run(column_dropped())
    assert [message.to for message in inbox.teams] == ["/teams/new-workflow"]


async def test_power_automates_old_domain_is_warned_of_but_not_refused(step):
    url = "https://prod-05.westeurope.logic.azure.com/workflows/1"
    assert "copy the workflow's URL again" in TeamsConnection(url=url).warnings[0]
    await step("teams:", url=url).client.check()
