"""Kafka as a source of events."""

import asyncio
import contextlib
import logging
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from confluent_kafka import Message

from mcl_actions.errors import DeliveryError
from mcl_actions.events.decoder import CluesFor, Decoder, Wants, no_clues
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.kafka.offsets import GroupOffsets, Partition
from mcl_actions.events.kafka.poller import Poller
from mcl_actions.events.kafka.properties import kafka_properties
from mcl_actions.events.platform_events import platform_event
from mcl_actions.events.registries.registry import RegistrySettings, SchemaRegistry
from mcl_actions.events.source import Batch, Positions, Receipt, SourceState
from mcl_actions.events.source_settings import KafkaSettings
from mcl_actions.retry import retry

_CLOSE_PATIENCE = 5.0
_RECHECK_REGISTRY = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _StoredMessage:
    place: dict[str, Any]
    raw: bytes

    def value(self) -> bytes:
        return self.raw

    def topic(self) -> str:
        return str(self.place["topic"])

    def headers(self) -> list[tuple[str, bytes]]:
        return [(name, bytes.fromhex(value)) for name, value in self.place.get("headers", {}).items()]


def group_of(settings: KafkaSettings) -> str:
    return str(settings.properties.get("group.id", settings.group))


class KafkaSource:
    """With `positions` it reads in the consumer group. Without, it joins none and commits nothing."""

    def __init__(
        self,
        settings: KafkaSettings,
        positions: Positions | None,
        *,
        since: float | None = None,
        stop_at_end: bool = False,
        topics: Mapping[str, str] | None = None,
    ) -> None:
        self.name = group_of(settings)
        self.state = SourceState()
        self._topics = settings.topics.model_dump() if topics is None else topics
        self._loop = asyncio.get_running_loop()
        self._arrived: asyncio.Queue[Batch | BaseException | None] = asyncio.Queue()
        properties = {"bootstrap.servers": settings.bootstrap, **kafka_properties(settings.properties)}
        earliest = properties.get("auto.offset.reset") in ("earliest", "smallest", "beginning")
        start = "earliest" if earliest else settings.start
        self._offsets = GroupOffsets(positions, start, self.state) if positions else None
        self._poller = Poller(
            {**properties, "group.id": self.name},
            self.state,
            self._hand_over,
            offsets=self._offsets,
            since=since,
            stop_at_end=stop_at_end,
        )
        self._registry = open_registry(settings.schema_registry)
        self._decoder = Decoder(self._registry)
        self.state.problems["registry"] = "the schema registry has not answered yet"
        self._registry_check = asyncio.create_task(self._check_registry())

    def subscribe(self, topics: Collection[str]) -> None:
        self._poller.subscribe([self._topics[role] for role in topics if role in self._topics])

    def _hand_over(self, item: Batch | BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
            self._loop.call_soon_threadsafe(self._arrived.put_nowait, item)

    async def next_batch(self) -> Batch | None:
        item = await self._arrived.get()
        if isinstance(item, BaseException):
            raise item
        return item

    async def decode(
        self, messages: Sequence[Any], wants: Wants, clues_for: CluesFor = no_clues
    ) -> list[tuple[Any, Event | Undecodable]]:
        platform = self._topics.get("platform")
        if platform is None:
            return await self._decoder.read(messages, wants, clues_for)
        decoded: list[tuple[Any, Event | Undecodable]] = []
        for is_platform, run in groupby(messages, lambda message: message.topic() == platform):
            if is_platform:
                decoded += [
                    (each, event) for each in run if (event := await self._platform_event(each, wants))
                ]
            else:
                decoded += await self._decoder.read(list(run), wants, clues_for)
        return decoded

    async def _platform_event(self, message: Any, wants: Wants) -> Event | Undecodable | None:
        try:
            return platform_event(await self._decoder.record(message.value(), message.headers()), wants)
        except Undecodable as error:
            return error

    def receipt(self, message: Message) -> Receipt:
        raw, topic, partition, offset = (
            message.value() or b"",
            message.topic(),
            message.partition(),
            message.offset(),
        )
        place: dict[str, Any] = {"topic": topic, "offset": offset, "partition": partition}
        if headers := message.headers():
            place["headers"] = {
                name: value.hex() for name, value in dict(headers).items() if isinstance(value, bytes)
            }
        # The content tells a message from the one that held its offset before the topic was made anew.
        return Receipt(f"{topic} {partition} {offset} {zlib.crc32(raw)}", message.timestamp()[1], place, raw)

    def message_of(self, place: dict[str, Any], raw: bytes) -> Any:
        return _StoredMessage(place, raw)

    def acknowledge(self, batch: Batch) -> None:
        if self._offsets:
            self._offsets.stored(_ends(batch.messages, self._offsets.positions().keys()), batch.read_at)
        self._poller.release()

    async def close(self) -> None:
        self._registry_check.cancel()
        await asyncio.to_thread(self._poller.stop, _CLOSE_PATIENCE)
        await self._registry.close()

    async def _check_registry(self) -> None:
        """Say at the start that the registry's address is wrong, rather than at the first event."""

        def report(error: DeliveryError, attempt: int) -> None:
            if self.state.problems["registry"] != str(error):
                log.error("%s", error)
            self.state.problems["registry"] = str(error)

        await retry(
            self._registry.check,
            on=DeliveryError,
            attempts=None,
            longest_delay=_RECHECK_REGISTRY,
            on_failure=report,
        )
        del self.state.problems["registry"]


def open_registry(settings: RegistrySettings) -> SchemaRegistry:
    """A client for the registry that the settings name. It connects on first use."""
    if settings.glue is not None:
        from mcl_actions.events.registries.glue import GlueRegistry

        return GlueRegistry(settings.glue)
    from mcl_actions.events.registries.confluent import HttpRegistry

    return HttpRegistry(settings)


def _ends(messages: Sequence[Message], assigned: Collection[Partition]) -> dict[Partition, int]:
    """The offset after each partition's last message in a batch."""
    ends: dict[Any, int] = {}
    for message in reversed(messages):
        if (partition := (message.topic(), message.partition())) not in ends:
            ends[partition] = (message.offset() or 0) + 1
            if all(each in ends for each in assigned):
                break
    return ends
