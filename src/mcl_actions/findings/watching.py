"""Which events bear on findings, and which entities each makes due. It follows from what the rules read."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from mcl_actions.changes.aspects import KEYS, is_key
from mcl_actions.changes.change import Change
from mcl_actions.datahub.field_path import aspect_of_fields
from mcl_actions.datahub.hierarchy import ASSET_RELATIONSHIPS, PARENT_ASPECTS
from mcl_actions.datahub.metadata_model import aspects_of, relationships_in, values_at
from mcl_actions.datahub.neighbours import TO_INPUTS, TO_OUTPUTS, input_aspects
from mcl_actions.datahub.series import series_named
from mcl_actions.datahub.urn import Urn, split_schema_field
from mcl_actions.events.decoder import Clues
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.events.platform_events import PLATFORM
from mcl_actions.filters.conditions import OnField
from mcl_actions.filters.lists import leaves_on_items
from mcl_actions.filters.own_fields import aspects_behind
from mcl_actions.filters.predicates import Under
from mcl_actions.filters.vocabulary import CHOICES, THEN, field_behind
from mcl_actions.findings.judging import Judge, leaves_of, tracking_of
from mcl_actions.findings.signals import matching_until
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Candidate, Pipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.store.findings.entities import Changed

_MOST_REMEMBERED = 4096
_FROM_THE_GRAPH = {
    "upstream": TO_OUTPUTS,
    "downstream": TO_INPUTS | TO_OUTPUTS,
    "assets": ASSET_RELATIONSHIPS,
}
"""By field, the relationships by which another entity's aspect can put that entity on the list."""
_LISTED_BY_ITS_SOURCE = TO_OUTPUTS | {"DataProductContains"}


class Interests:
    """What rules read, of the entities that they judge and of those that these refer to."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        own = [leaf for each in judge.pipelines for leaf in leaves_of(each) if isinstance(leaf, OnField)]
        on_items = [inner for leaf in own for inner in leaves_on_items(leaf)]
        paths = judge.fields.union(*(leaf.look_ups for leaf in on_items))
        self._look_ups = {hop for path in paths for hop in path.split(THEN)}
        if any("column" in tracking_of(pipeline).paired_on for pipeline in judge.pipelines):
            self._look_ups.add("columns")  # A finding ends with its column.
        self._tests_under = any(isinstance(it, Under) for leaf in own + on_items for it in leaf.test.parts())
        self._fields = set(map(field_behind, self._look_ups))
        self._relationships = frozenset[str]().union(
            *(_FROM_THE_GRAPH.get(each, ()) for each in self._fields)
        )
        self._read_of = lru_cache(_MOST_REMEMBERED)(self._names_read_of)
        self.aspects_of = lru_cache(_MOST_REMEMBERED)(self._aspects_of)

    def _names_read_of(self, entity_type: str) -> frozenset[str]:
        of_references = aspects_behind(self._look_ups, entity_type, is_reference=True)
        return self._judge.aspects_of(entity_type) | of_references

    def _aspects_of(self, entity_type: str) -> frozenset[str]:
        """Those whose change can change a verdict."""
        found = {name.partition(":")[0] for name in self._read_of(entity_type) if not aspect_of_fields(name)}
        if entity_type == "schemaField":
            found.update(filter(None, map(aspect_of_fields, self._read_of("dataset"))))
        if self._tests_under:
            found.update(PARENT_ASPECTS.get(entity_type, ()))
        if "upstream" in self._fields:
            found.update(input_aspects(entity_type))
        found.update(aspect for aspect in aspects_of(entity_type) if self._paths_of_edges(aspect))
        return frozenset(found)

    def _paths_of_edges(self, aspect: str) -> list[str]:
        return [path for path, name in relationships_in(aspect).items() if name in self._relationships]

    def bears(self, entity_type: str, change_type: str, aspect: str) -> bool:
        is_read = aspect in self.aspects_of(entity_type) or is_key(aspect)
        return is_read and change_type not in ("RESTATE", PLATFORM)

    def table_of(self, event: Event) -> str | None:
        """For an event on a column's own entity, if rules read that as part of its table."""
        if event.entity_type != "schemaField" or not any(map(aspect_of_fields, self._read_of("dataset"))):
            return None
        return (split_schema_field(event.urn) or [None])[0]

    def relinked_by(self, event: Event) -> set[str]:
        """The entities whose lists it changes, by the edges that it adds to the graph or takes away."""
        ends: set[str] = set()
        for path in self._paths_of_edges(event.aspect) if self._relationships else ():
            before, after = (set(values_at(value, path)) for value in (event.before, event.after))
            ends |= before ^ after
            if before != after and relationships_in(event.aspect)[path] in _LISTED_BY_ITS_SOURCE:
                ends.add(event.urn)
        return {urn for urn in ends if Urn.lenient(urn).type != "schemaField"}

    def series_of(self, event: Event) -> list[str]:
        """The names of the series that rules read, in which its point counts."""
        if event.aspect not in TIMESERIES_ASPECTS or event.change_type == "DELETE" or not event.after:
            return []
        read = filter(None, map(series_named, self._read_of(event.entity_type)))
        return [each.name for each in read if each.aspect == event.aspect and each.counts(event.after)]


class Watcher:
    """A router that also lets through the events that close a finding, or call for a fresh verdict."""

    def __init__(self, router: Router, keeping: Sequence[NativePipeline]) -> None:
        self._router = router
        until_of = {pipeline: matching_until(pipeline) for pipeline in keeping}
        self._owner_of: dict[Pipeline, NativePipeline] = {
            until: each for each, until in until_of.items() if until
        }
        self._closing = Router(self._owner_of)
        judge = Judge(keeping)
        self._interests = Interests(judge)
        self._may_cover = lru_cache(_MOST_REMEMBERED)(judge.may_cover)
        self._aspects = frozenset(KEYS).union(*map(self._interests.aspects_of, CHOICES["type"]))
        series = ["timeseries"] if self._aspects & TIMESERIES_ASPECTS else []
        self.topics: Collection[str] = {*router.topics, *self._closing.topics, *series}

    def wants(self, entity_type: str, urn: str, change_type: str, aspect: str, /) -> bool:
        return (
            self._interests.bears(entity_type, change_type, aspect)
            or self._router.wants(entity_type, urn, change_type, aspect)
            or self._closing.wants(entity_type, urn, change_type, aspect)
        )

    def clues_for(self, aspect: str, /) -> Clues:
        opening = self._router.clues_for(aspect)
        closing = self._closing.clues_for(aspect)
        if aspect in self._aspects or opening is None or closing is None:
            return None
        return opening | closing

    def route(self, event: Event, /) -> tuple[Sequence[Change], Sequence[Candidate]]:
        """A pipeline whose `when` and `until` both match gets one candidate, with the changes of both."""
        changes, candidates = self._router.route(event)
        merged = {each.pipeline: each for each in candidates}
        for closing in self._closing.route(event)[1] if self._owner_of else ():
            pipeline = self._owner_of[closing.pipeline]
            opening = merged[pipeline].changes if pipeline in merged else ()
            both = [*opening, *(change for change in closing.changes if change not in opening)]
            merged[pipeline] = Candidate(pipeline, closing.entity, both)
        return changes, list(merged.values())

    def note(self, event: Event, changed: Changed) -> None:
        interests = self._interests
        if event.error is not None or not interests.bears(event.entity_type, event.change_type, event.aspect):
            return
        if event.is_verbatim:
            return
        relinked = interests.relinked_by(event)
        changed.relinked |= relinked
        for urn in {event.urn, *relinked, *filter(None, [interests.table_of(event)])}:
            changed.urns.add(urn)
            if self._may_cover(urn):
                changed.covered.add(urn)
                if event.provenance.origin == "ingestion" and event.provenance.run_id:
                    changed.run_ids[urn] = event.provenance.run_id
        for name in interests.series_of(event):
            changed.log(event.urn, name, event.after or {})
