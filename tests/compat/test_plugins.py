"""Plugins of the official framework, unmodified."""

import json

import pytest

from tests.rig import mcl
from tests.rig.official import (
    PLUGINS,
    change_log,
    entity_change,
    entries,
    install,
    invoke,
    official,
    replay,
    statuses,
)


def tables(*names, partition=0):
    return [
        entity_change(table=name)
        | {"meta": {"kafka": {"topic": "t", "offset": offset, "partition": partition}}}
        for offset, name in enumerate(names)
    ]


def without(text):
    return [{"type": f"{PLUGINS}:Without", "config": {"text": text}}]


def test_a_plugin_gets_real_objects_in_order_on_one_thread(tmp_path, recording, datahub):
    install(tmp_path, recording.file(datahub={"server": datahub.url, "retry_max_times": 1}))
    events = [change_log("status", {"removed": True}), entity_change(parameters={"a": 1}), *tables(*"abcdef")]
    assert replay(tmp_path, events).exit_code == 0
    create, log, change, *_, close = calls = recording.calls()
    assert (create["pipeline"], create["server"], close["call"]) == ("theirs", datahub.url, "close")
    assert log["seen"] == {
        "class": "MetadataChangeLogEvent",
        "is_log": True,
        "value": repr(b'{"removed": true}'),
    }
    assert change["seen"] == {"class": "EntityChangeEvent", "is_log": False, "parameters": [None, {"a": 1}]}
    assert recording.tables()[2:] == list("abcdef")
    assert len({each["thread"] for each in calls}) == 1


def test_filters_and_transformers_run_before_a_plugin_or_one_of_our_actions(tmp_path, recording):
    stages = {
        "filters": without("noise"),
        "transform": [{"type": f"{PLUGINS}.Rename", "config": {"old": "orders", "new": "sales"}}],
    }
    install(tmp_path, recording.file(**stages), official(name="greeter", **stages))
    printed = replay(tmp_path, tables("noise", "orders")).stdout
    assert recording.tables() == ["sales"]
    assert printed.count("Hello world!") == 1 and mcl.dataset("sales") in printed


def test_a_failure_is_tried_retry_count_times_more_and_kept(tmp_path, recording):
    options = {"retry_count": "2", "failed_events_dir": str(tmp_path / "failed")}
    install(
        tmp_path,
        recording.file({"fail": "bad", "api_token": "s3cret-token"}, name="My.Sync", options=options),
    )
    events = tables("bad", "good")
    result = replay(tmp_path, events)
    assert result.exit_code == 1 and recording.tables() == ["bad", "bad", "bad", "good"]
    failed, _ = entries(tmp_path)
    assert failed.status == "failed" and "the ticket system refused" in failed.reason
    assert json.loads((tmp_path / "failed/my_sync/failed_events.log").read_text()) == events[0]
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".mcl-actions").iterdir())
    assert b"s3cret-token" not in stored and "s3cret-token" not in result.text


def test_throw_halts_the_pipeline_and_its_work_survives_an_edit(tmp_path, recording):
    install(tmp_path, recording.file({"fail": "bad"}, options={"failure_mode": "throw"}))
    assert replay(tmp_path, tables("first", "bad", "last")).exit_code == 1
    assert recording.tables() == ["first", "bad"] and statuses(tmp_path)[:2] == ["done", "held"]
    install(tmp_path, recording.file(options={"failure_mode": "throw"}))
    assert invoke("run", tmp_path, "--drain").exit_code == 0
    assert recording.tables() == ["first", "bad", "bad", "last"]


def test_work_is_not_handed_to_another_kind_of_action(tmp_path, recording):
    install(tmp_path, recording.file({"defer": "held"}))
    replay(tmp_path, tables("held"))
    install(tmp_path, official())
    assert "Hello" not in invoke("run", tmp_path, "--drain").text
    assert "another kind of action" in entries(tmp_path)[0].reason


def test_a_deferred_event_comes_back_though_later_ones_were_filtered_or_failed(tmp_path, recording):
    install(tmp_path, recording.file({"defer": "held", "fail": "bad"}, filters=without("noise")))
    replay(tmp_path, tables("held", "noise", "bad"))
    assert statuses(tmp_path)[1:] == ["skipped", "failed"]
    install(tmp_path, recording.file())
    assert invoke("run", tmp_path, "--drain").exit_code == 0
    assert recording.tables() == ["held", "bad", "held"]


def test_an_acknowledgement_completes_the_earlier_events_of_its_partition_only(tmp_path, recording):
    install(tmp_path, recording.file({"defer": "held"}))
    replay(tmp_path, [*tables("held-elsewhere", partition=1), *tables("held-1", "held-2", "flush", "held-3")])
    assert [each == "done" for each in statuses(tmp_path)] == [False, True, True, True, False]


def test_a_batch_that_is_flushed_on_close_is_done(tmp_path, recording):
    install(tmp_path, recording.file({"defer": "held", "flush": True}))
    assert replay(tmp_path, [entity_change(table=f"held-{n}") for n in range(3)]).exit_code == 0
    assert statuses(tmp_path) == ["done"] * 3


def test_a_dry_run_neither_creates_nor_calls_a_plugin(tmp_path, recording):
    [path] = install(tmp_path, recording.file())
    (tmp_path / "events.log").write_text(json.dumps(entity_change()))
    result = invoke(
        "actions", "--dry-run", "run", "-c", path, "-w", tmp_path, "--from", tmp_path / "events.log"
    )
    assert result.exit_code == 0 and statuses(tmp_path) == ["skipped"] and recording.calls() == []


def test_a_plugin_that_cannot_be_created_stops_the_start(tmp_path):
    install(tmp_path, official(f"{PLUGINS}:Recorder"))
    result = replay(tmp_path, tables("orders"))
    assert result.exit_code == 1 and "this cannot be created: KeyError: 'to'" in result.text
    assert entries(tmp_path) == []


@pytest.mark.parametrize("action", ["doc_propagation", "executor"])
def test_the_stock_plugins_start_take_an_event_of_no_interest_and_close(tmp_path, datahub, action):
    install(tmp_path, official(action, datahub={"server": datahub.url}))
    assert replay(tmp_path, tables("orders")).exit_code == 0
    assert statuses(tmp_path) == ["done"]
