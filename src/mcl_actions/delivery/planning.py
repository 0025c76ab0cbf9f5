"""Takes one execution from its look-ups to its effects. Reads only, but for reserving `once_per`."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import orjson

from mcl_actions.actions.action import Execution, Group
from mcl_actions.changes.subject import NotIngestedYet
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import Ledger
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.delivery.approving import Approver
from mcl_actions.delivery.destinations import Destinations, destination_of
from mcl_actions.delivery.retrying import FAILURES, CircuitBreaker, GuardedCatalogue, NotAsked
from mcl_actions.errors import InputError, Refused, Unavailable
from mcl_actions.filters.entity import Match
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Mismatch, Pipeline, Planned
from mcl_actions.store import admission, digests, ids, limits, outbox
from mcl_actions.store.database import Database
from mcl_actions.store.mutes import Mute, why_muted
from mcl_actions.store.operations import INGESTION_PATIENCE
from mcl_actions.store.plans import Decision
from mcl_actions.store.states import EffectState as E
from mcl_actions.store.states import ExecutionState as X
from mcl_actions.store.work import ClaimedExecution, NewEffect

_NO_CATALOGUE = GuardedCatalogue(None, CircuitBreaker(ids.LOOKUPS, 0.0))
_LONGEST_CHANNEL = 300
_SHORTEST_WAIT_FOR_INGESTION = 2.0

log = logging.getLogger(__name__)


@dataclass
class Revisions:
    """Pipelines by revision, so that an execution finishes under the one that matched it."""

    database: Database
    destinations: Destinations
    restore: Callable[[str], Pipeline]
    known: dict[str, Pipeline] = field(default_factory=dict)

    def start_from(self, pipelines: Sequence[Pipeline]) -> None:
        """Older revisions are built again when needed, with the Python actions as they are now."""
        self.known = {pipeline.revision: self._taken_on(pipeline) for pipeline in pipelines}

    async def get(self, revision: str) -> Pipeline:
        if revision not in self.known:
            definition = await self.database.read(partial(admission.definition_of, revision=revision))
            try:
                self.known[revision] = self.known.get(revision) or self._taken_on(self.restore(definition))
            except InputError as error:
                raise Refused(f"the pipeline, as it matched, no longer loads: {error}") from error
        return self.known[revision]

    def _taken_on(self, pipeline: Pipeline) -> Pipeline:
        self.destinations.learn(pipeline)
        clock = self.database.now
        return replace(pipeline, clock=clock) if isinstance(pipeline, NativePipeline) else pipeline


class Planner:
    def __init__(self, revisions: Revisions, catalogue: LiveCatalogue, ledger: Ledger) -> None:
        self.revisions, self.ledger, self._catalogue = revisions, ledger, catalogue
        self.database, self.destinations = revisions.database, revisions.destinations
        self._shared_since = 0.0, 0.0
        self._without_repeats = self.database.batched(limits.without_repeats, writes=True)
        self._approver = Approver(self.database, self.destinations, self._effects_of, self._as_stored)

    async def plan_at_intake(self, new: admission.NewExecution) -> None:
        """Give an execution its effects before it is stored, if that takes nothing but its event."""
        pipeline, match = new.candidate.pipeline, new.candidate.match
        if not (match and new.candidate.is_certain and pipeline.is_self_contained) or new.row["dry_run"]:
            return
        execution = Execution(new.row["id"], pipeline.name, (match,), _NO_CATALOGUE, self.ledger)
        try:
            effects = [self._as_stored(pipeline, each) for each in await pipeline.plan(execution)]
        except Exception:
            return  # It is planned in its turn, where a failure is recorded.
        if any(it.holds_lane and it.payload for it in effects) and not any(it.target for it in effects):
            new.effects = effects

    async def attempt(self, claimed: ClaimedExecution, mutes: Sequence[Mute], fresh_since: float) -> Decision:
        """`fresh_since` is the time of the claim on the monotonic clock, by which look-ups are cached."""
        now = claimed.claimed_at
        # Answers must be newer than the moment when it came due, so a busy entity's backlog shares them.
        if not claimed.due_at < self._shared_since[0] <= now:
            self._shared_since = now, fresh_since
        if (known := self.revisions.known.get(claimed.revision)) and not known.may_write:
            fresh_since = self._shared_since[1]  # A writer may not share: it must see earlier writes.
        breaker, is_probe = self.destinations.breaker(ids.LOOKUPS), claimed.state == X.REPLANNING
        catalogue = GuardedCatalogue(self._catalogue.since(fresh_since), breaker, now, is_probe)
        try:
            return await self.decide(claimed, mutes, catalogue)
        except NotIngestedYet as error:
            wait = max(_SHORTEST_WAIT_FOR_INGESTION, (now - claimed.not_before) / 4)
            return Decision(claimed, X.READY, str(error), now + wait)
        except NotAsked as error:
            return Decision(claimed, X.REPLANNING, str(error), now, claimed.streak)
        except FAILURES as error:
            if not catalogue.has_failed:  # It says nothing about DataHub.
                breaker = CircuitBreaker(claimed.pipeline, self.destinations.delivery.retry_for)
            outcome = breaker.judge(claimed, error, ended_at := self.database.now())
            state = X.FAILED if outcome.state is E.FAILED else X.REPLANNING
            return Decision(claimed, state, outcome.reply, ended_at + outcome.delay, outcome.streak)
        finally:
            claimed.event = b""  # It may be megabytes.

    async def decide(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        """In order: the conditions that needed look-ups, mutes, `once_per`, `digest`, and the steps."""
        pipeline = await self.revisions.get(claimed.revision)
        about = partial(Execution, claimed.id, claimed.pipeline, catalogue=catalogue, ledger=self.ledger)
        if claimed.is_digest:
            if not (matches := await self._members(claimed.seq, pipeline, catalogue)):
                return Decision(claimed, X.SKIPPED, "the digest is empty")
            group = Group(**orjson.loads(claimed.changes))
            return await self.plan_steps(claimed, pipeline, about(matches, digest=group))
        changes = admission.decode_changes(claimed.changes)
        if claimed.next_step >= 0:
            as_it_is = await pipeline.recall(claimed.event, changes, catalogue, as_now=True)
            return await self.plan_steps(claimed, pipeline, about((as_it_is,)))

        is_patient = claimed.claimed_at - claimed.not_before < INGESTION_PATIENCE
        match = await pipeline.confirm(claimed.event, changes, catalogue, wait=is_patient)
        if isinstance(match, Mismatch):
            return Decision(claimed, X.SKIPPED, match.reason)
        if why := not claimed.ignores_mutes and why_muted(mutes, claimed.pipeline, match.entity.urn):
            return Decision(claimed, X.SKIPPED, why)
        if pipeline.once_per:
            wish = limits.Reservation(claimed.id, claimed.stream, match, pipeline.once_per)
            if not (match := await self._without_repeats.submit(wish)).changes:
                return Decision(claimed, X.SKIPPED, "a repeat within `once_per`")
        if pipeline.digest:
            joins = digests.series_for(claimed.scope, claimed.dry_run, pipeline, match)
            decision = Decision(claimed, X.GATHERED, digests.GATHERED, joins=joins)
        else:
            decision = await self.plan_steps(claimed, pipeline, about((match,)))
        if match.entity.urn != claimed.entity or list(match.changes) != changes:
            decision.narrowed = match
        return decision

    async def _members(self, digest: int, pipeline: Pipeline, catalogue: Catalogue) -> tuple[Match, ...]:
        matches, last = list[Match](), 0
        while page := await self.database.read(partial(digests.members, digest=digest, after=last)):
            matches += await asyncio.gather(*(pipeline.recall(*each, catalogue) for each in page.values()))
            last = max(page)
        return tuple(matches)

    async def plan_steps(self, claimed: ClaimedExecution, pipeline: Pipeline, about: Execution) -> Decision:
        """From the cursor up to the next late step."""
        if claimed.dry_run:
            return await self._dry_run(claimed, pipeline, about)
        steps, first, stored = pipeline.steps, max(claimed.next_step, 0), dict[int, Any]()
        if first < len(steps) and (hours := steps[first].hours) and not hours.includes(claimed.claimed_at):
            opens_at = hours.opens_after(claimed.claimed_at)
            return Decision(claimed, X.PARKED, f"waiting for {hours}", opens_at, next_step=first)
        if 0 <= claimed.next_step < len(steps):
            stored = await self.database.read(partial(outbox.results_by_step, execution=claimed.seq))
            named = {steps[number].result_name: it for number, it in stored.items() if it is not None}
            about = replace(about, steps={**about.steps, **{name: it for name, it in named.items() if name}})
        end = next((number for number in range(first + 1, len(steps)) if steps[number].is_late), len(steps))
        numbers = [number for number in range(first, end) if number not in stored]
        if first in numbers and steps[first].approval:
            return await self._approver.decide(claimed, pipeline, about)
        effects = [self._as_stored(pipeline, it) for it in await self._effects_of(pipeline, about, numbers)]
        return Decision(claimed, X.SENDING, pipeline=pipeline, next_step=end, effects=effects)

    async def _dry_run(self, claimed: ClaimedExecution, pipeline: Pipeline, about: Execution) -> Decision:
        """All the steps at once, with no waiting."""
        planned = await self._effects_of(pipeline, about, range(len(pipeline.steps)))
        effects = [self._as_stored(pipeline, each)._replace(state=E.SKIPPED) for each in planned]
        for effect in effects:
            what, subject = "" if claimed.secret else effect.summary.decode(), claimed.entity or "a digest"
            log.info("dry run: %s would %s %s for %s", pipeline.name, effect.action, what, subject)
        reason = "dry run: nothing was sent or written" if effects else "no step had anything to do"
        return Decision(claimed, X.SKIPPED, reason, effects=effects)

    async def _effects_of(self, pipeline: Pipeline, about: Execution, steps: Sequence[int]) -> list[Planned]:
        """Our own actions wait only for look-ups, each of which has a timeout."""
        seconds = self.destinations.delivery.action_timeout if pipeline.has_plugins else None
        try:
            return await asyncio.wait_for(pipeline.plan(about, steps), seconds)
        except TimeoutError:
            raise Unavailable(f"planning took longer than {seconds or 0:g} s") from None

    def _as_stored(self, pipeline: Pipeline, planned: Planned) -> NewEffect:
        step, effect = pipeline.step(planned.step), planned.effect
        try:
            summary, payload = orjson.dumps(effect.summary), orjson.dumps(effect.payload)
        except TypeError as error:
            raise Refused(f"{step.name} planned an effect that is not JSON: {error}") from error
        stored = partial(NewEffect, planned.step, step.name, destination := destination_of(step), summary)
        if effect.withheld:
            return stored(state=E.SKIPPED, reply=effect.withheld)
        is_paced = self.destinations.limits(destination).channel_rate is not None
        return stored(
            payload=payload,
            channel=effect.channel[:_LONGEST_CHANNEL],
            is_serial=is_paced or effect.foldable or bool(effect.thread),
            foldable=effect.foldable,
            # A repeat must not be judged until it is known whether the first was delivered.
            holds_lane=not effect.foldable or bool(pipeline.once_per),
            target=str(effect.writes_to) if effect.writes_to else None,
            thread=effect.thread or None,
            state=E.BLOCKED if planned.step >= 0 else E.QUEUED,
        )
