"""What a pipeline made of one event."""

from dataclasses import dataclass
from typing import Any

from mcl_actions.changes.change import Change
from mcl_actions.events.event import Provenance
from mcl_actions.filters.entity import Entity


@dataclass(frozen=True, slots=True)
class Match:
    """An event's subject, its provenance, and the changes that survived the conditions."""

    entity: Entity
    event: Provenance
    changes: tuple[Change, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "entity": self.entity.to_json(),
            "aspect": self.event.aspect,
            "actor": self.event.actor,
            "run_id": self.event.run_id,
            "changes": [change.to_json() for change in self.changes],
        }
