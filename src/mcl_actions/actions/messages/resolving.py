"""Whom the items of `to` name, for one event."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from mcl_actions.actions.action import Execution
from mcl_actions.actions.messages.people import as_written, is_channel, split_names
from mcl_actions.actions.messages.targets import (
    FOLLOWS,
    AssetOwners,
    ContainerOwners,
    DomainOwners,
    Downstream,
    DownstreamOwners,
    Followers,
    Managers,
    Owners,
    Picked,
    Table,
    Target,
)
from mcl_actions.datahub.hierarchy import assets
from mcl_actions.datahub.lineage import downstream
from mcl_actions.datahub.names import display_name
from mcl_actions.datahub.urn import Urn
from mcl_actions.documents.phrases import clip, counted, some_of
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity, Match
from mcl_actions.filters.lookups import decide, look_up
from mcl_actions.templates.template import Template, variables

_AT_ONCE = 500


@dataclass(slots=True)
class Found:
    names: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """Each one to tell, with the downstream entities of theirs that are affected, and links to them."""
    ownerless: dict[str, str | None] = field(default_factory=dict)
    """The affected entities that nobody owns."""
    gaps: list[str] = field(default_factory=list)
    """Why the fallback is needed."""
    blanks: list[str] = field(default_factory=list)
    """Why an item named nobody, which needs the fallback only if no other item named anyone."""
    notes: list[str] = field(default_factory=list)
    """What every recipient should know."""
    is_elsewhere: bool = False
    """Whether its owners hear of it in digests of their own."""


async def resolve(targets: Sequence[Target], execution: Execution, match: Match) -> Found:
    resolver = _Resolver(execution, match)
    await resolver.follow(targets)
    found = resolver.found
    affected = {urn: url for each in (*found.names.values(), found.ownerless) for urn, url in each.items()}
    for name in found.names if affected else ():
        if (contact := as_written(name)) and is_channel(contact):
            found.names[name] = dict(affected)
    return found


class _Resolver:
    def __init__(self, execution: Execution, match: Match) -> None:
        self.found = Found()
        self._execution = execution
        self._catalogue = execution.catalogue
        self._match = match

    async def follow(self, targets: Sequence[Target]) -> None:
        for target in targets:
            match target:
                case Owners():
                    await self._owners(target.owners.type)
                case Managers():
                    await self._managers(target.managers.type)
                case DomainOwners():
                    await self._owners_of_its("domain", target.domain_owners.type)
                case ContainerOwners():
                    await self._owners_of_its("container", target.container_owners.type)
                case DownstreamOwners():
                    await self._downstream_owners(target.downstream_owners)
                case AssetOwners():
                    await self._asset_owners(target.asset_owners)
                case Followers():
                    await self._followers()
                case Table():
                    await self._table(target)
                case _:
                    self._template(target)

    def _name(self, names: Iterable[str]) -> None:
        for name in names:
            self.found.names.setdefault(name, {})

    def _template(self, template: Template) -> None:
        """Once for each change, so that `{{ change.owner }}` reaches every new owner."""
        values = variables(replace(self._execution, matches=(self._match,)))
        changes = self._match.changes if "change" in template.usage.variables else self._match.changes[:1]
        for change in changes or (None,):  # A rule's finding has no changes.
            names = split_names(template.render(values, change=change))
            self._name(names)
            if not names:
                self.found.blanks.append(f"The template {clip(template.source, 100)} named nobody.")

    async def _owners(self, types: Sequence[str]) -> None:
        owners = await self._holding(types, self._match.entity)
        if owners and self._lost_its_last_owner() and self._speaks_for(owners):
            self.found.gaps.append("No owner is left.")
        self._name(self._concerned(owners, types))

    async def _managers(self, types: Sequence[str]) -> None:
        owners = self._concerned(await self._holding(types, self._match.entity), types)
        users = await asyncio.gather(*(look_up(owner, {"manager"}, self._catalogue) for owner in owners))
        self._name(user.manager for user in users if user.manager)
        if without := [await display_name(self._catalogue, user.urn) for user in users if not user.manager]:
            # A group never has a manager, which matters only if nobody else is told.
            has_users = any(user.type == "corpuser" and not user.manager for user in users)
            why = f"No manager is listed for {some_of(without)}."
            (self.found.gaps if has_users else self.found.blanks).append(why)

    async def _followers(self) -> None:
        followers = await self._catalogue.related(self._match.entity.urn, "INCOMING", [FOLLOWS])
        self._name(followers)
        if not followers:
            self.found.blanks.append("Nobody follows it.")

    def _concerned(self, owners: list[str], types: Sequence[str]) -> list[str]:
        """In a digest by owners, only the one whom it is for."""
        digest = self._execution.digest
        if not owners:
            self.found.gaps.append(f"No owner{_of_type(types)} is listed.")
        if not digest or digest.by != "owners":
            return owners
        self.found.is_elsewhere = bool(owners) and digest.value not in owners
        return [owner for owner in owners if owner == digest.value]

    async def _owners_of_its(self, field: str, types: Sequence[str]) -> None:
        holders = self._match.entity.values_of(field)
        if not holders:
            self.found.gaps.append(f"It is in no {field}.")
        for urn in holders:
            owners = await self._holding(types, await look_up(urn, {"owners"}, self._catalogue))
            self._name(owners)
            if not owners:
                name = await display_name(self._catalogue, urn)
                self.found.gaps.append(f"Its {field}, {name}, has no owner{_of_type(types)}.")

    def _lost_its_last_owner(self) -> bool:
        return any(change.fields.get("owners_left") == 0 for change in self._match.changes)

    def _speaks_for(self, owners: Sequence[str]) -> bool:
        """An event is in the digest of each of its owners, and only one of those alerts the fallback."""
        digest = self._execution.digest
        return not digest or digest.by != "owners" or digest.value == min(owners)

    async def _downstream_owners(self, target: Downstream) -> None:
        entity = self._match.entity
        reach = await downstream(self._catalogue, entity.urn, hops=target.hops)
        if reach.capped:
            followed = counted(len(reach.entities), "entity", "entities")
            self.found.notes.append(f"Lineage was followed to its cap of {followed}; more are affected.")
        urns = [urn for urn, _ in reach.entities]
        self.found.blanks.append(f"Nothing {'that matches ' if urns else ''}is downstream.")
        await self._owners_of_each(urns, target, "Some of what is downstream has no owner.")

    async def _asset_owners(self, target: Picked) -> None:
        found = await assets(self._catalogue, self._match.entity.urn)
        if found.capped:
            self.found.notes.append(f"Only the first {len(found.urns):,} assets were read; there are more.")
        self.found.blanks.append(f"It has no assets{' that match' if found.urns else ''}.")
        await self._owners_of_each(found.urns, target, "Some of its assets have no owner.")

    async def _owners_of_each(self, urns: Sequence[str], target: Picked, if_ownerless: str) -> None:
        entity, known_ownerless = self._match.entity, len(self.found.ownerless)
        for start in range(0, len(urns), _AT_ONCE):
            batch = urns[start : start + _AT_ONCE]
            answers = await asyncio.gather(*(self._owners_if_wanted(urn, target) for urn in batch))
            for urn, owners in zip(batch, answers, strict=True):
                for owner in owners or ():
                    self.found.names.setdefault(owner, {})[urn] = entity.link(urn)
                if owners == []:
                    self.found.ownerless[urn] = entity.link(urn)
        if len(self.found.ownerless) > known_ownerless:
            self.found.gaps.append(if_ownerless)

    async def _owners_if_wanted(self, urn: str, target: Picked) -> list[str] | None:
        if target.where and not await target.where.holds_for(urn, self._catalogue, self._match.entity.now):
            return None
        return await self._holding(target.type, await look_up(urn, {"owners"}, self._catalogue))

    async def _holding(self, types: Sequence[str], entity: Entity) -> list[str]:
        if not types:
            return list(entity.owners)
        wanted = set(map(_squeezed, types))
        return [
            owner
            for owner, held in entity.owner_types.items()
            if wanted & set(map(_squeezed, await self._spellings(held)))
        ]

    async def _table(self, table: Table) -> None:
        facts = Facts(self._match.entity, self._match.event)
        rows = [row for condition, row in table.rows if await decide(condition, facts, self._catalogue)]
        if not rows and not table.otherwise:
            self.found.blanks.append(f"No recipient is listed for its {table.by}.")
        for row in rows or [table.otherwise]:
            await self.follow(row)

    async def _spellings(self, owner_types: Sequence[str]) -> list[str]:
        """A custom type goes by its URN, its id and its display name."""
        spellings = list(owner_types)
        for urn in (each for each in owner_types if each.startswith("urn:li:")):
            spellings += [Urn.lenient(urn).name, await display_name(self._catalogue, urn)]
        return spellings


def _of_type(types: Sequence[str]) -> str:
    return f" of the type {some_of(types)}" if types else ""


def _squeezed(owner_type: str) -> str:
    """`DATAOWNER`, `data_owner` and `Data Owner` are one type."""
    return re.sub(r"[\W_]", "", owner_type).casefold()
