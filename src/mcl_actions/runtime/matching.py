"""Matches a batch of events, and gathers all that they leave to be stored in one transaction."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcl_actions.actions.writes.watching import observe
from mcl_actions.datahub.ledger import Observation
from mcl_actions.delivery.failures import reason_of
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.source import Receipt
from mcl_actions.findings.watching import Watcher
from mcl_actions.pipelines.pipeline import Candidate
from mcl_actions.runtime import undecodable
from mcl_actions.runtime.program import Program
from mcl_actions.store import admission, ids, positions
from mcl_actions.store.findings.entities import Changed
from mcl_actions.store.ledger import record_observations
from mcl_actions.store.renaming import PipelineNames
from mcl_actions.store.states import ExecutionKind
from mcl_actions.store.transitions import Transitions

log = logging.getLogger(__name__)


class Matched(NamedTuple):
    candidate: Candidate
    execution: admission.NewExecution


@dataclass(slots=True)
class IntakeBatch:
    program: Program
    scope: str
    dry_run: bool
    changed: Changed
    names: PipelineNames
    matched: list[Matched] = field(default_factory=list)
    undecoded: list[admission.NewExecution] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    source: str = ""
    positions: Mapping[str, str] = field(default_factory=dict)
    """How far the source has got with this batch."""
    size: int = 0
    """Of its events, in bytes."""

    @property
    def executions(self) -> list[admission.NewExecution]:
        return [*(each.execution for each in self.matched), *self.undecoded]

    @property
    def lanes(self) -> list[int]:
        return [execution.row["lane"] for execution in self.executions]

    @property
    def is_empty(self) -> bool:
        return not (
            self.matched or self.undecoded or self.observations or self.positions or self.changed.urns
        )

    def take(self, event: Event | Undecodable, receipt: Callable[[], Receipt]) -> None:
        """Whatever goes wrong with it, it is kept and the stream goes on."""
        if isinstance(event, Event):
            try:
                self.match(event, receipt)
                return
            except Exception as error:
                event = Undecodable(reason_of(error))
        kept = receipt()
        log.error("a message at %s cannot be decoded, and is kept: %s", kept.place, event)
        self.undecoded.append(undecodable.keep(kept, event, self.scope, self.dry_run))
        self.size += len(kept.raw)

    def match(self, event: Event, receipt: Callable[[], Receipt]) -> None:
        program = self.program
        changes, candidates = program.router.route(event)
        if candidates:
            received = receipt()
            body = program.stored_form(event, received.place)
            stored = admission.event_row(self._key_of(event, received), body)
            # Here, changes that cannot be encoded fail one event. In the transaction they would fail all.
            self.matched += [
                Matched(each, self._execution(each, event, stored, len(body))) for each in candidates
            ]
            self.size += len(body)
        if isinstance(program.router, Watcher):
            program.router.note(event, self.changed)
        if program.watched and changes and not self.dry_run:
            self.observations += observe(event, changes)

    def _key_of(self, event: Event, receipt: Receipt) -> str:
        form = self.program.form_name
        # Scopes share an event's one stored copy, unless one of them will erase it.
        copy = form + (self.scope if event.holds_secrets else "")
        if event.result_id and not form:  # Connectors send old results again and again.
            return ids.event_key(event.result_time_ms or 0, copy + event.result_id)
        return ids.event_key(event.time_ms, copy + receipt.fingerprint)

    def _execution(
        self, candidate: Candidate, event: Event, stored: dict[str, Any], size: int
    ) -> admission.NewExecution:
        pipeline = candidate.pipeline
        row = admission.execution_row(
            ExecutionKind.SIGNAL if pipeline.tracking else ExecutionKind.EVENT,
            scope=self.scope,
            pipeline=pipeline.name,
            original_name=self.names.original_of(pipeline.name),
            revision=pipeline.revision,
            dry_run=self.dry_run or pipeline.mode == "dry_run",
            key=stored["key"],
            lane=pipeline.lane_of(candidate.entity),
            steps=len(pipeline.steps),
            changes=admission.encode_changes(candidate.changes),
            entity=candidate.entity,
        )
        row["size"] += size
        row["secret"] = event.holds_secrets
        row["actor"] = event.provenance.actor or ""
        may_be_resent = bool(event.result_id) and not _only_closes(candidate)
        return admission.NewExecution(row, stored, pipeline.wait, may_be_resent=may_be_resent)

    def store(self, moves: Transitions) -> None:
        record_observations(moves.tx, self.observations)
        positions.save(moves.tx, self.source, self.positions)
        self.changed.store(moves.tx)
        admission.admit(moves, self.executions)


def _only_closes(candidate: Candidate) -> bool:
    """Passing results are the many, and a finding ignores one that is older than its failure."""
    tracking = candidate.pipeline.tracking
    closing = tracking.until.kinds if tracking and tracking.until else ()
    return all(change.kind in closing for change in candidate.changes)
