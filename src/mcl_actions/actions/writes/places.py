"""Which aspect of which entity holds a slot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mcl_actions.actions.writes.shapes import SHAPES, Json, Shape, Values, has_repeats, pointer
from mcl_actions.datahub.field_path import by_path
from mcl_actions.datahub.ledger import Facet, Slot
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.urn import Urn, schema_field_urn
from mcl_actions.errors import Refused

_ASPECTS: dict[Facet, str] = {
    "tag": "globalTags",
    "term": "glossaryTerms",
    "owner": "ownership",
    "domain": "domains",
    "property": "structuredProperties",
    "link": "institutionalMemory",
    "deprecation": "deprecation",
    "removed": "status",
}
_DESCRIPTIONS: dict[str, tuple[str, ...]] = {  # Where people edit it, and where ingestion puts it.
    "chart": ("editableChartProperties", "chartInfo"),
    "container": ("editableContainerProperties", "containerProperties"),
    "dashboard": ("editableDashboardProperties", "dashboardInfo"),
    "dataFlow": ("editableDataFlowProperties", "dataFlowInfo"),
    "dataJob": ("editableDataJobProperties", "dataJobInfo"),
    "dataset": ("editableDatasetProperties", "datasetProperties"),
    "erModelRelationship": ("editableERModelRelationshipProperties",),
    "mlFeature": ("editableMlFeatureProperties", "mlFeatureProperties"),
    "mlFeatureTable": ("editableMlFeatureTableProperties", "mlFeatureTableProperties"),
    "mlModel": ("editableMlModelProperties", "mlModelProperties"),
    "mlModelGroup": ("editableMlModelGroupProperties", "mlModelGroupProperties"),
    "mlPrimaryKey": ("editableMlPrimaryKeyProperties", "mlPrimaryKeyProperties"),
    "notebook": ("editableNotebookProperties", "notebookInfo"),
}
_EDITED_COLUMNS = "editableSchemaMetadata"
_IN_COLUMN_ENTRY: dict[Facet, str] = {"tag": "globalTags", "term": "glossaryTerms", "description": ""}


@dataclass(frozen=True)
class _InColumn(Shape):
    """A value within one entry of a schema aspect's list of columns."""

    columns: str
    facet: Facet

    def values(self, aspect: Json) -> Values:
        """Keyed by the value's key and the column's field path."""
        return {
            (key, entry["fieldPath"]): value
            for entry in aspect.get(self.columns) or ()
            for (key, _), value in SHAPES[self.facet].values(self._part(entry)).items()
        }

    def get(self, aspect: Json, slot: Slot) -> Any:
        return SHAPES[self.facet].get(self._part(self._entry(aspect, slot)), slot)

    def keys(self, aspect: Json, slot: Slot) -> set[str]:
        return SHAPES[self.facet].keys(self._part(self._entry(aspect, slot)), slot)

    def changed(self, aspect: Json, slot: Slot, value: Any) -> Json:
        old, field = self._entry(aspect, slot), _IN_COLUMN_ENTRY[self.facet]
        part = SHAPES[self.facet].changed(self._part(old), slot, value)
        new = {**old, field: part} if field else part
        entries = aspect.get(self.columns) or []
        entries = entries if old in entries else [*entries, old]
        return {**aspect, self.columns: [new if entry is old else entry for entry in entries]}

    def patch(self, aspect: Json, slot: Slot, value: Any) -> list[Json] | None:
        steps = SHAPES[self.facet].patch(self._part(self._entry(aspect, slot)), slot, value)
        if steps is None:
            return None
        column = pointer(self.columns, slot.field_path)
        # Many servers lose the key of a column that was never edited, and then refuse their own result.
        key = {"op": "add", "path": f"{column}/fieldPath", "value": slot.field_path}
        inside = f"{column}/{_IN_COLUMN_ENTRY[self.facet]}"
        return [key, *({**step, "path": inside + step["path"]} for step in steps)]

    def part_for(self, aspect: Json, slot: Slot) -> Json:
        return {self.columns: [self._entry(aspect, slot)]}

    def with_parts(self, aspect: Json, parts: Sequence[Json | None]) -> Json:
        changed = {entry["fieldPath"]: entry for part in parts if part for entry in part[self.columns]}
        entries = [changed.pop(entry["fieldPath"], entry) for entry in aspect.get(self.columns) or ()]
        return {**aspect, self.columns: [*entries, *changed.values()]}

    def would_merge(self, aspect: Json) -> bool:
        entries = aspect.get(self.columns) or ()
        return has_repeats([entry["fieldPath"] for entry in entries]) or any(
            SHAPES[facet].would_merge(entry.get(field) or {})
            for entry in entries
            for facet, field in _IN_COLUMN_ENTRY.items()
        )

    def _entry(self, aspect: Json, slot: Slot) -> Json:
        return by_path(aspect.get(self.columns) or ()).get(slot.field_path, {"fieldPath": slot.field_path})

    def _part(self, entry: Json) -> Json:
        field = _IN_COLUMN_ENTRY[self.facet]
        return (entry.get(field) or {}) if field else entry


@dataclass(frozen=True, slots=True)
class Place:
    urn: str
    aspect: str
    shape: Shape


def places_of(slot: Slot) -> list[Place]:
    """First where we write the slot; then where else DataHub may hold its value, which we only read."""
    shape = SHAPES[slot.facet]
    if slot.field_path:
        return _column_places(slot)
    if slot.facet == "aspect":
        return [Place(slot.entity, slot.key.partition("/")[0], shape)]
    if slot.facet != "description":
        return [Place(slot.entity, _ASPECTS[slot.facet], shape)]
    if reason := why_unwritable(slot):
        raise Refused(reason)
    return [Place(slot.entity, aspect, shape) for aspect in _DESCRIPTIONS[Urn.lenient(slot.entity).type]]


def why_unwritable(slot: Slot) -> str | None:
    """Why no entity of its type has such a slot, if none has."""
    entity_type = Urn.lenient(slot.entity).type
    if slot.facet == "description" and not slot.field_path:
        reason = f"the type {entity_type} has no editable description; `emit` can write to its own aspect"
        return None if entity_type in _DESCRIPTIONS else reason
    aspect = _EDITED_COLUMNS if slot.field_path else places_of(slot)[0].aspect
    return f"DataHub's model gives the type {entity_type} no {aspect}" if lacks(entity_type, aspect) else None


def _column_places(slot: Slot) -> list[Place]:
    places = []
    if slot.facet in _IN_COLUMN_ENTRY:
        places.append(Place(slot.entity, _EDITED_COLUMNS, _InColumn("editableSchemaFieldInfo", slot.facet)))
        places.append(Place(slot.entity, "schemaMetadata", _InColumn("fields", slot.facet)))
    if slot.facet in _ASPECTS:
        field_urn = schema_field_urn(slot.entity, slot.field_path)
        places.append(Place(field_urn, _ASPECTS[slot.facet], SHAPES[slot.facet]))
    return places


def slots_in(entity: str, field_path: str, name: str, aspect: Json) -> Iterator[tuple[Slot, Any]]:
    """The filled slots of an aspect that people edit. `field_path` is for the aspect of a schemaField."""
    if name == _EDITED_COLUMNS:
        for facet in _IN_COLUMN_ENTRY:
            for (key, path), value in _InColumn("editableSchemaFieldInfo", facet).values(aspect).items():
                yield Slot(entity, facet, key, path), value
    elif edited := _FACET_BY_ASPECT.get(name):
        for (key, role), value in SHAPES[edited].values(aspect).items():
            yield Slot(entity, edited, key, field_path, role), value


_FACET_BY_ASPECT: dict[str, Facet] = {
    **{aspect: facet for facet, aspect in _ASPECTS.items()},
    **{edited: "description" for edited, *_ in _DESCRIPTIONS.values()},
}
