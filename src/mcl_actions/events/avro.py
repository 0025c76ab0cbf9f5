"""Avro bodies. The change log is read here, several times faster than fastavro reads it; the rest goes there.

This reader knows just the types that DataHub's events are made of, and checks every marker and length, so
that a body read with the wrong layout fails rather than turning into nonsense.
"""

import io
from typing import Any

from mcl_actions.events.event import Undecodable

Head = tuple[str, str, str, str]
"""Entity type, URN, change type and aspect name."""

_TEXT, _BYTES, _NUMBER, _RECORD, _ENUM, _TEXT_MAP, _FIXED = range(7)
_PRIMITIVES = {"string": _TEXT, "bytes": _BYTES, "long": _NUMBER, "int": _NUMBER}
_REQUIRED = -1
_LONGEST_NUMBER = 10

_Field = tuple[str, int, int, Any]
"""Name, the byte that marks it as null (or `_REQUIRED`), type, and the type's fields, symbols or size."""

_HEAD = [
    ("auditHeader", 0, _RECORD),
    ("entityType", _REQUIRED, _TEXT),
    ("entityUrn", 0, _TEXT),
    ("entityKeyAspect", 0, _RECORD),
    ("changeType", _REQUIRED, _ENUM),
    ("aspectName", 0, _TEXT),
]


class Layout:
    """One writer schema, ready to read with."""

    def __init__(self, schema: Any) -> None:
        self.schema = schema
        self._fields: list[_Field] = []
        self._change_types: dict[int, str] = {}
        try:
            _, _, kind, fields = _compile("", schema, {})
        except (LookupError, TypeError, AttributeError):
            return
        if kind == _RECORD:
            self._fields = fields
        if [field[:3] for field in self._fields[: len(_HEAD)]] == _HEAD:
            self._change_types = {2 * index: symbol for index, symbol in enumerate(fields[4][3][:64])}

    def peek(self, data: bytes, at: int) -> Head | None:
        """The head of a plain change-log event. None whenever it is not sure, so that `read` decides."""
        try:
            if data[at]:
                return None
            end = at + 2 + (data[at + 1] >> 1)
            entity_type = data[at + 2 : end].decode()
            size = data[end + 1]
            if data[end] != 2 or (data[at + 1] & 0x81) or size & 1:
                return None
            at = end + 2
            if size > 127:
                size += (data[at] << 7) - 128
                at += 1
            end = at + (size >> 1)
            urn = data[at:end].decode()
            if data[end] or data[end + 2] != 2 or data[end + 3] & 0x81 or not urn.startswith("urn:"):
                return None
            change_type = self._change_types[data[end + 1]]
            at = end + 4
            end = at + (data[end + 3] >> 1)
            if data[end] not in (0, 2):
                return None
            return entity_type, urn, change_type, data[at:end].decode()
        except (LookupError, UnicodeDecodeError):
            return None

    def read(self, data: bytes, start: int) -> dict[str, Any]:
        """Raises Undecodable unless the body is exactly one record of this layout."""
        try:
            record, end = _record(self._fields, data, start) if self._fields else self._fastavro(data, start)
        except (IndexError, EOFError) as error:
            raise Undecodable("it ends too early") from error
        except ValueError as error:
            raise Undecodable(str(error)) from error
        if end != len(data):
            raise Undecodable(
                "it ends too early" if end > len(data) else f"{len(data) - end} bytes are left over"
            )
        return record

    def _fastavro(self, data: bytes, start: int) -> tuple[dict[str, Any], int]:
        import fastavro

        body = io.BytesIO(data)
        body.seek(start)
        try:
            record = fastavro.schemaless_reader(body, self.schema, None)
        except Exception as error:  # fastavro has no one error for a bad schema or bad bytes.
            raise ValueError(f"it is not Avro of that schema ({type(error).__name__})") from error
        if not isinstance(record, dict):
            raise ValueError("it is not a record")
        return record, body.tell()


def _compile(name: str, schema: Any, named: dict[str, tuple[int, Any]]) -> _Field:
    """Raises LookupError for a type that this reader does not know."""
    if isinstance(schema, list):
        if len(schema) != 2 or "null" not in schema:
            raise LookupError(name)
        null = schema.index("null")
        _, _, kind, detail = _compile(name, schema[1 - null], named)
        return name, 2 * null, kind, detail
    if isinstance(schema, str):
        known = (_PRIMITIVES[schema], None) if schema in _PRIMITIVES else named[schema.rpartition(".")[2]]
        return name, _REQUIRED, *known
    compiled: tuple[int, Any]
    match schema:
        case {"type": "record", "fields": fields}:
            compiled = _RECORD, [_compile(field["name"], field["type"], named) for field in fields]
        case {"type": "enum", "symbols": symbols}:
            compiled = _ENUM, symbols
        case {"type": "fixed", "size": size}:
            compiled = _FIXED, size
        case {"type": "map", "values": values} if _compile(name, values, named)[1:3] == (_REQUIRED, _TEXT):
            return name, _REQUIRED, _TEXT_MAP, None
        case _:
            return name, _REQUIRED, _PRIMITIVES[schema["type"]], None
    if named.setdefault(schema["name"].rpartition(".")[2], compiled) != compiled:
        raise LookupError(name)
    return name, _REQUIRED, *compiled


def _record(fields: list[_Field], data: bytes, at: int) -> tuple[dict[str, Any], int]:
    record: dict[str, Any] = {}
    for name, null, kind, detail in fields:
        if null != _REQUIRED:
            marker = data[at]
            at += 1
            if marker == null:
                record[name] = None
                continue
            if marker != 2 - null:
                raise ValueError(f"{name} is neither null nor a value")
        if kind <= _BYTES:
            size = data[at]
            if size & 0x81:
                size, at = _size(data, at)
            else:
                size, at = size >> 1, at + 1
            record[name] = data[at : at + size] if kind == _BYTES else data[at : at + size].decode()
            at += size
        elif kind == _RECORD:
            record[name], at = _record(detail, data, at)
        elif kind == _NUMBER:
            record[name], at = _number(data, at)
        elif kind == _ENUM:
            index, at = _size(data, at)
            if index >= len(detail):
                raise ValueError(f"{name} is none of its symbols")
            record[name] = detail[index]
        elif kind == _TEXT_MAP:
            record[name], at = _text_map(data, at)
        else:
            record[name], at = data[at : at + detail], at + detail
    return record, at


def _text_map(data: bytes, at: int) -> tuple[dict[str, str], int]:
    texts: list[str] = []
    while True:
        count, at = _number(data, at)
        if count == 0:
            return dict(zip(texts[::2], texts[1::2], strict=True)), at
        if count < 0:  # Such a block also states its size in bytes.
            _, at = _size(data, at)
        for _ in range(2 * abs(count)):
            size, at = _size(data, at)
            texts.append(data[at : at + size].decode())
            at += size


def _size(data: bytes, at: int) -> tuple[int, int]:
    size, at = _number(data, at)
    if size < 0:
        raise ValueError("a length is negative")
    return size, at


def _number(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag varint: seven bits a byte, lowest first, with the sign in the lowest bit."""
    number = shift = 0
    for byte in data[at : at + _LONGEST_NUMBER]:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128 and not number >> 64:
            return (number >> 1) ^ -(number & 1), at + shift // 7
    raise ValueError("it ends too early" if at + _LONGEST_NUMBER > len(data) else "a number is too long")
