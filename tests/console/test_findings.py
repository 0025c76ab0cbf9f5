"""The steward's pages: findings, waivers and the score."""

import csv
import re

import pytest

from mcl_actions.console import export
from tests.rig import mcl
from tests.rig.console import BEHIND_PROXY, OPERATOR, VIEWER, serving

DESCRIBED = """
name: described
where: {type: dataset}
must: {description: {exists: true}}
do: [slack: "#governance"]
"""
OWNED = "{name: owned, where: {type: dataset}, must: {owners: {exists: true}}}"
FINANCE, ANALYSTS = "urn:li:domain:6f1c", "urn:li:corpGroup:analysts"
DAY = 86400


def describe(datahub, table):
    datahub.put(mcl.dataset(f"db.{table}"), "datasetProperties", {"description": "What it holds."})


def tables_on(page):
    return sorted(re.findall(r'href="/findings/\w+">db\.(\w+)<', page.html))


@pytest.fixture(params=["sqlite", "postgresql"])
async def console(request, tmp_path, datahub, inbox):
    """Of four tables none is described. Vera owns `own`, her group `shared`, and nobody `stray`."""
    store = {} if request.param == "sqlite" else {"state": request.getfixturevalue("postgres").new_database()}
    datahub.put("urn:li:corpuser:vera", "groupMembership", {"groups": [ANALYSTS]})
    datahub.put(FINANCE, "domainProperties", {"name": "Finance"})
    datahub.put(mcl.dataset("db.own"), "ownership", mcl.ownership("vera"))
    datahub.put(mcl.dataset("db.own"), "domains", {"domains": [FINANCE]})
    datahub.put(mcl.dataset("db.shared"), "ownership", {"owners": [{"owner": ANALYSTS, "type": "NONE"}]})
    datahub.put(mcl.dataset("db.other"), "ownership", mcl.ownership("veranda"))
    datahub.put(mcl.dataset("db.stray"), "status", {"removed": False})
    options = {"datahub": datahub, "inbox": inbox, "settings": BEHIND_PROXY | store}
    async with serving(tmp_path, DESCRIBED, OWNED, **options) as served:
        await served.rig.advance(60)
        yield served


def path_of(console, table):
    (record,) = console.rig.findings(pipeline="described", entity=mcl.dataset(f"db.{table}"))
    return f"/findings/{record.id}"


async def test_findings_are_searched_and_exported(console, datahub, monkeypatch):
    monkeypatch.setattr(export, "_PAGE", 2)
    await console.rig.advance(3600)
    datahub.put(mcl.dataset("db.new"), "ownership", mcl.ownership("bo"))
    await console.rig.follow()
    for query, expected in [
        ({}, ["new", "other", "own", "shared", "stray", "stray"]),
        ({"mine": "yes"}, ["own", "shared"]),
        ({"pipeline": "owned"}, ["stray"]),
        ({"owner": "analysts"}, ["shared"]),
        ({"domain": "finance"}, ["own"]),
        ({"age": "1h", "pipeline": "described"}, ["other", "own", "shared", "stray"]),
        ({"entity": "DB.S"}, ["shared", "stray", "stray"]),
        ({"status": "closed"}, []),
    ]:
        assert tables_on(await console.get("/findings", headers=VIEWER, **query)) == expected, query
        sheet = await console.get("/findings.csv", headers=VIEWER, **query)
        rows = csv.DictReader(sheet.body.decode("utf-8-sig").splitlines())
        assert sorted(row["name"] for row in rows) == [f"db.{table}" for table in expected], query
    bad = await console.get("/findings", headers=VIEWER, age="old", owner="bo")
    assert bad.status == 400 and 'value="bo"' in bad.html


async def test_a_finding_shows_its_condition_timeline_and_thread(console, datahub):
    datahub.put(mcl.dataset("db.new"), "domains", {"domains": [FINANCE]})
    await console.rig.follow()
    await console.rig.advance(60)
    page = await console.get(path := path_of(console, "new"), headers=VIEWER)
    assert "must description: {exists: true} found nothing" in page.text and "Domain Finance" in page.text
    assert "Threads and tickets slack #governance" in page.text
    assert path in (await console.get(page.links("/executions/.*?")[0], headers=VIEWER)).html
    for other in (f"/entity?urn={mcl.dataset('db.new')}", "/pipelines/described"):
        assert path in (await console.get(other, headers=VIEWER)).html

    describe(datahub, "new")
    await console.rig.follow()
    assert re.search("Timeline .*Open .* Closed fixed", (await console.get(path, headers=VIEWER)).text)


async def test_a_viewer_waives_only_what_they_own_now(console, datahub):
    async def waive(table, headers, **form):
        form = {"reason": "Being retired", "until": "2026-03-31", **form}
        return await console.post(f"{path_of(console, table)}/waive", form, headers=headers)

    assert "Waive…" not in (await console.get(path_of(console, "other"), headers=VIEWER)).text
    datahub.put(mcl.dataset("db.own"), "ownership", mcl.ownership("bo"))
    assert [(await waive(table, VIEWER)).status for table in ("other", "stray", "own")] == [403] * 3
    for mistake in ({"until": "2026-02-01"}, {"until": "soon"}, {"reason": " ", "until": "Being retired"}):
        page = await waive("shared", VIEWER, **mistake)
        assert page.status == 400 and 'value="Being retired"' in page.html
    assert console.rig.findings(statuses=["waived"]) == []

    assert "Waived through 2026-03-31 by vera: Being retired" in (await waive("shared", VIEWER)).text
    assert "By hand waive otto" in (await waive("stray", OPERATOR)).text
    assert path_of(console, "shared") in (await console.get("/audit", headers=VIEWER, who="vera")).html


async def test_the_score_by_rule_domain_and_owner_with_its_trend(console, datahub):
    await console.rig.advance(DAY)
    describe(datahub, "own")
    await console.rig.follow()
    form = {"reason": "Being retired", "until": "2026-03-31"}
    await console.post(f"{path_of(console, 'other')}/waive", form, headers=OPERATOR)

    page = await console.get("/score", headers=VIEWER)
    assert "described major +33.3 33.3% 1 2 1 owned major +0.0 75.0% 3 1 0" in page.text
    assert "From 37.5% on 2026-03-01 to 57.1% now" in page.html  # 3 of 8, and then 4 of 7.
    page = await console.get("/score", headers=VIEWER, by="domain")
    assert "No domain +6.7 40.0% 2 3 1 Finance +50.0 100.0% 2 0 0" in page.text
    page = await console.get(page.links(r"/score\?by=domain&amp;group=urn.*?")[0], headers=VIEWER)
    assert "From 50.0% on 2026-03-01 to 100.0% now" in page.html
    page = await console.get("/score", headers=VIEWER, by="owner", pipeline="described")
    assert "analysts +0.0 0.0% 0 1 0" in page.text and "veranda n/a 0 0 1" in page.text
