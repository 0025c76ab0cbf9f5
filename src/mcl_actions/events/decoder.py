"""From Kafka messages to events. The hot path: most messages are dropped after a peek at their head."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Protocol, TypeVar

import orjson

from mcl_actions.events.avro import Layout
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.framing import NUMBERED_PREFIX_LENGTH, Frame, Headers, unframe
from mcl_actions.events.layouts import FAILED_MCP, MCL_LAYOUTS, PLATFORM_EVENT
from mcl_actions.events.registry import Registry

Wants = Callable[[str, str, str, str], bool]
"""Is asked with an event's entity type, URN, change type and aspect name."""


class Message(Protocol):
    def value(self) -> bytes | None: ...

    def headers(self) -> Headers: ...


AnyMessage = TypeVar("AnyMessage", bound=Message)
_Fetched = dict[bytes, str | None]
"""What the registry said during one call, by prefix, so that a batch asks about each id once."""


class Decoder:
    """Raises Unavailable or Misconfigured while the registry is needed and fails: retry the whole batch."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # One id can stand for several layouts, since DataHub keeps its ids across upgrades.
        self._layouts: dict[bytes, list[Layout]] = {}

    async def read(
        self, messages: Iterable[AnyMessage], wants: Wants
    ) -> list[tuple[AnyMessage, Event | Undecodable]]:
        """The wanted events and whatever cannot be read, in order. A refused proposal is always wanted."""
        results: list[tuple[AnyMessage, Event | Undecodable]] = []
        fetched: _Fetched = {}
        for message in messages:
            value = message.value() or b""
            try:
                # A body framed by a header never starts as a known id does, so headers can wait.
                data, start, layouts = (
                    value,
                    NUMBERED_PREFIX_LENGTH,
                    self._layouts.get(value[:NUMBERED_PREFIX_LENGTH]),
                )
                if layouts is None:
                    frame = unframe(value, message.headers())
                    data, start, layouts = frame.data, frame.start, self._layouts.get(frame.prefix, [])
                head = layouts[0].peek(data, start) if layouts else None
                if head and not wants(*head):
                    continue
                record = _read_with_any(layouts, data, start)
                event = Event.from_avro(
                    record or await self._learn(unframe(value, message.headers()), fetched)
                )
            except Undecodable as error:
                # Its traceback would keep the whole batch in memory.
                results.append((message, Undecodable(str(error))))
                continue
            if (
                head
                or event.error is not None
                or wants(event.entity_type, event.urn, event.change_type, event.aspect)
            ):
                results.append((message, event))
        await self._rule_out_a_wrong_address(fetched)
        return results

    async def record(self, value: bytes | None, headers: Headers = None) -> dict[str, Any]:
        """Any Avro record, such as a platform event. Raises Undecodable."""
        frame = unframe(value, headers)
        fetched: _Fetched = {}
        record = _read_with_any(self._layouts.get(frame.prefix, []), frame.data, frame.start)
        try:
            return record or await self._learn(frame, fetched)
        finally:
            await self._rule_out_a_wrong_address(fetched)

    async def _learn(self, frame: Frame, fetched: _Fetched) -> dict[str, Any]:
        """Read a body that fits nothing seen under its id: ask the registry afresh, then try what we know."""
        candidates = _known_layouts()
        if frame.is_glue == self._registry.is_glue:
            if frame.prefix not in fetched:
                fetched[frame.prefix] = await self._registry.schema(frame.schema_id)
            candidates = [_registered_layout(frame, fetched[frame.prefix]), *candidates]
        faults = []
        for layout in candidates:
            try:
                record = layout.read(frame.data, frame.start)
            except Undecodable as error:
                faults.append(str(error))
            else:
                self._layouts.setdefault(frame.prefix, []).insert(0, layout)
                return record
        raise Undecodable(
            f"the message fits neither schema {frame.schema_id} nor a known layout: {faults[0]}"
        )

    async def _rule_out_a_wrong_address(self, fetched: _Fetched) -> None:
        """A wrong address also answers that it has no such schema, and the messages are not to blame."""
        if None in fetched.values():
            await self._registry.check()


def _read_with_any(layouts: list[Layout], data: bytes, start: int) -> dict[str, Any] | None:
    for layout in layouts:
        try:
            return layout.read(data, start)
        except Undecodable:
            continue
    return None


def _registered_layout(frame: Frame, schema: str | None) -> Layout:
    if schema is None:
        raise Undecodable(f"the schema registry has no schema with the message's id, {frame.schema_id}")
    try:
        return Layout(orjson.loads(schema))
    except orjson.JSONDecodeError:
        raise Undecodable(f"the message's schema, {frame.schema_id}, is not an Avro schema") from None


@cache
def _known_layouts() -> list[Layout]:
    return [Layout(schema) for schema in (*reversed(MCL_LAYOUTS.values()), FAILED_MCP, PLATFORM_EVENT)]
