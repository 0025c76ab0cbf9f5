import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcl_actions.errors import InputError
from mcl_actions.previews.example_runner import run_example
from mcl_actions.workspace.cookbook import cookbook_folder
from mcl_actions.workspace.workspace import load_workspace

CLEAN = """\
name: café
when: [tag.added]
where: {env: [PROD], name: [db.é*]}
mode: dry_run
use: [f]
do:
  - log: {text: "é {{ change.tag }}", level: info}
tests:
  - given: {entity: db.été, after: {tags: [x]}}
    expect: [{log: "é urn:li:tag:x"}]
"""
RESPELT = (
    CLEAN.replace("[tag.added]", "Tag.Added").replace("[PROD]", "prod").replace("dry_run", "Dry-Run")
    .replace("[f]", "F").replace("info", "INFO").replace("[x]", "x").replace("  - log:", "  log:")
)  # fmt: skip
SAVED = {
    "bom.yaml": CLEAN.encode("utf-8-sig"),
    "crlf.yml": CLEAN.replace("\n", "\r\n").encode(),
    "utf16.YAML": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows.yaml": CLEAN.encode("cp1252"),
    "team/blank.yaml": ("\n---\n# only a comment\n---\n" + CLEAN.replace("\n", "  \n\n") + "...\n").encode(),
    "anchors.yaml": CLEAN.replace("{env: [PROD],", "{<<: &e {env: PROD},").encode()
    + b"unless: {<<: *e, name: x}",
    "respelt.yaml": RESPELT.encode(),
}


@pytest.mark.parametrize("name", SAVED)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(write, name):
    root = write(files={"filters/f.yml": "name: f\nwhere: {platform: hive}", "pipelines/..data/x.yaml": "["})
    (root / "pipelines" / name).parent.mkdir(exist_ok=True)
    (root / "pipelines" / name).write_bytes(SAVED[name])
    workspace = load_workspace(root)
    (pipeline,) = workspace.pipelines
    assert (pipeline.name, pipeline.mode, workspace.warnings) == ("café", "dry_run", [])
    assert (await run_example(pipeline, pipeline.tests[0], root)).passed


def test_unquoted_text_is_never_retyped(load):
    text = "name: 2024\nwhen: tag.added\ndigest: {every: 1d, at: 9:00}\ndo: [log: NO, log: 1.10, log: 007]"
    (pipeline,) = load(text).pipelines
    assert (pipeline.name, pipeline.digest.at) == ("2024", "9:00")
    assert [step.action.text.source for step in pipeline.steps] == ["NO", "1.10", "007"]


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# " + "x" * 1_000_000, "larger than the limit of 1 MB"),
        ("a: " + "[" * 100_000, "nested more than 40 levels"),
        (LAUGHS, "more than 100,000 values"),
        ("a: &a [*a]", "alias"),
        (
            "name: a\ndescription: A bell rings\x07 here.\nwhen: tag.added\ndo: [log]\n" + "# more\n" * 20,
            "control character",
        ),
        ("- name: a", "put --- between several"),
    ],
    ids=lambda value: value[:12],
)
def test_input_past_a_limit_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.fixture(scope="module")
def cookbook():
    return load_workspace(cookbook_folder(), need_secrets=False)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.data())
def test_no_slip_of_the_keyboard_gives_a_traceback(cookbook, data):
    text = data.draw(st.sampled_from([each.document.own_text for each in cookbook.pipelines]))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        typed = data.draw(st.sampled_from([*"[]{}:,#*&!|>'\"-?\t\n ", "", "null", "[]", "{}", "1", "\n  "]))
        text = text[:at] + typed + text[at + data.draw(st.integers(0, 12)) :]
    with contextlib.suppress(InputError):
        assert cookbook.draft(text)[0].name


def test_a_stored_revision_outlives_its_files(load):
    other = "name: other\nwhen: tag.added\ndo: log\n---\n"
    filters = {"filters/f.yaml": "name: f\nuse: g\n---\nname: g\nwhere: {env: PROD}"}
    old = load(other + "name: p\nwhen: tag.added\nuse: f\ndo: webhook", files=filters).pipelines[1]
    assert "other" not in old.definition
    restored = load(files={"filters/f.yaml": ""}, settings={"connections": {}}).restore(old.definition)
    assert (restored.revision, restored.steps[0].connection) == (old.revision, "audit")
    (clause,) = restored.criteria.clauses
    assert (clause.document.source.file, clause.document.line_number(("where",))) == ("filters/f.yaml", 5)


def test_the_first_stored_format_still_reads(load):
    part = {"file": "pipelines/p.yaml", "line": 7, "yaml": "name: p\nwhen: tag.added\ndo: [log, webhook]\n"}
    stored = {"format": 1, "pipeline": part, "filters": [], "connections": [None, "audit"]}
    assert [step.connection for step in load().restore(json.dumps(stored)).steps] == [None, "audit"]
    with pytest.raises(InputError, match="not in a form"):
        load().restore(json.dumps(stored | {"format": 3}))


def test_the_official_frameworks_files_are_set_aside(load):
    workspace = load("name: old\nenabled: NO\nsource: {type: kafka}\naction: {type: hello_world}")
    assert ([path.name for path in workspace.foreign], workspace.problems) == (["pipeline-0.yaml"], [])
