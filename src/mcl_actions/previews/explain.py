"""Why a pipeline fires on an event or does not, condition by condition."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from mcl_actions.actions.messages.finding_wording import failure_in_words
from mcl_actions.actions.messages.targets import names_followers
from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.kinds import expand
from mcl_actions.changes.subject import subject_of
from mcl_actions.changes.wording import describe, short_name
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.durations import format_duration
from mcl_actions.errors import Misconfigured, Refused, Unavailable, Unknowable
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.filters.lookups import look_up_wanted
from mcl_actions.findings.judging import tracking_of
from mcl_actions.findings.signals import matching_until
from mcl_actions.findings.verdicts import Verdict
from mcl_actions.pipelines.condition_results import ConditionResult, condition_results, result_of_if
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.pipelines.router import Router
from mcl_actions.previews.finding_story import FindingStory
from mcl_actions.previews.rehearsal import Intent, failure_of, rehearse
from mcl_actions.previews.write_checks import WriteCheck, checked

MOST_EXPLAINED = 50
_VERDICTS = {
    "passing": "the entity meets `must`",
    "out_of_scope": "the rule does not cover the entity, or its sibling carries the verdict",
    "deleted": "the entity is deleted, or was never ingested",
}

StateAfter = Literal["fires", "no_match", "fails", "unknown"]


@dataclass(frozen=True, slots=True)
class ExplainedChange:
    change: Change
    matched: bool
    conditions: Sequence[ConditionResult]

    @property
    def is_watched(self) -> bool:
        """Whether `when` names its kind."""
        return not any(
            each.clause == "when" and each.field == "change" and each.decisive for each in self.conditions
        )

    @property
    def why_left_out(self) -> str:
        decisive = (result.sentence for result in self.conditions if result.decisive)
        return next(decisive, f"'{describe(self.change)}' does not match")

    def to_json(self) -> dict[str, Any]:
        conditions = [asdict(result) for result in self.conditions]
        return {"change": self.change.to_json(), "matched": self.matched, "conditions": conditions}


@dataclass(frozen=True, slots=True)
class Explanation:
    pipeline: str
    entity: str
    aspect: str
    outcome: StateAfter = "no_match"
    """`unknown` if a look-up was needed and DataHub could not be read."""
    reason: str = ""
    is_watched: bool = False
    """Whether the event has a change of a kind that `when` names, or is of an aspect that the rule reads."""
    changes: Sequence[ExplainedChange] = ()
    """At most `MOST_EXPLAINED`, those that matched first."""
    more_changes: int = 0
    effects: Sequence[Intent] = ()
    notes: Sequence[str] = field(default=())
    """What delivery does besides, which depends on time or on history."""

    def to_json(self) -> dict[str, Any]:
        plain = ("pipeline", "entity", "aspect", "outcome", "reason", "more_changes", "notes")
        return {name: getattr(self, name) for name in plain} | {
            "changes": [change.to_json() for change in self.changes],
            "effects": [effect.to_json() for effect in self.effects],
        }


async def explain(pipeline: NativePipeline, event: Event, catalogue: Catalogue) -> Explanation:
    """With DataHub as it is now. It sends nothing, and whatever goes wrong is part of the explanation."""
    told = Explanation(pipeline.name, event.urn, event.aspect, notes=list(_notes(pipeline)))
    if event.holds_secrets:
        return replace(told, outcome="unknown", reason=f"{event.aspect} holds secrets, so it is not shown")
    if pipeline.tracking and pipeline.tracking.must:
        return await _explain_rule(told, pipeline, event, catalogue)
    if pipeline.tracking and (closing := matching_until(pipeline)):
        as_closing = await explain(replace(closing, tracking=None), event, catalogue)
        if as_closing.outcome == "fires":
            return replace(as_closing, reason="it closes the finding, if one is open")
    try:
        subject = subject_of(event)
        changes = diff(event, {*expand("*"), *pipeline.criteria.kinds})
        _, candidates = Router([replace(pipeline, mode="live")]).route(event)
    except Undecodable as error:
        return replace(told, outcome="fails", reason=str(error))
    if not changes:
        replay = "the event replays what DataHub already held, as a re-index or an upgrade does"
        return replace(told, reason=replay if event.is_replay else f"no change was found in {event.aspect}")

    entity = None if subject is None else Entity(subject, pipeline.ui_url)
    matched: Sequence[Change] = ()
    try:
        if candidates:
            seen = await pipeline.recall(event.dump(), changes, catalogue)
            entity, changes = seen.entity, list(seen.changes)
            await pipeline.narrow(seen, catalogue)
            verdict = await pipeline.confirm(event.dump(), candidates[0].changes, catalogue)
            if isinstance(verdict, Mismatch):
                told = replace(told, reason=verdict.reason)
            else:
                matched = verdict.changes
                effects = await (
                    _opening(FindingStory(pipeline, catalogue, pipeline.clock()), pipeline, event)
                    if pipeline.tracking
                    else rehearse(pipeline, [verdict], catalogue)
                )
                reason = (
                    "every condition holds" if effects else "every condition holds, but no step has an effect"
                )
                told = replace(told, outcome="fires", reason=reason, effects=effects)
    except (Unavailable, Misconfigured) as error:
        told = replace(told, outcome="unknown", reason=f"a look-up is needed, and {failure_of(error)}")
    except Exception as error:
        told = replace(told, outcome="fails", reason=failure_of(error))

    kinds = pipeline.criteria.kinds
    chosen = [*matched[:MOST_EXPLAINED]]
    others = sorted(changes, key=lambda change: change.kind not in kinds)
    chosen += [change for change in others[: 2 * MOST_EXPLAINED] if change not in chosen]
    facts = Facts(entity, event.provenance)
    judged = _before_ifs(pipeline, facts, changes)
    explained = [
        ExplainedChange(
            change, number < len(matched), _results(pipeline, replace(facts, change=change), judged)
        )
        for number, change in enumerate(chosen[:MOST_EXPLAINED])
    ]
    return replace(
        told,
        entity=entity.urn if entity else event.urn,
        reason=told.reason or explained[0].why_left_out,
        is_watched=any(change.kind in kinds for change in changes),
        changes=explained,
        more_changes=len(changes) - len(explained),
    )


async def with_writes_checked(told: Explanation, check: WriteCheck) -> Explanation:
    """As the worker would find them: an unknown name fails, and what is so already is withheld."""
    try:
        effects = await checked(told.effects, check)
    except (Unavailable, Misconfigured) as error:
        return replace(told, outcome="unknown", reason=f"its writes must be checked, and {failure_of(error)}")
    refusals = [each.refusal for each in effects if each.refusal]
    if refusals:
        return replace(told, outcome="fails", reason=refusals[0], effects=effects)
    return replace(told, effects=effects)


async def _opening(story: FindingStory, pipeline: NativePipeline, event: Event) -> list[Intent]:
    return await story.begin([event], subject_of(event) or event.urn) + await story.wait(
        tracking_of(pipeline).wait
    )


async def _explain_rule(
    told: Explanation, pipeline: NativePipeline, event: Event, catalogue: Catalogue
) -> Explanation:
    story = FindingStory(pipeline, catalogue, pipeline.clock())
    if not story.watcher.wants(event.entity_type, event.urn, event.change_type, event.aspect):
        return replace(told, reason=f"the rule reads nothing from {event.aspect}")
    told = replace(told, is_watched=True)
    try:
        effects = await _opening(story, pipeline, event)
        assert story.verdict is not None
        reason = verdict_in_words(story.verdict)
        if isinstance(story.verdict, Unknowable):
            return replace(told, outcome="unknown", reason=reason)
        if story.verdict.outcome == "out_of_scope":
            reason = f"the rule does not cover the entity: {await _why_uncovered(pipeline, event, catalogue)}"
    except (Unavailable, Misconfigured) as error:
        return replace(told, outcome="unknown", reason=f"a look-up is needed, and {failure_of(error)}")
    except Exception as error:
        return replace(told, outcome="fails", reason=failure_of(error))
    fires = story.verdict.outcome == "failing" and not story.verdict.waiver
    return replace(told, outcome="fires" if fires else "no_match", reason=reason, effects=effects)


async def _why_uncovered(pipeline: NativePipeline, event: Event, catalogue: Catalogue) -> str:
    """The condition that leaves the entity out of the rule."""
    match = await pipeline.recall(event.dump(), (), catalogue, as_now=True)
    facts = Facts(match.entity, match.event)
    while pipeline.criteria.admits(facts) is None and await look_up_wanted(facts, catalogue):
        pass
    for result in condition_results(pipeline.criteria, facts):
        if result.decisive and result.clause != "when":
            return result.sentence
    for condition in pipeline.criteria.ifs:
        if not condition.holds(match):
            return result_of_if(condition, False, "false").sentence
    return "its sibling carries the verdict"


def verdict_in_words(verdict: Verdict | Unknowable) -> str:
    if isinstance(verdict, Unknowable):
        return f"the rule could not tell: {verdict}"
    if verdict.outcome != "failing":
        return _VERDICTS[verdict.outcome]
    failures = " ".join(failure_in_words(each, short_name) for each in verdict.failing)
    waived = f", but is waived ({verdict.waiver.reason})" if verdict.waiver else ""
    return f"the rule fails{waived}. {failures}"


def _before_ifs(pipeline: NativePipeline, facts: Facts, changes: Sequence[Change]) -> Sequence[Change]:
    try:
        return pipeline.criteria.narrow(facts, changes)[0]
    except Refused:
        return changes


def _results(pipeline: NativePipeline, facts: Facts, survivors: Sequence[Change]) -> list[ConditionResult]:
    found = list(condition_results(pipeline.criteria, facts))
    if facts.change is None or facts.change.kind not in pipeline.criteria.kinds:
        return [result for result in found if result.clause == "when"]
    for condition in pipeline.criteria.ifs:
        verdict, actual = None, "not evaluated"
        entity = facts.entity
        is_ready = entity and (entity.now or not condition.waits_for_delivery(entity))
        if entity and facts.event and is_ready and not any(result.decisive for result in found):
            match = Match(entity, facts.event, (facts.change,))
            try:
                verdict = bool(condition.survivors(match, changes=survivors))
                actual = str(verdict).lower()
            except Refused as error:
                actual = str(error)
            if condition.is_unknowable(match):
                verdict, actual = None, "not known: the entity is gone"
        found.append(result_of_if(condition, verdict, actual))
    return found


def _notes(pipeline: NativePipeline) -> Iterator[str]:
    if pipeline.mode != "live":
        yield f"Its mode is {pipeline.mode}, so nothing is sent or written."
    if tracking := pipeline.tracking:
        yield "This shows a finding's opening. If one is open already, nothing more is sent."
        if tracking.wait:
            yield f"A finding opens only if it is not mended within {format_duration(tracking.wait)}."
        if tracking.until:
            yield f"It closes on {' or '.join(sorted(tracking.until.kinds))}."
        for number, later in enumerate(pipeline.steps, 1):
            if later.after:
                yield f"Step {number} ({later.name}) runs after {format_duration(later.after)}."
    if pipeline.wait:
        yield f"It waits {format_duration(pipeline.wait)} before its look-ups; these were made now."
    if pipeline.once_per:
        yield f"A repeat of the same change within {format_duration(pipeline.once_per)} is dropped."
    if pipeline.digest:
        yield f"It gathers events for {format_duration(pipeline.digest.every)}; this shows a digest of one."
    for number, step in enumerate(pipeline.steps, 1):
        if step.hours:
            yield f"Step {number} ({step.name}) waits for {step.hours}."
        if step.approval:
            expires = format_duration(step.approval.written.expires)
            yield f"Step {number} ({step.name}) is performed only if a person approves it within {expires}."
        if names_followers(step.action):
            yield f"Step {number} ({step.name}) tells followers, whom only the worker and its console know."
        if step.inputs:
            needs = " and ".join(f"steps.{name}" for name in sorted(step.inputs))
            yield f"Step {number} ({step.name}) depends on {needs}, which only a real run can get."
