"""Scans when one is due. One worker does it for all, and another goes on where that one stopped."""

import logging
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from mcl_actions.datahub.gms import Gms
from mcl_actions.errors import DeliveryError
from mcl_actions.findings.registry import RuleRegistry
from mcl_actions.findings.reviewing import Review, Reviewer, RuleSet
from mcl_actions.findings.scanning import Progress, Scan
from mcl_actions.store import ids, leases
from mcl_actions.store.findings import rules, scores
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.settings import Settings

_COPY_SCORE_EVERY = 3600.0
_ASK_FOR_THE_LEASE_EVERY = 1.0
_LONGEST_PAUSE = 30.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Backoff:
    """Pauses one loop while DataHub or the store fails."""

    what: str
    problem: str | None = None
    until: float = 0.0
    _pause: float = 1.0

    def failed(self, error: DeliveryError, now: float) -> None:
        if not self.problem:
            log.warning("%s is paused, and no finding changes meanwhile: %s", self.what, error)
        self.problem, self.until = f"{self.what} is paused: {error}", now + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def succeeded(self) -> None:
        self.problem, self.until, self._pause = None, 0.0, 1.0

    def is_over(self, now: float) -> bool:
        """Also if the clock has stepped back."""
        return not self.until - _LONGEST_PAUSE <= now < self.until


class Scanner:
    def __init__(
        self,
        gms: Gms,
        reviewer: Reviewer,
        registry: RuleRegistry,
        settings: Settings,
        on_stored: Callable[[Sequence[Review]], None],
    ) -> None:
        self.backoff = Backoff("the scan")
        self.unjudged: dict[str, str] = {}
        """By pipeline, what could not be judged since the last scan began."""
        self._gms, self._reviewer, self._registry, self._settings = gms, reviewer, registry, settings
        self._database, self._scope = reviewer.database, reviewer.scope
        self._on_stored = on_stored
        self._token = uuid.uuid4().hex
        self._copy_score_at = 0.0

    @property
    def next_at(self) -> float:
        return max(self._registry.next_scan_at(self._settings.findings.scan_every), self.backoff.until)

    async def scan_if_due(self) -> bool:
        """True if it finished one."""
        try:
            rule_set = await self._registry.rule_set()
            has_scanned = self.next_at <= self._database.now() and await self._scan(rule_set)
            if rule_set.on_state and self._database.now() >= self._copy_score_at:
                await self._copy_score()
        except DeliveryError as error:
            self.backoff.failed(error, self._database.now())
            return False
        return has_scanned

    async def close(self) -> None:
        await self._database.write(partial(leases.give_up, token=self._token))

    async def _scan(self, rule_set: RuleSet) -> bool:
        """False if another worker has the scan, or an edit has overtaken it."""
        if (progress := await self._database.write(partial(self._begin, rule_set))) is None:
            self.backoff.until = self._database.now() + _ASK_FOR_THE_LEASE_EVERY
            await self._registry.refresh()
            return False
        scan = Scan(self._gms, self._reviewer, rule_set, progress)
        async for reviews in scan.pages():
            if (stored := await self._database.write(partial(self._store_page, scan, reviews))) is None:
                return False
            self._on_stored(stored)
            self.backoff.succeeded()
            if await self._registry.rule_set() is not rule_set:
                return False
        self.backoff.succeeded()
        await self.finish(scan, rule_set.pipelines)
        return True

    def _holds_lease(self, tx: Transaction) -> bool:
        return leases.hold(tx, f"scan of {self._scope}", self._token, self._settings.delivery.lease)

    def _begin(self, rule_set: RuleSet, tx: Transaction) -> Progress | None:
        if not self._holds_lease(tx) or rules.load(tx, self._scope) != self._registry.rules:
            return None
        progress = Progress.resume(tx, self._scope, rule_set)
        progress.save(tx, self._scope)
        return progress

    def _store_page(self, scan: Scan, reviews: Sequence[Review], tx: Transaction) -> list[Review] | None:
        return scan.store(reviews, tx) if self._holds_lease(tx) else None

    async def finish(self, scan: Scan, scanned: Collection[Rule]) -> None:
        def note(tx: Transaction) -> None:
            rules.note_scan(tx, scanned)
            scan.progress.forget(tx, self._scope)
            leases.give_up(tx, self._token)

        await self._database.write(note)
        await self._registry.refresh()
        self.unjudged = scan.problems()
        await self._copy_score()

    async def _copy_score(self) -> None:
        """Each copy replaces the day's earlier one."""
        self._copy_score_at = (self._database.now() // _COPY_SCORE_EVERY + 1) * _COPY_SCORE_EVERY
        if self._scope == ids.LIVE:
            copy = await self._database.read(partial(scores.todays_copy, scope=self._scope))
            await self._database.write(partial(scores.keep_copy, copy=copy))
