"""What lies downstream of an entity, or of some of its columns."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.column_lineage import COLUMN_LINEAGE, Spot, column_edges, spot_of
from mcl_actions.datahub.field_path import column_name, find_column
from mcl_actions.datahub.names import is_removed
from mcl_actions.datahub.urn import schema_field_urn, type_of
from mcl_actions.errors import Unavailable
from mcl_actions.retry import retry

MOST_REACHED = 1000
_AT_ONCE = 32

# DataHub's lineage edges. Most point from the reader to what it reads, and a few the other way.
TO_ANY = ("DownstreamOf", "Consumes", "DerivedFrom")
INCOMING = {
    "api": ("AgentUsesTool",),
    "chart": ("Contains",),
    "dashboard": ("DashboardContainsDashboard",),
    "dataJob": ("TrainedBy",),
    "metric": ("ConsumesMetric",),
    "repository": ("SourcedFrom", "RepositoryForkOf"),
}
OUTGOING = {
    "api": ("Produces",),
    "application": ("Produces",),
    "dataJob": ("Produces",),
    "mlModel": ("UsedBy", "MemberOf"),
    "mlModelGroup": ("UsedBy",),
    "service": ("ServiceComposesApi",),
}
_TO_A_COLUMN = ("DownstreamOf", "consumesField", "Consumes")
_USE_COLUMNS = ("chart", "dashboard", "metric")
"""They name the columns that they read, and have none of their own to write to."""

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Reach:
    """Nearest first, each once, without the start, its siblings and whatever is deleted."""

    entities: list[tuple[str, int]]
    """URNs, and how many hops away each is. A sibling is as far as the entity that it stands for."""
    capped: bool = False
    """Whether there is more than this."""
    spots: list[Spot] = field(default_factory=list)
    """Each column that was reached, and each entity that was reached as a whole."""
    guessed: frozenset[Spot] = frozenset()
    """The spots to which no column lineage leads."""

    @property
    def columns(self) -> list[Spot]:
        return [spot for spot in self.spots if spot[1]]


class _Node(NamedTuple):
    urn: str
    path: str = ""
    sought: str = ""
    """For a guess, the name of the column that is being followed."""
    is_end: bool = False

    @property
    def identity(self) -> tuple[str, str, bool]:
        return self.urn, _folded(self.path), self.is_end


async def siblings(catalogue: Catalogue, urn: str) -> list[str]:
    """The other entities for the same thing, such as a table's dbt model."""
    if type_of(urn) != "dataset":
        return []
    aspects = await catalogue.aspects(urn, ["siblings"]) or {}
    return [other for other in aspects.get("siblings", {}).get("siblings", ()) if other != urn]


async def readers_of(catalogue: Catalogue, urn: str) -> list[str]:
    """The entities one edge downstream."""
    entity_type = type_of(urn)
    found = list(await catalogue.related(urn, "INCOMING", TO_ANY + INCOMING.get(entity_type, ())))
    if entity_type in OUTGOING:
        found += await catalogue.related(urn, "OUTGOING", OUTGOING[entity_type])
    return [other for other in found if type_of(other) not in ("dataProcessInstance", "schemaField")]


async def downstream(
    catalogue: Catalogue,
    urn: str,
    *,
    hops: int | None = None,
    columns: Collection[str] | None = None,
    guess: bool = False,
    copies_only: bool = False,
    most: int = MOST_REACHED,
) -> Reach:
    """With `columns` (names or field paths), column lineage is followed, which many readers lack.

    With `guess`, such a reader is reached at its column of the same name, or else as a whole.
    With `copies_only`, the walk keeps to columns that are made from one column alone.
    """
    walk = _Walk(catalogue, guess, copies_only)
    starts = [_Node(urn)] if columns is None else [_Node(urn, column) for column in columns if column]
    frontier = starts + [
        start._replace(urn=other) for other in await siblings(catalogue, urn) for start in starts
    ]
    seen = {node.identity for node in frontier}
    reached: dict[_Node, int] = {}

    async def admit(found: Iterable[list[_Node]]) -> list[_Node]:
        new: dict[object, _Node] = {}
        for node in sorted(node for nodes in found for node in nodes):  # Certainty sorts before a guess.
            if node.identity not in seen:
                new.setdefault(node.identity, node)
        seen.update(node.identity for node in new.values())
        verdicts = await for_each(walk.admits, list(new.values()))
        return [node for node, is_admitted in zip(new.values(), verdicts, strict=True) if is_admitted]

    distance = 0
    while frontier and len(reached) <= most and distance != hops:
        distance += 1
        frontier = await admit(await for_each(walk.next_hop, frontier))
        frontier += await admit(await for_each(walk.twins, frontier[: most + 1]))
        reached.update(dict.fromkeys(frontier, distance))

    kept = list(reached)[:most]
    entities: dict[str, int] = {}
    for node in kept:
        entities.setdefault(node.urn, reached[node])
    entities.pop(urn, None)
    spots = dict.fromkeys((node.urn, node.path) for node in kept if node.path or node.urn != urn)
    guessed = frozenset((node.urn, node.path) for node in kept if node.sought)
    return Reach(list(entities.items()), len(reached) > most, list(spots), guessed)


async def for_each(
    read: Callable[[Item], Awaitable[Result]], items: Sequence[Item], *, at_once: int = _AT_ONCE
) -> list[Result]:
    """A read that fails is repeated in place: among thousands one will, and starting over would never end."""

    async def patiently(item: Item) -> Result:
        try:
            return await read(item)  # The first try is made apart, as setting up a retry costs more than it.
        except Unavailable as error:
            await asyncio.sleep(error.retry_after or 0)
            again = partial(read, item)
            return await retry(again, on=Unavailable, attempts=3, first_delay=0.1, longest_delay=1)

    results: list[Result] = []
    for start in range(0, len(items), at_once):
        results += await asyncio.gather(*map(patiently, items[start : start + at_once]))
    return results


@dataclass(frozen=True, slots=True)
class _Walk:
    catalogue: Catalogue
    guess: bool
    copies_only: bool

    async def admits(self, node: _Node) -> bool:
        """Lineage may name what was never ingested. That is passed through; a soft delete ends the path."""
        if is_removed(await self.catalogue.aspects(node.urn, ["status"]) or {}):
            return False
        return not self.copies_only or (bool(node.path) and await self._count_inputs(node) <= 1)

    async def twins(self, node: _Node) -> list[_Node]:
        return [node._replace(urn=other) for other in await siblings(self.catalogue, node.urn)]

    async def next_hop(self, node: _Node) -> list[_Node]:
        if node.is_end:
            return []
        if node.path:
            return await self._made_from(node) + (await self._guesses(node) if self.guess else [])
        readers = await readers_of(self.catalogue, node.urn)
        if not node.sought:
            return [_Node(reader) for reader in readers]
        paths = await asyncio.gather(*(self._namesake(reader, node.sought) for reader in readers))
        return [_Node(reader, path, node.sought) for reader, path in zip(readers, paths, strict=True)]

    async def _made_from(self, node: _Node) -> list[_Node]:
        """Lineage is stored under whichever spelling its writer used, so ask for each likely one."""
        stored = await self._namesake(node.urn, node.path) or node.path
        name = column_name(stored)
        found: list[_Node] = []
        for spelling in sorted({node.path, stored, column_name(node.path), name, name.lower()} - {""}):
            column = schema_field_urn(node.urn, spelling)
            for other in await self.catalogue.related(column, "INCOMING", _TO_A_COLUMN):
                # A table has an edge to each column that it reads, beside the edges from its own columns.
                urn, path = spot_of(other)
                if path or type_of(urn) in _USE_COLUMNS:
                    found.append(_Node(urn, "" if type_of(urn) in _USE_COLUMNS else path))
        return found

    async def _guesses(self, node: _Node) -> list[_Node]:
        """Where the column may be in the readers that do not say which columns of its table they read."""
        name, readers = column_name(node.path), await readers_of(self.catalogue, node.urn)
        jobs = [reader for reader in readers if type_of(reader) == "dataJob"]
        produced = await for_each(lambda job: self.catalogue.related(job, "OUTGOING", ["Produces"]), jobs)
        outputs = {
            job: [urn for urn in urns if not spot_of(urn)[1]]
            for job, urns in zip(jobs, produced, strict=True)
        }
        readers = list(dict.fromkeys([*readers, *(urn for urns in outputs.values() for urn in urns)]))
        edges = dict(zip(readers, await for_each(self._column_edges, readers), strict=True))
        table = {node.urn, *await siblings(self.catalogue, node.urn)}
        from_here = [edge for each in edges.values() for edge in each if edge[0][0] in table]
        settled = {made[0] for _, made in from_here}
        # The graph has no edge from a column that the reader spells otherwise than its schema does.
        stated = [_Node(*made) for read, made in from_here if _folded(read[1]) == name.casefold()]
        explained = {(made[0], _folded(made[1])) for each in edges.values() for _, made in each}
        traced = {urn for urn, _ in explained} | {reader for reader in readers if edges[reader]}
        in_doubt = [reader for reader in readers if reader not in settled and reader not in outputs]
        paths = await for_each(lambda reader: self._namesake(reader, name), in_doubt)
        found = {
            reader: _Node(reader, path, name)
            for reader, path in zip(in_doubt, paths, strict=True)
            if ((reader, _folded(path)) not in explained if path else reader not in traced)
        }
        # A job's outputs have been judged here already, so the walk does not go on from the job.
        return [*stated, *found.values()] + [
            _Node(job, "", name, is_end=True)
            for job, urns in outputs.items()
            if job not in traced and (not urns or any(urn in found for urn in urns))
        ]

    async def _column_edges(self, urn: str) -> list[tuple[Spot, Spot]]:
        return column_edges(urn, await self.catalogue.aspects(urn, COLUMN_LINEAGE) or {})

    async def _namesake(self, urn: str, column: str) -> str:
        if type_of(urn) != "dataset":
            return ""
        return find_column(await self.catalogue.aspects(urn, ["schemaMetadata"]) or {}, column) or ""

    async def _count_inputs(self, node: _Node) -> int:
        """A column counts once with its siblings' copies of it."""
        edges = await self.catalogue.related(
            schema_field_urn(node.urn, node.path), "OUTGOING", ["DownstreamOf"]
        )
        inputs = set()
        for urn, path in [(node.urn, node.path), *map(spot_of, edges)]:
            inputs.add((min([urn, *await siblings(self.catalogue, urn)]), _folded(path)))
        return len(inputs) - 1


def _folded(path: str) -> str:
    return column_name(path).casefold()
