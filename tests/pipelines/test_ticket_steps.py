"""What a workspace's author sees of `ticket`: mistakes, the default limit, and plugins of the same name."""

import pytest

from mcl_actions.pipelines.timing import Limit
from mcl_actions.sandbox.jira import Jira
from tests.rig.harness import settings_for

NOWHERE = "http://127.0.0.1:1"
CONNECTIONS = {
    "work": {"jira": {"url": NOWHERE, "email": "bot@example.com", "token": "for-tests"}},
    "code": {"github": {"api_url": NOWHERE, "token": "for-tests"}},
    "audit": {"webhook": {"url": NOWHERE}},
}


def pipeline(step, more=""):
    return f"name: p\nwhen: column.removed\ndo: [{step}]\n{more}"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("ticket: GOV", "several jira or github connections; choose with `via`: code, work"),
        ("ticket: {via: audit, project: GOV}", "a webhook connection, and this step needs a jira or github"),
        ("webhook: {via: work}", "'work' is a jira connection"),
        ("ticket: {via: code, project: GOV}", "'GOV' is not a GitHub repository"),
        ("ticket: {via: work, project: acme/gov}", "'acme/gov' is not the key of a Jira project"),
        ("ticket: {via: work}", "'project' is missing"),
        ("ticket: {via: work, project: GOV, by: domian}", "did you mean 'domain'?"),
        ("ticket: {via: work, project: GOV, fields: {summary: x}}", "'summary' is set by"),
    ],
)
def test_a_mistake_is_named(problems, step, message):
    [problem] = problems(pipeline(step), settings=settings_for(connections=CONNECTIONS))
    assert message in problem.message


@pytest.mark.parametrize(
    ("step", "limit", "expected"),
    [
        ("ticket: {via: work, project: GOV}", "", Limit(entities=20, per="1h")),
        ("ticket: {via: work, project: GOV}", "limit: {per: 1d}", Limit(entities=20, per="1d")),
        ("ticket: {via: work, project: GOV}", "limit: {entities: 50}", Limit(entities=50, per="1h")),
    ],
)
def test_tickets_have_a_lower_default_limit(load, step, limit, expected):
    [loaded] = load(pipeline(step, limit), settings=settings_for(connections=CONNECTIONS)).pipelines
    assert loaded.ticket_limit == expected


def test_validate_online_finds_a_type_that_the_project_lacks(write, command, datahub):
    with Jira() as jira:
        settings = settings_for(datahub=datahub, connections={"work": {"jira": jira.connection}})
        root = write(pipeline("ticket: GOV, ticket: {project: GOV, type: Chore}"), settings=settings)
        result = command("validate", "--online", root)
    assert result.code == 1
    assert (result.out + result.err).count("no issue type 'Chore'") == 1


def test_validate_online_finds_a_project_that_the_token_cannot_see(write, command, datahub):
    with Jira() as jira:
        jira.hidden_projects.add("HR")
        settings = settings_for(datahub=datahub, connections={"work": {"jira": jira.connection}})
        root = write(pipeline("ticket: GOV, ticket: HR"), settings=settings)
        result = command("validate", "--online", root)
    assert result.code == 1
    assert (result.out + result.err).count("No project could be found") == 1
    assert jira.tickets == []
