"""A yes to a part, a no that is taken back, a second person, and one request for one write."""

import pytest

from mcl_actions.errors import InputError
from mcl_actions.store import audit, pruning
from mcl_actions.store.approvals import GATHER_FOR
from tests.rig import mcl
from tests.rig.approvals import (
    ANN,
    ORDERS,
    decide,
    hire_ann,
    outcomes,
    reopen,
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


def columns_asked(rig):
    return [
        [each.request.effects[place]["summary"]["column"] for place in each.included] for each in waiting(rig)
    ]


def columns_told(inbox):
    events = [
        event
        for each in inbox.webhooks
        for event in each.payload["data"].get("events", [each.payload["data"]])
    ]
    return [[change["column"] for change in event["changes"]] for event in events]


def logged(rig, **search):
    entries = rig.database.read_now(lambda tx: audit.page(tx, audit.Search(**search), most=100))
    return [(each.operation, each.act.effects, each.outcome) for each in reversed(entries)]


def prune(rig):
    rig.clock.now += 40 * DAY
    rig.database.write_now(lambda tx: pruning.prune(tx, DAY))


async def test_later_steps_get_what_was_approved_and_the_rest_can_be_reopened(start, datahub, inbox):
    async with start(suggesting(more="webhook")) as rig:
        (asked,) = await suggest(rig, datahub, "a_mail", "b_mail", "c_mail")
        assert decide(rig, [asked], "approved", only=[0, 2]) == "1 request partly approved by olga"
        await rig.run_due()
        assert (tagged_columns(datahub), columns_told(inbox)) == (
            ["a_mail", "c_mail"],
            [["a_mail", "c_mail"]],
        )
        assert rig.statuses() == ["done"]

        assert reopen(rig, asked) == "The request waits again, and the ban is lifted."
        assert [each.request.id for each in waiting(rig)] == [asked.request.id]
        await rig.advance(GATHER_FOR)
        assert "b_mail" in inbox.slack[-1].text and "tag pii on column a_mail" not in inbox.slack[-1].text
        decide(rig, waiting(rig), "approved")
        await rig.advance(GATHER_FOR)
        assert (len(tagged_columns(datahub)), columns_told(inbox)[1:], len(inbox.slack)) == (
            3,
            [["b_mail"]],
            2,
        )
        with pytest.raises(InputError, match="no rejection to take back"):
            reopen(rig, asked)


@on_one_store
async def test_what_was_unticked_is_banned_and_cannot_make_the_rest_lapse(start, datahub, inbox):
    async with start(suggesting(more="webhook")) as rig:
        asked = await suggest(rig, datahub, "a_mail", "b_mail")
        assert "none of its effects" in decide(rig, asked, "approved", only=[])
        set_columns(datahub, "a_mail")
        decide(rig, asked, "approved", only=[0])
        (later,) = await suggest(rig, datahub, "a_mail", "b_mail", "c_mail")
        assert columns_asked(rig) == [["c_mail"]]
        reopen(rig, asked[0])  # Lifting the ban does not add to what was asked meanwhile.
        decide(rig, [later], "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), columns_told(inbox)) == (
            ["a_mail", "c_mail"],
            [["a_mail"], ["c_mail"]],
        )


@on_one_store
@pytest.mark.parametrize(("left", "told"), [([], []), (["a_mail"], [["a_mail"]])])
async def test_a_column_that_went_before_anyone_was_asked_reaches_no_later_step(
    start, datahub, inbox, left, told
):
    async with start(suggesting(more="webhook")) as rig:
        set_columns(datahub, "a_mail", "b_mail")
        for asked in await suggest(rig, datahub, *left):
            decide(rig, [asked], "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), columns_told(inbox)) == (left, told)


@on_one_store
async def test_a_digest_is_approved_in_part_and_reopened(start, datahub, inbox):
    other = mcl.dataset("db.other")
    async with start(suggesting(more="webhook").replace("do:", "digest: {every: 1h}, do:")) as rig:
        await suggest(rig, datahub, "a_mail")
        await suggest(rig, datahub, "b_mail", urn=other)
        await rig.advance(3600)
        (asked,) = waiting(rig)
        decide(rig, [asked], "approved", only=[0])
        await rig.run_due()
        assert logged(rig, entities=["db.other"]) == [
            ("reject", [f"add tag pii on column b_mail ({other})"], "")
        ]
        reopen(rig, asked)
        decide(rig, waiting(rig), "approved")
        await rig.run_due()
        assert (tagged_columns(datahub, other), columns_told(inbox)) == (["b_mail"], [["a_mail"], ["b_mail"]])


@on_one_store
@pytest.mark.parametrize("meanwhile", ["nothing", "a worker's turn", "a retry", "a year"])
async def test_a_rejection_is_taken_back_and_stays_on_record(start, datahub, inbox, meanwhile):
    steps = "{webhook: {}, as: first}, {add_tag: {tag: pii, target: column}, approve: '@ann'}"
    async with start(
        f"{{name: pii, when: column.added, do: [{steps}, log: '{{{{ steps.first.status }}}}']}}"
    ) as rig:
        (asked,) = await suggest(rig, datahub, "email")
        decide(rig, [asked], "rejected")
        if meanwhile != "nothing":
            await rig.run_due()
        if meanwhile == "a retry":
            await rig.operate("retry")
        rig.clock.now += 365 * DAY * (meanwhile == "a year")
        reopen(rig, asked)
        await rig.advance(DAY)
        decide(rig, [asked], "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), len(inbox.webhooks)) == (["email"], 1)
        assert outcomes(rig) == ["rejected by olga", "approved by olga"]
        assert [each.summary for each in rig.effects() if each.status == "done"][-1]["text"] == "200"


async def test_a_ban_is_lifted_and_the_log_is_whole_after_history_is_gone(start, datahub):
    columns = [f"c{number}_mail" for number in range(9)]
    async with start(suggesting()) as rig:
        (asked,) = await suggest(rig, datahub, *columns)
        decide(rig, [asked], "approved", only=range(8))
        await rig.run_due()
        prune(rig)
        texts = [f"add tag pii on column {column}" for column in columns]
        assert rig.entries() == []
        assert logged(rig, pipeline="pii", entities=[ORDERS]) == [
            ("approve", texts[:8], "done"),
            ("reject", texts[8:], ""),
        ]
        assert reopen(rig, asked).startswith("The ban is lifted")
        await suggest(rig, datahub, *columns[:8])
        await suggest(rig, datahub, *columns)
        assert (columns_asked(rig), logged(rig)[-1]) == ([columns[8:]], ("reopen", texts[8:], ""))


@on_one_store
async def test_the_log_keeps_what_came_of_a_yes_apart_from_what_came_of_a_retry(start, inbox):
    async with start("{name: news, when: tag.added, do: [{webhook: {}, approve: '#all'}]}") as rig:
        await rig.feed(tagged(1))
        await rig.advance(GATHER_FOR)
        decide(rig, waiting(rig), "approved")
        inbox.fail(400, times=1)
        await rig.run_due()
        await rig.operate("retry")
        assert [(operation, outcome[:6]) for operation, _, outcome in logged(rig)] == [
            ("approve", "failed"),
            ("retry", "done"),
        ]


async def test_a_new_request_takes_over_the_writes_of_one_that_waits(start, datahub, inbox):
    async with start(suggesting(more="webhook")) as rig:
        (first,) = await suggest(rig, datahub, "a_mail", "b_mail")
        await suggest(rig, datahub, "a_mail")
        _, second = await suggest(rig, datahub, "a_mail", "b_mail")
        assert columns_asked(rig) == [["a_mail"], ["b_mail"]]
        await suggest(rig, datahub, "a_mail")
        await suggest(rig, datahub, "a_mail", "b_mail")
        assert columns_asked(rig) == [["a_mail"], ["b_mail"]]
        assert decide(rig, [second], "approved") == "1 request already replaced"

        decide(rig, [first], "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), columns_told(inbox)) == (["a_mail"], [["a_mail"]])
        assert rig.statuses() == ["done", "skipped", "waiting"]


@on_one_store
@pytest.mark.parametrize(("later_step", "left"), [("", 1), ("webhook", 2)])
async def test_another_pipeline_takes_over_only_if_no_step_would_be_lost(start, datahub, later_step, left):
    pipeline = suggesting(more=later_step)
    async with start(pipeline, pipeline.replace("name: pii", "name: other")) as rig:
        assert len(await suggest(rig, datahub, "email")) == left


@on_one_store
async def test_the_yes_of_whoever_made_the_change_does_not_count(start, datahub, inbox):
    una = "urn:li:corpuser:una"
    datahub.put(una, "corpUserInfo", {"active": True, "email": "una@example.com"})
    inbox.add_member("una@example.com")
    async with start(suggesting("{by: ['@una', '@ann'], second_person: true}")) as rig:
        datahub.put(ORDERS, "schemaMetadata", mcl.schema("id", "email"), actor=una)
        await rig.follow()
        await rig.advance(GATHER_FOR)
        assert [each.to for each in inbox.slack] == [ANN]
        for address in (una, "una@example.com"):
            assert "left for a second person" in decide(rig, waiting(rig), "approved", addresses=[address])
        decide(rig, waiting(rig), "approved", "ann", [ANN])
        await rig.run_due()
        assert (tagged_columns(datahub), outcomes(rig)) == (["email"], ["approved by ann"])


@on_one_store
async def test_after_a_retry_later_steps_wait_for_the_new_yes(start, datahub, inbox):
    async with start(suggesting(more="webhook")) as rig:
        await suggest(rig, datahub, "email")
        await rig.advance(8 * DAY)
        await rig.operate("retry")
        await rig.advance(GATHER_FOR)
        assert (columns_asked(rig), columns_told(inbox)) == ([["email"]], [])
        decide(rig, waiting(rig), "approved")
        await rig.run_due()
        assert (tagged_columns(datahub), columns_told(inbox)) == (["email"], [["email"]])
