"""Plans the executions of ordinary pipelines: those about one event, and digests."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import orjson

from mcl_actions.actions.action import Execution, Group
from mcl_actions.actions.writes.slot_history import SlotHistory
from mcl_actions.actions.writes.watching import shows_undo
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.delivery.breaker import CircuitBreaker, GuardedCatalogue
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.delivery.step_planning import StepPlanner
from mcl_actions.events.event import Event
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.pipeline import Candidate, Mismatch, Pipeline
from mcl_actions.store import admission, digests, ids, limits
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.store.mutes import Mute, mute_on
from mcl_actions.store.plans import Decision
from mcl_actions.store.scopes import INGESTION_PATIENCE
from mcl_actions.store.states import ExecutionState
from mcl_actions.store.work import ClaimedExecution

_NO_CATALOGUE = GuardedCatalogue(None, CircuitBreaker("intake"))


class EventPlanner:
    """It only reads, but for reserving `once_per`."""

    def __init__(self, revisions: Revisions, steps: StepPlanner, ledger: StoredLedger) -> None:
        self._revisions = revisions
        self._steps = steps
        self._ledger = ledger
        self._database = revisions.database
        self._reservations = self._database.batched(limits.reserve, writes=True)

    async def plan_at_intake(self, candidate: Candidate, new: admission.NewExecution) -> None:
        """Give an execution its effects before it is stored, if that takes nothing but its event."""
        pipeline = candidate.pipeline
        if (
            not (candidate.match and candidate.is_certain and pipeline.is_self_contained)
            or new.row["dry_run"]
        ):
            return
        execution = Execution(new.row["id"], pipeline.name, (candidate.match,), _NO_CATALOGUE, self._ledger)
        try:
            effects = await self._steps.effects_of(pipeline, execution, range(len(pipeline.steps)))
        except Exception:
            return  # It is planned in its turn, where a failure is recorded.
        keeps_its_order = any(effect.holds_lane and effect.payload for effect in effects)
        counts_against_limit = any(effect.target for effect in effects)
        if keeps_its_order and not counts_against_limit:
            new.effects = effects

    async def event(self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue) -> Decision:
        pipeline = await self._revisions.get(claimed.revision)
        changes = admission.decode_changes(claimed.changes)
        if claimed.is_confirmed:
            as_it_is = await pipeline.recall(claimed.event, changes, catalogue, as_now=True)
            return await self._plan_steps(claimed, pipeline, as_it_is, catalogue)

        if pipeline.may_write and await self._is_set_off_by_its_own_undo(claimed):
            return Decision(claimed, ExecutionState.SKIPPED, "the change is an undo of this pipeline's write")
        match = await pipeline.confirm(claimed.event, changes, catalogue, wait=waits_for_ingestion(claimed))
        if isinstance(match, Mismatch):
            return Decision(claimed, ExecutionState.SKIPPED, match.reason)
        mute = mute_on(mutes, claimed.pipeline, match.entity.urn)
        if mute:
            return Decision(claimed, ExecutionState.SKIPPED, mute.why)
        if pipeline.once_per:
            wish = limits.Reservation(claimed.id, claimed.stream, match.identities, pipeline.once_per)
            match = match.keeping(await self._reservations.submit(wish))
            if not match.changes:
                return Decision(claimed, ExecutionState.SKIPPED, "a repeat within `once_per`")

        if pipeline.digest:
            joins = series_for(claimed.scope, claimed.dry_run, pipeline, match)
            joins = [
                replace(each, pipeline=claimed.pipeline, original_name=claimed.original_name)
                for each in joins
            ]
            decision = Decision(claimed, ExecutionState.GATHERED, digests.GATHERED, joins=joins)
        else:
            decision = await self._plan_steps(claimed, pipeline, match, catalogue)
        if match.entity.urn != claimed.entity or list(match.changes) != changes:
            decision.narrowed = (match.entity.urn, match.changes)
        return decision

    async def _is_set_off_by_its_own_undo(self, claimed: ClaimedExecution) -> bool:
        """The ledger tells, since DataHub may drop the marker on our writes."""
        undos = [
            each for each in await self._ledger.undos_on(claimed.entity) if each.pipeline == claimed.pipeline
        ]
        if not undos or claimed.scope.startswith(ids.BACKFILL):
            return False
        event = Event.load(claimed.event)
        for undo in undos:
            if shows_undo(event, undo) and SlotHistory(
                undo.slot, await self._ledger.history(undo.slot)
            ).ends_with(undo):
                return True
        return False

    async def _plan_steps(
        self, claimed: ClaimedExecution, pipeline: Pipeline, match: Match, catalogue: Catalogue
    ) -> Decision:
        execution = Execution(claimed.id, claimed.pipeline, (match,), catalogue, self._ledger)
        return await self._steps.plan(claimed, pipeline, execution)

    async def digest(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        pipeline = await self._revisions.get(claimed.revision)
        matches: list[Match] = []
        last = 0
        while page := await self._database.read(partial(digests.members, digest=claimed.seq, after=last)):
            recalled = (pipeline.recall(event, changes, catalogue) for event, changes in page.values())
            matches += await asyncio.gather(*recalled)
            last = max(page)
        if not matches:
            return Decision(claimed, ExecutionState.SKIPPED, "the digest is empty")
        group = Group(**orjson.loads(claimed.changes))
        execution = Execution(claimed.id, claimed.pipeline, tuple(matches), catalogue, self._ledger, group)
        return await self._steps.plan(claimed, pipeline, execution)


def waits_for_ingestion(claimed: ClaimedExecution) -> bool:
    """Whether it may still wait for DataHub to store what its event refers to."""
    return claimed.claimed_at - claimed.not_before < INGESTION_PATIENCE


def series_for(scope: str, dry_run: bool, pipeline: Pipeline, match: Match) -> list[digests.Series]:
    """A match joins a digest for each of its groups."""
    digest = pipeline.digest
    assert digest is not None
    return [
        digests.Series(
            scope=scope,
            dry_run=dry_run,
            pipeline=pipeline.name,
            original_name=pipeline.name,
            revision=pipeline.revision,
            steps=len(pipeline.steps),
            schedule=repr(digest),
            by=digest.by,
            group=group,
            closes_after=digest.closes_after,
        )
        for group in pipeline.groups(match) or [None]
    ]
