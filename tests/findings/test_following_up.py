"""Where following up meets mutes, waivers, hours, limits, edits and failures, on both stores."""

import contextlib
import re

import psycopg
import pytest

from mcl_actions.sandbox.jira import Jira
from mcl_actions.sandbox.server import Reply
from mcl_actions.store import mutes, pruning
from mcl_actions.store.findings import findings
from mcl_actions.store.states import UNFINISHED
from tests.findings.support import DAY, HOUR, ORDERS, check, own, rule, states, tags_of, told
from tests.rig import mcl
from tests.rig.stories import put_tables, tagged

TAG = "urn:li:tag:x"
TAGGING, UNTAGGING = f"{{add_tag: '{TAG}'}}", f"on_close: [{{remove_tag: '{TAG}'}}]\n"
OFFICE = "hours: '09:00-10:00'"  # The clock starts at 09:30.
CHECKS = "name: checks\nwhen: assertion.failed\nuntil: assertion.passed\ndo: "
BY_TEAM = "{slack: '#{{ entity.domain.name }}'}"


@pytest.fixture
def jira():
    with Jira() as server:
        server.settings = {"connections": {"jira": {"jira": server.connection}}}
        yield server


@pytest.fixture(autouse=True)
def orders(datahub):
    datahub.put(TAG, "tagProperties", {"name": "x"})
    own(datahub, "ann")


async def set_owners(rig, datahub, *owners, urns=(ORDERS,), then=5):
    for urn in urns:
        own(datahub, *owners, urn=urn)
    await rig.follow()
    await rig.advance(then)
    await rig.follow()


def mute(rig, seconds, pipeline=None):
    return rig.database.write_now(
        lambda tx: mutes.add(tx, pipeline=pipeline, entity=None, seconds=seconds, who="ann")
    )


def in_teams(datahub, count):
    urns = put_tables(datahub, count)
    for number, urn in enumerate(urns):
        datahub.put(urn, "domains", {"domains": [f"urn:li:domain:team{number % 3}"]})
    return urns


def headings(inbox):
    return [re.sub(r"\*<[^|]*\|(.*)>\*", r"\1", each.text.splitlines()[0]) for each in inbox.slack]


@pytest.mark.slow
async def test_all_of_700_channels_are_told_though_the_worker_restarts_as_they_open(
    start, datahub, inbox, clock
):
    put_tables(datahub, 700)
    pipeline = rule("[{slack: \"#{{ entity.name | replace('.', '-') }}\"}]", "wait: 1h")
    async with start(pipeline) as rig:
        await rig.run_due()
        clock.now += HOUR
        await rig.engine.monitor.judge_due()
        await rig.engine.monitor.follow_up_due()
        assert states(rig).count("open") == 500
    async with start(pipeline) as rig, contextlib.AsyncExitStack() as stack:
        others = [] if rig.database.file else [await stack.enter_async_context(start(pipeline))]
        await rig.advance(120, beside=others)
    assert sorted(each.to for each in inbox.slack) == sorted(f"#db-t{number}" for number in range(700))


async def test_a_mute_only_puts_off_the_openings_that_are_queued(start, datahub, inbox):
    urns = put_tables(datahub, 30)
    slow = {"connections": {"audit": {"webhook": {"rate": "1/s"}}}}
    async with start(rule(f"[webhook, {TAGGING}]"), settings=slow) as rig:
        await rig.advance(3)
        before = len(inbox.webhooks)
        mute(rig, 5)
        await rig.advance(4.9)
        assert 0 < len(inbox.webhooks) == before < 30
        await rig.advance(60)
    assert told(inbox) == ["opened"] * 30
    assert all(tags_of(datahub, urn) == ["x"] for urn in urns)


async def test_a_waiver_puts_off_a_step_that_waits_for_its_hours(start, datahub, inbox, clock):
    clock.now += HOUR
    async with start(rule(f"[{{webhook: {{}}, {OFFICE}}}]")) as rig:
        await set_owners(rig, datahub)
        until = clock.now + 1.5 * DAY
        rig.database.write_now(
            lambda tx: findings.waive(tx, findings.Search(), reason="Later", until=until, who="a")
        )
        await rig.advance(1.5 * DAY)
        assert told(inbox) == []
        await rig.advance(DAY)
        await set_owners(rig, datahub, "ann", then=DAY)
    assert told(inbox) == ["opened", "closed"]


@pytest.mark.parametrize("was_queued", [False, True])
async def test_what_a_mute_put_off_is_told_as_soon_as_it_is_lifted(start, datahub, inbox, was_queued):
    async with start(rule()) as rig:
        if was_queued:
            inbox.fail(503, times=1)
            await set_owners(rig, datahub, then=0)
        number = mute(rig, DAY).id
        await set_owners(rig, datahub, then=60)
        assert told(inbox) == []
        rig.database.write_now(lambda tx: mutes.lift(tx, number, "ann"))
        await rig.run_due()
        assert told(inbox) == ["opened"]


@pytest.mark.parametrize("mended_for", [60, 2 * DAY])
async def test_a_closing_that_a_relapse_overtook_leaves_the_ticket_open(
    start, datahub, jira, clock, mended_for
):
    # It is Sunday.
    async with start(rule("[{ticket: GOV, hours: 'Sun 09:00-10:00'}]"), settings=jira.settings) as rig:
        await set_owners(rig, datahub, then=HOUR)
        await set_owners(rig, datahub, "ann", then=mended_for)
        await set_owners(rig, datahub, then=8 * DAY)
        assert states(rig) == ["open"]
    assert [(each.is_open, each.comments) for each in jira.tickets] == [(True, [])]


async def test_reminders_that_were_missed_outside_the_hours_are_one(start, datahub, inbox):
    async with start(rule(f"[{{webhook: {{}}, every: 2h, {OFFICE}}}]")) as rig:
        await set_owners(rig, datahub, then=DAY - 20 * 60)
    assert told(inbox) == ["opened", "reminded"]


async def test_reminders_that_were_missed_behind_a_limit_are_one(start, datahub, jira):
    put_tables(datahub, 2)
    pipeline = rule("[{ticket: GOV, every: 1h}]", "limit: {entities: 1, per: 1d}")
    async with start(pipeline, settings=jira.settings) as rig:
        await rig.advance(5.5 * HOUR)
        assert await rig.operate("release") == 1
        await rig.advance(60)
    assert [len(each.comments) for each in jira.tickets] == [5, 0]


@pytest.mark.slow
async def test_findings_that_are_mended_together_get_one_all_clear_and_free_the_channel(
    start, datahub, inbox
):
    urns = put_tables(datahub, 200)
    async with start(rule(f"[{TAGGING}, {{slack: '#gov'}}]", UNTAGGING)) as rig:
        await rig.advance(60)
        await set_owners(rig, datahub, "ann", urns=urns, then=0)
        assert not any(tags_of(datahub, urn) for urn in urns)
        await set_owners(rig, datahub, then=1)
    assert headings(inbox) == [
        "owned: 200 findings to attend to",
        "owned: 200 findings fixed",
        "db.orders: needs attention (owned)",
    ]


async def test_findings_with_threads_of_their_own_share_an_all_clear_and_show_as_fixed(start, datahub, inbox):
    urns = put_tables(datahub, 2, owners=1)
    async with start(rule("[{slack: '#gov'}]")) as rig:
        for urn in urns:
            await set_owners(rig, datahub, urns=[urn])
        await set_owners(rig, datahub, "ann", urns=urns)
    *firsts, all_clear = inbox.slack
    assert "2 findings fixed" in all_clear.text
    assert ["*Fixed*" in inbox.thread_of(each)[0].text for each in firsts] == [True, True]


async def test_nothing_is_left_once_findings_whose_writes_were_held_are_mended(start, datahub, inbox):
    urns = put_tables(datahub, 15)
    async with start(rule(f"[{TAGGING}, webhook]", UNTAGGING + "limit: {entities: 10}")) as rig:
        await rig.advance(60)
        assert (rig.statuses().count("held"), told(inbox)) == (5, ["opened"] * 15)
        await set_owners(rig, datahub, "ann", urns=urns)
        assert rig.entries(statuses=UNFINISHED) == []
        assert [each.action for each in rig.effects()].count("remove_tag") == 10
    assert not any(tags_of(datahub, urn) for urn in urns)


async def test_a_scan_under_a_mute_gives_each_team_one_summary(start, datahub, inbox):
    in_teams(datahub, 30)
    async with start(rule(f"[{BY_TEAM}]")) as rig:
        mute(rig, HOUR)
        await rig.advance(2 * HOUR)
    assert sorted(each.to for each in inbox.slack) == ["#team0", "#team1", "#team2"]
    assert headings(inbox) == ["owned: 10 findings to attend to"] * 3


async def test_a_typo_that_is_reverted_gives_one_summary_each_way_and_no_second_escalation(
    start, datahub, inbox
):
    in_teams(datahub, 30)
    pipeline = rule(f"[{BY_TEAM}, {{slack: '#heads', after: 2d}}]")
    async with start(pipeline) as rig:
        await rig.advance(3 * DAY)
        inbox.deliveries.clear()
        await rig.edit(pipeline.replace("PROD", "DEV"))
        await rig.advance(60)
        assert sorted(headings(inbox)) == [*["owned: 10 findings closed"] * 3, "owned: 30 findings closed"]
        inbox.deliveries.clear()
        await rig.edit(pipeline)
        await rig.advance(DAY)
    assert sorted(each.to for each in inbox.slack) == ["#team0", "#team1", "#team2"]


async def test_a_result_lasts_as_long_as_its_finding(start, datahub, inbox):
    steps = (
        "[{webhook: {}, as: first}, {slack: {to: '#gov', text: 'Was {{ steps.first.status }}'}, after: 45d}]"
    )
    async with start(rule(steps), settings={"findings": {"scan_every": "90d"}}) as rig:
        await set_owners(rig, datahub, then=44 * DAY)
        rig.database.write_now(lambda tx: pruning.prune(tx, keep=30 * DAY))
        assert rig.entries() == []
        await rig.advance(DAY)
    assert headings(inbox) == ["Was 200"]


async def test_a_step_of_on_close_is_one_of_its_own(start, datahub, inbox, jira):
    closing = (
        "on_close: [{slack: {to: '#a', text: '{{ entity.name }} is done'}}, {slack: '#b'}, {ticket: QA}]"
    )
    async with start(rule("[log]", closing), settings=jira.settings) as rig:
        await set_owners(rig, datahub)
        await set_owners(rig, datahub, "ann")
    assert [each.to for each in inbox.slack] == ["#a", "#b"]
    assert headings(inbox) == ["db.orders is done", "db.orders: fixed (owned)"]
    assert [(each.project, each.is_open) for each in jira.tickets] == [("QA", True)]


async def test_one_table_that_datahub_cannot_serve_holds_up_no_other(start, datahub, inbox):
    urns = put_tables(datahub, 60)
    listing = "[{slack: {to: [owners, '#gov']}}]"
    async with start(rule(), rule(listing, "digest: {every: 1h}", name="listed")) as rig:
        await rig.advance(60)
        datahub.respond = lambda request: (
            Reply(500) if "db.t59" in f"{request.target} {request.body}" else None
        )
        await set_owners(rig, datahub, "bob", urns=urns[59:], then=100)
        await set_owners(rig, datahub, "bob", urns=urns[:1], then=0)
        assert told(inbox)[60:] == ["closed"]
        assert any("db.t59" in problem for problem in rig.engine.monitor.problems())
        await rig.advance(HOUR)
    [digest] = inbox.slack
    assert "58 findings" in digest.text and "could not be read for them: 1 finding" in digest.text


async def test_a_table_that_flaps_by_soft_deletion_goes_quiet(start, datahub, inbox):
    async with start(rule()) as rig:
        await set_owners(rig, datahub)
        for is_removed in [True, False] * 8:
            datahub.put(ORDERS, "status", {"removed": is_removed})
            await rig.follow()
            await rig.advance(60)
    assert told(inbox) == ["opened", "closed"] * 2 + ["opened"]


@pytest.mark.parametrize("is_hard", [False, True])
async def test_a_finding_closes_when_its_check_is_deleted(start, datahub, inbox, clock, is_hard):
    assertion = "urn:li:assertion:not-null"
    datahub.put(assertion, "status", {"removed": False})
    async with start(CHECKS + "[{webhook: {}, every: 1h}]") as rig:
        await rig.feed(check(clock, "FAILURE"))
        datahub.delete(assertion) if is_hard else datahub.put(assertion, "status", {"removed": True})
        await rig.follow()
        assert states(rig) == ["deleted"]
        await rig.advance(DAY)
    assert told(inbox) == ["opened", "closed"]


@pytest.mark.parametrize(
    ("when", "until", "columns", "status"),
    [
        ("column.added", "description.changed", ["id", "a", "b"], "deleted"),
        ("column.removed", "column.added", ["id"], "open"),
    ],
)
async def test_a_finding_ends_with_its_column_unless_it_is_about_the_drop(
    start, datahub, when, until, columns, status
):
    datahub.put(ORDERS, "schemaMetadata", mcl.schema("id", "a"))
    async with start(f"name: p\nwhen: {when}\nuntil: {until}\ndo: [log]") as rig:
        for schema in (columns, ["id"]):
            datahub.put(ORDERS, "schemaMetadata", mcl.schema(*schema))
            await rig.follow()
        await rig.advance(DAY / 2)
        assert states(rig) == [status]


@pytest.mark.parametrize("earlier_flaps", [0, 3])
async def test_a_relapse_reopens_a_ticket_that_a_person_closed(start, jira, clock, earlier_flaps):
    async with start(CHECKS + "[ticket: GOV]", settings=jira.settings) as rig:
        for result in ["FAILURE", *["SUCCESS", "FAILURE"] * earlier_flaps]:
            await rig.feed(check(clock, result))
        jira.tickets[0].is_open = False
        for result in ("SUCCESS", "FAILURE"):
            await rig.feed(check(clock, result))
    assert [each.is_open for each in jira.tickets] == [True]


async def test_a_closing_finds_the_ticket_of_the_group_that_the_table_has_left(start, datahub, jira):
    datahub.put(ORDERS, "domains", {"domains": ["urn:li:domain:sales"]})
    async with start(rule("[{ticket: {project: GOV, by: domain}}]"), settings=jira.settings) as rig:
        await set_owners(rig, datahub)
        datahub.put(ORDERS, "domains", {"domains": ["urn:li:domain:tax"]})
        await set_owners(rig, datahub, "ann")
    assert [each.is_open for each in jira.tickets] == [False]


async def test_a_closing_leaves_what_another_open_finding_wants(start, datahub):
    described = rule(f"[{TAGGING}]", UNTAGGING, "{description: {exists: true}}", "described")
    async with start(rule(f"[{TAGGING}]", UNTAGGING), described) as rig:
        await set_owners(rig, datahub)
        await set_owners(rig, datahub, "ann")
        assert tags_of(datahub) == ["x"]
        datahub.put(ORDERS, "datasetProperties", {"description": "Orders"})
        await rig.follow()
        assert tags_of(datahub) == []


async def test_an_outage_of_days_only_delays_a_findings_news(start, datahub, inbox, clock):
    async with start(rule()) as rig:
        inbox.fail(503)
        await set_owners(rig, datahub)
        clock.now += 3 * DAY
        await rig.advance(60)
        inbox.recover()
        await rig.advance(120)
    assert told(inbox) == ["opened"]


async def test_a_write_that_an_outage_held_up_is_not_made_once_the_finding_has_closed(start, datahub):
    async with start(rule("[soft_delete]")) as rig:
        datahub.fail(503, path="ingestProposal")
        await set_owners(rig, datahub)
        assert rig.statuses() == ["retrying"]
        await set_owners(rig, datahub, "ann")
        datahub.recover()
        await rig.advance(120)
    assert datahub.get(ORDERS, "status") is None


async def test_a_failed_step_is_tried_again_by_hand_only_while_the_finding_calls_for_it(
    start, datahub, inbox
):
    urns = put_tables(datahub, 2)
    async with start(rule()) as rig:
        inbox.fail(400, times=2)
        await rig.run_due()
        await set_owners(rig, datahub, "ann", urns=urns[:1])
        await rig.operate("retry", statuses=["failed"])
        assert sorted(rig.statuses()) == ["discarded", "done"]
    assert [each.payload["data"]["entity"]["urn"] for each in inbox.webhooks] == urns[1:]


async def test_a_summary_is_one_alert_in_pagerduty_which_its_last_finding_resolves(
    start, datahub, inbox, monkeypatch
):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    for region in PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, region, inbox.webhook_url)
    urns = put_tables(datahub, 3)
    pager = {"connections": {"pager": {"notify": {"url": "pagerduty://routing@token"}}}}
    async with start(rule("[notify]"), settings=pager) as rig:
        await rig.advance(60)
        await set_owners(rig, datahub, "ann", urns=urns[:2], then=60)
        assert len(inbox.webhooks) == 1
        await set_owners(rig, datahub, "ann", urns=urns[2:])
    triggered, resolved = (each.payload for each in inbox.webhooks)
    assert (triggered["event_action"], resolved["event_action"]) == ("trigger", "resolve")
    assert triggered["dedup_key"] == resolved["dedup_key"]


@pytest.mark.parametrize("sent_before", [False, True])
async def test_a_repeat_gets_through_if_the_first_was_muted(start, inbox, sent_before):
    steps = "[log, webhook]" if sent_before else "[webhook]"
    async with start(f"name: p\nwhen: tag.added\nonce_per: 1d\ndo: {steps}") as rig:
        inbox.fail(503, times=1)
        await rig.feed(tagged(1))
        mute(rig, 60)
        await rig.advance(120)
        await rig.feed(tagged(1))
    assert len(inbox.webhooks) == 1


async def test_a_wait_that_the_service_asked_for_does_not_end_outside_the_hours(start, inbox):
    async with start(f"name: p\nwhen: tag.added\ndo: [{{webhook: {{}}, {OFFICE}}}]") as rig:
        inbox.fail(429, times=1, retry_after=HOUR)
        await rig.feed(tagged(1))
        await rig.advance(23 * HOUR)
        assert inbox.webhooks == []
        await rig.advance(HOUR)
    assert len(inbox.webhooks) == 1


@pytest.mark.parametrize("state", ["postgresql"], indirect=True)
async def test_no_lock_outlasts_pruning(start, state, clock):
    async with start(CHECKS + "[log]") as rig:
        await rig.feed(*(check(clock, "FAILURE", name=str(number)) for number in range(5)))
        rig.database.write_now(lambda tx: pruning.prune(tx, keep=DAY))
    with psycopg.connect(state) as connection:
        assert connection.execute("SELECT count(*) FROM locks").fetchone() == (0,)


@pytest.mark.parametrize("earlier", ["{name: other, when: tag.added, do: [log]}", CHECKS + "[log]"])
async def test_a_result_counts_though_the_worker_has_not_yet_seen_the_rule_as_it_is(start, clock, earlier):
    async with start(earlier) as rig:
        await rig.run_due()
        registry = rig.engine.monitor.registry
        stale = registry.rules
        await rig.edit(CHECKS.replace("name: checks", "name: renamed\nformerly: checks") + "[log]")
        await rig.take(check(clock, "FAILURE"))
        registry.rules = stale
        await rig.run_due()
        assert states(rig) == ["open"]


async def test_a_tag_that_one_closing_failed_to_take_back_goes_with_the_next(start, datahub):
    async with start(rule(f"[{TAGGING}]", UNTAGGING)) as rig:
        await set_owners(rig, datahub)
        datahub.fail(422, path="ingestProposal")
        await set_owners(rig, datahub, "ann")
        assert (rig.statuses(), tags_of(datahub) != []) == (["done", "failed"], True)
        datahub.recover()
        mute(rig, HOUR)  # So the relapse writes nothing.
        await set_owners(rig, datahub)
        await set_owners(rig, datahub, "ann")
        await rig.advance(2 * HOUR)
    assert tags_of(datahub) == []


async def test_a_closed_finding_outlasts_history_while_its_failed_closing_can_be_retried(start, datahub):
    async with start(rule(f"[{TAGGING}]", UNTAGGING)) as rig:
        await set_owners(rig, datahub)
        datahub.fail(422, path="ingestProposal")
        await set_owners(rig, datahub, "ann")
        datahub.recover()
        rig.clock.now += 40 * DAY
        rig.database.write_now(lambda tx: pruning.prune(tx, keep=30 * DAY))
        assert await rig.operate("retry", statuses=["failed"]) == 1
    assert tags_of(datahub) == []
