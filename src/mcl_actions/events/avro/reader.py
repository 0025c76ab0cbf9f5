"""Avro bodies, read in three depths: a peek at the head, the two aspect values, and the whole record."""

import io
from functools import cached_property
from typing import Any

import fastavro

from mcl_actions.events.avro.scan import ENUM, RECORD, REQUIRED, SIZED, FieldScan, plan, read_size, scan
from mcl_actions.events.event import UPGRADE_APP_SOURCE, AspectField, Event, Undecodable

Head = tuple[str, str, str, str]
"""Entity type, URN, change type and aspect name."""
Peek = tuple[bytes, int, int, int]
"""The aspect's name, where the entity type ends, and where the URN starts and ends."""

_HEAD = {
    "auditHeader": (0, RECORD),
    "entityType": (REQUIRED, SIZED),
    "entityUrn": (0, SIZED),
    "entityKeyAspect": (0, RECORD),
    "changeType": (REQUIRED, ENUM),
    "aspectName": (0, SIZED),
    "aspect": (0, RECORD),
}
_ASPECT = (0, RECORD, [(REQUIRED, SIZED, None), (REQUIRED, SIZED, None)])
_UPGRADE_MARK = UPGRADE_APP_SOURCE.encode()


class Layout:
    """One writer schema, ready to read with. Raises Undecodable if it is not an Avro schema."""

    def __init__(self, schema: Any) -> None:
        try:
            self._schema = fastavro.parse_schema(schema)
        except Exception as error:  # fastavro has no one error for a bad schema.
            raise Undecodable(f"not an Avro schema: {error}") from error
        self._steps: list[FieldScan] = []
        self._sections: list[list[FieldScan]] = []
        self._change_types: dict[bytes, str] = {}
        """By the three bytes after the URN: no key aspect, the change type, an aspect name to come."""
        try:
            self._steps = [plan(schema, {})]
            fields = dict(zip((field["name"] for field in schema["fields"]), self._steps[0][2], strict=True))
        except (LookupError, TypeError):
            return
        head = [(name, step[:2]) for name, step in fields.items()][: len(_HEAD)]
        if head == list(_HEAD.items()) and fields["aspect"] == fields.get("previousAspectValue") == _ASPECT:
            steps, previous = list(fields.values()), list(fields).index("previousAspectValue")
            self._sections = [steps[len(_HEAD) : previous], steps[previous + 1 :]]
            self._change_types = {
                bytes((0, 2 * n, 2)): name for n, name in enumerate(fields["changeType"][2][:64])
            }

    def peek(self, data: bytes, at: int) -> Peek | None:
        """Locate an event's type, URN and aspect name without decoding. If in doubt, None: use `read`."""
        try:
            type_end = at + 2 + (data[at + 1] >> 1)
            urn_start, size = type_end + 2, data[type_end + 1]
            if data[at] or data[at + 1] & 0x81 or data[type_end] != 2 or size & 1:
                return None
            if size > 127:
                size += (data[urn_start] << 7) - 128
                urn_start += 1
            urn_end = urn_start + (size >> 1)
            head_end = urn_end + 4 + (data[urn_end + 3] >> 1)
            if data[urn_start - 1] > 127 or data[urn_end : urn_end + 3] not in self._change_types:
                return None
            if data[urn_end + 3] & 0x81 or data[head_end] | 2 != 2:
                return None
            return data[urn_end + 4 : head_end], type_end, urn_start, urn_end
        except IndexError:
            return None

    def head(self, data: bytes, start: int, peek: Peek) -> tuple[Head, int] | None:
        """Decode the fields that `peek` located, and say where they end. None if they are malformed."""
        aspect, type_end, urn_start, urn_end = peek
        entity_type, urn = data[start + 2 : type_end], data[urn_start:urn_end]
        if not (entity_type and aspect and urn.startswith(b"urn:")):
            return None
        change_type = self._change_types[data[urn_end : urn_end + 3]]
        try:
            return (entity_type.decode(), urn.decode(), change_type, aspect.decode()), urn_end + 4 + len(
                aspect
            )
        except UnicodeDecodeError:
            return None

    def event(self, head: Head, data: bytes, start: int, head_end: int) -> Event | None:
        """Read the event on from its head. None unless the body is exactly one record of this layout."""
        try:
            between, rest = self._sections
            after, at = _aspect_value(data, head_end)
            before, at = _aspect_value(data, scan(between, data, at))
            whole = scan(rest, data, at) == len(data)
        except (ValueError, IndexError):
            return None
        return _ScannedEvent(head, before, after, (self, data, start)) if whole else None

    def read(self, data: bytes, start: int) -> dict[str, Any]:
        """Raises Undecodable unless the body is exactly one record of this layout."""
        try:
            if self._steps:
                _require_end(data, scan(self._steps, data, start))
        except (ValueError, IndexError) as error:
            raise Undecodable("it ends too early" if isinstance(error, IndexError) else str(error)) from None
        return self.read_scanned(data, start)

    def read_scanned(self, data: bytes, start: int) -> dict[str, Any]:
        body = io.BytesIO(data)
        body.seek(start)
        try:
            record = fastavro.schemaless_reader(body, self._schema, None, handle_unicode_errors="replace")
        except Exception as error:  # Nor has it one for bad bytes.
            raise Undecodable(f"it is not Avro of that schema ({type(error).__name__})") from None
        _require_end(data, body.tell())
        if not isinstance(record, dict):
            raise Undecodable("it is not a record")
        return record


class _ScannedEvent(Event):
    """An event that builds its full record only on demand, since most are diffed and then dropped."""

    def __init__(
        self, head: Head, before: slice | None, after: slice | None, body: tuple[Layout, bytes, int]
    ) -> None:
        self.entity_type, self.urn, self.change_type, self.aspect = head
        self.error = None
        self._before, self._after = before, after
        self._body = body

    @cached_property
    def record(self) -> dict[str, Any]:  # type: ignore[override]
        layout, data, start = self._body
        return layout.read_scanned(data, start)

    @property
    def is_replay(self) -> bool:
        """A rewrite is one only by a mark in its system metadata, which lies between the two values."""
        if self._before and self._after and self.change_type != "RESTATE":
            between = self._body[1][self._after.stop : self._before.start]
            return _UPGRADE_MARK in between and super().is_replay
        return super().is_replay

    @property
    def is_verbatim(self) -> bool:
        """Values of different lengths need not be cut out to be compared."""
        before, after = self._before, self._after
        if before and after and before.stop - before.start != after.stop - after.start:
            return False
        return super().is_verbatim

    def raw(self, field: AspectField) -> bytes | None:
        place = self._after if field == "aspect" else self._before
        return place and self._body[1][place]


def _aspect_value(data: bytes, at: int) -> tuple[slice | None, int]:
    """Where an optional GenericAspect's value lies, and the end of the content type that follows it."""
    if data[at] == 0:
        return None, at + 1
    if data[at] != 2:
        raise ValueError
    size, start = read_size(data, at + 1)
    type_size, at = read_size(data, start + size)
    return slice(start, start + size), at + type_size


def _require_end(data: bytes, end: int) -> None:
    if end != len(data):
        raise Undecodable(
            "it ends too early" if end > len(data) else f"{len(data) - end} bytes are left over"
        )
