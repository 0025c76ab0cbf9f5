import sys
from types import SimpleNamespace

import pytest

from mcl_actions.cli.main import main
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.rehearsal import rehearse
from mcl_actions.workspace.workspace import inspect_workspace, load_workspace
from tests.rig.harness import settings_for, write_workspace

NOWHERE = "http://127.0.0.1:1/"
CONNECTIONS = {
    "slack": {"slack": {"token": "xoxb-for-tests", "api_url": NOWHERE}},
    "audit": {"webhook": {"url": NOWHERE}},
}


@pytest.fixture
def write(tmp_path):
    def write(*pipelines, files=None, settings=None):
        settings = settings or settings_for(connections=CONNECTIONS)
        return write_workspace(tmp_path, *pipelines, settings=settings, files=files)

    return write


@pytest.fixture
def load(write):
    return lambda *pipelines, **more: load_workspace(write(*pipelines, **more))


@pytest.fixture
def problems(write):
    return lambda *pipelines, **more: inspect_workspace(write(*pipelines, **more), need_secrets=True).problems


@pytest.fixture
def command(capsys, monkeypatch):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["mcl-actions", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=output.out, err=output.err)

    return command


@pytest.fixture
def outcome(load, datahub):
    """The lines that the pipeline would log, a Mismatch, or None if intake drops the event."""

    async def outcome(text, event):
        steps = "" if "do:" in text else "\ndo: {log: fired}"
        workspace = load(f"name: p\n{text}{steps}", settings=settings_for(datahub=datahub))
        gms = Gms(workspace.settings.datahub)
        catalogue = LiveCatalogue(gms).since(0)
        try:
            for candidate in Router(workspace.pipelines).route(event)[1]:
                match = await candidate.pipeline.confirm(event.dump(), candidate.changes, catalogue)
                if not isinstance(match, Match):
                    return match
                effects = await rehearse(candidate.pipeline, [match], catalogue)
                return [each.effect.summary["text"] for each in effects]
        finally:
            await gms.close()

    return outcome
