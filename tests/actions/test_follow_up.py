"""What messages and webhooks do at each stage of a finding."""

import httpx
import pytest

from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Unavailable
from mcl_actions.sandbox.server import Reply
from mcl_actions.templates.template import Template
from tests.actions.samples import ORDERS, column_dropped, finding, many_columns_dropped
from tests.rig import mcl

STAGES = ("opened", "reminded", "closed")


@pytest.fixture(autouse=True)
def orders(datahub):
    datahub.put(ORDERS, "status", {"removed": False})


async def follow(step, *stages):
    return [reply for stage in stages for reply in await step.follow(finding(stage))]


@pytest.mark.parametrize("to", ["'#gov'", "bob@example.com"])
async def test_a_finding_is_one_thread_whose_first_message_shows_whether_it_is_closed(
    slack, inbox, people, to
):
    step = slack(to)
    replies = await follow(step, *STAGES)
    first = inbox.slack[0]
    now, reminder, closing = inbox.thread_of(first)
    assert now.text == f":white_check_mark: *Fixed*\n{first.text}"
    assert "still needs attention" in reminder.text and "fixed" in closing.text
    [url] = {reply.result["url"] for reply in replies[:2]}
    async with httpx.AsyncClient() as browser:
        assert (await browser.get(url)).text.startswith(now.text)
    await follow(step, "opened")
    now, *later = inbox.thread_of(first)
    assert (now.text, len(later), len(inbox.slack)) == (first.text, 3, 4)


async def test_an_ordinary_messages_result_is_its_link(slack, inbox):
    [reply] = await slack("'#gov'").run(column_dropped())
    channel, ts = inbox.slack[0].place
    assert reply.result == {"url": f"{inbox.origin}/slack/archives/{channel}/p{ts.replace('.', '')}"}


async def test_each_finding_has_its_own_thread_and_is_closed_once(slack, inbox):
    step = slack("'#gov'")
    for stage, finding_id in (("opened", "a"), ("opened", "b"), ("closed", "a"), ("closed", "a")):
        await step.follow(finding(stage, finding_id))
    assert [len(inbox.thread_of(each)) for each in inbox.slack[:2]] == [2, 1]


async def test_the_fallbacks_thread_is_closed_when_an_owner_is_what_fixed_it(slack, inbox, datahub, people):
    step = slack("{to: owners, fallback: '#gov'}")
    await follow(step, "opened")
    datahub.put(ORDERS, "ownership", mcl.ownership("ann"))
    await follow(step, "closed")
    first, closing = inbox.slack
    assert (first.to, inbox.thread_of(first)[1:]) == ("#gov", [closing])


async def test_a_thread_that_the_fallback_took_over_goes_on_there(slack, inbox):
    inbox.channel_errors["#team"] = "is_archived"
    await follow(slack("{to: '#team', fallback: '#gov'}"), *STAGES)
    assert (inbox.slack[0].to, len(inbox.thread_of(inbox.slack[0])), len(inbox.slack)) == ("#gov", 3, 3)


async def test_a_reminder_goes_to_the_fallback_once_the_channel_is_archived(slack, inbox):
    step = slack("{to: '#team', fallback: '#gov'}")
    await follow(step, "opened")
    inbox.channel_errors |= dict.fromkeys(("#team", inbox.add_channel("team")), "is_archived")
    await follow(step, "reminded")
    assert [each.to for each in inbox.slack] == ["#team", "#gov"]


async def test_a_closing_is_told_once_whatever_becomes_of_the_update(slack, inbox):
    step = slack("'#gov'")
    await follow(step, "opened")
    inbox.fail(503, times=1, path="chat.update")
    with pytest.raises(Unavailable):
        await follow(step, "closed")
    too_old = Reply(200, {"ok": False, "error": "edit_window_closed"})
    inbox.respond = lambda request: too_old if "chat.update" in request.path else None
    await follow(step, "closed")
    assert (len(inbox.thread_of(inbox.slack[0])), inbox.updates) == (2, [])


async def test_the_largest_message_can_be_updated(slack, inbox):
    step = slack(f"{{to: '#gov', mention: [{', '.join(f'U{number:010}' for number in range(500))}]}}")
    await step.follow(finding("opened"), many_columns_dropped())
    await step.follow(finding("closed", reason="out_of_scope"))
    assert "Closed, as the rule no longer covers it" in inbox.updates[0].text
    assert "<@" not in inbox.slack[1].text


async def test_an_incoming_webhook_has_no_threads_and_gets_each_stage_as_a_message(step, inbox):
    await follow(step("slack:", webhook_url=inbox.slack_webhook_url), *STAGES)
    assert ["thread_ts" in each.payload for each in inbox.slack] == [False] * 3


@pytest.fixture(params=["slack", "teams", "notify"])
def chat(request, step, inbox):
    connection = {
        "slack": {"webhook_url": inbox.slack_webhook_url},
        "teams": {"url": inbox.teams_url},
        "notify": {"url": f"json://127.0.0.1:{inbox.port}/webhook"},
    }[request.param]
    return lambda keys="": step(f"{request.param}: {keys}", **connection)


async def test_the_default_wording_says_what_fails_and_since_when(chat, inbox):
    step = chat()
    assert step.action.follows_up
    await follow(step, *STAGES)
    opened, reminded, closed = (each.text for each in inbox.deliveries)
    for text in (opened, reminded):
        assert "It has no owners." in text
        assert "Expected env: PROD, but found DEV." in text
    assert ["still" in text for text in (opened, reminded, closed)] == [False, True, False]
    assert "fixed (alerts)" in closed and "Expected" not in closed
    assert all("since 2026-03-01 09:30 UTC" in text and "editor" not in text for text in (opened, closed))


async def test_a_template_sees_the_finding_but_does_not_word_the_closing(chat, inbox):
    text = "Broken, {{ finding.stage }}, {{ finding.failing[1].actual }}, {{ finding.opened_at.year }}"
    await follow(chat(f"{{text: '{text}'}}"), "reminded", "closed")
    reminded, closed = (each.text for each in inbox.deliveries)
    assert "Broken, reminded, DEV, 2026" in reminded and "Broken" not in closed


def test_a_field_that_no_finding_has_is_a_mistake():
    with pytest.raises(Mistakes) as caught:
        Template("{{ finding.opened }}")
    assert "did you mean 'opened_at'" in caught.value.mistakes[0].message


async def test_a_finding_is_one_alert_in_pagerduty_which_its_closing_resolves(step, inbox, monkeypatch):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    for region in PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, region, inbox.webhook_url)
    await follow(step("notify:", url="pagerduty://routing@token"), *STAGES)
    assert [(each.payload["event_action"], each.payload["dedup_key"]) for each in inbox.webhooks] == [
        ("trigger", "f1"),
        ("trigger", "f1"),
        ("resolve", "f1"),
    ]


async def test_a_webhook_gets_each_stage_under_its_own_type(step, inbox):
    await follow(step("webhook:", url=inbox.webhook_url), *STAGES)
    opened, _, closed = (each.payload["data"] for each in inbox.webhooks)
    assert [each.payload["type"] for each in inbox.webhooks] == [f"finding.{stage}" for stage in STAGES]
    assert (opened["entity"]["urn"], opened["changes"]) == (ORDERS, [])
    assert opened["finding"] == {
        "id": "f1",
        "status": "open",
        "failing": [
            {
                "condition": "owners: {exists: true}",
                "actual": [],
                "items": [],
                "message": "It has no owners.",
            },
            {"condition": "env: PROD", "actual": "DEV", "items": [], "message": ""},
        ],
        "opened_at": "2026-03-01T09:30:00Z",
        "reason": None,
        "severity": "major",
    }
    assert (closed["finding"]["status"], closed["finding"]["reason"]) == ("closed", "fixed")
