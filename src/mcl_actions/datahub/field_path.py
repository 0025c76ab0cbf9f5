"""Field paths: v1 is a dotted name, and v2 puts bracketed tokens among its parts.

`[version=2.0].[key=True].[type=struct].address.[type=string].zip` is the column `address.zip` of a Kafka key.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from mcl_actions.datahub.catalogue import Aspects

_V2 = "[version="
_KEY = "[key=true]"
# A token ends where a dot or the path's end follows its bracket: type names hold dots and brackets too.
_TOKEN = re.compile(r"(?<![^.])\[(?:version|key|type)=.*?(?:\](?:\.|\Z)|\Z)", re.DOTALL)
_FEW_COLUMNS = 20
_OF_FIELDS = "schemaField:"
_BRANCH = re.compile(r"\[type=union\]\.(?=\[type=([^\]]*))")


def column_name(field_path: str) -> str:
    """The plain dotted name. Key and value fields share one, and so do the branches of a union."""
    return _without_tokens(field_path) if field_path.startswith(_V2) else field_path


def is_v2(field_path: str) -> bool:
    return field_path.startswith(_V2)


def in_key_schema(field_path: str) -> bool:
    """Whether the field belongs to a Kafka message's key rather than to its value."""
    return is_v2(field_path) and field_path.partition("].")[2][: len(_KEY)].lower() == _KEY


class PathPart(NamedTuple):
    """One name in a path, with the types that stand before it, outermost first."""

    types: tuple[str, ...]
    name: str


def steps(field_path: str) -> list[PathPart]:
    """`[version=2.0].[type=R].[type=array].[type=S].a.[type=int].b` has the steps `a` and `b`."""
    if not is_v2(field_path):
        return [PathPart((), field_path)]
    found: list[PathPart] = []
    types: list[str] = []
    for token, name in zip(_TOKEN.findall(field_path), _TOKEN.split(field_path)[1:], strict=True):
        if token.startswith("[type="):
            types.append(token.removeprefix("[type=").removesuffix(".").removesuffix("]"))
        if name:
            found.append(PathPart(tuple(types), name.removesuffix(".")))
            types = []
    return [*found, PathPart(tuple(types), "")] if types or not found else found


def path_of(parts: Iterable[PathPart], *, in_key: bool) -> str:
    """The reverse of `steps`, for a v2 path."""
    words = (word for step in parts for word in (*(f"[type={each}]" for each in step.types), step.name))
    return ".".join(["[version=2.0]", *(["[key=True]"] if in_key else []), *filter(None, words)])


def union_branches(field_path: str) -> tuple[str, ...]:
    """The branch taken at each union on the way to the field."""
    return tuple(_BRANCH.findall(field_path))


@lru_cache(maxsize=32_768)
def _without_tokens(field_path: str) -> str:
    return _TOKEN.sub("", field_path).removesuffix(".")


def of_fields(aspect: str) -> str:
    """The name under which a catalogue serves this aspect of a dataset's schemaField entities, by path."""
    return _OF_FIELDS + aspect


def aspect_of_fields(name: str) -> str | None:
    """The reverse of `of_fields`, or None for any other name."""
    return name.removeprefix(_OF_FIELDS) if name.startswith(_OF_FIELDS) else None


def field_paths(aspects: Aspects) -> list[str]:
    return [field["fieldPath"] for field in aspects.get("schemaMetadata", {}).get("fields", ())]


def by_path(columns: Sequence[dict[str, Any]]) -> Mapping[str, dict[str, Any]]:
    """A schema's columns, the first for each path. A write to each of 10,000 must not search them all."""
    return _long_list_by_path(columns)[1] if len(columns) > _FEW_COLUMNS else _first_by_path(columns)


@cached(LRUCache(maxsize=4), key=id)
def _long_list_by_path(columns: Sequence[dict[str, Any]]) -> tuple[object, Mapping[str, dict[str, Any]]]:
    """The list is kept too, or another could take its id."""
    return columns, _first_by_path(columns)


def _first_by_path(columns: Sequence[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {column["fieldPath"]: column for column in reversed(columns)}


def find_column(aspects: Aspects, column: str) -> str | None:
    """The stored path of a column that is given by name, or by a path that may be spelled another way.

    The exact spelling comes first, then any case. A Kafka key and value may share a name: a bare name
    means the value's.
    """
    if column in by_path(aspects.get("schemaMetadata", {}).get("fields", ())):
        return column
    paths = field_paths(aspects)
    name = column_name(column)
    found = [path for path in paths if column_name(path) == name] or [
        path for path in paths if column_name(path).casefold() == name.casefold()
    ]
    return min(found, key=lambda path: in_key_schema(path) != in_key_schema(column), default=None)
