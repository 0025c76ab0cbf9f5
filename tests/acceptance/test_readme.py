"""The commands that the README shows, run from a wheel's contents, outside the checkout."""

import os
import re
import shlex
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
SHOWN = re.findall(r"^\$ (mcl-actions [^#\n]*?) *(?:#.*)?$", README, re.MULTILINE)
STAYS_UP = ("mcl-actions sandbox", "mcl-actions run", "mcl-actions actions")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """How to start the command so that it finds the package in the wheel, and not in the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    options = {
        "cwd": folder,
        "env": {**os.environ, "PYTHONPATH": str(folder / "site"), "COLUMNS": "120"},
        "text": True,
    }
    where = subprocess.check_output(
        [sys.executable, "-c", "import mcl_actions as m; print(m.__file__)"], **options
    )
    assert where.startswith(str(folder))
    return lambda line: subprocess.Popen(
        [sys.executable, "-m", "mcl_actions", *shlex.split(line)[1:]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        **options,
    )


def finished(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def test_the_demo_tells_its_story_and_the_readme_quotes_it(installed):
    assert "mcl-actions demo" in subprocess.check_output(["make", "--dry-run", "demo"], cwd=ROOT, text=True)
    output = finished(installed("mcl-actions demo"))
    for told in (
        "Slack, to @Ben Okafor",
        "Owner Ben Okafor (technical owner) removed",
        "signed v1,",
        "Column amount of type numeric removed",
        "Tag pii added to column contact_email",
        "finance.daily_revenue*: needs attention (gold-is-fresh)",
        "finance.daily_revenue*: fixed (gold-is-fresh)",
    ):
        assert told in output
    assert re.search(r"gold-is-fresh +100.0% +1 +0 +0\n", output)
    assert re.search(r"owned-and-described +66.6% +2 +1 +0\n", output)
    assert "Tag pii added to column email_verified" not in output
    quoted = re.findall(r"^│ (.*?) *│$", README, re.MULTILINE)
    assert quoted and all(line in output for line in quoted)


def test_each_command_that_ends_succeeds(installed):
    ending = [line for line in SHOWN if not line.startswith(STAYS_UP)]
    assert len(ending) >= 3
    for line in ending:
        finished(installed(line))


def test_the_sandbox_shows_live_data_in_the_console(installed):
    finished(installed("mcl-actions init elsewhere"))
    (line,) = (line for line in SHOWN if line.startswith("mcl-actions sandbox"))
    with installed(re.sub(r"-w \S+", "-w elsewhere", line)) as process:
        try:
            url = next(found[1] for each in process.stdout if (found := re.search(r"Console +(\S+)", each)))
            eventually(lambda: "shop.customers" in httpx.get(f"{url}/executions").text)
        finally:
            process.send_signal(signal.SIGINT)
        finished(process)
