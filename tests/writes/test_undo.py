"""`undo`."""

import asyncio
import json

import pytest

from mcl_actions.errors import InputError, Unavailable
from tests.rig.harness import Clock, running
from tests.rig.mcl import dataset, ownership, schema, tags
from tests.writes.support import TABLE, WAYS, define, fire, on_columns, on_demand, tags_on, writing

OTHER = dataset("other")
FIRST = on_demand("first", "add_tag: one", "set_description: First")
SECOND = on_demand("second", "add_tag: two", "set_description: Second")


@pytest.fixture
def play(tmp_path, datahub):
    """Runs pipelines in the given order, an hour apart. Returns their executions' ids."""
    clock = Clock()

    async def run(names, pipelines, settings, urns):
        async with running(tmp_path, *pipelines, datahub=datahub, clock=clock, settings=settings) as rig:
            for name in names:
                await fire(rig, datahub, name, *urns)
                await rig.advance(3600)
            return [entry.id for entry in rig.entries()]

    def play(*names, pipelines=(FIRST, SECOND), settings=None, urns=()):
        return asyncio.run(run(names, pipelines, settings, urns))

    return play


def description(datahub, urn=TABLE):
    return datahub.get(urn, "editableDatasetProperties").get("description")


@pytest.mark.parametrize("way", WAYS)
def test_everything_returns_to_what_it_replaced(datahub, play, command, way):
    define(datahub)
    theirs = {
        "globalTags": tags("theirs"),
        "domains": {"domains": ["urn:li:domain:d2"]},
        "editableDatasetProperties": {"description": "Theirs"},
        "deprecation": {
            "deprecated": True,
            "note": "Old",
            "actor": "urn:li:corpuser:ann",
            "decommissionTime": 5,
        },
        "ownership": ownership("ann", type="DATAOWNER"),
        "status": {"removed": False},
    }
    for aspect, value in theirs.items():
        datahub.put(TABLE, aspect, value)
    before = {aspect: datahub.get(TABLE, aspect) for aspect in [*theirs, "subTypes"]}
    steps = (
        "add_tag: ours",
        "remove_tag: {tag: theirs, force: true}",
        "set_domain: {domain: Finance, force: true}",
        "set_description: {description: Ours, force: true}",
        "undeprecate: {force: true}",
        "remove_owner: {owner: ann, force: true}",
        "soft_delete:",
        "emit: {aspect: subTypes, value: {typeNames: [View]}}",
    )
    play("all", pipelines=[on_demand("all", *steps)], settings=writing(way))
    assert not any(datahub.get(TABLE, aspect) == value for aspect, value in before.items())

    result = command("undo", "--pipeline", "all", "--yes")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "8 undone, 0 left, 0 failed")
    assert {aspect: datahub.get(TABLE, aspect) for aspect in before} == before
    assert command("undo", "--pipeline", "all").stdout == "no such writes are left to undo\n"
    with pytest.raises(InputError, match="did you mean 'all'"):
        command("undo", "--pipeline", "alll", "--yes")


def test_it_shows_its_plan_and_asks(datahub, play, command):
    play("first")
    for arguments, answer, code in ((["--dry-run"], None, 0), ([], "n\n", 1), ([], "", 1)):
        result = command("undo", "--pipeline", "first", *arguments, answer=answer)
        assert f"undo   {TABLE}: first added tag urn:li:tag:one\n" in result.stdout
        assert (result.exit_code, tags_on(datahub)) == (code, ["one"])
    assert command("undo", "--pipeline", "first", answer="y\n").exit_code == 0
    assert (tags_on(datahub), description(datahub)) == ([], None)


def test_it_needs_to_be_told_which_writes(play, command):
    play("first")
    assert command("undo", "--yes").exit_code == 2


def test_what_has_changed_since_is_left_alone(datahub, play, command):
    gone = dataset("gone")
    play("first", urns=[TABLE, OTHER, gone])
    play("second", urns=[OTHER])
    datahub.put(TABLE, "editableDatasetProperties", {"description": "Edited"})
    datahub.delete(gone)
    lines = map(json.loads, command("undo", "--pipeline", "first", "--yes", "--json").stdout.splitlines())
    assert {(line["entity"], line["after"]): line["reason"] or line["status"] for line in lines} == {
        (TABLE, True): "undone",
        (OTHER, True): "undone",
        (TABLE, "First"): "it has changed since",
        (OTHER, "First"): "it has changed since",
        (gone, True): "the entity no longer exists",
        (gone, "First"): "the entity no longer exists",
    }
    assert (description(datahub), description(datahub, OTHER)) == ("Edited", "Second")
    assert not datahub.exists(gone)


def test_by_execution_one_after_another(datahub, play, command):
    first, second = play("first", "second")
    command("undo", "--execution", second, "--yes")
    assert (tags_on(datahub), description(datahub)) == (["one"], "First")
    command("undo", "--execution", first, "--yes")
    assert (tags_on(datahub), description(datahub)) == ([], None)


@pytest.mark.parametrize(
    ("period", "left"),
    [
        (["--since", "2026-03-01T09:00"], ([], None)),
        (["--since", "2026-03-01T10:00"], (["one"], "First")),
        (["--until", "2026-03-01T10:00"], (["two"], "Second")),
    ],
)
def test_by_time(datahub, play, command, period, left):
    play("first", "second")
    command("undo", *period, "--yes")
    assert (tags_on(datahub), description(datahub)) == left


def test_an_undo_is_not_a_persons_removal(tmp_path, datahub, play, command):
    async def story():
        async with running(tmp_path, FIRST, datahub=datahub) as rig:
            await fire(rig, datahub, "first")
            await asyncio.to_thread(command, "undo", "--pipeline", "first", "--yes")
            assert tags_on(datahub) == []
            await fire(rig, datahub, "first")

    asyncio.run(story())
    assert (tags_on(datahub), description(datahub)) == (["one"], "First")


def test_a_failure_is_reported_and_a_second_run_finishes(datahub, play, command):
    play("first")
    datahub.fail(503, path="ingestProposal")
    result = command("undo", "--pipeline", "first", "--yes")
    assert (result.exit_code, result.stdout.count("DataHub answered 503")) == (1, 2)
    datahub.recover()
    assert command("undo", "--pipeline", "first", "--yes").exit_code == 0
    assert (tags_on(datahub), description(datahub)) == ([], None)


def test_a_column_write_is_undone_where_it_has_moved_to(tmp_path, datahub, command):
    pipeline = "{name: pii, when: column.added, do: [add_tag: {tag: pii, target: column}]}"

    async def story():
        async with running(tmp_path, pipeline, datahub=datahub) as rig:
            for path in ("email", "[version=2.0].[type=string].email"):
                datahub.put(TABLE, "schemaMetadata", schema(path))
                await rig.follow()
                assert on_columns(datahub) == {path: ["pii"]}

    asyncio.run(story())
    assert "1 undone" in command("undo", "--pipeline", "pii", "--yes").stdout
    assert on_columns(datahub) == {}


@pytest.fixture
def write_to_tables(datahub, play, state):
    """Writes four aspects of each table, on either store, and leaves these `datahub` settings for `undo`.

    Work on one aspect shares a request, so it takes several for requests to overlap.
    """
    steps = ("add_tag: one", "set_description: First", "add_term: Revenue", "set_domain: Finance")

    def write(count, **limits):
        define(datahub)
        urns, pipelines = [dataset(f"t{number}") for number in range(count)], [on_demand("p", *steps)]
        play("p", pipelines=pipelines, settings={"state": state}, urns=urns)
        play(pipelines=pipelines, settings={"state": state, "datahub": limits})
        datahub.requests.clear()

    return write


def test_it_heeds_the_rate(datahub, write_to_tables, command):
    write_to_tables(1, rate="20/s")
    assert "4 undone" in command("undo", "--pipeline", "p", "--yes").stdout
    times = [each.time for each in datahub.requests]
    assert len(times) > 4 and times[-1] - times[0] >= (len(times) - 1) / 20 / 2


def test_it_heeds_the_concurrency(datahub, write_to_tables, command):
    write_to_tables(1, concurrency=2)  # One table, so that all four aspects are undone together.
    in_flight = []
    datahub.delay = 0.02
    datahub.respond = lambda _: in_flight.append(sum(each.status is None for each in datahub.requests))
    assert "4 undone" in command("undo", "--pipeline", "p", "--yes").stdout
    assert max(in_flight) == 2


def test_a_datahub_that_answers_500_to_everything_gets_a_few_requests(datahub, write_to_tables, command):
    write_to_tables(25)
    datahub.fail(500)
    with pytest.raises(Unavailable, match="DataHub answered 500"):
        command("undo", "--pipeline", "p", "--yes")
    assert len(datahub.requests) <= 10


def test_a_datahub_that_goes_down_after_the_plan_gets_a_few_requests(
    datahub, write_to_tables, command, monkeypatch
):
    def go_down(*question, **options):
        datahub.requests.clear()
        datahub.fail(500)

    write_to_tables(25)
    monkeypatch.setattr("typer.confirm", go_down)
    result = command("undo", "--pipeline", "p")
    assert result.exit_code == 1 and "0 undone, 0 left, 100 failed" in result.stdout
    assert len(datahub.requests) <= 10
