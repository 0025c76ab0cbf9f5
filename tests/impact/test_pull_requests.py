"""Readers that spell a column their own way, and pull requests that edit readers or only SQL."""

import pytest

from tests.impact.support import bases, reads
from tests.rig import mcl

FEES, RATES, TAKINGS, REPORT = (mcl.dataset(name, "dbt") for name in ("fees", "rates", "takings", "report"))


def fees(*columns):
    return [(FEES, "schemaMetadata", mcl.schema("id", *columns))]


def view(urn, sql, **more):
    return [(urn, "viewProperties", {"materialized": True, "viewLanguage": "SQL", "viewLogic": sql, **more})]


def takings(source=FEES, *, sql=None, **columns):
    aspects = [
        (TAKINGS, "schemaMetadata", mcl.schema("id", "total")),
        (TAKINGS, "upstreamLineage", reads(source, TAKINGS, id="id", **columns)),
    ]
    return aspects + (view(TAKINGS, sql) if sql else [])


@pytest.fixture
def assess(impact, datahub):
    """DataHub holds the older file, and a report on the takings. It gives the dropped column's line."""

    def assess(old, new, kind="column.removed"):
        datahub.put(REPORT, "upstreamLineage", reads(TAKINGS, REPORT, sum="total"))
        for aspect in old:
            datahub.put(*aspect)
        lines = impact(old, new, "--json").lines
        (line,) = [each for each in lines if (each["entity"]["urn"], each["change"]["kind"]) == (FEES, kind)]
        assert line["ruled_out"] == len(line["ruled_out_dependents"])
        return bases(line) | {each["urn"]: each["basis"] for each in line["ruled_out_dependents"]}

    return assess


@pytest.mark.parametrize(
    ("stored", "spelt", "basis"),
    [
        ("net_fee", "Net_Fee", "column"),
        ("NET_FEE", "[version=2.0].[type=int].net_Fee", "column"),
        ("[version=2.0].[type=int].netFee", "NETFEE", "column"),
        ("net_fee", '"net_fee"', "unknown"),
        ("net_fee", "Net Fee", "unknown"),
        ("net_fee", "ID", "other_columns"),
    ],
)
def test_only_another_of_the_tables_columns_rules_a_reader_out(assess, stored, spelt, basis):
    reader = takings(total=spelt)
    assert assess(fees(stored) + reader, fees() + reader) == {TAKINGS: basis, REPORT: basis}


def test_another_spelling_is_followed_at_every_hop(assess, datahub):
    last = mcl.dataset("last")
    datahub.put(REPORT, "schemaMetadata", mcl.schema("sum", "day"))
    datahub.put(last, "upstreamLineage", reads(REPORT, last, a="Sum", b="day"))
    assert assess(fees("fee") + takings(total="fee"), fees() + takings(total="fee"))[last] == "column"


def test_a_measure_that_no_column_backs_casts_no_doubt_where_the_column_is_named(assess):
    reader = takings(copy="fee", total="count")
    assert assess(fees("fee") + reader, fees() + reader) == {TAKINGS: "column", REPORT: "other_columns"}


def test_a_reader_of_a_struct_reads_its_members(assess):
    reader = takings(total="fee")
    assert assess(fees("fee", "fee.net") + reader, fees("fee") + reader)[TAKINGS] == "column"


@pytest.mark.parametrize(
    ("after", "basis"),
    [
        pytest.param(takings(total="eur", sql="select eur"), "mended", id="moved to the new name"),
        pytest.param(takings(RATES, total="fee", sql="select x"), "mended", id="moved to another table"),
        pytest.param([], "mended", id="removed"),
        pytest.param(takings(sql="select fee"), "column", id="the connector lost the edge"),
        pytest.param(takings(sql="select fee -- why"), "column", id="only a comment is new"),
        pytest.param(takings(sql="select fee, 1"), "unknown", id="edited, and no source is known"),
        pytest.param(takings(total="fee", sql="select fee, 1"), "column", id="edited elsewhere"),
    ],
)
def test_a_reader_is_judged_as_the_pull_request_leaves_it(assess, after, basis):
    found = assess(fees("fee") + takings(total="fee", sql="select fee"), fees("eur") + after)
    assert found[TAKINGS] == basis
    assert found.get(REPORT) in ((None, "other_columns") if basis == "mended" else (basis,))


@pytest.mark.parametrize("after", [takings(total="eur"), takings(RATES, total="fee")])
def test_a_models_table_is_mended_with_it(assess, datahub, after):
    source, table = mcl.dataset("fees", "postgres"), mcl.dataset("takings", "postgres")
    for one, other in ((FEES, source), (source, FEES), (TAKINGS, table), (table, TAKINGS)):
        datahub.put(one, "siblings", {"siblings": [other], "primary": "dbt" in one})
    datahub.put(table, "upstreamLineage", reads(source, table, total="fee"))
    found = assess(fees("fee") + takings(total="fee"), fees("eur") + after)
    assert (found[TAKINGS], found[table]) == ("mended", "mended")


def test_a_reader_that_keeps_the_sibling_as_its_source_is_not_mended(assess, datahub):
    source = mcl.dataset("fees", "postgres")
    datahub.put(FEES, "siblings", {"siblings": [source], "primary": True})
    old, new = ([(TAKINGS, "upstreamLineage", mcl.upstreams(*each))] for each in ((FEES, source), (source,)))
    assert assess(fees("fee") + old, fees() + new)[TAKINGS] == "unknown"


def test_a_reader_that_the_pull_request_adds_counts(assess):
    assert assess(fees("fee"), fees() + takings(total="fee"))[TAKINGS] == "column"


def test_a_removed_table_is_not_said_to_break_a_reader_that_moves(assess):
    old, new = fees("fee") + takings(total="fee"), takings(RATES, total="fee")
    assert assess(old, new, "entity.removed") == {TAKINGS: "mended"}


def test_the_report_names_those_ruled_out(impact, datahub):
    datahub.put(REPORT, "upstreamLineage", reads(FEES, REPORT, id="id"))
    old, new = fees("fee") + takings(total="fee"), fees("eur") + takings(total="eur")
    for aspect in old:
        datahub.put(*aspect)
    report = impact(old, new).out
    assert "Ruled out by this change, which ends their use: takings in dbt\n" in report
    assert "Ruled out by column lineage: report in dbt\n" in report
    assert "by column lineage: `report in dbt`" in impact(old, new, "--markdown").out


@pytest.mark.parametrize(
    "after",
    [view(FEES, "select 2", formattedViewLogic="select 2"), view(FEES, "{{ m() }}", formattedViewLogic="2")],
    ids=["its own text", "a macro"],
)
def test_a_change_of_sql_names_all_readers(assess, after):
    before = view(FEES, "{{ m() }}", formattedViewLogic="1")
    found = assess(before + takings(), after + takings(), "sql.changed")
    assert found == {TAKINGS: "entity", REPORT: "entity"}


def test_a_new_comment_is_no_change(impact):
    old, new = (view(FEES, sql, formattedViewLogic=sql) for sql in ("select 1", "select 1 -- why"))
    assert impact(old, new).out == "No changes were found.\n"


def project(env, count):
    tags = [(f"urn:li:tag:t{number}", "tagProperties", {"name": "t"}) for number in range(20)]
    return tags + [(mcl.dataset(f"db.t{n}", env=env), "status", {"removed": False}) for n in range(count)]


def test_files_that_share_almost_no_urn_are_pointed_out(impact):
    for flags in ((), ("--markdown",), ("--json",)):
        done = impact(project("PROD", 20), project("DEV", 20), *flags)
        assert "share almost no URN (0 of the older one's 20)" in done.out + done.err
        assert f"{mcl.dataset('db.t0')} with {mcl.dataset('db.t0', env='DEV')}" in done.out + done.err
    assert "share almost no URN (1 of" in impact(project("PROD", 20), project("PROD", 1)).out
    assert "share almost" not in impact(project("PROD", 1), project("PROD", 20)).out
    assert "share almost" not in impact(project("PROD", 20), project("PROD", 10)).out
