"""Compiles `when`, `where` and `unless`, noting every mistake on the way."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal

from mcl_actions.changes.kinds import KINDS, expand
from mcl_actions.datahub.hierarchy import NESTED_TYPES
from mcl_actions.documents.mistakes import Mistake, Place, nearest, unknown
from mcl_actions.filters.aspect_paths import fault_in_path
from mcl_actions.filters.conditions import (
    AllOf,
    AnyOf,
    Leaf,
    OfKind,
    OnAspects,
    OnChange,
    OnField,
    OnLastQuery,
)
from mcl_actions.filters.fields import PROPERTY_PREFIX
from mcl_actions.filters.parse_predicates import LIST_KEYS, TESTS, Extensions, PredicateParser, Target
from mcl_actions.filters.predicates import Predicate, Spelling
from mcl_actions.filters.vocabulary import (
    CHOICES,
    COLUMN_FIELDS,
    ENTITY_FIELDS,
    FIELDS,
    REPLACED,
    Term,
    look_up_for,
    look_up_for_column,
    near_miss,
)

Clause = Literal["when", "where", "unless"]


def fields_of(kinds: Collection[str]) -> list[str]:
    return list(dict.fromkeys(("initial", *(name for kind in sorted(kinds) for name in KINDS[kind].fields))))


CHANGE_FIELDS = fields_of(KINDS)
_LEAVES: dict[str, type[OnField]] = {"aspects": OnAspects, "last_queried": OnLastQuery}


class ConditionParser:
    """What it returns is fit for use only if it added nothing but warnings to `mistakes`."""

    def __init__(self, extensions: Extensions, mistakes: list[Mistake]) -> None:
        self._tests = PredicateParser(extensions, mistakes, self._on_items)
        self._mistakes = mistakes

    def read(self, clause: Clause, written: Any, place: Place) -> AnyOf:
        if not isinstance(written, list):
            return AnyOf([self._map(clause, written, place)])
        if not written:
            self._mistakes.append(Mistake(place, f"`{clause}` is an empty list"))
        return AnyOf([self._map(clause, item, (*place, n)) for n, item in enumerate(written)])

    def _map(self, clause: Clause, written: Any, place: Place) -> AllOf:
        if isinstance(written, str) and clause != "where":
            return AllOf([self._kinds(written, place)])
        if not isinstance(written, dict) or not written:
            example = "a kind such as owner.removed" if clause == "when" else "a map such as {platform: hive}"
            self._mistakes.append(Mistake(place, f"`{clause}` needs {example}"))
            return AllOf(())
        parts: list[Leaf | None] = []
        kinds: Collection[str] = KINDS
        if "change" in written and clause != "where":
            parts.append(of_kind := self._kinds(written["change"], (*place, "change")))
            kinds = of_kind.kinds or KINDS
        elif clause == "when":
            self._mistakes.append(_without_change(written, place))
            return AllOf(())
        for key, value in written.items():
            if key != "change" or clause == "where":
                parts.append(self._field(clause, key, value, kinds, (*place, key)))
        return AllOf([part for part in parts if part])

    def _kinds(self, written: Any, place: Place) -> OfKind:
        kinds: set[str] = set()
        is_list = isinstance(written, list) and written
        for n, pattern in enumerate(written if is_list else [written]):
            found = expand(pattern) if isinstance(pattern, str) else []
            if not found:
                message = unknown(pattern, "a kind of change", KINDS)
                if not isinstance(pattern, str):
                    message = "write a kind here, such as owner.removed or column.*"
                elif expand(f"{pattern}.*"):
                    message = f"'{pattern}' is not a kind of change; did you mean '{pattern}.*'?"
                elif "," in pattern:
                    message = f"write several kinds as a list: [{pattern}]"
                self._mistakes.append(Mistake((*place, n) if is_list else place, message))
            kinds.update(found)
        return OfKind(name="change", written=written, place=place, kinds=frozenset(kinds))

    def _field(
        self, clause: Clause, key: str, written: Any, kinds: Collection[str], place: Place
    ) -> Leaf | None:
        own = fields_of(kinds) if clause != "where" else []
        if key in own:
            test = self._tests.read(written, _change_target(key, kinds), place)
            shared = clause == "unless" and key in FIELDS
            falls_back = shared and any(key not in KINDS[kind].fields for kind in kinds)
            return OnChange(
                name=key,
                written=written,
                place=place,
                test=test,
                or_else_shared=shared,
                look_ups=_look_ups_in(test).union(
                    look_up_for(key) if falls_back else (), [REPLACED] if key == "replaces" else ()
                ),
            )
        name, dot, inner = key.partition(".")
        if clause == "when" or name not in FIELDS or (dot and FIELDS[name].shape != "map"):
            self._mistakes.append(Mistake(place, _misplaced(clause, key, own, kinds), on_key=True))
            return None
        keys = [inner] if dot else list(written) if isinstance(written, dict) else []
        if name == "aspects" and (not keys or TESTS.keys() & keys):
            self._mistakes.append(
                Mistake(place, "name the aspect, as in aspects.status.removed", on_key=True)
            )
            return None
        look_ups = look_up_for(name).union(*(look_up_for(name, each.partition(".")[0]) for each in keys))
        for aspect in (each.partition(".")[0] for each in keys if name == "aspects"):
            if not fault_in_path([aspect]) and (warning := near_miss(aspect, "aspect")):
                self._mistakes.append(Mistake(place, warning, on_key=True, is_warning=True))
        return self._leaf(key, written, _target(name, FIELDS[name]), look_ups, place)

    def _leaf(self, key: str, written: Any, target: Target, look_ups: Iterable[str], place: Place) -> OnField:
        name, dot, inner = key.partition(".")
        test = (
            self._tests.at_key(inner, written, target, place)
            if dot
            else self._tests.read(written, target, place)
        )
        return _LEAVES.get(name, OnField)(
            name=name,
            written={inner: written} if dot else written,
            place=place,
            test=test,
            look_ups=_look_ups_in(test).union(look_ups),
        )

    def _on_items(self, written: Any, of: Target, place: Place) -> AnyOf:
        """The `where` or the `must` of a list."""
        is_list = isinstance(written, list) and written
        maps = []
        for number, keys in enumerate(written if is_list else [written]):
            at = (*place, number) if is_list else place
            if not isinstance(keys, dict) or not keys:
                example = "{description: {exists: true}}"
                self._mistakes.append(Mistake(at, f"`{place[-1]}` needs a map such as {example}"))
                continue
            read = self._of_column if of.items == "columns" else self._of_reference
            leaves = [read(key, value, (*at, key)) for key, value in keys.items()]
            maps.append(AllOf([leaf for leaf in leaves if leaf]))
        return AnyOf(maps)

    def _of_column(self, key: str, written: Any, place: Place) -> Leaf | None:
        name, dot, _ = key.partition(".")
        term = COLUMN_FIELDS.get(name)
        if term is None or (dot and term.shape != "map"):
            return self._no_field_of_item(key, "a field of a column", COLUMN_FIELDS, place)
        target = replace(_target(name, term), spelling="column") if name == "name" else _target(name, term)
        return self._leaf(key, written, target, look_up_for_column(name), place)

    def _of_reference(self, key: str, written: Any, place: Place) -> Leaf | None:
        if key.partition(".")[0] not in ENTITY_FIELDS:
            return self._no_field_of_item(key, "a field of an entity", ENTITY_FIELDS, place)
        return self._field("where", key, written, KINDS, place)

    def _no_field_of_item(self, key: str, what: str, fields: Iterable[str], place: Place) -> Leaf | None:
        message = unknown(key, what, fields)
        if key in LIST_KEYS:
            message = f"`{key}` stands beside `{place[-2]}`, not within it"
        elif key == "if":
            message = "a list's items are tested by their fields; an `if` stands beside the list"
        self._mistakes.append(Mistake(place, message, on_key=True))
        return None


def _look_ups_in(test: Predicate) -> frozenset[str]:
    return frozenset[str]().union(*(part.look_ups for part in test.parts()))


def _without_change(written: dict[str, Any], place: Place) -> Mistake:
    for key in written:
        if expand(key):
            return Mistake((*place, key), f"write `change: {key}`, with its fields beside it", on_key=True)
        if key == "kind" or nearest(key, ["change"]):
            return Mistake((*place, key), f"'{key}' is not a key here; did you mean 'change'?", on_key=True)
    return Mistake(place, "the key 'change' is missing; it names the kind, such as column.added")


def _misplaced(clause: Clause, key: str, own: list[str], kinds: Collection[str]) -> str:
    if clause == "where":
        if key in CHANGE_FIELDS or key == "change":
            hint = f"; the entity's field is '{key}s'" if f"{key}s" in FIELDS else ""
            return f"'{key}' is a field of a change, so it belongs under `when`{hint}"
        return unknown(key, "a field of the entity or the event", FIELDS)
    whose = f"a field of {' or '.join(sorted(kinds))}" if len(kinds) <= 3 else "a field of these changes"
    if clause == "unless":
        return unknown(key, f"{whose}, the entity or the event", [*own, "change", *FIELDS])
    if key in FIELDS and key.removesuffix("s") not in own:
        return f"'{key}' is not {whose}; it belongs under `where`"
    return unknown(key, whose, own)


def _change_target(name: str, kinds: Collection[str]) -> Target:
    fields = [KINDS[kind].fields[name] for kind in kinds if name in KINDS[kind].fields]
    spelling: Spelling = "reference" if any(field.refers_to for field in fields) else "plain"
    return Target(
        name,
        "column" if name in ("column", "replaces") else spelling,
        is_flag=all(field.type == "boolean" for field in fields),
        choices=CHOICES.get(name, ()),
        may_have_parents=any(
            each.refers_to in NESTED_TYPES or each.type in ("list", "any") for each in fields
        ),
        may_be_time=any(each.type != "boolean" and not each.refers_to for each in fields),
        items="references" if spelling == "reference" else "columns" if name == "replaces" else None,
        is_of_change=True,
    )


def _target(name: str, term: Term) -> Target:
    spelling: Spelling = "urn" if name == "aspects" else "reference" if term.refers_to else "plain"
    return Target(
        name,
        "column" if name == "columns" else spelling,
        is_flag=term.shape == "flag",
        choices=CHOICES.get(name, ()),
        key_prefix=None if term.shape != "map" else PROPERTY_PREFIX if name == "properties" else "",
        is_nested=name == "aspects",
        may_have_parents=name == "urn" or term.shape == "map" or not NESTED_TYPES.isdisjoint(term.refers_to),
        may_be_time=term.shape in ("time", "map"),
        items="columns" if name == "columns" else "references" if term.refers_to else None,
    )
