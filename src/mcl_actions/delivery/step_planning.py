"""Turns an execution's next steps into effects, whatever the execution is about. It only reads."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mcl_actions.actions.action import Effect, Execution
from mcl_actions.delivery import approving
from mcl_actions.delivery.destinations import Destinations
from mcl_actions.delivery.effects import as_stored, charges_of, stopped
from mcl_actions.delivery.proposing import Proposer, without_changes
from mcl_actions.delivery.revisions import step_for
from mcl_actions.documents.phrases import some_of
from mcl_actions.errors import Unavailable
from mcl_actions.pipelines.pipeline import Pipeline, Planned
from mcl_actions.store import approvals, progress
from mcl_actions.store.approvals import Approval, ApprovalStatus
from mcl_actions.store.database import Database
from mcl_actions.store.plans import Decision
from mcl_actions.store.progress import StepsSoFar
from mcl_actions.store.states import EffectState, ExecutionState, Purpose
from mcl_actions.store.work import ClaimedExecution, NewEffect

log = logging.getLogger(__name__)


class StepPlanner:
    def __init__(self, database: Database, destinations: Destinations) -> None:
        self._database = database
        self._destinations = destinations
        self._so_far = database.batched(progress.steps_so_far)
        self._requests = database.batched(approvals.of_executions)

    async def plan(
        self,
        claimed: ClaimedExecution,
        pipeline: Pipeline,
        execution: Execution,
        named: Sequence[int] | None = None,
    ) -> Decision:
        """From the cursor up to the next late step. `named` are the execution's steps, if not all are."""
        named = range(len(pipeline.steps)) if named is None else named
        if claimed.dry_run:
            return await self._dry_run(claimed, pipeline, execution, named)
        now = claimed.claimed_at
        numbers, end = _next_steps(pipeline, [number for number in named if number >= claimed.next_step])
        # Earlier steps have left results, and after a retry some of these have their effects already.
        so_far = StepsSoFar()
        if claimed.is_confirmed or claimed.finding:
            so_far = await self._so_far.submit((claimed.seq, claimed.next_step))
            execution = _with_results(execution, pipeline, so_far.results)
            numbers = [
                number for number in numbers if number not in so_far.results or number in so_far.partly_done
            ]
            if so_far.stop and numbers and not pipeline.steps[numbers[0]].always:
                return stopping(claimed, pipeline, numbers[0], so_far.stop)
        requests: Sequence[Approval] = ()
        if claimed.is_confirmed and any(step.approval for step in pipeline.steps):
            requests = await self._requests.submit(claimed.seq)
            dropped = [change for each in requests if not each.is_past for change in each.dropped]
            execution = without_changes(execution, dropped)
        hours = pipeline.steps[numbers[0]].hours if numbers else None
        if hours and not hours.includes(now):
            opens_at = hours.opens_after(now)
            return Decision(
                claimed, ExecutionState.PARKED, f"waiting for {hours}", opens_at, next_step=numbers[0]
            )
        if numbers and pipeline.steps[numbers[0]].approval and not execution.is_closing:
            decision = await self._with_approval(claimed, pipeline, execution, numbers[0], requests)
        else:
            effects = await self.effects_of(pipeline, execution, numbers, _topic_of(claimed))
            decision = Decision(claimed, ExecutionState.SENDING, next_step=end, effects=effects)
        if so_far.partly_done:
            decision.effects = so_far.still_to_do(decision.effects)
        decision.charges = charges_of(decision.effects, pipeline, claimed.stream)
        if decision.charges and execution.event.origin == "ingestion":
            decision.run_id = execution.event.run_id
        return decision

    async def effects_of(
        self, pipeline: Pipeline, execution: Execution, numbers: Sequence[int], topic: str | None = None
    ) -> list[NewEffect]:
        """Messages fold with those of the same `topic`, or else with those of the same step and revision."""
        planned = await self._planned(pipeline, execution, numbers)
        return [self._as_stored(pipeline, topic, each.step, each.effect) for each in planned]

    def _as_stored(
        self,
        pipeline: Pipeline,
        topic: str | None,
        number: int,
        effect: Effect,
        purpose: Purpose = Purpose.STEP,
    ) -> NewEffect:
        of_the_step = f"{pipeline.revision} {number} {purpose}"
        return as_stored(
            effect,
            step_for(pipeline, number, purpose),
            number,
            self._destinations,
            fold_key=topic if topic and purpose is Purpose.STEP else of_the_step,
            purpose=purpose,
            # A repeat must not be judged until it is known whether the first was delivered.
            holds_lane=bool(pipeline.once_per),
        )

    async def _planned(
        self, pipeline: Pipeline, execution: Execution, numbers: Sequence[int]
    ) -> list[Planned]:
        """Our own actions wait only for look-ups, each of which has a timeout."""
        if not pipeline.has_plugins:
            return await pipeline.plan(execution, numbers)
        seconds = self._destinations.delivery.action_timeout
        try:
            return await asyncio.wait_for(pipeline.plan(execution, numbers), seconds)
        except TimeoutError:
            raise Unavailable(f"planning took longer than {seconds:g} s") from None

    async def _with_approval(
        self,
        claimed: ClaimedExecution,
        pipeline: Pipeline,
        execution: Execution,
        number: int,
        requests: Sequence[Approval],
    ) -> Decision:
        if not claimed.is_confirmed:  # It asks about DataHub as it is, not overlaid with the event.
            return Decision(claimed, ExecutionState.SENDING, next_step=number)
        plan = partial(self._planned, pipeline, numbers=[number])
        proposer = Proposer(self._database, self._destinations, claimed, pipeline, number, plan)
        reviewed = await approving.StepReview(proposer, execution).outcome(requests)

        store = partial(self._as_stored, pipeline, _topic_of(claimed), number)
        effects = [store(effect) for effect in reviewed.effects]
        if reviewed.is_declined:
            effects = [effect._replace(state=EffectState.DECLINED) for effect in effects]
        effects += [store(message, reviewed.purpose) for message in reviewed.messages]
        update = reviewed.update
        if update and update.status is ApprovalStatus.WAITING:
            reason = f"waiting for approval by {some_of(update.request.asked) or 'an operator'}"
            expires_at = update.request.expires_at
            return Decision(
                claimed, ExecutionState.PARKED, reason, expires_at, effects=effects, approval=update
            )
        return Decision(
            claimed, ExecutionState.SENDING, next_step=number + 1, effects=effects, approval=update
        )

    async def _dry_run(
        self, claimed: ClaimedExecution, pipeline: Pipeline, execution: Execution, numbers: Sequence[int]
    ) -> Decision:
        """All the steps at once, with no waiting."""
        planned = await self.effects_of(pipeline, execution, numbers)
        effects = [effect._replace(state=EffectState.SKIPPED) for effect in planned]
        for effect in effects:
            what = "" if claimed.secret else effect.summary.decode()
            log.info(
                "dry run: %s would %s %s for %s",
                pipeline.name,
                effect.action,
                what,
                claimed.entity or "a digest",
            )
        reason = "dry run: nothing was sent or written" if effects else "no step had anything to do"
        return Decision(claimed, ExecutionState.SKIPPED, reason, effects=effects)


def stopping(claimed: ClaimedExecution, pipeline: Pipeline, number: int, reason: str) -> Decision:
    """Passes over one step, without waiting for its hours or asking for its approval."""
    effect = stopped(pipeline.steps[number], number, reason)
    return Decision(claimed, ExecutionState.SENDING, next_step=number + 1, effects=[effect])


def _next_steps(pipeline: Pipeline, left: Sequence[int]) -> tuple[Sequence[int], int]:
    """Those that are planned together, and where the cursor then stands."""
    for place, number in enumerate(left[1:], 1):
        if pipeline.steps[number].is_late:
            return left[:place], number
    return left, len(pipeline.steps)


def _with_results(execution: Execution, pipeline: Pipeline, by_step: dict[int, Any]) -> Execution:
    results = dict(execution.steps)
    for number, result in by_step.items():
        name = pipeline.steps[number].result_name
        if name and result is not None:
            results[name] = result
    return replace(execution, steps=results)


def _topic_of(claimed: ClaimedExecution) -> str | None:
    """Findings' messages fold across edits to their rule, but never an alert with an all-clear."""
    if claimed.finding is None:
        return None
    return f"{claimed.step_key} {'closed' if claimed.stage == 'closed' else 'open'}"
