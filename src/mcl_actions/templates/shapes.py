"""What is known at load about the value of a Jinja expression, so that its fields can be checked."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcl_actions.changes.kinds import KINDS
from mcl_actions.datahub.metadata_model import lacks
from mcl_actions.datahub.names import types_of
from mcl_actions.filters.fields import READERS
from mcl_actions.filters.vocabulary import ANY_ENTITY, CHANGE_PREFIX, ENTITY_FIELDS, FIELDS, THEN


@dataclass(frozen=True, slots=True)
class ListOf:
    item: "Shape"


@dataclass(frozen=True, slots=True)
class GroupOf:
    """One result of `groupby`."""

    items: "Shape"


@dataclass(frozen=True, slots=True)
class Reference:
    """A URN, which has the fields of the entity that it names."""

    paths: frozenset[str]
    """The look-ups that may have given it, such as `container>owners`."""
    types: frozenset[str] = frozenset()
    """The entity types that it can name. Empty for any."""
    is_certain: bool = True
    """False if it may also be a list of URNs, or something else altogether."""

    @property
    def fields(self) -> list[str]:
        named = [name for name in ENTITY_FIELDS if not self.types or any(_has(it, name) for it in self.types)]
        return [*named, "owner_types"] if "owners" in named else named

    @property
    def is_property(self) -> bool:
        return any(path.rpartition(THEN)[2] == "properties" for path in self.paths)


@dataclass(frozen=True, slots=True)
class MapAt:
    """The `aspects` or the `properties` of an entity. A path to it is a prefix and `field`."""

    field: str
    prefixes: frozenset[str]


@dataclass(frozen=True, slots=True)
class ColumnAt:
    """One of the `columns` of the entity to which these prefixes lead. With none, it comes with a change."""

    prefixes: frozenset[str]


@dataclass(frozen=True, slots=True)
class InAspect:
    """What lies at this path under `aspects`."""

    path: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ResultOf:
    """`steps.NAME`."""

    step: str


Shape = str | ListOf | GroupOf | Reference | MapAt | ColumnAt | InAspect | ResultOf | None
"""A text names a record, such as `change`, or is `text`, `row` or `json`. None if nothing is known."""


def _has(entity_type: str, field: str) -> bool:
    if only_of := ENTITY_FIELDS[field].only_of:
        return entity_type in only_of
    if not ENTITY_FIELDS[field].looked_up or field not in READERS:
        return True
    return any(aspect and not lacks(entity_type, aspect) for aspect in READERS[field].aspects(entity_type))


def shape_of_field(name: str, prefixes: frozenset[str]) -> Shape:
    """For a field of an entity or of the event. `prefixes` lead to the entity, and are `""` for `entity`."""
    term = FIELDS.get(name)
    if name in ("aspects", "properties"):
        return MapAt(name, prefixes)
    if term is None or term.shape not in ("text", "list"):
        return None
    item: Shape = ColumnAt(prefixes) if name == "columns" else "text"
    if term.refers_to:
        item = Reference(
            frozenset(prefix + name for prefix in prefixes), frozenset(term.refers_to) - {ANY_ENTITY}
        )
    return ListOf(item) if term.shape == "list" else item


def shape_of_change_field(name: str) -> Shape:
    """Kinds share the names of fields, and `before` is a domain in one and a description in another."""
    fields = [kind.fields[name] for kind in KINDS.values() if name in kind.fields]
    if any(each.type == "column" for each in fields):
        return ColumnAt(frozenset())
    named = {each.refers_to for each in fields if each.refers_to}
    if not named:
        return None
    paths = frozenset({CHANGE_PREFIX + name})
    types = frozenset() if "entity" in named else frozenset(it for each in named for it in types_of(each))
    if len({each.type for each in fields}) > 1:
        return Reference(paths, is_certain=False)
    return ListOf(Reference(paths, types)) if fields[0].type == "list" else Reference(paths, types)


def item_of(shape: Shape) -> Shape:
    if (
        shape == "json"
        or isinstance(shape, InAspect)
        or (isinstance(shape, Reference) and not shape.is_certain)
    ):
        return shape
    return shape.item if isinstance(shape, ListOf) else None


def either(shapes: Iterable[Shape]) -> Shape:
    """For a value that is one of several, as with `or`. Every reference among them is followed."""
    distinct = set(shapes)
    if len(distinct) == 1:
        return distinct.pop()
    if distinct and all(isinstance(each, ListOf) for each in distinct):
        return ListOf(either(map(item_of, distinct)))
    references = [it for each in distinct for it in (each, item_of(each)) if isinstance(it, Reference)]
    paths = frozenset(path for each in references for path in each.paths)
    if references and all(
        isinstance(each, Reference) and each.is_certain and each.types for each in distinct
    ):
        return Reference(paths, frozenset(it for each in references for it in each.types))
    return Reference(paths, is_certain=False) if references else None
