import base64
import json
import ssl
import uuid
import zlib
from contextlib import asynccontextmanager

import jsonschema
import pytest
import trustme
from pydantic import ValidationError

from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable
from mcl_actions.events.avro.layouts import MCL_LAYOUTS
from mcl_actions.events.decoder import Decoder
from mcl_actions.events.kafka.source import open_registry
from mcl_actions.events.registries.registry import QUICKSTART_URL, RegistrySettings
from mcl_actions.sandbox.server import Reply
from tests.events.wire import Message, SchemaServer, avro, everything
from tests.rig.mcl import record, tags


@asynccontextmanager
async def opened(settings, root=None):
    registry = open_registry(RegistrySettings.model_validate(settings, context=root and {"root": root}))
    try:
        yield registry
    finally:
        await registry.close()


async def check(settings, root=None):
    async with opened(settings, root) as registry:
        await registry.check()


@pytest.fixture
def server():
    with SchemaServer({2: '"string"'}) as running:
        yield running


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("localhost:8081", "should be a URL"),
        ("http://host:port", "Port"),
        ({}, "either `url` or `glue`"),
        ({"url": "http://registry", "password": "x"}, "needs a `username`"),
    ],
)
def test_mistakes_in_the_settings(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        RegistrySettings.model_validate(settings)


def test_editors_accept_a_bare_url_and_a_map():
    validator = jsonschema.Draft202012Validator(RegistrySettings.model_json_schema())
    assert [validator.is_valid(value) for value in ("http://r", {"url": "http://r"}, {"uri": "x"})] == [
        True,
        True,
        False,
    ]


async def test_the_stand_ins_registry_passes_and_its_root_does_not(datahub):
    await check(datahub.registry_url)
    await check(datahub.registry_url.rstrip("/"))
    with pytest.raises(Misconfigured, match=QUICKSTART_URL):
        await check(datahub.url)


async def test_a_closed_port_names_the_quickstarts_address(server):
    server.stop()
    with pytest.raises(Unavailable, match=QUICKSTART_URL):
        await check(server.url)


async def test_an_empty_confluent_registry_passes(server):
    server.respond = lambda _: Reply(404, {"error_code": 40403, "message": "Schema 2 not found"})
    await check(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize("reply", [Reply(200, "<html>"), Reply(404, {"error_code": 404}), Reply(401)])
async def test_other_servers_do_not(server, reply):
    server.respond = lambda _: reply
    with pytest.raises(Misconfigured, match=QUICKSTART_URL):
        await check(server.url)


async def test_basic_authentication(server):
    expected = f"Basic {base64.b64encode(b'key:right-secret').decode()}"
    server.respond = lambda request: None if request.headers.get("Authorization") == expected else Reply(401)
    await check({"url": server.url, "username": "key", "password": "right-secret"})
    await check(server.url.replace("//", "//key:right-secret@"))
    with pytest.raises(Misconfigured, match="401") as refusal:
        await check(server.url.replace("//", "//key:wrong-secret@"))
    assert "wrong-secret" not in str(refusal.value)


async def test_mutual_tls(tmp_path):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("worker.example")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    client.private_key_pem.write_to_path(tmp_path / "key.pem")
    (tmp_path / "trust.jks").write_bytes(b"\xfe\xed\xfe\xed")

    with SchemaServer({2: '"string"'}, tls=context) as server:
        trusting = {"url": server.url, "ca_file": "ca.pem"}
        await check(trusting | {"cert_file": "cert.pem", "key_file": "key.pem"}, tmp_path)
        for settings, cause in [
            (server.url, "is not trusted.*`ca_file`"),
            (trusting, "`cert_file`"),
            (trusting | {"ca_file": "trust.jks"}, "not a Java key store"),
            (trusting | {"cert_file": "lost.pem"}, "cannot read .*lost.pem"),
        ]:
            with pytest.raises(DeliveryError, match=cause):
                await check(settings, tmp_path)


async def test_glue(server, glue_at):
    version, layout = uuid.UUID(int=7), MCL_LAYOUTS["1.3"]
    server.respond = lambda request: (
        Reply(200, {"SchemaDefinition": json.dumps(layout)})
        if request.json == {"SchemaVersionId": str(version)}
        else Reply(400, {"__type": "EntityNotFoundException"})
    )
    body = avro(layout, record("globalTags", None, tags("a")))
    messages = [
        Message(b"\x03\x00" + version.bytes + body),
        Message(b"\x03\x05" + version.bytes + zlib.compress(body)),
        Message(b"\x03\x00" + bytes(16) + body),
    ]
    async with opened(glue_at(server.origin)) as registry:
        (_, plain), (_, compressed), (_, unknown) = await Decoder(registry).read(messages, everything)
        assert plain.after == compressed.after == tags("a")
        assert "has no schema" in str(unknown)

        for code, failure in (("AccessDeniedException", Misconfigured), ("ThrottlingException", Unavailable)):
            server.respond = lambda _, code=code: Reply(400, {"__type": code})
            with pytest.raises(failure, match=code):
                await registry.check()
        server.stop()
        with pytest.raises(Unavailable, match="cannot reach"):
            await registry.check()
