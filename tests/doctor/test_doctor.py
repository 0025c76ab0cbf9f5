"""`doctor` on a set-up that works, and what it leaves behind."""

import os
import signal

import pytest
from standardwebhooks import Webhook

from mcl_actions.sandbox.github import GitHub
from mcl_actions.sandbox.jira import Jira, form_field, transition
from mcl_actions.sandbox.server import Reply
from tests.rig.harness import WEBHOOK_SECRET

ALERTS = """
name: alerts
when: tag.added
where: {domain: Nowhere}
do: [slack: "#gov", slack: "#gone", add_term: Revenue]
"""


def held_by(datahub):
    return {
        urn: {name: row.value for name, row in datahub.store.rows(urn).items()}
        for urn in datahub.store.urns()
    }


def test_by_itself_it_only_reads_and_asks_what_validate_online_asks(
    doctor, datahub, inbox, stocked, tmp_path
):
    inbox.add_channel("#gov")
    logged = len(stocked(datahub).records)
    report = doctor(datahub, pipelines=[ALERTS], inbox=inbox)
    assert (report.named("failed"), report.named("skipped")) == (
        {"channel #gone of slack"},
        {"send", "write"},
    )
    assert {"channel #gov of slack", "glossaryTerm Revenue", "privilege to edit a dataset"} <= report.named(
        "ok"
    )
    assert report["matching domain Nowhere"]["detail"].startswith("warning: this matches nothing")
    assert (len(datahub.records), datahub.proposals, inbox.deliveries) == (logged, [], [])
    assert not (tmp_path / ".mcl-actions").exists()


@pytest.mark.parametrize(("way", "skipped"), [("openapi", set()), ("platform", {"conditions", "own marker"})])
def test_each_api_passes_and_leaves_the_catalogue_as_it_was(doctor, datahub, stocked, way, skipped):
    before = held_by(stocked(datahub))
    report = doctor(datahub, "--write", settings={"datahub": {"write": way}})
    assert (report.named("failed"), report.named("skipped")) == (
        set(),
        {"send", "event of refusal", *skipped},
    )
    assert held_by(datahub) == before


def test_writing_and_reading_through_kafka_passes(doctor, datahub_on_kafka, kafka, stocked):
    datahub, topic = stocked(datahub_on_kafka), kafka.create_topic()
    datahub.consume_proposals(topic)
    before = held_by(datahub)
    settings = {"datahub": {"write": "kafka"}, "source": {"kafka": {"topics": {"proposals": topic}}}}
    report = doctor(datahub, "--write", settings=settings)
    assert (report.named("failed"), report.named("skipped")) == (set(), {"send"})
    assert held_by(datahub) == before and len(kafka.messages(topic)) > 20


def test_the_scratch_dataset_is_deleted_after_an_interruption_and_an_outage(doctor, datahub, stocked):
    before = held_by(stocked(datahub))

    def interrupt(proposals):
        if any(each.aspect == "ownership" for each in proposals):
            datahub.before_write = None
            datahub.fail(503, times=1, path="action=delete")
            os.kill(os.getpid(), signal.SIGINT)

    datahub.before_write = interrupt
    report = doctor(datahub, "--write")
    assert (report["doctor"]["status"], report["deletion"]["status"]) == ("failed", "ok")
    assert "undo" not in report and held_by(datahub) == before


def test_the_quickstart_passes_though_no_policy_names_its_system_user(doctor, datahub, stocked):
    stocked(datahub).caller = "urn:li:corpuser:__datahub_system"
    datahub.privileges = {"dataset": set(), "incident": set(), "schemaField": set()}
    report = doctor(datahub, "--write", pipelines=["name: p\nwhen: tag.added\ndo: [raise_incident]"])
    assert (report.named("failed"), report.named("skipped")) == (set(), {"send", "event of refusal"})


def test_a_token_that_could_not_delete_it_makes_nothing(doctor, datahub):
    datahub.privileges = {"dataset": {"EDIT_ENTITY"}}
    report = doctor(datahub, "--write")
    assert (
        report.named("failed") == {"scratch dataset"}
        and "privilege Delete" in report["scratch dataset"]["detail"]
    )
    assert datahub.proposals == []


def test_an_editors_token_skips_what_only_an_admin_may_write(doctor, datahub, stocked):
    stocked(datahub).privileges = {"incident": set(), "schemaField": set()}
    report = doctor(datahub, "--write")
    assert report.named("failed") == set()
    assert {"write incident", "write column property"} <= report.named("skipped")


def test_what_depends_on_a_datahub_that_is_away_is_skipped_and_no_secret_is_shown(doctor, datahub, inbox):
    for server in (datahub, inbox):
        server.respond = lambda request: Reply(
            401, {"error": f"{request.target} {request.headers.get('Authorization')}"}
        )
    report = doctor(
        datahub, "--write", "--send", inbox=inbox, settings={"datahub": {"token": "s3cr3t-token"}}
    )
    assert report.named("failed") == {
        "datahub",
        "connection slack",
        "send through audit",
        "send through teams",
    }
    assert report.named("ok") == {"workspace", "connection audit", "connection teams"}
    assert not any(secret in str(report) for secret in ("s3cr3t", inbox.slack_token, "sig=sandbox"))


def test_an_unset_variable_skips_its_connection_but_never_leads_to_a_default_datahub(doctor, datahub, inbox):
    unset = {"connections": {"slack": {"slack": {"token": "${NOT_SET_HERE}"}}}}
    report = doctor(
        datahub, pipelines=[ALERTS.replace(", add_term: Revenue", "")], inbox=inbox, settings=unset
    )
    assert (report.named("failed"), report["datahub"]["status"]) == ({"workspace"}, "ok")
    assert "NOT_SET_HERE" in report["workspace"]["detail"] and inbox.requests == []
    assert list(doctor(datahub, settings={"datahub": {"token": "${NOT_SET_HERE}"}})) == ["workspace"]


def test_send_posts_one_marked_message_through_each_connection(doctor, datahub, inbox, kafka):
    inbox.add_channel("#gov")
    topic = kafka.create_topic()
    connections = {
        "hook": {"slack": {"webhook_url": inbox.slack_webhook_url}},
        "bus": {"kafka": {"bootstrap": kafka.bootstrap, "topic": topic}},
        "mail": {"notify": {"url": inbox.webhook_url.replace("http", "json", 1) + "/mail"}},
    }
    pipeline = "name: p\nwhen: tag.added\ndo: [slack: {via: slack, to: '#gov'}]"
    report = doctor(
        datahub, "--send", pipelines=[pipeline], inbox=inbox, settings={"connections": connections}
    )
    assert report.named("failed") == set()
    received = {each.to: each for each in inbox.deliveries}
    assert sorted(each.to for each in inbox.deliveries) == [
        "#gov",
        "/slack/hooks/sandbox",
        "/teams/workflow",
        "/webhook",
        "/webhook/mail",
    ]
    [record] = kafka.messages(topic)
    for text in (record.value().decode(), *(each.text for each in inbox.deliveries)):
        assert "A test by mcl-actions doctor" in text
    signed = received["/webhook"].request
    assert Webhook(WEBHOOK_SECRET).verify(signed.body, dict(signed.headers))["type"] == "doctor.test"


@pytest.fixture
def trackers(doctor, datahub):
    pipeline = """
        name: p
        when: tag.added
        do:
          - ticket: {via: work, project: GOV, fields: {customfield_1: x}}
          - ticket: {via: code, project: acme/gov}
        """
    with Jira() as jira, GitHub() as github:
        settings = {"connections": {"work": {"jira": jira.connection}, "code": {"github": github.connection}}}
        yield jira, github, lambda: doctor(datahub, "--send", pipelines=[pipeline], settings=settings)


def test_send_opens_and_resolves_one_ticket_with_the_steps_own_fields(trackers):
    jira, github, run = trackers
    jira.form["customfield_1"] = form_field("Cost centre", required=True)
    assert run().named("failed") == set()
    assert [(each.title, each.is_open) for each in (*jira.tickets, *github.tickets)] == [
        ("A test by mcl-actions doctor", False)
    ] * 2


def test_send_finds_a_workflow_without_an_end_and_a_tracker_that_loses_our_mark(trackers):
    jira, github, run = trackers
    jira.transitions = [transition("31", "Won't Do", "done")]
    github.respond = lambda request: Reply(200, []) if "since=" in request.target else None
    report = run()
    assert "/browse/GOV-1, but then" in report["send through work"]["detail"]
    assert "cannot be found again" in report["send through code"]["detail"]
