"""Loading official files: variables, `enabled`, mistakes, and filters that can never match."""

import json

import pytest
import yaml
from datahub.configuration.config_loader import resolve_env_variables

from mcl_actions.compat.assignments import inspect_official, load_official
from mcl_actions.compat.variables import Expansion
from mcl_actions.errors import InputError
from mcl_actions.workspace.settings import Settings
from tests.rig.official import CHANGE_LOG, ENTITY_CHANGE, install, invoke, kafka_source, official

REFUSED = {
    "docker-pgqueue-executor": "pg_queue serves its events through the events API",
    "docs-custom-action": "No module named 'custom_action_example'",
    "docs-custom-transformer": "No module named 'custom_transformer_example'",
    "example-snowflake-tag-propagation": "No module named 'snowflake'",
}


def load(*paths):
    files = {path: path.name for path in paths}
    return [
        each.program.pipelines[0].name
        for each in load_official(files, Settings(), skip_unreadable=len(paths) > 1)
    ]


def problems_of(root, file):
    [path] = install(root, file)
    return inspect_official({path: "f.yaml"}, Settings(), need_secrets=False)[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${A}", "alpha"),
        ("${EMPTY}", ""),
        ("${EMPTY:-d}${NONE-e}", "de"),
        ("${NONE:-${A}}", "alpha"),
        ("${NONE:=d}${NONE}", "dd"),
        ("${A:+x}${A:1:2}${#A}", "xlp5"),
        ("$A/x", "alpha/x"),
        ("$NONE/x", "$NONE/x"),
        ("x$A", "x$A"),
        ("x$A${A}", "xalphaalpha"),
        ("\\${A}", "${A}"),
        ("pa$$word", "pa$$word"),
    ],
)
def test_variables_expand_as_in_the_official_framework(text, expected):
    written, environment = {"${A}": [text, 7]}, {"A": "alpha", "EMPTY": ""}
    assert Expansion(dict(environment)).expand(written) == {"${A}": [expected, 7]}
    assert resolve_env_variables(written, environment) == {"${A}": [expected, 7]}


def test_every_published_file_loads_or_is_refused_for_a_documented_reason(shared_data, monkeypatch):
    for name in ("SLACK_BOT_TOKEN", "SLACK_SIGNING_SECRET", "SLACK_CHANNEL"):
        monkeypatch.setenv(f"DATAHUB_ACTIONS_{name}", f"some-{name.lower()}")
    for name in ("DATAHUB_ACTIONS_TEAMS_WEBHOOK_URL", "DEST_DATAHUB_GMS_URL"):
        monkeypatch.setenv(name, "https://example.com/x")
    for name in (
        "DEST_DATAHUB_GMS_TOKEN",
        "SNOWFLAKE_ACCOUNT_ID",
        "SNOWFLAKE_USER_NAME",
        "SNOWFLAKE_PASSWORD",
    ):
        monkeypatch.setenv(name, f"some-{name.lower()}")
    for name in ("SLACK", "TEAMS"):
        monkeypatch.setenv(f"DATAHUB_ACTIONS_{name}_ENABLED", "true")
    paths = sorted((shared_data / "official-pipelines").glob("*.yaml"))
    assert len(paths) == 18
    for path in paths:
        assignments, problems = inspect_official({path: path.name}, Settings(), need_secrets=True)
        if path.stem in REFUSED:
            assert [REFUSED[path.stem] in each.message for each in problems] == [True]
        else:
            assert (len(assignments), problems) == (1, []), path.name


@pytest.mark.parametrize("off", [None, "false", "False", "0"])
def test_disabled_stock_files_need_no_secrets_and_the_others_start(shared_data, monkeypatch, off):
    for name in ("SLACK", "TEAMS") if off else ():
        monkeypatch.setenv(f"DATAHUB_ACTIONS_{name}_ENABLED", off)
    names = ("slack", "executor", "teams", "doc-propagation")
    paths = [shared_data / "official-pipelines" / f"docker-{name}.yaml" for name in names]
    assert load(*paths) == ["ingestion_executor", "datahub_doc_propagation_action"]


def test_an_unreadable_file_is_skipped_among_several_and_fatal_alone(tmp_path, caplog):
    good, unset, broken, wrong = install(
        tmp_path, official(), official(name="${NO_SUCH_NAME}"), "name: [", official(name="x", acton=1)
    )
    assert load(good, unset, broken, tmp_path / "absent.yaml") == ["theirs"]
    assert caplog.text.count("so the file is skipped") == 3
    with pytest.raises(InputError, match=r"pipeline-1.yaml:1:7: error: the variable NO_SUCH_NAME is not set"):
        load(unset)
    with pytest.raises(InputError, match="'acton' is not a key here; did you mean 'action'"):
        load(good, wrong)


def test_two_files_cannot_share_a_name(tmp_path):
    with pytest.raises(InputError, match=r"the name 'theirs' is taken by pipeline-0\.yaml"):
        load(*install(tmp_path, official(), official()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", [".yml", ".json"])
def test_files_as_people_save_them(tmp_path, encoding, suffix):
    text = json.dumps(official(), indent="\t") if suffix == ".json" else yaml.safe_dump(official())
    path = tmp_path / f"f{suffix}"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load(path) == ["theirs"]


def test_a_file_that_aliases_itself_is_refused(tmp_path):
    [problem] = problems_of(tmp_path, "name: x\nsource: &s {config: *s}\naction: {type: hello_world}\n")
    assert "with its aliases expanded" in problem.message


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (official(source={"type": "my.module:Source"}), "is not supported"),
        (official("helo_world"), "did you mean 'hello_world'"),
        (official("no_such.module:Action"), "No module named 'no_such'"),
        (official("json:JSONDecoder"), "cannot load json:JSONDecoder"),
        (official("slack", {"default_channel": "x"}), "'bot_token' is missing"),
        (official("teams", {"webhook_url": "sekrit-not-a-url"}), "URL"),
        (official("tag_propagation"), "needs a `datahub` section"),
        (official("metadata_change_sync", {"gms_server": "nowhere"}), "write a URL"),
        (
            official("metadata_change_sync", {"gms_server": "http://h", "urn_regex": "("}),
            "regular expression",
        ),
        (official(options={"failure_mode": "explode"}), "choose from CONTINUE, THROW"),
        (official(source=kafka_source(schema_registry_url="registry:8081")), "should be a URL"),
        (
            official(
                source={"type": "datahub-cloud"},
                datahub={"server": "https://h", "disable_ssl_verification": True},
            ),
            "ca_certificate_path",
        ),
        (
            official(
                source={"type": "datahub-cloud"}, datahub={"server": "https://h", "auth": {"type": "x"}}
            ),
            "give a token",
        ),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, file, words):
    [problem] = problems_of(tmp_path, file)
    assert words in problem.message and problem.line and not problem.is_warning
    assert "sekrit" not in str(problem)


@pytest.mark.parametrize(
    ("event_type", "event", "words"),
    [
        ("EntityChangeEvent", {}, "did you mean 'EntityChangeEvent_v1'"),
        (ENTITY_CHANGE, {"catagory": "TAG"}, "did you mean 'category'"),
        (ENTITY_CHANGE, {"aspectName": "ownership"}, "not a field of EntityChangeEvent_v1"),
        (ENTITY_CHANGE, {"category": "tag"}, "did you mean 'TAG'"),
        (ENTITY_CHANGE, {"operation": ["ADD", "REMOVED"]}, "did you mean 'REMOVE'"),
        (ENTITY_CHANGE, {"modifier": "urn:li:tag:pii*"}, "no wildcards"),
        (ENTITY_CHANGE, {"version": [0, 1]}, "only text"),
        (ENTITY_CHANGE, {"auditStamp.actor": "urn:li:corpuser:a"}, "dotted key"),
        (ENTITY_CHANGE, {"auditStamp": {"actor": "ann"}}, "whole URN"),
        (CHANGE_LOG, {"entityType": "DATASET"}, "lower case"),
        (CHANGE_LOG, {"aspect": {"value": {"owners": {"owner": "urn:li:corpuser:a"}}}}, "is an array"),
        ([], {}, "empty list"),
    ],
)
def test_a_filter_that_can_never_match_is_a_warning(tmp_path, event_type, event, words):
    [problem] = problems_of(tmp_path, official(filter={"event_type": event_type, "event": event}))
    assert words in problem.message and problem.is_warning


def test_so_is_one_whose_events_never_arrive_or_are_not_heeded(tmp_path):
    cloud = {"source": {"type": "datahub-cloud"}, "datahub": {"server": "http://127.0.0.1:1"}}
    [problem] = problems_of(tmp_path, official(filter={"event_type": CHANGE_LOG}, **cloud))
    assert "reads no topic with MetadataChangeLogEvent_v1" in problem.message
    teams = official("teams", {"webhook_url": "https://example.com/hook"}, filter={"event_type": CHANGE_LOG})
    assert ["heeds only EntityChangeEvent_v1" in each.message for each in problems_of(tmp_path, teams)] == [
        True
    ]


def test_validate_takes_a_file_or_a_workspace(tmp_path):
    doubtful, missing = install(
        tmp_path, official(filter={"event_type": "Nothing"}), official("absent.module:Action", name="b")
    )
    result = invoke("validate", doubtful)
    assert result.exit_code == 0 and "can never match" in result.text
    for target in (missing, tmp_path):
        result = invoke("validate", target)
        assert result.exit_code == 1 and "No module named 'absent'" in result.text


def test_the_command_takes_the_official_flags_and_swallows_no_other(tmp_path):
    [path] = install(tmp_path, official())
    tail = ["-c", path, "-w", tmp_path, "--drain"]
    flags = ["--debug", "--enable-monitoring", "--monitoring-port", "0", "-dl"]
    for head in (["actions"], ["actions", "run", "--debug"], [*flags, "actions"]):
        assert invoke(*head, *tail).stdout == "nothing is unfinished\n"
    assert invoke("actions", "version").stdout.startswith("mcl-actions ")
    for wrong in (["actions", "--dryrun", *tail], ["actions"], ["--enable-monitoring", "run", tmp_path]):
        assert invoke(*wrong).exit_code == 2


def test_with_every_file_disabled_the_command_fails(tmp_path):
    [path] = install(tmp_path, official(enabled=False))
    result = invoke("actions", "-c", path, "-w", tmp_path)
    assert result.exit_code == 1 and "nothing to run" in result.text
