import sys
from types import SimpleNamespace

import pytest

from mcl_actions.cli.main import main
from mcl_actions.pipelines.workspace import inspect_workspace, load_workspace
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
