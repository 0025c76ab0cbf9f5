"""Writes stop when people say so, stay undone, and come off again after a bad ingestion run."""

import asyncio
import threading
import time
from functools import partial

import pytest

from mcl_actions.actions.writes.writer import Writer
from mcl_actions.datahub.gms import Gms
from mcl_actions.errors import InputError
from mcl_actions.events.event import Event
from mcl_actions.operations.undo import Selection, Undo
from mcl_actions.sandbox.server import Reply
from mcl_actions.store import mutes, past_writes, pruning
from mcl_actions.store.findings import findings
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.store.states import UNFINISHED
from mcl_actions.workspace.cookbook import copy_cookbook
from mcl_actions.workspace.workspace import load_workspace
from tests.findings.support import DAY, check, first_messages, own, rule, tags_of
from tests.rig import mcl
from tests.rig.harness import running, write_workspace
from tests.rig.stories import put_tables, tagged
from tests.writes.support import TABLE, tags_on

TAGGING = rule("[{add_tag: 'urn:li:tag:x'}]", "on_close: [{remove_tag: 'urn:li:tag:x'}]\n")


@pytest.fixture(autouse=True)
def tag(datahub):
    datahub.put("urn:li:tag:x", "tagProperties", {"name": "x"})


def test_nothing_that_init_makes_writes_to_datahub(tmp_path):
    copy_cookbook(tmp_path)
    pipelines = load_workspace(tmp_path, need_secrets=False).pipelines
    publishing = [each for each in pipelines if each.tracking and each.tracking.publish]
    writing = [
        each for each in pipelines if any(step.connection == "datahub" for step in each.steps)
    ] + publishing
    assert writing
    assert [each.name for each in writing if each.mode == "live"] == []


def mute(rig, seconds=DAY):
    rig.database.write_now(lambda tx: mutes.add(tx, pipeline=None, entity=None, seconds=seconds, who="ann"))


async def until_writes_are_in_hand(rig, datahub):
    """They have been claimed, and have yet to make their first read."""
    datahub.proposals.clear()
    await rig.engine.scheduler.turn()
    while not any(each.status == "running" for each in rig.effects()):
        await rig.engine.scheduler.wait()
        await rig.engine.scheduler.turn()


@pytest.mark.parametrize("more", ["", "digest: {every: 1m}"])
async def test_a_mute_stops_the_writes_that_are_in_hand(start, datahub, more):
    put_tables(datahub, 20)
    async with start(f"name: p\nwhen: tag.added\ndo: [{{add_tag: 'urn:li:tag:x'}}]\n{more}") as rig:
        await rig.take(*(tagged(1, f"t{number}") for number in range(20)))
        if more:
            await rig.run_due()
            rig.clock.now += 60
        await until_writes_are_in_hand(rig, datahub)
        mute(rig, 600)
        await rig.run_due()
        assert datahub.proposals == []
        await rig.advance(601)
        assert len(datahub.proposals) == (20 if more else 0)


@pytest.mark.parametrize("how", ["muted", "disabled"])
async def test_the_writes_of_a_closing_stop_too_and_go_on_later(start, datahub, how):
    urns = put_tables(datahub, 20)
    async with start(TAGGING) as rig:
        await rig.advance(60)
        for urn in urns:
            own(datahub, "ann", urn=urn)
        await rig.take(*(Event(each) for each in datahub.records[-20:]))
        while await rig.engine.monitor.work_due():
            pass
        await until_writes_are_in_hand(rig, datahub)
        if how == "muted":
            mute(rig, 600)
        else:
            may_answer = threading.Event()
            datahub.respond = lambda request: None if may_answer.wait(30) else Reply(504)
            await rig.edit(TAGGING + "mode: disabled")
            may_answer.set()
        await rig.run_due()
        assert datahub.proposals == []
        await rig.edit(TAGGING)
        await rig.advance(601)
    assert not any(tags_of(datahub, urn) for urn in urns)


async def undo(rig):
    ledger = StoredLedger(rig.database)
    writer = Writer(Gms(rig.workspace.settings.datahub), ledger)
    undoing = Undo(writer, rig.database)
    try:
        plan = await undoing.plan(Selection(pipeline="p"))
        return [each.status async for each in undoing.apply(plan, "ann")]
    finally:
        await writer.close()


@pytest.mark.parametrize("keeps_our_marker", [True, False])
async def test_an_undo_does_not_set_off_the_pipeline_that_it_undoes(tmp_path, datahub, keeps_our_marker):
    steps = "[{remove_tag: {tag: legacy, force: true}}, {add_tag: 'urn:li:tag:x'}]"
    pipeline = f"{{name: p, when: {{change: tag.added, tag: 'urn:li:tag:legacy'}}, do: {steps}}}"
    async with running(tmp_path, pipeline, datahub=datahub, clock=time.time) as rig:
        datahub.put(TABLE, "globalTags", mcl.tags("legacy"))
        await rig.follow()
        assert tags_on(datahub) == ["x"]
        assert await undo(rig) == ["undone"] * 2
        for record in () if keeps_our_marker else datahub.records:
            record["systemMetadata"]["properties"] = None
        await rig.follow()
        assert tags_on(datahub) == ["legacy"]

        datahub.put(TABLE, "globalTags", mcl.tags())
        datahub.put(TABLE, "globalTags", mcl.tags("legacy"))
        await rig.follow()
        assert tags_on(datahub) == ["x"]


async def test_two_undos_at_once_undo_once_and_it_is_recorded(start, datahub):
    urns = put_tables(datahub, 5)
    async with start("{name: p, when: tag.added, do: [{add_tag: 'urn:li:tag:x'}]}") as rig:
        await rig.feed(*(tagged(1, f"t{number}") for number in range(5)))
        datahub.delay = 0.05
        first, second = await asyncio.gather(undo(rig), undo(rig))
        assert all("undone" in pair and "failed" not in pair for pair in zip(first, second, strict=True))
        for urn in urns:
            [write] = rig.database.read_now(partial(past_writes.writes_on, entity=urn))
            assert (tags_of(datahub, urn), write.undone_at is not None) == ([], True)
        assert await undo(rig) == []


@pytest.mark.parametrize("until", ["", "until: assertion.passed"])
async def test_a_result_that_is_resent_after_its_history_is_gone_alerts_nobody(
    start, inbox, datahub, clock, until
):
    own(datahub, "ann")
    failure = check(clock, "FAILURE")
    async with start(f"name: p\nwhen: assertion.failed\ndo: [webhook]\n{until}") as rig:
        await rig.feed(failure)
        rig.database.write_now(lambda tx: findings.close(tx, findings.Search(), who="ann"))
        await rig.advance(60)
        told = len(inbox.webhooks)
        for _ in range(3):
            clock.now += 60 * DAY
            rig.database.write_now(lambda tx: pruning.prune(tx, keep=30 * DAY))
            await rig.feed(failure)
        assert (told > 0, len(inbox.webhooks)) == (True, told)
        await rig.feed(check(clock, "FAILURE"))
        assert len(inbox.webhooks) == told + 1


@pytest.mark.slow
async def test_one_bad_ingestion_run_and_its_rerun(tmp_path, datahub, inbox):
    urns = put_tables(datahub, 2000, owners=1)
    pipeline = TAGGING.replace("}]", "}, {slack: '#governance'}]", 1)

    async def ingest(run, *owners):
        for urn in urns:
            datahub.put(urn, "ownership", mcl.ownership(*owners), runId=run)
        await rig.follow()
        await rig.advance(60)

    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox) as rig:
        await rig.run_due()
        await ingest("hive-2027_01_02")
        [summary] = inbox.slack
        assert "2,000 findings to attend to" in summary.text
        assert summary.text.count("ingestion run hive-2027_01_02") == 1
        held = rig.entries(statuses=["held"])
        assert (len(held), all("hive-2027_01_02" in each.reason for each in held)) == (1000, True)

        await ingest("hive-2027_01_03", "ann")
        assert "2,000 findings fixed" in inbox.slack[-1].text
        assert (len(first_messages(inbox)) <= 2, rig.entries(statuses=UNFINISHED)) == (True, [])
    assert not any(tags_of(datahub, urn) for urn in urns)


@pytest.mark.parametrize(
    "slip",
    [
        "when: tag.added\nwhere:",
        "when: tag.added\nif: \"'gold' not in entity.tags\"",
        "when: tag.added\nunless: {description: {exists: false, regex: x}}",
        "must: {owners: true}",
    ],
)
def test_a_slip_that_lets_everything_in_is_an_error_where_it_would_write(tmp_path, slip):
    def load(steps):
        return load_workspace(write_workspace(tmp_path, f"name: p\n{slip}\ndo: {steps}", settings={}))

    assert len(load("[log]").warnings) == 1
    with pytest.raises(InputError, match="a pipeline that writes to DataHub does not run like this"):
        load("[soft_delete]")
