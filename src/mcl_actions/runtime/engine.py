"""One scope's pipelines, store and delivery, put together. It needs an event loop, but not Faust."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial

from mcl_actions.actions.writes.writer import Writer
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.delivery.destinations import Destinations, destination_of
from mcl_actions.delivery.event_planning import EventPlanner
from mcl_actions.delivery.metrics import Metrics
from mcl_actions.delivery.planning import Decide, Planner
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.delivery.scheduler import Scheduler
from mcl_actions.delivery.sending import Sender
from mcl_actions.delivery.step_planning import StepPlanner
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.source import Receipt, Source
from mcl_actions.findings import publishing
from mcl_actions.findings.monitor import Monitor
from mcl_actions.findings.planning import FindingPlanner
from mcl_actions.findings.reports import ReportPlanner
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.runtime import undecodable
from mcl_actions.runtime.deployment import Deployment, InForce
from mcl_actions.runtime.matching import IntakeBatch
from mcl_actions.runtime.program import Program
from mcl_actions.store import ids, pruning, queues, scopes, workers
from mcl_actions.store.database import Clock, Database, StoreUnavailable
from mcl_actions.store.findings.entities import Changed
from mcl_actions.store.leases import sole_worker
from mcl_actions.store.ledger import StoredLedger
from mcl_actions.store.mutes import Mute
from mcl_actions.store.plans import Decision
from mcl_actions.store.renaming import PipelineNames
from mcl_actions.store.sql import Transaction
from mcl_actions.store.states import ExecutionKind, ExecutionState
from mcl_actions.store.transitions import transitions
from mcl_actions.store.work import ClaimedExecution
from mcl_actions.workspace.workspace import Workspace

_PATIENCE_WITH_BROKEN_SET_UP = 5.0
_REASSERT_EVERY = 4.0

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        database: Database,
        program: Program,
        scope: str,
        metrics: Metrics,
        *,
        dry_run: bool,
        is_worker: bool = False,
    ) -> None:
        self.database = database
        self.program = program
        self.scope = scope
        self.metrics = metrics
        self.dry_run = dry_run
        self.source: Source | None = None
        """Set by intake, so that a message that could not be decoded can be read again."""
        self._deployment = Deployment(scope, dry_run, is_worker)
        self._names = PipelineNames()
        self._reassert_at = 0.0
        self._next_report_at = math.inf
        self._deploying = asyncio.Lock()
        database.on_finished = metrics.count_finished

        self.gms = Gms(program.settings.datahub)
        self.catalogue = LiveCatalogue(self.gms, time.monotonic)
        ledger = StoredLedger(database)
        writer = Writer(self.gms, ledger, program.settings.source.kafka)
        self.destinations = Destinations(program.settings.delivery, writer)
        built_in_steps = {publishing.REVISION: publishing.STEP}
        self._revisions = Revisions(database, self.destinations, self._restore, built_in_steps)
        self.monitor = Monitor(self.gms, self._revisions, program.settings, scope, self._wake)

        steps = StepPlanner(database, self.destinations)
        self._events = EventPlanner(self._revisions, steps, ledger)
        findings = FindingPlanner(self._revisions, steps, ledger, self.monitor.apply)
        by_kind: dict[str, Decide] = {
            ExecutionKind.EVENT: self._events.event,
            ExecutionKind.DIGEST: self._events.digest,
            ExecutionKind.SIGNAL: findings.signal,
            ExecutionKind.FOLLOW_UP: findings.follow_up,
            ExecutionKind.REPORT: ReportPlanner(self._revisions, steps, ledger).plan,
            ExecutionKind.PUBLISH: publishing.plan,
            ExecutionKind.UNDECODABLE: self._decode_again,
        }
        planner = Planner(self._revisions, self.catalogue, by_kind)
        scheduler = Scheduler if dry_run else program.scheduler
        self.scheduler = scheduler(scope, planner, Sender(self._revisions, metrics))
        self.scheduler.on_follow_up = self.monitor.wake

    def _restore(self, definition: str) -> Pipeline:
        return self.program.restore(definition)

    def _wake(self) -> None:
        self.scheduler.wake()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        workspace: Workspace,
        scope: str,
        *,
        program: Program | None = None,
        dry_run: bool = False,
        clock: Clock | None = None,
        is_worker: bool = False,
    ) -> AsyncIterator["Engine"]:
        """An engine with the workspace's store to itself, for a command that runs to its end."""
        with closing(
            Database.open(workspace.settings.state, workspace.root, clock, may_migrate=is_worker)
        ) as database:
            engine = cls(
                database,
                program or Program.of(workspace),
                scope,
                Metrics(),
                dry_run=dry_run,
                is_worker=is_worker,
            )
            async with engine.running():
                yield engine

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Engine"]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.destinations.writer.close)
            stack.push_async_callback(self.destinations.close)
            if self.database.file:
                stack.enter_context(sole_worker(self.database.file, self.scope))
                await self.database.write(partial(queues.hand_back, scope=self.scope))
                await self.database.write(partial(workers.forget_all, scope=self.scope))
            stack.push_async_callback(self._tidy_up)
            stack.push_async_callback(self.scheduler.close)
            await stack.enter_async_context(self.program.lifetime(self.dry_run))
            await self.load(self.program)
            yield self

    async def _tidy_up(self) -> None:
        with suppress(StoreUnavailable):
            if self.dry_run:
                await self.database.write(partial(scopes.abandon, scope=self.scope))
            await self.monitor.close()
            await self.database.write(partial(workers.leave, token=self._deployment.token))
            await self.database.write(pruning.erase_secrets)

    async def load(self, program: Program) -> None:
        """Match with these pipelines from now on. The work of those that are gone is held."""
        async with self._deploying:
            in_force = await self.database.write(partial(self._deployment.load, program=program))
            self._revisions.start_from(program.pipelines)
            self.destinations.connect(program.settings)
            self.program = program
            self._go_by(in_force)
        self.metrics.expect([*(pipeline.name for pipeline in program.pipelines), undecodable.UNDECODABLE])
        if in_force.held:
            log.warning(
                "%d unfinished executions are held, because their pipelines no longer run", in_force.held
            )

    async def reassert_if_due(self) -> None:
        """Says that this worker is alive, restores what its files call for, and starts due reports."""
        now = self.database.now()
        if self._reassert_at - _REASSERT_EVERY <= now < min(self._reassert_at, self._next_report_at):
            return
        async with self._deploying:
            self._go_by(await self.database.write(partial(self._deployment.reassert, program=self.program)))
            are_enforced = partial(scopes.are_enforced, scope=self.scope, running=self.program.running)
            if self.database.file is None and not await self.database.read(are_enforced):
                await self.database.write(partial(self._deployment.load, program=self.program))

    def _go_by(self, in_force: InForce) -> None:
        self._reassert_at = self.database.now() + _REASSERT_EVERY
        self._next_report_at = in_force.next_report_at
        self._names = in_force.names
        self.monitor.registry.rules = in_force.rules
        self.monitor.wake()
        self.scheduler.wake()

    async def adopt_parked(self) -> None:
        if self.scope == ids.LIVE:
            await self.database.write(partial(scopes.adopt, pipelines=self.program.running.live))

    def new_batch(self) -> IntakeBatch:
        return IntakeBatch(self.program, self.scope, self.dry_run, Changed(self.monitor.scope), self._names)

    async def store(self, batch: IntakeBatch, *, start: bool = False) -> list[str]:
        """Returns the ids of the executions, whether they are new or were there already.

        With `start`, the same transaction claims whatever can go at once.
        """
        if batch.is_empty:
            return []
        for candidate, execution in batch.matched:
            await self._events.plan_at_intake(candidate, execution)

        def write(tx: Transaction) -> None:
            with transitions(tx, batch.lanes) as moves:
                batch.store(moves)

        if start and batch.matched:
            await self.scheduler.turn(batch)
        else:
            await self.database.write(write)
            self.scheduler.wake()
        if batch.changed.urns:
            self.monitor.wake()
        return [execution.row["id"] for execution in batch.executions]

    async def take(self, events: Iterable[tuple[str, Event]]) -> list[str]:
        """Match and store events that come from no source, each under a key that tells it from all others."""
        batch = self.new_batch()
        wants = self.program.router.wants
        for key, event in events:
            if event.error or wants(event.entity_type, event.urn, event.change_type, event.aspect):
                batch.take(event, partial(_receipt_of, key, event))
        return await self.store(batch)

    async def _decode_again(
        self, claimed: ClaimedExecution, mutes: Sequence[Mute], catalogue: Catalogue
    ) -> Decision:
        receipt = undecodable.receipt_of(claimed)
        decoded: Sequence[tuple[object, Event | Undecodable]]
        if "key" in receipt.place:
            decoded = [(None, Event.load(receipt.raw))]
        elif self.source:
            message = self.source.message_of(receipt.place, receipt.raw)
            decoded = await self.source.decode([message], self.program.router.wants)
        else:
            raise Refused("only a worker that reads the source can decode this message again")
        batch = self.new_batch()
        for _, event in decoded:
            if isinstance(event, Undecodable):
                raise event
            batch.match(event, lambda: receipt)
        await self.store(batch)
        return Decision(claimed, ExecutionState.SKIPPED, "decoded on a retry, and handed to the pipelines")

    async def run_due(self) -> None:
        """Do all that is due, and whatever that makes due."""
        with suppress(StoreUnavailable):
            await self.reassert_if_due()
        while True:
            while await self.scheduler.try_turn() and self.scheduler.busy:
                await self.scheduler.wait()
            if not (await self.monitor.work_due() or await self.monitor.scan_if_due()):
                return

    @property
    def next_at(self) -> float:
        """When more comes due, as of the last `run_due`."""
        return min(
            self.scheduler.next_at, self.monitor.next_at, self.monitor.scanner.next_at, self._next_report_at
        )

    async def settle(
        self, *, flush: bool = True, stop: asyncio.Event | None = None, patience: float = math.inf
    ) -> None:
        """Run until nothing is left but what is held, or what only an operator can unblock.

        With `flush`, waits and digests end now. What is due after more than `patience` is left.
        """
        scheduler = self.scheduler
        while not (stop and stop.is_set()):
            if await scheduler.try_turn() and not scheduler.busy:
                if await self.monitor.work_due():
                    continue
                if flush and await self.database.write(partial(scopes.flush, scope=self.scope)):
                    continue
                is_far_off = scheduler.next_at > self.database.now() + patience
                if is_far_off or all(map(self._is_out_of_our_hands, scheduler.scheduled)):
                    return
            await scheduler.wait()
        scheduler.stop()
        await scheduler.run()

    def pipelines_using(self, destination: str) -> list[str]:
        return [
            pipeline.name
            for pipeline in self.program.pipelines
            if pipeline.mode == "live" and destination in map(destination_of, pipeline.steps)
        ]

    def _is_out_of_our_hands(self, destination: str) -> bool:
        breaker = self.destinations.breaker(destination)
        waited = self.database.now() - breaker.failing_since
        return isinstance(breaker.error, Misconfigured) and waited > _PATIENCE_WITH_BROKEN_SET_UP


def _receipt_of(key: str, event: Event) -> Receipt:
    return Receipt(key, event.time_ms, {"key": key}, event.dump())
