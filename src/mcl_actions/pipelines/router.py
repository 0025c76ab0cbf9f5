"""Intake's hot path: which events are worth decoding, and which pipelines each may match.

A set of pipelines is an int, with one bit for each.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import or_

from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff, keys_needed
from mcl_actions.changes.kinds import KINDS, Topic
from mcl_actions.changes.subject import LATE_FIELDS, is_data_asset, subject_of
from mcl_actions.datahub.urn import Urn
from mcl_actions.events.decoder import Clues
from mcl_actions.events.event import TIMESERIES_ASPECTS, Event
from mcl_actions.events.platform_events import PLATFORM
from mcl_actions.filters.conditions import Facts
from mcl_actions.filters.entity import Entity
from mcl_actions.pipelines.guards import FieldIndex, guards_of, index_by_field
from mcl_actions.pipelines.native import NativePipeline
from mcl_actions.pipelines.pipeline import Candidate, Pipeline

_ABOUT_ANOTHER = frozenset({"schemaField", "assertion", "incident", "dataProcessInstance"})
"""The entity types whose events can have another entity as their subject."""
_ANY_ASPECT = "aspect.changed"
_FAILED = "proposal.failed"
_MOST_REMEMBERED = 4096


@dataclass(frozen=True, slots=True, eq=False)
class _Interest:
    """Who cares about one aspect."""

    by_kind: dict[str, int]
    pipelines: int
    watched: frozenset[str]

    def kinds_for(self, pipelines: int) -> frozenset[str]:
        return self.watched.union(kind for kind, theirs in self.by_kind.items() if theirs & pipelines)


class Router:
    """`also_watch` names kinds to compute even where no pipeline matches."""

    def __init__(self, pipelines: Iterable[Pipeline], also_watch: Collection[str] = ()) -> None:
        self._pipelines = [
            each for each in pipelines if isinstance(each, NativePipeline) and each.mode != "disabled"
        ]
        self._watched = frozenset(also_watch)
        criteria = [(1 << number, pipeline.criteria) for number, pipeline in enumerate(self._pipelines)]
        shared = [(bit, guard) for bit, each in criteria for guard in guards_of(each)]
        self._by_type = index_by_field(shared, ["type"])
        self._by_aspect = index_by_field(shared, ["aspect"])
        self._by_urn = index_by_field(shared, ["platform", "env", "name", "urn"])
        self._by_event = index_by_field(shared, ["origin", "actor", "run_id"])
        self._urn_matters = _union(bit for bit, guard in shared if guard.field in dict(self._by_urn))
        self._beyond_assets = _union(bit for bit, each in criteria if each.names_a_type)
        self._by_kind: dict[str, int] = {}
        self._by_change: dict[str, list[tuple[str, FieldIndex]]] = {}
        for kind in {kind for _, each in criteria for kind in each.kinds}:
            theirs = [(bit, each) for bit, each in criteria if kind in each.kinds]
            guards = [(bit, guard) for bit, each in theirs for guard in guards_of(each, kind)]
            self._by_kind[kind] = _union(bit for bit, _ in theirs)
            self._by_change[kind] = index_by_field(
                guards, KINDS[kind].fields.keys() - LATE_FIELDS.get(kind, ())
            )
        self._interest = lru_cache(_MOST_REMEMBERED)(self._interest_in)
        self._kinds = lru_cache(_MOST_REMEMBERED)(_Interest.kinds_for)
        self._of_type = lru_cache(_MOST_REMEMBERED)(self._allowed_for_type)
        self._of_urn = lru_cache(_MOST_REMEMBERED)(self._allowed_for_urn)
        self.topics: set[Topic] = {KINDS[kind].topic for kind in (*self._by_kind, *self._watched)}
        if any(self._interest(aspect) for aspect in TIMESERIES_ASPECTS):
            self.topics.add("timeseries")

    def wants(self, entity_type: str, urn: str, change_type: str, aspect: str) -> bool:
        """From a message's first fields alone. False only if `route` would find nothing."""
        interest = self._interest(aspect)
        if interest is None or change_type in ("RESTATE", PLATFORM):
            return False
        if interest.watched or entity_type in _ABOUT_ANOTHER:
            return True
        possible = interest.pipelines & self._of_type(entity_type)
        return bool(possible & ~self._urn_matters or (possible and possible & self._of_urn(urn)))

    def clues_for(self, aspect: str) -> Clues:
        interest = self._interest(aspect)
        return keys_needed(aspect, interest.kinds_for(interest.pipelines)) if interest else frozenset()

    def route(self, event: Event) -> tuple[list[Change], list[Candidate]]:
        """All the changes that were computed, once for every pipeline, and the pipelines that may match."""
        interest = self._interest(event.aspect) if event.error is None else self._interest_in_failure(event)
        if interest is None:
            return [], []
        subject = subject_of(event)
        possible = interest.pipelines
        if subject is not None:
            possible &= self._of_type(
                event.entity_type if subject is event.urn else Urn.lenient(subject).type
            )
            if possible & self._urn_matters:
                possible &= self._of_urn(subject)
        for name, index in self._by_event:
            possible &= index.allowed(getattr(event.provenance, name))
        kinds = self._kinds(interest, possible)
        changes = diff(event, kinds) if kinds else []
        if not changes or not possible:
            return changes, []
        return changes, list(self._candidates(event, subject, self._shares(changes, possible, interest)))

    def _shares(
        self, changes: Sequence[Change], possible: int, interest: _Interest
    ) -> dict[int, list[Change]]:
        """By each pipeline's number, the changes that its guards let through."""
        shares: dict[int, list[Change]] = {}
        for change in changes:
            takers = possible & interest.by_kind.get(change.kind, 0)
            for name, index in self._by_change[change.kind] if takers else ():
                takers &= index.allowed(change.fields.get(name))
            while takers:
                number = takers.bit_length() - 1
                takers ^= 1 << number
                shares.setdefault(number, []).append(change)
        return shares

    def _candidates(
        self, event: Event, subject: str | None, shares: dict[int, list[Change]]
    ) -> Iterator[Candidate]:
        if not shares:
            return
        entity = None if subject is None else Entity(subject, self._pipelines[0].ui_url)
        facts = Facts(entity, event.provenance)
        for number in sorted(shares):
            if candidate := self._pipelines[number].sift(event, facts, shares[number]):
                yield candidate

    def _interest_in(self, aspect: str) -> _Interest | None:
        def is_carried(kind: str) -> bool:
            return kind == _ANY_ASPECT or aspect in (KINDS[kind].aspects or ())

        return self._interest_among(set(filter(is_carried, (*self._by_kind, *self._watched))), aspect)

    def _interest_in_failure(self, event: Event) -> _Interest | None:
        return self._interest_among({_FAILED}, event.aspect)

    def _interest_among(self, kinds: set[str], aspect: str) -> _Interest | None:
        by_kind = {}
        for kind in kinds & self._by_kind.keys():
            theirs = self._by_kind[kind]
            for name, index in (*self._by_aspect, *self._by_change[kind]):
                theirs &= index.allowed(aspect) if name == "aspect" else -1
            if theirs:
                by_kind[kind] = theirs
        watched = self._watched & kinds
        return _Interest(by_kind, _union(by_kind.values()), watched) if by_kind or watched else None

    def _allowed_for_type(self, entity_type: str) -> int:
        allowed = -1 if is_data_asset(entity_type) else self._beyond_assets
        for _, index in self._by_type:
            allowed &= index.allowed(entity_type)
        return allowed

    def _allowed_for_urn(self, urn: str) -> int:
        parsed, allowed = Urn.lenient(urn), -1
        for name, index in self._by_urn:
            allowed &= index.allowed(urn if name == "urn" else getattr(parsed, name))
        return allowed


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
