"""Which events bear on findings. It follows from the fields that each rule reads."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from mcl_actions.changes.aspects import KEYS, is_key
from mcl_actions.changes.change import Change
from mcl_actions.datahub.hierarchy import PARENT_ASPECTS
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.events.platform_events import PLATFORM
from mcl_actions.filters.lookups import aspects_behind
from mcl_actions.filters.vocabulary import CHOICES, THEN
from mcl_actions.findings.judging import Judge, tracking_of
from mcl_actions.findings.reading import logged_point
from mcl_actions.findings.signals import matching_until
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Candidate, Pipeline
from mcl_actions.pipelines.router import Router
from mcl_actions.store.findings.entities import Changed

_MOST_REMEMBERED = 4096


class Watcher:
    """A router that also lets through the events that close a finding, or call for a fresh verdict."""

    def __init__(self, router: Router, keeping: Sequence[NativePipeline]) -> None:
        self._router = router
        until_of = {pipeline: matching_until(pipeline) for pipeline in keeping}
        self._owner_of: dict[Pipeline, NativePipeline] = {
            until: each for each, until in until_of.items() if until
        }
        self._closing = Router(self._owner_of)
        self._judge = Judge(keeping)
        self._other_fields = {
            hop for name in self._judge.fields if THEN in name for hop in name.split(THEN)[1:]
        }
        if any("column" in tracking_of(pipeline).paired_on for pipeline in keeping):
            self._other_fields.add("columns")  # A finding ends with its column.
        self._aspects_of = lru_cache(_MOST_REMEMBERED)(self._read_of)
        self._may_cover = lru_cache(_MOST_REMEMBERED)(self._judge.may_cover)
        self._aspects = frozenset(KEYS).union(*map(self._aspects_of, CHOICES["type"]))
        series = ["timeseries"] if self._aspects & TIMESERIES_ASPECTS else []
        self.topics: Collection[str] = {*router.topics, *self._closing.topics, *series}

    def _read_of(self, entity_type: str) -> frozenset[str]:
        of_parents = PARENT_ASPECTS.get(entity_type, ()) if self._judge.nested_fields else ()
        return self._judge.aspects_of(entity_type).union(
            aspects_behind(self._other_fields, entity_type), of_parents
        )

    def _bears(self, entity_type: str, change_type: str, aspect: str) -> bool:
        is_read = aspect in self._aspects_of(entity_type) or is_key(aspect)
        return is_read and change_type not in ("RESTATE", PLATFORM)

    def wants(self, entity_type: str, urn: str, change_type: str, aspect: str, /) -> bool:
        return (
            self._bears(entity_type, change_type, aspect)
            or self._router.wants(entity_type, urn, change_type, aspect)
            or self._closing.wants(entity_type, urn, change_type, aspect)
        )

    def wants_aspect(self, aspect: str, /) -> bool:
        return (
            aspect in self._aspects or self._router.wants_aspect(aspect) or self._closing.wants_aspect(aspect)
        )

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
        if event.error is not None or not self._bears(event.entity_type, event.change_type, event.aspect):
            return
        if event.is_verbatim:
            return
        changed.urns.add(event.urn)
        if self._may_cover(event.urn):
            changed.covered[event.urn] = logged_point(event) or changed.covered.get(event.urn)
            if event.provenance.origin == "ingestion" and event.provenance.run_id:
                changed.run_ids[event.urn] = event.provenance.run_id
