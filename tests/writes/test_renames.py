"""`replaces` in conditions and templates, and `carry_over`."""

import pytest

from mcl_actions.datahub.urn import schema_field_urn
from mcl_actions.workspace.workspace import inspect_workspace
from tests.rig import mcl
from tests.rig.approvals import ORDERS, decide, hire_ann, set_columns, suggest, waiting
from tests.rig.harness import running, settings_for, write_workspace

MODEL = mcl.dataset(platform="dbt")
RETENTION = "urn:li:structuredProperty:retention"
CARRY = (
    "{name: p, when: {change: column.added, replaces: {exists: true}}, do: [{carry_over: , approve: owners}]}"
)


def edit(datahub, urn, path, **values):
    datahub.put(urn, "editableSchemaMetadata", {"editableSchemaFieldInfo": [{"fieldPath": path, **values}]})


def edits_of(datahub, path):
    entries = datahub.get(ORDERS, "editableSchemaMetadata")["editableSchemaFieldInfo"]
    return next((each for each in entries if each["fieldPath"] == path), {})


@pytest.fixture(autouse=True)
def _mail(datahub):
    """A column with something in each place that DataHub shows it from."""
    hire_ann(datahub)
    datahub.put(ORDERS, "ownership", mcl.ownership("ann"))
    set_columns(datahub, {"fieldPath": "mail", "globalTags": mcl.tags("ingested")})
    edit(datahub, ORDERS, "mail", globalTags=mcl.tags("pii"))
    datahub.put("urn:li:tag:pii", "tagProperties", {"name": "Personal"})
    datahub.put(schema_field_urn(ORDERS, "mail"), "glossaryTerms", mcl.terms("contact"))
    definition = {"qualifiedName": "retention", "valueType": "urn:li:dataType:datahub.string"}
    datahub.put(
        RETENTION,
        "propertyDefinition",
        definition | {"entityTypes": ["urn:li:entityType:datahub.schemaField"]},
    )
    kept = {"properties": [{"propertyUrn": RETENTION, "values": [{"string": "1 year"}]}]}
    datahub.put(schema_field_urn(ORDERS, "mail"), "structuredProperties", kept)
    set_columns(datahub, {"fieldPath": "MAIL", "description": "Where to write"}, urn=MODEL)
    datahub.put(ORDERS, "siblings", {"siblings": [MODEL], "primary": False})


async def test_one_yes_carries_all_over_though_the_sibling_is_renamed_meanwhile(tmp_path, datahub, inbox):
    async with running(tmp_path, CARRY, datahub=datahub, inbox=inbox) as rig:
        asked = await suggest(rig, datahub, "email")
        assert (len(asked), datahub.proposals) == (1, [])
        set_columns(datahub, "EMAIL", urn=MODEL)
        rig.clock.now += 3600
        decide(rig, asked, "approved")
        await rig.advance(5)
        assert (rig.statuses(), waiting(rig)) == (["done"], [])
    email = edits_of(datahub, "email")
    assert {each["tag"] for each in email["globalTags"]["tags"]} == {"urn:li:tag:pii", "urn:li:tag:ingested"}
    assert [each["urn"] for each in email["glossaryTerms"]["terms"]] == ["urn:li:glossaryTerm:contact"]
    assert email["description"] == "Where to write"
    (kept,) = datahub.get(schema_field_urn(ORDERS, "email"), "structuredProperties")["properties"]
    assert kept["values"] == [{"string": "1 year"}]


async def test_after_a_no_nothing_is_carried(tmp_path, datahub, inbox):
    async with running(tmp_path, CARRY, datahub=datahub, inbox=inbox) as rig:
        decide(rig, await suggest(rig, datahub, "email"), "rejected")
        await rig.advance(5)
    assert datahub.proposals == []


@pytest.mark.parametrize(
    ("keys", "fires"),
    [
        ("when: {change: column.added, replaces: 'ma*'}", True),
        ("when: {change: column.added, replaces: {exists: false}}", False),
        ("when: {change: column.added, replaces: {must: {tags: Personal, terms: contact}}}", True),
        ("when: {change: column.added, replaces: {must: {tags: gold}}}", False),
        ("when: column.added\nunless: {replaces: {must: {description: {exists: true}}}}", False),
        ("when: column.added\nif: change.replaces == 'mail' and change.replaces.terms", True),
    ],
)
async def test_conditions_see_the_column_as_datahub_showed_it(keys, fires, tmp_path, datahub):
    async with running(tmp_path, f"name: p\n{keys}\ndo: log", datahub=datahub) as rig:
        set_columns(datahub, "email")
        await rig.follow()
        assert set(rig.statuses()) - {"skipped"} == ({"done"} if fires else set())


async def test_templates_and_webhooks_see_it_too(tmp_path, datahub, inbox):
    pipeline = """
        name: p
        when: column.added
        do:
          - log: "{{ change.replaces }}: {{ change.replaces.tags | name }}; {{ change.replaces.description }}"
          - add_term: {term: "{{ change.replaces.terms }}", target: column}
          - webhook
        """
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox) as rig:
        set_columns(datahub, "email", "phone")
        await rig.follow()
        assert rig.effects()[0].summary["text"] == "mail: Personal, ingested; Where to write"
    assert (len(edits_of(datahub, "email")["glossaryTerms"]["terms"]), edits_of(datahub, "phone")) == (1, {})
    email, phone = inbox.webhooks[0].payload["data"]["changes"]
    assert (email["replaces"]["properties"], "replaces" in phone) == ({"retention": "1 year"}, False)


async def test_a_pipeline_that_does_not_name_it_needs_no_datahub(tmp_path):
    async with running(tmp_path, "{name: p, when: column.added, do: log}") as rig:
        await rig.feed(mcl.event("schemaMetadata", mcl.schema("a"), mcl.schema("b")))
        assert rig.statuses() == ["done"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("when: column.added, do: {log: '{{ change.replaces.tgas }}'}", "did you mean 'tags'"),
        ("when: {change: column.added, replaces: {must: {trems: a}}}, do: log", "did you mean 'terms'"),
        ("when: {change: column.removed, replaces: a}, do: log", "not a field of column.removed"),
        ("when: column.removed, do: carry_over", "column.added"),
        ("when: {change: assertion.failed, severity: critical}, do: log", "can never match"),
    ],
)
def test_validate_knows_the_new_keys(keys, message, tmp_path):
    root = write_workspace(tmp_path, f"{{name: p, {keys}}}", settings=settings_for())
    (problem,) = inspect_workspace(root, need_secrets=False).problems
    assert message in problem.message
