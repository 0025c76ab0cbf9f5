"""What an action plans from."""

from dataclasses import dataclass
from typing import Any

from mcl_actions.changes.change import Change
from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.ledger import Ledger
from mcl_actions.events.event import Provenance
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.match import Match


@dataclass(frozen=True, slots=True)
class Group:
    """Which share of a digest this is. `value` is None without `by`, and for events that lack the field."""

    by: str | None = None
    value: str | None = None


@dataclass(frozen=True, slots=True)
class Execution:
    """One pipeline firing: on one event, or on all the events of a digest."""

    id: str
    pipeline: str
    matches: tuple[Match, ...]
    catalogue: Catalogue
    ledger: Ledger
    digest: Group | None = None

    @property
    def entity(self) -> Entity:
        return self.matches[0].entity

    @property
    def event(self) -> Provenance:
        return self.matches[0].event

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(change for match in self.matches for change in match.changes)

    def to_json(self) -> dict[str, Any]:
        """A webhook's `data`, but for the effect's id."""
        if self.digest is None:
            return {"pipeline": self.pipeline, **self.matches[0].to_json()}
        events = [
            {"id": f"{self.id}-{number}", "pipeline": self.pipeline, **match.to_json()}
            for number, match in enumerate(self.matches, 1)
        ]
        return {"pipeline": self.pipeline, "count": len(events), "events": events}
