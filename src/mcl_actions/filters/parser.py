"""Compiles `when`, `where` and `unless`, noting every mistake on the way."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from mcl_actions.changes.kinds import KINDS, expand
from mcl_actions.datahub.hierarchy import NESTED_TYPES
from mcl_actions.documents.mistakes import Mistake, Place, nearest, unknown
from mcl_actions.filters.conditions import AllOf, AnyOf, Leaf, OfKind, OnChange, OnField
from mcl_actions.filters.fields import PROPERTY_PREFIX
from mcl_actions.filters.parse_predicates import TESTS, PredicateParser, Target
from mcl_actions.filters.predicates import Matcher, Spelling
from mcl_actions.filters.vocabulary import CHOICES, FIELDS, look_up_for, near_miss

Clause = Literal["when", "where", "unless"]


def fields_of(kinds: Collection[str]) -> list[str]:
    return list(dict.fromkeys(("initial", *(name for kind in sorted(kinds) for name in KINDS[kind].fields))))


CHANGE_FIELDS = fields_of(KINDS)


class ConditionParser:
    """What it returns is fit for use only if it added nothing but warnings to `mistakes`."""

    def __init__(self, matchers: Mapping[str, type[Matcher]], mistakes: list[Mistake]) -> None:
        self._tests = PredicateParser(matchers, mistakes)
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
                look_ups=frozenset(look_up_for(key) if falls_back else ()),
            )
        name, dot, inner = key.partition(".")
        if clause == "when" or name not in FIELDS or (dot and FIELDS[name].shape != "map"):
            self._mistakes.append(Mistake(place, _misplaced(clause, key, own, kinds), on_key=True))
            return None
        target = _shared_target(name)
        keys = [inner] if dot else list(written) if isinstance(written, dict) else []
        if name == "aspects" and (not keys or TESTS.keys() & keys):
            self._mistakes.append(
                Mistake(place, "name the aspect, as in aspects.status.removed", on_key=True)
            )
            return None
        test = (
            self._tests.at_key(inner, written, target, place)
            if dot
            else self._tests.read(written, target, place)
        )
        look_ups = look_up_for(name).union(*(look_up_for(name, each.partition(".")[0]) for each in keys))
        for each in keys if name == "aspects" else ():
            if warning := near_miss(each.partition(".")[0], "aspect"):
                self._mistakes.append(Mistake(place, warning, on_key=True, is_warning=True))
        shown = {inner: written} if dot else written
        return OnField(name=name, written=shown, place=place, test=test, look_ups=frozenset(look_ups))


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
        "column" if name == "column" else spelling,
        is_flag=all(field.type == "boolean" for field in fields),
        choices=CHOICES.get(name, ()),
        may_have_parents=any(
            each.refers_to in NESTED_TYPES or each.type in ("list", "any") for each in fields
        ),
        may_be_time=any(each.type != "boolean" and not each.refers_to for each in fields),
    )


def _shared_target(name: str) -> Target:
    term = FIELDS[name]
    spelling: Spelling = "reference" if term.refers_to or name == "aspects" else "plain"
    return Target(
        name,
        "column" if name == "columns" else spelling,
        is_flag=term.shape == "flag",
        choices=CHOICES.get(name, ()),
        key_prefix=None if term.shape != "map" else PROPERTY_PREFIX if name == "properties" else "",
        is_nested=name == "aspects",
        may_have_parents=name == "urn" or term.shape == "map" or not NESTED_TYPES.isdisjoint(term.refers_to),
        may_be_time=term.shape in ("time", "map"),
    )
