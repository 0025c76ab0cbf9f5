"""How a Kafka message names the schema of its Avro body."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from mcl_actions.events.event import Undecodable

Headers = Iterable[tuple[str, Any]] | dict[str, Any] | None

NUMBERED_PREFIX_LENGTH = 5
_GUID_PREFIX_LENGTH = 17
_GLUE_PREFIX_LENGTH = 18
_SCHEMA_ID_HEADER = "__value_schema_id"
_GLUE_PLAIN, _GLUE_ZLIB = b"\x03\x00", b"\x03\x05"
_LARGEST_INFLATED = 32 * 2**20


@dataclass(frozen=True, slots=True)
class Frame:
    """`prefix` is the bytes that spell `schema_id`. The body is `data[start:]`, left uncopied."""

    prefix: bytes
    schema_id: int | UUID
    data: bytes
    start: int
    is_glue: bool = False


def unframe(value: bytes | None, headers: Headers) -> Frame:
    if not value:
        raise Undecodable("the message is empty")
    if named := dict(headers or ()).get(_SCHEMA_ID_HEADER):
        if frame := _confluent(named):
            return Frame(frame.prefix, frame.schema_id, value, 0)
        raise Undecodable(f"the message's {_SCHEMA_ID_HEADER} header holds no schema id")
    if frame := _confluent(value):
        return frame
    if value.startswith((_GLUE_PLAIN, _GLUE_ZLIB)) and len(value) > _GLUE_PREFIX_LENGTH:
        prefix = value[:_GLUE_PREFIX_LENGTH]
        body = (value, len(prefix)) if value.startswith(_GLUE_PLAIN) else (_inflate(value[len(prefix) :]), 0)
        return Frame(prefix, UUID(bytes=prefix[2:]), *body, is_glue=True)
    looks_like = ", as JSON does. Is this the right topic?" if value[0] in b"{[" else ""
    raise Undecodable(
        f"the message has no Avro framing: its {len(value)} bytes start with 0x{value[0]:02x}{looks_like}"
    )


def prefix_of(schema_id: int | UUID) -> bytes:
    """What a message that we write starts with. A registry gives a UUID for a topic only if it is Glue."""
    if isinstance(schema_id, int):
        return b"\x00" + schema_id.to_bytes(NUMBERED_PREFIX_LENGTH - 1)
    return _GLUE_PLAIN + schema_id.bytes


def _confluent(data: bytes) -> Frame | None:
    if data[0] == 0 and len(data) >= NUMBERED_PREFIX_LENGTH:
        prefix = data[:NUMBERED_PREFIX_LENGTH]
        return Frame(prefix, int.from_bytes(prefix[1:], signed=True), data, len(prefix))
    if data[0] == 1 and len(data) >= _GUID_PREFIX_LENGTH:
        prefix = data[:_GUID_PREFIX_LENGTH]
        return Frame(prefix, UUID(bytes=prefix[1:]), data, len(prefix))
    return None


def _inflate(compressed: bytes) -> bytes:
    inflater = zlib.decompressobj()
    try:
        body = inflater.decompress(compressed, _LARGEST_INFLATED)
    except zlib.error as error:
        raise Undecodable(f"the message's compressed body is damaged: {error}") from error
    if not inflater.eof:
        raise Undecodable(f"the message's body is cut short, or inflates past {_LARGEST_INFLATED >> 20} MiB")
    return body
