"""Finds a column in a schema."""

from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.field_path import column_name, in_key_schema


def field_paths(aspects: Aspects) -> list[str]:
    return [field["fieldPath"] for field in aspects.get("schemaMetadata", {}).get("fields", ())]


def find_column(aspects: Aspects, column: str) -> str | None:
    """The stored path of a column that is given by name, or by a path that may be spelled another way.

    The exact spelling comes first, then any case. A Kafka key and value may share a name: a bare name
    means the value's.
    """
    paths = field_paths(aspects)
    if column in paths:
        return column
    name = column_name(column)
    found = [path for path in paths if column_name(path) == name] or [
        path for path in paths if column_name(path).casefold() == name.casefold()
    ]
    return min(found, key=lambda path: in_key_schema(path) != in_key_schema(column), default=None)
