"""The one judge. Events, scans, timers, tests and dry runs all ask it about an entity as it is now."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any

from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction
from mcl_actions.datahub.graph import Edges
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError, Refused, Unknowable
from mcl_actions.filters.conditions import Facts, Leaf
from mcl_actions.filters.context import Truth, Wanted
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.fields import items_in
from mcl_actions.filters.lists import leaves_on_items
from mcl_actions.filters.lookups import look_up, look_up_wanted_fields, look_up_wanted_names
from mcl_actions.filters.own_fields import aspects_behind
from mcl_actions.filters.vocabulary import EVENT_FIELDS, field_behind, is_costly
from mcl_actions.findings.verdicts import DELETED, OUT_OF_SCOPE, PASSING, Verdict, verdict_on
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.tracking import Tracking
from mcl_actions.store.findings.entities import GROUPED_BY

_COMMON = frozenset({"type", "platform", "env", "subtype", "deprecated", "domain", "tags", "terms"})
"""The fields in which many entities are alike."""


class Questions:
    """A catalogue that notes what one judgement asks of it."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.source = catalogue
        self.of_aspects: defaultdict[str, set[str]] = defaultdict(set)
        self.of_edges: set[Edges] = set()

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        self.of_aspects[urn].update(names)
        return await self.source.aspects(urn, names)

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        self.of_edges.add(Edges(urn, direction, frozenset(types)))
        return await self.source.related(urn, direction, types)

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self.source.named(entity_type, name)


@dataclass(slots=True)
class Judgement:
    """A pipeline that could not tell has no verdict, and an error in its place."""

    entity: Entity
    questions: Questions
    verdicts: dict[NativePipeline, Verdict] = field(default_factory=dict)
    errors: dict[NativePipeline, DeliveryError] = field(default_factory=dict)
    flips_at: float | None = None
    """When the passing of time alone could next change a verdict."""
    groups: Sequence[Sequence[Any] | None] = ()
    """Its values of the fields by which the score is kept."""
    siblings: Sequence[str] = ()
    is_primary: bool = False

    @property
    def rank(self) -> tuple[bool, str]:
        return not self.is_primary, self.entity.urn

    @property
    def reads(self) -> set[str]:
        """The other entities on which the verdicts depend."""
        entity = self.entity
        above = (ancestor for urn in entity.nested for ancestor in entity.ancestors[urn])
        return {*self.questions.of_aspects, *self.siblings, *entity.nested, *above} - {entity.urn}

    def take_in(self, sibling: "Judgement") -> None:
        """Of the siblings that a rule covers the primary carries the verdict. Another makes up for what it
        lacks, never for what it has wrong."""
        self.flips_at = min(filter(None, (self.flips_at, sibling.flips_at)), default=None)
        self.entity.named |= sibling.entity.named
        self.entity.nested |= sibling.entity.nested
        is_carried = sibling.rank < self.rank and self.entity.urn in sibling.siblings
        for rule, theirs in sibling.verdicts.items():
            ours = self.verdicts.get(rule)
            if theirs.outcome not in ("passing", "failing"):
                continue
            if is_carried:
                self.verdicts[rule] = OUT_OF_SCOPE
                self.errors.pop(rule, None)
            elif ours and ours.only_lacks and theirs is PASSING:
                self.verdicts[rule] = PASSING
            elif ours and ours.failing and theirs.waiver and not ours.waiver:
                self.verdicts[rule] = ours._replace(waiver=theirs.waiver)
        for rule, error in sibling.errors.items():
            ours = self.verdicts.get(rule)
            if ours and (is_carried or (ours.only_lacks and not isinstance(error, Unknowable))):
                del self.verdicts[rule]
                self.errors[rule] = error


def tracking_of(pipeline: NativePipeline) -> Tracking:
    assert pipeline.tracking is not None
    return pipeline.tracking


def leaves_of(pipeline: NativePipeline) -> Iterator[Leaf]:
    clauses = (*pipeline.criteria.clauses, *tracking_of(pipeline).clauses)
    return (leaf for clause in clauses for leaf in clause.condition.leaves())


def reads_the_clock(pipeline: NativePipeline) -> bool:
    """Whether an `if` reads `now`. That has no timer, so only a scan sees time change its verdict."""
    ifs = (*pipeline.criteria.ifs, *tracking_of(pipeline).ifs)
    return any("now" in each.expression.usage.variables for each in ifs)


def _fields_of(pipeline: NativePipeline) -> set[str]:
    read = pipeline.criteria.look_ups | tracking_of(pipeline).look_ups
    return {name for name in read if field_behind(name) not in EVENT_FIELDS}


def _scope_of(pipeline: NativePipeline) -> str:
    """The same for two pipelines whose `where` and `unless` are written alike."""
    criteria = pipeline.criteria
    maps = ((clause.key, clause.condition.maps) for clause in criteria.clauses)
    written = [(key, [[(leaf.name, leaf.written) for leaf in it.parts] for it in each]) for key, each in maps]
    return repr((sorted(criteria.kinds), written))


def _has_common_scope(pipeline: NativePipeline) -> bool:
    """Whether its `where` and `unless` go by the values of the common fields alone."""
    leaves = [leaf for _, leaf in pipeline.criteria.leaves()]
    return all(leaf.name in _COMMON and not any(leaves_on_items(leaf)) for leaf in leaves)


@dataclass(slots=True)
class _Alike:
    """What is known of all entities with the same values of the common fields."""

    admitted: dict[str, Truth] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)
    nested: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Known:
    """What has been looked up or worked out, for entities that are judged together."""

    since: float = field(default_factory=time.monotonic)
    names: dict[str, str] = field(default_factory=dict)
    ancestors: dict[str, list[str]] = field(default_factory=dict)
    alike: defaultdict[object, _Alike] = field(default_factory=lambda: defaultdict(_Alike))


class _Facts(Facts):
    """Many rules read the same fields, and have the same `where`."""

    __slots__ = ("admitted", "alike", "values")
    alike: _Alike

    def __init__(self, entity: Entity) -> None:
        super().__init__(entity)
        self.values: dict[str, list[Any] | None] = {}
        self.admitted: dict[str, Truth] = {}

    def values_of(self, name: str) -> list[Any] | None:
        values = self.values.get(name)
        if values is None:
            values = self.values[name] = super().values_of(name)
        return values


class Judge:
    """It reads the cheap fields of all rules for every entity, and a costly one where a verdict needs it.

    A failure to read the cheap ones is raised. Any other leaves only the rules that needed it undecided.
    """

    def __init__(self, pipelines: Sequence[NativePipeline]) -> None:
        self.pipelines = pipelines
        self.fields = frozenset(GROUPED_BY).union(*map(_fields_of, pipelines))
        self._cheap_fields = frozenset(name for name in self.fields if not is_costly(name))
        self._scopes = {each: _scope_of(each) for each in pipelines}
        self._rules = list(
            {self._scopes[it]: it.criteria for it in pipelines if tracking_of(it).must}.values()
        )
        self._of_common_scope = set(filter(_has_common_scope, pipelines))
        tested = {leaf.name for each in self._of_common_scope for _, leaf in each.criteria.leaves()}
        self._common_fields = sorted({"type", *tested})
        self.aspects_of = cache(self._aspects_of)

    def _aspects_of(self, entity_type: str) -> frozenset[str]:
        """Those that it reads of every entity of this type."""
        always = {"status", "siblings"} if entity_type == "dataset" else {"status"}
        return aspects_behind(self._cheap_fields, entity_type) | always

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
        questions = Questions(catalogue)
        own = await self._judge_alone(urn, pipelines, questions, now, known)
        if not own.siblings:
            return own
        rules = [it for it in pipelines if tracking_of(it).must and own.verdicts.get(it) is not OUT_OF_SCOPE]
        siblings = (self._judge_alone(other, rules, questions, now, known) for other in own.siblings if rules)
        for sibling in await asyncio.gather(*siblings):
            own.take_in(sibling)
        return own

    async def _judge_alone(
        self, urn: str, pipelines: Sequence[NativePipeline], questions: Questions, now: float, known: Known
    ) -> Judgement:
        held = await questions.aspects(urn, self.aspects_of(Urn.lenient(urn).type))
        if held is None or is_removed(held):
            return Judgement(Entity(urn, exists=False), questions, dict.fromkeys(pipelines, DELETED))

        entity = await look_up(urn, self._cheap_fields, questions, now=datetime.fromtimestamp(now, UTC))
        entity.names = known.names
        entity.ancestors = known.ancestors
        facts = _Facts(entity)
        facts.alike = known.alike[tuple([tuple(facts.values_of(name) or ()) for name in self._common_fields])]
        judgement = Judgement(entity, questions)
        await self._decide_all(judgement, pipelines, facts, now)

        entity.named |= facts.alike.named
        entity.nested |= facts.alike.nested
        judgement.flips_at = min(facts.context.flips).timestamp() if facts.context.flips else None
        judgement.groups = [facts.values_of(name) for name in GROUPED_BY]
        judgement.siblings = [other for other in items_in(held, "siblings", "siblings") if other != urn]
        judgement.is_primary = bool(judgement.siblings and held["siblings"].get("primary"))
        return judgement

    async def _decide_all(
        self, judgement: Judgement, pipelines: Sequence[NativePipeline], facts: _Facts, now: float
    ) -> None:
        """Judges, looks up what the undecided rules lacked, and judges those again."""
        context = facts.context
        while True:
            wanted = Wanted()
            undecided = []
            for pipeline in pipelines:
                if not self._decide(judgement, pipeline, facts, now):
                    undecided.append(pipeline)
                    wanted.add(context.wanted)
                if context.wanted:
                    context.wanted = Wanted()
            if not undecided:
                return
            pipelines = undecided
            context.wanted = wanted
            try:
                await look_up_wanted_fields(context, judgement.questions)
                # Names are shared by all entities, so they are no question of this one's.
                await look_up_wanted_names(context, judgement.questions.source)
            except DeliveryError as error:
                judgement.errors.update(dict.fromkeys(undecided, error))
                return
            context.wanted = Wanted()
            facts.values.clear()

    def _decide(self, judgement: Judgement, pipeline: NativePipeline, facts: _Facts, now: float) -> bool:
        """False if the pipeline's verdict, or its evidence, needs what the context now wants."""
        context, tracking = facts.context, tracking_of(pipeline)
        context.doubts.clear()
        try:
            is_covered = self._covers(pipeline, facts)
            if is_covered is None and not (tracking.must or context.wanted or _faults(context.doubts)):
                is_covered = True  # With `until`, `where` may never be known, and no closing must be missed.
            verdict = OUT_OF_SCOPE if is_covered is False else None
            if is_covered:
                verdict = verdict_on(facts, tracking, pipeline.criteria.ifs, now)
        except Refused as error:
            judgement.errors[pipeline] = error
            return True
        if context.wanted and (verdict is None or verdict.failing):
            return False
        if verdict:
            judgement.verdicts[pipeline] = verdict
        else:
            reasons = [*_faults(context.doubts), *context.doubts, Refused("the rule could not tell")]
            judgement.errors[pipeline] = reasons[0]
        return True

    def _covers(self, pipeline: NativePipeline, facts: _Facts) -> Truth:
        """Worked out once for all rules with the same `where`, and all entities that are alike in it."""
        scope = self._scopes[pipeline]
        is_common = pipeline in self._of_common_scope
        admitted = facts.alike.admitted if is_common else facts.admitted
        if (verdict := admitted.get(scope)) is not None:
            return verdict
        if not is_common:
            admitted[scope] = pipeline.criteria.admits(facts)
            return admitted[scope]

        # What it uses is noted for all that are alike, since they will not use it themselves.
        entity = facts.entity
        assert entity is not None
        own = (entity.named, entity.nested)
        entity.named, entity.nested = facts.alike.named, facts.alike.nested
        try:
            admitted[scope] = pipeline.criteria.admits(facts)
        finally:
            entity.named, entity.nested = own
        return admitted[scope]


def _faults(doubts: Sequence[DeliveryError]) -> list[DeliveryError]:
    return [doubt for doubt in doubts if not isinstance(doubt, Unknowable)]
