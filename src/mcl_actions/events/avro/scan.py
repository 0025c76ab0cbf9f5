"""Stepping over Avro values without building them, in a fraction of the time that reading them takes.

Only the types that DataHub's events are made of are known. Every marker and length is checked, so a body
scanned with the wrong layout fails, and one that passes can be read later without fail.
"""

from typing import Any

SIZED, RECORD, NUMBER, ENUM, TEXT_MAP, FIXED = range(6)
REQUIRED = -1

_PRIMITIVES = {"string": SIZED, "bytes": SIZED, "long": NUMBER, "int": NUMBER}
_LONGEST_NUMBER = 10

FieldScan = tuple[int, int, Any]
"""The byte that marks the value as null (or `REQUIRED`), its type, and that type's steps, symbols or size."""


def plan(schema: Any, named: dict[str, tuple[int, Any]]) -> FieldScan:
    """Raises LookupError for a type that cannot be scanned. `named` collects the types that have names."""
    match schema:
        case ["null", inner] | [inner, "null"]:
            _, kind, detail = plan(inner, named)
            return 2 * schema.index("null"), kind, detail
        case str() if schema in _PRIMITIVES:
            return REQUIRED, _PRIMITIVES[schema], None
        case str():
            kind, detail = named[schema.rpartition(".")[2]]
            return REQUIRED, kind, detail
        case {"logicalType": _}:
            raise LookupError(schema)
        case {"type": "record", "fields": fields}:
            kind, detail = RECORD, [plan(field["type"], named) for field in fields]
        case {"type": "enum", "symbols": symbols}:
            kind, detail = ENUM, symbols
        case {"type": "fixed", "size": size}:
            kind, detail = FIXED, size
        case {"type": "map", "values": values} if plan(values, named) == (REQUIRED, SIZED, None):
            return REQUIRED, TEXT_MAP, None
        case {"type": str(primitive)}:
            return REQUIRED, _PRIMITIVES[primitive], None
        case _:
            raise LookupError(schema)
    if named.setdefault(schema["name"].rpartition(".")[2], (kind, detail)) != (kind, detail):
        raise LookupError(schema)
    return REQUIRED, kind, detail


def scan(steps: list[FieldScan], data: bytes, at: int) -> int:
    """Where the values end. Raises ValueError or IndexError if they are not there."""
    for null, kind, detail in steps:
        if null != REQUIRED:
            marker = data[at]
            at += 1
            if marker == null:
                continue
            if marker != 2 - null:
                raise ValueError("a value is marked as neither null nor present")
        if kind == SIZED:
            size = data[at]
            if size & 0x81:
                size, at = read_size(data, at)
                at += size
            else:
                at += 1 + (size >> 1)
        elif kind == RECORD:
            at = scan(detail, data, at)
        elif kind == NUMBER:
            start = at
            while data[at] > 127:
                at += 1
            at += 1
            if at - start > _LONGEST_NUMBER:
                raise ValueError("a number is too long")
        elif kind == ENUM:
            index, at = read_size(data, at)
            if index >= len(detail):
                raise ValueError("a symbol is unknown")
        elif kind == TEXT_MAP:
            at = _scan_map(data, at)
        else:
            at += detail
    return at


def read_size(data: bytes, at: int) -> tuple[int, int]:
    if not data[at] & 0x81:
        return data[at] >> 1, at + 1
    zigzag, at = _varint(data, at)
    if zigzag & 1:
        raise ValueError("a length is negative")
    return zigzag >> 1, at


def _scan_map(data: bytes, at: int) -> int:
    while True:
        zigzag, at = _varint(data, at)
        if zigzag == 0:
            return at
        if zigzag & 1:  # A negative count is followed by the block's size in bytes.
            _, at = read_size(data, at)
        for _ in range(2 * ((zigzag + 1) >> 1)):
            size, at = read_size(data, at)
            at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Seven bits a byte, lowest first. Avro keeps the sign in the lowest bit."""
    number = shift = 0
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        shift += 7
        at += 1
        if shift >= 7 * _LONGEST_NUMBER:
            raise ValueError("a number is too long")
    return number | byte << shift, at + 1
