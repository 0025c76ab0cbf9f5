"""DataHub's two topics for proposals: the one that takes them, and the one that returns the refused."""

import asyncio
import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import fastavro
import orjson

from mcl_actions.actions.kafka.client import KafkaClient
from mcl_actions.errors import DeliveryError, InputError, Misconfigured, Unavailable
from mcl_actions.events.event import Event
from mcl_actions.events.kafka.properties import kafka_properties
from mcl_actions.events.kafka.source import KafkaSource, open_registry
from mcl_actions.events.registries.framing import prefix_of
from mcl_actions.events.source_settings import KafkaSettings
from mcl_actions.retry import retry

_AS_DATAHUB_PRODUCES = {"compression.type": "snappy", "message.max.bytes": 5 * 2**20}
_SCHEMA_IS_FRESH_FOR = 60.0
"""An upgrade can change the layout behind an id, and DataHub drops in silence what it cannot decode."""
_LONGEST_DELAY = 2.0
_CHECK_EVERY = 0.02


@dataclass(frozen=True, slots=True)
class _Encoding:
    prefix: bytes
    schema: Any
    fetched_at: float


class ProposalTopics:
    """It connects on first use, and sends nothing unless it would hear of a refusal."""

    def __init__(self, settings: KafkaSettings, timeout: float, on_refusal: Callable[[Event], None]) -> None:
        self._settings = settings
        self._timeout = timeout
        self._on_refusal = on_refusal
        self._registry = open_registry(settings.schema_registry)
        self._preparing = asyncio.Lock()
        self._producer: KafkaClient | None = None
        self._failures: KafkaSource | None = None
        self._listening: asyncio.Task[None] | None = None
        self._encoding: _Encoding | None = None

    async def produce(self, record: dict[str, Any]) -> None:
        """`record` is a MetadataChangeProposal, with its aspect's JSON as text."""
        producer, encoding = await self._ready()
        aspect = record["aspect"] | {"value": record["aspect"]["value"].encode()}
        message = io.BytesIO()
        message.write(encoding.prefix)
        fastavro.schemaless_writer(message, encoding.schema, record | {"aspect": aspect})
        await producer.produce(self._settings.topics.proposals, record["entityUrn"], message.getvalue())

    async def check(self) -> str:
        await self._ready()
        return f"{self._settings.topics.proposals} and {self._settings.topics.failed}"

    async def close(self) -> None:
        await self._stop_listening()
        if self._producer:
            await self._producer.close()
        await self._registry.close()

    async def _ready(self) -> tuple[KafkaClient, _Encoding]:
        async with self._preparing:
            try:
                self._producer = self._producer or self._new_producer()
                await self._listen(self._producer)
            except InputError as error:
                raise Misconfigured(str(error)) from None
            if self._encoding is None or time.monotonic() - self._encoding.fetched_at > _SCHEMA_IS_FRESH_FOR:
                self._encoding = await self._fetch_encoding()
            return self._producer, self._encoding

    def _new_producer(self) -> KafkaClient:
        properties = _AS_DATAHUB_PRODUCES | kafka_properties(self._settings.properties)
        return KafkaClient("source.kafka", self._settings.bootstrap, None, properties, self._timeout)

    async def _fetch_encoding(self) -> _Encoding:
        """The schema that DataHub will decode with: its own registry ignores any that is posted to it."""
        topic = self._settings.topics.proposals
        schema_id = await self._registry.latest_id(topic)
        text = None if schema_id is None else await self._registry.schema(schema_id)
        if schema_id is None or text is None:
            await self._registry.check()
            raise Misconfigured(
                f"the schema registry has no schema for the topic {topic}; "
                "check `source.kafka.topics.proposals`. "
                "With a registry of your own, DataHub's first asynchronous write registers one"
            )
        schema = orjson.loads(text)
        if not any(field["name"] == "headers" for field in schema["fields"]):
            raise Misconfigured(
                f"the schema of {topic} cannot carry a condition, so a queued write could overwrite "
                "a person's edit; `datahub.write: kafka` needs DataHub 0.14"
            )
        return _Encoding(prefix_of(schema_id), fastavro.parse_schema(schema), time.monotonic())

    async def _listen(self, producer: KafkaClient) -> None:
        if self._listening and self._listening.done():
            await self._stop_listening()
        if self._failures is None:
            await self._require_topics(producer)
            self._failures = KafkaSource(self._settings, None)
            self._failures.subscribe(["failed"])
            self._listening = asyncio.create_task(self._pass_on_refusals(self._failures))
        problems = self._failures.state.problems
        deadline = time.monotonic() + self._timeout
        while "start" in problems and time.monotonic() < deadline:
            await asyncio.sleep(_CHECK_EVERY)
        if reason := problems.get("broker") or problems.get("start"):
            raise Unavailable(
                f"{self._settings.topics.failed}, where refusals come, cannot be read: {reason}"
            )

    async def _require_topics(self, producer: KafkaClient) -> None:
        present = await producer.topics()
        for role in ("proposals", "failed"):
            if (topic := getattr(self._settings.topics, role)) not in present:
                raise Misconfigured(
                    f"Kafka has no topic {topic}, or we have no right to it; "
                    f"check `source.kafka.topics.{role}`"
                )

    async def _pass_on_refusals(self, failures: KafkaSource) -> None:
        while batch := await failures.next_batch():
            decode = partial(failures.decode, batch.messages, lambda *_: False)
            for _, event in await retry(
                decode, on=DeliveryError, attempts=None, longest_delay=_LONGEST_DELAY
            ):
                if isinstance(event, Event):
                    self._on_refusal(event)
            failures.acknowledge(batch)

    async def _stop_listening(self) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.gather(self._listening, return_exceptions=True)
        if self._failures:
            await self._failures.close()
        self._listening = None
        self._failures = None
