"""Plans the executions that belong to findings: a follow-up, a list of findings, and an event of `until`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast
from urllib.parse import urlencode

from mcl_actions.actions.action import Execution, Group, Told
from mcl_actions.batching import chunks
from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import Ledger
from mcl_actions.delivery.event_planning import waits_for_ingestion
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.delivery.step_planning import StepPlanner, stopping
from mcl_actions.errors import DeliveryError, Refused
from mcl_actions.filters.entity import Match, no_event
from mcl_actions.filters.lookups import follow_references, look_up
from mcl_actions.findings.life_cycle import Signal
from mcl_actions.findings.reconciling import RULE_IS_MISSING, digest_steps, steps_of, stopper_of, why_unwanted
from mcl_actions.findings.signals import signals_in
from mcl_actions.findings.views import at_stage
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.store import follow_ups, ids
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

_LOOKED_UP_AT_ONCE = 500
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

    async def listing(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        """The steps of a `digest`, on all that is open now."""
        pipeline = await self._pipeline_of(claimed)
        search = findings.Search(
            scope=ids.live_scope(claimed.scope) or claimed.scope, statuses=["open"], pipeline=pipeline.name
        )
        found = await self._revisions.database.read(lambda tx: findings.page(tx, search))
        listed = [
            each
            for each in found
            if each.dry_run == claimed.dry_run and not mute_on(mutes, pipeline.name, each.entity)
        ]

        async def read(finding: FindingRecord) -> Match | DeliveryError:
            try:
                if pipeline.look_ups:  # An action may read the entity later, when it could not be left out.
                    await catalogue.aspects(finding.entity, ["status"])
                return await match_of(
                    finding, "reminded", pipeline, catalogue, claimed.claimed_at, claimed.created_at
                )
            except DeliveryError as error:
                if not (isinstance(error, Refused) or error.ambiguous):
                    raise
                return error

        answers = []
        for some in chunks(listed, _LOOKED_UP_AT_ONCE):
            answers += await asyncio.gather(*map(read, some))
        matches = [each for each in answers if isinstance(each, Match)]
        failures = [each for each in answers if isinstance(each, DeliveryError)]
        if failures and not matches:
            raise failures[0]
        if not matches:
            return Decision(claimed, ExecutionState.SKIPPED, "no finding is open")
        execution = replace(self._execution(claimed, matches, catalogue), digest=Group(unread=len(failures)))
        return await self._steps.plan(claimed, pipeline, execution, digest_steps(pipeline))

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
    match = Match(entity, event, changes, finding=at_stage(finding, stage))
    await follow_references(match, pipeline.look_ups, catalogue)
    return match
