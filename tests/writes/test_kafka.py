"""`datahub.write: kafka`, on a real broker. The SDK's schema and classes judge what is sent."""

import asyncio
import io
import json
import uuid

import avro.io
import avro.schema
import pytest
from datahub.metadata.schema_classes import MetadataChangeProposalClass
from datahub.metadata.schemas import getMetadataChangeProposalSchema

from mcl_actions import Write
from mcl_actions.actions.writes.writer import Author, Writer
from mcl_actions.datahub.gms import Gms
from mcl_actions.errors import Misconfigured, Refused, Unavailable
from mcl_actions.events.event import Event
from mcl_actions.operations.undo import Selection, Undo
from mcl_actions.sandbox.gms.model import Invalid
from mcl_actions.sandbox.server import Reply
from mcl_actions.store.database import Database
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.workspace.online import check_online
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.workspace import inspect_workspace, load_workspace
from tests.rig.harness import merged, running, settings_for, write_workspace
from tests.rig.mcl import dataset, ownership, schema, tags
from tests.rig.waiting import eventually_async
from tests.writes.support import TABLE, define, fire, on_columns, on_demand, once_before_a_write, tags_on

PII = "urn:li:tag:pii"
SDK_SCHEMA = getMetadataChangeProposalSchema()


@pytest.fixture
def hub(datahub_on_kafka, kafka):
    datahub_on_kafka.consumer = datahub_on_kafka.consume_proposals(kafka.create_topic())
    datahub_on_kafka.put(TABLE, "schemaMetadata", schema(*(f"c{number}" for number in range(100))))
    return datahub_on_kafka


def through_kafka(hub, **datahub):
    topics = {"proposals": hub.log.proposal_topic}
    changes = {"datahub": {"write": "kafka", **datahub}, "source": {"kafka": {"topics": topics}}}
    return merged(settings_for(datahub=hub), changes)


@pytest.fixture
async def open_writer(tmp_path, hub):
    database, writers = Database.open("sqlite:///state.db", tmp_path), []

    def build(more=None, **datahub):
        written = merged(through_kafka(hub, **datahub), more or {})
        settings = Settings.model_validate(written)
        writers.append(Writer(Gms(settings.datahub), StoredLedger(database), settings.source.kafka))
        writers[-1].database = database
        return writers[-1]

    yield build
    for writer in writers:
        await writer.close()
    database.close()


def write(writer, wanted=None, **author):
    wanted = wanted or Write(TABLE, "tag", PII)
    return writer.write(
        wanted, Author(id=repr(wanted), pipeline="p", execution_id="e", received_at=0, **author)
    )


async def undoable(writer):
    plan = await Undo(writer, writer.database).plan(Selection(pipeline="p"))
    return [each.write.slot.key for each in plan]


def as_the_sdk_reads(body):
    """With Apache's own Avro library, which shares nothing with ours."""
    stream = io.BytesIO(body)
    record = avro.io.DatumReader(avro.schema.parse(SDK_SCHEMA)).read(avro.io.BinaryDecoder(stream))
    assert stream.read() == b""
    assert record.keys() == MetadataChangeProposalClass.RECORD_SCHEMA.fields_dict.keys()
    return record


def test_every_kind_of_write_is_what_the_sdk_would_read_and_is_undone_the_same_way(
    tmp_path, hub, kafka, command, proposals_to_judge
):
    define(hub)
    hub.put(TABLE, "globalTags", tags("theirs"))
    hub.put(TABLE, "status", {"removed": False})
    hub.privileges = {"dataset": set(), "tag": set()}
    hub.respond = lambda request: (
        Reply(200, {"schema": SDK_SCHEMA}) if request.path.endswith("/ids/16") else None
    )
    steps = (
        "add_tag: new",
        "add_term: Revenue",
        "add_owner: ann",
        "set_domain: Finance",
        "set_property: {property: tier, value: gold}",
        "set_description: Größe 表",
        "soft_delete:",
    )

    async def run():
        async with running(
            tmp_path, on_demand("all", *steps), datahub=hub, settings=through_kafka(hub)
        ) as rig:
            await fire(rig, hub, "all")
            return {effect.status for effect in rig.effects()}

    assert asyncio.run(run()) == {"done"}
    assert hub.get(TABLE, "editableDatasetProperties")["description"] == "Größe 表"
    assert Event(hub.records[-1]).provenance.origin == "self"
    result = command("undo", "--pipeline", "all", "--yes")
    assert result.stdout.splitlines()[-1] == "7 undone, 0 left, 0 failed"
    assert (tags_on(hub), hub.get(TABLE, "status")) == (["theirs"], {"removed": False})
    assert not any("ingestProposal" in request.target for request in hub.requests)

    messages = kafka.messages(hub.log.proposal_topic)
    assert len(messages) == 2 * len(steps) + 1  # The tag is created too.
    for message in messages:
        assert message.value()[:5] == b"\0\0\0\0\x10"  # The built-in registry's id for proposals is 16.
        record = as_the_sdk_reads(message.value()[5:])
        assert message.key().decode() == record["entityUrn"]
        assert record["headers"].keys() == {"If-Version-Match"}
        is_patch = record["changeType"] == "PATCH"
        assert record["aspect"]["contentType"] == (
            "application/json-patch+json" if is_patch else "application/json"
        )
        if not is_patch:
            proposals_to_judge.append(
                (record["entityType"], record["aspectName"], json.loads(record["aspect"]["value"]))
            )


@pytest.mark.parametrize(("layout", "schema_id"), [("0.14", 0), ("1.3", 16)])
async def test_a_proposal_is_encoded_in_the_servers_own_layout(hub, kafka, open_writer, layout, schema_id):
    hub.log.layout = layout
    assert await write(open_writer()) == f"added tag {PII}"
    [message] = kafka.messages(hub.log.proposal_topic)
    assert int.from_bytes(message.value()[1:5]) == schema_id


async def test_a_hundred_columns_share_a_proposal_and_many_tables_share_their_reads(hub, open_writer):
    writer, tables = open_writer(), [dataset(f"db.t{number}") for number in range(40)]
    await asyncio.gather(*(write(writer, Write(TABLE, "tag", PII, column=f"c{n}")) for n in range(100)))
    assert (len(on_columns(hub)), len(hub.proposals)) == (100, 1)
    for table in tables:
        hub.put(table, "status", {"removed": False})
    replies = await asyncio.gather(*(write(writer, Write(table, "tag", PII)) for table in tables))
    assert replies == [f"added tag {PII}"] * 40
    assert len(hub.requests) < 60


async def test_what_comes_back_on_the_failed_topic_fails_alone_with_datahubs_reason(hub, open_writer):
    def refuse(proposals):
        if "urn:li:tag:bad" in str(proposals[0].value):
            raise Invalid("no such tag is allowed\n\tat com.linkedin.Validator.check(Validator.java:1)")

    hub.before_write, writer = refuse, open_writer()
    writes = (write(writer, Write(TABLE, "tag", urn)) for urn in ("urn:li:tag:bad", PII))
    bad, good = await asyncio.gather(*writes, return_exceptions=True)
    assert (type(bad), str(bad)) == (Refused, "DataHub refused the proposal: no such tag is allowed")
    assert (good, tags_on(hub), await undoable(writer)) == (f"added tag {PII}", ["pii"], [PII])


@pytest.mark.parametrize("actor", ["urn:li:corpuser:ann", "urn:li:corpuser:__datahub_system"])
async def test_an_edit_that_overtakes_a_queued_proposal_is_kept_and_stays_theirs(hub, open_writer, actor):
    once_before_a_write(hub, lambda: hub.put(TABLE, "globalTags", tags("b", "theirs"), actor=actor))
    writer = open_writer()
    a, b = await asyncio.gather(*(write(writer, Write(TABLE, "tag", f"urn:li:tag:{name}")) for name in "ab"))
    assert (a, b.reason) == ("added tag urn:li:tag:a", "it is already so")
    assert (tags_on(hub), await undoable(writer)) == (["a", "b", "theirs"], ["urn:li:tag:a"])


async def test_a_persons_value_does_not_pass_for_ours_while_the_topic_backs_up(hub, kafka, open_writer):
    hub.consumer.is_paused, writer = True, open_writer()
    writing = asyncio.create_task(write(writer))
    await eventually_async(lambda: kafka.messages(hub.log.proposal_topic))
    hub.put(TABLE, "globalTags", tags("pii"))
    assert ((await writing).reason, await undoable(writer)) == ("it is already so", [])


@pytest.mark.parametrize("worker", ["the same", "another"])
async def test_a_write_is_not_done_until_datahub_shows_it_and_then_is_ours(hub, kafka, open_writer, worker):
    hub.consumer.is_paused, writer = True, open_writer(timeout="1s", loop_cap=1)
    waits = 0
    while waits < 2:
        with pytest.raises(Unavailable) as caught:  # On a busy machine, connecting too may take a second.
            await write(writer)
        waits += "neither shown nor refused" in str(caught.value)
    assert (tags_on(hub), len(kafka.messages(hub.log.proposal_topic))) == ([], 1)

    if worker == "another":
        writer = open_writer(loop_cap=1)
        writing = asyncio.create_task(write(writer, is_repeat=True))
        await eventually_async(lambda: len(kafka.messages(hub.log.proposal_topic)) == 2)
    hub.consumer.is_paused = False
    if worker == "the same":
        await eventually_async(lambda: tags_on(hub))
        writing = write(writer)
    assert (await writing, tags_on(hub), await undoable(writer)) == (f"added tag {PII}", ["pii"], [PII])


async def test_a_hand_over_is_one_proposal(tmp_path, hub):
    define(hub)
    hub.put(TABLE, "ownership", ownership("bob"))
    pipeline = on_demand("p", "replace_owner: {owner: 'urn:li:corpuser:bob', with: ann}")
    async with running(tmp_path, pipeline, datahub=hub, settings=through_kafka(hub)) as rig:
        await fire(rig, hub, "p")
    assert [each["owner"] for each in hub.get(TABLE, "ownership")["owners"]] == ["urn:li:corpuser:ann"]
    assert len(hub.proposals) == 1


async def test_a_read_that_fails_after_sending_is_no_refusal(hub, open_writer):
    writer = open_writer()
    once_before_a_write(hub, lambda: hub.fail(401))
    with pytest.raises(Unavailable, match="could not be read back"):
        await write(writer)
    hub.recover()
    assert (await write(writer), await undoable(writer)) == (f"added tag {PII}", [PII])


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("proposals", "no topic missing.*topics.proposals"),
        ("failed", "no topic missing.*topics.failed"),
        ("no schema", "has no schema for the topic"),
        ("0.13", "cannot carry a condition"),
    ],
)
async def test_a_set_up_that_would_be_unsafe_sends_nothing(
    tmp_path, hub, kafka, open_writer, fault, complaint
):
    more = {"source": {"kafka": {"topics": {fault: "missing"}}}} if fault in ("proposals", "failed") else {}
    if fault == "no schema":
        hub.fail(404, path=f"/schema-registry/api/subjects/{hub.log.proposal_topic}")
    hub.log.layout = "0.13" if fault == "0.13" else "1.6"
    with pytest.raises(Misconfigured, match=complaint) as caught:
        await write(open_writer(more))
    assert kafka.messages(hub.log.proposal_topic) == []
    settings = merged(through_kafka(hub), more)
    [problem] = await check_online(load_workspace(write_workspace(tmp_path, settings=settings)))
    assert (problem.message, problem.text.strip()) == (str(caught.value), "write: …")


async def test_with_glue_a_proposal_names_the_topics_latest_version(hub, kafka, open_writer, inbox, glue_at):
    version, topic = uuid.UUID(int=7), hub.log.proposal_topic
    inbox.respond = lambda _: Reply(200, {"SchemaVersionId": str(version), "SchemaDefinition": SDK_SCHEMA})
    hub.consumer.is_paused = True
    registry = {"source": {"kafka": {"schema_registry": glue_at(inbox.origin)}}}
    writing = asyncio.create_task(write(open_writer(registry)))
    [message] = await eventually_async(lambda: kafka.messages(topic))
    writing.cancel()
    assert message.value()[:18] == b"\x03\x00" + version.bytes
    assert as_the_sdk_reads(message.value()[18:])["aspectName"] == "globalTags"
    asked = {"SchemaId": {"RegistryName": "default-registry", "SchemaName": topic}}
    assert asked | {"SchemaVersionNumber": {"LatestVersion": True}} in [each.json for each in inbox.requests]


def test_it_cannot_go_with_the_events_api(tmp_path):
    settings = {"datahub": {"write": "kafka"}, "source": {"events_api": {}}}
    [problem] = inspect_workspace(write_workspace(tmp_path, settings=settings), need_secrets=False).problems
    assert "needs `source.kafka`" in problem.message
