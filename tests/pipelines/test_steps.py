"""The keys beside a step's action: `as` with `steps.NAME`, and `hours`."""

import json
from datetime import datetime

import jsonschema
import pytest
import yaml

from mcl_actions.pipelines.timing import parse_hours
from mcl_actions.previews.example_runner import run_example
from mcl_actions.sandbox.server import Reply
from tests.pipelines.test_docs import ROOT, blocks_of
from tests.rig import mcl
from tests.rig.harness import Clock, running, settings_for
from tests.rig.stories import tagged

TABLE = mcl.dataset()
TAGGED = mcl.event("globalTags", None, mcl.tags("gold"))
ASKS = "name: p\nwhen: tag.added\ndo:\n  - webhook:\n    as: asked\n"


def from_manual(page, name):
    return next(
        body for _, _, file, body in blocks_of(ROOT / "docs" / page) if file == f"pipelines/{name}.yaml"
    )


def at(text):
    return datetime.fromisoformat(text).timestamp()


def answer(inbox, body, status=200):
    inbox.respond = lambda request: Reply(status, body) if request.path.startswith("/webhook") else None


def column_tags(datahub):
    columns = (datahub.get(TABLE, "editableSchemaMetadata") or {}).get("editableSchemaFieldInfo", [])
    return {each["fieldPath"]: [it["tag"] for it in each["globalTags"]["tags"]] for each in columns}


@pytest.fixture
def classifying(tmp_path, datahub, inbox):
    datahub.put(TABLE, "schemaMetadata", mcl.schema("id"))
    settings = {"connections": {"classifier": {"webhook": {"url": inbox.webhook_url}}}}
    pipeline = from_manual("pipelines.md", "classify-new-columns")
    return lambda now, **options: running(
        tmp_path, pipeline, datahub=datahub, inbox=inbox, settings=settings, clock=Clock(at(now)), **options
    )


async def test_new_columns_are_classified_and_tagged_and_told_in_office_hours(classifying, datahub, inbox):
    answer(inbox, {"labels": {"phone": "pii", "total": "money"}})
    async with classifying("2026-03-27T18:00+01:00") as rig:
        datahub.put(TABLE, "schemaMetadata", mcl.schema("id", "phone", "size", "total"))
        await rig.follow()
        assert column_tags(datahub) == {"phone": ["urn:li:tag:pii"], "total": ["urn:li:tag:money"]}
        assert "waiting for Mon-Fri 09:00-18:00 Europe/Berlin" in rig.entries()[0].reason
    # A restart over the weekend on which the clocks go forward.
    async with classifying("2026-03-30T08:59+02:00") as rig:
        await rig.advance(59)
        assert inbox.slack == []
        await rig.advance(2)
        assert rig.statuses() == ["done"]
    [asked] = [each for each in inbox.requests if each.path.startswith("/webhook")]
    assert (asked.method, asked.path) == ("PUT", "/webhook/tables/db.orders")
    assert [each["column"] for each in asked.json["data"]["changes"]] == ["phone", "size", "total"]
    [told] = inbox.slack
    assert "phone" in told.text and "total" not in told.text


async def test_a_message_that_failed_within_its_hours_is_not_retried_outside_them(tmp_path, inbox):
    pipeline = "{name: p, when: tag.added, do: [{slack: '#gov', hours: 'Sun 09:00-10:00'}]}"
    async with running(tmp_path, pipeline, inbox=inbox) as rig:  # On a Sunday, at 09:30.
        inbox.fail(503)
        await rig.feed(tagged(1))
        await rig.advance(1900)
        inbox.recover()
        await rig.advance(7 * 86400 - 1900 - 1800 - 1)
        assert inbox.slack == []
        await rig.advance(2)
        assert (len(inbox.slack), rig.statuses()) == (1, ["done"])


async def test_a_step_whose_input_failed_is_skipped_until_a_retry(classifying, datahub, inbox):
    answer(inbox, "no such model", 422)
    async with classifying("2026-03-27T10:00+01:00") as rig:
        datahub.put(TABLE, "schemaMetadata", mcl.schema("id", "phone"))
        await rig.follow()
        assert [each.status for each in rig.effects()] == ["failed", "skipped", "skipped"]
        assert rig.effects()[1].replies[0]["reply"] == "step 1 (webhook) gave no result for steps.verdict"
        assert (rig.statuses(), column_tags(datahub), inbox.slack) == (["failed"], {}, [])
        answer(inbox, {"labels": {"phone": "pii"}})
        await rig.operate("retry")
        assert rig.statuses() == ["done"]
    assert column_tags(datahub) == {"phone": ["urn:li:tag:pii"]} and len(inbox.slack) == 1


async def test_a_dry_run_calls_nobody_and_says_what_is_needed(classifying, datahub, inbox):
    async with classifying("2026-03-28T10:00+01:00", dry_run=True) as rig:
        datahub.put(TABLE, "schemaMetadata", mcl.schema("id", "phone"))
        await rig.follow()
        assert [each.summary.get("needs") for each in rig.effects()] == [None, *["steps.verdict"] * 2]
    assert inbox.requests == []


async def test_a_ticket_is_opened_by_webhook_and_linked(tmp_path, datahub, inbox):
    answer(inbox, {"key": "GOV-7", "url": "https://tickets.example.com/GOV-7"}, 201)
    pipeline = from_manual("notifications.md", "open-tickets")
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox) as rig:
        datahub.put(TABLE, "deprecation", {"deprecated": True, "note": "Old", "actor": "urn:li:corpuser:ann"})
        await rig.follow()
    [link] = datahub.get(TABLE, "institutionalMemory")["elements"]
    assert (link["url"], link["description"]) == ("https://tickets.example.com/GOV-7", "Migration GOV-7")


async def test_a_decommission_date_is_set_and_shown_in_the_default_message(tmp_path, datahub, inbox):
    retire = "name: retire\nwhen: tag.added\ndo: {deprecate: {decommission: 2027-03-31}}"
    tell = "name: tell\nwhen: {change: entity.deprecated, decommission: {gt: 2027-01-01}}\ndo: {slack: '#a'}"
    async with running(tmp_path, retire, tell, datahub=datahub, inbox=inbox) as rig:
        datahub.put(TABLE, "globalTags", mcl.tags("legacy"))
        await rig.follow()
    assert "to be decommissioned on 2027-03-31" in inbox.slack[0].text


@pytest.mark.parametrize("more", ["", "digest: {every: 1m}"])
async def test_results_of_a_message_and_of_python_reach_any_template(tmp_path, datahub, inbox, more):
    action = """\
        from mcl_actions import Action

        class Rota(Action):
            def perform(self, attempt):
                return {"items": ["#day", "#night"]}
        """
    pipeline = f"""\
        name: p
        when: tag.added
        {more}
        do:
          - {{slack: "#first", as: post}}
          - {{rota: , as: rota}}
          - slack: {{to: "{{{{ steps.rota.items }}}}", template: see}}
        """
    files = {"actions/rota.py": action, "templates/see.j2": "{{ steps['post'].url }}"}
    async with running(tmp_path, pipeline, datahub=datahub, inbox=inbox, files=files) as rig:
        await rig.feed(TAGGED)
        await rig.advance(70)
    first, *later = inbox.slack
    channel, ts = first.place
    assert sorted(each.to for each in later) == ["#day", "#night"]
    assert all(each.text.endswith(f"/archives/{channel}/p{ts.replace('.', '')}") for each in later)


def test_a_backfill_asks_before_it_calls_a_service_for_a_result(command, write):
    refused = command("backfill", "p", "-w", write(ASKS + "  - add_tag: '{{ steps.asked.text }}'"))
    assert refused.code and "add_tag reads steps.asked; add --notify" in refused.err


def test_explain_calls_nobody_and_says_what_is_needed(command, write, tmp_path, datahub, inbox):
    text = ASKS + "  - add_tag: '{{ steps.asked.text }}'\n    hours: 9:00-17:00"
    root = write(text, settings=settings_for(datahub=datahub, inbox=inbox))
    event = {"entityUrn": TABLE, "entityType": "dataset", "changeType": "UPSERT", "aspectName": "globalTags"}
    (tmp_path / "event.json").write_text(json.dumps(event | {"aspect": {"value": mcl.tags("gold")}}))
    out = " ".join(command("explain", tmp_path / "event.json", "-w", root).out.split())
    assert "Step 2 (add_tag) waits for 9:00-17:00" in out and "depends on steps.asked" in out
    assert inbox.requests == []


async def test_a_test_takes_results_from_its_replies(load, tmp_path):
    text = """\
        name: p
        when: tag.added
        do:
          - {webhook: , as: asked, if: "change.tag != 'urn:li:tag:known'"}
          - log: "{{ steps.asked.status }}"
        tests:
          - {given: {after: {tags: a}, replies: {asked: {status: 201}}}, expect: [webhook, {log: 201}]}
          - {given: {after: {tags: known}, replies: {asked: {status: 201}}}, expect: nothing}
          - {given: {after: {tags: a}}, expect: webhook}
          - {given: {after: {tags: a}}, expect: [webhook, log]}
        """
    [pipeline] = load(text).pipelines
    results = [await run_example(pipeline, example, tmp_path) for example in pipeline.tests]
    assert [each.passed for each in results] == [True, True, True, False]
    assert "`given.replies`" in results[-1].reasons[0]


@pytest.mark.parametrize(
    ("more", "line", "message"),
    [
        ("  - log: '{{ steps.askd.text }}'", 6, "not the `as` of an earlier step; did you mean 'asked'?"),
        (
            "  - log: '{{ steps.next.text }}'\n  - {webhook: , as: next}",
            6,
            "an earlier step; choose from asked",
        ),
        ("    if: steps.asked.text", 6, "not the `as` of an earlier step"),
        ("  - log:\n    if: steps.asked.body", 7, "of steps.asked; choose from status, json, text"),
        ("  - log: '{{ steps[entity.name] }}'", 6, "name the step"),
        ("if: steps.asked.text", 6, "no step has run"),
        ("  - {webhook: , as: asked}", 6, "is called 'asked' too"),
        ("  - {webhook: , as: my-ticket}", 6, "letters, digits and _"),
        ("  - {add_tag: a, as: tag}\n  - log: '{{ steps.tag.x }}'", 6, "add_tag has no result"),
        ("  - {webhook: {method: no}, as: b}\n  - log: '{{ steps.b.text }}'", 6, "one of the choices"),
        ("  - webhook:\n      as: inner", 7, "indent it as far as `webhook`"),
        ("    hour: 9:00-17:00", 6, "did you mean 'hours'?"),
        ("    via: audit", 6, "under `webhook`. The keys beside an action are if, as, hours"),
        ("  - slack: {to: '#a', zzz: 1}", 6, "mention, via, template"),
        ("unless: {zzz: 1}", 6, "choose from initial"),
        ("    hours: 9am-5pm", 6, "Mon-Fri 09:00-18:00 Europe/Berlin"),
        ("    hours:", 6, "no value"),
        ("    approve: #stewards", 6, "put the channel in quotes"),
        ("    approve: true", 6, "say who approves"),
        ("    approve: ownrs", 6, "did you mean 'owners'?"),
        ("    approve: []", 6, "must not be empty"),
        ("    approve:\n      - '@ann'\n      - Ann Archer", 8, "is not a channel"),
        ("    approve:\n      by: owners\n      expire: 1d", 8, "'expires'"),
        ("    approve:\n      by: owners\n      expires: 7", 8, "not a length of time"),
        ("    approve: {expires: 1d}", 6, "by"),
        ("    approve: {by: owners, via: audit}", 6, "needs a slack one"),
        ("    approve: '{{ entity.ownrs }}'", 6, "owners"),
        ("    approve: '{{ steps.asked.json.who }}'", 6, "not the `as` of an earlier step"),
        ("    hours: Mo-Fr 09:00-18:00", 6, "'Mo-Fr' is not a day"),
        ("    hours: 09:00-09:00", 6, "00:00-24:00"),
        ("    hours: 09:00-18:00 Berlin", 6, "not a time zone"),
        ("tests: {given: {after: {tags: a}, replies: {akse: {}}}, expect: nothing}", 6, "'asked'"),
        ("tests: {given: {after: {tags: a}, replies: {asked: {label: a}}}, expect: nothing}", 6, "json"),
    ],
)
def test_a_mistake_is_named_once_at_its_line(problems, more, line, message):
    [problem] = [each for each in problems(ASKS + more) if not each.is_warning]
    assert message in problem.message and problem.line == line


@pytest.mark.parametrize(
    ("written", "now", "opens"),
    [
        ("Mon-Fri 09:00-18:00 Europe/Berlin", "2026-03-06T16:59Z", "2026-03-06T16:59Z"),
        ("monday \N{EN DASH} FRIDAY  9:00 - 18:00 europe/berlin", "2026-03-06T17:00Z", "2026-03-09T08:00Z"),
        ("Sun-Thu 08:00-17:00 Asia/Dubai", "2026-03-06T05:00Z", "2026-03-08T04:00Z"),
        ("Mon, Wed-Thu 10:00-11:00 America/Port-au-Prince", "2026-03-03T00:00Z", "2026-03-04T15:00Z"),
        ("Fri 22:00-06:00", "2026-03-07T05:00Z", "2026-03-07T05:00Z"),
        ("Sat,Sun 00:00-24:00", "2026-03-08T23:59Z", "2026-03-08T23:59Z"),
        ("09:00-10:00", "2026-03-07T10:00Z", "2026-03-08T09:00Z"),
    ],
)
def test_hours_as_people_write_them(written, now, opens):
    assert parse_hours(written).opens_after(at(now)) == at(opens)


def test_the_editors_schema_knows_the_keys_beside_an_action(command):
    validator = jsonschema.Draft202012Validator(json.loads(command("schema").out))
    pipeline = yaml.safe_load(from_manual("pipelines.md", "classify-new-columns"))
    validator.validate(pipeline)
    for step in ({"as": "a"}, {"log": None, "slack": "#a"}, {"log": None, "hour": "9:00-10:00"}):
        assert not validator.is_valid(pipeline | {"do": [step]})
