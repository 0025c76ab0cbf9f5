"""Approvals through the real command: a worker that is killed, and the terminal."""

import json

import pytest
from typer.testing import CliRunner

from mcl_actions.cli.main import app
from tests.rig.approvals import (
    ANN,
    ORDERS,
    hire_ann,
    set_columns,
    suggesting,
    tagged_columns,
    with_buttons,
)
from tests.rig.harness import settings_for, write_workspace
from tests.rig.waiting import eventually


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setattr("mcl_actions.runtime.process.configure_logging", lambda **options: None)
    return lambda *words, at="-w": CliRunner().invoke(app, [*words, *filter(None, [at, str(tmp_path)])])


def listed(command, *flags):
    return [json.loads(line) for line in command("approvals", "list", "--json", *flags).stdout.splitlines()]


@pytest.mark.slow
def test_a_click_outlives_a_worker_that_is_killed_before_the_write(site, state, inbox, command):
    """A backfill asks, so that the worker also has to take over what that left waiting."""
    datahub = site.datahub
    hire_ann(datahub)
    set_columns(datahub, "email")
    worker = site.worker(
        suggesting(more="webhook"), **with_buttons(inbox, state=state, delivery={"lease": "1s"})
    )
    backfill = command("backfill", "pii")
    assert (backfill.exit_code, "1 wait for approval" in backfill.stdout) == (0, True)
    with worker:
        eventually(lambda: inbox.socket_mode.sockets, timeout=90)
        datahub.fail(503, path="ingestProposal")
        assert inbox.click(inbox.slack[0], "approve", ANN)
        worker.kill()
        datahub.recover()
        assert tagged_columns(datahub) == []
        worker.start()
        eventually(lambda: tagged_columns(datahub) == ["email"], timeout=90)
    assert [(each["status"], each["decided_by"]) for each in listed(command, "--decided")] == [
        ("approved", f"urn:li:corpuser:ann in Slack ({ANN})")
    ]
    assert len([each for each in datahub.proposals if each.aspect == "editableSchemaMetadata"]) == 1


def test_the_terminal_lists_requests_and_decides_them_by_id_or_filter(tmp_path, datahub, command):
    tables = [ORDERS, ORDERS.replace("orders", "users"), ORDERS.replace("orders", "staff")]
    for table in tables:
        set_columns(datahub, "email", urn=table)
    write_workspace(tmp_path, suggesting(), settings=settings_for(datahub=datahub))
    assert command("backfill", "pii").exit_code == 0
    assert command("approvals", "list").stdout.count("    add tag pii on column email\n") == 3
    (orders,) = listed(command, "--entity", "ORDERS")
    assert (orders["pipeline"], orders["entity"]["urn"], orders["entity"]["name"]) == (
        "pii",
        ORDERS,
        "db.orders",
    )
    assert [each["summary"] for each in orders["effects"]] == [{"tag": "pii", "column": "email"}]
    explained = " ".join(command("explain", orders["execution"]).stdout.split())
    assert "only if a person approves it within 7d" in explained and "urn:li:corpuser:ann" in explained

    assert command("approvals", "approve").exit_code == 2
    assert command("approvals", "reject", orders["id"], "--reason", "a shop's").exit_code == 0
    late = command("approvals", "approve", orders["id"], "nonsense")
    assert str(late.exception).startswith("1 request not found; 1 request already rejected by ")
    assert command("approvals", "approve", "--pipeline", "pii").stdout.startswith("2 requests approved by ")
    assert command("run", "--drain", at=None).exit_code == 0
    assert [tagged_columns(datahub, table) for table in tables] == [[], ["email"], ["email"]]
    assert listed(command) == []
