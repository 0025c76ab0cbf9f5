import pytest

from mcl_actions.actions import registry
from mcl_actions.errors import InputError
from mcl_actions.previews.example_runner import run_example
from tests.rig import mcl
from tests.rig.harness import running

PLUGINS = """\
    from mcl_actions import Action, Effect, Matcher, Template

    class LongerThan(Matcher):
        shorthand = "length"
        length: int

        def matches(self, value):
            return len(value) > self.length

    class OpenTicket(Action):
        shorthand = "title"
        title: Template

        def plan(self, execution):
            return [Effect({"title": self.title.render(execution)})]

        def perform(self, attempt):
            pass
    """
PIPELINE = """\
    name: p
    when: {change: column.added, column: {longer_than: 5}}
    do: {open_ticket: "{{ changes | map(attribute='column') | list }} for {{ entity.owners | name }}"}
    tests:
      - given:
          after: {columns: [id, address]}
          lookups: {owners: [ann], "urn:li:corpuser:ann": {display_name: Ann}}
        expect: {open_ticket: address for Ann}
    """


async def passes(workspace):
    (pipeline,) = workspace.pipelines
    return (await run_example(pipeline, pipeline.tests[0], workspace.root)).passed


async def test_drop_ins_are_used_like_built_in_ones(load):
    assert await passes(load(PIPELINE, files={"actions/mine.py": PLUGINS}))


async def test_a_plugin_reads_the_same_from_datahub_and_from_a_test(tmp_path, datahub, inbox):
    plugin = """\
        from mcl_actions import Action, Effect

        class TagsOfReaders(Action):
            async def plan(self, execution):
                catalogue = execution.catalogue
                (reader,) = await catalogue.related(execution.entity.urn, "INCOMING", "DownstreamOf")
                (tag,) = (await catalogue.aspects(reader, "globalTags"))["globalTags"]["tags"]
                return [Effect({}, {"tag": tag["tag"]})]

            def perform(self, attempt):
                pass
        """
    reader = mcl.dataset("revenue")
    pipeline = f"""\
        name: p
        when: owner.added
        do: tags_of_readers
        tests:
          - given:
              after: {{owners: [ann]}}
              lookups: {{downstream: ["{reader}"], "{reader}": {{tags: [pii]}}}}
            expect: {{tags_of_readers: {{tag: "urn:li:tag:pii"}}}}
        """
    datahub.put(reader, "upstreamLineage", mcl.upstreams(mcl.dataset()))
    datahub.put(reader, "globalTags", mcl.tags("pii"))
    files = {"actions/mine.py": plugin}
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as rig:
        await rig.feed(mcl.event("ownership", None, mcl.ownership("ann")))
        assert [effect.summary for effect in rig.effects()] == [{"tag": "urn:li:tag:pii"}]
        assert await passes(rig.workspace)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entry_points):
        (tmp_path / "mine-1.dist-info").mkdir()
        (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
        (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(tmp_path)
        registry._installed.cache_clear()

    yield install
    registry._installed.cache_clear()


async def test_so_are_installed_ones(load, write, install):
    write(files={"packaged_plugins.py": PLUGINS})
    install(
        "[mcl_actions.actions]\nopen_ticket = packaged_plugins:OpenTicket\n"
        "[mcl_actions.matchers]\nlonger_than = packaged_plugins:LongerThan\n"
    )
    assert await passes(load(PIPELINE))


def test_a_missing_module_is_named(problems, install):
    install("[mcl_actions.actions]\nx = not_installed_here:X\n")
    (problem,) = problems()
    assert "needs the module 'not_installed_here'" in problem.message


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import not_installed_here", "needs the module 'not_installed_here'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("class Idle(Action): pass", "needs the method `perform`"),
        ("class Slack(Action): perform = lambda *_: None", "the name 'slack' is taken"),
    ],
)
def test_a_broken_drop_in_is_a_located_error(problems, code, message):
    (problem,) = problems(files={"actions/mine.py": f"from mcl_actions import Action\n{code}\n"})
    assert (problem.file, problem.line) == ("actions/mine.py", 2)
    assert message in problem.message


def test_a_draft_runs_no_plugin_even_through_a_filter(load):
    files = {"actions/mine.py": PLUGINS, "filters/f.yaml": "name: f\nwhere: {name: {longer_than: 5}}"}
    workspace = load(files=files)
    assert workspace.draft("name: p\r\nwhen: tag.added\r\ndo: log")[0].name == "p"
    for text in ("do: {open_ticket: x}", "use: f\ndo: log"):
        with pytest.raises(InputError, match=r"is not an? (action|test)"):
            workspace.draft(f"name: p\nwhen: tag.added\n{text}")
