"""`propagate`."""

import itertools
import random
import sys
import threading
from contextlib import contextmanager

import pytest

from tests.rig.harness import running
from tests.rig.mcl import dataset, schema, tags, terms, upstreams
from tests.writes.support import (
    WAYS,
    fire,
    on_columns,
    on_demand,
    tags_on,
    terms_on,
    writing,
)

A, B, C, D = map(dataset, "abcd")
PROPAGATE = "{name: spread, when: [tag.*, term.*, description.changed, entity.deleted], do: [propagate: {}]}"


def link(datahub, **sources):
    for name, upstream in sources.items():
        datahub.put(dataset(name), "upstreamLineage", upstreams(*map(dataset, upstream)))


def tagged(datahub, tag="pii"):
    return {urn for urn in datahub.store.urns() if tag in tags_on(datahub, urn)}


def edit_column(datahub, urn, path, **parts):
    datahub.put(urn, "editableSchemaMetadata", {"editableSchemaFieldInfo": [{"fieldPath": path, **parts}]})


@pytest.mark.parametrize("way", WAYS)
async def test_a_tag_reaches_everything_in_one_execution_and_is_taken_back(
    tmp_path, datahub, shared_data, way
):
    datahub.load(shared_data / "catalogue/bootstrap_mce.json")
    source = dataset("SampleHdfsDataset", "hdfs")
    pipeline = "{name: spread, when: tag.*, do: [propagate: {where: {type: {not: 'ml*'}}}]}"
    reached = {
        *map(dataset, ["SampleHiveDataset", "logging_events", "fct_users_created", "fct_users_deleted"]),
        dataset("project/root/events/logging_events_bckp", "s3"),
        *(f"urn:li:dataJob:(urn:li:dataFlow:(airflow,dag_abc,PROD),task_{number})" for number in (123, 456)),
        "urn:li:chart:(looker,baz2)",
        "urn:li:dashboard:(looker,baz)",
    }
    async with running(tmp_path, pipeline, datahub=datahub, settings=writing(way)) as rig:
        datahub.put(source, "globalTags", tags("pii"))
        await rig.follow()
        assert tagged(datahub) == {source, *reached}
        assert len(rig.effects()) == len(rig.effects(entity=source)) == len(reached)

        datahub.put(source, "globalTags", tags())
        await rig.follow()
        assert tagged(datahub) == set()
        assert tags_on(datahub, dataset("SampleHiveDataset")) == ["Legacy"]
        assert len(rig.effects()) == 2 * len(reached)


async def test_a_copy_stays_until_the_last_original_loses_it(tmp_path, datahub):
    link(datahub, c="ab", d="c")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        for urn, held, expected in (
            (A, ["pii"], {A, C, D}),
            (B, ["pii"], {A, B, C, D}),
            (A, [], {B, C, D}),
            (B, [], set()),
        ):
            datahub.put(urn, "globalTags", tags(*held))
            await rig.follow()
            assert tagged(datahub) == expected


async def test_a_copy_that_ingestion_overwrote_comes_back_and_one_that_a_person_removed_does_not(
    tmp_path, datahub
):
    link(datahub, c="ab", d="ab")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        for urn, held, system, expected in (
            (A, ["pii"], {}, {A, C, D}),
            (B, ["pii"], {}, {A, B, C, D}),
            (C, [], {"runId": "hive-2026"}, {A, B, C, D}),
            (D, [], {}, {A, B, C}),
            (A, [], {}, {B, C}),
            (B, [], {}, set()),
        ):
            datahub.put(urn, "globalTags", tags(*held), **system)
            await rig.follow()
            assert tagged(datahub) == expected


async def test_two_originals_that_lose_it_at_once(tmp_path, datahub):
    link(datahub, c="ab")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        for held, expected in ((["pii"], {A, B, C}), ([], set())):
            datahub.put(A, "globalTags", tags(*held))
            datahub.put(B, "globalTags", tags(*held))
            await rig.follow()
            assert tagged(datahub) == expected


@pytest.mark.parametrize("way", WAYS)
async def test_copies_on_a_cycle_do_not_keep_each_other(tmp_path, datahub, way):
    link(datahub, a="c", b="a", c="b")
    async with running(tmp_path, PROPAGATE, datahub=datahub, settings=writing(way)) as rig:
        for held, expected in ((["pii"], {A, B, C}), ([], set())):
            datahub.put(A, "globalTags", tags(*held))
            await rig.follow()
            assert tagged(datahub) == expected
    assert len(datahub.proposals) == 4


async def test_copies_are_taken_back_after_lineage_changed_or_the_source_was_deleted(tmp_path, datahub):
    link(datahub, b="a", d="c")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        datahub.put(A, "globalTags", tags("pii"))
        datahub.put(C, "globalTags", tags("pii"))
        await rig.follow()
        assert tagged(datahub) == {A, B, C, D}
        link(datahub, b="")
        datahub.put(A, "globalTags", tags())
        datahub.delete(C)
        await rig.follow()
    assert tagged(datahub) == set()


async def test_a_copy_that_another_pipeline_wants_stays(tmp_path, datahub):
    link(datahub, b="a")
    async with running(tmp_path, PROPAGATE, on_demand("own", "add_tag: pii"), datahub=datahub) as rig:
        datahub.put(A, "globalTags", tags("pii"))
        await rig.follow()
        await fire(rig, datahub, "own", B)
        datahub.put(A, "globalTags", tags())
        await rig.follow()
    assert tagged(datahub) == {B}


async def test_siblings_share_their_readers_and_get_a_copy(tmp_path, datahub):
    model = dataset("a", "dbt")
    datahub.put(model, "siblings", {"siblings": [A]})
    datahub.put(A, "siblings", {"siblings": [model]})
    link(datahub, b="a")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        datahub.put(model, "globalTags", tags("pii"))
        await rig.follow()
    assert tagged(datahub) == {model, A, B}


async def test_a_description_follows_its_source_and_leaves_a_persons_alone(tmp_path, datahub):
    link(datahub, b="a", c="a")
    datahub.put(C, "editableDatasetProperties", {"description": "Theirs"})
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        for text in ({"description": "First"}, {"description": "Second"}, {}):
            datahub.put(A, "editableDatasetProperties", text)
            await rig.follow()
            assert datahub.get(B, "editableDatasetProperties") == text
    assert datahub.get(C, "editableDatasetProperties") == {"description": "Theirs"}


async def test_a_columns_term_follows_column_lineage_and_is_taken_back(tmp_path, datahub, shared_data):
    datahub.load(shared_data / "catalogue/bootstrap_mce.json")
    source, reader = dataset("logging_events"), dataset("fct_users_created")
    backup = dataset("project/root/events/logging_events_bckp", "s3")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        edit_column(datahub, source, "browser", glossaryTerms=terms("unread"))
        edit_column(datahub, source, "event_data", glossaryTerms=terms("t1"))
        await rig.follow()
        assert (on_columns(datahub, reader), terms_on(datahub, reader)) == ({"user_name": ["t1"]}, [])
        # The backup has table lineage alone, and the same columns.
        assert on_columns(datahub, backup) == {"event_data": ["t1"]}
        edit_column(datahub, source, "event_data")
        await rig.follow()
    assert on_columns(datahub, reader) == on_columns(datahub, backup) == {}


async def test_without_column_lineage_a_term_goes_to_the_namesake_or_the_dataset(tmp_path, datahub):
    v2 = "[version=2.0].[type=string].EMAIL"
    link(datahub, b="a", c="a")
    for urn, column in ((A, "email"), (B, v2), (C, "other")):
        datahub.put(urn, "schemaMetadata", schema(column))
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        edit_column(datahub, A, "email", glossaryTerms=terms("t1"), description="Address")
        await rig.follow()
        assert (on_columns(datahub, B), terms_on(datahub, C)) == ({v2: ["t1", "Address"]}, ["t1"])
        assert datahub.get(C, "editableDatasetProperties") is None
        edit_column(datahub, A, "email")
        await rig.follow()
    assert (on_columns(datahub, B), terms_on(datahub, C)) == ({}, [])


async def test_copies_outlast_a_change_of_path_at_either_end(tmp_path, datahub):
    v2 = "[version=2.0].[type=string].email"
    pii = "{name: pii, when: column.added, where: {name: a}, do: [add_tag: {tag: pii, target: column}]}"
    link(datahub, b="a")
    datahub.put(B, "schemaMetadata", schema("email"))
    async with running(tmp_path, PROPAGATE, pii, datahub=datahub) as rig:
        for urn, path in ((A, "email"), (A, v2), (B, v2)):
            datahub.put(urn, "schemaMetadata", schema(path))
            await rig.follow()
        assert on_columns(datahub, A) == on_columns(datahub, B) == {v2: ["pii"]}
        edit_column(datahub, A, v2)
        await rig.follow()
    assert on_columns(datahub, B) == {}


async def test_the_description_that_is_copied_is_the_one_that_people_see(tmp_path, datahub):
    link(datahub, b="a")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        for aspect, value, seen in (
            ("editableDatasetProperties", {"description": "Edited"}, "Edited"),
            ("datasetProperties", {"description": "Ingested"}, "Edited"),
            ("editableDatasetProperties", {}, "Ingested"),
        ):
            datahub.put(A, aspect, value)
            await rig.follow()
            assert datahub.get(B, "editableDatasetProperties") == {"description": seen}


@pytest.mark.parametrize("seed", range(6))
async def test_copies_match_their_sources_however_late_the_log_is_read(tmp_path, datahub, seed):
    """Sources gain and lose the tag at random, and intake catches up only now and then."""
    chance = random.Random(seed)
    link(datahub, c="ab", d="cf", e="bd", f="e", g="a")
    below = {"a": "cdefg", "b": "cdef"}
    settings = {"datahub": {"write": WAYS[seed % 3], "loop_cap": 20}}
    holders = set()
    async with running(tmp_path, PROPAGATE, datahub=datahub, settings=settings) as rig:
        for _ in range(4):
            for source in chance.choices("ab", k=chance.randint(1, 4)):
                holders ^= {source}
                datahub.put(dataset(source), "globalTags", tags(*["pii"] * (source in holders)))
            await rig.follow()
            await rig.advance(1)
            assert tagged(datahub) == {dataset(name) for each in holders for name in each + below[each]}


async def test_a_renamed_pipeline_says_that_copies_are_stranded_and_can_carry_them_over(tmp_path, datahub):
    renamed = PROPAGATE.replace("spread", "share")
    link(datahub, b="a", c="a")
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        datahub.put(A, "globalTags", tags("gold", "pii"))
        datahub.put(A, "editableDatasetProperties", {"description": "First"})
        await rig.follow()

        await rig.edit(renamed)
        datahub.put(A, "globalTags", tags("pii"))
        await rig.follow()
        [notice] = rig.effects(pipeline="share")
        assert "'spread' made 2 of the copies" in notice.summary["stranded"]
        assert tagged(datahub, "gold") == {B, C}

        await rig.edit(renamed.replace("{}", "{formerly: spread}"))
        datahub.put(A, "globalTags", tags("gold"))
        datahub.put(A, "editableDatasetProperties", {"description": "Second"})
        await rig.follow()
        assert tagged(datahub, "pii") == set()
        assert datahub.get(B, "editableDatasetProperties") == {"description": "Second"}

        # Whatever it has touched since is its own, even without the old name.
        await rig.edit(renamed)
        datahub.put(A, "globalTags", tags())
        await rig.follow()
        assert tagged(datahub, "gold") == set()


async def test_a_columns_tag_goes_on_the_chart_that_shows_it_and_its_description_to_plain_copies(
    tmp_path, datahub
):
    def field(urn, name):
        return f"urn:li:schemaField:({urn},{name})"

    made = {"total": ["amount", "unit"], "code": ["unit"]}
    edges = [
        {"downstreams": [field(B, own)], "upstreams": [field(A, it) for it in read]}
        for own, read in made.items()
    ]
    datahub.put(A, "schemaMetadata", schema("amount", "unit"))
    datahub.put(B, "schemaMetadata", schema(*made, "other"))
    datahub.put(B, "upstreamLineage", upstreams(A) | {"fineGrainedLineages": edges})
    for name in ("code", "other"):
        shown = {"schemaFieldUrn": field(B, name), "schemaField": {"fieldPath": name}}
        datahub.put(f"urn:li:chart:(tableau,{name})", "chartInfo", {"inputs": [{"string": B}]})
        datahub.put(f"urn:li:chart:(tableau,{name})", "inputFields", {"fields": [shown]})
    async with running(tmp_path, PROPAGATE, datahub=datahub) as rig:
        edit_column(datahub, A, "unit", globalTags=tags("pii"), description="Currency")
        await rig.follow()
    assert on_columns(datahub, B) == {"total": ["pii"], "code": ["pii", "Currency"]}
    assert tagged(datahub) == {"urn:li:chart:(tableau,code)"}


@contextmanager
def counting_lines():
    """Gives a function for how many lines of ours have run, in this thread and in those that start later.

    Lines rather than calls, since a loop that grows with the work need not call anything.
    """
    lines = itertools.count()

    def on_line(frame, event, _):
        next(lines)
        return on_line

    def on_call(frame, event, _):
        return on_line if frame.f_globals.get("__name__", "").startswith("mcl_actions.") else None

    own, others = sys.gettrace(), threading.gettrace()
    sys.settrace(on_call)
    threading.settrace(on_call)
    try:
        yield lambda: next(lines)
    finally:
        sys.settrace(own)
        threading.settrace(others)


@pytest.mark.slow
async def test_ten_times_the_tables_cost_the_same_work_for_each(tmp_path, state, datahub):
    async def lines_for_each(count):
        tables = [dataset(f"of_{count}.t{number}") for number in range(count + 1)]
        for number, table in enumerate(tables[1:]):
            datahub.put(table, "upstreamLineage", upstreams(tables[number // 5]))
        with counting_lines() as lines:
            async with running(tmp_path, PROPAGATE, datahub=datahub, settings={"state": state}) as rig:
                datahub.put(tables[0], "globalTags", tags("pii"))
                earlier = lines()
                await rig.follow()
                spent = lines() - earlier
        assert tagged(datahub) >= set(tables)
        return spent / count

    await lines_for_each(2)  # What is loaded or compiled on first use is not the work of either size.
    few, many = await lines_for_each(20), await lines_for_each(200)
    assert many == pytest.approx(few, rel=0.2)
