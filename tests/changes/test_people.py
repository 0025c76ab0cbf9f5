"""People who leave, and changes of access and of contracts as sentences."""

import pytest

from mcl_actions.changes.diff import diff
from mcl_actions.changes.wording import describe
from mcl_actions.events.event import BACKFILL_APP_SOURCE
from tests.rig.harness import running
from tests.rig.mcl import STAMP, event, ownership, schema, tags

BEN, ADMIN = "urn:li:corpuser:bsmith", "urn:li:dataHubRole:Admin"
POLICY, CONTRACT = "urn:li:dataHubPolicy:7", "urn:li:dataContract:c"
CHECK = "urn:li:assertion:0c1e9b4f6a2d48c7b35e7f90a1d2c3b4"
DAY = 86_400


async def test_a_person_leaves_once_however_many_aspects_say_so(tmp_path, datahub, inbox):
    datahub.put(BEN, "corpUserInfo", {"active": True, "displayName": "Ben"})
    pipeline = "{name: p, when: user.deactivated, do: [slack: '#stewards']}"
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox) as rig:
        datahub.put(BEN, "corpUserInfo", {"active": False, "displayName": "Ben"})
        datahub.put(BEN, "corpUserStatus", {"status": "SUSPENDED", "lastModified": STAMP})
        await rig.follow()
        rig.clock.now += 30 * DAY
        datahub.put(BEN, "status", {"removed": True})
        datahub.delete(BEN)
        datahub.put("urn:li:corpuser:cy", "status", {"removed": True})
        datahub.put("urn:li:corpGroup:sales", "status", {"removed": True})
        await rig.follow()
        await rig.advance(5)
    first, second = (message.text for message in inbox.slack)
    assert "Ben was deactivated" in first
    assert "cy was removed" in second


def ingest_user(datahub, status, source=None):
    """The aspects that the LDAP connector sends for a user, and those that Okta's and Entra's add."""
    stamp = {"time": len(datahub.records), "actor": "urn:li:corpuser:datahub"}
    datahub.put(BEN, "corpUserInfo", {"active": status == "ACTIVE", "displayName": "Ben"})
    datahub.put(BEN, "corpUserStatus", {"status": status, "lastModified": stamp})
    if source:
        datahub.put(BEN, "origin", {"type": "EXTERNAL", "externalType": source})
        datahub.put(BEN, "status", {"removed": False})


@pytest.mark.parametrize(
    ("source", "wait", "days", "told"),
    [
        pytest.param(None, None, ["SUSPENDED", "SUSPENDED"], [], id="first LDAP import"),
        pytest.param(None, None, ["ACTIVE", "SUSPENDED"], ["deactivated"], id="disabled in LDAP"),
        pytest.param(None, "3d", ["ACTIVE", "SUSPENDED", "ACTIVE"], [], id="disabled for a day"),
        pytest.param("OKTA", None, ["ACTIVE", "SUSPENDED", "ACTIVE"], [], id="lock-out"),
        pytest.param("OKTA", "3d", ["ACTIVE", "SUSPENDED", "ACTIVE"], [], id="lock-out and a wait"),
        pytest.param("OKTA", "3d", ["ACTIVE", "SUSPENDED"], ["deactivated"], id="lasting suspension"),
        pytest.param("OKTA", None, ["ACTIVE", "SUSPENDED", "ACTIVE", "gone"], ["removed"], id="both"),
        pytest.param("OKTA", "3d", ["ACTIVE", "gone"], ["removed"], id="leaver and a wait"),
        pytest.param("OKTA", "3d", ["ACTIVE", "gone", "ACTIVE"], [], id="missed by one run"),
        pytest.param(None, "3d", ["ACTIVE", "deleted"], ["deleted"], id="deleted and a wait"),
    ],
)
async def test_who_has_left_by_a_daily_ingestion(source, wait, days, told, tmp_path, datahub):
    pipeline = "name: p\nwhen: user.deactivated\ndo: [log: '{{ change.reason }}']\n"
    async with running(tmp_path, pipeline + (f"wait: {wait}" if wait else ""), datahub=datahub) as rig:
        for status in [*days, None, None, None]:
            if status == "gone":
                datahub.put(BEN, "status", {"removed": True})
            elif status == "deleted":
                datahub.delete(BEN)
            elif status:
                ingest_user(datahub, status, source)
            await rig.follow()
            rig.clock.now += DAY
            await rig.run_due()
        assert [effect.summary["text"] for effect in rig.effects()] == told
        assert set(rig.statuses()) <= {"done", "skipped"}


@pytest.mark.parametrize(
    ("aspect", "before", "after", "reasons"),
    [
        ("corpUserStatus", {"status": "ACTIVE"}, {"status": "SUSPENDED"}, ["suspended"]),
        ("corpUserStatus", {"status": "SUSPENDED"}, {"status": "ACTIVE"}, []),
        ("corpUserStatus", None, {"status": "SUSPENDED"}, []),
        ("corpUserInfo", None, {"active": False}, []),
        ("corpUserKey", {"username": "bsmith"}, None, ["deleted"]),
        ("corpUserKey", None, {"username": "bsmith"}, []),
    ],
)
def test_what_counts_as_leaving(aspect, before, after, reasons):
    assert [
        each.reason for each in diff(event(aspect, before, after, urn=BEN), "user.deactivated")
    ] == reasons


@pytest.mark.parametrize(
    ("urn", "aspect", "before", "after", "sentence"),
    [
        (BEN, "roleMembership", {"roles": []}, {"roles": [ADMIN]}, "Ben was granted Admin"),
        (BEN, "roleMembership", {"roles": [ADMIN]}, {"roles": []}, "Ben no longer has the role Admin"),
        (BEN, "groupMembership", {}, {"groups": ["urn:li:corpGroup:sales"]}, "Ben joined sales"),
        (POLICY, "dataHubPolicyInfo", {}, {"privileges": ["EDIT_ENTITY"]}, "Editors now grants edit entity"),
        (POLICY, "dataHubPolicyInfo", {}, {"actors": {"users": [BEN]}}, "Editors now applies to Ben"),
        (POLICY, "dataHubPolicyInfo", {}, {"actors": {"allUsers": True}}, "Editors now applies to all users"),
        (
            POLICY,
            "dataHubPolicyInfo",
            {"type": "A"},
            {"type": "B"},
            'The policy\'s type changed from "A" to "B"',
        ),
        (CONTRACT, "dataContractStatus", {"state": "PENDING"}, {"state": "ACTIVE"}, "c is now active"),
        (
            CONTRACT,
            "dataContractProperties",
            {"dataQuality": [{"assertion": CHECK}]},
            {"dataQuality": []},
            "c no longer requires the quality check Has rows",
        ),
    ],
)
async def test_access_reads_as_a_sentence(urn, aspect, before, after, sentence, tmp_path, datahub, inbox):
    datahub.put(BEN, "corpUserInfo", {"active": True, "displayName": "Ben"})
    datahub.put(POLICY, "dataHubPolicyInfo", {"displayName": "Editors"})
    datahub.put(CHECK, "assertionInfo", {"type": "VOLUME", "description": "Has rows"})
    pipeline = (
        f"{{name: p, when: aspect.changed, where: {{type: {urn.split(':')[2]}}}, do: [slack: '#audit']}}"
    )
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox) as rig:
        await rig.feed(event(aspect, before, after, urn=urn))
    [message] = inbox.slack
    assert sentence in message.text


@pytest.mark.parametrize(
    ("aspect", "value", "sentence"),
    [
        ("datasetKey", {"name": "db.orders"}, "Already in DataHub"),
        ("globalTags", tags("pii"), "Tag pii is present"),
        ("ownership", ownership("ann", type="NONE"), "Owner ann is present"),
        ("schemaMetadata", schema("id"), "Column id of type varchar is present"),
        ("datasetProperties", {"description": "Orders"}, 'Description is "Orders"'),
    ],
)
def test_what_a_backfill_finds_did_not_just_happen(aspect, value, sentence):
    found = event(aspect, None, value, properties={"appSource": BACKFILL_APP_SOURCE})
    assert [describe(change) for change in diff(found)] == [sentence]
