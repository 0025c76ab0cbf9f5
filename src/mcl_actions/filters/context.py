"""What a verdict depends on beside a field's values, and what judging found that it lacked.

Judging does no I/O. A test that needs more notes it here and is not yet known; the caller looks that up, and
judges again. So nothing is read that does not bear on the verdict.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from mcl_actions.datahub.names import NAME_ASPECTS
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import DeliveryError
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.vocabulary import needs_look_up

Truth = bool | None


@dataclass(slots=True)
class Wanted:
    names: set[str] = field(default_factory=set)
    ancestors: set[str] = field(default_factory=set)
    fields: set[tuple[Entity, str]] = field(default_factory=set)

    def __bool__(self) -> bool:
        return bool(self.names or self.ancestors or self.fields)

    def add(self, other: "Wanted") -> None:
        self.names |= other.names
        self.ancestors |= other.ancestors
        self.fields |= other.fields


@dataclass(slots=True)
class Context:
    names: Mapping[str, str] = field(default_factory=dict)
    ancestors: Mapping[str, Sequence[str]] = field(default_factory=dict)
    now: datetime | None = None
    """None as an event arrives: a test on time is judged when the pipeline acts."""
    entity: Entity | None = None
    """The one whose field is tested. Within a list of references, that is the item."""
    wanted: Wanted = field(default_factory=Wanted)
    doubts: list[DeliveryError] = field(default_factory=list)
    """Why something that a test needed will not be known."""
    flips: list[datetime] = field(default_factory=list)
    """The later moments at which a test that was judged would come out otherwise."""

    def name_of(self, urn: str) -> str | None:
        """What DataHub calls it, or None until that has been looked up."""
        if urn in self.names:
            if self.entity:
                self.entity.named.add(urn)
            return self.names[urn]
        parsed = Urn.lenient(urn)
        if parsed.type not in NAME_ASPECTS:
            return parsed.name
        self.wanted.names.add(urn)
        return None

    def above(self, urn: str) -> Sequence[str] | None:
        """What a domain, container or term lies beneath, or None until that has been looked up."""
        if urn not in self.ancestors:
            self.wanted.ancestors.add(urn)
        elif self.entity:
            self.entity.nested.add(urn)
        return self.ancestors.get(urn)

    def has(self, look_ups: Iterable[str]) -> bool:
        """Whether the entity has been read for all of these."""
        entity = self.entity
        if entity is None:
            return False
        has_all = True
        for look_up in look_ups:
            if look_up in entity.unknown:
                self.doubts.append(entity.unknown[look_up])
                has_all = False
            elif look_up not in entity.read and needs_look_up(look_up, entity.type):
                self.wanted.fields.add((entity, look_up))
                has_all = False
        return has_all

    def values_of(self, field: str) -> list[Any] | None:
        """The values of one of the entity's fields, or None if they are not known."""
        entity = self.entity
        if entity and entity.knows(field):
            return entity.values_of(field)
        if self.now:
            self.has([field])
        return None

    def about(self, urn: str) -> "Context":
        """For an entity that this one refers to. All that it lacks is noted here too."""
        assert self.entity is not None
        return replace(self, entity=self.entity.reference(urn))
