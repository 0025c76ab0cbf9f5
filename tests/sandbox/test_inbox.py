"""The inbox, with Slack's own SDK as the client."""

import httpx
import pytest
from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError

from mcl_actions.sandbox.server import Reply


@pytest.fixture
def slack(inbox):
    return WebClient(inbox.slack_token, base_url=inbox.slack_api_url, retry_handlers=[])


def text(length):
    return {"type": "plain_text", "text": "x" * length}


def section(length):
    return {"type": "section", "text": text(length)}


def error_of(call, **arguments):
    with pytest.raises(SlackApiError) as raised:
        call(**arguments)
    return raised.value.response["error"]


@pytest.mark.parametrize(
    ("largest", "too_large", "error"),
    [
        ([section(3000)], [section(3001)], "invalid_blocks"),
        ([section(1)], [section(0)], "invalid_blocks"),
        ([section(1)] * 50, [section(1)] * 51, "invalid_blocks"),
        ([{"type": "header", "text": text(150)}], [{"type": "header", "text": text(151)}], "invalid_blocks"),
        *(
            ([{"type": kind, part: fits}], [{"type": kind, part: excess}], "invalid_blocks")
            for kind, part, fits, excess in [
                ("section", "fields", [text(2000)], [text(2001)]),
                ("section", "fields", [text(1)] * 10, [text(1)] * 11),
                ("context", "elements", [text(1)] * 10, [text(1)] * 11),
            ]
        ),
        ([section(3000)] * 4, [section(3000)] * 5, "msg_blocks_too_long"),
    ],
)
def test_slacks_size_limits(inbox, slack, largest, too_large, error):
    slack.chat_postMessage(channel="#a", text="fallback", blocks=largest)
    assert error_of(slack.chat_postMessage, channel="#a", text="fallback", blocks=too_large) == error
    assert [(message.to, message.payload["blocks"]) for message in inbox.slack] == [("#a", largest)]


def test_people_channels_and_tokens(inbox, slack):
    member, channels = inbox.add_member("ann@example.com"), [inbox.add_channel(name) for name in "abc"]
    assert slack.users_lookupByEmail(email="Ann@example.com")["user"]["id"] == member
    assert error_of(slack.users_lookupByEmail, email="bob@example.com") == "users_not_found"
    direct = slack.conversations_open(users=member)["channel"]["id"]
    assert slack.chat_postMessage(channel=member, text="hello")["channel"] == direct
    assert [each["id"] for page in slack.conversations_list(limit=2) for each in page["channels"]] == channels
    inbox.channel_errors["#old"] = "is_archived"
    assert error_of(slack.chat_postMessage, channel="#old", text="hello") == "is_archived"
    inbox.slack_token = "xoxb-rotated"
    assert error_of(slack.auth_test) == "invalid_auth"


def test_an_incoming_webhook_answers_in_plain_text(inbox):
    client = WebhookClient(inbox.slack_webhook_url)
    answers = [client.send(text="hello"), client.send(text="")]
    assert [(answer.status_code, answer.body) for answer in answers] == [(200, "ok"), (400, "no_text")]
    assert [message.text for message in inbox.slack] == ["hello"]


def test_teams_takes_a_card_of_up_to_28_kb(inbox):
    def post(words, **headers):
        card = {"type": "AdaptiveCard", "body": [{"type": "TextBlock", "text": words}]}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
        message = {"type": "message", "attachments": [attachment]}
        return httpx.post(inbox.teams_url, json=message, headers=headers, verify=False).status_code

    assert [post("hello"), post("x" * 29_000), post("hello", Authorization="Bearer t")] == [202, 413, 401]
    assert [card.text for card in inbox.teams] == ["hello"]


def test_a_responder_refuses_one_request_and_the_log_keeps_both(inbox):
    inbox.respond = lambda request: Reply(410) if request.body == b"bad" else None
    for body in (b"bad", b"\xff good"):
        httpx.post(f"{inbox.webhook_url}/audit", content=body, headers={"Webhook-Id": "1"}, verify=False)
    assert [(request.body, request.status) for request in inbox.requests] == [
        (b"bad", 410),
        (b"\xff good", 200),
    ]
    assert [(each.to, each.request.headers["webhook-id"]) for each in inbox.webhooks] == [
        ("/webhook/audit", "1")
    ]
