"""Columns, and the tags, terms and descriptions on them, in the ingested schema and in the edited one."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import starmap

from mcl_actions.changes.aspect_update import AspectUpdate, Found, Json, flag, items, on_column, text
from mcl_actions.changes.aspects import COLUMN_LISTS, SCHEMAS
from mcl_actions.changes.avro_source import avro_sources, with_avro_types
from mcl_actions.changes.column import Column
from mcl_actions.changes.column_pairs import pair_paths, without_optional_unions
from mcl_actions.changes.column_types import changed_nullability, changed_type, data_type
from mcl_actions.changes.governance import labels
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.native_types import is_widening, outline
from mcl_actions.datahub.field_path import column_name, in_key_schema
from mcl_actions.events.event import AspectField, Event

_STRUCTURE = frozenset({"column.type_changed", "column.nullability_changed", "column.key_changed"})
_LABELS = (
    ("tag", "globalTags", frozenset({"tag.added", "tag.removed"})),
    ("term", "glossaryTerms", frozenset({"term.added", "term.removed"})),
)
_Clue = tuple[AspectField, bytes]
_CLUES: dict[str, list[_Clue]] = {
    "tag.added": [("aspect", b"globalTags")],
    "tag.removed": [("previousAspectValue", b"globalTags")],
    "term.added": [("aspect", b"glossaryTerms")],
    "term.removed": [("previousAspectValue", b"glossaryTerms")],
    "description.changed": [("aspect", b"description"), ("previousAspectValue", b"description")],
}
"""For each kind, keys of which a schema's event must have one to hold such a change."""


def may_change_columns(event: Event, kinds: frozenset[str]) -> bool:
    """From its bytes alone. False only if `columns` would find nothing."""
    clues = _clues(kinds)
    return clues is None or event.change_type == "DELETE" or any(starmap(event.may_hold, clues))


def column_keys_needed(kinds: frozenset[str]) -> frozenset[bytes] | None:
    clues = _clues(kinds)
    return None if clues is None else frozenset(key for _, key in clues)


@lru_cache(maxsize=256)
def _clues(kinds: frozenset[str]) -> list[_Clue] | None:
    own = {kind for kind in kinds if not SCHEMAS.isdisjoint(KINDS[kind].aspects or ())}
    return [clue for kind in own for clue in _CLUES[kind]] if own <= _CLUES.keys() else None


class _Schema:
    def __init__(self, aspect: Json, listed: str, other_paths: Sequence[str]) -> None:
        self.fields: dict[str, Json] = {field["fieldPath"]: field for field in items(aspect, listed)}
        self.other_paths = other_paths
        self.primary_keys = set(items(aspect, "primaryKeys"))
        self.platform = (text(aspect, "platform") or "").rpartition(":")[2]

    def is_key(self, field: Json) -> bool:
        path = field["fieldPath"]
        return (
            flag(field, "isPartOfKey") or path in self.primary_keys or column_name(path) in self.primary_keys
        )

    @cached_property
    def names(self) -> set[str]:
        return set(map(column_name, [*self.fields, *self.other_paths]))

    @cached_property
    def positions(self) -> dict[str, int]:
        """By stored path. Those of `other_paths` are in the same places before and after."""
        return {field["fieldPath"]: position for position, field in enumerate(self.fields.values())}

    @cached_property
    def parents(self) -> set[str]:
        """The columns whose members are listed as columns too."""
        return {name.rpartition(".")[0] for name in self.names}


def columns(update: AspectUpdate) -> Found:
    ingested = update.event.aspect == "schemaMetadata"
    listed = COLUMN_LISTS[update.event.aspect]
    before = _Schema(update.before, listed, update.other_paths)
    after = _Schema(update.after, listed, update.other_paths)
    if ingested and before.fields and after.fields and before.fields.keys() != after.fields.keys():
        before.fields, after.fields = map(without_optional_unions, (before.fields, after.fields))
    kinds = update.kinds
    if "column.type_changed" in kinds:
        sources = avro_sources(update.before), avro_sources(update.after)
        # Were one side to lack its source, all that the other's tells would seem to be new.
        if sources[0] != sources[1] and list(map(bool, sources[0])) == list(map(bool, sources[1])):
            before.fields = with_avro_types(before.fields, update.before)
            after.fields = with_avro_types(after.fields, update.after)
    structure = ingested and not kinds.isdisjoint(_STRUCTURE)
    added, removed = ingested and "column.added" in kinds, ingested and "column.removed" in kinds
    moved = ingested and "column.path_changed" in kinds
    described = "description.changed" in kinds
    labelled = [(family, name) for family, name, gives in _LABELS if not kinds.isdisjoint(gives)]

    dropped: list[Json] = []
    for old, new in _differing(before, after):
        path = (new or old)["fieldPath"]
        if not old:
            if added:
                had_columns = bool(before.fields or before.other_paths)
                fields = _whole_column(new, breaking=had_columns and after.is_key(new))
                if len(dropped) == 1 and _takes_its_place(dropped[0], new, before, after):
                    fields["replaces"] = _as_ingested(dropped[0], before)
                yield "column.added", fields
        elif not new:
            dropped.append(old)
            if removed:
                yield "column.removed", _whole_column(old, breaking=True)
        else:
            if structure:
                yield from _structure(old, new, before, after)
            if moved and old["fieldPath"] != path:
                yield "column.path_changed", {**on_column(path), "before": old["fieldPath"], "after": path}
        if described and (was := text(old, "description")) != (now := text(new, "description")):
            yield "description.changed", {"before": was, "after": now, **on_column(path)}
        for family, name in labelled:
            if old.get(name) != new.get(name):
                yield from labels(family, old.get(name), new.get(name), on_column(path))


def _differing(before: _Schema, after: _Schema) -> Iterator[tuple[Json, Json]]:
    """Each column that may have changed, as it was and as it is: the dropped ones, then in the new order."""
    old, new = before.fields, after.fields
    gone = old.keys() - new.keys()
    old_paths = pair_paths(gone, new.keys() - old.keys()) if gone else {}
    if dropped := gone.difference(old_paths.values()):
        yield from ((field, {}) for path, field in old.items() if path in dropped)
    rekeyed = before.primary_keys != after.primary_keys
    for path, field in new.items():
        previous = old.get(path)
        if previous != field or rekeyed:
            yield previous or (old[old_paths[path]] if path in old_paths else {}), field


def _whole_column(field: Json, *, breaking: bool) -> Json:
    return {
        **on_column(field["fieldPath"]),
        "data_type": data_type(field),
        "native_type": field.get("nativeDataType"),
        "breaking": breaking,
    }


def _takes_its_place(old: Json, new: Json, before: _Schema, after: _Schema) -> bool:
    if before.positions[old["fieldPath"]] != after.positions[new["fieldPath"]]:
        return False
    is_on_same_side = in_key_schema(old["fieldPath"]) == in_key_schema(new["fieldPath"])
    is_named = bool(column_name(old["fieldPath"]))
    return is_on_same_side and is_named and changed_type(old, new, after.platform, after.names) is None


def _as_ingested(field: Json, schema: _Schema) -> Column:
    column = Column(column_name(field["fieldPath"]))
    column.description = text(field, "description") or ""
    column.tags = [label["tag"] for label in items(field.get("globalTags"), "tags")]
    column.terms = [label["urn"] for label in items(field.get("glossaryTerms"), "terms")]
    column.properties = {}
    column.data_type = data_type(field)
    column.native_type = text(field, "nativeDataType")
    column.nullable = flag(field, "nullable")
    column.key = schema.is_key(field)
    return column


def _structure(old: Json, new: Json, before: _Schema, after: _Schema) -> Found:
    def fields(was: object, now: object, breaking: bool) -> Json:
        return {**on_column(new["fieldPath"]), "before": was, "after": now, "breaking": breaking}

    types = changed_type(old, new, after.platform, after.names)
    if types and not _only_members_changed(new, types, before, after):
        yield "column.type_changed", fields(*types, not is_widening(*types, after.platform))
    if (nullable := changed_nullability(old, new)) is not None:
        yield "column.nullability_changed", fields(not nullable, nullable, nullable)
    if (key := after.is_key(new)) != before.is_key(old):
        yield "column.key_changed", fields(not key, key, True)


def _only_members_changed(field: Json, types: tuple[str, str], before: _Schema, after: _Schema) -> bool:
    """A struct's native type spells out its members, whose changes are reported on their own columns."""
    name = column_name(field["fieldPath"])
    return outline(types[0]) == outline(types[1]) and name in before.parents and name in after.parents
