"""`scan`, `findings` and `score`, and what `explain` and `run --from` do with findings."""

import asyncio
import csv
import io
import json
import time
from contextlib import closing

import pytest

from mcl_actions.store.database import Database
from mcl_actions.store.findings import scores
from tests.findings.support import DAY, ORDERS, check, own, rule, told
from tests.pipelines.conftest import command  # noqa: F401
from tests.rig import mcl
from tests.rig.harness import Clock, running, settings_for, write_workspace

pytestmark = pytest.mark.slow

OWNED, DESCRIBED = rule(), rule(must="{description: {exists: true}}", name="described")
CHECKS = "name: checks\nwhen: assertion.failed\nuntil: assertion.passed\ndo: [webhook]"
FINANCE, PAYMENTS = "urn:li:domain:7c1f", "urn:li:corpGroup:9d2e"
FORMULA = mcl.dataset("=cmd()")


@pytest.fixture(autouse=True)
def catalogue(datahub):
    """db.orders and the formula lack an owner; db.orders and db.refunds lack a description."""
    datahub.put(FINANCE, "domainProperties", {"name": "Finance"})
    datahub.put(
        PAYMENTS, "corpGroupInfo", {"displayName": "Payments", "admins": [], "members": [], "groups": []}
    )
    datahub.put(ORDERS, "domains", {"domains": [FINANCE]})
    datahub.put(
        mcl.dataset("db.refunds"), "ownership", {"owners": [{"owner": PAYMENTS, "type": "DATAOWNER"}]}
    )
    own(datahub, "ann", urn=mcl.dataset("db.users"))
    datahub.put(mcl.dataset("db.users"), "domains", {"domains": [FINANCE]})
    for urn in (FORMULA, mcl.dataset("db.users")):
        datahub.put(urn, "datasetProperties", {"description": "Described"})


@pytest.fixture
def write(tmp_path, datahub, inbox):
    settings = settings_for(datahub=datahub, inbox=inbox)
    return lambda *pipelines: write_workspace(tmp_path, *pipelines, settings=settings)


@pytest.fixture
def cli(command, write, tmp_path, monkeypatch):  # noqa: F811
    write(OWNED, DESCRIBED)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        done = command(*arguments)
        assert done.code == code, done.out + done.err
        return [json.loads(line) for line in done.out.splitlines()] if "--json" in arguments else done

    return run


def listed(cli, *filters):
    found = cli("findings", "list", *filters, "--json")
    return sorted(f"{each['pipeline']} {each['entity']['name']}" for each in found)


def test_a_dry_run_says_what_a_scan_then_does(cli, datahub, inbox):
    out = cli("scan", "--dry-run").out
    assert "• db.refunds (hive): It has no description." in out
    assert "owned: 2 would open" in out
    assert (listed(cli), inbox.requests) == ([], [])
    assert "owned: 2 opened\ndescribed: 2 opened\n4 entities read; executions: 4 done" in cli("scan").out
    assert (told(inbox), "owned: nothing new" in cli("scan").out) == (["opened"] * 4, True)
    own(datahub, "bob")
    assert "would close  owned  db.orders (hive)  fixed" in cli("scan", "--dry-run").out
    assert [(each["status"], each["reason"]) for each in cli("scan", "--json")] == [("closed", "fixed")]
    assert told(inbox)[4:] == ["closed"]


def test_a_scan_of_one_rule_leaves_the_others_as_they_are(cli, datahub):
    cli("scan", "owned")
    assert listed(cli) == ["owned =cmd()", "owned db.orders"]
    assert "partial: described" in cli("score", "--fail-under", "0", code=1).err
    own(datahub, "bob")
    cli("scan", "described")
    assert listed(cli, "--pipeline", "owned") == ["owned =cmd()", "owned db.orders"]
    assert "did you mean 'owned'" in cli("scan", "ownd", code=1).err


def test_a_scan_closes_what_a_removed_rule_left_but_not_what_a_broken_file_did(cli, write, inbox):
    cli("scan")
    write(OWNED, DESCRIBED + "wehre: {}")
    assert "did you mean 'where'" in cli("scan", code=1).err
    assert len(listed(cli)) == 4
    write(OWNED)
    assert "is not missing" in cli("findings", "retire", "described", code=1).err
    assert ("closed" in cli("scan").out, len(listed(cli))) == (False, 4)
    cli("findings", "retire", "described")
    assert "described: 2 closed" in cli("scan").out
    assert {each["reason"] for each in cli("findings", "list", "--status", "closed", "--json")} == {
        "rule_removed"
    }
    assert (told(inbox)[4:], "described" in cli("scan").out) == (["closed"] * 2, False)


def test_a_scan_fails_if_it_cannot_judge_or_cannot_deliver(cli, write, datahub, inbox):
    write(rule(must="{if: '1 / (entity.owners | length) > 0'}"))
    assert "owned: 2 entities could not be judged" in cli("scan", code=1).err
    write(OWNED)
    inbox.fail(400)
    assert "executions list --status failed" in cli("scan", code=1).err
    datahub.fail(401)
    assert "401" in cli("scan", code=1).err
    assert len(listed(cli, "--status", "open")) == 2


def test_a_scan_does_not_sit_out_another_pipelines_wait(cli, tmp_path, datahub, inbox):
    async def leave_work_waiting():
        waits, now = "{name: later, when: tag.added, wait: 1d, do: [log]}", time.time()
        async with running(tmp_path, OWNED, waits, datahub=datahub, inbox=inbox, clock=Clock(now)) as rig:
            await rig.take(mcl.event("globalTags", None, mcl.tags("a"), time=round(now * 1000)))

    asyncio.run(leave_work_waiting())
    assert "1 waiting" in cli("scan").out and told(inbox) == ["opened"] * 2


def test_findings_are_listed_by_each_filter(cli):
    cli("scan")
    for filters, expected in {
        "--pipeline owned": ["owned =cmd()", "owned db.orders"],
        "--entity REFUNDS": ["described db.refunds"],
        f"--entity {ORDERS} --pipeline described": ["described db.orders"],
        "--domain finance": ["described db.orders", "owned db.orders"],
        "--owner Payments": ["described db.refunds"],
        f"--owner {PAYMENTS}": ["described db.refunds"],
        "--owner ann": [],
        "--older-than 1h": [],
        "--older-than 1ms --entity cmd": ["owned =cmd()"],
        "--status waived --status closed": [],
    }.items():
        assert listed(cli, *filters.split()) == expected, filters
    assert "There are more" in cli("findings", "list", "--limit", "3").out
    assert "did you mean 'owned'" in cli("findings", "list", "--pipeline", "ownd", code=1).err
    assert "not a status" in cli("findings", "list", "--status", "opened", code=2).err
    rows = list(csv.DictReader(io.StringIO(cli("findings", "list", "--pipeline", "owned", "--csv").out[1:])))
    assert sorted((row["name"], row["status"], row["domain"]) for row in rows) == [
        ("'=cmd()", "open", ""),
        ("db.orders", "open", "Finance"),
    ]


def test_a_list_tells_tables_of_one_name_apart_by_their_platform(cli, datahub):
    own(datahub, urn=mcl.dataset("db.orders", "mysql"))
    cli("scan")
    out = cli("findings", "list", "--pipeline", "owned").out
    assert "db.orders (hive)" in out and "db.orders (mysql)" in out


def test_an_owner_is_found_by_address_and_an_unknown_name_is_no_all_clear(cli, datahub):
    datahub.put("urn:li:corpuser:bo", "corpUserInfo", {"active": True, "email": "b.o@example.com"})
    own(datahub, "bo")
    cli("scan")
    assert listed(cli, "--owner", "b.o@example.com") == ["described db.orders"]
    assert "no user or group called 'bne'" in cli("findings", "list", "--owner", "bne").err
    assert "no domain called 'Finanse'" in cli("findings", "list", "--domain", "Finanse").err
    assert "Below 90%: 2 of 2 rows" in cli("score", "--fail-under", "90", code=1).err


def test_a_finding_is_shown_waived_and_closed(cli, write, datahub, inbox):
    write(rule("[{slack: '#gov'}]", must="{domain: {exists: false}}").replace("env: PROD", "name: db.orders"))
    [finding] = cli("scan", "--json")
    shown = cli("findings", "show", finding["id"], "--json")[0]
    assert [(each["condition"], each["actual"]) for each in shown["failing"]] == [
        ("domain: {exists: false}", FINANCE)
    ]
    assert [(each["action"], each["name"]) for each in shown["links"]] == [("slack", "#gov")]
    for arguments, message in {
        "--until 2999-01-01": "name findings by",
        "--pipeline owned": "an end",
        "--pipeline owned --until 2020-01-01": "in the past",
        "--pipeline owned --until soon": "not a date",
    }.items():
        assert message in cli("findings", "waive", "--reason", "x", *arguments.split(), code=2).err
    for until, last_day in {"9999-12-31": "9999-12-30", "2999-01-31": "2999-01-31"}.items():
        cli("findings", "waive", finding["id"], "--reason", "Being [b]retired", "--until", until)
        assert f"through {last_day}" in (out := cli("findings", "show", finding["id"]).out)
    assert "Being [b]retired" in out
    cli("scan")
    assert [(each["failing"], each["waived"]) for each in cli("score", "--json")] == [(0, 1)]
    assert cli("findings", "close", "--entity", "orders").out == "1 closed\n"
    shown = cli("findings", "show", finding["id"], "--json")[0]
    assert [each["status"] for each in shown["timeline"]] == ["open", "waived", "waived", "closed"]
    assert len(shown["audit_log"]) == 3
    assert "name no finding" in cli("findings", "close", finding["id"], code=1).err
    assert "there is no finding" in cli("findings", "show", "nope", code=1).err


def test_the_score_by_group_over_time_and_as_a_gate(cli, datahub, tmp_path):
    cli("scan")
    with closing(
        Database.open("sqlite:///.mcl-actions/state.db", tmp_path, Clock(time.time() - 40 * DAY))
    ) as db:
        db.write_now(lambda tx: scores.keep_copy(tx, scores.todays_copy(tx, "live")))
    own(datahub, "bob")
    cli("scan")
    rows = cli("score", "--by", "domain", "--pipeline", "owned", "--json")
    assert [
        [each[key] for key in ("pipeline", "group", "passing", "failing", "waived")] for each in rows
    ] == [
        ["owned", FINANCE, 2, 0, 0],
        ["owned", None, 1, 1, 0],
    ]
    table = [line.split() for line in cli("score", "--by", "domain").out.splitlines()]
    assert ["described", "Finance", "50.0%", "1", "1", "0"] in table
    for since, failing in {"90d": [2, 1], "30d": [1]}.items():
        [row] = cli("score", "--pipeline", "owned", "--since", since, "--json")
        assert [day["failing"] for day in row["trend"]][: len(failing)] == failing
    cli("score", "--pipeline", "owned", "--fail-under", "75")
    cli("score", "--pipeline", "owned", "--fail-under", "75.1", code=1)
    cli("score", "--fail-under", "75", code=1)
    assert "did you mean 'owned'" in cli("score", "--pipeline", "ownd", code=1).err
    assert "not kept by" in cli("score", "--by", "colour", code=2).err


@pytest.fixture
def events(tmp_path):
    clock = Clock(time.time() - 60)
    recorded = [mcl.event("ownership", mcl.ownership("ann"), mcl.ownership(), urn=ORDERS)]
    recorded += [check(clock, "FAILURE"), check(clock, "SUCCESS")]
    (tmp_path / "events.jsonl").write_bytes(b"\n".join(each.dump() for each in recorded))
    return "events.jsonl"


def test_explain_tells_a_verdict_an_opening_and_a_closing(cli, write, events):
    write(OWNED, CHECKS)
    fired = [
        (each["source"][-1], each["pipeline"], each["reason"], len(each["effects"]))
        for each in cli("explain", events, "--json")
        if each["outcome"] == "fires"
    ]
    assert fired == [
        ("1", "owned", "the rule fails. It has no owners.", 1),
        ("2", "checks", "every condition holds", 1),
        ("3", "checks", "it closes the finding, if one is open", 0),
    ]
    cli("scan")
    execution = cli("executions", "list", "--entity", ORDERS, "--json")[0]
    [finding] = cli("findings", "list", "--entity", ORDERS, "--json")
    assert f"findings show {finding['id']}" in cli("explain", execution["id"], code=1).err


def test_a_file_run_counts_the_steps_of_its_findings(cli, write, events, inbox):
    write(OWNED, CHECKS)
    cli("run", "--from", events, "--dry-run")
    assert (listed(cli), inbox.requests) == ([], [])
    inbox.fail(400, times=1)
    assert "executions: 2 done, 1 failed" in cli("run", "--from", events, code=1).out
    assert (listed(cli), len(inbox.requests)) == (
        ["owned db.orders"],
        1,
    )  # The check passed again before anyone was told.
    cli("run", "--from", events)
    assert len(inbox.requests) == 1
