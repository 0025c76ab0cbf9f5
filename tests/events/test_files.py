"""Files of events, and the JSON forms of one event."""

import gzip
import io
import json
import random

import fastavro
import pytest

from mcl_actions.documents.text_files import read_text
from mcl_actions.errors import InputError
from mcl_actions.events.avro.json_form import from_avro_json
from mcl_actions.events.avro.layouts import MCL_LAYOUTS
from mcl_actions.events.event import Event, Undecodable
from mcl_actions.events.files.json_events import event_from_json, read_events
from mcl_actions.events.files.json_records import RECORD_LIMIT
from tests.rig.mcl import dataset, record

NOTE = {"description": "Café, 5 €"}
BARE = {
    "entityType": "dataset",
    "entityUrn": dataset(),
    "changeType": "UPSERT",
    "aspectName": "datasetProperties",
    "aspect": {"value": NOTE},
}
LINE = json.dumps(BARE, ensure_ascii=False)
INDENTED = json.dumps(BARE, ensure_ascii=False, indent=2)
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.fixture
def read(tmp_path):
    def lines_and_values(content, encoding="utf-8"):
        path = tmp_path / "events"
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return [
            (line, item.after if isinstance(item, Event) else str(item)) for line, item in read_events(path)
        ]

    return lines_and_values


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, ending):
    assert read(f"{LINE}\n\n  {LINE}".replace("\n", ending), encoding) == [(1, NOTE), (3, NOTE)]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (f"[{LINE},{LINE}]", [1, 1]),
        (f"[\n{INDENTED},\n{INDENTED}\n]\n", [2, 13]),
        (f"{INDENTED}\n{INDENTED}", [1, 12]),
        (f"{LINE}\n\ufeff{LINE}\n", [1, 2]),
        ("[]", []),
        ("", []),
    ],
)
def test_arrays_and_indented_objects(read, content, lines):
    assert read(content) == [(line, NOTE) for line in lines]


@pytest.mark.parametrize("joint", ["\n", ","])
def test_records_span_the_chunks_of_a_long_file(read, joint):
    large = {"description": "é" * 700_000}
    lines = [*[LINE] * 2000, json.dumps(BARE | {"aspect": {"value": large}}, indent=1), LINE]
    assert [value for _, value in read(joint.join(lines))] == [*[NOTE] * 2000, large, NOTE]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (LINE[:60], "cut short"),
        ('{"aspect":', "not valid JSON"),
        ("{'a': 1}", "column 2"),
        ("[2026-03-01] INFO started", "not a JSON object"),
        ('{"a":' * 5000, "nested too deeply"),
        ('{"a": NaN}', "not valid JSON"),
        ('{"event_type": "EntityChangeEvent_v1", "event": {}}', "its event_type is EntityChangeEvent_v1"),
        ('{"proposedSnapshot": {}}', "diff OLD NEW"),
        (json.dumps(BARE | {"entityUrn": None}), "no entityUrn"),
        (json.dumps(BARE | {"entityUrn": "db.orders"}), "urn:li:<type>:<id>"),
        (json.dumps(BARE | {"aspectName": "<b>status</b>"}), "aspectName should be one word"),
        (json.dumps(BARE | {"changeType": "MERGE"}), "one of UPSERT"),
        (json.dumps(BARE | {"aspect": NOTE}), "aspect needs a `value`"),
        (json.dumps(BARE | {"created": {"time": "today"}}), "created.time should be a whole number"),
        (json.dumps(BARE | {"previousAspect": {"value": {}}}), "did you mean previousAspectValue"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_line_is_reported_by_number_and_the_rest_are_read(read, bad, cause):
    first, (line, reason), *rest = read(f"{LINE}\n{bad}\n{LINE}\n{LINE}\n")
    assert (first, line, rest) == ((1, NOTE), 2, [(3, NOTE), (4, NOTE)])
    assert cause in reason


def test_a_bad_object_in_an_indented_array_costs_only_itself(read):
    broken = INDENTED.replace('"UPSERT",', '"UPSERT"')
    assert read(f"[\n{broken},\n{INDENTED}\n]") == [
        (2, "not valid JSON: expecting ',' delimiter at line 6, column 3"),
        (13, NOTE),
    ]


def test_an_array_that_was_cut_short_says_so(read):
    assert read(f"[{LINE},\n")[1:] == [(2, "the file ends before its array does, so it may be cut short")]


def test_a_record_past_the_limit_is_refused_alone(read):
    assert read('{"a": "' + "a" * RECORD_LIMIT + f'"}}\n{LINE}') == [
        (1, "larger than the limit of 32 MB for one record"),
        (2, NOTE),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(gzip.compress(INDENTED.encode(), mtime=0), "unpack an archive"), (b"Obj\x01\0\0\0", "not a text file")],
)
def test_what_is_not_text_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["name: ÉÈ ø\n", "name: Ã Ã Ã\n", "x: 5°\n", "a,b\nx,José", "name,owner\nx,é\n", "# coding: latin-1\né"],
)
def test_text_that_is_not_prose_is_read_as_it_was_written(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a", limit=1000) == text


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_in_any_mix_of_scripts_and_signs_is_read_as_it_was_written(tmp_path, encoding):
    chance, signs = random.Random(1), "ab ,:#~@\né°€“½ÃИван数据🎉"
    notes = ["".join(chance.choices(signs, k=length)) for length in range(60)]
    pipelines = [f"name: a\nwhen: tag.added\ndo: [log]\n# {note}" for note in notes]
    for text in ["table,team,note\nsales.*,#sales,Иван\nhr.*,#people,ok\n", *pipelines]:
        (tmp_path / "a").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "a", limit=1000) == text


def test_a_large_file_is_not_misjudged_by_where_its_sample_ends(tmp_path):
    (tmp_path / "a").write_text(text := "a" + "é " * 1_500_000 + "ééé", encoding="utf-8")
    (tmp_path / "b").write_text(f"aa{text}", encoding="utf-8")
    assert read_text(tmp_path / "a", limit=10**7) == text
    assert read_text(tmp_path / "b", limit=10**7) == f"aa{text}"


def test_a_whole_file_has_a_limit_and_must_exist(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_text(tmp_path / "a", limit=1000)
    (tmp_path / "a").write_text("a" * 1001)
    with pytest.raises(InputError, match="limit of 1 kB"):
        read_text(tmp_path / "a", limit=1000)


def test_the_official_frameworks_failed_events_log(read):
    registry = pytest.importorskip("datahub_actions.event.event_registry")
    from datahub.metadata.schema_classes import GenericAspectClass
    from datahub_actions.event.event_envelope import EventEnvelope

    aspect = GenericAspectClass(json.dumps(NOTE, ensure_ascii=False).encode(), "application/json")
    failed = registry.MetadataChangeLogEvent(**BARE | {"aspect": aspect})
    envelope = EventEnvelope(registry.METADATA_CHANGE_LOG_EVENT_V1_TYPE, failed, {"kafka": {"offset": 1}})
    assert read(envelope.as_json() + "\n") == [(1, NOTE)]


def test_the_samples_in_datahubs_docs(shared_data):
    samples = json.loads((shared_data / "mcl_samples.json").read_text())
    events = [event_from_json(sample["event"]) for sample in samples]
    assert [event.after for event in events] == [
        json.loads(sample["event"]["aspect"]["value"]) for sample in samples
    ]


def test_half_a_surrogate_pair_does_not_cost_the_event(read):
    assert read(json.dumps(BARE | {"aspect": {"value": '{"description": "a\\ud83d"}'}})) == [
        (1, {"description": "a?"})
    ]


@pytest.mark.parametrize("message_id", [bytes(range(240, 256)), b"0123456789abcdef"])
def test_the_stored_form_keeps_every_byte(message_id):
    given = record("status", {}, {}) | {"auditHeader": {"messageId": message_id}}
    given["aspect"]["value"] = b"\xff not UTF-8 \0"
    line = Event(given).dump()
    assert Event.load(line).record == event_from_json(json.loads(line)).record == given


@pytest.mark.parametrize("wrapped", [True, False])
def test_avros_json_form(read, wrapped):
    given = record("datasetProperties", None, {}, runId="r", properties={"string": "x"})
    given["aspect"]["value"] = json.dumps(NOTE, ensure_ascii=False).encode()
    text = io.StringIO()
    fastavro.json_writer(text, MCL_LAYOUTS["1.6"], [given], write_union_type=wrapped)
    event = event_from_json(from_avro_json(text.getvalue()))
    assert (event.urn, event.after, event.provenance.run_id, event.time_ms) == (
        dataset(),
        NOTE,
        "r",
        given["created"]["time"],
    )
    assert event.record["systemMetadata"]["properties"] == {"string": "x"}
    if wrapped:
        assert read(text.getvalue()) == [(1, NOTE)]


def test_the_events_api_may_send_plain_text_or_nonsense():
    payload = {"value": '{"a": "é"}', "contentType": "application/json"}
    assert from_avro_json(json.dumps({"payload": payload}))["payload"]["value"] == '{"a": "é"}'.encode()
    with pytest.raises(Undecodable, match="not JSON"):
        from_avro_json("<html>")


def test_a_failed_proposal_is_checked_like_any_event():
    event = event_from_json({"metadataChangeProposal": BARE, "error": "No such tag"})
    assert (Event.load(event.dump()).error, event.urn) == ("No such tag", dataset())
    for proposal in (7, {"entityUrn": dataset()}, BARE | {"aspectName": 7}):
        with pytest.raises(Undecodable):
            event_from_json({"metadataChangeProposal": proposal, "error": "x"})
