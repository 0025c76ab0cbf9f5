"""One pass over the catalogue for all rules. It is stored page by page, so that it can be resumed."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import orjson

from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.search import scroll_on
from mcl_actions.errors import Unavailable
from mcl_actions.filters.vocabulary import CHOICES
from mcl_actions.findings.judging import Known
from mcl_actions.findings.reviewing import Review, Reviewer, RuleSet
from mcl_actions.store import admission
from mcl_actions.store.findings import entities
from mcl_actions.store.sql import Transaction
from mcl_actions.workspace.lint_writes import matched_types

_PAGE = 1000
_NAMES_STAY_FRESH = 20.0
_GIVEN_UP_AFTER = 300.0
"""The summaries of a scan that has stood still for this long wait no more."""


@dataclass(slots=True)
class Progress:
    began: float
    """It names the scan's findings as those that share their messages."""
    versions: list[str] = field(default_factory=list)
    """Of the rules that it goes by."""
    whose: Literal["worker", "person"] = "worker"
    saved_at: float = 0.0
    cursor: str | None = None
    has_searched: bool = False
    last_key: int | None = None
    """After the search: how far it has got among the entities in the store."""
    seen: int = 0
    total: int = 0

    @classmethod
    def resume(cls, tx: Transaction, scope: str, rule_set: RuleSet) -> "Progress":
        """The workers' unfinished scan, unless the rules have changed; else a new one."""
        versions = [f"{rule.number} {rule.version}" for rule in rule_set.pipelines]
        saved = next((each for each in _saved(tx, scope) if each.whose == "worker"), cls(tx.now))
        if tx.now - saved.saved_at >= _GIVEN_UP_AFTER:  # Its summaries may have gone.
            saved.began = tx.now
        return saved if saved.versions == versions else cls(saved.began, versions)

    def save(self, tx: Transaction, scope: str) -> None:
        saved = orjson.dumps(replace(self, saved_at=tx.now)).decode()
        admission.save_positions(tx, f"{self.whose}'s scan of {scope}", {"progress": saved})

    def forget(self, tx: Transaction, scope: str) -> None:
        admission.forget_positions(tx, f"{self.whose}'s scan of {scope}")


def _saved(tx: Transaction, scope: str) -> list[Progress]:
    stored = (admission.load_positions(tx, f"{whose}'s scan of {scope}") for whose in ("worker", "person"))
    return [Progress(**orjson.loads(each["progress"])) for each in stored if each]


def is_scanning(tx: Transaction, scope: str) -> bool:
    return any(tx.now - each.saved_at < _GIVEN_UP_AFTER for each in _saved(tx, scope))


def give_up_scans(tx: Transaction, scope: str) -> None:
    """For the only process on a store, if it will not go on with them."""
    for each in _saved(tx, scope):
        each.forget(tx, scope)


@dataclass(slots=True)
class Scan:
    gms: Gms
    reviewer: Reviewer
    rule_set: RuleSet
    progress: Progress
    unjudged: Counter[str] = field(default_factory=Counter)
    """By pipeline, the entities of which it could not tell."""
    errors: dict[str, str] = field(default_factory=dict)
    _found: set[int] = field(default_factory=set)
    _known: Known = field(default_factory=Known)

    async def pages(self) -> AsyncIterator[list[Review]]:
        """Each is for the caller to `store`."""
        progress, scope, restarts = self.progress, self.reviewer.scope, 0
        while self.rule_set.on_state and not progress.has_searched:
            page, is_restarted = await scroll_on(self.gms, self._types(), progress.cursor, _PAGE)
            if (restarts := restarts + is_restarted) > 1:
                raise Unavailable("DataHub's search keeps failing after its first pages")
            new = [urn for urn in page.urns if entities.key_of(scope, urn) not in self._found]
            reviews = await self._review(list(filter(self.rule_set.judge.may_cover, new)))
            progress.seen = len(page.urns) + progress.seen * (not is_restarted)
            progress.total, progress.cursor = max(page.total, progress.seen), page.cursor
            progress.has_searched = page.cursor is None
            yield reviews
        # Search omits what is deleted, and also what it has yet to index or will not show us. Reading tells.
        while known := await self.reviewer.database.read(
            lambda tx: entities.urns_after(tx, scope, progress.last_key, _PAGE)
        ):
            reviews = await self._review([urn for key, urn in known.items() if key not in self._found])
            progress.last_key = max(known)
            if reviews:
                yield reviews

    def store(self, reviews: Sequence[Review], tx: Transaction) -> list[Review]:
        self.progress.save(tx, self.reviewer.scope)
        news = [each for each in reviews if each.has_news]
        return self.reviewer.store_in(tx, news, self.rule_set) if news else []

    def problems(self) -> dict[str, str]:
        return {
            name: f"{count:,} entities could not be judged, such as {self.errors[name]}"
            for name, count in self.unjudged.items()
        }

    async def _review(self, urns: Sequence[str]) -> list[Review]:
        if not urns:
            return []
        if time.monotonic() - self._known.since > _NAMES_STAY_FRESH:
            self._known = Known()
        batch = await self.reviewer.load(urns)
        reviews = await self.reviewer.review(
            batch, self.rule_set, known=self._known, cohort=self.progress.began
        )
        for review in reviews:
            self._found.add(review.seen.key)
            self.unjudged.update(review.errors.keys())
            self.errors |= {name: f"{review.seen.urn}: {error}" for name, error in review.errors.items()}
        return reviews

    def _types(self) -> Collection[str]:
        """None, for all that DataHub searches by default, unless every rule names a few."""
        types = {each for pipeline in self.rule_set.on_state for each in matched_types(pipeline)}
        return sorted(types) if len(types) < len(CHOICES["type"]) // 4 else ()
