"""Owners from a spreadsheet: `exactly`, `set_owners`, and people by e-mail address."""

import pytest

from mcl_actions.workspace.workspace import inspect_workspace
from tests.rig import mcl
from tests.rig.harness import running, settings_for, write_workspace

ORDERS = mcl.dataset()
NO_MEMBERS = {"admins": [], "members": [], "groups": []}
CELL = "{{ lookup('owners', table=entity.name).owners }}"


def rule(more=""):
    return f"""
        name: sheet
        where: {{type: dataset}}
        if: lookup('owners', table=entity.name).owners
        must: {{owners: {{exactly: "{CELL}"}}}}
        do: [set_owners: {{owners: "{CELL}", {more}}}]
        """


def sheet(cell):
    return {"tables/owners.csv": f'Table,Owners\ndb.orders,"{cell}"\n'}


def owners_in(datahub):
    owners = (datahub.get(ORDERS, "ownership") or {}).get("owners", ())
    return sorted(each["owner"].rpartition(":")[2] for each in owners)


async def edit(rig, cell, more=""):
    (rig.workspace.root / "tables/owners.csv").write_text(sheet(cell)["tables/owners.csv"])
    await rig.edit(rule(more))
    await settle(rig)


async def settle(rig):
    await rig.advance(10)
    await rig.follow()
    await rig.advance(10)


@pytest.fixture(autouse=True)
def _people(datahub):
    for name in ("ann", "bo", "cy", "joann"):
        datahub.put(
            f"urn:li:corpuser:{name}", "corpUserInfo", {"active": True, "email": f"{name}.x@corp.test"}
        )
    datahub.put("urn:li:corpGroup:7f3a", "corpGroupInfo", {"displayName": "Payments", **NO_MEMBERS})
    datahub.put(ORDERS, "datasetProperties", {"description": "Orders"})


async def test_every_edit_of_the_sheet_is_followed_at_once(tmp_path, datahub):
    edits = [
        ("Ann.X@corp.test", ["ann"]),
        ("bo; Payments", ["7f3a", "bo"]),
        ("urn:li:corpuser:bo", ["bo"]),
        ("cy,\nann.x@corp.test", ["ann", "cy"]),
        ("bo", ["bo"]),
        ("", ["bo"]),
    ]
    async with running(tmp_path, rule(), datahub=datahub, files=sheet("")) as rig:
        for cell, owners in edits:
            await edit(rig, cell)
            assert (owners_in(datahub), rig.findings(statuses=["open"])) == (owners, []), cell


async def test_an_owner_whom_someone_else_added_stays_unless_forced(tmp_path, datahub):
    datahub.put(ORDERS, "ownership", mcl.ownership("cy"))
    async with running(tmp_path, rule(), datahub=datahub, files=sheet("ann")) as rig:
        await settle(rig)
        await edit(rig, "bo")
        assert owners_in(datahub) == ["bo", "cy"]
        (finding,) = rig.findings(statuses=["open"])
        assert finding.failing[0].message == "Its owners should be bo, and it has cy, bo."
        await edit(rig, "bo", "force: true")
        assert (owners_in(datahub), rig.findings(statuses=["open"])) == (["bo"], [])


async def test_a_misspelt_name_costs_no_owner_and_its_correction_is_followed(tmp_path, datahub):
    async with running(tmp_path, rule(), datahub=datahub, files=sheet("ann")) as rig:
        await settle(rig)
        await edit(rig, "b.x@corp.test")
        assert owners_in(datahub) == ["ann"]
        assert "no corpuser or corpGroup called 'b.x@corp.test'" in rig.entries(statuses=["failed"])[0].reason
        await edit(rig, "bo.x@corp.test")
        assert owners_in(datahub) == ["bo"]


async def test_a_role_is_given_to_those_who_follow_too(tmp_path, datahub):
    async with running(tmp_path, rule("type: BUSINESS_OWNER"), datahub=datahub, files=sheet("ann")) as rig:
        await settle(rig)
        await edit(rig, "bo", "type: BUSINESS_OWNER")
    (owner,) = datahub.get(ORDERS, "ownership")["owners"]
    assert (owner["owner"], owner["type"]) == ("urn:li:corpuser:bo", "BUSINESS_OWNER")


@pytest.mark.parametrize(
    ("test", "holds"),
    [("[a, B]", True), ("'a; b'", True), ("[a]", False), ("[a, b, c]", False)],
)
async def test_exactly_takes_a_plain_list_too(test, holds, tmp_path, datahub):
    pipeline = f"{{name: p, when: tag.added, where: {{tags: {{exactly: {test}}}}}, do: log}}"
    async with running(tmp_path, pipeline, datahub=datahub) as rig:
        datahub.put(ORDERS, "globalTags", mcl.tags("a", "b"))
        await rig.follow()
        assert rig.statuses() == ["done" if holds else "skipped"]


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("name: {exactly: a}", "is for `owners`"),
        ("owners: {exactly: []}", "write names here"),
        ("owners: {exactly: '{{ entity.nmae }}'}", "did you mean 'name'"),
    ],
)
def test_mistakes_in_exactly(test, message, tmp_path):
    root = write_workspace(tmp_path, f"{{name: p, must: {{{test}}}}}", settings=settings_for())
    assert any(message in each.message for each in inspect_workspace(root, need_secrets=False).problems)
