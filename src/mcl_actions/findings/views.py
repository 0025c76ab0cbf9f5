"""A finding as the command line and the console show it."""

from dataclasses import dataclass
from typing import Any

from mcl_actions.actions.messages.finding_wording import failure_in_words
from mcl_actions.changes.change import Change
from mcl_actions.changes.wording import describe, short_name
from mcl_actions.durations import format_time
from mcl_actions.filters.entity import Entity, FailingCondition
from mcl_actions.store import audit, finding_threads
from mcl_actions.store.audit import AuditEntry
from mcl_actions.store.findings import finding_runs, findings
from mcl_actions.store.findings.findings import FindingRecord
from mcl_actions.store.history import ExecutionRecord
from mcl_actions.store.sql import Transaction

COLUMNS = (
    *("id", "pipeline", "status", "entity", "name", "url", "failing", "owners", "domain"),
    *("opened_at", "closed_at", "reason", "waived_until", "waived_by", "waiver_reason"),
)


def age_of(record: FindingRecord, now: float) -> str:
    """In its largest unit, such as `12d`."""
    seconds = max(0.0, (_closed_at(record) or now) - record.since)
    unit, length = next(
        each for each in (("d", 86400), ("h", 3600), ("m", 60), ("s", 0)) if seconds >= each[1]
    )
    return f"{seconds // (length or 1):.0f}{unit}"


def _closed_at(record: FindingRecord) -> float | None:
    return record.closed_at if record.status == "closed" else None


def problems_of(record: FindingRecord) -> list[str]:
    failing = [failure_in_words(FailingCondition(**each), short_name) for each in record.failing]
    return failing + [describe(Change.from_json(each)) for each in record.changes[:5]]


def as_json(record: FindingRecord, ui_url: str) -> dict[str, Any]:
    waiver = record.waiver
    return {
        **record.at_stage("opened").to_json(),
        "opened_at": format_time(record.opened_at),
        "closed_at": format_time(_closed_at(record)),
        "pipeline": record.pipeline,
        "dry_run": record.dry_run,
        "entity": Entity(record.entity, ui_url).to_json(),
        "changes": record.changes,
        "owners": record.owners,
        "domain": next(iter(record.domain), None),
        "waiver": waiver and {**waiver, "until": format_time(waiver["until"])},
    }


def as_row(record: FindingRecord, ui_url: str) -> list[str]:
    entity, waiver = Entity(record.entity, ui_url), record.waiver
    cells = (
        *(record.id, record.pipeline, record.status, entity.urn, entity.name, entity.url),
        *("\n".join(each) for each in (problems_of(record), record.owners, record.domain)),
        *(format_time(record.opened_at), format_time(_closed_at(record)), record.at_stage("opened").reason),
        *(
            (format_time(waiver["until"]), waiver["by"] or "the file", waiver["reason"])
            if waiver
            else ("", "", "")
        ),
    )
    return [cell or "" for cell in cells]


@dataclass(frozen=True, slots=True)
class FindingDetail:
    record: FindingRecord
    links: list[dict[str, Any]]
    """Its threads and tickets, each with `action`, `name` and `url`."""
    executions: list[ExecutionRecord]
    audit_log: list[AuditEntry]

    def to_json(self, ui_url: str) -> dict[str, Any]:
        return as_json(self.record, ui_url) | {
            "timeline": [{**each, "at": format_time(each["at"])} for each in self.record.timeline],
            "links": self.links,
            "executions": [{"id": each.id, "status": each.status} for each in self.executions],
            "audit_log": [{**each._asdict(), "at": format_time(each.at)} for each in self.audit_log],
        }


def detail(tx: Transaction, finding_id: str) -> FindingDetail | None:
    records = findings.page(tx, findings.Search(ids=[finding_id]))
    if not records:
        return None
    told = {
        (each.thread, each.channel): each
        for each in finding_threads.of_findings(tx, [finding_id])[0]
        if each.result
    }
    links = [
        {
            "action": each.step.rpartition(" ")[0],
            "name": each.result.get("key") or each.channel,
            "url": each.result.get("url"),
        }
        for each in told.values()
    ]
    return FindingDetail(
        records[0], links, finding_runs.executions_of(tx, finding_id), audit.entries_on(tx, finding_id)
    )
