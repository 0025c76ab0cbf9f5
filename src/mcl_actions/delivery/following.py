"""Lets planning ask who follows an entity, which the store knows and DataHub does not."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from mcl_actions.actions.messages.targets import FOLLOWS
from mcl_actions.datahub.catalogue import Aspects, Catalogue, Direction


@dataclass(frozen=True, slots=True)
class WithFollowers:
    """A catalogue that also has the relationship `FOLLOWS`."""

    catalogue: Catalogue
    followers_of: Callable[[str], Awaitable[Sequence[str]]]

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        return await self.catalogue.aspects(urn, names)

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        if FOLLOWS in types:
            return await self.followers_of(urn)
        return await self.catalogue.related(urn, direction, types)

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        return await self.catalogue.named(entity_type, name)
