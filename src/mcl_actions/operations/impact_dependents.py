"""What a change to an entity, or to one of its columns, reaches by lineage, and who owns that."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.field_path import column_name
from mcl_actions.datahub.lineage import MOST_REACHED, for_each
from mcl_actions.datahub.names import display_name
from mcl_actions.datahub.urn import Urn
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.lookups import look_up
from mcl_actions.operations.impact_lineage import Lineage

Basis = Literal["entity", "column", "unknown", "other_columns", "mended"]
"""Lineage leads to it from the changed entity; from the changed column; or from the column's table alone.

Or it is ruled out: it comes from the table's other columns, or the same change ends its use.
"""

_RULED_OUT = ("other_columns", "mended")
_SHOWN_WHOLE = ("chart", "dashboard")


@dataclass(frozen=True, slots=True)
class Profile:
    entity: Entity
    title: str
    owners: Mapping[str, str]
    """Their names, by URN."""


@dataclass(frozen=True, slots=True)
class Dependent:
    profile: Profile
    basis: Basis
    hops: int
    columns: Sequence[str]
    """Its own columns that come from the changed one."""

    def to_json(self) -> dict[str, Any]:
        profile = self.profile
        owners = [{"urn": urn, "name": name} for urn, name in profile.owners.items()]
        own = {"title": profile.title, "basis": self.basis, "hops": self.hops, "columns": self.columns}
        return {**profile.entity.to_json(), **own, "owners": owners}


@dataclass(frozen=True, slots=True, eq=False)
class Dependents:
    """The changes to one column, or to one entity as a whole, share one of these."""

    found: Sequence[Dependent] = ()
    """The certain ones first, and then the nearest."""
    ruled_out: Sequence[Dependent] = ()
    gap: str | None = None
    """Why there may be others."""

    @property
    def is_empty(self) -> bool:
        return not (self.found or self.ruled_out or self.gap)


@dataclass(slots=True)
class _Reach:
    hops: dict[str, int] = field(default_factory=dict)
    bases: dict[str, Basis] = field(default_factory=dict)
    columns: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    is_capped: bool = False

    def has_room_for(self, urn: str) -> bool:
        has_room = urn in self.hops or len(self.hops) < MOST_REACHED
        self.is_capped = self.is_capped or not has_room
        return has_room


class DependentFinder:
    """`catalogue` is asked for names and owners."""

    def __init__(self, lineage: Lineage, catalogue: Catalogue, ui_url: str) -> None:
        self._lineage = lineage
        self._catalogue = catalogue
        self._ui_url = ui_url
        self._profiles: dict[str, Profile] = {}

    async def find(self, urn: str, field_path: str | None) -> Dependents:
        reach = await self._downstream_of(urn)
        if field_path:
            await self._narrow_to_column(reach, urn, column_name(field_path))
        for other in (await self._lineage.readers([urn]))[urn].mended:
            reach.hops.setdefault(other, 1)
            reach.bases.setdefault(other, "mended")

        unread = [other for other in reach.bases if other not in self._profiles]
        self._profiles.update(zip(unread, await for_each(self._profile, unread), strict=True))
        in_order = sorted(reach.bases, key=lambda it: (reach.bases[it] == "unknown", reach.hops[it], it))
        dependents = [
            Dependent(self._profiles[it], reach.bases[it], reach.hops[it], sorted(reach.columns.get(it, ())))
            for it in in_order
        ]
        return Dependents(
            [each for each in dependents if each.basis not in _RULED_OUT],
            [each for each in dependents if each.basis in _RULED_OUT],
            f"lineage was followed to the nearest {MOST_REACHED:,} only" if reach.is_capped else None,
        )

    async def _downstream_of(self, urn: str) -> _Reach:
        reach, starts = _Reach(), await self._lineage.twins(urn)
        frontier, distance = [urn], 0
        while frontier and not reach.is_capped:
            distance += 1
            found = (await self._lineage.readers(frontier)).values()
            reach.is_capped = any(readers.is_capped for readers in found)
            reached = {other for readers in found for other in readers.staying if other not in reach.hops}
            frontier = sorted(reached - starts)
            for other in filter(reach.has_room_for, frontier):
                reach.hops[other] = distance
        reach.bases = dict.fromkeys(reach.hops, "entity")
        return reach

    async def _narrow_to_column(self, reach: _Reach, urn: str, column: str) -> None:
        """Users of the column are certain. All beyond a gap in column lineage is unknown. The rest is out."""
        starts = await self._lineage.twins(urn)
        users: set[str] = set()
        whole_users: set[str] = set()
        unknown: set[str] = set()
        traced: set[str] = set()
        mended: set[str] = set()
        seen, frontier, distance = {(urn, column)}, [(urn, column)], 0
        while frontier:
            distance += 1
            uses = await self._lineage.uses(frontier)
            for use in uses:
                unknown |= use.unknown
                mended |= use.mended
                traced.update(use.traced)
            made = sorted({spot for use in uses for spot in use.made} - seen)
            seen.update(made)
            frontier = []
            for other, name in made:
                if other not in starts and reach.has_room_for(other):
                    reach.hops.setdefault(other, distance)
                    users.add(other)
                    if name:
                        reach.columns[other].add(name)
                        frontier.append((other, name))
                    else:
                        whole_users.add(other)

        # A dashboard shows all of its charts. Of anything else that has no columns, the readers are in doubt.
        shown = {other for other in whole_users if Urn.lenient(other).type in _SHOWN_WHOLE}
        users |= await self._beyond(shown, reach.hops, ())
        unknown |= await self._beyond(unknown | (whole_users - shown), reach.hops, traced)
        for other in reach.hops:
            if other in users:
                reach.bases[other] = "column"
            elif other in unknown:
                reach.bases[other] = "unknown"
            else:
                reach.bases[other] = "mended" if other in mended else "other_columns"

    async def _beyond(self, sources: set[str], within: Collection[str], traced: Collection[str]) -> set[str]:
        """All downstream of them. A job casts no doubt on an output that has column lineage of its own."""
        found: set[str] = set()
        frontier = [urn for urn in sources if urn in within]
        while frontier:
            reached = set()
            for source, readers in (await self._lineage.readers(frontier)).items():
                is_job = Urn.lenient(source).type == "dataJob"
                reached |= readers.staying.difference(traced) if is_job else readers.staying
            frontier = [urn for urn in reached - found if urn in within]
            found.update(frontier)
        return found

    async def _profile(self, urn: str) -> Profile:
        entity = await look_up(urn, ["owners"], self._catalogue, self._ui_url)
        owners = {str(owner): await display_name(self._catalogue, str(owner)) for owner in entity.owners}
        # A table's display name lacks its schema, and the URN of anything else may hold only a number.
        title = entity.name if entity.type == "dataset" else await display_name(self._catalogue, urn)
        return Profile(entity, title, owners)
