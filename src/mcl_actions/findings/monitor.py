"""Keeps one scope's findings up to date, in three loops: judging what is due, following up, and scanning."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from mcl_actions.datahub.gms import Gms
from mcl_actions.delivery.breaker import CircuitBreaker
from mcl_actions.delivery.revisions import Revisions
from mcl_actions.errors import DeliveryError, Unavailable
from mcl_actions.findings import reviewing
from mcl_actions.findings.following_up import follow_up
from mcl_actions.findings.judging import tracking_of
from mcl_actions.findings.life_cycle import Signal
from mcl_actions.findings.reviewing import Review, Reviewer
from mcl_actions.findings.rules import RuleRegistry, RuleSet
from mcl_actions.findings.scanner import Scanner
from mcl_actions.store import ids
from mcl_actions.store.database import StoreUnavailable
from mcl_actions.store.findings import entities, findings, rules, schedule
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction
from mcl_actions.store.work import ClaimedExecution
from mcl_actions.workspace.settings import Settings

_BATCH = 500
_POLL = 0.25
_MOST_RACES = 10


class Monitor:
    def __init__(
        self, gms: Gms, revisions: Revisions, settings: Settings, scope: str, on_work: Callable[[], None]
    ) -> None:
        """`scope` is the engine's. `on_work` hears that there may be new work to deliver."""
        self._database = revisions.database
        self._settings = settings
        self._delivering = scope
        self._on_work = on_work
        self.scope = ids.live_scope(scope) or scope
        self.registry = RuleRegistry(revisions, self.scope)
        self.reviewer = Reviewer(self._database, gms, self.scope, scope)
        self.scanner = Scanner(gms, self.reviewer, self.registry, settings, self._note_stored)
        self._breaker = CircuitBreaker("judging", trips_after=1, longest_pause=30.0)
        self._unjudged: dict[str, dict[str, str]] = {}
        """By pipeline and entity, why it could not be judged the last time that it was due."""
        self._judge_at = math.inf
        self._follow_up_at = math.inf
        self._has_verdicts_to_give = asyncio.Event()
        self._has_findings_to_follow = asyncio.Event()

    @property
    def next_at(self) -> float:
        """When more comes due, as of the last `work_due` that found nothing to do."""
        return min(self._judge_at, self._follow_up_at)

    def wake(self) -> None:
        self._has_verdicts_to_give.set()
        self._has_findings_to_follow.set()

    def problems(self) -> list[str]:
        found = [
            f"{each.name} is paused: {each.error}"
            for each in (self._breaker, self.scanner.breaker)
            if each.error
        ]
        latest = {
            name: f"{urn} could not be judged: {error}"
            for name, errors in self._unjudged.items()
            for urn, error in errors.items()
        }
        by_rule = self.registry.unloadable | self.scanner.unjudged | latest
        found += [f"{name}: {problem}" for name, problem in by_rule.items()]
        for name in dict.fromkeys(rule.pipeline for rule in self.registry.rules if rule.state == "missing"):
            advice = f"they close after a day, or at `findings retire {name}`"
            found.append(f"{name}: the rule is missing, so its findings stand still; {advice}")
        for name, age in self.registry.scan_ages().items():
            if age > 2 * self._settings.findings.scan_every:
                found.append(f"{name}: no scan has finished for {age / 3600:.0f} hours")
        return found

    async def run(self) -> None:
        """Until it is cancelled. The loops are apart, so that a slow DataHub holds up no closing."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_keep_doing(self.judge_due, self._has_verdicts_to_give))
            tasks.create_task(_keep_doing(self.follow_up_due, self._has_findings_to_follow))
            tasks.create_task(_keep_doing(self.scan_if_due, asyncio.Event()))

    async def close(self) -> None:
        await self.scanner.close()
        if self.scope.startswith(ids.DRY_RUN):
            await self._database.write(partial(findings.abandon, scope=self.scope))

    async def work_due(self) -> bool:
        """One batch of either kind, for a caller that runs no loops. False if there was nothing to do."""
        return await self.follow_up_due() or await self.judge_due()

    async def scan_if_due(self) -> bool:
        has_scanned = await self.scanner.scan_if_due()
        if has_scanned:
            self._unjudged = {}
        return has_scanned

    async def follow_up_due(self) -> bool:
        self._follow_up_at = math.inf
        if not self.registry.rules:
            return False
        try:
            self.registry.rules, due_at = await self._database.read(self._rules_and(schedule.next_due))
            rule_set = await self.registry.rule_set()
            if due_at <= self._database.now():
                work = partial(follow_up, rule_set=rule_set, scope=self.scope, delivering=self._delivering)
                if await self._database.write(work):
                    self._has_verdicts_to_give.set()
                    self._on_work()
                    return True
            else:
                self._follow_up_at = due_at
            return False
        except StoreUnavailable:  # The scheduler reports it.
            return False

    async def judge_due(self) -> bool:
        self._judge_at = math.inf
        if not self.registry.rules:
            return False
        has_worked = False
        if not self._breaker.is_paused(self._database.now()):
            try:
                has_worked = await self._judge_due()
                self._breaker.reset()
            except DeliveryError as error:
                self._breaker.failed(error, self._database.now())
        if self._breaker.error:
            self._judge_at = self._breaker.paused_until
        return has_worked

    async def _judge_due(self) -> bool:
        database = self._database
        self.registry.rules, due_at = await database.read(
            self._rules_and(entities.next_due, schedule.next_review)
        )
        if due_at > database.now():
            self._judge_at = due_at
            return False
        rule_set = await self.registry.rule_set()
        reviews = await database.write(self._claim)
        try:
            await self.reviewer.judge(reviews, rule_set)
        except DeliveryError:
            await database.write(partial(entities.make_due, keys=[each.seen.key for each in reviews]))
            raise
        await database.write(partial(self.reviewer.store, reviews=reviews, rule_set=rule_set))
        self._note_unjudged(reviews)
        self._note_stored()
        return bool(reviews)

    def _rules_and(
        self, *times: Callable[[Transaction, str], float | None]
    ) -> Callable[[Transaction], tuple[list[Rule], float]]:
        """Reads the rules, and the earliest of these times."""

        def read(tx: Transaction) -> tuple[list[Rule], float]:
            found = (time(tx, self.scope) for time in times)
            return rules.load(tx, self.scope), min(
                (each for each in found if each is not None), default=math.inf
            )

        return read

    def _claim(self, tx: Transaction) -> list[Review]:
        schedule.ask_for_verdicts(tx, self.scope, _BATCH)
        return reviewing.begin(tx, entities.claim_due(tx, self.scope, _BATCH, self._settings.delivery.lease))

    def _note_unjudged(self, reviews: Sequence[Review]) -> None:
        for review in reviews:
            for errors in self._unjudged.values():
                errors.pop(review.seen.urn, None)
            for name, error in review.errors.items():
                self._unjudged[name] = {review.seen.urn: str(error)}

    def _note_stored(self) -> None:
        self._has_findings_to_follow.set()
        self._on_work()

    async def apply(self, execution: ClaimedExecution, urn: str, signal: Signal) -> list[FindingRecord]:
        """Store what an event of a pipeline with `until` does. Doing it again changes nothing."""
        own = (execution.original_name, execution.dry_run)
        for looks in range(_MOST_RACES):
            rule_set = await self.registry.rule_set()
            rule = next((each for each in rule_set.active if (each.original_name, each.dry_run) == own), None)
            if rule is None or tracking_of(rule_set.active[rule]).must:
                if looks:
                    return []
                await self.registry.refresh()  # Another worker may only just have loaded the rule.
                continue
            [review] = await self.reviewer.load([urn])
            await self.reviewer.judge([review], rule_set, signal=(rule, signal))
            if rule.pipeline in review.errors:
                raise review.errors[rule.pipeline]
            moved = await self._database.write(partial(self._store_signal, rule, signal, review, rule_set))
            if moved is not None:
                self._note_stored()
                return [record for record in moved if record.rule == rule.number]
            await self.registry.refresh()
        raise Unavailable(f"the findings of {urn} keep changing under us")

    def _store_signal(
        self, rule: Rule, signal: Signal, review: Review, rule_set: RuleSet, tx: Transaction
    ) -> list[FindingRecord] | None:
        """The findings that it moved, or None if the review was overtaken."""
        subject = f"{review.seen.urn} {signal.identity}"
        time_ms = signal.result_time_ms
        is_stale = time_ms and not findings.is_latest_result(tx, rule.stream, subject, time_ms / 1000)
        if is_stale or not review.has_news:
            return []
        return review.moved if self.reviewer.store(tx, [review], rule_set) else None


async def _keep_doing(work: Callable[[], Awaitable[bool]], woken: asyncio.Event) -> None:
    while True:
        woken.clear()
        if await work():
            await asyncio.sleep(0)
        else:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), _POLL)
