"""DataHub's lineage as a pull request will leave it, one hop at a time. Each hop is read once."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from mcl_actions.datahub.catalogue import Catalogue
from mcl_actions.datahub.column_lineage import COLUMN_LINEAGE, Spot
from mcl_actions.datahub.field_path import column_name, field_paths
from mcl_actions.datahub.lineage import downstream, for_each, siblings
from mcl_actions.operations.impact_edits import LineageEdits, Link, links_in


@dataclass(frozen=True, slots=True)
class Readers:
    """Those one hop from an entity or its siblings, with their own siblings."""

    staying: set[str]
    mended: set[str]
    """The pull request removes them, or has them read something else."""
    is_capped: bool


@dataclass(slots=True)
class ColumnUse:
    """What column lineage says of one column."""

    made: set[Spot] = field(default_factory=set)
    """By dotted name, which is empty for a job or a chart."""
    unknown: set[str] = field(default_factory=set)
    """The readers of its table that may use it too."""
    mended: set[str] = field(default_factory=set)
    traced: Collection[str] = ()
    """All that say which of the table's columns they use, the outputs of its jobs among them."""


@dataclass(slots=True)
class _TableUse:
    """The same for all of a table's columns, by their names in lower case."""

    made: defaultdict[str, set[Spot]] = field(default_factory=lambda: defaultdict(set))
    made_from_members: defaultdict[str, set[Spot]] = field(default_factory=lambda: defaultdict(set))
    unexplained: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    mended: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    traced: set[str] = field(default_factory=set)


class Lineage:
    def __init__(self, datahub: Catalogue, edits: LineageEdits) -> None:
        self._datahub = datahub
        self._edits = edits
        self._twins: dict[str, frozenset[str]] = {}
        self._links: dict[str, list[Link]] = {}
        self._readers: dict[str, Readers] = {}
        self._tables: dict[str, _TableUse] = {}
        self._columns: dict[Spot, ColumnUse] = {}

    async def twins(self, urn: str) -> frozenset[str]:
        """It and its siblings."""
        if urn not in self._twins:
            self._twins[urn] = frozenset([urn, *await siblings(self._datahub, urn)])
        return self._twins[urn]

    async def readers(self, urns: Collection[str]) -> dict[str, Readers]:
        unread = [urn for urn in urns if urn not in self._readers]
        self._readers.update(zip(unread, await for_each(self._read_readers, unread), strict=True))
        return {urn: self._readers[urn] for urn in urns}

    async def uses(self, columns: Collection[Spot]) -> list[ColumnUse]:
        unread = [spot for spot in columns if spot not in self._columns]
        tables = list({urn for urn, _ in unread} - self._tables.keys())
        self._tables.update(zip(tables, await for_each(self._read_table, tables), strict=True))
        self._columns.update(zip(unread, await for_each(self._read_column, unread), strict=True))
        return [self._columns[spot] for spot in columns]

    async def _with_twins(self, urns: Iterable[str]) -> set[str]:
        return set[str]().union(*await asyncio.gather(*map(self.twins, urns)))

    async def _read_readers(self, urn: str) -> Readers:
        """A table follows its dbt model, which may be all that the files describe."""
        edits, tables = self._edits, await self.twins(urn)
        reach = await downstream(self._datahub, urn, hops=1)
        known = {reader for reader, _ in reach.entities}
        joined = await self._with_twins(reader for table in tables for reader in edits.joined.get(table, ()))
        left: set[str] = set()
        for reader in {reader for table in tables for reader in edits.left.get(table, ())}:
            twins = await self.twins(reader)
            if all(tables.isdisjoint(edits.sources_of(twin)) for twin in twins):
                left |= twins
        staying = ((known - left) | joined) - edits.gone - tables
        return Readers(staying, known - staying, reach.capped)

    async def _read_table(self, urn: str) -> _TableUse:
        tables, use = await self.twins(urn), _TableUse()
        readers = list((await self.readers([urn]))[urn].staying)
        if not readers:
            return use
        columns = await self._column_names(tables)
        stated = await for_each(lambda reader: self._links_from(tables, reader, use), readers)
        for reader, links in zip(readers, stated, strict=True):
            # A name that the table lacks may be another spelling of any of its columns.
            is_traced = bool(links) and all(link.column in columns for link in links)
            for link in links:
                made = {(twin, link.made) for twin in await self.twins(link.reader)}
                if link.reader not in await self.twins(reader):
                    made.add((reader, ""))  # A job states the lineage between its inputs and its outputs.
                use.made[link.column] |= made
                for parent in _parents(link.column):
                    use.made_from_members[parent] |= made
                if is_traced:
                    use.traced.update(entity for entity, _ in made)
        return use

    async def _column_names(self, tables: Collection[str]) -> set[str]:
        paths = []
        for table in tables:
            paths += field_paths(await self._datahub.aspects(table, ["schemaMetadata"]) or {})
            paths += self._edits.columns_of(table)
        return {column_name(path).casefold() for path in paths}

    async def _links_from(self, tables: Collection[str], reader: str, use: _TableUse) -> list[Link]:
        """The reader's links to the table. It notes in `use` those that the pull request takes away."""
        links: list[Link] = []
        given_up: set[str] = set()
        for twin in await self.twins(reader):
            if twin not in self._links:
                self._links[twin] = links_in(twin, await self._datahub.aspects(twin, COLUMN_LINEAGE) or {})
            links += [link for link in self._links[twin] if link.table in tables]
            if relinked := self._edits.relinked(twin):
                after = [link for link in relinked.after if link.table in tables]
                before = {link.column for link in relinked.before if link.table in tables}
                links += after
                given_up |= before - {link.column for link in after}
                for link in (each for each in relinked.unexplained if each.table in tables):
                    use.unexplained[link.column].add(reader)
        for link in (each for each in links if each.column in given_up):
            use.mended[link.column] |= {reader, link.reader}
        return [link for link in links if link.column not in given_up]

    async def _read_column(self, spot: Spot) -> ColumnUse:
        urn, name = spot
        table, readers, column = self._tables[urn], self._readers[urn], name.casefold()
        made = set(table.made_from_members.get(column, ()))
        for whole in (column, *_parents(column)):
            made.update(table.made.get(whole, ()))
        mended = table.mended.get(column, set()) | readers.mended
        # The graph also knows readers that name the column and not its table, as a dashboard does.
        judged = readers.staying | table.traced | mended | self._edits.gone | await self.twins(urn)
        reach = await downstream(self._datahub, urn, hops=1, columns=[name])
        made.update((other, column_name(path)) for other, path in reach.spots if other not in judged)
        # Who names this very column does not mean it by another name too.
        untraced = readers.staying - table.traced - {other for other, _ in made}
        unknown = untraced | table.unexplained.get(column, set())
        return ColumnUse(made, unknown, mended, table.traced)


def _parents(column: str) -> Iterator[str]:
    """`a.b.c` is a member of `a.b` and of `a`."""
    while column := column.rpartition(".")[0]:
        yield column
