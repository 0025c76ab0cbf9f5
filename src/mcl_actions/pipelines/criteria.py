"""All of a pipeline's conditions, its own and its named filters', judged together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.changes.subject import is_data_asset
from mcl_actions.documents.document import Document
from mcl_actions.documents.mistakes import Place
from mcl_actions.errors import Unknowable
from mcl_actions.filters.conditions import AnyOf, Facts, Leaf
from mcl_actions.filters.context import Truth
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.filters.lists import tables_in
from mcl_actions.filters.predicates import all_of, any_of, negated
from mcl_actions.filters.vocabulary import ENTITY_FIELDS, REPLACED, needs_look_up
from mcl_actions.templates.template import Expression, match_variables
from mcl_actions.templates.time_limit import SharedTime


@dataclass(frozen=True, slots=True)
class Clause:
    """A `when`, a `where`, an `unless`, or a key that is written like one of them."""

    key: str
    condition: AnyOf
    document: Document

    def passes(self, facts: Facts) -> Truth:
        verdict = self.condition.judge(facts)
        return negated(verdict) if self.key == "unless" else verdict


@dataclass(frozen=True, slots=True)
class If:
    expression: Expression
    document: Document
    place: Place

    @property
    def look_ups(self) -> set[str]:
        return self.expression.usage.look_ups

    def look_ups_for(self, entity: Entity) -> list[str]:
        return [name for name in self.look_ups if needs_look_up(name, entity.type)]

    def waits_for_delivery(self, entity: Entity) -> bool:
        return bool(self.look_ups_for(entity)) or "now" in self.expression.usage.variables

    def can_run_at_intake(self, entity: Entity) -> bool:
        """`changes` is not final there."""
        return not self.waits_for_delivery(entity) and "changes" not in self.expression.usage.variables

    def is_unknowable(self, match: Match) -> bool:
        return match.entity.gone and any(
            name.partition(".")[0] in ENTITY_FIELDS for name in self.look_ups_for(match.entity)
        )

    def holds(self, match: Match, **extra: Any) -> bool:
        """For a match with no changes, as a rule's is."""
        return self._can_tell(match.entity) and self.expression.holds(match_variables(match) | extra)

    def _can_tell(self, entity: Entity) -> bool:
        """What DataHub was never told is no reason to act, and what it would not tell is an error."""
        doubts = [entity.unknown[name] for name in entity.unknown.keys() & self.look_ups]
        for doubt in doubts:
            if not isinstance(doubt, Unknowable):
                raise doubt
        return not doubts

    def survivors(self, match: Match, **extra: Any) -> tuple[Change, ...]:
        """Raises `Refused` if the expression does."""
        if self.is_unknowable(match):
            return match.changes
        if match.entity.unknown and not self._can_tell(match.entity):
            return ()
        values = match_variables(match) | extra
        if "change" not in self.expression.usage.variables:
            return match.changes if self.expression.holds(values) else ()
        with SharedTime():
            return tuple(each for each in match.changes if self.expression.holds(values | {"change": each}))


@dataclass
class Criteria:
    when: Clause
    clauses: Sequence[Clause]
    """Every `where` and `unless`."""
    ifs: Sequence[If]
    kinds: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        self.kinds = self.when.condition.kinds
        self._wheres = [clause for clause in self.clauses if clause.key == "where"]
        self._per_change = [self.when, *(clause for clause in self.clauses if clause.key == "unless")]
        leaves = [leaf for clause in self._wheres for leaf in clause.condition.leaves()]
        self._named_types = [leaf for leaf in leaves if leaf.name in ("type", "urn")]

    @property
    def look_ups(self) -> frozenset[str]:
        of_clauses = (clause.condition.look_ups for clause in self.clauses)
        of_when = self.when.condition.look_ups & {REPLACED}
        return of_when.union(*of_clauses, *(each.look_ups for each in self.ifs))

    @property
    def tables(self) -> set[str]:
        """The lookup tables that it reads."""
        of_ifs = (each.expression.usage.tables for each in self.ifs)
        return tables_in(leaf for _, leaf in self.leaves()).union(*of_ifs)

    @property
    def names_a_type(self) -> bool:
        return bool(self._named_types) or any(KINDS[kind].entity_type for kind in self.kinds)

    def leaves(self) -> Iterator[tuple[Clause, Leaf]]:
        return ((clause, leaf) for clause in (self.when, *self.clauses) for leaf in clause.condition.leaves())

    def covers(self, facts: Facts) -> Truth:
        """DataHub's own records count only where `type`, `urn` or the kind of change asks for them."""
        if facts.entity is None:
            return None
        entity_type = facts.entity.type
        if is_data_asset(entity_type) or any(KINDS[kind].entity_type == entity_type for kind in self.kinds):
            return True
        return any_of(leaf.judge(facts) for leaf in self._named_types)

    def admits(self, facts: Facts) -> Truth:
        """By all but `when` and `if`."""
        verdict = self.covers(facts)
        for clause in self.clauses:
            if verdict is False or (passes := clause.passes(facts)) is False:
                return False
            verdict = passes and verdict
        return verdict

    def narrow(self, facts: Facts, changes: Sequence[Change]) -> tuple[list[Change], bool]:
        """The changes that nothing but an `if` rules out, and whether that is certain for them all."""
        shared = self.covers(facts)
        if self._wheres and shared is not False:
            shared = all_of([shared, all_of(clause.passes(facts) for clause in self._wheres)])
        if shared is False:
            return [], True
        kept, is_certain = [], shared is True
        for facts.change in changes:
            verdict = all_of(clause.passes(facts) for clause in self._per_change)
            if verdict is not False:
                kept.append(facts.change)
                is_certain = is_certain and verdict is True
        return kept, is_certain or not kept
