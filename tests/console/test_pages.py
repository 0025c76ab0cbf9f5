"""The overview, one execution, and their buttons."""

import html
import re

from mcl_actions.delivery.metrics import Metrics
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.source import Receipt
from mcl_actions.runtime.engine import Engine
from tests.rig import mcl, stories
from tests.rig.console import serving

QUIET = "{name: quiet, when: tag.added, do: [log]}"


def marked(page, tag):
    return [html.unescape(each).strip() for each in re.findall(f"<{tag}>(.*?)</{tag}>", page.html)]


def buttons(page):
    return re.findall(r'name="operation" value="(\w+)"', page.html)


async def test_the_overview_shows_modes_outcomes_and_why_things_fail(tmp_path, inbox):
    dry = "{name: rehearsed, mode: dry_run, when: owner.added, do: [log]}"
    off = "{name: retired, mode: disabled, when: owner.added, do: [log]}"
    async with serving(tmp_path, stories.TO_WEBHOOK, dry, off, inbox=inbox) as console:
        await console.rig.feed(stories.tagged(0))
        await console.rig.advance(25 * 3600)
        await console.rig.feed(*stories.spread(3))
        await console.rig.advance(2 * 3600)
        inbox.fail(400, times=1, body="no such ledger")
        await console.rig.feed(stories.tagged(4))
        inbox.fail(503)
        await console.rig.feed(stories.tagged(5))
        page = await console.get("/")
    assert "audit: 3 done, 0 skipped and 1 failed in 24 hours" in page.html
    assert (
        "<title>10:00 UTC, 3 done</title>" in page.html and "<title>12:00 UTC, 1 failed</title>" in page.html
    )
    assert re.search(r"1 failed audit [^.]*400: no such ledger", page.text)
    assert re.search(r"1 retrying audit [^.]*503", page.text)
    assert "rehearsed dry run" in page.text and "retired disabled" in page.text


async def test_an_execution_shows_before_after_conditions_message_and_each_reply(tmp_path, datahub, inbox):
    pipeline = """
        name: owners
        when: owner.removed
        where: {platform: hive, tags: pii}
        unless: {name: "tmp_*"}
        if: change.owners_left < 2
        do:
          - slack: {to: "#data", text: "{{ change.owner | name }} left"}
    """
    datahub.put(mcl.dataset(), "globalTags", mcl.tags("pii"))
    event = mcl.event("ownership", mcl.ownership("ann", "bo"), mcl.ownership("bo"))
    async with serving(tmp_path, pipeline, datahub=datahub, inbox=inbox) as console:
        inbox.fail(503, times=1)
        (execution,) = await console.rig.feed(event)
        await console.rig.advance(60)
        await console.rig.edit(pipeline.replace("hive", "kafka"))
        datahub.requests.clear()
        page = await console.get(f"/executions/{execution}")
        download = await console.get(f"/executions/{execution}/event")
    assert marked(page, "del") == ['- owner: "urn:li:corpuser:ann"', 'type: "TECHNICAL_OWNER"']
    assert marked(page, "ins") == []
    assert re.search(r"where platform: hive \S+:4 platform is hive , so this holds", page.text)
    assert re.search(r"where tags: pii \S+ passed at delivery", page.text)
    assert re.search(r"unless name: tmp_\* \S+ name is db.orders , so this does not apply", page.text)
    assert re.search(r"if change.owners_left < 2 \S+ it is true", page.text)
    assert re.search(r"slack to #data done ann left .*answered 503.*posted to #data", page.text)
    assert Event.load(download.body).before == event.before
    assert buttons(page) == [] and not any("globalTags" in each.target for each in datahub.requests)


async def test_retry_and_discard_act_on_one_execution(tmp_path, inbox):
    async with serving(tmp_path, stories.TO_WEBHOOK, inbox=inbox) as console:
        inbox.fail(400, times=3)
        first, second, _ = await console.rig.feed(*stories.spread(3))
        assert buttons(await console.get(f"/executions/{first}")) == ["retry", "discard"]
        assert (
            "1 execution will be tried again"
            in (await console.post(f"/executions/{first}", {"operation": "retry"})).text
        )
        await console.post(f"/executions/{second}", {"operation": "discard"})
        await console.rig.run_due()
        again = await console.post(f"/executions/{first}", {"operation": "retry"})
        assert "Nothing was changed" in again.text
        assert (console.rig.statuses(), stories.numbers(inbox)) == (["done", "discarded", "failed"], [0])
        assert (await console.post(f"/executions/{first}", {"operation": "drop"})).status == 400
        assert (await console.post("/executions/none", {"operation": "retry"})).status == 404
        assert (await console.get("/executions/%00")).status == 404


async def test_release_all_takes_what_the_search_showed_and_nothing_newer(tmp_path, datahub):
    pipeline = "{name: marks, when: tag.added, limit: {entities: 1}, do: [deprecate]}"
    for number in range(4):
        datahub.put(mcl.dataset(f"db.t{number}"), "globalTags", mcl.tags())
    async with serving(tmp_path, pipeline, datahub=datahub) as console:
        *early, late = stories.spread(4)
        for event in early:
            await console.rig.feed(event)
        overview = await console.get("/")
        assert overview.text.count("2 held") == 2  # Its reason, and its pipeline's row.
        page = await console.get(overview.links(r"/executions\?pipeline=marks&amp;status=held")[0])
        await console.rig.feed(late)
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.html))
        assert (
            "2 executions released"
            in (await console.post("/executions", form | {"operation": "release"})).text
        )
        await console.rig.run_due()
        assert console.rig.statuses() == ["done", "done", "done", "held"]
        assert (await console.post("/executions", {"operation": "discard", "newest": "99"})).status == 400


async def test_a_mute_skips_until_it_is_lifted(tmp_path):
    async with serving(tmp_path, QUIET) as console:
        assert (await console.post("/mutes", {"for": "1h"})).status == 400
        assert "not a length of time" in (await console.post("/mutes", {"entity": "*", "for": "5"})).text
        page = await console.post("/mutes", {"entity": "db.orders", "for": "2h", "reason": "a migration"})
        assert "ends in 2h Every pipeline on db.orders a migration" in page.text
        await console.rig.feed(stories.tagged(1))
        await console.post("/mutes/lift", {"id": re.search(r'name="id" value="(\d+)"', page.html)[1]})
        await console.rig.feed(stories.tagged(2))
        assert console.rig.statuses() == ["skipped", "done"]


async def test_a_digest_and_its_members_lead_to_each_other(tmp_path):
    async with serving(tmp_path, "{name: daily, when: tag.added, digest: {every: 1d}, do: [log]}") as console:
        members = await console.rig.feed(*stories.spread(22))
        (path,) = (await console.get(f"/executions/{members[0]}")).links("/executions/[0-9a-f-]+")
        digest = await console.get(path)
        assert "22 events in this digest" in digest.text and "in 1d" in digest.text
        listed = await console.get(digest.links(r"/executions\?digest=\d+")[0])
        assert set(listed.links("/executions/[0-9a-f-]+")) == {f"/executions/{each}" for each in members}


async def test_a_dry_run_says_what_it_would_have_done(tmp_path, inbox):
    async with serving(tmp_path, stories.TO_WEBHOOK + "mode: dry_run", inbox=inbox) as console:
        (execution,) = await console.rig.feed(stories.tagged(1))
        page = await console.get(f"/executions/{execution}")
    assert "nothing was sent or written" in page.text and "What it would have done webhook" in page.text


async def keep_undecodable(rig, raw):
    batch, place = rig.engine.new_batch(), {"topic": "changes", "partition": 0, "offset": 7}
    batch.take(Undecodable("it is not Avro"), lambda: Receipt(raw.hex(), 0, place, raw))
    return (await rig.engine.store(batch))[0]


async def test_an_undecodable_message_shows_its_place_and_bytes(tmp_path):
    async with serving(tmp_path, QUIET) as console:
        execution = await keep_undecodable(console.rig, b"\x00\xff<b>")
        page = await console.get(f"/executions/{execution}")
        assert (await console.get(f"/executions/{execution}/event")).body == b"\x00\xff<b>"
        assert "1 failed undecodable it is not Avro" in (await console.get("/")).text
    assert "topic changes, partition 0, offset 7" in page.text and "00 ff 3c 62 3e ..<b>" in page.text
    assert buttons(page) == ["retry", "discard"]


async def test_an_aspect_that_holds_secrets_is_shown_nowhere(tmp_path, inbox):
    pipeline = "{name: all, when: aspect.changed, where: {type: dataHubSecret}, do: [webhook]}"
    values = ({"name": "db", "value": value} for value in ("old-ciphertext", "new-ciphertext"))
    event = mcl.event("dataHubSecretValue", *values, urn="urn:li:dataHubSecret:db")
    async with serving(tmp_path, pipeline, inbox=inbox) as console:
        inbox.fail(400)
        executions = await console.rig.feed(event)
        executions.append(await keep_undecodable(console.rig, b"ciphertext dataHubSecretValue"))
        pages = [await console.get(path) for path in ("/", "/executions", "/executions.csv", "/playground")]
        for execution in executions:
            pages.append(await console.get(f"/executions/{execution}"))
            assert "holds secrets" in pages[-1].text
            assert (await console.get(f"/executions/{execution}/event")).status == 404
            pages.append(await console.post("/playground", {"pipeline": pipeline, "execution": execution}))
            assert pages[-1].status == 400
    assert len(executions) == 2 and not any("ciphertext" in page.html for page in pages)


async def test_work_that_this_worker_leaves_alone_says_how_to_finish_it(tmp_path):
    async with serving(tmp_path, QUIET) as console:
        rig = console.rig
        async with Engine(
            rig.database, rig.engine.program, "file", Metrics(), dry_run=False
        ).running() as other:
            (left,) = await other.take([("line 1", stories.tagged(1))])
        (own,) = await rig.take(stories.tagged(2))
        paths = ("/", f"/executions/{left}", f"/executions/{own}")
        assert ["run --drain" in (await console.get(path)).text for path in paths] == [True, True, False]
