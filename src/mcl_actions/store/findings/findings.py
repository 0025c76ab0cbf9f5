"""Findings: what is wrong with an entity, from when it is seen until it is mended."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, TypedDict

import orjson
from sqlalchemy import delete, func, literal, or_, select, union_all

from mcl_actions.filters.entity import FailingCondition, Finding
from mcl_actions.store import audit, finding_threads, ids
from mcl_actions.store.findings import entities
from mcl_actions.store.ids import storable
from mcl_actions.store.sql import Transaction, among, unindexed
from mcl_actions.store.tables import dependencies, findings, latest_results, rules
from mcl_actions.store.tables import entities as judged

FindingStatus = Literal["pending", "open", "waived", "closed"]
Stage = Literal["opened", "reminded", "closed"]
UNCLOSED: tuple[FindingStatus, ...] = ("pending", "open", "waived")
RELAPSE_WITHIN = 86400.0

_LONGEST_TIMELINE = 50
_RESULTS_REMEMBERED = 30 * 86400.0
_f = findings.c


class Waiver(TypedDict):
    reason: str
    until: float
    by: str | None
    """None for one from the pipeline's file."""


class Moment(TypedDict):
    at: float
    status: FindingStatus
    note: str


class StepRun(TypedDict):
    """The last time that a step ran for a finding."""

    at: float
    revision: str
    step: int
    follows_up: bool


@dataclass(slots=True, kw_only=True)
class FindingRecord:
    """Stored as JSON, so its fields are a format."""

    id: str
    scope: str
    pipeline: str
    rule: int
    dry_run: bool
    entity: str
    identity: str = ""
    """For `until`, what pairs the opening change with the closing one. Empty for a rule's finding."""
    status: FindingStatus = "pending"
    failing_since: float
    opened_at: float | None = None
    closed_at: float | None = None
    reason: str | None = None
    failing: list[dict[str, Any]] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)
    """For `until`: the latest changes that opened or closed it."""
    event: dict[str, Any] = field(default_factory=dict)
    """Their `actor`, `origin`, `run_id` and `aspect`."""
    was_covered: bool = False
    """Whether the entity, as it then was, has been seen to exist and pass `where`."""
    waiver: Waiver | None = None
    """The one in force."""
    personal_waiver: Waiver | None = None
    relapses: int = 0
    cohort: float | None = None
    """When the scan began that found it, for as long as it shares its messages with that scan's others."""
    is_announced: bool = False
    """Whether `do` has begun, and the closing is still to be told."""
    ran: dict[str, StepRun] = field(default_factory=dict)
    runs: int = 0
    owners: list[str] = field(default_factory=list)
    domain: list[str] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)

    @classmethod
    def load(cls, stored: bytes) -> "FindingRecord":
        return cls(**orjson.loads(stored))

    def dump(self) -> bytes:
        return orjson.dumps(self)

    @property
    def since(self) -> float:
        """What its age counts from."""
        return self.failing_since if self.opened_at is None else self.opened_at

    def become(self, status: FindingStatus, now: float, note: str = "") -> None:
        self.status = status
        if not self.timeline or status != self.timeline[-1]["status"]:
            self.timeline.append(Moment(at=now, status=status, note=note))
            del self.timeline[1:-_LONGEST_TIMELINE]

    def close(self, reason: str, now: float, note: str = "") -> None:
        self.reason, self.closed_at, self.waiver, self.cohort = reason, now, None, None
        self.become("closed", now, note or reason.replace("_", " "))

    def waive(self, waiver: Waiver, now: float) -> None:
        self.waiver, self.cohort = waiver, None
        self.become("waived", now, waiver["reason"])

    def at_stage(self, stage: Stage) -> Finding:
        """As templates and actions see it."""
        return Finding(
            id=self.id,
            status=self.status,
            stage=stage,
            failing=tuple(FailingCondition(**each) for each in self.failing),
            opened_at=datetime.fromtimestamp(self.since, UTC),
            reason=self.reason if self.status == "closed" else None,
        )


_OF_ENTITIES = select(_f.entity_key, _f.record).where(among(_f.entity_key, name="keys"))


def of_entities(tx: Transaction, keys: Collection[int]) -> dict[int, list[bytes]]:
    found = defaultdict(list)
    for key, record in tx.execute(_OF_ENTITIES, {"keys": keys}).all():
        found[key].append(record)
    return found


def save(tx: Transaction, records: Sequence[FindingRecord]) -> None:
    rows = [
        {
            **{name: getattr(each, name) for name in ("id", "scope", "pipeline", "rule", "entity", "status")},
            "entity_key": entities.key_of(each.scope, each.entity),
            "since": each.since,
            "closed_at": each.closed_at if each.status == "closed" and not each.is_announced else None,
            "cohort": each.cohort,
            "owners": orjson.dumps(each.owners).decode(),
            "domain": orjson.dumps(each.domain).decode(),
            "record": each.dump(),
        }
        for each in records
    ]
    tx.upsert(findings, rows)


def forget(tx: Transaction, finding_ids: Collection[str]) -> None:
    if finding_ids:
        finding_threads.forget(tx, finding_ids)
        tx.execute(delete(findings).where(among(_f.id, finding_ids)))


def prune(tx: Transaction, cutoff: float, most: int) -> None:
    old = select(_f.id).where(_f.closed_at < min(cutoff, tx.now - RELAPSE_WITHIN)).limit(most)
    forget(tx, tx.execute(old).scalars().all())


def abandon(tx: Transaction, scope: str) -> None:
    """Forget all that a dry run has judged."""
    tx.execute(
        delete(dependencies).where(
            dependencies.c.entity.in_(select(judged.c.key).where(judged.c.scope == scope))
        )
    )
    for table in (findings, judged, rules):
        tx.execute(delete(table).where(table.c.scope == scope))


def is_latest_result(tx: Transaction, stream: str, subject: str, time: float) -> bool:
    """Notes it, if so. Connectors send a week of results in any order."""
    key, until = stream + ids.digest_of(subject).hex(), time + _RESULTS_REMEMBERED
    known = tx.execute(select(latest_results.c.until).where(latest_results.c.key == key)).scalar()
    if is_latest := known is None or known <= until:
        tx.upsert(latest_results, [{"key": key, "owner": stream, "until": until}])
    return is_latest


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    scope: str = ids.LIVE
    ids: Collection[str] = ()
    statuses: Collection[str] = ()
    pipeline: str | None = None
    entity: str | None = None
    """A URN, or any part of one, in any letter case."""
    or_entities: Collection[str] = ()
    """Whole URNs, which count beside what `entity` finds."""
    owners: Collection[str] = ()
    """Any of these, each a URN or what follows its type."""
    domains: Collection[str] = ()
    opened_before: float | None = None
    rule: int | None = None
    cohort: float | None = None

    def conditions(self) -> list[Any]:
        # SQLite would take the index by scope, and then fetch every row, in no order, to test it.
        is_by_text = self.entity or self.owners or self.domains
        is_indexed = not (self.ids or self.or_entities) and (self.pipeline or not is_by_text)
        conditions: list[Any] = [(_f.scope if is_indexed else unindexed(_f.scope)) == self.scope]
        if self.ids:
            conditions.append(_f.id.in_([storable(each) for each in self.ids]))
        if self.statuses:
            conditions.append(_f.status.in_(self.statuses))
        is_whole = self.entity and self.entity.startswith("urn:li:") and self.entity.endswith(")")
        whole = [*self.or_entities, *([self.entity] if self.entity and is_whole else [])]
        is_named = _f.entity_key.in_([entities.key_of(self.scope, urn) for urn in whole])
        if self.entity and not is_whole:
            conditions.append(_f.entity.icontains(self.entity, autoescape=True) | is_named)
        elif whole:
            conditions.append(is_named)
        for column, names in ((_f.owners, self.owners), (_f.domain, self.domains)):
            if names:
                conditions.append(or_(*(column.icontains(_in_list(each), autoescape=True) for each in names)))
        if self.opened_before is not None:
            conditions.append(_f.since <= self.opened_before)
        exact = ((_f.pipeline, self.pipeline), (_f.rule, self.rule), (_f.cohort, self.cohort))
        return conditions + [column == value for column, value in exact if value is not None]


def _in_list(name: str) -> str:
    """How a URN, or the end of one, is spelt in a JSON list."""
    quoted = orjson.dumps(storable(name)).decode()
    return quoted if name.startswith("urn:li:") else f":{quoted[1:]}"


def page(tx: Transaction, search: Search, *, most: int | None = None, skip: int = 0) -> list[FindingRecord]:
    """Oldest first."""
    chosen = select(_f.id).where(*search.conditions()).order_by(_f.since, _f.id).limit(most).offset(skip)
    query = select(_f.record).where(_f.id.in_(chosen)).order_by(_f.since, _f.id)
    return [FindingRecord.load(record) for record in tx.execute(query).scalars()]


def page_and_count(
    tx: Transaction, search: Search, *, most: int, skip: int
) -> tuple[list[FindingRecord], dict[tuple[str, FindingStatus], int]]:
    """A search by text reads every row, so it gives both in one pass."""
    if not (search.entity or search.owners or search.domains):
        return page(tx, search, most=most, skip=skip), count(tx, search)
    found = select(_f.id, _f.pipeline, _f.status, _f.since).where(*search.conditions()).cte()
    first = select(found.c.id).order_by(found.c.since, found.c.id).limit(most).offset(skip).subquery()
    counts = select(found.c.pipeline, found.c.status, func.count()).group_by(found.c.status, found.c.pipeline)
    rows = tx.execute(union_all(counts, select(first.c.id, literal(""), literal(0)))).all()
    shown = [key for key, status, _ in rows if not status]
    records = page(tx, Search(scope=search.scope, ids=shown)) if shown else []
    return records, {(name, status): n for name, status, n in rows if status}


def ids_of(tx: Transaction, search: Search) -> list[str]:
    """Oldest first."""
    return list(tx.execute(select(_f.id).where(*search.conditions()).order_by(_f.since, _f.id)).scalars())


def count(tx: Transaction, search: Search) -> dict[tuple[str, FindingStatus], int]:
    """By pipeline and status."""
    query = select(_f.pipeline, _f.status, func.count()).where(*search.conditions())
    return {(name, status): n for name, status, n in tx.execute(query.group_by(_f.status, _f.pipeline))}


def status_of(tx: Transaction, finding_id: str) -> str | None:
    return tx.execute(select(_f.status).where(_f.id == finding_id)).scalar()


def waive(tx: Transaction, search: Search, *, reason: str, until: float, who: str) -> int:
    waiver = Waiver(reason=storable(reason), until=until, by=who)

    def apply(record: FindingRecord) -> None:
        record.personal_waiver = waiver
        record.waive(waiver, tx.now)

    note = f"until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M} UTC: {reason}"
    return audit.record(tx, who, "waive", _change(tx, search, apply), note)


def close(tx: Transaction, search: Search, *, who: str) -> int:
    """A worker tells of the closing, unless a rule's fresh verdict opens the finding again first."""
    closed = _change(tx, search, lambda record: record.close("fixed", tx.now, f"closed by {who}"))
    return audit.record(tx, who, "close", closed)


def _change(tx: Transaction, search: Search, apply: Callable[[FindingRecord], None]) -> list[str]:
    chosen = (*search.conditions(), _f.status != "closed")
    entities.touch(tx, set(tx.execute(select(_f.entity_key).where(*chosen)).scalars()))  # It locks them too.
    records = [FindingRecord.load(each) for each in tx.execute(select(_f.record).where(*chosen)).scalars()]
    for record in records:
        apply(record)
    save(tx, records)
    return [record.id for record in records]
