"""`must` over a list: a test of each column, or of each entity that a list refers to."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from mcl_actions.changes.column import Column
from mcl_actions.documents.mistakes import quoted
from mcl_actions.documents.text import as_text
from mcl_actions.filters.conditions import AnyOf, Condition, Facts, Leaf, OnField
from mcl_actions.filters.context import Context, Truth
from mcl_actions.filters.predicates import Predicate, as_values
from mcl_actions.filters.times import Templated


class ItemFacts(Facts):
    """One item of a list, which a condition sees as it would an entity."""

    __slots__ = ("_column",)

    def __init__(self, item: str, context: Context) -> None:
        self._column = item if isinstance(item, Column) else None
        self.context = context if self._column else context.about(item)
        self.entity = self.context.entity
        self.event = None
        self.change = None

    @staticmethod
    def can_be(item: object) -> bool:
        """A property's value need not be a reference."""
        return isinstance(item, Column) or str(item).startswith("urn:li:")

    def values_of(self, name: str) -> list[Any] | None:
        return as_values(getattr(self._column, name)) if self._column else self.context.values_of(name)


@dataclass(slots=True)
class Tally:
    """Of the items that `where` picks."""

    passing: int = 0
    failing: list[str] = field(default_factory=list)
    unknown: int = 0
    """Those of which it is not known whether they pass, or whether they are picked."""

    @property
    def total(self) -> int:
        return self.passing + len(self.failing) + self.unknown


@dataclass(frozen=True)
class Each(Predicate):
    where: AnyOf | None
    must: AnyOf | None
    at_least: int | Fraction
    """A count, or a share of the picked items. By default that is all of them."""
    look_ups: frozenset[str] = frozenset()
    """The fields of its columns that it tests. Other items are entities, with look-ups of their own."""

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        tally = self.tally(values, context)
        if tally is None:
            return None
        needed = self.at_least * tally.total if isinstance(self.at_least, Fraction) else self.at_least
        if tally.passing >= needed:
            return True
        return None if tally.passing + tally.unknown >= needed else False

    def tally(self, values: Sequence[Any], context: Context) -> Tally | None:
        if context.now is None or not context.has(self.look_ups):
            return None
        tally = Tally()
        for item in values:
            if not ItemFacts.can_be(item):
                tally.failing.append(str(item))
                continue
            facts = ItemFacts(item, context)
            is_picked = _verdict(self.where, facts)
            passes = _verdict(self.must, facts) if is_picked else None
            if passes:
                tally.passing += 1
            elif passes is False:
                tally.failing.append(item)
            elif is_picked is not False:
                tally.unknown += 1
        return tally

    @property
    def leaves(self) -> Iterator[Leaf]:
        return (leaf for condition in (self.where, self.must) if condition for leaf in condition.leaves())


@dataclass(frozen=True)
class Further(Predicate):
    """A test on `upstream` or `downstream` that goes more than one hop."""

    look_up: str
    test: Predicate

    @property
    def look_ups(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.look_up})

    def judge(self, values: Sequence[Any], context: Context) -> Truth:
        reached = context.values_of(self.look_up)
        return None if reached is None else self.test.judge(reached, context)

    def parts(self) -> Iterator[Predicate]:
        yield self
        yield from self.test.parts()


def parse_at_least(written: object) -> int | Fraction:
    """A count, or a share. Raises ValueError."""
    text = as_text(written).strip()
    if re.fullmatch(r"[1-9][0-9]{0,8}", text):
        return int(text)
    if (percent := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,6})?)\s?%", text)) and 0 < float(percent[1]) <= 100:
        return Fraction(percent[1]) / 100
    raise ValueError(f"{quoted(written)} is neither a count from 1 nor a share up to 100%; write 2, or 80%")


def leaves_on_items(leaf: Leaf) -> Iterator[OnField]:
    """The tests within its lists, however deep."""
    for part in leaf.test.parts() if isinstance(leaf, OnField) else ():
        for inner in part.leaves if isinstance(part, Each) else ():
            assert isinstance(inner, OnField)
            yield inner
            yield from leaves_on_items(inner)


def tables_in(leaves: Iterable[Leaf]) -> set[str]:
    """The lookup tables that the templates within these tests read."""
    tests = [each for leaf in leaves for each in (leaf, *leaves_on_items(leaf)) if isinstance(each, OnField)]
    parts = (part for each in tests for part in each.test.parts())
    return {table for part in parts if isinstance(part, Templated) for table in part.template.tables}


def _verdict(condition: Condition | None, facts: Facts) -> Truth:
    return True if condition is None else condition.judge(facts)
