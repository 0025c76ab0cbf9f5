"""What a pull request's two ingestion files change about lineage and about logic."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from mcl_actions.changes.aspects import DOWNSTREAMS, LOGIC, UPSTREAMS
from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.lineage import urns_in
from mcl_actions.datahub.catalogue import Aspects
from mcl_actions.datahub.column_lineage import COLUMN_LINEAGE, column_edges
from mcl_actions.datahub.field_path import column_name, field_paths
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.files.ingestion import IngestionFile

_KINDS = ("upstream.*", "downstream.*", "entity.removed", "sql.changed")
_ASPECTS = frozenset({*UPSTREAMS, *DOWNSTREAMS, *COLUMN_LINEAGE, *LOGIC, "status"})


class Link(NamedTuple):
    """One edge of column lineage, by dotted names. `made` is empty where the reader uses it as a whole."""

    table: str
    column: str
    """In lower case: tools spell one column in different ways."""
    reader: str
    made: str


def links_in(urn: str, aspects: Aspects) -> list[Link]:
    return [
        Link(table, column_name(path).casefold(), reader, column_name(made))
        for (table, path), (reader, made) in column_edges(urn, aspects)
    ]


@dataclass(frozen=True, slots=True)
class Relinked:
    """An entity's column lineage in the two files."""

    before: list[Link]
    after: list[Link]
    unexplained: list[Link]
    """Those of `before` whose column is still made, from nothing that lineage now names."""


class LineageEdits:
    def __init__(self, old: IngestionFile, new: IngestionFile, events: Iterable[Event]) -> None:
        self._old = old
        self._new = new
        self.gone: set[str] = set()
        self.joined: defaultdict[str, set[str]] = defaultdict(set)
        """By source, its new readers."""
        self.left: defaultdict[str, set[str]] = defaultdict(set)
        """By source, those that no longer read it."""
        self._rewritten: set[str] = set()
        self._relinked: dict[str, Relinked] = {}
        relinked = set()
        for event in (each for each in events if each.aspect in _ASPECTS):
            with suppress(Undecodable):  # It is reported with the changes.
                for change in diff(event, _KINDS) + compiled_sql_changes(event):
                    self._note(event.urn, change)
                    if event.aspect in COLUMN_LINEAGE:
                        relinked.add(event.urn)
        for urn in relinked:
            with suppress(TypeError, AttributeError, LookupError):
                self._relinked[urn] = self._compare_links(urn)

    def relinked(self, urn: str) -> Relinked | None:
        return self._relinked.get(urn)

    def sources_of(self, urn: str) -> set[str]:
        """What it reads, by the newer file."""
        sources: set[str] = set()
        for name, aspect in _parsed(self._new, urn, UPSTREAMS).items():
            with suppress(TypeError, AttributeError, LookupError):
                sources |= urns_in(aspect, UPSTREAMS[name])
        return sources

    def columns_of(self, urn: str) -> list[str]:
        """The paths that either file lists."""
        return _paths(self._old, urn) + _paths(self._new, urn)

    def _note(self, urn: str, change: Change) -> None:
        readers = self.joined if change.kind.endswith(".added") else self.left
        if change.kind == "entity.removed":
            self.gone.add(urn)
        elif change.kind == "sql.changed":
            self._rewritten.add(urn)
        elif "downstream" in change.fields:
            readers[urn].add(change.downstream)
        elif "column" not in change.fields:
            readers[change.upstream].add(urn)

    def _compare_links(self, urn: str) -> Relinked:
        """A connector omits the edge from a column that no longer exists, though the SQL still names it."""
        before = links_in(urn, _parsed(self._old, urn, COLUMN_LINEAGE))
        after = links_in(urn, _parsed(self._new, urn, COLUMN_LINEAGE))
        has_logic = not self._new.entities.get(urn, {}).keys().isdisjoint(LOGIC)
        if has_logic and urn not in self._rewritten:
            return Relinked(before, list(dict.fromkeys(before + after)), [])
        columns = {column_name(path).casefold() for path in _paths(self._new, urn)}
        without_source = columns - {link.made.casefold() for link in after}
        return Relinked(before, after, [link for link in before if link.made.casefold() in without_source])


def compiled_sql_changes(event: Event) -> list[Change]:
    """A macro or a variable changes what a dbt model compiles to, and leaves the model's own text alone.

    It is no change to a pipeline, since many models compile to other text on every run.
    """
    if event.aspect != "viewProperties" or not (event.before and event.after):
        return []
    record = dict(event.record)
    for field, view in (("previousAspectValue", event.before), ("aspect", event.after)):
        if not view.get("formattedViewLogic"):
            return []
        record[field] = {"value": orjson.dumps(view | {"viewLogic": view["formattedViewLogic"]})}
    return diff(Event(record), "sql.changed")


def _parsed(file: IngestionFile, urn: str, names: Collection[str]) -> Aspects:
    aspects = file.entities.get(urn, {})
    return {name: orjson.loads(aspects[name]) for name in names if name in aspects}


def _paths(file: IngestionFile, urn: str) -> list[str]:
    try:
        return list(map(str, field_paths(_parsed(file, urn, ["schemaMetadata"]))))
    except (TypeError, LookupError):  # It is reported with the changes.
        return []
