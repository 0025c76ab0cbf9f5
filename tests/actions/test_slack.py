"""What a Slack message says. The inbox refuses whatever is past Slack's limits."""

import re

import pytest
from slack_sdk.models.blocks import Block

from mcl_actions.actions.action import Group
from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.slack.client import SlackClient
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.sandbox.server import Reply
from mcl_actions.sandbox.socket_mode import WORKSPACE
from mcl_actions.secrets import Secret
from tests.actions.samples import (
    ORDERS,
    column_dropped,
    described,
    finding,
    many_columns_dropped,
    owners_changed,
)
from tests.rig import mcl


def shown_and_left_out(text, marker):
    return text.count(marker), int(re.search(r"and ([\d,]+) more", text)[1].replace(",", ""))


async def test_the_default_message_says_what_on_what_and_by_whom(slack, inbox, people):
    await slack("'#gov'").run(owners_changed(["urn:li:corpGroup:7f3a", "bob"], ["bob"]))

    (message,) = inbox.slack
    heading, change, footer = message.text.splitlines()
    assert message.to == "#gov"
    assert re.fullmatch(r"\*<https://hub\.test/dataset/urn\S+\|db\.orders>\*", heading)
    assert change == "Owner Finance (technical owner) removed"
    assert footer == "hive dataset in PROD · by Eve Editor · alerts"
    assert change in message.payload["text"]


async def test_a_dashboard_goes_by_its_title(slack, inbox, datahub):
    urn = "urn:li:dashboard:(looker,4f9c)"
    datahub.put(urn, "dashboardInfo", {"title": "Weekly revenue"})
    await slack("'#gov'").run(mcl.event("globalTags", mcl.tags(), mcl.tags("pii"), urn=urn))
    assert "|Weekly revenue>" in inbox.slack[0].text


async def test_without_datahub_a_channel_is_told_with_ids(slack, inbox, datahub, people):
    datahub.stop()
    await slack("'#gov'").run(owners_changed(["ann", "bob"], ["bob"]))
    assert "Owner ann (technical owner) removed" in inbox.slack[0].text
    assert "by editor" in inbox.slack[0].text


async def test_a_datahub_that_hangs_does_not_hold_up_a_channel(slack, inbox, datahub, people, monkeypatch):
    monkeypatch.setattr(DisplayNames.__init__, "__defaults__", (0.05,))
    datahub.delay = 20
    await slack("'#gov'").run(column_dropped())
    assert "by editor" in inbox.slack[0].text


async def test_a_hard_delete_is_said_and_goes_to_the_fallback(slack, inbox):
    deleted = mcl.event("datasetKey", {"name": "db.orders"}, None)
    await slack("{to: owners, fallback: '#gov'}").run(deleted)
    assert inbox.slack[0].to == "#gov"
    assert "hard-deleted" in inbox.slack[0].text


@pytest.mark.parametrize("keys", ["'#gov'", "{to: '#gov', text: '<@U0ANN00001> *{{ change.after }}*'}"])
async def test_catalogue_text_pings_nobody(slack, inbox, keys):
    await slack(keys).run(described())

    message = inbox.slack[0]
    for text in (message.text, message.payload["text"]):
        assert "&lt;!channel&gt;" in text
        assert "<!" not in text and "<https://evil" not in text
    assert ("<@U0ANN00001> *" in message.text) == ("text" in keys)
    assert message.payload["parse"] == "none" and not message.payload.get("link_names")
    for block in message.payload["blocks"]:
        for text in block.get("elements") or [block["text"]]:
            assert text["type"] in ("plain_text", "rich_text_section") or text["verbatim"]


@pytest.mark.parametrize("digest", [None, Group()])
async def test_catalogue_text_styles_nothing(slack, inbox, digest):
    name, text = "_tmp_ *a*", "`b` ~c~ & <!here>"
    described = mcl.event("editableDatasetProperties", {}, {"description": text}, urn=mcl.dataset(name))
    await slack("'#gov'").run(described, digest=digest)

    blocks = inbox.slack[0].payload["blocks"]
    assert [block["type"] for block in blocks] == ["rich_text", "rich_text", "context"]
    shown = "".join(run["text"] for block in blocks[:2] for run in block["elements"][0]["elements"])
    assert name in shown and text in shown
    assert [Block.parse(block).to_dict()["type"] for block in blocks[:2]] == ["rich_text"] * 2


async def test_two_thousand_changes_fit(slack, inbox):
    await slack("'#gov'").run(many_columns_dropped())
    shown, left_out = shown_and_left_out(inbox.slack[0].text, "• Column")
    assert shown > 5 and shown + left_out == 2000
    assert len(inbox.slack[0].payload["text"]) <= 4000


async def test_a_long_template_is_cut_between_lines_and_keeps_its_mention(slack, inbox):
    text = "{% for each in changes %}gone: {{ each.column }}\\n{% endfor %}cc <!here>"
    await slack(f"""{{to: '#gov', text: "{text}"}}""").run(many_columns_dropped())
    assert sum(shown_and_left_out(inbox.slack[0].text, "gone: ")) == 2001
    assert "<!here>" in inbox.slack[0].text


async def test_one_long_line_is_not_cut_inside_an_escape(slack, inbox):
    for padding in range(5):
        await slack("{to: '#gov', text: '{{ change.after }}'}").run(described("x" * padding + "&" * 5000))
        assert re.fullmatch(r"x*(&amp;)+… and [\d,]+ more characters", inbox.slack[-1].text)


async def test_a_template_that_comes_out_empty_gives_the_default(slack, inbox):
    await slack("{to: '#gov', text: '{% if false %}x{% endif %}'}").run(column_dropped())
    assert "Column total" in inbox.slack[0].text


@pytest.mark.slow
async def test_a_digest_is_one_compact_summary(slack, inbox, datahub):
    events = [column_dropped(mcl.dataset(f"db.t{number}")) for number in range(5000)]
    await slack("'#gov'").run(*events, digest=Group())

    (message,) = inbox.slack
    assert "5,000 changes to 5,000 entities" in message.text
    assert "5,000 column.removed" in message.text
    assert sum(shown_and_left_out(message.text, "Column total")) == 5000
    assert len(datahub.requests) < 20


async def test_a_pile_up_folds_into_one_message_that_keeps_its_mentions(slack, inbox, people):
    step = slack("{to: '#gov', mention: owners, text: '<!subteam^S01> {{ entity.name }} & co changed'}")
    (usual,) = await step.plan(owners_changed([], ["ann"]))
    (last,) = await step.plan(owners_changed([], ["bob", "di"]))
    assert usual.foldable and usual.channel == last.channel == "#gov"

    await step.perform(step.action.fold([usual.payload] * 4999 + [last.payload]))

    text = inbox.slack[0].text
    assert "5,000 messages in one" in text
    assert sum(shown_and_left_out(text, "db.orders &amp; co changed")) == 5000
    assert f"<!subteam^S01> <@{people['ann']}> <@{people['bob']}> Di Dunn" in text


async def test_more_mentions_than_fit_are_counted(slack, inbox):
    members = ", ".join(f"U{number:010}" for number in range(1000))
    step = slack(f"{{to: '#gov', mention: [{members}]}}")
    await step.run(many_columns_dropped())
    mentions = inbox.slack[0].text.partition("<@")[2]
    shown, left_out = shown_and_left_out("<@" + mentions, "<@")
    assert shown >= 300 and shown + left_out == 1000


async def test_folding_can_be_turned_off(slack):
    (effect,) = await slack("{to: '#gov', fold: false}").plan(column_dropped())
    assert not effect.foldable


async def test_an_incoming_webhook_gets_one_message_with_mentions(step, inbox, datahub, people):
    datahub.put(ORDERS, "ownership", mcl.ownership("ann", "di"))
    hook = step("slack: {to: [owners, '#gov']}", webhook_url=inbox.slack_webhook_url)
    await hook.run(column_dropped())

    (message,) = inbox.slack
    assert f"<@{people['ann']}>" in message.text
    assert "Di Dunn" in message.text


async def test_a_token_needs_to(slack):
    with pytest.raises(Mistakes, match="say whom to tell"):
        slack("{text: hello}")


async def test_channels_can_be_checked_without_posting(slack, inbox):
    for number in range(1500):
        inbox.add_channel(f"other-{number}")
    channel_id = inbox.add_channel("#gov")
    step = slack("{to: [owners, {by: domain, map: {Finance: '#fin'}}], fallback: '#Gov'}")
    assert step.action.channels == ["#fin", "#Gov"]
    await step.client.check_channel("#Gov")
    await step.client.check_channel(channel_id)
    with pytest.raises(Refused, match="no channel #fin"):
        await step.client.check_channel("#fin")
    with pytest.raises(Misconfigured, match="invalid_auth"):
        await slack("'#gov'", token="xoxb-revoked").client.check()


async def test_a_token_or_channel_that_cannot_be_posted_with_is_found(slack, inbox):
    inbox.add_channel("#gov")
    inbox.channel_errors["#gov"] = "not_in_channel"
    client = slack("'#gov'").client
    await client.check()
    await client.check_channel("#gov")
    await client.check_channel("D0123ABCD")

    inbox.slack_scopes = ["channels:read"]
    with pytest.raises(Misconfigured, match=r"add the scope chat:write$"):
        await client.check()
    with pytest.raises(Refused, match="not in #gov; invite it"):
        await client.check_channel("#gov")


async def test_members_and_misses_are_remembered_for_a_while(inbox):
    now = 0.0
    client = SlackClient(
        "out",
        Secret(inbox.slack_token),
        is_webhook=False,
        api_url=inbox.slack_api_url,
        timeout=30,
        clock=lambda: now,
    )
    bob = inbox.add_member("bob@example.com")
    for _ in range(2):
        assert await client.member_id("Bob@example.com") == bob
        assert await client.member_id("new@example.com") is None
    assert len(inbox.requests) == 2

    joined = inbox.add_member("new@example.com")
    now = 601.0
    assert await client.member_id("new@example.com") == joined
    await client.close()


@pytest.fixture
def organisation(inbox):
    """The app is installed for two workspaces, and `#gov` is in the second."""
    inbox.organisation_workspaces = [WORKSPACE, "T0000000002"]
    inbox.is_organisation_wide = True
    inbox.workspace_of[inbox.add_channel("#gov")] = "T0000000002"


async def test_an_organisation_wide_app_finds_a_channel_in_any_workspace_and_posts_by_id(
    slack, inbox, organisation
):
    step = slack("{to: ['#gov', '#gone'], fallback: '#gov'}")
    await step.client.check()
    await step.client.check_channel("#gov")
    replies = await step.run(column_dropped())
    assert [message.to for message in inbox.slack] == [inbox.add_channel("#gov")]
    assert "no channel #gone" in replies[1].reply
    assert sum("conversations.list" in each.path for each in inbox.requests) == 2


async def test_team_id_chooses_among_channels_of_one_name(slack, inbox, organisation):
    def each_has_gov(request):
        team = re.search(r"conversations.list.*team_id=T(\d+)", request.target)
        return team and Reply(200, {"ok": True, "channels": [{"id": f"C{team[1]}", "name": "gov"}]})

    inbox.respond = each_has_gov
    with pytest.raises(Misconfigured, match="set the connection's `team_id`"):
        await slack("'#gov'").run(column_dropped())
    await slack("'#gov'", team_id="T0000000002").run(column_dropped())
    assert [message.to for message in inbox.slack] == ["C0000000002"]
    with pytest.raises(Misconfigured, match=f"set `team_id` to one of {WORKSPACE}, T0000000002"):
        await slack("'#gov'", team_id="T0000000003").client.check()


async def test_a_list_of_channels_outlasts_a_rate_limit_and_an_empty_page(slack, inbox):
    inbox.add_channel("#gov")
    empty_page = {"ok": True, "channels": [], "response_metadata": {"next_cursor": "0"}}
    inbox.fail(200, times=1, path="conversations.list", body=empty_page)
    inbox.fail(429, times=1, path="conversations.list", retry_after=1)
    await slack("'#gov'").client.check_channel("#gov")
    assert sum("conversations.list" in each.path for each in inbox.requests) == 3


@pytest.mark.parametrize("letter", ["é", "表", "😀", "表表&"])
async def test_a_long_message_in_any_script_is_marked_as_closed(slack, inbox, letter):
    step = slack("{to: '#gov', text: '{{ change.after }}'}")
    await step.follow(finding("opened"), described(letter * 2800))
    await step.follow(finding("closed"))
    (update,) = inbox.updates
    assert 3990 <= len(update.payload["text"].encode()) <= 4000
    assert update.payload["text"].endswith((f"{letter[0]}…", "&amp;…"))
    assert update.payload["blocks"][1:] == inbox.slack[0].payload["blocks"]
