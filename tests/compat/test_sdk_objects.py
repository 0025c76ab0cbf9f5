"""The objects that plugins get must be those that the official SDK would have made."""

import json
import random

import pytest

from mcl_actions.compat.envelopes import envelope_of
from mcl_actions.events.event import Event
from tests.rig import mcl

registry = pytest.importorskip("datahub_actions.event.event_registry")


def types_in(value):
    if not hasattr(value, "items"):
        return type(value)
    return type(value), [(key, types_in(item)) for key, item in value.items()]


def test_any_change_log_event_is_built_as_the_sdk_reads_it():
    from mcl_actions.compat.chain import change_log_event

    chance = random.Random(16)

    def some(**fields):
        return {key: chance.choice([value, value, None]) for key, value in fields.items()}

    def stamp():
        return mcl.STAMP | some(impersonator="urn:li:corpuser:other", message="é")

    def system():
        texts = some(runId="run", lastRunId="last", pipelineName="p", version="2", ofALaterRelease="x")
        stamps = some(aspectCreated=stamp(), aspectModified=stamp())
        return texts | stamps | some(lastObserved=1, schemaVersion=2, properties={"appSource": "ui", "": ""})

    for _ in range(300):
        before, after = (chance.choice([None, mcl.tags("a"), {"description": "é\n"}]) for _ in range(2))
        record = mcl.record("globalTags", before, after) | some(
            systemMetadata=system(),
            previousSystemMetadata=system(),
            created=stamp(),
            headers=chance.choice([{}, {"a": "b"}]),
            entityKeyAspect={"value": b"{}", "contentType": "application/json"},
        )
        body = envelope_of(Event(record))["event"]
        ours, theirs = change_log_event(body), registry.MetadataChangeLogEvent.from_json(json.dumps(body))
        assert (ours, types_in(ours), ours.as_json()) == (theirs, types_in(theirs), theirs.as_json())
