"""Scans, their summaries, digests, published results and the score, on both stores."""

import asyncio
import re
import time
from collections import Counter
from contextlib import closing

import pytest

from mcl_actions.findings import scanner
from mcl_actions.operations.scan import scan_now
from mcl_actions.runtime.finite_runs import drain
from mcl_actions.sandbox.jira import Jira
from mcl_actions.store.database import Database
from mcl_actions.store.findings import scores
from tests.findings.support import (
    DAY,
    HOUR,
    ORDERS,
    first_messages,
    own,
    replies_to,
    rule,
    score,
    states,
    told,
)
from tests.rig import mcl
from tests.rig.stories import put_tables


def in_domains(datahub, **counts):
    urns = put_tables(datahub, sum(counts.values()))
    for urn, name in zip(urns, Counter(counts).elements(), strict=True):
        datahub.put(urn, "domains", {"domains": [f"urn:li:domain:{name}"]})
    return urns


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(scanner, "_PAGE", 10)


@pytest.mark.parametrize("wait", [0, DAY])
async def test_a_first_scan_gives_each_recipient_one_message(start, datahub, inbox, wait):
    urns = in_domains(datahub, sales=30, tax=1)
    step = "[{slack: {to: '#{{ entity.domain.name }}', text: '{{ entity.name }} has no owner'}, every: 7d}]"
    more = {"console": {"url": "https://console.example.com"}, "findings": {"scan_every": "30d"}}
    async with start(rule(step, "wait: 1d" * bool(wait)), settings=more) as rig:
        await rig.advance(wait + 60)
        by_channel = {each.to: each for each in inbox.slack}
        assert (len(inbox.slack), by_channel["#tax"].text.splitlines()[0]) == (2, "db.t30 has no owner")
        assert "30 findings" in by_channel["#sales"].text
        assert "https://console.example.com/findings?pipeline=owned" in by_channel["#sales"].text
        for urn in urns[:10]:
            own(datahub, "ann", urn=urn)
        await rig.follow()
        await rig.advance(7 * DAY)
        all_clear, reminder = first_messages(inbox)[2:]
        assert {all_clear.place[0], reminder.place[0]} == {by_channel["#sales"].place[0]}
        assert "10 findings fixed" in all_clear.text and "20 findings to attend to" in reminder.text
        own(datahub, "ann", urn=urns[30])
        await rig.follow()
        await rig.advance(5)
        assert ["fixed" in each.text for each in replies_to(inbox, by_channel["#tax"])] == [False, True]


async def test_a_rescan_that_finds_nothing_new_sends_and_writes_nothing(start, datahub, inbox):
    put_tables(datahub, 15)
    steps = "[{add_tag: 'urn:li:tag:x'}, webhook, {slack: '#gov'}]"
    async with start(rule(steps, "publish: true")) as rig:
        await rig.advance(60)
        await rig.follow()
        before = (len(datahub.records), len(inbox.requests), len(rig.entries()), rig.findings())
        searches = sum("graphql" in each.target for each in datahub.requests)
        await rig.advance(6 * HOUR)
        assert sum("graphql" in each.target for each in datahub.requests) > searches
        assert (len(datahub.records), len(inbox.requests), len(rig.entries()), rig.findings()) == before


async def test_a_scan_finds_what_the_log_missed_and_reads_what_search_omits(start, datahub, monkeypatch):
    urns = put_tables(datahub, 4)
    async with start(rule()) as rig:
        await rig.run_due()
        own(datahub, "ann", urn=urns[0])
        datahub.delete(urns[1])
        real = scanner.scroll_on

        async def omitting(*arguments):
            page, is_restarted = await real(*arguments)
            page.urns.remove(urns[2])
            return page, is_restarted

        monkeypatch.setattr(scanner, "scroll_on", omitting)
        await rig.advance(6 * HOUR)
        assert [states(rig, entity=urn)[0] for urn in urns] == ["fixed", "deleted", "open", "open"]


@pytest.mark.parametrize("cursor_expires", [False, True])
async def test_a_scan_resumes_after_a_stop(start, datahub, inbox, cursor_expires, monkeypatch):
    monkeypatch.setattr("mcl_actions.datahub.search._TRIES", 1)
    put_tables(datahub, 35)
    pipeline = rule("[webhook, {slack: '#gov'}]")
    async with start(pipeline) as rig:
        await stop_in_mid_scan(rig)
    if cursor_expires:
        datahub.expire_cursors()
    asked = len(datahub.requests)
    async with start(pipeline) as rig:
        await rig.advance(60)
        assert (states(rig), told(inbox)) == (["open"] * 35, ["opened"] * 35)
    assert ["35 findings" in each.text for each in inbox.slack] == [True]
    searches = {each.body for each in datahub.requests[asked:] if b"scroll" in each.body}
    assert (len(searches) <= 2) != cursor_expires


async def stop_in_mid_scan(rig):
    scan = asyncio.create_task(rig.engine.monitor.scan_if_due())
    while len(rig.findings()) < 20:
        await asyncio.sleep(0)
    scan.cancel()
    await asyncio.wait([scan])


async def test_a_scan_by_hand_does_not_cut_short_the_summary_of_a_workers(start, datahub, inbox, clock):
    put_tables(datahub, 35)
    clock.now = time.time()
    async with start(rule("[{slack: '#gov'}]"), rule("[log]", "", "{env: PROD}", "other")) as rig:
        await stop_in_mid_scan(rig)
        await scan_now(rig.workspace, "other", asyncio.Event(), lambda *_: None, dry_run=False)
        clock.now = time.time() + 1
        await rig.advance(60)
    assert ["35 findings" in each.text for each in inbox.slack] == [True]


@pytest.mark.parametrize("state", ["sqlite"], indirect=True)
async def test_draining_sends_the_summary_of_a_scan_that_was_stopped(start, datahub, inbox):
    put_tables(datahub, 35)
    async with start(rule("[{slack: '#gov'}]")) as rig:
        await stop_in_mid_scan(rig)
        found = len(rig.findings())
    with closing(Database.open(rig.workspace.settings.state, rig.workspace.root, rig.clock)) as database:
        assert (
            await asyncio.wait_for(drain(database, lambda _: rig.engine.program, asyncio.Event()), 20) == []
        )
    assert [f"{found} findings" in each.text for each in inbox.slack] == [True]


@pytest.mark.parametrize(("failing_for", "summaries"), [(200, ["25"]), (HOUR, ["10", "15"])])
async def test_a_long_break_in_mid_scan_leaves_no_finding_untold(
    start, datahub, inbox, clock, monkeypatch, failing_for, summaries
):
    monkeypatch.setattr("mcl_actions.datahub.search._TRIES", 1)
    put_tables(datahub, 25)
    real = scanner.scroll_on

    async def failing_after_a_page(gms, types, cursor, *more):
        if cursor:
            datahub.fail(503, path="graphql")
        return await real(gms, types, cursor, *more)

    monkeypatch.setattr(scanner, "scroll_on", failing_after_a_page)
    async with start(rule("[{slack: '#gov'}]")) as rig:
        await rig.advance(failing_for)
    monkeypatch.setattr(scanner, "scroll_on", real)
    datahub.recover()
    async with start(rule("[{slack: '#gov'}]")) as rig:
        await rig.advance(60)
    assert [re.search(r"(\d+) findings", each.text)[1] for each in inbox.slack] == summaries


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
async def test_two_racing_workers_open_each_finding_once_with_one_ticket(start, datahub, inbox):
    with Jira() as jira:
        pipeline, settings = (
            rule("[webhook, {ticket: GOV}]"),
            {"connections": {"jira": {"jira": jira.connection}}},
        )
        async with start(pipeline, settings=settings) as one, start(pipeline, settings=settings) as other:
            urns = put_tables(datahub, 15)
            await asyncio.gather(one.follow(), other.follow(), one.run_due())
            await one.advance(60, beside=[other])
            assert (states(one), told(inbox), len(jira.tickets)) == (["open"] * 15, ["opened"] * 15, 15)
            for urn in urns:
                own(datahub, "ann", urn=urn)
            await asyncio.gather(one.follow(), other.follow())
            await one.advance(60, beside=[other])
    assert (told(inbox)[15:], any(each.is_open for each in jira.tickets)) == (["closed"] * 15, False)


async def test_a_verdict_that_was_overtaken_is_dropped(start, datahub, inbox):
    own(datahub, "ann")
    async with start(rule()) as rig:
        await rig.run_due()
        reviewer, rule_set = rig.engine.monitor.reviewer, await rig.engine.monitor.registry.rule_set()
        own(datahub)
        stale = await reviewer.load([ORDERS])
        await reviewer.judge(stale, rule_set)
        own(datahub, "bob")
        await rig.follow()
        await rig.database.write(lambda tx: reviewer.store(tx, stale, rule_set))
        await rig.run_due()
        assert (rig.findings(), inbox.requests) == ([], [])


@pytest.mark.parametrize("state", ["sqlite"], indirect=True)
@pytest.mark.parametrize("bulk_status", [None, 404, 403])
async def test_many_entities_share_a_request_on_any_server(start, datahub, monkeypatch, bulk_status):
    monkeypatch.setattr(scanner, "_PAGE", 1000)
    urns = put_tables(datahub, 400, owners=1)
    own(datahub, urn=urns[7])
    datahub.put(ORDERS, "schemaMetadata", mcl.schema("id"))  # It has none of the aspects that are read.
    if bulk_status:
        datahub.fail(bulk_status, path="batchGet")
    async with start(rule("[log]")) as rig:
        await rig.engine.monitor.scan_if_due()
        assert ({each.entity for each in rig.findings()}, score(rig)) == (
            {urns[7], ORDERS},
            {"owned": (399, 2, 0)},
        )
    assert len(datahub.requests) <= 400 / (25 if bulk_status else 50)


async def test_a_digest_lists_what_is_open_at_that_moment(start, datahub, inbox):
    urns = in_domains(datahub, sales=3, tax=2)
    text = (
        "{{ group }}: {% for each in events %}{{ each.entity.name }} {{ each.finding.status }} {% endfor %}"
    )
    pipeline = rule(f"[{{slack: {{to: '#gov', text: '{text}'}}}}]", "digest: {every: 1d, by: domain}")
    async with start(pipeline) as rig:
        await rig.advance(HOUR)
        for urn in (*urns[:2], urns[3]):
            own(datahub, "ann", urn=urn)
        await rig.follow()
        assert inbox.slack == []
        await rig.advance(DAY)
        assert sorted(each.text.splitlines()[0] for each in inbox.slack) == [
            "urn:li:domain:sales: db.t2 open",
            "urn:li:domain:tax: db.t4 open",
        ]
        for urn in urns:
            own(datahub, "ann", urn=urn)
        await rig.advance(DAY)
        assert len(inbox.slack) == 2


async def test_published_results_leave_those_of_other_tests_alone(start, datahub):
    theirs = {"test": "urn:li:test:theirs", "type": "FAILURE"}
    datahub.put(ORDERS, "testResults", {"passing": [], "failing": [theirs]})
    ours = "urn:li:test:mcl-actions-owned"

    def results():
        return {
            name: [each["test"] for each in held] for name, held in datahub.get(ORDERS, "testResults").items()
        }

    async with start(rule(more="publish: true\nlimit: {entities: 1}")) as rig:
        put_tables(datahub, 3)
        await rig.run_due()
        assert (datahub.get(ours, "testInfo")["name"], set(rig.statuses())) == ("owned", {"done"})
        assert results() == {"passing": [], "failing": [theirs["test"], ours]}
        own(datahub, "ann")
        await rig.follow()
        assert results() == {"passing": [ours], "failing": [theirs["test"]]}
        await rig.edit()
        await rig.advance(86400)
        assert results() == {"passing": [], "failing": [theirs["test"]]}


async def test_the_score_follows_each_change_and_keeps_each_days_last(start, datahub):
    urns = in_domains(datahub, sales=3, tax=1)
    async with start(rule("[log]")) as rig:
        await rig.advance(DAY)
        own(datahub, "ann", "bob", urn=urns[0])
        datahub.put(urns[1], "domains", {"domains": []})
        await rig.follow()
        assert score(rig, "domain") == {
            ("owned", "urn:li:domain:sales"): (1, 1, 0),
            ("owned", "urn:li:domain:tax"): (0, 1, 0),
            ("owned", None): (0, 1, 0),
        }
        assert score(rig, "owners")["owned", "urn:li:corpuser:bob"] == (1, 0, 0)
        [row] = rig.database.read_now(lambda tx: scores.score(tx, since=0))
        assert list(row.trend.values()) == [(0, 4, 0), (1, 3, 0)]
