"""A table's columns as DataHub shows them: ingested, edited, with their own entities and their siblings'."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from mcl_actions.changes.column import Column
from mcl_actions.changes.column_types import data_type
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.field_path import column_name, of_fields
from mcl_actions.filters.fields import documentation_in, items_in, properties_in
from mcl_actions.filters.vocabulary import COLUMN_PREFIX

_EDITED = "editableSchemaMetadata"
OF_ITS_ENTITY = {
    "description": "documentation",
    "tags": "globalTags",
    "terms": "glossaryTerms",
    "properties": "structuredProperties",
}
"""By a column's field, the aspect of its schemaField entity that adds to it."""

_Json = dict[str, Any]


def column_aspects(look_ups: Collection[str], entity_type: str) -> set[str]:
    """What to read for `columns`, and for those of their fields that `look_ups` name."""
    fields = [name.removeprefix(COLUMN_PREFIX) for name in look_ups if name.startswith(COLUMN_PREFIX)]
    if not fields or entity_type != "dataset":
        return {"schemaMetadata"}
    return {"schemaMetadata", _EDITED, *(of_fields(OF_ITS_ENTITY[field]) for field in fields)}


def columns_in(own: Sequence[Aspects], siblings: Sequence[Aspects]) -> list[Column]:
    """Tags and terms add up. Of the other fields, a sibling gives only what the entity's column lacks."""
    columns: dict[str, Column] = {}
    for aspects in own:
        for column in _columns(aspects):
            _add(column, columns, column.name)
    if not siblings:
        return list(columns.values())
    # A model and its table often differ in letter case.
    spellings = {name.casefold(): name for name in reversed(columns)}
    for aspects in siblings:
        for column in _columns(aspects):
            _add(column, columns, spellings.setdefault(column.casefold(), column.name))
    return list(columns.values())


def _add(column: Column, columns: dict[str, Column], name: str) -> None:
    first = columns.setdefault(name, column)
    if first is not column:
        add_to(first, column)


def add_to(column: Column, other: Column) -> None:
    column.description = column.description or other.description
    column.tags = list(dict.fromkeys([*column.tags, *other.tags]))
    column.terms = list(dict.fromkeys([*column.terms, *other.terms]))
    column.properties = other.properties | column.properties


def _columns(aspects: Aspects) -> Iterator[Column]:
    keys = set(items_in(aspects, "schemaMetadata", "primaryKeys"))
    edits: defaultdict[str, list[_Json]] = defaultdict(list)
    for edit in items_in(aspects, _EDITED, "editableSchemaFieldInfo"):
        edits[column_name(edit["fieldPath"]).casefold()].append(edit)
    entities: defaultdict[str, dict[str, _Json]] = defaultdict(dict)
    for aspect in OF_ITS_ENTITY.values():
        for path, value in aspects.get(of_fields(aspect), {}).items():
            entities[path][aspect] = value

    for field in items_in(aspects, "schemaMetadata", "fields"):
        path = field["fieldPath"]
        if column := Column(column_name(path)):
            column.data_type = data_type(field)
            column.native_type = field.get("nativeDataType")
            column.nullable = bool(field.get("nullable"))
            column.key = bool(field.get("isPartOfKey")) or path in keys or column in keys
            _describe(column, [*edits.get(column.casefold(), ()), field], entities.get(path, {}))
            yield column


def _describe(column: Column, listed: Sequence[_Json], entity: Aspects) -> None:
    """`listed` are its entries in the edited schema, and then in the ingested one."""
    texts = [each.get("description") for each in listed]
    if entity:
        texts += documentation_in(entity)
    column.description = next((text for text in texts if text and text.strip()), "")
    column.tags = _labels([*listed, entity], "globalTags", "tags", "tag")
    column.terms = _labels([*listed, entity], "glossaryTerms", "terms", "urn")
    column.properties = properties_in(entity) if entity else {}


def _labels(holders: Sequence[Aspects], aspect: str, key: str, inner: str) -> list[str]:
    labels = [item[inner] for each in holders if each.get(aspect) for item in items_in(each, aspect, key)]
    return list(dict.fromkeys(labels))
