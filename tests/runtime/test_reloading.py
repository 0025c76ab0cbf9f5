"""Each team's edit is taken up, whatever is wrong with another's."""

from types import SimpleNamespace

import pytest

from mcl_actions.runtime.reloading import Reloader
from mcl_actions.workspace.workspace import load_workspace


def pipeline(name, version="1", rest="do: [log]"):
    return f"name: {name}\ndescription: '{version}'\nwhen: tag.added\n{rest}\n"


def plugin(name, version):
    return (
        f"from mcl_actions import Action\nclass {name}(Action):\n"
        f"    '''{version}'''\n    def perform(self, attempt): ...\n"
    )


USES_ALL = "use: gold\ndo: [stamp, {webhook: {via: audit}}, {log: {template: note}}]"
SETTINGS = "connections:\n  audit:\n    webhook: {url: 'http://127.0.0.1:1/'}\n"
FILES = {
    "mcl-actions.yaml": SETTINGS,
    "filters/gold.yaml": "name: gold\nwhere: {platform: hive}\n",
    "tables/teams.csv": "name,team\n*,data\n",
    "templates/note.j2": "{{ lookup('teams', entity.name).team }}",
    "actions/stamp.py": plugin("Stamp", 1),
    "actions/seal.py": plugin("Seal", 1),
    "pipelines/finance.yaml": pipeline("finance", rest=USES_ALL),
    "pipelines/sales.yaml": pipeline("sales"),
}


class Site:
    def __init__(self, root):
        self.root = root
        self.write(FILES)
        self.reloader = Reloader(load_workspace(root))

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(exist_ok=True)
            (self.root / name).unlink(missing_ok=True)
            if text is not None:
                (self.root / name).write_text(text + "\n" * (FILES is not files))

    async def edit(self, files):
        """The version of each pipeline that the engine was given."""
        loaded = []

        async def load(program):
            loaded.append({each.name: each.description for each in program.pipelines})

        self.write(files)
        intake = SimpleNamespace(engine=SimpleNamespace(load=load), follow_pipelines=lambda: None)
        for _ in range(7):
            await self.reloader.check(intake)
        return loaded[-1]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(
    ("file", "text", "place"),
    [
        ("pipelines/finance.yaml", pipeline("finance", "2", "do: [lgo]"), "pipelines/finance.yaml:4"),
        ("pipelines/finance.yaml", pipeline("renamed", "2", "do: [lgo]"), "pipelines/finance.yaml:4"),
        ("pipelines/finance.yaml", "name: finance\n\twhen: [", "pipelines/finance.yaml:2"),
        ("pipelines/new.yaml", pipeline("new", "2", "do: [lgo]"), "pipelines/new.yaml:4"),
        ("pipelines/copy.yaml", pipeline("finance", "2"), "pipelines/finance.yaml:1"),
        ("filters/gold.yaml", "name: gold\nwhere: {platfrom: hive}", "filters/gold.yaml:2"),
        ("filters/gold.yaml", None, "pipelines/finance.yaml:4"),
        ("tables/teams.csv", 'name,team\n*,"data', "tables/teams.csv:2"),
        ("tables/teams.csv", "name,squad\n*,data", "templates/note.j2:1"),
        ("tables/teams.csv", None, "templates/note.j2:1"),
        ("templates/note.j2", "a\n{{ b", "templates/note.j2:2"),
        ("templates/note.j2", None, "pipelines/finance.yaml:5"),
        ("mcl-actions.yaml", SETTINGS + "lisen: x", "mcl-actions.yaml:4"),
        ("mcl-actions.yaml", "connections: {}", "pipelines/finance.yaml:5"),
        ("actions/stamp.py", "import os\ndef (", "actions/stamp.py:2"),
        ("actions/stamp.py", None, "pipelines/finance.yaml:5"),
    ],
)
async def test_a_broken_edit_is_named_and_holds_up_no_other(site, caplog, file, text, place):
    running = await site.edit({file: text, "pipelines/sales.yaml": pipeline("sales", "2")})
    assert running == {"finance": "1", "sales": "2"}
    assert site.reloader.mistake.startswith(file)
    assert place in site.reloader.mistake and place in caplog.text

    assert await site.edit({"pipelines/sales.yaml": pipeline("renamed-sales", "30")}) == {
        "finance": "1",
        "renamed-sales": "30",
    }
    assert place in site.reloader.mistake
    await site.edit({file: FILES.get(file)})
    assert site.reloader.mistake is None


async def test_an_edit_is_taken_up_on_the_last_good_version_of_what_it_uses(site):
    broken = {"actions/stamp.py": "def (", "filters/gold.yaml": "[", "mcl-actions.yaml": "["}
    sound = {
        "pipelines/finance.yaml": pipeline("finance", "2", USES_ALL),
        "actions/seal.py": plugin("Seal", 2),
    }
    assert await site.edit(broken | sound) == {"finance": "2", "sales": "1"}
    actions = site.reloader.workspace.registry.actions
    assert (actions["stamp"].__doc__, actions["seal"].__doc__) == ("1", "2")
    assert site.reloader.mistake.count("keeps its last good version") == 3


async def test_a_pipeline_that_moves_to_a_broken_file_goes_on_running(site):
    moved = {"pipelines/sales.yaml": None, "pipelines/emea.yaml": pipeline("sales", "2", "do: [")}
    assert await site.edit(moved) == {"finance": "1", "sales": "1"}
    assert await site.edit({"pipelines/emea.yaml": pipeline("sales", "2")}) == {"finance": "1", "sales": "2"}
    assert site.reloader.mistake is None


async def test_edits_that_need_each_other_are_taken_up_beside_a_broken_one(site):
    edits = {
        "filters/gold.yaml": "name: golden\nwhere: {platform: hive}",
        "pipelines/finance.yaml": pipeline("finance", "2", USES_ALL.replace("gold", "golden")),
        "pipelines/sales.yaml": "[",
    }
    assert await site.edit(edits) == {"finance": "2", "sales": "1"}


@pytest.mark.parametrize(
    ("file", "text"), [("tables/teams.csv", "name,team\n*,other"), ("templates/note.j2", "other")]
)
async def test_an_edit_to_a_table_or_template_is_a_new_revision_of_what_uses_it(site, file, text):
    before = [each.revision for each in site.reloader.workspace.pipelines]
    await site.edit({file: text})
    finance, sales = site.reloader.workspace.pipelines
    assert (finance.revision != before[0], sales.revision) == (True, before[1])
    assert finance.steps[2].action.text.render({"entity": {"name": "a"}}).strip() == "other"
