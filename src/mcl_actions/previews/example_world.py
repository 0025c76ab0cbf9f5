"""The events that a test's `given` stands for, and the catalogue that they leave behind."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mcl_actions.actions.messages.targets import FOLLOWS
from mcl_actions.datahub.catalogue import Aspects, Direction, name_set
from mcl_actions.datahub.field_path import aspect_of_fields, field_paths
from mcl_actions.datahub.metadata_model import relationships_in, values_at
from mcl_actions.datahub.names import is_called
from mcl_actions.datahub.series import USAGE, Point, reported_at, series_named, start_of_usage_question
from mcl_actions.datahub.urn import Urn, schema_field_urn
from mcl_actions.errors import InputError
from mcl_actions.events.event import OWN_APP_SOURCE, TIMESERIES_ASPECTS, Event, Undecodable
from mcl_actions.events.files.json_events import event_from_json, read_events
from mcl_actions.pipelines.example_state import Other, State, StateAfter, milliseconds, reading_from, urn_of
from mcl_actions.pipelines.examples import Example, Given, Then

TIME_MS = 1_772_357_400_000
_DAY_MS = 86_400_000
_RUN = "urn:li:dataProcessInstance:test-run"
_SYSTEM_METADATA = {
    "ui": {"properties": {"appSource": "ui"}},
    "self": {"properties": {"appSource": OWN_APP_SOURCE}},
    "ingestion": {"runId": "test-run"},
    "api": {},
}


class MemoryCatalogue:
    """Everything exists in it but what is `gone`, and everyone whom it was not told about can be reached."""

    def __init__(self, subject: str, began_ms: int) -> None:
        self.held: dict[str, dict[str, dict[str, Any]]] = {}
        self.gone: set[str] = set()
        self.followers: list[str] = []
        self._subject = subject
        self._began_ms = began_ms
        self._points: defaultdict[tuple[str, str], list[Point]] = defaultdict(list)
        """By URN and aspect, the last one that was written first."""
        self._described: set[str] = set()

    def hold(self, urn: str, aspects: Aspects) -> None:
        """What was so before the test began. A point of a time series with no time is from the day before."""
        for name in aspects.keys() & TIMESERIES_ASPECTS:
            self._points[urn, name].insert(0, {"timestampMillis": self._began_ms - _DAY_MS} | aspects[name])
        stored = {name: value for name, value in aspects.items() if name not in TIMESERIES_ASPECTS}
        self.held[urn] = merged(self.held.get(urn, {}), stored)

    def hold_state(self, urn: str, state: State) -> None:
        for each, aspects in {urn: state.to_aspects(Urn.lenient(urn).type), **state.of_columns(urn)}.items():
            self.hold(each, aspects)

    def apply(self, event: Event) -> None:
        if event.change_type == "DELETE" and event.aspect.endswith("Key"):
            self.gone.add(event.urn)
        elif event.change_type == "DELETE":
            self.held.get(event.urn, {}).pop(event.aspect, None)
        elif event.aspect in TIMESERIES_ASPECTS:
            self._points[event.urn, event.aspect].insert(0, event.after or {})
        else:
            self.held.setdefault(event.urn, {})[event.aspect] = event.after or {}
            if event.aspect.endswith("Key"):
                self.gone.discard(event.urn)

    def describe(self, urn: str, other: Other) -> None:
        self.hold_state(urn, other)
        if other.model_fields_set & {"email", "slack", "aspects"}:
            self._described.add(urn)
        if other.exists is False:
            self.gone.add(urn)

    def add_reader(self, urn: str, reader: str) -> None:
        name, edges = reading_from(Urn.lenient(reader).type, [urn])
        aspect = self.held.get(reader, {}).get(name, {})
        self.hold(reader, {name: {key: [*aspect.get(key, ()), *more] for key, more in edges.items()}})

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        if urn in self.gone:
            return None
        held = merged({} if urn in self._described else _made_up_contact(urn), self.held.get(urn, {}))
        found = {
            name: held[name] if name in held else self._worked_out(urn, name) for name in name_set(names)
        }
        return {name: aspect for name, aspect in found.items() if aspect is not None}

    def _worked_out(self, urn: str, name: str) -> dict[str, Any] | None:
        if series := series_named(name):
            return series.latest(self._points.get((urn, series.aspect), ()))
        if aspect := aspect_of_fields(name):
            paths = field_paths(self.held.get(urn, {}))
            fields = {path: self.held.get(schema_field_urn(urn, path), {}) for path in paths}
            return {path: held[aspect] for path, held in fields.items() if aspect in held} or None
        since_ms = start_of_usage_question(name)
        return (
            {"reported": True} if since_ms and self._reports_usage(Urn.lenient(urn).name, since_ms) else None
        )

    def _reports_usage(self, platform: str, since_ms: int) -> bool:
        """A test tells of few tables, so if the entity has any usage, others are taken to have it still."""
        own = (self._subject, *self.held.get(self._subject, {}).get("siblings", {}).get("siblings", ()))
        return any(
            urn in own or reported_at(point) >= since_ms
            for (urn, aspect), points in self._points.items()
            if aspect == USAGE and Urn.lenient(urn).platform == platform
            for point in points
        )

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        if FOLLOWS in types:
            return self.followers if urn == self._subject else []
        edges = [edge for edge in self._edges() if edge[1] in types]
        if direction == "OUTGOING":
            return list(dict.fromkeys(destination for source, _, destination in edges if source == urn))
        return list(dict.fromkeys(source for source, _, destination in edges if destination == urn))

    def _edges(self) -> Iterator[tuple[str, str, str]]:
        for urn in (urn for urn in self.held if urn not in self.gone):
            for name, aspect in self.held[urn].items():
                for path, relationship in relationships_in(name).items():
                    yield from ((urn, relationship, other) for other in values_at(aspect, path))

    async def named(self, entity_type: str, name: str) -> Sequence[str]:
        of_type = [urn for urn in self.held if Urn.lenient(urn).type == entity_type]
        return [urn for urn in of_type if is_called(urn, self.held[urn], name)]


def merged(old: Aspects, new: Aspects) -> dict[str, dict[str, Any]]:
    return {name: old.get(name, {}) | new.get(name, {}) for name in (*old, *new)}


def _made_up_contact(urn: str) -> Aspects:
    parsed = Urn.lenient(urn)
    handle = "".join(each if each.isalnum() or each in ".-_" else "-" for each in parsed.name)
    if parsed.type == "corpGroup":
        return {"corpGroupInfo": {"slack": f"#{handle}"}}
    email = parsed.name if "@" in parsed.name else f"{handle}@example.com"
    return {"corpUserInfo": {"email": email}} if parsed.type == "corpuser" else {}


def world_of(example: Example, root: Path) -> tuple[list[Event], MemoryCatalogue]:
    """Raises InputError if a recorded event cannot be read."""
    given = example.given
    if given.event:
        events = list(_recorded(given.event, root))
        subject = events[0].urn
        catalogue = MemoryCatalogue(subject, events[0].time_ms)
    else:
        subject, time_ms = given.entity, milliseconds(given.now) or TIME_MS
        catalogue = MemoryCatalogue(subject, time_ms)
        catalogue.hold_state(subject, given.before)
        catalogue.hold(_RUN, {"dataProcessInstanceRelationships": {"parentTemplate": subject}})
        events = list(_made_up(given, catalogue.held, time_ms))
    for event in events:
        catalogue.apply(event)
        if event.provenance.actor and example.lookups.actor_groups:
            groups = [urn_of("corpGroup", name) for name in example.lookups.actor_groups]
            catalogue.hold(event.provenance.actor, {"groupMembership": {"groups": groups}})
    described = {subject: example.lookups, **example.others}
    for urn, other in described.items():
        catalogue.describe(urn, other)
    for urn, other in described.items():
        for reader in other.downstream:
            catalogue.add_reader(urn, urn_of("dataset", reader))
    catalogue.followers = [urn_of("corpuser", name) for name in example.lookups.followers]
    return events, catalogue


def happen(given: Given, subject: str, then: Then, now: float, catalogue: MemoryCatalogue) -> list[Event]:
    """The events of later changes to a test's entity and to others, which the catalogue then shows."""
    changes = {subject: then.after}
    for name, state in then.others.items():
        changes[urn_of("dataset", name)] = StateAfter.model_construct(state.model_fields_set, **dict(state))
    events: list[Event] = []
    for urn, after in changes.items():
        before = State(exists=urn not in catalogue.gone or after.exists is not True)
        later = given.model_copy(update={"entity": urn, "before": before, "after": after})
        events += _made_up(later, catalogue.held, round(now * 1000))
    for event in events:
        catalogue.apply(event)
    return events


def _recorded(source: str | dict[str, Any], root: Path) -> Iterator[Event]:
    if isinstance(source, dict):
        yield event_from_json(source)
        return
    read = list(read_events(root / source))
    if not read:
        raise InputError(f"{source} holds no events")
    for line, event in read:
        if isinstance(event, Undecodable):
            raise InputError(f"{source}:{line}: {event}")
        yield event


def _made_up(given: Given, held: Mapping[str, Aspects], time_ms: int) -> Iterator[Event]:
    def event(urn: str, aspect: str, before: Any, after: Any) -> Event:
        return event_from_json(
            {
                "entityUrn": urn,
                "changeType": "DELETE" if after is None else "UPSERT",
                "aspectName": aspect,
                "aspect": None if after is None else {"value": after},
                "previousAspectValue": None if before is None else {"value": before},
                "created": {
                    "time": time_ms,
                    "actor": urn_of("corpuser", given.actor),
                },
                "systemMetadata": _SYSTEM_METADATA[given.origin],
            }
        )

    urn, entity_type, outcome = given.entity, Urn.lenient(given.entity).type, given.after
    for each, written in {urn: outcome.to_aspects(entity_type), **outcome.of_columns(urn)}.items():
        before = held.get(each, {})
        for aspect, after in merged(before, written).items():
            if aspect in TIMESERIES_ASPECTS:
                # DataHub logs each point alone, with no previous value.
                yield event(each, aspect, None, {"timestampMillis": time_ms} | after)
            elif before.get(aspect) != after:
                yield event(each, aspect, before.get(aspect), after)
    key_aspect, key = "corpUserKey" if entity_type == "corpuser" else f"{entity_type}Key", {"urn": urn}
    if (given.before.exists is False) != (outcome.exists is False):
        yield (
            event(urn, key_aspect, key, None)
            if outcome.exists is False
            else event(urn, key_aspect, None, key)
        )
    if outcome.assertion:
        result = {"type": "FAILURE" if outcome.assertion == "failed" else "SUCCESS"}
        if outcome.severity:
            result["severity"] = outcome.severity.upper()
        yield event(
            "urn:li:assertion:test", "assertionRunEvent", None, {"asserteeUrn": urn, "result": result}
        )
    if outcome.run:
        result = {"type": "FAILURE" if outcome.run == "failed" else "SUCCESS"}
        yield event(_RUN, "dataProcessInstanceRunEvent", None, {"status": "COMPLETE", "result": result})
    if outcome.incident:
        status = {"state": "ACTIVE" if outcome.incident == "raised" else "RESOLVED"}
        yield event("urn:li:incident:test", "incidentInfo", None, {"entities": [urn], "status": status})
