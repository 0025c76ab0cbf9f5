import re
import runpy
import shutil
import textwrap
from pathlib import Path

import pytest
import yaml

from mcl_actions.previews.example_runner import run_example
from mcl_actions.workspace.cookbook import cookbook_folder, copy_cookbook
from mcl_actions.workspace.workspace import inspect_workspace, load_workspace
from tests.rig import mcl, reference
from tests.rig.harness import running

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(ya?ml|python)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (mcl-actions\.yaml|(?:pipelines|filters)/[\w./-]+\.yaml|actions/\w+\.py)\b")
HOW_DO_I_TESTS = yaml.safe_load(Path(__file__).with_name("how_do_i_tests.yaml").read_text())


def blocks_of(page):
    """Each block's line, language, file name and text."""
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        body = textwrap.dedent(found[3])
        name = FILE_NAME.match(body)
        yield text.count("\n", 0, found.start()) + 1, found[2], name and name[1], body


EXAMPLES = [
    pytest.param(page, name, body, id=f"{page.name}:{line}")
    for page in PAGES
    for line, language, name, body in blocks_of(page)
    if language != "python"
]


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run python -m tests.rig.reference"


@pytest.mark.parametrize(("page", "name", "body"), EXAMPLES)
async def test_every_yaml_example_is_valid_and_passes_its_tests(tmp_path, page, name, body):
    assert name, "the block's first line must name its file, as in `# pipelines/x.yaml`"
    for folder in ("filters", "tables", "templates"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shared = {
        other: text
        for _, _, other, text in blocks_of(page)
        if other and other.startswith(("filters", "actions"))
    }
    if page.name == "how-do-i.md":  # Its answers are kept short, so their tests are kept here.
        body += yaml.safe_dump({"tests": HOW_DO_I_TESTS[Path(name).stem]})
    for file, text in (shared | {name: body}).items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(text, encoding="utf-8")
    workspace = inspect_workspace(tmp_path, need_secrets=False)
    is_settings = name == "mcl-actions.yaml"
    assert [str(each) for each in workspace.problems if not (each.is_warning and is_settings)] == []
    rules = workspace.pipelines
    if all(each.report for each in rules) and rules:
        rules = load_workspace(cookbook_folder(), need_secrets=False).pipelines
    for pipeline in workspace.pipelines:
        for example in pipeline.tests:
            result = await run_example(pipeline, example, tmp_path, rules)
            assert result.passed, result


def test_the_answers_can_be_saved_beside_the_recipes(tmp_path):
    copy_cookbook(tmp_path)
    with (tmp_path / "mcl-actions.yaml").open("a") as settings:
        settings.write("  jira: {jira: {url: 'https://jira.example.com', email: a@example.com, token: t}}\n")
    for _, _, name, body in blocks_of(ROOT / "docs/how-do-i.md"):
        with (tmp_path / name).open("x") as file:
            file.write(body)
    problems = inspect_workspace(tmp_path, need_secrets=False).problems
    assert [str(each) for each in problems if "is not set" not in str(each)] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def python_of(page):
    return [
        (name, body) for _, language, name, body in blocks_of(ROOT / "docs" / page) if language == "python"
    ]


async def test_the_python_actions_and_matcher_do_what_their_pages_say(
    tmp_path, datahub, inbox, monkeypatch, capsys
):
    monkeypatch.setenv("TICKETS_URL", inbox.webhook_url)
    files = {name: body for name, body in python_of("extending.md") if name}
    assert len(files) == 5, "use each example in the pipeline below"
    pipeline = """\
        name: examples
        when: {change: column.added, column: {longer_than: 5}}
        do: [{open_ticket: DATA}, page_owners, tag_by_schema, {list_readers: {domain: finance}}]
        """
    datahub.put(mcl.dataset(), "ownership", mcl.ownership("ann"))
    datahub.put("urn:li:domain:7f3a", "domainProperties", {"name": "Finance"})
    for reader in ("revenue", "clicks"):
        datahub.put(mcl.dataset(reader), "upstreamLineage", mcl.upstreams(mcl.dataset()))
    datahub.put(mcl.dataset("revenue"), "domains", {"domains": ["urn:li:domain:7f3a"]})
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as rig:
        await rig.feed(mcl.event("schemaMetadata", mcl.schema("id"), mcl.schema("id", "short")))
        assert rig.statuses() == []
        await rig.feed(mcl.event("schemaMetadata", mcl.schema("id"), mcl.schema("id", "address")))
        assert rig.statuses() == ["done"]
        ticket = {"key": rig.effects()[0].id, "project": "DATA", "title": "db.orders"}
    assert [delivery.payload for delivery in inbox.webhooks] == [ticket]
    printed = capsys.readouterr().out
    assert "paging urn:li:corpuser:ann db.orders changed\n" in printed
    assert re.findall("read by (.*)", printed) == [mcl.dataset("revenue")]
    assert [each["tag"] for each in datahub.get(mcl.dataset(), "globalTags")["tags"]] == [
        "urn:li:tag:schema-db"
    ]


def test_the_program_that_diffs_an_event_runs(tmp_path, capsys):
    (program,) = [body for name, body in python_of("extending.md") if not name]
    (tmp_path / "program.py").write_text(program, encoding="utf-8")
    runpy.run_path(str(tmp_path / "program.py"))
    assert capsys.readouterr().out == "tag.added urn:li:tag:pii\n"
