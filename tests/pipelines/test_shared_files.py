"""`tables/NAME.csv` with `lookup()`, and `templates/NAME.j2` with `template:`."""

import fnmatch
import itertools
import json
import random
import shutil

import jsonschema
import pytest
import yaml

from mcl_actions.errors import Refused
from mcl_actions.filters.entity import Entity
from mcl_actions.filters.predicates import Glob
from mcl_actions.operations.backfill import backfill_pipeline
from mcl_actions.templates.tables import LookupTable
from mcl_actions.workspace.workspace import load_workspace
from tests.rig import mcl
from tests.rig.harness import running, settings_for

TEAMS = 'Name,Slack Channel,Values\ndb.orders,#café,"a, b; c"\ndb.*,#db,\n'


def logging(text):
    return yaml.safe_dump({"name": "p", "when": "tag.added", "do": [{"log": text}]})


def rendered(pipeline, name="db.orders"):
    return pipeline.steps[0].action.text.render({"entity": Entity(mcl.dataset(name), "")})


@pytest.mark.parametrize(
    "saved",
    [
        TEAMS.encode(),
        TEAMS.replace("\n", "\r\n").encode("utf-8-sig"),
        TEAMS.replace("\n", "\r").encode("cp1252"),
        'Name;Slack Channel;Values\ndb.orders;#café;"a, b; c"\ndb.*;#db;'.encode(),
        'sep=;\nName;Slack Channel;Values\ndb.orders;#café;"a, b; c"\ndb.*;#db'.encode(),
        "Name\tSlack Channel\tValues\ndb.orders\t#café\ta, b; c\ndb.*\t#db\t\n".encode("utf-16"),
        f"Teams, as of March\n\n{TEAMS}".replace("a, b", "a,\xa0b").encode(),
        f"Teams,,\nKept by the stewards,,\n,,\n{TEAMS},,\n\n".encode(),
        ',NAME , slack_channel,VALUES,\n,,,,\n, DB.Orders , #café , "a, b; c",a note\n,db.*,#db,,\n'.encode(),
    ],
    ids=["plain", "bom", "mac", "semicolons", "hint", "tabs", "title", "padded title", "untidy"],
)
def test_a_table_reads_the_same_however_it_was_saved(write, saved):
    text = "{% set row = lookup('teams', entity.name) %}"
    text += "{{ row.slack_channel }}|{{ row.values }}|{{ row['Slack Channel'] }}"
    root = write(logging(text), files={"tables/Teams.CSV": ""})
    (root / "tables/Teams.CSV").write_bytes(saved)
    (pipeline,) = load_workspace(root).pipelines
    assert [rendered(pipeline, name) for name in ("db.orders", "DB.other", "x")] == [
        "#café|a, b; c|#café",
        "#db||#db",
        "||",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ 'yes' if lookup('t', 'nothing') else 'no' }}", "no"),
        ("{{ lookup('t', 'nothing').b.split(',') }}", ""),
        ("{{ lookup('t', 'nothing').b | default('else') }}", "else"),
        ("{{ lookup('t', 'x').b.split(',') | length }}", "2"),
        ("{{ lookup('t', ['y', 'x']).b }}", "1,2"),
        ("{{ lookup('t', 7.0).b }}", "seven"),
        ("{{ lookup('t', 'urn:li:tag:Y').b }}", "3"),
        ("{{ lookup('t', 'y') | tojson }}", '{"a":"y","b":"3"}'),
        ("{{ lookup('t', 'j').b }}", "{{ 1 + 1 }}"),
        ("{% set lookup = {'a': 1} %}{{ lookup.a }}", "1"),
    ],
)
def test_what_a_look_up_gives(load, text, expected):
    table = 'a,b\nx,"1,2"\ny,3\n7,seven\nj,{{ 1 + 1 }}\nx,later'
    assert rendered(load(logging(text), files={"tables/t.csv": table}).pipelines[0]) == expected


SHEET = [("Table", "Channel", "Notes"), ("db.orders", "#orders", ""), ("fin.*", "#finance", "Ask first")]


def in_order(order):
    return {"tables/teams.csv": "".join(",".join(row[at] for at in order) + "\n" for row in SHEET)}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_named_key_finds_the_same_rows_in_any_order_of_columns(load, order):
    workspace = load(logging("{{ lookup('teams', table=entity.name).channel }}"), files=in_order(order))
    found = [rendered(workspace.pipelines[0], name) for name in ("db.orders", "fin.ledger", "#orders")]
    assert found == ["#orders", "#finance", ""]


@pytest.mark.parametrize("order", [(1, 0, 2), (1, 2, 0), (2, 0, 1)])
@pytest.mark.parametrize("reads", ["{{ row.channel }}", "{{ row.table }} {{ row.channel }}", "{{ row }}"])
def test_an_unnamed_key_that_is_no_longer_first_is_an_error(load, order, reads):
    text = "{% set row = lookup('teams', entity.name) %}" + reads
    (pipeline,) = load(logging(text), files=in_order(order)).pipelines
    for name in ("db.orders", "fin.ledger"):
        with pytest.raises(Refused, match=r"reordered.*lookup\('teams', table="):
            rendered(pipeline, name)
    assert not rendered(pipeline, "hr.people").strip()


def test_a_value_that_is_only_an_answer_is_no_sign_of_reordering(load, problems):
    text = logging("{{ lookup('people', entity.name).manager }}")
    (pipeline,) = load(text, files={"tables/people.csv": "User,Manager\nann,meg"}).pipelines
    assert [rendered(pipeline, name) for name in ("ann", "meg")] == ["meg", ""]
    (warning,) = problems(text, files={"tables/people.csv": "Manager,User\nmeg,ann"})
    assert warning.is_warning
    assert "lookup('people', user=" in warning.message


def test_every_named_column_must_match(load):
    sheet = "Team,Data Platform,From\na,kafka,db.*\nb,hive,db.orders\nc,*,db.*\nd,,x"
    text = logging("{{ lookup('t', from=entity.name, data_platform=entity.platform).team }}")
    (pipeline,) = load(text, files={"tables/t.csv": sheet}).pipelines
    assert [rendered(pipeline, name) for name in ("db.orders", "db.items", "x")] == ["b", "c", ""]


def test_the_index_finds_the_row_that_a_scan_would():
    draw = random.Random(7)
    for _ in range(200):
        keys = ["".join(draw.choices("aabbc.*?", k=draw.randint(1, 5))) for _ in range(20)]
        table = LookupTable("key,row\n" + "".join(f"{key},{number}\n" for number, key in enumerate(keys)))
        for value in ("".join(draw.choices("abc.", k=draw.randint(0, 6))) for _ in range(20)):
            first = next((str(n) for n, key in enumerate(keys) if fnmatch.fnmatchcase(value, key)), None)
            assert (table.row_for({"key": [value]}) or {}).get("row") == first


@pytest.mark.parametrize("key", ["warehouse.t{}.*", "warehouse.*.t{}.x", "*.t{}.*", "warehouse.t{}.?"])
def test_a_large_table_of_globs_is_not_searched_row_by_row(monkeypatch, key):
    table = LookupTable("key,row\n" + "".join(f"{key.format(n)},{n}\n" for n in range(50_000)))
    tried, accepts = [], Glob.accepts
    monkeypatch.setattr(Glob, "accepts", lambda glob, text: tried.append(text) or accepts(glob, text))
    assert table.row_for({"key": [key.format(49_999).replace("*", "a").replace("?", "a")]})["row"] == "49999"
    assert len(tried) == 1


@pytest.mark.parametrize(
    ("step", "files", "position", "message"),
    [
        ("{{ lookup('taems', 1).name }}", {}, "pipeline-0.yaml:2", "did you mean 'teams'"),
        ("{{ lookup('teams', 1).slack_chanel }}", {}, "pipeline-0.yaml:2", "did you mean 'slack_channel'"),
        (
            "{% set r = lookup('teams', 1) %}{{ r['x'] }}",
            {},
            "pipeline-0.yaml:2",
            "not a column of the table",
        ),
        ("{{ lookup(entity.name, 1) }}", {}, "pipeline-0.yaml:2", "the table's name in quotes"),
        ("{{ lookup('teams') }}", {}, "pipeline-0.yaml:2", "and then a value"),
        ("{{ lookup('teams', nmae=1).name }}", {}, "pipeline-0.yaml:2", "did you mean 'name'"),
        ("{{ lookup('teams', name=entity.nmae) }}", {}, "pipeline-0.yaml:2", "not a field of entity"),
        ("{{ lookup('teams', 1, name=1) }}", {}, "pipeline-0.yaml:2", "and then a value"),
        ("{{ lookup('teams', name=1, Name=2) }}", {}, "pipeline-0.yaml:2", "and then a value"),
        ("{{ lookup.teams }}", {}, "pipeline-0.yaml:2", "and then a value"),
        ("{{ lookup('t', 1).b }}", {"tables/t.csv": "a,b\n1,2\n3,4,5"}, "t.csv:3", "more cells"),
        ("{{ lookup('t', 1).b }}", {"tables/t.csv": 'a,b\n1,"2\n3,4'}, "t.csv:2", "a quote left open"),
        ("{{ lookup('t', 1).b }}", {"tables/t.csv": "a,b,B"}, "t.csv:1", "2 columns called 'b'"),
        ("{{ lookup('t', 1).b }}", {"tables/t.csv": "\n"}, "t.csv", "names its columns"),
        ("a", {"tables/old/teams.csv": TEAMS}, "teams.csv", "is taken by tables/old/teams.csv"),
        ("a", {"tables/t.csv": "PK\x03\x04\x14\0\x06\0\x08\0\0\0!\0"}, "t.csv", "is not a text file"),
        ("a", {"tables/more.xlsx": "PK"}, "more.xlsx", "does not end in .csv"),
        ({"template": "nope"}, {}, "pipeline-0.yaml:3", "not the name of a .j2 file"),
        ({"template": "w", "text": "a"}, {"templates/w.j2": "a"}, "pipeline-0.yaml:3", "not both"),
        ({"template": "w"}, {"templates/w.j2": "a\n{{ entity.nmae }}"}, "w.j2:2", "did you mean 'name'"),
        ({"template": "w"}, {"templates/w.j2": "a\nb\n{% if %}"}, "w.j2:3", "Jinja cannot read"),
        ({"template": "w"}, {"templates/w.j2": "{{ change.owner }}"}, "pipeline-0.yaml:2", "of tag.added"),
    ],
)
def test_a_mistake_is_named_once_with_its_place(problems, step, files, position, message):
    (problem,) = problems(logging(step), files={"tables/teams.csv": TEAMS, **files})
    assert f"{problem.file}:{problem.line}".removesuffix(":0").endswith(position)
    assert message in problem.message


def test_a_pipeline_that_uses_neither_is_stored_as_the_first_release_stored_it(load):
    (pipeline,) = load(text := logging("a"), files={"tables/t.csv": TEAMS, "templates/w.j2": "a"}).pipelines
    part = {"file": "pipelines/pipeline-0.yaml", "line": 1, "yaml": text}
    stored = {"format": 1, "pipeline": part, "filters": [], "connections": [None]}
    assert pipeline.definition == json.dumps(stored, separators=(",", ":"))


def test_the_editors_schema_and_a_draft_know_template(command, load, tmp_path):
    workspace = load(
        files={"tables/teams.csv": TEAMS, "templates/w.j2": "{{ lookup('teams', 'db.a').name }}"}
    )
    assert rendered(workspace.draft(logging({"template": "w"}))[0]) == "db.*"
    validator = jsonschema.Draft202012Validator(json.loads(command("schema", "-w", tmp_path).out))
    for action, is_valid in (("log", True), ("slack", True), ("webhook", False)):
        written = {"name": "p", "when": "tag.added", "do": [{action: {"template": "w"}}]}
        assert validator.is_valid(written) == is_valid


async def test_stored_work_finishes_when_the_files_are_gone(tmp_path, datahub, inbox):
    files = {
        "tables/teams.csv": TEAMS,
        "tables/watched.csv": "name\ndb.orders\n",
        "filters/watched.yaml": "name: watched\nif: lookup('watched', entity.name)",
        "templates/news.j2": "News for {{ lookup('teams', entity.name).slack_channel }}\n",
    }
    pipeline = "{name: p, when: tag.added, use: watched, wait: 1h, do: [slack: {to: '#a', template: news}]}"
    datahub.put(mcl.dataset(), "globalTags", mcl.tags("pii"))
    events = [
        mcl.event("globalTags", None, mcl.tags("pii"), urn=mcl.dataset(name)) for name in ("db.orders", "x")
    ]
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as rig:
        assert len(await rig.feed(*events)) == 1
    for folder in ("tables", "filters", "templates"):
        shutil.rmtree(tmp_path / folder)
    async with running(tmp_path, logging("a"), datahub=datahub, inbox=inbox, clock=rig.clock) as rig:
        await rig.advance(3601)
    assert [each.payload["text"] for each in inbox.slack] == ["News for #café"]


async def test_a_new_table_takes_owners_and_domain_from_a_spreadsheet(tmp_path, datahub):
    pipeline = """
        name: from-the-spreadsheet
        when: entity.created
        if: lookup('schemas', entity.name)
        do:
          - add_owner: "{{ lookup('schemas', entity.name).owners.split(',') }}"
          - set_domain: "{{ lookup('schemas', entity.name).domain }}"
        """
    sheet = "Who owns what;;\n;;\nTables;Owners;Domain\nfin.*;ann, bob;Finance\nweb.*;cy;Marketing\n"
    for name in ("ann", "bob", "cy"):
        datahub.put(f"urn:li:corpuser:{name}", "corpUserInfo", {"active": True})
    datahub.put("urn:li:domain:7f3a", "domainProperties", {"name": "Finance"})
    async with running(tmp_path, pipeline, datahub=datahub, files={"tables/schemas.csv": sheet}) as rig:
        for name in ("fin.ledger", "hr.people"):
            datahub.put(mcl.dataset(name), "datasetProperties", {"description": "New"})
        await rig.follow()
        assert set(rig.statuses()) <= {"done", "skipped"}
    ledger = mcl.dataset("fin.ledger")
    owners = {each["owner"] for each in datahub.get(ledger, "ownership")["owners"]}
    assert owners == {"urn:li:corpuser:ann", "urn:li:corpuser:bob"}
    assert datahub.get(ledger, "domains")["domains"] == ["urn:li:domain:7f3a"]
    assert datahub.get(mcl.dataset("hr.people"), "ownership") is None


async def test_fifteen_domains_share_one_wording_and_one_table_of_channels(tmp_path, datahub, inbox):
    pipeline = """
        name: by-domain
        when: tag.added
        do:
          - slack: {to: "{{ lookup('channels', domain=entity.domain).channel }}", template: tagged}
        """
    files = {
        "tables/channels.csv": "Domain,Channel\n"
        + "".join(f"Unit {n},#unit-{n}\n" for n in range(15))
        + "*,#rest",
        "templates/tagged.j2": "{{ entity.name }} in {{ entity.domain | name }} is {{ change.tag | name }}\n",
    }
    for n in range(15):
        datahub.put(f"urn:li:domain:7f{n}", "domainProperties", {"name": f"Unit {n}"})
        datahub.put(mcl.dataset(f"t{n}"), "domains", {"domains": [f"urn:li:domain:7f{n}"]})
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as rig:
        for n in range(16):
            datahub.put(mcl.dataset(f"t{n}"), "globalTags", mcl.tags("pii"))
        await rig.follow()
    expected = {f"#unit-{n}": f"t{n} in Unit {n} is pii" for n in range(15)} | {"#rest": "t15 in  is pii"}
    assert {each.to: each.payload["text"] for each in inbox.slack} == expected


def test_a_backfill_keeps_the_tables_of_its_pipeline(load):
    workspace = load(
        logging("{{ lookup('teams', entity.name).slack_channel }}"), files={"tables/teams.csv": TEAMS}
    )
    assert rendered(backfill_pipeline(workspace, "p", notify=False)) == "#café"


def test_explain_and_validate_read_the_tables(command, write, tmp_path, datahub):
    pipeline = """
        name: p
        when: tag.added
        if: lookup('teams', entity.name)
        do:
          - log: "to {{ lookup('teams', entity.name).slack_channel }}"
        """
    root = write(pipeline, files={"tables/teams.csv": TEAMS}, settings=settings_for(datahub=datahub))
    (root / "event.json").write_bytes(mcl.event("globalTags", None, mcl.tags("pii")).dump())
    assert "to #café" in command("explain", root / "event.json", "-w", root).out
    (root / "tables/teams.csv").write_text("a,a")
    assert "tables/teams.csv:1" in command("validate", root / "tables/teams.csv").out
