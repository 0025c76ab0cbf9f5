"""`sandbox -w` stands in for whatever connections a workspace names."""

import asyncio
import re
import signal
import subprocess

import httpx
import orjson
import pytest
from confluent_kafka import Consumer, TopicPartition

from mcl_actions.actions.connection_kinds import ConnectionEntry
from mcl_actions.cli.trial import connections_of, trial
from mcl_actions.sandbox import shop
from mcl_actions.sandbox.sandbox import NamedConnection, Sandbox
from mcl_actions.workspace.settings import Settings
from tests.rig.harness import write_workspace
from tests.rig.worker import COMMAND

PIPELINE = """\
    name: everywhere
    when: owner.added
    do:
      - webhook: {via: classifier}
      - webhook: {via: not yet/declared}
      - slack: {via: bot, to: "#data"}
      - slack: {via: one-channel}
      - teams: {via: finance}
      - notify: {via: pager}
      - kafka
    """


async def test_every_connection_is_stood_in_for_and_none_is_used(tmp_path, inbox, monkeypatch):
    monkeypatch.setenv("DATAHUB_ACTIONS_KAFKA_ENV_PROPERTIES_ENABLED", "false")
    monkeypatch.setenv("http_proxy", inbox.origin)
    monkeypatch.setenv("no_proxy", "example.com")
    ran = tmp_path / "ran"
    connections = {
        "classifier": {"webhook": {"url": inbox.webhook_url, "headers": {"x-key": "the-real-key"}}},
        "bot": {"slack": {"token": {"command": ["touch", str(ran)]}, "api_url": inbox.slack_api_url}},
        "one-channel": {"slack": {"webhook_url": "${A_VARIABLE_THAT_IS_NOT_SET}"}},
        "finance": {"teams": {"url": inbox.teams_url}},
        "pager": {"notify": {"url": f"json://127.0.0.1:{inbox.port}/webhook"}},
        "bus": {"kafka": {"bootstrap": f"127.0.0.1:{inbox.port}", "topic": "governance"}},
    }
    settings = {"datahub": {"url": inbox.origin}, "connections": connections}
    root = write_workspace(tmp_path, PIPELINE, settings=settings)
    with Sandbox() as sandbox:
        sandbox.seed()
        async with trial(sandbox, root, asyncio.Event()) as running:
            sandbox.datahub.put(shop.ORDERS, "ownership", shop.ownership("ben", "ana"))
            await running.until_quiet()
        consumer = Consumer({"bootstrap.servers": sandbox.broker.bootstrap, "group.id": "reader"})
        consumer.assign([TopicPartition("governance", number, 0) for number in range(4)])
        produced = orjson.loads(consumer.poll(20).value())
        consumer.close()
    assert sorted((each.service, each.to) for each in sandbox.inbox.deliveries) == [
        ("slack", "#data"),
        ("slack", "/slack/hooks/sandbox/one-channel"),
        ("teams", "/teams/workflow/finance"),
        ("webhook", "/webhook/classifier"),
        ("webhook", "/webhook/not yet/declared"),
        ("webhook", "/webhook/pager"),
    ]
    assert produced["data"]["entity"]["urn"] == shop.ORDERS
    assert not any("x-key" in request.headers for request in sandbox.inbox.requests)
    assert inbox.requests == []
    assert not ran.exists()


def test_no_kind_of_connection_lacks_a_stand_in():
    kinds = list(ConnectionEntry.model_fields)
    with Sandbox() as sandbox:
        settings = sandbox.settings_for(NamedConnection(f"my-{kind}", kind) for kind in kinds)
    assert [entry.key for entry in Settings.model_validate(settings).connections.values()] == kinds


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("do: webhook", {"audit": "webhook"}),
        ("do: [webhook, {webhook: {via: crm}}]", {"crm": "webhook"}),
        ("do: {kafka: events}", {"audit": "webhook", "kafka": "kafka"}),
        ("do: {webhook: {via: crm}}\nmode: disabled", {"audit": "webhook"}),
        ("do: {ticket: GOV}\nmode: disabled", {"audit": "webhook", "jira": "jira"}),
        ("do: {ticket: GOV}", {"audit": "webhook", "jira": "jira"}),
        ("do: {ticket: {via: code, project: acme/gov}}", {"audit": "webhook", "code": "github"}),
        ("do: [", {"audit": "webhook"}),
    ],
)
def test_a_folder_without_settings_gets_what_its_steps_need(tmp_path, rest, expected):
    (tmp_path / "pipelines").mkdir()
    (tmp_path / "pipelines/p.yaml").write_text(f"name: p\nwhen: tag.added\n{rest}")
    found = {each.name: each.kind for each in connections_of(tmp_path)}
    assert found == {"slack": "slack", "teams": "teams", **expected}


@pytest.mark.slow
def test_the_receiver_takes_and_shows_any_method_path_and_query(tmp_path):
    root = write_workspace(tmp_path, settings={"connections": {"crm": {"webhook": {"url": "${CRM_URL}"}}}})
    requests = [("PUT", "/tables/a%2Fb%0Ac?dry=1&q=x%20y"), ("GET", "?id=1"), ("DELETE", "/"), ("PATCH", "")]
    command = [*COMMAND, "sandbox", "--no-worker", "--empty", "-w", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            welcome = ""
            while "Ctrl-C" not in welcome and (line := process.stdout.readline()):
                welcome += line
            url = re.search(r"crm:\s+webhook:\s+url: (\S+)", welcome)[1]
            statuses = {httpx.request(method, url + rest).status_code for method, rest in requests}
        finally:
            process.send_signal(signal.SIGINT)
        shown = process.stdout.read()
    assert statuses == {200}
    assert re.findall("webhook -> (.*)", shown) == [
        f"{method} /webhook/crm{rest}" for method, rest in requests
    ]
