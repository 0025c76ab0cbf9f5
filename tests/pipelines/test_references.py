"""What a pipeline reaches beyond its entity: references, hierarchies, assets and time."""

from pathlib import Path

import pytest
from datahub.ingestion.graph.client import DatahubClientConfig, DataHubGraph
from datahub.metadata.schema_classes import OperationClass

from mcl_actions.errors import Refused
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.previews.example_runner import run_example
from tests.rig import mcl
from tests.rig.harness import running, settings_for

ROOT = Path(__file__).parents[2]
TABLE = mcl.dataset()
ANN_LEFT = mcl.event("ownership", mcl.ownership("ann", "bo"), mcl.ownership("bo"))
SCHEMA, DATABASE = "urn:li:container:schema", "urn:li:container:database"
FINANCE, PAYROLL, BONUSES = (f"urn:li:domain:{name}" for name in ("7c1f", "payroll", "bonuses"))
REVENUE = "urn:li:glossaryTerm:revenue"
MARCH_FIRST = 1_772_323_200_000


def recipe(name):
    files = (f"pipelines/{name}.yaml", "filters/production.yaml")
    return {file: (ROOT / file).read_text().replace("mode: dry_run", "") for file in files}


@pytest.fixture
def company(datahub):
    for name, manager in (("ann", "meg"), ("bo", "meg"), ("meg", "top"), ("top", None)):
        info = {"active": name != "bo", "displayName": name.title(), "email": f"{name}@example.com"}
        info |= {"managerUrn": f"urn:li:corpuser:{manager}"} if manager else {}
        datahub.put(f"urn:li:corpuser:{name}", "corpUserInfo", info)
    datahub.put(FINANCE, "domainProperties", {"name": "Finance"})
    datahub.put(PAYROLL, "domainProperties", {"name": "Payroll", "parentDomain": FINANCE})
    datahub.put(BONUSES, "domainProperties", {"name": "Bonuses", "parentDomain": PAYROLL})
    datahub.put(DATABASE, "containerProperties", {"name": "Warehouse"})
    datahub.put(SCHEMA, "container", {"container": DATABASE})
    datahub.put(SCHEMA, "ownership", mcl.ownership("ann", "bo"))
    datahub.put(SCHEMA, "domains", {"domains": [PAYROLL]})
    datahub.put(TABLE, "container", {"container": SCHEMA})


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("entity.container", SCHEMA),
        ("entity.container == 'urn:li:container:schema'", "true"),
        ("entity.container.split(':')[-1] ~ entity.container.type", "schemacontainer"),
        ("entity.container.owners", "urn:li:corpuser:ann, urn:li:corpuser:bo"),
        ("entity.container['domain'] | name", "Payroll"),
        ("entity.container.container.display_name", "Warehouse"),
        ("entity.container.owners[0].manager.manager | name", "Top"),
        ("entity.container.owners | map(attribute='manager') | unique | name", "Meg"),
        ("entity.container.owners | rejectattr('active') | name", "Bo"),
        ("entity.container.domain.aspects.domainProperties.parentDomain", FINANCE),
        ("(entity.domain or entity.container.domain).display_name", "Payroll"),
        ("change.owner.manager.display_name", "Meg"),
        ("changes | map(attribute='owner.manager') | name", "Meg"),
        ("entity.domain.owners or event.actor.manager or 'none'", "none"),
        ("entity.container.url.endswith('/container/urn%3Ali%3Acontainer%3Aschema')", "true"),
    ],
)
async def test_a_reference_leads_on(outcome, company, template, text):
    assert await outcome(f'when: owner.removed\ndo: {{log: "{{{{ {template} }}}}"}}', ANN_LEFT) == [text]


async def test_each_hop_is_one_request_and_none_is_made_for_what_is_ruled_out(outcome, datahub):
    owners = [f"user{number}" for number in range(40)]
    for owner in owners:
        datahub.put(f"urn:li:corpuser:{owner}", "corpUserInfo", {"managerUrn": "urn:li:corpuser:meg"})
    datahub.put("urn:li:corpuser:meg", "corpUserInfo", {"active": True})
    datahub.put(SCHEMA, "ownership", mcl.ownership(*owners))
    datahub.put(TABLE, "container", {"container": SCHEMA})
    text = "when: owner.*\nif: entity.container.owners | selectattr('manager.active') | list | length == 40"
    assert await outcome(text, ANN_LEFT) == ["fired"]
    assert len(datahub.requests) == 4
    assert isinstance(await outcome(f"{text}\nwhere: {{deprecated: true}}", ANN_LEFT), Mismatch)
    assert len(datahub.requests) == 5


async def test_a_reference_that_could_not_be_foreseen_fails_rather_than_comes_out_empty(outcome, company):
    with pytest.raises(Refused, match="was not looked up"):
        await outcome("when: owner.*\nif: ('urn:li:domain:' ~ entity.name).owners", ANN_LEFT)


@pytest.mark.parametrize(
    ("text", "message", "is_warning"),
    [
        ("if: entity.container.ownrs", "did you mean 'owners'", False),
        ("if: entity.container.manager", "not a field of container; choose from urn", False),
        ("if: entity.domain.container", "not a field of domain", False),
        ("if: change.owner.manager.columns", "not a field of corpuser", False),
        ("if: entity.owners.manager", "map(attribute='manager')", False),
        ("if: entity.platform.owners", "plain text", False),
        ("if: entity.properties.due | first", "as_list", True),
        ("if: entity.container.properties['a.b'][0]", "as_list", True),
        ("where: {tags: {under: a}}", "is for a domain, a container or a term", False),
        ("where: {name: {within: 1d}}", "is for a time", False),
        ("where: {created: {older_than: 30}}", "not a length of time", False),
        ("where: {created: {older_than: 2026-01-01}}", "use `gt` or `lt`", False),
        ("where: {zzz: a}", "choose from urn, type, name", False),
        ("zzz: a", "once_per", False),
    ],
)
def test_what_cannot_be_is_found_at_load(problems, text, message, is_warning):
    [problem] = problems(f"name: p\nwhen: owner.added\n{text}\ndo: log")
    assert message in problem.message and problem.is_warning == is_warning


@pytest.mark.parametrize("values", [["2026-12-01"], ["2026-12-01", "2027-01-01"]])
async def test_a_property_reads_alike_with_one_value_or_many(outcome, datahub, values):
    held = {"propertyUrn": "urn:li:structuredProperty:due", "values": [{"string": it} for it in values]}
    datahub.put(TABLE, "structuredProperties", {"properties": [held]})
    log = "{{ entity.properties.due | as_list | first }} {{ entity.properties.other | as_list | length }}"
    assert await outcome(f"when: owner.*\ndo: {{log: '{log}'}}", ANN_LEFT) == ["2026-12-01 0"]


@pytest.mark.parametrize(
    ("where", "fires"),
    [
        ("domain: {under: Finance}", True),
        ("domain: {under: [HR, bonuses]}", True),
        (f"domain: {{under: '{FINANCE}'}}", True),
        ("domain: Finance", False),
        ("domain: {under: HR}", False),
        ("domain: {not: {under: Finance}}", False),
        ("container: {under: warehouse}", True),
        ("terms: {under: Accounting}", True),
        ("terms: {under: income}", True),
        ("terms: {under: Legal}", False),
    ],
)
async def test_under(outcome, datahub, company, where, fires):
    datahub.put(TABLE, "domains", {"domains": [BONUSES]})
    datahub.put(TABLE, "glossaryTerms", mcl.terms("revenue"))
    datahub.put(REVENUE, "glossaryTermInfo", {"parentNode": "urn:li:glossaryNode:1"})
    datahub.put(REVENUE, "glossaryRelatedTerms", {"isRelatedTerms": ["urn:li:glossaryTerm:income"]})
    datahub.put("urn:li:glossaryNode:1", "glossaryNodeInfo", {"name": "Accounting"})
    assert (await outcome(f"when: owner.*\nwhere: {{{where}}}", ANN_LEFT) == ["fired"]) == fires


def test_validate_points_out_a_plain_name_that_has_children(command, write, datahub, company):
    wheres = ("Finance", "Bonuses", "{under: Finance}", FINANCE, "{under: Fnance}")
    texts = [f"name: p{n}\nwhen: tag.added\nwhere:\n  domain: {it}\ndo: log" for n, it in enumerate(wheres)]
    out = command("validate", write(*texts, settings=settings_for(datahub=datahub)), "--online").out
    warned = [line for line in out.splitlines() if "warning:" in line]
    assert [line.split(":")[0][-6] for line in warned] == ["0", "3", "4"]
    assert "Payroll" in warned[0] and "{under: Finance}" in warned[0] and "nothing" in warned[2]


async def test_the_latest_operation_comes_before_the_sources_own_stamp(outcome, datahub):
    text = "when: owner.*\ndo: {log: '{{ entity.created }}; {{ entity.last_updated }}'}"
    stamps = {"created": {"time": MARCH_FIRST}, "lastModified": {"time": MARCH_FIRST + 1000}}
    datahub.put(TABLE, "datasetProperties", stamps)
    assert await outcome(text, ANN_LEFT) == ["2026-03-01; 2026-03-01 00:00:01 UTC"]
    for second in (9, 5):
        time = MARCH_FIRST + second * 1000
        operation = OperationClass(time + 60_000, "INSERT", time)
        datahub.put(TABLE, "operation", operation.to_obj())
    assert await outcome(text, ANN_LEFT) == ["2026-03-01; 2026-03-01 00:00:09 UTC"]
    with DataHubGraph(DatahubClientConfig(server=datahub.url)) as sdk:
        latest = sdk.get_latest_timeseries_value(TABLE, OperationClass, {})
    assert latest.lastUpdatedTimestamp == MARCH_FIRST + 9000


async def test_a_dashboard_keeps_its_stamps_elsewhere_and_zero_is_no_time(outcome, datahub):
    urn, stamps = (
        "urn:li:dashboard:(looker,1)",
        {"created": {"time": 0}, "lastModified": {"time": MARCH_FIRST}},
    )
    datahub.put(urn, "dashboardInfo", {"lastModified": stamps})
    log = "[{{ entity.created }}] {{ entity.last_updated }} {{ (now - entity.created).days > 1 }}"
    event = mcl.event("globalTags", None, mcl.tags("a"), urn=urn)
    assert await outcome(f"when: tag.*\ndo: {{log: '{log}'}}", event) == ["[] 2026-03-01 false"]


async def test_a_test_sets_the_clock(load, tmp_path):
    given = "after: {decommission: 2027-03-31}, lookups: {last_updated: 2027-01-01, columns: [id, a.mail]}"
    text = f"""\
        name: p
        when: entity.deprecated
        where: {{decommission: {{within: 7d}}, last_updated: {{older_than: 30d}}, columns: mail}}
        if: now < change.decommission
        do: {{log: "{{{{ now }}}}: {{{{ change.decommission }}}}, in {{{{ entity.decommission - now }}}}"}}
        tests:
          - {{given: {{now: 2027-03-28, {given}}}, expect: {{log: "2027-03-28: 2027-03-31, in 3d"}}}}
          - {{given: {{now: 2027-03-20, {given}}}, expect: nothing}}
          - {{given: {{now: "2027-03-31T00:00:01Z", {given}}}, expect: nothing}}
        """
    [pipeline] = load(text).pipelines
    for example in pipeline.tests:
        result = await run_example(pipeline, example, tmp_path)
        assert result.passed, result


async def test_a_new_table_inherits_from_its_container(tmp_path, datahub, inbox, company):
    new, loose = mcl.dataset("db.new"), mcl.dataset("db.loose")
    async with running(tmp_path, datahub=datahub, inbox=inbox, files=recipe("inherit-from-container")) as rig:
        for urn in (new, loose):
            datahub.put(urn, "status", {"removed": False})
        await rig.follow()
        datahub.put(new, "container", {"container": SCHEMA})
        await rig.advance(3600)
        assert "failed" not in rig.statuses()
    owners = [each["owner"] for each in datahub.get(new, "ownership")["owners"]]
    assert owners == ["urn:li:corpuser:ann", "urn:li:corpuser:bo"]
    assert datahub.get(new, "domains")["domains"] == [PAYROLL]
    assert datahub.get(loose, "ownership") is datahub.get(loose, "domains") is None


async def test_a_redefined_term_reaches_each_owner_once(tmp_path, datahub, inbox, company):
    ann, meg = (inbox.add_member(f"{name}@example.com") for name in ("ann", "meg"))
    tables = {"db.one": ["ann"], "db.two": ["ann", "meg"], "db.three": []}
    for name, owners in tables.items():
        datahub.put(mcl.dataset(name), "glossaryTerms", mcl.terms("revenue"))
        datahub.put(mcl.dataset(name), "ownership", mcl.ownership(*owners))
    datahub.put(REVENUE, "glossaryTermInfo", {"definition": "Money in"})
    async with running(tmp_path, datahub=datahub, inbox=inbox, files=recipe("term-redefined")) as rig:
        datahub.put(REVENUE, "glossaryTermInfo", {"definition": "Money in, less refunds"})
        await rig.follow()
        assert inbox.slack == [], "it is Sunday"
        await rig.advance(86400)
    told = sorted((each.to, [name for name in tables if name in each.text]) for each in inbox.slack)
    assert told == sorted(
        [(ann, ["db.one", "db.two"]), (meg, ["db.two"]), ("#data-governance", ["db.three"])]
    )
    assert all("less refunds" in each.text and "downstream" not in each.text for each in inbox.slack)


async def test_everything_under_finance(tmp_path, datahub, inbox, company):
    meg = inbox.add_member("meg@example.com")
    datahub.put(BONUSES, "ownership", mcl.ownership("meg"))
    domains = {"db.deep": BONUSES, "db.top": FINANCE, "db.other": "urn:li:domain:hr"}
    for name, domain in domains.items():
        datahub.put(mcl.dataset(name), "domains", {"domains": [domain]})
    async with running(tmp_path, datahub=datahub, inbox=inbox, files=recipe("finance-changes")) as rig:
        for name in domains:
            datahub.put(mcl.dataset(name), "status", {"removed": True})
        await rig.follow()
        await rig.advance(5)
    told = {each.to: each.text for each in inbox.slack}
    assert told.keys() == {meg, "#finance-data"} and len(inbox.slack) == 2
    assert "db.deep" in told[meg] and "Its domain, Finance, has no owner" in told["#finance-data"]
