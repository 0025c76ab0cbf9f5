"""`backfill`."""

import asyncio
import logging
import time
from functools import partial

import pytest

from mcl_actions.errors import InputError, Unavailable
from mcl_actions.retry import retry
from mcl_actions.sandbox.server import Reply
from tests.rig.harness import Clock, running, settings_for, write_workspace
from tests.rig.mcl import dataset, schema, tags, upstreams
from tests.writes.support import on_columns, tags_on

PII = """
    name: pii
    when: {change: column.added, column: {word: email}}
    use: hive
    wait: 1d
    do:
      - slack: "#privacy"
      - add_tag: {tag: pii, target: column}
"""
HIVE = {"filters/hive.yaml": "{name: hive, where: {platform: hive}}"}
URNS = [dataset(f"t{number}") for number in range(7)]


@pytest.fixture
def workspace(tmp_path, datahub, inbox, monkeypatch):
    monkeypatch.setattr("mcl_actions.operations.backfill.retry", partial(retry, first_delay=0))

    def write(*pipelines, **more):
        settings = settings_for(datahub=datahub, inbox=inbox, **more)
        write_workspace(tmp_path, *pipelines, settings=settings, files=HIVE)

    write(PII)
    return write


@pytest.fixture
def tables(datahub, workspace, monkeypatch):
    """Seven tables with an address, two to a page."""
    monkeypatch.setattr("mcl_actions.operations.backfill._PAGE", 2)
    datahub.put("urn:li:tag:pii", "tagProperties", {"name": "pii"})
    for urn in [*URNS, dataset("t", "kafka")]:
        datahub.put(urn, "schemaMetadata", schema("id", "work_email"))


def tagged(datahub):
    return [urn for urn in datahub.store.urns() if on_columns(datahub, urn) == {"work_email": ["pii"]}]


def is_page(request):
    return b"scrollAcross" in request.body and request.json["variables"]["input"]["query"] == "*"


def test_it_writes_to_what_is_there_and_notifies_nobody(datahub, inbox, tables, command):
    result = command("backfill", "pii")
    assert (result.exit_code, result.stdout) == (0, "8 entities read; executions: 7 done\n")
    assert "4 of 8 entities" in result.stderr
    assert (tagged(datahub), inbox.slack) == (URNS, [])

    assert command("backfill", "pii").exit_code == 0
    assert len(datahub.proposals) == 7


def test_it_runs_and_is_undone_on_postgresql(datahub, workspace, tables, command, postgres):
    workspace(PII, state=postgres.new_database())
    assert command("backfill", "pii").stdout == "8 entities read; executions: 7 done\n"
    assert tagged(datahub) == URNS
    assert command("undo", "--pipeline", "pii", "--since", "1h", "--yes").exit_code == 0
    assert tagged(datahub) == []


def test_it_notifies_when_asked(datahub, inbox, workspace, command):
    datahub.put(URNS[0], "schemaMetadata", schema("work_email"))
    assert command("backfill", "pii", "--notify").exit_code == 0
    assert (tagged(datahub), [message.to for message in inbox.slack]) == (URNS[:1], ["#privacy"])
    assert "work_email of type varchar is present" in inbox.slack[0].text


def test_a_dry_run_lists_its_writes_and_makes_none(datahub, tables, command, caplog):
    with caplog.at_level(logging.INFO):
        result = command("backfill", "pii", "--dry-run")
    assert (result.exit_code, datahub.proposals) == (0, [])
    assert caplog.text.count('{"tag":"pii","column":"work_email"}') == 7
    assert all(urn in caplog.text for urn in URNS)


@pytest.mark.slow
def test_it_goes_past_ten_thousand_entities(datahub, workspace, command, monkeypatch):
    monkeypatch.setattr("mcl_actions.operations.backfill._PAGE", 4000)
    monkeypatch.setattr(datahub.log, "changed", lambda change: None)
    for number in range(10_050):
        datahub.put(dataset(f"t{number}", "bigquery"), "status", {"removed": False})
    datahub.put(URNS[0], "schemaMetadata", schema("work_email"))
    assert command("backfill", "pii").stdout == "10051 entities read; executions: 1 done\n"
    assert on_columns(datahub, URNS[0]) == {"work_email": ["pii"]}


@pytest.mark.parametrize("cursor_expires", [False, True])
def test_it_resumes_after_a_stop(datahub, tables, command, cursor_expires):
    def fail_from_the_third_page(request):
        if is_page(request) and sum(map(is_page, datahub.requests)) > 2:
            return Reply(503)
        return None

    datahub.respond = fail_from_the_third_page
    with pytest.raises(Unavailable):
        command("backfill", "pii")
    assert 0 < len(tagged(datahub)) < 7
    datahub.respond = None
    datahub.requests.clear()
    if cursor_expires:
        datahub.expire_cursors()

    result = command("backfill", "pii")
    assert (result.exit_code, result.stdout) == (0, "8 entities read; executions: 7 done\n")
    assert (tagged(datahub), len(datahub.proposals)) == (URNS, 7)
    assert any(URNS[0][-8:-6] + "%2C" in request.target for request in datahub.requests) == cursor_expires


def test_the_limit_holds_the_excess_and_the_command_says_how_to_release_it(
    datahub, inbox, workspace, tables, command
):
    workspace(PII + "    limit: {entities: 3}")
    result = command("backfill", "pii")
    assert (result.exit_code, len(tagged(datahub))) == (1, 3)
    assert "mcl-actions executions release --pipeline pii" in result.stdout

    assert command("executions", "release", "--pipeline", "pii").exit_code == 0
    assert command("backfill", "pii").exit_code == 0
    assert (tagged(datahub), inbox.slack) == (URNS, [])


def test_it_makes_existing_tags_sources_of_propagation(tmp_path, datahub, workspace, command):
    a, b, c = URNS[:3]
    pipeline = "{name: spread, when: tag.*, do: [propagate]}"
    workspace(pipeline)
    for urn, source in ((b, a), (c, b)):
        datahub.put(urn, "upstreamLineage", upstreams(source))
        datahub.put(source, "globalTags", tags("pii"))
    command("backfill", "spread")

    async def remove_one_by_one():
        async with running(tmp_path, pipeline, datahub=datahub, clock=Clock(time.time())) as rig:
            for urn, left in ((a, ["pii"]), (b, [])):
                datahub.put(urn, "globalTags", tags())
                await rig.follow()
                assert tags_on(datahub, c) == left

    asyncio.run(remove_one_by_one())


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("{name: pi, when: tag.added, do: [add_tag: x]}", "did you mean 'pi'"),
        ("{name: pii, when: tag.added, do: [add_tag: x], mode: disabled}", "is disabled"),
        ("{name: pii, when: tag.removed, do: [add_tag: x]}", "none of the changes"),
        ("{name: pii, when: tag.added, do: [slack: '#a']}", "add --notify"),
    ],
)
def test_a_backfill_that_could_do_nothing_says_why(workspace, command, pipeline, message):
    workspace(pipeline)
    with pytest.raises(InputError, match=message):
        command("backfill", "pii")


def test_it_finds_the_types_that_datahub_does_not_search_by_default(datahub, workspace, command):
    workspace("{name: p, when: entity.created, where: {type: assertion}, do: [add_tag: 'urn:li:tag:x']}")
    datahub.put("urn:li:assertion:1", "status", {"removed": False})
    assert command("backfill", "p").exit_code == 0
    assert datahub.get("urn:li:assertion:1", "globalTags")["tags"][0]["tag"] == "urn:li:tag:x"
