"""Completes `replaces`. Its event holds only what was ingested, and people's edits lie elsewhere."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mcl_actions.changes.change import Change
from mcl_actions.changes.column import Column
from mcl_actions.datahub.catalogue import Aspects, Catalogue
from mcl_actions.datahub.field_path import column_name, field_paths, find_column, of_fields
from mcl_actions.datahub.lineage import siblings
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import schema_field_urn
from mcl_actions.events.event import Event
from mcl_actions.filters.columns import OF_ITS_ENTITY, add_to, columns_in

_SCHEMA, _EDITED = "schemaMetadata", "editableSchemaMetadata"


async def with_replaced_columns(
    event: Event, changes: Sequence[Change], catalogue: Catalogue
) -> list[Change]:
    """DataHub keeps what was written on a column after the column has gone."""
    return [
        replace(change, fields=change.fields | {"replaces": await _as_shown(event, old, catalogue)})
        if (old := change.fields.get("replaces"))
        else change
        for change in changes
    ]


async def _as_shown(event: Event, old: Column, catalogue: Catalogue) -> Column:
    ingested = event.before or {}
    remaining = set(field_paths({_SCHEMA: event.after or {}}))
    field = next(
        each
        for each in ingested["fields"]
        if column_name(each["fieldPath"]) == old and each["fieldPath"] not in remaining
    )
    edited = await catalogue.aspects(event.urn, [_EDITED]) or {}
    own = await _with_its_entity(event.urn, {**edited, _SCHEMA: ingested}, field, catalogue)
    others = await siblings(catalogue, event.urn)
    theirs = await asyncio.gather(*(_in_sibling(other, old, catalogue) for other in others))
    [column] = columns_in([own], theirs)
    add_to(column, old)  # What an earlier look found, and a sibling has lost since.
    return column


async def _in_sibling(urn: str, name: str, catalogue: Catalogue) -> Aspects:
    """It may have been renamed there already."""
    aspects = await catalogue.aspects(urn, [_SCHEMA, _EDITED, "status"])
    if aspects is None or is_removed(aspects):
        return {}
    path = find_column(aspects, name)
    listed = (each for each in aspects.get(_SCHEMA, {}).get("fields", ()) if each["fieldPath"] == path)
    return await _with_its_entity(urn, aspects, next(listed, {"fieldPath": name}), catalogue)


async def _with_its_entity(
    urn: str, aspects: Aspects, field: dict[str, Any], catalogue: Catalogue
) -> Aspects:
    """The table's aspects as if this were its only column."""
    path = field["fieldPath"]
    of_entity = await catalogue.aspects(schema_field_urn(urn, path), list(OF_ITS_ENTITY.values())) or {}
    schema = aspects.get(_SCHEMA, {}) | {"fields": [field]}
    return {**aspects, _SCHEMA: schema} | {of_fields(name): {path: it} for name, it in of_entity.items()}
