"""Judges a batch of entities, and stores what follows: verdicts, findings and their executions."""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import orjson

from mcl_actions.datahub.entity_reader import EntityReader
from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.timeseries import TimeseriesReader
from mcl_actions.errors import DeliveryError, InputError, Refused
from mcl_actions.findings import publishing
from mcl_actions.findings.judging import Judge, Judgement, Known, Verdict, tracking_of
from mcl_actions.findings.life_cycle import Life, Signal
from mcl_actions.findings.reading import BatchCatalogue
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.store import mutes
from mcl_actions.store.database import Database
from mcl_actions.store.findings import entities, finding_runs, findings, rules
from mcl_actions.store.findings.entities import FAILING, PASSING, UNCOVERED, EntityState, StoredEntity
from mcl_actions.store.findings.findings import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.mutes import Mute
from mcl_actions.store.sql import Transaction

TRY_AGAIN_IN = 30.0

log = logging.getLogger(__name__)


def _letters_of(rule: Rule, pipeline: NativePipeline) -> dict[str, str]:
    tracking = tracking_of(pipeline)
    letters = {"passing": PASSING, "failing": FAILING} if tracking.must else {}
    return {key: it.upper() if tracking.publish and not rule.dry_run else it for key, it in letters.items()}


class RuleSet:
    """The rules that are judged together. A removed one whose revision no longer loads has no pipeline."""

    def __init__(self, pipelines: dict[Rule, NativePipeline | None], *, is_partial: bool = False) -> None:
        self.pipelines = pipelines
        self.is_partial = is_partial
        """Whether there are other rules, whose timers and dependencies must be kept."""
        self.active = {rule: each for rule, each in pipelines.items() if each and rule.state == "active"}
        self.judge = Judge(list(self.active.values()))
        self.on_state = [each for each in self.active.values() if tracking_of(each).must]
        self.width = max((rule.number + 1 for rule in pipelines), default=0)
        self.letters = {rule.number: _letters_of(rule, each) for rule, each in self.active.items()}
        """By rule and outcome, the letter that is stored."""


@dataclass(slots=True)
class EntityBatch:
    """What the store held before DataHub was read."""

    entities: Sequence[StoredEntity]
    findings: dict[int, list[bytes]]
    mutes: Sequence[Mute]

    @classmethod
    def of(cls, tx: Transaction, found: Sequence[StoredEntity]) -> "EntityBatch":
        stored = [each.key for each in found if each.is_stored]
        return cls(found, findings.of_entities(tx, stored) if stored else {}, mutes.active(tx))


@dataclass(slots=True)
class Review:
    """What one entity's verdicts change."""

    seen: StoredEntity
    state: EntityState | None = None
    records: list[FindingRecord] = field(default_factory=list)
    forgotten: list[str] = field(default_factory=list)
    moved: list[FindingRecord] = field(default_factory=list)
    """The findings whose status has changed."""
    closed: list[str] = field(default_factory=list)
    executions: list[dict[str, Any]] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """By pipeline, why it could not tell."""
    failure: DeliveryError | None = None

    @property
    def has_news(self) -> bool:
        state = self.seen.state if self.seen.is_stored else None
        return bool(self.records or self.forgotten or self.executions or self.state != state)


class Reviewer:
    def __init__(self, database: Database, gms: Gms, scope: str, delivering: str) -> None:
        """The findings belong to `scope`, and their executions to `delivering`."""
        self.database = database
        self.scope = scope
        self._delivering = delivering
        self._reader, self._series = EntityReader(gms), TimeseriesReader(gms)
        self._catalogue = LiveCatalogue(gms, time.monotonic)

    async def load(self, urns: Sequence[str]) -> EntityBatch:
        return await self.database.read(lambda tx: EntityBatch.of(tx, entities.load(tx, self.scope, urns)))

    async def review(
        self,
        batch: EntityBatch,
        rule_set: RuleSet,
        *,
        known: Known | None = None,
        cohort: float | None = None,
        signal: tuple[Rule, Signal] | None = None,
    ) -> list[Review]:
        """Stores nothing. It raises if DataHub could be read for none of them."""
        logged = {each.urn: each.state.logged_point for each in batch.entities if each.state.logged_point}
        known = known or Known()
        others = self._catalogue.since(known.since)
        catalogue = BatchCatalogue(self._reader, self._series, others, rule_set.judge.aspects_of, logged)
        reviewing = _Reviewing(
            self.scope,
            self._delivering,
            batch,
            rule_set,
            catalogue,
            self.database.now(),
            cohort,
            signal,
            known,
        )
        urns = [
            each.urn for each in batch.entities if rule_set.on_state or signal or each.key in batch.findings
        ]
        reviews = await catalogue.for_each(
            urns if rule_set.active else [], map(reviewing.entity, batch.entities)
        )
        failures = [each.failure for each in reviews if each.failure]
        if failures and len(failures) == reviewing.asked and not isinstance(failures[0], Refused):
            raise failures[0]
        return reviews

    async def store(self, reviews: Sequence[Review], rule_set: RuleSet) -> list[Review]:
        """Returns those that counted. The others were overtaken, and their entities are due again."""
        news = [each for each in reviews if each.has_news]
        return (
            await self.database.write(partial(self.store_in, reviews=news, rule_set=rule_set)) if news else []
        )

    def store_in(self, tx: Transaction, reviews: Sequence[Review], rule_set: RuleSet) -> list[Review]:
        current = entities.lock(tx, self.scope, [each.seen for each in reviews])
        versions = {each.number: each.version for each in rules.load(tx, self.scope)}
        is_edited = any(versions.get(rule.number) != rule.version for rule in rule_set.pipelines)
        kept = [
            each for each in reviews if not is_edited and current[each.seen.key].version == each.seen.version
        ]
        entities.make_due(tx, current.keys() - {each.seen.key for each in kept})
        entities.save(tx, {current[each.seen.key]: _merged(each, current[each.seen.key]) for each in kept})
        findings.save(tx, [record for each in kept for record in each.records])
        findings.forget(tx, [finding for each in kept for finding in each.forgotten])
        finding_runs.drop_waiting(tx, [finding for each in kept for finding in each.closed])
        if rows := {row["id"]: row for each in kept for row in each.executions}:
            finding_runs.add(tx, list(rows.values()))
        return kept


def _merged(review: Review, current: StoredEntity) -> EntityState | None:
    """An event that came during the review keeps the entity due."""
    state, then, now = review.state, review.seen.state, current.state
    if (now.due_at, now.logged_point) == (then.due_at, then.logged_point):
        return state
    state = state or EntityState()
    due_at = min((each for each in (state.due_at, now.due_at) if each is not None), default=None)
    return state._replace(due_at=due_at, logged_point=now.logged_point)


@dataclass(slots=True)
class _Reviewing:
    scope: str
    delivering: str
    batch: EntityBatch
    rule_set: RuleSet
    catalogue: BatchCatalogue
    now: float
    cohort: float | None
    signal: tuple[Rule, Signal] | None
    known: Known
    asked: int = 0

    async def entity(self, seen: StoredEntity) -> Review:
        review, rule_set = Review(seen), self.rule_set
        stored = {each: FindingRecord.load(each) for each in self.batch.findings.get(seen.key, ())}
        by_rule: dict[int, list[FindingRecord]] = {self.signal[0].number: []} if self.signal else {}
        for record in stored.values():
            by_rule.setdefault(record.rule, []).append(record)
        before = {record.id: (dumped, record.status) for dumped, record in stored.items()}
        judgement = await self._judge(review, by_rule)
        verdicts = judgement.verdicts if judgement else {}
        letters, due_times = list(seen.state.verdicts.ljust(rule_set.width, UNCOVERED)), []
        published: dict[str, str] = {}
        for rule, pipeline in rule_set.pipelines.items():
            number, verdict = (
                rule.number,
                verdicts.get(pipeline) if pipeline and rule.state == "active" else None,
            )
            if verdict is None and rule.state != "removed":
                continue
            letter = rule_set.letters[number].get(verdict.outcome, UNCOVERED) if verdict else UNCOVERED
            if number in by_rule or (verdict and verdict.failing):
                life = self._live(review, rule, verdict, by_rule.setdefault(number, []))
                due_times += life.due_times
                letter = letter.lower() if any(each.status == "waived" for each in life.records) else letter
            if letter != letters[number]:
                if letter.isupper() or letters[number].isupper():
                    published[rule.pipeline] = letter
                letters[number] = letter
        records = list(chain.from_iterable(by_rule.values()))
        self._note_changes(review, judgement, records, before)
        if published:
            review.executions += publishing.results_row(self.delivering, seen.urn, published, self.now)
        review.state = self._state(
            review, judgement, "".join(letters).rstrip(UNCOVERED), due_times, bool(records)
        )
        return review

    async def _judge(self, review: Review, with_findings: Collection[int]) -> Judgement | None:
        rule_set, urn = self.rule_set, review.seen.urn
        pipelines = rule_set.on_state
        if with_findings:
            theirs = (each for rule, each in rule_set.active.items() if rule.number in with_findings)
            pipelines = list(dict.fromkeys([*pipelines, *theirs]))
        if not pipelines:
            return None
        self.asked += 1
        try:
            judgement = await rule_set.judge.judge(urn, pipelines, self.catalogue, self.now, self.known)
        except Exception as error:
            is_ours = isinstance(error, DeliveryError | InputError)
            if not is_ours:  # An aspect of a shape that nobody foresaw must not stop the others.
                log.exception("%s could not be judged", urn)
            review.failure = (
                error if isinstance(error, DeliveryError) else Refused(f"{type(error).__name__}: {error}")
            )
            review.errors = {each.name: str(review.failure) for each in pipelines}
            return None
        review.errors = {each.name: error for each, error in judgement.errors.items()}
        return judgement

    def _live(
        self, review: Review, rule: Rule, verdict: Verdict | None, records: list[FindingRecord]
    ) -> Life:
        urn = review.seen.urn
        life = Life(rule, self.rule_set.pipelines[rule], urn, self.now, records, self.cohort)
        if verdict is None:
            life.removed()
        else:
            life.judged(verdict, self.signal[1] if self.signal and self.signal[0] == rule else None)
        ends = (each.until for each in self.batch.mutes if mutes.why_muted([each], rule.pipeline, urn))
        announced = [each for each in life.records if each.is_announced]
        life.follow_up(max(ends, default=None))
        review.executions += [finding_runs.row_of(self.delivering, rule, run) for run in life.runs]
        review.closed += [each.id for each in announced if not each.is_announced]
        return life

    def _note_changes(
        self,
        review: Review,
        judgement: Judgement | None,
        records: Sequence[FindingRecord],
        before: dict[str, tuple[bytes, Any]],
    ) -> None:
        for record in records:
            if judgement and judgement.entity.exists and record.status != "closed":
                record.owners, record.domain = (
                    judgement.entity.values_of(name) for name in ("owners", "domain")
                )
            dumped, status = before.pop(record.id, (b"", None))
            if record.dump() != dumped:
                review.records.append(record)
                review.moved += [record] * (record.status != status)
        review.forgotten = list(before)

    def _state(
        self,
        review: Review,
        judgement: Judgement | None,
        verdicts: str,
        due_times: list[float],
        has_findings: bool,
    ) -> EntityState | None:
        seen, is_partial = review.seen, self.rule_set.is_partial
        _, groups, reads, point, due_at = seen.state
        if judgement:
            groups = tuple([orjson.dumps(values).decode() for values in judgement.groups]) or groups
            keys = {entities.key_of(self.scope, urn) for urn in judgement.reads}
            reads = orjson.dumps(sorted(keys.union(orjson.loads(reads)) if is_partial else keys)).decode()
            due_times += [judgement.flips_at] if judgement.flips_at else []
        if is_partial and due_at:
            due_times.append(due_at)
        if review.failure and not isinstance(review.failure, Refused):
            due_times.append(self.now + TRY_AGAIN_IN)
        point = None if seen.urn in self.catalogue.caught_up else point
        # An empty row outlives its event until the next scan, so that a scan under way sees its version move.
        if verdicts or has_findings or due_times or reads != "[]" or self.cohort is None:
            return EntityState(verdicts, groups, reads, point, min(due_times, default=None))
        return None
