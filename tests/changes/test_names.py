"""URNs and field paths."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_actions.datahub.field_path import column_name, in_key_schema
from mcl_actions.datahub.urn import Urn, schema_field_urn, split_schema_field, ui_url
from mcl_actions.errors import InputError
from tests.rig.mcl import dataset

FLOW = "urn:li:dataFlow:(airflow,nightly,prod)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (dataset(), ("dataset", "db.orders", "hive", "PROD")),
        (dataset("s3/a(1,2)/b", "s3"), ("dataset", "s3/a(1,2)/b", "s3", "PROD")),
        (FLOW, ("dataFlow", "nightly", "airflow", "prod")),
        (f"urn:li:dataJob:({FLOW},load)", ("dataJob", "load", "airflow", "prod")),
        ("urn:li:chart:(looker,dashboard_elements.2)", ("chart", "dashboard_elements.2", "looker", None)),
        (f"urn:li:schemaField:({dataset()},a.b)", ("schemaField", "a.b", "hive", "PROD")),
        ("urn:li:mlFeature:(users,age)", ("mlFeature", "age", None, None)),
        ("urn:li:tag:dbt:needs review, (soon", ("tag", "dbt:needs review, (soon", None, None)),
    ],
)
def test_a_urn_gives_its_parts(text, expected):
    urn = Urn.parse(text)
    assert (urn.type, urn.name, urn.platform, urn.env) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pii", "urn:li:<type>:<id>"),
        ("urn:li:tag:", "urn:li:<type>:<id>"),
        ("urn:li:dataset:(urn:li:dataPlatform:hive", "parentheses"),
        ("urn:li:dataset:(urn:li:dataPlatform:hive,,PROD)", "empty"),
        ("urn:li:dataset:db.orders", "<platform>,<name>,<env>"),
    ],
)
def test_a_malformed_urn_is_explained(text, cause):
    with pytest.raises(InputError, match=cause):
        Urn.parse(text)


def test_an_unescaped_comma_stays_in_the_name():
    urn = Urn.lenient(dataset("a,b.csv", "s3"))
    assert (urn.name, urn.platform, urn.env) == ("a,b.csv", "s3", "PROD")


@given(st.lists(st.sampled_from(["urn:li:dataJob:", "urn:li:schemaField:", "urn:li:dataset:", *"(,)a"])))
def test_any_text_has_a_name_and_a_link(pieces):
    text = "".join(pieces)
    assert Urn.lenient(text).name in text
    assert ui_url("https://ui", text).startswith("https://ui/")


@pytest.mark.parametrize(
    ("urn", "path"),
    [
        ("urn:li:corpuser:ann", "user/urn%3Ali%3Acorpuser%3Aann"),
        (FLOW, "pipelines/urn%3Ali%3AdataFlow%3A%28airflow%2Cnightly%2Cprod%29"),
        ("urn:li:tag:a/5%", "tag/urn%3Ali%3Atag%3Aa%2F5%7B%7Bencoded_percent%7D%7D"),
        ("urn:li:schemaField:(urn:li:chart:(a,b),c)", "chart/urn%3Ali%3Achart%3A%28a%2Cb%29"),
    ],
)
def test_links(urn, path):
    assert ui_url("https://ui/base/", urn) == f"https://ui/base/{path}"


def test_a_fields_urn_escapes_its_path_both_ways():
    urn = schema_field_urn(dataset(), "sum(a,b) %")
    assert urn == f"urn:li:schemaField:({dataset()},sum%28a%2Cb%29 %)"
    assert split_schema_field(urn) == (dataset(), "sum(a,b) %")


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("address.zip", "address.zip"),
        ("[odd].a[0]", "[odd].a[0]"),
        ("[version=2.0].[type=struct].address.[type=string].zip", "address.zip"),
        ("[version=2.0].[key=True].[type=com.acme.Key].[type=long].id", "id"),
        ("[version=2.0].[type=int[]].a[0]", "a[0]"),
        ("[version=2.0].[type=string].[Order Date]", "[Order Date]"),
        ("[version=2.0].[type=string]", ""),
    ],
)
def test_column_names(path, name):
    assert column_name(path) == name
    assert in_key_schema(path) == ("[key=True]" in path)
