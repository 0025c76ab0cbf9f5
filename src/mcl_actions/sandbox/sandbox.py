"""Starts the stand-ins and a Kafka broker together, and gives the settings that point a worker at them."""

import base64
import html
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field
from typing import Any, Self
from urllib.parse import quote

from confluent_kafka import Producer

from mcl_actions.sandbox import shop
from mcl_actions.sandbox.github import GitHub
from mcl_actions.sandbox.gms.change_log import PROPOSAL_TOPIC, Topics
from mcl_actions.sandbox.gms.stand_in import DataHub
from mcl_actions.sandbox.inbox import Delivery, Inbox
from mcl_actions.sandbox.jira import Jira
from mcl_actions.sandbox.staff import Staff

_SLACK_LINK = re.compile(r"<(https?://[^|>]+)\|([^>]+)>")


@dataclass(frozen=True, slots=True)
class NamedConnection:
    """A connection that the sandbox is to stand in for."""

    name: str
    kind: str
    written: Mapping[str, Any] = field(default_factory=dict)
    """Its keys in the workspace's settings, with no variable filled in."""

    def literal(self, key: str, default: str) -> str:
        """For a setting that steps depend on, such as a topic. Never use it for an address or a secret."""
        value = self.written.get(key)
        return value if value and isinstance(value, str) and "${" not in value else default


USUAL = (
    NamedConnection("slack", "slack"),
    NamedConnection("audit", "webhook"),
    NamedConnection("teams", "teams"),
)


class EmbeddedBroker:
    """librdkafka's mock cluster: the real wire protocol on loopback, alive as long as its owning client.

    A topic appears when a producer first asks for it, and keeps about 5 MB a partition.
    """

    def __enter__(self) -> Self:
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (broker,) = self._owner.list_topics(timeout=30).brokers.values()
        self.bootstrap = f"{broker.host}:{broker.port}"
        return self

    def __exit__(self, *_: object) -> None:
        del self._owner

    def create_topic(self, name: str) -> None:
        self._owner.list_topics(name, timeout=30)


class Sandbox:
    """A context manager. `port` is the stand-in DataHub's; 0 takes a free one."""

    def __init__(self, *, port: int = 0) -> None:
        self._port = port
        self.webhook_secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.broker = stack.enter_context(EmbeddedBroker())
            for topic in (*astuple(Topics()), PROPOSAL_TOPIC):
                self.broker.create_topic(topic)
            # The embedded broker gives a topic four partitions, where DataHub has one.
            datahub = DataHub(bootstrap=self.broker.bootstrap, partition=0, port=self._port)
            self.datahub = stack.enter_context(datahub)
            self.datahub.consume_proposals()
            self.inbox = stack.enter_context(Inbox())
            self._staff = Staff(self.datahub, self.inbox)
            self.inbox.before_look_up = self._staff.catch_up
            self.jira = stack.enter_context(Jira())
            self.github = stack.enter_context(GitHub())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def settings(self) -> dict[str, Any]:
        return self.settings_for(USUAL)

    def settings_for(self, connections: Iterable[NamedConnection]) -> dict[str, Any]:
        """A `mcl-actions.yaml` that points a worker here.

        It spells out the settings that variables would otherwise fill with a real DataHub's values.
        """
        topics = self.datahub.topics
        kafka = {
            "bootstrap": self.broker.bootstrap,
            "schema_registry": self.datahub.registry_url,
            "topics": {
                "versioned": topics.versioned,
                "timeseries": topics.timeseries,
                "failed": topics.failed,
                "proposals": PROPOSAL_TOPIC,
            },
            "properties": {"security.protocol": "plaintext"},
        }
        return {
            "datahub": {"url": self.datahub.url, "token": None, "headers": {}},
            "source": {"kafka": kafka},
            "connections": {
                each.name: {each.kind: keys} for each in connections if (keys := self._stand_in(each))
            },
        }

    def _stand_in(self, connection: NamedConnection) -> dict[str, Any] | None:
        """Made afresh rather than edited from the workspace's, so that no real address or secret is left."""
        inbox, name = self.inbox, quote(connection.name, safe="")
        bot = {"token": inbox.slack_token, "api_url": inbox.slack_api_url}
        bot |= {"app_token": inbox.slack_app_token} if "app_token" in connection.written else {}
        is_incoming_webhook = "webhook_url" in connection.written and "token" not in connection.written
        by_kind: dict[str, dict[str, Any]] = {
            "slack": {"webhook_url": f"{inbox.slack_webhook_url}/{name}"} if is_incoming_webhook else bot,
            "webhook": {"url": f"{inbox.webhook_url}/{name}", "secrets": [self.webhook_secret]},
            "teams": {"url": inbox.teams_url.replace("?", f"/{name}?")},
            "kafka": {"bootstrap": self.broker.bootstrap, "topic": connection.literal("topic", "sandbox")},
            "notify": {"url": f"{inbox.webhook_url.replace('http', 'json', 1)}/{name}"},
            "jira": self.jira.connection,
            "github": self.github.connection,
        }
        return by_kind.get(connection.kind)

    def seed(self) -> None:
        """Load the shop's catalogue."""
        for urn, aspect, value in shop.aspects():
            self.datahub.put(urn, aspect, value, actor=self.datahub.caller, runId="sandbox-seed")
        self._staff.catch_up()

    def as_read(self, message: Delivery) -> tuple[str, str]:
        """A Slack message's recipient and text, for a terminal. The stand-in DataHub has no pages."""

        def in_words(link: re.Match[str]) -> str:
            return link[2] if link[1].startswith(f"{self.datahub.url}/") else f"{link[2]} ({link[1]})"

        name = self._staff.name_of(message.to)
        return f"@{name}" if name else message.to, html.unescape(_SLACK_LINK.sub(in_words, message.text))
