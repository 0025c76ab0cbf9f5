"""Run DataHub's own `datahub ingest` against a stand-in."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# After each run the CLI asks public hosts for its latest release, and it has no setting to stop that.
_WITHOUT_UPGRADE_CHECK = """
from datahub.upgrade import upgrade
assert upgrade.check_upgrade_post
upgrade.check_upgrade_post = lambda **_: None
from datahub.entrypoints import main
main()
"""


def ingest(url, path):
    """Load a file or a folder of files. Starting the CLI takes seconds, so load much at once."""
    with tempfile.TemporaryDirectory() as home:
        recipe = Path(home, "recipe.yaml")
        recipe.write_text(json.dumps({"source": {"type": "file", "config": {"path": str(path.resolve())}}}))
        variables = {"HOME": home, "DATAHUB_GMS_URL": url, "DATAHUB_TELEMETRY_ENABLED": "false"}
        done = subprocess.run(
            [sys.executable, "-c", _WITHOUT_UPGRADE_CHECK, "ingest", "-c", recipe, "--no-default-report"],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
