"""The answers in docs/how-do-i.md about checks, renames, a spreadsheet and SQL, run on the showcase.

What to expect is worked out here from the files, with none of the package's code.
"""

import json
import sys

import networkx
import pytest
from datahub.ingestion.source.dbt.dbt_tests import _map_dbt_test_status

from mcl_actions.cli.main import main
from tests.acceptance.showcase import ANSWERS, FRIDAY, report
from tests.rig.approvals import decide, waiting
from tests.rig.harness import Clock, running, settings_for, write_workspace

pytestmark = pytest.mark.usefixtures("start")


async def test_warnings_and_hard_failures_go_different_ways(start, showcase, datahub, inbox):
    """DataHub's dbt connector says what each status of a test becomes."""
    channels = {"pass": None, "warn": "#data-quality", "fail": "#on-call", "error": "#on-call"}
    statuses = dict(zip(showcase.on("dbt"), [*channels] * 2, strict=False))
    async with start(ANSWERS["check-warnings.yaml"], ANSWERS["hard-failures.yaml"]) as rig:
        for number, (urn, status) in enumerate(statuses.items()):
            outcome, severity = _map_dbt_test_status(status, test_warnings_are_errors=True)
            result = {"type": outcome} | ({"severity": severity} if severity else {})
            check = f"urn:li:assertion:{number}"
            run = {"runId": "1", "assertionUrn": check, "asserteeUrn": urn, "status": "COMPLETE"}
            await report(rig, datahub, check, "assertionRunEvent", FRIDAY, **run, result=result)
            await rig.advance(60)
    expected = [(channels[status], urn) for urn, status in statuses.items() if channels[status]]
    assert len(inbox.slack) == len(expected) == 6
    for message, (channel, urn) in zip(inbox.slack, expected, strict=True):
        assert (message.to, urn.split(",")[1].rpartition(".")[2] in message.text) == (channel, True)


def written_on(showcase, urn, name):
    """A column's tags, terms and descriptions, the table's own and the edited ones first."""
    entries, texts = [], []
    for twin in showcase.twins(urn):
        edited = showcase.aspect(twin, "editableSchemaMetadata").get("editableSchemaFieldInfo", ())
        listed = (*edited, *showcase.aspect(twin, "schemaMetadata")["fields"])
        own = [each for each in listed if each["fieldPath"].lower() == name.lower()]
        entity = showcase.aspect(f"urn:li:schemaField:({twin},{name})", "documentation")
        entries += own
        texts += [each.get("description") for each in own]
        texts += [each["documentation"] for each in entity.get("documentations", ())]
    return (
        {label["tag"] for each in entries for label in each.get("globalTags", {}).get("tags", ())},
        {label["urn"] for each in entries for label in each.get("glossaryTerms", {}).get("terms", ())},
        next(filter(None, texts), None),
    )


async def test_what_was_written_follows_a_renamed_column_after_a_yes(start, showcase, datahub):
    """In each table that has an owner, the column with the most written on it is renamed."""
    expected = {}
    async with start(ANSWERS["follow-renames.yaml"]) as rig:
        for urn in showcase.datasets:
            if showcase.aspect(urn, "ownership").get("owners"):
                schema = showcase.aspect(urn, "schemaMetadata")
                written = [written_on(showcase, urn, each["fieldPath"]) for each in schema["fields"]]
                expected[urn] = max(written, key=lambda parts: sum(map(bool, parts)))
                fields = list(schema["fields"])
                old = fields[at := written.index(expected[urn])]
                fields[at] = {
                    "fieldPath": "renamed",
                    "type": old["type"],
                    "nativeDataType": old["nativeDataType"],
                }
                datahub.put(urn, "schemaMetadata", schema | {"fields": fields})
                await rig.follow()
        expected = {urn: parts for urn, parts in expected.items() if any(parts)}
        await rig.advance(60)
        assert (len(waiting(rig)), datahub.proposals) == (len(expected), [])
        decide(rig, waiting(rig), "approved")
        await rig.advance(60)

    def carried_to(urn):
        edits = datahub.get(urn, "editableSchemaMetadata")["editableSchemaFieldInfo"]
        (edit,) = [each for each in edits if each["fieldPath"] == "renamed"]
        tags = {each["tag"] for each in edit.get("globalTags", {}).get("tags", ())}
        terms = {each["urn"] for each in edit.get("glossaryTerms", {}).get("terms", ())}
        return tags, terms, edit.get("description")

    assert sum(bool(terms and text) for _, terms, text in expected.values()) >= 3
    assert {urn: carried_to(urn) for urn in expected} == expected


async def test_owners_come_from_a_spreadsheet_and_follow_it(showcase, datahub, tmp_path):
    users = [urn for urn in showcase.held if showcase.aspect(urn, "corpUserInfo").get("email")]
    addresses = [showcase.aspect(urn, "corpUserInfo")["email"] for urn in users]
    users = [urn for urn, address in zip(users, addresses, strict=True) if addresses.count(address) == 1]
    name_of = {urn: urn.split(",")[1].lower() for urn in showcase.things}
    tables = [name for urn, name in name_of.items() if ":dbt," in urn]

    def owners_in(aspect):
        return {each["owner"] for each in (aspect or {}).get("owners", ())}

    def sheet(chosen):
        """Every other row has an address, which in the showcase is not the user's id."""
        cells = [
            showcase.aspect(user, "corpUserInfo")["email"] if number % 2 else user.split(":", 3)[3]
            for number, user in enumerate(chosen.values())
        ]
        rows = (f"{cell};{name}\n" for name, cell in zip(chosen, cells, strict=True))
        return "Owners;Table\n" + "".join(rows)

    rule, files = ANSWERS["owners-from-sheet.yaml"], {"tables/owners.csv": "Owners;Table"}
    async with running(tmp_path, rule, datahub=datahub, files=files, clock=Clock(FRIDAY)) as rig:
        for shift in (0, 1):
            chosen = {name: users[(number + shift) % len(users)] for number, name in enumerate(tables)}
            (tmp_path / "tables/owners.csv").write_text(sheet(chosen))
            await rig.edit(rule)
            await rig.advance(10)
            await rig.follow()
            await rig.advance(10)
            expected = {urn: owners_in(showcase.aspect(urn, "ownership")) for urn in showcase.datasets}
            listed = [urn for urn, name in name_of.items() if name in chosen]
            for urn in listed:
                expected[urn].add(chosen[name_of[urn]])
            assert {urn: owners_in(datahub.get(urn, "ownership")) for urn in showcase.datasets} == expected
            differing = {urn for urn in listed if len(expected[urn]) > 1}
            assert {each.entity for each in rig.findings(statuses=["open"])} == differing
    assert 0 < len(differing) < len(listed)


def test_a_pull_request_that_changes_only_sql_names_the_readers(
    showcase, datahub, inbox, tmp_path, capsys, monkeypatch
):
    model, commented = showcase.table("dbt", "order_details"), showcase.table("dbt", "order_history")
    old = showcase.files[1]
    records = json.loads(old.read_bytes())
    for record in (each for each in records if each["aspectName"] == "viewProperties"):
        edit = {model: "\nwhere order_total > 0", commented: "\n-- Kept for a year"}.get(
            record["entityUrn"], ""
        )
        record["aspect"]["json"]["viewLogic"] += edit
    (new := tmp_path / "new.json").write_text(json.dumps(records))
    root = write_workspace(
        tmp_path, ANSWERS["new-logic.yaml"], settings=settings_for(datahub=datahub, inbox=inbox)
    )
    monkeypatch.setattr(sys, "argv", ["mcl-actions", "impact", str(old), str(new), "-w", str(root), "--json"])
    with pytest.raises(SystemExit, match="0"):
        main()
    (line,) = map(json.loads, capsys.readouterr().out.splitlines())

    graph = showcase.lineage()
    graph.add_edges_from((urn, twin) for urn in showcase.datasets for twin in showcase.twins(urn))
    readers = networkx.descendants(graph, model) - set(showcase.twins(model))
    assert (line["entity"]["urn"], line["change"]["kind"]) == (model, "sql.changed")
    assert {each["urn"] for each in line["dependents"]} == readers
    assert len(readers) > 30
    assert [each["pipeline"] for each in line["pipelines"]] == ["new-logic"]
