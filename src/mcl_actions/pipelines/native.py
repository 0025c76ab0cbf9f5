"""A pipeline written in our own YAML."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache

from mcl_actions.actions.action import Effect, Execution
from mcl_actions.actions.calling import call
from mcl_actions.actions.writes.propagate import Propagate
from mcl_actions.changes.change import Change
from mcl_actions.changes.rows import ROWS_CHANGED
from mcl_actions.changes.subject import needs_resolving, resolve_subject
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.names import is_removed
from mcl_actions.documents.document import Document
from mcl_actions.errors import Refused, Unknowable
from mcl_actions.events.event import Event
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Match
from mcl_actions.filters.grouping import grouped, groups_of, look_ups_of_by
from mcl_actions.filters.lookups import follow_references, look_up, look_up_wanted
from mcl_actions.filters.replaced_column import with_replaced_columns
from mcl_actions.filters.vocabulary import REPLACED
from mcl_actions.pipelines.condition_results import result_of_if, why_not
from mcl_actions.pipelines.criteria import Criteria, If
from mcl_actions.pipelines.examples import Example
from mcl_actions.pipelines.leavers import DEACTIVATED, LEAVER_LOOK_UPS, why_nobody_left
from mcl_actions.pipelines.pipeline import Candidate, Mismatch, Pipeline, Planned
from mcl_actions.pipelines.report import Report
from mcl_actions.pipelines.steps import NativeStep
from mcl_actions.pipelines.timing import Digest
from mcl_actions.templates.template import variables
from mcl_actions.templates.time_limit import SharedTime

_SMALL_EVENT = 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class NativePipeline(Pipeline):
    steps: Sequence[NativeStep]
    criteria: Criteria
    document: Document
    ui_url: str
    report: Report | None = None
    timetable: Digest | None = None
    """The `digest` of a report or a rule, which says when it is sent and gathers no events."""
    tests: Sequence[Example] = field(default=(), repr=False)

    @cached_property
    def look_ups(self) -> frozenset[str]:
        """All that its conditions, templates and actions read from DataHub."""
        needed = set(self.criteria.look_ups).union(*(step.look_ups for step in self.steps))
        digest = self.timetable or self.digest
        needed |= look_ups_of_by(digest.by if digest else None)
        if DEACTIVATED in self.criteria.kinds:
            needed |= LEAVER_LOOK_UPS
        return frozenset(needed | {"aspects.status"} if self.wait else needed)

    @cached_property
    def is_self_contained(self) -> bool:
        waits = self.wait or self.once_per or self.digest or any(step.is_late for step in self.steps)
        return not (self.look_ups or self.may_write or self.tracking or waits)

    @cached_property
    def _may_put_values(self) -> bool:
        """Once its entity is gone, `propagate` only takes its copies back."""
        actions = [step.action for step in self.steps if step.is_write]
        return any(not (each.takes_back or isinstance(each, Propagate)) for each in actions)

    def sift(self, event: Event, facts: Facts, changes: Sequence[Change]) -> Candidate | None:
        """At intake: the changes not yet ruled out. A condition that raises is left to `confirm`."""
        entity = facts.entity
        try:
            changes, is_certain = self.criteria.narrow(facts, changes)
            for each in self.criteria.ifs:
                if changes and entity and each.can_run_at_intake(entity) and not needs_resolving(event):
                    changes = each.survivors(Match(entity, event.provenance, tuple(changes)))
                else:
                    is_certain = False
        except Refused:
            is_certain = False
        if not changes:
            return None
        if (
            not entity
            or self.wait
            or self.tracking
            or event.change_type == "DELETE"
            or needs_resolving(event)
        ):
            return Candidate(self, entity.urn if entity else event.urn, changes)
        return Candidate(
            self, entity.urn, changes, Match(entity, event.provenance, tuple(changes)), is_certain
        )

    async def confirm(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, wait: bool = False
    ) -> Match | Mismatch:
        match = await self._subject(event, changes, catalogue, wait=wait)
        if changes and not match.changes:
            if changes[0].kind == ROWS_CHANGED:
                return Mismatch("no earlier profile of the whole table has another row count")
            return Mismatch("the aspect went with its entity, which was hard-deleted")
        if reason := self._why_moot(match):
            return Mismatch(reason)
        survivors = await self.narrow(match, catalogue)
        if not survivors:
            return Mismatch(why_not(self.criteria, match))
        if len(survivors) != len(match.changes):
            match = replace(match, changes=tuple(survivors))
        if match.entity.gone and self._may_put_values and self._is_a_guess(match):
            return Mismatch("the entity was hard-deleted, so its conditions cannot be judged for a write")
        await follow_references(match, self.look_ups, catalogue)
        for each in self.criteria.ifs:
            if not (kept := each.survivors(match)):
                return Mismatch(result_of_if(each, False, "false").sentence)
            match = replace(match, changes=kept)
        return match

    def _is_a_guess(self, match: Match) -> bool:
        _, is_certain = self.criteria.narrow(Facts(match.entity, match.event), match.changes)
        return not is_certain or any(each.is_unknowable(match) for each in self.criteria.ifs)

    async def recall(
        self, event: bytes, changes: Sequence[Change], catalogue: Catalogue, *, as_now: bool = False
    ) -> Match:
        match = await self._subject(event, changes, catalogue, as_now=as_now)
        await follow_references(match, self.look_ups, catalogue)
        return match

    async def holds(self, match: Match, catalogue: Catalogue) -> bool:
        survivors = [
            await self.narrow(match, catalogue),
            *(each.survivors(match) for each in self.criteria.ifs),
        ]
        return all(len(each) == len(match.changes) for each in survivors)

    async def _subject(
        self,
        event: bytes,
        changes: Sequence[Change],
        catalogue: Catalogue,
        *,
        wait: bool = False,
        as_now: bool = False,
    ) -> Match:
        loaded = _load(event) if len(event) < _SMALL_EVENT else Event.load(event)
        urn, changes = await resolve_subject(loaded, changes, catalogue, wait=wait)
        if REPLACED in self.look_ups:
            changes = await with_replaced_columns(loaded, changes, catalogue)
        now = datetime.fromtimestamp(self.clock(), UTC)
        entity = await look_up(
            urn, self.look_ups, catalogue, self.ui_url, loaded, overlay=not (self.wait or as_now), now=now
        )
        return Match(entity, loaded.provenance, tuple(changes))

    def _why_moot(self, match: Match) -> str | None:
        """A pipeline that waits after a deletion expects to find the entity deleted."""
        kinds = {change.kind for change in match.changes}
        if kinds == {DEACTIVATED}:
            return why_nobody_left(match, has_waited=bool(self.wait))
        if not self.wait or "entity.deleted" in kinds:
            return None
        is_gone = match.entity.gone or ("entity.removed" not in kinds and is_removed(match.entity.aspects))
        return "the entity was deleted during the wait" if is_gone else None

    async def narrow(self, match: Match, catalogue: Catalogue) -> list[Change]:
        """More is looked up only while it is not settled. What went with a hard-deleted entity passes."""
        facts = Facts(match.entity, match.event)
        while True:
            survivors, is_certain = self.criteria.narrow(facts, match.changes)
            if is_certain:
                return survivors
            if not await look_up_wanted(facts, catalogue):
                break
        for doubt in facts.context.doubts:
            if not isinstance(doubt, Unknowable):
                raise doubt
        if not facts.context.doubts:
            return survivors
        return [each for each in survivors if self.criteria.narrow(facts, [each])[1]]

    def groups(self, match: Match) -> Sequence[str | None]:
        return groups_of(match, self.digest.by if self.digest else None)

    async def plan(self, execution: Execution, steps: Sequence[int] | None = None) -> list[Planned]:
        if self.severity:
            execution = replace(execution, severity=self.severity)
        parts = self._by_group(execution)
        with SharedTime():
            return [
                Planned(number, effect)
                for number in (range(len(self.steps)) if steps is None else steps)
                for part in parts
                for effect in await self._plan_step(self.steps[number], part)
            ]

    def _by_group(self, execution: Execution) -> list[Execution]:
        """A list of findings is one execution for all the groups of its `digest`."""
        digest = self.timetable
        if not (execution.digest and digest and digest.by):
            return [execution]
        return [
            replace(
                execution, matches=tuple(matches), digest=replace(execution.digest, by=digest.by, value=value)
            )
            for value, matches in grouped(execution.matches, digest.by).items()
        ]

    async def _plan_step(self, step: NativeStep, execution: Execution) -> list[Effect]:
        if not execution.is_closing:  # Whoever was told of a finding hears of its end, whatever the `if`.
            missing = step.inputs.difference(execution.steps)
            condition = step.only_if
            if condition and missing.isdisjoint(condition.expression.usage.results):
                surviving = _surviving(condition, execution)
                if surviving is None:
                    return []
                execution = surviving
            if missing:
                return [self._skipped_for(missing)]
        effects = list(await call(step.action.plan, execution) or ())
        for effect in effects:
            if not isinstance(effect, Effect):
                raise Refused(f"the plan of {step.name} gave a {type(effect).__name__}, not an Effect")
        return effects

    def _skipped_for(self, missing: frozenset[str]) -> Effect:
        number, step = next((n, it) for n, it in enumerate(self.steps, 1) if it.result_name in missing)
        needs = f"steps.{step.result_name}"
        return Effect(
            {}, {"needs": needs}, withheld=f"step {number} ({step.name}) gave no result for {needs}"
        )


@lru_cache(maxsize=1)
def _load(event: bytes) -> Event:
    """The executions of one event come one after another."""
    return Event.load(event)


def _surviving(condition: If, execution: Execution) -> Execution | None:
    """The execution with only the changes for which a step's `if` holds."""
    values = variables(execution)
    whole = {
        name: values[name] for name in ("changes", "events", "count", "group", "steps", "score", "findings")
    }
    matches = []
    for match in execution.matches:
        if survivors := match.changes and condition.survivors(match, **whole):
            matches.append(replace(match, changes=survivors))
        elif not match.changes and condition.holds(match, **whole):
            matches.append(match)
    return replace(execution, matches=tuple(matches)) if matches else None
