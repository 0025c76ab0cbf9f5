"""Plans the executions that belong to findings, and turns the events of `until` pipelines into findings."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any
from urllib.parse import urlencode

from mcl_actions.actions.action import Execution, Group
from mcl_actions.batching import chunks
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.delivery.planning import Planner
from mcl_actions.filters.entity import Match
from mcl_actions.findings.life_cycle import Signal
from mcl_actions.findings.runs import due_steps, match_of
from mcl_actions.findings.signals import signals_in
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch
from mcl_actions.store import finding_threads, ids
from mcl_actions.store.admission import decode_changes
from mcl_actions.store.findings import finding_runs, findings
from mcl_actions.store.findings.finding_runs import FindingRun
from mcl_actions.store.findings.findings import FindingRecord
from mcl_actions.store.mutes import Mute, why_muted
from mcl_actions.store.operations import INGESTION_PATIENCE
from mcl_actions.store.plans import Decision
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.work import ClaimedExecution, NewEffect

_LOOKED_UP_AT_ONCE = 500

Apply = Callable[[ClaimedExecution, str, Signal], Awaitable[list[FindingRecord]]]


class FindingPlanner(Planner):
    def __init__(self, *parts: Any, apply: Apply) -> None:
        """`apply` stores what a signal does to an entity, and gives the findings that it moved."""
        super().__init__(*parts)
        self._apply = apply
        self._follow_ups = self.database.batched(finding_threads.of_findings)

    async def decide(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        pipeline = await self.revisions.get(claimed.revision)
        if not (isinstance(pipeline, NativePipeline) and pipeline.tracking):
            return await super().decide(claimed, mutes, catalogue)
        if claimed.finding_run is None:
            return await self._take_event(claimed, pipeline, catalogue)
        run = FindingRun.load(claimed.finding_run)
        if record := run.record:
            return await self._for_one(claimed, pipeline, run, record, catalogue)
        return await self._for_list(claimed, pipeline, run, mutes, catalogue)

    async def _take_event(
        self, execution: ClaimedExecution, pipeline: NativePipeline, catalogue: Catalogue
    ) -> Decision:
        is_patient = execution.claimed_at - execution.not_before < INGESTION_PATIENCE
        changes = decode_changes(execution.changes)
        found = await signals_in(pipeline, execution.event, changes, catalogue, wait=is_patient)
        if isinstance(found, Mismatch):
            return Decision(execution, X.SKIPPED, found.reason)
        match, signals = found
        moved = [
            each for signal in signals for each in await self._apply(execution, match.entity.urn, signal)
        ]
        said = "; ".join(f"the finding {each.id} is {each.status}" for each in moved)
        if said:
            return Decision(execution, X.DONE, said, narrowed=match)
        return Decision(execution, X.SKIPPED, "it opens no new finding, and closes none", narrowed=match)

    async def _for_one(
        self,
        claimed: ClaimedExecution,
        pipeline: NativePipeline,
        run: FindingRun,
        record: FindingRecord,
        catalogue: Catalogue,
    ) -> Decision:
        if claimed.not_before > claimed.created_at and run.stage != "closed":  # It was parked, or is retried.
            status = await self.database.read(partial(findings.status_of, finding_id=record.id))
            if status != "open":
                return Decision(claimed, X.SKIPPED, f"the finding is {status or 'closed'} by now")
        told = await self._follow_ups.submit(record.id) if run.follow_ups else []
        threads = defaultdict(set)
        for each in told:
            threads[each.thread].add(each.channel)
        due = due_steps(pipeline, run, {each.step for each in told})
        execution = Execution(
            *(claimed.id, pipeline.name, (await match_of(record, run, due, catalogue, claimed.claimed_at),)),
            *(catalogue, self.ledger),
            steps=await self._earlier_results(record.id) if any(step.inputs for step in due.steps) else {},
            threads=threads,
        )
        decision = await self.plan_steps(claimed, due, execution)
        if run.stage != "closed":
            decision.effects = [_followed_up(each, pipeline, record.id) for each in decision.effects]
        return decision

    async def _earlier_results(self, finding_id: str) -> dict[str, Any]:
        results = {}
        for revision, step, result in await self.database.read(
            partial(finding_runs.results_of, finding_id=finding_id)
        ):
            if step >= 0 and (name := (await self.revisions.get(revision)).steps[step].result_name):
                results[name] = result
        return results

    async def _for_list(
        self,
        claimed: ClaimedExecution,
        pipeline: NativePipeline,
        run: FindingRun,
        mutes: Sequence[Mute],
        catalogue: Catalogue,
    ) -> Decision:
        """A scan's summary, or a digest of all that is open."""
        scope = claimed.scope
        search = findings.Search(
            scope=ids.live_scope(scope) or scope, statuses=["open"], rule=run.rule, cohort=run.cohort
        )

        def read(tx: Transaction) -> list[FindingRecord]:
            return [
                each for each in findings.page(tx, search) if not why_muted(mutes, pipeline.name, each.entity)
            ]

        due, matches = due_steps(pipeline, run), list[Match]()
        for some in chunks(await self.database.read(read), _LOOKED_UP_AT_ONCE):
            matches += await asyncio.gather(
                *(match_of(each, run, due, catalogue, claimed.claimed_at) for each in some)
            )
        if not matches:
            return Decision(claimed, X.SKIPPED, "no finding is open")
        url = f"{self.destinations.console_url}/findings?{urlencode({'pipeline': pipeline.name})}"
        group = Group(is_summary=run.cohort is not None, url=url)
        execution = Execution(claimed.id, pipeline.name, tuple(matches), catalogue, self.ledger, group)
        decision = await self.plan_steps(claimed, due, execution)
        listed = {each.finding.id for each in matches if each.finding}
        only = next(iter(listed)) if len(listed) == 1 and group.is_summary else None
        decision.effects = [
            _followed_up(each, pipeline, only or _finding_in_thread(each, listed))
            for each in decision.effects
        ]
        return decision


def _finding_in_thread(effect: NewEffect, listed: Collection[str]) -> str | None:
    """A recipient with one of a summary's findings gets a thread whose name ends with its id."""
    ending = (effect.thread or "").rpartition(" ")[2]
    return ending if ending in listed else None


def _followed_up(effect: NewEffect, pipeline: NativePipeline, finding_id: str | None) -> NewEffect:
    if finding_id and effect.payload and effect.step >= 0 and pipeline.steps[effect.step].action.follows_up:
        return effect._replace(follow_up=(finding_id, pipeline.step_keys[effect.step]))
    return effect
