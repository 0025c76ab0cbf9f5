"""A step that waits for a person's yes, and each race around that yes."""

import asyncio
import threading

import pytest

from mcl_actions.store import audit, history, pruning
from mcl_actions.store.approvals import GATHER_FOR
from tests.rig import mcl
from tests.rig.approvals import (
    ANN,
    ORDERS,
    decide,
    hire_ann,
    outcomes,
    set_columns,
    suggest,
    suggesting,
    tagged_columns,
    waiting,
)
from tests.rig.stories import tagged

on_one_store = pytest.mark.parametrize("state", ["sqlite"], indirect=True)
DAY = 86400


@pytest.fixture(autouse=True)
def catalogue(datahub):
    hire_ann(datahub)
    set_columns(datahub)


def logged(rig, asked):
    entries = rig.database.read_now(lambda tx: audit.entries_on(tx, asked.execution_id))
    return [(each.who, each.operation) for each in entries]


async def test_nothing_is_written_until_a_yes_and_later_steps_wait_for_the_answer(start, datahub, inbox):
    async with start(suggesting(more="webhook"), settings={"console": {"url": "https://gov.test/"}}) as rig:
        (asked,) = await suggest(rig, datahub, "email")
        assert (tagged_columns(datahub), inbox.webhooks) == ([], [])
        assert [(each.status, each.reason) for each in rig.entries()] == [
            ("waiting", "waiting for approval by Ann Archer")
        ]
        (message,) = inbox.slack
        assert message.to == ANN
        assert "add tag pii on column email" in message.text
        assert "<https://gov.test/approvals?message=" in message.text
        assert "actions" not in [block["type"] for block in message.payload["blocks"]]

        assert decide(rig, [asked], "approved") == "1 request approved by olga"
        await rig.run_due()
        assert (tagged_columns(datahub), len(inbox.webhooks), rig.statuses()) == (["email"], 1, ["done"])
        (entry,) = rig.database.read_now(lambda tx: audit.entries_on(tx, asked.execution_id))
        assert (entry.who, entry.operation, entry.outcome) == ("olga", "approve", "done")
        assert (entry.act.entity, entry.act.effects) == (ORDERS, ["add tag pii on column email"])


async def test_a_waiting_request_holds_up_no_later_change_to_its_entity(start, datahub):
    async with start(suggesting()) as rig:
        await suggest(rig, datahub, "email")
        _, second = await suggest(rig, datahub, "email", "work_mail")
        decide(rig, [second], "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), rig.statuses()) == (["work_mail"], ["waiting", "done"])


async def test_of_two_people_who_decide_at_once_one_counts_and_the_other_is_told(start, datahub):
    async with start(suggesting()) as rig:
        asked = await suggest(rig, datahub, "email")
        together = threading.Barrier(2)

        def answer(verdict, who):
            together.wait()
            return decide(rig, asked, verdict, who)

        told = await asyncio.gather(
            asyncio.to_thread(answer, "approved", "ann"), asyncio.to_thread(answer, "rejected", "bob")
        )
        await rig.run_due()
        (outcome,) = outcomes(rig)
        assert sorted(told) == sorted([f"1 request {outcome}", f"1 request already {outcome}"])
        assert (logged(rig, asked[0]), tagged_columns(datahub)) in (
            ([("ann", "approve")], ["email"]),
            ([("bob", "reject")], []),
        )


@pytest.mark.parametrize("worker_was_up", [True, False])
async def test_a_yes_after_expiry_does_not_count(start, datahub, clock, worker_was_up):
    async with start(suggesting("{by: '@ann', expires: 2d}")) as rig:
        asked = await suggest(rig, datahub, "email")
        await rig.advance(2 * DAY - 60)
        assert waiting(rig)
        clock.now += 60
        if worker_was_up:
            await rig.run_due()
        assert decide(rig, asked, "approved") == "1 request already expired"
        await rig.run_due()
        assert [(each.status, each.reason) for each in rig.entries()] == [
            ("skipped", "nobody approved it in time")
        ]
        assert (tagged_columns(datahub), logged(rig, asked[0])) == ([], [])


async def test_a_yes_in_time_counts_though_the_worker_comes_back_after_expiry(start, datahub, clock):
    async with start(suggesting()) as rig:
        decide(rig, await suggest(rig, datahub, "email"), "approved")
    clock.now += 30 * DAY
    async with start(suggesting()) as rig:
        await rig.run_due()
        assert tagged_columns(datahub) == ["email"]


async def test_a_yes_that_comes_while_the_request_is_being_planned_again_is_not_slept_through(start, datahub):
    disabled = suggesting().replace("name: pii", "name: pii, mode: disabled")
    async with start(suggesting()) as rig:
        asked = await suggest(rig, datahub, "email")
        await rig.edit(disabled)
        await rig.edit(suggesting())
        await rig.turn_until(lambda: rig.engine.scheduler.decisions)  # It has decided to park again.
        decide(rig, asked, "approved")
        await rig.run_due()
        assert tagged_columns(datahub) == ["email"]


def retyped(datahub):
    schema = mcl.schema("id", "email")
    schema["fields"][1]["nativeDataType"] = "BOOLEAN"
    datahub.put(ORDERS, "schemaMetadata", schema)


CHANGES = {
    "column dropped": set_columns,
    "column retyped": retyped,
    "soft-deleted": lambda datahub: datahub.put(ORDERS, "status", {"removed": True}),
    "deleted": lambda datahub: datahub.delete(ORDERS),
    "out of scope": lambda datahub: datahub.put(ORDERS, "globalTags", mcl.tags("public")),
}


@pytest.mark.parametrize(
    ("state", "change"),
    [("postgresql", "column dropped"), *(("sqlite", it) for it in CHANGES)],
    indirect=["state"],
)
async def test_a_yes_after_the_table_changed_lapses_and_the_approver_is_told(start, datahub, inbox, change):
    async with start(suggesting().replace("do:", "unless: {tags: public}, do:")) as rig:
        asked = await suggest(rig, datahub, "email")
        CHANGES[change](datahub)
        decide(rig, asked, "approved")
        await rig.advance(GATHER_FOR)
        (entry,) = rig.entries()
        assert (entry.status, outcomes(rig)) == ("skipped", ["lapsed after olga approved"])
        assert entry.reason.startswith("the approval lapsed")
        assert tagged_columns(datahub) == []
        assert [(each.to, "an approval lapsed" in each.text) for each in inbox.slack] == [
            (ANN, False),
            (ANN, True),
        ]


@on_one_store
async def test_a_yes_lapses_once_the_change_that_led_to_it_is_undone(start, datahub):
    async with start(suggesting().replace("{tag: pii, target: column}", "contains-pii")) as rig:
        asked = await suggest(rig, datahub, "email")
        set_columns(datahub)
        decide(rig, asked, "approved")
        await rig.run_due()
        assert (outcomes(rig), datahub.get(ORDERS, "globalTags")) == (["lapsed after olga approved"], None)


@on_one_store
async def test_changes_elsewhere_and_the_passing_of_time_leave_an_approval_good(start, datahub):
    step = "{set_description: 'Seen {{ now.isoformat() }}', approve: '@ann'}"
    async with start(f"{{name: pii, when: {{change: column.added, column: email}}, do: [{step}]}}") as rig:
        (asked,) = await suggest(rig, datahub, "email")
        await suggest(rig, datahub, "email", "total")
        datahub.put(ORDERS, "ownership", mcl.ownership("bob"))
        await rig.advance(DAY)
        decide(rig, [asked], "approved")
        await rig.run_due()
        assert (
            datahub.get(ORDERS, "editableDatasetProperties")["description"]
            == asked.request.effects[0]["after"]
        )


@on_one_store
@pytest.mark.parametrize("changed", ["value", "place"])
async def test_only_the_value_that_was_shown_replaces_the_value_that_was_shown(start, datahub, changed):
    step = "{set_description: {description: 'Ask {{ entity.owners[0] }}', force: true}, approve: '@ann'}"
    datahub.put(ORDERS, "ownership", mcl.ownership("ann"))
    datahub.put(ORDERS, "editableDatasetProperties", {"description": "Old"})
    async with start(f"{{name: pii, when: column.added, do: [{step}]}}") as rig:
        (asked,) = await suggest(rig, datahub, "email")
        assert (
            asked.request.effects[0]["text"]
            == 'set description to "Ask urn:li:corpuser:ann" in place of "Old"'
        )
        if changed == "value":
            datahub.put(ORDERS, "ownership", mcl.ownership("bob"))
        else:
            datahub.put(ORDERS, "editableDatasetProperties", {"description": "Old, and much improved"})
        decide(rig, [asked], "approved")
        await rig.run_due()
        assert datahub.get(ORDERS, "editableDatasetProperties")["description"].startswith("Old")
        assert outcomes(rig) == ["lapsed after olga approved"]


async def test_a_rejected_write_is_never_proposed_again_for_that_place(start, datahub, clock):
    respelt = suggesting().replace("name: pii", "name: other").replace("tag: pii", "tag: 'urn:li:tag:pii'")
    async with start(suggesting()) as rig:
        decide(rig, await suggest(rig, datahub, "email"), "rejected")
        await rig.run_due()
        assert [each.reason for each in rig.entries()] == ["the request was rejected by olga"]
        await rig.operate("retry")
        assert [each.reason for each in rig.entries()] == ["olga rejected it before"]
        clock.now += 400 * DAY
        assert rig.database.write_now(lambda tx: pruning.prune(tx, DAY)) == 1

        await rig.edit(respelt)
        await suggest(rig, datahub)
        (asked,) = await suggest(rig, datahub, "[version=2.0].[type=string].email", "work_mail")
        assert [each["summary"]["column"] for each in asked.request.effects] == ["work_mail"]
        assert len(await suggest(rig, datahub, "email", urn=mcl.dataset("db.other"))) == 2
        decide(rig, [asked], "approved")
        await rig.run_due()
        assert tagged_columns(datahub) == ["work_mail"]


@on_one_store
async def test_nobody_is_asked_about_a_write_that_would_not_be_made(start, datahub, inbox):
    steps = ("add_tag: pii", "set_description: New", "add_term: Unknown")
    do = ", ".join(f"{{{step}, approve: '@ann'}}" for step in steps)
    datahub.put(ORDERS, "globalTags", mcl.tags("pii"))
    datahub.put(ORDERS, "editableDatasetProperties", {"description": "A person's"})
    async with start(f"{{name: pii, when: column.added, do: [{do}]}}") as rig:
        assert (await suggest(rig, datahub, "email"), inbox.slack) == ([], [])
        assert [(each.status, each.replies[-1]["reply"][:27]) for each in rig.effects()] == [
            ("skipped", "it is already so"),
            ("skipped", "the value that is there was"),
            ("failed", "DataHub has no glossaryTerm"),
        ]


@pytest.mark.parametrize("fault", ["outage", "no such person"])
async def test_an_operator_decides_though_no_approver_could_be_told(start, datahub, inbox, fault):
    inbox.fail(503) if fault == "outage" else inbox.channel_errors.update({ANN: "user_not_found"})
    async with start(suggesting()) as rig:
        decide(rig, await suggest(rig, datahub, "email"), "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), rig.statuses()) == (["email"], ["done"])
        inbox.recover()
        await rig.advance(600)
        assert inbox.slack == []


async def test_a_discarded_request_is_withdrawn_and_a_retry_asks_again(start, datahub, inbox):
    async with start(suggesting()) as rig:
        asked = await suggest(rig, datahub, "email")
        await rig.operate("discard")
        assert decide(rig, asked, "approved") == "1 request already withdrawn"
        await rig.operate("retry")
        await rig.advance(GATHER_FOR)
        assert len(inbox.slack) == 2
        decide(rig, waiting(rig), "approved")
        await rig.run_due()
        assert tagged_columns(datahub) == ["email"]


@on_one_store
async def test_any_step_can_be_approved_and_always_goes_on_after_a_no(start, inbox):
    steps = "{slack: '#all', approve: '#all'}, {webhook: {}, approve: '#all', as: hook, always: true}"
    steps += ", {log: '{{ steps.hook.status }}', always: true}"
    async with start(f"{{name: news, when: tag.added, do: [{steps}]}}") as rig:
        await rig.feed(tagged(1))
        for verdict in ("rejected", "approved"):
            await rig.advance(GATHER_FOR)
            assert inbox.webhooks == []
            decide(rig, waiting(rig), verdict)
        await rig.run_due()
        assert [each.text.startswith("*Approval needed*") for each in inbox.slack] == [True, True]
        assert [(each.action, each.status) for each in rig.effects() if "approval" not in each.action] == [
            ("slack", "skipped"),
            ("webhook", "done"),
            ("log", "done"),
        ]


@on_one_store
@pytest.mark.parametrize(("verdict", "calls"), [("approved", 1), ("rejected", 0)])
async def test_a_later_step_can_depend_on_the_yes(start, datahub, inbox, verdict, calls):
    routed = "{by: platform, map: {hive: '@ann'}}, as: tagged"
    async with start(suggesting(routed, "{webhook: {}, if: steps.tagged is defined}")) as rig:
        decide(rig, await suggest(rig, datahub, "email"), verdict, addresses=[ANN])
        await rig.run_due()
        assert len(inbox.webhooks) == calls


@on_one_store
async def test_an_incoming_webhook_mentions_the_approver_and_links_to_the_console(start, datahub, inbox):
    hook = {"token": None, "webhook_url": inbox.slack_webhook_url, "app_token": inbox.slack_app_token}
    async with start(suggesting(), settings={"connections": {"slack": {"slack": hook}}}) as rig:
        await suggest(rig, datahub, "email")
        (message,) = inbox.slack
        assert f"<@{ANN}>" in message.text and "|Approve or reject in the console>" in message.text


@on_one_store
async def test_an_approved_write_that_the_limit_holds_is_checked_again_on_release(start, datahub):
    tables = [mcl.dataset(f"db.t{number}") for number in range(3)]
    async with start(suggesting().replace("do:", "limit: {entities: 1, per: 1h}, do:")) as rig:
        for table in tables:
            decide(rig, await suggest(rig, datahub, "email", urn=table), "approved")
            await rig.run_due()
        assert rig.statuses() == ["done", "held", "held"]
        datahub.put(tables[1], "status", {"removed": True})
        await rig.operate("release")
        assert [tagged_columns(datahub, table) for table in tables] == [["email"], [], ["email"]]


@on_one_store
async def test_a_propagated_copy_is_approved_where_it_lands(start, datahub):
    report = mcl.dataset("db.report")
    datahub.put(report, "upstreamLineage", mcl.upstreams(ORDERS))
    step = "{propagate: {}, approve: '@ann'}"
    async with start(f"{{name: spread, when: [tag.added, tag.removed], do: [{step}]}}") as rig:
        for names, text in ((["pii"], "add tag urn:li:tag:pii"), ([], "remove tag urn:li:tag:pii")):
            datahub.put(ORDERS, "globalTags", mcl.tags(*names))
            await rig.follow()
            (asked,) = waiting(rig)
            assert [(each["entity"], each["text"]) for each in asked.request.effects] == [(report, text)]
            decide(rig, [asked], "approved")
            await rig.run_due()
            assert len(datahub.get(report, "globalTags")["tags"]) == len(names)


@on_one_store
async def test_a_digest_is_one_request(start, datahub):
    other = mcl.dataset("db.other")
    async with start(suggesting().replace("do:", "digest: {every: 1h}, do:")) as rig:
        await suggest(rig, datahub, "email")
        await suggest(rig, datahub, "email", urn=other)
        await rig.advance(3600)
        (asked,) = waiting(rig)
        decide(rig, [asked], "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), tagged_columns(datahub, other)) == (["email"], ["email"])
        assert rig.statuses() == ["done"] * 3


@on_one_store
async def test_a_dry_run_asks_nobody(start, datahub, inbox):
    async with start(suggesting().replace("do:", "mode: dry_run, do:")) as rig:
        assert (await suggest(rig, datahub, "email"), inbox.slack) == ([], [])
        assert [each.summary for each in rig.effects()] == [{"tag": "pii", "column": "email"}]


@pytest.mark.parametrize("scope", ["file", "backfill pii"])
async def test_the_live_worker_carries_out_what_a_finished_run_asked_for(start, datahub, scope):
    async with start(suggesting(), scope=scope) as rig:
        asked = await suggest(rig, datahub, "email")
    async with start(suggesting()) as rig:
        decide(rig, asked, "approved")
        await rig.engine.adopt_parked()
        await rig.run_due()
        assert tagged_columns(datahub) == ["email"]
        assert rig.database.read_now(history.backlog) == []
