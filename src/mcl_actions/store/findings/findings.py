"""Keeps findings, finds them again, and takes what people do to them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import orjson
from sqlalchemy import bindparam, delete, exists, func, literal, or_, select, text, union_all, update

from mcl_actions.store import audit, follow_ups, ids, tables
from mcl_actions.store.findings import entities
from mcl_actions.store.findings.record import RELAPSE_WITHIN, FindingRecord, FindingStatus, Waiver
from mcl_actions.store.findings.rules import SCORED_STATES, Rule
from mcl_actions.store.ids import storable
from mcl_actions.store.sql import Transaction, among, lists, select_fields, unindexed
from mcl_actions.store.tables import dependencies, findings, fleeting_findings, latest_results

_RESULTS_REMEMBERED = 400 * 86400.0
_FLEETING_REMEMBERED = 7 * 86400.0

_finding = findings.c


class StoredFinding(NamedTuple):
    record: bytes
    is_settled: bool
    """Closed, with nothing left to do."""
    awaits_verdict: bool
    """A step has come due, and runs only after a fresh verdict."""


_OF_ENTITIES = select_fields(StoredFinding, findings).add_columns(_finding.entity_key)
_OF_ENTITIES = _OF_ENTITIES.where(among(_finding.entity_key, name="keys"))
_BY_ID = select(_finding.id, _finding.record).where(among(_finding.id, name="ids"))


def of_entities(tx: Transaction, keys: Collection[int]) -> dict[int, list[StoredFinding]]:
    found = defaultdict(list)
    for *fields, key in tx.run(_OF_ENTITIES, {"keys": keys}):
        found[key].append(StoredFinding(*fields))
    return found


def by_id(tx: Transaction, finding_ids: Collection[str]) -> dict[str, FindingRecord]:
    return {key: FindingRecord.load(record) for key, record in tx.run(_BY_ID, {"ids": finding_ids})}


def save(tx: Transaction, records: Sequence[FindingRecord], due_at: float) -> None:
    """They are reconciled at `due_at`."""
    rows = [
        {
            "id": record.id,
            "scope": record.scope,
            "pipeline": record.pipeline,
            "rule": record.rule,
            "entity": record.entity,
            "entity_key": entities.key_of(record.scope, record.entity),
            "status": record.status,
            "since": record.since,
            "severity": record.severity,
            "closing_at": record.closing_at,
            "owners": orjson.dumps(record.owners).decode(),
            "domain": orjson.dumps(record.domain).decode(),
            "record": record.dump(),
            "due_at": due_at,
            "review_at": None,
            "awaits_verdict": False,
            "is_settled": False,
        }
        for record in sorted(records, key=lambda record: record.id)
    ]
    tx.upsert(findings, rows)


def rename(tx: Transaction, rule: Rule, name: str) -> None:
    own = (_finding.scope == rule.scope, _finding.rule == rule.number)
    entities.touch(tx, set(tx.column(select(_finding.entity_key).where(*own))))
    records = map(FindingRecord.load, tx.column(select(_finding.record).where(*own)))
    rows = [
        {"of": each.id, "pipeline": name, "record": msgspec.structs.replace(each, pipeline=name).dump()}
        for each in records
    ]
    tx.run(update(findings).where(_finding.id == bindparam("of")), *rows)


def forget(tx: Transaction, finding_ids: Collection[str]) -> None:
    if finding_ids:
        follow_ups.forget(tx, finding_ids)
        tx.execute(delete(findings).where(among(_finding.id, finding_ids)))


def forget_fleeting(tx: Transaction, finding_ids: Collection[str]) -> None:
    """For those that were mended while pending. Someone may have one's page open, or its link."""
    if finding_ids:
        rows = tx.execute(select(_finding.id, _finding.entity).where(among(_finding.id, finding_ids)))
        until = tx.now + _FLEETING_REMEMBERED
        tx.upsert(fleeting_findings, [{"id": key, "entity": entity, "until": until} for key, entity in rows])
        forget(tx, finding_ids)


def entity_of_fleeting(tx: Transaction, finding_id: str) -> str | None:
    query = select(fleeting_findings.c.entity).where(fleeting_findings.c.id == storable(finding_id))
    return tx.execute(query).scalar()


def prune(tx: Transaction, cutoff: float, most: int) -> None:
    is_old = _finding.closing_at < min(cutoff, tx.now - RELAPSE_WITHIN)
    execution = tables.executions.c
    awaits_a_retry = exists().where(execution.finding == _finding.id, unindexed(execution.status) == "failed")
    old = select(_finding.id).where(text("is_settled"), is_old, ~awaits_a_retry).limit(most)
    forget(tx, tx.column(old.with_for_update(skip_locked=True)))


def abandon(tx: Transaction, scope: str) -> None:
    """Forget all that a dry run has judged."""
    judged = select(tables.entities.c.key).where(tables.entities.c.scope == scope)
    tx.execute(delete(dependencies).where(dependencies.c.entity.in_(judged)))
    forget(tx, tx.column(select(_finding.id).where(_finding.scope == scope)))
    for table in (tables.entities, tables.rules):
        tx.execute(delete(table).where(table.c.scope == scope))


def is_latest_result(tx: Transaction, stream: str, subject: str, time: float) -> bool:
    """Notes it, if so. Connectors send a week of results in any order."""
    key = stream + ids.digest_of(subject).hex()
    until = time + _RESULTS_REMEMBERED
    tx.lock([ids.number_of(key)])
    known = tx.execute(select(latest_results.c.until).where(latest_results.c.key == key)).scalar()
    if known is not None and known > until:
        return False
    tx.upsert(latest_results, [{"key": key, "owner": stream, "until": until}])
    return True


class Scored(NamedTuple):
    """The findings that the score counts, or that it counts for one group."""

    field: str | None = None
    group: str | None = None
    """The empty text for the entities without a value."""

    def conditions(self, scope: str) -> list[Any]:
        entity = tables.entities.c
        rule = tables.rules.c
        scored_rules = select(rule.number).where(rule.scope == scope, rule.state.in_(SCORED_STATES))
        is_failing = func.substr(entity.verdicts, _finding.rule + 1, 1) == entities.Mark.FAILING.value
        counted = exists().where(entity.key == _finding.entity_key, is_failing)
        if self.field == "severity" and self.group:
            scored_rules = scored_rules.where(rule.severity == self.group)
        elif self.field and self.group is not None:
            counted = counted.where(lists(entity[self.field], self.group))
        return [_finding.rule.in_(scored_rules), counted]


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    scope: str = ids.LIVE
    ids: Collection[str] = ()
    statuses: Collection[str] = ()
    severities: Collection[str] = ()
    pipeline: str | None = None
    entity: str | None = None
    """A URN, or any part of one, in any letter case."""
    or_entities: Collection[str] = ()
    """Whole URNs, which count beside what `entity` finds."""
    owners: Collection[str] = ()
    """Any of these, each a URN or what follows its type. The empty text finds those that have none."""
    domains: Collection[str] = ()
    opened_before: float | None = None
    rule: int | None = None
    scored: Scored | None = None

    @property
    def is_by_text(self) -> bool:
        return bool(self.entity or self.owners or self.domains or self.scored)

    def conditions(self) -> list[Any]:
        # SQLite would take the index by scope, and then fetch every row, in no order, to test it.
        has_a_better_way = self.ids or self.or_entities or (self.is_by_text and not self.pipeline)
        conditions: list[Any] = [unindexed(_finding.scope, has_a_better_way) == self.scope]
        if self.ids:
            conditions.append(_finding.id.in_([storable(each) for each in self.ids]))
        if self.statuses:
            conditions.append(_finding.status.in_(self.statuses))
        if self.severities:
            conditions.append(_finding.severity.in_(self.severities))
        if self.pipeline is not None:
            conditions.append(_finding.pipeline == self.pipeline)
        if self.rule is not None:
            conditions.append(_finding.rule == self.rule)
        if self.opened_before is not None:
            conditions.append(_finding.since <= self.opened_before)
        if self.entity or self.or_entities:
            conditions.append(self._on_entity())
        for column, names in ((_finding.owners, self.owners), (_finding.domain, self.domains)):
            if names:
                conditions.append(or_(*(_names(column, each) for each in names)))
        if self.scored:
            conditions += self.scored.conditions(self.scope)
        return conditions

    def _on_entity(self) -> Any:
        words = self.entity or ""
        is_whole = words.startswith("urn:li:") and words.endswith(")")
        urns = [*self.or_entities, words] if is_whole else self.or_entities
        is_named = _finding.entity_key.in_([entities.key_of(self.scope, urn) for urn in urns])
        if is_whole or not words:
            return is_named
        return _finding.entity.icontains(words, autoescape=True) | is_named


def _names(column: Any, name: str) -> Any:
    """Two URNs that differ in letter case are two people. What someone typed may be in either."""
    if not name or name.startswith("urn:li:"):
        return lists(column, name)
    end_of_a_urn = orjson.dumps(storable(f":{name}")).decode().removeprefix('"')
    return column.icontains(end_of_a_urn, autoescape=True)


def _in_order(row: Any) -> tuple[Any, ...]:
    """The worst first, which is the order of the alphabet, and then the oldest."""
    return row.severity, row.since, row.id


def page(tx: Transaction, search: Search, *, most: int | None = None, skip: int = 0) -> list[FindingRecord]:
    chosen = (
        select(_finding.id)
        .where(*search.conditions())
        .order_by(*_in_order(_finding))
        .limit(most)
        .offset(skip)
    )
    query = select(_finding.record).where(_finding.id.in_(chosen)).order_by(*_in_order(_finding))
    return [FindingRecord.load(record) for record in tx.execute(query).scalars()]


def page_and_count(
    tx: Transaction, search: Search, *, most: int, skip: int
) -> tuple[list[FindingRecord], dict[tuple[str, FindingStatus], int]]:
    """A search by text reads every row, so it gives both in one pass."""
    if not search.is_by_text:
        return page(tx, search, most=most, skip=skip), count(tx, search)
    found = (
        select(_finding.id, _finding.pipeline, _finding.status, _finding.severity, _finding.since)
        .where(*search.conditions())
        .cte()
    )
    first = select(found.c.id).order_by(*_in_order(found.c)).limit(most).offset(skip).subquery()
    counts = select(found.c.pipeline, found.c.status, func.count()).group_by(found.c.status, found.c.pipeline)
    # The page's ids are the rows without a status.
    rows = tx.execute(union_all(counts, select(first.c.id, literal(""), literal(0)))).all()
    shown = [key for key, status, _ in rows if not status]
    records = page(tx, Search(scope=search.scope, ids=shown)) if shown else []
    return records, {(name, status): n for name, status, n in rows if status}


def ids_of(tx: Transaction, search: Search) -> list[str]:
    return list(
        tx.execute(select(_finding.id).where(*search.conditions()).order_by(*_in_order(_finding))).scalars()
    )


def count(tx: Transaction, search: Search) -> dict[tuple[str, FindingStatus], int]:
    """By pipeline and status."""
    query = select(_finding.pipeline, _finding.status, func.count()).where(*search.conditions())
    return {
        (name, status): n
        for name, status, n in tx.execute(query.group_by(_finding.status, _finding.pipeline))
    }


def waive(tx: Transaction, search: Search, *, reason: str, until: float, who: str) -> list[FindingRecord]:
    """It replaces a person's earlier one. One in the rule's file stays in force if it lasts longer."""
    waiver = Waiver(reason=storable(reason), until=until, by=who)
    records = _lock_unclosed(tx, search)
    for record in records:
        record.personal_waiver = waiver
        record.apply_waivers(tx.now)
    return _changed(tx, records, who, "waive", f"through {waiver.last_day}: {reason}")


def unwaive(tx: Transaction, search: Search, *, who: str, reason: str = "") -> list[FindingRecord]:
    """Only what a person has waived. The rule's file may still waive some of them."""
    waived = _lock_unclosed(tx, replace(search, statuses=["waived"]))
    records = [each for each in waived if each.personal_waiver and each.personal_waiver.until > tx.now]
    for record in records:
        record.unwaive(who, tx.now)
    return _changed(tx, records, who, "unwaive", reason)


def close(tx: Transaction, search: Search, *, who: str) -> list[FindingRecord]:
    """A worker tells of the closing, unless a rule's fresh verdict opens the finding again first."""
    records = _lock_unclosed(tx, search)
    for record in records:
        record.close("fixed", tx.now, "closed by hand", who)
    return _changed(tx, records, who, "close")


def _lock_unclosed(tx: Transaction, search: Search) -> list[FindingRecord]:
    chosen = (*search.conditions(), _finding.status != "closed")
    entities.touch(tx, set(tx.column(select(_finding.entity_key).where(*chosen))))  # It locks them too.
    return [FindingRecord.load(each) for each in tx.column(select(_finding.record).where(*chosen))]


def _changed(
    tx: Transaction, records: list[FindingRecord], who: str, operation: str, note: str = ""
) -> list[FindingRecord]:
    save(tx, records, tx.now)
    audit.record_each(tx, who, operation, [audit.Act(it.id, note, it.entity, it.pipeline) for it in records])
    return records
