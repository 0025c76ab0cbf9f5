"""Scans: one pass over the catalogue for all rules.

One worker scans for all. Its progress is stored page by page, so another goes on where that one stopped.
"""

import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.search import abilities, scroll_on
from mcl_actions.delivery.breaker import CircuitBreaker
from mcl_actions.errors import DeliveryError, Unavailable
from mcl_actions.findings.judging import Known
from mcl_actions.findings.reviewing import Review, Reviewer
from mcl_actions.findings.rules import RuleRegistry, RuleSet
from mcl_actions.findings.searches import Scroll, searches_for, types_out_of_reach
from mcl_actions.store import ids, leases, positions
from mcl_actions.store.findings import entities, rules, schedule, scores
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.settings import Settings

_PAGE = 1000
_NAMES_STAY_FRESH = 20.0
_LONGEST_HOLD = 300.0
"""A scan's findings are followed up when it ends, so that they share their messages, or else this often."""
_COPY_SCORE_EVERY = 3600.0
_ASK_FOR_THE_LEASE_EVERY = 1.0


class Progress(msgspec.Struct):
    began: float
    versions: list[str] = msgspec.field(default_factory=list)
    """Of the rules that it goes by."""
    saved_at: float = 0.0
    searches_done: int = 0
    seen_before: int = 0
    """How many entities those searches found."""
    cursor: str | None = None
    has_searched: bool = False
    last_key: int | None = None
    """After the search: how far it has got among the entities in the store."""
    seen: int = 0
    total: int = 0


@dataclass(slots=True)
class Scan:
    gms: Gms
    reviewer: Reviewer
    rule_set: RuleSet
    progress: Progress
    unjudged: Counter[str] = field(default_factory=Counter)
    """By pipeline, the entities of which it could not tell, for any reason."""
    unknowable: dict[str, str] = field(default_factory=dict)
    """By pipeline, one thing that it would need and DataHub was never told. That is no problem of ours."""
    _faults: Counter[str] = field(default_factory=Counter)
    _out_of_reach: dict[str, list[str]] = field(default_factory=dict)
    _examples: dict[str, str] = field(default_factory=dict)
    """By pipeline, one entity that a fault kept from being judged, and why."""
    _found: set[int] = field(default_factory=set)
    _known: Known = field(default_factory=Known)

    async def pages(self) -> AsyncIterator[list[Review]]:
        """Each is for the caller to `store`."""
        if self.rule_set.on_state:
            async for reviews in self._search():
                yield reviews
        # Scroll omits what is deleted, and also what it has yet to index or will not show us. Reading tells.
        while stored := await self.reviewer.database.read(self._next_stored):
            reviews = await self._review([urn for key, urn in stored.items() if key not in self._found])
            self.progress.last_key = max(stored)
            if reviews:
                yield reviews

    def store(self, tx: Transaction, reviews: Sequence[Review]) -> list[Review]:
        return self.reviewer.store(tx, reviews, self.rule_set, self._held_until(tx.now))

    def end(self, tx: Transaction, scanned: Collection[Rule]) -> None:
        rules.note_scan(tx, scanned)
        schedule.bring_forward(tx, self.reviewer.scope, self._held_until(tx.now))

    def problems(self) -> dict[str, str]:
        unsearched = {
            name: f"DataHub cannot search for {' or '.join(types)}, so only changed ones are judged"
            for name, types in self._out_of_reach.items()
        }
        return unsearched | {
            name: f"{count:,} entities could not be judged, such as {self._examples[name]}"
            for name, count in self._faults.items()
        }

    def _held_until(self, now: float) -> float:
        periods = (now - self.progress.began) // _LONGEST_HOLD + 1
        return self.progress.began + periods * _LONGEST_HOLD

    async def _search(self) -> AsyncIterator[list[Review]]:
        progress, rules = self.progress, self.rule_set.on_state
        can = await abilities(self.gms)
        self._out_of_reach = {each.name: types for each in rules if (types := types_out_of_reach(each, can))}
        for search in searches_for(rules, can)[progress.searches_done :] if not progress.has_searched else ():
            async for reviews in self._scroll(search):
                yield reviews
        progress.has_searched = True

    async def _scroll(self, search: Scroll) -> AsyncIterator[list[Review]]:
        progress = self.progress
        number, has_restarted = progress.searches_done, False
        while progress.searches_done == number:
            page, is_restart = await scroll_on(self.gms, search.types, progress.cursor, _PAGE, search.filters)
            if is_restart and has_restarted:
                raise Unavailable("DataHub's search keeps failing after its first pages")
            if is_restart:
                has_restarted = True
                progress.seen = progress.seen_before
            new = [urn for urn in page.urns if entities.key_of(self.reviewer.scope, urn) not in self._found]
            reviews = await self._review([urn for urn in new if self.rule_set.judge.may_cover(urn)])
            progress.seen += len(page.urns)
            progress.total = max(progress.seen_before + page.total, progress.seen)
            progress.cursor = page.cursor
            if page.cursor is None:
                progress.searches_done += 1
                progress.seen_before = progress.seen
            yield reviews

    def _next_stored(self, tx: Transaction) -> dict[int, str]:
        return entities.urns_after(tx, self.reviewer.scope, self.progress.last_key, _PAGE)

    async def _review(self, urns: Sequence[str]) -> list[Review]:
        if not urns:
            return []
        if time.monotonic() - self._known.since > _NAMES_STAY_FRESH:
            self._known = Known()
        reviews = await self.reviewer.load(urns)
        await self.reviewer.judge(reviews, self.rule_set, known=self._known, scan_began=self.progress.began)
        for review in reviews:
            self._found.add(review.seen.key)
            for name, error in review.unknowable.items():
                self.unjudged[name] += 1
                self.unknowable[name] = str(error)
            for name, error in review.errors.items():
                self.unjudged[name] += 1
                self._faults[name] += 1
                self._examples[name] = f"{review.seen.urn}: {error}"
        return reviews


class Scanner:
    """Scans when one is due, and keeps the daily copy of the score."""

    def __init__(
        self,
        gms: Gms,
        reviewer: Reviewer,
        registry: RuleRegistry,
        settings: Settings,
        on_stored: Callable[[], None],
    ) -> None:
        self.breaker = CircuitBreaker("the scan", trips_after=1, longest_pause=30.0)
        self.unjudged: dict[str, str] = {}
        """By pipeline, what the last scan could not judge."""
        self._gms = gms
        self._reviewer = reviewer
        self._registry = registry
        self._settings = settings
        self._on_stored = on_stored
        self._database = reviewer.database
        self._scope = reviewer.scope
        self._job = f"scan of {self._scope}"
        self._token = uuid.uuid4().hex
        self._ask_again_at = 0.0
        self._copy_score_at = 0.0

    @property
    def next_at(self) -> float:
        due_at = self._registry.next_scan_at(self._settings.findings.scan_every)
        return max(due_at, self.breaker.paused_until, self._ask_again_at)

    async def scan_if_due(self) -> bool:
        """True if it finished one."""
        try:
            rule_set = await self._registry.rule_set()
            has_scanned = self.next_at <= self._database.now() and await self._scan(rule_set)
            if rule_set.on_state and self._database.now() >= self._copy_score_at:
                await self._copy_score()
        except DeliveryError as error:
            self.breaker.failed(error, self._database.now())
            return False
        return has_scanned

    async def finish(self, scan: Scan, scanned: Collection[Rule]) -> None:
        """Also for a scan that a person ran."""
        await self._database.write(partial(scan.end, scanned=scanned))
        await self._registry.refresh()
        self.unjudged = scan.problems()
        self._on_stored()
        await self._copy_score()

    async def close(self) -> None:
        await self._database.write(partial(leases.give_up, token=self._token))

    async def _scan(self, rule_set: RuleSet) -> bool:
        """False if another worker has the scan, or an edit has overtaken it."""
        progress = await self._database.write(partial(self._begin, rule_set=rule_set))
        if progress is None:
            self._ask_again_at = self._database.now() + _ASK_FOR_THE_LEASE_EVERY
            await self._registry.refresh()
            return False
        scan = Scan(self._gms, self._reviewer, rule_set, progress)
        async for reviews in scan.pages():
            if not await self._database.write(partial(self._store_page, scan=scan, reviews=reviews)):
                return False
            self._on_stored()
            self.breaker.reset()
            if await self._registry.rule_set() is not rule_set:
                return False
        self.breaker.reset()
        await self._database.write(partial(positions.forget, source=self._job))
        await self.finish(scan, rule_set.pipelines)
        await self.close()
        return True

    def _holds_lease(self, tx: Transaction) -> bool:
        return leases.hold(tx, self._job, self._token, self._settings.delivery.lease)

    def _begin(self, tx: Transaction, rule_set: RuleSet) -> Progress | None:
        """The workers' unfinished scan, unless the rules have changed; else a new one."""
        if not self._holds_lease(tx) or rules.load(tx, self._scope) != self._registry.rules:
            return None
        versions = [f"{rule.number} {rule.version}" for rule in rule_set.pipelines]
        saved = positions.load(tx, self._job).get("progress")
        progress = msgspec.json.decode(saved, type=Progress) if saved else Progress(tx.now)
        if (
            tx.now - progress.saved_at >= _LONGEST_HOLD
        ):  # What it finds from here on has not failed since then.
            progress.began = tx.now
        return progress if progress.versions == versions else Progress(progress.began, versions)

    def _store_page(self, tx: Transaction, scan: Scan, reviews: Sequence[Review]) -> bool:
        if not self._holds_lease(tx):
            return False
        scan.store(tx, reviews)
        progress = msgspec.structs.replace(scan.progress, saved_at=tx.now)
        positions.save(tx, self._job, {"progress": msgspec.json.encode(progress).decode()})
        return True

    async def _copy_score(self) -> None:
        """Each copy replaces the day's earlier one."""
        self._copy_score_at = (self._database.now() // _COPY_SCORE_EVERY + 1) * _COPY_SCORE_EVERY
        if self._scope == ids.LIVE:
            copy = await self._database.read(partial(scores.todays_copy, scope=self._scope))
            await self._database.write(partial(scores.keep_copy, copy=copy))
