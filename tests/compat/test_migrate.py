"""`migrate`: what it prints loads, and fires on what the file fired on."""

import re

import pytest
import yaml

from mcl_actions.pipelines.router import Router
from mcl_actions.workspace.workspace import load_workspace
from tests.rig import mcl
from tests.rig.official import ENTITY_CHANGE, install, invoke, kafka_source, official

ON_A_COLUMN = {"editableSchemaFieldInfo": [{"fieldPath": "email", "globalTags": mcl.tags("pii")}]}
EVENTS = {
    "pii": mcl.event("globalTags", {"tags": []}, mcl.tags("pii")),
    "other tag": mcl.event("globalTags", {"tags": []}, mcl.tags("gold")),
    "pii gone": mcl.event("globalTags", mcl.tags("pii"), {"tags": []}),
    "pii on a column": mcl.event("editableSchemaMetadata", {}, ON_A_COLUMN),
    "owner": mcl.event("ownership", {"owners": []}, mcl.ownership("ann"), actor="urn:li:corpuser:bob"),
    "domain": mcl.event("domains", {"domains": []}, {"domains": ["urn:li:domain:sales"]}),
    "domain gone": mcl.event("domains", {"domains": ["urn:li:domain:sales"]}, {"domains": []}),
    "deprecated": mcl.event("deprecation", {"deprecated": False}, {"deprecated": True}),
    "described": mcl.event("editableDatasetProperties", {}, {"description": "new"}),
    "edited": mcl.event("editableDatasetProperties", {"description": "old"}, {"description": "new"}),
}


def migrate(path, root):
    """Saves each document under the name in its first line."""
    result = invoke("migrate", path)
    assert result.exit_code == 0, result.text
    (root / "pipelines").mkdir(parents=True)
    for document in result.stdout.split("---\n"):
        (root / re.match(r"# (\S+)", document)[1]).write_text(document)
    return result.stdout, load_workspace(root, need_secrets=False)


def test_what_it_prints_for_every_published_file_is_a_valid_workspace(shared_data, tmp_path):
    for path in (shared_data / "official-pipelines").glob("*.yaml"):
        if "pgqueue" not in path.name:
            printed, workspace = migrate(path, tmp_path / path.stem)
            assert workspace.pipelines and "REPLACED_SECRET" not in printed
            assert [each for each in workspace.warnings if "is not set" not in each.message] == []


@pytest.mark.parametrize(
    ("body", "fired"),
    [
        ({"category": "TAG", "operation": "ADD", "modifier": "urn:li:tag:pii"}, ["pii", "pii on a column"]),
        ({"parameters": {"tagUrn": "urn:li:tag:pii"}, "entityType": "dataset"}, ["pii", "pii gone"]),
        ({"category": "TAG", "entityType": "schemaField"}, ["pii on a column"]),
        ({"category": ["OWNERSHIP", "TAG"], "auditStamp": {"actor": "urn:li:corpuser:bob"}}, ["owner"]),
        ({"category": "DOMAIN", "operation": "REMOVE"}, ["domain gone"]),
        ({"category": "DEPRECATION", "parameters": {"status": "DEPRECATED"}}, ["deprecated"]),
        ({"category": "DOCUMENTATION", "operation": "ADD"}, ["described"]),
    ],
)
def test_the_pipeline_fires_where_the_filter_would(tmp_path, body, fired):
    [path] = install(tmp_path, official(filter={"event_type": ENTITY_CHANGE, "event": body}))
    printed, workspace = migrate(path, tmp_path / "ours")
    router = Router(workspace.pipelines)
    assert [name for name, event in EVENTS.items() if router.route(event)[1]] == fired
    assert "No equivalent" not in printed and workspace.settings.source.kafka.group == "theirs"


def test_what_has_no_equivalent_is_said_and_nothing_goes_live_or_takes_the_group(tmp_path):
    body = {"category": "TAG", "parameters": {"context": "x"}}
    file = official(
        "mine:Action", filter={"event_type": ENTITY_CHANGE, "event": body}, transform=[{"type": "mine:T"}]
    )
    printed, workspace = migrate(install(tmp_path, file)[0], tmp_path / "ours")
    assert all(
        name in printed.partition("No equivalent")[2]
        for name in ("parameters.context", "mine:Action", "mine:T")
    )
    assert (workspace.pipelines[0].mode, workspace.settings.source.kafka.group) == ("dry_run", "mcl-actions")


def test_no_secret_is_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("BOT", "xoxb-sekrit")
    source = kafka_source(
        consumer_config={"sasl.username": "ann", "sasl.password": "sekrit"},
        schema_registry_config={"basic.auth.user.info": "ann:sekrit"},
    )
    datahub = {"server": "http://127.0.0.1:1", "token": "${T:-sekrit}", "extra_headers": {"X-Key": "sekrit"}}
    file = official(
        "slack", {"bot_token": "$BOT", "default_channel": "C0123ABCDE"}, source=source, datahub=datahub
    )
    printed, _ = migrate(install(tmp_path, file)[0], tmp_path / "ours")
    pipeline, settings = yaml.safe_load_all(printed)
    assert "sekrit" not in printed and pipeline["do"] == [{"slack": {"to": "C0123ABCDE"}}]
    assert settings["connections"] == {"slack": {"slack": {"token": "${BOT}"}}}
    assert settings["source"]["kafka"]["properties"] == {
        "sasl.username": "ann",
        "sasl.password": "${KAFKA_SASL_PASSWORD}",
    }


def test_every_setting_that_is_left_out_is_named_and_an_optional_token_stays_optional(tmp_path):
    config = {"lookback_days": 0, "reset_offsets": True, "kill_after_idle_timeout": False, "consumer_id": "a"}
    datahub = {"server": "http://127.0.0.1:1", "token": "${UNSET_TOKEN:-}", "retry_max_times": 2}
    file = official(source={"type": "datahub-cloud", "config": config}, datahub=datahub)
    printed, _ = migrate(install(tmp_path, file)[0], tmp_path / "ours")
    lost, _, notes = printed.partition("No equivalent")[2].partition("Notes:")
    assert "lookback_days" in lost and "reset_offsets" in lost and "kill_after" not in lost
    assert "consumer_id" in notes and "retry_max_times" in notes
    assert not load_workspace(tmp_path / "ours", need_secrets=True).settings.datahub.token
