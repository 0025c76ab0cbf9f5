"""Large and whole jobs, through the engine and the stand-ins."""

import asyncio
import random

import pytest

from mcl_actions.sandbox.server import Reply
from tests.rig.harness import running
from tests.rig.mcl import dataset, schema, tags, upstreams
from tests.writes.support import on_columns, tags_on


@pytest.mark.parametrize("delay", [0, 0.02])
async def test_tags_on_a_hundred_columns_take_under_ten_requests_and_are_undone_one_by_one(
    tmp_path, datahub, command, delay
):
    table = dataset("long_tail_companions.analytics.pet_details", "snowflake")
    columns = [f"customer_column_{number}" for number in range(100)]
    pipeline = "{name: p, when: column.added, do: [add_tag: {tag: pii, target: column}]}"
    datahub.put("urn:li:tag:pii", "tagProperties", {"name": "pii"})
    datahub.delay = delay
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        datahub.put(table, "schemaMetadata", schema(*columns))
        await rig.follow()
        assert on_columns(datahub, table) == {column: ["pii"] for column in columns}
        assert len(datahub.requests) < 10
        assert [effect.status for effect in rig.effects()] == ["done"] * 100

        # A person makes one of the tags their own, by taking it off and putting it back.
        edited = datahub.get(table, "editableSchemaMetadata")
        theirs, *others = edited["editableSchemaFieldInfo"]
        datahub.put(table, "editableSchemaMetadata", {"editableSchemaFieldInfo": others})
        datahub.put(table, "editableSchemaMetadata", edited)
        await rig.follow()
    datahub.delay = 0
    await asyncio.to_thread(command, "undo", "--pipeline", "p", "--yes")
    assert on_columns(datahub, table) == {theirs["fieldPath"]: ["pii"]}


@pytest.mark.slow
async def test_a_propagation_outlasts_answers_that_fail_now_and_then(tmp_path, state, datahub):
    tables = [dataset(f"t{number}") for number in range(120)]
    for number, table in enumerate(tables[1:]):
        datahub.put(table, "upstreamLineage", upstreams(tables[number // 5]))
    chance = random.Random(1)
    datahub.respond = lambda request: Reply(503) if chance.random() < 0.05 else None
    pipeline = "{name: p, when: tag.added, do: [propagate]}"
    async with running(tmp_path, pipeline, datahub=datahub, settings={"state": state}) as rig:
        datahub.put(tables[0], "globalTags", tags("pii"))
        await rig.follow()
        await rig.advance(600)
        assert rig.statuses(entity=tables[0]) == ["done"]
    assert [tags_on(datahub, table) for table in tables] == [["pii"]] * len(tables)
    assert 503 in [request.status for request in datahub.requests]
