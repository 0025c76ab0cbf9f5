"""The kinds of connection that `mcl-actions.yaml` can declare, and the actions that send messages."""

from typing import Any

from pydantic import BaseModel, model_validator

from mcl_actions.actions.action import Action
from mcl_actions.actions.connection import Connection
from mcl_actions.actions.kafka.step import Kafka, KafkaConnection
from mcl_actions.actions.log import Log
from mcl_actions.actions.notify import Notify, NotifyConnection
from mcl_actions.actions.slack.connection import SlackConnection
from mcl_actions.actions.slack.step import Slack
from mcl_actions.actions.teams.step import Teams, TeamsConnection
from mcl_actions.actions.tickets.github import GitHubConnection
from mcl_actions.actions.tickets.jira import JiraConnection
from mcl_actions.actions.tickets.step import Ticket
from mcl_actions.actions.tickets.tracker import TRACKER
from mcl_actions.actions.webhook.connection import WebhookConnection
from mcl_actions.actions.webhook.step import Webhook
from mcl_actions.documents.keys import YAML_MAP

MESSAGE_ACTIONS: tuple[type[Action], ...] = (Slack, Teams, Notify, Webhook, Kafka, Log, Ticket)


def kind_of(key: str) -> str:
    """The `connection_kind` of the actions that can use a connection which is declared with this key."""
    return TRACKER if key in ("jira", "github") else key


class ConnectionEntry(BaseModel):
    """One destination: a map with one key, its kind."""

    model_config = YAML_MAP

    slack: SlackConnection | None = None
    """A Slack workspace, or one channel's incoming webhook."""
    webhook: WebhookConnection | None = None
    """An HTTP endpoint."""
    teams: TeamsConnection | None = None
    """A Teams channel or chat."""
    kafka: KafkaConnection | None = None
    """A Kafka cluster to produce to."""
    notify: NotifyConnection | None = None
    """E-mail, PagerDuty or another service that Apprise reaches."""
    jira: JiraConnection | None = None
    """A Jira Cloud site, for tickets."""
    github: GitHubConnection | None = None
    """GitHub's issues, for tickets."""

    @model_validator(mode="before")
    @classmethod
    def _kind_without_keys(cls, value: Any) -> Any:
        """So that the mistake reported is the missing key, not the missing kind."""
        if isinstance(value, dict):
            return {kind: {} if settings is None else settings for kind, settings in value.items()}
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> "ConnectionEntry":
        if len(self.model_fields_set) != 1:
            raise ValueError(f"a connection has exactly one of the keys {', '.join(type(self).model_fields)}")
        return self

    @property
    def key(self) -> str:
        return next(iter(self.model_fields_set))

    @property
    def kind(self) -> str:
        return kind_of(self.key)

    @property
    def connection(self) -> Connection:
        connection: Connection = getattr(self, self.key)
        return connection
