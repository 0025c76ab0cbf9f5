"""What people do and look up at the terminal, and trying roles in the sandbox."""

import asyncio
import csv
import io
import json
import os
import time

import httpx
import pytest

from mcl_actions.cli.trial import trial
from mcl_actions.cli.trial_sign_in import stand_in_for_sign_in
from mcl_actions.sandbox.sandbox import Sandbox
from tests.pipelines.conftest import command  # noqa: F401
from tests.rig import approvals, mcl
from tests.rig.harness import Clock, running, write_workspace

DESCRIBED = "{name: described, where: {type: dataset}, must: {description: {exists: true}}}"
FINANCE = "urn:li:domain:6f1c"


@pytest.fixture
def cli(command, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)

    async def run(*arguments, code=0):
        done = await asyncio.to_thread(command, *arguments)
        assert done.code == code, done.out + done.err
        return [json.loads(line) for line in done.out.splitlines()] if "--json" in arguments else done

    return run


@pytest.fixture
def start(tmp_path, datahub):
    return lambda *pipelines: running(tmp_path, *pipelines, datahub=datahub, clock=Clock(time.time()))


async def test_columns_are_approved_reopened_and_found_in_the_log(start, cli, datahub):
    approvals.set_columns(datahub)
    async with start(approvals.suggesting()) as rig:
        (asked,) = await approvals.suggest(rig, datahub, "a_mail", "B_mail", "c_mail")
        approve = ("approvals", "approve", asked.request.id, "--column", "a_mail", "--column")
        assert "did you mean" in (await cli(*approve, "c_mial", code=1)).err
        assert "partly approved" in (await cli(*approve, "b_mail", "--reason", "=checked")).out
        await rig.advance(600)
        assert approvals.tagged_columns(datahub) == ["B_mail", "a_mail"]
        await cli("approvals", "reopen", asked.request.id)
        listed = (await cli("approvals", "list")).out
        assert "column c_mail" in listed and "column a_mail" not in listed
        await cli("approvals", "reopen", asked.request.id, code=1)

    found = await cli("audit", "--entity", "orders", "--pipeline", "pii", "--since", "1h", "--json")
    assert [(each["operation"], len(each["effects"]), each["outcome"]) for each in found] == [
        ("reopen", 1, None),
        ("reject", 1, None),
        ("approve", 2, "done"),
    ]
    sheet = (await cli("audit", "--action", "approve", "--who", "terminal", "--csv")).out
    (row,) = csv.DictReader(io.StringIO(sheet.removeprefix("\ufeff")))
    assert (row["entity_name"], row["note"]) == ("db.orders", "'=checked")
    assert "add tag pii on column B_mail" in (await cli("audit")).out
    assert (await cli("audit", "--until", "1h")).out == "Nothing matches.\n"
    assert "did you mean 'approve'" in (await cli("audit", "--action", "aprove", code=1)).err
    assert (await cli("executions", "list", "--json"))[0]["actor"].startswith("urn:li:corpuser:")


async def test_a_waiver_is_taken_back_and_an_outage_is_no_all_clear(start, cli, datahub):
    datahub.put(FINANCE, "domainProperties", {"name": "Finance"})
    datahub.put(mcl.dataset(), "domains", {"domains": [FINANCE]})
    async with start(DESCRIBED) as rig:
        await rig.advance(60)
        (finding,) = rig.findings()
        assert "that a person has waived" in (await cli("findings", "unwaive", finding.id, code=1)).err
        await cli("findings", "waive", finding.id, "--for", "30d", "--reason", "Later")
        assert (await cli("findings", "unwaive", "--domain", "Finance")).out == "1 unwaived\n"
        await rig.advance(600)
        assert [each.status for each in rig.findings()] == ["open"]
    datahub.fail(503)
    assert "cannot be told" in (await cli("findings", "list", "--domain", "Finance", "--csv", code=1)).err


@pytest.mark.slow
async def test_the_sandbox_signs_people_in_as_the_workspace_says(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    console = {"sign_in": "datahub", "viewers": ["ana"], "operators": ["urn:li:corpGroup:platform"]}
    write_workspace(tmp_path, "{name: quiet, when: tag.added, do: [log]}", settings={"console": console})
    statuses = {}
    with Sandbox() as sandbox:
        sign_in = stand_in_for_sign_in(tmp_path, sandbox.datahub)
        async with trial(sandbox, tmp_path, asyncio.Event(), console=sign_in.settings) as started:
            for token in ("sandbox-ana", "sandbox-member-of-platform", "sandbox-ben", "a-guess"):
                async with httpx.AsyncClient(base_url=started.worker.url, trust_env=False) as client:
                    signed_in = await client.post("/sign-in", data={"token": token})
                    statuses[token] = signed_in.status_code, (await client.get("/playground")).status_code
    assert list(statuses.values()) == [(303, 403), (303, 200), (403, 401), (401, 401)]
    assert "sandbox-member-of-platform" in sign_in.advice
