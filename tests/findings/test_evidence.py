"""`must` over a list, what siblings make up for, and what a finding then says. Each case is a YAML test."""

import json

import pytest
import yaml

from mcl_actions.findings.judging import Judge, Known
from mcl_actions.previews.example_runner import run_example
from mcl_actions.previews.example_world import TIME_MS, world_of
from mcl_actions.workspace.workspace import load_workspace
from tests.rig import mcl
from tests.rig.harness import settings_for, write_workspace

ORDERS, MODEL = mcl.dataset(), mcl.dataset(platform="dbt")
RAW, DRAFT = mcl.dataset("db.raw"), mcl.dataset("db.draft", env="DEV")
JOB = "urn:li:dataJob:(urn:li:dataFlow:(spark,f,default),load)"
GUID = "urn:li:glossaryTerm:7c1f"
DESCRIBED = "must: {description: {exists: true}}"
THREE = "{columns: [{name: id, description: Key, key: true, type: int}, {name: a.zip, tags: [pii]}, fee]}"


@pytest.fixture
def load(tmp_path):
    def load(must, tests, more=""):
        text = f"name: p\nmust: {must}\ntests: {json.dumps(tests, default=str)}\n{more}"
        files = {"tables/slas.csv": "table,sla\ndb.orders,2h\n"}
        return load_workspace(write_workspace(tmp_path, text, settings=settings_for(), files=files))

    return load


@pytest.fixture
def judge(load, tmp_path):
    async def judge(must, after, lookups=None, entity=ORDERS):
        given = {"entity": entity, "after": yaml.safe_load(after), "lookups": lookups or {}}
        [pipeline] = load(must, [{"given": given, "finding": "open"}]).pipelines
        _, catalogue = world_of(pipeline.tests[0], tmp_path)
        judgement = await Judge([pipeline]).judge(entity, [pipeline], catalogue, TIME_MS / 1000, Known())
        return judgement.verdicts.get(pipeline) or judgement.errors[pipeline]

    return judge


@pytest.mark.parametrize(
    ("test", "after", "items"),
    [
        (DESCRIBED, THREE, ("a.zip", "fee")),
        (f"{DESCRIBED}, at_least: 1", THREE, None),
        (f"{DESCRIBED}, at_least: 2", THREE, ("a.zip", "fee")),
        (f"{DESCRIBED}, at_least: 33%", THREE, None),
        (f"{DESCRIBED}, at_least: 33.4%", THREE, ("a.zip", "fee")),
        (f"{DESCRIBED}, where: {{name: zip}}", THREE, ("a.zip",)),
        (f"{DESCRIBED}, where: [{{key: true}}, {{tags: pii}}], at_least: 50%", THREE, None),
        ("must: [{data_type: number}, {tags: pii}]", THREE, ("fee",)),
        ("must: {native_type: string, nullable: true}", THREE, ("id",)),
        ("where: {key: true}, at_least: 1", THREE, None),
        ("must: {properties.level: {gt: 1}}", "{columns: [{name: a, properties: {level: 2}}, b]}", ("b",)),
        ("not: {must: {tags: pii}, at_least: 1}", THREE, ()),
        (DESCRIBED, "{columns: []}", None),
        (f"{DESCRIBED}, at_least: 80%", "{columns: []}", None),
        (f"{DESCRIBED}, at_least: 1", "{columns: []}", ()),
    ],
)
async def test_columns(judge, test, after, items):
    verdict = await judge(f"{{columns: {{{test}}}}}", after)
    assert [each.items for each in verdict.failing] == ([] if items is None else [items])


async def test_an_item_that_meets_no_alternative_is_told_in_words(judge):
    must = "{columns: {must: [{tags: {exists: true}}, {terms: {exists: true}}]}}"
    [failing] = (await judge(must, "{columns: [email]}")).failing
    assert "has no tags and has no terms: email" in failing.message


async def test_a_column_is_merged_from_all_that_datahub_shows(judge):
    v2 = "[version=2.0].[type=string].edited"
    edits = {
        "editableSchemaMetadata": {"editableSchemaFieldInfo": [{"fieldPath": v2, "description": "Text"}]}
    }
    documented = {"documentation": {"documentations": [{"documentation": "Text"}]}}
    lookups = {
        "siblings": [MODEL],
        "aspects": edits,
        f"urn:li:schemaField:({ORDERS},documented)": {"aspects": documented},
        MODEL: {
            "columns": [{"name": "MODELLED", "description": "Text"}, {"name": "own", "description": "Text"}]
        },
    }
    after = "{columns: [edited, documented, modelled, {name: own, description: Wrong}, bare]}"
    verdict = await judge("{columns: {must: {description: Text}}}", after, lookups)
    assert verdict.failing[0].items == ("own", "bare")


LINEAGE = {
    JOB: {"aspects": {"dataJobInputOutput": {"inputDatasets": [RAW], "outputDatasets": [ORDERS]}}},
    RAW: {"upstreams": [DRAFT, ORDERS, "db.gone"], "owners": ["bo"]},
    mcl.dataset("db.gone"): {"removed": True, "deprecated": True},
    "urn:li:corpuser:bo": {"active": False},
}


@pytest.mark.parametrize(
    ("must", "entity", "items"),
    [
        ("upstream: {must: {env: PROD}}", ORDERS, None),
        ("upstream: {must: {env: PROD}, hops: 2}", ORDERS, (DRAFT,)),
        ("upstream: {must: {deprecated: false}, hops: 9}", ORDERS, None),
        ("upstream: {must: {owners: {must: {active: true}}}}", ORDERS, (RAW,)),
        ("upstream: {not: '*,DEV)'}", RAW, ()),
        ("upstream: {hops: 2, all: [db.raw, db.draft]}", ORDERS, None),
        ("downstream: {must: {type: dashboard}}", RAW, (JOB, ORDERS)),
        ("downstream: {where: {type: dataset}, at_least: 2, hops: 2}", DRAFT, None),
        ("downstream: {where: {type: dataset}, at_least: 2}", DRAFT, ()),
    ],
)
async def test_lineage_passes_over_jobs_and_ends_at_what_is_deleted(judge, must, entity, items):
    verdict = await judge(f"{{{must}}}", "{tags: [x]}", LINEAGE | {"description": "Text"}, entity)
    assert [each.items for each in verdict.failing] == ([] if items is None else [items])


async def test_a_reference_in_a_property_can_be_followed(judge):
    after = "{properties: {stewards: ['urn:li:corpuser:ann', 'urn:li:corpuser:bo', nobody]}}"
    verdict = await judge("{properties.stewards: {must: {active: true}}}", after, LINEAGE)
    assert verdict.failing[0].items == ("urn:li:corpuser:bo", "nobody")


@pytest.mark.parametrize(
    ("must", "own", "outcome"),
    [
        ("{properties.retention: 1y}", "{properties: {retention: 7y}}", "failing"),
        ("{properties.retention: 1y}", "{properties: {tier: 1}}", "passing"),
        ("{if: entity.properties.retention == '1y'}", "{properties: {retention: 7y}}", "failing"),
        ("{custom_properties.team: pay}", "{custom_properties: {team: ads}}", "failing"),
        ("{custom_properties.team: pay}", "{custom_properties: {tier: '1'}}", "passing"),
        ("{if: entity.custom_properties.team == 'pay'}", "{custom_properties: {tier: '1'}}", "passing"),
        ("{domain: finance}", "{domain: sales}", "failing"),
        ("{domain: finance, tags: {all: [a, b]}}", "{tags: [a]}", "passing"),
        ("{rows: {gt: 0}}", "{rows: 0}", "failing"),
        ("{rows: {gt: 0}}", "{tags: [a]}", "passing"),
    ],
)
async def test_a_sibling_fills_in_only_what_the_entity_lacks(judge, must, own, outcome):
    table = {"properties": {"retention": "1y"}, "custom_properties": {"team": "pay"}, "domain": "finance"}
    lookups = {"siblings": [ORDERS], ORDERS: table | {"tags": ["b"], "rows": 5, "siblings": [MODEL]}}
    assert (await judge(must, own, lookups, MODEL)).outcome == outcome


@pytest.mark.parametrize(
    ("must", "after", "messages"),
    [
        (
            "{owners: {exists: true}, properties: {a: x, b: {exists: true}}, if: entity.tags | length > 1}",
            "{properties: {a: y}, tags: [t]}",
            [
                "It has no owners.",
                "Expected properties: {a: x}, but found y.",
                "It has no property b.",
                "Expected that the number of its tags is more than 1, but found 1.",
            ],
        ),
        (
            "{aspects.upstreamLineage.upstreams.dataset: {not: '*,DEV)'}}",
            json.dumps({"upstreams": [RAW, DRAFT]}),
            [
                "Expected aspects: {upstreamLineage.upstreams.dataset: {not: *,DEV)}}, "
                "but found db.draft (hive, DEV)."
            ],
        ),
        ("{terms: PII}", f"{{terms: ['{GUID}']}}", ["Expected terms: PII, but found Revenue."]),
        (
            "{if: entity.description and entity.terms and (now - entity.created).days < 5}",
            f"{{terms: ['{GUID}'], created: 2026-02-01}}",
            [
                "Expected that its description is set, but found nothing. "
                "Expected that the number of days since its created is less than 5, but found 28."
            ],
        ),
        (
            "{if: entity.description.startswith('The')}",
            "{description: Orders}",
            ["It fails the rule's own test (its description: Orders)."],
        ),
        (
            "{if: \"entity.columns | rejectattr('description') | list == []\"}",
            "{columns: [id]}",
            ["It fails the rule's own test (its columns: id)."],
        ),
        (
            "{owners: {must: {active: true}, at_least: 1}}",
            "{owners: []}",
            ["It has no owners."],
        ),
        (
            "{last_updated: {within: \"{{ lookup('slas', entity.name).sla }}\"}}",
            "{last_updated: 2026-03-01}",
            ["Last updated is 2026-03-01T00:00:00Z, and should be within 2h."],
        ),
    ],
)
async def test_the_evidence_is_complete_and_in_words(judge, must, after, messages):
    verdict = await judge(must, after, {GUID: {"display_name": "Revenue"}})
    assert [each.message for each in verdict.failing] == messages


async def test_the_value_found_in_an_aspect_is_kept(judge):
    [failing] = (await judge("{aspects.deprecation.deprecated: false}", "{deprecated: true}")).failing
    assert failing.actual == {"deprecation.deprecated": True}


async def test_a_table_with_no_sla_of_its_own_is_not_judged(judge):
    error = await judge("{last_updated: {within: '{{ entity.properties.sla }}'}}", "{tags: [a]}")
    assert "is empty" in str(error)


@pytest.mark.parametrize(
    ("must", "test"),
    [
        (
            "{if: (now - entity.created).total_seconds() < 3600}",
            "{given: {after: {created: 2026-03-01T09:30:00Z}}, "
            "then: [{wait: 5h, finding: none}, {wait: 1h, finding: open}]}",
        ),
        (
            "{terms: Revenue}",
            f"{{given: {{after: {{terms: ['{GUID}']}}}}, then: "
            f"[{{others: {{'{GUID}': {{display_name: Revenue}}}}, finding: open}}, "
            "{wait: 6h, finding: closed}]}",
        ),
    ],
)
async def test_a_test_sees_only_at_the_next_scan_what_a_worker_would(load, tmp_path, must, test):
    [pipeline] = load(must, [yaml.load(test, yaml.BaseLoader)]).pipelines
    assert (await run_example(pipeline, pipeline.tests[0], tmp_path)).passed


async def test_a_test_gives_a_point_of_a_time_series_no_previous_value(load, tmp_path):
    given = {"before": {"rows": 10}, "after": {"rows": 5}}
    [pipeline] = load("{rows: 5}", [{"given": given, "finding": "none"}]).pipelines
    [event], _ = world_of(pipeline.tests[0], tmp_path)
    assert (event.before, event.after["rowCount"]) == (None, 5)


def test_a_stored_pipeline_still_loads_with_a_path_that_is_now_refused(load):
    must = "{aspects.status.removed: false, if: entity.aspects.status.removed}"
    steps = "do: [{add_tag: {tag: a, target: {downstream: {where: {aspects.status.removed: false}}}}}]"
    workspace = load(must, [], steps)
    [pipeline] = workspace.pipelines
    assert workspace.restore(pipeline.definition.replace("removed", "gone")).name == "p"


def test_a_template_in_a_condition_takes_its_table_into_the_store(load):
    workspace = load("{last_updated: {within: \"{{ lookup('slas', entity.name).sla }}\"}}", [])
    assert workspace.restore(workspace.pipelines[0].definition).tracking.tables == {"slas"}
