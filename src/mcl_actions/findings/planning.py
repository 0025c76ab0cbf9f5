"""Plans the executions that belong to findings: a follow-up, and an event of `until`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast
from urllib.parse import urlencode

from mcl_actions.actions.action import Execution, Told
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import Ledger
from mcl_actions.delivery.event_planning import waits_for_ingestion
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.delivery.step_planning import StepPlanner, stopping
from mcl_actions.filters.entity import Match, no_event
from mcl_actions.filters.lookups import follow_references, look_up
from mcl_actions.findings.life_cycle import Signal
from mcl_actions.findings.reconciling import RULE_IS_MISSING, steps_of, stopper_of, why_unwanted
from mcl_actions.findings.signals import signals_in
from mcl_actions.findings.views import at_stage
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.store import follow_ups
from mcl_actions.store.admission import decode_changes
from mcl_actions.store.findings import findings, rules
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.follow_ups import FollowUp
from mcl_actions.store.mutes import Mute, mute_on
from mcl_actions.store.plans import Decision
from mcl_actions.store.progress import why_stopped
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import ExecutionState
from mcl_actions.store.work import ClaimedExecution, Stage

_LOOK_AGAIN_IN = 60.0

Apply = Callable[[ClaimedExecution, str, Signal], Awaitable[list[FindingRecord]]]
"""Stores what a signal does to an entity, and gives the findings that it moved."""
Situation = tuple[FindingRecord, Rule, Mapping[str, FollowUp]]


class FindingPlanner:
    def __init__(self, revisions: Revisions, steps: StepPlanner, ledger: Ledger, apply: Apply) -> None:
        self._revisions = revisions
        self._steps = steps
        self._ledger = ledger
        self._apply = apply
        self._situations = revisions.database.batched(_situations)

    async def follow_up(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        """One step, on the finding as it is now."""
        assert claimed.stage and claimed.step_key and claimed.step is not None and claimed.episode is not None
        situation = await self._situations.submit(claimed.finding)
        if situation is None:
            return Decision(claimed, ExecutionState.DISCARDED, "the finding is gone")
        finding, rule, told = situation
        if reason := why_unwanted(finding, claimed.stage, claimed.episode):
            return Decision(claimed, ExecutionState.DISCARDED, reason)
        if rule.state == "missing":
            return Decision(
                claimed, ExecutionState.PARKED, RULE_IS_MISSING, claimed.claimed_at + _LOOK_AGAIN_IN
            )
        mute = mute_on(mutes, claimed.pipeline, finding.entity)
        if mute and not claimed.ignores_mutes:
            return Decision(claimed, ExecutionState.PARKED, mute.why, mute.until)

        pipeline = await self._pipeline_of(claimed)
        step = pipeline.steps[claimed.step]
        is_news_of_closing = claimed.stage == "closed" and not step.is_on_close
        if not is_news_of_closing and (reason := await self._why_stopped(claimed.step_key, situation)):
            return stopping(claimed, pipeline, claimed.step, reason)
        match = await match_of(
            finding, claimed.stage, pipeline, catalogue, claimed.claimed_at, claimed.created_at
        )
        execution = about_one(self._execution(claimed, [match], catalogue), rule, claimed.step_key, told)
        if is_news_of_closing and not execution.is_closing:
            return Decision(claimed, ExecutionState.SKIPPED, "its closing has been told already")
        decision = await self._steps.plan(claimed, pipeline, execution, [claimed.step])
        if step.is_on_close and step.action.takes_back:
            decision.charges = {}  # It is bounded by what we wrote, which `limit` counted.
        return decision

    async def _why_stopped(self, step_key: str, situation: Situation) -> str | None:
        finding, rule, told = situation
        if all(each.ending == "done" for each in told.values()):
            return None
        steps = steps_of(rule, cast(NativePipeline, await self._revisions.get(rule.revision)))
        stopper = stopper_of(step_key, steps, finding, told) if step_key in steps else None
        if stopper is None:
            return None
        number, step = steps[stopper]
        return why_stopped(
            number, step.name, "it failed" if told[stopper].ending == "failed" else "it got no yes"
        )

    async def signal(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        pipeline = await self._pipeline_of(claimed)
        changes = decode_changes(claimed.changes)
        found = await signals_in(
            pipeline, claimed.event, changes, catalogue, wait=waits_for_ingestion(claimed)
        )
        if isinstance(found, Mismatch):
            return Decision(claimed, ExecutionState.SKIPPED, found.reason)
        match, signals = found
        moved = []
        for signal in signals:
            moved += await self._apply(claimed, match.entity.urn, signal)
        narrowed = (match.entity.urn, match.changes)
        if not moved:
            return Decision(
                claimed, ExecutionState.SKIPPED, "it opens no new finding, and closes none", narrowed=narrowed
            )
        outcome = "; ".join(f"the finding {each.id} is {each.status}" for each in moved)
        return Decision(claimed, ExecutionState.DONE, outcome, narrowed=narrowed)

    async def _pipeline_of(self, claimed: ClaimedExecution) -> NativePipeline:
        return cast(NativePipeline, await self._revisions.get(claimed.revision))

    def _execution(
        self, claimed: ClaimedExecution, matches: Sequence[Match], catalogue: Catalogue
    ) -> Execution:
        url = (
            f"{self._revisions.destinations.console_url}/findings?{urlencode({'pipeline': claimed.pipeline})}"
        )
        return Execution(
            claimed.id, claimed.pipeline, tuple(matches), catalogue, self._ledger, findings_url=url
        )


def _situations(tx: Transaction, finding_ids: Sequence[str]) -> list[Situation | None]:
    records = findings.by_id(tx, finding_ids)
    told = follow_ups.load(tx, finding_ids)
    scopes = {record.scope for record in records.values()}
    rule_of = {(rule.scope, rule.number): rule for scope in scopes for rule in rules.load(tx, scope)}
    found = {key: (record, rule_of[record.scope, record.rule], told[key]) for key, record in records.items()}
    return [found.get(key) for key in finding_ids]


def about_one(execution: Execution, rule: Rule, step_key: str, told: Mapping[str, FollowUp]) -> Execution:
    """The execution, with the results of the finding's steps and the places where this one has told of it."""
    results: dict[str, Any] = {}
    for known in rule.steps:
        result = told[known.key].result if known.key in told else None
        if known.result_name and result is not None:
            results.setdefault(known.result_name, result)
    last = told.get(step_key, FollowUp())
    is_closed = execution.finding is not None and execution.finding.stage == "closed"
    places = last.places_to_close if is_closed else last.places
    return replace(
        execution, steps=results, told=[Told(each.channel, each.thread, each.is_open) for each in places]
    )


async def match_of(
    finding: FindingRecord,
    stage: Stage,
    pipeline: NativePipeline,
    catalogue: Catalogue,
    now: float,
    due_at: float,
) -> Match:
    """The finding with its entity as it is `now`. Its event has the time at which the step came due."""
    moment = datetime.fromtimestamp(now, UTC)
    entity = await look_up(finding.entity, pipeline.look_ups, catalogue, pipeline.ui_url, now=moment)
    is_about_its_event = finding.changes or (stage == "opened" and not finding.identity)
    event = replace(no_event(due_at), **finding.event) if is_about_its_event else no_event(due_at)
    changes = tuple(Change.from_json(change) for change in finding.changes)
    match = Match(
        entity, event, changes, finding=replace(at_stage(finding, stage), pipeline=finding.pipeline)
    )
    await follow_references(match, pipeline.look_ups, catalogue)
    return match
