import asyncio
import json
import signal
import subprocess
import sys

import jsonschema
import pytest
import yaml

from mcl_actions.events.files.json_events import read_events
from mcl_actions.workspace.cookbook import cookbook_folder
from mcl_actions.workspace.workspace import load_workspace
from tests.rig import mcl
from tests.rig.harness import running, settings_for
from tests.rig.waiting import eventually

TAGS = "name: tags\nwhen: tag.added\nwhere: {env: PROD}\nunless: {name: '*.tmp_*'}\ndo: {add_tag: seen}\n"


def lines_of(result):
    return [json.loads(line) for line in result.out.splitlines()]


def events_file(folder, *events):
    (folder / "events.jsonl").write_bytes(b"\n".join(event.dump() for event in events))
    return folder / "events.jsonl"


def tagged(name="db.orders", tag="a"):
    return mcl.event("globalTags", None, mcl.tags(tag), urn=mcl.dataset(name))


def test_a_new_workspace_is_valid_and_every_recipe_passes_its_tests(command, tmp_path):
    assert command("init", tmp_path).code == 0
    checked, tested = command("validate", tmp_path, "--json"), command("test", tmp_path, "--json")
    assert (checked.code, tested.code) == (0, 0), tested.out
    warned = [line["file"] for line in lines_of(checked) if "is not set" not in line["message"]]
    assert warned == ["pipelines/check-to-ticket.yaml"], "only the disabled recipe lacks its connection"
    recipes = {each.name for each in load_workspace(cookbook_folder(), need_secrets=False).pipelines}
    assert {line["pipeline"] for line in lines_of(tested)} == recipes


def test_init_overwrites_nothing(command, tmp_path):
    (tmp_path / "mcl-actions.yaml").write_text("mine")
    assert "nothing was written" in command("init", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_schemas_accept_the_cookbook_and_refuse_a_slip(command):
    root = cookbook_folder()
    for kind, pattern in (
        ("pipeline", "pipelines/*"),
        ("filter", "filters/*"),
        ("settings", "mcl-actions.yaml"),
    ):
        validator = jsonschema.Draft202012Validator(json.loads(command("schema", kind, "-w", root).out))
        for document in (
            each for path in root.glob(pattern) for each in yaml.safe_load_all(path.read_text())
        ):
            # An editor reads YAML 1.2, in which a date is text.
            written = json.loads(json.dumps(document, default=str))
            validator.validate(written)
            assert not validator.is_valid(written | {"where": {"platfrom": "hive"}})


def test_validate_shows_the_line_and_takes_one_file(command, write):
    root = write(TAGS, "name: b\nwhen: tag.add\ndo: log\n")
    result = command("validate", root)
    assert result.code == 1
    assert result.out.splitlines()[:3] == [
        "pipelines/pipeline-1.yaml:2:7: error: 'tag.add' is not a kind of change; did you mean 'tag.added'?",
        "    2 | when: tag.add",
        "      |       ^",
    ]
    assert command("validate", root / "pipelines/pipeline-0.yaml").code == 0
    assert command("validate", root / "pipelines").code == 1


def test_validate_does_not_pass_a_folder_with_nothing_in_it(command, tmp_path):
    assert command("validate", tmp_path).code == 1


@pytest.mark.slow
def test_validate_loads_no_part_of_the_worker():
    arguments = [sys.executable, "-X", "importtime", "-c", "from mcl_actions.cli.main import main; main()"]
    done = subprocess.run(
        [*arguments, "validate", cookbook_folder()], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "jinja2" in imported
    assert not imported & {"faust", "sqlalchemy", "confluent_kafka"}


def test_online_checks_tokens_channels_and_names(command, write, datahub, inbox):
    datahub.put("urn:li:domain:7c1f", "domainProperties", {"name": "Finance"})
    text = """\
        name: p
        when: tag.added
        where: {domain: [finance, Fnance]}
        do:
          - slack: "#nowhere"
          - set_domain: Finance
          - add_term: Revenue
        """
    root = write(text, settings=settings_for(datahub=datahub, inbox=inbox))
    inbox.channel_errors["#nowhere"] = "channel_not_found"
    found = lines_of(command("validate", root, "--online", "--json"))
    assert [(line["line"], line["severity"]) for line in found] == [
        (3, "warning"),
        (5, "error"),
        (7, "error"),
    ]
    assert inbox.slack == inbox.webhooks == inbox.teams == datahub.proposals == []

    datahub.token = inbox.slack_token = "another"
    refused = lines_of(command("validate", root, "--online", "--json"))
    assert sorted(line["text"].strip() for line in refused) == ["datahub:", "slack:"]


def test_a_failing_test_shows_the_difference_and_the_reason(command, write):
    tests = """\
tests:
  - given: {after: {tags: a}}
    expect: {add_tag: other}
  - given: {entity: db.tmp_1, after: {tags: a}}
    expect: {add_tag: seen}
  - given: {event: events.jsonl}
    expect: {add_tag: "urn:li:tag:seen"}
  - given: {before: {tags: a}, after: {tags: a}}
    expect: nothing
"""
    root = write(TAGS + tests)
    events_file(root, tagged())
    result = command("test", root)
    assert result.code == 1
    assert "- add_tag: {tag: other}\n        + add_tag: {tag: seen}" in result.out
    assert "unless: name is db.tmp_1, which matches *.tmp_* (pipelines/pipeline-0.yaml:4)" in result.out
    assert "3 of 4 tests failed" in result.out


def test_explain_gives_each_condition_also_when_nothing_fires(command, write):
    root = write(TAGS)
    other_kind = mcl.event("ownership", None, mcl.ownership("ann"))
    replay = mcl.event("globalTags", None, mcl.tags("a"), change_type="RESTATE")
    file = events_file(root, tagged(), tagged("db.tmp_1"), other_kind, replay)
    fired, excepted, unwatched, replayed = lines_of(command("explain", file, "-w", root, "--json"))
    assert fired["effects"] == [{"action": "add_tag", "via": "datahub", "summary": {"tag": "seen"}}]
    keys = ("clause", "expected", "actual", "verdict", "decisive", "line")
    assert [tuple(each[key] for key in keys) for each in excepted["changes"][0]["conditions"]] == [
        ("when", "tag.added", "tag.added", True, False, 2),
        ("where", "PROD", "PROD", True, False, 3),
        ("unless", "*.tmp_*", "db.tmp_1", True, True, 4),
    ]
    assert "change is owner.added, which does not match tag.added" in unwatched["reason"]
    assert "replays" in replayed["reason"]


def test_explain_survives_bad_lines_an_absent_datahub_and_terminal_escapes(command, write):
    root = write(TAGS.replace("env: PROD", "tags: gold"))
    file = events_file(root, tagged("db.[red]\x1b[2J"))
    file.write_bytes(b"{oops}\n" + file.read_bytes())
    result = command("explain", file, "-w", root)
    assert (result.code, "events.jsonl:1" in result.err) == (1, True)
    assert "db.[red]\\x1b[2J" in result.out
    assert "tags cannot be judged: a look-up is needed" in result.out


def test_explain_uses_the_revision_that_an_execution_had(command, tmp_path):

    async def fire():
        async with running(tmp_path, TAGS.replace("add_tag: seen", "log: old")) as rig:
            await rig.feed(tagged())
            return rig.entries()[0].id

    execution = asyncio.run(fire())
    (tmp_path / "pipelines/pipeline-0.yaml").unlink()
    (explained,) = lines_of(command("explain", execution, "-w", tmp_path, "--json"))
    assert explained["effects"][0]["summary"]["text"] == "old"
    assert "neither a file nor" in command("explain", "0123abcd", "-w", tmp_path).err


@pytest.fixture
def on_kafka(write, datahub_on_kafka):
    return lambda *pipelines: write(*pipelines, settings=settings_for(datahub=datahub_on_kafka))


def test_backtest_applies_once_per_and_digests_and_writes_nothing(command, on_kafka, datahub_on_kafka):
    root = on_kafka(
        TAGS + "once_per: 1h", "name: daily\nwhen: tag.*\ndigest: {every: 1d}\ndo: {log: '{{ count }}'}"
    )
    for tags in (["a"], [], ["a"], ["a", "b"]):
        datahub_on_kafka.put(mcl.dataset(), "globalTags", mcl.tags(*tags))
    datahub_on_kafka.log.flush()
    firings = lines_of(command("backtest", "--since", "1h", "-w", root, "--json"))
    assert [each["changes"][0]["tag"][-1] for each in firings if each["pipeline"] == "tags"] == ["a", "b"]
    assert [each["effects"][0]["summary"]["text"] for each in firings if each["pipeline"] == "daily"] == ["4"]
    table = command("backtest", "--since", "1h", "-w", root, "--pipeline", "tags").out
    assert ["tags", "2", "0", "1", "1", "2", "add_tag"] in [line.split() for line in table.splitlines()]
    assert datahub_on_kafka.proposals == []
    assert not (root / ".mcl-actions").exists()


def test_tail_shows_and_records_changes_until_it_is_stopped(on_kafka, datahub_on_kafka):
    root = on_kafka()
    arguments = [
        sys.executable,
        "-c",
        "from mcl_actions.cli.main import main; main()",
        "tail",
        "--record",
        "r.jsonl",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, cwd=root, text=True, **pipes) as process:
        try:
            assert any("Waiting for changes" in line for line in process.stderr)
            datahub_on_kafka.put(mcl.dataset(), "ownership", mcl.ownership("ann"))
            eventually(lambda: b"ownership" in (root / "r.jsonl").read_bytes())
        finally:
            process.send_signal(signal.SIGINT)
        assert "owner.added" in process.stdout.read()
    assert process.returncode == 0
    assert mcl.ownership("ann")["owners"] in [
        event.after.get("owners") for _, event in read_events(root / "r.jsonl")
    ]


def test_what_happened_can_be_pasted_as_the_expectation(command, write):
    pipeline = """\
name: p
when: tag.added
do: {slack: {to: "#gov", text: "Note: \\"a, b\\" {c} 👩\u200d🔬\\nnext"}}
tests:
  - given: {after: {tags: a}}
    expect:
      - """
    failed = command("test", write(pipeline + "slack: {text: other}"))
    (happened,) = [line.strip()[2:] for line in failed.out.splitlines() if line.strip().startswith("+")]
    assert happened == 'slack: {to: "#gov", text: "Note: \\"a, b\\" {c} 👩\u200d🔬\\nnext"}'
    assert command("test", write(pipeline + happened)).code == 0


def test_a_pipeline_given_in_place_of_events_gets_one_message(command, write):
    root = write(TAGS)
    result = command("explain", root / "pipelines/pipeline-0.yaml", "-w", root)
    assert result.code == 1
    assert result.err.count("\n") == 1
    assert "is YAML, and this needs JSON" in result.err


@pytest.mark.parametrize(
    ("must", "is_valid"),
    [
        (
            "{columns: {all: [{must: {description: {exists: true}}, at_least: 80%}, {must: {key: true}}]}}",
            True,
        ),
        ("{upstream: {hops: 3, must: [{deprecated: false}, {columns: {must: {properties.a: b}}}]}}", True),
        ("{last_queried: {by: Mon 07:00}, rows: {gt: 0}, assets: {must: {env: PROD}}}", True),
        ("{columns: {must: {owners: ann}}}", False),
        ("{owners: {must: {nullable: true}}}", False),
        ("{owners: {must: {active: true}, at_least: most}}", False),
    ],
)
def test_the_schema_and_validate_agree_on_lists(command, write, must, is_valid):
    text = f"name: p\nmust: {must}"
    root = write(text)
    validator = jsonschema.Draft202012Validator(json.loads(command("schema", "-w", root).out))
    assert (validator.is_valid(yaml.safe_load(text)), command("validate", root).code == 0) == (is_valid,) * 2
