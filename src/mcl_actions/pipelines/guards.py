"""Rules most pipelines out by one value, at a cost that does not grow with their number.

A set of pipelines is an int, with one bit for each.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mcl_actions.documents.text import as_text, folded, phrases
from mcl_actions.errors import Refused
from mcl_actions.filters.conditions import AllOf, OnChange, OnField
from mcl_actions.filters.context import Context
from mcl_actions.filters.predicates import AnyPredicate, Not, Predicate, as_values
from mcl_actions.filters.vocabulary import look_up_for
from mcl_actions.pipelines.criteria import Criteria

_MOST_REMEMBERED = 4096
_LONGEST_REMEMBERED = 300
_FEW = 4


@dataclass(frozen=True, slots=True)
class Guard:
    """A test on one field that a pipeline cannot match without. Guards with one `key` are the same test."""

    field: str
    test: Predicate
    key: str


def guards_of(criteria: Criteria, kind: str | None = None) -> Iterator[Guard]:
    """Those on the fields of a kind of change, or with no kind, those on the entity's and the event's."""
    wanted = OnField if kind is None else OnChange
    for clause in (criteria.when, *criteria.clauses):
        maps = clause.condition.maps
        if clause.key != "unless":
            yield from _shared([each for each in maps if each.kinds is None or kind in each.kinds], wanted)
            continue
        for (leaf,) in (each.parts for each in maps if len(each.parts) == 1):
            # On a change, only the conditions themselves know what a field's absence means.
            if type(leaf) is OnField and kind is None:
                yield Guard(leaf.name, Not(leaf.test), f"not {leaf.written!r}")


def _shared(maps: list[AllOf], wanted: type[OnField]) -> Iterator[Guard]:
    """Of a list of maps one must match, so only a field that each of them tests can rule anything out."""
    tested = [{leaf.name: leaf for leaf in each.parts if type(leaf) is wanted} for each in maps]
    for name in tested[0] if tested else ():
        leaves = [leaf for each in tested if isinstance(leaf := each.get(name), OnField)]
        if len(leaves) == len(maps):
            key = repr([leaf.written for leaf in leaves])
            yield Guard(name, AnyPredicate([leaf.test for leaf in leaves]), key)


@dataclass(slots=True)
class _Entry:
    test: Predicate
    pipelines: int = 0

    def may_pass(self, values: list[Any]) -> bool:
        try:
            return self.test.judge(values, Context()) is not False
        except Refused:
            return True


class FieldIndex:
    """The guards on one field. Those with anchors are found through the value; the rest are each tried."""

    def __init__(self, guards: Iterable[tuple[int, Guard]], *, may_be_looked_up: bool = False) -> None:
        self._may_be_looked_up = may_be_looked_up
        anchored: dict[str, _Entry] = {}
        others: dict[str, _Entry] = {}
        self._anchored = 0
        for bit, guard in guards:
            can_anchor = guard.test.anchors() is not None and not self._anchored & bit
            self._anchored |= bit * can_anchor
            (anchored if can_anchor else others).setdefault(guard.key, _Entry(guard.test)).pipelines |= bit
        if len(anchored) <= _FEW:
            others |= {f"anchored {key}": entry for key, entry in anchored.items()}
            anchored, self._anchored = {}, 0
        self._others = list(others.values())
        self._by_anchor: dict[tuple[str, str], list[_Entry]] = {}
        for entry in anchored.values():
            for anchor in entry.test.anchors() or ():
                self._by_anchor.setdefault(anchor, []).append(entry)
        self._shapes = {
            (where, 0 if where in ("whole", "phrase") else len(text)) for where, text in self._by_anchor
        }
        self._remembered = lru_cache(_MOST_REMEMBERED, typed=True)(self._allowed)

    def allowed(self, value: Any) -> int:
        """The pipelines that this value does not rule out."""
        if isinstance(value, str):
            return self._remembered(value) if len(value) <= _LONGEST_REMEMBERED else -1
        return self._remembered(value) if isinstance(value, Hashable) else self._allowed(value)

    def _allowed(self, value: Any) -> int:
        if value is None and self._may_be_looked_up:
            return -1
        values = as_values(value)
        allowed = ~self._anchored
        for text in map(as_text, values) if self._shapes else ():
            # Beyond ASCII, a regex and a glob disagree on which letters are the same.
            for anchor in self._anchors_in(text) if text.isascii() else self._by_anchor:
                for entry in self._by_anchor.get(anchor, ()):
                    if entry.may_pass(values):
                        allowed |= entry.pipelines
        for entry in self._others:
            if not entry.may_pass(values):
                allowed &= ~entry.pipelines
        return allowed

    def _anchors_in(self, text: str) -> Iterator[tuple[str, str]]:
        whole = folded(text)
        last_part = whole.rpartition(".")[2]
        for where, length in self._shapes:
            if where == "whole":
                yield from ((where, whole), (where, last_part))
            elif where == "start":
                yield from ((where, whole[:length]), (where, last_part[:length]))
            elif where == "end":
                yield where, whole[-length:]
            elif where == "inside":
                yield from ((where, whole[at : at + length]) for at in range(len(whole) - length + 1))
            else:
                yield from ((where, phrase) for phrase in phrases(text))


def index_by_field(
    guards: Iterable[tuple[int, Guard]], fields: Iterable[str]
) -> list[tuple[str, FieldIndex]]:
    by_field: dict[str, list[tuple[int, Guard]]] = {name: [] for name in fields}
    for bit, guard in guards:
        if guard.field in by_field:
            by_field[guard.field].append((bit, guard))
    return [
        (name, FieldIndex(found, may_be_looked_up=bool(look_up_for(name))))
        for name, found in by_field.items()
        if found
    ]
