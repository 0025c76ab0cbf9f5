"""A no, or a write that failed, stops the steps after it."""

import time

import pytest

from mcl_actions.store.approvals import GATHER_FOR
from tests.findings.support import DAY, own, rule, tags_of, told
from tests.rig import mcl
from tests.rig.approvals import decide, waiting
from tests.rig.harness import running
from tests.rig.stories import put_tables, tagged
from tests.writes.support import TABLE, define, on_demand, poke, tags_on, terms_on

ASKING = "{add_tag: 'urn:li:tag:pii', approve: {by: '#stewards', expires: 1d}}"
LATER = ("add_tag: 'urn:li:tag:seen'", "webhook: {}", "slack: {to: '#all', text: It is now tagged}")


def announced(inbox):
    return [each.text for each in inbox.slack if each.to == "#all"]


async def reject(rig, datahub):
    decide(rig, waiting(rig), "rejected")


async def expire(rig, datahub):
    rig.clock.now += DAY


async def lapse(rig, datahub):
    datahub.put(TABLE, "status", {"removed": True})
    decide(rig, waiting(rig), "approved")


@pytest.mark.parametrize(
    ("end", "why"), [(reject, "rejected by olga"), (expire, "in time"), (lapse, "lapsed")]
)
async def test_nothing_follows_a_step_that_got_no_yes(start, datahub, inbox, end, why):
    async with start(on_demand("p", ASKING, *LATER, "{log: anyway, always: true}")) as rig:
        poke(datahub, "p")
        await rig.follow()
        await rig.advance(GATHER_FOR)
        await end(rig, datahub)
        await rig.advance(60)
        steps = [each for each in rig.effects() if "approval" not in each.action]
        assert [each.status for each in steps] == ["skipped"] * 4 + ["done"]
        assert all("step 1 (add_tag) was not done" in each.replies[-1]["reply"] for each in steps[1:4])
        [entry] = rig.entries()
        assert (entry.status, why in entry.reason) == ("skipped", True)
    assert (tags_on(datahub), inbox.webhooks, announced(inbox)) == ([], [], [])


async def test_a_retry_asks_again_after_an_expiry_and_then_runs_the_rest(start, datahub, inbox):
    async with start(on_demand("p", ASKING, *LATER)) as rig:
        poke(datahub, "p")
        await rig.follow()
        await rig.advance(DAY + 60)
        await rig.operate("retry", statuses=["skipped"])
        decide(rig, waiting(rig), "approved")
        await rig.advance(60)
        assert rig.statuses() == ["done"]
    assert (tags_on(datahub), len(inbox.webhooks), len(announced(inbox))) == (["pii", "seen"], 1, 1)


async def test_a_write_that_was_rejected_before_stops_the_rest_again(start, datahub, inbox):
    async with start(on_demand("p", ASKING, *LATER)) as rig:
        for _ in range(2):
            poke(datahub, "p")
            await rig.follow()
            decide(rig, waiting(rig), "rejected")
            await rig.advance(60)
        assert rig.statuses() == ["skipped"] * 2
    assert (tags_on(datahub), announced(inbox)) == ([], [])


@pytest.mark.parametrize("late", ["", ", hours: '00:00-23:59'"])
async def test_nothing_follows_a_failed_write_until_a_retry(start, datahub, inbox, late):
    steps = (
        "add_term: Revenue",
        f"{{add_tag: 'urn:li:tag:seen'{late}}}",
        "webhook: {}",
        "{slack: '#all', always: true}",
    )
    async with start(on_demand("p", *steps)) as rig:
        poke(datahub, "p")
        await rig.follow()
        assert [each.status for each in rig.effects()] == ["failed", "skipped", "skipped", "done"]
        assert "step 1 (add_term) was not done" in rig.effects()[2].replies[-1]["reply"]
        assert (rig.statuses(), tags_on(datahub), inbox.webhooks) == (["failed"], [], [])
        define(datahub)
        await rig.operate("retry", statuses=["failed"])
        assert rig.statuses() == ["done"]
    assert (terms_on(datahub), tags_on(datahub), len(inbox.webhooks), len(inbox.slack)) == (
        ["t1"],
        ["seen"],
        1,
        1,
    )


async def test_a_message_waits_for_a_write_that_is_still_being_tried(start, datahub, inbox):
    async with start(on_demand("p", "add_tag: 'urn:li:tag:x'", "webhook: {}")) as rig:
        datahub.fail(503, path="ingestProposal")
        poke(datahub, "p")
        await rig.follow()
        await rig.advance(60)
        assert inbox.webhooks == []
        datahub.recover()
        await rig.advance(120)
    assert (tags_on(datahub), len(inbox.webhooks)) == (["x"], 1)


async def test_a_failed_message_stops_nothing(start, datahub, inbox):
    inbox.fail(400, path="webhook")
    async with start(on_demand("p", "webhook: {}", "add_tag: 'urn:li:tag:x'")) as rig:
        poke(datahub, "p")
        await rig.follow()
        assert (rig.statuses(), tags_on(datahub)) == (["failed"], ["x"])


async def test_a_findings_steps_stop_at_a_failed_write_and_go_on_after_its_retry(start, datahub, inbox):
    own(datahub)
    messages = "{webhook: {}, every: 1d}, {slack: '#all', always: true}"
    steps = f"[{{add_term: Revenue}}, {{add_tag: 'urn:li:tag:x'}}, {messages}]"
    async with start(rule(steps)) as rig:
        await rig.advance(60)
        assert rig.statuses() == ["failed", "skipped", "skipped", "done"]
        assert "step 1 (add_term) was not done" in rig.effects()[1].replies[-1]["reply"]
        await rig.advance(DAY)
        assert (tags_of(datahub), told(inbox), len(inbox.slack)) == ([], [], 1)
        define(datahub)
        await rig.operate("retry", statuses=["failed"])
        await rig.advance(60)
    assert (tags_of(datahub), told(inbox), len(inbox.slack)) == (["x"], ["opened"], 1)


async def test_a_findings_steps_stop_at_a_no_and_its_closing_says_nothing(start, datahub, inbox):
    own(datahub)
    async with start(rule(f"[{ASKING}, webhook]", "on_close: [{slack: '#all'}]")) as rig:
        await rig.advance(60)
        decide(rig, waiting(rig), "rejected")
        await rig.advance(60)
        own(datahub, "ann")
        await rig.follow()
        await rig.advance(60)
        assert rig.statuses() == ["skipped"] * 2
    assert (told(inbox), announced(inbox)) == ([], [])


async def test_a_held_write_that_a_person_discards_stops_the_writes_behind_it(start, datahub):
    tables = [mcl.dataset(f"db.t{number}") for number in range(2)]
    for urn in tables:
        own(datahub, urn=urn)
    steps = "[{add_tag: 'urn:li:tag:x'}, {add_tag: 'urn:li:tag:y'}]"
    async with start(rule(steps, "limit: {entities: 1}")) as rig:
        await rig.advance(60)
        await rig.operate("discard", statuses=["held"])
        await rig.advance(2 * 3600)
    assert sorted(tags_of(datahub, urn) for urn in tables) == [[], ["x", "y"]]


async def test_a_value_that_needed_no_approval_stays_while_its_finding_wants_it(start, datahub):
    own(datahub)
    untag = "on_close: [{remove_tag: 'urn:li:tag:pii'}]"
    described = rule("[{add_tag: 'urn:li:tag:pii'}]", untag, "{description: {exists: true}}", "described")
    async with start(described) as rig:
        await rig.advance(60)
        await rig.edit(described, rule(f"[{ASKING}]", untag))
        await rig.advance(60)
        datahub.put(TABLE, "datasetProperties", {"description": "Orders"})
        await rig.follow()
        await rig.advance(60)
        assert (waiting(rig), tags_on(datahub)) == ([], ["pii"])


@pytest.mark.parametrize("more", ["", "digest: {every: 1m}"])
async def test_a_retry_goes_by_a_cell_that_has_been_corrected(tmp_path, datahub, inbox, command, more):
    define(datahub)
    tables = put_tables(datahub, 2)
    write = "{set_domain: \"{{ lookup('domains', table=entity.name).domain }}\"}"
    pipeline = f"name: p\nwhen: tag.added\n{more}\ndo: [webhook, {write}, {{slack: '#all'}}]"
    files = {"tables/domains.csv": "table,domain\ndb.t0,Sales\ndb.t1,Finnance\n"}
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as rig:
        await rig.feed(tagged(1, "t0"), tagged(1, "t1"))
        await rig.advance(60)
        assert "failed" in rig.statuses()
        (tmp_path / "tables/domains.csv").write_text("table,domain\ndb.t0,Sales\ndb.t1,Finance\n")
        command("executions", "retry", "--all")
        rig.clock.now = time.time()
        await rig.advance(60)
        assert set(rig.statuses()) == {"done"}
        ids = [each.id for each in rig.effects()]
        assert len(ids) == len(set(ids))
    assert [datahub.get(urn, "domains")["domains"] for urn in tables] == [
        ["urn:li:domain:d2"],
        ["urn:li:domain:d1"],
    ]
    assert (len(datahub.proposals), len(inbox.webhooks), len(inbox.slack)) == (
        (2, 1, 1) if more else (2, 2, 2)
    )
