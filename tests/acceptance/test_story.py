"""The demo's story, told through DataHub's public API alone, so that it can run against a real one.

MCL_ACTIONS_TEST_GMS and MCL_ACTIONS_TEST_BOOTSTRAP name a new quickstart, which it fills with the shop's
catalogue. Without them it runs on the stand-in. Slack is always a stand-in.
"""

import json
import os
import shutil

import httpx
import pytest

from mcl_actions.sandbox import shop
from mcl_actions.workspace.cookbook import cookbook_folder
from tests.rig.harness import merged, settings_for, write_workspace
from tests.rig.waiting import eventually
from tests.rig.worker import WorkerProcess

PATIENCE = 120
PIPELINES = ("ownership-alerts", "breaking-change-impact", "tag-pii-columns", "gold-is-fresh")


@pytest.fixture
def settings(request, inbox):
    if not (gms := os.environ.get("MCL_ACTIONS_TEST_GMS")):
        return settings_for(datahub=request.getfixturevalue("datahub_on_kafka"), inbox=inbox)
    kafka = {
        "bootstrap": os.environ["MCL_ACTIONS_TEST_BOOTSTRAP"],
        "schema_registry": f"{gms}/schema-registry/api/",
    }
    return merged(settings_for(inbox=inbox), {"datahub": {"url": gms}, "source": {"kafka": kafka}})


@pytest.fixture
def gms(settings):
    with httpx.Client(base_url=settings["datahub"]["url"], trust_env=False, timeout=60) as client:
        yield client


def ingest(gms, urn, aspect, value):
    proposal = {
        "entityType": urn.split(":")[2],
        "entityUrn": urn,
        "changeType": "UPSERT",
        "aspectName": aspect,
        "aspect": {
            "contentType": "application/json",
            "value": json.dumps(value() if callable(value) else value),
        },
    }
    body, headers = {"proposal": proposal, "async": "false"}, {"X-RestLi-Protocol-Version": "2.0.0"}
    gms.post("/aspects?action=ingestProposal", json=body, headers=headers).raise_for_status()


def has_indexed_the_shop(gms):
    """The last edge that is written."""
    asked = {"urn": shop.CHART, "direction": "INCOMING", "relationshipTypes": "Contains"}
    return gms.get("/openapi/relationships/v1/", params=asked).raise_for_status().json()["entities"]


def tagged_columns(gms):
    found = gms.get(f"/aspects/{shop.CUSTOMERS}", params={"aspect": "editableSchemaMetadata", "version": 0})
    [aspect] = found.json()["aspect"].values() if found.is_success else [{}]
    return [each["fieldPath"] for each in aspect.get("editableSchemaFieldInfo", ()) if "globalTags" in each]


@pytest.mark.slow
def test_each_scene_has_its_consequence(tmp_path, settings, gms, inbox):
    member = {person: inbox.add_member(shop.email_of(person)) for person in shop.PEOPLE}
    for urn, aspect, value in shop.aspects():
        ingest(gms, urn, aspect, value)
    eventually(lambda: has_indexed_the_shop(gms), timeout=PATIENCE)
    for folder in ("filters", "tables", "templates"):
        shutil.copytree(cookbook_folder() / folder, tmp_path / folder)
    recipes = [(cookbook_folder() / "pipelines" / f"{name}.yaml").read_text() for name in PIPELINES]
    write_workspace(
        tmp_path, *(each.replace("mode: dry_run", "mode: live") for each in recipes), settings=settings
    )

    def play(scene):
        ingest(gms, scene.urn, scene.aspect, scene.value)

    def hears(person, *words):
        def heard():
            return any(
                each.to == member[person] and all(it in each.text for it in words) for each in inbox.slack
            )

        eventually(heard, timeout=PATIENCE, what=f"{person} hears {words}")

    owner_leaves, column_dropped, email_appears, marked_as_gold = shop.SCENES
    with WorkerProcess(tmp_path) as worker:
        worker.wait_until_ready(PATIENCE)
        play(owner_leaves)
        hears("ben", "shop.customers", "Ben Okafor", "removed")
        play(column_dropped)
        hears("chen", "Column amount", "finance.daily_revenue")
        hears("dana", "Column amount", "Revenue by day", "Sales")
        play(email_appears)
        assert eventually(lambda: tagged_columns(gms), timeout=PATIENCE) == ["contact_email"]
        play(marked_as_gold)
        hears("chen", "finance.daily_revenue", "needs attention")
        play(shop.RECOVERY)
        eventually(
            lambda: any("fixed" in each.text for each in inbox.slack), timeout=PATIENCE, what="it is fixed"
        )
