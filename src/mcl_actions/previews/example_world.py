"""The events that a test's `given` stands for, and the catalogue that they leave behind."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from mcl_actions.datahub.catalogue import Aspects, Direction, name_set
from mcl_actions.datahub.metadata_model import relationships_in
from mcl_actions.datahub.names import is_called
from mcl_actions.datahub.urn import Urn
from mcl_actions.errors import InputError
from mcl_actions.events.event import OWN_APP_SOURCE, Event, Undecodable
from mcl_actions.events.files.json_events import event_from_json, read_events
from mcl_actions.filters.predicates import values_at
from mcl_actions.pipelines.example_state import Other, State, StateAfter, milliseconds, urn_of
from mcl_actions.pipelines.examples import Example, Given

TIME_MS = 1_772_357_400_000
_RUN = "urn:li:dataProcessInstance:test-run"
_SYSTEM_METADATA = {
    "ui": {"properties": {"appSource": "ui"}},
    "self": {"properties": {"appSource": OWN_APP_SOURCE}},
    "ingestion": {"runId": "test-run"},
    "api": {},
}


class MemoryCatalogue:
    """Everything exists in it but what is `gone`, and everyone whom it was not told about can be reached."""

    def __init__(self) -> None:
        self.held: dict[str, dict[str, dict[str, Any]]] = {}
        self.downstream: dict[str, list[str]] = {}
        self.gone: set[str] = set()
        self._described: set[str] = set()

    def hold(self, urn: str, aspects: Aspects) -> None:
        self.held[urn] = merged(self.held.get(urn, {}), aspects)

    def apply(self, event: Event) -> None:
        if event.change_type != "DELETE":
            self.held.setdefault(event.urn, {})[event.aspect] = event.after or {}
        elif event.aspect.endswith("Key"):
            self.gone.add(event.urn)
        else:
            self.held.get(event.urn, {}).pop(event.aspect, None)

    def describe(self, urn: str, other: Other) -> None:
        self.hold(urn, other.to_aspects(Urn.lenient(urn).type))
        self.downstream[urn] = [urn_of("dataset", name) for name in other.downstream]
        if other.model_fields_set & {"email", "slack", "aspects"}:
            self._described.add(urn)
        if other.exists is False:
            self.gone.add(urn)

    async def aspects(self, urn: str, names: Collection[str]) -> Aspects | None:
        if urn in self.gone:
            return None
        held = merged({} if urn in self._described else _made_up_contact(urn), self.held.get(urn, {}))
        return {name: held[name] for name in name_set(names) if name in held}

    async def related(self, urn: str, direction: Direction, types: Collection[str]) -> Sequence[str]:
        if direction == "INCOMING" and "DownstreamOf" in types:
            return self.downstream.get(urn, [])
        if direction == "OUTGOING" and "DownstreamOf" in types:
            return [other for other, readers in self.downstream.items() if urn in readers]
        edges = [edge for edge in self._edges() if edge[1] in types]
        if direction == "OUTGOING":
            return [destination for source, _, destination in edges if source == urn]
        return [source for source, _, destination in edges if destination == urn]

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
    given, catalogue = example.given, MemoryCatalogue()
    if given.event:
        events = list(_recorded(given.event, root))
        subject = events[0].urn
    else:
        subject, before = given.entity, given.before.to_aspects(Urn.lenient(given.entity).type)
        events = list(_made_up(given, before, milliseconds(given.now) or TIME_MS))
        catalogue.hold(subject, before)
        catalogue.hold(_RUN, {"dataProcessInstanceRelationships": {"parentTemplate": subject}})
    for event in events:
        catalogue.apply(event)
        if event.provenance.actor and example.lookups.actor_groups:
            groups = [urn_of("corpGroup", name) for name in example.lookups.actor_groups]
            catalogue.hold(event.provenance.actor, {"groupMembership": {"groups": groups}})
    for urn, other in {subject: example.lookups, **example.others}.items():
        catalogue.describe(urn, other)
    return events, catalogue


def happen(
    given: Given, subject: str, after: StateAfter, now: float, catalogue: MemoryCatalogue
) -> list[Event]:
    """The events of a later change to a test's entity, which the catalogue then shows."""
    later = given.model_copy(update={"entity": subject, "before": State(), "after": after})
    events = list(_made_up(later, catalogue.held.get(subject, {}), round(now * 1000)))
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


def _made_up(given: Given, held: Aspects, time_ms: int) -> Iterator[Event]:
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
    for aspect, after in merged(held, outcome.to_aspects(entity_type)).items():
        if held.get(aspect) != after:
            yield event(urn, aspect, held.get(aspect), after)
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
