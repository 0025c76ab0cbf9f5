import asyncio
import base64
import gzip
import traceback
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from mcl_actions.actions.connection_kinds import ConnectionEntry
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.errors import Refused, Unavailable
from mcl_actions.http_client import HttpClient
from mcl_actions.sandbox.inbox import Inbox
from mcl_actions.sandbox.server import Reply
from tests.rig.receivers import serving, trickling


@pytest.fixture
async def client():
    http = HttpClient("the service", 5)
    yield http
    await http.close()


async def test_any_method_with_headers_and_parameters_that_stay_values(client):
    async def echo(request):
        seen = [request.method, list(request.query.items()), request.headers["x-key"], await request.json()]
        return web.json_response(seen, status=422, headers={"X-Reply": "yes"})

    value = "a&b=c#d /é+%41"
    async with serving(echo) as url:
        response = await client.request(
            "PUT", f"{url}/t?sig=a%2Bb", params={"q": value}, headers={"X-Key": "k"}, json={"n": 1}
        )
    assert (response.status, response.headers["x-reply"], response.is_whole) == (422, "yes", True)
    assert response.json() == ["PUT", [["sig", "a+b"], ["q", value]], "k", {"n": 1}]
    assert isinstance(client.failure(response), Refused)


@pytest.mark.parametrize(("size", "is_whole"), [(1000, True), (1001, False), (5_000_000, False)])
async def test_a_body_is_cut_at_the_cap(client, size, is_whole):
    async def handler(request):
        return web.Response(body=b"x" * size)

    async with serving(handler) as url:
        response = await client.request("GET", url, max_bytes=1000)
    assert (response.body, response.is_whole) == (b"x" * 1000, is_whole)


async def test_a_compressed_body_is_unpacked_and_capped_by_its_full_size(client):
    async def handler(request):
        assert "gzip" in request.headers["accept-encoding"]
        return web.Response(body=gzip.compress(b"x" * 5000), headers={"Content-Encoding": "gzip"})

    async with serving(handler) as url:
        whole, cut = [await client.request("GET", url, max_bytes=most) for most in (5000, 1000)]
    assert [(each.body, each.is_whole) for each in (whole, cut)] == [
        (b"x" * 5000, True),
        (b"x" * 1000, False),
    ]


@asynccontextmanager
async def answering(reply):
    """A server that sends these bytes, whatever they are. Yields its URL and the requests' heads."""
    heads = []

    async def serve(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def test_text_beyond_ascii_passes_in_a_header_and_in_a_status_line(client):
    async with answering("HTTP/1.1 201 Créé\r\nContent-Length: 0\r\n\r\n".encode("latin-1")) as (url, heads):
        response = await client.request("GET", url, headers={"x-team": "Données"})
    assert response.status == 201
    assert "x-team: Données\r\n".encode() in heads[0]


@pytest.mark.parametrize("reply", [b"", b"SSH-2.0-OpenSSH\r\n\r\n"])
async def test_an_answer_that_is_not_http_is_an_outage_that_shows_no_url(client, reply):
    async with answering(reply) as (url, _):
        with pytest.raises(Unavailable, match="cannot reach the service") as caught:
            await client.request("GET", url + "/s3cr3t".upper())
    assert "S3CR3T" not in "".join(traceback.format_exception(caught.value))


async def test_a_redirect_keeps_the_body_and_keeps_the_token_from_another_origin(client, inbox):
    with Inbox() as other:
        inbox.respond = lambda _: Reply(307, headers={"Location": other.webhook_url})
        for method, body in (("GET", None), ("POST", b"{}")):
            await client.request(
                method, inbox.webhook_url, body=body, headers={"authorization": "t"}, follow_redirects=True
            )
    assert [(each.method, each.body) for each in other.requests] == [("GET", b""), ("POST", b"{}")]
    assert not any({"Authorization", "Transfer-Encoding"} & each.headers.keys() for each in other.requests)


async def test_credentials_in_a_url_and_in_a_proxys_url_are_sent_as_basic(client, inbox, monkeypatch):
    monkeypatch.setenv("http_proxy", inbox.origin.replace("//", "//proxy:pass@"))
    monkeypatch.setenv("no_proxy", "other.test")
    await client.request("POST", inbox.webhook_url.replace("//", "//Aladdin:open%20sesame@"), body=b"{}")
    headers = inbox.requests[0].headers
    assert headers["Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # RFC 7617's example.
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'proxy:pass').decode()}"


SENDERS = {
    "webhook": lambda url: ({"webhook": {"url": url}}, lambda to: to.send("id", b"{}", "application/json")),
    "teams": lambda url: ({"teams": {"url": url}}, lambda to: to.post({})),
    "slack webhook": lambda url: ({"slack": {"webhook_url": url}}, lambda to: to.post("", {})),
    "slack token": lambda url: (
        {"slack": {"token": "xoxb-trickle", "api_url": url}},
        lambda to: to.post("#a", {"text": "hi"}),
    ),
}


@pytest.mark.parametrize("sender", SENDERS)
@pytest.mark.parametrize("status", [200, 400])
async def test_the_status_decides_before_delivery_gives_up_on_a_trickled_body(sender, status):
    async with serving(trickling(status)) as url:
        entry, send = SENDERS[sender](url)
        [(kind, settings)] = entry.items()
        connection = ConnectionEntry.model_validate({kind: settings | {"timeout": "500ms"}}).connection
        opened = connection.open("out")
        try:
            async with asyncio.timeout(connection.limits.timeout):
                outcome = await send(opened)
        except Refused as error:
            outcome = error
        await opened.close()
    assert str(status) in str(outcome)
    assert isinstance(outcome, Refused) == (status == 400)


async def test_datahub_trickling_accepts_a_write_but_does_not_answer_a_read():
    async with serving(trickling(200)) as url:
        gms = Gms(DataHubSettings(url=url, timeout="300ms"))
        assert await gms.request("POST", "/aspects?action=ingestProposal", json={}) is None
        with pytest.raises(Unavailable, match="did not finish"):
            await gms.check()
        await gms.close()
