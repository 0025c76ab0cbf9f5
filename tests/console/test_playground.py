import asyncio
import sys
from pathlib import Path

import pytest

from mcl_actions.console import trial
from tests.rig import mcl, stories
from tests.rig.console import serving

pytestmark = pytest.mark.slow

QUIET = "{name: quiet, when: tag.added, do: [log]}"
FILTERS = "{name: production, where: {env: PROD}}\n---\n{name: odd, where: {name: {is_odd: {}}}}"
PLUGINS = """
    from pathlib import Path
    from mcl_actions import Action, Matcher

    def trace(text):
        with Path(__file__).with_name("trace").open("a") as file:
            file.write(text)

    trace("imported ")

    class Page(Action):
        def plan(self, execution):
            trace("planned ")
        def perform(self, attempt):
            trace("performed ")

    class IsOdd(Matcher):
        def matches(self, value):
            trace("matched ")
            return True
"""


@pytest.fixture
async def playground(tmp_path, datahub, inbox):
    files = {
        "filters/all.yaml": FILTERS,
        "actions/plugins.py": PLUGINS,
    }
    datahub.put(mcl.dataset(), "ownership", mcl.ownership("ann"))
    async with serving(tmp_path, QUIET, datahub=datahub, inbox=inbox, files=files) as console:
        (execution,) = await console.rig.feed(stories.tagged(1))

        async def explain(text):
            return await console.post("/playground", {"pipeline": text, "execution": execution})

        yield explain


async def test_it_explains_with_filters_and_look_ups_and_sends_nothing(playground, datahub, inbox):
    page = await playground(
        "\ufeffname: draft\r\nwhen: tag.added\r\nuse: production\r\nwhere: {owners: ann}\r\ndo:\r\n"
        "  - slack: {to: '#data', text: 'ask {{ entity.owners | name }}'}\r\n"
        "  - add_tag: seen\r\n  - webhook\r\n"
    )
    assert (
        "It fires" in page.text
        and "slack to #data ask ann" in page.text
        and "add_tag via datahub tag seen" in page.text
    )
    assert "filters/all.yaml:1 env is PROD" in page.text
    assert (inbox.requests, list(datahub.proposals)) == ([], [])


async def test_it_names_the_condition_that_rules_an_event_out(playground):
    page = await playground("name: draft\nwhen: tag.added\nwhere:\n  owners: bo\ndo: [log]")
    assert "It does not fire" in page.text
    assert "draft.yaml:4 owners is urn:li:corpuser:ann , so this rules it out" in page.text


async def test_it_follows_a_rename_to_what_people_wrote(tmp_path, datahub, inbox):
    edits = [{"fieldPath": "mail", "globalTags": mcl.tags("pii")}]
    datahub.put(mcl.dataset(), "editableSchemaMetadata", {"editableSchemaFieldInfo": edits})
    datahub.put(mcl.dataset(), "schemaMetadata", mcl.schema("email"))
    renamed = mcl.event("schemaMetadata", mcl.schema("mail"), mcl.schema("email"))
    draft = "{name: draft, when: {change: column.added, replaces: {must: {tags: pii}}}, do: [carry_over]}"
    async with serving(
        tmp_path, "{name: p, when: column.*, do: log}", datahub=datahub, inbox=inbox
    ) as console:
        (execution,) = await console.rig.feed(renamed)
        page = await console.post("/playground", {"pipeline": draft, "execution": execution})
    assert "It fires" in page.text
    assert "carry_over via datahub tag pii column email" in page.text


async def test_an_outage_is_not_a_verdict(playground, datahub):
    datahub.fail(503)
    assert (
        "It cannot be told"
        in (await playground("{name: a, when: tag.added, where: {owners: bo}, do: [log]}")).text
    )


async def test_plugins_are_explained_and_none_of_their_code_runs(playground, tmp_path):
    page = await playground("name: draft\nwhen: tag.added\ndo: [page: {team: data}, page: now, page]")
    assert "It fires" in page.text and "page team data note This action is written in Python" in page.text
    page = await playground("{name: draft, when: tag.added, use: odd, do: [log]}")
    assert "It cannot be told: it depends on a matcher that is written in Python" in page.text
    assert (tmp_path / "actions/trace").read_text() == "imported "


async def test_it_reads_no_variable_file_or_secret_aspect(playground, datahub, monkeypatch, tmp_path):
    monkeypatch.setenv("HIDDEN", "hidden-value")
    (tmp_path / "private").write_text("hidden-value")
    datahub.put(mcl.dataset(), "dataHubSecretValue", {"name": "db", "value": "hidden-value"})
    page = await playground(
        "name: draft\nwhen: tag.added\ndo:\n  - log: '[${HIDDEN}][{{ entity.aspects.dataHubSecretValue }}]'\n"
        f"tests: [{{name: t, given: {{event: '{tmp_path / 'private'}'}}, expect: nothing}}]"
    )
    assert "[${HIDDEN}][]" in page.text and "hidden-value" not in page.html


async def test_an_endless_pipeline_is_stopped_and_the_next_is_served(playground, monkeypatch):
    # Two lists that nest themselves forty deep take 2**40 steps to compare.
    endless = "{% set a, b = [1], [1] %}" + "{% set a, b = [a, a], [b, b] %}" * 40 + "{{ a == b }}"
    with monkeypatch.context() as patch:
        patch.setattr(trial, "SECONDS", 2.0)
        text = f'{{name: draft, when: tag.added, do: [log: "{endless}"]}}'
        pages = await asyncio.gather(playground(text), playground(text))
    stopped, turned_away = sorted(pages, key=lambda page: page.status)
    assert "stopped after 2 seconds" in stopped.text and endless in stopped.text
    assert turned_away.status == 429
    assert "It fires" in (await playground(QUIET)).text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit on memory")
async def test_a_pipeline_that_hoards_memory_fails_alone(playground):
    hoard = "{{ [" + "'a' * 3000000, " * 300 + "] | length }}"
    page = await playground(f'{{name: draft, when: tag.added, do: [log: "{hoard}"]}}')
    assert "It fails" in page.text and "MemoryError" in page.text


async def test_a_shipped_pipeline_with_a_python_action_is_explained(tmp_path, datahub, inbox):
    root = Path(__file__).parents[2]
    shipped, action = (root / "pipelines/pii-tag-removed.yaml", "actions/audit_file.py")
    files, pipeline = {action: (root / action).read_text()}, "{name: any, when: tag.removed, do: [log]}"
    async with serving(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as console:
        (execution,) = await console.rig.feed(mcl.event("globalTags", mcl.tags("pii"), mcl.tags()))
        page = await console.post("/playground", {"pipeline": shipped.read_text(), "execution": execution})
    assert "It fires" in page.text and "slack to #privacy" in page.text and 'role="alert"' not in page.html
    assert not (tmp_path / ".mcl-actions/pii-removals.jsonl").exists()


async def test_it_explains_a_rule_over_lists_and_series(playground, datahub):
    datahub.put(stories.tagged(1).urn, "schemaMetadata", mcl.schema("fee"))
    must = "{columns: {must: {description: {exists: true}}}, rows: {gt: 0}, upstream: {exists: true}}"
    page = await playground(f"name: draft\nmust: {must}")
    assert "1 of 1 column has no description: fee" in page.text and "It has no upstream" in page.text
