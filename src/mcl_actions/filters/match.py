"""What a pipeline made of one event."""

from dataclasses import dataclass
from typing import Any

from mcl_actions.changes.change import Change
from mcl_actions.changes.kinds import KINDS
from mcl_actions.events.event import Provenance
from mcl_actions.filters.entity import Entity


@dataclass(frozen=True, slots=True)
class Match:
    """An event's subject, its provenance, and the changes that survived the conditions."""

    entity: Entity
    event: Provenance
    changes: tuple[Change, ...]

    def identity_of(self, change: Change) -> str:
        """The same for two changes that `once_per` takes for one."""
        return repr(
            (self.entity.urn, change.kind, [change.fields.get(name) for name in KINDS[change.kind].identity])
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "entity": self.entity.to_json(),
            "aspect": self.event.aspect,
            "actor": self.event.actor,
            "run_id": self.event.run_id,
            "changes": [change.to_json() for change in self.changes],
        }
