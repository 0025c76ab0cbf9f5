import base64
import ssl

import pytest
import trustme
from pydantic import ValidationError
from standardwebhooks import Webhook, WebhookVerificationError

from mcl_actions.actions.action import Group
from mcl_actions.documents.mistakes import Mistakes
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.sandbox.server import Reply
from tests.actions.samples import HOSTILE, ORDERS, column_dropped, described, owners_changed

OLD, NEW, OTHER = ("whsec_" + base64.b64encode(bytes([byte]) * 32).decode() for byte in (1, 2, 3))


async def test_the_body_is_the_documented_one(step, inbox):
    await step("webhook:", url=inbox.webhook_url).run(owners_changed(["ann", "bob"], ["bob"]))

    (delivery,) = inbox.webhooks
    assert delivery.payload["data"]["entity"].pop("url").startswith("https://hub.test/dataset/urn")
    assert delivery.payload == {
        "type": "metadata.changed",
        "timestamp": "2026-03-01T09:30:00Z",
        "data": {
            "id": "e1",
            "pipeline": "alerts",
            "entity": {
                "urn": ORDERS,
                "type": "dataset",
                "name": "db.orders",
                "platform": "hive",
                "env": "PROD",
            },
            "aspect": "ownership",
            "actor": "urn:li:corpuser:editor",
            "run_id": None,
            "changes": [
                {
                    "kind": "owner.removed",
                    "initial": False,
                    "owner": "urn:li:corpuser:ann",
                    "owner_types": ["TECHNICAL_OWNER"],
                    "owners_left": 1,
                }
            ],
        },
    }
    assert delivery.request.headers["webhook-id"] == "e1"
    assert delivery.request.headers["content-type"] == "application/json"


async def test_a_digest_holds_events_shaped_like_data(step, inbox):
    hook = step("webhook:", url=inbox.webhook_url)
    await hook.run(column_dropped())
    await hook.run(column_dropped(), described(), digest=Group())

    single, digest = (delivery.payload for delivery in inbox.webhooks)
    assert digest["type"] == "metadata.digest"
    assert list(digest["data"]) == ["id", "pipeline", "count", "events"]
    assert digest["data"]["count"] == 2
    assert [list(event) for event in digest["data"]["events"]] == [list(single["data"])] * 2


async def test_either_secret_verifies_while_rotating(step, inbox):
    await step("webhook:", url=inbox.webhook_url, secrets=[OLD, NEW]).run(described("naïve 列"))

    request = inbox.webhooks[0].request
    for secret in (OLD, NEW):
        assert Webhook(secret).verify(request.body, dict(request.headers))["data"]["id"] == "e1"
    with pytest.raises(WebhookVerificationError):
        Webhook(OTHER).verify(request.body, dict(request.headers))


async def test_a_refused_header_is_read_again_from_its_file(step, inbox, tmp_path, monkeypatch):
    monkeypatch.setattr("mcl_actions.secrets._REST_AFTER_FAILURE", 0)
    token = tmp_path / "token"
    token.write_text("Bearer expired-token")
    inbox.respond = lambda request: None if "renewed" in request.headers["authorization"] else Reply(401)
    hook = step("webhook:", url=inbox.webhook_url, headers={"Authorization": {"file": str(token)}})
    with pytest.raises(Misconfigured):
        await hook.run(column_dropped())

    token.write_text("Bearer renewed-token")
    assert [each.reply for each in await hook.run(column_dropped())] == ["200 ok"]


async def test_a_cloud_event_is_structured_and_signed(step, inbox):
    await step("webhook: {format: cloudevents}", url=inbox.webhook_url, secrets=NEW).run(column_dropped())

    request = inbox.webhooks[0].request
    event = Webhook(NEW).verify(request.body, dict(request.headers))
    assert request.headers["content-type"] == "application/cloudevents+json"
    assert event.pop("data")["changes"][0]["column"] == "total"
    assert event == {
        "specversion": "1.0",
        "id": "e1",
        "source": "/mcl-actions/alerts",
        "type": "metadata.changed",
        "subject": ORDERS,
        "time": "2026-03-01T09:30:00Z",
        "datacontenttype": "application/json",
    }


async def test_catalogue_text_cannot_break_a_templated_body(step, inbox):
    written = """
        webhook:
          body:
            fields: {summary: "{{ entity.name }}: {{ change.after }}", labels: [datahub, "{{ change.kind }}"]}
            whole: "{{ change.after }}"
            count: "{{ changes | length | tojson }}"
            changes: "{{ changes | tojson }}"
            urgent: true
    """
    text = HOSTILE + '", "urgent": false, "x": "{{ 7 * 7 }}'
    await step(written, url=inbox.webhook_url).run(described(text))

    body = inbox.webhooks[0].payload
    assert body.pop("changes")[0]["after"] == text
    assert body == {
        "fields": {"summary": f"db.orders: {text}", "labels": ["datahub", "description.changed"]},
        "whole": text,
        "count": 1,
        "urgent": True,
    }


async def test_a_mistake_in_a_body_is_found_at_load_with_its_place(step):
    with pytest.raises(Mistakes, match="did you mean 'name'") as caught:
        step("webhook: {body: {a: [ok, '{{ entity.nmae }}']}}")
    assert caught.value.mistakes[0].place == ("body", "a", 1)
    with pytest.raises(Mistakes, match="as a map or a list"):
        step("""webhook: {body: '{"a": "{{ entity.name }}"}'}""")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"url": "audit.example.com"}, "not a URL"),
        ({"secrets": ["not base64!"]}, "whsec_"),
        ({"headers": {"Bad Name": "x"}}, "name of a header"),
        ({"headers": {"X-Team": "a\r\nX-Other: b"}}, "one line"),
        ({"headers": {"Webhook-Id": "x"}}, "cannot be given"),
    ],
)
async def test_wrong_settings_are_refused_at_load(step, inbox, settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        step("webhook:", **{"url": inbox.webhook_url} | settings)


async def test_a_private_ca_is_trusted_only_when_named(step, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Inbox(tls=context) as inbox:
        with pytest.raises(Misconfigured, match=r"certificate .* is not trusted"):
            await step("webhook:", url=inbox.webhook_url).run(column_dropped())
        await step("webhook:", url=inbox.webhook_url, ca_file=tmp_path / "ca.pem").run(column_dropped())
        assert len(inbox.webhooks) == 1
        with pytest.raises(Misconfigured, match="cannot read certificates"):
            step("webhook:", url=inbox.webhook_url, ca_file=tmp_path / "missing.pem")


async def test_a_signed_url_is_sent_as_it_was_written(step, inbox):
    await step("webhook:", url=f"{inbox.webhook_url}?sp=%2Frun&sig=a%2Bb%3D").run(column_dropped())
    assert inbox.requests[0].target == "/webhook?sp=%2Frun&sig=a%2Bb%3D"


async def test_only_the_start_of_a_huge_reply_is_kept(step, inbox):
    inbox.respond = lambda _: Reply(200, "x" * 20_000_000)
    (reply,) = await step("webhook:", url=inbox.webhook_url).run(column_dropped())
    assert reply.reply == "200 " + "x" * 200


async def test_the_proxy_variables_are_heeded(step, inbox, monkeypatch):
    with Inbox() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        for no_proxy in ("other.test", "127.0.0.1"):
            monkeypatch.setenv("no_proxy", no_proxy)
            await step("webhook:", url=inbox.webhook_url).run(column_dropped())
            assert len(proxy.requests) == 1
    assert len(inbox.webhooks) == 1


TO_A_TABLE = """
webhook:
  method: put
  path: "/tables/{{ change.after }}/état"
  query: {q: "{{ change.after }}", page: 1}
"""


@pytest.mark.parametrize(
    ("text", "encoded"),
    [
        ("../../admin", "..%2F..%2Fadmin"),
        ("a?b=c&d#e", "a%3Fb%3Dc%26d%23e"),
        ("%2E%2E", "%252E%252E"),
        ("é +\\;@\r\nx", "%C3%A9%20%2B%5C%3B%40%0D%0Ax"),
    ],
)
async def test_a_value_stays_one_part_of_the_address(step, inbox, text, encoded):
    await step(TO_A_TABLE, url=f"{inbox.webhook_url}/v1/?sig=a%2Fb", secrets=NEW).run(described(text))
    (request,) = inbox.requests
    assert request.method == "PUT"
    assert request.target == f"/webhook/v1/tables/{encoded}/%C3%A9tat?sig=a%2Fb&q={encoded}&page=1"
    assert Webhook(NEW).verify(request.body, dict(request.headers)).keys() == {"type", "timestamp", "data"}


@pytest.mark.parametrize(
    ("path", "text"),
    [("/a/{{ change.after }}/b", ".."), ("/a/.{{ change.after }}", "."), ("/a/{{ change.tag }}", "x")],
)
async def test_a_value_that_would_lead_elsewhere_is_refused(step, inbox, path, text):
    with pytest.raises(Refused, match="would lead to another address"):
        await step(f"webhook: {{path: '{path}'}}", url=inbox.webhook_url).run(described(text))
    assert inbox.requests == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("path: '/a?b={{ entity.name }}'", "go in `query`"),
        ("path: 'https://example.test/a'", "the host is the connection's"),
        ("path: /a/../b", "another address"),
        ("method: GET, body: {a: b}", "a GET has no `body`"),
    ],
)
async def test_a_wrong_address_is_a_mistake_at_load(step, inbox, keys, message):
    with pytest.raises(Mistakes, match=message):
        step(f"webhook: {{{keys}}}", url=inbox.webhook_url)


@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_a_method_without_a_body(step, inbox, method):
    await step(f"webhook: {{method: {method}, path: a}}", url=inbox.webhook_url).run(described("x"))
    assert [(each.method, each.target, each.body) for each in inbox.requests] == [(method, "/webhook/a", b"")]


async def test_a_missing_path_may_be_about_one_request(step, inbox):
    inbox.fail(404)
    for keys, ambiguous in (("{path: a}", True), ("", False)):
        with pytest.raises(Misconfigured) as raised:
            await step(f"webhook: {keys}", url=inbox.webhook_url).run(described("x"))
        assert raised.value.ambiguous is ambiguous


@pytest.mark.parametrize(
    ("body", "json", "text"),
    [
        ('{"label": "pii"}', {"label": "pii"}, '{"label": "pii"}'),
        ("created", None, "created"),
        ('["an-echoed-token"]', ["***"], '["***"]'),
        ("1" * (2**20 + 1), None, "1" * 2**20),
        ("[" * 300 + "]" * 300, None, "[" * 300 + "]" * 300),
    ],
    ids=["json", "text", "secret", "long", "deep"],
)
async def test_the_reply_is_the_result(step, inbox, body, json, text):
    inbox.respond = lambda request: Reply(201, body)
    sender = step("webhook:", url=inbox.webhook_url, headers={"x-token": "an-echoed-token"})
    (performed,) = await sender.run(described("x"))
    assert performed.result == {"status": 201, "json": json, "text": text}
