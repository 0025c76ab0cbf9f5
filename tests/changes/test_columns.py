import pytest

from mcl_actions.changes.change import Change
from mcl_actions.changes.diff import diff
from mcl_actions.changes.native_types import is_widening
from mcl_actions.changes.wording import describe
from tests.rig.mcl import event, schema, tags, terms

V2 = "[version=2.0]"


def column(path, native="string", **more):
    return {"fieldPath": path, "nativeDataType": native, **more}


def between(before, after, kinds=None):
    return diff(event("schemaMetadata", schema(*before), schema(*after)), kinds)


def brief(changes):
    return [(change.kind, change.field_path) for change in changes]


def test_a_rename_is_a_breaking_drop_and_an_add():
    removed, added = between(["id", "mail"], ["id", "email"])
    common = {"initial": False, "data_type": "string", "native_type": "varchar"}
    assert removed.to_json() == {
        "kind": "column.removed",
        "column": "mail",
        "field_path": "mail",
        "breaking": True,
        **common,
    }
    assert added.to_json() == {
        "kind": "column.added",
        "column": "email",
        "field_path": "email",
        "breaking": False,
        "replaces": {
            "name": "mail",
            "description": "",
            "tags": [],
            "terms": [],
            "properties": {},
            "data_type": "string",
            "native_type": "varchar",
            "nullable": True,
            "key": False,
        },
        **common,
    }
    assert (added.replaces, Change.from_json(added.to_json())) == ("mail", added)
    assert describe(added) == "Column email of type varchar added in place of mail"


@pytest.mark.parametrize(
    ("before", "after", "replaced"),
    [
        (["a", "b", "c"], ["a", "x", "c", "y"], {"x": "b"}),
        (["a", "b"], ["a", "B"], {"B": "b"}),
        ([column("a", "VARCHAR(length=20)")], [column("x", "varchar(20)")], {"x": "a"}),
        ([column(f"{V2}.[type=int].a", "a")], [column(f"{V2}.[type=int].x", "x")], {"x": "a"}),
        ([column(f"{V2}.[type=int].a", "a")], [column(f"{V2}.[type=long].x", "x")], {}),
        ([column(f"{V2}.[key=True].[type=int].a")], [column(f"{V2}.[type=int].x")], {}),
        ([column("a", "int")], [column("x", "bigint")], {}),
        (["a", "b", "c"], ["a", "c", "x"], {}),
        (["a", "b", "c"], ["a", "x", "y"], {}),
        (["a", "b", "c"], ["a", "x"], {}),
        (["a"], ["a", "x"], {}),
    ],
)
def test_only_the_one_dropped_column_is_replaced_in_its_place_by_its_type(before, after, replaced):
    added = between(before, after, ["column.added"])
    assert added
    assert {each.column: each.replaces for each in added if "replaces" in each.fields} == replaced


def test_a_type_change_on_a_v2_path_is_one_change():
    new = f"{V2}.[type=long].id"
    [change] = between([column(f"{V2}.[type=string].id")], [column(new, "long")])
    assert change.kind == "column.type_changed"
    assert change.fields == {
        "column": "id",
        "field_path": new,
        "before": "string",
        "after": "long",
        "breaking": True,
    }


def test_the_path_gives_the_type_where_the_native_type_is_only_a_name():
    [change] = between(
        [column(f"{V2}.[type=R].[type=int].n", "n")], [column(f"{V2}.[type=R].[type=long].n", "n")]
    )
    assert (change.before, change.after, change.breaking) == ("int", "long", False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("id", f"{V2}.[type=string].id"),
        ("id", f"{V2}.[key=True].[type=string].id"),
        (f"{V2}.[type=Order].[type=string].id", f"{V2}.[type=OrderV2].[type=string].id"),
    ],
)
def test_a_respelled_path_shows_only_when_asked_for(old, new):
    before, after = ([column(path, globalTags=tags("pii"), description="x")] for path in (old, new))
    assert between(before, after) == []
    [moved] = between(before, after, ["column.path_changed"])
    assert (moved.column, moved.before, moved.after) == ("id", old, new)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (f"{V2}.[key=True].[type=K].[type=string].id", f"{V2}.[type=V].[type=string].id"),
        (f"{V2}.[type=union].[type=int].f", f"{V2}.[type=union].[type=string].f"),
        (f"{V2}.[type=union].[type=A].f.[type=int].x", f"{V2}.[type=union].[type=B].f.[type=int].x"),
        (f"{V2}.[type=struct].a.[type=int].x", f"{V2}.[type=struct].b.[type=int].x"),
    ],
)
def test_keys_values_branches_and_nested_columns_stay_apart(one, other):
    assert brief(between([one, other], [other])) == [("column.removed", one)]
    assert brief(between([one], [other])) == [("column.removed", one), ("column.added", other)]


def test_a_key_field_and_a_value_field_can_change_type_together():
    def fields(key, value):
        return [column(f"{V2}.[key=True].[type={key}].id", key), column(f"{V2}.[type={value}].id", value)]

    changes = between(fields("int", "string"), fields("long", "bytes"))
    assert [(change.before, change.after) for change in changes] == [("int", "long"), ("string", "bytes")]


def test_a_new_member_is_not_also_a_change_of_its_struct():
    parent, member = f"{V2}.[type=struct].s", f"{V2}.[type=struct].s.[type=int]."
    before = [column(parent, "struct<a:int>"), member + "a"]
    after = [column(parent, "struct<a:int,b:int>"), member + "a", member + "b"]
    assert brief(between(before, after)) == [("column.added", member + "b")]
    assert brief(between(after[:1], before[:1])) == [("column.type_changed", parent)]


def test_only_becoming_nullable_is_breaking():
    [loosened] = between([column("a", nullable=False)], [column("a")])
    [tightened] = between([column("a")], [column("a", nullable=False)])
    assert (loosened.kind, loosened.after, loosened.breaking) == ("column.nullability_changed", True, True)
    assert (tightened.before, tightened.after, tightened.breaking) == (True, False, False)


def test_the_key_is_read_from_the_flag_and_from_the_list():
    flagged = schema(column("a", "varchar", isPartOfKey=True), "b")
    assert diff(event("schemaMetadata", flagged, schema("a", "b") | {"primaryKeys": ["a"]})) == []
    changes = diff(event("schemaMetadata", flagged, schema("a", "b", "c") | {"primaryKeys": ["b", "c"]}))
    assert [(change.kind, change.column, change.breaking) for change in changes] == [
        ("column.key_changed", "a", True),
        ("column.key_changed", "b", True),
        ("column.added", "c", True),
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (column("a", "VARCHAR(length=20)"), column("a", "varchar(20)")),
        (column("a", "NUMERIC(precision=10, scale=2)"), column("a", "numeric(10,2)")),
        (column("a", "date"), column("a", "date", type={"type": {"com.linkedin.schema.DateType": {}}})),
        (column("a", description=""), column("a", globalTags={"tags": []}, isPartOfKey=False)),
    ],
)
def test_a_connectors_new_spelling_is_no_change(before, after):
    assert between([before], [after]) == []


@pytest.mark.parametrize(
    ("aspect", "listed"),
    [("schemaMetadata", "fields"), ("editableSchemaMetadata", "editableSchemaFieldInfo")],
)
def test_labels_and_descriptions_name_their_column(aspect, listed):
    path = f"{V2}.[type=struct].user.[type=string].email"
    before = {listed: [{"fieldPath": path, "description": "old", "globalTags": tags("a")}]}
    after = {listed: [{"fieldPath": path, "description": "new", "glossaryTerms": terms("b")}]}
    place = {"column": "user.email", "field_path": path}
    assert [(change.kind, change.fields) for change in diff(event(aspect, before, after))] == [
        ("description.changed", {"before": "old", "after": "new", **place}),
        ("tag.removed", {"tag": "urn:li:tag:a", **place}),
        ("term.added", {"term": "urn:li:glossaryTerm:b", **place}),
    ]


def test_ten_thousand_columns():
    names = [f"c{number}" for number in range(10_000)]
    respelled = [f"{V2}.[type=string].{name}" for name in reversed(names[1:])]
    assert brief(between(names, respelled)) == [("column.removed", "c0")]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("int", "bigint"),
        ("SMALLINT", "INTEGER"),
        ("int4", "int8"),
        ("Int8", "Int16"),
        ("int unsigned", "bigint"),
        ("int", "double"),
        ("int", "NUMBER(38,0)"),
        ("float", "double"),
        ("real", "double precision"),
        ("VARCHAR(50)", "VARCHAR(100)"),
        ("varchar2(10 char)", "varchar2(20 char)"),
        ("character varying(50)", "text"),
        ("char(5)", "varchar(5)"),
        ("nvarchar(50)", "nvarchar(max)"),
        ("text", "longtext"),
        ("decimal(10,2)", "decimal(12, 4)"),
        ("NUMBER(10)", "NUMBER(12,2)"),
        ("NUMERIC", "BIGNUMERIC"),
        ("timestamp(3)", "timestamp(6)"),
        ("array<int>", "array<bigint>"),
        ("map<string,decimal(5,1)>", "map<string,decimal(9,1)>"),
        ("struct<a:int>", "struct<a:bigint,b:string>"),
    ],
)
def test_widenings_go_one_way(narrow, wide):
    assert [change.breaking for change in between([column("a", narrow)], [column("a", wide)])] == [False]
    assert [change.breaking for change in between([column("a", wide)], [column("a", narrow)])] == [True]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("int", "string"),
        ("int", "int unsigned"),
        ("bigint", "double"),
        ("decimal(10,2)", "decimal(10,4)"),
        ("timestamp", "timestamp with time zone"),
        ("geometry", "geography"),
        ("varchar(", "varchar(((10"),
        ("array<" * 5000, "array<" * 5000 + "int" + ">" * 5000),
    ],
    ids=lambda native: native[:30],
)
def test_what_is_not_known_to_widen_does_not(one, other):
    assert not is_widening(one, other)
    assert not is_widening(other, one)
