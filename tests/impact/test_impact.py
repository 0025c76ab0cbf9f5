"""`impact`, against the stand-in DataHub. Expected dependents are read off the stored lineage."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from mcl_actions.sandbox import shop
from mcl_actions.sandbox.shop import CHART, DASHBOARD, JOB, ORDERS, REVENUE
from tests.impact.support import BREAKING, bases, proposals, reads
from tests.rig import mcl
from tests.rig.worker import json_lines

ROOT = Path(__file__).parents[2]
GITHUB_LIMIT = 65_536
DBT = "dbt_test_events_golden.json"
BENS = "name: bens-tables\nwhen: column.removed\nwhere: {owners: ben}\ndo: {slack: owners}"
ANAS = "name: anas-tables\nwhen: column.removed\nwhere: {owners: ana}\ndo: {add_tag: changed}"


def orders(**edits):
    columns = {name: kind for name, kind in (shop.COLUMNS[ORDERS] | edits).items() if kind}
    return [(ORDERS, "schemaMetadata", shop.schema(ORDERS, columns))]


@pytest.fixture
def seeded(datahub):
    for aspect in shop.aspects():
        datahub.put(*aspect)
    return datahub


def test_a_dropped_column_is_followed_by_column_where_lineage_allows(impact, seeded):
    (line,) = impact(orders(), orders(amount=None), "--json").lines
    assert (line["change"]["kind"], line["verdict"], line["gap"]) == ("column.removed", "breaking", None)
    assert [
        (each["urn"], each["basis"], each["hops"], each["columns"], [it["name"] for it in each["owners"]])
        for each in line["dependents"]
    ] == [
        (REVENUE, "column", 1, ["revenue"], ["Chen Wei"]),
        (JOB, "unknown", 1, [], ["Chen Wei"]),
        (CHART, "unknown", 2, [], ["Dana Levi"]),
        (DASHBOARD, "unknown", 3, [], ["Dana Levi"]),
    ]


def test_column_lineage_rules_out_a_reader_of_other_columns_and_all_beyond_it(impact, seeded):
    (line,) = impact(orders(), orders(customer_id=None), "--json").lines
    assert (bases(line), line["ruled_out"]) == ({JOB: "unknown"}, 3)


def test_a_gap_in_column_lineage_leaves_all_beyond_it_in_doubt(impact, seeded):
    copy, summary = mcl.dataset("copy"), mcl.dataset("summary")
    seeded.put(copy, "upstreamLineage", reads(ORDERS))
    seeded.put(summary, "upstreamLineage", reads(copy, summary, total="anything"))
    seeded.put(ORDERS, "upstreamLineage", reads(summary))
    (line,) = impact(orders(), orders(customer_id=None), "--json").lines
    assert bases(line) == dict.fromkeys((JOB, copy, summary), "unknown")


def test_a_models_column_reaches_the_readers_of_its_sibling_table(impact, seeded):
    model = mcl.dataset("shop.orders", "dbt")
    seeded.put(model, "siblings", {"siblings": [ORDERS], "primary": True})
    seeded.put(ORDERS, "siblings", {"siblings": [model], "primary": False})
    old, new = ([(model, *aspects[0][1:])] for aspects in (orders(), orders(amount=None, customer_id=None)))
    found = {line["change"]["column"]: bases(line) for line in impact(old, new, "--json").lines}
    assert found["customer_id"] == {JOB: "unknown"}
    assert found["amount"] == {REVENUE: "column", **dict.fromkeys((JOB, CHART, DASHBOARD), "unknown")}


def test_jobs_and_charts_that_state_their_columns_are_judged_by_them(impact, seeded):
    lineage = reads(ORDERS, REVENUE, revenue="amount", day="placed_at")["fineGrainedLineages"]
    ends = {"inputDatasets": [ORDERS], "outputDatasets": [REVENUE]}
    seeded.put(JOB, "dataJobInputOutput", ends | {"fineGrainedLineages": lineage})
    seeded.delete(REVENUE, "upstreamLineage")
    seeded.put(
        CHART, "inputFields", {"fields": [{"schemaFieldUrn": f"urn:li:schemaField:({REVENUE},revenue)"}]}
    )
    lines = impact(orders(), orders(amount=None, placed_at=None, customer_id=None), "--json").lines
    assert {line["change"]["column"]: (bases(line), line["ruled_out"]) for line in lines} == {
        "amount": (dict.fromkeys((JOB, REVENUE, CHART, DASHBOARD), "column"), 0),
        "placed_at": (dict.fromkeys((JOB, REVENUE), "column"), 2),
        "customer_id": ({}, 4),
    }


def test_one_failed_request_is_tried_again(impact, seeded):
    seeded.fail(503, times=1)
    done = impact(orders(), orders(amount=None), "--json")
    assert (len(done.lines[0]["dependents"]), done.err) == (4, "")


def test_a_dropped_table_is_breaking_and_reaches_everything(impact, seeded):
    other = [(shop.CUSTOMERS, "status", {"removed": False})]
    done = impact(orders() + other, other, "--json", "--fail-on", "breaking")
    (line,) = done.lines
    assert (done.code, line["change"]["kind"], line["verdict"]) == (1, "entity.removed", "breaking")
    assert bases(line) == dict.fromkeys((JOB, REVENUE, CHART, DASHBOARD), "entity")


@pytest.mark.parametrize(
    ("edit", "flags", "code"),
    [
        ({"amount": None}, ["--fail-on", "breaking"], 1),
        ({"amount": None}, ["--fail-on", "breaking", "--markdown"], 1),
        ({"amount": "varchar"}, ["--fail-on", "breaking"], 1),
        ({"amount": None}, [], 0),
        ({"note": "varchar"}, ["--fail-on", "breaking"], 0),
        ({}, ["--fail-on", "breaking"], 0),
        ({}, ["--fail-on", "safe"], 2),
        ({}, ["--markdown", "--json"], 2),
    ],
)
def test_the_exit_code(impact, edit, flags, code):
    done = impact(orders(), orders(**edit), *flags)
    assert (done.code, bool(done.out)) == (code, code != 2), done.err


def test_it_names_the_pipelines_that_would_fire_and_sends_and_writes_nothing(impact, seeded, inbox, tmp_path):
    logged = len(seeded.records)
    off = BREAKING.replace("breaking-changes", "switched-off") + "\nmode: disabled"
    done = impact(orders(), orders(amount=None, note="text"), "--json", pipelines=[BREAKING, BENS, ANAS, off])
    assert {
        line["change"]["column"]: [each["pipeline"] for each in line["pipelines"]] for line in done.lines
    } == {
        "amount": ["breaking-changes", "bens-tables"],
        "note": [],
    }
    assert (inbox.requests, seeded.proposals, len(seeded.records)) == ([], [], logged)
    assert {path.name for path in (tmp_path / "workspace").iterdir()} == {"mcl-actions.yaml", "pipelines"}


def test_conditions_see_what_the_new_file_brings(impact, seeded):
    pipeline = "name: new-pii\nwhen: entity.created\nwhere: {tags: pii}\ndo: log"
    new = [(mcl.dataset(tag), "globalTags", mcl.tags(tag)) for tag in ("pii", "public")]
    lines = impact(orders(), orders() + new, "--json", pipelines=[pipeline]).lines
    assert [line["entity"]["name"] for line in lines if line["pipelines"]] == ["pii"]


def test_a_kind_that_diff_leaves_out_is_shown_if_a_pipeline_fires_on_it(impact):
    pipeline = "name: subtypes\nwhen: {change: aspect.changed, aspect: subTypes}\ndo: log"
    old, new = ([(ORDERS, "subTypes", {"typeNames": [name]})] for name in ("Table", "View"))
    assert "No changes of a known kind" in (report := impact(old, new).out)
    assert "subTypes of shop.orders" in report
    done = impact(old, new, "--json")
    assert (done.lines, "subTypes of shop.orders" in done.err) == ([], True)
    assert "Would fire: subtypes" in impact(old, new, pipelines=[pipeline]).out


@pytest.mark.parametrize("trouble", ["down", "token", "variable"])
def test_without_datahub_it_gives_the_changes_and_says_what_is_missing(impact, seeded, trouble):
    settings = (
        {"datahub": {"url": seeded.url, "token": "${NOT_SET_IN_A_FORK}"}} if trouble == "variable" else {}
    )
    if trouble == "down":
        seeded.stop()
    seeded.token = "another"
    tells_owners = BREAKING.replace("do: webhook", "do: {slack: owners}")
    given = {"pipelines": [tells_owners, BENS], "settings": settings}
    done = impact(orders(), orders(amount=None), "--json", **given)
    (line,) = done.lines
    assert (done.code, line["verdict"], line["gap"]) == (0, "breaking", "DataHub could not be read")
    assert [each["outcome"] for each in line["pipelines"]] == ["fires", "unknown"]
    assert {"down": "DataHub", "token": "401", "variable": "NOT_SET_IN_A_FORK"}[trouble] in done.err
    comment = impact(orders(), orders(amount=None), "--markdown", "--fail-on", "breaking", **given)
    assert comment.code == 1
    assert "DataHub could not be read, so dependents, their owners" in comment.out
    assert "knows of nothing" not in comment.out


def test_a_datahub_that_is_away_is_not_asked_about_every_change(impact, datahub):
    datahub.fail(503)
    old, new = ([(mcl.dataset(f"t{n}"), "globalTags", mcl.tags(tag)) for n in range(300)] for tag in "ab")
    assert len(impact(old, new, "--json").lines) == 600
    assert 0 < len(datahub.requests) < 40


def test_an_outage_part_of_the_way_is_not_taken_for_the_end_of_lineage(impact, seeded):
    seeded.fail(503, path="revenue_by_day")
    done = impact(orders(), orders(amount=None), "--json")
    assert [(line["dependents"], line["gap"]) for line in done.lines] == [([], "DataHub could not be read")]
    assert "503" in done.err


def test_a_result_is_shown_though_its_definition_is_malformed(impact):
    check, result = "urn:li:assertion:a", {"asserteeUrn": ORDERS, "result": {"type": "FAILURE"}}
    definition = (check, "assertionInfo", {"type": "DATASET", "datasetAssertion": {"fields": 7}})
    (line,) = impact([definition], [definition, (check, "assertionRunEvent", result)], "--json").lines
    assert (line["entity"]["urn"], line["change"]["kind"]) == (ORDERS, "assertion.failed")


def test_an_entity_that_datahub_lacks_is_not_said_to_have_no_dependents(impact, datahub):
    assert "Could not tell what depends on it: DataHub has no entity" in impact(orders(), orders(id=None)).out
    datahub.put(*orders()[0])
    assert "DataHub knows of nothing that depends on it" in impact(orders(), orders(id=None)).out


def test_a_file_that_is_cut_short_fails_and_the_comment_says_why(impact):
    done = impact(orders(), json.dumps(proposals(orders()))[:-30], "--markdown")
    assert done.code == 1
    assert re.search(r"could not be read, so changes may be missing.*new\.json, line 1", done.out, re.DOTALL)
    assert "holds no records" in impact(orders(), "[]", "--markdown").out


@pytest.mark.parametrize(
    "name",
    [
        "@org/everyone #12 :tada: www.example.com",
        "`` <img src=x> ` **b** | [a](b) `",
        "a]: b",
        "</details>\n# heading\r\x1b[2J",
        "ends in \\",
    ],
)
def test_names_stay_text_in_a_comment(impact, seeded, name):
    seeded.put("urn:li:corpuser:chen", "corpUserInfo", {"active": True, "displayName": name})
    seeded.put(JOB, "dataJobInfo", {"name": name, "type": {"string": "COMMAND"}})
    odd = [(mcl.dataset(name, platform="<b>"), "status", {"removed": False})]
    comment = impact(orders(**{name: "text"}) + odd, orders(), "--markdown").out
    blocks = MarkdownIt().parse(comment)
    inline = [child for block in blocks for child in block.children or ()]
    spelt = name.encode("unicode_escape").decode().replace("\\\\", "\\")
    assert sum(spelt in each.content for each in inline if each.type == "code_inline") == 4
    assert {each.type for each in inline} == {"text", "code_inline", "link_open", "link_close"}
    assert not re.search(r"[@#<`|*\[\\]", "".join(each.content for each in inline if each.type == "text"))
    assert [block.tag for block in blocks if block.type in ("heading_open", "html_block")] == ["h3", "h4"]


def test_a_comment_fits_and_gives_up_safe_changes_before_breaking_ones(impact, datahub):
    datahub.stop()
    added = {f"新しい列_{number}": "text" for number in range(3000)}
    comment = impact(orders(), orders(**added, amount=None), "--markdown").out
    assert GITHUB_LIMIT - 1000 < len(comment.encode()) <= GITHUB_LIMIT
    assert "3,001 changes to 1 entity, 1 breaking" in comment
    assert "Column amount of type numeric removed" in comment
    assert re.search(r"</details>\s+The rest does not fit", comment)
    comment = impact(orders(**added), orders(), "--markdown").out
    assert len(comment.encode()) <= GITHUB_LIMIT
    assert "The rest does not fit" in comment


@pytest.mark.slow
def test_too_many_dependents_are_counted_and_the_cap_is_reported(impact, datahub):
    for number in range(1005):
        datahub.put(mcl.dataset(f"reader_{number}"), "upstreamLineage", reads(ORDERS))
    comment = impact(orders(), "[]", "--markdown").out
    assert len(comment) <= GITHUB_LIMIT
    assert comment.count("Read by") + int(re.search(r"(\d+) more dependents", comment)[1]) == 1000
    assert "nearest 1,000 only" in comment


def test_two_real_dbt_runs(impact, datahub, shared_data):
    old, new = shared_data / "catalogue-2024" / DBT, shared_data / "catalogue" / DBT
    datahub.load(old)
    pipeline = "name: lineage\nwhen: upstream.removed\ndo: log"
    done = impact(old, new, "--json", "--fail-on", "breaking", pipelines=[pipeline])
    assert (done.code, done.err) == (0, "")
    fired = {line["entity"]["name"].rpartition(".")[2]: line for line in done.lines if line["pipelines"]}
    assert fired.keys() == {"stg_customers", "stg_orders", "stg_payments"}
    assert {
        (each["platform"], each["name"].rpartition(".")[2]) for each in fired["stg_orders"]["dependents"]
    } == {
        ("postgres", "stg_orders"),
        *((platform, model) for platform in ("dbt", "postgres") for model in ("customers", "orders")),
    }


def test_its_changes_are_those_of_diff_and_a_failed_dbt_test_is_named(impact, datahub, shared_data):
    old, new = shared_data / "catalogue-2024" / DBT, shared_data / "catalogue" / DBT
    datahub.load(old)
    lines = impact(old, new, "--json", pipelines=["name: checks\nwhen: assertion.failed\ndo: log"]).lines
    assert [(line["entity"]["urn"], line["change"]["kind"]) for line in lines] == [
        (line["entity"]["urn"], change["kind"])
        for line in json_lines("diff", old, new)
        for change in line["changes"]
    ]
    failed = [line for line in lines if line["change"]["kind"] == "assertion.failed"]
    assert [[each["outcome"] for each in line["pipelines"]] for line in failed] == [["fires"], ["fires"]]
    assert {line["change"]["column"] for line in failed} == {"customer_id", "credit_card_amount"}


def test_a_column_dropped_from_a_real_dbt_model(impact, datahub, shared_data):
    old = shared_data / "catalogue" / DBT
    datahub.load(old)
    records = json.loads(old.read_text())
    for record in records:
        for snapshot in record.get("proposedSnapshot", {}).values():
            for aspect in snapshot["aspects"] if "stg_payments" in snapshot["urn"] else ():
                if schema := aspect.get("com.linkedin.pegasus2avro.schema.SchemaMetadata"):
                    schema["fields"] = [each for each in schema["fields"] if each["fieldPath"] != "amount"]
    done = impact(old, json.dumps(records), "--json", "--fail-on", "breaking")
    (line,) = done.lines
    assert (done.code, line["change"]["column"]) == (1, "amount")
    # The file has column lineage from each model to its table, and none between models.
    assert {
        (each["platform"], each["name"].rpartition(".")[2]): each["basis"] for each in line["dependents"]
    } == {
        ("postgres", "stg_payments"): "column",
        **{
            (platform, model): "unknown"
            for platform in ("dbt", "postgres")
            for model in ("customers", "orders")
        },
    }


def test_the_manuals_example_and_the_workflows_flags(impact, seeded):
    page = (ROOT / "docs/impact.md").read_text()
    assert f"new.json\n{impact(orders(), orders(amount=None, note='text')).out}```" in page
    steps = yaml.safe_load((ROOT / "deploy/ci/impact.yml").read_text())["jobs"]["impact"]["steps"]
    (run,) = [step["run"] for step in steps if step.get("run", "").startswith("mcl-actions impact")]
    done = impact(orders(), orders(amount=None), *shlex.split(run)[6:-2])
    assert (done.code, done.out[:4]) == (1, "### ")
