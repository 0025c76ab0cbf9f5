"""DataHub's events API as a source, for DataHub Cloud and for anyone without access to Kafka."""

import asyncio
import base64
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import orjson

from mcl_actions.datahub.gms import Gms
from mcl_actions.errors import DeliveryError, Misconfigured, Unavailable
from mcl_actions.events.avro.json_form import from_avro_json
from mcl_actions.events.decoder import CluesFor, Wants, no_clues
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.files.json_events import event_from_json
from mcl_actions.events.platform_events import platform_event
from mcl_actions.events.source import Batch, Positions, Receipt, SourceState
from mcl_actions.retry import retry

Result = TypeVar("Result")

TOPICS = {
    "versioned": "MetadataChangeLog_Versioned_v1",
    "timeseries": "MetadataChangeLog_Timeseries_v1",
    "platform": "PlatformEvent_v1",
}
EARLIEST = 3650
"""A look-back, in days, that no retention outlasts."""

_PAGE = 200
_POLL_SECONDS = 2
_TURN_EVERY = 1.0
_LONGEST_DELAY = 15.0
_NEEDS = (
    "DataHub 1.3 or later, and the privilege GET_METADATA_CHANGE_LOG_EVENTS",
    "DataHub 1.1 or later, and the privilege GET_PLATFORM_EVENTS",
)

log = logging.getLogger(__name__)


class _Message(NamedTuple):
    topic: str
    text: str


class ApiSource:
    """With `positions` it resumes where it was, and of several workers only one polls."""

    def __init__(
        self,
        gms: Gms,
        name: str,
        positions: Positions | None,
        *,
        lookback_days: int | None,
        stop_at_end: bool = False,
    ) -> None:
        self.name = name
        self.state = SourceState()
        self._gms = gms
        self._positions = positions
        self._lookback_days = lookback_days
        self._stop_at_end = stop_at_end
        self._arrived: asyncio.Queue[Batch | BaseException | None] = asyncio.Queue(1)
        self._readers: dict[str, asyncio.Task[None]] = {}
        self._ended = 0
        self._ours, self._turn_checked = True, -math.inf

    def subscribe(self, topics: Collection[str]) -> None:
        if "failed" in topics:
            log.warning("the events API does not carry failed proposals, so proposal.failed will never fire")
        wanted = {TOPICS[role] for role in topics if role in TOPICS}
        for topic in self._readers.keys() - wanted:
            self._readers.pop(topic).cancel()
            self.state.problems.pop(topic, None)
        for topic in wanted - self._readers.keys():
            self.state.problems[topic] = f"the events API has not answered for {topic} yet"
            self._readers[topic] = asyncio.create_task(self._read(topic))

    async def next_batch(self) -> Batch | None:
        if self._stop_at_end and not self._readers:
            return None
        while (item := await self._arrived.get()) is None:
            self._ended += 1
            if self._ended == len(self._readers):
                return None
        if isinstance(item, BaseException):
            raise item
        return item

    async def _read(self, topic: str) -> None:
        try:
            await self._follow(topic)
            await self._arrived.put(None)
        except Exception as error:
            await self._arrived.put(error)

    async def _follow(self, topic: str) -> None:
        offset: str | None = None
        end = await self._patiently(topic, self._end_of) if self._stop_at_end else {}

        async def step(topic: str) -> tuple[str | None, int]:
            if await self._is_our_turn():
                return await self._advance(topic, offset)
            await asyncio.sleep(_TURN_EVERY)
            return None, 0

        while True:
            offset, count = await self._patiently(topic, step)
            self.state.problems.pop(topic, None)
            if self._stop_at_end and (not count or _has_reached(offset, end)):
                return

    async def _patiently(self, topic: str, call: Callable[[str], Awaitable[Result]]) -> Result:
        def report(error: DeliveryError, attempt: int) -> None:
            problem = f"cannot read {topic} from the events API: {error}"
            if isinstance(error, Misconfigured):
                problem += f". It needs {_NEEDS[topic == TOPICS['platform']]}"
            if attempt == 1:
                log.warning("%s", problem)
            self.state.problems[topic] = problem

        return await retry(
            lambda: call(topic),
            on=DeliveryError,
            attempts=None,
            longest_delay=_LONGEST_DELAY,
            on_failure=report,
        )

    async def _end_of(self, topic: str) -> dict[str, int]:
        """Where the log ends now. On a busy catalogue no page is ever empty."""
        return _offsets_in((await self._poll(topic=topic, limit=1, pollTimeoutSeconds=1))["offsetId"])

    async def _poll(self, **params: str | int) -> Any:
        # A long poll would hold a slot while idle, and behind a queue of look-ups would delay every alert.
        return await self._gms.request(
            "GET", "/openapi/v1/events/poll", params=params, expect="offsetId", throttled=False
        )

    async def _is_our_turn(self) -> bool:
        if self._positions and time.monotonic() - self._turn_checked >= _TURN_EVERY:
            self._ours = await asyncio.to_thread(self._positions.take_turn)
            self._turn_checked = time.monotonic()
        return self._ours

    async def resume_at(self, topic: str, positions: Positions) -> str | None:
        """Asked whenever this worker becomes the one that reads."""
        return (await asyncio.to_thread(positions.load)).get(topic)

    async def _advance(self, topic: str, offset: str | None) -> tuple[str, int]:
        positions = self._positions
        if offset is None and positions:
            offset = await self.resume_at(topic, positions)
        params: dict[str, str | int] = {"topic": topic, "limit": _PAGE, "pollTimeoutSeconds": _POLL_SECONDS}
        if offset:
            params["offsetId"] = offset
        elif self._lookback_days:
            params["lookbackWindowDays"] = self._lookback_days
        answer = await self._poll(**params)
        messages = [_Message(topic, _text_of(each)) for each in answer.get("events") or ()]
        if not (reached := answer["offsetId"] or offset):
            raise Unavailable("it gave no offset")
        if messages or (offset and reached != offset):
            await self._arrived.put(Batch(messages, {topic: reached} if positions else {}))
        elif not offset and positions:
            await asyncio.to_thread(positions.save, {topic: reached}, replace=False)
        return reached, len(messages)

    async def decode(
        self, messages: Sequence[Any], wants: Wants, clues_for: CluesFor = no_clues
    ) -> list[tuple[Any, Event | Undecodable]]:
        return [(message, event) for message in messages if (event := _decode(message, wants))]

    def receipt(self, message: _Message) -> Receipt:
        return Receipt(message.text, 0, {"topic": message.topic}, message.text.encode(errors="replace"))

    def message_of(self, place: dict[str, Any], raw: bytes) -> _Message:
        return _Message(place["topic"], raw.decode(errors="replace"))

    def acknowledge(self, batch: Batch) -> None:
        """Nothing to do: the position went into the store with the executions."""

    async def close(self) -> None:
        for reader in self._readers.values():
            reader.cancel()
        await asyncio.gather(*self._readers.values(), return_exceptions=True)


def _offsets_in(offset_id: str | None) -> dict[str, int]:
    """By partition. Empty if the id is not the base64 of a JSON map that DataHub makes today."""
    try:
        return {name: int(at) for name, at in orjson.loads(base64.b64decode(offset_id or "")).items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def _has_reached(offset_id: str | None, end: dict[str, int]) -> bool:
    """A partition that the id lacks has nothing within the look-back."""
    reached = _offsets_in(offset_id)
    return bool(end and reached) and all(at >= end.get(partition, 0) for partition, at in reached.items())


def _text_of(item: Any) -> str:
    """Whatever its shape, so that an item that is no event is kept as undecodable."""
    value = item.get("value") if isinstance(item, dict) else item
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _decode(message: _Message, wants: Wants) -> Event | Undecodable | None:
    try:
        if message.topic == TOPICS["platform"]:
            return platform_event(from_avro_json(message.text), wants)
        event = event_from_json(from_avro_json(message.text))
    except Undecodable as error:
        return error
    return event if wants(event.entity_type, event.urn, event.change_type, event.aspect) else None
