"""What only a Kafka topic's original Avro schema says about a column, such as an enum's symbols."""

from collections.abc import Iterator
from typing import Any

import orjson

from mcl_actions.changes.aspect_update import Json
from mcl_actions.datahub.field_path import in_key_schema, steps

KAFKA_SCHEMA = "com.linkedin.schema.KafkaSchema"
AVRO_TYPE = "avroType"
"""Set on a field by `with_avro_types`, to such as `enum(NEW,SENT)`, `fixed(16)` or `decimal(9,2)`."""


def avro_sources(aspect: Json) -> tuple[Any, Any]:
    """The text of the value's schema and of the key's. Either may be missing, or of another format."""
    kafka = (aspect.get("platformSchema") or {}).get(KAFKA_SCHEMA) or {}
    return kafka.get("documentSchema"), kafka.get("keySchema")


def with_avro_types(fields: dict[str, Json], aspect: Json) -> dict[str, Json]:
    value, key = map(_AvroSchema, avro_sources(aspect))
    found = {path: (key if in_key_schema(path) else value).type_at(path) for path in fields}
    return {
        path: field | {AVRO_TYPE: found[path]} if found[path] else field for path, field in fields.items()
    }


def logical_type(declaration: Json) -> str | None:
    """Avro's, or else Kafka Connect's, such as `io.debezium.time.MicroTimestamp`."""
    name = declaration.get("logicalType") or declaration.get("connect.name")
    if name == "decimal" and "precision" in declaration:
        return f"decimal({declaration['precision']},{declaration.get('scale', 0)})"
    return str(name) if name else None


class _AvroSchema:
    """Text that is not an Avro schema reads as one without fields."""

    def __init__(self, text: Any) -> None:
        self._named: dict[str, Json] = {}
        self._members: dict[int, dict[str, list[Json]]] = {}
        try:
            self._roots = list(self._open(orjson.loads(text)))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            self._roots = []

    def type_at(self, field_path: str) -> str | None:
        parts, found = steps(field_path), self._roots
        for name in filter(None, (part.name for part in parts)):
            members = (member for each in found for member in self._members.get(id(each), {}).get(name, ()))
            found = list({id(member): member for member in members}.values())
        words = {_in_words(each) for each in found if (each.get("type"),) == parts[-1].types[-1:]}
        return " or ".join(sorted(filter(None, words))) or None

    def _open(self, declared: Any) -> Iterator[Json]:
        """The types that are left once arrays, maps and unions are opened."""
        if isinstance(declared, str):
            yield self._named.get(declared.rpartition(".")[2], {"type": declared})
        elif isinstance(declared, list):
            for branch in declared:
                yield from self._open(branch)
        elif declared["type"] in ("array", "map"):
            yield from self._open(declared.get("items") or declared["values"])
        else:
            if "name" in declared:
                self._named[declared["name"].rpartition(".")[2]] = declared
            if declared["type"] == "record":
                members = {each["name"]: list(self._open(each["type"])) for each in declared["fields"]}
                self._members[id(declared)] = members
            yield declared


def _in_words(declared: Json) -> str | None:
    if declared["type"] == "enum":
        return f"enum({','.join(sorted(declared.get('symbols', ())))})"
    return logical_type(declared) or (
        f"fixed({declared.get('size')})" if declared["type"] == "fixed" else None
    )
