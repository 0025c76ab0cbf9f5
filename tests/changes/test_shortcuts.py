"""What the raw bytes rule out must be what parsing would rule out."""

import json
import random
import re
from functools import partial
from types import SimpleNamespace

import pytest

from mcl_actions.changes import diff as diffing
from mcl_actions.changes.diff import diff
from mcl_actions.changes.kinds import KINDS as ALL_KINDS
from mcl_actions.changes.kinds import expand
from mcl_actions.changes.schema_shortcut import edited_part
from mcl_actions.events import event as events
from mcl_actions.events.avro.layouts import MCL_LAYOUTS
from mcl_actions.events.avro.reader import Layout
from mcl_actions.events.decoder import Decoder
from mcl_actions.events.event import SYSTEM_ACTOR, Event, Undecodable
from mcl_actions.events.kafka.source import open_registry
from mcl_actions.events.registries.registry import RegistrySettings
from tests.rig import mcl

LAYOUT = Layout(MCL_LAYOUTS["1.6"])
KINDS = ["tag.added", "tag.removed", "term.added", "term.removed", "description.changed", "column.added"]


def scanned(record):
    data = mcl.framed(record)
    head, head_end = LAYOUT.head(data, 5, LAYOUT.peek(data, 5))
    return LAYOUT.event(head, data, 5, head_end)


def columns(chance):
    extras = {
        "globalTags": lambda: mcl.tags(*chance.sample("abc", chance.randrange(3))),
        "glossaryTerms": lambda: mcl.terms(*chance.sample("abc", chance.randrange(3))),
        "description": lambda: chance.choice(["", "é", "a\\u0041", 'the "globalTags"']),
    }
    return [
        {"fieldPath": path} | {key: make() for key, make in extras.items() if chance.random() < 0.1}
        for path in chance.sample(["id", "[version=2.0].[type=string].id", "name", "é"], chance.randrange(4))
    ]


def spelt(chance, value):
    """Any of the ways in which JSON may write it, down to a key with an escaped letter."""
    text = json.dumps(value, ensure_ascii=chance.random() < 0.5, indent=chance.choice([None, 1]))

    def escaped(key):
        at = chance.randrange(len(key[0]))
        return f"{key[0][:at]}\\u{ord(key[0][at]):04{chance.choice('xX')}}{key[0][at + 1 :]}"

    if chance.random() < 0.2:
        text = re.sub(r'(?<=")(globalTags|glossaryTerms|description)(?=":)', escaped, text)
    return {"value": (chance.choice(["", "", "", " "]) + text).encode(), "contentType": "application/json"}


def schema_record(chance):
    aspect, listed = chance.choice(
        [("schemaMetadata", "fields"), ("editableSchemaMetadata", "editableSchemaFieldInfo")]
    )
    before, after = (spelt(chance, {listed: columns(chance)}) for _ in range(2))
    change_type, before, after = chance.choice(
        [("UPSERT", before, after)] * 4
        + [("UPSERT", None, after), ("UPSERT", after, after)]
        + [("DELETE", before, None), ("DELETE", None, after), ("DELETE", after, after)]
    )
    return mcl.record(aspect, change_type=change_type) | {"previousAspectValue": before, "aspect": after}


def test_skipping_a_schema_unparsed_never_drops_a_change(monkeypatch):
    chance, parsed = random.Random(16), []
    cases = [(schema_record(chance), chance.sample(KINDS, chance.randint(1, 2))) for _ in range(3000)]
    monkeypatch.setattr(diffing, "edited_part", lambda _: None)
    monkeypatch.setattr(events, "parse_json", lambda text: parsed.append(text) or json.loads(text))
    found = [diff(scanned(record), kinds) for record, kinds in cases]
    with_shortcuts = len(parsed)

    monkeypatch.setattr(Event, "may_hold", lambda *_: True)
    monkeypatch.setattr(Event, "is_verbatim", False)
    assert found == [diff(Event(record), kinds) for record, kinds in cases]
    assert {change.kind for changes in found for change in changes} == set(KINDS)
    assert with_shortcuts < 0.9 * (len(parsed) - with_shortcuts)


async def test_screening_messages_by_their_bytes_never_drops_a_change(datahub):
    chance = random.Random(17)
    records = [schema_record(chance) for _ in range(400)]
    messages = [SimpleNamespace(value=partial(mcl.framed, each), headers=list) for each in records]
    registry = open_registry(RegistrySettings(url=datahub.registry_url))
    for kind in ("tag.added", "term.removed", "description.changed"):
        clues_for = partial(diffing.keys_needed, kinds=frozenset({kind}))
        kept = await Decoder(registry).read(messages, lambda *_: True, clues_for)
        expected = list(filter(None, (diff(Event(each), kind) for each in records)))
        assert list(filter(None, (diff(event, kind) for _, event in kept))) == expected
        assert 0 < len(expected) <= len(kept) < len(records)
    await registry.close()


PATHS = [
    *("a", "b", "c", "d", "é", "s", "s.x", "s.y"),
    *(f"[version=2.0].{path}" for path in ("[type=int].a", "[type=long].a", "[key=True].[type=int].b")),
    *(f"[version=2.0].[type=array].[type=struct].s{member}" for member in ("", ".[type=int].x")),
]
UNION = [f"[version=2.0].[type=union].{branch}u" for branch in ("", "[type=int].", "[type=null].")]


def any_column(chance):
    column = {
        "fieldPath": chance.choice(PATHS if chance.random() < 0.95 else UNION),
        "nativeDataType": chance.choice(["int", "int", "bigint", "struct<x:int>", "struct<x:int,y:int>"]),
    }
    extras = {"nullable": True, "isPartOfKey": True, "description": "d", "globalTags": mcl.tags("t")}
    return column | {key: value for key, value in extras.items() if chance.random() < 0.15}


def edited_schema(chance):
    old = [any_column(chance) for _ in range(chance.randrange(6))]
    new = list(old)
    for _ in range(chance.randint(1, 2)):
        at = chance.randint(0, len(new))
        put = [any_column(chance)][: chance.randrange(2)]
        if put and at < len(new) and chance.random() < 0.5:
            put[0]["fieldPath"] = new[at]["fieldPath"]
        new[at : at + chance.randrange(2)] = put
    keys = [["a"] if chance.random() < 0.1 else [] for _ in range(2)]
    before, after = (
        {"fields": fields, "primaryKeys": own} for fields, own in zip((old, new), keys, strict=True)
    )
    return mcl.event("schemaMetadata", before, after)


def test_parsing_only_the_edited_columns_gives_the_same_changes(monkeypatch):
    chance, kinds = random.Random(25), ALL_KINDS.keys() - {"aspect.changed"}
    cases = [edited_schema(chance) for _ in range(4000)] + [Event(schema_record(chance)) for _ in range(500)]
    assert sum(bool(part and part.other_paths) for part in map(edited_part, cases)) > 1000
    found = [diff(each, kinds) for each in cases]
    monkeypatch.setattr(diffing, "edited_part", lambda _: None)
    assert found == [diff(each, kinds) for each in cases]
    assert {change.kind for changes in found for change in changes} >= set(expand("column.*"))


def test_a_schema_that_is_cut_short_is_still_reported():
    record = mcl.record("schemaMetadata", mcl.schema("id"), mcl.schema("id", "name"))
    record["aspect"]["value"] = record["aspect"]["value"][:30]
    with pytest.raises(Undecodable, match="is not JSON"):
        diff(scanned(record), ["tag.added"])


def test_the_bytes_tell_a_replay_as_the_whole_record_does():
    chance, verdicts = random.Random(16), set()

    def system():
        source = chance.choice(["systemUpdate", "ui"])
        values = {
            "properties": {chance.choice(["appSource", "other"]): source},
            "runId": chance.choice(["systemUpdate", "global-tags-v1"]),
            "version": chance.choice("12"),
            "schemaVersion": chance.randrange(2),
        }
        return {key: value for key, value in values.items() if chance.random() < 0.7} or None

    for _ in range(2000):
        before, after = (chance.choice([None, mcl.tags("a"), mcl.tags("systemUpdate")]) for _ in range(2))
        change_type = chance.choice(["UPSERT", "UPSERT", "DELETE", "RESTATE"])
        actor = chance.choice([SYSTEM_ACTOR, mcl.ACTOR])
        record = mcl.record("globalTags", before, after, change_type=change_type, actor=actor)
        record |= {"systemMetadata": system(), "previousSystemMetadata": system()}
        verdicts.add(verdict := Event(record).is_replay)
        assert scanned(record).is_replay == verdict, record
    assert verdicts == {True, False}
