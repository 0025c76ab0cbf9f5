"""One scope's pipelines, store and delivery, put together. It needs an event loop, but not Faust."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial

from mcl_actions.actions.writes.watching import observe
from mcl_actions.actions.writes.writer import Writer
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.ledger import Observation
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.delivery.destinations import Destinations, destination_of
from mcl_actions.delivery.metrics import Metrics
from mcl_actions.delivery.planning import Revisions
from mcl_actions.delivery.retrying import reason_of
from mcl_actions.delivery.scheduler import Scheduler
from mcl_actions.delivery.sending import Sender
from mcl_actions.errors import Misconfigured, Refused
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.source import Receipt, Source
from mcl_actions.findings.monitor import Monitor
from mcl_actions.findings.planning import FindingPlanner
from mcl_actions.findings.publishing import PUBLISHER
from mcl_actions.findings.watching import Watcher
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.runtime.program import Program
from mcl_actions.runtime.undecodable import Undecodables
from mcl_actions.store import admission, ids, operations, pruning, queues
from mcl_actions.store.admission import Admission
from mcl_actions.store.database import Clock, Database, StoreUnavailable
from mcl_actions.store.findings.entities import Changed
from mcl_actions.store.leases import sole_worker
from mcl_actions.store.ledger import StoredLedger, record_observations
from mcl_actions.store.sql import Transaction
from mcl_actions.store.transitions import Transitions, transitions
from mcl_actions.workspace.workspace import Workspace

_PATIENCE_WITH_BROKEN_SET_UP = 5.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class IntakeBatch(Admission):
    """What a batch of events leaves to be stored, in one transaction."""

    observations: list[Observation] = field(default_factory=list)
    positions: tuple[str, Mapping[str, str]] = ("", {})
    changed: Changed = field(default_factory=lambda: Changed(ids.LIVE))

    def store(self, moves: Transitions) -> None:
        record_observations(moves.tx, self.observations)
        admission.save_positions(moves.tx, *self.positions)
        self.changed.store(moves.tx)
        Admission.store(self, moves)


class Engine:
    def __init__(
        self, database: Database, program: Program, scope: str, metrics: Metrics, *, dry_run: bool
    ) -> None:
        self.database = database
        self.program = program
        self.scope = scope
        self.metrics = metrics
        self.source: Source | None = None
        """Set by intake, so that a message that could not be decoded can be read again."""
        self.dry_run = dry_run
        self.gms = Gms(program.settings.datahub)
        ledger = StoredLedger(database)
        writer = Writer(self.gms, ledger)
        self.destinations = Destinations(program.settings.delivery, writer)
        self._revisions = Revisions(database, self.destinations, self._restore)
        self._undecodables = Undecodables(reread=self._reread)
        self.catalogue = catalogue = LiveCatalogue(self.gms, time.monotonic)
        self.monitor = Monitor(database, self.gms, self._revisions, program.settings, scope, self._wake)
        self._planner = FindingPlanner(self._revisions, catalogue, ledger, apply=self.monitor.apply)
        scheduler = Scheduler if dry_run else program.scheduler
        self.scheduler = scheduler(scope, self._planner, Sender(self._revisions, metrics))
        database.on_finished = metrics.count_finished

    def _restore(self, definition: str) -> Pipeline:
        return PUBLISHER if definition == PUBLISHER.definition else self.program.restore(definition)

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
    ) -> AsyncIterator["Engine"]:
        """An engine with the workspace's store to itself, for a command that runs to its end."""
        with closing(Database.open(workspace.settings.state, workspace.root, clock)) as database:
            async with cls(
                database, program or Program.of(workspace), scope, Metrics(), dry_run=dry_run
            ).running() as engine:
                yield engine

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Engine"]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.gms.close)
            stack.push_async_callback(self.destinations.close)
            if self.database.file:
                stack.enter_context(sole_worker(self.database.file, self.scope))
                await self.database.write(lambda tx: queues.hand_back(tx, self.scope))
            stack.push_async_callback(self._tidy_up)
            stack.push_async_callback(self.scheduler.close)
            await stack.enter_async_context(self.program.lifetime(self.dry_run))
            await self.load(self.program)
            yield self

    async def _tidy_up(self) -> None:
        with suppress(StoreUnavailable):
            await self.monitor.close()
            if self.dry_run:
                await self.database.write(lambda tx: operations.abandon(tx, self.scope))
            await self.database.write(pruning.erase_secrets)

    async def load(self, program: Program) -> None:
        """Match with these pipelines from now on. The work of those that are gone is held."""
        pipelines = [*program.pipelines, self._undecodables]

        def store(tx: Transaction) -> int:
            admission.remember(tx, pipelines)
            return operations.enforce_pipelines(tx, self.scope, pipelines)

        if held := await self.database.write(store):
            log.warning("%d unfinished executions are held, because their pipelines no longer run", held)
        self._revisions.start_from(pipelines)
        self.destinations.connect(program.settings)
        self.metrics.expect(pipeline.name for pipeline in pipelines)
        if program.keeps_findings:
            is_worker = self.scope == ids.LIVE
            await self.monitor.load(program.pipelines, dry_run=self.dry_run, remove_others=is_worker)
        self.program = program

    async def reassert_pipelines(self) -> None:
        """During a rolling deploy, a worker with other pipelines may have held or released the wrong work."""
        pipelines = [*self.program.pipelines, self._undecodables]
        if not await self.database.read(lambda tx: operations.are_enforced(tx, self.scope, pipelines)):
            await self.database.write(lambda tx: operations.enforce_pipelines(tx, self.scope, pipelines))

    async def adopt_parked(self) -> None:
        if self.scope == ids.LIVE:
            names = [each.name for each in self.program.pipelines if each.mode == "live"]
            await self.database.write(partial(operations.adopt, pipelines=names))

    def new_batch(self) -> IntakeBatch:
        return IntakeBatch(self.scope, self.dry_run, changed=Changed(self.monitor.scope))

    def sift(self, batch: IntakeBatch, event: Event | Undecodable, receipt: Callable[[], Receipt]) -> None:
        """Match one event. Whatever goes wrong with it, it is kept and the stream goes on."""
        if isinstance(event, Event):
            try:
                return self._match(batch, event, receipt)
            except Exception as error:
                event = Undecodable(reason_of(error))
        kept = receipt()
        log.error("a message at %s cannot be decoded, and is kept: %s", kept.place, event)
        self._undecodables.keep(batch, kept, event)
        return None

    def _match(self, batch: IntakeBatch, event: Event, receipt: Callable[[], Receipt]) -> None:
        program = self.program
        changes, candidates = program.router.route(event)
        if candidates:
            fingerprint, _, place, _ = receipt()
            # Scopes share an event's one stored copy, unless one of them will erase it.
            copy = program.form_name + (self.scope if event.holds_secrets else "")
            key = ids.event_key(event.time_ms, copy + fingerprint)
            if not program.form_name and event.result_id:  # Connectors send old results again and again.
                key = ids.event_key(event.result_time_ms or 0, copy + event.result_id)
            batch.add(key, program.stored_form(event, place), candidates, event.holds_secrets)
        if isinstance(program.router, Watcher):
            program.router.note(event, batch.changed)
        if program.watched and changes and not self.dry_run:
            batch.observations += observe(event, changes)

    async def store(self, batch: IntakeBatch, *, start: bool = False) -> list[str]:
        """Returns the ids of the executions, whether they are new or were there already.

        With `start`, the same transaction claims whatever can go at once.
        """
        if not (batch.executions or batch.observations or batch.positions[1] or batch.changed.urns):
            return []
        for execution in batch.executions:
            await self._planner.plan_at_intake(execution)

        def write(tx: Transaction) -> None:
            with transitions(tx, batch.lanes) as moves:
                batch.store(moves)

        if start and batch.executions:
            await self.scheduler.turn(batch)
        else:
            await self.database.write(write)
            self.scheduler.wake()
        if batch.changed.urns:
            self.monitor.wake()
        return [execution.row["id"] for execution in batch.executions]

    async def take(self, events: Iterable[tuple[str, Event]]) -> list[str]:
        """Match and store events that come from no source, each under a key that tells it from all others."""
        batch, wants = self.new_batch(), self.program.router.wants
        for key, event in events:
            if event.error or wants(event.entity_type, event.urn, event.change_type, event.aspect):
                self.sift(batch, event, partial(_receipt_of, key, event))
        return await self.store(batch)

    async def _reread(self, receipt: Receipt) -> None:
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
            self._match(batch, event, lambda: receipt)
        await self.store(batch)

    async def run_due(self) -> None:
        """Do all that is due, and whatever that makes due."""
        while True:
            while await self.scheduler.try_turn() and self.scheduler.busy:
                await self.scheduler.rest()
            if not (await self.monitor.judge_due() or await self.monitor.scan_if_due()):
                return

    @property
    def next_at(self) -> float:
        """When more comes due, as of the last `run_due`."""
        return min(self.scheduler.next_at, self.monitor.next_at, self.monitor.scanner.next_at)

    async def settle(
        self, *, flush: bool = True, stop: asyncio.Event | None = None, patience: float = math.inf
    ) -> None:
        """Run until nothing is left but what is held, or what only an operator can unblock.

        With `flush`, waits and digests end now. What is due after more than `patience` is left.
        """
        scheduler = self.scheduler
        while not (stop and stop.is_set()):
            if await scheduler.try_turn() and not scheduler.busy:
                if await self.monitor.judge_due():
                    continue
                if flush and await self.database.write(lambda tx: operations.flush(tx, self.scope)):
                    continue
                is_far_off = scheduler.next_at > self.database.now() + patience
                if is_far_off or all(map(self._is_out_of_our_hands, scheduler.scheduled)):
                    return
            await scheduler.rest()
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
