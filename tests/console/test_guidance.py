"""The console tells the truth about what is wrong, and leads to what mends it."""

import re
from types import SimpleNamespace

import pytest

from mcl_actions.sandbox.server import Reply
from tests.rig import mcl, stories
from tests.rig.console import serving

QUIET = "{name: quiet, when: tag.added, do: [log]}"
CHART = "urn:li:chart:(looker,4711)"


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    return {} if request.param == "sqlite" else {"state": request.getfixturevalue("postgres").new_database()}


async def test_failures_that_are_retried_until_done_count_as_done(tmp_path, inbox):
    async with serving(tmp_path, stories.TO_WEBHOOK, inbox=inbox) as console:
        inbox.fail(400, times=5)
        await console.rig.feed(*stories.spread(4))
        for _ in range(2):
            await console.rig.advance(3600)
            await console.rig.operate("retry", statuses=["failed"])
        assert re.search("All is well .* 4 done 0 skipped 0 failed", (await console.get("/")).text)


async def test_mixed_failures_show_each_reason_and_a_page_of_html_its_title(tmp_path, inbox):
    proxy = "<html><head><title>400 Bad &amp; Gateway</title></head><body><hr>nginx</body></html>"
    async with serving(tmp_path, stories.TO_WEBHOOK, inbox=inbox) as console:
        inbox.fail(400, times=2, body=proxy)
        inbox.fail(422, times=1, body="<!DOCTYPE html><style>p {color: red}</style><p>No such ledger</p>")
        await console.rig.feed(*stories.spread(3))
        page = await console.get("/")
    assert re.search(r"2 \S [^:]+400: 400 Bad & Gateway 1 \S [^:]+422: No such ledger Review", page.text)


async def test_a_notice_shows_once_and_an_empty_list_says_what_is_so(tmp_path, inbox, store):
    async with serving(tmp_path, stories.TO_WEBHOOK, inbox=inbox, settings=store) as console:
        inbox.fail(400, times=52)
        await console.rig.feed(*stories.spread(52))
        page = await console.get("/executions", status="failed")
        assert "Retry all 52" in page.text and "Discard all 52" in page.text
        form = {"status": "failed", "newest": "52", "operation": "retry"}
        target = (await console.post("/executions", form, allow_redirects=False)).headers["Location"]
        assert ["52 executions will be" in (await console.get(target)).text for _ in "12"] == [True, False]
        assert "Nothing is held." in (await console.get("/executions", status="held")).text


async def test_a_mute_that_would_cover_nothing_comes_back_as_a_choice(tmp_path, store):
    async with serving(tmp_path, QUIET, settings=store) as console:
        await console.rig.feed(stories.tagged(1))
        misspelt = await console.post("/mutes", {"pipeline": "qiuet", "for": "2h", "reason": "a move"})
        assert "did you mean 'quiet'?" in misspelt.text and 'value="a move"' in misspelt.html
        part = await console.post("/mutes", {"entity": "orders", "for": "2h"})
        assert re.findall(r'name="meant" value="(.*?)"', part.html) == ["db.orders", "*orders*"]
        bad = await console.post("/mutes", {"entity": "db.orders", "for": "soon"})
        assert bad.status == 400 and 'value="db.orders"' in bad.html and 'value="soon"' in bad.html
        assert "Nothing is muted" in (await console.get("/")).text

        page = await console.post("/mutes", {"entity": "orders", "meant": "db.orders", "for": "2h"})
        assert "quiet live partly muted" in page.text
        for period in ("2h", "1h"):
            page = await console.post("/mutes", {"pipeline": "quiet", "for": period})
        assert re.findall(r"ends in (\w+) quiet on", page.text) == ["2h"] and "quiet muted" in page.text
        assert "check its spelling" in (await console.post("/mutes", {"entity": "db.new", "for": "1h"})).text
        insisted = await console.post("/mutes", {"pipeline": "next", "for": "1h", "anyway": "yes"})
        assert "next on every entity" in insisted.text


async def test_a_mended_pipeline_is_offered_and_repeats_no_step_that_was_done(tmp_path, inbox, store):
    pipeline = "{name: alert, when: tag.added, do: [webhook, slack: '#gone']}"
    inbox.channel_errors["#gone"] = "channel_not_found"
    async with serving(tmp_path, pipeline, inbox=inbox, settings=store) as console:
        (execution,) = await console.rig.feed(stories.tagged(1))
        path = f"/executions/{execution}"
        assert "has changed" not in (await console.get(path)).text

        async def retry(**form):
            page = await console.post(path, {"operation": "retry", **form})
            await console.rig.advance(60)
            return page.text, console.rig.statuses()

        await console.rig.edit("{name: alert, when: tag.added, do: [slack: '#data', webhook]}")
        text, statuses = await retry(version="current")
        assert "has moved or dropped" in text and statuses == ["failed"]
        await console.rig.edit(pipeline.replace("#gone", "#data"))
        assert "Retry with the current version" in (await console.get(path)).text
        assert "Use the current version" in (await console.get("/executions", status="failed")).text
        assert (await retry())[1] == ["failed"]
        assert (await retry(version="current"))[1] == ["done"]
    assert (len(inbox.webhooks), [message.to for message in inbox.slack]) == (1, ["#data"])


async def test_the_current_version_judges_again_what_did_nothing(tmp_path, inbox):
    async with serving(tmp_path, stories.TO_WEBHOOK, inbox=inbox) as console:
        inbox.fail(400, times=2)
        await console.rig.feed(*stories.spread(2))
        await console.rig.edit(stories.TO_WEBHOOK + "where: {name: db.t1}")
        form = {"status": "failed", "newest": "9", "operation": "retry", "version": "current"}
        await console.post("/executions", form)
        await console.rig.run_due()
        assert (console.rig.statuses(), stories.numbers(inbox)) == (["skipped", "done"], [1])


async def test_unfinished_work_says_what_blocks_it_and_what_it_would_write(tmp_path, datahub):
    pipeline = """{name: marks, when: tag.added, unless: {owners: bo}, limit: {entities: 1},
        do: [set_description: Seen by us]}"""
    for table in ("a", "b"):
        datahub.put(mcl.dataset(f"db.{table}"), "globalTags", mcl.tags())
    async with serving(tmp_path, pipeline, datahub=datahub) as console:
        await console.rig.feed(stories.tagged(1, "a"))
        held, behind = await console.rig.feed(stories.tagged(2, "b"), stories.tagged(3, "b"))
        written = len(datahub.proposals)
        page = await console.get(f"/executions/{held}")
        assert re.search("over the limit .* What it would do .* description Seen by us", page.text)
        page = await console.get(f"/executions/{behind}")
        assert f"/executions/{held}" in page.html and "which is held: over the limit" in page.text
        assert len(datahub.proposals) == written
        datahub.fail(503)
        assert "cannot be worked out now" in (await console.get(f"/executions/{held}")).text


async def test_an_entity_is_found_by_the_name_that_messages_give_it(tmp_path, datahub, store):
    datahub.put(CHART, "chartInfo", {"title": "Revenue by day"})
    async with serving(tmp_path, QUIET, datahub=datahub, settings=store) as console:
        on_chart = mcl.event("globalTags", mcl.tags(), mcl.tags("gold"), urn=CHART)
        chart, table, _ = await console.rig.feed(on_chart, stories.tagged(1, "revenue"), stories.tagged(2))

        async def found(text):
            return (await console.get("/executions", entity=text)).links("/executions/[0-9a-f-]+")

        assert await found("revenue BY day") == [f"/executions/{chart}"]
        assert await found("revenue") == [f"/executions/{table}", f"/executions/{chart}"]
        datahub.respond = lambda _: Reply(503)
        assert await found("revenue") == [f"/executions/{table}"]
        assert "only ids were searched" in (await console.get("/executions", entity="revenue")).text


async def test_an_unreached_owner_is_named_in_words(tmp_path, datahub, inbox):
    datahub.put(mcl.dataset(), "ownership", mcl.ownership("ann", "bo"))
    pipeline = "{name: tell, when: tag.added, do: [slack: {to: owners, fallback: '#data'}]}"
    async with serving(tmp_path, pipeline, datahub=datahub, inbox=inbox) as console:
        (execution,) = await console.rig.feed(stories.tagged(1))
        assert "unreached ann, bo" in (await console.get(f"/executions/{execution}")).text


async def test_a_broken_edit_is_shown_with_its_file_line_and_cause(tmp_path):
    async with serving(tmp_path, QUIET) as console:
        (tmp_path / "pipelines/pipeline-0.yaml").write_text("name: quiet\nwhen: tag.addded\ndo: [log]\n")
        intake = SimpleNamespace(engine=console.rig.engine, follow_pipelines=lambda: None)
        for _ in range(2):
            await console.worker.assignments[0].reloader.check(intake)
        page = await console.get("/")
    assert re.search(r"Needs attention.* pipelines/pipeline-0.yaml:2:7 'tag.addded'.*'tag.added'", page.text)
    assert "validate" not in page.text
