"""`mcl-actions.yaml`: the operator's settings."""

import os
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    IPvAnyNetwork,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mcl_actions.actions.connection import DATAHUB, Connection
from mcl_actions.actions.connection_kinds import ConnectionEntry
from mcl_actions.datahub.settings import DataHubSettings
from mcl_actions.documents.keys import YAML_MAP
from mcl_actions.durations import Duration
from mcl_actions.events.source_settings import EventsApiSettings, KafkaSettings, from_variable
from mcl_actions.secrets import Secret
from mcl_actions.setting_types import NOT_A_URL, checked_header_name, is_web_url
from mcl_actions.workspace.state_setting import DEFAULT_STATE, State

EVERYONE = "*"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"'{address}' is not an address; write one such as 127.0.0.1:8200")
    return host.strip("[]"), int(port)


def _checked_address(address: str) -> str:
    split_address(address)
    return address


class _Settings(BaseModel):
    model_config = YAML_MAP

    @model_validator(mode="before")
    @classmethod
    def _empty_sections(cls, value: Any) -> Any:
        """A key whose children are all commented out reads as null."""
        if isinstance(value, dict):
            return {key: {} if item is None and key in _SECTIONS else item for key, item in value.items()}
        return value


_SECTIONS = frozenset(
    {"datahub", "source", "kafka", "events_api", "delivery", "findings", "console", "connections"}
)


class SourceSettings(_Settings):
    kafka: KafkaSettings = Field(default_factory=KafkaSettings)
    """Read the change log from Kafka: the default."""
    events_api: EventsApiSettings | None = None
    """Read it from DataHub's events API instead."""

    @model_validator(mode="after")
    def _only_one(self) -> "SourceSettings":
        if self.events_api and "kafka" in self.model_fields_set:
            raise ValueError("choose either `kafka` or `events_api`")
        return self


class DeliverySettings(_Settings):
    retry_for: Duration = 86400.0
    """How long a transient failure is retried before the effect fails."""
    keep_history: Duration = 30 * 86400.0
    """How long executions that are done, skipped or discarded are kept."""
    action_timeout: Duration = 60.0
    """How long one call of a Python action may take."""
    shutdown_timeout: Duration = 20.0
    """How long a stopping worker waits for the effects in flight."""
    lease: Duration = 30.0
    """How long after a worker on PostgreSQL dies its work passes to the others."""


def _checked_url(url: str) -> str:
    if not is_web_url(url):
        raise ValueError(f"this {NOT_A_URL}")
    return url.rstrip("/")


class ProxySignIn(_Settings):
    header: Annotated[str, AfterValidator(checked_header_name)]
    """The header in which a proxy names the person, by their DataHub user id or URN."""
    trusted_proxies: list[IPvAnyNetwork] = Field(min_length=1)
    """The addresses or networks, such as `10.0.4.0/24`, from which that header counts."""


class ConsoleSettings(_Settings):
    url: Annotated[str, AfterValidator(_checked_url)] | None = None
    """Where people open the console, for links in messages. By default `listen`."""
    token: Secret | None = Field(
        default_factory=lambda: (
            Secret(token) if (token := os.environ.get("MCL_ACTIONS_CONSOLE_TOKEN")) else None
        )
    )
    """A shared token, which signs in as an operator. Off loopback, the console needs this or `sign_in`."""
    sign_in: Literal["datahub"] | ProxySignIn | None = None
    """How people say who they are: with their own DataHub access token, or through a proxy."""
    viewers: list[str] = Field(default_factory=list)
    """The users and groups who may look, by id or URN. `"*"` is everyone who can sign in."""
    operators: list[str] = Field(default_factory=list)
    """The users and groups who may also retry, release, discard, mute, undo and use the playground."""

    @field_validator("sign_in", mode="before")
    @classmethod
    def _one_form(cls, value: Any, info: ValidationInfo) -> Any:
        """A union would report a mistake once for each of its forms."""
        if isinstance(value, dict):
            return ProxySignIn.model_validate(value, context=info.context)
        if not (value in (None, "datahub") or isinstance(value, ProxySignIn)):
            raise ValueError("write `datahub`, or a map with `header` and `trusted_proxies`")
        return value

    @model_validator(mode="after")
    def _roles_go_with_sign_in(self) -> "ConsoleSettings":
        if self.sign_in and not (self.viewers or self.operators):
            raise ValueError('`sign_in` lets nobody in without `viewers` or `operators`; "*" is everyone')
        if (self.viewers or self.operators) and not self.sign_in:
            raise ValueError("`viewers` and `operators` need `sign_in`, which tells who someone is")
        return self


class FindingsSettings(_Settings):
    scan_every: Duration = 6 * 3600.0
    """How often rules are judged on the whole catalogue, beside when one is new or edited."""


def _not_reserved(connections: dict[str, ConnectionEntry]) -> dict[str, ConnectionEntry]:
    if DATAHUB in connections:
        raise ValueError(f"the name '{DATAHUB}' is taken by the connection that write-backs use")
    return connections


class Settings(_Settings):
    datahub: DataHubSettings = Field(default_factory=DataHubSettings)
    """The DataHub to read from and write to."""
    source: SourceSettings = Field(default_factory=SourceSettings)
    """Where events come from."""
    state: State = DEFAULT_STATE
    """The store: a SQLite file, relative to the workspace, or a PostgreSQL URL."""
    listen: Annotated[str, AfterValidator(_checked_address)] = from_variable(
        "MCL_ACTIONS_LISTEN", "127.0.0.1:8200"
    )
    """The address of the console, health and metrics: by default `MCL_ACTIONS_LISTEN` or `127.0.0.1:8200`."""
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    """Access to the console."""
    delivery: DeliverySettings = Field(default_factory=DeliverySettings)
    """Retries, timeouts and how long history is kept."""
    findings: FindingsSettings = Field(default_factory=FindingsSettings)
    """Scans."""
    connections: Annotated[dict[str, ConnectionEntry], AfterValidator(_not_reserved)] = Field(
        default_factory=dict
    )
    """Destinations by name, each a map with one key: its kind."""

    @field_validator("source")
    @classmethod
    def _carries_the_writes(cls, source: SourceSettings, info: ValidationInfo) -> SourceSettings:
        if source.events_api and "datahub" in info.data and info.data["datahub"].write == "kafka":
            raise ValueError("`datahub.write: kafka` needs `source.kafka`, for its brokers and its registry")
        return source

    @cached_property
    def connection(self) -> dict[str, Connection]:
        return {name: entry.connection for name, entry in self.connections.items()}
