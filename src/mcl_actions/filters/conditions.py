"""Conditions on a change, its entity and its event. Each is true, false or not yet known."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.subject import LATE_FIELDS
from mcl_actions.documents.mistakes import Place
from mcl_actions.events.event import Provenance
from mcl_actions.filters.context import Context, Truth
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.predicates import Exists, Predicate, any_of, as_values
from mcl_actions.filters.vocabulary import EVENT_FIELDS, FIELDS


@dataclass(slots=True)
class Facts:
    """What is known so far. `entity` is None until a run's job or flow has been looked up."""

    entity: Entity | None
    event: Provenance | None = None
    change: Change | None = None
    context: Context = field(init=False)

    def __post_init__(self) -> None:
        entity = self.entity
        self.context = Context(entity.names, entity.ancestors, entity.now, entity) if entity else Context()

    def values_of(self, name: str) -> list[Any] | None:
        """The values of a field of the entity or the event, or None if they are not known."""
        if name in EVENT_FIELDS and not FIELDS[name].looked_up:
            return None if self.event is None else as_values(getattr(self.event, name))
        return self.context.values_of(name)


class Condition(ABC):
    @abstractmethod
    def judge(self, facts: Facts) -> Truth: ...

    @abstractmethod
    def leaves(self) -> Iterator["Leaf"]: ...


@dataclass(frozen=True, kw_only=True)
class Leaf(Condition):
    """One key of a map. `written` is its value in the YAML, and `place` leads to it."""

    name: str
    written: Any
    place: Place
    look_ups: frozenset[str] = frozenset()

    @abstractmethod
    def actual(self, facts: Facts) -> list[Any] | None: ...

    def leaves(self) -> Iterator["Leaf"]:
        yield self


@dataclass(frozen=True, kw_only=True)
class OfKind(Leaf):
    kinds: frozenset[str]

    def actual(self, facts: Facts) -> list[Any] | None:
        return None if facts.change is None else [facts.change.kind]

    def judge(self, facts: Facts) -> Truth:
        return None if facts.change is None else facts.change.kind in self.kinds


@dataclass(frozen=True, kw_only=True)
class OnField(Leaf):
    """A test on a field of the entity or the event."""

    test: Predicate

    def actual(self, facts: Facts) -> list[Any] | None:
        return facts.values_of(self.name)

    def judge(self, facts: Facts) -> Truth:
        values = self.actual(facts)
        return None if values is None else self.test.judge(values, facts.context)


@dataclass(frozen=True, kw_only=True)
class OnAspects(OnField):
    """Each aspect is a look-up of its own, and one that was not read is not absent."""

    def actual(self, facts: Facts) -> list[Any] | None:
        return super().actual(facts) if facts.context.has(self.look_ups) else None


@dataclass(frozen=True, kw_only=True)
class OnLastQuery(OnField):
    """Where usage is no longer reported, the last query lies between the last known one and now."""

    def judge(self, facts: Facts) -> Truth:
        verdict = super().judge(facts)
        entity = facts.entity
        if verdict is None and entity and (known := entity.looked_up.get(self.name)):
            at_the_earliest = self.test.judge([known], facts.context)
            if at_the_earliest == self.test.judge([entity.now], facts.context):
                return at_the_earliest
        return verdict


@dataclass(frozen=True, kw_only=True)
class OnChange(OnField):
    """A test on a field of the change. In `unless`, `url` and `aspect` fall back to the shared ones."""

    or_else_shared: bool = False

    def actual(self, facts: Facts) -> list[Any] | None:
        change = facts.change
        if change is None or (facts.context.now is None and self.name in LATE_FIELDS.get(change.kind, ())):
            return None
        if self._falls_back(change):
            return facts.values_of(self.name)
        return as_values(change.initial if self.name == "initial" else change.fields.get(self.name))

    def judge(self, facts: Facts) -> Truth:
        values, change = self.actual(facts), facts.change
        if values is None or change is None:
            return None
        if not values and self.name not in change.fields and not self._falls_back(change):
            asks_whether = any(isinstance(part, Exists) for part in self.test.parts())
            if not asks_whether or self.name not in KINDS[change.kind].fields:
                return False
        return self.test.judge(values, facts.context)

    def _falls_back(self, change: Change) -> bool:
        return self.or_else_shared and self.name not in KINDS[change.kind].fields


@dataclass(frozen=True)
class AllOf(Condition):
    """A map: all of its keys must match."""

    parts: Sequence[Leaf]

    def judge(self, facts: Facts) -> Truth:
        verdict: Truth = True
        for part in self.parts:  # As `all_of`, which takes twice as long.
            if (own := part.judge(facts)) is False:
                return False
            verdict = own and verdict
        return verdict

    def leaves(self) -> Iterator[Leaf]:
        return iter(self.parts)

    @property
    def kinds(self) -> frozenset[str] | None:
        return next((part.kinds for part in self.parts if isinstance(part, OfKind)), None)


@dataclass(frozen=True)
class AnyOf(Condition):
    """The whole of a `when`, a `where` or an `unless`: a list of maps, of which one must match."""

    maps: Sequence[AllOf]

    def judge(self, facts: Facts) -> Truth:
        if len(self.maps) == 1:
            return self.maps[0].judge(facts)
        return any_of(each.judge(facts) for each in self.maps)

    def leaves(self) -> Iterator[Leaf]:
        return (leaf for each in self.maps for leaf in each.parts)

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(kind for each in self.maps for kind in each.kinds or ())

    @property
    def look_ups(self) -> frozenset[str]:
        """The fields that it reads from DataHub."""
        return frozenset(name for leaf in self.leaves() for name in leaf.look_ups)
