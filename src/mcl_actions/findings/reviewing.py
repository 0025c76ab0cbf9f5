"""One review of a batch of entities: judges them, and stores their verdicts and findings."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import orjson

from mcl_actions.datahub.gms import Gms
from mcl_actions.datahub.live_catalogue import LiveCatalogue
from mcl_actions.datahub.series import Point
from mcl_actions.errors import DeliveryError, InputError, Refused, Unavailable, Unknowable
from mcl_actions.findings import pairing, publishing
from mcl_actions.findings.basis import Bases
from mcl_actions.findings.judging import Judgement, Known, tracking_of
from mcl_actions.findings.life_cycle import Life, Signal
from mcl_actions.findings.reading import BatchCatalogue, Logged
from mcl_actions.findings.rules import RuleSet
from mcl_actions.findings.verdicts import Verdict
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.tracking import Tracking
from mcl_actions.store.database import Database
from mcl_actions.store.findings import entities, findings, rules
from mcl_actions.store.findings.entities import RELINKED, EntityState, Mark, StoredEntity
from mcl_actions.store.findings.findings import StoredFinding
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.sql import Transaction

TRY_AGAIN_IN = 30.0
"""For an entity that DataHub could not serve, though it served others."""
_GRAPH_LAGS = (5.0, 60.0, 600.0)
"""The graph lags the log by seconds, or in a large ingestion by minutes, so we look again after these."""
_MARKS = {"passing": Mark.PASSING, "failing": Mark.FAILING}

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Review:
    """One entity: what the store held before DataHub was read, and what its verdicts change."""

    seen: StoredEntity
    stored_findings: Sequence[StoredFinding]
    state: EntityState | None = None
    records: list[FindingRecord] = field(default_factory=list)
    """The findings to save, which are then reconciled."""
    moved: list[FindingRecord] = field(default_factory=list)
    """Those of them whose status has changed."""
    forgotten: list[str] = field(default_factory=list)
    to_publish: dict[str, str] = field(default_factory=dict)
    """By each rule's original name, the marks that have changed."""
    errors: dict[str, DeliveryError] = field(default_factory=dict)
    """By pipeline, the fault for which it could not tell."""
    unknowable: dict[str, DeliveryError] = field(default_factory=dict)
    """By pipeline, what DataHub was never told, so that it could not tell though nothing is broken."""
    failure: DeliveryError | None = None
    """Why the entity could not be read at all."""

    @property
    def has_news(self) -> bool:
        state_before = self.seen.state if self.seen.is_stored else None
        return bool(self.records or self.forgotten or self.state != state_before)


def begin(tx: Transaction, seen: Sequence[StoredEntity]) -> list[Review]:
    keys = [each.key for each in seen if each.is_stored]
    stored = findings.of_entities(tx, keys) if keys else {}
    return [Review(each, stored.get(each.key, ())) for each in seen]


class Reviewer:
    def __init__(self, database: Database, gms: Gms, scope: str, delivering: str) -> None:
        """The findings belong to `scope`, and the executions that publish verdicts to `delivering`."""
        self.database = database
        self.scope = scope
        self._delivering = delivering
        self._gms = gms
        self._catalogue = LiveCatalogue(gms, time.monotonic)

    async def load(self, urns: Sequence[str]) -> list[Review]:
        return await self.database.read(lambda tx: begin(tx, entities.load(tx, self.scope, urns)))

    async def judge(
        self,
        reviews: Sequence[Review],
        rule_set: RuleSet,
        *,
        known: Known | None = None,
        scan_began: float | None = None,
        signal: tuple[Rule, Signal] | None = None,
    ) -> None:
        """Fills them in, and stores nothing. It raises in an outage, but not for an entity's own failure."""
        known = known or Known()
        others = self._catalogue.since(known.since)
        catalogue = BatchCatalogue(self._gms, others, rule_set.judge.aspects_of, self._logged_points)
        bases = Bases(rule_set, catalogue, known)
        batch = _Batch(self.scope, rule_set, catalogue, bases, known, self.database.now(), scan_began, signal)
        to_read = [each.seen.urn for each in reviews if rule_set.on_state or signal or each.stored_findings]
        await catalogue.fetch(dict.fromkeys(to_read if rule_set.active else (), ()))
        changed = reviews if scan_began is None else await batch.pass_over_unchanged(reviews)
        await catalogue.for_each(map(batch.review, changed))

        failures = [each.failure for each in reviews if each.failure]
        outages = [each for each in failures if not (isinstance(each, Refused) or _is_about_one_entity(each))]
        if outages and len(failures) == batch.asked:
            raise outages[0]

    async def _logged_points(self, urns: Collection[str]) -> Logged:
        return await self.database.read(partial(entities.logged_points, scope=self.scope, urns=urns))

    def store(
        self, tx: Transaction, reviews: Sequence[Review], rule_set: RuleSet, due_at: float | None = None
    ) -> list[Review]:
        """Returns those that counted. The others were overtaken, and their entities are due again.

        The findings are reconciled at `due_at`, or else at once.
        """
        news = [each for each in reviews if each.has_news]
        if not news:
            return []
        current = entities.lock(tx, self.scope, [each.seen for each in news])
        counted = [each for each in news if current[each.seen.key].version == each.seen.version]
        if not rule_set.is_current(rules.load(tx, self.scope)):
            counted = []
        entities.make_due(tx, current.keys() - {each.seen.key for each in counted})
        entities.save(tx, {current[each.seen.key]: _merged(each, current[each.seen.key]) for each in counted})
        findings.save(tx, [record for each in counted for record in each.records], due_at or tx.now)
        findings.forget_fleeting(tx, [finding for each in counted for finding in each.forgotten])
        changed = {each.seen.urn: each.to_publish for each in counted if each.to_publish}
        publishing.publish_verdicts(tx, self._delivering, changed)
        return counted


def _is_about_one_entity(failure: DeliveryError) -> bool:
    """A 500 is ambiguous only while DataHub answers a probe."""
    return isinstance(failure, Unavailable) and failure.ambiguous


def _merged(review: Review, current: StoredEntity) -> EntityState | None:
    """An event that came during the review keeps the entity due."""
    then = review.seen.state
    now = current.state
    if (now.due_at, now.logged_point) == (then.due_at, then.logged_point):
        return review.state
    state = review.state or EntityState()
    due_at = min((each for each in (state.due_at, now.due_at) if each is not None), default=None)
    return state._replace(due_at=due_at, logged_point=now.logged_point, run_id=now.run_id)


@dataclass(slots=True)
class _Batch:
    """What the entities that are judged together have in common."""

    scope: str
    rule_set: RuleSet
    catalogue: BatchCatalogue
    bases: Bases
    known: Known
    now: float
    scan_began: float | None
    """What one scan finds counts from its start, so that its findings open and are reminded of together."""
    signal: tuple[Rule, Signal] | None
    asked: int = 0
    """How many of them DataHub was asked about."""

    async def pass_over_unchanged(self, reviews: Sequence[Review]) -> list[Review]:
        """Leaves as it is each whose basis holds and that has no timer due. Returns the others."""
        stored = {each.seen.urn: each.seen.state.basis for each in reviews if self._is_at_rest(each)}
        holding = await self.bases.that_hold({urn: basis for urn, basis in stored.items() if basis})
        self.asked += len(holding)
        for review in reviews:
            if basis := holding.get(review.seen.urn):
                review.state = review.seen.state
                review.unknowable = {name: Unknowable(reason) for name, reason in basis.unknowable.items()}
        return [each for each in reviews if each.seen.urn not in holding]

    def _is_at_rest(self, review: Review) -> bool:
        due_at = review.seen.state.due_at
        is_due = due_at is not None and due_at <= self.now
        return bool(self.rule_set.on_state) and not (
            is_due or any(it.awaits_verdict for it in review.stored_findings)
        )

    async def review(self, review: Review) -> None:
        before = {}
        by_rule: defaultdict[int, list[FindingRecord]] = defaultdict(list)
        for stored in review.stored_findings:
            record = FindingRecord.load(stored.record)
            before[record.id] = stored
            by_rule[record.rule].append(record)

        judgement = None
        lives = []
        pipelines = self._pipelines_for(by_rule)
        try:
            if pipelines:
                self.asked += 1
                judgement = await self.rule_set.judge.judge(
                    review.seen.urn, pipelines, self.catalogue, self.now, self.known
                )
                for pipeline, error in judgement.errors.items():
                    (review.unknowable if isinstance(error, Unknowable) else review.errors)[pipeline.name] = (
                        error
                    )
            settled = {finding for finding, stored in before.items() if stored.is_settled}
            lives = await self._live(review.seen, judgement, by_rule, settled)
        except Exception as error:
            judgement = None
            review.failure = _as_failure(review.seen.urn, error)
            review.errors = {pipeline.name: review.failure for pipeline in pipelines}

        for life in lives:
            self._note_findings(review, life, judgement, before)
        if lives:
            left = {record.id for records in by_rule.values() for record in records}
            review.forgotten = [finding for finding in before if finding not in left]
        review.state = self._state(review, judgement, lives)

    def _pipelines_for(self, with_findings: Collection[int]) -> Sequence[NativePipeline]:
        rule_set = self.rule_set
        if not (with_findings or self.signal):
            return rule_set.on_state
        signalled = self.signal[0] if self.signal else None
        of_findings = [
            each
            for rule, each in rule_set.active.items()
            if rule.number in with_findings or rule == signalled
        ]
        return list(dict.fromkeys([*rule_set.on_state, *of_findings]))

    async def _live(
        self,
        seen: StoredEntity,
        judgement: Judgement | None,
        by_rule: defaultdict[int, list[FindingRecord]],
        settled: set[str],
    ) -> list[Life]:
        """For each rule that has findings here, or gets one, and could tell."""
        lives = []
        for rule, pipeline in self.rule_set.pipelines.items():
            if rule.state == "removed":
                if rule.number in by_rule:
                    lives.append(Life(rule, seen.urn, self.now, by_rule[rule.number]))
                    lives[-1].removed()
                continue
            if not (judgement and pipeline in judgement.verdicts):
                continue
            verdict = judgement.verdicts[pipeline]
            signal = self.signal[1] if self.signal and self.signal[0] == rule else None
            if rule.number in by_rule or verdict.failing or signal:
                life = Life(rule, seen.urn, self.now, by_rule[rule.number], settled, seen.state.run_id)
                await live(life, tracking_of(pipeline), judgement, verdict, signal, self.scan_began)
                lives.append(life)
        return lives

    def _note_findings(
        self, review: Review, life: Life, judgement: Judgement | None, before: Mapping[str, StoredFinding]
    ) -> None:
        """Only a finding that has changed, or that asked for this verdict, is saved."""
        for record in life.records:
            stored = before.get(record.id)
            if stored and stored.is_settled and record.status == "closed":
                continue
            record.revision = life.rule.revision
            if judgement and judgement.entity.exists and record.status != "closed":
                record.owners = judgement.entity.values_of("owners")
                record.domain = judgement.entity.values_of("domain")
            if stored and stored.record == record.dump() and not stored.awaits_verdict:
                continue
            record.judged_at = self.now
            review.records.append(record)
            if stored is None or FindingRecord.load(stored.record).status != record.status:
                review.moved.append(record)

    def _state(
        self, review: Review, judgement: Judgement | None, lives: Sequence[Life]
    ) -> EntityState | None:
        old = review.seen.state
        is_partial = self.rule_set.is_partial
        verdicts, published = self._marks(review, judgement, lives)
        groups = old.groups
        reads = old.reads
        due_times = [time for life in lives for time in life.due_times]
        if judgement:
            groups = tuple([orjson.dumps(values).decode() for values in judgement.groups]) or groups
            keys = {entities.key_of(self.scope, urn) for urn in judgement.reads}
            if is_partial:
                keys.update(orjson.loads(reads))
            reads = orjson.dumps(sorted(keys)).decode()
            if judgement.flips_at:
                due_times.append(judgement.flips_at)
        if is_partial and old.due_at:
            due_times.append(old.due_at)
        may_pass = any(isinstance(error, Unavailable) for error in review.errors.values())
        if may_pass or (review.failure and not isinstance(review.failure, Refused)):
            due_times.append(self.now + TRY_AGAIN_IN)
        logged = self._still_ahead(review.seen)
        if RELINKED in logged:
            due_times.append(min(self._looks_after(logged[RELINKED])))

        has_findings = bool(review.records) or len(review.stored_findings) > len(review.forgotten)
        may_be_covered = verdicts or self.rule_set.judge.may_cover(review.seen.urn)
        basis = self.bases.of(judgement) if judgement and may_be_covered else None
        is_worth_keeping = verdicts or has_findings or due_times or basis or reads != "[]"
        # An empty row outlives its event until the next scan, so that a scan under way sees its version move.
        if not is_worth_keeping and self.scan_began is not None:
            return None
        point = orjson.dumps(logged) if logged else None
        return EntityState(
            verdicts, published, groups, reads, point, min(due_times, default=None), basis=basis
        )

    def _still_ahead(self, seen: StoredEntity) -> dict[str, Point]:
        """What the log has said of the entity, and DataHub's indexes may not have caught up with."""
        logged: dict[str, Point] = orjson.loads(seen.state.logged_point or b"{}")
        if RELINKED in logged and not self._looks_after(logged[RELINKED]):
            del logged[RELINKED]
        return {
            name: each
            for name, each in logged.items()
            if not self.catalogue.has_caught_up(seen.urn, name, each)
        }

    def _looks_after(self, relinked: Point) -> list[float]:
        return [relinked["at"] + lag for lag in _GRAPH_LAGS if relinked["at"] + lag > self.now]

    def _marks(self, review: Review, judgement: Judgement | None, lives: Sequence[Life]) -> tuple[str, str]:
        """Its verdicts, and those that are published. A rule that could not tell keeps its old ones."""
        width = self.rule_set.width
        marks = list(review.seen.state.verdicts.ljust(width, Mark.UNCOVERED))
        published = list(review.seen.state.published.ljust(width, Mark.UNCOVERED))
        waived = {life.rule.number for life in lives if any(each.status == "waived" for each in life.records)}
        verdicts = judgement.verdicts if judgement else {}
        for rule, pipeline in self.rule_set.pipelines.items():
            mark = to_publish = Mark.UNCOVERED
            if rule.state == "active":
                if pipeline not in verdicts:
                    continue
                tracking = tracking_of(pipeline)
                if tracking.must:
                    mark = _MARKS.get(verdicts[pipeline].outcome, Mark.UNCOVERED)
                if tracking.publish and not rule.dry_run and rule.number not in waived:
                    to_publish = mark
            marks[rule.number] = mark
            if published[rule.number] != to_publish:
                published[rule.number] = to_publish
                review.to_publish[rule.original_name] = to_publish
        return "".join(marks).rstrip(Mark.UNCOVERED), "".join(published).rstrip(Mark.UNCOVERED)


async def live(
    life: Life,
    tracking: Tracking,
    judgement: Judgement,
    verdict: Verdict,
    signal: Signal | None = None,
    since: float | None = None,
) -> None:
    """Apply a verdict to a rule's findings, and before it the signal that called for it, if one did."""
    if signal:
        life.signalled(signal)
    orphaned = await pairing.orphaned(life.records, tracking, judgement) if tracking.paired_on else ()
    life.judged(tracking, verdict, since or life.now, orphaned)


def _as_failure(urn: str, error: Exception) -> DeliveryError:
    """An aspect of a shape that nobody foresaw must not stop the other entities."""
    if isinstance(error, DeliveryError):
        return error
    if not isinstance(error, InputError):
        log.error("%s could not be judged", urn, exc_info=error)
    return Refused(f"{type(error).__name__}: {error}")
