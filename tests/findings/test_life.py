"""A finding from its opening to its closing, through the engine, on both stores."""

import pytest

from mcl_actions.sandbox.jira import Jira
from mcl_actions.store import mutes
from mcl_actions.store.findings import findings
from tests.findings.support import (
    DAY,
    HOUR,
    ORDERS,
    check,
    first_messages,
    own,
    replies_to,
    rule,
    score,
    states,
    tags_of,
    told,
)
from tests.rig import mcl

CHECKS = "name: checks\nwhen: assertion.failed\nuntil: assertion.passed\ndo: "
THE_WHOLE_STORY = """
name: owned
where: {type: dataset, env: PROD}
must: {owners: {exists: true}, description: {exists: true}}
wait: 1d
do:
  - add_tag: "urn:li:tag:needs-owner"
  - slack: "#governance"
    every: 7d
  - ticket: GOV
    after: 14d
    as: ticket
  - webhook: {}
  - slack: {to: "#heads", text: "See {{ steps.ticket.key }}"}
    after: 15d
on_close:
  - remove_tag: "urn:li:tag:needs-owner"
"""


@pytest.fixture
def jira():
    with Jira() as server:
        server.settings = {"connections": {"jira": {"jira": server.connection}}}
        yield server


@pytest.fixture(autouse=True)
def orders(datahub):
    own(datahub, "ann")
    datahub.put(ORDERS, "datasetProperties", {"description": "Orders"})


async def change(rig, datahub, *owners, then=5):
    own(datahub, *owners)
    await rig.follow()
    await rig.advance(then)
    await rig.follow()


async def test_it_waits_opens_reminds_escalates_and_closes(start, datahub, inbox, jira):
    async with start(THE_WHOLE_STORY, settings=jira.settings | {"findings": {"scan_every": "90d"}}) as rig:
        await rig.run_due()
        await change(rig, datahub, then=DAY - 1)
        assert (states(rig), inbox.requests, score(rig)) == (["pending"], [], {"owned": (0, 1, 0)})
        await rig.advance(2)
        assert (states(rig), tags_of(datahub), told(inbox)) == (["open"], ["needs-owner"], ["opened"])
        [first] = inbox.slack
        assert "It has no owners." in first.text and "description" not in first.text
        await rig.advance(13 * DAY)
        assert (len(replies_to(inbox, first)), jira.tickets) == (1, [])
        await rig.advance(2 * DAY + 60)
        assert [each.text.splitlines()[0] for each in inbox.slack if each.to == "#heads"] == ["See GOV-1"]
        await change(rig, datahub, "bob")
        assert (states(rig), tags_of(datahub), score(rig)) == (["fixed"], [], {"owned": (1, 0, 0)})
        await rig.advance(28 * DAY)
    assert [("still" in each.text, "fixed" in each.text) for each in replies_to(inbox, first)] == [
        *[(True, False)] * 2,
        (False, True),
    ]
    assert [each.is_open for each in jira.tickets] == [False]
    opened, closed = (each.payload["data"]["finding"] for each in inbox.webhooks)
    assert opened["failing"] == [
        {"condition": "owners: {exists: true}", "actual": [], "items": [], "message": "It has no owners."}
    ]
    assert (closed["id"], closed["status"], closed["reason"]) == (opened["id"], "closed", "fixed")


async def test_what_is_mended_within_the_wait_never_was_a_finding(start, datahub, inbox):
    async with start(rule(more="wait: 1h")) as rig:
        await change(rig, datahub)
        await change(rig, datahub, "bob", then=2 * HOUR)
        assert (rig.findings(), inbox.requests) == ([], [])


@pytest.mark.parametrize(
    ("reason", "happens"),
    [
        ("deleted", lambda datahub: datahub.delete(ORDERS)),
        ("deleted", lambda datahub: datahub.put(ORDERS, "status", {"removed": True})),
        ("out_of_scope", lambda datahub: datahub.put(ORDERS, "globalTags", mcl.tags("scratch"))),
    ],
)
async def test_the_reasons_for_closing(start, datahub, inbox, reason, happens):
    async with start(rule(more="unless: {tags: scratch}")) as rig:
        await change(rig, datahub)
        happens(datahub)
        await rig.follow()
        assert (states(rig), told(inbox), score(rig)) == ([reason], ["opened", "closed"], {})


async def test_a_removed_rule_closes_its_findings_and_a_disabled_one_keeps_them(start, datahub, inbox):
    tagging = rule("[webhook, {add_tag: 'urn:li:tag:x'}]", "on_close: {remove_tag: 'urn:li:tag:x'}\n")
    async with start(tagging) as rig:
        await change(rig, datahub)
        await rig.edit(tagging + "mode: disabled")
        await rig.advance(DAY)
        assert (states(rig), tags_of(datahub)) == (["open"], ["x"])
    async with start() as rig:
        await rig.advance(DAY)
        assert (states(rig), tags_of(datahub), told(inbox)) == (["rule_removed"], [], ["opened", "closed"])


async def test_a_relapse_within_a_day_is_the_same_finding(start, datahub, inbox, jira):
    async with start(rule("[{slack: '#gov'}, {ticket: GOV}]"), settings=jira.settings) as rig:
        await change(rig, datahub)
        [first] = rig.findings()
        await change(rig, datahub, "bob", then=DAY - 60)
        await change(rig, datahub)
        assert [(each.id, each.opened_at, each.status) for each in rig.findings()] == [
            (first.id, first.opened_at, "open")
        ]
        assert (len(first_messages(inbox)), [each.is_open for each in jira.tickets]) == (1, [True])
        await change(rig, datahub, "bob", then=DAY + 60)
        await change(rig, datahub)
        assert (states(rig), len(first_messages(inbox)), len(jira.tickets)) == (["fixed", "open"], 2, 2)


async def test_a_flapping_check_is_one_thread_and_soon_goes_quiet(start, datahub, inbox, clock):
    async with start(CHECKS + "[{slack: '#gov'}, webhook, raise_incident]") as rig:
        for result in ["FAILURE", "SUCCESS"] * 10:
            await rig.feed(check(clock, result))
            await rig.advance(60)
        assert (states(rig), told(inbox)) == (["fixed"], ["opened", "closed"] * 2 + ["opened"])
        await rig.advance(HOUR)
        await rig.follow()
        assert (told(inbox), len(first_messages(inbox))) == (["opened", "closed"] * 3, 1)
    summary = datahub.get(ORDERS, "incidentsSummary")
    assert (len(summary["activeIncidentDetails"]), len(summary["resolvedIncidentDetails"])) == (0, 1)


async def test_until_pairs_on_the_check_and_ignores_an_older_result(start, datahub, inbox, clock):
    async with start(CHECKS + "[webhook]") as rig:
        for name, result, ago in [
            *[("a", "FAILURE", 0), ("b", "FAILURE", 0), ("a", "FAILURE", 0)],
            *[("b", "SUCCESS", 0), ("a", "SUCCESS", DAY), ("c", "SUCCESS", 0), ("c", "FAILURE", DAY)],
        ]:
            await rig.feed(check(clock, result, name=name, ago=ago))
        by_check = {each.changes[0]["assertion"][-1]: each.status for each in rig.findings()}
        assert (by_check, sorted(told(inbox))) == (
            {"a": "open", "b": "closed"},
            ["closed", "opened", "opened"],
        )
        datahub.delete(ORDERS)
        await rig.follow()
        assert sorted(states(rig)) == ["deleted", "fixed"]


async def test_until_closes_whoever_mends_it_and_wherever_that_leaves_the_entity(start, datahub, inbox):
    pipeline = "name: p\nwhen: tag.removed\nwhere: {tags: pii, actor: eve}\nuntil: tag.added\ndo: [webhook]"
    datahub.put(ORDERS, "globalTags", mcl.tags("pii"))
    async with start(pipeline) as rig:
        datahub.put(ORDERS, "globalTags", mcl.tags(), actor="urn:li:corpuser:eve")
        await rig.follow()
        await rig.advance(DAY)
        assert states(rig) == ["open"]
        datahub.put(ORDERS, "globalTags", mcl.tags("pii"), actor="urn:li:corpuser:ann")
        await rig.follow()
        assert (states(rig), told(inbox)) == (["fixed"], ["opened", "closed"])


async def test_an_edit_keeps_the_age_and_repeats_nothing(start, datahub, inbox):
    async with start(rule("[{slack: '#old'}, {webhook: {}, after: 10d}]")) as rig:
        await change(rig, datahub, then=6 * DAY)
        edited = "[log, {slack: {to: '#new', text: Other words}}, {webhook: {}, after: 7d}]"
        await rig.edit(rule(edited, "description: Edited"))
        await rig.advance(DAY - 60)
        assert (len(inbox.slack), told(inbox)) == (1, [])
        await rig.advance(120)
        assert told(inbox) == ["opened"]
        await change(rig, datahub, "bob")
    assert (len(first_messages(inbox)), len(replies_to(inbox, inbox.slack[0]))) == (1, 1)


async def test_no_verdict_outlives_an_edit(start, datahub):
    async with start(rule(more="publish: true")) as rig:
        await change(rig, datahub)
        await rig.edit(rule(must="{description: {exists: true}}", more="publish: true"))
        await rig.run_due()
        assert (states(rig), score(rig)) == (["rule_changed"], {"owned": (1, 0, 0)})
        assert [len(datahub.get(ORDERS, "testResults")[each]) for each in ("passing", "failing")] == [1, 0]
        await rig.edit(rule().replace("PROD", "DEV"))
        await rig.run_due()
        assert (score(rig), datahub.get(ORDERS, "testResults")) == ({}, {"passing": [], "failing": []})


async def test_a_waiver_in_the_file_counts_apart_and_ends_by_itself(start, datahub, inbox, clock):
    clock.now = 1_806_451_200  # 2027-03-31T00:00Z
    async with start(rule(more="waive: {where: {name: 'db.*'}, until: 2027-03-31, reason: Retiring}")) as rig:
        await change(rig, datahub, then=DAY - 60)
        assert (states(rig), told(inbox), score(rig)) == (["waived"], [], {"owned": (0, 0, 1)})
        await rig.advance(61)
        assert (states(rig), told(inbox), score(rig)) == (["open"], ["opened"], {"owned": (0, 1, 0)})
        await rig.advance(DAY)
        assert (states(rig), told(inbox)) == (["open"], ["opened"])


@pytest.mark.parametrize("silence", ["mute", "waiver"])
async def test_a_silence_stops_reminders_but_not_the_closing(start, datahub, inbox, clock, silence):
    def begin(tx):
        if silence == "mute":
            return mutes.add(tx, pipeline="owned", entity=None, seconds=9 * DAY, who="ann")
        return findings.waive(tx, findings.Search(), reason="Later", until=tx.now + 9 * DAY, who="ann")

    async with start(rule("[{webhook: {}, every: 1d}]"), settings={"findings": {"scan_every": "2d"}}) as rig:
        await change(rig, datahub, then=DAY + 5)
        rig.database.write_now(begin)
        await rig.advance(3 * DAY)
        await change(rig, datahub, "bob")
        assert told(inbox) == ["opened", "reminded", "closed"]


async def test_an_opening_under_a_mute_is_told_when_the_mute_ends(start, datahub, inbox):
    async with start(rule()) as rig:
        rig.database.write_now(lambda tx: mutes.add(tx, pipeline="*", entity=None, seconds=HOUR, who="ann"))
        await change(rig, datahub)
        assert (states(rig), told(inbox)) == (["open"], [])
        await rig.advance(HOUR)
        assert told(inbox) == ["opened"]


async def test_a_reminder_is_preceded_by_a_fresh_verdict(start, datahub, inbox):
    async with start(rule("[{webhook: {}, every: 1h}]")) as rig:
        await change(rig, datahub)
        own(datahub, "bob")  # Its event is never read.
        await rig.advance(HOUR)
        assert told(inbox) == ["opened", "closed"]


async def test_the_closing_reaches_the_threads_whoever_owns_the_table_by_then(start, datahub, inbox):
    for name in ("ann", "bob", "eve"):
        datahub.put(
            f"urn:li:corpuser:{name}", "corpUserInfo", {"active": True, "email": f"{name}@example.com"}
        )
        inbox.add_member(f"{name}@example.com")
    own(datahub, "ann", "bob")
    async with start(rule("[{slack: owners}]", must="{tags: reviewed}")) as rig:
        await rig.advance(5)
        own(datahub, "eve")
        datahub.put(ORDERS, "globalTags", mcl.tags("reviewed"))
        await rig.follow()
        await rig.advance(5)
    assert [len(replies_to(inbox, each)) for each in first_messages(inbox)] == [1, 1]


async def test_a_step_that_was_ruled_out_does_not_follow_up_and_one_that_ran_does(start, datahub, inbox):
    steps = "[{webhook: {}, if: not entity.owners}, {slack: '#gov', if: entity.owners}]"
    async with start(rule(steps)) as rig:
        await change(rig, datahub)
        await change(rig, datahub, "bob")
    assert (told(inbox), inbox.slack) == (["opened", "closed"], [])


async def test_held_tickets_keep_no_other_step_waiting_and_go_with_their_findings(start, datahub, jira):
    urns = [mcl.dataset(f"db.t{number}") for number in range(23)]
    for urn in urns:
        own(datahub, urn=urn)
    steps = "[{ticket: GOV}, {add_tag: 'urn:li:tag:x'}]"
    async with start(rule(steps), settings=jira.settings) as rig:
        await rig.advance(60)
        assert all(tags_of(datahub, urn) == ["x"] for urn in urns)
        assert (len(jira.tickets), rig.statuses().count("held")) == (20, 3)
        own(datahub, "bob", urn=rig.entries(statuses=["held"])[0].entity)
        await rig.follow()
        await rig.operate("release")
        await rig.advance(60)
    assert [each.is_open for each in jira.tickets] == [True] * 22


async def test_a_step_that_waits_for_its_hours_is_dropped_if_the_finding_closes(start, datahub, inbox):
    async with start(rule("[{webhook: {}, hours: '22:00-23:00'}]")) as rig:
        await change(rig, datahub)
        await change(rig, datahub, "bob", then=DAY)
        assert (states(rig), inbox.requests) == (["fixed"], [])


async def test_a_rule_whose_write_mends_it_does_not_go_round_for_ever(start, datahub, inbox):
    steps, undo = "[{add_tag: 'urn:li:tag:x'}, webhook]", "on_close: {remove_tag: 'urn:li:tag:x'}"
    async with start(rule(steps, undo, must="{tags: x}")) as rig:
        await rig.run_due()
        await rig.follow()
        assert len(told(inbox)) <= 5


async def test_its_own_incident_opens_no_second_finding(start, datahub, inbox):
    pipeline = "name: p\nwhen: incident.raised\nuntil: incident.resolved\ndo: [raise_incident, webhook]"
    stamp = {"time": 1, "actor": "urn:li:corpuser:ann"}
    status = {"state": "ACTIVE", "lastUpdated": stamp}
    async with start(pipeline) as rig:
        info = {"type": "OPERATIONAL", "entities": [ORDERS], "created": stamp, "status": status}
        datahub.put("urn:li:incident:theirs", "incidentInfo", info)
        await rig.follow()
        assert (states(rig), told(inbox)) == (["open"], ["opened"])


async def test_a_rule_in_dry_run_sends_nothing_and_starts_afresh_when_it_goes_live(start, datahub, inbox):
    async with start(rule(more="mode: dry_run\npublish: true")) as rig:
        await change(rig, datahub)
        assert (states(rig), inbox.requests, datahub.get(ORDERS, "testResults")) == (["open"], [], None)
        await rig.edit(rule())
        await rig.advance(120)
        assert (states(rig), told(inbox)) == (["rule_removed", "open"], ["opened"])
