"""One entity, one pipeline, and taking a write back."""

import re

import pytest

from mcl_actions.operations import recent_changes
from tests.rig import mcl, stories
from tests.rig.console import serving
from tests.rig.worker import command

ORDERS = mcl.dataset()
MARKS = "{name: marks, description: Marks it., when: owner.added, do: [add_tag: seen, add_tag: checked]}"
ON_KAFKA = "name: on-kafka\nwhen: tag.added\nwhere: {platform: kafka}\ndo: [log]"
ANNS = "name: anns\nwhen: tag.added\nwhere: {owners: ann}\ndo: [log]"
QUIET = "{name: quiet, when: tag.added, do: [log]}"


def tags_of(datahub):
    return sorted(each["tag"].rpartition(":")[2] for each in datahub.get(ORDERS, "globalTags")["tags"])


def form_in(page):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.html))


async def marked(console, datahub):
    datahub.put(ORDERS, "ownership", mcl.ownership("ann"))
    await console.rig.follow()
    return f"/executions/{console.rig.entries(pipeline='marks')[0].id}"


async def test_undo_shows_its_plan_takes_one_write_back_and_records_who(tmp_path, datahub):
    async with serving(tmp_path, MARKS, datahub=datahub) as console:
        execution = await marked(console, datahub)
        entity = await console.get("/entity", urn=ORDERS)
        assert re.search("Owners ann .* written marks added tag checked .* added tag seen", entity.text)
        plan = await console.get(entity.links(r"/undo\?.*?")[0])
        assert "added tag checked" in plan.text and "Undo 1 write" in plan.text
        assert tags_of(datahub) == ["checked", "seen"]

        page = await console.post("/undo", form_in(plan))
        assert tags_of(datahub) == ["seen"]
        assert re.search("1 write undone.* undone marks added tag checked .* written marks", page.text)
        assert (await console.post("/undo", form_in(plan) | {"page": "another"})).status == 409
        page = await console.get(execution)
        assert re.search("partly undone.* done tag seen .* undone tag checked", page.text)
        assert "undo someone at the console added tag checked undone" in page.text


async def test_a_plan_that_has_changed_is_shown_again_instead(tmp_path, datahub):
    async with serving(tmp_path, MARKS, datahub=datahub) as console:
        await marked(console, datahub)
        plan = await console.get("/undo", pipeline="marks")
        datahub.put(ORDERS, "globalTags", mcl.tags("seen"))
        again = await console.post("/undo", form_in(plan))
        assert (again.status, tags_of(datahub)) == (409, ["seen"]) and "Undo 1 write" in again.text


@pytest.mark.slow
async def test_what_the_terminal_undid_shows_as_undone(tmp_path, datahub):
    async with serving(tmp_path, MARKS, datahub=datahub) as console:
        execution = await marked(console, datahub)
        assert command("undo", "--pipeline", "marks", "--yes", "-w", tmp_path).returncode == 0
        assert "2 writes undone since" in (await console.get("/executions")).text
        page = await console.get(execution)
        assert "Undo…" not in page.text and page.text.count("at the terminal") == 2


async def test_a_pipeline_shows_its_definition_and_only_its_own_outcomes(tmp_path, datahub):
    async with serving(tmp_path, MARKS, QUIET, datahub=datahub) as console:
        execution = await marked(console, datahub)
        assert "/pipelines/marks" in (await console.get("/")).links("/pipelines/.*?")
        page = await console.get("/pipelines/marks")
        assert MARKS in page.text and "1 done 0 skipped" in page.text
        assert page.links("/executions/[0-9a-f-]+") == [execution]
        assert MARKS in (await console.get(page.links(r"/playground\?.*?")[0])).text
        assert (await console.get("/pipelines/other")).status == 404


async def test_why_nothing_fired_is_read_from_kafka(tmp_path, datahub_on_kafka, monkeypatch):
    datahub = datahub_on_kafka
    async with serving(tmp_path, MARKS, ON_KAFKA, ANNS, QUIET, datahub=datahub) as console:
        datahub.put(mcl.dataset("db.other"), "globalTags", mcl.tags("elsewhere"))
        datahub.put(ORDERS, "globalTags", mcl.tags("gold"))
        await console.rig.follow()
        datahub.put(ORDERS, "globalTags", mcl.tags("gold", "unread"))
        stored = len(console.rig.entries())
        page = await console.get("/entity", urn=ORDERS, changes="1h")
        assert len(console.rig.entries()) == stored and "elsewhere" not in page.text

        monkeypatch.setattr(recent_changes, "READING_SECONDS", 0)
        assert "Time ran out" in (await console.get("/entity", urn=ORDERS, changes="1h")).text
    unread, gold = re.search("Tag unread added(.*?)Tag gold added(.*)Judged by", page.text).groups()
    assert "ruled out on-kafka where: platform is hive, which does not match kafka (pipelines/" in gold
    assert "skipped anns where: owners is absent, which does not match ann" in gold
    assert "done quiet It fired" in gold and "matches now quiet No execution is stored" in unread
    assert "marks when: change is tag.added, which does not match owner.added" in gold


async def test_the_page_stands_without_datahub(tmp_path):
    async with serving(tmp_path, QUIET) as console:
        await console.rig.feed(stories.tagged(1), stories.tagged(2, "orders_2"))
        page = await console.get("/entity", urn=ORDERS)
        assert "DataHub did not answer" in page.text and re.findall(r"Tag \d", page.text) == ["Tag 1"]
        assert (await console.get("/entity", urn="orders")).status == 400
