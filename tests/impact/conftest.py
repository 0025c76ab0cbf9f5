import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcl_actions.cli.main import main
from tests.impact.support import BREAKING, proposals
from tests.rig.harness import settings_for, write_workspace


@pytest.fixture
def impact(tmp_path, datahub, inbox, capsys, monkeypatch):
    def impact(old, new, *flags, pipelines=(BREAKING,), settings=None):
        settings = settings_for(datahub=datahub, inbox=inbox) | (settings or {})
        root = write_workspace(tmp_path / "workspace", *pipelines, settings=settings)
        paths = []
        for name, given in (("old.json", old), ("new.json", new)):
            paths.append(given if isinstance(given, Path) else tmp_path / name)
            if not isinstance(given, Path):
                paths[-1].write_text(given if isinstance(given, str) else json.dumps(proposals(given)))
        monkeypatch.setattr(sys, "argv", ["mcl-actions", "impact", *map(str, paths), "-w", str(root), *flags])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        lines = [json.loads(line) for line in out.splitlines()] if "--json" in flags else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, lines=lines)

    return impact
