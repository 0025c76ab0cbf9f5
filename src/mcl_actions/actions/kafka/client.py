"""An open `kafka` connection: a producer whose every message is confirmed by the brokers."""

import asyncio
import logging
import re
from collections.abc import Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from mcl_actions.actions.calling import in_thread
from mcl_actions.errors import DeliveryError, Misconfigured, Refused, Unavailable
from mcl_actions.secrets import Secret, conceal, redact

_logger = logging.getLogger(__name__)
_POLL_EVERY = 0.005
_SHARE_OF_TIMEOUT = 0.8
"""librdkafka gives up before the engine does, so that no message is still on its way when it is retried."""
_SECRET_PROPERTY = re.compile(r"password|secret|key\.pem|oauthbearer\.config")
_REFUSED = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD", "INVALID_MSG", "TOPIC_EXCEPTION"}
_WRONG_TOPIC = {"UNKNOWN_TOPIC_OR_PART", "_UNKNOWN_TOPIC", "TOPIC_AUTHORIZATION_FAILED"}
_WRONG_CREDENTIALS = {"_AUTHENTICATION", "_SSL", "SASL_AUTHENTICATION_FAILED", "CLUSTER_AUTHORIZATION_FAILED"}


class KafkaClient:
    def __init__(
        self, name: str, bootstrap: str, topic: str | None, properties: Mapping[str, object], timeout: float
    ) -> None:
        self._service = f"Kafka ('{name}')"
        self._bootstrap = bootstrap
        self._default_topic = topic
        self._configured = properties
        self._timeout = timeout * _SHARE_OF_TIMEOUT
        self._producer: Producer | None = None
        self._properties: dict[str, Any] = {}
        self._rejection: KafkaError | None = None

    async def produce(
        self, topic: str | None, key: str, value: bytes, headers: Mapping[str, str] | None = None
    ) -> str:
        topic = topic or self._default_topic
        if topic is None:
            raise Misconfigured(f"neither the step nor {self._service} has a `topic`")
        producer = await self._current_producer()
        reports: list[tuple[KafkaError | None, Message]] = []
        try:
            producer.produce(
                topic,
                value,
                key.encode(),
                headers=dict(headers or {}),
                on_delivery=lambda error, message: reports.append((error, message)),
            )
        except BufferError:
            raise Unavailable(f"the queue of messages for {self._service} is full") from None
        except KafkaException as error:
            raise self._failure(error.args[0], topic) from None
        while not reports:
            await asyncio.sleep(_POLL_EVERY)
            producer.poll(0)
        failure, message = reports[0]
        if failure:
            raise self._failure(failure, topic)
        self._rejection = None
        return f"{topic}, partition {message.partition()}, offset {message.offset()}"

    async def check(self) -> None:
        await self.topics()

    async def topics(self) -> set[str]:
        """Those that we may see. Asking for one by name could create it."""
        producer = await self._current_producer()
        timeout = min(10.0, self._timeout)
        try:
            return set((await in_thread(lambda: producer.list_topics(timeout=timeout))).topics)
        except KafkaException as error:
            producer.poll(0)
            raise self._failure(error.args[0]) from None

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge()
            producer.poll(0)

    async def _current_producer(self) -> Producer:
        """A new one after a secret has rotated, or after a fatal error."""
        properties: dict[str, Any] = {}
        for name, value in self._configured.items():
            properties[name] = await value.reveal() if isinstance(value, Secret) else value
        if self._producer is None or properties != self._properties:
            self._producer, self._properties = self._new_producer(properties), properties
        return self._producer

    def _new_producer(self, properties: dict[str, Any]) -> Producer:
        for name, value in properties.items():
            if _SECRET_PROPERTY.search(name):
                conceal(str(value))
        timeout_ms = max(10, int(self._timeout * 1000))
        defaults = {
            "bootstrap.servers": self._bootstrap,
            "client.id": "mcl-actions",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "linger.ms": 2,
            "message.timeout.ms": timeout_ms,
            # Within the timeout, so that a missing topic is reported as missing.
            "topic.metadata.propagation.max.ms": timeout_ms // 4,
        }
        try:
            return Producer({**defaults, **properties, "error_cb": self._note, "logger": _logger})
        except KafkaException as error:
            raise Misconfigured(f"{self._service}: {redact(error.args[0].str())}") from None

    def _note(self, error: KafkaError) -> None:
        """Refused credentials are reported only here; the message itself just times out."""
        if error.name() in _WRONG_CREDENTIALS:
            self._rejection = error
        if error.fatal():
            self._producer = None

    def _failure(self, error: KafkaError, topic: str | None = None) -> DeliveryError:
        if error.name() not in _REFUSED | _WRONG_TOPIC and self._rejection:
            error, self._rejection = self._rejection, None
        message = f"{self._service}{f', topic {topic}' if topic else ''}: {redact(error.str())}"
        if error.name() in _REFUSED:
            return Refused(message)
        if error.name() in _WRONG_TOPIC:
            return Misconfigured(message, ambiguous=True)
        if error.name() in _WRONG_CREDENTIALS:
            for value in self._configured.values():
                if isinstance(value, Secret):
                    value.expire()
            return Misconfigured(message)
        return Unavailable(message)
