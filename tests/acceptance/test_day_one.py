"""`init` and `scan --dry-run` on DataHub's e-commerce showcase, and the reports that follow."""

import re
from collections import Counter
from pathlib import Path

import pytest

from mcl_actions.sandbox import shop
from tests.acceptance.showcase import ANSWERS
from tests.findings.support import DAY
from tests.pipelines.conftest import command  # noqa: F401


def has(showcase, aspect, key):
    return lambda urn: any(showcase.aspect(twin, aspect).get(key) for twin in showcase.twins(urn))


def shares_in(text):
    found = re.findall(r"^(\S.*?) +\S+%  \S+  (\d+) pass, (\d+) fail", text, re.MULTILINE)
    return {name: (int(passing), int(failing)) for name, passing, failing in found}


@pytest.fixture
def scorecard(command, tmp_path, showcase, datahub, monkeypatch):  # noqa: F811
    """With no YAML written, and no secret set."""
    for path in showcase.files:
        datahub.load(path)
    monkeypatch.setenv("DATAHUB_GMS_URL", datahub.url)
    assert command("init", tmp_path).code == 0

    def scan(*flags):
        done = command("scan", "--dry-run", "-w", tmp_path, *flags)
        assert done.code == 0, done.out + done.err
        return done.out

    return scan


def test_the_scorecard_counts_what_the_files_hold(scorecard, showcase, datahub):
    text = scorecard()
    shares = shares_in(text)
    covered = [*showcase.things, *(urn for urn in showcase.held if urn.startswith("urn:li:dashboard:"))]
    for rule, aspect, key in (
        ("has-an-owner", "ownership", "owners"),
        ("is-in-a-domain", "domains", "domains"),
    ):
        passing = sum(map(has(showcase, aspect, key), covered))
        assert shares[rule] == (passing, len(covered) - passing)
    described = [showcase.columns(urn)[0].values() for urn in showcase.things]
    passing = sum(sum(each) >= 0.8 * len(each) for each in described)
    assert shares["columns-are-described"] == (passing, len(described) - passing)

    assert re.search(
        r"^is-used +could not tell\n.*\n  Could not tell for \d+ entities: no usage", text, re.MULTILINE
    )
    assert re.search(r"^gold-is-fresh +covers nothing", text, re.MULTILINE)
    assert re.search(
        r"^  • \S.* \((postgres|s3|snowflake|dbt|looker|tableau|powerbi)\): It has no domain",
        text,
        re.MULTILINE,
    )
    rules, platforms = (shares_in(part) for part in text.split("By platform"))
    everything = platforms.pop("all rules")
    assert [tuple(map(sum, zip(*each.values(), strict=True))) for each in (rules, platforms)] == [
        everything
    ] * 2
    assert {"snowflake", "dbt", "postgres"} <= platforms.keys()
    assert datahub.proposals == []


def test_the_breakdown_by_domain_has_their_names(scorecard, showcase):
    used = {urn for each in showcase.things for urn in showcase.aspect(each, "domains").get("domains", ())}
    names = {showcase.aspect(urn, "domainProperties")["name"] for urn in used}
    assert names | {"(no domain)"} <= shares_in(scorecard("--by", "domain").split("By domain")[1]).keys()


async def test_on_monday_each_owner_has_one_list_and_the_channel_the_score(start, showcase, inbox):
    lacking = [urn for urn in showcase.things if not has(showcase, "globalTags", "tags")(urn)]
    by_owner = Counter(
        owner
        for urn in lacking
        for owner in {
            it["owner"]
            for twin in showcase.twins(urn)
            for it in showcase.aspect(twin, "ownership").get("owners", ())
        }
    )
    by_domain = Counter(
        next(
            (
                each
                for twin in showcase.twins(urn)
                for each in showcase.aspect(twin, "domains").get("domains", ())
            ),
            None,
        )
        for urn in lacking
    )
    lists = ANSWERS["by-severity.yaml"].replace(
        'Europe/Berlin}\ndo: [{slack: {to: owners, fallback: "#governance"}}]',
        "Europe/Berlin, by: owners}\ndo: [{log: '{{ group }} {{ count }}'}]",
    )
    lists = lists.replace("must: {terms:", "must: {tags:")
    async with start(lists, ANSWERS["monday-score.yaml"].replace('{slack: "#governance"}', "webhook")) as rig:
        await rig.advance(4 * DAY)
        logged = [each.summary["text"].rpartition(" ") for each in rig.effects(pipeline="monday-lists")]
    assert {owner: int(count) for owner, _, count in logged if owner} == by_owner != {}
    [score] = inbox.webhooks
    assert {
        row["group"]: row["failing"] for row in score.payload["data"]["rows"] if row["failing"]
    } == by_domain
    assert inbox.slack == []


def test_the_readme_shows_the_sandboxs_own_scorecard(command, tmp_path, datahub, monkeypatch):  # noqa: F811
    for aspect in shop.aspects():
        datahub.put(*aspect)
    monkeypatch.setenv("DATAHUB_GMS_URL", datahub.url)
    command("init", tmp_path)
    blocks = (Path(__file__).parents[2] / "README.md").read_text().split("```")
    [shown] = [block.removeprefix("text") for block in blocks if "By platform" in block]
    assert set(shown.splitlines()) <= set(command("scan", "--dry-run", "-w", tmp_path).out.splitlines())
