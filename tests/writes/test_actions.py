"""Every write action and target, from YAML to the stand-in DataHub."""

import asyncio
import json
from datetime import UTC, datetime

import jsonpatch
import pytest

from mcl_actions.errors import InputError
from tests.rig.harness import running
from tests.rig.mcl import STAMP, TIME_MS, dataset, ownership, schema, tags, terms, upstreams
from tests.writes.support import (
    TABLE,
    WAYS,
    define,
    fire,
    on_columns,
    on_demand,
    tags_on,
    terms_on,
    writing,
)

ANN = "urn:li:corpuser:ann"
V2_EMAIL = "[version=2.0].[type=string].a/b~c é€"
EVERYTHING = (
    "add_tag: données €",
    "add_term: revenue",
    "add_owner: ann",
    "add_owner: {owner: ann, type: on call}",
    "set_domain: finance",
    "set_property: {property: retention, value: '{{ 15 * 2 }}'}",
    "set_property: {property: tier, value: [gold, 1]}",
    "set_description: 'All of {{ entity.name }} — \"€\"'",
    "deprecate: {note: Use v2}",
    "add_link: {url: 'https://example.com/a?b=1', label: Ticket}",
    "soft_delete:",
    "emit: {aspect: subTypes, value: {typeNames: ['{{ entity.platform }} table']}}",
    "emit: {aspect: datasetProperties, path: /customProperties/a~1b, value: x}",
)
NOTHING = (
    "remove_tag: données €",
    "remove_term: revenue",
    "remove_owner: ann",
    "set_property: {property: retention, value: null}",
    "remove_link: https://example.com/a?b=1",
    "undeprecate:",
    "restore:",
    "emit: {aspect: subTypes, value: null}",
)


@pytest.mark.parametrize("way", WAYS)
async def test_every_action_writes_once_and_its_opposite_takes_it_away(tmp_path, datahub, way):
    define(datahub)
    datahub.put(TABLE, "globalTags", tags("theirs"))
    pipelines = on_demand("set", *EVERYTHING), on_demand("unset", *NOTHING)
    async with running(tmp_path, *pipelines, datahub=datahub, settings=writing(way)) as rig:
        await fire(rig, datahub, "set")
        assert tags_on(datahub) == ["données €", "theirs"]
        assert datahub.get("urn:li:tag:données €", "tagProperties") == {"name": "données €"}
        assert terms_on(datahub) == ["t1"]
        assert datahub.get(TABLE, "ownership")["owners"] == [
            {"owner": ANN, "type": "TECHNICAL_OWNER"},
            {"owner": ANN, "type": "CUSTOM", "typeUrn": "urn:li:ownershipType:o1"},
        ]
        assert datahub.get(TABLE, "domains") == {"domains": ["urn:li:domain:d1"]}
        assert [each["values"] for each in datahub.get(TABLE, "structuredProperties")["properties"]] == [
            [{"double": 30.0}],
            [{"string": "1"}, {"string": "gold"}],
        ]
        assert datahub.get(TABLE, "editableDatasetProperties") == {"description": 'All of db.orders — "€"'}
        assert datahub.get(TABLE, "deprecation").items() >= {"deprecated": True, "note": "Use v2"}.items()
        assert datahub.get(TABLE, "status") == {"removed": True}
        assert datahub.get(TABLE, "subTypes") == {"typeNames": ["hive table"]}
        assert datahub.get(TABLE, "datasetProperties")["customProperties"].keys() == {"run", "a/b"}

        sent = len(datahub.proposals)
        assert await fire(rig, datahub, "set") == ["it is already so"] * len(EVERYTHING)
        assert len(datahub.proposals) == sent

        await fire(rig, datahub, "unset")
        assert (tags_on(datahub), terms_on(datahub)) == (["theirs"], [])
        assert datahub.get(TABLE, "ownership")["owners"] == []
        assert len(datahub.get(TABLE, "structuredProperties")["properties"]) == 1
        assert datahub.get(TABLE, "deprecation")["deprecated"] is False
        assert datahub.get(TABLE, "status") == {"removed": False}
        assert datahub.get(TABLE, "subTypes") is None

        # Our own removals are not a person's, with or without the marker that the Platform API drops.
        await fire(rig, datahub, "set")
        assert (tags_on(datahub), terms_on(datahub)) == (["données €", "theirs"], ["t1"])
        assert datahub.get(TABLE, "status") == {"removed": True}
        assert "failed" not in rig.statuses()


COLUMN_STEPS = """
    name: columns
    when: {change: column.added, column: "a/b*"}
    do:
      - add_tag: {tag: pii, target: column}
      - add_term: {term: Revenue, target: column}
      - set_description: {description: "A {{ change.data_type }}", target: column}
      - set_property: {property: tier, value: gold, target: column}
"""


@pytest.mark.parametrize("way", WAYS)
async def test_a_column_that_was_never_edited_is_written_by_its_stored_path(tmp_path, datahub, way):
    define(datahub)
    edited = {"editableSchemaFieldInfo": [{"fieldPath": "id", "description": "Theirs"}]}
    datahub.put(TABLE, "editableSchemaMetadata", edited)
    async with running(tmp_path, COLUMN_STEPS, datahub=datahub, settings=writing(way)) as rig:
        datahub.put(TABLE, "schemaMetadata", schema("id", V2_EMAIL))
        await rig.follow()
        assert on_columns(datahub) == {"id": ["Theirs"], V2_EMAIL: ["pii", "t1", "A string"]}
        field = datahub.get(f"urn:li:schemaField:({TABLE},{V2_EMAIL})", "structuredProperties")
        assert field["properties"][0]["values"] == [{"string": "gold"}]
        assert rig.effects()[0].summary == {"tag": "pii", "column": "a/b~c é€"}


async def test_templates_are_patched_in_proposals_that_the_official_sdk_reads(tmp_path, datahub):
    from datahub.metadata.schema_classes import MetadataChangeProposalClass

    define(datahub)
    async with running(tmp_path, on_demand("set", *EVERYTHING), COLUMN_STEPS, datahub=datahub) as rig:
        datahub.put(TABLE, "schemaMetadata", schema(V2_EMAIL))
        await fire(rig, datahub, "set")
    bodies = [request.json for request in datahub.requests if request.path == "/aspects"]
    sent = [each for body in bodies for each in body.get("proposals") or [body["proposal"]]]
    proposals = [MetadataChangeProposalClass.from_obj(each) for each in sent]
    assert all(each.validate() for each in proposals)
    patches = [each for each in proposals if each.changeType == "PATCH"]
    assert all(jsonpatch.JsonPatch(json.loads(each.aspect.value)) for each in patches)
    assert {each.aspectName for each in patches} >= {
        "globalTags",
        "glossaryTerms",
        "ownership",
        "structuredProperties",
    }


PII = """
    name: pii
    when:
      change: column.added
      column: {word: [email, password]}
      data_type: string
    unless: {column: {word: count}}
    do:
      - add_tag: {tag: pii, target: column}
      - add_tag: contains-pii
"""
NUMBER = {"nativeDataType": "int", "type": {"type": {"com.linkedin.schema.NumberType": {}}}}
COLUMNS = schema(
    "email", "userEmail", {"fieldPath": "email_verified", **NUMBER}, "email_count", "password_hash"
)


async def test_columns_are_tagged_from_the_schema_alone(tmp_path, datahub):
    datahub.put("urn:li:tag:PII", "tagProperties", {"name": "PII"})
    async with running(tmp_path, PII, datahub=datahub) as rig:
        datahub.put(TABLE, "schemaMetadata", COLUMNS)
        await rig.follow()
    assert on_columns(datahub) == {"email": ["PII"], "userEmail": ["PII"], "password_hash": ["PII"]}
    assert tags_on(datahub) == ["contains-pii"]
    assert not datahub.exists("urn:li:tag:pii")


async def test_a_dry_run_lists_each_tag_with_its_pipeline_and_writes_nothing(tmp_path, datahub):
    async with running(tmp_path, PII + "    mode: dry_run", datahub=datahub) as rig:
        datahub.put(TABLE, "schemaMetadata", COLUMNS)
        await rig.follow()
        planned = [effect.summary.get("column") for effect in rig.effects(pipeline="pii")]
    assert planned == ["email", "userEmail", "password_hash", None]
    assert datahub.proposals == []


async def test_v2_paths_from_hive(tmp_path, datahub, shared_data):
    pipeline = """
        name: names
        when: {change: column.added, column: service.provider.name}
        do: [add_tag: {tag: pii, target: column}]
    """
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        datahub.load(shared_data / "catalogue/hive_mces_golden.json")
        await rig.follow()
    path = "[version=2.0].[type=struct].[type=struct].service.[type=struct].provider.[type=string].name"
    assert on_columns(datahub, dataset("db1.nested_struct_test")) == {path: ["pii"]}


@pytest.mark.parametrize("way", WAYS)
async def test_our_column_writes_follow_a_path_that_changes(tmp_path, datahub, way):
    define(datahub)
    moved = V2_EMAIL.replace("string", "bytes")
    async with running(tmp_path, COLUMN_STEPS, datahub=datahub, settings=writing(way)) as rig:
        datahub.put(TABLE, "schemaMetadata", schema(V2_EMAIL))
        await rig.follow()
        edited = datahub.get(TABLE, "editableSchemaMetadata")
        edited["editableSchemaFieldInfo"][0]["globalTags"]["tags"] += tags("theirs")["tags"]
        datahub.put(TABLE, "editableSchemaMetadata", edited)

        datahub.put(TABLE, "schemaMetadata", schema(moved))
        await rig.follow()
        assert on_columns(datahub) == {V2_EMAIL: ["theirs"], moved: ["pii", "t1", "A string"]}
        for path, count in ((V2_EMAIL, 0), (moved, 1)):
            field = datahub.get(f"urn:li:schemaField:({TABLE},{path})", "structuredProperties")
            assert len(field["properties"]) == count

        datahub.put(TABLE, "schemaMetadata", schema(V2_EMAIL))
        await rig.follow()
        assert on_columns(datahub) == {V2_EMAIL: ["theirs", "pii", "t1", "A string"]}


async def test_a_downstream_target_with_hops_and_where(tmp_path, datahub, shared_data):
    datahub.load(shared_data / "catalogue/bootstrap_mce.json")
    step = "add_tag: {tag: at-risk, target: {downstream: {hops: 2, where: {type: [chart, dashboard]}}}}"
    async with running(tmp_path, on_demand("warn", step), datahub=datahub) as rig:
        await fire(rig, datahub, "warn", dataset("SampleKafkaDataset", "kafka"))
        summaries = [effect.summary for effect in rig.effects()]
    reached = ["urn:li:chart:(looker,baz1)", "urn:li:chart:(looker,baz2)", "urn:li:dashboard:(looker,baz)"]
    assert summaries == [{"tag": "at-risk", "entity": urn} for urn in reached]
    assert [urn for urn in datahub.store.urns() if "at-risk" in tags_on(datahub, urn)] == reached


async def test_a_downstream_target_follows_the_changed_column(tmp_path, datahub, shared_data):
    datahub.load(shared_data / "catalogue/bootstrap_mce.json")
    source, reader = dataset("logging_events"), dataset("fct_users_created")
    pipeline = """
        name: broken
        when: column.removed
        do:
          - add_tag: {tag: broken, target: downstream}
          - deprecate: {note: "{{ change.column }} is gone", target: downstream}
    """
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        held = datahub.get(source, "schemaMetadata")
        kept = [field for field in held["fields"] if field["fieldPath"] != "event_data"]
        datahub.put(source, "schemaMetadata", {**held, "fields": kept})
        await rig.follow()
    assert (on_columns(datahub, reader), tags_on(datahub, reader)) == ({"user_name": ["broken"]}, [])
    assert "broken" in tags_on(datahub, dataset("fct_users_deleted"))  # It has no column lineage.
    assert datahub.get(reader, "deprecation")["note"] == "event_data is gone"


async def test_a_reach_past_the_cap_is_reported(tmp_path, datahub, monkeypatch):
    monkeypatch.setattr("mcl_actions.actions.writes.targets.MOST_WRITTEN_TO", 2)
    for name in "abc":
        datahub.put(dataset(name), "upstreamLineage", upstreams(TABLE))
    async with running(
        tmp_path, on_demand("all", "add_tag: {tag: x, target: downstream}"), datahub=datahub
    ) as rig:
        assert "only the nearest were written to" in (await fire(rig, datahub, "all"))[-1]
        assert rig.statuses() == ["failed"]
    assert [tags_on(datahub, dataset(name)) for name in "abc"] == [["x"], ["x"], []]


async def test_a_template_is_rendered_for_each_change_and_an_empty_one_writes_nothing(tmp_path, datahub):
    pipeline = """
        name: teams
        when: owner.added
        do: [add_tag: "{% if 'team' in change.owner %}{{ change.owner.split(':')[-1] }}{% endif %}"]
    """
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        datahub.put(TABLE, "ownership", ownership("team-a", "ann", "team-b"))
        await rig.follow()
    assert tags_on(datahub) == ["team-a", "team-b"]


async def test_a_name_that_does_not_resolve_fails_and_can_be_retried(tmp_path, datahub):
    pipeline = on_demand("label", "add_term: Revenue", "add_tag: seen")
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        assert "no glossaryTerm called 'Revenue'" in (await fire(rig, datahub, "label"))[0]
        assert (rig.statuses(), tags_on(datahub)) == (["failed"], [])
        define(datahub)
        await rig.operate("retry", statuses=["failed"])
        assert (rig.statuses(), terms_on(datahub), tags_on(datahub)) == (["done"], ["t1"], ["seen"])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("add_tag: {tag: x, target: colum}", "did you mean 'column'"),
        ("add_owner: {owner: x, target: column}", "not a target of this action"),
        ("add_tag: {tag: x, target: {downstream: {hop: 1}}}", "did you mean 'hops'"),
        ("add_tag: ' '", "must not be empty"),
        ("set_property: {property: p, value: {a: b}}", "a text, a number, or a list"),
        ("emit: {aspect: a, value: {b: ['{{ entity.nme }}']}}", "did you mean 'name'"),
        ("add_tag: {tag: x, target: {asset: {}}}", "did you mean 'assets'"),
        ("add_tag: urn:li:corpuser:ann", "not the URN of a tag"),
        ("add_link: 'javascript:alert(1)'", "not an http or https address"),
        ("deprecate: {replacement: orders_v2}", "replacement must be a URN"),
        ("deprecate: {decommission: next spring}", "not a date"),
        ("emit: {aspect: datasetProperties, path: /customProperties/n, value: 5}", "n must be text"),
        ("emit: {aspect: datasetProperties, path: /descripton, value: x}", "did you mean 'description'"),
        ("emit: {aspect: datasetPropertes, value: {}}", "did you mean 'datasetProperties'"),
        (
            "emit: {aspect: deprecation, value: {deprecated: true, note: '{{ entity.name }}'}}",
            "actor is required",
        ),
        ("emit: {aspect: operation, value: {}}", "time series"),
        ("emit: {aspect: a, path: b, value: 1}", "JSON pointer"),
    ],
)
async def test_a_mistake_in_a_step_is_found_at_load(tmp_path, step, message):
    with pytest.raises(InputError, match=message):
        async with running(tmp_path, on_demand("wrong", step)):
            pass


async def test_a_list_is_one_write_for_each_item(tmp_path, datahub):
    steps = (
        "add_tag: \"{{ ['a, b', 'c', ''] }}\"",
        'add_owner: \'{{ entity.owners | map("replace", "ann", "bob") | list }}\'',
    )
    datahub.put(TABLE, "ownership", ownership("ann", "joann"))
    async with running(tmp_path, on_demand("many", *steps), datahub=datahub) as rig:
        assert len(await fire(rig, datahub, "many")) == 4
    assert tags_on(datahub) == ["a%2C b", "c"]
    assert {each["owner"] for each in datahub.get(TABLE, "ownership")["owners"]} == {
        f"urn:li:corpuser:{name}" for name in ("ann", "joann", "bob", "jobob")
    }


async def test_a_link_leaves_other_links_alone_and_is_undone(tmp_path, datahub, command):
    theirs = {"url": "https://example.com/wiki", "description": "Wiki", "createStamp": STAMP}
    datahub.put(TABLE, "institutionalMemory", {"elements": [theirs]})
    steps = (
        "add_link: {url: 'https://example.com/{{ entity.name }}', label: Ticket}",
        f"remove_link: {theirs['url']}",
    )
    async with running(tmp_path, on_demand("link", *steps), datahub=datahub) as rig:
        added, removed = await fire(rig, datahub, "link")
    assert (added, "not written by mcl-actions" in removed) == (
        "added link https://example.com/db.orders",
        True,
    )
    kept, ours = datahub.get(TABLE, "institutionalMemory")["elements"]
    assert (kept, ours["url"], ours["description"]) == (theirs, "https://example.com/db.orders", "Ticket")
    assert (await asyncio.to_thread(command, "undo", "--pipeline", "link", "--yes")).exit_code == 0
    assert datahub.get(TABLE, "institutionalMemory") == {"elements": [theirs]}


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("2027-03-31", datetime(2027, 3, 31, tzinfo=UTC)),
        ("'{{ \"2027-03-31T12:00+02:00\" }}'", datetime(2027, 3, 31, 10, tzinfo=UTC)),
        ("30d", datetime(2026, 3, 31, tzinfo=UTC)),
    ],
)
async def test_a_deprecation_has_a_decommission_date(tmp_path, datahub, written, stored):
    datahub.store.clock = lambda: TIME_MS / 1000
    async with running(
        tmp_path, on_demand("end", f"deprecate: {{decommission: {written}}}"), datahub=datahub
    ) as rig:
        await fire(rig, datahub, "end")
        assert await fire(rig, datahub, "end") == ["it is already so"]
    assert datahub.get(TABLE, "deprecation")["decommissionTime"] == stored.timestamp() * 1000


@pytest.mark.parametrize(
    ("layout", "held"),
    [("1.6", {"note": "Old", "replacement": ANN}), ("0.14", {"note": f"Old (replaced by {ANN})"})],
)
async def test_a_replacement_goes_in_the_note_on_a_server_without_the_field(tmp_path, datahub, layout, held):
    datahub.log.layout = layout
    pipeline = on_demand("end", f"deprecate: {{note: Old, replacement: '{ANN}'}}")
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        await fire(rig, datahub, "end")
    assert datahub.get(TABLE, "deprecation").items() >= held.items()


async def test_the_assets_of_a_term_are_written_to(tmp_path, datahub):
    chart = "urn:li:chart:(looker,c)"
    pipeline = """
        name: review
        when: description.changed
        do: [add_tag: {tag: review, target: {assets: {where: {type: dataset}}}}]
    """
    on_column = {"editableSchemaFieldInfo": [{"fieldPath": "a", "glossaryTerms": terms("t1")}]}
    datahub.put(dataset("by column"), "editableSchemaMetadata", on_column)
    for urn, term in ((TABLE, "t1"), (chart, "t1"), (dataset("other"), "t2")):
        datahub.put(urn, "glossaryTerms", terms(term))
    define(datahub)
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        datahub.put("urn:li:glossaryTerm:t1", "glossaryTermInfo", {"name": "Revenue", "definition": "Net"})
        await rig.follow()
    assert [urn for urn in datahub.store.urns() if tags_on(datahub, urn)] == [dataset("by column"), TABLE]


DROP_IN = """
    from mcl_actions import Write, WriteAction

    class TagBySchema(WriteAction):
        prefix: str = "schema-"

        {kind} writes(self, execution):
            {verb} Write(execution.entity.urn, "tag", self.prefix + execution.entity.name.split(".")[0]){end}
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(("verb", "end"), [("yield", ""), ("return [", "]")])
async def test_a_drop_in_action_writes_under_the_same_rules(tmp_path, datahub, kind, verb, end):
    files = {"actions/mine.py": DROP_IN.format(kind=kind, verb=verb, end=end)}
    pipeline = on_demand("mine", "tag_by_schema: {}", limit={"entities": 1})
    async with running(tmp_path, pipeline, datahub=datahub, files=files) as rig:
        assert await fire(rig, datahub, "mine") == ["added tag urn:li:tag:schema-db"]
        datahub.put(TABLE, "globalTags", tags())
        assert "a person removed it" in (await fire(rig, datahub, "mine"))[0]
        await fire(rig, datahub, "mine", dataset("other"))
        assert rig.statuses()[-1] == "held"
