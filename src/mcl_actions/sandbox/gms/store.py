"""The aspects that the stand-in DataHub holds, and the change logs that writing them gives."""

import json
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from mcl_actions.datahub.metadata_model import is_timeseries
from mcl_actions.sandbox.gms import rules
from mcl_actions.sandbox.gms.change_log import ChangeLog, generic_aspect
from mcl_actions.sandbox.gms.graph import Graph, without_references
from mcl_actions.sandbox.gms.model import (
    LINEAGE,
    SYSTEM_ACTOR,
    Conflict,
    Invalid,
    Json,
    Rejection,
    Unparsable,
    entity_type,
    key_aspect,
    key_of,
)
from mcl_actions.sandbox.gms.patches import TEMPLATES, is_generic, patched
from mcl_actions.sandbox.gms.proposal import Proposal
from mcl_actions.sandbox.gms.timeseries import TimeSeries

_NO_RUN = "no-run-id-provided"


@dataclass(frozen=True, slots=True)
class Row:
    value: Json
    system: Json
    created: Json

    @property
    def version(self) -> str:
        return str(self.system.get("version", 1))


class Store:
    """Safe to use from any thread. A stored value is never changed in place."""

    def __init__(self, log: ChangeLog) -> None:
        self.clock = time.time
        self.templates = set(TEMPLATES)
        self.cdc = False
        """Whether deletions are logged as in CDC mode, which reports each database row that went."""
        self._log = log
        self._lock = threading.RLock()
        self._entities: dict[str, dict[str, Row]] = {}
        self._graph = Graph()
        self.series = TimeSeries()

    def urns(self) -> list[str]:
        with self._lock:
            return sorted(self._entities)

    def rows(self, urn: str) -> dict[str, Row]:
        with self._lock:
            return dict(self._entities.get(urn, {}))

    def value(self, urn: str, aspect: str) -> Json | None:
        row = self.rows(urn).get(aspect)
        return row.value if row else None

    def related(
        self, urn: str, direction: str, types: list[str], *, with_removed: bool = False
    ) -> list[tuple[str, str]]:
        """An edge is hidden while either of its ends is soft-deleted."""
        with self._lock:
            edges = self._graph.related(urn, direction, types)
            return [edge for edge in edges if with_removed or not any(map(self.is_removed, (urn, edge[1])))]

    def is_removed(self, urn: str) -> bool:
        return bool((self.value(urn, "status") or {}).get("removed"))

    def write(
        self, proposals: Iterable[Proposal], actor: str, *, queued: bool = False, checked: bool = True
    ) -> None:
        """One transaction: a rejection leaves nothing written."""
        stamp = self._stamp(actor)
        created = stamp | {"actor": SYSTEM_ACTOR} if queued else stamp
        with self._lock:
            staged: dict[tuple[str, str], Row] = {}
            changes = [self._stage(proposal, staged, stamp, created, checked) for proposal in proposals]
            for urn in dict.fromkeys(change["entityUrn"] for change in changes if change):
                if urn not in self._entities and (urn, key_aspect(urn)) not in staged:
                    key = Proposal(urn, key_aspect(urn), key_of(urn))
                    changes.append(self._stage(key, staged, stamp, created, checked))
            for (urn, aspect), row in staged.items():
                self._graph.update(urn, aspect, self.value(urn, aspect), row.value)
                self._entities.setdefault(urn, {})[aspect] = row
            for change in filter(None, changes):
                self._log.changed(change)
            for (urn, aspect), row in staged.items():
                for asset in row.value.get("entities", ()) if aspect == "incidentInfo" else ():
                    summary = _summary_with(self.value(asset, "incidentsSummary"), urn, row.value)
                    self.write([Proposal(asset, "incidentsSummary", summary)], SYSTEM_ACTOR, checked=False)

    def queue(self, proposals: Iterable[Proposal], actor: str) -> list[Rejection]:
        """Asynchronous writes: each stands alone, and one that fails goes to the failed-proposal topic."""
        rejections = []
        for proposal in proposals:
            try:
                self.write([proposal], actor, queued=True)
            except Rejection as rejection:
                self._log.failed(proposal, rejection)
                rejections.append(rejection)
        return rejections

    def delete(self, urn: str, actor: str) -> int:
        """A hard delete, which outside CDC mode logs the key alone. Returns how many aspects went."""
        with self._lock:
            rows = self._entities.pop(urn, {})
            self.series.forget(urn)
            for aspect, row in rows.items():
                self._graph.update(urn, aspect, row.value, None)
                if self.cdc and aspect != key_aspect(urn):
                    self._log_deletion(urn, aspect, row, actor)
            if key := rows.get(key_aspect(urn)):
                self._log_deletion(urn, key_aspect(urn), key, actor)
            return len(rows)

    def delete_aspect(self, urn: str, aspect: str) -> None:
        with self._lock:
            if row := self._entities.get(urn, {}).pop(aspect, None):
                self._graph.update(urn, aspect, row.value, None)
                self._log_deletion(urn, aspect, row, SYSTEM_ACTOR)

    def _log_deletion(self, urn: str, aspect: str, row: Row, actor: str) -> None:
        if self.cdc:
            # The row that went stands as the new value, with the stamp of its last write.
            self._log.changed(_change("DELETE", urn, aspect, None, row, row.created))
        else:
            self._log.changed(_change("DELETE", urn, aspect, row, None, self._stamp(actor)))

    def delete_references(self, gone: str) -> None:
        with self._lock:
            for urn, aspect, row in self._all_rows():
                if row.value == {"container": gone}:
                    self.delete_aspect(urn, aspect)
                elif (cleaned := without_references(row.value, gone)) != row.value:
                    self.write([Proposal(urn, aspect, cleaned)], SYSTEM_ACTOR, checked=False)

    def replay(self, change_type: str, only: str | None, marks: Json) -> None:
        """Log stored aspects again with no previous value, as maintenance jobs do."""
        with self._lock:
            for urn, aspect, row in self._all_rows():
                if only in (None, aspect):
                    marked = replace(row, system=row.system | marks)
                    self._log.changed(
                        _change(change_type, urn, aspect, None, marked, self._stamp(SYSTEM_ACTOR))
                    )

    def forget_versions(self) -> None:
        """Leave every aspect as one that was last written before 0.14."""
        with self._lock:
            for urn, aspect, row in self._all_rows():
                system = {name: value for name, value in row.system.items() if name != "version"}
                self._entities[urn][aspect] = replace(row, system=system)

    def _all_rows(self) -> list[tuple[str, str, Row]]:
        return [(urn, aspect, row) for urn, rows in self._entities.items() for aspect, row in rows.items()]

    def _stamp(self, actor: str) -> Json:
        return {"time": int(self.clock() * 1000), "actor": actor}

    def _stage(
        self,
        proposal: Proposal,
        staged: dict[tuple[str, str], Row],
        stamp: Json,
        created: Json,
        checked: bool,
    ) -> Json | None:
        """Put the proposal's row in `staged`, and return its change log if it has one."""
        urn, aspect = proposal.urn, proposal.aspect
        if is_timeseries(aspect) and proposal.change_type != "UPSERT":
            raise Invalid(f"{proposal.change_type} is not supported for the timeseries aspect {aspect}")
        if proposal.change_type == "PATCH" and is_generic(proposal.value):
            proposal = replace(proposal, system={}, headers={})
        old = staged.get((urn, aspect)) or self._entities.get(urn, {}).get(aspect)
        if proposal.change_type == "DELETE" or not _admit(proposal, old, urn in self._entities):
            return None
        value = self._new_value(proposal, old.value if old else None, created, checked)
        unchanged = old is not None and old.value == value
        system = {"lastObserved": stamp["time"], "runId": _NO_RUN, "lastRunId": _NO_RUN} | proposal.system
        system |= {
            "version": str(int(old.version) + (not unchanged) if old else 1),
            "aspectCreated": old.system["aspectCreated"] if old else stamp,
            "aspectModified": old.system["aspectModified"] if old and unchanged else stamp,
        }
        new = Row(value, system, created)
        if is_timeseries(aspect):
            self.series.add(urn, aspect, value)
        elif not unchanged:
            # An update keeps the properties of the row's first write.
            properties = (old.system if old else system).get("properties", {})
            staged[urn, aspect] = replace(new, system=system | {"properties": properties})
        silent = unchanged or system.get("properties", {}).get("isNoOp") == "true"
        if silent and aspect not in LINEAGE:
            return None
        change = _change("RESTATE" if silent else "UPSERT", urn, aspect, old, new, created)
        return change | {"headers": proposal.headers or None}

    def _new_value(self, proposal: Proposal, before: Json | None, stamp: Json, checked: bool) -> Json:
        try:
            value = json.loads(generic_aspect(proposal.value)["value"])
        except UnicodeEncodeError as error:
            raise Unparsable(f"{proposal.aspect} holds text that is not Unicode") from error
        if proposal.change_type == "PATCH":
            value = patched(proposal.aspect, before, value, self.templates, stamp | {"actor": SYSTEM_ACTOR})
        if checked:
            if proposal.aspect == "deprecation" and "replacement" in value and self._log.layout < "1":
                raise Invalid("ERROR :: /replacement :: unrecognized field found but not allowed")
            rules.check(proposal.urn, proposal.aspect, value, before, self.value)
        return rules.as_stored(proposal.aspect, value)


def _admit(proposal: Proposal, old: Row | None, entity_exists: bool) -> bool:
    """Check the proposal's conditions. False means that it is dropped in silence."""
    headers = {name.lower(): value for name, value in proposal.headers.items()}
    if {"CREATE": old is not None, "CREATE_ENTITY": entity_exists}.get(proposal.change_type):
        if headers.get("if-none-match") == "*":
            return False
        raise Invalid(f"Cannot perform {proposal.change_type} since {proposal.aspect} already exists")
    actual = old.version if old else "-1"
    if (expected := headers.get("if-version-match", actual)) != actual:
        raise Conflict(f"Expected version {expected}, actual version {actual}")
    for header, wanted in (("if-modified-since", True), ("if-unmodified-since", False)):
        if old and header in headers:
            modified = old.created["time"] > datetime.fromisoformat(headers[header]).timestamp() * 1000
            if modified != wanted:
                raise Conflict(f"Item last modified {old.created['time']} fails {header} {headers[header]}")
    return True


def _change(change_type: str, urn: str, aspect: str, old: Row | None, new: Row | None, created: Json) -> Json:
    return {
        "auditHeader": None,
        "entityType": entity_type(urn),
        "entityUrn": urn,
        "entityKeyAspect": None,
        "changeType": change_type,
        "aspectName": aspect,
        "aspect": generic_aspect(new.value) if new else None,
        "systemMetadata": new.system if new else None,
        "headers": None,
        "previousAspectValue": generic_aspect(old.value) if old else None,
        "previousSystemMetadata": old.system if old else None,
        "created": created,
    }


def _summary_with(summary: Json | None, urn: str, incident: Json) -> Json:
    """The `incidentsSummary` that DataHub itself keeps on each entity that has incidents."""
    status = incident.get("status", {})
    details = {
        "urn": urn,
        "type": incident.get("customType", incident.get("type")),
        "createdAt": incident.get("created", {}).get("time"),
        "priority": incident.get("priority"),
    }
    is_resolved = status.get("state") == "RESOLVED"
    if is_resolved:
        details["resolvedAt"] = status.get("lastUpdated", {}).get("time")
    active, resolved = (
        [each for each in (summary or {}).get(key, ()) if each["urn"] != urn]
        for key in ("activeIncidentDetails", "resolvedIncidentDetails")
    )
    (resolved if is_resolved else active).append({key: it for key, it in details.items() if it is not None})
    return {"activeIncidentDetails": active, "resolvedIncidentDetails": resolved}
