"""A missing file, an old worker, a stale checkout, a rename or an edit does not turn into a false closing."""

import asyncio
import time
from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from mcl_actions.errors import InputError
from mcl_actions.runtime.reloading import Reloader
from mcl_actions.sandbox.jira import Jira
from mcl_actions.store import follow_ups, mutes, past_writes
from mcl_actions.store.findings import findings, rules, scores
from mcl_actions.workspace.workspace import load_workspace
from tests.findings.support import DAY, HOUR, ORDERS, own, rule, score, states, tags_of, told
from tests.rig import mcl, worker
from tests.rig.approvals import decide, waiting
from tests.rig.harness import running, settings_for, write_workspace
from tests.rig.stories import tagged

STEPS = "[{add_tag: 'urn:li:tag:x'}, webhook]"
ON_CLOSE = "on_close: [{remove_tag: 'urn:li:tag:x'}, {add_tag: 'urn:li:tag:certified'}]\n"
OWNED = rule(STEPS, ON_CLOSE)
OTHER = "{name: other, when: tag.removed, do: [log]}"
DESCRIBED = "{description: {exists: true}}"


@pytest.fixture(autouse=True)
def unowned(datahub):
    datahub.put("urn:li:tag:x", "tagProperties", {"name": "x"})
    own(datahub)


@pytest.fixture
def workers(tmp_path, postgres, clock, datahub, inbox):
    """Starts a worker with files of its own, on one PostgreSQL store."""
    options = {"datahub": datahub, "inbox": inbox, "clock": clock}
    options["settings"] = {"state": postgres.emptied_database()}
    return lambda name, *pipelines: running(tmp_path / name, *pipelines, **options)


def waive(rig, days=30):
    until = rig.clock() + days * DAY
    rig.database.write_now(
        lambda tx: findings.waive(tx, findings.Search(), reason="Later", until=until, who="ann")
    )


async def test_a_rule_that_comes_back_within_a_day_was_never_heard_to_be_gone(start, datahub, inbox):
    async with start(OWNED, OTHER) as rig:
        await rig.advance(60)
        await rig.edit(OTHER)
        await rig.advance(23 * HOUR)
        assert any("owned: the rule is missing" in each for each in rig.engine.monitor.problems())
        assert score(rig) == {"owned": (0, 1, 0)}
        await rig.edit(OWNED, OTHER)
        await rig.advance(2 * DAY)
        assert (states(rig), told(inbox), rig.engine.monitor.problems()) == (["open"], ["opened"], [])
    assert len(datahub.proposals) == 1


async def test_a_rule_that_stays_away_closes_after_a_day_and_only_takes_back(start, datahub, inbox):
    async with start(OWNED, OTHER) as rig:
        await rig.advance(60)
        await rig.edit(OTHER)
        await rig.advance(DAY + 60)
        assert (states(rig), told(inbox), tags_of(datahub)) == (["rule_removed"], ["opened", "closed"], [])


async def test_a_yes_that_comes_while_the_rule_is_missing_waits_for_it(start, datahub, inbox):
    asking = rule("[{add_tag: 'urn:li:tag:x', approve: '#stewards'}]")
    async with start(asking, OTHER) as rig:
        await rig.advance(60)
        await rig.edit(OTHER)
        await rig.advance(60)
        decide(rig, waiting(rig), "approved")
        await rig.advance(300)
        assert tags_of(datahub) == []
        await rig.edit(asking, OTHER)
        await rig.advance(120)
    assert (tags_of(datahub), len(inbox.slack)) == (["x"], 1)


async def test_files_that_are_away_for_a_moment_or_all_gone_are_no_edit(tmp_path):
    reloader = Reloader(
        load_workspace(write_workspace(tmp_path, OTHER, rule("[log]"), settings=settings_for()))
    )
    loaded = []

    async def check(times):
        async def load(program):
            loaded.append([each.name for each in program.pipelines])

        for _ in range(times):
            await reloader.check(
                SimpleNamespace(engine=SimpleNamespace(load=load), follow_pipelines=lambda: None)
            )

    first, second = sorted((tmp_path / "pipelines").iterdir())
    second.rename(tmp_path / "away")
    await check(4)  # Two seconds.
    (tmp_path / "away").rename(second)
    await check(10)
    first.unlink()
    second.unlink()
    await check(14)
    assert (loaded, "old pipelines run" in reloader.mistake) == ([], True)
    first.write_text(OTHER)
    await check(14)
    assert (loaded, reloader.mistake) == ([["other"]], None)


@pytest.mark.parametrize(
    "old_files", [[OTHER], [OTHER, rule(STEPS, must="{name: db.*}")]], ids=["added", "edited"]
)
async def test_an_old_worker_that_restarts_during_a_deploy_changes_no_rule(
    workers, datahub, inbox, old_files
):
    async with AsyncExitStack() as first_life:
        await first_life.enter_async_context(workers("old", *old_files))
        async with workers("new", OWNED, OTHER) as new:
            await new.advance(10)
            await first_life.aclose()
            async with workers("old", *old_files) as old:
                for _ in range(20):
                    await new.advance(10, beside=[old])
            await new.advance(2 * DAY)
            assert (states(new), told(inbox), tags_of(datahub)) == (["open"], ["opened"], ["x"])


async def test_a_rollback_takes_effect_once_the_newer_workers_are_gone(workers, datahub, inbox):
    passing = rule(STEPS, ON_CLOSE, must="{name: db.*}")
    async with workers("old", passing) as old:
        async with workers("new", OWNED) as new:
            await new.advance(20, beside=[old])
            assert states(old) == ["open"]
        await old.advance(60)
        assert (states(old), tags_of(datahub)) == (["rule_changed"], [])


@pytest.mark.parametrize("arguments", [["scan"], ["run", "--drain"]], ids=" ".join)
async def test_a_command_from_a_stale_checkout_changes_no_rule_under_a_worker(
    tmp_path, state, datahub, inbox, arguments
):
    options = {"datahub": datahub, "inbox": inbox}
    async with running(tmp_path, OWNED, **options, settings={"state": state}, clock=time.time) as rig:
        await rig.run_due()
        stale = rule("[log]", must="{name: db.*}")
        write_workspace(tmp_path / "stale", stale, settings=settings_for(**options, state=state))
        place = ["-w", tmp_path / "stale"] if arguments == ["scan"] else [tmp_path / "stale"]
        before = rig.engine.monitor.registry.rules[0].version
        rig.database.write_now(
            partial(follow_ups.wake, finding_ids=[rig.findings()[0].id])
        )  # So that there is something to drain.
        done = await asyncio.to_thread(worker.command, *arguments, *place)
        assert ("a running worker has other files" in done.stderr) == (arguments == ["scan"])
        assert [each.version for each in rig.database.read_now(lambda tx: rules.load(tx, "live"))] == [before]
        await rig.run_due()
        assert (states(rig), told(inbox)) == (["open"], ["opened"])


@pytest.mark.parametrize(
    "renamed",
    [
        lambda text: text.replace("name: owned", "name: has-owner\ndescription: New words"),
        lambda text: text.replace("name: owned", "name: has-owner\nformerly: owned\nseverity: minor"),
    ],
    ids=["only the name", "formerly"],
)
async def test_a_renamed_rule_keeps_its_findings_waivers_tickets_incidents_and_score(
    start, datahub, inbox, renamed
):
    waived = mcl.dataset("db.waived")
    steps = "[{add_tag: 'urn:li:tag:x'}, webhook, {ticket: GOV}, raise_incident, {slack: '#all'}]"
    text = rule(steps, "on_close: [{remove_tag: 'urn:li:tag:x'}]\npublish: true\n")
    with Jira() as jira:
        async with start(text, settings={"connections": {"jira": {"jira": jira.connection}}}) as rig:
            own(datahub, urn=waived)
            await rig.follow()
            await rig.advance(60)
            until = rig.clock() + 30 * DAY
            search = findings.Search(entity=waived)
            rig.database.write_now(
                lambda tx: findings.waive(tx, search, reason="Later", until=until, who="ann")
            )
            await rig.advance(2 * DAY)

            def all_that_is_kept():
                [trend] = rig.database.read_now(lambda tx: scores.score(tx, since=0))
                kept = [(each.id, each.status, each.opened_at) for each in rig.findings()]
                return kept, trend.trend, len(inbox.deliveries), len(jira.tickets), tags_of(datahub)

            before = all_that_is_kept()
            await rig.edit(renamed(text))
            await rig.advance(60)
            assert all_that_is_kept() == before
            assert {each.pipeline for each in rig.findings()} == score(rig).keys() == {"has-owner"}
            assert rig.entries(pipeline="owned") == []

            own(datahub, "ann")
            await rig.follow()
            await rig.advance(60)
            assert (told(inbox)[-1], tags_of(datahub), rig.engine.monitor.problems()) == ("closed", [], [])
        assert [each.is_open for each in jira.tickets if "orders" in each.title] == [False]
    incidents = {each.urn for each in datahub.proposals if each.aspect == "incidentInfo"}
    assert sorted(datahub.get(urn, "incidentInfo")["status"]["state"] for urn in incidents) == [
        "ACTIVE",
        "RESOLVED",
    ]
    results = datahub.get(ORDERS, "testResults")
    assert (len(results["passing"]), results["failing"]) == (1, [])


async def test_a_renamed_pipeline_keeps_its_repeats_its_waiting_work_its_mute_and_its_writes(
    start, datahub, inbox
):
    body = "when: tag.added\nonce_per: 1d\nwait: 1m\ndo: [webhook, {add_tag: 'urn:li:tag:x'}]"
    async with start(f"name: old\n{body}") as rig:
        await rig.feed(tagged(1))
        await rig.advance(60)
        await rig.feed(tagged(2))
        rig.database.write_now(
            lambda tx: mutes.add(tx, pipeline="old", entity="db.quiet", seconds=DAY, who="ann")
        )
        await rig.edit(f"name: new\nformerly: old\n{body}")
        own(datahub, urn=mcl.dataset("db.quiet"))
        await rig.feed(tagged(1), tagged(3, "quiet"))
        await rig.advance(120)
        assert [each.reason for each in rig.entries(pipeline="new")] == [
            None,
            None,
            "a repeat within `once_per`",
            "muted",
        ]
        assert [
            each.entry.pipeline
            for each in rig.database.read_now(lambda tx: past_writes.writes_on(tx, ORDERS))
        ] == ["new"]

        await rig.edit(f"name: new\n{body}", f"name: old\n{body}")
        await rig.feed(tagged(4))
        await rig.advance(120)
        assert (rig.statuses(pipeline="new")[-1], rig.statuses(pipeline="old")) == ("done", ["done"])


async def test_a_rename_in_a_rolling_deploy_tells_nobody_twice(workers, inbox):
    async with AsyncExitStack() as first_life:
        old = await first_life.enter_async_context(workers("old", OWNED))
        await old.advance(10)
        async with workers("new", OWNED.replace("name: owned", "name: has-owner")) as new:
            await new.advance(20, beside=[old])
            await first_life.aclose()
            await new.advance(20)
            async with workers("old", OWNED) as restarted:
                await new.advance(20, beside=[restarted])
            await new.advance(2 * DAY)
            assert ([each.pipeline for each in new.findings()], told(inbox)) == (["has-owner"], ["opened"])


def test_a_former_name_that_is_still_in_use_is_refused(tmp_path):
    write_workspace(tmp_path, OTHER, rule("[log]", "formerly: other"), settings=settings_for())
    with pytest.raises(InputError, match=r"pipeline-1.yaml:5.*'other' is still the name of a pipeline"):
        load_workspace(tmp_path)


@pytest.mark.parametrize(
    "edit", [("{owners: {exists: true}}", "{name: db.*}"), ("PROD", "DEV")], ids=["must", "where"]
)
async def test_a_closing_that_an_edit_caused_says_so_and_only_takes_back(start, datahub, inbox, edit):
    text = rule("[{add_tag: 'urn:li:tag:x'}, {slack: '#all'}]", ON_CLOSE)
    async with start(text) as rig:
        await rig.advance(60)
        await rig.edit(text.replace(*edit))
        await rig.advance(60)
        assert (states(rig), tags_of(datahub)) == (["rule_changed"], [])
    assert "the rule was changed" in inbox.slack[-1].text
    assert not any("fixed" in each.text for each in inbox.slack)


async def test_a_mending_is_still_fixed_after_an_edit_to_the_steps(start, datahub):
    async with start(OWNED) as rig:
        await rig.advance(60)
        own(datahub, "ann")
        await rig.edit(OWNED.replace("webhook", "webhook, log"))
        await rig.advance(60)
        assert (states(rig), tags_of(datahub)) == (["fixed"], ["certified"])


@pytest.mark.parametrize(
    ("must", "status"), [(DESCRIBED, "open"), ("{owners: {exists: true}, name: db.*}", "waived")]
)
async def test_a_waiver_covers_only_what_failed_when_it_was_given(start, must, status):
    async with start(rule()) as rig:
        await rig.advance(60)
        waive(rig)
        await rig.edit(rule(must=must))
        await rig.advance(60)
        assert states(rig) == [status]


async def test_past_days_scores_keep_a_rule_that_has_gone(start):
    async with start(rule(), rule(must="{name: db.*}", name="named")) as rig:
        await rig.advance(60)
        first_day = int(rig.clock() // DAY) * DAY
        await rig.advance(DAY)
        await rig.edit(rule(must="{name: db.*}", name="named"))
        await rig.advance(3 * DAY)
        rows = rig.database.read_now(lambda tx: scores.score(tx, since=0))
        assert sorted(tuple(row.trend[first_day]) for row in rows) == [(0, 1, 0), (1, 0, 0)]
