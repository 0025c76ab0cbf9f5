"""The `kafka` action and its connection."""

import re
from typing import TYPE_CHECKING, ClassVar

import orjson
from pydantic import Field, ValidationInfo, field_validator, model_validator

from mcl_actions.actions.action import Action, Attempt, Effect, Execution
from mcl_actions.actions.connection import Connection
from mcl_actions.actions.messages.envelope import envelope, subject, with_id
from mcl_actions.errors import Refused
from mcl_actions.secrets import Secret
from mcl_actions.templates.template import Template

if TYPE_CHECKING:
    from mcl_actions.actions.kafka.client import KafkaClient

_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")
_NOT_A_TOPIC = "is not the name of a topic, which has only letters, digits, `.`, `_` and `-`"


class KafkaConnection(Connection):
    """A Kafka cluster to produce to."""

    bootstrap: str
    """The brokers, separated by commas."""
    topic: str | None = Field(None, pattern=f"^{_TOPIC.pattern}$")
    """The topic of the steps that name none."""
    properties: dict[str, str | int | float | bool | Secret] = Field(default_factory=dict, repr=False)
    """Handed to librdkafka, such as `security.protocol`. A value may be a secret's `file` or `command`."""

    def open(self, name: str) -> "KafkaClient":
        from mcl_actions.actions.kafka.client import KafkaClient

        return KafkaClient(name, self.bootstrap, self.topic, self.properties, self.timeout)


class Kafka(Action):
    """Produce the JSON that a webhook gets to a topic, keyed by the entity's URN."""

    shorthand: ClassVar[str] = "topic"
    connection_kind: ClassVar[str] = "kafka"
    follows_up: ClassVar[bool] = True
    result_fields: ClassVar[tuple[str, ...]] = ()

    topic: Template | None = None
    """The topic, as a template. By default, the connection's."""

    @field_validator("topic")
    @classmethod
    def _legal(cls, topic: Template | None) -> Template | None:
        if topic and topic.is_constant and not _TOPIC.fullmatch(topic.source):
            raise ValueError(f"{topic.source!r} {_NOT_A_TOPIC}")
        return topic

    @model_validator(mode="after")
    def _has_a_topic(self, info: ValidationInfo) -> "Kafka":
        connection = (info.context or {}).get("connection")
        if isinstance(connection, KafkaConnection) and not (self.topic or connection.topic):
            raise ValueError("give a `topic`, here or on the connection")
        return self

    async def plan(self, execution: Execution) -> list[Effect]:
        message = envelope(execution)
        key = subject(message) or execution.pipeline
        topic = {"topic": self.topic.render(execution).strip()} if self.topic else {}
        return [Effect({**topic, "key": key, "message": message}, {**topic, "key": key})]

    async def perform(self, attempt: Attempt) -> str:
        client: KafkaClient = attempt.client
        topic = attempt.payload.get("topic")
        if topic is not None and not _TOPIC.fullmatch(topic):
            raise Refused(f"{topic[:250]!r} {_NOT_A_TOPIC}")
        value = orjson.dumps(with_id(attempt.payload["message"], attempt.id))
        headers = {"id": attempt.id, "content-type": "application/json"}
        return await client.produce(topic, attempt.payload["key"], value, headers)
