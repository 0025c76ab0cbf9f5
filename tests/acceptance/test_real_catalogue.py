"""Real connector output, loaded by the official CLI, through Kafka and the worker to alerts and tags.

What to expect is worked out here from the files, with none of the package's code.
"""

import json
import re

from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.ingestion.graph.client import DatahubClientConfig, DataHubGraph
from datahub.metadata.schema_classes import EditableSchemaMetadataClass, OwnershipClass, SchemaMetadataClass
from standardwebhooks import Webhook

from tests.rig.harness import WEBHOOK_SECRET, settings_for, write_workspace
from tests.rig.official_cli import ingest
from tests.rig.waiting import eventually
from tests.rig.worker import WorkerProcess

TAGGED_NAMES = ("col_1", "provider", "metadata$row_id")
PIPELINES = (
    "{name: audit, when: [column.added, owner.added], do: [webhook]}",
    """
    name: tagger
    when: {change: column.added, column: [col_1, provider, metadata$row_id]}
    do: [{add_tag: {tag: "urn:li:tag:watched", target: column}}]
    """,
    """
    name: views
    when: {change: column.added, initial: true}
    where: {platform: hive, name: "*view*"}
    do: [{slack: {to: "#new-views", text: "{{ entity.name }} has {{ changes | length }} columns"}}]
    """,
    """
    name: losses
    when: [owner.removed, column.removed]
    where: {origin: api}
    do: [{slack: {to: "#losses"}}]
    """,
)
HIVE_TABLE = "urn:li:dataset:(urn:li:dataPlatform:hive,SampleHiveDataset,PROD)"


def aspects_in(*folders):
    for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
        for record in json.loads(path.read_text()):
            for snapshot in (record.get("proposedSnapshot") or {}).values():
                for kind, value in (item for aspect in snapshot["aspects"] for item in aspect.items()):
                    yield snapshot["urn"], kind.rpartition(".")[2].lower(), value
            if aspect := record.get("aspect"):
                value = aspect["json"] if "json" in aspect else json.loads(aspect["value"])
                yield record["entityUrn"], record["aspectName"].lower(), value


def dotted(field_path):
    return re.sub(r"\[[^]]*=[^]]*\]\.?", "", field_path).rstrip(".")


def fields_in(*folders):
    return {
        (urn, field["fieldPath"])
        for urn, name, value in aspects_in(*folders)
        if name == "schemametadata"
        for field in value["fields"]
    }


def owners_in(*folders):
    found = set()
    for urn, name, value in aspects_in(*folders):
        if name == "ownership" and not urn.startswith("urn:li:tag:"):  # A tag is no data asset.
            is_patch = isinstance(value, list)
            owners = [op["value"] for op in value if op["op"] == "add"] if is_patch else value["owners"]
            found |= {(urn, owner["owner"]) for owner in owners}
    return found


def test_the_files_call_for_these_alerts_and_tags(tmp_path, shared_data, datahub_on_kafka, inbox):
    datahub, old, new = datahub_on_kafka, shared_data / "catalogue-2024", shared_data / "catalogue"
    graph = DataHubGraph(DatahubClientConfig(server=datahub.url))

    def audited(kind, field):
        return {
            (webhook.payload["data"]["entity"]["urn"], change[field])
            for webhook in inbox.webhooks
            for change in webhook.payload["data"]["changes"]
            if change["kind"] == kind
        }

    def tagged(urns):
        aspects = ((urn, graph.get_aspect(urn, EditableSchemaMetadataClass)) for urn in urns)
        return {
            (urn, field.fieldPath)
            for urn, aspect in aspects
            for field in (aspect.editableSchemaFieldInfo if aspect else ())
            if field.globalTags and "urn:li:tag:watched" in (each.tag for each in field.globalTags.tags)
        }

    def said_in(channel):
        return sorted(message.text for message in inbox.slack if message.to == channel)

    def settled():
        read = worker.metric("events_total") == len(datahub.records)
        return (
            read
            and worker.metric("unfinished_executions") == 0
            and len(inbox.webhooks) == worker.metric("executions_total", pipeline="audit", status="done")
        )

    settings = settings_for(
        datahub=datahub, inbox=inbox, connections={"slack": {"slack": {"channel_rate": "50/s"}}}
    )
    with WorkerProcess(write_workspace(tmp_path, *PIPELINES, settings=settings)) as worker:
        worker.wait_until_ready()
        for loaded in ([old], [old, new]):
            ingest(datahub.url, loaded[-1])
            fields = fields_in(*loaded)
            columns = {(urn, dotted(path)) for urn, path in fields}
            to_tag = {
                (urn, path) for urn, path in fields if dotted(path).rpartition(".")[2].lower() in TAGGED_NAMES
            }
            eventually(lambda: settled() and settled(), timeout=90)
            assert audited("column.added", "column") == columns
            assert audited("owner.added", "owner") == owners_in(*loaded)
            eventually(lambda fields=fields, to_tag=to_tag: tagged({urn for urn, _ in fields}) == to_tag)
            print(f"{len(columns)} columns, {len(owners_in(*loaded))} owners, {len(to_tag)} tags")

        views = {urn for urn, _ in fields if ":hive," in urn and "view" in urn}
        sizes = [f"{urn.split(',')[1]} has {sum(urn == of for of, _ in fields)} columns" for urn in views]
        assert [text.splitlines()[0] for text in said_in("#new-views")] == sorted(sizes)
        assert len(sizes) >= 2 and len(to_tag) >= 2 and said_in("#losses") == []

        ownership = graph.get_aspect(HIVE_TABLE, OwnershipClass)
        schema = graph.get_aspect(HIVE_TABLE, SchemaMetadataClass)
        leaver, dropped = ownership.owners.pop(0), schema.fields.pop()
        for aspect in (ownership, schema):
            graph.emit(MetadataChangeProposalWrapper(entityUrn=HIVE_TABLE, aspect=aspect))
        eventually(lambda: len(said_in("#losses")) == 2)

    (name,) = {
        value["displayName"]
        for urn, kind, value in aspects_in(new)
        if (urn, kind) == (leaver.owner, "corpuserinfo")
    }
    column_alert, owner_alert = said_in("#losses")
    assert dropped.fieldPath in column_alert and name in owner_alert
    for webhook in inbox.webhooks:
        Webhook(WEBHOOK_SECRET).verify(webhook.request.body, dict(webhook.request.headers))
