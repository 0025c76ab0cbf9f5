"""From an event to effects, with look-ups in the stand-in DataHub."""

import json

import pytest
from datahub.emitter.mcp_builder import BucketKey, gen_containers
from datahub.metadata import schema_classes

from mcl_actions.errors import Refused, Unavailable
from mcl_actions.filters.fields import READERS
from mcl_actions.pipelines.pipeline import Mismatch
from tests.rig import mcl
from tests.rig.harness import running

TABLE = mcl.dataset()
ANN_LEFT = mcl.event("ownership", mcl.ownership("ann", "bo"), mcl.ownership("bo"))
TAGGED = mcl.event("globalTags", mcl.tags(), mcl.tags("a", "b"))
DELETED = mcl.event("datasetKey", {"name": "db.orders"}, None)


async def test_a_pipeline_that_needs_no_look_up_makes_no_request(outcome, datahub):
    text = "when: {change: owner.removed, owner: ann}\nwhere: {env: PROD}\nif: change.owners_left == 1"
    assert await outcome(text, ANN_LEFT) == ["fired"]
    assert await outcome(text.replace("== 1", "== 0"), ANN_LEFT) is None
    assert datahub.requests == []


async def test_references_match_by_display_name(outcome, datahub):
    datahub.put("urn:li:domain:7c1f", "domainProperties", {"name": "Finance"})
    datahub.put(TABLE, "domains", {"domains": ["urn:li:domain:7c1f"]})
    assert await outcome("when: owner.*\nwhere: {domain: finance}", ANN_LEFT) == ["fired"]
    assert await outcome("when: owner.*\nwhere: {domain: HR}", ANN_LEFT) == Mismatch(
        "where: domain is urn:li:domain:7c1f (Finance), which does not match HR (pipelines/pipeline-0.yaml:3)"
    )


async def test_the_changed_aspect_is_seen_before_and_after_unless_the_pipeline_waits(outcome, datahub):
    model = mcl.dataset(platform="dbt")
    datahub.put(TABLE, "ownership", mcl.ownership("bo"))
    datahub.put(TABLE, "siblings", {"siblings": [model], "primary": False})
    datahub.put(model, "ownership", mcl.ownership("cy"))
    text = "when: owner.removed\ndo: {log: '{{ entity.owners | name }}'}"
    assert await outcome(text, ANN_LEFT) == ["bo, ann, cy"]
    assert await outcome(f"wait: 1h\n{text}", ANN_LEFT) == ["bo, cy"]


async def test_the_edited_description_wins(outcome, datahub):
    text = "when: owner.removed\ndo: {log: '{{ entity.description }}'}"
    datahub.put(TABLE, "datasetProperties", {"description": "ingested"})
    assert await outcome(text, ANN_LEFT) == ["ingested"]
    datahub.put(TABLE, "editableDatasetProperties", {"description": "edited"})
    assert await outcome(text, ANN_LEFT) == ["edited"]


async def test_after_a_hard_delete_conditions_on_look_ups_pass(outcome):
    text = (
        "when: entity.deleted\nwhere: {tags: pii}\nunless: {owners: {exists: false}}\nif: entity.deprecated"
    )
    assert await outcome(text, DELETED) == ["fired"]
    assert await outcome(f"wait: 1h\n{text}", DELETED) == ["fired"]


@pytest.mark.parametrize(
    ("conditions", "status"),
    [("where: {tags: pii}", "skipped"), ("if: entity.deprecated", "skipped"), ("where: {env: PROD}", "done")],
)
async def test_after_a_hard_delete_nothing_is_written_on_a_guess(tmp_path, datahub, conditions, status):
    steps = "[log, {add_tag: {tag: orphan, target: downstream}}]"
    text = f"name: p\nwhen: entity.deleted\n{conditions}\ndo: {steps}"
    async with running(tmp_path, text, datahub=datahub) as rig:
        await rig.feed(DELETED)
        assert rig.statuses() == [status]


async def test_an_entity_that_is_gone_after_the_wait_is_skipped(outcome, datahub):
    skipped = Mismatch("the entity was deleted during the wait")
    assert await outcome("when: owner.removed\nwait: 1h", ANN_LEFT) == skipped
    datahub.put(TABLE, "status", {"removed": True})
    assert await outcome("when: owner.removed\nwait: 1h", ANN_LEFT) == skipped
    assert await outcome("when: entity.removed\nwait: 1h", mcl.event("status", None, {"removed": True})) == [
        "fired"
    ]


async def test_an_outage_is_never_a_non_match(outcome, datahub):
    datahub.fail(503)
    with pytest.raises(Unavailable):
        await outcome("when: owner.removed\nwhere: {tags: pii}", ANN_LEFT)


async def test_an_if_that_raises_gets_through_intake_and_fails_visibly(outcome):
    with pytest.raises(Refused, match="division by zero"):
        await outcome("when: owner.removed\nif: 1 / (change.owners_left - 1)", ANN_LEFT)


async def test_conditions_and_a_steps_if_are_judged_change_by_change(outcome):
    text = """\
when: tag.added
unless: {tag: "urn:li:tag:c"}
if: changes | length == 2
do:
  - log: "{{ changes | map(attribute='tag') | name }}"
  - {log: "only {{ change.tag | name }}", if: change.tag.endswith('b')}
  - log: {text: never, if: false}"""
    assert await outcome(text, mcl.event("globalTags", None, mcl.tags("a", "b", "c"))) == ["a, b", "only b"]


async def test_datahubs_own_records_count_only_where_type_names_them(outcome):
    event = mcl.event("status", None, {"removed": True}, urn="urn:li:corpuser:ann")
    assert await outcome("when: entity.removed", event) is None
    assert await outcome("when: entity.removed\nwhere: [{env: {exists: false}}, {type: tag}]", event) is None
    assert await outcome("when: entity.removed\nwhere: {type: corpuser}", event) == ["fired"]


async def test_a_run_is_judged_as_its_job(outcome, datahub):
    run, job = "urn:li:dataProcessInstance:1", "urn:li:dataJob:(urn:li:dataFlow:(airflow,nightly,prod),load)"
    datahub.put(run, "dataProcessInstanceRelationships", {"parentTemplate": job, "upstreamInstances": []})
    event = mcl.event("dataProcessInstanceRunEvent", None, {"result": {"type": "FAILURE"}}, urn=run)
    text = (
        "when: {change: run.failed, level: task}\nwhere: {platform: airflow}\ndo: {log: '{{ entity.name }}'}"
    )
    assert await outcome(text, event) == ["load"]
    assert isinstance(await outcome(text.replace("task", "flow"), event), Mismatch)


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("owners", ["urn:li:corpuser:ann", "urn:li:corpuser:bo"]),
        ("custom_properties.team", ["payments"]),
        ("aspects.datasetProperties.customProperties.team", ["payments"]),
        ("origin", ["api"]),
        ("domain", [""]),
    ],
)
async def test_a_digest_has_a_group_for_each_value(outcome, datahub, by, groups):
    datahub.put(TABLE, "ownership", mcl.ownership("ann", "bo"))
    datahub.put(TABLE, "datasetProperties", {"customProperties": {"team": "payments"}})
    assert (
        await outcome(f"when: tag.*\ndigest: {{every: 1d, by: {by}}}\ndo: {{log: '{{{{ group }}}}'}}", TAGGED)
        == groups
    )


def check_failed(urn=TABLE):
    result = {"asserteeUrn": urn, "result": {"type": "FAILURE"}}
    return mcl.event("assertionRunEvent", None, result, urn="urn:li:assertion:rows")


NOT_ABOUT_A_STORED_ENTITY = {
    "assertion.failed": check_failed(),
    "incident.raised": mcl.event(
        "incidentInfo", None, {"entities": [TABLE], "status": {"state": "ACTIVE"}}, urn="urn:li:incident:1"
    ),
    "tag.added": mcl.event("globalTags", None, mcl.tags("a"), urn=f"urn:li:schemaField:({TABLE},id)"),
    "aspect.changed": mcl.event("operation", None, {"operationType": "INSERT"}),
}


@pytest.mark.parametrize(("kind", "event"), NOT_ABOUT_A_STORED_ENTITY.items())
async def test_what_was_never_ingested_has_no_tags_owners_or_domain(outcome, datahub, kind, event):
    datahub.put("urn:li:assertion:rows", "assertionInfo", {"type": "DATASET"})
    for condition in (
        "where: {tags: gold}",
        "where: {owners: ann}",
        "where: {domain: hr}",
        "if: entity.tags",
    ):
        assert isinstance(await outcome(f"when: {kind}\n{condition}", event), Mismatch)
    text = f"when: {kind}\nwhere: {{owners: {{exists: false}}}}\ndo: {{log: '{{{{ entity.gone }}}}'}}"
    assert await outcome(text, event) == ["false"]


@pytest.mark.parametrize("aspects", [None, {"containerProperties"}, {"dataPlatformInstance"}])
async def test_a_containers_platform_and_env_are_looked_up(outcome, datahub, aspects):
    key = BucketKey(platform="gcs", bucket_name="invoices", env="DEV")
    for unit in gen_containers(key, "invoices", ["GCS bucket"]):
        proposal = unit.metadata.to_obj()
        if aspects is None or proposal["aspectName"] in aspects:
            datahub.put(key.as_urn(), proposal["aspectName"], json.loads(proposal["aspect"]["value"]))
    event = mcl.event("globalTags", None, mcl.tags("a"), urn=key.as_urn())
    text = "when: tag.added\nwhere: {platform: gcs}\ndo: {log: '{{ entity.platform }}'}"
    assert await outcome(text, event) == ["gcs"]
    assert await outcome("when: tag.added\nif: entity.platform == 'gcs'", event) == ["fired"]
    for condition in ("where: {platform: s3}", "unless: {platform: gcs}", "where: {env: PROD}"):
        assert isinstance(await outcome(f"when: tag.added\n{condition}", event), Mismatch)
    if aspects != {"dataPlatformInstance"}:
        assert await outcome("when: tag.added\nwhere: {type: container, env: DEV}", event) == ["fired"]


async def test_a_platform_that_the_urn_settles_is_never_looked_up(outcome, datahub):
    domain = mcl.event("ownership", None, mcl.ownership("ann"), urn="urn:li:domain:hr")
    assert await outcome("when: owner.*\nwhere: {platform: hive}", domain) is None
    assert await outcome("when: owner.*\nwhere: {platform: hive}", ANN_LEFT) == ["fired"]
    assert await outcome("when: owner.*\nif: entity.platform == 'gcs'", ANN_LEFT) is None
    assert datahub.requests == []


async def test_a_dbt_model_adds_to_its_tables_lists_and_fills_in_the_rest(outcome, datahub):
    model = mcl.dataset(platform="dbt")
    datahub.put(TABLE, "siblings", {"siblings": [model], "primary": False})
    datahub.put(TABLE, "globalTags", mcl.tags("raw"))
    datahub.put(TABLE, "datasetProperties", {"description": "A comment"})
    datahub.put(model, "globalTags", mcl.tags("gold", "raw"))
    datahub.put(model, "glossaryTerms", mcl.terms("Revenue"))
    datahub.put(model, "domains", {"domains": ["urn:li:domain:sales"]})
    datahub.put(model, "datasetProperties", {"description": "From the model"})
    fields = "{{ entity.description }}; {{ [entity.tags, entity.terms, entity.domain] | select | name }}"
    text = f"when: owner.*\ndo: {{log: '{fields}'}}"
    assert await outcome(text, ANN_LEFT) == ["A comment; raw, gold, Revenue, sales"]
    datahub.put(TABLE, "datasetProperties", {})
    assert await outcome(text, ANN_LEFT) == ["From the model; raw, gold, Revenue, sales"]
    datahub.put(TABLE, "editableDatasetProperties", {"description": "Edited"})
    assert await outcome(text, ANN_LEFT) == ["Edited; raw, gold, Revenue, sales"]
    datahub.put(model, "status", {"removed": True})
    assert await outcome(text, ANN_LEFT) == ["Edited; raw"]


async def test_documentation_is_the_description_of_last_resort(outcome, datahub):
    def documented(text, time, **detail):
        return {"documentation": text, "attribution": {"time": time, "sourceDetail": detail}}

    text = "when: owner.removed\ndo: {log: '{{ entity.description }}'}"
    written = [documented("old", 1), documented("new", 2)]
    datahub.put(TABLE, "documentation", {"documentations": written})
    assert await outcome(text, ANN_LEFT) == ["new"]
    datahub.put(TABLE, "documentation", {"documentations": [*written, documented("typed", 0, ui="true")]})
    assert await outcome(text, ANN_LEFT) == ["typed"]
    datahub.put(TABLE, "datasetProperties", {"description": "ingested"})
    assert await outcome(text, ANN_LEFT) == ["ingested"]


def test_every_description_in_datahubs_model_is_read():
    for entity_type, key in schema_classes.KEY_ASPECTS.items():
        names = set(key.ASPECT_INFO.get("entityAspects", ())) & schema_classes.ASPECT_NAME_MAP.keys()
        for name in names - {"dataHubAccessTokenInfo", "dataHubSecretValue"}:
            fields = schema_classes.ASPECT_NAME_MAP[name].RECORD_SCHEMA.fields_dict
            aspect = {
                "description": "text",
                "definition": "text" if entity_type.startswith("glossary") else {"type": "JSON"},
                "documentations": [{"documentation": "text"}],
                "contents": {"text": "text"},
            }
            if aspect := {field: value for field, value in aspect.items() if field in fields}:
                assert name in READERS["description"].aspects(entity_type)
                assert READERS["description"].read({name: aspect}, entity_type) == ["text"], name
