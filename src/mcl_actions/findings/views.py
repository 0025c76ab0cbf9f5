"""A finding as the command line and the console show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from mcl_actions.actions.messages.display_names import DisplayNames
from mcl_actions.actions.messages.finding_wording import failure_in_words
from mcl_actions.changes.change import Change
from mcl_actions.changes.wording import Namer, describe, short_name
from mcl_actions.durations import format_time
from mcl_actions.filters.entity import Entity, Finding
from mcl_actions.store import audit, follow_ups, history, ids, threads
from mcl_actions.store.audit import AuditEntry
from mcl_actions.store.findings import findings, rules
from mcl_actions.store.findings.record import FindingRecord
from mcl_actions.store.findings.rules import Rule
from mcl_actions.store.history import ExecutionRecord
from mcl_actions.store.sql import Transaction
from mcl_actions.store.work import Stage

COLUMNS = (
    *("id", "pipeline", "status", "entity", "name", "url", "failing", "owners", "domain"),
    *("opened_at", "closed_at", "reason", "waived_until", "waived_by", "waiver_reason", "severity"),
    *("rule_state", "owner_urns", "domain_urn"),
)


def at_stage(record: FindingRecord, stage: Stage) -> Finding:
    """As templates and actions see it."""
    return Finding(
        id=record.id,
        status=record.status,
        stage=stage,
        failing=tuple(record.failing),
        opened_at=datetime.fromtimestamp(record.since, UTC),
        reason=record.reason if record.status == "closed" else None,
        severity=record.severity,
    )


def age_of(record: FindingRecord, now: float) -> str:
    """In its largest unit, such as `12d`."""
    seconds = max(0.0, (_closed_at(record) or now) - record.since)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{int(seconds)}s"


def _closed_at(record: FindingRecord) -> float | None:
    return record.closed_at if record.status == "closed" else None


def problems_of(record: FindingRecord, name: Namer = short_name) -> list[str]:
    failing = [failure_in_words(each, name) for each in record.failing]
    return failing + [describe(Change.from_json(each), name) for each in record.changes[:5]]


def marks_of(known: Sequence[Rule]) -> dict[int, str]:
    """By number, what must be said beside the findings of each rule that is not simply in force."""
    in_dry_run = {rule.pipeline for rule in known if rule.dry_run and rule.state == "active"}
    found = {}
    for rule in known:
        if rule.dry_run:
            found[rule.number] = "dry run"
        elif rule.state == "paused":
            found[rule.number] = "from before the dry run" if rule.pipeline in in_dry_run else "rule disabled"
        elif rule.state != "active":
            found[rule.number] = f"rule {rule.state}"
    return found


def marks(tx: Transaction) -> dict[int, str]:
    return marks_of(rules.load(tx, ids.LIVE))


def as_json(record: FindingRecord, ui_url: str) -> dict[str, Any]:
    waiver = record.waiver
    return {
        **at_stage(record, "opened").to_json(),
        "opened_at": format_time(record.opened_at),
        "closed_at": format_time(_closed_at(record)),
        "pipeline": record.pipeline,
        "dry_run": record.dry_run,
        "entity": Entity(record.entity, ui_url).to_json(),
        "changes": record.changes,
        "owners": record.owners,
        "domain": next(iter(record.domain), None),
        "waiver": waiver and {"reason": waiver.reason, "until": format_time(waiver.until), "by": waiver.by},
    }


def as_row(record: FindingRecord, name: DisplayNames, *, ui_url: str, marks: Mapping[int, str]) -> list[str]:
    entity = Entity(record.entity, ui_url)
    waiver = record.waiver
    cells = {
        "id": record.id,
        "pipeline": record.pipeline,
        "status": record.status,
        "severity": record.severity,
        "entity": entity.urn,
        "name": name(entity.urn),
        "url": entity.url,
        "failing": "\n".join(problems_of(record, name)),
        "owners": "\n".join(map(name, record.owners)),
        "domain": "\n".join(map(name, record.domain)),
        "owner_urns": "\n".join(record.owners),
        "domain_urn": "\n".join(record.domain),
        "rule_state": marks.get(record.rule),
        "opened_at": format_time(record.opened_at),
        "closed_at": format_time(_closed_at(record)),
        "reason": record.reason if record.status == "closed" else None,
    }
    if waiver:
        cells["waived_until"] = format_time(waiver.until - 1)  # Its last moment, so on its last day.
        cells["waived_by"] = name.in_text(waiver.by or "the file")
        cells["waiver_reason"] = waiver.reason
    return [cells.get(column) or "" for column in COLUMNS]


@dataclass(frozen=True, slots=True)
class FindingDetail:
    record: FindingRecord
    links: list[dict[str, Any]]
    """Its threads and tickets, each with `action`, `name` and `url`."""
    executions: list[ExecutionRecord]
    audit_log: list[AuditEntry]

    def to_json(self, ui_url: str) -> dict[str, Any]:
        return as_json(self.record, ui_url) | {
            "timeline": [
                {"at": format_time(each.at), "status": each.status, "note": each.note, "by": each.by}
                for each in self.record.timeline
            ],
            "links": self.links,
            "executions": [{"id": each.id, "status": each.status} for each in self.executions],
            "audit_log": [each.to_json() for each in self.audit_log],
        }


def detail(tx: Transaction, finding_id: str) -> FindingDetail | None:
    records = findings.page(tx, findings.Search(ids=[finding_id]))
    if not records:
        return None
    executions = history.of_finding(tx, finding_id)
    return FindingDetail(records[0], _links(tx, finding_id), executions, audit.entries_on(tx, finding_id))


def _links(tx: Transaction, finding_id: str) -> list[dict[str, Any]]:
    told = follow_ups.load(tx, [finding_id])[finding_id]
    places = {
        place.thread_key: (step_key.rpartition(" ")[0], place)
        for step_key, follow_up in sorted(told.items())
        for place in follow_up.places
        if place.thread_key
    }
    results = threads.results(tx, places)
    return [
        {"action": action, "name": results[key].get("key") or place.channel, "url": results[key]["url"]}
        for key, (action, place) in places.items()
        if "url" in results.get(key, ())
    ]
