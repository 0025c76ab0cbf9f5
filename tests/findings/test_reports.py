"""Severity, and reports of the score and of findings. The clock starts on a Sunday at 09:30 UTC."""

import contextlib
from functools import partial

import jsonschema
import pytest
import yaml

from mcl_actions.actions.registry import built_in
from mcl_actions.errors import InputError
from mcl_actions.store import mutes
from mcl_actions.workspace.json_schema import json_schema
from mcl_actions.workspace.workspace import load_workspace
from tests.findings.support import DAY, HOUR, own, rule
from tests.rig import mcl, worker
from tests.rig.harness import settings_for, write_workspace

WEEK = 7 * DAY
MONDAYS = "digest: {every: 1w, at: 'Monday 09:00', timezone: Europe/Berlin}"
OWNED = "name: owned\nseverity: critical\nwhere: {type: dataset}\nmust: {owners: {exists: true}}"
DESCRIBED = "name: described\nseverity: minor\nwhere: {type: dataset}\nmust: {description: {exists: true}}"
ORDERS, USERS, LEDGER = (mcl.dataset(f"db.{name}") for name in ("orders", "users", "ledger"))
FINANCE, TAX = "urn:li:domain:7c1f", "urn:li:domain:tax"


def report(of, steps="[webhook]"):
    return f"name: weekly\nreport: {of}\n{MONDAYS}\ndo: {steps}"


@pytest.fixture(autouse=True)
def catalogue(datahub):
    """None is described. db.orders is Ann's, db.users is Ann's and Bo's, and db.ledger is nobody's."""
    datahub.put(FINANCE, "domainProperties", {"name": "Finance"})
    datahub.put(TAX, "domainProperties", {"name": "Tax", "parentDomain": FINANCE})
    own(datahub, "ann")
    own(datahub, "ann", "bo", urn=USERS)
    datahub.put(ORDERS, "domains", {"domains": [FINANCE]})
    datahub.put(LEDGER, "domains", {"domains": [TAX]})
    for name in ("ann", "bo"):
        datahub.put(f"urn:li:corpuser:{name}", "corpUserEditableInfo", {"slack": f"U0{name.upper():0<8}"})


def rows(inbox, *keys):
    return [
        [tuple(row[key] for key in keys) for row in each.payload["data"]["rows"]] for each in inbox.webhooks
    ]


async def test_the_score_goes_at_its_time_with_its_change(start, datahub, inbox):
    async with start(OWNED, DESCRIBED, report("{score: {by: domain}}", "[webhook, {slack: '#all'}]")) as rig:
        await rig.advance(22.5 * HOUR - 1)
        assert inbox.deliveries == []
        await rig.advance(2)
        own(datahub, "bo", urn=LEDGER)
        await rig.follow()
        await rig.advance(WEEK)
    assert [each.payload["type"] for each in inbox.webhooks] == ["report.score"] * 2
    assert rows(inbox, "name", "passing", "failing", "percent", "change") == [
        [("Tax", 0, 2, 0, None), ("Finance", 1, 1, 50, None), ("no domain", 1, 1, 50, None)],
        [("Finance", 1, 1, 50, 0), ("Tax", 1, 1, 50, 50), ("no domain", 1, 1, 50, 0)],
    ]
    assert "Tax: 50.0% (+50.0), 1 failing of 2" in inbox.slack[1].text


async def test_a_template_sees_the_rows_of_the_score(start, inbox):
    text = "{% for row in score %}{{ row.name }} {{ row.percent }};{% endfor %}"
    async with start(
        OWNED, DESCRIBED, report("score", f"[{{slack: {{to: '#all', text: '{text}'}}}}]")
    ) as rig:
        await rig.advance(DAY)
    assert [each.text for each in inbox.slack] == ["described 0;owned 66.6;"]


async def test_each_owner_gets_one_list_over_all_rules_the_most_severe_first(start, inbox):
    text = "{% for it in findings %}{{ it.entity.name }} {{ it.pipeline }} {{ it.severity }};{% endfor %}"
    step = f"[{{slack: {{to: owners, fallback: '#all', text: '{text}'}}}}]"
    async with start(DESCRIBED, OWNED, report("findings", step)) as rig:
        await rig.advance(DAY)
    lists = {each.to: each.text.splitlines()[0].rstrip(";").split(";") for each in inbox.slack}
    assert (len(inbox.slack), lists["#all"]) == (3, ["db.ledger owned critical", "db.ledger described minor"])
    assert sorted(lists["U0ANN00000"]) == ["db.orders described minor", "db.users described minor"]
    assert lists["U0BO000000"] == ["db.users described minor"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("{severity: [critical, major]}", ["owned ledger"]),
        ("{pipeline: described, owner: bo}", ["described users"]),
        ("{domain: Finance, severity: minor}", ["described ledger", "described orders"]),
        ("{entity: users}", ["described users"]),
        ("{older_than: 2d}", []),
        ("{status: closed}", []),
    ],
)
async def test_a_list_takes_the_filters_of_the_command(start, inbox, filters, expected):
    async with start(OWNED, DESCRIBED, report(f"{{findings: {filters}}}")) as rig:
        await rig.advance(DAY)
    listed = [row for each in rows(inbox, "pipeline", "entity") for row in each]
    assert sorted(f"{name} {entity['name'][3:]}" for name, entity in listed) == expected
    assert [each.payload["type"] for each in inbox.webhooks] == ["report.findings"] * bool(expected)


async def test_it_goes_once_after_downtime_and_with_two_workers(start, state, clock, inbox):
    pipelines = (OWNED, report("score"))
    async with start(*pipelines) as rig:
        await rig.advance(60)
    clock.now += 3 * WEEK
    async with start(*pipelines) as rig, contextlib.AsyncExitStack() as stack:
        others = [await stack.enter_async_context(start(*pipelines))] if "postgres" in state else []
        await rig.advance(60, beside=others)
        assert len(inbox.webhooks) == 1
        await rig.advance(DAY, beside=others)
    assert len(inbox.webhooks) == 2


async def test_a_mute_skips_a_report_and_keeps_a_muted_rule_out_of_one(start, inbox):
    async with start(OWNED, DESCRIBED, report("findings")) as rig:
        for name, seconds in (("weekly", 2 * DAY), ("described", 2 * WEEK)):
            rig.database.write_now(partial(mutes.add, pipeline=name, entity=None, seconds=seconds, who="ann"))
        await rig.advance(WEEK + DAY)
    assert rows(inbox, "pipeline") == [[("owned",)]]


async def test_a_misspelt_rule_fails_the_report_and_is_no_all_clear(start):
    async with start(OWNED, report("{findings: {pipeline: owner}}")) as rig:
        assert ["did you mean 'owned'" in each.message for each in rig.workspace.problems] == [True]
        await rig.advance(DAY)
        [entry] = rig.entries()
        assert (entry.status, "did you mean 'owned'" in entry.reason) == ("failed", True)


async def test_severity_shows_in_messages_summaries_and_webhooks(start, datahub, inbox):
    steps = "\ndo: [{slack: '#all'}, webhook]"
    async with start(
        OWNED + steps, DESCRIBED + steps, "{name: p, severity: critical, when: tag.added, do: [slack: '#p']}"
    ) as rig:
        await rig.advance(60)
        datahub.put(ORDERS, "globalTags", mcl.tags("x"))
        await rig.follow()
    said = sorted((each.to, "critical" in each.text, "minor" in each.text) for each in inbox.slack)
    assert said == [("#all", False, True), ("#all", True, False), ("#p", True, False)]
    assert sorted(each.payload["data"]["finding"]["severity"] for each in inbox.webhooks) == [
        "critical",
        *["minor"] * 3,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: r\nreport: score\ndo: [log]", "a report needs its times"),
        (report("score", "[log]") + "\nwhen: tag.added", "`when` cannot stand beside `report`"),
        (report("{score: {}, findings: {}}", "[log]"), "either `score` or `findings`"),
        (report("{score: {by: domian}}", "[log]"), "did you mean 'domain'"),
        (report("scoer", "[log]"), "did you mean 'score'"),
        (report("findings", "[add_tag: x]"), "writes nothing to DataHub"),
        (report("score", "[{slack: owners}]"), "name a channel or a person"),
        (report("findings", "[log: '{{ score }}']"), "known only to the steps of `report: score`"),
        (rule("[log]", "severity: high"), "critical"),
    ],
)
def test_a_mistake_is_named(tmp_path, inbox, text, message):
    with pytest.raises(InputError, match=message):
        load_workspace(write_workspace(tmp_path, text, settings=settings_for(inbox=inbox)))


@pytest.mark.parametrize("of", ["score", "{score: {by: owner}}", "{findings: {severity: critical}}"])
def test_the_editors_schema_knows_reports(of):
    validator = jsonschema.Draft202012Validator(json_schema("pipeline", built_in()))
    assert validator.is_valid(yaml.safe_load(report(of)))
    assert not validator.is_valid(yaml.safe_load(report(of.replace("s", "z", 1))))


@pytest.mark.slow
def test_a_backtest_leaves_out_reports(tmp_path, datahub, inbox):
    settings = settings_for(datahub=datahub, inbox=inbox, source={"kafka": None, "events_api": {}})
    write_workspace(tmp_path, OWNED, report("score"), settings=settings)
    done = worker.command("backtest", "--since", "1d", "-w", tmp_path, timeout=60)
    assert "reports and take no events: weekly" in done.stderr and "no pipeline to test" in done.stderr
