"""`sql.changed`: what is white space or a comment, by each dialect's manual, and what only looks like it."""

import pytest

from mcl_actions.changes.diff import diff
from mcl_actions.changes.wording import describe
from mcl_actions.previews.example_runner import run_example
from mcl_actions.workspace.workspace import load_workspace
from tests.rig.harness import settings_for, write_workspace
from tests.rig.mcl import dataset, event


def changes(dialect, before, after):
    is_language = dialect in ("lookml", "m_query")
    views = (
        logic
        and {"materialized": False, "viewLogic": logic, "viewLanguage": dialect if is_language else "SQL"}
        for logic in (before, after)
    )
    return diff(event("viewProperties", *views, urn=dataset("v", "looker" if is_language else dialect)))


@pytest.mark.parametrize(
    ("dialect", "before", "after"),
    [
        ("dbt", "select a,b from t where a>=1", "select\r\n\ta , b\nfrom t\nwhere a >= 1\n"),
        ("dbt", "select a -- it's old\nfrom t", "/* a\n'new' note */ select a from t -- "),
        ("dbt", "select * from {{ref('t')}}", "{# why #}select * from {{ ref( 't' ) }}"),
        ("dbt", "select 'a\nb'", "select 'a\r\nb'"),
        ("dbt", r"select 'it\'s' -- a", r"select 'it\'s' -- b"),
        ("dbt", r"select a like 'x' escape '\' -- a", r"select a like 'x' escape '\' -- b"),
        ("dbt", "select 'it''s', '''', '' -- a", "select 'it''s', '''', '' -- b"),
        ("dbt", "select '''a' -- a", "select '''a' -- b"),
        ("bigquery", "select 1 # a", "select 1 # b"),
        ("snowflake", "select $1, a$b$c // a", "select $1, a$b$c // b"),
        ("lookml", "# It's old\nview: v { sql: ${TABLE}.a ;; }", "view: v {\n  sql: ${TABLE}.a ;;\n}"),
        ("m_query", 'let a = #"b c" in a', 'let // it\n a = #"b c" in a'),
    ],
)
def test_layout_and_comments_are_no_change(dialect, before, after):
    assert changes(dialect, before, after) == []


@pytest.mark.parametrize(
    ("dialect", "before", "after"),
    [
        ("dbt", "select 'a b'", "select 'a  b'"),
        ("dbt", "select 'a'", "select 'A'"),
        ("dbt", "select a b", "select ab"),
        ("dbt", "select 'a -- b'", "select 'a -- c'"),
        ("dbt", 'select "a /* b */"', 'select "a /* c */"'),
        ("dbt", r"select 'it\'s -- a'", r"select 'it\'s -- b'"),
        ("dbt", r"select '\', ' -- a'", r"select '\', ' -- b'"),
        ("dbt", "select 1 -- a\n, 2", "select 1 -- a , 2"),
        ("dbt", "select a - -b", "select a --b"),
        ("dbt", "select 7 // 2", "select 7 // 3"),
        ("dbt", "select 1 /* never closed, a", "select 1 /* never closed, b"),
        ("postgres", "select j #> '{a}'", "select j #> '{b}'"),
        ("postgres", "select $x$ -- a $x$", "select $x$ -- b $x$"),
        ("bigquery", "select '''it's -- a\n'''", "select '''it's -- b\n'''"),
        ("mssql", "select * from #a", "select * from #b"),
        ("m_query", "1--2", "1--3"),
        ("snowflake", "select 'https://a'", "select 'https://b'"),
    ],
)
def test_all_else_is_one(dialect, before, after):
    (change,) = changes(dialect, before, after)
    assert (change.kind, change.before, change.after) == ("sql.changed", before, after)


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        ("select a from t", "-- x\nselect a\n  from u\nlimit 1", "SQL changed, first on line 3: from u"),
        ("select a\nfrom t where b", "select a\nfrom t\n\n", "SQL changed, first on line 2: from t"),
        (None, "select 1", "SQL added"),
        ("select 1", None, "SQL removed"),
    ],
)
def test_the_sentence_shows_where_to_look(before, after, sentence):
    assert [describe(change) for change in changes("dbt", before, after)] == [sentence]


def test_a_jobs_statements_are_its_logic():
    before, after = (
        {"transforms": [{"queryStatement": {"value": each, "language": "SQL"}} for each in statements]}
        for statements in (["delete from t", "select 1"], ["delete from t", "select 2"])
    )
    job = "urn:li:dataJob:(urn:li:dataFlow:(airflow,daily,prod),load)"
    assert [change.line for change in diff(event("dataTransformLogic", before, after, urn=job))] == [2]


@pytest.mark.parametrize("piece", ["/* ", "\\'", "$a$b ", "{# ", "''' a"])
def test_what_is_never_closed_is_read_in_one_pass(piece):
    assert len(changes("dbt", piece * 50_000 + "a", piece * 50_000 + "b")) == 1


@pytest.mark.parametrize("entity", ["db.orders", "{type: dataJob}"])
async def test_a_pipelines_own_tests_can_change_it(entity, tmp_path):
    text = f"""
        name: p
        when: {{change: sql.changed, after: {{word: join}}}}
        do: {{log: "{{{{ change.line }}}}"}}
        tests:
          - given: {{entity: {entity}, before: {{sql: from t}}, after: {{sql: from t join u}}}}
            expect: [log: "1"]
          - given: {{entity: {entity}, before: {{sql: a join b}}, after: {{sql: a  join b -- why}}}}
            expect: nothing
        """
    (pipeline,) = load_workspace(write_workspace(tmp_path, text, settings=settings_for())).pipelines
    assert [(await run_example(pipeline, each, tmp_path)).passed for each in pipeline.tests] == [True, True]
