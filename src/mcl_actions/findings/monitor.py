"""Keeps one scope's findings up to date: judges the entities that are due, and starts lists of findings."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial

from mcl_actions.datahub.gms import Gms
from mcl_actions.delivery.planning import Revisions
from mcl_actions.errors import DeliveryError, Refused, Unavailable
from mcl_actions.findings.judging import tracking_of
from mcl_actions.findings.life_cycle import Signal, is_in_digest
from mcl_actions.findings.registry import RuleRegistry
from mcl_actions.findings.reviewing import EntityBatch, Review, Reviewer, RuleSet
from mcl_actions.findings.scanner import Backoff, Scanner
from mcl_actions.findings.scanning import is_scanning
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Pipeline
from mcl_actions.store import ids
from mcl_actions.store.database import Database
from mcl_actions.store.findings import entities, finding_runs, findings, rules
from mcl_actions.store.findings.finding_runs import FindingRun
from mcl_actions.store.findings.findings import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction
from mcl_actions.store.work import ClaimedExecution
from mcl_actions.workspace.settings import Settings

_BATCH = 500
_POLL = 0.25
_MOST_RACES = 10


class Monitor:
    def __init__(
        self,
        database: Database,
        gms: Gms,
        revisions: Revisions,
        settings: Settings,
        scope: str,
        on_work: Callable[[], None],
    ) -> None:
        """`scope` is the engine's. `on_work` hears of new executions."""
        self.scope = ids.live_scope(scope) or scope
        self.registry = RuleRegistry(database, revisions, self.scope, settings.delivery.lease)
        self.reviewer = Reviewer(database, gms, self.scope, scope)
        self.scanner = Scanner(gms, self.reviewer, self.registry, settings, self._note_stored)
        self.next_at = math.inf
        """When more comes due, as of the last `judge_due`."""
        self._database, self._settings, self._delivering = database, settings, scope
        self._on_work = on_work
        self._backoff = Backoff("judging")
        self._may_have_summaries = True
        self._woken = asyncio.Event()

    async def load(self, pipelines: Sequence[Pipeline], *, dry_run: bool, remove_others: bool) -> None:
        await self.registry.register(
            pipelines, self._delivering, dry_run=dry_run, remove_others=remove_others
        )
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    def problems(self) -> list[str]:
        every, ages = self._settings.findings.scan_every, self.registry.scan_ages()
        by_rule = (self.registry.unloadable | self.scanner.unjudged).items()
        return [
            *filter(None, (self._backoff.problem, self.scanner.backoff.problem)),
            *(f"{name}: {problem}" for name, problem in by_rule),
            *(
                f"{name}: no scan has finished for {age / 3600:.0f} hours"
                for name, age in ages.items()
                if age > 2 * every
            ),
        ]

    async def run(self) -> None:
        """Until it is cancelled. A scan goes on beside the judging of what has changed."""

        async def scan_when_due() -> None:
            while True:
                await self.scan_if_due()
                await asyncio.sleep(_POLL)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(scan_when_due())
            while True:
                self._woken.clear()
                if not await self.judge_due():
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._woken.wait(), _POLL)

    async def close(self) -> None:
        await self.scanner.close()
        if self.scope.startswith(ids.DRY_RUN):
            await self._database.write(partial(findings.abandon, scope=self.scope))

    async def scan_if_due(self) -> bool:
        if has_scanned := await self.scanner.scan_if_due():
            self._may_have_summaries = True  # A worker that began this scan may have left some.
            self.wake()
        return has_scanned

    async def judge_due(self) -> bool:
        """One batch. False if there was nothing to do."""
        self.next_at, has_worked = math.inf, False
        if self.registry.rules and self._backoff.is_over(self._database.now()):
            try:
                has_worked = await self._judge_due()
                self._backoff.succeeded()
            except DeliveryError as error:
                self._backoff.failed(error, self._database.now())
        if self._backoff.problem:
            self.next_at = self._backoff.until
        return has_worked

    async def _judge_due(self) -> bool:
        database, scope, lease = self._database, self.scope, self._settings.delivery.lease
        self.registry.rules, due_at = await database.read(
            lambda tx: (rules.load(tx, scope), entities.next_due(tx, scope))
        )
        rule_set = await self.registry.rule_set()
        if due_at is None or due_at > database.now():
            self.next_at = due_at or math.inf
            return await self._start_digests(rule_set) or await self.release_summaries()
        batch = await database.write(
            lambda tx: EntityBatch.of(tx, entities.claim_due(tx, scope, _BATCH, lease))
        )
        try:
            reviews = await self.reviewer.review(batch, rule_set)
        except DeliveryError:
            # They go to the back, so that one which DataHub cannot serve keeps no other waiting.
            await database.write(partial(entities.make_due, keys=[each.key for each in batch.entities]))
            raise
        self._note_stored(await self.reviewer.store(reviews, rule_set))
        for review in reviews:
            for name, error in review.errors.items():
                self.scanner.unjudged[name] = f"{review.seen.urn} could not be judged: {error}"
        return True

    def _note_stored(self, stored: Sequence[Review]) -> None:
        if rows := [row for each in stored for row in each.executions]:
            self._may_have_summaries |= any(not row["entity"] for row in rows)
            self._on_work()

    async def release_summaries(self) -> bool:
        """Not while any scan may still add findings to one."""
        if not self._may_have_summaries or await self._database.read(partial(is_scanning, scope=self.scope)):
            return False

        def release(tx: Transaction) -> bool:
            if can_go := not is_scanning(tx, self.scope):
                finding_runs.release_summaries(tx, self._delivering)
            return can_go

        if has_released := await self._database.write(release):
            self._may_have_summaries = False
            self._on_work()
        return has_released

    async def _start_digests(self, rule_set: RuleSet) -> bool:
        now, pipelines = self._database.now(), {rule.number: each for rule, each in rule_set.active.items()}
        for rule in self.registry.rules if self._delivering == self.scope else ():
            pipeline = pipelines.get(rule.number)
            if pipeline and (digest := tracking_of(pipeline).digest):
                next_at = digest.closes_after(now)
                # An edit to a shorter period must not wait for the old one to end.
                if rule.digest_at is None or not now < rule.digest_at <= next_at:
                    await self._database.write(partial(_start_digest, rule, pipeline, next_at))
                    self._on_work()
                    return True
                self.next_at = min(self.next_at, rule.digest_at)
        return False

    async def apply(self, execution: ClaimedExecution, urn: str, signal: Signal) -> list[FindingRecord]:
        """Store what an event of a pipeline with `until` does. Doing it again changes nothing."""
        for _ in range(_MOST_RACES):
            rule_set, own = await self.registry.rule_set(), (execution.pipeline, execution.dry_run)
            rule = next((each for each in rule_set.active if (each.pipeline, each.dry_run) == own), None)
            if rule is None or tracking_of(rule_set.active[rule]).must:
                return []
            batch = await self.reviewer.load([urn])
            [review] = await self.reviewer.review(batch, rule_set, signal=(rule, signal))
            if rule.pipeline in review.errors:
                raise review.failure or Refused(review.errors[rule.pipeline])
            stored = await self._database.write(partial(self._store_signal, rule, signal, review, rule_set))
            if stored is None:
                return []
            if stored:
                self._note_stored(stored)
                return [each for each in review.moved if each.rule == rule.number]
            await self.registry.refresh()
        raise Unavailable(f"the findings of {urn} keep changing under us")

    def _store_signal(
        self, rule: Rule, signal: Signal, review: Review, rule_set: RuleSet, tx: Transaction
    ) -> list[Review] | None:
        """None for a result that is older than one which came before it."""
        subject, time_ms = f"{review.seen.urn} {signal.identity}", signal.result_time_ms
        tx.lock([ids.number_of(rule.stream, subject)])
        if time_ms and not findings.is_latest_result(tx, rule.stream, subject, time_ms / 1000):
            return None
        return self.reviewer.store_in(tx, [review], rule_set)


def _start_digest(rule: Rule, pipeline: NativePipeline, next_at: float, tx: Transaction) -> None:
    steps, due_at = (
        [number for number, step in enumerate(pipeline.steps) if is_in_digest(step)],
        rule.digest_at,
    )
    if rules.move_digest(tx, rule, next_at) and steps and due_at and due_at <= tx.now:
        run = FindingRun(stage="reminded", revision=rule.revision, steps=steps, at=due_at, rule=rule.number)
        finding_runs.add(tx, [finding_runs.row_of(rule.scope, rule, run)])
