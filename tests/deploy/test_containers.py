"""What can be checked without a container engine."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from mcl_actions.workspace.workspace import load_workspace
from tests.rig.harness import WEBHOOK_SECRET

pytestmark = pytest.mark.slow

COMPOSE = ["docker-compose", "--file", "deploy/compose.yaml", "--env-file", "/dev/null", "config"]
SHELL = {
    "MCL_ACTIONS_CONSOLE_TOKEN": "a-token-for-compose",
    "SLACK_BOT_TOKEN": "xoxb-for-compose",
    "AUDIT_URL": "https://audit.example.com/",
    "AUDIT_SECRET": WEBHOOK_SECRET,
    "TEAMS_WORKFLOW_URL": "https://teams.example.com/workflow",
}


def test_compose_points_the_example_workspace_at_the_quickstart(run, monkeypatch, pytestconfig):
    config = json.loads(run(*COMPOSE, "--format", "json", env=SHELL))
    worker, root = config["services"]["worker"], pytestconfig.rootpath
    of_image = dict(re.findall(r"(MCL_ACTIONS_\w+)=(\S+)", (root / "deploy/Dockerfile").read_text()))
    for name, value in (of_image | worker["environment"]).items():
        if value is not None:
            monkeypatch.setenv(name, value)
    settings = load_workspace(root).settings

    assert config["networks"]["datahub"].items() >= {"name": "datahub_network", "external": True}.items()
    assert (settings.datahub.url, settings.source.kafka.bootstrap) == (
        "http://datahub-gms:8080",
        "broker:29092",
    )
    assert settings.listen == f"0.0.0.0:{worker['ports'][0]['target']}"
    assert settings.console.token.literal == SHELL["MCL_ACTIONS_CONSOLE_TOKEN"]
    assert all(Path(each["source"]).exists() for each in worker["volumes"] if each["type"] == "bind")


def test_compose_asks_for_the_consoles_token(run):
    assert "MCL_ACTIONS_CONSOLE_TOKEN" in run(*COMPOSE, ok=False)


def test_the_image_is_given_all_that_the_wheel_is_built_from(pytestconfig):
    root = pytestconfig.rootpath
    project = tomllib.loads((root / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "requirements.txt", "src", project["project"]["readme"]}
    needed |= project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"].keys()
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", (root / "deploy/Dockerfile").read_text(), re.MULTILINE)
    allowed = re.findall(r"^!(.*)", (root / "deploy/Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert set(" ".join(copies).split()) == set(allowed) == needed


def test_the_ci_example_is_a_valid_workflow(run):
    assert run("actionlint", "deploy/ci/pipelines.yml", "deploy/ci/impact.yml") == ""


def test_the_workflow_for_a_real_datahub_is_valid(run):
    assert run("actionlint", ".github/workflows/datahub.yml") == ""
