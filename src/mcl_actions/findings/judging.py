"""The one judge. Events, scans, timers, tests and dry runs all ask it about an entity as it is now."""

import asyncio
import math
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, NamedTuple

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.timeseries import DATASET_SERIES
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import Refused
from mcl_actions.events.event import Provenance
from mcl_actions.filters.conditions import Facts, Leaf, OnField
from mcl_actions.filters.entity import Entity, FailingCondition, Match
from mcl_actions.filters.fields import items_in
from mcl_actions.filters.lookups import aspects_behind, follow_references, look_up, look_up_wanted
from mcl_actions.filters.predicates import Under, all_of
from mcl_actions.filters.vocabulary import EVENT_FIELDS, FIELDS, NAMES, THEN
from mcl_actions.pipelines.condition_results import shown
from mcl_actions.pipelines.criteria import If
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.tracking import Requirement, Tracking
from mcl_actions.store.findings.entities import GROUPED_BY
from mcl_actions.store.findings.record import Waiver

_MOST_VALUES_KEPT = 20
_COMMON = frozenset({"type", "platform", "env", "subtype", "deprecated", "domain", "tags", "terms"})
"""The fields in which many entities are alike."""


class Verdict(NamedTuple):
    """With `until` only events decide, so `failing` then says no more than that the entity is covered."""

    outcome: Literal["passing", "failing", "out_of_scope", "deleted"]
    failing: Sequence[FailingCondition] = ()
    waiver: Waiver | None = None


PASSING = Verdict("passing")
OUT_OF_SCOPE = Verdict("out_of_scope")
DELETED = Verdict("deleted")


@dataclass(slots=True)
class Judgement:
    """A pipeline that could not tell has no verdict."""

    entity: Entity
    verdicts: dict[NativePipeline, Verdict] = field(default_factory=dict)
    errors: dict[NativePipeline, str] = field(default_factory=dict)
    flips_at: float | None = None
    """When the passing of time alone could next change a verdict."""
    reads: set[str] = field(default_factory=set)
    """The other entities on which the verdicts depend."""
    groups: Sequence[Sequence[Any] | None] = ()
    """Its values of the fields by which the score is kept."""
    siblings: Sequence[str] = ()
    is_primary: bool = False

    @property
    def rank(self) -> tuple[bool, str]:
        return not self.is_primary, self.entity.urn

    def take_in(self, sibling: "Judgement") -> None:
        """Of the siblings that a rule covers the primary carries the verdict, and passes if any does."""
        urn = self.entity.urn
        self.reads |= sibling.reads - {urn}
        self.flips_at = min(filter(None, (self.flips_at, sibling.flips_at)), default=None)
        for rule, theirs in sibling.verdicts.items():
            ours = self.verdicts[rule]
            if not {ours.outcome, theirs.outcome} <= {"passing", "failing"}:
                continue
            if sibling.rank < self.rank and urn in sibling.siblings:
                self.verdicts[rule] = OUT_OF_SCOPE
            elif theirs is PASSING:
                self.verdicts[rule] = PASSING
            elif theirs.waiver and ours.failing and not ours.waiver:
                self.verdicts[rule] = ours._replace(waiver=theirs.waiver)

    def note_dependencies(self, facts: Facts, nested_fields: Collection[str]) -> None:
        """On time, and on other entities."""
        if flips := facts.context.flips:
            self.flips_at = min(min(flips).timestamp(), self.flips_at or math.inf)
        self.reads.update(other for other, _ in self.entity.related)
        for value in (each for name in nested_fields for each in facts.values_of(name) or ()):
            if isinstance(value, str) and value in self.entity.ancestors:
                self.reads.update((value, *self.entity.ancestors[value]))


def no_event(now: float) -> Provenance:
    return Provenance(None, "api", None, datetime.fromtimestamp(now, UTC), "")


def tracking_of(pipeline: NativePipeline) -> Tracking:
    assert pipeline.tracking is not None
    return pipeline.tracking


def _fields_of(pipeline: NativePipeline) -> set[str]:
    read = pipeline.criteria.look_ups | tracking_of(pipeline).look_ups
    return {name for name in read if name.partition(THEN)[0] not in EVENT_FIELDS}


def _leaves_of(pipeline: NativePipeline) -> Iterator[Leaf]:
    clauses = (*pipeline.criteria.clauses, *tracking_of(pipeline).clauses)
    return (leaf for clause in clauses for leaf in clause.condition.leaves())


def _scope_of(pipeline: NativePipeline) -> str:
    """The same for two pipelines whose `where` and `unless` are written alike."""
    criteria = pipeline.criteria
    maps = ((clause.key, clause.condition.maps) for clause in criteria.clauses)
    written = [(key, [[(leaf.name, leaf.written) for leaf in it.parts] for it in each]) for key, each in maps]
    return repr((sorted(criteria.kinds), written))


def _reads_a_series(fields: Collection[str]) -> bool:
    return not DATASET_SERIES.isdisjoint(aspects_behind(fields, "dataset"))


class _Facts(Facts):
    """Many rules read the same fields, and have the same `where`."""

    __slots__ = ("_values", "admitted", "admitted_alike")

    def __init__(self, entity: Entity) -> None:
        super().__init__(entity)
        self._values: dict[str, list[Any] | None] = {}
        self.admitted: dict[str, bool | None] = {}
        self.admitted_alike = self.admitted

    def values_of(self, name: str) -> list[Any] | None:
        if self._values.get(name) is None:
            self._values[name] = super().values_of(name)
        return self._values[name]


@dataclass(slots=True)
class Known:
    """What has been looked up or worked out, for entities that are judged together."""

    since: float = field(default_factory=time.monotonic)
    names: dict[str, str] = field(default_factory=dict)
    ancestors: dict[str, list[str]] = field(default_factory=dict)
    admitted: dict[object, dict[str, bool | None]] = field(default_factory=dict)
    """By the values of the common fields, the verdicts of each `where` that reads no others."""


class Judge:
    """A failure to read DataHub is raised, never taken for a verdict."""

    def __init__(self, pipelines: Sequence[NativePipeline]) -> None:
        self.pipelines = pipelines
        self.fields = frozenset(GROUPED_BY).union(*map(_fields_of, pipelines))
        leaves = [leaf for each in pipelines for leaf in _leaves_of(each) if isinstance(leaf, OnField)]
        self.nested_fields = {
            it.name for it in leaves if any(isinstance(test, Under) for test in it.test.parts())
        }
        """Those that are tested with `under`."""
        self._references = [name for name in self.fields if THEN in name or name == NAMES]
        self._versioned = frozenset(name for name in self.fields if not _reads_a_series([name]))
        self._need_series = {each for each in pipelines if _reads_a_series(_fields_of(each))}
        self._scopes = {each: _scope_of(each) for each in pipelines}
        self._rules = list(
            {self._scopes[it]: it.criteria for it in pipelines if tracking_of(it).must}.values()
        )
        tested = {self._scopes[it]: {leaf.name for _, leaf in it.criteria.leaves()} for it in pipelines}
        self._common_scopes = {scope for scope, names in tested.items() if names <= _COMMON}
        self._common_fields = sorted({"type"}.union(*map(tested.__getitem__, self._common_scopes)))
        self.aspects_of = cache(self._aspects_of)

    def _aspects_of(self, entity_type: str) -> frozenset[str]:
        """All that it may read of an entity of this type."""
        always = {"status", "siblings"} if entity_type == "dataset" else {"status"}
        return frozenset(aspects_behind(self.fields, entity_type) | always)

    def may_cover(self, urn: str) -> bool:
        """Whether the URN alone leaves it open that a rule applies."""
        facts = Facts(Entity(urn))
        try:
            return any(each.admits(facts) is not False for each in self._rules)
        except Refused:
            return True

    async def judge(
        self, urn: str, pipelines: Sequence[NativePipeline], catalogue: Catalogue, now: float, known: Known
    ) -> Judgement:
        """Siblings, such as a table and its dbt model, are one thing."""
        own = await self._judge_alone(urn, pipelines, catalogue, now, known)
        if not own.siblings:
            return own
        rules = [each for each in own.verdicts if tracking_of(each).must]
        siblings = (self._judge_alone(sibling, rules, catalogue, now, known) for sibling in own.siblings)
        for sibling in await asyncio.gather(*siblings):
            own.take_in(sibling)
        return own

    async def _judge_alone(
        self, urn: str, pipelines: Sequence[NativePipeline], catalogue: Catalogue, now: float, known: Known
    ) -> Judgement:
        is_dataset = Urn.lenient(urn).type == "dataset"
        held = await catalogue.aspects(urn, ("status", "siblings") if is_dataset else ("status",))
        if held is None or is_removed(held):
            return Judgement(Entity(urn, exists=False), dict.fromkeys(pipelines, DELETED))

        judgement = Judgement(Entity(urn))
        if is_dataset and self._need_series:
            # DataHub runs a search for each time series, so only an entity that a rule needs one of gets it.
            pipelines = await self._judge_on(self._versioned, judgement, pipelines, catalogue, now, known)
            if pipelines:
                await self._judge_on(self.fields, judgement, pipelines, catalogue, now, known)
        else:
            await self._judge_on(self.fields, judgement, pipelines, catalogue, now, known)

        judgement.siblings = [other for other in items_in(held, "siblings", "siblings") if other != urn]
        judgement.is_primary = bool(judgement.siblings and held["siblings"].get("primary"))
        judgement.reads.update(judgement.siblings)
        return judgement

    async def _judge_on(
        self,
        fields: frozenset[str],
        judgement: Judgement,
        pipelines: Sequence[NativePipeline],
        catalogue: Catalogue,
        now: float,
        known: Known,
    ) -> list[NativePipeline]:
        """Give the verdicts that these fields allow. Returns the pipelines that need more."""
        facts = await self._facts_of(judgement.entity.urn, fields, catalogue, now, known)
        assert facts.entity is not None
        judgement.entity = facts.entity
        lacking = () if fields is self.fields else self._need_series
        undecided = self._decide(judgement, pipelines, facts, now, lacking, is_final=False)
        while undecided:
            # Names and ancestors are looked up only where ids did not settle it.
            has_learnt_more = await look_up_wanted(facts, catalogue)
            undecided = self._decide(judgement, undecided, facts, now, lacking, is_final=not has_learnt_more)
            if not has_learnt_more:
                break
        judgement.note_dependencies(facts, self.nested_fields)
        judgement.groups = [facts.values_of(name) for name in GROUPED_BY]
        return undecided

    async def _facts_of(
        self, urn: str, fields: frozenset[str], catalogue: Catalogue, now: float, known: Known
    ) -> _Facts:
        entity = await look_up(urn, fields, catalogue, now=datetime.fromtimestamp(now, UTC))
        entity.names = known.names
        entity.ancestors = known.ancestors
        if self._references:
            await follow_references(Match(entity, no_event(now), ()), self._references, catalogue)
        facts = _Facts(entity)
        common_values = tuple([tuple(facts.values_of(name) or ()) for name in self._common_fields])
        facts.admitted_alike = known.admitted.setdefault(common_values, {})
        return facts

    def _decide(
        self,
        judgement: Judgement,
        pipelines: Sequence[NativePipeline],
        facts: _Facts,
        now: float,
        lacking: Collection[NativePipeline],
        *,
        is_final: bool,
    ) -> list[NativePipeline]:
        """Returns the pipelines that need more look-ups. Those in `lacking` need a time series."""
        undecided = []
        for pipeline in pipelines:
            try:
                is_covered = self._covers(pipeline, facts)
                if is_covered is None and is_final and not tracking_of(pipeline).must:
                    is_covered = True  # With `until`, `where` may test the event, and so never be known.
                verdict = OUT_OF_SCOPE if is_covered is False else None
                if is_covered and pipeline not in lacking:
                    verdict = _verdict(pipeline, facts, now)
            except Refused as error:
                judgement.errors[pipeline] = str(error)
                continue
            if verdict:
                judgement.verdicts[pipeline] = verdict
            else:
                undecided.append(pipeline)
        return undecided

    def _covers(self, pipeline: NativePipeline, facts: _Facts) -> bool | None:
        """Worked out once for all rules with the same `where`, and all entities that are alike in it."""
        scope = self._scopes[pipeline]
        admitted = facts.admitted_alike if scope in self._common_scopes else facts.admitted
        if admitted.get(scope) is None:
            admitted[scope] = pipeline.criteria.admits(facts)
        return admitted[scope]


def _verdict(pipeline: NativePipeline, facts: Facts, now: float) -> Verdict | None:
    """For an entity that `where` and `unless` admit."""
    tracking = tracking_of(pipeline)
    failing: list[FailingCondition] = []
    if tracking.must:
        if not all(_holds(each, facts, now) for each in pipeline.criteria.ifs):
            return OUT_OF_SCOPE
        is_known = True
        for requirement in tracking.must:
            is_met = _meets(requirement, facts, now)
            if is_met:
                return PASSING
            is_known &= is_met is not None
        if not is_known:
            return None
        failing = [each for requirement in tracking.must for each in _failures(requirement, facts, now)]

    longest = None
    for waiver in sorted(tracking.waivers, key=lambda each: each.until):
        applies = waiver.until > now and waiver.where.passes(facts)
        if applies is None:
            return None
        if applies:
            longest = Waiver(waiver.reason, waiver.until, by=None)
    return Verdict("failing", failing, longest)


def _meets(requirement: Requirement, facts: Facts, now: float) -> bool | None:
    verdict = requirement.tests.judge(facts)
    if requirement.expression is None or verdict is False:
        return verdict
    return all_of([verdict, _holds(requirement.expression, facts, now)])


def _holds(condition: If, facts: Facts, now: float) -> bool:
    assert facts.entity is not None
    return condition.holds(Match(facts.entity, no_event(now), ()))


def _failures(requirement: Requirement, facts: Facts, now: float) -> Iterator[FailingCondition]:
    """An `if` may rely on the tests beside it, so it is named only where they all pass."""
    failed = [leaf for leaf in requirement.tests.parts if leaf.judge(facts) is False]
    for leaf in failed:
        yield FailingCondition(f"{leaf.name}: {shown(leaf.written)}", _actual(leaf, facts))
    if requirement.expression and not failed:
        yield FailingCondition(" ".join(requirement.expression.expression.source.split()), False)


def _actual(leaf: Leaf, facts: Facts) -> Any:
    values = leaf.actual(facts) or []
    if FIELDS[leaf.name].shape == "list":
        return [_as_json(value) for value in values[:_MOST_VALUES_KEPT]]
    if values and FIELDS[leaf.name].shape == "map" and isinstance(leaf.written, dict):
        asked = {str(key).casefold() for key in leaf.written}
        named = {key: value for key, value in values[0].items() if key.casefold() in asked}
        return {key: _as_json(value) for key, value in named.items()} or None
    return _as_json(values[0]) if values and values[0] != {} else None


def _as_json(value: Any) -> Any:
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return value if isinstance(value, int | float) else shown(value)
