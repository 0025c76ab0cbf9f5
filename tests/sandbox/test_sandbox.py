"""The three stand-ins together, and the command that runs them."""

import json
import re
import shlex
import signal
import subprocess
import sys

import httpx
import pytest
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from mcl_actions.errors import InputError
from mcl_actions.sandbox import shop
from mcl_actions.sandbox.sandbox import Sandbox
from mcl_actions.workspace.settings import Settings


def test_its_settings_win_over_variables_meant_for_a_real_datahub(monkeypatch):
    monkeypatch.setenv("DATAHUB_GMS_TOKEN", "real")
    monkeypatch.setenv("METADATA_CHANGE_LOG_VERSIONED_TOPIC_NAME", "real")
    with Sandbox() as sandbox:
        settings = Settings.model_validate(sandbox.settings)
        assert (settings.datahub.url, settings.datahub.token) == (sandbox.datahub.url, None)
    assert settings.source.kafka.topics.versioned == "MetadataChangeLog_Versioned_v1"
    kinds = {name: entry.kind for name, entry in settings.connections.items()}
    assert kinds == {"slack": "slack", "audit": "webhook", "teams": "teams"}


def test_slack_knows_every_user_of_a_catalogue_that_is_loaded(shared_data):
    path = shared_data / "showcase" / "02-data.json"
    profiles = [
        it["aspect"]["json"] for it in json.loads(path.read_bytes()) if it["aspectName"] == "corpUserInfo"
    ]
    names = {profile["email"]: profile["displayName"] for profile in profiles}
    assert len(names) >= 10
    names["never.ingested@example.com"] = "never.ingested@example.com"
    with Sandbox() as sandbox:
        sandbox.datahub.load(path)
        sandbox.datahub.put(shop.ORDERS, "ownership", shop.ownership("never.ingested@example.com"))
        slack = WebClient(sandbox.inbox.slack_token, base_url=sandbox.inbox.slack_api_url)
        for email in names:
            slack.chat_postMessage(channel=slack.users_lookupByEmail(email=email)["user"]["id"], text="hello")
        assert [sandbox.as_read(each)[0] for each in sandbox.inbox.slack] == [
            f"@{it}" for it in names.values()
        ]
        with pytest.raises(SlackApiError, match="users_not_found"):
            slack.users_lookupByEmail(email="stranger@example.com")


def test_a_port_in_use_is_named(inbox):
    with pytest.raises(InputError, match=f"{inbox.port}: Address already in use"), Sandbox(port=inbox.port):
        pass


@pytest.mark.slow
def test_the_command_takes_the_edit_that_it_suggests_and_shows_what_the_inbox_gets(tmp_path):
    command = [
        sys.executable,
        "-c",
        "from mcl_actions.cli.main import main; main()",
        "sandbox",
        "--no-worker",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            welcome = ""
            while "Ctrl-C" not in welcome and (line := process.stdout.readline()):
                welcome += line
            _, url, *_, edit = shlex.split(re.search(r"curl .*", welcome)[0])
            httpx.post(url, content=edit)
            owners = httpx.get(f"{url}/{shop.ORDERS}/ownership").json()["value"]["owners"]
            inbox = re.search(r"Inbox +(\S+)", welcome)[1]
            httpx.post(f"{inbox}/slack/hooks/x", json={"text": "hello \x1b[2J"})
            links = f"<{url}|R&amp;D> waits: <https://console.example.com/approvals|decide>"
            message = {"channel": "U0000000001", "text": links}
            httpx.post(
                f"{inbox}/slack/api/chat.postMessage",
                json=message,
                headers={"Authorization": "Bearer xoxb-sandbox"},
            )
        finally:
            process.send_signal(signal.SIGINT)
        shown = process.stdout.read()
    assert [owner["owner"] for owner in owners] == ["urn:li:corpuser:dana"]
    assert "slack -> /slack/hooks/x\n  hello" in shown
    assert "slack -> @Ana Silva\n  R&D waits: decide (https://console.example.com/approvals)" in shown
    assert "\x1b" not in shown
    assert process.returncode == 0
