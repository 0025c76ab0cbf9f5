import json

import pytest
from typer.testing import CliRunner

from mcl_actions.cli.main import app
from mcl_actions.sandbox import shop
from tests.rig.harness import merged, settings_for, write_workspace
from tests.writes.support import define


class Report(dict):
    """By check, its row."""

    def named(self, status):
        return {check for check, row in self.items() if row["status"] == status}


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Runs the command in this process. A stand-in without a broker is read through the events API."""
    monkeypatch.setattr("mcl_actions.runtime.process.configure_logging", lambda **options: None)
    monkeypatch.setattr("mcl_actions.sandbox.gms.streams._LONGEST_WAIT", 0.05)

    def run(datahub, *flags, pipelines=(), inbox=None, settings=None):
        source = {} if datahub.bootstrap else {"source": {"kafka": None, "events_api": {}}}
        written = merged(settings_for(datahub=datahub, inbox=inbox, **source), settings or {})
        write_workspace(tmp_path, *pipelines, settings=written)
        done = CliRunner().invoke(
            app, ["doctor", "--json", "-w", str(tmp_path), *flags], catch_exceptions=False
        )
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        report = Report((row["check"], row) for row in rows)
        assert len(report) == len(rows) and all(list(row) == ["check", "status", "detail"] for row in rows)
        assert done.exit_code == bool(report.named("failed"))
        return report

    return run


@pytest.fixture
def stocked():
    def stock(datahub):
        for urn, aspect, value in shop.aspects():
            datahub.put(urn, aspect, value)
        define(datahub)
        return datahub

    return stock
