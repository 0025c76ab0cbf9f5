"""The one interface through which planning reads DataHub. Plugins use it too, so it is public."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Protocol

Aspects = Mapping[str, dict[str, Any]]
Direction = Literal["INCOMING", "OUTGOING"]


class Catalogue(Protocol):
    """Reads only. An outage raises a `DeliveryError`, so it is never taken for an empty answer."""

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        """Those of the named aspects that the entity has, or None if it does not exist."""

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        """The URNs one hop away along relationships of these types."""

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        """The URNs of this type whose id, display name or e-mail address is `name`, ignoring case."""


def name_set(names: Collection[str]) -> frozenset[str]:
    """A lone string is one name. Taken letter by letter, it would quietly find nothing."""
    return frozenset([names] if isinstance(names, str) else names)
