"""From Kafka messages to events. The hot path: most messages are dropped after a peek at their head."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, Protocol, TypeVar

import orjson

from mcl_actions.events.avro.layouts import FAILED_MCP, MCL_LAYOUTS, PLATFORM_EVENT
from mcl_actions.events.avro.reader import Head, Layout
from mcl_actions.events.event import Event, Undecodable, may_spell
from mcl_actions.events.registries.framing import NUMBERED_PREFIX_LENGTH, Frame, Headers, unframe
from mcl_actions.events.registries.registry import SchemaRegistry

Wants = Callable[[str, str, str, str], bool]
"""Is asked with an event's entity type, URN, change type and aspect name."""
Clues = frozenset[bytes] | None
"""JSON keys, of which each wanted event of an aspect has one. Empty if none is wanted, None if any may be."""
CluesFor = Callable[[str], Clues]


def no_clues(aspect: str) -> Clues:
    return None


class Message(Protocol):
    def value(self) -> bytes | None: ...

    def headers(self) -> Headers: ...


AnyMessage = TypeVar("AnyMessage", bound=Message)
_Fetched = dict[bytes, str | None]
"""What the registry said during one call, by prefix, so that a batch asks about each id once."""


class Decoder:
    """Decodes batches of messages. If the schema registry fails, a `DeliveryError` means: retry the batch."""

    def __init__(self, registry: SchemaRegistry) -> None:
        self._registry = registry
        # One id can stand for several layouts, since DataHub keeps its ids across upgrades.
        self._layouts: dict[bytes, list[Layout]] = {}

    async def read(
        self, messages: Iterable[AnyMessage], wants: Wants, clues_for: CluesFor = no_clues
    ) -> list[tuple[AnyMessage, Event | Undecodable]]:
        """The wanted events and whatever cannot be read, in order. A refused proposal is always wanted."""
        results: list[tuple[AnyMessage, Event | Undecodable]] = []
        fetched: _Fetched = {}
        clues_by_aspect: dict[bytes, Clues] = {}
        for message in messages:
            data, start = message.value() or b"", NUMBERED_PREFIX_LENGTH
            try:
                # A body that a header frames never starts as a known id does, so the headers can wait.
                layouts = self._layouts.get(data[:start])
                if layouts is None:
                    frame = unframe(data, message.headers())
                    data, start, layouts = frame.data, frame.start, self._layouts.get(frame.prefix, [])
                peek = layouts[0].peek(data, start) if layouts else None
                clues = clues_by_aspect.get(peek[0]) if peek else None
                if clues is not None and not (clues and may_spell(data, clues)):
                    continue
                peeked = peek and layouts[0].head(data, start, peek)
                if peek and peeked and peek[0] not in clues_by_aspect:
                    clues_by_aspect[peek[0]] = clues_for(peeked[0][3])
                if peeked and not wants(*peeked[0]):
                    continue
                event = _scanned(layouts, data, start, *peeked) if peeked else None
                if event is None:
                    event = Event.from_avro(
                        await self._record(unframe(message.value(), message.headers()), fetched)
                    )
            except Undecodable as error:
                # Its traceback would keep the whole batch in memory.
                results.append((message, Undecodable(str(error))))
                continue
            if (
                peeked
                or event.error is not None
                or wants(event.entity_type, event.urn, event.change_type, event.aspect)
            ):
                results.append((message, event))
        await self._rule_out_a_wrong_address(fetched)
        return results

    async def record(self, value: bytes | None, headers: Headers = None) -> dict[str, Any]:
        """Any Avro record, such as a platform event. Raises Undecodable."""
        fetched: _Fetched = {}
        try:
            return await self._record(unframe(value, headers), fetched)
        finally:
            await self._rule_out_a_wrong_address(fetched)

    async def _record(self, frame: Frame, fetched: _Fetched) -> dict[str, Any]:
        """Decode with the schema cached for its id, else the registry's current one, else a built-in one."""
        for layout in self._layouts.get(frame.prefix, ()):
            with suppress(Undecodable):
                return layout.read(frame.data, frame.start)
        candidates = _known_layouts()
        if frame.is_glue == self._registry.is_glue:
            if frame.prefix not in fetched:
                fetched[frame.prefix] = await self._registry.schema(frame.schema_id)
            if (schema := fetched[frame.prefix]) is None:
                raise Undecodable(
                    f"the schema registry has no schema with the message's id, {frame.schema_id}"
                )
            candidates = [_registered_layout(schema), *candidates]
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
        """Check the registry before calling a message undecodable: a wrong URL also answers 404."""
        if None in fetched.values():
            await self._registry.check()


def _scanned(layouts: list[Layout], data: bytes, start: int, head: Head, head_end: int) -> Event | None:
    for layout in layouts:
        if event := layout.event(head, data, start, head_end):
            return event
    return None


@lru_cache(maxsize=32)
def _registered_layout(schema: str) -> Layout:
    try:
        return Layout(orjson.loads(schema))
    except orjson.JSONDecodeError:
        raise Undecodable("the schema that the message names is not an Avro schema") from None


@cache
def _known_layouts() -> list[Layout]:
    return [Layout(schema) for schema in (*reversed(MCL_LAYOUTS.values()), FAILED_MCP, PLATFORM_EVENT)]
